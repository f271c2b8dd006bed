use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::harness::*;
use crate::model::json::Json;

fn with_cluster(version: &str) -> Client {
    let mut client = Client::with_subnet();
    client.seed(CLUSTER, cluster(version));
    client
}

fn properties(properties: Value) -> Value {
    json!({"location": "westeurope", "properties": properties})
}

#[test]
fn an_empty_node_group_gets_the_default() {
    let mut body = cluster("1.33");
    body["properties"]["nodeResourceGroup"] = json!("");
    let accepted = Client::with_subnet().put(CLUSTER, body);
    assert!(accepted.properties()["nodeResourceGroup"].text().starts_with("MC_"));
}

#[test]
fn a_cluster_is_created_with_its_pools_under_free_text_statuses() {
    let mut client = Client::with_subnet();
    let accepted = client.put(CLUSTER, cluster("1.33"));
    assert_eq!((accepted.state(), accepted.header("retry-after")), ((201, "Creating"), None));
    assert!(accepted.body()["id"].text().contains("/resourcegroups/Shop-RG/"));
    assert_eq!(accepted.properties()["kubernetesVersion"], "1.33");
    assert_eq!(accepted.properties()["currentKubernetesVersion"], "1.33.5");
    client.wait(200);
    assert_eq!(client.poll(&accepted).body()["status"], "CreatingAgentPools: 0/1 nodes completed");
    assert_eq!(client.put(POOL, json!({})).bare_error(), (409, "OperationNotAllowed"));
    assert_eq!(client.finish(&accepted).body()["status"], "Succeeded");

    let pages = client.pages(&format!("{CLUSTER}/agentPools"));
    assert_eq!(pages.iter().map(Vec::len).collect::<Vec<_>>(), [1, 0]);
    let pool = &pages[0][0]["properties"];
    assert_eq!((pool["provisioningState"].text(), pool["mode"].text()), ("Succeeded", "System"));
    assert_eq!(pool["tags"], json!({"owner": "us"}));
    assert_eq!(client.delete(SUBNET).error(), (400, "InUseSubnetCannotBeDeleted"));

    let deleting = client.delete(CLUSTER);
    client.finish(&deleting);
    assert_eq!(client.delete(POOL).error(), (404, "ResourceNotFound"));
    assert_eq!(client.delete(SUBNET).status, 202);
}

#[test]
fn a_cluster_that_could_not_run_is_refused() {
    let mut client = Client::with_subnet();
    let pool = |pool| json!({"properties": {"agentPoolProfiles": [with(json!({"name": "a", "mode": "System"}), pool)]}});
    for (patch, code) in [
        (json!({"properties": {"agentPoolProfiles": null}}), "MustDefineAtLeastOneSystemPool"),
        (json!({"properties": {"kubernetesVersion": "1.12"}}), "K8sVersionNotSupported"),
        (json!({"properties": {"dnsPrefix": null}}), "InvalidParameter"),
        (json!({"identity": null}), "InvalidParameter"),
        (pool(json!({"vmSize": "Standard_Nope"})), "VMSizeNotSupported"),
        (pool(json!({"vnetSubnetID": format!("{SUBNET}2")})), "SubnetNotFound"),
        (pool(json!({"name": "Capital"})), "InvalidParameter"),
        (pool(json!({"count": 0})), "InvalidParameter"),
    ] {
        assert_eq!(client.put(CLUSTER, with(cluster("1.33"), patch)).bare_error(), (400, code));
    }
}

#[test]
fn a_cluster_put_keeps_what_it_omits_and_cannot_add_a_pool() {
    let mut client = with_cluster("1.33");
    let before = client.get(CLUSTER);
    assert_eq!(client.put_and_finish(CLUSTER, properties(json!({}))).body(), before.body());
    assert_eq!(client.put_and_finish(CLUSTER, before.body().clone()).body(), before.body());
    assert_eq!(client.breaches(), ["needlessWrite", "needlessWrite"]);
    let added = properties(json!({"agentPoolProfiles": [{"name": "work"}]}));
    assert_eq!(client.put(CLUSTER, added).bare_error(), (400, "BadRequest"));
    let renamed = properties(json!({"dnsPrefix": "other"}));
    assert_eq!(client.put(CLUSTER, renamed).bare_error(), (400, "PropertyChangeNotAllowed"));
}

#[test]
fn versions_rise_one_minor_at_a_time_with_the_control_plane_first() {
    let mut client = with_cluster("1.32.3");
    let system = format!("{CLUSTER}/agentPools/system");
    let control_plane = |version| properties(json!({"kubernetesVersion": version}));
    let pool = |version| properties(json!({"orchestratorVersion": version}));
    let same_minor = client.put_and_finish(CLUSTER, control_plane("1.32"));
    assert_eq!(same_minor.properties()["currentKubernetesVersion"], "1.32.3");
    assert_eq!(client.put(CLUSTER, control_plane("1.31")).status, 400);
    assert_eq!(client.put(CLUSTER, control_plane("1.34")).status, 400);
    assert_eq!(client.put(&system, pool("1.33")).bare_error(), (400, "NodePoolMcVersionIncompatible"));

    assert_eq!(client.put(CLUSTER, control_plane("1.33")).state(), (200, "Upgrading"));
    client.wait(130);
    assert_eq!(client.get(&system).properties()["currentOrchestratorVersion"], "1.32.3");
    assert_eq!(
        client.put_and_finish(&system, pool("1.33")).properties()["currentOrchestratorVersion"],
        "1.33.5"
    );
    assert_eq!(client.put(&system, pool("1.32")).status, 400);

    client.tamper(CLUSTER, json!({"properties": {"kubernetesVersion": "1.34"}}));
    assert_eq!(client.get(CLUSTER).properties()["currentKubernetesVersion"], "1.34.2");
}

#[test]
fn a_pool_locks_its_cluster_and_succeeds_with_a_stray_error() {
    let mut client = with_cluster("1.33");
    assert_eq!(client.get(POOL).bare_error(), (404, "NotFound"));
    let accepted = client.put(POOL, properties(json!({"availabilityZones": ["3", "1"], "nodeLabels": {}})));
    assert_eq!(accepted.state(), (201, "Creating"));
    assert_eq!(accepted.properties()["availabilityZones"], json!(["1", "3"]));
    assert_eq!(accepted.properties()["nodeLabels"], Value::Null);
    assert_eq!(client.delete(CLUSTER).bare_error(), (409, "OperationNotAllowed"));
    let ended = client.finish(&accepted);
    assert_eq!((ended.body()["status"].text(), ended.error().1), ("Succeeded", "NotLatestOperation"));

    let resized = properties(json!({"vmSize": "Standard_B2s"}));
    assert_eq!(client.put(POOL, resized).bare_error(), (400, "PropertyChangeNotAllowed"));
    assert_eq!(client.delete(&format!("{CLUSTER}/agentPools/system")).status, 400);
    assert_eq!(client.put(POOL, properties(json!({"count": 4}))).state(), (200, "Scaling"));
}

#[test]
fn autoscaling_bounds_come_and_go_with_the_switch() {
    let mut client = with_cluster("1.33");
    let scaled = properties(json!({"enableAutoScaling": true, "minCount": 2, "maxCount": 9}));
    assert_eq!(client.put_and_finish(POOL, scaled.clone()).properties()["count"], 2);
    let off = json!({"properties": {"enableAutoScaling": false}});
    assert_eq!(client.put(POOL, with(scaled, off.clone())).bare_error(), (400, "InvalidParameter"));
    assert_eq!(client.put_and_finish(POOL, off).properties()["minCount"], Value::Null);
}

#[test]
fn a_second_put_repairs_a_failed_cluster_and_its_pools() {
    let mut client = Client::with_subnet();
    client.control(
        "POST",
        "faults",
        json!({"count": 1, "effect": {"kind": "failOperation", "code": "Quota"}}),
    );
    let accepted = client.put(CLUSTER, cluster("1.33"));
    assert_eq!(client.finish(&accepted).error(), (200, "Quota"));
    assert_eq!(client.get(CLUSTER).state(), (200, "Failed"));
    let repaired = client.put_and_finish(CLUSTER, properties(json!({})));
    assert_eq!(repaired.properties()["agentPoolProfiles"][0]["provisioningState"], "Succeeded");
    assert!(client.breaches().is_empty());
}

#[test]
fn only_preview_versions_show_the_etag() {
    let mut client = with_cluster("1.33");
    assert_eq!(client.get(CLUSTER).body()["eTag"], Value::Null);
    let preview = client.get(&format!("{CLUSTER}?api-version=2025-10-02-preview"));
    assert_eq!(client.put_if(CLUSTER, ("if-match", "stale"), cluster("1.34")).status, 412);
    assert_eq!(
        client.put_if(CLUSTER, ("if-match", preview.body()["eTag"].text()), cluster("1.34")).status,
        200
    );
}

#[test]
fn a_kubeconfig_is_stable_until_rotated() {
    let mut client = with_cluster("1.33");
    let list = |client: &mut Client, role| {
        client.call("POST", &format!("{CLUSTER}/listCluster{role}Credential"), json!({}))
    };
    let user = list(&mut client, "User").body().clone();
    let text =
        String::from_utf8(BASE64_STANDARD.decode(user["kubeconfigs"][0]["value"].text()).unwrap()).unwrap();
    assert!(text.contains(&format!("https://{}:443", client.get(CLUSTER).properties()["fqdn"].text())));
    assert_eq!(list(&mut client, "Admin").body()["kubeconfigs"][0]["name"], "clusterAdmin");

    client.put_and_finish(
        CLUSTER,
        properties(json!({"disableLocalAccounts": true, "aadProfile": {"managed": true}})),
    );
    assert_eq!(list(&mut client, "Admin").status, 400);
    assert_eq!(list(&mut client, "User").body(), &user);
    client.control("POST", &format!("rotate-credentials{CLUSTER}"), Value::Null);
    assert_ne!(list(&mut client, "User").body(), &user);
}

#[test]
fn a_deleted_cluster_is_first_missed_by_aks_and_then_by_the_gateway() {
    let mut client = with_cluster("1.33");
    let accepted = client.delete(CLUSTER);
    client.wait(191);
    let ended = client.poll(&accepted);
    assert_eq!((ended.body()["status"].text(), ended.error().1), ("Succeeded", "NotLatestOperation"));
    assert_eq!(client.get(CLUSTER).bare_error(), (404, "NotFound"));
    client.wait(10);
    assert_eq!(client.get(CLUSTER).error(), (404, "ResourceNotFound"));
}

#[test]
fn enums_are_recased_and_lists_gain_entries_once() {
    let mut client = with_cluster("1.33");
    let proxied =
        json!({"httpProxyConfig": {"noProxy": ["shop"]}, "networkProfile": {"outboundType": "LOADBALANCER"}});
    let read = client.put_and_finish(
        CLUSTER,
        with(properties(proxied), json!({"sku": {"name": "base", "tier": "standard"}})),
    );
    assert_eq!(read.body()["sku"], json!({"name": "Base", "tier": "Standard"}));
    assert_eq!(read.properties()["networkProfile"]["outboundType"], "loadBalancer");
    assert_eq!(read.properties()["httpProxyConfig"]["noProxy"][1], "localhost");
    assert_eq!(client.put_and_finish(CLUSTER, read.body().clone()).body(), read.body());

    let spot =
        client.put_and_finish(POOL, properties(json!({"scaleSetPriority": "spot", "osSKU": "azurelinux"})));
    assert_eq!(spot.properties()["osSKU"], "AzureLinux");
    assert_eq!(
        spot.properties()["nodeTaints"],
        json!(["kubernetes.azure.com/scalesetpriority=spot:NoSchedule"])
    );
    assert_eq!(client.put_and_finish(POOL, spot.body().clone()).body(), spot.body());
}

#[test]
fn a_seeded_cluster_may_run_a_version_that_is_no_longer_offered() {
    let mut client = Client::with_subnet();
    client
        .seed(CLUSTER, with(cluster("1.27"), json!({"properties": {"currentKubernetesVersion": "1.27.9"}})));
    let read = client.put_and_finish(CLUSTER, cluster("1.27"));
    assert_eq!(read.properties()["currentKubernetesVersion"], "1.27.9");
}
