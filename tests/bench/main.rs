//! Measures Lazuli's time, ARM calls and memory against its targets, on real processes.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod console;
mod floods;
mod floor;
mod growth;
mod listing;
mod paced;
mod publisher;
mod report;
mod responsive;
mod rollouts;
mod scale;
mod split;
mod stacks;
mod usage;

use std::{fs, path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum};
use futures::future::join_all;

use crate::report::{Figure, Row};

/// The time between the starts of parallel runs, which keeps them from competing for the processor.
const STAGGER: Duration = Duration::from_secs(4);

#[derive(Parser)]
struct Arguments {
    /// [default: all]
    workloads: Vec<Workload>,
    /// Each figure is the median of this many runs
    #[arg(long, default_value = "3", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The larger size of `fleet` and `rollout-scale`, whose smaller is a tenth of it, and the size of `console` and `churn`
    #[arg(long, default_value = "10000", value_parser = clap::value_parser!(u32).range(1000..))]
    stacks: u32,
    /// Where to write the figures of every run
    #[arg(long, default_value = concat!(env!("CARGO_TARGET_TMPDIR"), "/bench.json"))]
    json: PathBuf,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Workload {
    Example,
    Tenant,
    #[value(name = "nics-100")]
    Nics100,
    #[value(name = "nics-500")]
    Nics500,
    Children,
    NewGroup,
    SharedZone,
    Latency,
    Settled,
    SettledFleet,
    Verbs,
    Spokes,
    Churn,
    Fleet,
    ColdStart,
    Durable,
    LargeStack,
    Overtaking,
    Floods,
    ManyKeys,
    Split,
    Listing,
    Rollout,
    RolloutScale,
    Console,
}

impl Workload {
    async fn run(self, stacks: usize) -> Vec<Figure> {
        match self {
            Self::Example => paced::example().await,
            Self::Tenant => paced::tenant().await,
            Self::Nics100 => paced::nics_100().await,
            Self::Nics500 => paced::nics_500().await,
            Self::Children => paced::children().await,
            Self::NewGroup => paced::new_group().await,
            Self::SettledFleet => growth::settled_fleet().await,
            Self::Verbs => growth::verbs().await,
            Self::Spokes => growth::spokes().await,
            Self::Churn => growth::churn(stacks).await,
            Self::SharedZone => paced::shared_zone().await,
            Self::Latency => responsive::latency().await,
            Self::Settled => responsive::settled().await,
            Self::Fleet => scale::fleet(stacks).await,
            Self::ColdStart => scale::cold_start().await,
            Self::Durable => scale::durable().await,
            Self::LargeStack => scale::large_stack().await,
            Self::Overtaking => responsive::overtaking().await,
            Self::Floods => floods::floods().await,
            Self::ManyKeys => floods::many_keys().await,
            Self::Listing => listing::listing().await,
            Self::Rollout => rollouts::paced().await,
            Self::RolloutScale => rollouts::scale(stacks).await,
            Self::Console => console::console(stacks).await,
            Self::Split => split::split().await,
        }
    }

    fn mostly_waits(self) -> bool {
        matches!(
            self,
            Self::Example
                | Self::Tenant
                | Self::Nics500
                | Self::SharedZone
                | Self::Settled
                | Self::Overtaking
        )
    }

    async fn repeat(self, runs: u32, stacks: usize) -> Vec<Vec<Figure>> {
        if self.mostly_waits() {
            let staggered = async |run| {
                tokio::time::sleep(STAGGER * run).await;
                self.run(stacks).await
            };
            return join_all((0..runs).map(staggered)).await;
        }
        let mut all = Vec::new();
        for _ in 0..runs {
            all.push(self.run(stacks).await);
        }
        all
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let Arguments { workloads, runs, stacks, json, .. } = Arguments::parse();
    let workloads = if workloads.is_empty() { Workload::value_variants() } else { &workloads };
    let mut rows = Vec::new();
    println!("{}", report::HEADER);
    for workload in workloads {
        let name = workload.to_possible_value().unwrap();
        for row in Row::medians(name.get_name(), &workload.repeat(runs, stacks as usize).await) {
            println!("{row}");
            rows.push(row);
        }
        fs::write(&json, serde_json::to_string_pretty(&rows).unwrap()).unwrap();
    }
    let missed = rows.iter().filter(|row| row.is_met == Some(false)).count();
    println!("\nTargets missed: {missed}. Every run's figures are in {}", json.display());
}
