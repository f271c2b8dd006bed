//! The fields that limit or widen what Lazuli does to an item.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const A: &str = "networkInterfaces/a";

fn with_nic(fields: Value) -> Value {
    let mut manifest = with_nics(&["a"]);
    let nic = manifest["spec"]["networkInterfaces"][0].as_object_mut().unwrap();
    nic.extend(fields.as_object().unwrap().clone());
    manifest
}

#[tokio::test]
async fn a_paused_stack_is_neither_repaired_nor_deleted_until_it_is_resumed() {
    let system = System::start().await;
    let running = with_nic(json!({"enableIpForwarding": true}));
    let mut paused = running.clone();
    paused["spec"]["paused"] = true.into();
    system.converge(&running).await;
    system.converge(&paused).await;
    system.azure.patch(&nic("a"), json!({"properties": {"enableIPForwarding": false}})).await;
    system.azure.clear_log().await;

    let stack = system.resync("shop").await;
    assert_eq!((stack.reason(A), stack.is("Synced"), stack.is_ready()), ("Paused", false, false));
    system.delete("shop").await;
    assert_eq!(system.get("shop").await.condition("Ready")["reason"], "Paused");
    assert!(system.azure.log().await.writes().is_empty());

    system.apply(&running).await;
    system.gone("shop").await;
    system.azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn without_update_drift_is_only_reported_and_without_delete_the_item_stays_unmarked() {
    let system = System::start().await;
    let policies = json!(["Observe", "Create"]);
    system.converge(&with_nic(json!({"enableIpForwarding": true, "managementPolicies": policies}))).await;
    system.azure.patch(&nic("a"), json!({"properties": {"enableIPForwarding": false}})).await;
    system.azure.clear_log().await;

    let stack = system.resync("shop").await;
    assert_eq!(stack.condition("Synced")["reason"], "Mismatch");
    let change = json!([{"field": "enableIpForwarding", "old": "false", "new": "true"}]);
    assert_eq!(stack.item(A)["lastDrift"]["fields"], change);
    assert!(system.azure.log().await.writes().is_empty());

    system.destroy("shop").await;
    assert_eq!(system.azure.properties(&nic("a")).await["enableIPForwarding"], false);
    assert!(system.azure.resources().await.iter().all(|left| !left["tags"].to_string().contains("lazuli_")));
    system.finish().await;
}

#[tokio::test]
async fn raw_properties_are_repaired_and_ignored_fields_are_not() {
    let system = System::start().await;
    let fields = json!({
        "tags": {"cost": "1"}, "ignore": ["tags.cost"], "extraProperties": {"disableTcpStateTracking": true},
    });
    system.converge(&with_nic(fields)).await;
    assert_eq!(system.azure.get(&nic("a")).await["tags"]["cost"], "1");
    let edit = json!({"tags": {"cost": "2"}, "properties": {"disableTcpStateTracking": false}});
    system.azure.patch(&nic("a"), edit).await;

    system.resync("shop").await;
    system.ready("shop").await;
    let repaired = system.azure.get(&nic("a")).await;
    assert_eq!(repaired["tags"]["cost"], "2");
    assert_eq!(repaired["properties"]["disableTcpStateTracking"], true);
    system.finish().await;
}

#[tokio::test]
async fn an_unmarked_nic_is_taken_over_only_on_request_and_is_then_deleted_as_ours() {
    let system = System::start().await;
    system.converge(&with_nics(&[])).await;
    let configuration = json!({"name": "theirs", "properties": {"subnet": {"id": subnet("nodes")}}});
    system
        .azure
        .put(
            &nic("a"),
            json!({"location": "westeurope", "properties": {"ipConfigurations": [configuration]}}),
        )
        .await;
    system.apply(&with_nic(json!({}))).await;
    system.until("shop", "NotOwned", |stack| stack.reason(A) == "NotOwned").await;

    system.converge(&with_nic(json!({"adopt": true}))).await;
    let adopted = system.azure.get(&nic("a")).await;
    assert!(owner(&adopted).is_some());
    assert_eq!(list(&adopted["properties"]["ipConfigurations"]).len(), 1);
    system.destroy("shop").await;
    system.azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn depends_on_orders_creation_and_deletion() {
    let system = System::start().await;
    let mut manifest = with_nic(json!({"dependsOn": ["privateDnsZones/shop.internal"]}));
    manifest["spec"]["privateDnsZones"] = json!([{"name": "shop.internal"}]);
    system.converge(&manifest).await;
    system.destroy("shop").await;

    let log = system.azure.log().await;
    log.assert_order(("PUT", &zone()), ("PUT", &nic("a")));
    log.assert_order(("DELETE", &nic("a")), ("DELETE", &zone()));
    system.finish().await;
}

#[tokio::test]
async fn a_healthy_stack_that_is_only_observed_stays_ready_and_a_lost_mark_is_reported() {
    let system = System::start().await;
    let mut manifest = with_nics(&[]);
    system.converge(&manifest).await;
    manifest["spec"]["managementPolicies"] = json!(["Observe"]);
    assert!(system.converge(&manifest).await.is("Synced"));

    system.azure.patch(&vnet("main"), json!({"tags": null})).await;
    let stack = system.resync("shop").await;
    assert_eq!(stack.item("virtualNetworks/main")["lastDrift"]["fields"][0]["field"], "owner mark");
    assert_eq!(stack.phase("virtualNetworks/main"), "Unmanaged");
    system.finish().await;
}

#[tokio::test]
async fn the_primary_configuration_is_put_back_when_somebody_promotes_another() {
    let system = System::start().await;
    system
        .converge(&with_nic(json!({"ipConfigurations": [{"name": "b", "privateIpAddress": "10.20.0.20"}]})))
        .await;
    let mut configurations = system.azure.properties(&nic("a")).await["ipConfigurations"].take();
    configurations[0]["properties"]["primary"] = false.into();
    configurations[1]["properties"]["primary"] = true.into();
    system.azure.edit(&nic("a"), json!({"ipConfigurations": configurations})).await;

    system.resync("shop").await;
    system.ready("shop").await;
    let expected = json!([
        {"name": "pipConfig", "properties": {"primary": true}},
        {"name": "b", "properties": {"primary": false, "privateIPAllocationMethod": "Static"}},
    ]);
    system.azure.assert_has(&nic("a"), json!({"ipConfigurations": expected})).await;
    system.finish().await;
}
