use serde_json::{Value, json};

use super::harness::*;
use crate::model::Response;
use crate::model::json::Json;

fn with_pool() -> Client {
    let mut client = Client::with_subnet();
    client.seed(CLUSTER, cluster("1.33"));
    client.seed(POOL, json!({"properties": {"count": 2}}));
    client
}

fn post(client: &mut Client, action: &str) -> Response {
    client.call("POST", &format!("{CLUSTER}/{action}"), Value::Null)
}

fn power(properties: &Value) -> (&str, Option<u64>) {
    (properties["powerState"]["code"].text(), properties["count"].as_u64())
}

#[test]
fn a_stopped_cluster_stops_its_pools_and_refuses_writes_until_started() {
    let mut client = with_pool();
    assert_eq!(post(&mut client, "start").bare_error(), (400, "OperationNotAllowed"));
    let stopping = post(&mut client, "stop");
    assert_eq!((stopping.status, client.get(POOL).state()), (202, (200, "Stopping")));
    assert_eq!(post(&mut client, "start").bare_error(), (409, "OperationNotAllowed"));
    assert_eq!(client.finish(&stopping).body()["status"], "Succeeded");
    assert_eq!(client.get(stopping.header("location").unwrap()).status, 204);

    let read = client.get(CLUSTER);
    assert_eq!((read.state(), power(read.properties()).0), ((200, "Succeeded"), "Stopped"));
    assert_eq!(power(&read.properties()["agentPoolProfiles"][0]), ("Stopped", Some(0)));
    assert_eq!(power(client.get(POOL).properties()), ("Stopped", Some(0)));
    for refused in [client.put(CLUSTER, cluster("1.34")), client.put(POOL, json!({})), client.delete(POOL)] {
        assert_eq!(refused.bare_error(), (400, "OperationNotAllowed"));
    }

    let starting = post(&mut client, "start");
    assert_eq!(client.get(CLUSTER).state(), (200, "Starting"));
    client.finish(&starting);
    assert_eq!(power(client.get(POOL).properties()), ("Running", Some(2)));
}

#[test]
fn a_stopped_cluster_can_be_deleted() {
    let mut client = with_pool();
    client.tamper(CLUSTER, json!({"properties": {"powerState": {"code": "Stopped"}}}));
    assert_eq!(client.delete(CLUSTER).status, 202);
}

#[test]
fn a_user_pool_stops_through_its_put_and_returns_to_its_size() {
    let mut client = with_pool();
    let switched = |body, code| with(body, json!({"properties": {"powerState": {"code": code}}}));
    let system = client.put(&format!("{CLUSTER}/agentPools/system"), switched(json!({}), "Stopped"));
    assert_eq!(system.bare_error(), (400, "InvalidParameter"));
    assert_eq!(client.put(POOL, switched(json!({}), "Stopped")).state(), (200, "Stopping"));
    client.wait(35);
    let stopped = client.get(POOL).body().clone();
    let starting = client.put(POOL, switched(stopped, "Running"));
    assert_eq!((starting.state(), power(starting.properties())), ((200, "Starting"), ("Running", Some(2))));
}

#[test]
fn an_abort_leaves_the_cluster_and_its_pools_canceled() {
    let mut client = with_pool();
    assert_eq!(post(&mut client, "abort").bare_error(), (409, "OperationNotAllowed"));
    let upgrade = client.put(CLUSTER, cluster("1.34"));
    assert_eq!(client.get(POOL).state(), (200, "Upgrading"));
    assert_eq!(post(&mut client, "abort").status, 202);
    assert_eq!(client.poll(&upgrade).body()["status"], "Canceled");
    assert_eq!((client.get(CLUSTER).state().1, client.get(POOL).state().1), ("Canceled", "Canceled"));
}
