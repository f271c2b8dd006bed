//! Workloads whose duration Azure sets. Each is compared with its floor, the least time that Azure allows.

use lazuli_tests::{
    Log, SERVICES, Setup, System,
    manifest::{SUBSCRIPTION, moved, parse, shop, stack},
};
use serde_json::{Value, json};

use crate::{
    floor,
    publisher::{converge, destroy},
    report::{Figure, figure},
    stacks::nics,
    usage::Usage,
};

const HUB_GROUP: &str = "/subscriptions/99999999-9999-9999-9999-999999999999/resourceGroups/hub-rg";

fn against(what: &str, seconds: f64, floor: f64) -> [Figure; 2] {
    [
        figure(format!("Seconds {what} (floor {floor:.1})"), seconds),
        figure("As a multiple of the floor", seconds / floor).at_most(1.05),
    ]
}

fn throttled_writes(log: &Log) -> Figure {
    let writes = log.writes();
    let throttled = writes.iter().filter(|write| write.status == Some(429)).count();
    figure("Writes throttled, %", 100.0 * throttled as f64 / writes.len() as f64)
}

pub fn arm_calls(log: &Log) -> f64 {
    log.requests().filter(|request| request.path.starts_with("/subscriptions/")).count() as f64
}

pub async fn example() -> Vec<Figure> {
    // Lazuli polls by how long operations really take, so the time is not scaled.
    let system = System::on(Setup::simulating(&[]), &SERVICES).await;
    let creation = converge(&system, &[shop()], 1).await;
    let calls = figure("ARM calls until Ready", arm_calls(&system.azure.log().await)).at_most(95.0);
    let deletion = destroy(&system, "shop").await;
    system.azure.assert_empty().await;
    system.finish().await;
    let creation = against("to Ready", creation, floor::example_creation());
    let deletion = against("to delete", deletion, floor::example_deletion());
    creation.into_iter().chain([calls]).chain(deletion).collect()
}

pub async fn tenant() -> Vec<Figure> {
    let system = System::on(Setup::simulating(&[]), &SERVICES).await;
    system.azure.put(HUB_GROUP, json!({"location": "westeurope"})).await;
    let vnet = json!({"location": "westeurope", "properties": {"addressSpace": {"addressPrefixes": ["10.0.0.0/20"]}}});
    system.azure.put(&format!("{HUB_GROUP}/providers/Microsoft.Network/virtualNetworks/hub"), vnet).await;
    let zone =
        format!("{HUB_GROUP}/providers/Microsoft.Network/privateDnsZones/privatelink.westeurope.azmk8s.io");
    system.azure.put(&zone, json!({"location": "global"})).await;
    let creation = converge(&system, &[parse(include_bytes!("../../examples/tenant.yaml"))], 1).await;
    let calls = figure("ARM calls until Ready", arm_calls(&system.azure.log().await));
    let deletion = destroy(&system, "tenant").await;
    system.finish().await;
    let creation = against("to Ready", creation, floor::tenant_creation());
    let deletion = against("to delete", deletion, floor::tenant_deletion());
    creation.into_iter().chain([calls]).chain(deletion).collect()
}

pub async fn nics_100() -> Vec<Figure> {
    // The vnet with its subnet takes one second, and so do the NICs.
    const FLOOR: f64 = 2.0;
    let system = System::on(Setup::simulating(&["--operation-time", "1s"]), &SERVICES).await;
    let seconds = converge(&system, &[nics("shop", 100)], 1).await;
    assert_eq!(system.azure.resource_count().await, 103);
    let calls = arm_calls(&system.azure.log().await);
    system.finish().await;
    vec![
        figure(format!("Seconds to Ready (floor {FLOOR})"), seconds).at_most(FLOOR + 1.0),
        figure("ARM calls", calls),
    ]
}

/// Creates and deletes a vnet with eight subnets, and a zone with 50 records.
pub async fn children() -> Vec<Figure> {
    let setup = Setup::simulating(&["--operation-time", "1s", "--latency", "50ms"]);
    let system = System::on(setup, &SERVICES).await;
    let subnets: Value = (0..8)
        .map(|n| json!({"name": format!("s{n}"), "addressPrefix": format!("10.20.{n}.0/24")}))
        .collect();
    let vnets = json!({"virtualNetworks": [{"name": "main", "addressPrefixes": ["10.20.0.0/16"], "subnets": subnets}]});
    let mut figures = Vec::new();
    for (what, spec) in [("vnet", vnets), ("zone", json!({"privateDnsZones": [zone(50)]}))] {
        let writes = async |method: &str| {
            system
                .azure
                .log()
                .await
                .writes()
                .iter()
                .filter(|it| it.method == method && it.path.contains("/providers/"))
                .count() as f64
        };
        system.azure.clear_log().await;
        figures.push(figure(
            format!("Seconds to create the {what}"),
            converge(&system, &[stack("shop", spec)], 1).await,
        ));
        figures.push(figure("Its PUTs", writes("PUT").await));
        figures.push(figure("All its calls, the group's too", arm_calls(&system.azure.log().await)));
        figures.push(figure("Seconds to delete it, and then its group", destroy(&system, "shop").await));
        figures.push(figure("Its DELETEs", writes("DELETE").await).at_most(1.0));
    }
    system.finish().await;
    figures
}

fn zone(records: usize) -> Value {
    let records: Value = (0..records)
        .map(|n| json!({"name": format!("r{n}"), "type": "A", "values": ["10.20.1.4"]}))
        .collect();
    json!({"name": "shop.internal", "records": records})
}

pub async fn new_group() -> Vec<Figure> {
    let system = System::on(
        Setup::simulating(&["--time-scale", "0.1", "--vary", "1", "--latency", "50ms"]),
        &SERVICES,
    )
    .await;
    let mut manifest = nics("shop", 100);
    manifest["spec"]["privateDnsZones"] = json!([zone(50)]);
    converge(&system, &[manifest], 1).await;
    let calls = arm_calls(&system.azure.log().await);
    system.finish().await;
    vec![figure("ARM calls an item", calls / 154.0).at_most(1.2)]
}

pub async fn nics_500() -> Vec<Figure> {
    let system = System::on(Setup::simulating(&[]), &SERVICES).await;
    converge(&system, &[nics("shop", 0)], 1).await;
    system.azure.clear_log().await;
    let seconds = converge(&system, &[nics("shop", 500)], 2).await;
    assert_eq!(system.azure.resource_count().await, 503);
    let (log, ours, nats) =
        (system.azure.log().await, Usage::of_services(&system), Usage::of(system.nats.process_ids()));
    system.finish().await;
    let mut figures = Vec::from(against("to Ready", seconds, floor::admission(500, 200, 10.0)));
    figures.extend([
        figure("ARM calls a NIC", arm_calls(&log) / 500.0).at_most(2.1),
        throttled_writes(&log).at_most(1.0),
        figure("The services' peak, MiB", ours.peak_mib).at_most(100.0),
        figure("NATS's peak, MiB", nats.peak_mib),
    ]);
    figures
}

pub async fn shared_zone() -> Vec<Figure> {
    const STACKS: usize = 200;
    let system = System::on(Setup::simulating(&[]), &SERVICES).await;
    let zone = system.azure.provide("privateDnsZones/corp.internal").await;
    let tenant = |number: usize| {
        let name = format!("tenant{number}");
        let records = json!([{"name": name, "type": "A", "values": ["10.20.1.4"]}]);
        let zone =
            json!({"name": "corp.internal", "existing": true, "resourceGroup": "theirs", "records": records});
        moved(stack(&name, json!({"privateDnsZones": [zone]})), &name, SUBSCRIPTION)
    };
    let seconds = converge(&system, &(0..STACKS).map(tenant).collect::<Vec<Value>>(), 1).await;
    let log = system.azure.log().await;
    let made = log.writes().iter().filter(|it| it.path.starts_with(&zone) && it.status == Some(201)).count();
    assert_eq!(made, STACKS);
    system.finish().await;
    let floor = floor::admission(STACKS, 60, 1.0);
    against("until all are Ready", seconds, floor).into_iter().chain([throttled_writes(&log)]).collect()
}
