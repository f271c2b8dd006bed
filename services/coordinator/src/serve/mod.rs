//! The active coordinator's work under one lease: a single loop that handles requests, events and status
//! events.
//!
//! Each iteration gives one short round to events, one to requests and one to folds. Within a round the
//! namespaces take turns, so the wait of one does not grow with the backlog of another.

mod announce;
mod answer;
mod backlog;
mod batch;
mod change;
mod credentials;
mod definitions;
mod discovery;
mod dispatcher;
mod doctor;
mod events;
mod expiry;
mod export;
mod feeds;
mod forward;
mod hints;
mod history;
mod inbox;
mod liveness;
mod load;
mod loaded;
mod metrics;
mod mirror;
mod pages;
mod plan_and_import;
mod records;
mod replies;
mod request;
mod search;
mod second_look;
mod settle;
mod stack_state;
mod stacks;
mod standby;
mod survey;
mod takeover;
mod unsettled;

use std::{collections::HashMap, future::ready, time::Duration};

use futures::FutureExt;
use lazuli_api::{ItemKey, Service, v1::StatusEvent};
use lazuli_runtime::IdentityFile;
use lazuli_store::{Bus, BusError, Incoming, Lease, PULSE_EVERY, Revision, Stream, decode_stored, subject};
use tokio::{
    task::unconstrained,
    time::{Instant, Interval, MissedTickBehavior, interval_at},
};

use self::{
    backlog::Backlog, dispatcher::Dispatcher, inbox::Inbox, replies::Replies, stack_state::Search,
    stacks::Stacks,
};
pub(crate) use self::{doctor::explain_trouble, load::check_last_stack, standby::Standby};

/// Status events that have piled up are folded together, but requests get a turn after this many.
const MAX_STATUS_BATCH: usize = 1024;
/// A round ends after this time, or once the stacks that it has changed have this many items to fold.
const ROUND_TIME: Duration = Duration::from_millis(50);
const ROUND_ITEMS: usize = 1000;
const RETRY_POSTPONED_EVERY: Duration = Duration::from_secs(30);

struct Coordinator {
    bus: Bus,
    lease: Lease,
    installation: String,
    identities: IdentityFile,
    discovery: discovery::Discovery,
    stacks: Stacks,
    /// The revision of each record in the bucket of definitions.
    definition_revisions: HashMap<String, Revision>,
    clock: expiry::Clock,
    dispatcher: Dispatcher,
    replies: Replies,
    searches: search::Searches,
    survey: survey::Survey,
    looks: second_look::SecondLooks,
    /// The services that have no live replica.
    down: Vec<Service>,
    /// Whether the status stream or the stream of `lazuli.event` cannot be read.
    cannot_read_streams: bool,
}

/// One limited period of work on requests or on events.
struct Round {
    ends_at: Instant,
    items: usize,
}

impl Round {
    fn begin() -> Self {
        Self { ends_at: Instant::now() + ROUND_TIME, items: 0 }
    }

    /// Counts a message, and the items of the stack that it has changed.
    fn count(&mut self, items: usize) {
        self.items += items.max(1);
    }

    fn goes_on(&self) -> bool {
        self.items == 0 || (self.items < ROUND_ITEMS && Instant::now() < self.ends_at)
    }
}

/// Turns the error into `None` if NATS would refuse the same write under the next lease too. Starting over
/// would not help, so such an error must not end this lease.
fn unless_refused<T>(written: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
    match written {
        Err(error) if error.downcast_ref().is_some_and(BusError::would_repeat) => {
            tracing::warn!("{error:#}");
            Ok(None)
        }
        written => written.map(Some),
    }
}

fn every(period: Duration) -> Interval {
    let mut timer = interval_at(Instant::now() + period, period);
    timer.set_missed_tick_behavior(MissedTickBehavior::Delay);
    timer
}

pub(crate) async fn serve(
    bus: Bus,
    lease: Lease,
    installation: String,
    identities: IdentityFile,
    standby: Standby,
) -> anyhow::Result<()> {
    let mut standby = standby.end().await;
    let (ending, mut connection_lost) = (lease.ending.clone(), bus.connection_lost());
    let starting = async {
        let (coordinator, status_events) =
            load::load(bus.clone(), lease, installation, identities, standby.take()).await?;
        let backlog = Backlog::resume(&bus, &coordinator.lease).await?;
        anyhow::Ok((coordinator, status_events, backlog, Inbox::open(&bus).await?))
    };
    let Some(started) = ending.run_until_cancelled(starting).await else { return Ok(()) };
    let (mut coordinator, mut status_events, mut backlog, (inbox, mut listener)) = started?;

    let mut records = coordinator.stacks.records.fences.follow(&bus);
    let mut liveness = liveness::Liveness::watch(&bus);
    let (mut pulses, mut retries) = (every(PULSE_EVERY), every(RETRY_POSTPONED_EVERY));
    let (_active, mut _counted_down) = (metrics::ACTIVE.hold([]), metrics::count_down(&[]));
    let mut has_work = true;
    loop {
        let mut message = None;
        tokio::select! {
            biased;
            () = ending.cancelled() => return Ok(()),
            () = &mut connection_lost => anyhow::bail!("the connection to NATS was lost"),
            error = &mut listener => return Err(error?.into()),
            record = records.next() => coordinator.stacks.records.check(&record)?,
            _ = pulses.tick() => {
                backlog.tidy(&bus, &coordinator.lease).await?;
                inbox.forget_quiet_namespaces();
                _counted_down = metrics::count_down(&coordinator.missing_services());
                coordinator.cannot_read_streams = status_events.is_stuck() || backlog.follower.is_stuck();
                if !coordinator.cannot_read_streams {
                    coordinator.lease.pulse();
                }
                coordinator.expire_stacks(&backlog).await?;
            }
            _ = retries.tick() => coordinator.retry_postponed(),
            down = liveness.changed() => {
                coordinator.set_down(down);
                _counted_down = metrics::count_down(&coordinator.missing_services());
            }
            Some(findings) = coordinator.searches.next_findings() => coordinator.take_findings(findings).await?,
            Some(findings) = coordinator.survey.next_findings() => coordinator.take_networks(findings).await?,
            Some(request) = coordinator.looks.next() => request.into_iter().for_each(|request| inbox.put_back(request)),
            () = coordinator.stacks.unsettled.next_deferred() => {}
            () = ready(()), if has_work => {}
            () = inbox.changed() => {}
            first = backlog.follower.next() => message = Some(first),
            status_event = status_events.next() => coordinator.take_new_status_event(&status_event).await?,
        }

        // Every source gets a turn here, whichever branch has won above, so that none is starved.
        while let Some(record) = unconstrained(records.next()).now_or_never() {
            coordinator.stacks.records.check(&record)?;
        }
        for _ in 0..MAX_STATUS_BATCH {
            let Some(status_event) = unconstrained(status_events.next()).now_or_never() else { break };
            coordinator.take_new_status_event(&status_event).await?;
        }
        coordinator.queue_events(&mut backlog, message).await?;
        coordinator.serve_events(&mut backlog).await?;
        let has_served = coordinator.serve_requests(&inbox, &backlog).await?;
        coordinator.settle_some().await?;
        coordinator.start_searches();
        let has_events = backlog.waiting.namespaces().any(|it| !coordinator.looks.holds_events_of(it));
        has_work = has_served || has_events || !coordinator.stacks.unsettled.is_empty();
        // The tasks that feed this loop may share its thread.
        tokio::task::coop::consume_budget().await;
    }
}

impl Coordinator {
    /// The services that are down although a stack needs them.
    fn missing_services(&self) -> Vec<Service> {
        self.down.iter().copied().filter(|service| self.stacks.need(*service)).collect()
    }

    /// Notes which services are down, and has the stacks folded for which that changes anything.
    fn set_down(&mut self, down: Vec<Service>) {
        let before = std::mem::replace(&mut self.down, down);
        let has_changed = |service: &Service| before.contains(service) != self.down.contains(service);
        let concerned = self.stacks.all().iter().filter(|(_, it)| it.notes.services.iter().any(has_changed));
        let names: Vec<_> = concerned.map(|(name, _)| name.clone()).collect();
        self.stacks.unsettled.extend(names);
    }

    fn retry_postponed(&mut self) {
        self.retry_survey();
        for name in self.stacks.unsettled.take_postponed() {
            if let Some(entry) = self.stacks.get_mut(&name).filter(|entry| entry.search == Search::Failed) {
                entry.search = Search::Idle;
            }
            self.stacks.unsettled.extend([name]);
        }
    }

    async fn take_new_status_event(&mut self, message: &Incoming) -> anyhow::Result<()> {
        self.take_status_event(message).await?;
        if let Some((uid, key)) = subject::item_of(&message.subject)
            && let Some((_, entry)) = self.stacks.with_uid(uid)
        {
            entry.reported.push(key);
        }
        Ok(())
    }

    async fn take_status_event(&mut self, message: &Incoming) -> anyhow::Result<()> {
        self.dispatcher.note_status_event(message);
        let status_event: StatusEvent = match decode_stored(&message.payload) {
            Ok(status_event) => status_event,
            Err(cause) => return self.reject_internal(message, &cause).await,
        };
        let Some((name, entry)) = self.stacks.with_uid(&status_event.stack_uid) else {
            return self.discard(Stream::Status, message).await;
        };
        let status = status_event.status.unwrap_or_default();
        let not_before = entry.batch.take(&status);
        if entry.tracked.absorb(ItemKey(status_event.item_key), status, message.sequence) {
            let (name, traceparent) = (name.clone(), message.traceparent().map(str::to_owned));
            match not_before {
                Some(time) => self.stacks.unsettled.defer(name, traceparent, time),
                None => self.stacks.unsettled.insert(name, traceparent),
            }
        }
        Ok(())
    }

    /// Purges a message about a stack that is gone. That changes nothing in Azure.
    async fn discard(&self, stream: Stream, message: &Incoming) -> anyhow::Result<()> {
        // The message may belong to a stack whose record cannot be read. A subject with a wildcard would
        // purge other messages too.
        if !self.stacks.has_unreadable() && !message.subject.contains(['*', '>']) {
            self.lease.check()?;
            self.bus.purge(stream, &message.subject, message.sequence).await?;
        }
        Ok(())
    }
}
