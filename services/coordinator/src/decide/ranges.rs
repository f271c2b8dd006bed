//! Keeps a network from being created with a range that another one has in Azure.

use lazuli_api::{
    Item, ItemKey,
    v1::{Error, StackRecord, StackSpec},
};
use lazuli_fleet::{Addresses, Supply, resolve};

use super::Tracked;

/// Why a network may not be created yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Withheld {
    /// Azure's networks have yet to be listed.
    Unchecked,
    /// Those of its own subscription cannot be listed, for this cause.
    Unlisted(String),
    /// Another network has its range, as this text says.
    Taken(String),
}

/// The networks that the stack may create, and that Azure has not shown.
pub(crate) fn unseen(stack: &Tracked) -> impl Iterator<Item = &Item> {
    let is_unseen =
        |item: &Item| stack.last_status(item.id.key()).is_none_or(|status| status.outputs.is_empty());
    stack.graph.items.iter().filter(move |item| item.is_own_network() && is_unseen(item))
}

/// Those of them that have a range from a supply, whether they have asked for it or state it.
pub(crate) fn unproven<'a>(stack: &'a Tracked, addresses: &'a Addresses) -> impl Iterator<Item = &'a Item> {
    unseen(stack).filter(|item| {
        item.asks_for_ranges() || addresses.supplies(stack.stack().namespace(), item.address_ranges())
    })
}

/// Those of them that have been given a range which another network has.
pub(crate) fn yielding<'a>(stack: &'a Tracked, addresses: &'a Addresses) -> impl Iterator<Item = ItemKey> {
    unproven(stack, addresses)
        .filter(|it| addresses.must_yield(it.id.key(), it.address_ranges()))
        .map(|it| it.id.key())
}

/// The stack's record with new ranges for these networks.
pub(crate) fn reallocated(
    stack: &Tracked,
    networks: &[ItemKey],
    addresses: &Addresses,
) -> Result<StackRecord, Error> {
    let (mut earlier, mut declared, mut record) =
        (stack.earlier_ranges(), stack.stack().to_manifest(), stack.to_record());
    networks.iter().for_each(|network| earlier.forget(*network));
    declared.spec.iter_mut().for_each(StackSpec::drop_allocated_ranges);
    let supply = Supply { addresses, namespace: stack.stack().namespace() };
    record.stack.get_or_insert_default().spec = resolve(declared, None, &earlier, Some(supply))?.0.spec;
    Ok(record)
}
