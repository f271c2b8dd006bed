//! Runs a program's work on the partitions that this replica holds.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use lazuli_api::{Partition, v1::Roster};
use lazuli_runtime::{BadSetting, CancellationToken, Context, error_chain};
use tokio::{
    task::{JoinError, JoinSet},
    time::{Instant, sleep, timeout, timeout_at},
};

use crate::{
    Bucket, Bus, BusError, LEASE_TIMEOUT, Revision, StoreSettings, Stream, Unreadable, decode_stored,
    roster::Watcher,
};

const HELD_FOR: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
/// While there are other replicas, one of which may leave.
const LOOK_EVERY: Duration = Duration::from_millis(200);
const RESTART_DELAY: Duration = Duration::from_millis(500);
/// For the work to end, and then again for leaving the roster.
const LEAVE_TIMEOUT: Duration = Duration::from_millis(700);
const _: () = assert!(3 * RENEW_EVERY.as_millis() < HELD_FOR.as_millis());
const _: () = assert!(HELD_FOR.as_millis() < LEASE_TIMEOUT.as_millis());

/// A spell as the holder of one partition.
#[derive(Clone, Debug)]
pub struct Term {
    pub partition: Partition,
    /// Asks the work to end soon, so that another replica can carry on.
    pub ending: CancellationToken,
    held_until: Arc<Mutex<Instant>>,
}

impl Term {
    /// Ask just before each write: a process that was frozen learns here that it has been replaced.
    pub fn check(&self) -> anyhow::Result<()> {
        anyhow::ensure!(Instant::now() < end_of(&self.held_until), "its lease ran out");
        Ok(())
    }
}

fn end_of(held_until: &Mutex<Instant>) -> Instant {
    *held_until.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A program, as its replicas share it.
#[derive(Clone, Debug)]
pub struct Program {
    pub name: &'static str,
    /// With one, a replica is active and the others stand by.
    pub partitions: u32,
    /// Only for the program that sets up the streams. The others wait for it, and need no right to.
    pub store: Option<StoreSettings>,
}

/// Runs `work` for each partition that this process comes to hold, until shutdown.
///
/// `work` starts from stored state each time, and returns `Ok` once its term is ending. It is dropped
/// when the lease is lost, and started again after any error but a [`BadSetting`].
pub async fn serve_terms<W, F>(bus: &Bus, program: Program, context: &Context, work: W) -> anyhow::Result<()>
where
    W: Fn(Term) -> F + Clone + Send + 'static,
    F: Future<Output = anyhow::Result<()>> + Send,
{
    let mut holder = Holder {
        bus: bus.clone(),
        watcher: Watcher::new(lazuli_runtime::unique_id(), program.partitions),
        program,
        held_until: Arc::new(Mutex::new(Instant::now())),
        running: BTreeMap::new(),
        tasks: JoinSet::new(),
        is_set_up: false,
        is_readable: false,
    };
    let outcome = context.shutdown.run_until_cancelled(holder.hold(context, work)).await;
    holder.running.values().for_each(CancellationToken::cancel);
    let _ = timeout(LEAVE_TIMEOUT, async { while holder.tasks.join_next().await.is_some() {} }).await;
    holder.drop_work().await;
    // A lease that cannot be released runs out.
    let _ = timeout(LEAVE_TIMEOUT, holder.leave()).await;
    outcome.unwrap_or(Ok(()))
}

impl Bus {
    /// The revision of a program's roster, which keeps changing while it has a live replica.
    pub async fn heartbeat(&self, program: &str) -> Result<Revision, BusError> {
        Ok(Revision(self.get(Bucket::Leases, program).await?.map_or(0, |entry| entry.sequence)))
    }
}

struct Holder {
    bus: Bus,
    program: Program,
    watcher: Watcher,
    held_until: Arc<Mutex<Instant>>,
    running: BTreeMap<u32, CancellationToken>,
    /// Each gives its partition.
    tasks: JoinSet<anyhow::Result<u32>>,
    is_set_up: bool,
    /// Whether the leases' bucket has been seen whole since the last error.
    is_readable: bool,
}

impl Holder {
    async fn hold<W, F>(&mut self, context: &Context, work: W) -> anyhow::Result<()>
    where
        W: Fn(Term) -> F + Clone + Send + 'static,
        F: Future<Output = anyhow::Result<()>> + Send,
    {
        let (name, mut last_problem) = (self.program.name, String::new());
        loop {
            let limit = if self.running.is_empty() {
                Instant::now() + 3 * LEASE_TIMEOUT
            } else {
                end_of(&self.held_until)
            };
            let turn = timeout_at(limit, self.take_turn()).await;
            let mut pause = LOOK_EVERY;
            match turn.unwrap_or_else(|_| Err(anyhow::anyhow!("no answer in time"))) {
                Ok((start, is_alone)) => {
                    context.health.set(name, true);
                    last_problem.clear();
                    self.start(start, &work);
                    pause = if is_alone { RENEW_EVERY } else { LOOK_EVERY };
                }
                // Another replica wrote first.
                Err(error) if matches!(error.downcast_ref(), Some(BusError::Superseded(_))) => {
                    pause = Duration::ZERO
                }
                Err(error) => {
                    // The store may have come back empty.
                    self.is_set_up &= !self.running.is_empty();
                    self.is_readable = false;
                    context.health.set(name, !self.running.is_empty());
                    let problem = error_chain(error.as_ref());
                    if std::mem::replace(&mut last_problem, problem) != last_problem {
                        match error.downcast_ref() {
                            // Usual on a first start.
                            Some(BusError::NotSetUp(_)) => tracing::info!("{name} waits: {last_problem}"),
                            _ => tracing::warn!("waiting for NATS with JetStream: {last_problem}"),
                        }
                    }
                }
            }
            if !self.running.is_empty() && Instant::now() >= end_of(&self.held_until) {
                self.lose().await;
            }
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => self.note_end(ended)?,
                () = sleep(pause) => {}
            }
        }
    }

    fn note_end(&mut self, first: Result<anyhow::Result<u32>, JoinError>) -> anyhow::Result<()> {
        for ended in std::iter::once(first).chain(std::iter::from_fn(|| self.tasks.try_join_next())) {
            self.running.remove(&ended??);
        }
        Ok(())
    }

    /// Gives the partitions that are newly ours, and whether there is no other replica.
    async fn take_turn(&mut self) -> anyhow::Result<(Vec<u32>, bool)> {
        if let Some(store) = self.program.store.as_ref().filter(|_| !self.is_set_up) {
            self.bus.set_up(store).await?;
            self.is_set_up = true;
        }
        if !self.is_readable {
            self.bus
                .check_made(Stream::Bucket(Bucket::Leases), Bucket::Leases.subject(self.program.name))
                .await?;
            self.is_readable = true;
        }
        let (revision, roster) = self.read().await?;
        let has_lapsed = Instant::now() >= end_of(&self.held_until);
        if !self.running.is_empty() && (has_lapsed || !self.watcher.holds(&roster, &self.partitions())) {
            self.lose().await;
            anyhow::bail!("the roster no longer has this replica's partitions");
        }
        let asked_at = Instant::now();
        let mut proposal = self.watcher.propose(&roster, &self.partitions(), asked_at);
        let is_due = asked_at + HELD_FOR >= end_of(&self.held_until) + RENEW_EVERY;
        if is_due || proposal.roster != roster || !proposal.start.is_empty() {
            self.watcher.beat(&mut proposal.roster);
            self.bus.put(Bucket::Leases, self.program.name, &proposal.roster, revision).await?;
            *self.held_until.lock().unwrap_or_else(PoisonError::into_inner) = asked_at + HELD_FOR;
        }
        proposal
            .surplus
            .iter()
            .filter_map(|partition| self.running.get(partition))
            .for_each(CancellationToken::cancel);
        Ok((proposal.start, proposal.roster.replicas.len() == 1))
    }

    fn partitions(&self) -> BTreeSet<u32> {
        self.running.keys().copied().collect()
    }

    fn start<W, F>(&mut self, partitions: Vec<u32>, work: &W)
    where
        W: Fn(Term) -> F + Clone + Send + 'static,
        F: Future<Output = anyhow::Result<()>> + Send,
    {
        let name = self.program.name;
        if !partitions.is_empty() {
            tracing::info!("{name} is active on partitions {partitions:?}");
        }
        for partition in partitions {
            let (ending, work) = (CancellationToken::new(), work.clone());
            self.running.insert(partition, ending.clone());
            let term = Term { partition: Partition(partition), ending, held_until: self.held_until.clone() };
            self.tasks.spawn(async move {
                while !term.ending.is_cancelled() {
                    let working = work(term.clone());
                    match working.await {
                        Ok(()) => break,
                        Err(error) if error.is::<BadSetting>() => return Err(error),
                        Err(error) => tracing::warn!(
                            "{name} starts again from stored state: {}",
                            error_chain(error.as_ref())
                        ),
                    }
                    term.ending.run_until_cancelled(sleep(RESTART_DELAY)).await;
                }
                Ok(partition)
            });
        }
    }

    async fn lose(&mut self) {
        tracing::warn!("{} has lost its lease, and stops its work", self.program.name);
        self.is_set_up = false;
        self.drop_work().await;
    }

    /// What is still winding down keeps the old end, so that no renewal can revive it.
    async fn drop_work(&mut self) {
        *self.held_until.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.held_until = Arc::new(Mutex::new(Instant::now()));
        self.running.clear();
        std::mem::take(&mut self.tasks).shutdown().await;
    }

    async fn leave(&self) -> anyhow::Result<()> {
        loop {
            let (revision, mut roster) = self.read().await?;
            if roster.replicas.extract_if(.., |replica| replica.id == self.watcher.id).count() == 0 {
                return Ok(());
            }
            match self.bus.put(Bucket::Leases, self.program.name, &roster, revision).await {
                Err(BusError::Superseded(_)) => {}
                written => return Ok(written.map(drop)?),
            }
        }
    }

    /// Those who held a damaged roster find themselves missing from the next one, and stop.
    async fn read(&self) -> anyhow::Result<(Revision, Roster)> {
        let Some(entry) = self.bus.get(Bucket::Leases, self.program.name).await? else {
            return Ok(Default::default());
        };
        match decode_stored(&entry.payload) {
            Err(cause @ Unreadable::Newer(_)) => anyhow::bail!("the roster of replicas: {cause}"),
            roster => Ok((Revision(entry.sequence), roster.unwrap_or_default())),
        }
    }
}
