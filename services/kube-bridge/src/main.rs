//! The `lazuli-kube-bridge` service.

use std::{io::Write, process::ExitCode};

use clap::Parser;
use lazuli_bus::NatsSettings;
use lazuli_kube_bridge::{PROGRAM, Settings};
use lazuli_runtime::RuntimeSettings;

#[derive(Parser)]
#[command(name = PROGRAM, version, about = env!("CARGO_PKG_DESCRIPTION"))]
struct Arguments {
    /// Print the CustomResourceDefinition of Stack, and exit
    #[arg(long)]
    print_crd: bool,
    #[command(flatten)]
    nats: NatsSettings,
    #[command(flatten)]
    bridge: Settings,
    #[command(flatten)]
    runtime: RuntimeSettings,
}

fn main() -> ExitCode {
    let Arguments { print_crd, nats, bridge, runtime } = Arguments::parse();
    lazuli_runtime::run(PROGRAM, &runtime, async |context| {
        if print_crd {
            return Ok(std::io::stdout().write_all(lazuli_kube_bridge::crd_yaml()?.as_bytes())?);
        }
        lazuli_kube_bridge::run(nats, bridge, context).await
    })
}
