//! The loop that every resource service runs: reconcile events in, operations, status events out.

mod host;
mod locks;
mod supervisor;

use std::{process::ExitCode, sync::Arc, time::Duration};

use async_trait::async_trait;
use clap::{CommandFactory, FromArgMatches};
use lazuli_api::Partition;
use lazuli_arm::{Arm, ArmSettings};
use lazuli_async_op::ResourceService;
use lazuli_bus::{Bus, BusError, NatsSettings, Program, StoreSettings, serve_terms};
use lazuli_runtime::{BadSetting, Context, RuntimeSettings};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "worker")]
pub struct Settings {
    /// How often a settled stack is checked for drift
    #[arg(long, env = "LAZULI_RESYNC", value_name = "DURATION", default_value = "5m", value_parser = period)]
    pub resync: Duration,
}

/// Requests that a service answers beside keeping its items. Every replica does.
#[async_trait]
pub trait Responder: Send + Sync {
    /// Runs until it is dropped.
    async fn respond(&self, bus: &Bus, arm: &Arm) -> Result<(), BusError>;
}

/// One resource service, ready to run.
#[derive(Clone)]
pub struct Worker {
    resources: Arc<dyn ResourceService>,
    responder: Option<Arc<dyn Responder>>,
}

#[derive(clap::Parser)]
#[command(version)]
struct Arguments {
    #[command(flatten)]
    nats: NatsSettings,
    #[command(flatten)]
    arm: ArmSettings,
    #[command(flatten)]
    worker: Settings,
    #[command(flatten)]
    runtime: RuntimeSettings,
}

impl Worker {
    pub fn new(resources: impl ResourceService + 'static) -> Self {
        Self { resources: Arc::new(resources), responder: None }
    }

    pub fn with_responder(self, responder: impl Responder + 'static) -> Self {
        Self { responder: Some(Arc::new(responder)), ..self }
    }

    pub fn resources(&self) -> &dyn ResourceService {
        self.resources.as_ref()
    }

    /// The whole `main` of the service's own binary.
    pub fn main(self, about: &'static str) -> ExitCode {
        let program = self.resources.service().program();
        let matches = Arguments::command().name(program).about(about).get_matches();
        let Arguments { nats, arm, worker, runtime } =
            Arguments::from_arg_matches(&matches).unwrap_or_else(|e| e.exit());
        lazuli_runtime::run(program, &runtime, async |context| {
            run(self, nats, Arm::new(&arm).map_err(BadSetting::new)?, worker, context).await
        })
    }
}

/// Runs a service until shutdown. It waits for NATS.
pub async fn run(
    worker: Worker,
    nats: NatsSettings,
    arm: Arm,
    settings: Settings,
    context: Context,
) -> anyhow::Result<()> {
    let program = worker.resources.service().program();
    let Some(bus) = Bus::wait_for(&nats, program, &context).await.map_err(BadSetting::new)? else {
        return Ok(());
    };
    serve(worker, bus, arm, settings, context).await
}

/// As [`run`], on a bus that is already there.
pub async fn serve(
    worker: Worker,
    bus: Bus,
    arm: Arm,
    settings: Settings,
    context: Context,
) -> anyhow::Result<()> {
    let name = worker.resources.service().program();
    let program = Program { name, partitions: Partition::COUNT, store: StoreSettings::default() };
    let parts = (bus.clone(), arm.clone(), worker.resources.clone());
    let keeping = serve_terms(&bus, program, &context, move |term| {
        let (bus, arm, resources) = parts.clone();
        supervisor::serve(Arc::new(host::Shared::new(bus, arm, resources, term, settings.resync)))
    });
    let responding = async {
        match &worker.responder {
            Some(responder) => responder.respond(&bus, &arm).await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        kept = keeping => kept,
        responded = responding => Ok(responded?),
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
