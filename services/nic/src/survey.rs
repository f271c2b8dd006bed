//! A group's network interfaces as a manifest would declare them.

use lazuli_api::{ArmId, PRIMARY_IP_CONFIGURATION};
use lazuli_arm::Arm;
use lazuli_async_op::{
    Failure, Sighting,
    survey::{each, entries, list_in, unless},
};
use serde_json::{Value, json};

use crate::interface::primary;

pub(crate) async fn survey(arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
    Ok(list_in(arm, group, "Microsoft.Network/networkInterfaces").await?.iter().map(interface).collect())
}

fn interface(nic: &Value) -> Sighting {
    let (properties, first) = (&nic["properties"], primary(nic).unwrap_or(&Value::Null));
    if !properties["privateEndpoint"].is_null() || !properties["privateLinkService"].is_null() {
        return Sighting::unmanageable(nic, "Azure keeps it for a private link");
    }
    let others = || entries(&properties["ipConfigurations"]).iter().filter(|other| *other != first);
    if others().any(|other| other["name"] == PRIMARY_IP_CONFIGURATION) {
        return Sighting::unmanageable(
            nic,
            "Lazuli would make its configuration `pipConfig` the primary one",
        );
    }
    let other = |configuration: &Value| {
        let mut fields = addresses(&configuration["properties"]);
        fields["name"] = configuration["name"].clone();
        fields["ipVersion"] = unless(&configuration["properties"]["privateIPAddressVersion"], "IPv4");
        fields
    };
    let mut fields = addresses(&first["properties"]);
    fields["subnet"] = first["properties"]["subnet"]["id"].clone();
    fields["ipConfigurations"] = others().map(other).collect();
    fields["dnsServers"] = properties["dnsSettings"]["dnsServers"].clone();
    fields["networkSecurityGroup"] = properties["networkSecurityGroup"]["id"].clone();
    fields["enableIpForwarding"] = unless(&properties["enableIPForwarding"], false);
    fields["acceleratedNetworking"] = unless(&properties["enableAcceleratedNetworking"], false);
    fields["extendedLocation"] = json!({"name": nic["extendedLocation"]["name"]});
    Sighting::of(nic, fields)
}

fn addresses(properties: &Value) -> Value {
    json!({
        "privateIpAddress": (properties["privateIPAllocationMethod"] == "Static").then_some(&properties["privateIPAddress"]),
        "publicIpAddress": properties["publicIPAddress"]["id"],
        "loadBalancerBackendPools": each(&properties["loadBalancerBackendAddressPools"], "/id"),
        "loadBalancerNatRules": each(&properties["loadBalancerInboundNatRules"], "/id"),
    })
}
