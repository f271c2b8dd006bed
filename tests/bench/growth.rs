//! How the coordinator's work grows with the size of one stack and with the spokes of one hub, and what stacks that come
//! and go leave behind in NATS.

use std::time::Duration;

use lazuli_tests::{
    COORDINATOR, NETWORK, SERVICES, System,
    manifest::{moved, parse, stack},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    publisher::{converge, destroy, remove},
    report::{Figure, figure},
    scale::INSTANT,
    stacks::{nics, subscription, tenant},
    usage::Usage,
};

/// The coordinator's CPU seconds during this work.
async fn cpu_for(system: &System, work: impl Future) -> f64 {
    let used = || Usage::thread_seconds(system.service(COORDINATOR).id());
    let before = used();
    work.await;
    used() - before
}

fn ratios<const N: usize>(verbs: [&str; N], small: [f64; N], large: [f64; N]) -> Vec<Figure> {
    let rows = verbs.into_iter().zip(small).zip(large).map(|((verb, small), large)| {
        [
            figure(format!("Coordinator CPU to {verb}, s"), large),
            figure("As a multiple of that for a quarter of the size", large / small).at_most(5.0),
        ]
    });
    rows.flatten().collect()
}

pub async fn verbs() -> Vec<Figure> {
    let measure = async |items: usize| {
        let (system, mut manifest) = (System::on(INSTANT, &SERVICES).await, nics("shop", items - 3));
        let create = cpu_for(&system, converge(&system, &[manifest.clone()], 1)).await;
        manifest["spec"]["tags"] = json!({"env": "changed"});
        let update = cpu_for(&system, converge(&system, &[manifest.clone()], 2)).await;
        let reconcile = cpu_for(&system, system.exits_with(0, "reconcile shop --wait")).await;
        let orphan = cpu_for(&system, remove(&system, &[json!({"name": "shop", "orphan": true})])).await;
        for list in ["virtualNetworks/0/subnets", "virtualNetworks", "networkInterfaces"] {
            let items = manifest["spec"].pointer_mut(&format!("/{list}")).and_then(Value::as_array_mut);
            items.into_iter().flatten().for_each(|item| item["adopt"] = json!(true));
        }
        let adopt = cpu_for(&system, converge(&system, &[manifest], 1)).await;
        let delete = cpu_for(&system, destroy(&system, "shop")).await;
        // The group cannot be adopted.
        assert_eq!(system.azure.resource_count().await, 1);
        system.finish().await;
        [create, update, reconcile, orphan, adopt, delete]
    };
    ratios(
        ["create", "update", "reconcile", "orphan", "adopt", "delete"],
        measure(500).await,
        measure(2000).await,
    )
}

pub async fn spokes() -> Vec<Figure> {
    let measure = async |count: usize| {
        let system = System::on(INSTANT, &[COORDINATOR, NETWORK]).await;
        let hub = json!({"virtualNetworks": [{"name": "hub", "addressPrefixes": ["192.168.0.0/16"]}]});
        converge(&system, &[moved(stack("hub", hub), "hub", &subscription(0))], 1).await;
        let spoke = |number: usize| {
            let (name, range) =
                (format!("spoke{number}"), format!("10.{}.{}.0/24", number / 256, number % 256));
            let vnets = json!([
                {"name": "main", "addressPrefixes": [range], "peerings": [{"name": "hub", "remoteVirtualNetwork": "hub"}]},
                {"name": "hub", "existing": true, "resourceGroup": "hub-rg", "peerings": [{"name": name, "remoteVirtualNetwork": "main"}]},
            ]);
            moved(stack(&name, json!({"virtualNetworks": vnets})), &name, &subscription(0))
        };
        let all: Vec<Value> = (0..count).map(spoke).collect();
        let create = cpu_for(&system, converge(&system, &all, 1)).await;
        let requests: Vec<Value> = all.iter().map(|it| json!({"name": it["metadata"]["name"]})).collect();
        let delete = cpu_for(&system, remove(&system, &requests)).await;
        assert_eq!(system.azure.resource_count().await, 2);
        system.finish().await;
        [create, delete]
    };
    ratios(["create 400 spokes", "delete them"], measure(100).await, measure(400).await)
}

/// Creates and deletes stacks of ten items in batches, each stack under a name of its own.
pub async fn churn(stacks: usize) -> Vec<Figure> {
    const BATCH: usize = 100;
    let system = System::on(INSTANT, &SERVICES).await;
    let mut figures = Vec::new();
    for batch in 0..stacks / BATCH {
        let all: Vec<Value> = (0..BATCH).map(|number| tenant(batch * BATCH + number, 100)).collect();
        converge(&system, &all, 1).await;
        remove(&system, &Vec::from_iter(all.iter().map(|it| json!({"name": it["metadata"]["name"]})))).await;
        let done = (batch + 1) * BATCH;
        if done * 10 % stacks < BATCH * 10 {
            let (nats, files) = (Usage::of(system.nats.process_ids()), system.nats.bytes_on_disk());
            figures.extend([
                figure(format!("NATS's files after {done} stacks, MiB"), files as f64 / f64::from(1 << 20)),
                figure("NATS's memory then, MiB", nats.resident_mib),
                figure("The services' memory then, MiB", Usage::of_services(&system).resident_mib),
            ]);
        }
    }
    system.finish().await;
    figures
}

/// Counts the calls with which a thousand of the example's whole tenants are checked for drift. Each hundred of them share
/// a subscription and a hub.
pub async fn settled_fleet() -> Vec<Figure> {
    const HUBS: usize = 10;
    const SPOKES: usize = 100;
    const RESYNC: Duration = Duration::from_mins(1);
    let mut system = System::on(INSTANT, &[]).await;
    system.set("LAZULI_RESYNC", &format!("{}s", RESYNC.as_secs()));
    system.run(&SERVICES).await;
    let manifest = |text: &str, hub: usize, name: String| {
        let mut manifest = parse(text.replace("hub-rg", &format!("hub{hub}-rg")).as_bytes());
        manifest["metadata"]["name"] = json!(name);
        manifest
    };
    let hubs =
        (0..HUBS).map(|hub| manifest(include_str!("../../examples/hub.yaml"), hub, format!("hub{hub}")));
    converge(&system, &Vec::from_iter(hubs), 1).await;
    let tenants = (0..HUBS * SPOKES).map(|number| {
        let (name, hub) = (format!("tenant{number}"), number / SPOKES);
        let text = include_str!("../../examples/tenant.yaml")
            .replace("4711", &format!("{number:04}"))
            .replace("10.50.", &format!("10.{}.", 50 + number % SPOKES))
            .replace("{name: tenant, remoteVirtualNetwork", &format!("{{name: {name}, remoteVirtualNetwork"))
            .replace("hub-rg\n      links: [{name: tenant", &format!("hub-rg\n      links: [{{name: {name}"));
        moved(manifest(&text, hub, String::new()), &name, &subscription(hub))
    });
    converge(&system, &Vec::from_iter(tenants), 1).await;
    let items = (system.get("tenant0").await.items().len() * HUBS * SPOKES) as f64;
    sleep(RESYNC / 5).await;
    system.azure.clear_log().await;
    sleep(RESYNC).await;
    let log = system.azure.log().await;
    system.finish().await;
    vec![
        figure("ARM writes", log.writes().len() as f64).at_most(0.0),
        figure(format!("ARM calls an item a resync, {items} items"), crate::paced::arm_calls(&log) / items)
            .at_most(0.2),
    ]
}
