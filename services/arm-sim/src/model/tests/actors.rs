use serde_json::{Value, json};

use super::harness::*;
use crate::model::json::Json;

fn policy(client: &mut Client, effect: Value) -> Value {
    client.control("POST", "policies", json!({"type": "networkInterfaces", "effect": effect}))["id"].clone()
}

fn tagged_nic(tags: Value) -> Value {
    with(nic(None), json!({"tags": tags}))
}

fn with_pools() -> Client {
    let mut client = Client::with_subnet();
    client.seed(CLUSTER, cluster("1.33"));
    client.seed(POOL, json!({"properties": {"enableAutoScaling": true, "minCount": 2, "maxCount": 5}}));
    client
}

fn upgrade(client: &mut Client, version: &str) -> u16 {
    client.call("POST", &format!("/_sim/auto-upgrade{CLUSTER}"), json!({"kubernetesVersion": version})).status
}

fn running(client: &mut Client) -> Vec<String> {
    column(client.control("GET", "operations", Value::Null).items(), "name")
}

#[test]
fn a_policy_edits_the_tags_of_matching_writes() {
    for (effect, tags) in [
        (json!({"kind": "add", "tag": "cost", "value": "7"}), json!({"Env": "dev", "cost": "7"})),
        (json!({"kind": "add", "tag": "env", "value": "7"}), json!({"Env": "dev"})),
        (json!({"kind": "overwrite", "tag": "env", "value": "7"}), json!({"Env": "7"})),
        (json!({"kind": "remove", "tag": "env"}), json!({})),
        (json!({"kind": "inherit", "tag": "team"}), json!({"Env": "dev", "team": "web"})),
        (json!({"kind": "inherit", "tag": "env"}), json!({"Env": "dev"})),
        (json!({"kind": "inherit", "tag": "env", "overwrite": true}), json!({"Env": "prod"})),
        (json!({"kind": "inherit", "tag": "absent"}), json!({"Env": "dev"})),
    ] {
        let mut client = Client::with_subnet();
        client.tamper(GROUP, json!({"tags": {"env": "prod", "team": "web"}}));
        policy(&mut client, effect.clone());
        assert_eq!(client.put(NIC, tagged_nic(json!({"Env": "dev"}))).body()["tags"], tags, "{effect}");
        let zone = client.put_and_finish(ZONE, with(zone(), json!({"tags": {"Env": "dev"}})));
        assert_eq!(zone.body()["tags"], json!({"Env": "dev"}));
    }
}

#[test]
fn a_policy_denies_what_does_not_comply_once_the_others_have_edited_it() {
    let mut client = Client::with_subnet();
    let id = policy(&mut client, json!({"kind": "deny", "tag": "cost", "value": "7"}));
    let denied = client.put(NIC, tagged_nic(json!({"cost": "8"})));
    assert_eq!(denied.error(), (403, "RequestDisallowedByPolicy"));
    assert_eq!(denied.body()["error"]["additionalInfo"][0]["type"], "PolicyViolation");
    assert_eq!(client.get(NIC).status, 404);
    policy(&mut client, json!({"kind": "add", "tag": "cost", "value": "7"}));
    assert_eq!(client.put(NIC, nic(None)).status, 201);

    let tags_api = format!("{NIC}/providers/Microsoft.Resources/tags/default");
    let other_cost = json!({"properties": {"tags": {"cost": "8"}}});
    assert_eq!(client.put(&tags_api, other_cost.clone()).status, 403);
    assert_eq!(client.call("PATCH", NIC, json!({"tags": {"cost": "8"}})).status, 403);
    assert_eq!(client.control("GET", "policies", Value::Null)[0]["hits"], 3);
    client.control("DELETE", &format!("policies/{id}"), Value::Null);
    assert_eq!(client.put(&tags_api, other_cost).status, 200);
}

#[test]
fn a_write_that_a_policy_undoes_is_not_needless_but_one_that_asks_for_nothing_is() {
    let mut client = Client::with_subnet();
    policy(&mut client, json!({"kind": "overwrite", "tag": "env", "value": "theirs"}));
    for _ in 0..2 {
        client.put(NIC, tagged_nic(json!({"env": "ours"})));
    }
    assert!(client.breaches().is_empty());
    client.put(NIC, tagged_nic(json!({"env": "theirs"})));
    assert_eq!(client.breaches(), ["needlessWrite"]);
}

#[test]
fn remediation_changes_what_exists_and_excuses_only_a_client_that_has_not_read_it_since() {
    for (reads_first, breaches) in [(false, 0), (true, 1)] {
        let mut client = Client::with_subnet();
        let before = client.put(NIC, nic(None));
        let id = policy(&mut client, json!({"kind": "add", "tag": "cost", "value": "7"}));
        let remediate = format!("policies/{id}/remediate");
        assert_eq!(client.control("POST", &remediate, Value::Null), json!([NIC]));
        assert_eq!(client.control("POST", &remediate, Value::Null), json!([]));
        if reads_first {
            let after = client.get(NIC);
            assert_eq!(after.body()["tags"], json!({"cost": "7"}));
            assert_ne!(after.body()["etag"], before.body()["etag"]);
        }
        client.put(NIC, tagged_nic(json!({"cost": "7"})));
        assert_eq!(client.breaches().len(), breaches);
    }
}

#[test]
fn the_autoscaler_stays_within_bounds_and_leaves_fixed_pools_alone() {
    let mut client = with_pools();
    for (asked, count) in [(4, 4), (99, 5), (0, 2)] {
        assert_eq!(
            client.control("POST", &format!("autoscale{POOL}"), json!({"count": asked}))["count"],
            count
        );
        assert_eq!(client.get(POOL).properties()["count"], count);
    }
    let fixed =
        client.call("POST", &format!("/_sim/autoscale{CLUSTER}/agentPools/system"), json!({"count": 2}));
    assert_eq!(fixed.error(), (409, "AutoScalingDisabled"));
}

#[test]
fn auto_upgrade_holds_the_cluster_through_the_control_plane_and_each_pool() {
    let mut client = with_pools();
    client.control("POST", "holds", json!({"type": "agentPools", "name": "work"}));
    assert_eq!([upgrade(&mut client, "1.35"), upgrade(&mut client, "1.34")], [400, 202]);
    assert_eq!((upgrade(&mut client, "1.34"), running(&mut client)), (409, vec!["shop".to_owned()]));
    client.wait(130);
    assert_eq!(running(&mut client), ["system"]);
    assert_eq!(client.get(POOL).properties()["orchestratorVersion"], "1.33");
    client.wait(999);
    assert_eq!(running(&mut client), ["work"]);
    assert_eq!(client.get(CLUSTER).state(), (200, "Upgrading"));

    client.control("DELETE", "holds", Value::Null);
    let cluster = client.get(CLUSTER);
    assert_eq!(cluster.state(), (200, "Succeeded"));
    let pools = cluster.properties()["agentPoolProfiles"].items();
    assert_eq!(column(pools, "currentOrchestratorVersion"), ["1.34.2", "1.34.2"]);
    assert_eq!(column(pools, "provisioningState"), ["Succeeded", "Succeeded"]);
}

#[test]
fn a_failed_step_ends_an_auto_upgrade() {
    let mut client = with_pools();
    client.control(
        "POST",
        "faults",
        json!({"name": "system", "effect": {"kind": "failOperation", "code": "No"}}),
    );
    upgrade(&mut client, "1.34");
    client.wait(999);
    assert_eq!(client.get(CLUSTER).state(), (200, "Failed"));
    assert_eq!(client.get(POOL).properties()["orchestratorVersion"], "1.33");
}

#[test]
fn a_write_during_auto_upgrade_is_a_breach_only_once_the_client_has_been_shown_it() {
    for reads_first in [false, true] {
        let mut client = with_pools();
        upgrade(&mut client, "1.34");
        if reads_first {
            client.get(CLUSTER);
        }
        assert_eq!(client.put(POOL, json!({})).status, 409);
        assert_eq!(client.breaches().len(), usize::from(reads_first));
        client.put(POOL, json!({}));
        assert_eq!(client.breaches().last().unwrap(), "writeDuringOperation");
    }
}
