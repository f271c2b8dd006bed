//! Role assignments, and the limits on what an identity may grant.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const PATH: &str = "roleAssignments/read";
const APP: &str = "ManagedIdentity/userAssignedIdentities";
const PERSON: &str = "22222222-2222-2222-2222-222222222222";

async fn start() -> System {
    System::with(&[COORDINATOR, NETWORK, RESOURCES]).await
}

fn granting(role: &str) -> Value {
    let assignment = json!({"name": "read", "role": role, "principal": "resources/app"});
    stack("shop", json!({"resources": [resource("app", APP, json!({}))], "roleAssignments": [assignment]}))
}

async fn assignments(azure: &Azure) -> Value {
    let all = azure.resources().await.into_iter();
    all.filter(|it| text(&it["id"]).contains("/roleAssignments/"))
        .map(|mut it| it["properties"].take())
        .collect()
}

#[tokio::test]
async fn an_unknown_principal_is_waited_out_and_a_remade_one_is_followed() {
    let system = start().await;
    let azure = &system.azure;
    let effect = json!({"kind": "error", "status": 400, "code": "PrincipalNotFound"});
    azure.fault(json!({"method": "PUT", "type": "roleAssignments", "count": 2, "effect": effect})).await;
    system.converge(&granting("Reader")).await;
    assert!(system.states("shop").await.iter().all(|event| !Stack(event["stack"].clone()).is("Stalled")));

    azure.remove(&id_of(&format!("{APP}/app"))).await;
    system.reconcile("shop").await;
    system.until_reason("shop", "resources/app", "Vanished").await;
    system.reconcile("shop").await;
    let stack = system.ready("shop").await;
    assert_fits(
        &assignments(azure).await,
        &json!([{"principalId": stack.output("resources/app", "principalId")}]),
    );

    system.converge(&granting("Network Contributor")).await;
    let role = assignments(azure).await;
    assert!(
        list(&role).len() == 1
            && text(&role[0]["roleDefinitionId"]).ends_with("4d97b98b-1d4f-4787-a291-c67834d212e7"),
        "{role}"
    );
    system.destroy("shop").await;
    azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn an_equal_grant_under_another_name_is_used_and_left_alone() {
    let system = start().await;
    let scope = system.azure.provide("networkSecurityGroups/theirs").await;
    let theirs = format!("{scope}/providers/Microsoft.Authorization/roleAssignments/{SUBSCRIPTION}");
    let role = "/providers/Microsoft.Authorization/roleDefinitions/acdd72a7-3385-48ef-bd42-f606fba81ae7";
    let properties = json!({"roleDefinitionId": role, "principalId": PERSON, "principalType": "User"});
    system.azure.put(&theirs, json!({"properties": properties})).await;

    let assignment = json!({"name": "read", "role": "reader", "principal": PERSON, "principalType": "User", "scope": scope});
    let stack = system.converge(&stack("shop", json!({"roleAssignments": [assignment]}))).await;
    assert_eq!(stack.phase(PATH), "Unmanaged");
    system.destroy("shop").await;
    assert!(system.azure.log().await.writes().iter().all(|it| !it.path.contains("roleAssignments")));
    system.finish().await;
}

#[tokio::test]
async fn a_denial_just_after_a_grant_is_retried_and_any_other_stalls() {
    let system = start().await;
    let mut manifest = granting("Reader");
    push(&mut manifest["spec"]["resources"], resource("after", "Toys/widgets", json!({"dependsOn": [PATH]})));
    push(&mut manifest["spec"]["resources"], resource("apart", "Toys/widgets", json!({})));
    for name in ["after", "apart"] {
        system.azure.refuse("PUT", "widgets", name, 403, "LinkedAuthorizationFailed").await;
    }
    system.apply(&manifest).await;
    system.until_reason("shop", "resources/apart", "Failed").await;
    system.until_reason("shop", "resources/after", "Busy").await;
    system.azure.clear_faults().await;
    system.until("shop", "the retry", |it| it.phase("resources/after") == "Ready").await;
    system.finish().await;
}

#[tokio::test]
async fn an_identity_is_held_to_its_types_and_roles() {
    let mut system = System::with(&[]).await;
    let open = json!({"name": "default", "namespaces": ["*"], "subscriptions": ["*"]});
    let mut limited = json!({"name": "limited", "resourceTypes": ["Microsoft.ManagedIdentity/*"], "roles": ["Reader", "Owner"]});
    set(
        &mut limited,
        json!({"namespaces": ["*"], "subscriptions": ["*"], "type": "ClientSecret", "tenantId": SUBSCRIPTION, "clientId": PERSON, "clientSecretFile": system.file("secret", "secret")}),
    );
    system.set(
        "LAZULI_IDENTITIES",
        &system.file("identities.json", &json!({"identities": [open, limited]}).to_string()),
    );
    system.run(&[COORDINATOR, NETWORK, RESOURCES]).await;

    let as_limited = |mut manifest: Value| {
        manifest["spec"]["identity"] = json!("limited");
        manifest
    };
    let other_type = stack("shop", json!({"resources": [resource("toy", "Toys/widgets", json!({}))]}));
    for manifest in [granting("Owner"), as_limited(granting("Contributor")), as_limited(other_type)] {
        assert_eq!(system.refusal("apply", json!({"stack": manifest})).await["code"], "Forbidden");
    }

    // Only its definition shows that a custom role can grant roles.
    let scope = format!("/subscriptions/{SUBSCRIPTION}");
    let properties = json!({"roleName": "Helper", "assignableScopes": [scope], "permissions": [{"actions": ["Microsoft.Authorization/*"]}]});
    system
        .azure
        .put(
            &format!("{scope}/providers/Microsoft.Authorization/roleDefinitions/{PERSON}"),
            json!({"properties": properties}),
        )
        .await;
    system.apply(&granting("Helper")).await;
    let stack = system.until_reason("shop", PATH, "Failed").await;
    assert!(text(&stack.item(PATH)["message"]).contains("can grant roles"), "{stack:?}");
    assert_fits(&assignments(&system.azure).await, &Value::Null);
    system.converge(&as_limited(granting("Owner"))).await;
    system.finish().await;
}

#[tokio::test]
async fn a_custom_role_is_named_by_its_path_and_an_import_tells_what_it_leaves_out() {
    let system = start().await;
    let subscription = format!("/subscriptions/{SUBSCRIPTION}");
    let permissions = json!([{"actions": ["Microsoft.Network/*/read"]}]);
    let properties =
        json!({"roleName": "Looker", "permissions": permissions, "assignableScopes": [subscription]});
    let definition = json!({"parent": subscription, "azureName": PERSON, "body": {"properties": properties}});
    let mut manifest = granting("resources/looker");
    push(&mut manifest["spec"]["resources"], resource("looker", "Authorization/roleDefinitions", definition));
    let elsewhere = id_of("Network/networkSecurityGroups/far").replace("shop-rg", "theirs");
    system.azure.put(&elsewhere, json!({})).await;
    let grant = json!({"name": "far", "role": "Reader", "principal": "resources/app", "scope": elsewhere});
    push(&mut manifest["spec"]["roleAssignments"], grant);
    system.converge(&manifest).await;
    assert!(assignments(&system.azure).await.to_string().contains(&format!("roleDefinitions/{PERSON}")));

    let asked = json!({"name": "shop", "subscriptionId": SUBSCRIPTION, "resourceGroup": "shop-rg"});
    let imported = system.ask("import", asked).await.to_string();
    assert!(imported.contains("custom role") && imported.contains("has 1 outside this group"), "{imported}");
    system.destroy("shop").await;
    system.finish().await;
}

#[tokio::test]
async fn one_list_checks_the_assignments_of_a_subscription_and_a_deleted_one_is_made_again() {
    let mut system = System::with(&[]).await;
    system.set("LAZULI_RESYNC", "2s");
    system.run(&[COORDINATOR, NETWORK, RESOURCES]).await;
    let mut ids = Vec::new();
    for name in ["a", "b", "c", "d"] {
        let mut manifest = moved(granting("Reader"), name, SUBSCRIPTION);
        manifest["spec"]["roleAssignments"][0]["scope"] = json!("resources/app");
        ids.push(text(&system.converge(&manifest).await.item(PATH)["id"]).to_owned());
    }
    let wide = format!("/subscriptions/{SUBSCRIPTION}/providers/Microsoft.Authorization/roleAssignments");
    // The first round may still overlap with the creations.
    for _ in 0..2 {
        system.azure.clear_log().await;
        system.azure.until("two lists", |log| log.calls("GET", &wide).len() >= 2).await;
    }
    let log = system.azure.log().await;
    assert!(ids.iter().all(|id| log.calls("GET", id).is_empty()), "{:#?}", log.0);

    system.azure.remove(&ids[2]).await;
    let log = system.azure.until("the repair", |log| !log.writes().is_empty()).await;
    assert_eq!(log.writes_to(&ids[2]), ["PUT"]);
    system.finish().await;
}
