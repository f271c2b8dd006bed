//! The state of each item of a partition.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use lazuli_api::{
    Format, Time,
    v1::{OperationRecord, ReconcileEvent, Version},
};
use lazuli_async_op::{Machine, Siblings};
use tokio::sync::watch;

use crate::{
    host::{Revisions, Slot, TracedEvent},
    stored::Stored,
};

pub(crate) enum ItemState {
    /// The store has its record, and no reconcile event has started a task from that.
    Stored(Stored),
    /// It has a new reconcile event, and queues for a task.
    Queued(Box<Queued>),
    /// A task drives it, and gets its reconcile events through this channel.
    Running(watch::Sender<TracedEvent>),
    /// Nothing is due before its next drift check, so it has no task.
    Sleeping(Box<Sleeper>),
}

#[derive(Default)]
pub(crate) struct Items {
    states: HashMap<Slot, ItemState>,
    /// The sleeping items, by the time of their next drift check.
    checks: BTreeSet<(Time, Slot)>,
}

/// Whether a reconcile event arrived before or after the takeover.
pub(crate) enum Arrival {
    /// It was waiting when this replica took over. The item's last status event comes with it.
    AtTakeover(Option<Stored>),
    Later,
}

/// An item that queues for a task. A whole installation may be in this state, so its event is kept encoded.
pub(crate) struct Queued {
    event: Box<[u8]>,
    version: Option<Version>,
    traceparent: Option<String>,
    pub arrival: Arrival,
    /// The state in which it was sleeping, unless it is new.
    pub sleeper: Option<Box<Sleeper>>,
}

impl Queued {
    pub fn new(traced: TracedEvent, arrival: Arrival, sleeper: Option<Box<Sleeper>>) -> Self {
        let TracedEvent { event, traceparent } = traced;
        let version = event.version;
        Self { event: Format::Protobuf.encode(&event).into(), version, traceparent, arrival, sleeper }
    }

    /// Takes this event in place of its own, unless it is older.
    pub fn update(&mut self, traced: TracedEvent) {
        if traced.event.version >= self.version {
            let arrival = std::mem::replace(&mut self.arrival, Arrival::Later);
            *self = Self::new(traced, arrival, self.sleeper.take());
        }
    }

    pub fn unpack(&self) -> anyhow::Result<TracedEvent> {
        Ok(TracedEvent {
            event: Format::Protobuf.decode(&self.event)?,
            traceparent: self.traceparent.clone(),
        })
    }
}

/// A settled item between two drift checks. Nearly all items are in this state, so it is kept encoded and
/// small.
pub(crate) struct Sleeper {
    event: Box<[u8]>,
    record: Box<[u8]>,
    pub revisions: Revisions,
    pub until: Time,
    pub is_inherited: bool,
    /// This is held so that the item still counts when its siblings decide whether a list is worth sending.
    pub siblings: Option<Arc<Siblings>>,
}

impl Sleeper {
    /// Packs a settled item. Returns `None` if the machine has more to do than its next drift check.
    pub fn new(
        event: &ReconcileEvent,
        machine: &Machine,
        revisions: Revisions,
        siblings: Option<Arc<Siblings>>,
    ) -> Option<Self> {
        Some(Self {
            until: machine.rests_until()?,
            is_inherited: machine.is_inherited(),
            event: Format::Protobuf.encode(event).into(),
            record: Format::Protobuf.encode(&machine.record()).into(),
            revisions,
            siblings,
        })
    }

    pub fn event(&self) -> anyhow::Result<ReconcileEvent> {
        Ok(ReconcileEvent { hints: 0, ..Format::Protobuf.decode(&self.event)? })
    }

    pub fn record(&self) -> anyhow::Result<OperationRecord> {
        Ok(Format::Protobuf.decode(&self.record)?)
    }
}

impl Items {
    pub fn get(&self, slot: &Slot) -> Option<&ItemState> {
        self.states.get(slot)
    }

    pub fn queued(&mut self, slot: &Slot) -> Option<&mut Queued> {
        if let ItemState::Queued(queued) = self.states.get_mut(slot)? { Some(queued) } else { None }
    }

    /// Whether the item is queued, running or sleeping.
    pub fn is_kept(&self, slot: &Slot) -> bool {
        matches!(self.get(slot), Some(ItemState::Queued(_) | ItemState::Running(_) | ItemState::Sleeping(_)))
    }

    pub fn stored(&self, slot: &Slot) -> Option<&Stored> {
        if let ItemState::Stored(stored) = self.get(slot)? { Some(stored) } else { None }
    }

    pub fn set(&mut self, slot: Slot, state: ItemState) {
        self.remove(&slot);
        if let ItemState::Sleeping(sleeper) = &state {
            self.checks.insert((sleeper.until, slot.clone()));
        }
        self.states.insert(slot, state);
    }

    pub fn remove(&mut self, slot: &Slot) -> Option<ItemState> {
        let state = self.states.remove(slot)?;
        if let ItemState::Sleeping(sleeper) = &state {
            self.checks.remove(&(sleeper.until, slot.clone()));
        }
        Some(state)
    }

    /// Forgets a running item, whose task has ended, and gives its last reconcile event.
    pub fn remove_running(&mut self, slot: &Slot) -> Option<TracedEvent> {
        let ItemState::Running(events) = self.get(slot)? else { return None };
        let traced = events.borrow().clone();
        self.remove(slot);
        Some(traced)
    }

    /// Forgets the item if it is sleeping, and gives its state.
    pub fn remove_sleeping(&mut self, slot: &Slot) -> Option<Box<Sleeper>> {
        let ItemState::Sleeping(_) = self.get(slot)? else { return None };
        if let ItemState::Sleeping(sleeper) = self.remove(slot)? { Some(sleeper) } else { None }
    }

    /// The drift check that is due first.
    pub fn first_check(&self) -> Option<&(Time, Slot)> {
        self.checks.first()
    }

    /// Forgets the records that show an ended removal, and gives them.
    pub fn remove_finished_records(&mut self) -> Vec<(Slot, Stored)> {
        let ended = self
            .states
            .extract_if(|_, state| matches!(state, ItemState::Stored(stored) if stored.is_finished()));
        let mut ended: Vec<(Slot, Stored)> = ended
            .filter_map(
                |(slot, state)| {
                    if let ItemState::Stored(stored) = state { Some((slot, stored)) } else { None }
                },
            )
            .collect();
        ended.sort_by(|(a, _), (b, _)| a.cmp(b));
        ended
    }
}
