//! Carries out a stack's plan, and announces what has changed.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt};
use lazuli_api::{
    ArmId, FORMAT_VERSION, Format, ItemKey, Kind, Partition, digest,
    v1::{Assignment, LeftResource, ResourceStatus, Stack, StackStatus, StateEvent, SummaryRecord},
};
use lazuli_bus::{Bucket, Bus, Outgoing, Revision, Stream, Term, subject};
use lazuli_runtime::trace;
use prost::Message;
use tracing::Instrument;

use super::{Coordinator, Entry, Positions, answer::Room};
use crate::decide::{Plan, StackName, Tracked, conditions, plan};

/// Up to this size a state event has every item. Beyond it, that would make the bytes written grow
/// with the square of the stack.
const MAX_ITEMS_IN_FULL: usize = 100;
/// The record shares one message with a manifest.
const MAX_STORED_LEFT: usize = 200;

/// How many reconcile events are on their way to the store at once.
const DISPATCH_WINDOW: usize = 256;

pub(super) fn summary_key(stack_uid: &str) -> String {
    format!("summary.{stack_uid}")
}

/// What follows from one plan, detached from the state that it was made of.
struct Outcome {
    dispatch: Vec<(ItemKey, Kind, Assignment)>,
    status: StackStatus,
    /// Removals that have ended, if it is time to take them off the record.
    ended: HashSet<ItemKey>,
    /// Each item with a digest of what is news in it.
    resources: Vec<(ItemKey, u64, ResourceStatus)>,
}

impl Coordinator {
    pub(super) async fn settle_all(&mut self) -> anyhow::Result<()> {
        while let Some((name, traceparent)) = self.unsettled.pop_first() {
            let span = tracing::info_span!(parent: None, "fold", otel.kind = "consumer", stack = %name);
            let span = trace::messaging(span, "process", &Stream::Status.subjects());
            let awaited = self.stacks.get(&name).filter(|entry| entry.tally.asked_at.is_some());
            let span = match traceparent.as_ref().or(awaited.map(|entry| &entry.tracked.record().traceparent))
            {
                Some(traceparent) => trace::continued(span, Some(traceparent)),
                None => trace::background(span),
            };
            self.settle(&name).instrument(span).await?;
        }
        Ok(())
    }

    /// The last term's reconcile events may still be on their way. Each is for an item that the stored
    /// state would send or holds back, and is refused once that item has had a newer one.
    pub(super) async fn fence(&mut self) -> anyhow::Result<()> {
        for entry in self.stacks.values_mut() {
            self.term.check()?;
            self.claims.grant(&entry.tracked);
            let dispatch = plan(&entry.tracked, &self.claims).with_held_again(&entry.tracked);
            self.known.reconcile = self.known.reconcile.max(send(&self.bus, entry, dispatch).await?);
        }
        Ok(())
    }

    async fn settle(&mut self, name: &StackName) -> anyhow::Result<()> {
        self.term.check()?;
        let Some(entry) = self.stacks.get_mut(name) else { return Ok(()) };
        for stray in entry.tracked.forget_strays() {
            entry.assigned_at.remove(&stray);
            purge_events(&self.bus, entry.tracked.stack().uid(), Some(stray), self.known).await?;
        }
        if !entry.tracked.removals.is_empty() {
            self.unsettled
                .extend(self.claims.update(name, Some(&entry.tracked)).into_iter().map(|name| (name, None)));
        }
        self.claims.grant(&entry.tracked);
        let outcome = Outcome::of(plan(&entry.tracked, &self.claims), entry, &self.down);
        let Outcome { dispatch, status, ended, resources } = outcome;
        self.known.reconcile = self.known.reconcile.max(send(&self.bus, entry, dispatch).await?);
        entry.tally.count(&status);
        entry.status = status;

        if entry.tracked.stack().is_deleting() && resources.is_empty() {
            return self.finish_deletion(name).await;
        }
        announce(&self.bus, &self.term, entry, resources).await?;
        if !ended.is_empty() {
            let mut record = entry.tracked.to_record();
            record.removed.retain(|item| item.id.parse().is_ok_and(|id: ArmId| !ended.contains(&id.key())));
            record.left = entry.status.left.iter().take(MAX_STORED_LEFT).cloned().collect();
            if record.removed.is_empty() {
                record.awaited.clear();
            }
            self.store(name, record).await?;
        }
        Ok(())
    }

    /// The event goes first: after a crash it is repeated, under the same id, rather than lost.
    async fn finish_deletion(&mut self, name: &StackName) -> anyhow::Result<()> {
        let Some(mut entry) = self.stacks.remove(name) else { return Ok(()) };
        let uid = entry.tracked.stack().uid().to_owned();
        let mut room = Room::new(&self.bus, format_of(&entry.tracked));
        let mut left: Vec<LeftResource> = std::mem::take(&mut entry.status.left);
        left.retain(|left| room.take(left));
        let event = StateEvent { deleted: true, left, ..state_event(&entry) };
        publish(&self.bus, &self.term, &entry, &event, "deleted").await?;
        tracing::info!("deleted the stack {name}");
        entry.tally.finish("delete");

        self.bus.remove(Bucket::Stacks, &name.key(), entry.revision).await?;
        self.bus.remove(Bucket::Progress, &summary_key(&uid), entry.summary_revision).await?;
        purge_events(&self.bus, &uid, None, self.known).await?;
        self.items -= entry.tracked.size();
        self.by_uid.remove(&uid);
        self.unsettled.extend(self.claims.update(name, None).into_iter().map(|name| (name, None)));
        Ok(())
    }
}

impl Outcome {
    fn of(plan: Plan, entry: &Entry, down: &[lazuli_api::Service]) -> Self {
        let (stack, record, now) = (entry.tracked.stack(), entry.tracked.record(), lazuli_runtime::now());
        let open = || plan.views.iter().filter(|view| !view.progress.is_finished());
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let status = StackStatus {
            observed_generation: stack.generation(),
            conditions: conditions(stack, &plan.views, down, &entry.summary.conditions, now),
            resources: Vec::new(),
            left: record.left.iter().cloned().chain(plan.left()).collect(),
            ready_items: count(open().filter(|view| view.progress.is_ready()).count()),
            total_items: count(open().count()),
            reconciling: open().any(|view| view.progress.standing().is_some_and(|s| s.nudge < record.nudge)),
            trace_id: record.traceparent.split('-').nth(1).unwrap_or_default().to_owned(),
            unavailable_services: (down
                .iter()
                .filter(|service| open().any(|view| view.kind.service() == **service)))
            .map(|service| service.program().to_owned())
            .collect(),
            history: Vec::new(),
        };
        let resources = open().map(|view| {
            let resource = view.status(down, now);
            let news = ResourceStatus { next_try_time: None, ..resource.clone() };
            (view.id.key(), digest(&news.encode_to_vec()), resource)
        });
        let may_retire = plan.removals_are_at_rest() && !stack.is_deleting();
        let ended = plan.views.iter().filter(|view| may_retire && view.progress.is_finished());
        Self {
            status,
            resources: resources.collect(),
            ended: ended.map(|view| view.id.key()).collect(),
            dispatch: plan.dispatch,
        }
    }
}

/// Gives the highest sequence written. Each event names the one that it replaces, so that a
/// predecessor's, arriving late, is refused.
async fn send(
    bus: &Bus,
    entry: &mut Entry,
    dispatch: Vec<(ItemKey, Kind, Assignment)>,
) -> anyhow::Result<u64> {
    if dispatch.is_empty() {
        return Ok(0);
    }
    // In the trace of the request that they serve, whichever report has released them.
    let span = tracing::info_span!(parent: None, "dispatch", otel.kind = "producer");
    let span = trace::messaging(span, "send", &Stream::Reconcile.subjects());
    trace::set(&span, "messaging.batch.message_count", i64::try_from(dispatch.len()).unwrap_or_default());
    let span = trace::continued(span, Some(&entry.tracked.record().traceparent));
    let mut storing = Vec::new();
    for (key, kind, assignment) in &dispatch {
        let id: ArmId = assignment.inputs.as_ref().map_or("", |inputs| &inputs.id).parse()?;
        let share = subject::share(kind.service(), Partition::of(id.subscription()));
        let subject = subject::reconcile(&share, &format!("{}.{key}", assignment.stack_uid));
        let message = span.in_scope(|| Outgoing::new(subject, Format::Protobuf, assignment));
        storing.push(bus.store(message.replacing(entry.assigned_at.get(key).copied().unwrap_or_default())));
    }
    let sequences: Vec<u64> = futures::stream::iter(storing).buffered(DISPATCH_WINDOW).try_collect().await?;
    for ((key, _, assignment), sequence) in dispatch.into_iter().zip(&sequences) {
        entry.assigned_at.insert(key, Revision(*sequence));
        entry.tracked.assigned.insert(key, assignment);
    }
    Ok(sequences.into_iter().max().unwrap_or(0))
}

/// Publishes a state event if conditions, outputs or drift have changed, and then remembers that.
async fn announce(
    bus: &Bus,
    term: &Term,
    entry: &mut Entry,
    resources: Vec<(ItemKey, u64, ResourceStatus)>,
) -> anyhow::Result<()> {
    let told = resources.iter().map(|(_, _, resource)| ResourceStatus {
        outputs: resource.outputs.clone(),
        last_drift: resource.last_drift.clone(),
        ..ResourceStatus::default()
    });
    let StackStatus { conditions, left, .. } = entry.status.clone();
    let news = digest(
        &StackStatus { conditions, left, resources: told.collect(), ..StackStatus::default() }
            .encode_to_vec(),
    );
    if news == entry.summary.digest {
        return Ok(());
    }

    let (mut event, mut room) = (state_event(entry), Room::new(bus, format_of(&entry.tracked)));
    let status = event.stack.get_or_insert_default().status.get_or_insert_default();
    status.left.truncate(MAX_STORED_LEFT);
    room.take(status);
    let (total, mut announced) = (resources.len(), HashMap::new());
    for (key, digest, resource) in resources {
        let is_known = entry.announced.get(&key) == Some(&digest);
        let is_sent = (total <= MAX_ITEMS_IN_FULL || !is_known) && room.take(&resource);
        announced.extend((is_known || is_sent).then_some((key, digest)));
        status.resources.extend(is_sent.then_some(resource));
    }
    event.partial = status.resources.len() < total;

    let uid = entry.tracked.stack().uid();
    let events = entry.summary.events + 1;
    let summary = SummaryRecord {
        format_version: FORMAT_VERSION,
        stack_uid: uid.to_owned(),
        conditions: entry.status.conditions.clone(),
        digest: news,
        events,
        state_sequence: publish(bus, term, entry, &event, &format!("{events}.{news:x}")).await?.0,
    };
    entry.summary_revision =
        bus.put(Bucket::Progress, &summary_key(uid), &summary, entry.summary_revision).await?;
    (entry.summary, entry.announced) = (summary, announced);
    Ok(())
}

fn state_event(entry: &Entry) -> StateEvent {
    let Stack { api_version, kind, metadata, .. } = entry.tracked.stack();
    let (api_version, kind, metadata) = (api_version.clone(), kind.clone(), metadata.clone());
    let stack = Stack { api_version, kind, metadata, spec: None, status: Some(entry.status.clone()) };
    StateEvent { stack: Some(stack), ..StateEvent::default() }
}

fn format_of(stack: &Tracked) -> Format {
    if stack.record().protobuf { Format::Protobuf } else { Format::Json }
}

async fn publish(
    bus: &Bus,
    term: &Term,
    entry: &Entry,
    event: &StateEvent,
    id: &str,
) -> anyhow::Result<Revision> {
    let stack = entry.tracked.stack();
    let message =
        Outgoing::new(subject::state(stack.namespace(), stack.name()), format_of(&entry.tracked), event);
    let message = message.with_id(&format!("{}.{id}", stack.uid()));
    bus.store_after(Stream::State, message, Revision(entry.summary.state_sequence), term).await
}

async fn purge_events(
    bus: &Bus,
    stack_uid: &str,
    item: Option<ItemKey>,
    known: Positions,
) -> anyhow::Result<()> {
    let [reconcile, status] = subject::internal_filters(stack_uid, item);
    bus.purge(Stream::Reconcile, &reconcile, known.reconcile).await?;
    Ok(bus.purge(Stream::Status, &status, known.status).await?)
}
