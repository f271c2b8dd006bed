//! What the coordinator remembers of one stack.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lazuli_api::{
    ArmId, ItemKey, Management, Service, Time,
    v1::{StackStatus, SummaryRecord},
};
use lazuli_store::Revision;

use super::{batch::Batch, hints::slots_changed_by, metrics};
use crate::decide::{CachedStack, Schedule, Tracked, archive::LARGE_MANIFEST_BYTES, expiry::Expiry};

/// `doctor` checks at most this many of a namespace's pairs of identity and subscription.
pub(super) const MAX_ACCESSES: usize = 16;
/// The group that `doctor` names where it knows none.
pub(super) const ANY_GROUP: &str = "any";

#[derive(Default)]
pub(super) struct StackState {
    pub tracked: CachedStack,
    /// Whether the stack is on the list of those that are kept unpacked.
    pub is_listed_open: bool,
    pub revision: Revision,
    /// Whether the stack's record has been written under this lease.
    pub is_written: bool,
    /// Whether somebody has applied, resumed or deleted the stack under this lease.
    pub is_confirmed: bool,
    /// The revision of each item's last reconcile event, which the next one must name.
    pub event_revisions: HashMap<ItemKey, Revision>,
    /// The items that have had a status event since the last fold.
    pub reported: Vec<ItemKey>,
    pub batch: Batch,
    /// The summary of the last state event. Its conditions are kept in `status` instead.
    pub summary: SummaryRecord,
    pub summary_revision: Revision,
    /// The stack's status as of the last fold, without its resources.
    pub status: StackStatus,
    /// A digest of each item as last announced, in a stack too large to be announced in full.
    pub announced: HashMap<ItemKey, u64>,
    pub tally: metrics::Tally,
    pub notes: Notes,
    pub search: Search,
    /// When to try again to delete a stack whose `ttl` has ended.
    pub next_expiry_try: Time,
    /// Whether its items have been asked, under this lease, to read Azure before it expires.
    pub is_read_for_expiry: bool,
}

/// The state, under this lease, of the search for a stack's undeclared resources.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Search {
    #[default]
    Idle,
    Queued,
    Running,
    /// The search has failed. It is tried again later, and no deletion waits for it.
    Failed,
}

/// What `doctor` and the filters of `list` need of a stack, so that they need not unpack them all.
#[derive(Default)]
pub(super) struct Notes {
    /// The pairs of identity and subscription that the stack's items use, each with the name of one group there.
    pub accesses: Box<[((String, String), String)]>,
    /// The services that keep its items.
    pub services: Box<[Service]>,
    /// Those of them that may write for some item.
    pub writers: Box<[Service]>,
    /// Its first `existing` items, each with the items that a drift event for it concerns.
    pub existing: Box<[(ItemKey, Box<[String]>)]>,
    pub crossing: Option<Box<CrossingNote>>,
    pub labels: BTreeMap<String, String>,
    pub is_paused: bool,
    pub is_deleting: bool,
    pub has_ttl: bool,
    pub expiry: Option<Expiry>,
    /// The size of its large earlier manifests.
    pub large_manifest_bytes: usize,
}

pub(super) struct CrossingNote {
    pub into_namespace: String,
    pub message: String,
}

impl Notes {
    pub fn of(stack: &Tracked, schedule: &Schedule) -> Self {
        let mut accesses: BTreeMap<(&str, &str), &ArmId> = BTreeMap::new();
        for item in &stack.graph.items {
            accesses.entry((&item.rules.identity, item.id.subscription())).or_insert(&item.id);
        }
        let crossing = schedule.crossing.map(|(path, crossing)| {
            let state = if crossing.is_established {
                "It keeps running, but no apply is accepted"
            } else {
                "It is held back"
            };
            let message = format!(
                "{path} reaches into the stack {}, which does not share that with it. {state}",
                crossing.holder
            );
            Box::new(CrossingNote { into_namespace: crossing.holder.namespace.clone(), message })
        });
        let accesses = accesses.into_iter().take(MAX_ACCESSES).map(|((identity, subscription), id)| {
            let group = id.resource_group().map_or(ANY_GROUP.into(), |group| group.name().to_owned());
            ((identity.into(), subscription.into()), group)
        });
        let services: BTreeSet<Service> = stack.ids().map(|(kind, _)| kind.service).collect();
        let written = stack.graph.items.iter().filter(|item| item.rules.management() == Management::Managed);
        let writers: BTreeSet<Service> = written.map(|item| item.kind.service).collect();
        let existing =
            stack.graph.items.iter().filter(|it| it.rules.existing).map(|it| it.id.key()).take(MAX_ACCESSES);
        let archived = stack.record().archive.iter().map(|it| it.bytes as usize);
        Self {
            accesses: accesses.collect(),
            services: services.into_iter().collect(),
            writers: writers.into_iter().collect(),
            existing: existing.map(|key| (key, slots_changed_by(stack, key).into())).collect(),
            crossing,
            labels: stack.stack().metadata.as_ref().map(|it| it.labels.clone()).unwrap_or_default(),
            is_paused: stack.stack().is_paused(),
            is_deleting: stack.stack().is_deleting(),
            has_ttl: stack.stack().ttl().is_some() && !stack.stack().is_deleting(),
            expiry: Expiry::of(stack.stack(), stack.record()),
            large_manifest_bytes: archived.filter(|bytes| *bytes > LARGE_MANIFEST_BYTES).sum(),
        }
    }
}
