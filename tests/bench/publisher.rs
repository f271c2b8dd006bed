//! Applies stacks and learns of their end from `lazuli.state`, as a publisher does.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream};
use lazuli_tests::{System, text};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

/// How many requests are on their way at once.
const WINDOW: usize = 64;
/// The longest wait for a message. It exists only so that a hang ends as a failure.
const MAX_SILENCE: Duration = Duration::from_mins(10);

/// The few fields that are read from a reply or a state event. Parsing more would take processor time from
/// the programs that are measured.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Message {
    stack: Stack,
    deleted: bool,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stack {
    metadata: Metadata,
    status: Status,
}

#[derive(Default, Deserialize)]
struct Metadata {
    name: String,
    generation: u32,
}

#[derive(Default, Deserialize)]
struct Status {
    conditions: Vec<Condition>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    observed_generation: u32,
}

/// Applies all the manifests, and returns the seconds until every stack is Ready at this generation.
pub async fn converge(system: &System, manifests: &[Value], generation: u32) -> f64 {
    let request = |it: &Value| (text(&it["metadata"]["name"]).to_owned(), json!({"stack": it}).to_string());
    let is_ready = |event: &Message| {
        let ready = event.stack.status.conditions.iter().find(|it| it.r#type == "Ready");
        event.stack.metadata.generation == generation
            && ready.is_some_and(|it| it.status == "True" && it.observed_generation == generation)
    };
    time(system, "apply", manifests.iter().map(request).collect(), is_ready).await
}

/// Deletes a stack, and gives the seconds until it has gone.
pub async fn destroy(system: &System, name: &str) -> f64 {
    remove(system, &[json!({"name": name})]).await
}

/// Sends these requests to delete, and gives the seconds until all their stacks have gone.
pub async fn remove(system: &System, requests: &[Value]) -> f64 {
    let requests = requests.iter().map(|it| (text(&it["name"]).to_owned(), it.to_string()));
    time(system, "delete", requests.collect(), |event| event.deleted).await
}

async fn time(
    system: &System,
    verb: &str,
    requests: Vec<(String, String)>,
    is_end: impl Fn(&Message) -> bool,
) -> f64 {
    let mut events = system.nats.client().subscribe("lazuli.state.>").await.unwrap();
    let mut awaited: HashSet<String> = requests.iter().map(|(name, _)| name.clone()).collect();
    let (subject, began) = (format!("lazuli.api.{verb}.default"), Instant::now());
    let asking = stream::iter(requests).for_each_concurrent(WINDOW, async |(name, body)| {
        let reply = system.nats.request(&subject, &[], body).await;
        let Message { error, .. } = serde_json::from_slice(&reply.payload).unwrap();
        assert!(error.is_null(), "{name} was refused: {error}");
    });
    let waiting = async {
        while !awaited.is_empty() {
            let event = timeout(MAX_SILENCE, events.next()).await;
            let event = event.unwrap_or_else(|_| panic!("{} stacks never ended", awaited.len())).unwrap();
            let event: Message = serde_json::from_slice(&event.payload).unwrap();
            if is_end(&event) {
                awaited.remove(&event.stack.metadata.name);
            }
        }
        began.elapsed().as_secs_f64()
    };
    tokio::join!(asking, waiting).1
}
