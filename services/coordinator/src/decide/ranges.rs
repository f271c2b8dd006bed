//! Keeps a network from being created with a range that another one has in Azure.

use lazuli_api::{
    Item,
    v1::{Error, StackRecord},
};
use lazuli_fleet::{Addresses, Supply, resolve};

use super::Tracked;

/// Why a stack's new networks may not be created yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Withheld {
    /// Azure's networks have yet to be listed.
    Unchecked,
    /// Another network has the range, and no other can be given, for this cause.
    Taken(String),
}

/// Whether a pool has given the item a range that Azure has not shown yet.
pub(crate) fn is_unproven(stack: &Tracked, item: &Item) -> bool {
    item.asks_for_ranges() && stack.last_status(item.id.key()).is_none_or(|status| status.outputs.is_empty())
}

pub(crate) fn unproven(stack: &Tracked) -> impl Iterator<Item = &Item> {
    stack.graph.items.iter().filter(|item| is_unproven(stack, item))
}

/// The stack's record with new ranges for the networks whose own have been given twice, if there are any.
pub(crate) fn reallocated(stack: &Tracked, addresses: &Addresses) -> Option<Result<StackRecord, Error>> {
    let mut yielding =
        unproven(stack).filter(|it| addresses.must_yield(it.id.key(), it.address_ranges())).peekable();
    yielding.peek()?;
    let (mut earlier, mut declared) = (stack.earlier_ranges(), stack.stack().to_manifest());
    yielding.for_each(|item| earlier.forget(item.id.key()));
    declared.spec.as_mut()?.drop_allocated_ranges();
    let supply = Supply { addresses, namespace: stack.stack().namespace() };
    Some(resolve(declared, None, &earlier, Some(supply)).map(|(resolved, _)| {
        let mut record = stack.to_record();
        record.stack.get_or_insert_default().spec = resolved.spec;
        record
    }))
}
