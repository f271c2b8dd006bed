//! A NIC's body and outputs.

use azure_mgmt_network::package_2024_03::models::{
    IpAllocationMethod, NetworkInterface, NetworkInterfaceDnsSettings, NetworkInterfaceIpConfiguration,
    NetworkInterfaceIpConfigurationPropertiesFormat, NetworkInterfacePropertiesFormat, Resource, SubResource,
    Subnet,
};
use lazuli_api::{output, v1};
use lazuli_async_op::{Compare, Declaration, Description, Failure, Field, Found, Item, Removal};
use serde::Deserialize;
use serde_json::{Value, json};

/// The name of the primary IP configuration of a NIC that Lazuli creates.
const PRIMARY: &str = "pipConfig";

const FIELDS: &[Field] = &[
    Field::LOCATION,
    Field::new("subnet", "properties/ipConfigurations/[name]/properties/subnet/id", Compare::Loose),
    Field::new(
        "privateIpAddress",
        "properties/ipConfigurations/[name]/properties/privateIPAddress",
        Compare::Loose,
    ),
    Field::new(
        "privateIpAddress",
        "properties/ipConfigurations/[name]/properties/privateIPAllocationMethod",
        Compare::Loose,
    )
    .removed(Removal::Reset("\"Dynamic\"")),
    Field::new("dnsServers", "properties/dnsSettings/dnsServers", Compare::Loose)
        .removed(Removal::Reset("[]")),
    Field::new("enableIpForwarding", "properties/enableIPForwarding", Compare::Exact)
        .removed(Removal::Reset("false")),
    Field::new("acceleratedNetworking", "properties/enableAcceleratedNetworking", Compare::Exact)
        .removed(Removal::Reset("false")),
];

pub(crate) fn declare(
    item: &Item,
    found: &Found,
    nic: &v1::NetworkInterface,
    accelerated: Option<bool>,
) -> Result<Declaration, Failure> {
    let given = |text: &str| Some(text.to_owned()).filter(|text| !text.is_empty());
    let address = given(&nic.private_ip_address);
    let method = match (&address, &found.resource) {
        (Some(_), _) => Some(IpAllocationMethod::Static),
        (None, None) => Some(IpAllocationMethod::Dynamic),
        (None, Some(_)) => None,
    };
    let subnet = |id| Subnet { sub_resource: SubResource { id: Some(id) }, ..Subnet::default() };
    // An adopted NIC keeps the name that its primary configuration has.
    let name = found.resource.as_ref().and_then(|live| primary(live)?["name"].as_str()).unwrap_or(PRIMARY);
    let configuration = NetworkInterfaceIpConfiguration {
        name: Some(name.to_owned()),
        properties: Some(NetworkInterfaceIpConfigurationPropertiesFormat {
            primary: Some(true),
            subnet: given(&nic.subnet).map(subnet),
            private_ip_address: address,
            private_ip_allocation_method: method,
            ..Default::default()
        }),
        ..Default::default()
    };
    let model = NetworkInterface {
        resource: Resource { location: item.location(), ..Resource::default() },
        properties: Some(NetworkInterfacePropertiesFormat {
            ip_configurations: vec![configuration],
            dns_settings: Some(NetworkInterfaceDnsSettings {
                dns_servers: nic.dns_servers.clone(),
                ..Default::default()
            }),
            enable_ip_forwarding: nic.enable_ip_forwarding,
            enable_accelerated_networking: accelerated,
            ..Default::default()
        }),
        ..Default::default()
    };
    let body = serde_json::to_value(model).map_err(Failure::malformed)?;
    Ok(Declaration::new(item, found, body, FIELDS).amended(drop_addresses_of_other_subnets))
}

/// A dynamic address cannot move to another subnet; Azure picks a new one if none is sent.
fn drop_addresses_of_other_subnets(live: &Value, body: &mut Value) {
    let before = configurations(live);
    let after = body.pointer_mut("/properties/ipConfigurations").and_then(Value::as_array_mut);
    for configuration in after.into_iter().flatten() {
        let old = before.iter().find(|old| old["name"] == configuration["name"]);
        let has_moved =
            old.is_some_and(|old| old["properties"]["subnet"] != configuration["properties"]["subnet"]);
        let is_dynamic = configuration["properties"]["privateIPAllocationMethod"] != "Static";
        if has_moved
            && is_dynamic
            && let Some(properties) = configuration["properties"].as_object_mut()
        {
            properties.shift_remove("privateIPAddress");
        }
    }
}

fn configurations(nic: &Value) -> &[Value] {
    nic["properties"]["ipConfigurations"].as_array().map_or(&[], Vec::as_slice)
}

fn primary(nic: &Value) -> Option<&Value> {
    let all = configurations(nic);
    all.iter().find(|configuration| configuration["properties"]["primary"] == true).or(all.first())
}

pub(crate) fn describe(resource: &Value) -> Result<Description, Failure> {
    // Only what is read goes through the model, whose closed enums refuse values newer than itself.
    let configuration =
        primary(resource).ok_or_else(|| Failure::malformed("a NIC without an IP configuration"))?;
    let read = json!({
        "macAddress": resource["properties"]["macAddress"],
        "ipConfigurations": [{"properties": {"privateIPAddress": configuration["properties"]["privateIPAddress"]}}],
    });
    let nic = NetworkInterfacePropertiesFormat::deserialize(&read).map_err(Failure::malformed)?;
    let address =
        nic.ip_configurations.into_iter().find_map(|primary| primary.properties?.private_ip_address);
    Ok(Description::of([(output::PRIVATE_IP_ADDRESS, address), ("macAddress", nic.mac_address)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn declared(
        nic: v1::NetworkInterface,
        accelerated: Option<bool>,
        resource: Option<&Value>,
    ) -> Declaration {
        let item = Item::example("Microsoft.Network/networkInterfaces/a", None).unwrap();
        let found = Found { resource: resource.cloned(), ..Found::default() };
        declare(&item, &found, &v1::NetworkInterface { subnet: "/s".into(), ..nic }, accelerated).unwrap()
    }

    #[test]
    fn a_bare_nic_has_one_dynamic_configuration_and_leaves_the_rest_to_azure() {
        let properties =
            json!({"privateIPAllocationMethod": "Dynamic", "subnet": {"id": "/s"}, "primary": true});
        let expected =
            json!({"ipConfigurations": [{"name": "pipConfig", "properties": properties}], "dnsSettings": {}});
        assert_eq!(declared(Default::default(), None, None).body()["properties"], expected);
    }

    #[test]
    fn every_declared_field_is_in_the_body() {
        let nic = v1::NetworkInterface {
            private_ip_address: "10.0.0.9".into(),
            dns_servers: vec!["10.0.0.2".into(), "10.0.0.1".into()],
            enable_ip_forwarding: Some(true),
            ..Default::default()
        };
        let body = declared(nic, Some(false), None).body()["properties"].clone();
        let primary = &body["ipConfigurations"][0]["properties"];
        assert_eq!(
            [&primary["privateIPAddress"], &primary["privateIPAllocationMethod"]],
            ["10.0.0.9", "Static"]
        );
        assert_eq!(body["dnsSettings"]["dnsServers"], json!(["10.0.0.2", "10.0.0.1"]));
        assert_eq!([&body["enableIPForwarding"], &body["enableAcceleratedNetworking"]], [true, false]);
    }

    #[test]
    fn a_move_keeps_the_configurations_name_and_drops_its_dynamic_address() {
        let old = json!({"privateIPAllocationMethod": "Dynamic", "privateIPAddress": "10.9.0.4", "subnet": {"id": "/old"}});
        let live = json!({"properties": {"ipConfigurations": [{"name": "theirs", "properties": old}]}});
        let moved = json!({"privateIPAllocationMethod": "Dynamic", "subnet": {"id": "/s"}});
        let body = declared(Default::default(), None, Some(&live)).merged(&live, &[]);
        assert_eq!(body["properties"]["ipConfigurations"], json!([{"name": "theirs", "properties": moved}]));
    }

    #[test]
    fn a_body_that_is_not_a_nic_is_an_error() {
        assert_eq!(describe(&json!({"properties": {}})).unwrap_err().error.code, "MalformedResponse");
    }
}
