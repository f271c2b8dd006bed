//! Address pools: no range is given twice, and none moves.

use lazuli_tests::{fleet::*, manifest::*, *};
use serde_json::{Value, json};

const RUNNING: [&str; 2] = [COORDINATOR, NETWORK];

async fn with_pool(prefixes: &[&str]) -> System {
    let system = System::with(&RUNNING).await;
    system.define(&address_pool(json!({"prefixes": prefixes}))).await;
    system
}

fn with_vnet(name: &str, vnet: Value) -> Value {
    let mut whole = json!({"name": "main"});
    set(&mut whole, vnet);
    moved(stack(name, json!({"virtualNetworks": [whole]})), name, SUBSCRIPTION)
}

fn spoke(name: &str) -> Value {
    with_vnet(name, json!({"addressFrom": {"pool": "spokes", "prefixLength": 24}}))
}

async fn ranges(system: &System, name: &str) -> Value {
    system.azure.properties(&vnet_of(name)).await["addressSpace"]["addressPrefixes"].take()
}

/// Applies a spoke, and returns the range that its vnet has in Azure.
async fn range_for(system: &System, name: &str) -> String {
    system.converge(&spoke(name)).await;
    text(&ranges(system, name).await[0]).to_owned()
}

async fn lose_the_store(system: &mut System) {
    RUNNING.iter().for_each(|program| system.kill(program));
    system.nats.wipe().await;
    system.run(&RUNNING).await;
}

#[tokio::test]
async fn fixed_ranges_count_a_plan_reserves_nothing_and_a_full_pool_gives_its_numbers() {
    let mut system = with_pool(&["10.64.0.0/22"]).await;
    system.converge(&with_vnet("fixed", json!({"addressPrefixes": ["10.64.0.0/23"]}))).await;
    assert!(json!(system.plan(&spoke("planned"), &[]).await).to_string().contains("10.64.2.0/24"));
    system.apply(&spoke("first")).await;
    system.kill(COORDINATOR);
    system.run(&[COORDINATOR]).await;
    assert_eq!(range_for(&system, "second").await, "10.64.3.0/24");
    assert_eq!(range_for(&system, "first").await, "10.64.2.0/24");

    let full = system.refusal("apply", json!({"stack": spoke("third")})).await.to_string();
    assert!(
        full.contains("no free /24") && full.contains("10.64.0.0/22 is 100% full, with 3 ranges"),
        "{full}"
    );
    let taken = with_vnet("squatter", json!({"addressPrefixes": ["10.64.3.0/25"]}));
    assert!(system.refusal("apply", json!({"stack": taken})).await.to_string().contains("10.64.3.0/24"));
    let outsider = system.ask_in("web", "apply", json!({"stack": spoke("outsider")})).await;
    assert_eq!(outsider["error"]["code"], "Forbidden");
    system.finish().await;
}

#[tokio::test]
async fn a_range_is_free_only_once_its_vnet_has_gone_and_is_given_last() {
    let system = with_pool(&["10.64.0.0/22"]).await;
    for name in ["deleted", "orphaned", "abandoned"] {
        range_for(&system, name).await;
    }
    system.destroy("deleted").await;
    for (name, how) in [("orphaned", "orphan"), ("abandoned", "abandon")] {
        system.accepted("delete", json!({"name": name, how: true})).await;
        system.gone(name).await;
    }
    assert_eq!(range_for(&system, "next").await, "10.64.3.0/24");
    assert_eq!(range_for(&system, "last").await, "10.64.0.0/24");

    system.azure.hold("DELETE", "virtualNetworks").await;
    system.delete("last").await;
    system.azure.holding(&vnet_of("last")).await;
    assert_eq!(system.refusal("apply", json!({"stack": spoke("late")})).await["code"], "Conflict");
    assert!(system.exits_with(0, "describe pool/spokes").await.contains("10.64.1.0/24  default/orphaned"));
    system.exits_with(0, "delete pool/spokes --range 10.64.1.0/24").await;
    assert_eq!(range_for(&system, "late").await, "10.64.1.0/24");
    system.finish().await;
}

#[tokio::test]
async fn a_new_subnet_moves_no_other_in_either_family() {
    let system = with_pool(&["10.64.0.0/16", "fd00:1::/48"]).await;
    let with = |names: &[&str]| {
        let subnets: Value = names
            .iter()
            .map(|name| json!({"name": name, "prefixLength": 26, "ipv6PrefixLength": 64}))
            .collect();
        let source = json!({"pool": "spokes", "prefixLength": 24, "ipv6PrefixLength": 56});
        with_vnet("shop", json!({"addressFrom": source, "subnets": subnets}))
    };
    system.converge(&with(&["b"])).await;
    system.converge(&with(&["a", "b"])).await;
    assert_eq!(ranges(&system, "shop").await, json!(["10.64.0.0/24", "fd00:1::/56"]));
    system.azure.assert_has(&subnet("b"), json!({"addressPrefixes": ["10.64.0.0/26", "fd00:1::/64"]})).await;
    system
        .azure
        .assert_has(&subnet("a"), json!({"addressPrefixes": ["10.64.0.64/26", "fd00:1:0:1::/64"]}))
        .await;
    system.assert_settled("shop").await;

    let mut resized = with(&["a", "b"]);
    resized["spec"]["virtualNetworks"][0]["addressFrom"]["prefixLength"] = json!(23);
    assert_eq!(system.refusal("apply", json!({"stack": resized})).await["code"], "Immutable");
    system.finish().await;
}

#[tokio::test]
async fn no_vnet_is_renumbered_after_the_store_is_lost() {
    let mut system = with_pool(&["10.64.0.0/22"]).await;
    let with_subnet = |name| {
        let mut manifest = spoke(name);
        manifest["spec"]["virtualNetworks"][0]["subnets"] = json!([{"name": "nodes", "prefixLength": 26}]);
        manifest
    };
    for name in ["a", "b"] {
        system.converge(&with_subnet(name)).await;
    }
    lose_the_store(&mut system).await;
    system.azure.clear_log().await;
    system.define(&address_pool(json!({"prefixes": ["10.64.0.0/22"]}))).await;
    for name in ["b", "a"] {
        system.converge(&with_subnet(name)).await;
    }
    assert_eq!(
        [ranges(&system, "a").await, ranges(&system, "b").await],
        [json!(["10.64.0.0/24"]), json!(["10.64.1.0/24"])]
    );
    let log = system.azure.log().await;
    assert!(
        log.writes().iter().all(|write| !write.body.to_string().contains("10.64.")),
        "{:#?}",
        log.writes()
    );
    assert_eq!(range_for(&system, "c").await, "10.64.2.0/24");
    system.finish().await;
}

#[tokio::test]
async fn an_export_carries_ranges_revisions_and_deadlines() {
    let mut system = with_pool(&["10.64.0.0/20"]).await;
    let revision = |tag: &str| {
        template(json!({"tags": {"a": tag}, "virtualNetworks": spoke("any")["spec"]["virtualNetworks"]}))
    };
    system.define(&revision("1")).await;
    let mut acme = tenant("acme");
    acme["spec"]["ttl"] = json!("72h");
    let before = system.converge(&acme).await;
    system.define(&revision("2")).await;
    range_for(&system, "kept").await;
    system.accepted("delete", json!({"name": "kept", "orphan": true})).await;
    system.gone("kept").await;
    let export = system.file("export.json", &system.exits_with(0, "export").await);
    let since_the_export = range_for(&system, "later").await;

    lose_the_store(&mut system).await;
    assert_eq!(system.command("lazuli", &["restore", "-f", &export]).await.code, Some(0));
    system.exits_with(0, "resume acme").await;
    let after = system.ready("acme").await;
    for field in ["template", "expiryTime"] {
        assert!(
            after.0["status"][field] == before.0["status"][field] && !after.0["status"][field].is_null(),
            "{field}"
        );
    }
    assert_eq!(system.ask("apply", json!({"stack": acme})).await["changed"], false);
    assert!(system.exits_with(0, "describe pool/spokes").await.contains("10.64.1.0/24  default/kept"));
    system.tenants(&["new"]).await;
    assert_eq!(system.revision_of("new").await, 1);
    assert_eq!(
        [ranges(&system, "new").await[0].take(), json!(since_the_export)],
        ["10.64.15.0/24", "10.64.2.0/24"]
    );
    system.finish().await;
}

#[tokio::test]
async fn two_spokes_of_one_hub_may_not_overlap() {
    let system = System::with(&RUNNING).await;
    system.converge(&with_vnet("hub", json!({"addressPrefixes": ["10.0.0.0/16"]}))).await;
    let peered = |name, range: &str| {
        with_vnet(
            name,
            json!({"addressPrefixes": [range], "peerings": [{"name": "hub", "remoteVirtualNetwork": vnet_of("hub")}]}),
        )
    };
    system.apply(&peered("one", "10.1.0.0/16")).await;
    let refusal = system.refusal("apply", json!({"stack": peered("two", "10.1.128.0/17")})).await;
    assert!(refusal["code"] == "Conflict" && refusal.to_string().contains("10.1.0.0/16"), "{refusal}");
    system.apply(&peered("two", "10.2.0.0/16")).await;
    system.apply(&with_vnet("alone", json!({"addressPrefixes": ["10.1.0.0/16"]}))).await;
    system.finish().await;
}

#[tokio::test]
async fn a_write_keeps_the_link_to_azures_own_address_manager() {
    let system = System::with(&RUNNING).await;
    let mut manifest = with_vnet("shop", json!({"addressPrefixes": ["10.0.0.0/16"]}));
    system.converge(&manifest).await;
    let pool = format!("{GROUP}/providers/Microsoft.Network/networkManagers/central/ipamPools/all");
    let link = json!({"ipamPoolPrefixAllocations": [{"pool": {"id": pool}, "numberOfIpAddresses": "65536"}]});
    system.azure.edit(&vnet("main"), json!({"addressSpace": link})).await;
    system.assert_settled("shop").await;
    manifest["spec"]["virtualNetworks"][0]["dnsServers"] = json!(["10.0.0.4"]);
    system.converge(&manifest).await;
    assert_fits(
        &system.azure.log().await.first("PUT", &vnet("main")).body["properties"]["addressSpace"],
        &link,
    );
    system.finish().await;
}

#[tokio::test]
async fn another_namespace_can_neither_fill_a_closed_pool_nor_free_a_kept_range() {
    let system = with_pool(&["10.64.0.0/22"]).await;
    let mut own = address_pool(json!({"prefixes": ["10.99.0.0/16"], "namespaces": ["web"]}));
    own["metadata"]["name"] = json!("own");
    system.define(&own).await;
    let apply = async |manifest: Value| {
        system.ask_in("web", "apply", json!({"stack": manifest})).await["error"]["code"].take()
    };
    let asking = |pool| with_vnet("wide", json!({"addressFrom": {"pool": pool, "prefixLength": 22}}));
    assert!(apply(with_vnet("wide", json!({"addressPrefixes": ["10.64.0.0/22"]}))).await.is_null());
    system.until_in("web", "wide", "its vnet", |stack| stack.is("Ready")).await;
    assert_eq!([apply(asking("absent")).await, apply(asking("spokes")).await], ["NotFound", "Forbidden"]);
    assert!(apply(asking("own")).await.is_null());
    assert_eq!(range_for(&system, "kept").await, "10.64.0.0/24");

    system.accepted("delete", json!({"name": "kept", "orphan": true})).await;
    system.gone("kept").await;
    assert!(apply(with_vnet("kept", json!({"addressPrefixes": ["10.99.3.0/24"]}))).await.is_null());
    system.until_in("web", "kept", "a stall", |stack| stack.is("Stalled")).await;
    system.exits_with(0, "delete web/kept --wait").await;
    assert_eq!(range_for(&system, "next").await, "10.64.1.0/24");

    let many: Value = (0..65)
        .map(|it| json!({"name": format!("v{it}"), "addressFrom": {"pool": "own", "prefixLength": 28}}))
        .collect();
    assert_eq!(apply(stack("many", json!({"virtualNetworks": many}))).await, "TooLarge");
    system.finish().await;
}

#[tokio::test]
async fn a_restore_works_after_the_newest_definitions_have_been_applied() {
    let mut system = with_pool(&["10.64.0.0/20"]).await;
    system.define(&release(1, json!([]))).await;
    system.tenants(&["acme"]).await;
    system.define(&release(2, json!([]))).await;
    let export = system.file("export.json", &system.exits_with(0, "export").await);
    lose_the_store(&mut system).await;
    system.define(&address_pool(json!({"prefixes": ["10.64.0.0/20"]}))).await;
    system.define(&release(2, json!([]))).await;
    for _ in 0..2 {
        assert_eq!(system.command("lazuli", &["restore", "-f", &export]).await.code, Some(0));
    }
    system.exits_with(0, "resume acme").await;
    system.tenants(&["acme", "new"]).await;
    for name in ["acme", "new"] {
        assert_eq!(system.azure.get(&vnet_of(name)).await["tags"]["release"], "1");
    }
    assert_eq!(range_for(&system, "spoke").await, "10.64.15.0/24");
    system.finish().await;
}

const OTHER_SUBSCRIPTION: &str = "22222222-2222-2222-2222-222222222222";

/// Every range that a vnet has in Azure, sorted.
async fn all_ranges(system: &System) -> Vec<String> {
    let all = system.azure.resources().await;
    let ranges = all.iter().filter_map(|it| it["properties"]["addressSpace"]["addressPrefixes"][0].as_str());
    let mut ranges: Vec<String> = ranges.map(str::to_owned).collect();
    ranges.sort();
    ranges
}

#[tokio::test]
async fn an_old_snapshot_gives_no_range_twice_even_in_a_subscription_that_it_does_not_know() {
    let mut system = with_pool(&["10.64.0.0/22"]).await;
    range_for(&system, "before").await;
    RUNNING.iter().for_each(|program| system.kill(program));
    let snapshot = system.nats.snapshot().await;
    system.run(&RUNNING).await;
    let since = moved(spoke("since"), "since", OTHER_SUBSCRIPTION);
    system.converge(&since).await;
    RUNNING.iter().for_each(|program| system.kill(program));
    system.nats.go_back_to(&snapshot).await;
    system.run(&RUNNING).await;

    let mut new = spoke("new");
    new["spec"]["virtualNetworks"][0]["subnets"] = json!([{"name": "nodes", "prefixLength": 26}]);
    system.converge(&new).await;
    assert!(system.exits_with(0, "render new").await.contains("10.64.2.0/26"));
    assert!(system.exits_with(0, "describe pool/spokes").await.contains("10.64.1.0/24  default/since"));
    system.converge(&since).await;
    assert_eq!(all_ranges(&system).await, ["10.64.0.0/24", "10.64.1.0/24", "10.64.2.0/24"]);
    assert!(!system.exits_with(0, "describe pool/spokes").await.contains("Kept"));
    system.finish().await;
}

#[tokio::test]
async fn after_a_lost_store_a_new_stack_stalls_rather_than_take_an_old_ones_range() {
    let mut system = with_pool(&["10.64.0.0/24"]).await;
    range_for(&system, "old").await;
    lose_the_store(&mut system).await;
    system.define(&address_pool(json!({"prefixes": ["10.64.0.0/24"]}))).await;
    system.apply(&spoke("new")).await;
    let stalled = system.until("new", "a stall", |stack| stack.is("Stalled")).await;
    assert_eq!(stalled.condition("Stalled")["reason"], "RangeTaken");
    assert_eq!(all_ranges(&system).await, ["10.64.0.0/24"]);

    system.define(&address_pool(json!({"prefixes": ["10.64.0.0/23"]}))).await;
    system.ready("new").await;
    assert_eq!(range_for(&system, "old").await, "10.64.0.0/24");
    assert_eq!(all_ranges(&system).await, ["10.64.0.0/24", "10.64.1.0/24"]);
    system.finish().await;
}

#[tokio::test]
async fn a_restored_stack_whose_range_has_since_gone_to_another_gets_a_new_one() {
    let mut system = with_pool(&["10.64.0.0/23"]).await;
    range_for(&system, "gone").await;
    range_for(&system, "spare").await;
    let export = system.file("export.json", &system.exits_with(0, "export").await);
    system.destroy("gone").await;
    assert_eq!(range_for(&system, "heir").await, "10.64.0.0/24");

    lose_the_store(&mut system).await;
    assert_eq!(system.command("lazuli", &["restore", "-f", &export]).await.code, Some(0));
    system.define(&address_pool(json!({"prefixes": ["10.64.0.0/22"]}))).await;
    system.exits_with(0, "resume gone spare").await;
    system.ready("gone").await;
    system.ready("spare").await;
    assert_eq!(all_ranges(&system).await, ["10.64.0.0/24", "10.64.1.0/24", "10.64.3.0/24"]);
    system.finish().await;
}

#[tokio::test]
async fn after_a_lost_store_nothing_takes_or_frees_an_old_range_and_its_own_stack_gets_it_back() {
    let mut system = with_pool(&["10.64.0.0/24"]).await;
    range_for(&system, "old").await;
    lose_the_store(&mut system).await;
    system.define(&address_pool(json!({"prefixes": ["10.64.0.0/24"], "namespaces": ["*"]}))).await;
    let effect = json!({"kind": "error", "status": 403, "code": "AuthorizationFailed"});
    let list = format!("{SUBSCRIPTION}/providers/microsoft.network/virtualnetworks");
    system.azure.fault(json!({"method": "GET", "pathContains": list, "effect": effect})).await;
    system.apply(&with_vnet("stated", json!({"addressPrefixes": ["10.64.0.0/25"]}))).await;
    let stalled = system.until("stated", "a stall", |stack| stack.is("Stalled")).await;
    assert!(text(&stalled.condition("Stalled")["message"]).contains("AuthorizationFailed"), "{stalled:?}");
    system.azure.clear_faults().await;
    system.until_reason("stated", "virtualNetworks/main", "RangeTaken").await;

    assert!(system.ask_in("web", "apply", json!({"stack": spoke("old")})).await["error"].is_null());
    system.until_in("web", "old", "a stall", |stack| stack.is("Stalled")).await;
    system.exits_with(0, "delete web/old --abandon --wait").await;
    assert!(system.exits_with(0, "describe pool/spokes").await.contains("10.64.0.0/24  default/old"));
    assert_eq!(range_for(&system, "old").await, "10.64.0.0/24");
    assert_eq!(all_ranges(&system).await, ["10.64.0.0/24"]);
    system.finish().await;
}

#[tokio::test]
async fn an_old_snapshot_does_not_make_a_vnet_again_on_a_range_that_has_gone_to_another() {
    let mut system = with_pool(&["10.64.0.0/24"]).await;
    range_for(&system, "first").await;
    RUNNING.iter().for_each(|program| system.kill(program));
    let snapshot = system.nats.snapshot().await;
    system.run(&RUNNING).await;
    system
        .apply_destroying(&moved(stack("first", json!({})), "first", SUBSCRIPTION), &["virtualNetworks/main"])
        .await;
    system.ready("first").await;
    assert_eq!(range_for(&system, "heir").await, "10.64.0.0/24");
    RUNNING.iter().for_each(|program| system.kill(program));
    system.nats.go_back_to(&snapshot).await;
    system.run(&RUNNING).await;

    system.reconcile("first").await;
    system.until("first", "a stall", |stack| stack.is("Stalled")).await;
    system.apply(&spoke("first")).await;
    system.until_reason("first", "virtualNetworks/main", "RangeTaken").await;
    assert_eq!(all_ranges(&system).await, ["10.64.0.0/24"]);
    system.finish().await;
}
