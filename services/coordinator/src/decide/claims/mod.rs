//! The relations between stacks: which one may create an ARM id, and which ones use it.

mod granting;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use lazuli_api::{
    ArmId, Item, ItemKey, is_shared_with,
    v1::{ReconcileEvent, Rules},
};

use super::{StackName, Tracked, ranges::Withheld};

/// The holder and the users of each ARM id.
///
/// None of this is stored. A grant shows in the holder's reconcile event, which is stored before any service
/// acts on it, and is rebuilt from there.
#[derive(Debug, Default)]
pub(crate) struct Claims {
    grants: HashMap<ItemKey, Holding>,
    /// The stacks that use each id, sorted by name. Nearly every id has one user, for which a map would be
    /// ten times the size.
    users: HashMap<ItemKey, Vec<(Arc<StackName>, Usage)>>,
    used_by: HashMap<Arc<StackName>, HashSet<ItemKey>>,
    /// The ids in or on which each stack has built something. Only stacks that use an id in common with
    /// another namespace are listed.
    built_on: HashMap<Arc<StackName>, HashSet<ItemKey>>,
    /// Each stack's new networks that may not use their ranges yet.
    pub withheld: HashMap<StackName, HashMap<ItemKey, Withheld>>,
}

#[derive(Clone, Debug)]
struct Holding {
    holder: Arc<StackName>,
    parent: Option<ItemKey>,
    hold: Hold,
    /// Whether it acts on everything in its parent, as a lock or a role assignment does.
    covers_its_parent: bool,
    share_with: Box<[String]>,
    /// If the resource holds secrets, the paths of the outputs that its holder has found free of them.
    safe_outputs: Option<Box<[String]>>,
}

/// What one stack has to do with an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Usage {
    how: Use,
    /// Whether its manifest has an item with the id.
    is_declared: bool,
    /// Whether it is about to delete the resource, and so cares who else uses it.
    may_delete: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// The manifest declares the id, names it, or has something inside it.
    Lasting,
    /// Something that the stack is removing is still inside the id, or names it.
    Ending,
    /// The use would be `Ending`, but the stack is paused.
    Paused,
    /// The stack is removing the id itself.
    Removing,
}

/// How firmly a stack holds an id. Across namespaces the firmer claim takes the id, so that no stack can
/// block it merely by declaring it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    /// The stack is paused, or the item waits for something.
    Dormant,
    Failing,
    /// The resource is there, and is not this stack's.
    Seen,
    /// The resource is about to be created or adopted, or lies in one that the stack has claimed or owns.
    Claimed,
    Owned,
}

impl Hold {
    fn is_wall(self) -> bool {
        self >= Self::Claimed
    }
}

impl Holding {
    fn is_wall_for(&self, namespace: &str) -> bool {
        self.hold.is_wall() && self.holder.namespace != namespace
    }
}

impl Claims {
    /// Whether a reconcile event shows that its stack has been granted the item's id.
    pub fn is_shown_by(event: &ReconcileEvent) -> bool {
        let inputs = event.inputs.as_ref().filter(|inputs| inputs.is_granted());
        inputs.and_then(|inputs| inputs.rules.as_ref()).is_some_and(Rules::may_claim)
    }

    /// Restores a grant that a stored reconcile event shows. Call it for all such events before any `update`.
    pub fn restore(&mut self, name: &StackName, key: ItemKey) {
        let name = self.shared(name);
        let fresh = || Holding {
            holder: name.clone(),
            parent: None,
            hold: Hold::Dormant,
            covers_its_parent: false,
            share_with: Box::default(),
            safe_outputs: None,
        };
        let grant = self.grants.entry(key).or_insert_with(fresh);
        // The same stack wins whichever order the events come in.
        grant.holder = name.clone().min(grant.holder.clone());
        self.used_by.entry(name).or_default().insert(key);
    }

    fn shared(&self, name: &StackName) -> Arc<StackName> {
        self.used_by.get_key_value(name).map_or_else(|| Arc::new(name.clone()), |(name, _)| name.clone())
    }

    /// Records a stack's new state, or its deletion if `stack` is `None`. Returns the other stacks that this
    /// may affect.
    pub fn update(&mut self, name: &StackName, stack: Option<&Tracked>) -> BTreeSet<StackName> {
        let uses = stack.map(uses).unwrap_or_default();
        let declared = stack.iter().flat_map(|stack| &stack.graph.items).map(|item| (&item.id, &item.rules));
        let removed =
            stack.iter().flat_map(|stack| &stack.removals).map(|removal| (&removal.id, &removal.rules));
        let is_kept =
            |(id, rules): &(&ArmId, &Rules)| rules.may_claim() || stack.is_some_and(|it| it.owns(id.key()));
        let items = stack.iter().flat_map(|stack| &stack.graph.items);
        let managed_groups = items.filter_map(|item| Some((item.managed_group.as_ref()?, &item.rules)));
        let kept: HashSet<ItemKey> =
            declared.chain(removed).chain(managed_groups).filter(is_kept).map(|(id, _)| id.key()).collect();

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
            let is_released =
                !kept.contains(key) && self.grants.get(key).is_some_and(|it| it.holder == shared);
            if is_released {
                self.grants.remove(key);
            }
            if is_released || was != now {
                let concerned = users.iter().filter(|(_, using)| is_released || using.may_delete);
                affected.extend(concerned.map(|(user, _)| StackName::clone(user)));
            }
            if users.is_empty() {
                self.users.remove(key);
            }
        }
        if uses.is_empty() {
            self.built_on.remove(name);
        } else {
            self.used_by.insert(shared, uses.into_keys().collect());
        }
        affected.remove(name);
        affected
    }

    /// Copies the claims that concern one stack, both as it is and as it would be, so that a plan can change
    /// them freely.
    pub fn excerpt(&self, stack: &Tracked) -> Self {
        let before = self.used_by.get(&stack.name()).cloned().unwrap_or_default();
        let keys: HashSet<ItemKey> = uses(stack).into_keys().chain(before.iter().copied()).collect();
        let users: HashMap<_, _> =
            keys.iter().filter_map(|key| Some((*key, self.users.get(key)?.clone()))).collect();
        let mut built_on: HashMap<Arc<StackName>, HashSet<ItemKey>> = HashMap::new();
        for (key, (user, _)) in
            users.iter().flat_map(|(key, users)| users.iter().map(move |user| (key, user)))
        {
            if self.has_built_on(user, *key) {
                built_on.entry(user.clone()).or_default().insert(*key);
            }
        }
        Self {
            grants: keys.iter().filter_map(|key| Some((*key, self.grants.get(key)?.clone()))).collect(),
            users,
            used_by: HashMap::from([(Arc::new(stack.name()), before)]),
            built_on,
            withheld: HashMap::new(),
        }
    }

    /// Drops these stacks' uses from an excerpt.
    pub fn forget_users(&mut self, is_leaving: impl Fn(&StackName) -> bool) {
        self.users.values_mut().for_each(|users| users.retain(|(user, _)| !is_leaving(user)));
    }

    pub fn users(&self, key: ItemKey) -> impl Iterator<Item = &StackName> {
        self.users.get(&key).into_iter().flatten().map(|(user, _)| user.as_ref())
    }

    /// The stacks whose manifests have an item with this id.
    pub fn declarers(&self, key: ItemKey) -> impl Iterator<Item = &StackName> {
        self.users
            .get(&key)
            .into_iter()
            .flatten()
            .filter(|(_, it)| it.is_declared)
            .map(|(user, _)| user.as_ref())
    }

    pub fn other_holder(&self, key: ItemKey, asking: &StackName) -> Option<&StackName> {
        self.grants.get(&key).map(|grant| grant.holder.as_ref()).filter(|holder| *holder != asking)
    }

    /// If another stack has put secrets in this resource, the paths of the outputs that are safe to read. Only
    /// that stack can recognise its secrets in a read.
    pub fn safe_outputs(&self, key: ItemKey, asking: &StackName) -> Option<&[String]> {
        self.grants.get(&key).filter(|grant| *grant.holder != *asking)?.safe_outputs.as_deref()
    }

    /// The stack of another namespace that owns this id, or is about to.
    pub fn foreign_owner(&self, key: ItemKey, namespace: &str) -> Option<&StackName> {
        self.grants.get(&key).filter(|grant| grant.is_wall_for(namespace)).map(|grant| grant.holder.as_ref())
    }

    /// Whether any stack owns this id, or is about to.
    pub fn is_held(&self, key: ItemKey) -> bool {
        self.grants.get(&key).is_some_and(|grant| grant.hold.is_wall())
    }

    /// The stack whose wall keeps this namespace from using the id. The nearest owner from another namespace,
    /// at or above the id, decides.
    pub fn wall(&self, id: &ArmId, namespace: &str) -> Option<&StackName> {
        let grant =
            id.lineage().find_map(|id| self.grants.get(&id.key()).filter(|it| it.is_wall_for(namespace)))?;
        (!is_shared_with(grant.share_with.iter(), namespace)).then_some(&grant.holder)
    }

    /// The first id that the item names and that a wall keeps this namespace from, with that wall's stack.
    pub fn first_wall<'a>(&'a self, item: &'a Item, namespace: &str) -> Option<(&'a ArmId, &'a StackName)> {
        item.named_ids().find_map(|id| Some((id, self.wall(id, namespace)?)))
    }

    /// Pairs each of the ids that nobody owns yet with the stacks of other namespaces that own something in
    /// it.
    pub fn foreign_owners_inside(
        &self,
        keys: impl Iterator<Item = ItemKey>,
        namespace: &str,
    ) -> BTreeSet<(ItemKey, &StackName)> {
        self.foreign_holdings_inside(keys, namespace)
            .map(|(key, grant)| (key, grant.holder.as_ref()))
            .collect()
    }

    /// Does the same as [`Self::foreign_owners_inside`], for what is not shared with this namespace.
    pub fn closed_inside(
        &self,
        keys: impl Iterator<Item = ItemKey>,
        namespace: &str,
    ) -> BTreeSet<(ItemKey, &StackName)> {
        let closed = self
            .foreign_holdings_inside(keys, namespace)
            .filter(|(_, grant)| !is_shared_with(grant.share_with.iter(), namespace));
        closed.map(|(key, grant)| (key, grant.holder.as_ref())).collect()
    }

    /// Pairs each of the ids that nobody owns with the stacks of other namespaces that cover all that is in it.
    pub fn foreign_coverers(
        &self,
        keys: impl Iterator<Item = ItemKey>,
        namespace: &str,
    ) -> BTreeSet<(ItemKey, &StackName)> {
        let covering = self.foreign_holdings_inside(keys, namespace).filter(|(_, it)| it.covers_its_parent);
        covering.map(|(key, grant)| (key, grant.holder.as_ref())).collect()
    }

    fn foreign_holdings_inside(
        &self,
        keys: impl Iterator<Item = ItemKey>,
        namespace: &str,
    ) -> impl Iterator<Item = (ItemKey, &Holding)> {
        let is_free = |key: &ItemKey| self.grants.get(key).is_none_or(|grant| grant.hold != Hold::Owned);
        let keys: HashSet<ItemKey> = keys.filter(is_free).collect();
        let others: BTreeSet<&StackName> =
            keys.iter().flat_map(|key| self.users(*key)).filter(|user| user.namespace != namespace).collect();
        let used = others.into_iter().filter_map(|user| self.used_by.get(user)).flatten();
        used.filter_map(|key| self.grants.get(key))
            .filter(move |grant| grant.hold == Hold::Owned && grant.holder.namespace != namespace)
            .filter_map(move |grant| Some((grant.parent.filter(|key| keys.contains(key))?, grant)))
    }

    /// The ids that are owned by other namespaces' stacks that use this group, and are not shared with this
    /// namespace.
    pub fn walled_off_in(&self, group: &ArmId, namespace: &str) -> HashSet<ItemKey> {
        let others = self.users(group.key()).filter(|user| user.namespace != namespace);
        let keys = others.filter_map(|user| self.used_by.get(user)).flatten().copied();
        let is_closed = |grant: &Holding| {
            grant.is_wall_for(namespace) && !is_shared_with(grant.share_with.iter(), namespace)
        };
        keys.filter(|key| self.grants.get(key).is_some_and(is_closed)).collect()
    }

    /// Whether a stack of another namespace uses an id that this stack uses. For most stacks, none does.
    pub fn meets_others(&self, name: &StackName) -> bool {
        let users = self.used_by.get(name).into_iter().flatten().filter_map(|key| self.users.get(key));
        users
            .flat_map(|users| [users.first(), users.last()])
            .flatten()
            .any(|(user, _)| user.namespace != name.namespace)
    }

    /// The stacks other than `asking` that will go on using this id.
    pub fn dependents(&self, key: ItemKey, asking: &StackName) -> impl Iterator<Item = &StackName> {
        // Another namespace's pause must not hold a deletion up for ever.
        let stays = |(user, using): &(&StackName, Use)| {
            *using == Use::Lasting || (*using == Use::Paused && user.namespace != asking.namespace)
        };
        self.rightful_users(key, asking).filter(stays).map(|(user, _)| user)
    }

    /// A stack other than `asking` that is still removing what it has in or on this id.
    pub fn departing_user(&self, key: ItemKey, asking: &StackName) -> Option<&StackName> {
        self.rightful_users(key, asking)
            .find(|(_, using)| matches!(using, Use::Ending | Use::Paused))
            .map(|(user, _)| user)
    }

    /// The other stacks whose use of the id counts. A stack of another namespace counts only if the id is
    /// shared with it or it has built on the id. Merely naming the id is not enough.
    fn rightful_users<'a>(
        &'a self,
        key: ItemKey,
        asking: &StackName,
    ) -> impl Iterator<Item = (&'a StackName, Use)> {
        let share_with = self.grants.get(&key).map_or(&[][..], |grant| &grant.share_with);
        let users =
            self.users.get(&key).into_iter().flatten().map(|(user, using)| (user.as_ref(), using.how));
        users.filter(move |(user, _)| {
            *user != asking
                && (user.namespace == asking.namespace
                    || is_shared_with(share_with.iter(), &user.namespace)
                    || self.has_built_on(user, key))
        })
    }

    fn has_built_on(&self, user: &StackName, key: ItemKey) -> bool {
        self.built_on.get(user).is_some_and(|keys| keys.contains(&key))
    }
}

fn uses(stack: &Tracked) -> HashMap<ItemKey, Usage> {
    let mut uses: HashMap<ItemKey, Use> =
        stack.removals.iter().map(|removal| (removal.id.key(), Use::Removing)).collect();
    let ending = if stack.stack().is_paused() { Use::Paused } else { Use::Ending };
    for removal in &stack.removals {
        let key = removal.id.key();
        let may_be_ours =
            stack.dispatched.contains_key(&key) && stack.answer(key).is_none_or(|status| status.owned);
        if may_be_ours {
            uses.extend(removal.stands_on().map(|key| (key, ending)));
        }
    }
    let ids = stack.graph.items.iter().flat_map(|item| item.named_ids());
    uses.extend(ids.flat_map(ArmId::lineage).map(|id| (id.key(), Use::Lasting)));
    let deleted: HashSet<ItemKey> =
        stack.removals.iter().filter(|it| it.rules.delete).map(|it| it.id.key()).collect();
    let usage = |key, how| Usage {
        how,
        is_declared: stack.graph.index_of(key).is_some(),
        may_delete: deleted.contains(&key),
    };
    uses.into_iter().map(|(key, how)| (key, usage(key, how))).collect()
}
