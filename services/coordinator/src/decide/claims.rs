//! What stacks have to do with each other: who may create an id, and who uses it.

use std::collections::{BTreeSet, HashMap, HashSet};

use lazuli_api::{ItemKey, v1::Rules};

use super::{StackName, Tracked};

/// Nothing here is stored. A grant shows in the holder's reconcile event, which is stored before
/// any service acts on it, and is rebuilt from there.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    grants: HashMap<ItemKey, StackName>,
    users: HashMap<ItemKey, BTreeSet<StackName>>,
    /// Every id that a stack declares, names, or has something inside.
    used_by: HashMap<StackName, HashSet<ItemKey>>,
}

fn may_claim(rules: &Rules) -> bool {
    rules.create || rules.adopt
}

impl Claims {
    /// Gives back the grants that stored events show. Call it for all stacks before any `update`.
    pub fn restore(&mut self, stack: &Tracked) {
        for (key, assignment) in &stack.assigned {
            let inputs = assignment.inputs.as_ref().filter(|inputs| inputs.granted_to.is_empty());
            if inputs.and_then(|inputs| inputs.rules.as_ref()).is_some_and(may_claim) {
                self.grants.entry(*key).or_insert_with(|| stack.name());
                self.used_by.entry(stack.name()).or_default().insert(*key);
            }
        }
    }

    /// Takes in a stack's new record, or its end. Gives the other stacks that this may affect.
    pub fn update(&mut self, name: &StackName, stack: Option<&Tracked>) -> BTreeSet<StackName> {
        let (mut used, mut kept) = (HashSet::new(), HashSet::new());
        if let Some(stack) = stack {
            let items = stack.graph.items.iter().map(|item| (&item.id, &item.rules));
            for (id, rules) in items.chain(stack.removals.iter().map(|removal| (&removal.id, &removal.rules)))
            {
                used.extend(id.lineage().map(|id| id.key()));
                kept.extend(may_claim(rules).then(|| id.key()));
            }
            let references = stack.graph.items.iter().flat_map(|item| &item.references);
            used.extend(references.flat_map(|id| id.lineage()).map(|id| id.key()));
        }

        let mut affected = BTreeSet::new();
        let before = self.used_by.remove(name).unwrap_or_default();
        for key in before.union(&used) {
            let users = self.users.entry(*key).or_default();
            let has_changed =
                if used.contains(key) { users.insert(name.clone()) } else { users.remove(name) };
            if !kept.contains(key) && self.grants.get(key) == Some(name) {
                self.grants.remove(key);
                affected.extend(users.iter().cloned());
            } else if has_changed {
                affected.extend(self.grants.get(key).cloned());
            }
            if users.is_empty() {
                self.users.remove(key);
            }
        }
        if !used.is_empty() {
            self.used_by.insert(name.clone(), used);
        }
        affected.remove(name);
        affected
    }

    /// Grants a stack each id that it could create or adopt and that nobody holds.
    pub fn grant(&mut self, stack: &Tracked) {
        for item in stack.graph.items.iter().filter(|item| may_claim(&item.rules)) {
            self.grants.entry(item.id.key()).or_insert_with(|| stack.name());
        }
    }

    pub fn other_holder(&self, key: ItemKey, asking: &StackName) -> Option<&StackName> {
        self.grants.get(&key).filter(|holder| *holder != asking)
    }

    pub fn other_user(&self, key: ItemKey, asking: &StackName) -> Option<&StackName> {
        self.users.get(&key)?.iter().find(|user| *user != asking)
    }
}
