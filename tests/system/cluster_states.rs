//! Clusters that are stopped, busy or failed, and changes that must come in order.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const PATH: &str = "managedClusters/shop";

fn with_pools(pools: &[(&str, &str)], count: u8) -> Value {
    let mut manifest = with_cluster();
    let pool = |(name, mode): &(&str, &str)| json!({"name": name, "mode": mode, "vmSize": "Standard_D4s_v5", "count": count});
    cluster_in(&mut manifest)["agentPools"] = pools.iter().map(pool).collect();
    manifest
}

async fn start() -> System {
    System::with(&[COORDINATOR, NETWORK, CLUSTER]).await
}

#[tokio::test]
async fn a_change_to_a_stopped_cluster_waits_until_it_runs_whoever_stopped_it() {
    let system = start().await;
    let (azure, id) = (&system.azure, cluster());
    let mut manifest = with_cluster();
    cluster_in(&mut manifest)["powerState"] = json!("Stopped");
    assert_eq!(system.converge(&manifest).await.output(PATH, "powerState"), "Stopped");
    system.assert_settled("shop").await;

    cluster_in(&mut manifest)["tier"] = json!("Standard");
    system.apply(&manifest).await;
    let stack = system.until_reason("shop", PATH, "Stopped").await;
    assert!(text(&stack.item(PATH)["message"]).contains("tier"), "{stack:?}");
    assert!(azure.log().await.writes().is_empty());
    cluster_in(&mut manifest)["powerState"] = json!("Running");
    assert_eq!(system.converge(&manifest).await.output(PATH, "powerState"), "Running");
    assert_eq!(azure.get(&id).await["sku"]["tier"], "Standard");

    unset(cluster_in(&mut manifest), &["powerState"]);
    system.converge(&manifest).await;
    azure.edit(&id, json!({"powerState": {"code": "Stopped"}})).await;
    azure.clear_log().await;
    cluster_in(&mut manifest)["tier"] = json!("Free");
    system.apply(&manifest).await;
    let stack = system.until_reason("shop", PATH, "Stopped").await;
    assert_eq!(stack.condition("ManagedClusterRunning")["reason"], "Stopped");
    assert!(
        azure
            .log()
            .await
            .requests()
            .all(|request| !request.path.ends_with("/start") && request.method != "PUT")
    );
    azure.edit(&id, json!({"powerState": {"code": "Running"}})).await;
    system.ready("shop").await;
    assert_eq!(azure.get(&id).await["sku"]["tier"], "Free");
    system.finish().await;
}

#[tokio::test]
async fn swapping_the_system_pool_never_leaves_the_cluster_without_one() {
    let system = start().await;
    let azure = &system.azure;
    system.converge(&with_pools(&[("old", "System"), ("work", "User")], 1)).await;
    let replaced = with_pools(&[("new", "System"), ("work", "User")], 1);
    system.apply_destroying(&replaced, &["managedClusters/shop/agentPools/old"]).await;
    system.ready("shop").await;
    azure.log().await.assert_order(("PUT", &pool("new")), ("DELETE", &pool("old")));

    azure.clear_log().await;
    system.converge(&with_pools(&[("new", "User"), ("work", "System")], 1)).await;
    azure.log().await.assert_order(("PUT", &pool("work")), ("PUT", &pool("new")));
    let pools = json!([{"name": "new", "mode": "User"}, {"name": "work", "mode": "System"}]);
    azure.assert_has(&cluster(), json!({"agentPoolProfiles": pools})).await;
    system.finish().await;
}

#[tokio::test]
async fn a_busy_cluster_is_only_read_and_its_pools_then_change_one_at_a_time_though_one_is_canceled() {
    let system = start().await;
    let azure = &system.azure;
    let pools = [("a", "System"), ("b", "User"), ("c", "User")];
    system.converge(&with_pools(&pools, 1)).await;
    azure.edit(&cluster(), json!({"provisioningState": "Upgrading"})).await;
    azure.clear_log().await;

    system.apply(&with_pools(&pools, 2)).await;
    let is_busy = |stack: &Stack| stack.condition("Ready")["reason"] == "Busy";
    assert!(!system.until("shop", "Busy", is_busy).await.is("Stalled"));
    assert!(azure.log().await.writes().is_empty());

    azure
        .fault(json!({"method": "PUT", "name": "b", "count": 1, "effect": {"kind": "cancelOperation"}}))
        .await;
    azure.edit(&cluster(), json!({"provisioningState": "Succeeded"})).await;
    system.ready("shop").await;
    for (name, _) in pools {
        azure.assert_has(&pool(name), json!({"count": 2, "provisioningState": "Succeeded"})).await;
    }
    system.finish().await;
}

#[tokio::test]
async fn a_private_cluster_goes_before_its_zone_and_a_record_that_it_leaves_is_named_and_kept() {
    const NAME: &str = "privatelink.westeurope.azmk8s.io";
    let system = System::start().await;
    let azure = &system.azure;
    let zone = zone().replace("shop.internal", NAME);
    let (link, leftover) = (format!("{zone}/virtualNetworkLinks/main"), format!("{zone}/A/shop-api"));
    let mut manifest = with_cluster();
    let identity = format!("{GROUP}/providers/Microsoft.ManagedIdentity/userAssignedIdentities/aks");
    set(
        cluster_in(&mut manifest),
        json!({"private": true, "privateDnsZone": NAME, "userAssignedIdentity": identity}),
    );
    cluster_in(&mut manifest)["agentPools"][0]["subnet"] = json!("main/nodes");
    let links = json!([{"name": "main", "virtualNetwork": "main", "resolutionPolicy": "NxDomainRedirect"}]);
    set(
        &mut manifest["spec"],
        json!({"virtualNetworks": networks(), "privateDnsZones": [{"name": NAME, "links": links}]}),
    );
    system.converge(&manifest).await;
    azure.assert_has(&link, json!({"resolutionPolicy": "NxDomainRedirect"})).await;
    azure
        .put(&leftover, json!({"properties": {"ttl": 300, "aRecords": [{"ipv4Address": "10.20.0.4"}]}}))
        .await;

    let last = system.destroy("shop").await;
    assert!(last["left"].to_string().contains("A/shop-api"), "{last}");
    let log = azure.log().await;
    for needed in [link, vnet("main")] {
        log.assert_order(("DELETE", &cluster()), ("DELETE", &needed));
    }
    system.converge(&manifest).await;
    assert!(azure.log().await.writes_to(&leftover).is_empty());
    system.finish().await;
}
