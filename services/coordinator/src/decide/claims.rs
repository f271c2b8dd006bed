//! What stacks have to do with each other: who may create an id, and who uses it.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use lazuli_api::{
    ItemKey,
    v1::{Assignment, Rules},
};

use super::{StackName, Tracked};

/// Nothing here is stored. A grant shows in the holder's reconcile event, which is stored before
/// any service acts on it, and is rebuilt from there.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    grants: HashMap<ItemKey, Arc<StackName>>,
    /// Sorted by name. Nearly every id has one user, for which a map would be ten times the size.
    users: HashMap<ItemKey, Vec<(Arc<StackName>, Use)>>,
    used_by: HashMap<Arc<StackName>, HashSet<ItemKey>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// The manifest declares the id, names it, or has something inside it.
    Lasting,
    /// Something that the stack is removing is still inside the id, or names it.
    Ending,
    /// The stack is removing the id itself, and so cares who else uses it.
    Removing,
}

fn may_claim(rules: &Rules) -> bool {
    rules.create || rules.adopt
}

impl Claims {
    /// Gives back the grant that a stored event shows. Call it for all events before any `update`.
    pub fn restore(&mut self, name: &StackName, key: ItemKey, assignment: &Assignment) {
        let inputs = assignment.inputs.as_ref().filter(|inputs| inputs.granted_to.is_empty());
        if inputs.and_then(|inputs| inputs.rules.as_ref()).is_some_and(may_claim) {
            let name = self.shared(name);
            let holder = self.grants.entry(key).or_insert_with(|| name.clone());
            // Whichever order the events come in.
            *holder = name.clone().min(holder.clone());
            self.used_by.entry(name).or_default().insert(key);
        }
    }

    fn shared(&self, name: &StackName) -> Arc<StackName> {
        self.used_by.get_key_value(name).map_or_else(|| Arc::new(name.clone()), |(name, _)| name.clone())
    }

    /// Takes in a stack's new state, or its end. Gives the other stacks that this may affect.
    pub fn update(&mut self, name: &StackName, stack: Option<&Tracked>) -> BTreeSet<StackName> {
        let uses = stack.map(uses).unwrap_or_default();
        let declared = stack.iter().flat_map(|stack| &stack.graph.items).map(|item| (&item.id, &item.rules));
        let removed =
            stack.iter().flat_map(|stack| &stack.removals).map(|removal| (&removal.id, &removal.rules));
        let kept: HashSet<ItemKey> =
            declared.chain(removed).filter(|(_, rules)| may_claim(rules)).map(|(id, _)| id.key()).collect();

        let mut affected = BTreeSet::new();
        let (shared, before) = (self.shared(name), self.used_by.remove(name).unwrap_or_default());
        for key in before.iter().filter(|key| !uses.contains_key(key)).chain(uses.keys()) {
            let users = self.users.entry(*key).or_insert_with(|| Vec::with_capacity(1));
            let now = uses.get(key).copied();
            let was = match (users.binary_search_by(|(user, _)| user.as_ref().cmp(name)), now) {
                (Ok(index), Some(now)) => Some(std::mem::replace(&mut users[index].1, now)),
                (Ok(index), None) => Some(users.remove(index).1),
                (Err(index), now) => {
                    users.splice(index..index, now.map(|now| (shared.clone(), now)));
                    None
                }
            };
            let is_released = !kept.contains(key) && self.grants.get(key) == Some(&shared);
            if is_released {
                self.grants.remove(key);
            }
            if is_released || was != now {
                let concerned = users.iter().filter(|(_, using)| is_released || *using != Use::Lasting);
                affected.extend(concerned.map(|(user, _)| StackName::clone(user)));
            }
            if users.is_empty() {
                self.users.remove(key);
            }
        }
        if !uses.is_empty() {
            self.used_by.insert(shared, uses.into_keys().collect());
        }
        affected.remove(name);
        affected
    }

    /// Grants a stack each id that it could create or adopt and that nobody holds.
    pub fn grant(&mut self, stack: &Tracked) {
        let name = self.shared(&stack.name());
        for item in stack.graph.items.iter().filter(|item| may_claim(&item.rules)) {
            self.grants.entry(item.id.key()).or_insert_with(|| name.clone());
        }
    }

    /// All that bears on one stack, as it is and as it would be, for a plan to try out.
    pub fn excerpt(&self, stack: &Tracked) -> Self {
        let before = self.used_by.get(&stack.name()).cloned().unwrap_or_default();
        let keys: HashSet<ItemKey> = uses(stack).into_keys().chain(before.iter().copied()).collect();
        Self {
            grants: keys.iter().filter_map(|key| Some((*key, self.grants.get(key)?.clone()))).collect(),
            users: keys.iter().filter_map(|key| Some((*key, self.users.get(key)?.clone()))).collect(),
            used_by: HashMap::from([(Arc::new(stack.name()), before)]),
        }
    }

    pub fn users(&self, key: ItemKey) -> impl Iterator<Item = &StackName> {
        self.users.get(&key).into_iter().flatten().map(|(user, _)| user.as_ref())
    }

    pub fn other_holder(&self, key: ItemKey, asking: &StackName) -> Option<&StackName> {
        self.grants.get(&key).map(Arc::as_ref).filter(|holder| *holder != asking)
    }

    /// The stack of another namespace that holds this id.
    pub fn stranger(&self, key: ItemKey, asking: &StackName) -> Option<&StackName> {
        self.other_holder(key, asking).filter(|holder| holder.namespace != asking.namespace)
    }

    pub fn other_users(&self, key: ItemKey, asking: &StackName, how: Use) -> Vec<&StackName> {
        let users = self.users.get(&key).into_iter().flatten();
        users
            .filter(|(user, using)| **user != *asking && *using == how)
            .map(|(user, _)| user.as_ref())
            .collect()
    }
}

fn uses(stack: &Tracked) -> HashMap<ItemKey, Use> {
    let mut uses: HashMap<ItemKey, Use> =
        stack.removals.iter().map(|removal| (removal.id.key(), Use::Removing)).collect();
    for removal in &stack.removals {
        let key = removal.id.key();
        let may_be_ours =
            stack.assigned.contains_key(&key) && stack.answer(key).is_none_or(|standing| standing.owned);
        if may_be_ours {
            let above = removal.id.lineage().skip(1).map(|id| id.key());
            uses.extend(above.chain(removal.references.iter().copied()).map(|key| (key, Use::Ending)));
        }
    }
    let ids = stack.graph.items.iter().flat_map(|item| item.references.iter().chain([&item.id]));
    uses.extend(ids.flat_map(|id| id.lineage()).map(|id| (id.key(), Use::Lasting)));
    uses
}
