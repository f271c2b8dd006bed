//! A standby coordinator, which keeps the stacks in memory.

use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

const IS_WARM: &str = "taking over with the standby's copy";

fn named(name: &str, nics: &[&str]) -> Value {
    moved(with_nics(nics), name, SUBSCRIPTION)
}

/// Starts a system with these stacks, and a standby that has read them.
async fn standing_by(names: &[&str]) -> System {
    let mut system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    for name in names {
        system.converge(&named(name, &["a", "b"])).await;
    }
    system.launch(&[COORDINATOR]);
    system.service(COORDINATOR).says(&format!("stands by with {} stacks", names.len())).await;
    system
}

async fn until_events(system: &System, count: usize) {
    for stream in ["LAZULI_RECONCILE", "LAZULI_STATUS"] {
        eventually("the purges", async || {
            require(system.nats.records(stream).await.len(), |it| *it == count)
        })
        .await;
    }
}

#[tokio::test]
async fn a_standby_follows_changes_and_deletions_and_takes_over_without_reading_again() {
    let mut system = standing_by(&["kept", "shrunk", "gone", "again"]).await;
    system.apply_destroying(&named("shrunk", &["a"]), &["networkInterfaces/b"]).await;
    system.ready("shrunk").await;
    system.destroy("gone").await;
    system.destroy("again").await;
    system.converge(&named("again", &["c"])).await;
    system.converge(&named("new", &[])).await;
    until_events(&system, 5 + 4 + 4 + 3).await;
    let names = ["kept", "shrunk", "again", "new"];
    let mut before = Vec::new();
    for name in names {
        before.push(system.get(name).await.0);
    }
    let states = system.nats.stored("LAZULI_STATE").await.len();

    system.azure.clear_log().await;
    system.stop(COORDINATOR).await;
    for (name, before) in names.into_iter().zip(before) {
        assert_eq!(system.get(name).await.0, before);
    }
    assert_eq!(system.refusal("get", json!({"name": "gone"})).await["code"], "NotFound");
    assert_eq!(system.nats.stored("LAZULI_STATE").await.len(), states);
    assert!(system.azure.log().await.writes().is_empty());

    // What has gone can be declared again, and what is owned is still behind its wall.
    system.converge(&named("shrunk", &["a", "b"])).await;
    system.converge(&named("gone", &["a"])).await;
    let intruder = system.ask_in("other", "apply", json!({"stack": named("kept", &["a"])})).await;
    assert_eq!(intruder["error"]["code"], "Forbidden", "{intruder}");
    assert!(system.output().contains(IS_WARM), "{}", system.output());
    system.assert_undisturbed();
    system.finish().await;
}

#[tokio::test]
async fn a_stack_that_was_purged_behind_a_standbys_back_does_not_come_back() {
    let mut system = standing_by(&["kept", "purged"]).await;
    system.kill(COORDINATOR);
    let filter = json!({"filter": "$KV.lazuli_stacks.default.purged"}).to_string();
    system.nats.manage("STREAM.PURGE.KV_lazuli_stacks", &filter).await;
    system.service(COORDINATOR).says("is active").await;
    system.ready("kept").await;
    assert_eq!(system.refusal("get", json!({"name": "purged"})).await["code"], "NotFound");
    system.finish().await;
}

#[tokio::test]
async fn a_standby_forgets_what_an_older_store_lacks() {
    let mut system = standing_by(&["old"]).await;
    let snapshot = system.nats.snapshot().await;
    system.converge(&named("later", &[])).await;
    system.kill(COORDINATOR);
    system.nats.go_back_to(&snapshot).await;
    system.service(COORDINATOR).says("is active").await;
    system.ready("old").await;
    assert_eq!(system.refusal("get", json!({"name": "later"})).await["code"], "NotFound");
    system.finish().await;
}

#[tokio::test]
async fn a_standby_keeps_its_copy_while_others_take_over() {
    let mut system = standing_by(&["first"]).await;
    for (stacks, name) in [(1, "second"), (2, "third"), (3, "fourth")] {
        system.launch(&[COORDINATOR]);
        system.service(COORDINATOR).says(&format!("stands by with {stacks} stacks")).await;
        system.stop(COORDINATOR).await;
        system.converge(&named(name, &[])).await;
        assert!(system.output().contains(IS_WARM), "{}", system.output());
    }
    assert!(!system.output().contains("drops its copy"), "{}", system.output());
    system.finish().await;
}
