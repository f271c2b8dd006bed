//! The least time that Azure allows, in the best order that ARM allows. The durations are Azure's.

/// The seconds that an operation takes, and the `Retry-After` of its first answer and of each poll.
#[derive(Clone, Copy)]
struct Operation(f64, Option<(f64, f64)>);

const VNET_CREATE: Operation = Operation(10.0, Some((3.0, 10.0)));
const CLUSTER_CREATE: Operation = Operation(295.0, None);
const CLUSTER_DELETE: Operation = Operation(191.0, None);
const VNET_DELETE: Operation = Operation(2.0, Some((10.0, 10.0)));
const LINK_CREATE: Operation = Operation(31.0, Some((30.0, 30.0)));
const ROUTE_TABLE_DELETE: Operation = Operation(2.0, Some((2.0, 2.0)));
const GROUP_DELETE: Operation = Operation(68.0, Some((15.0, 15.0)));

impl Operation {
    /// The seconds until the first poll that honours `Retry-After` and finds the operation ended.
    fn seen_after(self) -> f64 {
        let Self(seconds, retry_after) = self;
        retry_after.map_or(seconds, |(first, next)| first + ((seconds - first).max(0.0) / next).ceil() * next)
    }
}

/// The least seconds in which the example can be created. The group is made at once, the subnet with its
/// vnet, and the pools with their cluster. The zone and its link take 120 s, but run in parallel with the rest.
pub fn example_creation() -> f64 {
    [VNET_CREATE, CLUSTER_CREATE].map(Operation::seen_after).iter().sum()
}

/// The same for its deletion, if the group is deleted only once it is empty.
pub fn example_deletion() -> f64 {
    [CLUSTER_DELETE, VNET_DELETE, GROUP_DELETE].map(Operation::seen_after).iter().sum()
}

/// The least seconds in which the whole tenant can be created. Its longest path leads to the private cluster. AKS would link
/// the cluster's zone to the vnet by itself, and Azure refuses a second link, so the declared one must come first.
pub fn tenant_creation() -> f64 {
    [VNET_CREATE, LINK_CREATE, CLUSTER_CREATE].map(Operation::seen_after).iter().sum()
}

/// The same for its deletion. A route table cannot go while a subnet uses it.
pub fn tenant_deletion() -> f64 {
    example_deletion() + ROUTE_TABLE_DELETE.seen_after()
}

/// The seconds that a full token bucket needs to admit this many writes.
pub fn admission(writes: usize, size: usize, refill_a_second: f64) -> f64 {
    writes.saturating_sub(size) as f64 / refill_a_second
}
