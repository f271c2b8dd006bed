//! The names that appear in a status, and helpers that read stacks and statuses.

use std::{cmp::Ordering, collections::BTreeMap, fmt};

use crate::v1::{
    ArmFailure, Cause, Condition, ItemStatus, Phase, ReconcileEvent, ResourceStatus, Stack, Superseded, Verb,
    Version,
};

/// The condition types that every stack has. [`crate::Traits::condition`] gives the others.
pub mod condition {
    /// True when every item is as the current generation declares, and every removal has ended.
    pub const READY: &str = "Ready";
    /// True when the last pass over each item read Azure and left no difference.
    pub const SYNCED: &str = "Synced";
    /// True when an item cannot go on without a person's help.
    pub const STALLED: &str = "Stalled";
    /// True when no item's last operation failed.
    pub const LAST_ASYNC_OPERATION: &str = "LastAsyncOperation";
    /// Only a stack with a `ttl` has it. It is true from shortly before that ends.
    pub const EXPIRING: &str = "Expiring";
    /// The reason of `Expiring` once the stack is being deleted for it.
    pub const EXPIRED: &str = "Expired";
    /// The conditions that every stack has.
    pub const GENERAL: [&str; 4] = [READY, SYNCED, STALLED, LAST_ASYNC_OPERATION];

    /// Every condition type: the general ones, and then those of the kinds.
    pub fn all() -> Vec<&'static str> {
        let mut all: Vec<&str> = GENERAL
            .into_iter()
            .chain([EXPIRING])
            .chain(crate::Kind::all().map(|kind| kind.condition))
            .collect();
        all.dedup();
        all
    }
}

/// The actions that a plan can give for an item.
pub mod action {
    /// The apply would create the resource.
    pub const CREATE: &str = "Create";
    /// The apply would change the resource in place.
    pub const UPDATE: &str = "Update";
    /// The stack would take ownership of a resource that exists already.
    pub const ADOPT: &str = "Adopt";
    /// The apply would delete the resource.
    pub const DELETE: &str = "Delete";
    /// The resource would leave the stack and stay in Azure.
    pub const RELEASE: &str = "Release";
    /// Lazuli may not, or cannot, make the resource as declared.
    pub const REFUSE: &str = "Refuse";
    /// Something else must happen first.
    pub const WAIT: &str = "Wait";
    /// Azure could not be read, so the action is unknown.
    pub const ERROR: &str = "Error";
}

/// The names of the outputs that are read outside the service that produces them.
pub mod output {
    /// A NIC's private IPv4 address, which an A record can follow.
    pub const PRIVATE_IP_ADDRESS: &str = "privateIpAddress";
    /// A NIC's private IPv6 address, which an AAAA record can follow.
    pub const PRIVATE_IPV6_ADDRESS: &str = "privateIpv6Address";
    /// The `host:port` of a cluster's API server.
    pub const CONTROL_PLANE_ENDPOINT: &str = "controlPlaneEndpoint";
    /// The host name of a cluster's API server, which a CNAME record can follow.
    pub const FQDN: &str = "fqdn";
    /// Whether a cluster is `Running` or `Stopped`.
    pub const POWER_STATE: &str = "powerState";
    /// The id in Entra ID of a resource's managed identity, which a role can be assigned to.
    pub const PRINCIPAL_ID: &str = "principalId";
    /// The id with which a managed identity signs in.
    pub const CLIENT_ID: &str = "clientId";
}

/// Why an item is not ready, or was left in Azure. A variant's name is the text that users see.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames)]
pub enum Reason {
    /// The operation that creates the resource is running.
    Creating,
    /// An operation that updates the resource is running.
    Updating,
    /// The operation that deletes the resource is running.
    Deleting,
    /// Another item must be ready, or gone, first.
    WaitingForDependency,
    /// The item's service has not answered yet.
    WaitingForService,
    /// The item's service has no live replica.
    ServiceUnavailable,
    /// The resource is absent, and this stack may not create it.
    WaitingForResource,
    /// Another operation holds the resource or its parent, or the resource is still in use.
    Busy,
    /// The cluster is stopped.
    Stopped,
    /// The other side of the peering has been deleted.
    Disconnected,
    /// A request is waiting for its turn under ARM's request limits.
    Queued,
    /// ARM has asked for a pause.
    Throttled,
    /// ARM did not answer, and the request will be sent again.
    Retrying,
    /// The stack is paused, so nothing is written.
    Paused,
    /// Azure refused or failed the write.
    Failed,
    /// Azure refused or failed the deletion.
    DeletionFailed,
    /// The resource exists without this stack's owner mark.
    NotOwned,
    /// The resource differs from the manifest, and Lazuli may not or cannot change it.
    Mismatch,
    /// A difference survived repeated repairs, or came back after each, so Lazuli has stopped writing.
    DriftPersists,
    /// The operation has run past [`crate::Traits::deadline`].
    DeadlineExceeded,
    /// A newer Lazuli wrote the item's record.
    NewerFormat,
    /// The store is behind Azure, or another installation of the same name has written to the resource.
    Superseded,
    /// The item names a resource that another namespace has come to own.
    Forbidden,
    /// The item or its record does not fit in a NATS message.
    TooLarge,
    /// The resource was left because it holds something that is not this stack's.
    NotEmpty,
    /// The resource was left because another stack, or an item that stays, needs it.
    InUse,
    /// The resource was left because it has no `Delete` policy, or is part of a resource that stays.
    Retained,
    /// The resource was left because Lazuli never wrote it, and Azure refuses to show it.
    Unreadable,
    /// The resource was left because its stack was deleted with `--orphan`.
    Orphaned,
    /// The item was dropped without a request to Azure, so its resource may still bear the owner mark.
    Abandoned,
    /// `lazuli import` cannot express the resource in this stack, or Azure cannot delete one of its type.
    Unsupported,
    /// The resource bears the stack's owner mark, but is not among the stack's items.
    Undeclared,
    /// Somebody else has deleted a resource that may have held data, and nobody has asked for a new one.
    Vanished,
    /// Azure may hold another value for one of the item's secrets, since the store or the key is not the same.
    SecretUnknown,
    /// The item refers to an output that the other item's resource does not have.
    MissingOutput,
    /// Another network turns out to have this one's range, and its pool has no other.
    RangeTaken,
    /// The resource was left because it was already there, under a parent of the stack's.
    Preexisting,
    /// The other side of the peering has yet to take over this network's new address ranges.
    OutOfSync,
}

fn are_of_a_stopped_resource(outputs: &BTreeMap<String, String>) -> bool {
    outputs.get(output::POWER_STATE).is_some_and(|state| state.eq_ignore_ascii_case("Stopped"))
}

impl Cause {
    /// A reason, with the message that explains it.
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason: reason.to_string(), message: message.into() }
    }
}

impl Verb {
    /// The verb as conditions spell it. Metrics and traces have it in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Create => "Create",
            Self::Update => "Update",
            Self::Delete => "Delete",
        }
    }
}

impl Phase {
    /// The phase as a resource's status spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "Pending",
            Self::Creating => "Creating",
            Self::Updating => "Updating",
            Self::Ready => "Ready",
            Self::Unmanaged => "Unmanaged",
            Self::Deleting => "Deleting",
            Self::Failed => "Failed",
            Self::Gone => "Gone",
            Self::Left => "Left",
        }
    }
}

impl ItemStatus {
    /// Whether its reason is this one.
    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason.parse() == Ok(reason)
    }

    /// Whether the item is `Ready` or `Unmanaged`, and has no reason that says otherwise.
    pub fn is_ready(&self) -> bool {
        matches!(self.phase(), Phase::Ready | Phase::Unmanaged) && self.reason.is_empty()
    }

    /// Whether it is ready, or has been with the same inputs.
    pub fn has_been_ready(&self) -> bool {
        self.is_ready() || self.was_ready
    }

    /// Whether it is, or waits for, a cluster that is stopped.
    pub fn is_stopped(&self) -> bool {
        self.has_reason(Reason::Stopped) || are_of_a_stopped_resource(&self.outputs)
    }

    /// Whether a removal has ended, with the resource gone or left.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase(), Phase::Gone | Phase::Left)
    }
}

impl Superseded {
    /// Whether a request has since come that lets the item go on. The arguments are the times of the same
    /// names in a stack's record.
    pub fn is_answered_by(&self, declared_at: i64, confirmed_at: i64) -> bool {
        self.time <= if self.is_proven { declared_at } else { confirmed_at }
    }

    /// Whether the times in this reconcile event let the item go on; see [`Self::is_answered_by`].
    pub fn is_lifted_by(&self, event: &ReconcileEvent) -> bool {
        self.is_answered_by(event.declared_at, event.confirmed_at)
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.generation, self.serial).cmp(&(other.generation, other.serial))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Stack {
    /// The stack's `metadata.name`, or empty if it has no metadata.
    pub fn name(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| &metadata.name)
    }

    /// The stack's `metadata.namespace`, or empty if the manifest names none.
    pub fn namespace(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| &metadata.namespace)
    }

    /// The id that tells this stack from an earlier one of its name, or empty if it has none yet.
    pub fn uid(&self) -> &str {
        self.metadata.as_ref().map_or("", |metadata| &metadata.uid)
    }

    /// The stack's `metadata.generation`, or 0 if it has none yet.
    pub fn generation(&self) -> u32 {
        self.metadata.as_ref().map_or(0, |metadata| metadata.generation)
    }

    /// Whether the stack has a deletion timestamp.
    pub fn is_deleting(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.deletion_timestamp.is_some())
    }

    /// Whether the stack's `spec.paused` is set.
    pub fn is_paused(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.paused)
    }

    /// The condition of this type, or `None` if the stack has no status or no such condition.
    pub fn condition(&self, condition_type: &str) -> Option<&Condition> {
        self.status.as_ref()?.conditions.iter().find(|condition| condition.r#type == condition_type)
    }

    /// The status of each item. The list is empty if this copy of the stack has no status.
    pub fn resources(&self) -> &[ResourceStatus] {
        self.status.as_ref().map_or(&[], |status| &status.resources)
    }

    /// Whether `Ready` is true for the generation that this copy has.
    pub fn is_ready(&self) -> bool {
        self.condition(condition::READY)
            .is_some_and(|ready| ready.is_true() && ready.observed_generation == self.generation())
    }
}

impl Condition {
    /// Whether the condition's status is `True`, rather than `False` or `Unknown`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

impl ResourceStatus {
    /// Whether the item counts as ready, which is exactly when it has no reason.
    pub fn is_ready(&self) -> bool {
        self.reason.is_empty()
    }

    /// Whether it is, or waits for, a cluster that is stopped.
    pub fn is_stopped(&self) -> bool {
        self.reason.parse() == Ok(Reason::Stopped) || are_of_a_stopped_resource(&self.outputs)
    }
}

impl fmt::Display for ArmFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        if self.request_id.is_empty() { Ok(()) } else { write!(f, " (request id {})", self.request_id) }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantNames;

    use super::*;

    /// Users' programs match on these, so renaming a variant must not rename its reason.
    #[test]
    fn the_released_reasons_keep_their_names() {
        let released = "Creating Updating Deleting WaitingForDependency WaitingForService ServiceUnavailable \
            WaitingForResource Busy Stopped Disconnected Queued Throttled Retrying Paused Failed DeletionFailed \
            NotOwned Mismatch DriftPersists DeadlineExceeded NewerFormat Superseded Forbidden TooLarge NotEmpty \
            InUse Retained Unreadable Orphaned Abandoned Unsupported Undeclared Vanished SecretUnknown MissingOutput RangeTaken Preexisting \
            OutOfSync";
        assert_eq!(Reason::VARIANTS, released.split(' ').collect::<Vec<_>>());
    }
}
