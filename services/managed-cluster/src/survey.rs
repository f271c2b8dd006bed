//! A group's clusters as a manifest would declare them. What Azure fills in is left to Azure.

use lazuli_api::{ArmId, aks};
use lazuli_arm::{Arm, Target};
use lazuli_async_op::{
    Failure, Sighting, ids_of, is_stopped,
    survey::{entries, list_in, unless},
};
use serde_json::{Map, Value, json};

const AZURES: &str = "kubernetes.azure.com";

pub(crate) async fn survey(arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
    let (clusters, mut found) =
        (list_in(arm, group, "Microsoft.ContainerService/managedClusters").await?, Vec::new());
    for (live, id) in clusters.iter().zip(ids_of(&clusters)?) {
        if is_stopped(live) {
            found.push(Sighting::unmanageable(live, "it is stopped, and so cannot take an owner mark"));
            continue;
        }
        found.push(Sighting::of(live, cluster(live)));
        let pools = arm.list(Target::Below(&id, "agentPools")).await?;
        found.extend(pools.iter().map(|it| Sighting::of(it, pool(&it["properties"], &live["properties"]))));
    }
    Ok(found)
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter)
}

fn cluster(cluster: &Value) -> Value {
    let properties = &cluster["properties"];
    let (access, entra, network) =
        (&properties["apiServerAccessProfile"], &properties["aadProfile"], &properties["networkProfile"]);
    let addons = members(&properties["addonProfiles"]).filter(|(_, addon)| addon["enabled"] == true);
    let autoscaler = aks::AUTOSCALER
        .iter()
        .map(|(name, default)| (*name, unless(&properties["autoScalerProfile"][name], *default)));
    json!({
        "kubernetesVersion": properties["kubernetesVersion"],
        "tier": unless(&cluster["sku"]["tier"], "Free"),
        "dnsPrefix": properties["dnsPrefix"],
        "userAssignedIdentity": members(&cluster["identity"]["userAssignedIdentities"]).next().map(|(id, _)| id),
        "private": unless(&access["enablePrivateCluster"], false),
        "privateDnsZone": unless(&access["privateDNSZone"], "system"),
        "authorizedIpRanges": access["authorizedIPRanges"],
        "entraId": (entra["managed"] == true).then(|| json!({
            "adminGroupObjectIds": entra["adminGroupObjectIDs"],
            "azureRbac": entra["enableAzureRBAC"] == true,
        })),
        "disableLocalAccounts": unless(&properties["disableLocalAccounts"], false),
        "addons": addons.map(|(name, _)| (name, json!({"enabled": true}))).collect::<Value>(),
        "autoScalerProfile": autoscaler.collect::<Value>(),
        "upgradeChannel": unless(&properties["autoUpgradeProfile"]["upgradeChannel"], "none"),
        "oidcIssuer": unless(&properties["oidcIssuerProfile"]["enabled"], false),
        "workloadIdentity": unless(&properties["securityProfile"]["workloadIdentity"]["enabled"], false),
        "networkProfile": {
            "networkPlugin": network["networkPlugin"],
            "networkPluginMode": network["networkPluginMode"],
            "networkPolicy": unless(&network["networkPolicy"], "none"),
            "networkDataplane": unless(&network["networkDataplane"], "azure"),
            "podCidr": network["podCidr"],
            "serviceCidr": network["serviceCidr"],
            "outboundType": unless(&network["outboundType"], "loadBalancer"),
        },
    })
}

fn pool(pool: &Value, cluster: &Value) -> Value {
    let is_scaled = pool["enableAutoScaling"] == true;
    let labels = members(&pool["nodeLabels"]).filter(|(key, _)| !key.starts_with(AZURES));
    let taints = entries(&pool["nodeTaints"])
        .iter()
        .filter(|taint| taint.as_str().is_some_and(|it| !it.starts_with(AZURES)));
    json!({
        "mode": pool["mode"],
        "vmSize": pool["vmSize"],
        "count": (!is_scaled).then_some(&pool["count"]),
        "autoScaling": is_scaled.then(|| json!({"minCount": pool["minCount"], "maxCount": pool["maxCount"]})),
        "subnet": pool["vnetSubnetID"],
        // Unpinned, a pool that lags would be upgraded.
        "kubernetesVersion": unless(&pool["orchestratorVersion"], cluster["kubernetesVersion"].clone()),
        "osType": unless(&pool["osType"], "Linux"),
        "scaleSetPriority": unless(&pool["scaleSetPriority"], "Regular"),
        "availabilityZones": pool["availabilityZones"],
        "nodeLabels": labels.map(|(key, value)| (key, value.clone())).collect::<Value>(),
        "nodeTaints": taints.cloned().collect::<Value>(),
    })
}
