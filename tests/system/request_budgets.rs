//! How many requests Lazuli spends, and what a 429 pauses.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

fn throttle(wait_ms: u32) -> Value {
    json!({"kind": "error", "status": 429, "code": "TooManyRequests", "retryAfterMs": wait_ms})
}

fn lists(log: &Log, collection: &str) -> usize {
    log.requests().filter(|request| request.path.ends_with(collection)).count()
}

#[tokio::test]
async fn a_throttled_budget_waits_even_through_a_restart_while_the_others_go_on() {
    let mut system = System::with(&[COORDINATOR, NETWORK, NIC, DNS]).await;
    system.converge(&moved(with_nics(&["settled"]), "same", SUBSCRIPTION)).await;
    system.azure.fault(json!({"method": "PUT", "name": "a", "count": 1, "effect": throttle(600_000)})).await;
    system.apply(&with_nics(&["a"])).await;
    system.until_reason("shop", "networkInterfaces/a", "Throttled").await;

    // Reads, other providers and other subscriptions have budgets of their own.
    system.assert_settled("same").await;
    system.apply(&moved(with_nics(&["settled", "b"]), "same", SUBSCRIPTION)).await;
    system.until_reason("same", "networkInterfaces/b", "Queued").await;
    let zones = stack("zones", json!({"privateDnsZones": [{"name": "shop.internal"}]}));
    system.converge(&moved(zones, "zones", SUBSCRIPTION)).await;
    let elsewhere = &subscriptions()[0];
    system.converge(&moved(with_nics(&["c"]), "other", elsewhere)).await;

    let b = moved_id(&nic("b"), "same", SUBSCRIPTION);
    system.azure.clear_log().await;
    system.stop(NIC).await;
    system.run(&[NIC]).await;
    system.reconcile("shop").await;
    system.converge(&moved(with_nics(&["c", "d"]), "other", elsewhere)).await;
    system.until_reason("same", "networkInterfaces/b", "Queued").await;
    let log = system.azure.log().await;
    assert!(log.writes_to(&nic("a")).is_empty() && log.writes_to(&b).is_empty(), "{:#?}", log.writes());
    system.finish().await;
}

#[tokio::test]
async fn a_throttled_poll_keeps_its_handle_and_a_throttled_read_keeps_a_stack_ready() {
    let system = System::with(&[COORDINATOR, NETWORK, DNS]).await;
    let polls = json!({"type": "privateDnsZones", "poll": true, "count": 8, "effect": throttle(100)});
    system.azure.fault(polls).await;
    system.converge(&with_zone()).await;
    let log = system.azure.log().await;
    let throttled = log.requests().filter(|it| it.poll && it.status == Some(429)).count();
    assert!(throttled == 8 && log.polls(&zone()) > 0 && log.writes_to(&zone()) == ["PUT"], "{log:#?}");

    let events = system.states("shop").await.len();
    system.azure.fault(json!({"method": "GET", "name": "db", "count": 2, "effect": throttle(200)})).await;
    system.reconcile("shop").await;
    system.azure.faults_spent().await;
    system.until("shop", "Synced", |stack| stack.is("Synced")).await;
    for event in &system.states("shop").await[events..] {
        assert!(Stack(event["stack"].clone()).is("Ready"), "{event}");
    }
    system.finish().await;
}

#[tokio::test]
async fn settled_items_are_checked_with_one_list_and_a_restart_causes_no_burst() {
    let mut system = System::with(&[COORDINATOR, NETWORK, NIC, DNS]).await;
    let names: Vec<String> = (0..40).map(|number| format!("n{number}")).collect();
    let mut manifest = with_nics(&names.iter().map(String::as_str).collect::<Vec<_>>());
    let mut links = json!([]);
    for name in &names[..8] {
        push(
            &mut manifest["spec"]["virtualNetworks"],
            json!({"name": name, "addressPrefixes": ["10.1.0.0/16"]}),
        );
        push(&mut links, json!({"name": name, "virtualNetwork": name}));
    }
    manifest["spec"]["privateDnsZones"] = json!([{"name": "shop.internal", "links": links}]);
    system.converge(&manifest).await;

    system.set("LAZULI_RESYNC", "2s");
    for service in [NIC, DNS] {
        system.stop(service).await;
    }
    system.azure.clear_log().await;
    system.run(&[NIC, DNS]).await;
    let is_thrice =
        |log: &Log| lists(log, "/networkInterfaces") >= 3 && lists(log, "/virtualNetworkLinks") >= 3;
    let log = system.azure.until("three periods", is_thrice).await;
    let is_single = |it: &&Entry| names.iter().any(|name| it.is_for(&nic(name)) || it.is_for(&link(name)));
    let singles: Vec<&Entry> = log.requests().filter(is_single).collect();
    assert!(log.writes().is_empty() && singles.is_empty(), "{singles:#?}");
    assert!(lists(&log, "/networkInterfaces") < names.len() / 2, "{log:#?}");

    system.azure.edit(&nic("n7"), json!({"provisioningState": "Failed"})).await;
    system.azure.until("a repair", |log| log.writes_to(&nic("n7")) == ["PUT"]).await;
    system.ready("shop").await;
    system.finish().await;
}
