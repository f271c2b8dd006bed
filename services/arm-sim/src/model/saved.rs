//! The part of the model that survives a restart: resources and operations.

use serde::{Deserialize, Serialize};

use super::Cloud;
use super::operations::Operation;
use super::store::Resource;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Saved {
    Resource(Box<Resource>),
    ResourceRemoved(String),
    Operation(Box<Operation>),
    OperationRemoved(String),
}

impl Cloud {
    /// Replays saved records in order, and from then on tracks what changes.
    pub fn restore(&mut self, records: impl IntoIterator<Item = Saved>) {
        for record in records {
            match record {
                Saved::Resource(resource) => self.store.insert(*resource),
                Saved::ResourceRemoved(key) => drop(self.store.remove(&key)),
                Saved::Operation(operation) => self.operations.insert(*operation),
                Saved::OperationRemoved(id) => drop(self.operations.remove(&id)),
            }
        }
        self.store.unsaved = Some(Default::default());
        self.operations.unsaved = Some(Default::default());
    }

    /// What changed since the last call.
    pub fn take_unsaved(&mut self) -> Vec<Saved> {
        let keys = self.store.unsaved.as_mut().map(std::mem::take).unwrap_or_default();
        let ids = self.operations.unsaved.as_mut().map(std::mem::take).unwrap_or_default();
        let resources = keys.into_iter().map(|key| match self.store.get(&key) {
            Some(resource) => Saved::Resource(Box::new(resource.clone())),
            None => Saved::ResourceRemoved(key),
        });
        let operations = ids.into_iter().map(|id| match self.operations.get(&id) {
            Some(operation) => Saved::Operation(Box::new(operation.clone())),
            None => Saved::OperationRemoved(id),
        });
        resources.chain(operations).collect()
    }

    pub fn snapshot(&self) -> Vec<Saved> {
        let mut operations: Vec<_> = self.operations.all().collect();
        // Ended operations are forgotten in the order of their insertion.
        operations.sort_by_key(|operation| operation.ended_at);
        let operations = operations.into_iter().cloned().map(Box::new).map(Saved::Operation);
        self.store.all().cloned().map(Box::new).map(Saved::Resource).chain(operations).collect()
    }

    pub fn snapshot_len(&self) -> usize {
        self.store.all().len() + self.operations.all().len()
    }
}
