//! Requests and replies on `lazuli.api`. The coordinator answers them alone.

use std::collections::BTreeSet;

use lazuli_api::v1::{ApplyRequest, ErrorReply, StackReply, StackRequest};
use lazuli_tests::{manifest::*, *};
use prost::Message as _;
use serde_json::{Value, json};

#[tokio::test]
async fn json_replies_have_the_documented_names() {
    let system = System::start().await;
    let body = json!({"stack": with_nics(&["a"]), "allowDestroy": []});
    let applied = system.ask("apply", body).await;
    assert_eq!(applied["stack"]["metadata"]["generation"], json!(1));
    system.ready("shop").await;

    let stack = &system.ask("get", json!({"name": "shop"})).await["stack"];
    assert_eq!([&stack["apiVersion"], &stack["kind"]], ["lazuli.dev/v1", "Stack"]);
    assert_eq!([&stack["metadata"]["name"], &stack["metadata"]["namespace"]], ["shop", "default"]);
    assert_eq!(stack["spec"], with_nics(&["a"])["spec"]);
    assert_eq!(stack["status"]["observedGeneration"], json!(1));
    let stack = Stack(stack.clone());
    let ready = stack.condition("Ready");
    assert_eq!((&ready["status"], &ready["observedGeneration"]), (&json!("True"), &json!(1)));
    assert!(ready["reason"].is_string() && ready["message"].is_string(), "{ready}");
    assert!(text(&ready["lastTransitionTime"]).ends_with('Z'), "{ready}");
    let item = stack.item("networkInterfaces/a");
    assert_eq!(
        [&item["id"], &item["phase"], &item["reason"], &item["message"]],
        [&nic("a"), "Ready", "", ""]
    );
    assert_eq!(item["outputs"]["privateIpAddress"], "10.20.0.4");

    let event = async || {
        require(system.states("shop").await.pop().unwrap(), |e| Stack(e["stack"].clone()).is_ready())
    };
    let state = Stack(eventually("the Ready event", event).await["stack"].take());
    assert_eq!((state.uid(), state.item("networkInterfaces/a")), (stack.uid(), item));
    system.finish().await;
}

#[tokio::test]
async fn a_protobuf_request_gets_a_protobuf_reply() {
    let system = System::with(&[COORDINATOR]).await;
    let stack = lazuli_api::read_manifests(shop().to_string().as_bytes()).unwrap().pop();
    let request = ApplyRequest { stack: stack.clone(), ..Default::default() };
    let reply = system.nats.request("lazuli.api.apply.default", &[PROTOBUF], request.encode_to_vec()).await;
    assert_eq!(reply.header(PROTOBUF.0), Some(PROTOBUF.1));
    let stored = StackReply::decode(&*reply.payload).unwrap().stack.unwrap();
    assert_eq!((stored.generation(), &stored.spec), (1, &stack.unwrap().spec));
    assert_eq!(system.get("shop").await.uid(), stored.uid());

    let request = StackRequest { name: "absent".into(), ..StackRequest::default() };
    let reply = system.nats.request("lazuli.api.get.default", &[PROTOBUF], request.encode_to_vec()).await;
    assert_eq!(ErrorReply::decode(&*reply.payload).unwrap().error.unwrap().code, "NotFound");
    assert_eq!(reply.header("Nats-Service-Error-Code"), Some("404"));
    system.finish().await;
}

#[tokio::test]
async fn a_refusal_has_a_code_a_message_and_the_service_error_headers() {
    let system = System::with(&[COORDINATOR]).await;
    let absent = r#"{"name": "absent"}"#;
    for (verb, body, code) in [
        ("get", absent, "NotFound"),
        ("reconcile", absent, "NotFound"),
        ("kubeconfig", absent, "NotFound"),
        ("apply", "{not json", "Invalid"),
        ("apply", "", "Invalid"),
        ("explode", absent, "Invalid"),
    ] {
        let reply = system.nats.request(&format!("lazuli.api.{verb}.default"), &[], body).await;
        let error = &reply.json()["error"];
        assert!(error["code"] == code && !text(&error["message"]).is_empty(), "{reply:?}");
        assert!(reply.header("Nats-Service-Error").is_some_and(|header| header.contains(code)), "{reply:?}");
        assert!(reply.header("Nats-Service-Error-Code").unwrap().parse::<u16>().unwrap() >= 400);
    }
    system.finish().await;
}

#[tokio::test]
async fn an_invalid_manifest_is_refused_whole_with_every_problem() {
    let system = System::with(&[COORDINATOR]).await;
    let mut manifest = shop();
    manifest["spec"]["virtualNetworks"][0]["addressPrefixes"][0] = json!("10.20.0.0/99");
    manifest["spec"]["networkInterfaces"][0]["dnsServer"] = json!(["10.0.0.1"]);
    manifest["spec"]["privateDnsZones"][0]["links"][0]["virtualNetwork"] = json!("nowhere");
    let error = system.refusal("apply", json!({"stack": manifest})).await;
    assert_eq!(error["code"], "Invalid");
    for part in ["virtualNetworks[0].addressPrefixes", "dnsServers", "links[0].virtualNetwork"] {
        assert!(error.to_string().contains(part), "{part} in {error}");
    }
    assert!(system.nats.records("KV_lazuli_stacks").await.is_empty());
    system.finish().await;
}

#[tokio::test]
async fn the_subjects_namespace_rules() {
    let system = System::with(&[COORDINATOR]).await;
    let ask_team = async |verb: &str, body: Value| {
        system.nats.request(&format!("lazuli.api.{verb}.team"), &[], body.to_string()).await.json()
    };
    let applied = ask_team("apply", json!({"stack": stack("shop", json!({}))})).await;
    assert_eq!(applied["stack"]["metadata"]["namespace"], "team");

    assert_eq!(system.refusal("get", json!({"name": "shop"})).await["code"], "NotFound");
    assert_eq!(system.refusal("apply", json!({"stack": applied["stack"]})).await["code"], "Forbidden");
    assert_eq!(
        system.refusal("delete", json!({"name": "shop", "namespace": "team"})).await["code"],
        "Forbidden"
    );
    assert!(list(&system.ask("list", json!({})).await["stacks"]).is_empty());
    let listed = ask_team("list", json!({})).await;
    assert_eq!(list(&listed["stacks"]).len(), 1);
    assert_eq!(listed["stacks"][0]["metadata"], applied["stack"]["metadata"]);
    system.finish().await;
}

#[tokio::test]
async fn uid_and_generation_are_preconditions() {
    let system = System::with(&[COORDINATOR]).await;
    let mut edited = system.apply(&with_nics(&["a"])).await.0;
    edited["spec"]["tags"] = json!({"edit": "first"});
    assert_eq!(system.apply(&edited).await.generation(), 2);

    edited["spec"]["tags"] = json!({"edit": "stale"});
    assert_eq!(system.refusal("apply", json!({"stack": edited})).await["code"], "Conflict");
    edited["metadata"]["generation"] = json!(2);
    edited["metadata"]["uid"] = json!("another");
    assert_eq!(system.refusal("apply", json!({"stack": edited})).await["code"], "Conflict");
    for stale in [json!({"name": "shop", "generation": 1}), json!({"name": "shop", "uid": "another"})] {
        assert_eq!(system.refusal("delete", stale).await["code"], "Conflict");
    }
    let stored = system.get("shop").await.0;
    assert_eq!(stored["spec"]["tags"]["edit"], "first");
    assert!(stored["metadata"]["deletionTimestamp"].is_null());
    system.finish().await;
}

#[tokio::test]
async fn nothing_that_may_exist_is_replaced_implicitly() {
    let system = System::start().await;
    system.converge(&with_cluster()).await;
    for (field, value) in [
        ("/spec/subscriptionId", "22222222-2222-2222-2222-222222222222"),
        ("/spec/resourceGroup", "other-rg"),
        ("/spec/location", "northeurope"),
        ("/spec/managedClusters/0/agentPools/0/vmSize", "Standard_D8s_v5"),
    ] {
        let mut manifest = with_cluster();
        *manifest.pointer_mut(field).unwrap() = json!(value);
        assert_eq!(system.refusal("apply", json!({"stack": manifest})).await["code"], "Immutable", "{field}");
    }
    assert_eq!(system.get("shop").await.generation(), 1);
    system.finish().await;
}

#[tokio::test]
async fn lifting_protection_takes_an_apply_of_its_own() {
    let system = System::with(&[COORDINATOR]).await;
    let mut protected = with_nics(&["a"]);
    protected["spec"]["networkInterfaces"][0]["protect"] = json!(true);
    system.apply(&protected).await;

    assert_eq!(system.refusal("delete", json!({"name": "shop"})).await["code"], "Protected");
    let removal = json!({"stack": with_nics(&[]), "allowDestroy": ["networkInterfaces/a"]});
    assert_eq!(system.refusal("apply", removal).await["code"], "Protected");
    system.apply(&with_nics(&["a"])).await;
    assert_eq!(system.apply(&with_nics(&[])).await.generation(), 3);
    system.finish().await;
}

#[tokio::test]
async fn a_big_stack_comes_in_pages_and_a_bigger_one_is_refused() {
    let system = System::with(&[COORDINATOR]).await;
    let with_records = |count: usize| {
        let record = |n| json!({"name": format!("{n:060}"), "type": "A", "values": ["10.0.0.1"]});
        let records: Value = (0..count).map(record).collect();
        stack("shop", json!({"privateDnsZones": [{"name": "shop.internal", "records": records}]}))
    };
    assert_eq!(system.refusal("apply", json!({"stack": with_records(2001)})).await["code"], "TooLarge");
    system.apply(&with_records(1990)).await;

    let (mut paths, mut pages, mut request) = (BTreeSet::new(), 0, json!({"name": "shop"}));
    loop {
        let mut reply = system.ask("get", request.clone()).await;
        for item in Stack(reply["stack"].take()).items() {
            assert!(paths.insert(text(&item["path"]).to_owned()), "{item} came twice");
        }
        pages += 1;
        match reply["nextPageToken"].take() {
            Value::Null => break,
            token => request["pageToken"] = token,
        }
    }
    assert!(pages > 1);
    assert_eq!(paths.len(), 1992, "the records, their zone and the group");
    let ran = system.command("lazuli", &["get", "shop", "-o", "json"]).await;
    assert_eq!(Stack(serde_json::from_str(&ran.stdout).unwrap()).items().len(), 1992);
    system.finish().await;
}

#[tokio::test]
async fn a_request_past_its_deadline_changes_nothing() {
    let system = System::with(&[COORDINATOR]).await;
    system.apply(&with_nics(&["a"])).await;
    let delete_by = async |deadline| {
        let body = json!({"name": "shop"}).to_string();
        system.nats.request("lazuli.api.delete.default", &[("lazuli-deadline", deadline)], body).await.json()
    };
    let refusals = [
        ("1700000000000", "Expired"),
        ("-9223372036854775808", "Expired"),
        ("soon", "Invalid"),
        ("1.5", "Invalid"),
    ];
    for (deadline, code) in refusals {
        let error = delete_by(deadline).await["error"].take();
        assert_eq!(error["code"], code, "{deadline}");
        assert!(text(&error["message"]).contains("Lazuli-Deadline"), "{error}");
    }
    assert!(system.get("shop").await.0["metadata"]["deletionTimestamp"].is_null());
    assert!(delete_by("9000000000000").await["stack"]["metadata"]["deletionTimestamp"].is_string());
    system.finish().await;
}
