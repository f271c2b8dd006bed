//! An agent pool's body and outputs.

use lazuli_api::v1::AgentPool;
use lazuli_async_op::{Compare, Declaration, Description, Field, Found, Item, Removal, sparse};
use serde_json::{Value, json};

use crate::version::never_below_running;

const RUNNING: &str = "currentOrchestratorVersion";

const FIELDS: &[Field] = &[
    Field::new("mode", "properties/mode", Compare::Loose),
    Field::new("vmSize", "properties/vmSize", Compare::Loose).fixed(),
    Field::new("subnet", "properties/vnetSubnetID", Compare::Loose).fixed(),
    Field::new("count", "properties/count", Compare::Exact),
    Field::new("autoScaling", "properties/enableAutoScaling", Compare::Exact)
        .removed(Removal::Reset("false")),
    Field::new("autoScaling.minCount", "properties/minCount", Compare::Exact).removed(Removal::Reset("null")),
    Field::new("autoScaling.maxCount", "properties/maxCount", Compare::Exact).removed(Removal::Reset("null")),
    Field::new(
        "kubernetesVersion",
        "properties/orchestratorVersion",
        Compare::VersionFloor { running: RUNNING },
    ),
];

pub(crate) fn declare(item: &Item, found: &Found, pool: &AgentPool) -> Declaration {
    let scaling = pool.auto_scaling.unwrap_or_default();
    let is_pinned = !pool.kubernetes_version.is_empty();
    let mut properties = sparse(json!({
        "mode": pool.mode,
        "vmSize": pool.vm_size,
        "vnetSubnetID": pool.subnet,
        "count": pool.count.filter(|_| pool.auto_scaling.is_none() || found.resource.is_none()),
        "enableAutoScaling": pool.auto_scaling.map(|_| true),
        "minCount": scaling.min_count,
        "maxCount": scaling.max_count,
        "orchestratorVersion": if is_pinned { &pool.kubernetes_version } else { &item.inputs.cluster_version },
    }));
    if found.resource.is_none() {
        fill_in_for_creation(&mut properties, found.parent.as_ref().unwrap_or(&Value::Null), is_pinned);
    }
    Declaration::new(item, found, json!({"properties": properties}), FIELDS)
}

fn fill_in_for_creation(properties: &mut Value, cluster: &Value, is_pinned: bool) {
    let cluster = &cluster["properties"];
    // AKS wants all pools of a cluster in a vnet of the user's, or none.
    let mut siblings = cluster["agentPoolProfiles"].as_array().into_iter().flatten();
    let subnet = siblings.find_map(|sibling| sibling["vnetSubnetID"].as_str());
    let defaults =
        json!({"type": "VirtualMachineScaleSets", "mode": "User", "count": 1, "vnetSubnetID": subnet});
    for (name, value) in defaults.as_object().into_iter().flatten() {
        if properties[name].is_null() && !value.is_null() {
            properties[name] = value.clone();
        }
    }
    if !is_pinned && cluster["currentKubernetesVersion"].is_string() {
        properties["orchestratorVersion"] = cluster["currentKubernetesVersion"].clone();
    }
    keep_count_in_bounds(properties);
}

pub(crate) fn correct(properties: &mut Value) {
    never_below_running(properties, "orchestratorVersion", RUNNING);
    keep_count_in_bounds(properties);
}

/// AKS refuses a count outside the autoscaler's bounds.
fn keep_count_in_bounds(properties: &mut Value) {
    if let [Some(count), Some(min), Some(max)] =
        ["count", "minCount", "maxCount"].map(|name| properties[name].as_u64())
    {
        properties["count"] = count.min(max).max(min).into();
    }
}

pub(crate) fn describe(resource: &Value) -> Description {
    let properties = &resource["properties"];
    let version = properties[RUNNING].as_str().or(properties["orchestratorVersion"].as_str());
    Description::of([
        ("kubernetesVersion", version.map(str::to_owned)),
        ("count", properties["count"].as_u64().map(|count| count.to_string())),
    ])
}
