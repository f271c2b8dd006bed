//! The stacks that something has changed, and that wait for their next fold.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use crate::decide::{StackName, Turns};

#[derive(Default)]
pub(super) struct Unsettled {
    /// The unsettled stacks, each with the `traceparent` of what changed it.
    traces: BTreeMap<StackName, Option<String>>,
    /// The order in which the stacks are folded. It may still name a stack that has been folded out of turn.
    order: Turns<StackName>,
    /// The unsettled stacks that are not in `order` yet, each with the time at which it joins.
    deferred: BTreeMap<StackName, Instant>,
    /// The stacks with a write that NATS has refused, or with a search that has failed.
    postponed: BTreeSet<StackName>,
}

impl Unsettled {
    pub fn insert(&mut self, name: StackName, traceparent: Option<String>) {
        if self.traces.insert(name.clone(), traceparent).is_none() || self.deferred.remove(&name).is_some() {
            self.order.push(&name.namespace.clone(), name, 0);
        }
    }

    /// Marks a stack as unsettled, but gives it no turn before `until`, unless something else does.
    pub fn defer(&mut self, name: StackName, traceparent: Option<String>, until: Instant) {
        if self.traces.insert(name.clone(), traceparent).is_none() {
            self.deferred.insert(name, until);
        }
    }

    /// Waits until a deferred stack is due, and gives those that are their turns. It is safe to cancel.
    pub async fn next_deferred(&mut self) {
        let Some(first) = self.deferred.values().min().copied() else { return std::future::pending().await };
        tokio::time::sleep_until(first).await;
        for (name, _) in self.deferred.extract_if(.., |_, until| *until <= Instant::now()) {
            self.order.push(&name.namespace.clone(), name, 0);
        }
    }

    pub fn extend(&mut self, names: impl IntoIterator<Item = StackName>) {
        for name in names {
            let traceparent = self.traces.get(&name).cloned().flatten();
            self.insert(name, traceparent);
        }
    }

    /// The stack whose turn it is, which stays unsettled until it is taken.
    pub fn next(&mut self) -> Option<StackName> {
        std::iter::from_fn(|| self.order.pop(|_| true))
            .map(|(_, name)| name)
            .find(|name| self.traces.contains_key(name))
    }

    /// Marks the stack as settled, and returns its `traceparent`. The outer `None` means that it was already
    /// settled.
    pub fn take(&mut self, name: &StackName) -> Option<Option<String>> {
        self.deferred.remove(name);
        self.traces.remove(name)
    }

    /// Keeps a stack for the next round of retries.
    pub fn postpone(&mut self, name: StackName) {
        self.postponed.insert(name);
    }

    pub fn take_postponed(&mut self) -> BTreeSet<StackName> {
        std::mem::take(&mut self.postponed)
    }

    pub fn names(&self) -> Vec<StackName> {
        self.traces.keys().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.order.is_empty()
    }
}
