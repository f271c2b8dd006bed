//! A store that is behind Azure does no damage, and an acknowledged request is stored.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};
use tempfile::TempDir;

fn with_address(address: &str) -> Value {
    let mut manifest = with_zone();
    manifest["spec"]["privateDnsZones"][0]["records"][0]["values"] = json!([address]);
    manifest
}

async fn address(system: &System) -> Value {
    system.azure.properties(&record("db")).await["aRecords"][0]["ipv4Address"].take()
}

/// Sends a request, and repeats it while it is `Unavailable`, as it may be while the services start again.
async fn insist(system: &System, verb: &str, body: Value) -> Value {
    eventually(verb, async || require(system.ask(verb, body.clone()).await, |it| it["error"].is_null())).await
}

/// Puts an old store back, and waits until the coordinator has renewed its lease there. Until then it may yet
/// lose the lease, and leave the outcome of a request in doubt.
async fn go_back_to(system: &mut System, snapshot: &TempDir) {
    system.nats.go_back_to(snapshot).await;
    let roster = async || {
        let rosters = system.nats.records("KV_lazuli_leases").await;
        rosters.into_iter().find(|it| it.subject.ends_with(COORDINATOR)).map(|it| it.payload)
    };
    let before = roster().await;
    eventually("a renewed lease", async || require(roster().await, |now| *now != before)).await;
}

async fn converge(system: &System, manifest: &Value) {
    insist(system, "apply", json!({"stack": manifest})).await;
    system.ready("shop").await;
}

/// Reconciles the stack, and waits until it stalls. It then checks that nothing has been written since the
/// log was cleared.
async fn assert_stalls(system: &System) {
    insist(system, "reconcile", json!({"name": "shop"})).await;
    let is_it = |stack: &Stack| {
        stack.condition("Stalled")["reason"] == "Superseded" && stack.0["status"]["reconciling"] == false
    };
    assert!(!system.until("shop", "the stall", is_it).await.is_ready());
    let log = system.azure.log().await;
    assert!(log.writes().is_empty(), "{:#?}", log.writes());
}

#[tokio::test]
async fn an_old_deletion_spares_the_later_cluster_of_its_name() {
    let mut system = System::with(&[COORDINATOR, NETWORK, CLUSTER]).await;
    system.converge(&with_cluster()).await;
    system.azure.hold("DELETE", "managedClusters").await;
    system.delete("shop").await;
    system.azure.polled(&cluster()).await;
    let snapshot = system.nats.snapshot().await;
    system.azure.release().await;
    system.gone("shop").await;
    let mut protected = with_cluster();
    protected["spec"]["managedClusters"][0]["protect"] = true.into();
    converge(&system, &protected).await;

    for (verb, body) in [("apply", json!({"stack": protected})), ("resume", json!({"name": "shop"}))] {
        system.azure.clear_log().await;
        go_back_to(&mut system, &snapshot).await;
        assert_stalls(&system).await;
        insist(&system, verb, body).await;
        if verb == "apply" {
            assert_eq!(system.ready("shop").await.phase("managedClusters/shop"), "Ready");
        } else {
            assert!(list(&system.gone("shop").await["left"]).iter().any(|left| left["id"] == cluster()));
        }
        assert!(system.azure.log().await.writes().is_empty());
    }
    system.finish().await;
}

#[tokio::test]
async fn an_old_store_reverts_nothing_and_rebuilds_nothing_until_it_is_resumed() {
    let mut system = System::with(&[COORDINATOR, NETWORK, DNS]).await;
    // With no room for one more tag, the stamp goes into the mark.
    let crowded = |word: &str| {
        let mut manifest = with_zone();
        manifest["spec"]["privateDnsZones"][0]["tags"] =
            (0..14).map(|number| (format!("t{number}"), word)).collect();
        manifest
    };
    let mut rewired = crowded("old");
    rewired["spec"]["virtualNetworks"][0]["subnets"][0]["addressPrefix"] = "10.20.8.0/22".into();
    let mut readdressed = crowded("old");
    readdressed["spec"]["privateDnsZones"][0]["records"][0]["values"] = json!(["10.20.1.5"]);

    for later in [Some(readdressed), Some(crowded("new")), Some(rewired), None] {
        converge(&system, &crowded("old")).await;
        let snapshot = system.nats.snapshot().await;
        match &later {
            Some(manifest) => converge(&system, manifest).await,
            None => {
                insist(&system, "delete", json!({"name": "shop"})).await;
                system.gone("shop").await;
            }
        }
        system.azure.clear_log().await;
        go_back_to(&mut system, &snapshot).await;
        assert_stalls(&system).await;
        assert_eq!(insist(&system, "resume", json!({"name": "shop"})).await["changed"], true);
        system.ready("shop").await;
        assert!(!system.azure.log().await.writes().is_empty());
    }
    system.finish().await;
}

#[tokio::test]
async fn an_apply_is_stored_though_the_store_has_just_been_swapped() {
    let mut system = System::with(&[COORDINATOR]).await;
    system.apply(&with_address("10.20.1.4")).await;
    let snapshot = system.nats.snapshot().await;
    for swap in ["older", "empty", "purged"] {
        insist(&system, "apply", json!({"stack": with_address("10.20.1.5")})).await;
        match swap {
            "older" => system.nats.go_back_to(&snapshot).await,
            "empty" => system.nats.wipe().await,
            _ => drop(system.nats.manage("STREAM.PURGE.KV_lazuli_stacks", "").await),
        }
        let reply = insist(&system, "apply", json!({"stack": with_address("10.20.1.5")})).await;
        assert_eq!(reply["changed"], true, "{swap}");
        assert!(system.nats.records("KV_lazuli_stacks").await[0].text().contains("10.20.1.5"), "{swap}");
    }
    system.finish().await;
}

#[tokio::test]
async fn of_two_installations_of_one_name_the_overwritten_one_stops() {
    const PROGRAMS: [&str; 3] = [COORDINATOR, NETWORK, DNS];
    let mut system = System::with(&PROGRAMS).await;
    system.converge(&with_address("10.20.1.4")).await;
    let mut other = system.other_nats().await;
    system.set("NATS_URL", &url(&other.ports()));
    system.run(&PROGRAMS).await;

    std::mem::swap(&mut system.nats, &mut other);
    system.converge(&with_address("10.20.1.5")).await;
    std::mem::swap(&mut system.nats, &mut other);
    system.azure.clear_log().await;
    assert_stalls(&system).await;
    assert!(text(&system.get("shop").await.condition("Stalled")["message"]).contains("another installation"));
    assert_eq!(address(&system).await, "10.20.1.5");
    system.finish().await;
}

#[tokio::test]
async fn two_installations_that_differ_only_in_a_subnet_do_not_fight_for_ever() {
    const PROGRAMS: [&str; 2] = [COORDINATOR, NETWORK];
    let mut system = System::with(&[]).await;
    system.set("LAZULI_RESYNC", "2s");
    system.run(&PROGRAMS).await;
    let mut manifest = stack("shop", json!({"virtualNetworks": networks()}));
    system.converge(&manifest).await;
    let mut other = system.other_nats().await;
    system.set("NATS_URL", &url(&other.ports()));
    system.run(&PROGRAMS).await;

    std::mem::swap(&mut system.nats, &mut other);
    manifest["spec"]["virtualNetworks"][0]["subnets"][0]["addressPrefix"] = "10.20.8.0/22".into();
    insist(&system, "apply", json!({"stack": manifest})).await;
    let stalled = loop_until_stalled(&mut system, &mut other).await;
    assert!(text(&stalled["message"]).contains("another installation"), "{stalled}");
    system.finish().await;
}

/// The `Stalled` condition of whichever installation gives up first.
async fn loop_until_stalled(system: &mut System, other: &mut Nats) -> Value {
    eventually("a stall", async || {
        std::mem::swap(&mut system.nats, other);
        let stalled = system.get("shop").await.condition("Stalled").clone();
        require(stalled, |it| it["reason"] == "DriftPersists")
    })
    .await
}

#[tokio::test]
async fn an_old_removal_spares_a_subnet_that_was_made_again_in_a_foreign_vnet() {
    let mut system = System::with(&[COORDINATOR, NETWORK]).await;
    system.converge(&stack("hub", json!({"virtualNetworks": networks()}))).await;
    let with = |subnets: Value| {
        stack("shop", json!({"virtualNetworks": [{"name": "main", "existing": true, "subnets": subnets}]}))
    };
    let full = with(json!([{"name": "a", "addressPrefix": "10.20.99.0/24"}]));
    system.converge(&full).await;
    system.azure.hold("DELETE", "subnets").await;
    let path = "virtualNetworks/main/subnets/a";
    system.accepted("apply", json!({"stack": with(json!([])), "allowDestroy": [path]})).await;
    system.azure.polled(&subnet("a")).await;
    let snapshot = system.nats.snapshot().await;
    system.azure.release().await;
    system.ready("shop").await;
    converge(&system, &full).await;

    system.azure.clear_log().await;
    go_back_to(&mut system, &snapshot).await;
    insist(&system, "list", json!({})).await;
    let stack = system.ready("shop").await;
    assert_eq!(stack.0["status"]["left"][0]["reason"], "Superseded");
    assert!(system.azure.log().await.writes().is_empty());
    system.finish().await;
}

#[tokio::test]
async fn drift_after_a_mere_restart_is_still_repaired() {
    const PROGRAMS: [&str; 3] = [COORDINATOR, NETWORK, DNS];
    let mut system = System::with(&PROGRAMS).await;
    system.converge(&with_zone()).await;
    // The coordinator has had the stack all along, so the store cannot have been swapped.
    system.stop(NETWORK).await;
    system.azure.edit(&subnet("nodes"), json!({"addressPrefix": "10.20.8.0/22"})).await;
    system.run(&[NETWORK]).await;
    system.reconcile("shop").await;
    system.azure.until("the repair", |log| log.writes_to(&subnet("nodes")) == ["PUT"]).await;
    system.ready("shop").await;

    for program in PROGRAMS {
        system.stop(program).await;
    }
    system.azure.edit(&record("db"), json!({"aRecords": [{"ipv4Address": "10.1.1.1"}]})).await;
    system.azure.remove(&link("main")).await;
    system.run(&PROGRAMS).await;
    system.resync("shop").await;
    system.ready("shop").await;
    assert_eq!(address(&system).await, "10.20.1.4");
    assert!(system.azure.look_up(&link("main")).await.is_some());
    system.finish().await;
}

#[tokio::test]
async fn resuming_an_old_store_does_not_carry_out_its_removals_on_later_resources() {
    let mut system = System::with(&[COORDINATOR, NETWORK, DNS]).await;
    let with = |subnets: Value, zones: Value| {
        let vnet = json!({"name": "main", "addressPrefixes": ["10.20.0.0/16"], "subnets": subnets});
        stack("shop", json!({"virtualNetworks": [vnet], "privateDnsZones": zones}))
    };
    let full =
        with(json!([{"name": "a", "addressPrefix": "10.20.0.0/24"}]), json!([{"name": "shop.internal"}]));
    let paths = ["virtualNetworks/main/subnets/a", "privateDnsZones/shop.internal"];
    system.converge(&full).await;
    system.accepted("pause", json!({"name": "shop"})).await;
    system.accepted("apply", json!({"stack": with(json!([]), json!([])), "allowDestroy": paths})).await;
    let snapshot = system.nats.snapshot().await;
    insist(&system, "resume", json!({"name": "shop"})).await;
    system.ready("shop").await;
    converge(&system, &full).await;

    system.azure.clear_log().await;
    go_back_to(&mut system, &snapshot).await;
    let has_left_both = |stack: &Stack| list(&stack.0["status"]["left"]).len() >= paths.len();
    eventually("the end of the removals", async || {
        let stack = Stack(insist(&system, "resume", json!({"name": "shop"})).await["stack"].take());
        require(stack, |stack| stack.is_ready() || has_left_both(stack))
    })
    .await;
    let log = system.azure.log().await;
    assert!(log.requests().all(|request| request.method != "DELETE"), "{:#?}", log.writes());
    assert!(has_left_both(&system.get("shop").await));
    system.finish().await;
}

#[tokio::test]
async fn an_old_deletion_spares_the_subnet_of_a_later_stack_of_another_name() {
    let mut system = System::with(&[COORDINATOR, NETWORK]).await;
    let spec = json!({"virtualNetworks": networks()});
    system.converge(&stack("shop", spec.clone())).await;
    // After the vnet's deletion has failed once, its subnet is deleted by itself.
    let effect = json!({"kind": "error", "status": 400, "code": "InUseSubnetCannotBeDeleted"});
    system
        .azure
        .fault(json!({"method": "DELETE", "type": "virtualNetworks", "count": 1, "effect": effect}))
        .await;
    system.azure.refuse("DELETE", "subnets", "nodes", 503, "ServiceUnavailable").await;
    system.delete("shop").await;
    system.azure.until("the refusal", |log| log.writes_to(&subnet("nodes")).contains(&"DELETE")).await;
    let snapshot = system.nats.snapshot().await;
    system.azure.clear_faults().await;
    system.gone("shop").await;
    insist(&system, "apply", json!({"stack": stack("later", spec)})).await;
    system.ready("later").await;

    system.azure.clear_log().await;
    go_back_to(&mut system, &snapshot).await;
    insist(&system, "list", json!({})).await;
    system.gone("shop").await;
    assert!(system.azure.log().await.writes().is_empty());
    system.finish().await;
}
