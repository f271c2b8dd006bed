//! An item's inputs, and what its kind means for operating on it.

use lazuli_api::{
    ArmId, IdentityUse, InvalidArmId, ItemKey, Kind, Listing, Management, Owner, ParentTie, digest,
    v1::{Inputs, Rules},
};
use lazuli_arm::Arm;

/// What the coordinator wants of one resource.
#[derive(Clone, Debug)]
pub struct DesiredItem {
    /// The resource's id.
    pub id: ArmId,
    /// The resource's kind.
    pub kind: Kind,
    /// What Lazuli may do to it.
    pub rules: Rules,
    /// The complete inputs from the item's reconcile event.
    pub inputs: Inputs,
}

/// Why this service cannot manage the item that some inputs describe.
#[derive(Debug, thiserror::Error)]
pub enum InvalidItem {
    /// The id cannot be read.
    #[error(transparent)]
    Id(#[from] InvalidArmId),
    /// No handler knows the id's type.
    #[error("{0} is of a type that this Lazuli does not manage")]
    Type(ArmId),
}

impl TryFrom<Inputs> for DesiredItem {
    type Error = InvalidItem;

    fn try_from(inputs: Inputs) -> Result<Self, InvalidItem> {
        Self::new(Kind::of_item(&inputs.id.parse()?), inputs)
    }
}

impl DesiredItem {
    /// The item of this kind that the inputs describe.
    pub fn new(kind: Kind, inputs: Inputs) -> Result<Self, InvalidItem> {
        Ok(Self { id: inputs.id.parse()?, kind, rules: inputs.rules.clone().unwrap_or_default(), inputs })
    }

    /// The kind of the resource with this id, which may be the item's own or another.
    pub(crate) fn kind_of(&self, id: &ArmId) -> Option<Kind> {
        if *id == self.id { Some(self.kind) } else { Kind::of(id) }
    }

    /// A handle that sends this item's requests as its kind and its api-version ask.
    pub(crate) fn addressed(&self, arm: &Arm) -> Arm {
        arm.for_kind(self.kind).at_version(&self.rules.api_version)
    }

    /// The stack that declares it.
    pub fn owner(&self) -> Owner<'_> {
        Owner(&self.inputs.owner)
    }

    /// The identity that the item asks for, with the namespace and subscription in which it would be used.
    pub fn identity(&self) -> IdentityUse<'_> {
        IdentityUse {
            identity: &self.rules.identity,
            namespace: self.owner().namespace(),
            subscription: self.id.subscription(),
        }
    }

    /// The stack's location, or `None` for an `existing` item, which may be anywhere.
    pub fn location(&self) -> Option<String> {
        (!self.rules.existing).then(|| self.inputs.location.clone())
    }

    /// The children whose marks it holds, or that are created in its own write.
    pub fn children(&self) -> impl Iterator<Item = Self> {
        self.inputs.children.iter().filter_map(|child| child.clone().try_into().ok())
    }

    /// The parent's id, if Azure allows only one operation at a time on the parent and its children together.
    pub fn locking_parent(&self) -> Option<ArmId> {
        self.id.parent().filter(|_| self.kind.locked_parent().is_some())
    }

    /// The id that an operation on this item locks, which is its own unless it takes turns with its siblings.
    pub fn lock(&self) -> ArmId {
        match self.kind.parent {
            ParentTie::TakesTurns => self.id.root(),
            _ => self.locking_parent().unwrap_or_else(|| self.id.clone()),
        }
    }

    /// The item under the id of its stand-in, if its kind has stand-ins.
    pub(crate) fn stand_in(&self) -> Option<Self> {
        Some(Self { id: (self.kind.hooks.stand_in?.id)(&self.id)?, ..self.clone() })
    }

    /// Whether the manifest's `ignore` names this top-level field.
    pub fn ignores(&self, field: &str) -> bool {
        self.rules.ignore.iter().any(|ignored| ignored.eq_ignore_ascii_case(field))
    }

    /// The key of the list in which the item is checked for drift, or `None` if it is always read by itself.
    /// That holds for an item with secrets, which only its own requests keep out of the answer.
    pub(crate) fn list_key(&self) -> Option<ItemKey> {
        let scope = match self.kind.listing {
            _ if !self.inputs.secrets.is_empty() => None,
            Listing::Never => None,
            Listing::SubscriptionWide | Listing::AcrossScopes => {
                self.listed_widely_as().map(|_| self.id.clone())
            }
            Listing::DriftChecks | Listing::DriftChecksAndReadBacks => self.id.parent(),
        };
        Some(
            scope?
                .child(self.kind.noun, &format!("{} {}", self.rules.identity, self.rules.api_version))
                .key(),
        )
    }

    /// A top-level resource whose type's list across the subscription shows this one, by itself or inside its parent.
    pub(crate) fn listed_widely_as(&self) -> Option<ArmId> {
        let is_top_level =
            |id: &ArmId| id.is_group() || (id.is_in_group() && id.parent().is_some_and(|it| it.is_group()));
        if self.kind.is_marked_on_parent() {
            self.id.parent()
        } else if self.kind.listing == Listing::AcrossScopes {
            Some(self.id.resource_group()?.resource(self.kind.arm_type, self.id.name()))
        } else {
            Some(self.id.clone()).filter(is_top_level)
        }
    }

    /// The key of that list.
    pub(crate) fn wide_list_key(&self) -> Option<ItemKey> {
        let (id, Rules { identity, api_version, .. }) = (self.listed_widely_as()?, &self.rules);
        let list = format!(
            "{} {} {identity} {api_version}",
            id.subscription().to_ascii_lowercase(),
            id.resource_type()
        );
        Some(ItemKey(digest(list.as_bytes())))
    }

    /// Returns a predicate that says whether a manifest field is immutable in Azure.
    pub(crate) fn is_fixed(&self) -> impl Fn(&str) -> bool + use<> {
        let names: Vec<String> = self
            .inputs
            .spec
            .iter()
            .flat_map(|spec| self.kind.fixed_fields(spec))
            .map(|fixed| fixed.name)
            .collect();
        move |field| {
            names.iter().any(|name| {
                field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
            })
        }
    }

    /// Whether Lazuli may only read the resource.
    pub(crate) fn is_only_observed(&self) -> bool {
        self.rules.management() != Management::Managed
    }
}
