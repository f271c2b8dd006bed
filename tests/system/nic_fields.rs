//! A NIC's configurations and attachments, beside those of other actors.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const A: &str = "networkInterfaces/a";
const POOLS: &str = "loadBalancerBackendAddressPools";
const RULES: &str = "loadBalancerInboundNatRules";

fn dual_stack(fields: Value) -> Value {
    let mut manifest = with_nics(&["a"]);
    manifest["spec"]["virtualNetworks"] = json!([{
        "name": "main",
        "addressPrefixes": ["10.20.0.0/16", "fd00:20::/48"],
        "subnets": [{"name": "nodes", "addressPrefixes": ["10.20.0.0/22", "fd00:20::/64"]}],
    }]);
    set(&mut manifest["spec"]["networkInterfaces"][0], fields);
    manifest
}

fn configuration(name: &str, properties: Value) -> Value {
    json!({"name": name, "properties": properties})
}

#[tokio::test]
async fn configurations_and_attachments_are_made_repaired_changed_and_cleared_while_others_stay() {
    let system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    let (azure, id) = (&system.azure, nic("a"));
    azure.provide("loadBalancers/lb").await;
    let their_pool = azure.provide("loadBalancers/lb/backendAddressPools/theirs").await;
    let theirs = configuration("theirs", json!({"subnet": {"id": subnet("nodes")}}));

    for (round, address) in [("one", "10.20.0.21"), ("two", "10.20.0.22")] {
        let group = azure.provide(&format!("networkSecurityGroups/{round}")).await;
        let public = azure.provide(&format!("publicIPAddresses/{round}")).await;
        let pool = azure.provide(&format!("loadBalancers/lb/backendAddressPools/{round}")).await;
        let rule = azure.provide(&format!("loadBalancers/lb/inboundNatRules/{round}")).await;
        let fields = json!({
            "networkSecurityGroup": group,
            "publicIpAddress": public,
            "loadBalancerBackendPools": [pool],
            "loadBalancerNatRules": [rule],
            "ipConfigurations": [{"name": round, "privateIpAddress": address}, {"name": "six", "ipVersion": "IPv6"}],
        });
        let stack = system.converge(&dual_stack(fields)).await;
        assert!(stack.output(A, "privateIpv6Address").starts_with("fd00:20::"), "{stack:?}");
        assert!(stack.output(A, "privateIpAddresses").contains(address), "{stack:?}");
        let attached = json!({"primary": true, "publicIPAddress": {"id": public}, POOLS: [{"id": pool}], RULES: [{"id": rule}]});
        let mut all = json!([
            configuration("pipConfig", attached),
            configuration(round, json!({"privateIPAddress": address, "privateIPAllocationMethod": "Static"})),
            configuration("six", json!({"privateIPAddressVersion": "IPv6"})),
        ]);
        let shape = |all: &Value| json!({"networkSecurityGroup": {"id": group}, "ipConfigurations": all});
        if round == "one" {
            azure.assert_has(&id, shape(&all)).await;
            let mut edited = azure.get(&id).await;
            unset(&mut edited["properties"], &["networkSecurityGroup"]);
            let configurations = &mut edited["properties"]["ipConfigurations"];
            configurations[0]["properties"][POOLS] = json!([{"id": their_pool}]);
            configurations[1]["properties"]["privateIPAddress"] = json!("10.20.0.99");
            push(configurations, theirs.clone());
            azure.put(&id, edited).await;
            system.reconcile("shop").await;
            for (field, old, new) in [
                ("networkSecurityGroup", Value::Null, json!({"id": group})),
                ("loadBalancerBackendPools", Value::Null, json!({"id": pool})),
                ("ipConfigurations.one.privateIpAddress", json!("10.20.0.99"), json!(address)),
            ] {
                system.drift_reported("shop", A, field, old, new).await;
            }
            system.ready("shop").await;
        }
        push(&mut all[0]["properties"][POOLS], json!({"id": their_pool}));
        push(&mut all, theirs.clone());
        azure.assert_has(&id, shape(&all)).await;
        system.assert_settled("shop").await;
    }

    let stack = system.converge(&dual_stack(json!({}))).await;
    assert_eq!(stack.output(A, "privateIpv6Address"), "");
    let bare = configuration(
        "pipConfig",
        json!({"publicIPAddress": null, POOLS: [{"id": their_pool}], RULES: null}),
    );
    azure.assert_has(&id, json!({"networkSecurityGroup": null, "ipConfigurations": [bare, theirs]})).await;
    system.assert_settled("shop").await;
    system.finish().await;
}
