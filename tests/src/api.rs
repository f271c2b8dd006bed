//! What a publisher does, in JSON and in the default namespace.

use serde_json::{Value, json};

use crate::{Stack, System, eventually, require, text};

impl System {
    /// The reply, whether or not it is a refusal.
    pub async fn ask(&self, verb: &str, body: Value) -> Value {
        self.nats.request(&format!("lazuli.api.{verb}.default"), &[], body.to_string()).await.json()
    }

    /// The error of a request that must be refused.
    pub async fn refusal(&self, verb: &str, body: Value) -> Value {
        let reply = self.ask(verb, body).await;
        assert!(reply["error"].is_object(), "{verb} was accepted: {reply}");
        reply["error"].clone()
    }

    pub async fn apply(&self, manifest: &Value) -> Stack {
        self.apply_destroying(manifest, &[]).await
    }

    pub async fn apply_destroying(&self, manifest: &Value, paths: &[&str]) -> Stack {
        self.accepted("apply", json!({"stack": manifest, "allowDestroy": paths})).await
    }

    pub async fn get(&self, name: &str) -> Stack {
        self.accepted("get", json!({"name": name})).await
    }

    pub async fn delete(&self, name: &str) {
        self.accepted("delete", json!({"name": name})).await;
    }

    pub async fn reconcile(&self, name: &str) {
        self.accepted("reconcile", json!({"name": name})).await;
    }

    /// Applies, and waits for Ready.
    pub async fn converge(&self, manifest: &Value) -> Stack {
        self.apply(manifest).await;
        self.ready(text(&manifest["metadata"]["name"])).await
    }

    pub async fn ready(&self, name: &str) -> Stack {
        self.until(name, "Ready", Stack::is_ready).await
    }

    pub async fn until(&self, name: &str, what: &str, holds: impl Fn(&Stack) -> bool) -> Stack {
        eventually(&format!("{name}: {what}"), async || {
            let reply = self.ask("get", json!({"name": name})).await;
            if !reply["error"].is_null() {
                return Err(reply.to_string());
            }
            require(Stack(reply["stack"].clone()), &holds)
        })
        .await
    }

    /// Deletes, and gives the final state event.
    pub async fn destroy(&self, name: &str) -> Value {
        self.delete(name).await;
        self.gone(name).await
    }

    /// Waits for a deletion to end, and gives the final state event.
    pub async fn gone(&self, name: &str) -> Value {
        eventually(&format!("{name} to go"), async || {
            let reply = self.ask("get", json!({"name": name})).await;
            if reply["error"]["code"] != "NotFound" {
                return Err(format!("{:?}", Stack(reply["stack"].clone())));
            }
            require(self.states(name).await.pop().unwrap_or_default(), |last| last["deleted"] == true)
        })
        .await
    }

    /// A stack's state events so far.
    pub async fn states(&self, name: &str) -> Vec<Value> {
        let subject = format!("lazuli.state.default.{name}");
        let all = self.nats.stored("LAZULI_STATE").await;
        all.iter().filter(|event| event.subject == subject).map(|event| event.json()).collect()
    }

    async fn accepted(&self, verb: &str, body: Value) -> Stack {
        let reply = self.ask(verb, body).await;
        assert!(reply["error"].is_null(), "{verb} was refused: {reply}");
        Stack(reply["stack"].clone())
    }
}
