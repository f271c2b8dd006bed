use serde_json::{Value, json};

use super::harness::*;
use crate::model::json::Json;

fn with_zone() -> Client {
    let mut client = Client::with_subnet();
    client.seed(ZONE, zone());
    client
}

#[test]
fn an_empty_if_match_is_no_condition() {
    assert_eq!(with_zone().put_if(RECORD, ("if-match", ""), record("10.20.1.5")).status, 201);
}

#[test]
fn a_zone_is_accepted_with_an_empty_body_and_appears_only_at_the_end() {
    let mut client = Client::new();
    let accepted = client.put(ZONE, zone());
    assert_eq!(
        (accepted.status, accepted.body(), accepted.header("retry-after")),
        (202, &json!({}), Some("30"))
    );
    assert!(accepted.header("location").unwrap().contains("==?"));
    client.wait(30);
    let running = client.poll(&accepted);
    assert_eq!((running.status, running.body()), (202, &json!({"status": "InProgress"})));
    assert_eq!(client.get(ZONE).error(), (404, "ResourceNotFound"));
    assert_eq!(client.put(ZONE, zone()).bare_error(), (409, "Conflict"));

    assert_eq!(client.finish(&accepted).body(), &json!({"status": "Succeeded"}));
    let read = client.get(ZONE);
    assert!(read.body()["id"].text().contains("/resourceGroups/shop-rg/"));
    assert_eq!(read.properties()["numberOfRecordSets"], 1);
    assert_eq!(client.get(&format!("{ZONE}/SOA/@")).properties()["fqdn"], "shop.internal.");
    assert_eq!(client.delete(&format!("{ZONE}/SOA/@")).status, 400);
}

#[test]
fn a_zones_precondition_fails_late_and_changes_nothing() {
    let mut client = with_zone();
    let before = client.get(ZONE);
    for condition in [("if-none-match", "*"), ("if-match", "stale")] {
        let accepted = client.put_if(ZONE, condition, with(zone(), json!({"tags": {"a": "b"}})));
        assert_eq!(accepted.status, 202);
        let ended = client.finish(&accepted);
        assert_eq!((ended.error(), ended.body()["status"].text()), ((200, "PreconditionFailed"), "Failed"));
    }
    assert_eq!(client.get(ZONE).body(), before.body());
}

#[test]
fn a_zone_cannot_go_before_its_links_but_takes_its_records() {
    let mut client = with_zone();
    client.put(RECORD, record("10.20.1.4"));
    let linking = client.put(LINK, link());
    assert_eq!(client.delete(ZONE).error(), (409, "CannotDeleteResource"));
    client.finish(&linking);
    let links = client.pages(&format!("{ZONE}/virtualNetworkLinks")).concat();
    assert_eq!(column(&links, "name"), ["main"]);
    assert_eq!(links[0]["properties"]["virtualNetwork"]["id"], VNET);
    assert!(links[0]["etag"].text().starts_with('"'));
    assert_eq!(client.delete(ZONE).error(), (409, "CannotDeleteResource"));

    for id in [LINK, ZONE] {
        let accepted = client.delete(id);
        assert_eq!(client.finish(&accepted).body()["status"], "Succeeded");
    }
    assert_eq!(client.delete(RECORD).error(), (404, "ParentResourceNotFound"));
    assert_eq!(client.get(LINK).error(), (404, "ResourceNotFound"));
    assert_eq!((client.delete(LINK).status, client.delete(ZONE).status), (204, 204));
}

#[test]
fn a_vnet_is_linked_once_to_a_zone_and_registers_in_one() {
    let mut client = with_zone();
    let registering = with(link(), json!({"properties": {"registrationEnabled": true}}));
    client.put(LINK, registering.clone());
    client.wait(31);
    assert_eq!(client.get(LINK).properties()["virtualNetworkLinkState"], "InProgress");
    client.seed(&ZONE.replace("shop.", "corp."), zone());
    for (id, body) in [(format!("{LINK}2"), link()), (LINK.replace("shop.", "corp."), registering)] {
        let accepted = client.put(&id, body);
        assert_eq!(client.finish(&accepted).error(), (200, "Conflict"));
    }
    assert_eq!(client.get(LINK).properties()["virtualNetworkLinkState"], "Completed");
}

#[test]
fn a_record_set_is_replaced_at_once_and_its_errors_are_bare() {
    let mut client = with_zone();
    assert_eq!(client.get(RECORD).bare_error(), (404, "NotFound"));
    let created =
        client.put(RECORD, with(record("10.20.1.4"), json!({"properties": {"metadata": {"a": "b"}}})));
    assert_eq!((created.state(), created.properties()["fqdn"].text()), ((201, ""), "db.shop.internal."));
    assert!(created.body()["id"].text().ends_with("/A/db"));
    for condition in [("if-none-match", "*"), ("if-match", "stale")] {
        assert_eq!(
            client.put_if(RECORD, condition, record("10.20.1.5")).bare_error(),
            (412, "PreconditionFailed")
        );
    }
    let replaced = client.put_if(RECORD, ("if-match", created.body()["etag"].text()), record("10.20.1.5"));
    assert_eq!((replaced.status, &replaced.properties()["metadata"]), (200, &Value::Null));
    assert_eq!(client.put(RECORD, record("db")).bare_error(), (400, "BadRequest"));
    let alias = json!({"properties": {"ttl": 1, "cnameRecord": {"cname": "x"}}});
    assert_eq!(client.put(&format!("{ZONE}/CNAME/db"), alias).bare_error(), (409, "Conflict"));
    assert_eq!((client.delete(RECORD).status, client.delete(RECORD).status), (200, 204));
}

#[test]
fn record_lists_come_in_pages_of_a_hundred() {
    let mut client = with_zone();
    (0..150).for_each(|number| client.seed(&format!("{RECORD}{number}"), record("10.20.1.4")));
    let mut sizes = |list| client.pages(&format!("{ZONE}/{list}")).iter().map(Vec::len).collect::<Vec<_>>();
    assert_eq!((sizes("ALL"), sizes("A"), sizes("TXT")), (vec![100, 51], vec![100, 50], vec![0]));
}

#[test]
fn a_zone_holds_only_fifteen_tags() {
    let tags: Value = (0..16).map(|number| (format!("t{number}"), "")).collect();
    assert_eq!(Client::new().put(ZONE, with(zone(), json!({"tags": tags}))).error(), (400, "TooManyTags"));
}

#[test]
fn a_dns_tag_name_has_no_special_characters() {
    let mut client = Client::new();
    let tagged = |name: &str| with(zone(), json!({"tags": {name: "x"}}));
    for name in ["a$", "a#", "a@", "a!", "a*", "a b", "é", "1a"] {
        assert_eq!(client.put(ZONE, tagged(name)).error(), (400, "InvalidTagNameCharacters"), "{name}");
    }
    assert_eq!(client.put(ZONE, tagged("a_B-1.c:d")).status, 202);
}
