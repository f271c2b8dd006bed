//! What a kind of resource tells the engine about itself.
//!
//! The engine names no kind. It reads these [`Traits`], which each file in `kinds/` fills in. They have
//! no defaults, so the compiler makes a new kind answer every question.

use std::{fmt, ops::Deref, time::Duration};

use serde_json::Value;

use crate::{
    ArmId, ItemKey, Service, poll_interval,
    v1::{Identity, Inputs, Verb, inputs::Spec},
};

/// A kind of resource, such as a subnet. It dereferences to its [`Traits`].
#[derive(Clone, Copy)]
pub struct Kind(pub &'static Traits);

/// Everything in which one kind differs from another, as far as the engine cares.
pub struct Traits {
    /// The value of the `kind` label in metrics. It also tells kinds apart.
    pub name: &'static str,
    /// What messages to users call a resource of this kind, such as "agent pool".
    pub noun: &'static str,
    /// The manifest's list that declares such resources. It is also their segment in an item's path.
    pub list: &'static str,
    /// ARM's resource type. A last segment of `*` matches every child type that no other kind has, and a
    /// lone `*` every type that no other kind has.
    pub arm_type: &'static str,
    /// The `api-version` of every ARM request for this kind, unless an item's rules name another.
    pub api_version: &'static str,
    /// The service that reconciles this kind.
    pub service: Service,
    /// The type of the stack's condition that sums up the items of this kind.
    pub condition: &'static str,
    /// Where the owner mark is kept.
    pub mark: MarkLocation,
    /// What a stack does on finding a resource that is not its own.
    pub when_foreign: WhenForeign,
    /// What it takes to remove an item from a manifest.
    pub guard: Guard,
    /// What deleting a resource does to the resources inside it.
    pub contents: Contents,
    /// How a resource shows among the [`Contents::Users`] of another resource.
    pub footprint: Footprint,
    /// How closely a resource is tied to its parent.
    pub parent: ParentTie,
    /// How ARM behaves while it creates a resource.
    pub creation: Creation,
    /// The reads that one LIST of a resource and its siblings may replace.
    pub listing: Listing,
    /// An operation that runs longer than this has most likely been lost by Azure.
    pub deadline: Duration,
    /// The provider's own request limits, which apply on top of ARM's.
    pub limits: Limits,
    /// The provider's error codes that mean more than their HTTP status says.
    pub errors: ErrorCodes,
    /// Behaviour that few kinds have.
    pub hooks: Hooks,
}

/// Where a resource's owner mark is kept.
#[derive(Clone, Copy)]
pub enum MarkLocation {
    /// The mark is one of the resource's tags, beside those of the manifest.
    Tags(TagMap),
    /// The mark is one of the resource's tags, and further tags hold the marks of children that have no tags.
    TagsWithChildren(TagMap),
    /// The mark is one of the resource's tags if its type has tags. Otherwise only the item's record says
    /// whose it is.
    TagsIfSupported(TagMap),
    /// The mark is in a map that works like tags, but that does not get the manifest's tags.
    Metadata(TagMap),
    /// The mark is in the parent's tags. This needs [`ParentTie::Locks`], under which the parent is read.
    Parent {
        /// The parent's property that lists its children of this kind.
        list: &'static str,
    },
}

/// A string map in a resource's body, such as its tags.
#[derive(Clone, Copy)]
pub struct TagMap {
    /// The keys that lead to the map.
    pub path: &'static [&'static str],
    /// How many entries Azure allows, our marks included.
    pub max: usize,
    /// Whether Azure keeps an entry of this name. It refuses the others, or drops them in silence.
    pub keeps: fn(&str) -> bool,
}

impl TagMap {
    /// The tags that most ARM resources have.
    pub const USUAL: Self = Self { path: &["tags"], max: 50, keeps: |_| true };
}

/// What a stack does on finding a resource that lacks its owner mark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenForeign {
    /// The stack uses the resource, and never changes it.
    Use,
    /// The item stalls as `NotOwned`.
    Stall,
}

/// What it takes to remove an item from a manifest.
#[derive(Clone, Copy)]
pub enum Guard {
    /// A plain apply deletes the resource.
    Unguarded,
    /// The apply must list the item in `allowDestroy`.
    AllowDestroy,
    /// The same holds unless the function says that the resource holds no data. Such a resource is also not
    /// made again unasked after somebody else has deleted it.
    UnlessHarmless(fn(&ArmId) -> bool),
}

/// What deleting a resource does to the resources inside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    /// Lazuli need not look inside the resource before it deletes it.
    Unchecked,
    /// Azure would delete them too, and the handler can list only some. What stacks declare inside it keeps it
    /// as well.
    PartlyListed,
    /// Azure would delete them too, so only a list can show that the deletion is safe.
    DeletedWithIt,
    /// Azure refuses the deletion while other resources use this one.
    Users {
        /// ARM's error code for that refusal.
        in_use_code: &'static str,
        /// The ARM type, in lower case, under which users with [`Footprint::Nodes`] are listed.
        node_type: &'static str,
    },
}

/// How a resource shows among the users of another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Footprint {
    /// It is never listed as a user.
    None,
    /// It is listed under its own id.
    Itself,
    /// The machines that Azure makes for it are listed, under ids of their own.
    Nodes,
}

/// How closely a resource is tied to the one that holds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ParentTie {
    /// Its operations run beside those of its parent and its siblings.
    Loose,
    /// Azure allows one operation at a time on the parent and its children together. The value is the
    /// parent's kind.
    Locks(Kind),
    /// It shares its parent's lock, as with [`Self::Locks`]. It may also be created in its parent's write,
    /// and it is deleted with its parent.
    PartOf(Kind),
    /// Its operations take turns with all others under the same top-level resource. No parent is read.
    TakesTurns,
}

/// How ARM behaves while it creates a resource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Creation {
    /// The same as `Visible`, and recorded traffic shows that ARM refuses the write at once if the name is taken.
    Guarded,
    /// The write takes `If-None-Match`, and a read shows the resource at once.
    Visible,
    /// The write takes `If-None-Match`, but the resource reads as absent until the operation has ended.
    Hidden,
    /// The write takes no precondition.
    Unconditional,
}

/// The reads that one LIST of a resource and its siblings may replace.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    /// Each resource is read by itself.
    Never,
    /// A list of its type across its subscription may confirm that nothing has drifted.
    SubscriptionWide,
    /// The same, for a kind that extends other resources, and whose list shows it on whatever it extends.
    AcrossScopes,
    /// A list of its siblings, or one across its subscription, may confirm that nothing has drifted.
    DriftChecks,
    /// A list may also replace the read that follows a finished write.
    DriftChecksAndReadBacks,
}

/// A provider's request limits for one kind. `None` means that only ARM's own limits apply.
#[derive(Clone, Copy)]
pub struct Limits {
    /// The limit on reading one resource.
    pub read: Option<RequestLimit>,
    /// The limit on listing resources.
    pub list: Option<RequestLimit>,
    /// The limit on creating and updating resources.
    pub put: Option<RequestLimit>,
    /// The limit on deleting resources.
    pub delete: Option<RequestLimit>,
    /// The limit on actions, such as `stop`.
    pub action: Option<RequestLimit>,
    /// The limit on polling an operation under the provider's `locations`.
    pub poll: Option<RequestLimit>,
}

impl Limits {
    /// The limits of a provider that documents none of its own.
    pub const NONE: Self = Self { read: None, list: None, put: None, delete: None, action: None, poll: None };
}

/// A token bucket that Azure keeps.
#[derive(Clone, Copy)]
pub struct RequestLimit {
    /// The bucket's name, which is also a label in metrics. Kinds that give the same name share the bucket.
    pub name: &'static str,
    /// How many requests the full bucket holds.
    pub size: u32,
    /// How long the empty bucket takes to fill.
    pub seconds_to_fill: u32,
    /// The scope for which Azure keeps a separate bucket.
    pub per: Per,
}

/// The scope for which Azure keeps a separate token bucket.
#[derive(Clone, Copy)]
pub enum Per {
    /// Each subscription has one.
    Subscription,
    /// The resources inside one parent share one.
    Parent,
    /// Each resource has one.
    Resource,
}

impl Per {
    /// A bucket for `size` requests, which fills in `seconds_to_fill`.
    pub const fn limit(self, name: &'static str, size: u32, seconds_to_fill: u32) -> Option<RequestLimit> {
        Some(RequestLimit { name, size, seconds_to_fill, per: self })
    }
}

/// A provider's error codes that mean more than their HTTP status says.
#[derive(Clone, Copy)]
pub struct ErrorCodes {
    /// The codes of errors that clear once another operation, or another user of the resource, is done.
    pub contention: &'static [&'static str],
    /// The codes of errors that may clear at the next try, and that will not clear if they keep coming.
    pub ambiguous: &'static [&'static str],
    /// The codes of errors that last until a person changes something.
    pub persistent: &'static [&'static str],
    /// What a person can do about the errors with these codes.
    pub advice: &'static [(&'static [&'static str], &'static str)],
}

impl ErrorCodes {
    /// The codes of a kind whose errors all have ARM's general codes.
    pub const NONE: Self = Self { contention: &[], ambiguous: &[], persistent: &[], advice: &[] };
}

/// Behaviour that few kinds have. Start from [`Hooks::NONE`], which adds none.
pub struct Hooks {
    /// How to stop and start the resource, if it can be stopped.
    pub power: Option<Power>,
    /// The role that at least one of a parent's children must have, if there is such a role.
    pub essential: Option<Essential>,
    /// Adds to an item's inputs whatever else its service must know. The second argument is the parent's
    /// spec.
    pub complete_inputs: fn(&mut Inputs, Option<&Spec>),
    /// Returns what the resource occupies that another may want, such as a DNS name. The arguments are its
    /// id, and the key of the first id that its bindings name.
    pub occupies: fn(&ArmId, Option<ItemKey>) -> Option<Occupancy>,
    /// Returns the field and the reason if Azure cannot go from the first spec to the second. Fields that can
    /// never change are marked `fixed` in `proto/` instead.
    pub refuse_change: fn(&Spec, &Spec) -> Option<(&'static str, &'static str)>,
    /// What a user can do about a fixed field, if that is not to add an item with another name.
    pub advice_on_fixed_fields: Option<&'static str>,
    /// How the resource is replaced without a gap, if it can be.
    pub stand_in: Option<StandIn>,
    /// Whether the step from the first inputs to the second waits until the item's earlier siblings are ready.
    pub waits_for_siblings: fn(&Inputs, &Inputs) -> bool,
    /// Whether the resource changes when its parent does, or the resource that its first binding names, or the
    /// counterpart that leads back from there. Its message then says why it is made again with that counterpart.
    pub tied_to_counterpart: Option<&'static str>,
    /// The query parameters of every PUT.
    pub put_parameters: &'static [(&'static str, &'static str)],
    /// The maps in a body, other than tags, whose keys users choose.
    pub user_maps: &'static [&'static str],
    /// Says why an identity may not keep the resource. The spec is absent for a removal.
    pub refuse_identity: fn(&Identity, &ArmId, Option<&Spec>) -> Option<String>,
    /// Whether the resource acts on everything inside its parent, as a lock does.
    pub covers_its_parent: fn(&ArmId) -> bool,
    /// Whether it grants access, which may take minutes to work for the items that need it.
    pub grants_access: bool,
    /// Whether an item may move to another group, by being made there and deleted here.
    pub can_move: bool,
    /// Whether Azure may accept a creation and silently drop its owner mark.
    pub may_drop_mark: bool,
    /// Whether deleting its parent deletes it too, in one operation for all its siblings.
    pub can_go_with_parent: bool,
    /// Whether its parent's creation can create it too. This needs [`MarkLocation::Parent`].
    pub can_be_embedded: bool,
    /// The seconds within which its creation, its update and its deletion hardly ever end, where that is long.
    pub least_seconds: [u64; 3],
}

impl Hooks {
    /// The hooks of a kind that needs none.
    pub const NONE: Self = Self {
        power: None,
        essential: None,
        complete_inputs: |_, _| {},
        occupies: |_, _| None,
        refuse_change: |_, _| None,
        advice_on_fixed_fields: None,
        stand_in: None,
        waits_for_siblings: |_, _| false,
        tied_to_counterpart: None,
        put_parameters: &[],
        user_maps: &[],
        refuse_identity: |_, _, _| None,
        covers_its_parent: |_| false,
        grants_access: false,
        can_move: false,
        may_drop_mark: false,
        can_go_with_parent: false,
        can_be_embedded: false,
        least_seconds: [0; 3],
    };
}

/// How a resource is stopped and started. It takes no other write while it, or its parent, is stopped.
#[derive(Clone, Copy)]
pub struct Power {
    /// Whether a body that was read shows the resource stopped.
    pub is_stopped: fn(&Value) -> bool,
    /// The action that starts it.
    pub start: &'static str,
    /// The action that stops it.
    pub stop: &'static str,
}

/// A sibling that does a resource's work while that is deleted and created again.
#[derive(Clone, Copy)]
pub struct StandIn {
    /// The stand-in's id, given the resource's.
    pub id: fn(&ArmId) -> Option<ArmId>,
    /// Whether the parent's body lists the child with this id.
    pub is_listed: fn(&ArmId, &Value) -> bool,
}

/// A role that at least one child of a parent must have.
#[derive(Clone, Copy)]
pub struct Essential {
    /// Whether a spec declares the role.
    pub is_declared: fn(&Spec) -> bool,
    /// Whether the parent's body shows that no child but the one with this id has the role.
    pub is_last: fn(&ArmId, &Value) -> bool,
    /// Why the last such child is not deleted.
    pub why_it_stays: &'static str,
}

/// Something, such as a name, that resources with different ids compete for.
#[derive(Clone, Copy)]
pub struct Occupancy {
    /// A hash of what is occupied. Resources compete when their keys are equal.
    pub key: ItemKey,
    /// Whether Azure refuses to hold any other resource with that key beside this one.
    pub is_exclusive: bool,
}

impl Traits {
    /// The map that holds the owner mark, unless the parent holds it.
    pub fn tag_map(&self) -> Option<TagMap> {
        match self.mark {
            MarkLocation::Tags(map)
            | MarkLocation::TagsWithChildren(map)
            | MarkLocation::TagsIfSupported(map)
            | MarkLocation::Metadata(map) => Some(map),
            MarkLocation::Parent { .. } => None,
        }
    }

    /// Whether the resource gets the manifest's tags.
    pub fn holds_tags(&self) -> bool {
        matches!(
            self.mark,
            MarkLocation::Tags(_) | MarkLocation::TagsWithChildren(_) | MarkLocation::TagsIfSupported(_)
        )
    }

    /// Whether a resource of this kind may have no place for an owner mark.
    pub fn may_lack_tags(&self) -> bool {
        matches!(self.mark, MarkLocation::TagsIfSupported(_))
    }

    /// Whether this kind keeps every type that no other kind has.
    pub fn takes_any_type(&self) -> bool {
        self.arm_type == "*"
    }

    /// Whether an apply must list the item in `allowDestroy` to remove it.
    pub fn guards(&self, id: &ArmId) -> bool {
        matches!(self.guard, Guard::AllowDestroy) || self.stalls_when_vanished(id)
    }

    /// Whether the resource is made again only on request, after somebody else has deleted it.
    pub fn stalls_when_vanished(&self, id: &ArmId) -> bool {
        matches!(self.guard, Guard::UnlessHarmless(is_harmless) if !is_harmless(id))
    }

    /// Whether its tags hold the marks of its children.
    pub fn marks_children(&self) -> bool {
        matches!(self.mark, MarkLocation::TagsWithChildren(_))
    }

    /// Whether its parent's tags hold its mark.
    pub fn is_marked_on_parent(&self) -> bool {
        matches!(self.mark, MarkLocation::Parent { .. })
    }

    /// Whether deleting such a resource would also delete, or break, what others have put in it.
    pub fn is_container(&self) -> bool {
        self.contents != Contents::Unchecked
    }

    /// Whether it is deleted with its parent, and never before.
    pub fn is_part_of_parent(&self) -> bool {
        matches!(self.parent, ParentTie::PartOf(_))
    }

    /// The kind of the parent whose lock its operations hold.
    pub fn locked_parent(&self) -> Option<Kind> {
        match self.parent {
            ParentTie::Loose | ParentTie::TakesTurns => None,
            ParentTie::Locks(parent) | ParentTie::PartOf(parent) => Some(parent),
        }
    }

    /// How long to wait before the next poll of an operation of this age, when ARM gives no `Retry-After`. A slow
    /// operation is polled seldom while it is young, and then often enough to be seen at most 2% late.
    pub fn poll_interval(&self, verb: Verb, age: Duration) -> Duration {
        const SECOND: Duration = Duration::from_secs(1);
        match Duration::from_secs(self.hooks.least_seconds[verb as usize]) {
            Duration::ZERO => poll_interval(age),
            least if age < least => age.min(least - age).clamp(SECOND, 30 * SECOND),
            _ => (age / 50).clamp(SECOND, 15 * SECOND),
        }
    }

    /// Whether a body that was read shows the resource stopped.
    pub fn is_stopped(&self, resource: &Value) -> bool {
        self.hooks.power.is_some_and(|power| (power.is_stopped)(resource))
    }

    /// The last segment of the URL that lists such resources inside their parent. For a kind of several
    /// types, ARM lists them all under `ALL`.
    pub fn collection(&self) -> &'static str {
        match self.arm_type.rsplit('/').next().unwrap_or_default() {
            "*" => "ALL",
            collection => collection,
        }
    }

    /// Whether a resource of this ARM type is of this kind.
    pub fn has_type(&self, resource_type: &str) -> bool {
        match self.arm_type.strip_suffix("/*") {
            Some(parent) => {
                resource_type.rsplit_once('/').is_some_and(|(above, _)| above.eq_ignore_ascii_case(parent))
            }
            None => self.takes_any_type() || resource_type.eq_ignore_ascii_case(self.arm_type),
        }
    }
}

impl Deref for Kind {
    type Target = Traits;

    fn deref(&self) -> &Traits {
        self.0
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Kind {}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
