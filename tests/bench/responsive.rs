//! How soon Lazuli acts, and how little it does when there is nothing to do.

use std::time::Duration;

use lazuli_runtime::now;
use lazuli_tests::{
    SERVICES, Setup, System,
    manifest::{moved, stack},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    paced::arm_calls,
    publisher::converge,
    report::{Figure, figure, percentile},
    stacks::{nics, subscription},
};

/// Measures latency on stacks of a group and a vnet, applied one after another. Each is done with its vnet's
/// only poll.
pub async fn latency() -> Vec<Figure> {
    const STACKS: usize = 300;
    let system = System::on(Setup::simulating(&["--time-scale", "0.002"]), &SERVICES).await;
    let (mut starts, mut ends) = (Vec::new(), Vec::new());
    for number in 0..STACKS {
        let name = format!("tenant{number}");
        let spec = json!({"virtualNetworks": [{"name": "main", "addressPrefixes": ["10.20.0.0/16"]}]});
        let manifest = moved(stack(&name, spec), &name, &subscription(number % 100));
        system.azure.clear_log().await;
        let asked_at = now().0;
        converge(&system, &[manifest], 1).await;
        let (ready_at, log) = (now().0, system.azure.log().await);
        let first = log.requests().find(|it| it.path.starts_with("/subscriptions/")).unwrap();
        starts.push((first.time_ms - asked_at) as f64);
        ends.push((ready_at - log.requests().filter(|it| it.poll).last().unwrap().time_ms) as f64);
    }
    system.finish().await;
    vec![
        figure("Apply to first ARM request, p99, ms", percentile(&mut starts, 99)).at_most(25.0),
        figure("Finishing poll to state event, p99, ms", percentile(&mut ends, 99)).at_most(25.0),
    ]
}

pub async fn settled() -> Vec<Figure> {
    const RESYNC: Duration = Duration::from_secs(4);
    const RESYNCS: u32 = 5;
    let mut system = System::on(Setup::simulating(&["--time-scale", "0"]), &[]).await;
    system.set("LAZULI_RESYNC", &format!("{}s", RESYNC.as_secs()));
    system.run(&SERVICES).await;
    converge(&system, &[nics("shop", 300)], 1).await;
    // The state event goes out just before the last store write.
    sleep(RESYNC).await;
    system.azure.clear_log().await;
    let stored = store_writes(&system).await;
    sleep(RESYNC * RESYNCS).await;
    let (log, stored) = (system.azure.log().await, store_writes(&system).await - stored);
    system.finish().await;
    let checks = log.requests().filter(|request| request.path.contains("/networkInterfaces")).count();
    assert!(checks >= RESYNCS as usize, "the NICs were not checked for drift");
    vec![
        figure("ARM writes", log.writes().len() as f64).at_most(0.0),
        figure("ARM calls an item a resync", arm_calls(&log) / 303.0 / f64::from(RESYNCS)).at_most(0.05),
        figure("Store writes, leases aside", stored as f64).at_most(0.0),
    ]
}

async fn store_writes(system: &System) -> u64 {
    let streams = system.nats.streams().await;
    let state = streams.iter().filter(|stream| stream["config"]["name"] != "KV_lazuli_leases");
    state.map(|stream| stream["state"]["last_seq"].as_u64().unwrap()).sum()
}

/// Measures a change to one NIC while a large stack has emptied the subscription's token bucket.
pub async fn overtaking() -> Vec<Figure> {
    const CHANGES: usize = 5;
    let system = System::on(Setup::simulating(&[]), &SERVICES).await;
    converge(&system, &[nics("small", 1), nics("large", 1)], 1).await;
    system.apply(&nics("large", 1997)).await;
    system.azure.until("the bucket to run dry", |log| log.writes().len() > 230).await;
    let mut figures = Vec::new();
    for (place, manifest) in [("another stack", nics("small", 1)), ("the same stack", nics("large", 1997))] {
        let mut slowest = 0.0_f64;
        for round in 0..CHANGES {
            slowest = slowest.max(change_first_nic(&system, manifest.clone(), round).await);
        }
        figures.push(
            figure(format!("Seconds to the write of a change in {place}, worst of {CHANGES}"), slowest)
                .at_most(1.0),
        );
    }
    assert!(system.azure.resource_count().await < 2000, "the large stack is no longer being created");
    system.finish().await;
    figures
}

async fn change_first_nic(system: &System, mut manifest: Value, round: usize) -> f64 {
    let (name, tags) =
        (lazuli_tests::text(&manifest["metadata"]["name"]).to_owned(), json!({"round": round.to_string()}));
    manifest["spec"]["networkInterfaces"][0]["tags"] = tags.clone();
    system.azure.clear_log().await;
    let asked_at = now().0;
    system.apply(&manifest).await;
    let is_it = |entry: &&lazuli_tests::Entry| entry.body["properties"]["tags"]["round"] == tags["round"];
    let log = system.azure.until("the change's write", |log| log.requests().any(|it| is_it(&it))).await;
    let written_at = log.requests().find(is_it).unwrap().time_ms;
    system.until_reason(&name, "networkInterfaces/nic0", "").await;
    (written_at - asked_at) as f64 / 1000.0
}
