//! One active replica of each service, chosen by a lease in KV.
//!
//! No clocks are compared: the holder rewrites the key, and a standby takes it once it has watched
//! one revision stand for [`LEASE_TIMEOUT`]. The holder gives up sooner than that.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use lazuli_api::{FORMAT_VERSION, v1::LeaseRecord};
use lazuli_runtime::{BadSetting, Context, error_chain};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{Bucket, Bus, BusError, Revision, decode_stored};

pub const LEASE_TIMEOUT: Duration = Duration::from_secs(6);
const HELD_FOR: Duration = Duration::from_secs(5);
const RENEW_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(250);
const RELEASE_TIMEOUT: Duration = Duration::from_millis(500);
const _: () = assert!(3 * RENEW_EVERY.as_millis() < HELD_FOR.as_millis());
const _: () = assert!(HELD_FOR.as_millis() < LEASE_TIMEOUT.as_millis());

/// A spell as the active replica.
#[derive(Clone, Debug)]
pub struct Term {
    held_until: Arc<Mutex<Instant>>,
}

impl Term {
    /// Ask just before each write: a process that was frozen learns here that it has been replaced.
    pub fn is_held(&self) -> bool {
        Instant::now() < self.end()
    }

    fn end(&self) -> Instant {
        *self.held_until.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Runs `work` whenever this process holds `program`'s lease, until shutdown.
///
/// `work` starts from stored state each time, and returns `Ok` on shutdown. It is dropped when the
/// lease is lost, and started again after any error but a [`BadSetting`].
pub async fn serve_terms<F: Future<Output = anyhow::Result<()>>>(
    bus: &Bus,
    program: &'static str,
    context: &Context,
    mut work: impl FnMut(Term) -> F,
) -> anyhow::Result<()> {
    let lease = Lease { bus: bus.clone(), key: program, holder: uuid::Uuid::new_v4().to_string() };
    while let Some((revision, term)) = context.shutdown.run_until_cancelled(lease.acquire(context)).await {
        tracing::info!("{program} is active");
        let mut keeper = AbortOnDropHandle::new(tokio::spawn(lease.clone().keep(revision, term.clone())));
        let outcome = tokio::select! {
            outcome = work(term) => outcome,
            _ = &mut keeper => Err(anyhow::anyhow!("its lease ran out")),
        };
        drop(keeper);
        // A lease that cannot be released runs out.
        let _ = timeout(RELEASE_TIMEOUT, lease.release()).await;
        match outcome {
            Ok(()) => break,
            Err(error) if error.is::<BadSetting>() => return Err(error),
            Err(error) => {
                context.health.set(program, false);
                tracing::warn!("{program} starts again from stored state: {}", error_chain(error.as_ref()));
                sleep(RENEW_EVERY).await;
            }
        }
    }
    Ok(())
}

impl Bus {
    /// The revision of a program's lease, which keeps changing while it has a live replica.
    pub async fn heartbeat(&self, program: &str) -> Result<Revision, BusError> {
        Ok(Revision(self.get(Bucket::Leases, program).await?.map_or(0, |entry| entry.sequence)))
    }
}

#[derive(Clone)]
struct Lease {
    bus: Bus,
    key: &'static str,
    holder: String,
}

impl Lease {
    async fn acquire(&self, context: &Context) -> (Revision, Term) {
        let mut last_problem = String::new();
        loop {
            let error = match self.stand_by(context).await {
                Ok(won) => return won,
                Err(BusError::Superseded(_)) => continue,
                Err(error) => error_chain(&error),
            };
            context.health.set(self.key, false);
            if error != last_problem {
                tracing::warn!("waiting for NATS with JetStream: {error}");
                last_problem = error;
            }
            sleep(LOOK_EVERY).await;
        }
    }

    async fn stand_by(&self, context: &Context) -> Result<(Revision, Term), BusError> {
        self.bus.ensure_topology().await?;
        context.health.set(self.key, true);
        let mut watched = (Revision::default(), Instant::now());
        loop {
            let (revision, holder) = self.read().await?;
            if revision != watched.0 {
                watched = (revision, Instant::now());
            }
            if holder.is_empty() || holder == self.holder || watched.1.elapsed() >= LEASE_TIMEOUT {
                let term = Term { held_until: Arc::new(Mutex::new(Instant::now() + HELD_FOR)) };
                return Ok((self.write(&self.holder, revision).await?, term));
            }
            sleep(LOOK_EVERY).await;
        }
    }

    /// Renews the lease until it is lost.
    async fn keep(self, mut revision: Revision, term: Term) {
        loop {
            sleep(RENEW_EVERY).await;
            let asked_at = Instant::now();
            match timeout_at(term.end(), self.renew(revision)).await {
                Ok(Ok(renewed)) if term.is_held() => {
                    revision = renewed;
                    *term.held_until.lock().unwrap_or_else(PoisonError::into_inner) = asked_at + HELD_FOR;
                }
                Ok(Err(BusError::Nats { .. })) if term.is_held() => {}
                _ => break,
            }
        }
        *term.held_until.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
    }

    async fn renew(&self, revision: Revision) -> Result<Revision, BusError> {
        match self.write(&self.holder, revision).await {
            // The last renewal may have been stored although its reply was lost.
            Err(error @ BusError::Superseded(_)) => match self.read().await? {
                (current, holder) if holder == self.holder => self.write(&self.holder, current).await,
                _ => Err(error),
            },
            written => written,
        }
    }

    async fn release(&self) -> Result<(), BusError> {
        loop {
            let (revision, holder) = self.read().await?;
            if holder != self.holder {
                return Ok(());
            }
            match self.write("", revision).await {
                // A renewal was still on its way.
                Err(BusError::Superseded(_)) => {}
                written => return written.map(drop),
            }
        }
    }

    async fn read(&self) -> Result<(Revision, String), BusError> {
        Ok(self.bus.get(Bucket::Leases, self.key).await?.map_or_else(Default::default, |entry| {
            let holder =
                decode_stored::<LeaseRecord>(&entry.payload).map_or("unknown".into(), |lease| lease.holder);
            (Revision(entry.sequence), holder)
        }))
    }

    async fn write(&self, holder: &str, expected: Revision) -> Result<Revision, BusError> {
        let record = LeaseRecord { format_version: FORMAT_VERSION, holder: holder.to_owned() };
        self.bus.put(Bucket::Leases, self.key, &record, expected).await
    }
}
