//! A cluster's body and outputs. An update echoes the pools as read: only the pool API changes them.

use lazuli_api::{
    output,
    v1::{ManagedCluster, inputs::Spec},
};
use lazuli_async_op::{Compare, Declaration, Description, Field, Found, Item, sparse};
use serde_json::{Value, json};

use crate::{pool, version::never_below_running};

const RUNNING: &str = "currentKubernetesVersion";
const MAX_DNS_PREFIX: usize = 54;

const FIELDS: &[Field] = &[
    Field::LOCATION,
    Field::new(
        "kubernetesVersion",
        "properties/kubernetesVersion",
        Compare::VersionFloor { running: RUNNING },
    ),
];

pub(crate) fn declare(item: &Item, found: &Found, cluster: &ManagedCluster) -> Declaration {
    let mut body = sparse(json!({
        "location": item.location(),
        "identity": {"type": "SystemAssigned"},
        "properties": {
            "kubernetesVersion": cluster.kubernetes_version,
            "dnsPrefix": dns_prefix(&cluster.name),
            "enableRBAC": true,
        },
    }));
    if found.resource.is_none() {
        body["properties"]["agentPoolProfiles"] = founding_pools(item, found.is_retry).into();
    }
    Declaration::new(item, found, body, FIELDS)
}

pub(crate) fn correct(properties: &mut Value) {
    never_below_running(properties, "kubernetesVersion", RUNNING);
    let pools = properties.get_mut("agentPoolProfiles").and_then(Value::as_array_mut);
    pools.into_iter().flatten().for_each(pool::correct);
}

/// A name may have underscores and be longer than a prefix may.
fn dns_prefix(name: &str) -> String {
    let prefix: String = name.chars().take(MAX_DNS_PREFIX).map(|c| if c == '_' { '-' } else { c }).collect();
    prefix.trim_end_matches('-').to_owned()
}

/// After a refusal only the System pool comes along, so that one bad pool fails alone.
fn founding_pools(cluster: &Item, is_retry: bool) -> Vec<Value> {
    let mut profiles: Vec<Value> = Vec::new();
    for item in cluster.children().take(if is_retry { 1 } else { usize::MAX }) {
        let Some(Spec::AgentPool(declared)) = &item.inputs.spec else { continue };
        let so_far = Found {
            parent: Some(json!({"properties": {"agentPoolProfiles": profiles}})),
            ..Found::default()
        };
        let mut profile = pool::declare(&item, &so_far, declared).body()["properties"].clone();
        profile["name"] = item.id.name().into();
        profiles.push(profile);
    }
    profiles
}

pub(crate) fn describe(resource: &Value) -> Description {
    let properties = &resource["properties"];
    let text = |name: &str| properties[name].as_str().filter(|text| !text.is_empty()).map(str::to_owned);
    let access = &properties["apiServerAccessProfile"];
    let is_private =
        access["enablePrivateCluster"] == true && access["enablePrivateClusterPublicFQDN"] != true;
    let host = text("privateFQDN").filter(|_| is_private).or(text("fqdn")).or(text("privateFQDN"));
    Description::of([
        (output::CONTROL_PLANE_ENDPOINT, host.map(|host| format!("{host}:443"))),
        ("kubernetesVersion", text(RUNNING).or(text("kubernetesVersion"))),
    ])
}
