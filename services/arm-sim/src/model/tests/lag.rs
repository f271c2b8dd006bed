use serde_json::{Value, json};

use super::harness::*;

fn lag(client: &mut Client, resource_type: &str, length: Value) {
    let effect = with(length, json!({"kind": "lag"}));
    client.control("POST", "faults", json!({"type": resource_type, "effect": effect}));
}

fn tagged(body: Value, value: &str) -> Value {
    with(body, json!({"tags": {"v": value}}))
}

#[test]
fn a_creation_stays_hidden_from_so_many_reads_and_lists_but_not_from_the_control_api() {
    let mut client = Client::with_subnet();
    lag(&mut client, "networkInterfaces", json!({"reads": 3}));
    assert_eq!(client.put(NIC, nic(None)).state(), (201, "Succeeded"));
    assert_eq!(client.control("GET", &format!("resources{NIC}"), Value::Null)["name"], "bastion");
    let list = NIC.trim_end_matches("/bastion");
    assert_eq!(client.get(NIC).error(), (404, "ResourceNotFound"));
    assert_eq!(client.call("HEAD", NIC, Value::Null).status, 404);
    assert_eq!(client.get(list).body()["value"], json!([]));
    assert_eq!(client.get(list).body()["value"][0]["name"], "bastion");
    assert_eq!(client.get(NIC).status, 200);
}

#[test]
fn a_timed_lag_counts_from_the_end_of_the_operation() {
    let mut client = Client::with_subnet();
    client.seed(NIC, tagged(nic(None), "old"));
    let before = client.get(NIC);
    lag(&mut client, "networkInterfaces", json!({"seconds": 5}));
    assert_eq!(client.put(NIC, tagged(nic(Some("10.20.0.6")), "new")).state(), (200, "Updating"));
    assert_eq!(client.get(NIC).body(), before.body());
    client.wait(5);
    assert_eq!(client.get(NIC).body(), before.body());
    client.wait(1);
    assert_eq!(client.get(NIC).body()["tags"]["v"], "new");
}

#[test]
fn a_deleted_resource_shows_until_the_fault_goes_and_holds_no_address() {
    let mut client = Client::with_subnet();
    client.seed(NIC, nic(Some("10.20.0.4")));
    client.control("POST", "faults", json!({"method": "DELETE", "effect": {"kind": "lag", "reads": 99}}));
    let accepted = client.delete(NIC);
    client.finish(&accepted);
    assert_eq!(client.put(&format!("{NIC}2"), nic(Some("10.20.0.4"))).status, 201);
    assert_eq!(client.get(&format!("{NIC}2")).status, 200);
    assert_eq!(client.get(NIC).state(), (200, "Succeeded"));
    assert_eq!(
        client.put(&format!("{NIC}3"), nic(Some("10.20.0.4"))).error(),
        (400, "PrivateIPAddressInUse")
    );
    client.control("DELETE", "faults", Value::Null);
    assert_eq!(client.get(NIC).status, 404);
}

#[test]
fn a_lagging_vnet_shows_the_subnets_that_go_with_its_etag() {
    let mut client = Client::with_subnet();
    let before = client.get(VNET);
    lag(&mut client, "virtualNetworks", json!({"reads": 1}));
    client.put_and_finish(&format!("{SUBNET}2"), subnet("10.20.1.0/24"));
    assert_eq!(client.get(VNET).body(), before.body());
    assert_eq!(client.put_if(VNET, ("if-match", before.header("etag").unwrap()), vnet()).status, 412);
    assert_eq!(client.get(VNET).properties()["subnets"][1]["name"], "nodes2");
}

#[test]
fn a_repeated_write_is_excused_only_by_a_read_that_lagged() {
    let mut client = Client::with_subnet();
    lag(&mut client, "networkInterfaces", json!({"reads": 1}));
    client.put(NIC, nic(None));
    client.put(NIC, nic(None));
    assert_eq!(client.breaches(), ["needlessWrite"]);
    assert_eq!(client.get(NIC).status, 404);
    client.put(NIC, nic(None));
    assert_eq!(client.breaches().len(), 1);
    client.put(NIC, nic(None));
    assert_eq!(client.breaches().len(), 2);
}

#[test]
fn a_lag_excuses_a_write_during_an_operation_only_if_the_client_never_got_its_handle() {
    for (is_answer_lost, breaches) in [(true, &[][..]), (false, &["writeDuringOperation"])] {
        let mut client = Client::new();
        lag(&mut client, "virtualNetworks", json!({"reads": 1}));
        let count = u8::from(is_answer_lost);
        client.control(
            "POST",
            "faults",
            json!({"method": "PUT", "count": count, "effect": {"kind": "drop"}}),
        );
        client.send("PUT", VNET, &[], vnet().to_string().into_bytes());
        assert_eq!(client.get(VNET).status, 404);
        assert_eq!(client.put(VNET, vnet()).status, 429);
        assert_eq!(client.breaches(), breaches);
    }
}
