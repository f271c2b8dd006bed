use serde_json::{Value, json};

use super::harness::*;

#[test]
fn a_group_is_written_at_once_and_loses_omitted_tags() {
    let mut client = Client::new();
    let id = "/subscriptions/s/resourcegroups/other";
    let created = client.put(id, json!({"location": "West Europe", "tags": {"a": "b"}}));
    assert_eq!(created.state(), (201, "Succeeded"));
    assert_eq!(created.body()["id"], "/subscriptions/s/resourceGroups/other");
    assert_eq!(created.body()["location"], "westeurope");
    let updated = client.put(id, json!({"location": "westeurope"}));
    assert_eq!(
        (updated.status, &updated.body()["tags"], &updated.body()["etag"]),
        (200, &Value::Null, &Value::Null)
    );
    assert_eq!(client.put(id, json!({"location": "eastus"})).error(), (409, "InvalidResourceGroupLocation"));
    assert_eq!(client.call("HEAD", id, Value::Null).status, 204);
}

#[test]
fn deleting_a_group_is_followed_by_location_and_takes_its_contents() {
    let mut client = Client::with_subnet();
    client.seed(NIC, nic(None));
    client.seed(&format!("{GROUP}-2"), json!({}));
    let accepted = client.delete(GROUP);
    assert_eq!((accepted.status, accepted.header("retry-after")), (202, Some("15")));
    assert_eq!(accepted.header("azure-asyncoperation"), None);
    client.wait(15);
    let running = client.poll(&accepted);
    assert_eq!(running.status, 202);
    assert_ne!(running.header("location"), accepted.header("location"));
    assert_eq!(client.get(GROUP).state(), (200, "Deleting"));
    for (id, body) in [(ZONE, zone()), (NIC, nic(None)), (GROUP, json!({"location": "westeurope"}))] {
        assert_eq!(client.put(id, body).error(), (409, "ResourceGroupBeingDeleted"));
    }

    assert_eq!(client.finish(&accepted).status, 200);
    assert_eq!(client.delete(NIC).error(), (404, "ResourceGroupNotFound"));
    assert_eq!(
        column(client.control("GET", "resources", Value::Null).as_array().unwrap(), "name"),
        ["Shop-RG-2"]
    );
}

#[test]
fn a_group_stays_while_an_outsider_uses_its_subnet() {
    let mut client = Client::with_subnet();
    client.seed(&NIC.replace("Shop-RG", "other"), nic(None));
    let accepted = client.delete(GROUP);
    assert_eq!(client.finish(&accepted).error(), (409, "ResourceGroupDeletionBlocked"));
    assert_eq!(client.get(GROUP).state(), (200, "Succeeded"));
}

#[test]
fn a_groups_resources_follow_an_empty_page_and_include_foreign_types_and_links() {
    let mut client = Client::with_subnet();
    client.seed(ZONE, zone());
    client.seed(LINK, link());
    client.seed(
        &format!("{GROUP}/providers/Microsoft.Storage/storageAccounts/logs"),
        json!({"tags": {"a": "b"}}),
    );
    let pages = client.pages(&format!("{GROUP}/resources"));
    assert!(pages[0].is_empty());
    assert_eq!(column(&pages[1], "name"), ["shop.internal", "shop.internal/main", "main", "logs"]);
    let tagged = client.pages(&format!("{GROUP}/resources?api-version=1&$filter=tagName%20eq%20%27A%27"));
    assert_eq!(column(&tagged.concat(), "name"), ["logs"]);
}

#[test]
fn the_tags_api_merges_and_deletes_but_patch_replaces() {
    let mut client = Client::new();
    let url = format!("{GROUP}/providers/Microsoft.Resources/tags/default");
    let mut change = |operation, tags| {
        let response =
            client.call("PATCH", &url, json!({"operation": operation, "properties": {"tags": tags}}));
        response.properties()["tags"].clone()
    };
    assert_eq!(change("Replace", json!({"a": "1", "b": "2"})), json!({"a": "1", "b": "2"}));
    assert_eq!(change("Merge", json!({"A": "3"})), json!({"A": "3", "b": "2"}));
    assert_eq!(change("Delete", json!({"b": "2"})), json!({"A": "3"}));
    assert_eq!(client.call("PATCH", GROUP, json!({"tags": {"c": "4"}})).body()["tags"], json!({"c": "4"}));
    let slashed = client.call("PATCH", GROUP, json!({"tags": {"example.com/key": ""}}));
    assert_eq!(slashed.error(), (400, "InvalidTagNameCharacters"));
}

#[test]
fn the_tags_api_deletes_by_name_or_by_name_and_value() {
    let mut client = Client::new();
    client.tamper(GROUP, json!({"tags": {"a": "1", "b": "2", "c": "3"}}));
    let body = json!({"operation": "Delete", "properties": {"tags": {"a": "other", "B": "2", "c": ""}}});
    let left = client.call("PATCH", &format!("{GROUP}/providers/Microsoft.Resources/tags/default"), body);
    assert_eq!(left.properties()["tags"], json!({"a": "1"}));
}

#[test]
fn a_patch_applies_or_refuses_every_top_level_member() {
    let mut client = Client::with_subnet();
    client.seed(CLUSTER, cluster("1.33"));
    assert_eq!(client.call("PATCH", GROUP, json!({"managedBy": "x"})).body()["managedBy"], "x");
    let patched = client.call("PATCH", CLUSTER, json!({"sku": {"tier": "Standard"}}));
    assert_eq!(patched.body()["sku"]["tier"], "Standard");
    let moved = client.call("PATCH", VNET, json!({"location": "eastus"}));
    assert_eq!(moved.error(), (409, "InvalidResourceLocation"));
    assert!(client.breaches().is_empty());
}
