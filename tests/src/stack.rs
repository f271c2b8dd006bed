//! Reading a stack's status.

use std::fmt;

use serde_json::Value;

use crate::{list, text};

/// A stack as `get` or a state event gives it. What is absent reads as null.
pub struct Stack(pub Value);

impl Stack {
    pub fn generation(&self) -> u64 {
        self.0["metadata"]["generation"].as_u64().unwrap()
    }

    pub fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub fn condition(&self, name: &str) -> &Value {
        list(&self.0["status"]["conditions"]).iter().find(|c| c["type"] == name).unwrap_or(&Value::Null)
    }

    pub fn is(&self, condition: &str) -> bool {
        self.condition(condition)["status"] == "True"
    }

    pub fn is_ready(&self) -> bool {
        self.is("Ready") && self.condition("Ready")["observedGeneration"] == self.generation()
    }

    pub fn items(&self) -> &[Value] {
        list(&self.0["status"]["resources"])
    }

    pub fn item(&self, path: &str) -> &Value {
        self.items().iter().find(|item| item["path"] == path).unwrap_or(&Value::Null)
    }

    pub fn phase(&self, path: &str) -> &str {
        text(&self.item(path)["phase"])
    }

    pub fn reason(&self, path: &str) -> &str {
        text(&self.item(path)["reason"])
    }

    pub fn output(&self, path: &str, name: &str) -> &str {
        text(&self.item(path)["outputs"][name])
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.0["metadata"])?;
        let mut lines = list(&self.0["status"]["conditions"]).iter().chain(self.items().iter().take(30));
        lines.try_for_each(|line| writeln!(f, "{line}"))
    }
}
