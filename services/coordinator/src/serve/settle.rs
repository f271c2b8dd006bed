//! Schedules and folds the stacks that something has changed, and makes the writes that follow.

use std::collections::{BTreeSet, HashSet, VecDeque};

use futures::{StreamExt, TryStreamExt, future::try_join_all};
use lazuli_api::{
    ArmId, ItemKey, Reason, Service, digest,
    v1::{
        Condition, DeletionMode, LeftResource, Phase, ResourceStatus, StackStatus, SummaryRecord,
        TemplateStatus,
    },
};
use lazuli_fleet::{Library, Write};
use lazuli_runtime::trace;
use lazuli_store::{Bucket, Bus, Lease, Stream};
use prost::Message;
use tracing::{Instrument, Span};

use super::{
    Coordinator,
    announce::{announce, announce_deletion, news, summary_key},
    batch::Batch,
    dispatcher::{Dispatch, Dispatcher, Positions, first_ranges},
    history::purge_earlier,
    records::within_bounds,
    stack_state::{Notes, StackState},
    unless_refused,
};
use crate::decide::{Schedule, StackName, Tracked, conditions, expiry, schedule};

/// The number of stacks whose writes run concurrently. A batch ends sooner if it reaches [`BATCH_ITEMS`]
/// items.
const BATCH_STACKS: usize = 32;
const BATCH_ITEMS: usize = 1000;
const CONCURRENT_PURGES: usize = 16;

/// One stack between its fold and the end of the writes that follow from it.
struct Settling {
    name: StackName,
    entry: StackState,
    span: Span,
    /// Items that the stack no longer has, but that have events.
    strays: Vec<ItemKey>,
    outcome: Folded,
    is_gone: bool,
    /// What must be stored about the address ranges of the items that leave the record, before they do.
    retired: Vec<Write>,
    /// The stream sequences that were known at the fold, advanced by this stack's own writes.
    known: Positions,
}

/// The result of one fold, which borrows nothing from the stack that it was computed from.
pub(super) struct Folded {
    dispatch: Dispatch,
    pub status: StackStatus,
    /// Removals that have ended, if it is time to take them off the record.
    ended: HashSet<ItemKey>,
    /// Each item's status, with a digest that tells whether it has changed since it was announced.
    resources: Vec<(ItemKey, u64, ResourceStatus)>,
}

impl Coordinator {
    /// Folds one batch of the stacks whose turn it is.
    pub(super) async fn settle_some(&mut self) -> anyhow::Result<()> {
        self.settle_batch(|coordinator| coordinator.stacks.unsettled.next()).await
    }

    /// Folds these stacks out of turn, if they are unsettled.
    pub(super) async fn settle(&mut self, names: impl IntoIterator<Item = StackName>) -> anyhow::Result<()> {
        let mut names: VecDeque<StackName> = names.into_iter().collect();
        while !names.is_empty() {
            self.settle_batch(|_| names.pop_front()).await?;
        }
        Ok(())
    }

    async fn settle_batch(
        &mut self,
        mut next: impl FnMut(&mut Self) -> Option<StackName>,
    ) -> anyhow::Result<()> {
        let (mut folds, mut items, mut disturbed) = (Vec::new(), 0, Vec::new());
        while folds.len() < BATCH_STACKS
            && items < BATCH_ITEMS
            && let Some(name) = next(self)
        {
            let Some(traceparent) = self.stacks.unsettled.take(&name) else { continue };
            self.follow_azure(&name).await?;
            self.check_new_ranges(&name).await?;
            let Some(mut entry) = self.stacks.take_out(&name) else { continue };
            let stack = entry.tracked.open();
            let is_ahead = std::mem::take(&mut entry.reported).into_iter().any(|key| stack.is_ahead(key));
            anyhow::ensure!(
                !is_ahead,
                "a service answers an event of an earlier lease that has arrived late"
            );
            items += stack.size();
            folds.push(self.fold(name, entry, traceparent.as_deref(), &mut disturbed));
        }
        self.stacks.unsettled.extend(disturbed);
        if folds.is_empty() { Ok(()) } else { self.carry_out(folds).await }
    }

    /// Stores the address ranges that Azure shows in place of the allocated ones, before anything is built on those.
    async fn follow_azure(&mut self, name: &StackName) -> anyhow::Result<()> {
        let Some(stack) = self.stacks.get_mut(name).map(|entry| &*entry.tracked.open()) else {
            return Ok(());
        };
        let Some(spec) = stack.followed_spec() else { return Ok(()) };
        let mut record = stack.to_record();
        record.stack.get_or_insert_default().spec = Some(spec);
        tracing::warn!("{name} takes over the address ranges that it has in Azure");
        unless_refused(self.stacks.store(name, record).await).map(drop)
    }

    fn fold(
        &mut self,
        name: StackName,
        mut entry: StackState,
        traceparent: Option<&str>,
        disturbed: &mut Vec<StackName>,
    ) -> Settling {
        let stack = entry.tracked.open();
        let span = tracing::info_span!(parent: None, "fold", otel.kind = "consumer", stack = %name);
        let span = trace::messaging(span, "process", &Stream::Status.subjects());
        let span = match traceparent.or(entry.tally.asked_at.map(|_| stack.record().traceparent.as_str())) {
            Some(traceparent) => trace::continued(span, Some(traceparent)),
            None => trace::background(span),
        };
        let strays = stack.forget_strays();
        if entry.is_confirmed {
            stack.dismiss_unproven_supersessions();
        }
        disturbed.extend(self.stacks.refresh_claims(&name, stack));
        let awaits_search = self.searches.want(stack, &mut entry.search);
        let schedule = schedule(stack, self.stacks.claims(), self.bus.max_message_size());
        entry.notes = Notes::of(stack, &schedule);
        entry.batch = Batch::after(&schedule, stack.record().reconcile_count);
        let mut outcome = Folded::of(&schedule, stack, &entry.status.conditions, &self.down);
        outcome.dispatch = schedule.dispatch;
        let now = lazuli_runtime::now();
        expiry::note(
            &mut outcome.status,
            stack,
            self.stacks.claims(),
            &entry.status.conditions,
            self.clock.grace,
            now,
        );
        let is_gone = stack.stack().is_deleting() && outcome.resources.is_empty() && !awaits_search;
        let leaving = stack
            .removals
            .iter()
            .filter(|it| !it.rules.existing && (is_gone || outcome.ended.contains(&it.id.key())));
        let retired = leaving.filter(|it| !it.ranges.is_empty()).filter_map(|removal| {
            // An abandoned item ends without a read, which says nothing of a network that Azure has shown.
            let is_unread = removal.is_abandoned || stack.record().deletion_mode() == DeletionMode::Abandon;
            let is_gone = stack.end_of(removal).is_some_and(|end| end.phase() == Phase::Gone)
                && !(is_unread && self.stacks.library.addresses.keeps(removal.id.key()));
            Library::retire(self.stacks.library.addresses.retirement(
                &name.to_string(),
                &removal.id,
                &removal.ranges,
                is_gone,
                now,
            )?)
            .ok()
        });
        let retired = retired.collect();
        Settling { name, entry, span, strays, outcome, is_gone, retired, known: self.dispatcher.known() }
    }

    /// Makes the writes of these folds, and puts the stacks back. After an error they are missing from
    /// memory, but the error also makes the coordinator reload everything.
    async fn carry_out(&mut self, mut folds: Vec<Settling>) -> anyhow::Result<()> {
        let mut ranges = BTreeSet::new();
        for fold in &folds {
            ranges.extend(first_ranges(&fold.entry, &fold.outcome.dispatch)?);
        }
        let has_fences = unless_refused(self.dispatcher.raise_fences(ranges).await)?.is_some();
        let mut may_write = Vec::new();
        for fold in &mut folds {
            let retiring = self.write_definitions(std::mem::take(&mut fold.retired));
            may_write.push(unless_refused(retiring.await)?.is_some() && has_fences);
        }
        self.lease.check()?;
        let (bus, lease, dispatcher) = (&self.bus, &self.lease, &self.dispatcher);
        let writing = folds.iter_mut().zip(may_write).map(|(fold, may_write)| {
            let span = fold.span.clone();
            fold.entry.status = std::mem::take(&mut fold.outcome.status);
            fold.entry.tally.count(&fold.entry.status);
            async move {
                anyhow::Ok(may_write && unless_refused(fold.write(bus, lease, dispatcher).await)?.is_some())
            }
            .instrument(span)
        });
        let written = try_join_all(writing).await?;

        for (Settling { name, mut entry, span, outcome, is_gone, known, .. }, is_written) in
            folds.into_iter().zip(written)
        {
            self.dispatcher.advance_to(known);
            if !is_written {
                self.stacks.unsettled.postpone(name.clone());
                self.stacks.put_back(name, entry);
            } else if is_gone {
                self.stacks.forget(&name, entry.tracked.open());
            } else if outcome.ended.is_empty() {
                self.stacks.put_back(name, entry);
            } else {
                let mut record = entry.tracked.open().to_record();
                record
                    .removed
                    .retain(|item| item.id.parse().is_ok_and(|id: ArmId| !outcome.ended.contains(&id.key())));
                let is_left = |left: &&LeftResource| left.reason.parse() != Ok(Reason::Undeclared);
                record.left = within_bounds(entry.status.left.iter().filter(is_left).cloned().collect());
                if record.removed.is_empty() {
                    record.awaited.clear();
                }
                self.stacks.put_back(name.clone(), entry);
                if unless_refused(self.stacks.store(&name, record).instrument(span).await)?.is_none() {
                    self.stacks.unsettled.postpone(name);
                }
            }
        }
        Ok(())
    }
}

impl Settling {
    async fn write(&mut self, bus: &Bus, lease: &Lease, dispatcher: &Dispatcher) -> anyhow::Result<()> {
        let Self { name, entry, strays, outcome, is_gone, known, .. } = self;
        let uid = entry.tracked.open().stack().uid().to_owned();
        let purges: Vec<_> =
            strays.iter().map(|stray| dispatcher.purge(&uid, Some(*stray), *known)).collect();
        futures::stream::iter(purges).buffer_unordered(CONCURRENT_PURGES).try_collect::<()>().await?;
        strays.iter().for_each(|stray| _ = entry.event_revisions.remove(stray));
        dispatcher.send(entry, std::mem::take(&mut outcome.dispatch), known).await?;
        if !*is_gone {
            return announce(bus, lease, entry, std::mem::take(&mut outcome.resources)).await;
        }

        // The state event is published before the record is removed. A crash then repeats it, under the same
        // id, instead of losing it.
        unless_refused(announce_deletion(bus, lease, entry).await)?;
        tracing::info!("deleted the stack {name}");
        entry.tally.finish("delete");
        if !entry.tracked.open().record().archive.is_empty() {
            purge_earlier(bus, &uid).await?;
        }
        bus.remove(Bucket::Stacks, &name.key(), entry.revision).await?;
        bus.remove(Bucket::Progress, &summary_key(&uid), entry.summary_revision).await?;
        dispatcher.purge(&uid, None, *known).await
    }
}

impl Folded {
    pub fn is_told_by(&self, summary: &SummaryRecord) -> bool {
        news(&self.status, &self.resources) == summary.digest
    }

    /// Folds a schedule, and leaves `dispatch` empty. `announced` holds the conditions of the last state
    /// event.
    pub fn of(schedule: &Schedule, tracked: &Tracked, announced: &[Condition], down: &[Service]) -> Self {
        let (stack, record, now) = (tracked.stack(), tracked.record(), lazuli_runtime::now());
        let open = || schedule.views.iter().filter(|view| !view.progress.is_finished());
        let count = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let status = StackStatus {
            observed_generation: stack.generation(),
            conditions: conditions(stack, &schedule.views, down, announced, now),
            resources: Vec::new(),
            left: (record.left.iter().cloned().chain(schedule.left()))
                .chain(schedule.still_undeclared(&record.undeclared).into_iter().cloned())
                .collect(),
            pause: record.pause.clone(),
            ready_items: count(open().filter(|view| view.progress.is_ready()).count()),
            total_items: count(open().count()),
            reconciling: open().any(|view| {
                view.progress.status().is_some_and(|s| s.reconcile_count < record.reconcile_count)
            }),
            trace_id: record.traceparent.split('-').nth(1).unwrap_or_default().to_owned(),
            unavailable_services: (down
                .iter()
                .filter(|service| open().any(|view| view.kind.service == **service)))
            .map(|service| service.program().to_owned())
            .collect(),
            history: Vec::new(),
            template: record
                .template
                .as_ref()
                .map(|it| TemplateStatus { name: it.name.clone(), revision: it.revision }),
            expiry_time: None,
        };
        let resources = open().map(|view| {
            let resource = view.resource_status(down, now);
            let news = ResourceStatus { next_try_time: None, ..resource.clone() };
            (view.id.key(), digest(&news.encode_to_vec()), resource)
        });
        let may_retire = schedule.removals_are_at_rest() && !stack.is_deleting();
        let ended = schedule.views.iter().filter(|view| may_retire && view.progress.is_finished());
        Self {
            status,
            resources: resources.collect(),
            ended: ended.map(|view| view.id.key()).collect(),
            dispatch: Vec::new(),
        }
    }
}
