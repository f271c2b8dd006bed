use serde_json::{Value, json};

use super::harness::*;
use crate::model::Response;
use crate::model::json::{Json, members};

fn body(properties: Value) -> Value {
    with(cluster("1.33"), json!({"properties": properties}))
}

fn write(client: &mut Client, properties: Value) -> Value {
    client.put_and_finish(CLUSTER, body(properties)).properties().clone()
}

fn assert_invalid(response: &Response) {
    assert_eq!(response.bare_error(), (400, "InvalidParameter"), "{response:?}");
}

#[test]
fn the_oidc_issuer_has_a_stable_url_stays_on_and_is_needed_for_workload_identity() {
    let mut client = Client::with_subnet();
    let workload = json!({"securityProfile": {"workloadIdentity": {"enabled": true}}});
    let issuer = |enabled: bool| json!({"oidcIssuerProfile": {"enabled": enabled}});
    assert_invalid(&client.put(CLUSTER, body(workload.clone())));
    assert_eq!(write(&mut client, json!({}))["oidcIssuerProfile"], json!({"enabled": false}));
    let first = write(&mut client, issuer(true))["oidcIssuerProfile"].clone();
    assert!(first["issuerURL"].text().starts_with("https://westeurope.oic."));
    for properties in [issuer(true), workload, json!({"oidcIssuerProfile": {}})] {
        assert_eq!(write(&mut client, properties)["oidcIssuerProfile"], first);
    }
    assert_eq!(
        client.put(CLUSTER, body(issuer(false))).bare_error(),
        (400, "OIDCIssuerFeatureCannotBeDisabled")
    );
}

#[test]
fn a_cluster_gains_a_lasting_kubelet_identity_unless_one_is_given() {
    let mut client = Client::with_subnet();
    let first = write(&mut client, json!({}))["identityProfile"].clone();
    let kubelet = &first["kubeletidentity"];
    assert!(kubelet["resourceId"].text().ends_with("/userAssignedIdentities/shop-agentpool"));
    assert!(kubelet["clientId"].is_string() && kubelet["clientId"] != kubelet["objectId"]);
    assert_eq!(write(&mut client, json!({"identityProfile": {}}))["identityProfile"], first);
    let given = json!({"kubeletidentity": {"resourceId": "r", "clientId": "c", "objectId": "o"}});
    assert_eq!(write(&mut client, json!({"identityProfile": given}))["identityProfile"], given);
}

#[test]
fn a_user_assigned_identity_is_exactly_one_and_gains_stable_ids() {
    let mut client = Client::with_subnet();
    let with_identity = |kind: &str, assigned: Value| {
        with(cluster("1.33"), json!({"identity": {"type": kind, "userAssignedIdentities": assigned}}))
    };
    assert_invalid(&client.put(CLUSTER, with_identity("UserAssigned", json!({}))));
    assert_invalid(&client.put(CLUSTER, with_identity("UserAssigned", json!({"a": {}, "b": {}}))));
    assert_invalid(&client.put(CLUSTER, with_identity("SystemAssigned", json!({"a": {}}))));

    let mut assign = |name: &str| {
        let read = client.put_and_finish(CLUSTER, with_identity("UserAssigned", json!({name: {}})));
        read.body()["identity"]["userAssignedIdentities"].clone()
    };
    let first = assign("a");
    assert!(first["a"]["clientId"].is_string() && first["a"]["principalId"].is_string());
    assert!(assign("b")["a"].is_null());
    assert_eq!(assign("a"), first);
    let system = client.put_and_finish(CLUSTER, cluster("1.33")).body()["identity"].clone();
    assert!(system["principalId"].is_string() && system["userAssignedIdentities"].is_null());
    assert_eq!(client.put_and_finish(CLUSTER, cluster("1.33")).body()["identity"], system);
}

#[test]
fn a_given_autoscaler_profile_gains_the_defaults_that_it_lacks() {
    let mut client = Client::with_subnet();
    assert!(write(&mut client, json!({}))["autoScalerProfile"].is_null());
    let read = write(&mut client, json!({"autoScalerProfile": {"expander": "priority"}}));
    let profile = &read["autoScalerProfile"];
    assert_eq!(members(profile).count(), 17);
    assert_eq!((profile["expander"].text(), profile["scan-interval"].text()), ("priority", "10s"));
}

#[test]
fn a_load_balancer_has_one_source_of_outbound_addresses() {
    let mut client = Client::with_subnet();
    let balancer = |profile: Value| json!({"networkProfile": {"loadBalancerProfile": profile}});
    let managed = |read: Value| read["networkProfile"]["loadBalancerProfile"]["managedOutboundIPs"].clone();
    let own = json!({"outboundIPs": {"publicIPs": [{"id": "a"}]}});
    let both = with(own.clone(), json!({"managedOutboundIPs": {"count": 2}}));
    assert_invalid(&client.put(CLUSTER, body(balancer(both))));
    assert_eq!(managed(write(&mut client, json!({}))), json!({"count": 1}));
    let routed = json!({"networkProfile": {"outboundType": "userDefinedRouting"}});
    assert!(managed(write(&mut client, routed)).is_null());
    let balanced = json!({"networkProfile": {"outboundType": "loadBalancer"}});
    assert_eq!(managed(write(&mut client, balanced.clone())), json!({"count": 1}));
    assert!(managed(write(&mut client, balancer(own))).is_null());
    assert!(managed(write(&mut client, balanced)).is_null());
}

#[test]
fn local_accounts_can_be_disabled_only_with_entra_id_which_gains_a_tenant() {
    let mut client = Client::with_subnet();
    assert_invalid(&client.put(CLUSTER, body(json!({"disableLocalAccounts": true}))));
    let read = write(&mut client, json!({"disableLocalAccounts": true, "aadProfile": {"managed": true}}));
    assert_eq!(read["aadProfile"]["tenantID"].text(), client.get(CLUSTER).body()["identity"]["tenantId"]);
}

#[test]
fn authorized_ranges_are_kept_if_omitted_and_vanish_if_empty() {
    let mut client = Client::with_subnet();
    let mut ranges = |profile: Value| {
        write(&mut client, json!({"apiServerAccessProfile": profile}))["apiServerAccessProfile"]["authorizedIPRanges"].clone()
    };
    let given = ranges(json!({"authorizedIPRanges": ["203.0.113.0/24"]}));
    assert_eq!(given, json!(["203.0.113.0/24"]));
    assert_eq!(ranges(json!({"enablePrivateCluster": false})), given);
    assert_eq!(ranges(Value::Null), given);
    assert!(ranges(json!({"authorizedIPRanges": []})).is_null());
}

#[test]
fn a_private_cluster_can_do_without_a_public_name() {
    let mut client = Client::with_subnet();
    let mut read = |public: bool| {
        let profile = json!({"enablePrivateCluster": true, "enablePrivateClusterPublicFQDN": public});
        write(&mut client, json!({"apiServerAccessProfile": profile}))
    };
    let (shown, hidden) = (read(true), read(false));
    assert!(shown["fqdn"].is_string() && hidden["fqdn"].is_null() && hidden["privateFQDN"].is_string());
    assert_eq!(read(true)["fqdn"], shown["fqdn"]);
}
