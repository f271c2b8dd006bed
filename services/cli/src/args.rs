//! The command line. Settings are flags and variables alike; what a command acts on is never a variable.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum, builder::FalseyValueParser};
use lazuli_api::{DEFAULT_NAMESPACE, is_dns_label};
use lazuli_arm::ArmSettings;
use lazuli_bus::NatsSettings;
use lazuli_runtime::{LogFormat, RuntimeSettings};

/// Keeps Azure infrastructure as declared
#[derive(Debug, Parser)]
#[command(
    name = "lazuli",
    version,
    after_help = "Exits 0 on success, 1 on failure or time-out, 2 on bad input."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,

    #[command(flatten, next_help_heading = "Global options")]
    pub global: Global,
}

#[derive(Debug, Args)]
pub struct Global {
    /// The namespace [default: the manifest's, else `default`]
    #[arg(short, long, env = "LAZULI_NAMESPACE", global = true, value_parser = dns_label)]
    pub namespace: Option<String>,

    #[command(flatten)]
    pub nats: NatsSettings,

    /// Which log lines to write, such as `info`
    #[arg(long, env = "LAZULI_LOG", value_name = "FILTER", global = true)]
    log: Option<String>,

    /// How to write log lines
    #[arg(long, env = "LAZULI_LOG_FORMAT", value_name = "FORMAT", default_value = "text", global = true)]
    log_format: LogFormat,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create or change stacks
    Apply(Apply),
    /// Delete stacks, and what they own in Azure
    Delete(Delete),
    /// Show a stack, or list them all
    Get(Get),
    /// Show a stack's conditions, items and outputs
    Describe(Named),
    /// Wait until a stack is Ready
    Wait(Wait),
    /// Check manifests, offline
    Validate(Files),
    /// Check a stack against Azure now, and retry what has failed
    Reconcile(Reconcile),
    /// Print a cluster's kubeconfig
    Kubeconfig(Kubeconfig),
    /// Run NATS and every service on this machine
    Up(Box<Up>),
}

#[derive(Debug, Args)]
pub struct Named {
    /// The stack
    #[arg(value_parser = dns_label)]
    pub name: String,
}

#[derive(Debug, Args)]
pub struct Files {
    /// A YAML or JSON file, a folder of them, or `-` for standard input; may be repeated
    #[arg(short, long = "file", value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,
}

#[derive(Debug, Args)]
pub struct Patience {
    /// How long to wait, such as `90s` or `1h`
    #[arg(long, env = "LAZULI_TIMEOUT", value_name = "DURATION", default_value = "10m")]
    #[arg(value_parser = humantime::parse_duration)]
    pub timeout: Duration,
}

#[derive(Debug, Args)]
pub struct Waiting {
    /// Wait for the end, and show progress
    #[arg(long, env = "LAZULI_WAIT", value_parser = FalseyValueParser::new())]
    wait: bool,

    #[command(flatten)]
    patience: Patience,
}

#[derive(Debug, Args)]
pub struct Destroying {
    /// Allow the removal of this cluster, pool, zone, vnet or subnet; may be repeated
    #[arg(long, value_name = "PATH")]
    pub allow_destroy: Vec<String>,
}

#[derive(Debug, Args)]
pub struct Apply {
    #[command(flatten)]
    pub source: Files,
    #[command(flatten)]
    pub destroying: Destroying,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Debug, Args)]
pub struct Delete {
    /// The stack
    #[arg(value_parser = dns_label, required_unless_present = "files", conflicts_with = "files")]
    pub name: Option<String>,

    /// Delete the stacks named in this file, folder or `-`; may be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    pub files: Vec<PathBuf>,

    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Debug, Args)]
pub struct Get {
    /// The stack [default: all in the namespace]
    #[arg(value_parser = dns_label)]
    pub name: Option<String>,

    /// The form of the answer
    #[arg(short, long, env = "LAZULI_OUTPUT", value_name = "FORMAT", default_value = "table")]
    pub output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Table,
    Json,
    Yaml,
}

#[derive(Debug, Args)]
pub struct Wait {
    #[command(flatten)]
    pub stack: Named,
    #[command(flatten)]
    pub patience: Patience,
}

#[derive(Debug, Args)]
pub struct Reconcile {
    #[command(flatten)]
    pub stack: Named,
    #[command(flatten)]
    pub waiting: Waiting,
}

#[derive(Debug, Args)]
pub struct Kubeconfig {
    #[command(flatten)]
    pub stack: Named,

    /// The cluster, if the stack has several
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,

    /// The admin's kubeconfig, not the user's
    #[arg(long)]
    pub admin: bool,
}

#[derive(Debug, Args)]
pub struct Up {
    /// Use a built-in simulator in place of Azure, with state of its own
    #[arg(long, env = "LAZULI_SIMULATE", value_parser = FalseyValueParser::new())]
    pub simulate: bool,

    /// Apply this file, folder or `-`; may be repeated
    #[arg(short, long = "file", value_name = "FILE")]
    pub files: Vec<PathBuf>,

    /// Exit when the stacks given with -f are Ready
    #[arg(long, env = "LAZULI_ONCE", value_parser = FalseyValueParser::new())]
    pub once: bool,

    #[command(flatten)]
    pub destroying: Destroying,

    #[command(flatten)]
    pub patience: Patience,

    /// Multiplies the simulator's durations; 1 is Azure's pace
    #[arg(long, env = "LAZULI_SIM_TIME_SCALE", value_name = "F", default_value = "0.01", value_parser = scale)]
    pub time_scale: f64,

    /// Where state is kept between runs [default: `lazuli` in the user's data folder]
    #[arg(long, env = "LAZULI_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// Where a fetched nats-server is kept [default: `lazuli` in the user's cache folder]
    #[arg(long, env = "LAZULI_CACHE_DIR", value_name = "DIR")]
    pub cache_dir: Option<PathBuf>,

    /// The nats-server to run [default: one on PATH, else fetched]
    #[arg(long, env = "NATS_SERVER_BIN", value_name = "FILE")]
    pub nats_server_bin: Option<PathBuf>,

    /// The port for NATS; 0 picks a free one [default: 4222 if free, but never with --simulate]
    #[arg(long, env = "LAZULI_NATS_PORT", value_name = "PORT")]
    pub nats_port: Option<u16>,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, env = "LAZULI_HTTP_ADDR", value_name = "ADDR")]
    pub http_addr: Option<SocketAddr>,

    #[command(flatten)]
    pub worker: lazuli_worker::Settings,

    /// The first part of every owner mark; required
    #[arg(long, env = "LAZULI_INSTALLATION", value_name = "NAME", help_heading = AZURE_HEADING)]
    pub installation: Option<String>,

    #[command(flatten, next_help_heading = AZURE_HEADING)]
    pub arm: ArmSettings,
}

const AZURE_HEADING: &str = "Azure (ignored with --simulate)";

impl Global {
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE)
    }

    pub fn runtime(&self) -> RuntimeSettings {
        RuntimeSettings { http_addr: None, log: self.log.clone(), log_format: self.log_format }
    }
}

impl Command {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Apply(_) => "apply",
            Self::Delete(_) => "delete",
            Self::Get(_) => "get",
            Self::Describe(_) => "describe",
            Self::Wait(_) => "wait",
            Self::Validate(_) => "validate",
            Self::Reconcile(_) => "reconcile",
            Self::Kubeconfig(_) => "kubeconfig",
            Self::Up(_) => "up",
        }
    }
}

impl Waiting {
    /// `None` without `--wait`.
    pub fn timeout(&self) -> Option<Duration> {
        self.wait.then_some(self.patience.timeout)
    }
}

fn dns_label(text: &str) -> Result<String, &'static str> {
    is_dns_label(text)
        .then(|| text.to_owned())
        .ok_or("must be up to 63 lower-case letters, digits and inner hyphens")
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale: &f64| scale.is_finite() && *scale >= 0.0)
        .ok_or("must be a number, 0 or more")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_setting_is_also_a_variable() {
        let operands = ["name", "files", "allow_destroy", "cluster", "admin"];
        let cli = Cli::command();
        cli.clone().debug_assert();
        for argument in cli.get_subcommands().chain([&cli]).flat_map(|command| command.get_arguments()) {
            let id = argument.get_id().as_str();
            assert_eq!(argument.get_env().is_none(), operands.contains(&id), "{id}");
        }
    }
}
