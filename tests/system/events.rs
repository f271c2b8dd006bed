//! Publishers that do not wait: `lazuli.event`, `lazuli.state` and `lazuli.rejected`.

use lazuli_api::v1::{ApplyRequest, RejectedEvent, StackRequest, StateEvent};
use lazuli_tests::{manifest::*, *};
use prost::Message as _;
use serde_json::{Value, json};

async fn publish(system: &System, verb: &str, id: &str, body: impl ToString) {
    system
        .nats
        .publish(&format!("lazuli.event.{verb}.default"), &[("Nats-Msg-Id", id)], body.to_string())
        .await;
}

fn apply_step(step: &str) -> Value {
    json!({"stack": stack("shop", json!({"tags": {"step": step}}))})
}

#[tokio::test]
async fn events_published_while_the_coordinator_is_down_are_applied_once_and_in_order() {
    let mut system = System::with(&[COORDINATOR, NETWORK]).await;
    system.stop(COORDINATOR).await;
    for step in ["one", "two", "three", "two"] {
        publish(&system, "apply", step, apply_step(step)).await;
    }
    system.run(&[COORDINATOR]).await;
    system.until("shop", "the third step", |stack| stack.generation() >= 3 && stack.is_ready()).await;
    assert_eq!(system.azure.get(GROUP).await["tags"]["step"], "three");

    // Any event applied again would now be a change, and count as a generation.
    system.apply(&apply_step("four")["stack"]).await;
    system.kill(COORDINATOR);
    publish(&system, "apply", "five", apply_step("five")).await;
    system.run(&[COORDINATOR]).await;
    let is_last = |stack: &Stack| stack.0["spec"]["tags"]["step"] == "five" && stack.is_ready();
    assert_eq!(system.until("shop", "the fifth step", is_last).await.generation(), 5);

    publish(&system, "delete", "six", json!({"name": "shop"})).await;
    system.gone("shop").await;
    system.azure.assert_empty().await;
    assert!(system.nats.rejected(0).await.is_empty());
    system.finish().await;
}

#[tokio::test]
async fn bad_events_are_rejected_with_their_cause_and_block_nothing() {
    let system = System::with(&[COORDINATOR]).await;
    let mut elsewhere = stack("elsewhere", json!({}));
    elsewhere["metadata"]["namespace"] = json!("team");
    let typo = stack("typo", json!({"virtualNetwork": []}));
    let bad = [
        ("apply", "{not json".to_owned(), "Invalid", ""),
        ("apply", json!({"stack": typo}).to_string(), "Invalid", "typo"),
        ("apply", json!({"stack": elsewhere}).to_string(), "Forbidden", "elsewhere"),
        ("reconcile", json!({"name": "absent"}).to_string(), "NotFound", "absent"),
        ("explode", "{}".to_owned(), "Invalid", ""),
    ];
    for (number, (verb, body, ..)) in bad.iter().enumerate() {
        publish(&system, verb, &format!("bad-{number}"), body).await;
    }
    publish(&system, "apply", "good", apply_step("one")).await;
    system.until("shop", "the good event", |stack| stack.generation() == 1).await;

    let rejected = system.nats.rejected(bad.len()).await;
    assert_eq!(rejected.len(), bad.len(), "{rejected:#?}");
    for (number, (message, (_, _, code, name))) in rejected.iter().zip(&bad).enumerate() {
        let event = message.json();
        assert_eq!(message.subject, "lazuli.rejected.default");
        assert_eq!([text(&event["error"]["code"]), text(&event["name"])], [*code, *name], "{event}");
        assert_eq!(event["messageId"], format!("bad-{number}"));
        assert!(!text(&event["error"]["message"]).is_empty());
    }
    system.finish().await;
}

#[tokio::test]
async fn protobuf_events_get_protobuf_states_and_rejections() {
    let system = System::with(&[COORDINATOR, NETWORK]).await;
    let headers = [PROTOBUF, ("Nats-Msg-Id", "noise")];
    system.nats.publish("lazuli.event.apply.team", &headers, [0xff; 9]).await;
    let stack = lazuli_api::read_manifests(stack("shop", json!({})).to_string().as_bytes()).unwrap().pop();
    let apply = ApplyRequest { stack, ..Default::default() };
    system.nats.publish("lazuli.event.apply.team", &[PROTOBUF], apply.encode_to_vec()).await;

    let rejected = &system.nats.rejected(1).await[0];
    assert_eq!((&*rejected.subject, rejected.header(PROTOBUF.0)), ("lazuli.rejected.team", Some(PROTOBUF.1)));
    let rejected = RejectedEvent::decode(&*rejected.payload).unwrap();
    assert_eq!([rejected.message_id, rejected.error.unwrap().code], ["noise", "Invalid"]);

    let last_state = async || {
        let message = system.nats.stored("LAZULI_STATE").await.pop()?;
        assert_eq!(
            (&*message.subject, message.header(PROTOBUF.0)),
            ("lazuli.state.team.shop", Some(PROTOBUF.1))
        );
        Some(StateEvent::decode(&*message.payload).unwrap())
    };
    let last_stack = async || last_state().await.and_then(|event| event.stack).unwrap_or_default();
    eventually("Ready", async || require(last_stack().await, |stack| stack.is_ready())).await;

    let delete = StackRequest { name: "shop".into(), ..StackRequest::default() };
    system.nats.publish("lazuli.event.delete.team", &[PROTOBUF], delete.encode_to_vec()).await;
    eventually("the final event", async || require(last_state().await.unwrap(), |event| event.deleted)).await;
    system.azure.assert_empty().await;
    system.finish().await;
}

#[tokio::test]
async fn a_transition_time_moves_only_when_its_status_does() {
    let system = System::start().await;
    system.converge(&with_nics(&["a"])).await;
    system.converge(&with_nics(&["a", "b"])).await;
    system.destroy("shop").await;

    let states: Vec<Stack> =
        system.states("shop").await.iter().map(|event| Stack(event["stack"].clone())).collect();
    let ready_at: Vec<u64> = states.iter().filter(|state| state.is("Ready")).map(Stack::generation).collect();
    assert_eq!(ready_at, [1, 2]);
    for pair in states.windows(2) {
        for new in list(&pair[1].0["status"]["conditions"]) {
            let old = pair[0].condition(text(&new["type"]));
            assert!(
                old["status"] != new["status"] || old["lastTransitionTime"] == new["lastTransitionTime"],
                "{old} {new}"
            );
        }
    }
    system.finish().await;
}
