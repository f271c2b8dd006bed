use lazuli_api::v1::{AgentPool, AutoScaling, ManagedCluster, inputs::Spec};
use lazuli_async_op::{DesiredItem, Found, Handler};
use serde_json::{Value, json};

use crate::{
    agent_pool::{self as pool, Pools},
    managed_cluster::{self as cluster, Clusters},
};

const CLUSTER: &str = "Microsoft.ContainerService/managedClusters/my_shop";
const SCALING: Option<AutoScaling> = Some(AutoScaling { min_count: Some(2), max_count: Some(9) });

fn pool_item(name: &str, pool: &AgentPool) -> DesiredItem {
    let mut item = DesiredItem::example(
        &format!("{CLUSTER}/agentPools/{name}"),
        Some(Spec::AgentPool(Box::new(pool.clone()))),
    )
    .unwrap();
    item.inputs.cluster_version = "1.33".into();
    item
}

fn found(properties: &Value) -> (Found, Value) {
    let resource = json!({"properties": properties});
    (Found { resource: Some(resource.clone()), ..Found::default() }, resource)
}

/// The `properties` that an update would send, without the owner mark.
fn pool_update(pool: AgentPool, live: &Value) -> Value {
    let (found, resource) = found(live);
    let mut body = pool::declare(&pool_item("p", &pool), &found, &pool).merged(&resource, &[]);
    Pools::default().correct(&mut body);
    body["properties"].as_object_mut().unwrap().shift_remove("tags");
    body["properties"].take()
}

#[test]
fn a_cluster_is_created_with_its_pools_and_after_a_refusal_with_the_first_alone() {
    let system =
        AgentPool { mode: "System".into(), count: Some(2), subnet: "/s".into(), ..Default::default() };
    let work = pool_item("work", &AgentPool { auto_scaling: SCALING, ..Default::default() });
    let mut item = DesiredItem::example(CLUSTER, None).unwrap();
    item.inputs.children = vec![pool_item("system", &system).inputs, work.inputs.clone()];
    let declared = ManagedCluster { name: "my_shop".into(), ..Default::default() };
    let create =
        |is_retry| cluster::declare(&item, &Found { is_retry, ..Found::default() }, &declared).body().clone();

    let body = create(false);
    assert_eq!([&body["properties"]["dnsPrefix"], &body["identity"]["type"]], ["my-shop", "SystemAssigned"]);
    assert_eq!(body["properties"]["agentPoolProfiles"][0]["count"], 2);
    let expected = json!({
        "name": "work", "mode": "User", "type": "VirtualMachineScaleSets", "orchestratorVersion": "1.33",
        "enableAutoScaling": true, "minCount": 2, "maxCount": 9, "count": 2, "vnetSubnetID": "/s",
        "tags": {"lazuli_owner": work.owner().mark(&work.id)},
    });
    assert_eq!(body["properties"]["agentPoolProfiles"][1], expected);
    assert_eq!(create(true)["properties"]["agentPoolProfiles"].as_array().unwrap().len(), 1);
}

#[test]
fn a_version_is_a_floor() {
    let cases = [
        ("1.22.99", "1.22.0", "1.22.0", "1.22.99"),
        ("1.33", "1.33", "1.33.5", "1.33"),
        ("1.25.9", "1.26.6", "1.26.6", "1.26.6"),
        ("1.25.9", "1.25.9", "1.26.6", "1.26.6"),
    ];
    for (declared, wanted, running, sent) in cases {
        let (found, resource) =
            found(&json!({"kubernetesVersion": wanted, "currentKubernetesVersion": running}));
        let declared = ManagedCluster { kubernetes_version: declared.into(), ..Default::default() };
        let item = DesiredItem::example(CLUSTER, None).unwrap();
        let mut body = cluster::declare(&item, &found, &declared).merged(&resource, &[]);
        Clusters.correct(&mut body);
        assert_eq!(body["properties"]["kubernetesVersion"], sent);
    }
}

#[test]
fn the_autoscaler_owns_the_count_and_azures_labels_stay() {
    let live = json!({
        "count": 7, "mode": "User", "enableAutoScaling": true, "minCount": 2, "maxCount": 9,
        "orchestratorVersion": "1.33", "nodeLabels": {"kubernetes.azure.com/x": "y"},
    });
    assert_eq!(
        pool_update(AgentPool { count: Some(3), auto_scaling: SCALING, ..Default::default() }, &live),
        live
    );

    let narrower = Some(AutoScaling { min_count: Some(1), max_count: Some(4) });
    let sent =
        pool_update(AgentPool { mode: "System".into(), auto_scaling: narrower, ..Default::default() }, &live);
    assert_eq!([&sent["count"], &sent["minCount"], &sent["maxCount"]], [4, 1, 4]);
    assert_eq!((&sent["mode"], &sent["nodeLabels"]), (&json!("System"), &live["nodeLabels"]));
    assert_eq!(pool::describe(&found(&live).1).outputs["count"], "7");
}

#[test]
fn a_pool_scales_to_zero_and_may_pin_its_version() {
    let pool = AgentPool { count: Some(0), kubernetes_version: "1.32".into(), ..Default::default() };
    let sent = pool_update(pool, &json!({"count": 3, "orchestratorVersion": "1.32"}));
    assert_eq!(sent, json!({"count": 0, "orchestratorVersion": "1.32"}));
}

#[test]
fn the_endpoint_is_private_only_where_the_public_name_is_off() {
    for (is_private, has_public_name, host) in
        [(false, false, "public"), (true, true, "public"), (true, false, "private")]
    {
        let access =
            json!({"enablePrivateCluster": is_private, "enablePrivateClusterPublicFQDN": has_public_name});
        let (_, resource) =
            found(&json!({"fqdn": "public", "privateFQDN": "private", "apiServerAccessProfile": access}));
        assert_eq!(cluster::describe(&resource).outputs["controlPlaneEndpoint"], format!("{host}:443"));
    }
}
