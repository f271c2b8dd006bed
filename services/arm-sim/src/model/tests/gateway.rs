use serde_json::{Value, json};

use super::harness::*;
use crate::model::json::{Json, members};
use crate::model::{Cloud, Saved, Settings};

#[test]
fn calls_need_an_unexpired_token_from_this_simulator() {
    let mut client = Client::new();
    assert_eq!(client.sign_in("client_assertion=jwt").status, 200);
    assert_eq!(client.sign_in("").body()["error"], "invalid_client");
    client.wait(3598);
    assert_eq!(client.get(GROUP).status, 200);
    client.wait(1);
    assert_eq!(client.get(GROUP).error(), (401, "ExpiredAuthenticationToken"));

    client.token = client.sign_in("client_secret=x").body()["access_token"].text().to_owned();
    client.control("POST", "expire-tokens", Value::Null);
    assert_eq!(client.get(GROUP).error(), (401, "ExpiredAuthenticationToken"));
    client.token = Client::with_settings(&Settings { token_key: 3, ..settings(1.0) }).token;
    assert_eq!(client.get(GROUP).error(), (401, "InvalidAuthenticationToken"));
}

#[test]
fn the_time_scale_shortens_durations_and_retry_after_alike() {
    let mut client = Client::with_settings(&settings(0.1));
    let accepted = client.put(VNET, vnet());
    assert_eq!((accepted.header("retry-after"), accepted.header("retry-after-ms")), (Some("1"), Some("300")));
    client.now += 999;
    let running = client.poll(&accepted);
    assert_eq!((running.header("retry-after"), running.header("retry-after-ms")), (Some("1"), None));
    client.now += 1;
    assert_eq!(client.get(VNET).state(), (200, "Succeeded"));

    let mut instant = Client::with_settings(&settings(0.0));
    let accepted = instant.put(ZONE, zone());
    assert_eq!(accepted.header("retry-after"), Some("0"));
    assert_eq!(instant.poll(&accepted).body()["status"], "Succeeded");
}

#[test]
fn reads_are_throttled_by_subscription_until_the_scaled_wait_is_over() {
    let mut client = Client::with_settings(&settings(0.5));
    assert_eq!(client.get(GROUP).header("x-ms-ratelimit-remaining-subscription-reads"), Some("249"));
    assert!((0..249).all(|_| client.get(GROUP).status == 200));
    let refused = client.get(GROUP);
    assert_eq!((refused.error(), refused.retry_after), ((429, "SubscriptionRequestsThrottled"), Some(500)));
    assert_eq!(client.get("/subscriptions/other/resourceGroups").status, 200);
    client.now += 499;
    assert_eq!(client.get(GROUP).retry_after, Some(1));
    assert_eq!(client.breaches(), ["earlyRetry"]);
    client.now += 1;
    assert_eq!(client.get(GROUP).header("x-ms-ratelimit-remaining-subscription-reads"), Some("24"));

    let mut unlimited = Client::with_settings(&Settings { throttle: false, ..settings(1.0) });
    assert!((0..300).all(|_| unlimited.get(GROUP).status == 200));
}

#[test]
fn providers_have_tighter_buckets_of_their_own() {
    let mut client = Client::new();
    client.seed(ZONE, zone());
    assert!((0..60).all(|number| client.put(&format!("{RECORD}{number}"), record("10.0.0.1")).status == 201));
    let refused = client.put(RECORD, record("10.0.0.1"));
    assert_eq!((refused.bare_error(), refused.header("retry-after")), ((429, "Throttled"), Some("10")));
    assert!((0..20).all(|_| client.put(CLUSTER, json!({})).status == 400));
    let refused = client.put(CLUSTER, json!({}));
    assert_eq!((refused.bare_error(), refused.header("retry-after")), ((429, "Throttled"), Some("60")));
}

#[test]
fn malformed_requests_get_400() {
    let mut client = Client::new();
    assert_eq!(sent(client.send("PUT", VNET, &[], b"{".to_vec())).error(), (400, "InvalidRequestContent"));
    assert_eq!(client.put(VNET, json!([])).error(), (400, "InvalidRequestContent"));
    assert_eq!(client.put(VNET, json!({})).error(), (400, "LocationRequired"));
    assert_eq!(
        client.put(VNET, with(vnet(), json!({"properties": 1}))).error(),
        (400, "InvalidRequestFormat")
    );
    assert_eq!(client.put(&format!("{VNET}-"), vnet()).error(), (400, "InvalidResourceName"));
    assert_eq!(client.get(&format!("{GROUP}?")).error(), (400, "MissingApiVersionParameter"));
    assert_eq!(client.get(&format!("{VNET}%2Fx")).error(), (400, "InvalidResourceId"));
    assert_eq!(client.get(&format!("{GROUP}/resources?api-version=1&$top=0")).status, 400);
    let stale = json!({"location": "westeurope", "properties": {"provisioningState": "Deleting"}});
    assert_eq!(client.put(GROUP, stale).error(), (400, "InvalidProvisioningState"));
}

fn pointers(value: &Value, prefix: &str) -> Vec<String> {
    let items = value.items().iter().enumerate().map(|(index, item)| (index.to_string(), item));
    let children = members(value).map(|(key, value)| (key.clone(), value)).chain(items);
    children
        .flat_map(|(key, child)| pointers(child, &format!("{prefix}/{key}")))
        .chain([prefix.into()])
        .collect()
}

#[test]
fn no_value_in_any_field_of_any_type_causes_a_server_error() {
    let mut client = Client::with_settings(&settings(0.0));
    let resources = [
        (VNET, vnet()),
        (SUBNET, subnet("10.20.0.0/24")),
        (NIC, nic(None)),
        (ZONE, zone()),
        (LINK, link()),
        (RECORD, record("10.0.0.1")),
        (CLUSTER, cluster("1.33")),
        (POOL, json!({})),
    ];
    for (id, body) in &resources {
        client.seed(id, body.clone());
    }
    for (id, _) in resources.iter().rev() {
        let good = client.get(id).body().clone();
        for pointer in pointers(&good, "") {
            for odd in [json!(null), json!(-1), json!("é/"), json!([[]]), json!({"id": 1})] {
                let mut body = good.clone();
                *body.pointer_mut(&pointer).unwrap() = odd;
                let status = client.put(id, body).status;
                assert!(matches!(status, 200..=202 | 400 | 409), "{status} for {pointer} of {id}");
            }
        }
    }
}

#[test]
fn saved_changes_restore_resources_indexes_and_running_operations() {
    let mut client = Client::with_subnet();
    client.cloud.restore([]);
    let mut records = client.cloud.snapshot();
    client.put(NIC, nic(None));
    client.put(&format!("{NIC}2"), nic(None));
    records.extend(client.cloud.take_unsaved());
    client.control("DELETE", &format!("resources{NIC}2"), Value::Null);
    let accepted = client.put(ZONE, zone());
    records.extend(client.cloud.take_unsaved());
    assert!(client.cloud.take_unsaved().is_empty());

    client.cloud = Cloud::new(&Settings { seed: 7, ..settings(1.0) });
    client
        .cloud
        .restore(serde_json::from_str::<Vec<Saved>>(&serde_json::to_string(&records).unwrap()).unwrap());
    assert_eq!(
        client.put(&format!("{NIC}2"), nic(Some("10.20.0.4"))).error(),
        (400, "PrivateIPAddressInUse")
    );
    assert_eq!(client.get(&format!("{NIC}2")).status, 404);
    assert_eq!(client.put(ZONE, zone()).status, 409);
    assert_eq!(client.finish(&accepted).body()["status"], "Succeeded");
    assert_eq!(client.get(ZONE).status, 200);
}

#[test]
fn an_unknown_child_type_of_a_zone_or_a_vnet_is_refused() {
    let mut client = Client::with_subnet();
    client.seed(ZONE, zone());
    for list in [format!("{ZONE}/NS"), format!("{VNET}/subnet")] {
        assert_eq!(client.put(&format!("{list}/x"), json!({})).error(), (400, "InvalidResourceType"));
        assert_eq!(client.put(&format!("/_sim/resources{list}/x"), json!({})).status, 400);
        assert_eq!(client.get(&list).error(), (400, "InvalidResourceType"));
    }
}
