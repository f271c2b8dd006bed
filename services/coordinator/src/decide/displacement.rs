//! Removed items that Azure cannot hold beside the items that take their place.
//!
//! These go first, against the rule: a zone has one link to a vnet, and a CNAME record shares its
//! name with no other. Neither holds anything that the manifest does not.

use std::collections::HashMap;

use lazuli_api::{ArmId, ItemKey, Kind};

use super::Tracked;

/// Pairs of a removal and the item that takes its place, by their indexes.
pub(super) fn find(stack: &Tracked) -> Vec<(usize, usize)> {
    let mut seats: HashMap<ItemKey, Vec<usize>> = HashMap::new();
    for (index, removal) in stack.removals.iter().enumerate().filter(|_| !stack.graph.items.is_empty()) {
        let seat = seat(&removal.id, removal.kind, removal.references.first().copied());
        seat.into_iter().for_each(|seat| seats.entry(seat).or_default().push(index));
    }
    let mut pairs = Vec::new();
    for (index, item) in stack.graph.items.iter().enumerate().filter(|_| !seats.is_empty()) {
        let seat = seat(&item.id, item.kind, item.references.first().map(ArmId::key));
        let rivals = seat.and_then(|seat| seats.get(&seat)).into_iter().flatten();
        let clashes = |rival: &&usize| {
            item.kind != Kind::RecordSet || is_cname(&item.id) || is_cname(&stack.removals[**rival].id)
        };
        pairs.extend(rivals.filter(clashes).map(|rival| (*rival, index)));
    }
    pairs
}

fn seat(id: &ArmId, kind: Kind, vnet: Option<ItemKey>) -> Option<ItemKey> {
    match kind {
        Kind::RecordSet => Some(id.parent()?.child("name", id.name()).key()),
        Kind::VirtualNetworkLink => Some(id.parent()?.child("vnet", &vnet?.to_string()).key()),
        _ => None,
    }
}

fn is_cname(id: &ArmId) -> bool {
    id.resource_type().ends_with("/cname")
}
