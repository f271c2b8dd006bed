//! Stored state is a format: what an earlier version wrote is opened, and what a later one wrote is
//! left alone.

use std::{env, fs};

use base64::{Engine, prelude::BASE64_STANDARD};
use lazuli_api::{
    FORMAT_VERSION,
    v1::{OperationRecord, StackRecord},
};
use lazuli_tests::{manifest::*, *};
use prost::Message as _;
use serde_json::{Value, json};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");
const KEPT_HEADERS: [&str; 2] = ["Content-Type", "Lazuli-Fence"];
const VOID: &str = "$KV.lazuli_stacks.default.void";
const LATE: &str = "networkInterfaces/late";

/// The stack `shop` with one NIC still being created, a refused event, an event that waits, and a record
/// that has come too late.
async fn write_fixture() {
    let mut system = System::start().await;
    let mut manifest = shop();
    system.converge(&manifest).await;
    system.azure.hold("PUT", "networkInterfaces").await;
    push(&mut manifest["spec"]["networkInterfaces"], json!({"name": "late", "subnet": "main/nodes"}));
    system.nats.publish("lazuli.event.apply.default", &[], json!({"stack": manifest}).to_string()).await;
    system.nats.publish("lazuli.event.apply.default", &[], "{}").await;
    system.nats.rejected(1).await;
    system.azure.polled(&nic("late")).await;
    let uid =
        system.until("shop", "the wait", |it| it.item(LATE)["waitingFor"] == "Azure").await.uid().to_owned();
    for service in SERVICES {
        system.kill(service);
    }
    let queued = moved(stack("queued", json!({})), "queued", SUBSCRIPTION);
    system.nats.publish("lazuli.event.apply.default", &[], json!({"stack": queued}).to_string()).await;
    let record = system.nats.records("KV_lazuli_stacks").await.remove(0);
    system.nats.publish(VOID, &[("Lazuli-Fence", "0")], record.payload).await;

    let mut streams = Vec::new();
    for stream in system.nats.streams().await {
        let saved = |it: &Message| {
            let headers: Value =
                KEPT_HEADERS.into_iter().filter_map(|name| Some((name, it.header(name)?))).collect();
            json!([it.subject, headers, BASE64_STANDARD.encode(&it.payload)])
        };
        let messages: Vec<Value> =
            system.nats.stored(text(&stream["config"]["name"])).await.iter().map(saved).collect();
        assert!(!messages.is_empty(), "{stream}");
        // The rest are one server version's defaults, which another may not know.
        let kept = "name subjects storage discard max_msgs max_msgs_per_subject max_bytes max_age allow_rollup_hdrs deny_delete";
        let config: Value = kept.split(' ').map(|key| (key, stream["config"][key].clone())).collect();
        streams.push(json!({"config": config, "messages": messages}));
    }
    let fixture = json!({"uid": uid, "streams": streams, "azure": system.azure.resources().await});
    fs::create_dir_all(FIXTURES).unwrap();
    fs::write(format!("{FIXTURES}/format-{FORMAT_VERSION}.json"), format!("{fixture:#}\n")).unwrap();
    system.finish().await;
}

async fn restore(system: &System, fixture: &Value) {
    for stream in list(&fixture["streams"]) {
        let config = &stream["config"];
        system.nats.manage(&format!("STREAM.CREATE.{}", text(&config["name"])), &config.to_string()).await;
        for message in list(&stream["messages"]) {
            let headers =
                Vec::from_iter(message[1].as_object().unwrap().iter().map(|(k, v)| (&**k, text(v))));
            let payload = BASE64_STANDARD.decode(text(&message[2])).unwrap();
            system.nats.publish(text(&message[0]), &headers, payload).await;
        }
    }
    // Subnets, pools and SOA records come with their parents.
    for kind in [
        "resourceGroups",
        "virtualNetworks",
        "networkInterfaces",
        "privateDnsZones",
        "virtualNetworkLinks",
        "A",
        "managedClusters",
    ] {
        for resource in
            list(&fixture["azure"]).iter().filter(|it| text(&it["id"]).rsplit('/').nth(1) == Some(kind))
        {
            system.azure.put(text(&resource["id"]), resource.clone()).await;
        }
    }
}

async fn open(fixture: &Value) {
    let mut system = System::with(&[]).await;
    restore(&system, fixture).await;
    let records = system.nats.stored("KV_lazuli_operations").await;
    let handle = |it: &Message| OperationRecord::decode(&it.payload[..]).unwrap().operation?.handle?.target;
    assert_eq!(records.iter().filter_map(handle).count(), 1);

    system.launch(&SERVICES);
    system.azure.until("a read", |log| !log.calls("GET", &nic("late")).is_empty()).await;
    let stack = system.get("shop").await;
    assert_eq!((stack.uid(), stack.generation(), stack.phase(LATE)), (text(&fixture["uid"]), 2, "Creating"));
    assert!(stack.items().iter().all(|item| item["path"] == LATE || item["phase"] == "Ready"), "{stack:?}");

    assert!(system.nats.stored("KV_lazuli_stacks").await.iter().all(|it| it.subject != VOID));

    system.azure.edit(&nic("late"), json!({"provisioningState": "Succeeded"})).await;
    system.resync("shop").await;
    system.ready("shop").await;
    system.ready("queued").await;
    let log = system.azure.log().await;
    assert!(log.writes().iter().all(|write| write.path.ends_with("/queued-rg")), "{:#?}", log.writes());
    assert!(!system.output().contains("afresh"));
    system.destroy("shop").await;
    system.destroy("queued").await;
    system.azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn the_stored_state_of_every_format_is_carried_on() {
    if env::var_os("LAZULI_UPDATE").is_some_and(|value| value == "1") {
        write_fixture().await;
    }
    for version in 1..=FORMAT_VERSION {
        let file = fs::read(format!("{FIXTURES}/format-{version}.json")).expect("LAZULI_UPDATE=1 writes it");
        open(&serde_json::from_slice(&file).unwrap()).await;
    }
}

#[tokio::test]
async fn records_of_a_newer_format_are_left_alone_and_reported() {
    const NEWER: u32 = FORMAT_VERSION + 1;
    const PROGRAMS: [&str; 3] = [COORDINATOR, NETWORK, NIC];
    let mut system = System::with(&PROGRAMS).await;
    system.converge(&with_nics(&["a"])).await;
    let future = moved(with_nics(&[]), "future", SUBSCRIPTION);
    system.converge(&future).await;
    for service in PROGRAMS {
        system.stop(service).await;
    }
    let of_future = |record: &mut StackRecord| {
        record.format_version = NEWER;
        record.stack.as_ref().unwrap().name() == "future"
    };
    system.nats.rewrite("lazuli_stacks", of_future).await;
    let of_nic = |record: &mut OperationRecord| {
        record.format_version = NEWER;
        record.standing.as_ref().unwrap().outputs.contains_key("privateIpAddress")
    };
    system.nats.rewrite("lazuli_operations", of_nic).await;
    let newer = async |system: &System| {
        let mut all = system.nats.stored("KV_lazuli_stacks").await;
        all.extend(system.nats.stored("KV_lazuli_operations").await);
        all.into_iter()
            .map(|it| it.payload)
            .filter(|it| it.starts_with(&[8, NEWER as u8]))
            .collect::<Vec<_>>()
    };
    let before = newer(&system).await;
    system.azure.clear_log().await;
    system.run(&PROGRAMS).await;

    for (verb, body) in [
        ("get", json!({"name": "future"})),
        ("delete", json!({"name": "future"})),
        ("apply", json!({"stack": future})),
    ] {
        let error = system.refusal(verb, body).await;
        assert!(text(&error["message"]).contains(&format!("format version {NEWER}")), "{error}");
    }
    assert!(system.until_reason("shop", "networkInterfaces/a", "NewerFormat").await.is("Stalled"));
    system.delete("shop").await;
    system.until_reason("shop", "networkInterfaces/a", "NewerFormat").await;
    assert!(system.azure.log().await.writes().is_empty());
    assert!(before.len() == 2 && newer(&system).await == before);
    system.finish().await;
}
