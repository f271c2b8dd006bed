//! A stack's `ttl`: it is announced, it is renewed by its publisher alone, and it yields to every guard.

use std::fs;

use lazuli_tests::{fleet::*, manifest::*, *};
use serde_json::{Value, json};

fn expiring(name: &str, ttl: &str) -> Value {
    moved(stack(name, json!({"ttl": ttl, "virtualNetworks": networks()})), name, SUBSCRIPTION)
}

fn deadline(stack: &Stack) -> String {
    text(&stack.0["status"]["expiryTime"]).to_owned()
}

/// A coordinator whose clock the test sets, by the function that comes back.
async fn with_clock() -> Option<(System, impl Fn(&System, &str))> {
    let library = crate::surroundings::faketime()?;
    let mut system = System::with(&[]).await;
    let offset = system.file("offset", "+0");
    system.set("LD_PRELOAD", &library);
    system.set("FAKETIME_TIMESTAMP_FILE", &offset);
    system.set("FAKETIME_NO_CACHE", "1");
    system.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    system.run(&[COORDINATOR]).await;
    system.unset("LD_PRELOAD");
    Some((system, move |system: &System, to: &str| fs::rename(system.file("next", to), &offset).unwrap()))
}

#[tokio::test]
async fn a_stack_is_deleted_after_a_warning() {
    let system = System::with(&[COORDINATOR, NETWORK]).await;
    system.converge(&expiring("shop", "1h")).await;
    let table = system.exits_with(0, "get").await;
    assert!(table.contains("EXPIRES") && table.contains("in 5") || table.contains("in 1h00m"), "{table}");
    system.apply(&expiring("shop", "1s")).await;
    system.gone("shop").await;
    system.azure.assert_empty().await;
    let events: Vec<Stack> =
        system.states("shop").await.iter().map(|it| Stack(it["stack"].clone())).collect();
    let warning = events.iter().find(|it| it.is("Expiring")).unwrap();
    assert!(warning.0["metadata"]["deletionTimestamp"].is_null(), "{warning:?}");
    assert_eq!(events.last().unwrap().condition("Expiring")["reason"], "Expired");
    system.finish().await;
}

#[tokio::test]
async fn only_an_apply_renews_it() {
    let system = System::with(&[COORDINATOR, NETWORK, ROLLOUT]).await;
    system.define(&release(1, json!([]))).await;
    let mut acme = tenant("acme");
    acme["spec"]["ttl"] = json!("72h");
    let first = deadline(&system.converge(&acme).await);
    // The deadline is in whole seconds, so a renewal shows only once the clock has gone on.
    eventually("the next second", async || {
        require(deadline(&system.apply(&expiring("clock", "72h")).await), |now| *now > first)
    })
    .await;

    system.define(&release(2, json!([]))).await;
    system.exits_with(0, "rollout start tenant --wait").await;
    system.azure.patch(&vnet_of("acme"), json!({"tags": {"release": "drifted"}})).await;
    assert_eq!(deadline(&system.resync("acme").await), first);
    let again = system.ask("apply", json!({"stack": acme})).await;
    assert!(again["changed"] == false && deadline(&system.get("acme").await) > first, "{again}");
    system.finish().await;
}

#[tokio::test]
async fn protect_forbids_it_and_a_paused_or_needed_stack_waits() {
    let system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    for field in ["/spec", "/spec/virtualNetworks/0"] {
        let mut protected = expiring("shop", "1h");
        protected.pointer_mut(field).unwrap()["protect"] = json!(true);
        assert!(system.refusal("apply", json!({"stack": protected})).await.to_string().contains("`protect`"));
    }
    system.converge(&expiring("shop", "1h")).await;
    let nics = json!({"networkInterfaces": [{"name": "a", "subnet": subnet("nodes")}]});
    system.converge(&moved(stack("user", nics), "user", SUBSCRIPTION)).await;
    system.apply(&expiring("shop", "1s")).await;
    system.until("shop", "a wait for its user", |it| it.condition("Expiring")["reason"] == "InUse").await;

    system.accepted("pause", json!({"name": "shop"})).await;
    system.destroy("user").await;
    system.until("shop", "a wait to be resumed", |it| it.condition("Expiring")["reason"] == "Paused").await;
    assert!(system.azure.look_up(&vnet("main")).await.is_some());
    system.accepted("resume", json!({"name": "shop"})).await;
    system.gone("shop").await;
    system.finish().await;
}

#[tokio::test]
async fn a_jump_of_the_clock_an_outage_and_a_restore_each_grant_grace() {
    let Some((mut system, set_clock)) = with_clock().await else { return };
    let mut last = deadline(&system.apply(&expiring("shop", "2h")).await);
    let mut assert_grace = async |system: &System, name: &str| {
        let stack = system.until(name, "a later deadline", |stack| deadline(stack) > last).await;
        assert!(stack.0["metadata"]["deletionTimestamp"].is_null(), "{stack:?}");
        last = deadline(&stack);
    };
    set_clock(&system, "+3h");
    assert_grace(&system, "shop").await;

    system.stop(COORDINATOR).await;
    set_clock(&system, "+6h");
    system.set("LD_PRELOAD", &crate::surroundings::faketime().unwrap());
    system.run(&[COORDINATOR]).await;
    let exported = json!({"stack": expiring("old", "90m"), "expiryTime": "2020-01-01T00:00:00Z"});
    assert_grace(&system, "shop").await;

    system.accepted("restore", json!({"installation": "test", "exported": exported})).await;
    let resumed = system.accepted("resume", json!({"name": "old"})).await;
    let minutes_left = |stack: &Stack| {
        let seconds = |time: &Value| text(time).parse::<prost_types::Timestamp>().unwrap().seconds;
        (seconds(&stack.0["status"]["expiryTime"]) - seconds(&resumed.0["metadata"]["creationTimestamp"])
            + 90)
            / 180
            * 3
    };
    // Neither an old store nor an old export knows of later renewals, so each gets its whole ttl again.
    assert_eq!([minutes_left(&resumed), minutes_left(&system.get("shop").await)], [90, 120]);

    system.kill(COORDINATOR);
    system.run(&[COORDINATOR]).await;
    assert_eq!(deadline(&system.get("shop").await), last);
    system.finish().await;
}

#[tokio::test]
async fn an_old_copy_of_the_store_deletes_no_stack_that_has_since_lost_its_ttl() {
    const RUNNING: [&str; 2] = [COORDINATOR, NETWORK];
    let mut system = System::with(&RUNNING).await;
    system.converge(&expiring("shop", "1h")).await;
    system.converge(&expiring("other", "1h")).await;
    let stop = async |system: &mut System| {
        for program in RUNNING {
            system.stop(program).await;
        }
    };
    stop(&mut system).await;
    let snapshot = system.nats.snapshot().await;
    system.run(&RUNNING).await;
    system.converge(&stack("shop", json!({"protect": true, "virtualNetworks": networks()}))).await;
    stop(&mut system).await;
    system.nats.go_back_to(&snapshot).await;
    let end_ttl = |record: &mut lazuli_api::v1::StackRecord| {
        record.expires_at = 1;
        record
            .stack
            .as_mut()
            .and_then(|stack| stack.spec.as_mut())
            .map(|spec| spec.ttl = "1s".into())
            .is_some()
    };
    system.nats.rewrite("lazuli_stacks", end_ttl).await;
    system.run(&RUNNING).await;
    system.gone("other").await;
    system.until("shop", "a wait for a person", |it| it.condition("Expiring")["reason"] == "Paused").await;
    assert!(system.azure.look_up(&subnet("nodes")).await.is_some());
    system.finish().await;
}

#[tokio::test]
async fn an_old_export_deletes_no_stack_whose_ttl_has_since_grown_however_it_is_resumed() {
    const RUNNING: [&str; 2] = [COORDINATOR, NETWORK];
    let mut system = System::with(&RUNNING).await;
    system.converge(&expiring("shop", "1h")).await;
    let export = system.file("export.json", &system.exits_with(0, "export").await);
    system.converge(&expiring("shop", "720h")).await;
    RUNNING.iter().for_each(|program| system.kill(program));
    system.nats.wipe().await;
    system.run(&[COORDINATOR]).await;
    assert_eq!(system.command("lazuli", &["restore", "-f", &export]).await.code, Some(0));
    system.accepted("resume", json!({"name": "shop"})).await;
    system.run(&[NETWORK]).await;
    system.until("shop", "a stall", |stack| stack.condition("Stalled")["reason"] == "Superseded").await;

    system.accepted("resume", json!({"name": "shop"})).await;
    assert!(system.ready("shop").await.0["status"]["expiryTime"].is_null());
    assert!(system.apply(&expiring("shop", "1h")).await.0["status"]["expiryTime"].is_string());
    system.finish().await;
}
