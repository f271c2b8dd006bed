//! Faults around Lazuli: a NATS server that is split off, a store that takes no writes, a clock that jumps.

use std::{fs, io::Write};

use lazuli_api::v1::CursorRecord;
use lazuli_tests::{manifest::*, *};
use prost::Message as _;
use serde_json::json;

#[tokio::test(flavor = "multi_thread")]
async fn processes_leave_a_server_that_is_split_off() {
    let Some(mut system) = System::clustered().await else { return };
    // The other servers cannot be reached at the start, so every process lands on the first.
    let others = Proxy::start(&system.nats.ports()[1..]).await;
    others.cut();
    system.set("NATS_URL", &format!("{},{}", url(&system.nats.ports()[..1]), url(&others.ports)));
    system.run(&[COORDINATOR, NETWORK, NIC]).await;
    system.converge(&with_nics(&["a"])).await;

    // By the time that the other servers can be reached, they have failed more often than the first.
    system.nats.split_off(0);
    for service in [COORDINATOR, NETWORK, NIC] {
        eventually("two tries to leave", async || {
            let tries = system.service(service).output().matches("leaving the NATS server").count();
            require(tries, |tries| *tries >= 2)
        })
        .await;
    }
    others.mend();
    system.nats.talk_only_to(1).await;
    eventually("an apply", async || {
        require(system.ask("apply", json!({"stack": with_nics(&["a", "b"])})).await, |it| {
            it["error"].is_null()
        })
    })
    .await;
    system.ready("shop").await;
    system.finish().await;
}

#[tokio::test]
async fn doctor_blames_nats_when_it_stores_nothing() {
    let setup = Setup { nats_config: "jetstream { max_file_store: 48MB }", ..Setup::simulating(&[]) };
    let mut system = System::on(setup, &[]).await;
    system.set("LAZULI_STREAM_MIB", "2");
    system.run(&[COORDINATOR]).await;
    system.nats.manage("STREAM.CREATE.FILLER", r#"{"name": "FILLER", "subjects": ["filler"]}"#).await;
    for size in [1_000_000, 10_000, 10] {
        while system.nats.request("filler", &[], vec![0; size]).await.json()["error"].is_null() {}
    }
    let coordinator = system.service(COORDINATOR);
    eventually("a lost lease", async || require(coordinator.page("/readyz").await, |it| it.0 == 503)).await;
    let ran = system.command("lazuli", &["doctor"]).await;
    assert!(ran.code == Some(1) && ran.stdout.starts_with("FAIL  NATS: JetStream stores nothing"), "{ran:?}");
    assert!(!ran.stdout.contains("does not answer"), "{ran:?}");

    system.nats.manage("STREAM.DELETE.FILLER", "").await;
    eventually("an apply", async || {
        require(system.ask("apply", json!({"stack": with_nics(&[])})).await, |it| it["error"].is_null())
    })
    .await;
    system.finish().await;
}

#[tokio::test]
async fn a_replica_that_holds_its_lease_and_gets_nowhere_is_not_ready() {
    let mut system = System::with(&[COORDINATOR, NETWORK]).await;
    // The reconcile stream is made again with room for one consumer, which the test takes once the coordinator has
    // read it, so nobody else can.
    system.stop(COORDINATOR).await;
    system.stop(NETWORK).await;
    let mut config = system.nats.manage("STREAM.INFO.LAZULI_RECONCILE", "").await["config"].take();
    config["max_consumers"] = 1.into();
    system.nats.manage("STREAM.DELETE.LAZULI_RECONCILE", "").await;
    system.nats.manage("STREAM.CREATE.LAZULI_RECONCILE", &config.to_string()).await;
    system.run(&[COORDINATOR]).await;
    for name in list(&system.nats.manage("CONSUMER.NAMES.LAZULI_RECONCILE", "").await["consumers"]) {
        system.nats.manage(&format!("CONSUMER.DELETE.LAZULI_RECONCILE.{}", text(name)), "").await;
    }
    let consumer =
        json!({"stream_name": "LAZULI_RECONCILE", "config": {"durable_name": "only", "ack_policy": "none"}});
    system.nats.manage("CONSUMER.CREATE.LAZULI_RECONCILE.only", &consumer.to_string()).await;
    system.run(&[NETWORK]).await;
    let network = system.service(NETWORK);
    eventually("its trouble", async || {
        require(network.page("/readyz").await, |it| it.1.contains("no progress"))
    })
    .await;
    let ran = system.command("lazuli", &["doctor"]).await;
    assert!(ran.stdout.contains("FAIL  lazuli-network: makes no progress"), "{ran:?}");
    system.finish().await;
}

#[tokio::test]
async fn an_unreadable_cursor_has_its_events_refused_and_stops_nothing() {
    let mut system = System::with(&[COORDINATOR]).await;
    system.apply(&with_nics(&[])).await;
    system.stop(COORDINATOR).await;
    system.nats.publish("$KV.lazuli_progress.events", &[], CursorRecord::default().encode_to_vec()).await;
    system.nats.publish("lazuli.event.delete.default", &[], json!({"name": "shop"}).to_string()).await;
    system.run(&[COORDINATOR]).await;
    assert!(system.nats.rejected(1).await[0].text().contains("may have been applied"));
    assert!(system.get("shop").await.0["metadata"]["deletionTimestamp"].is_null());
    system.finish().await;
}

/// The library that sets a process's clock. Without it, this says that the test is skipped.
pub fn faketime() -> Option<String> {
    let mut libraries =
        fs::read_dir("/usr/lib").unwrap().flatten().map(|it| it.path().join("faketime/libfaketimeMT.so.1"));
    let library = libraries.find(|path| path.exists());
    if library.is_none() {
        // This goes past the test runner's capture.
        std::io::stderr().write_all(b"skipped: stepping a clock needs libfaketime\n").unwrap();
    }
    library.map(|path| path.display().to_string())
}

#[tokio::test]
async fn a_clock_that_steps_back_stops_no_check() {
    let Some(library) = faketime() else { return };
    let mut system = System::with(&[COORDINATOR]).await;
    let offset = system.file("offset", "+0");
    system.set("LD_PRELOAD", &library);
    system.set("FAKETIME_TIMESTAMP_FILE", &offset);
    system.set("FAKETIME_NO_CACHE", "1");
    system.set("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    system.set("LAZULI_RESYNC", "500ms");
    system.run(&[NETWORK]).await;
    system.converge(&with_nics(&[])).await;

    // The step is longer than this test's patience.
    fs::rename(system.file("next", "-600"), &offset).unwrap();
    system.azure.clear_log().await;
    system.azure.until("more checks", |log| log.calls("GET", GROUP).len() >= 3).await;
    system.finish().await;
}
