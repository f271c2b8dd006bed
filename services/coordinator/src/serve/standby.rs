//! Keeps the stacks in memory while another replica holds the lease, so that a takeover need not read them.

use std::{sync::Arc, time::Duration};

use lazuli_store::{Bucket, Bus, Stream};
use tokio::{
    sync::{Mutex, Notify, OwnedMutexGuard},
    task::coop::unconstrained,
    time::{sleep, timeout},
};

use super::feeds::{Comparison, Feeds};

/// A replica that has no lease by then stands by.
const START_AFTER: Duration = Duration::from_secs(1);
const COMPARE_EVERY: Duration = Duration::from_secs(2);
/// How long to wait before reading everything again, since that burdens NATS.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
pub(crate) struct Standby {
    /// The work under a lease holds this lock for as long as it lasts.
    feeds: Arc<Mutex<Option<Feeds>>>,
    wanted: Arc<Notify>,
}

impl Standby {
    /// Follows the store whenever this replica has no lease. It returns only if its thread fails.
    pub async fn keep(&self, bus: &Bus, installation: &str) -> anyhow::Result<()> {
        loop {
            let (mut feeds, wanted) = (self.feeds.clone().lock_owned().await, self.wanted.clone());
            if timeout(START_AFTER, wanted.notified()).await.is_ok() {
                continue;
            }
            let (bus, installation) = (bus.clone(), installation.to_owned());
            lazuli_runtime::apart(async move {
                tokio::select! {
                    biased;
                    () = wanted.notified() => {}
                    () = stand_by(&bus, &installation, &mut feeds) => {}
                }
                Ok(())
            })
            .await?;
        }
    }

    /// Ends the standing by until the result is dropped. The result holds what has been read so far.
    pub(super) async fn end(&self) -> OwnedMutexGuard<Option<Feeds>> {
        // This queues for the lock first, or else the standby could let go of it and take it again.
        let locking = unconstrained(self.feeds.clone().lock_owned());
        futures::future::join(locking, async { self.wanted.notify_one() }).await.0
    }
}

async fn stand_by(bus: &Bus, installation: &str, feeds: &mut Option<Feeds>) {
    loop {
        let outcome = follow(bus, installation, feeds).await;
        // Before the first start of a lease holder there is no store to read, which is not worth a line.
        if let (Err(error), Some(_)) = (outcome, feeds.take()) {
            tracing::info!("the standby drops its copy of the stacks, and will read them again: {error:#}");
        }
        sleep(READ_AGAIN_AFTER).await;
    }
}

async fn follow(bus: &Bus, installation: &str, slot: &mut Option<Feeds>) -> anyhow::Result<()> {
    // The leases are made last.
    bus.check_made(Stream::Bucket(Bucket::Leases), Bucket::Leases.subject(crate::PROGRAM)).await?;
    let (feeds, mut has_told) = (slot.insert(Feeds::start(bus, installation).await?), false);
    loop {
        match feeds.compare().await? {
            Comparison::Different => anyhow::bail!("it holds something that the store does not"),
            Comparison::Equal if !std::mem::replace(&mut has_told, true) => {
                tracing::info!(
                    "{} stands by with {} stacks",
                    crate::PROGRAM,
                    feeds.mirror.loaded.entries.len()
                );
            }
            Comparison::Equal | Comparison::Undecided => {}
        }
        timeout(COMPARE_EVERY, feeds.follow()).await.unwrap_or(Ok(()))?;
    }
}
