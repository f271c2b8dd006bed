//! One term of the active coordinator: a single loop that takes requests and reports.

mod announce;
mod answer;
mod change;
mod discovery;
mod dispatch;
mod events;
mod forward;
mod hints;
mod inquiries;
mod kubeconfig;
mod liveness;
mod load;
mod metrics;
mod records;
mod request;
mod settle;
mod takeover;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use futures::{FutureExt, StreamExt};
use lazuli_api::{
    ItemKey, Service,
    v1::{Report, StackStatus, SummaryRecord},
};
use lazuli_bus::{Bus, Fences, Incoming, Revision, Stream, Term, decode_stored, subject};
use lazuli_runtime::IdentityFile;
use tokio::sync::Semaphore;

pub(crate) use self::load::check_last_stack;
use crate::decide::{Claims, Kept, StackName};

/// Reports that have piled up are folded together, but requests get a turn after this many.
const MAX_REPORT_BATCH: usize = 1024;
/// If each request waited for a fold of its own, callers that time out and ask again would keep the
/// queue from ever emptying.
const MAX_REQUEST_BATCH: usize = 256;
const MAX_EVENT_BATCH: usize = 32;

struct Coordinator {
    bus: Bus,
    term: Term,
    installation: String,
    identities: IdentityFile,
    discovery: discovery::Discovery,
    stacks: BTreeMap<StackName, Entry>,
    by_uid: HashMap<String, StackName>,
    /// The keys of stack records that this version cannot read, and so leaves alone, with the cause.
    unreadable: HashMap<String, String>,
    claims: Claims,
    /// Stacks to plan again, each with the trace of what disturbed it.
    unsettled: BTreeMap<StackName, Option<String>>,
    /// The stacks that were left open after a fold, oldest first, each with its size.
    open: VecDeque<(StackName, usize)>,
    open_items: usize,
    /// Changes that are stored, and whose replies wait for one fold of them all.
    owed: Vec<answer::Owed>,
    /// Services without a live replica.
    down: Vec<Service>,
    /// How many items the stacks declare together.
    items: usize,
    /// How far the reconcile and the status stream are known. No purge goes further.
    known: Positions,
    records: records::Records,
    event_fences: Fences,
    /// Bounds the requests that wait for a service's answer.
    forwards: Arc<Semaphore>,
}

#[derive(Clone, Copy, Default)]
struct Positions {
    reconcile: u64,
    status: u64,
}

#[derive(Default)]
struct Entry {
    tracked: Kept,
    /// Whether it is in [`Coordinator::open`].
    is_listed_open: bool,
    revision: Revision,
    /// Whether this term has written its record.
    is_written: bool,
    /// Of each item's reconcile event, which the next one must name.
    assigned_at: HashMap<ItemKey, Revision>,
    /// The items that have reported since the last fold.
    reported: Vec<ItemKey>,
    /// Without its conditions, which are those of `status`.
    summary: SummaryRecord,
    summary_revision: Revision,
    /// As of the last plan, without its resources.
    status: StackStatus,
    /// A digest of each item as last announced, in a stack too large to be announced in full.
    announced: HashMap<ItemKey, u64>,
    tally: metrics::Tally,
}

pub(crate) async fn serve(
    bus: Bus,
    term: Term,
    installation: String,
    identities: IdentityFile,
) -> anyhow::Result<()> {
    let ending = term.ending.clone();
    let starting = async {
        let (mut coordinator, reports, mut events) =
            load::load(bus.clone(), term, installation, identities).await?;
        coordinator.take_over().await?;
        // An event that the last term may have half applied goes before any new request.
        while let Some(event) = events.follower.next_stored().await {
            coordinator.take_event(&mut events, &event).await?;
        }
        anyhow::Ok((coordinator, reports, events))
    };
    let Some(started) = ending.run_until_cancelled(starting).await else { return Ok(()) };
    let (mut coordinator, mut reports, mut events) = started?;
    let mut records = coordinator.records.fences.follow(&bus);
    // In no queue group, where a frozen predecessor would swallow its share of the requests.
    let mut requests = bus.subscribe(subject::API_ALL, None).await?;
    let mut announcements = bus.subscribe(subject::AZURE_EVENTS, None).await?;
    let mut searches = bus.subscribe(discovery::SUBJECTS, None).await?;
    let mut liveness = liveness::Liveness::watch(&bus);
    let mut purges = events::purge_timer();
    let (_active, mut _counted_down) = (metrics::ACTIVE.hold([]), metrics::count_down(&[]));

    loop {
        coordinator.settle_all().await?;
        tokio::select! {
            biased;
            () = ending.cancelled() => return Ok(()),
            record = records.next() => coordinator.records.check(&record)?,
            _ = purges.tick() => events.purge(&bus).await?,
            down = liveness.changed() => {
                _counted_down = metrics::count_down(&down);
                coordinator.down = down;
                coordinator.unsettled.extend(coordinator.stacks.keys().map(|name| (name.clone(), None)));
            }
            Some(request) = requests.next() => {
                coordinator.answer(&request).await?;
                for _ in 1..MAX_REQUEST_BATCH {
                    let waiting = tokio::task::unconstrained(requests.next()).now_or_never();
                    let Some(request) = waiting.flatten() else { break };
                    coordinator.answer(&request).await?;
                }
                coordinator.pay_replies().await?;
            }
            event = events.follower.next() => coordinator.take_event(&mut events, &event).await?,
            report = reports.next() => coordinator.take_new_report(&report).await?,
            Some(message) = announcements.next() => coordinator.take_announcement(&message).await,
            Some(search) = searches.next() => {
                if let Some(reply) = coordinator.discovery.answer(&search) {
                    answer::send(&bus, reply).await;
                }
            }
        }
        // Whatever has won above, the others are not starved.
        while let Some(record) = tokio::task::unconstrained(records.next()).now_or_never() {
            coordinator.records.check(&record)?;
        }
        for _ in 0..MAX_EVENT_BATCH {
            let Some(event) = tokio::task::unconstrained(events.follower.next()).now_or_never() else {
                break;
            };
            coordinator.take_event(&mut events, &event).await?;
        }
        if let Some(Some(message)) = announcements.next().now_or_never() {
            coordinator.take_announcement(&message).await;
        }
        for _ in 0..MAX_REPORT_BATCH {
            let Some(report) = tokio::task::unconstrained(reports.next()).now_or_never() else { break };
            coordinator.take_new_report(&report).await?;
        }
    }
}

impl Coordinator {
    async fn take_new_report(&mut self, event: &Incoming) -> anyhow::Result<()> {
        self.take_report(event).await?;
        if let Some((uid, key)) = subject::item_of(&event.subject)
            && let Some(entry) = self.entry_of(uid)
        {
            entry.reported.push(key);
        }
        Ok(())
    }

    async fn take_report(&mut self, event: &Incoming) -> anyhow::Result<()> {
        self.known.status = event.sequence;
        let report: Report = match decode_stored(&event.payload) {
            Ok(report) => report,
            Err(cause) => return self.reject_internal(event, &cause).await,
        };
        let Some((name, entry)) =
            self.by_uid.get(&report.stack_uid).and_then(|n| Some((n, self.stacks.get_mut(n)?)))
        else {
            return self.discard(Stream::Status, event).await;
        };
        if entry.tracked.absorb(ItemKey(report.item_key), report.standing.unwrap_or_default(), event.sequence)
        {
            self.unsettled.insert(name.clone(), event.traceparent().map(str::to_owned));
        }
        Ok(())
    }

    /// Drops a message about a stack that is gone. That changes nothing in Azure.
    async fn discard(&self, stream: Stream, message: &Incoming) -> anyhow::Result<()> {
        // It may belong to a stack whose record cannot be read. A wildcard would purge others too.
        if self.unreadable.is_empty() && !message.subject.contains(['*', '>']) {
            self.term.check()?;
            self.bus.purge(stream, &message.subject, message.sequence).await?;
        }
        Ok(())
    }
}
