use serde_json::{Value, json};

use super::harness::*;
use crate::model::json::Json;
use crate::model::{Body, Reply};

#[test]
fn the_log_orders_requests_and_operations_and_holds_no_secret() {
    let mut client = Client::new();
    let accepted = client.put_if(VNET, ("traceparent", "00-1"), vnet());
    client.finish(&accepted);
    assert!(!client.control("GET", "log", Value::Null).to_string().contains("hush"));

    let log = client.control("GET", "log?since=1", Value::Null);
    assert_eq!(column(log.items(), "kind"), ["request", "operationStarted", "operationEnded", "request"]);
    assert_eq!((&log[0]["status"], &log[0]["body"]), (&json!(201), &vnet()));
    assert_eq!(log[0]["headers"], json!({"traceparent": "00-1"}));
    assert_eq!(log[2]["timeMs"].as_u64().unwrap() - log[1]["timeMs"].as_u64().unwrap(), 10_000);
    assert_eq!((&log[2]["outcome"], &log[3]["poll"]), (&json!("Succeeded"), &json!(true)));
    assert!(
        log.items().iter().all(|entry| entry["name"] == "main" && entry["operation"] == log[0]["operation"])
    );
}

#[test]
fn a_fault_strikes_only_what_it_names_and_as_often_as_told() {
    let mut client = Client::with_subnet();
    let effect = json!({"kind": "error", "status": 503, "code": "Busy", "details": [{"code": "Why"}], "retryAfter": 7});
    let fault = json!({"method": "put", "type": "networkInterfaces", "name": "BASTION", "count": 2, "effect": effect});
    client.control("POST", "faults", fault);
    assert_eq!(client.put(&format!("{NIC}2"), nic(None)).status, 201);
    for _ in 0..2 {
        let refused = client.put(NIC, nic(None));
        assert_eq!((refused.error(), refused.header("retry-after")), ((503, "Busy"), Some("7")));
        assert_eq!(refused.body()["error"]["details"][0]["code"], "Why");
        assert_eq!(client.get(NIC).status, 404);
        client.wait(7);
    }
    assert_eq!(client.put(NIC, nic(None)).status, 201);
    assert_eq!(client.control("GET", "faults", Value::Null)[0]["hits"], 2);
    assert!(client.breaches().is_empty());
}

#[test]
fn a_hang_precedes_the_write_and_a_drop_follows_it() {
    let mut client = Client::with_subnet();
    let put_under = |client: &mut Client, kind| {
        client.control("POST", "faults", json!({"method": "PUT", "count": 1, "effect": {"kind": kind}}));
        (client.send("PUT", NIC, &[], nic(None).to_string().into_bytes()), client.get(NIC).status)
    };
    assert!(matches!(put_under(&mut client, "hang"), (Reply::Hang, 404)));
    assert!(matches!(put_under(&mut client, "drop"), (Reply::Disconnect, 200)));
}

#[test]
fn polls_credentials_and_tokens_can_fail_until_the_faults_are_cleared() {
    let mut client = Client::with_subnet();
    client.seed(CLUSTER, cluster("1.33"));
    for target in
        [json!({"poll": true, "type": "agentPools"}), json!({"method": "POST"}), json!({"type": "token"})]
    {
        client.control("POST", "faults", with(target, json!({"effect": {"kind": "html", "status": 503}})));
    }
    let accepted = client.put(POOL, json!({}));
    let credentials = format!("{CLUSTER}/listClusterUserCredential");
    let all = |client: &mut Client| {
        [
            client.poll(&accepted),
            client.call("POST", &credentials, Value::Null),
            client.sign_in("client_secret=x"),
        ]
    };
    assert!(all(&mut client).iter().all(|it| it.status == 503 && matches!(it.body, Body::Html(_))));
    client.control("DELETE", "faults", Value::Null);
    assert!(all(&mut client).iter().all(|it| it.status == 200));
}

#[test]
fn an_operation_can_be_cancelled_or_never_end_or_be_forgotten() {
    let mut client = Client::new();
    for kind in ["cancelOperation", "endlessOperation"] {
        client.control("POST", "faults", json!({"count": 1, "effect": {"kind": kind}}));
    }
    let cancelled = client.put(VNET, vnet());
    assert_eq!(client.finish(&cancelled).body()["status"], "Canceled");
    let endless = client.put(VNET, vnet());
    assert_eq!(client.finish(&endless).body()["status"], "InProgress");

    let id = client.control("GET", "operations", Value::Null)[0]["id"].text().to_owned();
    client.control("DELETE", &format!("operations/{id}"), Value::Null);
    assert_eq!(client.poll(&endless).status, 404);
    assert_eq!(client.get(VNET).state(), (200, "Succeeded"));
}

#[test]
fn a_hold_keeps_even_a_nics_creation_running_until_released() {
    let mut client = Client::with_subnet();
    let hold = client.control("POST", "holds", json!({"type": "networkInterfaces"}))["id"].clone();
    let accepted = client.put(NIC, nic(None));
    assert_eq!(accepted.state(), (201, "Updating"));
    client.control("DELETE", "faults", Value::Null);
    assert_eq!(client.finish(&accepted).body()["status"], "InProgress");
    assert_eq!(client.control("GET", "operations", Value::Null)[0]["held"], true);
    client.control("DELETE", &format!("holds/{hold}"), Value::Null);
    assert_eq!(client.get(NIC).state(), (200, "Succeeded"));
}

#[test]
fn a_change_behind_the_clients_back_moves_the_etag_and_a_delete_cancels_the_operation() {
    let mut client = Client::with_subnet();
    let before = client.get(VNET);
    client.tamper(VNET, json!({"tags": {"a": "b"}, "properties": {"provisioningState": "Failed"}}));
    let after = client.get(VNET);
    assert_eq!((after.state(), &after.body()["tags"]), ((200, "Failed"), &json!({"a": "b"})));
    assert_ne!(after.body()["etag"], before.body()["etag"]);

    let accepted = client.put(SUBNET, subnet("10.20.0.0/24"));
    client.control("DELETE", &format!("resources{VNET}"), Value::Null);
    assert_eq!(client.finish(&accepted).body()["status"], "Canceled");
    assert_eq!(client.get(SUBNET).error(), (404, "ResourceNotFound"));
}

#[test]
fn only_a_poll_before_retry_after_is_a_breach() {
    let mut client = Client::new();
    let accepted = client.put(VNET, vnet());
    client.wait(3);
    client.poll(&accepted);
    client.get(VNET);
    assert!(client.breaches().is_empty());
    client.wait(9);
    client.poll(&accepted);
    assert_eq!(client.breaches(), ["earlyPoll"]);
}

#[test]
fn a_mistyped_fault_is_refused() {
    let mut client = Client::new();
    for fault in [
        json!({"nmae": "x", "effect": {"kind": "hang"}}),
        json!({"effect": {"kind": "html", "status": 99}}),
        json!({"poll": true, "effect": {"kind": "cancelOperation"}}),
    ] {
        assert_eq!(client.call("POST", "/_sim/faults", fault).error(), (400, "BadControlRequest"));
    }
}

#[test]
fn a_fault_matches_any_run_of_whole_parts_that_ends_the_type() {
    for (wanted, status) in
        [("virtualnetworks/Subnets", 503), ("Networks/subnets", 200), ("virtualNetworks", 200)]
    {
        let mut client = Client::with_subnet();
        client.control("POST", "faults", json!({"type": wanted, "effect": {"kind": "html", "status": 503}}));
        assert_eq!(client.get(SUBNET).status, status, "{wanted}");
    }
}

#[test]
fn a_fault_with_an_unknown_method_or_a_negative_time_is_refused() {
    for fault in [
        json!({"method": "PUTT", "effect": {"kind": "hang"}}),
        json!({"effect": {"kind": "error", "status": 429, "code": "Busy", "retryAfter": -1}}),
        json!({"effect": {"kind": "lag", "seconds": -0.5}}),
        json!({"effect": {"kind": "lag", "ms": -1}}),
    ] {
        assert_eq!(Client::new().call("POST", "/_sim/faults", fault).error(), (400, "BadControlRequest"));
    }
}
