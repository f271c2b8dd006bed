use serde_json::{Value, json};

use super::harness::*;
use crate::model::Response;
use crate::model::json::Json;

fn address(nic: &Response) -> &str {
    nic.properties()["ipConfigurations"][0]["properties"]["privateIPAddress"].text()
}

#[test]
fn a_vnet_is_created_through_a_long_signed_url_and_its_first_etag_goes_stale() {
    let mut client = Client::new();
    let accepted = client.put(VNET, with(vnet(), json!({"properties": {"novel": 1}})));
    assert_eq!((accepted.state(), accepted.header("retry-after")), ((201, "Updating"), Some("3")));
    let url = accepted.header("azure-asyncoperation").unwrap();
    assert!(url.starts_with(ORIGIN) && (3400..3700).contains(&url.len()), "{}", url.len());
    assert_eq!(client.get(&url[..2048]).status, 400);

    client.wait(9);
    let running = client.poll(&accepted);
    assert_eq!(
        (running.body(), running.header("retry-after")),
        (&json!({"status": "InProgress"}), Some("10"))
    );
    assert_eq!(client.finish(&accepted).body(), &json!({"status": "Succeeded"}));
    let read = client.get(&VNET.to_uppercase());
    assert_eq!((read.state(), &read.properties()["novel"]), ((200, "Succeeded"), &json!(1)));
    let stale = client.put_if(VNET, ("if-match", accepted.body()["etag"].text()), vnet());
    assert_eq!(stale.error(), (412, "PreconditionFailed"));
    assert_eq!(client.put_if(VNET, ("if-match", read.body()["etag"].text()), vnet()).status, 200);
}

#[test]
fn a_vnet_embeds_its_subnets_and_an_echo_changes_nothing() {
    let mut client = Client::with_subnet();
    let before = client.get(VNET);
    client.put_and_finish(&format!("{SUBNET}2"), subnet("10.20.1.0/24"));
    client.seed(NIC, nic(None));
    let read = client.get(VNET);
    assert_ne!(read.body()["etag"], before.body()["etag"]);
    assert_eq!(column(read.properties()["subnets"].items(), "name"), ["nodes", "nodes2"]);

    let echoed = client.put(VNET, read.body().clone());
    assert_eq!((echoed.body(), echoed.header("retry-after")), (read.body(), None));
    assert_eq!(client.poll(&echoed).body()["status"], "Succeeded");
    assert_eq!(client.breaches(), ["needlessWrite"]);
}

#[test]
fn a_vnet_put_deletes_omitted_subnets_and_keeps_omitted_peerings() {
    let mut client = Client::with_subnet();
    client.tamper(VNET, json!({"properties": {"virtualNetworkPeerings": [{"name": "hub"}]}}));
    assert_eq!(client.get(SUBNET).status, 200);
    let read = client.put_and_finish(VNET, vnet());
    assert_eq!(column(read.properties()["virtualNetworkPeerings"].items(), "name"), ["hub"]);
    assert_eq!(client.get(SUBNET).error(), (404, "NotFound"));
}

#[test]
fn a_subnets_operation_locks_the_whole_vnet_and_stalls_its_nics() {
    let mut client = Client::with_subnet();
    client.put(SUBNET, subnet("10.20.0.0/24"));
    let sibling = client.put(&format!("{SUBNET}2"), subnet("10.20.1.0/24"));
    assert_eq!((sibling.error(), sibling.header("retry-after")), ((409, "AnotherOperationInProgress"), None));
    let parent = client.put(VNET, vnet());
    assert_eq!((parent.error(), parent.header("retry-after")), ((429, "RetryableError"), Some("11")));
    let stalled = client.put(NIC, nic(None));
    assert_eq!((stalled.error(), stalled.header("retry-after")), ((429, "RetryableError"), None));
    assert_eq!(stalled.body()["error"]["details"][0]["code"], "ReferencedResourceNotProvisioned");
    assert_eq!(client.breaches(), ["writeDuringOperation", "writeDuringOperation"]);
}

#[test]
fn a_subnet_must_fit_its_vnet_and_avoid_its_siblings() {
    let mut client = Client::with_subnet();
    for (prefix, code) in [
        ("10.21.0.0/24", "NetcfgSubnetRangeOutsideVnet"),
        ("10.20.0.0/24", "NetcfgSubnetRangesOverlap"),
        ("10.20.1.1/24", "InvalidCIDRNotation"),
        ("10.20.1.0/30", "NetcfgInvalidSubnet"),
        ("ten", "InvalidAddressPrefixFormat"),
    ] {
        assert_eq!(client.put(&format!("{SUBNET}2"), subnet(prefix)).error(), (400, code));
    }
    assert_eq!(client.delete(&SUBNET.replace("main", "absent")).error(), (404, "ResourceNotFound"));
    assert_eq!(client.delete(&format!("{SUBNET}2")).status, 204);
}

#[test]
fn nics_take_the_lowest_free_address_until_the_subnet_is_full() {
    let mut client = Client::with_subnet();
    let mut put = |suffix, wanted| client.put(&format!("{NIC}{suffix}"), nic(wanted));
    let first = put(1, Some("10.20.0.5"));
    assert_eq!((first.state(), first.header("azure-asyncoperation")), ((201, "Succeeded"), None));
    assert_eq!(put(2, Some("10.20.0.5")).error(), (400, "PrivateIPAddressInUse"));
    assert_eq!(put(2, Some("10.20.0.3")).error(), (400, "PrivateIPAddressInReservedRange"));
    assert_eq!(put(2, Some("10.20.9.9")).error(), (400, "PrivateIPAddressNotInSubnet"));
    assert_eq!(address(&put(2, None)), "10.20.0.4");
    assert_eq!(address(&put(3, None)), "10.20.0.6");
    assert_eq!(put(4, None).error(), (400, "SubnetIsFull"));
    client.control("DELETE", &format!("resources{NIC}1"), Value::Null);
    assert_eq!(address(&client.put(NIC, nic(None))), "10.20.0.5");
}

#[test]
fn a_nic_put_drops_omitted_fields_but_keeps_the_address() {
    let mut client = Client::with_subnet();
    let extras = json!({"tags": {"a": "b"}, "properties": {"enableIPForwarding": true}});
    let created = client.put(NIC, with(nic(Some("10.20.0.6")), extras));
    assert_eq!(client.put(NIC, created.body().clone()).body(), created.body());
    let read = client.put(NIC, nic(None));
    assert_eq!(
        (&read.body()["tags"], &read.properties()["enableIPForwarding"]),
        (&Value::Null, &json!(false))
    );
    assert_eq!(address(&read), "10.20.0.6");
    assert_eq!(read.properties()["resourceGuid"], created.properties()["resourceGuid"]);
}

#[test]
fn a_nic_needs_a_subnet_in_its_region() {
    assert_eq!(Client::new().put(NIC, nic(None)).error(), (400, "InvalidResourceReference"));
    let elsewhere = with(nic(None), json!({"location": "eastus"}));
    assert_eq!(Client::with_subnet().put(NIC, elsewhere).error(), (400, "InvalidResourceReference"));
}

#[test]
fn a_subnet_is_in_use_until_its_nics_delete_has_ended() {
    let mut client = Client::with_subnet();
    client.put(NIC, nic(None));
    let listed = client.get(SUBNET).properties()["ipConfigurations"][0]["id"].clone();
    assert!(listed.text().ends_with("/networkInterfaces/BASTION/ipConfigurations/ONE"), "{listed}");
    assert_eq!(client.put(SUBNET, subnet("10.20.1.0/24")).error(), (400, "InUseSubnetCannotBeUpdated"));
    assert_eq!(client.put(VNET, vnet()).error(), (400, "InUseSubnetCannotBeDeleted"));

    let accepted = client.delete(NIC);
    assert_eq!(accepted.header("retry-after"), Some("4"));
    assert_eq!(client.delete(SUBNET).error(), (400, "InUseSubnetCannotBeDeleted"));
    assert_eq!(client.delete(VNET).error(), (400, "InUseSubnetCannotBeDeleted"));
    client.wait(4);
    assert_eq!(client.get(accepted.header("location").unwrap()).status, 204);
    assert_eq!(client.delete(VNET).status, 202);
}

#[test]
fn a_nic_attached_to_a_vm_cannot_be_deleted() {
    let mut client = Client::with_subnet();
    client.seed(NIC, with(nic(None), json!({"properties": {"virtualMachine": {"id": "/vm"}}})));
    client.put_and_finish(NIC, with(nic(None), json!({"tags": {"a": "b"}})));
    assert_eq!(client.delete(NIC).error(), (400, "NicInUse"));
}

#[test]
fn skus_mix_kinds_and_say_which_sizes_accelerate() {
    let url =
        "/subscriptions/s/providers/Microsoft.Compute/skus?api-version=1&$filter=location eq 'japaneast'";
    let skus = Client::new().pages(url).concat();
    let accelerates = |size: &str| {
        let capabilities = skus.iter().find(|sku| sku["name"] == size).unwrap()["capabilities"].items();
        capabilities.contains(&json!({"name": "AcceleratedNetworkingEnabled", "value": "True"}))
    };
    assert!(accelerates("Standard_D4s_v5") && !accelerates("Standard_B2s") && !accelerates("Premium_LRS"));
    assert!(skus.iter().all(|sku| sku["locations"] == json!(["japaneast"])));
}
