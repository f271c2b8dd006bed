//! One term of the active coordinator: a single loop that takes requests and reports.

mod answer;
mod events;
mod kubeconfig;
mod liveness;
mod load;
mod request;
mod settle;

use std::collections::{BTreeMap, HashMap};

use futures::{FutureExt, StreamExt};
use lazuli_api::{
    ItemKey, Service,
    v1::{Report, StackStatus, SummaryRecord},
};
use lazuli_bus::{Bus, Follower, Incoming, Revision, Stream, Term, decode_stored, subject};
use lazuli_runtime::CancellationToken;

use crate::decide::{Claims, StackName, Tracked};

/// Reports that have piled up are folded together, but requests get a turn after this many.
const MAX_REPORT_BATCH: usize = 1024;

struct Coordinator {
    bus: Bus,
    term: Term,
    installation: String,
    stacks: BTreeMap<StackName, Entry>,
    by_uid: HashMap<String, StackName>,
    /// The keys of stack records that this version cannot read, and so leaves alone, with the cause.
    unreadable: HashMap<String, String>,
    claims: Claims,
    /// Stacks to plan again, each with the trace of what disturbed it.
    unsettled: BTreeMap<StackName, Option<String>>,
    /// Services without a live replica.
    down: Vec<Service>,
}

#[derive(Default)]
struct Entry {
    tracked: Tracked,
    revision: Revision,
    summary: SummaryRecord,
    summary_revision: Revision,
    /// As of the last plan, without its resources.
    status: StackStatus,
    /// A digest of each item as last announced.
    announced: HashMap<ItemKey, u64>,
}

pub(crate) async fn serve(
    bus: Bus,
    term: Term,
    installation: String,
    shutdown: CancellationToken,
) -> anyhow::Result<()> {
    let starting = async {
        let (mut coordinator, reports, mut events) = load::load(bus.clone(), term, installation).await?;
        // An event that the last term may have half applied goes before any new request.
        while let Some(event) = events.follower.next_stored().await {
            coordinator.take_event(&mut events, &event).await?;
        }
        anyhow::Ok((coordinator, reports, events))
    };
    let Some(started) = shutdown.run_until_cancelled(starting).await else { return Ok(()) };
    let (mut coordinator, mut reports, mut events) = started?;
    let mut requests = bus.subscribe(subject::API_ALL, Some("coordinator")).await?;
    let mut liveness = liveness::Liveness::watch(&bus);
    let mut purges = events::purge_timer();

    loop {
        coordinator.settle_all().await?;
        tokio::select! {
            () = shutdown.cancelled() => return Ok(()),
            report = reports.next() => coordinator.take_reports(&report, &mut reports).await?,
            event = events.follower.next() => coordinator.take_event(&mut events, &event).await?,
            Some(request) = requests.next() => coordinator.answer(&request).await?,
            down = liveness.changed() => {
                coordinator.down = down;
                coordinator.unsettled.extend(coordinator.stacks.keys().map(|name| (name.clone(), None)));
            }
            _ = purges.tick() => events.purge(&bus).await?,
        }
    }
}

impl Coordinator {
    async fn take_reports(&mut self, first: &Incoming, reports: &mut Follower) -> anyhow::Result<()> {
        self.take_report(first).await?;
        for _ in 1..MAX_REPORT_BATCH {
            let Some(report) = reports.next().now_or_never() else { break };
            self.take_report(&report).await?;
        }
        Ok(())
    }

    async fn take_report(&mut self, event: &Incoming) -> anyhow::Result<()> {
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
            self.bus.purge(stream, &message.subject).await?;
        }
        Ok(())
    }

    /// Call before each write, in case this process was frozen and has been replaced.
    fn check_term(&self) -> anyhow::Result<()> {
        anyhow::ensure!(self.term.is_held(), "its lease ran out");
        Ok(())
    }
}
