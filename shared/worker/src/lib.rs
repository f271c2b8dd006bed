//! The loop that every resource service runs. It takes reconcile events, carries out operations in Azure, and
//! publishes status events.

#![deny(missing_docs)]

mod admission;
mod check;
mod hints;
mod host;
mod item_failure;
mod items;
mod locks;
mod questions;
mod stored;
mod supervisor;

use std::{process::ExitCode, sync::Arc, time::Duration};

use clap::{CommandFactory, FromArgMatches};
use lazuli_api::Partition;
use lazuli_arm::{ArmSettings, Azure};
pub use lazuli_async_op::SecretSettings;
use lazuli_async_op::{Periods, ResourceService};
use lazuli_runtime::{BadSetting, Context, IdentityFile, IdentitySettings, RuntimeSettings};
use lazuli_store::{Bus, NatsSettings, Program, serve_leases};

/// The settings that every resource service takes from its flags or its environment.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "worker")]
pub struct Settings {
    /// How often a settled stack is checked for drift
    #[arg(long, env = "LAZULI_RESYNC", value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub resync: Duration,

    /// How long after a request ARM's lists may still lack a resource; no group, vnet or zone is deleted sooner
    #[arg(long, env = "LAZULI_LIST_LAG", value_name = "DURATION", default_value = "15s", value_parser = period)]
    pub list_lag: Duration,

    /// Where the service finds the stacks' secrets.
    #[command(flatten)]
    pub secrets: SecretSettings,
}

/// One resource service, ready to run.
#[derive(Clone)]
pub struct Worker {
    resources: Arc<ResourceService>,
}

#[derive(clap::Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    nats: NatsSettings,
    #[command(flatten)]
    arm: ArmSettings,
    #[command(flatten)]
    identities: IdentitySettings,
    #[command(flatten)]
    worker: Settings,
    #[command(flatten)]
    runtime: RuntimeSettings,
}

impl Worker {
    /// Creates a worker that runs these handlers.
    pub fn new(resources: ResourceService) -> Self {
        Self { resources: Arc::new(resources) }
    }

    /// The service's handlers.
    pub fn resources(&self) -> &Arc<ResourceService> {
        &self.resources
    }

    /// Parses the command line and runs the service. It is the whole `main` of the service's own binary, and
    /// `about` is the description in its help.
    pub fn main(self, about: &'static str) -> ExitCode {
        let program = self.resources.service().program();
        let matches = Arguments::command().name(program).about(about).get_matches();
        let Arguments { nats, arm, identities, worker, runtime } =
            Arguments::from_arg_matches(&matches).unwrap_or_else(|e| e.exit());
        lazuli_runtime::run(program, &runtime, async |context| {
            let azure = Azure::new(&arm, IdentityFile::open(&identities)?).map_err(BadSetting::new)?;
            run(self, nats, azure, worker, context).await
        })
    }
}

/// Waits until NATS can be reached, and then runs a service until shutdown.
pub async fn run(
    worker: Worker,
    nats: NatsSettings,
    azure: Azure,
    settings: Settings,
    context: Context,
) -> anyhow::Result<()> {
    let program = worker.resources.service().program();
    let Some(bus) = Bus::wait_for(&nats, program, &context).await.map_err(BadSetting::new)? else {
        return Ok(());
    };
    serve(worker, bus, azure, settings, context).await
}

/// Does the same as [`run`], on a bus that is already connected.
pub async fn serve(
    worker: Worker,
    bus: Bus,
    azure: impl Into<Azure>,
    settings: Settings,
    context: Context,
) -> anyhow::Result<()> {
    let name = worker.resources.service().program();
    let program = Program { name, partitions: Partition::COUNT, store: None };
    let answerer = questions::Answerer {
        bus: bus.clone(),
        azure: azure.into(),
        resources: worker.resources,
        health: context.health.clone(),
        secrets: settings.secrets.clone(),
    };
    let periods = Periods { resync: settings.resync, list_lag: settings.list_lag };
    let parts = (bus.clone(), answerer.azure.clone(), answerer.resources.clone());
    let keeping = serve_leases(&bus, program, &context, move |lease| {
        let (bus, azure, resources) = parts.clone();
        let shared =
            Arc::new(host::Shared::new(bus, azure, resources, lease, periods, settings.secrets.clone()));
        lazuli_runtime::in_background(supervisor::serve(shared))
    });
    // Questions are answered apart, because a large plan takes long to compute and must not hold up the
    // lease.
    let answering = lazuli_runtime::apart(async move { Ok(answerer.serve().await?) });
    tokio::select! {
        biased;
        kept = keeping => kept,
        answered = answering => answered,
    }
}

fn period(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(period) if (Duration::from_millis(100)..=Duration::from_hours(24 * 365)).contains(&period) => {
            Ok(period)
        }
        Ok(_) => Err("must be between 100ms and a year".into()),
        Err(cause) => Err(cause.to_string()),
    }
}
