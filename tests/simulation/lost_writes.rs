//! A poll handle exists nowhere but in its process, which therefore insists on storing it.

use std::{sync::mpsc, time::Duration};

use lazuli_api::{Kind, v1::OperationRecord};
use lazuli_bus::{Outgoing, decode_stored};

use crate::{
    shape::{self, Shape},
    storm,
    user::User,
    world::World,
};

/// Picks the writes that never reach the store.
pub type Loss = Box<dyn FnMut(&Outgoing) -> bool + Send>;

/// Whether the operation that a write stores for the shop's `kind` has a handle.
fn has_handle(message: &Outgoing, kind: Kind) -> Option<bool> {
    let key = message.subject.strip_prefix("$KV.lazuli_operations.")?;
    key.strip_suffix(&shape::id("shop", kind).key().to_string())?;
    Some(decode_stored::<OperationRecord>(&message.payload).ok()?.operation?.handle.is_some())
}

/// Loses the first two writes of the link's handle. With `ends_term`, the record's intent too, which is
/// written at the same time and not tried again.
fn assert_handle_is_stored(ends_term: bool) {
    let shape = Shape::default().with(Kind::VirtualNetwork).with(Kind::PrivateDnsZone);
    let (lost, outcome) = World::run(0, 1.0, async |world: &World| {
        storm::start(world, &shape, Duration::from_mins(5));
        let mut user = User::new(world, "shop", false);
        user.ask_for(shape.clone()).await?;
        user.settled().await?;

        let ((tell, lost), mut handles, mut is_intent_due) = (mpsc::channel(), 0..2, ends_term);
        world.state().loss = Some(Box::new(move |message| {
            let is_lost = if has_handle(message, Kind::VirtualNetworkLink) == Some(true) {
                handles.next().is_some()
            } else {
                has_handle(message, Kind::RecordSet).is_some() && std::mem::take(&mut is_intent_due)
            };
            is_lost && tell.send(()).is_ok()
        }));
        user.ask_for(shape.clone().with(Kind::VirtualNetworkLink).with(Kind::RecordSet)).await?;
        user.settled().await?;
        world.state().check_breaches();
        Some(lost.try_iter().count())
    });
    let history = outcome.history.join("\n");
    assert!(outcome.broken.is_empty() && outcome.excused.is_empty(), "{history}");
    assert_eq!(lost, Some(2 + usize::from(ends_term)), "{history}");
    let put = format!("PUT {}:", shape::id("shop", Kind::VirtualNetworkLink));
    assert_eq!(history.matches(&put).count(), 1, "{history}");
}

#[test]
fn a_handle_is_stored_though_two_tries_are_lost() {
    assert_handle_is_stored(false);
}

#[test]
fn a_handle_is_stored_though_another_item_has_ended_the_term() {
    assert_handle_is_stored(true);
}
