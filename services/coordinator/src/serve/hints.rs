//! Turns Azure's drift events into hints for the services whose items they concern.

use std::collections::{BTreeMap, BTreeSet};

use lazuli_api::{
    ErrorCode, Format, ItemKey, Kind, Partition,
    v1::{Error, Hints},
};
use lazuli_store::{Incoming, Outgoing, subject};

use super::{Coordinator, replies::send};
use crate::decide::{Tracked, announcement};

/// This limit keeps a message far below the NATS server's maximum size.
const MAX_HINTS_IN_A_MESSAGE: usize = 2000;

/// The items that a write to this one may have changed, as a service names them: itself, and the children that share
/// its lock.
pub(super) fn slots_changed_by(stack: &Tracked, key: ItemKey) -> Vec<String> {
    let Some(index) = stack.graph.index_of(key) else { return Vec::new() };
    let inside = stack.graph.children(index).filter(|(_, child)| child.kind.locked_parent().is_some());
    inside
        .map(|(_, child)| child.id.key())
        .chain([key])
        .map(|key| format!("{}.{key}", stack.stack().uid()))
        .collect()
}

impl Coordinator {
    pub(super) async fn take_announcement(&self, message: &Incoming) {
        let events = announcement::events(&message.payload);
        let mut shares: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
        for id in events.iter().flatten().filter_map(announcement::concerned) {
            let share = subject::share(Kind::of_item(&id).service, Partition::of(id.subscription()));
            for entry in self.stacks.claims().declarers(id.key()).filter_map(|name| self.stacks.get(name)) {
                // Hundreds of stacks may name one hub, and unpacking them all would hold the coordinator up.
                let slots = match entry.notes.existing.iter().find(|(key, _)| *key == id.key()) {
                    Some((_, slots)) => slots.to_vec(),
                    None => slots_changed_by(&entry.tracked.read(), id.key()),
                };
                shares.entry(share.clone()).or_default().extend(slots);
            }
        }
        for (share, items) in shares {
            for items in Vec::from_iter(items).chunks(MAX_HINTS_IN_A_MESSAGE) {
                send(
                    &self.bus,
                    Outgoing::new(subject::hints(&share), Format::Protobuf, &Hints { items: items.into() }),
                )
                .await;
            }
        }
        let Some(reply_to) = message.reply.clone() else { return };
        let reply = match events {
            Ok(_) => Outgoing::raw(reply_to, "{}"),
            Err(cause) => Outgoing::refusal(
                reply_to,
                Format::Json,
                Error::new(ErrorCode::Invalid, format!("not JSON: {cause}")),
            ),
        };
        send(&self.bus, reply).await;
    }
}
