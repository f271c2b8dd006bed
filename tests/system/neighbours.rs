//! One bad message or publisher harms nobody else. How long a neighbour waits is in the benchmark `floods`.

use futures::{StreamExt, future::join_all};
use lazuli_tests::{manifest::*, *};
use serde_json::{Value, json};

fn bare(name: &str) -> String {
    json!({"stack": moved(stack(name, json!({})), name, SUBSCRIPTION)}).to_string()
}

async fn exists(system: &System, namespace: &str, name: &str) -> Stack {
    system.until_in(namespace, name, "its record", |_| true).await
}

async fn events_waiting(system: &System) -> u64 {
    system.nats.manage("STREAM.INFO.LAZULI_EVENTS", "").await["state"]["messages"].as_u64().unwrap()
}

#[tokio::test]
async fn a_message_that_the_client_library_cannot_parse_is_refused_alone() {
    let blocks: [&[u8]; 4] = [
        b"NATS/1.0\r\nOrder Id: 17\r\n\r\n",
        b"NATS/1.0\r\nno colon\r\n\r\n",
        b"NATS/1.0\r\nName: \xff\r\n\r\n",
        b"HTTP/1.1\r\n\r\n",
    ];
    let mut system = System::with(&[COORDINATOR]).await;
    for block in blocks {
        assert!(system.nats.request_raw("lazuli.event.apply.web", block, &bare("bad")).await["seq"].is_u64());
        let reply = system.nats.request_raw("lazuli.api.apply.web", block, &bare("bad")).await;
        assert_eq!(reply["error"]["code"], "Invalid", "{reply}");
    }
    // This header block looks like a status message of the server itself. Newer servers remove the status
    // before they store the message.
    system.nats.request_raw("lazuli.event.apply.web", b"NATS/1.0 409 Consumer Deleted\r\n\r\n", "junk").await;
    system.nats.publish("lazuli.event.apply.web", &[], bare("first")).await;
    exists(&system, "web", "first").await;
    system.assert_undisturbed();

    system.stop(COORDINATOR).await;
    system.nats.publish("lazuli.event.apply.web", &[], bare("second")).await;
    system.nats.request_raw("lazuli.event.apply.web", blocks[0], &bare("bad")).await;
    system.run(&[COORDINATOR]).await;
    exists(&system, "web", "second").await;
    let rejected = system.nats.rejected(blocks.len() + 2).await;
    assert!(rejected.len() == blocks.len() + 2 && rejected[0].text().contains("Order Id"), "{rejected:?}");
    assert_eq!(system.ask_in("web", "get", json!({"name": "bad"})).await["error"]["code"], "NotFound");
    system.finish().await;
}

#[tokio::test]
async fn a_message_id_counts_within_its_namespace_and_across_a_restart() {
    let mut system = System::with(&[COORDINATOR]).await;
    let publish = async |system: &System, namespace: &str, id, name: &str| {
        let subject = format!("lazuli.event.apply.{namespace}");
        system.nats.publish(&subject, &[("Nats-Msg-Id", id)], bare(name)).await;
    };
    publish(&system, "web", "1", "a").await;
    if !Nats::is_at_least(2, 14).await {
        // The test has to wait, because an older server cannot be made to forget a message id sooner.
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    }
    publish(&system, "bank", "1", "b").await;
    publish(&system, "web", "1", "repeat").await;
    exists(&system, "bank", "b").await;
    eventually("an empty stream", async || require(events_waiting(&system).await, |count| *count == 0)).await;

    system.kill(COORDINATOR);
    publish(&system, "web", "1", "repeat").await;
    publish(&system, "web", "2", "c").await;
    system.run(&[COORDINATOR]).await;
    exists(&system, "web", "c").await;
    let stacks = system.ask_in("web", "list", json!({})).await;
    assert_fits(&stacks["stacks"], &json!([{"metadata": {"name": "a"}}, {"metadata": {"name": "c"}}]));
    system.finish().await;
}

#[tokio::test]
async fn a_backlog_of_events_holds_up_neither_the_events_nor_the_requests_of_others() {
    const EVENTS: usize = 600;
    let mut system = System::with(&[COORDINATOR]).await;
    system.stop(COORDINATOR).await;
    for number in 0..EVENTS {
        system.nats.publish("lazuli.event.apply.loud", &[], bare(&format!("s{number}"))).await;
    }
    system.nats.publish("lazuli.event.apply.quiet", &[], bare("last")).await;
    system.run(&[COORDINATOR]).await;
    exists(&system, "quiet", "last").await;
    exists(&system, "loud", &format!("s{}", EVENTS - 1)).await;
    let records = system.nats.records("KV_lazuli_stacks").await;
    assert!(records.iter().position(|record| record.subject.ends_with(".quiet.last")) < Some(10));
    assert_eq!(records.len(), EVENTS + 1);
    system.finish().await;
}

#[tokio::test]
async fn junk_leaves_the_stream_at_once_and_a_namespace_past_its_quota_is_told() {
    let mut system = System::with(&[]).await;
    system.set("LAZULI_STREAM_MIB", "8");
    system.run(&[COORDINATOR]).await;
    for count in 1..=24 {
        system.nats.publish("lazuli.event.apply.loud", &[], "x".repeat(1_000_000)).await;
        system.nats.rejected(count).await;
    }

    system.service(COORDINATOR).freeze();
    for _ in 0..60 {
        system.nats.publish("lazuli.event.apply.loud", &[], format!("[{}0]", "0,".repeat(50_000))).await;
    }
    system.nats.publish("lazuli.event.apply.quiet", &[], bare("quiet")).await;
    system.service(COORDINATOR).thaw();
    exists(&system, "quiet", "quiet").await;
    let rejected = system.nats.rejected(24 + 60).await;
    assert!(rejected.iter().any(|it| it.json()["error"]["code"] == "TooManyRequests"));
    assert!(rejected.iter().all(|it| it.subject == "lazuli.rejected.loud"));
    system.finish().await;
}

#[tokio::test]
async fn plans_that_hang_use_up_only_their_own_namespace() {
    let system = System::start().await;
    system.azure.fault(json!({"name": "slow-rg", "effect": {"kind": "hang"}})).await;
    let client = system.nats.client();
    let mut replies = client.subscribe("replies").await.unwrap();
    for _ in 0..300 {
        client.publish_with_reply("lazuli.api.plan.loud", "replies", bare("slow").into()).await.unwrap();
    }
    system.azure.until("a plan's read", |log| log.requests().any(|it| it.path.ends_with("/slow-rg"))).await;
    assert_eq!(system.plan(&with_nics(&[]), &[]).await.len(), 3);
    for namespace in ["default", "loud"] {
        assert!(system.ask_in(namespace, "doctor", json!({})).await["error"].is_null());
    }

    // Once its backlog is full, a namespace is refused at once.
    for _ in 0..70 {
        client
            .publish_with_reply("lazuli.api.plan.loud", "replies", "x".repeat(1_000_000).into())
            .await
            .unwrap();
    }
    let refusal: Value = serde_json::from_slice(&replies.next().await.unwrap().payload).unwrap();
    assert_eq!(refusal["error"]["code"], "TooManyRequests", "{refusal}");
    system.finish().await;
}

#[tokio::test]
async fn reads_that_hang_hold_up_no_other_stack() {
    let system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    let hang = json!({"kind": "hang"});
    let fault =
        json!({"method": "GET", "type": "networkInterfaces", "pathContains": "/bad-rg/", "effect": hang});
    system.azure.fault(fault).await;
    // These are more than may start at once, and more than may be read at once.
    let names = Vec::from_iter((0..190).map(|number| format!("n{number}")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    // A subscription gets few calls at once until some have been answered.
    system.converge(&moved(with_nics(&names[..40]), "first", SUBSCRIPTION)).await;
    system.azure.clear_log().await;
    system.apply(&moved(with_nics(&names), "bad", SUBSCRIPTION)).await;
    let hanging = |log: &Log| log.requests().filter(|it| it.path.contains("/networkInterfaces/n")).count();
    system.azure.until("128 reads", |log| hanging(log) >= 128).await;

    system.converge(&with_nics(&["a"])).await;
    // No read has timed out, which would have made room too.
    assert!(system.get("bad").await.items().iter().all(|it| it["lastError"].is_null()));
    system.finish().await;
}

#[tokio::test]
async fn reconciles_that_pile_up_are_merged() {
    let mut system = System::with(&[COORDINATOR, NETWORK, NIC]).await;
    system.converge(&with_nics(&["a"])).await;
    let events = async |system: &System| {
        system.nats.manage("STREAM.INFO.LAZULI_RECONCILE", "").await["state"]["last_seq"].as_u64().unwrap()
    };
    for program in [NETWORK, NIC] {
        system.stop(program).await;
    }
    let before = events(&system).await;
    join_all((0..100).map(|_| system.reconcile("shop"))).await;
    for _ in 0..20 {
        system.reconcile("shop").await;
    }
    system.run(&[NETWORK, NIC]).await;
    system.until("shop", "the end", |stack| stack.0["status"]["reconciling"] == false).await;
    // Each of the four items gets one reconcile event for the first request, and one for all the others.
    assert_eq!(events(&system).await - before, 2 * 4);
    system.finish().await;
}

#[tokio::test]
async fn on_a_server_with_small_messages_only_the_item_that_outgrows_them_fails() {
    let setup = Setup { nats_config: "max_payload: 64KB", ..Setup::simulating(&["--time-scale", "0.002"]) };
    let system = System::on(setup, &[COORDINATOR, NETWORK]).await;
    let keys: Value = (0..200).map(|number| (format!("k{number}"), 1)).collect();
    let vnet = |name: &str, extra: Value| json!({"name": name, "addressPrefixes": ["10.20.0.0/16"], "extraProperties": extra});
    let vnets = json!([
        vnet("record", json!({"k".repeat(500): keys})),
        vnet("inputs", json!({"k": "x".repeat(35_000)})),
        vnet("main", json!({}))
    ]);
    system.apply(&stack("shop", json!({"virtualNetworks": vnets}))).await;
    system.until_reason("shop", "virtualNetworks/main", "").await;
    for path in ["virtualNetworks/record", "virtualNetworks/inputs"] {
        assert!(system.until_reason("shop", path, "TooLarge").await.is("Stalled"));
    }
    let mended = json!([vnet("record", json!({})), vnet("inputs", json!({})), vnet("main", json!({}))]);
    system.converge(&stack("shop", json!({"virtualNetworks": mended}))).await;
    system.assert_undisturbed();
    system.finish().await;
}
