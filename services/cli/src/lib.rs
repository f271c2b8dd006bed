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

use clap::Parser;
use lazuli_runtime::Telemetry;
use tracing::Instrument;

use crate::{args::Cli, failure::Outcome};

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    run(Cli::parse()).map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

fn run(cli: Cli) -> Outcome {
    let _telemetry = Telemetry::start("lazuli", &cli.global.runtime(), "warn")?;
    let span = tracing::info_span!("command", otel.name = format!("lazuli {}", cli.command.name()));
    tokio::runtime::Runtime::new()?.block_on(commands::run(cli.command, &cli.global).instrument(span))
}
