//! Sends reconcile events, and purges the events of items that have gone.

use std::collections::BTreeSet;

use futures::StreamExt;
use lazuli_api::{ArmId, Format, ItemKey, Kind, Partition, v1::ReconcileEvent};
use lazuli_runtime::trace;
use lazuli_store::{Bus, Fences, Incoming, Lease, Outgoing, Revision, Stream, subject};

use super::stack_state::StackState;

/// How many reconcile events of a stack are on their way to the store at once.
const DISPATCH_WINDOW: usize = 256;

pub(super) type Dispatch = Vec<(ItemKey, Kind, ReconcileEvent)>;

pub(super) fn range_of(kind: Kind, id: &ArmId) -> String {
    subject::reconcile_range(&subject::share(kind.service, Partition::of(id.subscription())))
}

/// Returns the subject range of each event that is its item's first, and so needs a fence.
pub(super) fn first_ranges(entry: &StackState, dispatch: &Dispatch) -> anyhow::Result<Vec<String>> {
    let firsts = dispatch.iter().filter(|(key, ..)| !entry.event_revisions.contains_key(key));
    firsts.map(|(_, kind, event)| Ok(range_of(*kind, &id_in(event)?))).collect()
}

fn id_in(event: &ReconcileEvent) -> anyhow::Result<ArmId> {
    Ok(event.inputs.as_ref().map_or("", |inputs| &inputs.id).parse()?)
}

pub(super) struct Dispatcher {
    bus: Bus,
    lease: Lease,
    fences: Fences,
    known: Positions,
}

/// The last known sequences of the reconcile stream and the status stream. No purge goes past them.
#[derive(Clone, Copy)]
pub(super) struct Positions {
    pub reconcile: u64,
    pub status: u64,
}

impl Dispatcher {
    pub fn new(bus: Bus, lease: Lease, fences: Fences, known: Positions) -> Self {
        Self { bus, lease, fences, known }
    }

    pub fn known(&self) -> Positions {
        self.known
    }

    /// Takes note of how far [`Self::send`] has written.
    pub fn advance_to(&mut self, known: Positions) {
        self.known.reconcile = self.known.reconcile.max(known.reconcile);
    }

    pub fn note_status_event(&mut self, message: &Incoming) {
        self.known.status = message.sequence;
    }

    /// Stores fences in these ranges, which void any first event of an earlier lease holder that arrives
    /// later.
    pub async fn shut_out_predecessors(&mut self, ranges: BTreeSet<String>) -> anyhow::Result<()> {
        self.fences.shut(&self.bus, &self.lease, ranges).await
    }

    /// Stores this lease's fence in each range that lacks it. Call this before sending an item's first event
    /// there.
    pub async fn raise_fences(&mut self, ranges: BTreeSet<String>) -> anyhow::Result<()> {
        self.fences.raise(&self.bus, &self.lease, ranges).await.map(drop)
    }

    /// Removes the reconcile events and the status events of one item, or of the whole stack.
    pub async fn purge(
        &self,
        stack_uid: &str,
        item: Option<ItemKey>,
        known: Positions,
    ) -> anyhow::Result<()> {
        let [reconcile, status] = subject::internal_filters(stack_uid, item);
        self.bus.purge(Stream::Reconcile, &reconcile, known.reconcile).await?;
        Ok(self.bus.purge(Stream::Status, &status, known.status).await?)
    }

    /// Sends the events, and moves `known` past them. Each event names the revision that it replaces, so that
    /// NATS refuses an earlier lease holder's event if it arrives late.
    pub async fn send(
        &self,
        entry: &mut StackState,
        dispatch: Dispatch,
        known: &mut Positions,
    ) -> anyhow::Result<()> {
        if dispatch.is_empty() {
            return Ok(());
        }
        // The events join the trace of the request that they serve, not that of the status event that
        // unblocked them.
        let span = tracing::info_span!(parent: None, "dispatch", otel.kind = "producer");
        let span = trace::messaging(span, "send", &Stream::Reconcile.subjects());
        trace::set(&span, "messaging.batch.message_count", i64::try_from(dispatch.len()).unwrap_or_default());
        let span = trace::continued(span, Some(&entry.tracked.read().record().traceparent));
        let mut storing = Vec::new();
        for (key, kind, event) in &dispatch {
            let subject = format!("{}.{}.{key}", range_of(*kind, &id_in(event)?), event.stack_uid);
            let message = span.in_scope(|| Outgoing::new(subject, Format::Protobuf, event));
            storing.push(self.bus.store(
                self.fences.guard(message, entry.event_revisions.get(key).copied().unwrap_or_default())?,
            ));
        }
        let mut stored =
            futures::stream::iter(storing).buffered(DISPATCH_WINDOW).zip(futures::stream::iter(dispatch));
        let mut refusal = Ok(());
        while let Some((outcome, (key, _, event))) = stored.next().await {
            match outcome {
                Ok(sequence) => {
                    entry.event_revisions.insert(key, Revision(sequence));
                    entry.tracked.record_dispatch(key, event);
                    known.reconcile = sequence.max(known.reconcile);
                }
                // The lease continues after this error, so the outcomes of the other writes must still be
                // recorded.
                Err(error) if error.would_repeat() => refusal = Err(error.into()),
                Err(error) => return Err(error.into()),
            }
        }
        refusal
    }
}
