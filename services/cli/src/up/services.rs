//! The coordinator and the resource services, as tasks of this process.

use std::time::Duration;

use anyhow::anyhow;
use lazuli_bus::NatsSettings;
use lazuli_runtime::Context;
use tokio::task::JoinSet;

use super::cloud::Cloud;

/// They need only release their leases; anything else is resumed by the next run.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Services {
    tasks: JoinSet<anyhow::Result<()>>,
    context: Context,
}

impl Services {
    pub fn start(
        nats: &NatsSettings,
        cloud: &Cloud,
        worker: &lazuli_worker::Settings,
        process: &Context,
    ) -> Self {
        // A token of their own, so that a signal cannot make their ending look like a crash.
        let context = Context { health: process.health.clone(), ..Context::default() };
        let mut tasks = JoinSet::new();
        tasks.spawn(lazuli_coordinator::run(nats.clone(), cloud.coordinator.clone(), context.clone()));
        for service in [
            lazuli_network::service(),
            lazuli_nic::service(),
            lazuli_private_dns::service(),
            lazuli_managed_cluster::service(),
        ] {
            tasks.spawn(lazuli_worker::run(
                service,
                nats.clone(),
                cloud.azure.clone(),
                worker.clone(),
                context.clone(),
            ));
        }
        Self { tasks, context }
    }

    /// Waits for a service to end before it was told to. Safe to cancel.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.tasks.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => anyhow!("a service failed: {panic}"),
            Some(Ok(Ok(()))) | None => anyhow!("a service stopped by itself"),
        }
    }

    pub async fn stop(self) {
        let Self { mut tasks, context } = self;
        context.shutdown.cancel();
        let stopping = async { while tasks.join_next().await.is_some() {} };
        if tokio::time::timeout(STOP_TIMEOUT, stopping).await.is_err() {
            tracing::warn!("a service did not stop in time; the next run waits for its lease to lapse");
        }
        tasks.shutdown().await;
    }
}
