//! The coordinator stores stacks, sends their items to the services, and folds the status events into
//! conditions. It never calls Azure.
//!
//! `decide` is pure. `serve` loads its inputs from JetStream and carries out its decisions.

mod decide;
mod serve;
mod webhook;

use lazuli_api::is_dns_label;
use lazuli_runtime::{BadSetting, Context, IdentityFile, IdentitySettings};
use lazuli_store::{Bus, NatsSettings, Program, StoreSettings, serve_leases};

pub use self::webhook::WebhookSettings;

pub const PROGRAM: &str = "lazuli-coordinator";

#[derive(Clone, Debug, Default, clap::Args)]
#[group(id = "coordinator")]
pub struct Settings {
    /// The first part of every owner mark, such as `prod`; give each installation its own
    #[arg(
        long,
        env = "LAZULI_INSTALLATION",
        value_name = "NAME",
        default_value = "",
        hide_default_value = true
    )]
    pub installation: String,

    #[command(flatten)]
    pub store: StoreSettings,

    #[command(flatten)]
    pub identities: IdentitySettings,

    #[command(flatten)]
    pub webhook: WebhookSettings,
}

impl Settings {
    pub fn check(&self) -> Result<(), BadSetting> {
        self.webhook.check()?;
        IdentityFile::open(&self.identities)?;
        match self.installation.as_str() {
            name if is_dns_label(name) => Ok(()),
            "" => Err(BadSetting::new(
                "set LAZULI_INSTALLATION to a name such as `prod`: it keeps installations from owning each other's resources",
            )),
            name => Err(BadSetting::new(format!(
                "LAZULI_INSTALLATION is {name:?}, but must be up to 63 lower-case letters, digits and inner hyphens"
            ))),
        }
    }
}

/// Runs the coordinator until shutdown. It waits for NATS, and stands by while another replica is active.
pub async fn run(nats: NatsSettings, settings: Settings, context: Context) -> anyhow::Result<()> {
    settings.check()?;
    let Some(bus) = Bus::wait_for(&nats, PROGRAM, &context).await.map_err(BadSetting::new)? else {
        return Ok(());
    };
    serve::check_last_stack(&bus, &settings.installation).await?;
    serve(bus, settings, context).await
}

/// Runs the coordinator as [`run`] does, but on a bus that is already connected.
pub async fn serve(bus: Bus, settings: Settings, context: Context) -> anyhow::Result<()> {
    let Settings { installation, store, identities, webhook } = settings;
    let (identities, shared) = (IdentityFile::open(&identities)?, bus.clone());
    let program = Program { name: PROGRAM, partitions: 1, store: Some(store) };
    let standby = serve::Standby::default();
    let keeping = serve_leases(&bus, program, &context, {
        let (installation, standby) = (installation.clone(), standby.clone());
        move |lease| {
            let (bus, identities) = (shared.clone(), identities.clone());
            lazuli_runtime::apart(serve::serve(bus, lease, installation.clone(), identities, standby.clone()))
        }
    });
    tokio::select! {
        biased;
        kept = keeping => kept,
        failed = standby.keep(&bus, &installation) => failed,
        failed = webhook::serve(&webhook, bus.clone()) => failed,
        () = serve::explain_trouble(bus.clone(), context.health.clone()) => Ok(()),
    }
}
