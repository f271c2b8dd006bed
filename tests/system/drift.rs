//! A stack that has settled.

use lazuli_tests::{manifest::*, *};
use serde_json::json;

async fn start_with_short_resync() -> System {
    let mut system = System::with(&[]).await;
    system.set("LAZULI_RESYNC", "400ms");
    system.run(&SERVICES).await;
    system
}

#[tokio::test]
async fn a_settled_stack_is_read_again_but_never_written() {
    let system = start_with_short_resync().await;
    let settled = system.converge(&shop()).await;
    system.azure.clear_log().await;

    // A check may read a resource or the list that has it.
    let reads = |log: &Log, id: &str| {
        log.calls("GET", id).len() + log.calls("GET", id.rsplit_once('/').unwrap().0).len()
    };
    let is_checked = |log: &Log| settled.items().iter().all(|item| reads(log, text(&item["id"])) >= 3);
    let log = system.azure.until("three checks of every item", is_checked).await;
    assert!(log.writes().is_empty(), "{:#?}", log.writes());
    assert_eq!(system.get("shop").await.0["status"]["conditions"], settled.0["status"]["conditions"]);
    system.finish().await;
}

#[tokio::test]
async fn drift_is_repaired_without_being_asked() {
    let system = start_with_short_resync().await;
    system.converge(&shop()).await;
    let azure = &system.azure;
    azure.patch(&nic("bastion"), json!({"properties": {"enableIPForwarding": false}})).await;
    azure.patch(&vnet("main"), json!({"tags": {"env": "oops", "theirs": "kept"}})).await;
    azure.patch(&pool("system"), json!({"properties": {"count": 7}})).await;
    azure.remove(&record("db")).await;

    for (id, field, declared) in [
        (nic("bastion"), "/properties/enableIPForwarding", json!(true)),
        (vnet("main"), "/tags/env", json!("prod")),
        (pool("system"), "/properties/count", json!(3)),
        (record("db"), "/properties/ttl", json!(60)),
    ] {
        let look = async || require(azure.find(&id).await, |found| found.pointer(field) == Some(&declared));
        eventually(&format!("the repair of {id}"), look).await;
    }
    assert_eq!(azure.get(&vnet("main")).await["tags"]["theirs"], "kept");
    let stack =
        system.until("shop", "Ready and Synced", |stack| stack.is_ready() && stack.is("Synced")).await;
    assert_eq!(stack.generation(), 1);
    system.finish().await;
}

#[tokio::test]
async fn an_apply_that_changes_nothing_keeps_the_generation() {
    let system = System::start().await;
    let settled = system.converge(&with_nics(&["a"])).await;
    system.azure.clear_log().await;

    // What `get` gives, status and all, can be applied as it is.
    for manifest in [&with_nics(&["a"]), &settled.0] {
        let again = system.apply(manifest).await;
        assert_eq!((again.generation(), again.uid(), again.is_ready()), (1, settled.uid(), true));
    }
    system.reconcile("shop").await;
    system.azure.until("a read of the NIC", |log| !log.calls("GET", &nic("a")).is_empty()).await;
    system.until("shop", "the end of the pass", |stack| stack.0["status"]["reconciling"] != true).await;
    assert!(system.azure.log().await.writes().is_empty());
    system.finish().await;
}
