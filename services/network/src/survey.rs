//! A group's networks as a manifest would declare them.

use lazuli_api::{ArmId, Kind};
use lazuli_arm::{Arm, Target};
use lazuli_async_op::{
    Failure, Sighting,
    survey::{each, entries, list_in, unless},
};
use serde_json::{Value, json};

/// It also reports the group, and whatever no service manages.
pub(crate) async fn survey(arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
    let mut found = Vec::new();
    for resource in arm.list(Target::Below(group, "resources")).await? {
        let id = resource["id"].as_str().and_then(|id| id.parse().ok());
        if id.is_some_and(|id| Kind::of(&id).is_none()) {
            found.push(Sighting::unmanageable(&resource, "Lazuli does not manage this type"));
        }
    }
    found.extend(arm.read(group).await?.map(|group| Sighting::of(&group, Value::Null)));
    for vnet in list_in(arm, group, "Microsoft.Network/virtualNetworks").await? {
        let properties = &vnet["properties"];
        let fields = json!({
            "addressPrefixes": properties["addressSpace"]["addressPrefixes"],
            "dnsServers": properties["dhcpOptions"]["dnsServers"],
        });
        found.push(Sighting::of(&vnet, fields));
        found.extend(
            entries(&properties["subnets"]).iter().map(|it| Sighting::of(it, subnet(&it["properties"]))),
        );
        let peerings = entries(&properties["virtualNetworkPeerings"]);
        found.extend(peerings.iter().map(|it| Sighting::of(it, peering(&it["properties"]))));
    }
    Ok(found)
}

fn subnet(properties: &Value) -> Value {
    json!({
        "addressPrefix": properties["addressPrefix"],
        "addressPrefixes": properties["addressPrefix"].is_null().then_some(&properties["addressPrefixes"]),
        "networkSecurityGroup": properties["networkSecurityGroup"]["id"],
        "routeTable": properties["routeTable"]["id"],
        "natGateway": properties["natGateway"]["id"],
        "serviceEndpoints": each(&properties["serviceEndpoints"], "/service"),
        "delegations": each(&properties["delegations"], "/properties/serviceName"),
    })
}

fn peering(properties: &Value) -> Value {
    json!({
        "remoteVirtualNetwork": properties["remoteVirtualNetwork"]["id"],
        "allowVirtualNetworkAccess": unless(&properties["allowVirtualNetworkAccess"], true),
        "allowForwardedTraffic": unless(&properties["allowForwardedTraffic"], false),
        "allowGatewayTransit": unless(&properties["allowGatewayTransit"], false),
        "useRemoteGateways": unless(&properties["useRemoteGateways"], false),
    })
}
