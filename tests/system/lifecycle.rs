//! Creating and deleting a whole stack.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const HUB: &str = "99999999-9999-9999-9999-999999999999";

fn hub_zone() -> String {
    format!(
        "/subscriptions/{HUB}/resourceGroups/hub-dns/providers/Microsoft.Network/privateDnsZones/corp.internal"
    )
}

fn hub_link() -> String {
    format!("{}/virtualNetworkLinks/shop", hub_zone())
}

fn shop_with_shared_zone() -> Value {
    let mut manifest = shop();
    let shared = json!({
        "name": "corp.internal", "existing": true, "subscriptionId": HUB, "resourceGroup": "hub-dns",
        "links": [{"name": "shop", "virtualNetwork": "main"}],
    });
    push(&mut manifest["spec"]["privateDnsZones"], shared);
    manifest
}

/// Pairs of a resource and one that needs it.
fn dependencies() -> Vec<(String, String)> {
    vec![
        (GROUP.into(), vnet("main")),
        (GROUP.into(), zone()),
        (GROUP.into(), cluster()),
        (vnet("main"), link("main")),
        (vnet("main"), hub_link()),
        (vnet("main"), nic("bastion")),
        (vnet("main"), cluster()),
        (zone(), link("main")),
        (zone(), record("db")),
        (zone(), record("bastion")),
        (nic("bastion"), record("bastion")),
    ]
}

#[tokio::test]
async fn a_stack_is_created_in_dependency_order_and_marked_from_the_first_write() {
    let system = System::start().await;
    system.azure.put(&hub_zone(), json!({})).await;
    let stack = system.converge(&shop_with_shared_zone()).await;

    let log = system.azure.log().await;
    for (needed, user) in dependencies() {
        log.assert_order(("PUT", &needed), ("PUT", &user));
        assert_eq!(log.writes_to(&user), ["PUT"], "{user}");
    }
    for write in log.writes() {
        assert_eq!(owner(&write.body), Some("test.default.shop"), "{write:?}");
    }
    assert!(log.writes_to(&hub_zone()).is_empty());
    for condition in [
        "ResourceGroupReady",
        "VirtualNetworksReady",
        "NetworkInterfacesReady",
        "PrivateDNSZoneReady",
        "PrivateDNSLinkReady",
        "PrivateDNSRecordReady",
        "ManagedClusterRunning",
        "AgentPoolsReady",
        "Synced",
        "LastAsyncOperation",
    ] {
        assert!(stack.is(condition), "{condition} in {stack:?}");
    }
    assert_eq!(stack.condition("Stalled")["status"], "False");
    for state in system.states("shop").await.iter().map(|event| Stack(event["stack"].clone())) {
        assert!(state.items().iter().all(|item| item["phase"] != "Failed"), "work is no failure: {state:?}");
    }
    system.finish().await;
}

#[tokio::test]
async fn every_field_of_the_example_arrives_in_azure() {
    let system = System::start().await;
    let stack = system.converge(&shop()).await;
    let azure = &system.azure;

    for id in [GROUP.into(), vnet("main"), nic("bastion"), cluster()] {
        let resource = azure.get(&id).await;
        assert_eq!([&resource["location"], &resource["tags"]["env"]], ["westeurope", "prod"], "{id}");
    }
    for id in [zone(), link("main")] {
        let resource = azure.get(&id).await;
        assert_eq!([&resource["location"], &resource["tags"]["env"]], ["global", "prod"], "{id}");
    }
    assert_eq!(
        azure.properties(&vnet("main")).await["addressSpace"]["addressPrefixes"],
        json!(["10.20.0.0/16"])
    );
    assert_eq!(azure.properties(&subnet("nodes")).await["addressPrefix"], "10.20.0.0/22");

    assert_eq!(azure.get(&nic("bastion")).await["tags"]["role"], "jump");
    let bastion = azure.properties(&nic("bastion")).await;
    let address = &bastion["ipConfigurations"][0]["properties"];
    assert_eq!(
        [&address["privateIPAddress"], &address["privateIPAllocationMethod"]],
        ["10.20.0.10", "Static"]
    );
    assert!(text(&address["subnet"]["id"]).eq_ignore_ascii_case(&subnet("nodes")));
    assert_eq!(bastion["dnsSettings"]["dnsServers"], json!(["10.20.0.53"]));
    assert_eq!([&bastion["enableIPForwarding"], &bastion["enableAcceleratedNetworking"]], [true, true]);
    assert_eq!(stack.output("networkInterfaces/bastion", "privateIpAddress"), "10.20.0.10");

    let main = azure.properties(&link("main")).await;
    assert!(text(&main["virtualNetwork"]["id"]).eq_ignore_ascii_case(&vnet("main")));
    assert_eq!(main["registrationEnabled"], false);
    for (name, ttl, address) in [("db", 60, "10.20.1.4"), ("bastion", 300, "10.20.0.10")] {
        let found = azure.properties(&record(name)).await;
        assert_eq!((&found["ttl"], &found["aRecords"]), (&json!(ttl), &json!([{"ipv4Address": address}])));
    }

    assert!(text(&azure.properties(&cluster()).await["kubernetesVersion"]).starts_with("1.33"));
    let (first, work) = (azure.properties(&pool("system")).await, azure.properties(&pool("work")).await);
    assert_eq!(
        [&first["mode"], &first["vmSize"], &first["tags"]["env"]],
        ["System", "Standard_D4s_v5", "prod"]
    );
    assert_eq!(first["count"], 3);
    assert!(text(&first["vnetSubnetID"]).eq_ignore_ascii_case(&subnet("nodes")));
    assert_eq!([&work["mode"], &work["vmSize"]], ["User", "Standard_D4s_v5"]);
    assert_eq!([&work["minCount"], &work["maxCount"]], [1, 9]);
    assert_eq!(work["enableAutoScaling"], true);
    assert_eq!(stack.0["metadata"]["labels"], json!({"team": "web"}));
    system.finish().await;
}

#[tokio::test]
async fn a_stack_is_deleted_in_reverse_order_and_leaves_nothing_in_azure_or_nats() {
    let system = System::start().await;
    system.azure.put(&hub_zone(), json!({})).await;
    let before = system.azure.resources().await.len();
    let uid = system.converge(&shop_with_shared_zone()).await.uid().to_owned();
    let last = system.destroy("shop").await;

    let log = system.azure.log().await;
    for (needed, user) in dependencies().into_iter().filter(|(_, user)| *user != record("db")) {
        log.assert_order(("DELETE", &user), ("DELETE", &needed));
    }
    assert!(log.calls("DELETE", &pool("work")).is_empty(), "pools go with their cluster");
    assert!(log.writes_to(&hub_zone()).is_empty());
    assert_eq!(system.azure.resources().await.len(), before);
    let left: Vec<&str> = list(&last["left"]).iter().map(|left| text(&left["id"])).collect();
    assert_eq!(left, [""; 0], "an `existing` item is no leftover");
    assert_eq!(last["stack"]["metadata"]["uid"], uid);

    for stream in [
        "LAZULI_RECONCILE",
        "LAZULI_STATUS",
        "KV_lazuli_stacks",
        "KV_lazuli_operations",
        "KV_lazuli_progress",
    ] {
        let look = async || require(system.nats.records(stream).await, Vec::is_empty);
        eventually(&format!("{stream} to empty"), look).await;
    }
    system.finish().await;
}

#[tokio::test]
async fn an_existing_resource_is_waited_for_and_never_created() {
    let system = System::start().await;
    let mut manifest = with_zone();
    manifest["spec"]["privateDnsZones"][0]["existing"] = json!(true);
    system.apply(&manifest).await;
    system.azure.until("a read of the zone", |log| !log.calls("GET", &zone()).is_empty()).await;
    let stack = system.until("shop", "the network", |stack| stack.is("VirtualNetworksReady")).await;
    assert!(!stack.is("Ready") && !stack.is("PrivateDNSZoneReady"), "{stack:?}");

    system.azure.put(&zone(), json!({})).await;
    system.reconcile("shop").await;
    system.ready("shop").await;
    assert!(system.azure.log().await.writes_to(&zone()).is_empty());
    system.finish().await;
}

#[tokio::test]
async fn a_stack_made_again_under_its_old_name_is_a_new_one() {
    let system = System::with(&[COORDINATOR, NETWORK]).await;
    let old = system.converge(&stack("shop", json!({}))).await;
    system.destroy("shop").await;
    let new = system.converge(&stack("shop", json!({}))).await;
    assert_ne!(new.uid(), old.uid());
    assert_eq!(new.generation(), 1);
    assert_eq!(system.azure.log().await.writes_to(GROUP), ["PUT", "DELETE", "PUT"]);
    system.finish().await;
}
