use serde_json::{Value, json};

use super::harness::*;

fn become_another(client: &mut Client) {
    let form = b"grant_type=client_credentials&client_id=other&scope=arm&client_secret=x".to_vec();
    let issued = sent(client.send("POST", "/tenant/oauth2/v2.0/token", &[], form));
    client.token = issued.body()["access_token"].as_str().unwrap().to_owned();
}

#[test]
fn a_retry_is_early_until_the_wait_in_a_faults_own_header_has_passed() {
    for (wait, breaches) in [(4, &["earlyRetry"][..]), (5, &[])] {
        let mut client = Client::new();
        let effect = json!({"kind": "error", "status": 503, "code": "Busy", "headers": {"Retry-After": "5"}});
        client.control("POST", "faults", json!({"count": 1, "effect": effect}));
        client.get(GROUP);
        client.wait(wait);
        client.get(GROUP);
        assert_eq!(client.breaches(), breaches);
    }
}

#[test]
fn a_write_during_an_operation_counts_even_if_a_fault_answers_it() {
    let mut client = Client::new();
    client.put(VNET, vnet());
    client.control("POST", "faults", json!({"effect": {"kind": "html", "status": 503}}));
    assert_eq!(client.put(SUBNET, subnet("10.20.0.0/24")).status, 503);
    assert_eq!(client.breaches(), ["writeDuringOperation"]);
}

#[test]
fn a_write_into_a_group_counts_against_the_client_that_is_deleting_it() {
    let mut client = Client::new();
    client.delete(GROUP);
    assert_eq!(client.put(VNET, vnet()).status, 409);
    assert_eq!(client.breaches(), ["writeDuringOperation"]);

    become_another(&mut client);
    assert_eq!(client.put(VNET, vnet()).status, 409);
    assert_eq!(client.breaches().len(), 1);
}

#[test]
fn every_kind_of_write_that_changes_nothing_is_needless_unless_the_resource_has_failed() {
    let tags = json!({"tags": {"a": "b"}});
    let tags_api = format!("{NIC}/providers/Microsoft.Resources/tags/default");
    for (method, url, body) in [
        ("PUT", NIC, with(nic(None), tags.clone())),
        ("PATCH", NIC, tags.clone()),
        ("PUT", &tags_api, json!({"properties": tags})),
    ] {
        for (state, breaches) in [("Succeeded", &["needlessWrite"][..]), ("Failed", &[])] {
            let mut client = Client::with_subnet();
            client.seed(NIC, with(nic(None), tags.clone()));
            client.tamper(NIC, json!({"properties": {"provisioningState": state}}));
            assert_eq!(client.call(method, url, Value::clone(&body)).status, 200);
            assert_eq!(client.breaches(), breaches, "{method} {url} when {state}");
        }
    }
}

#[test]
fn a_404_excuses_one_write_to_a_zone_that_another_client_is_creating() {
    let mut client = Client::new();
    client.put(ZONE, zone());
    become_another(&mut client);
    assert_eq!(client.get(ZONE).status, 404);
    assert_eq!(client.put(ZONE, zone()).status, 409);
    assert!(client.breaches().is_empty());
    client.put(ZONE, zone());
    assert_eq!(client.breaches(), ["writeDuringOperation"]);
}

#[test]
fn a_404_does_not_excuse_a_client_that_holds_the_operation() {
    let mut client = Client::new();
    client.put(ZONE, zone());
    client.get(ZONE);
    client.put(ZONE, zone());
    assert_eq!(client.breaches(), ["writeDuringOperation"]);
}

#[test]
fn repeating_a_write_blindly_after_a_dropped_connection_is_a_breach() {
    let mut client = Client::new();
    client.get(ZONE);
    client.control("POST", "faults", json!({"count": 1, "effect": {"kind": "drop"}}));
    client.send("PUT", ZONE, &[], zone().to_string().into_bytes());
    client.put(ZONE, zone());
    assert_eq!(client.breaches(), ["writeDuringOperation"]);
}
