use serde_json::{Value, json};

use super::harness::*;
use crate::model::json::Json;

fn other(path: &str) -> String {
    format!("{GROUP}/providers/Microsoft.Network/{path}")
}

fn nic_with(configurations: &[Value]) -> Value {
    let named = configurations.iter().enumerate().map(|(number, properties)| {
        json!({"name": format!("c{number}"), "properties": with(json!({"subnet": {"id": SUBNET}}), properties.clone())})
    });
    json!({"location": "westeurope", "properties": {"ipConfigurations": named.collect::<Value>()}})
}

#[test]
fn a_nics_references_must_exist_and_go_when_omitted() {
    let mut client = Client::with_subnet();
    let (address, group) = (other("publicIPAddresses/ip"), other("networkSecurityGroups/nsg"));
    let (pool, rule) =
        (other("loadBalancers/lb/backendAddressPools/a"), other("loadBalancers/lb/inboundNatRules/b"));
    let wired = nic_with(&[json!({
        "publicIPAddress": {"id": address, "name": "ip"},
        "loadBalancerBackendAddressPools": [{"id": pool}], "loadBalancerInboundNatRules": [{"id": rule}],
    })]);
    let wired = with(wired, json!({"properties": {"networkSecurityGroup": {"id": group}}}));
    let balancer = json!({"properties": {"backendAddressPools": [{"name": "a"}]}});
    for (id, body) in [
        (&group, json!({})),
        (&other("loadBalancers/lb"), balancer),
        (&rule, json!({})),
        (&address, json!({})),
    ] {
        assert_eq!(client.put(NIC, wired.clone()).error(), (400, "InvalidResourceReference"), "{id}");
        client.seed(id, body);
    }
    let created = client.put(NIC, wired);
    assert_eq!(
        created.properties()["ipConfigurations"][0]["properties"]["publicIPAddress"],
        json!({"id": address})
    );

    let bare = client.put(NIC, nic_with(&[json!({})]));
    assert_eq!(bare.state(), (200, "Updating"));
    assert!(
        ["publicIP", "loadBalancer", "SecurityGroup"].iter().all(|it| !bare.body().to_string().contains(it))
    );
}

#[test]
fn a_nic_update_is_immediate_unless_it_moves_an_address() {
    let mut client = Client::with_subnet();
    client.put(NIC, nic(None));
    let labelled = json!({"properties": {"dnsSettings": {"internalDnsNameLabel": "gate"}}});
    let quick = client.put(NIC, with(nic(None), labelled));
    assert_eq!((quick.state(), quick.header("azure-asyncoperation")), ((200, "Succeeded"), None));
    assert!(quick.properties()["dnsSettings"]["internalFqdn"].text().starts_with("gate."));
    let slow = client.put(NIC, nic(Some("10.20.0.6")));
    assert_eq!(
        (slow.state(), client.finish(&slow).body()["status"].text()),
        ((200, "Updating"), "Succeeded")
    );
}

#[test]
fn a_nic_holds_several_addresses_of_both_families_in_one_subnet() {
    let mut client = Client::new();
    client.seed(
        VNET,
        json!({"properties": {"addressSpace": {"addressPrefixes": ["10.20.0.0/16", "fd00::/48"]}}}),
    );
    client.seed(SUBNET, json!({"properties": {"addressPrefixes": ["10.20.0.0/24", "fd00::/64"]}}));
    let (primary, six) = (json!({"primary": true}), json!({"privateIPAddressVersion": "IPv6"}));
    let fixed = |address| json!({"privateIPAllocationMethod": "Static", "privateIPAddress": address});
    let created = client.put(NIC, nic_with(&[primary.clone(), fixed("10.20.0.4"), six.clone()]));
    let configurations = created.properties()["ipConfigurations"].items().iter();
    let addresses: Vec<_> = configurations.map(|it| it["properties"]["privateIPAddress"].text()).collect();
    assert_eq!(addresses, ["10.20.0.5", "10.20.0.4", "fd00::4"]);

    let elsewhere = json!({"subnet": {"id": format!("{SUBNET}2")}});
    for (configurations, code) in [
        (vec![six.clone()], "PrimaryIpConfigurationCannotBeIPv6"),
        (vec![json!({}), json!({})], "NetworkInterfaceMustHaveOnePrimaryIpConfiguration"),
        (vec![primary.clone(), with(six, fixed("fd00::4"))], "PrivateIPAddressInUse"),
        (vec![primary, elsewhere], "IpConfigurationsOnSameNicCannotUseDifferentSubnets"),
    ] {
        assert_eq!(client.put(&format!("{NIC}2"), nic_with(&configurations)).error(), (400, code));
    }
}

#[test]
fn a_subnets_delegations_and_endpoints_are_completed_and_go_when_omitted() {
    let mut client = Client::with_subnet();
    let plain = || subnet("10.20.0.0/29");
    let routed = with(plain(), json!({"properties": {"routeTable": {"id": other("routeTables/none")}}}));
    assert_eq!(client.put(SUBNET, routed).error(), (400, "InvalidResourceReference"));
    let services = json!({"properties": {
        "delegations": [{"name": "db", "properties": {"serviceName": "Microsoft.Sql/managedInstances"}}],
        "serviceEndpoints": [{"service": "Microsoft.Storage"}],
    }});
    let read = client.put_and_finish(SUBNET, with(plain(), services));
    assert_eq!(read.properties()["delegations"][0]["id"], format!("{SUBNET}/delegations/db"));
    assert_eq!(read.properties()["serviceEndpoints"][0]["locations"], json!(["westeurope"]));
    assert_eq!(client.put(SUBNET, read.body().clone()).body(), read.body());
    assert_eq!(client.put(NIC, nic(None)).status, 400);

    let read = client.put_and_finish(SUBNET, plain());
    assert_eq!(
        (&read.properties()["delegations"], &read.properties()["serviceEndpoints"]),
        (&json!([]), &Value::Null)
    );
}

#[test]
fn a_private_endpoint_outlasts_a_put_and_keeps_its_subnet_in_use() {
    let mut client = Client::with_subnet();
    client
        .tamper(SUBNET, json!({"properties": {"privateEndpoints": [{"id": other("privateEndpoints/pe")}]}}));
    client.put_and_finish(SUBNET, subnet("10.20.0.0/29"));
    assert_eq!(client.delete(SUBNET).error(), (400, "InUseSubnetCannotBeDeleted"));
}

#[test]
fn a_peering_locks_its_vnet_and_connects_once_both_sides_exist() {
    let mut client = Client::with_subnet();
    let hub = other("virtualNetworks/hub");
    let (out, back) =
        (format!("{VNET}/virtualNetworkPeerings/out"), format!("{hub}/virtualNetworkPeerings/back"));
    let to = |id: &str| json!({"properties": {"remoteVirtualNetwork": {"id": id}}});
    assert_eq!(client.put(&out, to(&hub)).error(), (400, "InvalidResourceReference"));
    client.put(&hub, vnet());
    assert_eq!(client.put(&out, to(&hub)).error(), (400, "ReferencedResourceNotProvisioned"));
    client.wait(10);
    assert_eq!(client.put(&out, to(&hub)).error(), (400, "VnetAddressSpacesOverlap"));
    client.tamper(&hub, json!({"properties": {"addressSpace": {"addressPrefixes": ["10.30.0.0/16"]}}}));

    let accepted = client.put(&out, to(&hub));
    assert_eq!(
        (accepted.state(), accepted.properties()["peeringState"].text()),
        ((201, "Updating"), "Initiated")
    );
    assert_eq!(client.delete(SUBNET).error(), (409, "AnotherOperationInProgress"));
    client.finish(&accepted);
    client.put_and_finish(&back, to(VNET));
    assert_eq!(client.get(&out).properties()["peeringState"], "Connected");
    client.control("DELETE", &format!("resources{hub}"), Value::Null);
    assert_eq!(client.get(&out).properties()["peeringState"], "Disconnected");
}

#[test]
fn a_peering_whose_other_side_went_is_disconnected_until_it_is_deleted_too() {
    let mut client = Client::with_subnet();
    let hub = other("virtualNetworks/hub");
    client.seed(&hub, json!({"properties": {"addressSpace": {"addressPrefixes": ["10.30.0.0/16"]}}}));
    let (out, back) =
        (format!("{VNET}/virtualNetworkPeerings/out"), format!("{hub}/virtualNetworkPeerings/back"));
    let to = |id: &str| json!({"properties": {"remoteVirtualNetwork": {"id": id}}});
    client.put_and_finish(&out, to(&hub));
    client.put_and_finish(&back, to(VNET));

    let deleting = client.delete(&back);
    client.finish(&deleting);
    assert_eq!(client.get(&out).properties()["peeringState"], "Disconnected");
    assert_eq!(client.put_and_finish(&out, to(&hub)).properties()["peeringState"], "Disconnected");
    assert_eq!(client.put(&back, to(VNET)).error(), (400, "RemotePeeringIsDisconnected"));

    let deleting = client.delete(&out);
    client.finish(&deleting);
    assert_eq!(client.put_and_finish(&back, to(VNET)).properties()["peeringState"], "Initiated");
    assert_eq!(client.put_and_finish(&out, to(&hub)).properties()["peeringState"], "Connected");
}
