//! Input past Lazuli's own limits, on the bus. The command line has tests of its own.

use lazuli_tests::{manifest::*, *};
use serde_json::json;

#[tokio::test]
async fn oversized_and_deep_requests_are_refused_and_the_coordinator_goes_on() {
    let system = System::with(&[COORDINATOR, NETWORK]).await;
    let mut manifest = with_nics(&["a"]);
    manifest["spec"]["networkInterfaces"][0]["extraProperties"] = json!({"x": "HERE"});
    let with = |value: String| json!({"stack": manifest}).to_string().replace("\"HERE\"", &value);
    let nested = |depth| with("[".repeat(depth) + &"]".repeat(depth));
    let cases = [
        (with(format!("\"{}\"", "x".repeat(600_000))), "TooLarge"),
        (with(format!("[{}0]", "0,".repeat(400_000))), "Invalid"),
        (with(format!("[{}0]", "0,".repeat(60_000))), "Invalid"),
        (nested(40), "Invalid"),
        (nested(400_000), "Invalid"),
        ("a: &a [*a, *a]".to_owned(), "Invalid"),
    ];
    for (body, code) in &cases {
        let reply = system.nats.request("lazuli.api.apply.default", &[], body.clone()).await;
        assert_eq!(reply.json()["error"]["code"], *code, "{reply:?}");
        system.nats.publish("lazuli.event.apply.default", &[], body.clone()).await;
    }
    for (rejected, (_, code)) in system.nats.rejected(cases.len()).await.iter().zip(&cases) {
        assert_eq!(rejected.json()["error"]["code"], *code, "{rejected:?}");
    }
    assert_eq!(system.converge(&with_nics(&[])).await.generation(), 1);

    for stream in system.nats.streams().await {
        let config = &stream["config"];
        assert!(
            ["max_bytes", "max_msgs"].iter().any(|it| config[it].as_i64() > Some(0)),
            "unbounded: {config}"
        );
    }
    system.finish().await;
}
