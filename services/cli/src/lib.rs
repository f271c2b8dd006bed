//! The `lazuli` command.

mod args;
mod commands;
mod console;
mod failure;
#[cfg(test)]
mod fixtures;
mod manifests;
mod render;
mod up;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches};
use lazuli_runtime::Telemetry;
use tracing::Instrument;

use crate::{args::Cli, failure::Outcome};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    run(cli, matches.subcommand_name().unwrap_or_default()).unwrap_or_else(|failure| failure.report())
}

fn run(cli: Cli, name: &str) -> Outcome<ExitCode> {
    let _telemetry = Telemetry::start("lazuli", &cli.global.runtime(), "warn")?;
    let span = tracing::info_span!("command", otel.name = format!("lazuli {name}"));
    tokio::runtime::Runtime::new()?.block_on(commands::run(cli.command, &cli.global).instrument(span))
}
