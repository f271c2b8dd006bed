//! Offers a new parent's children for creation in its own write, and tells each item whether its parent is new.

use lazuli_api::{
    ArmId, Creation, Item, ItemKey,
    v1::{EmbeddedChild, Inputs, Verb, inputs::Spec},
};
use prost::Message;

use super::{Tracked, scheduler::Scheduler, view::Progress, wall};

/// The room that a parent's event has for its children.
const MAX_BYTES: usize = 64 << 10;

impl Tracked {
    /// What the parent's creation may have made of a child that has had no event of its own.
    pub fn embedded_as(&self, id: &ArmId) -> Option<&Inputs> {
        let parent =
            self.dispatched.get(&id.parent()?.key()).filter(|_| !self.dispatched.contains_key(&id.key()))?;
        let mut offered = parent.embedded_children.iter().filter_map(|child| child.inputs.as_ref());
        offered.find(|inputs| inputs.id.eq_ignore_ascii_case(id.as_str()))
    }
}

impl Scheduler<'_> {
    /// Notes the children that an event for the item at `index` would offer. The first event offers those that wait for
    /// nothing else, and a later one can only withdraw them. `is_crossing` says whether an item reaches into another
    /// namespace.
    pub(super) fn offer_children(
        &mut self,
        index: usize,
        progress: &[Progress],
        is_crossing: impl Fn(usize) -> bool,
    ) {
        let (stack, parent) = (self.stack, &self.stack.graph.items[index]);
        if !parent.kind.marks_children() {
            return;
        }
        let is_due = |at: usize| {
            let child = &stack.graph.items[at];
            let is_plain = child.extra_properties.is_none() && child.bound_outputs().next().is_none();
            child.kind.hooks.can_be_embedded
                && is_plain
                && child.rules.create
                && parent.rules.update
                && child.rules.identity == parent.rules.identity
                && self.granted_to(child.id.key(), &child.rules).is_empty()
                && child.needs.iter().all(|need| *need == index || progress[*need].is_ready())
                && !is_crossing(at)
                && !stack.dispatched.contains_key(&child.id.key())
                && wall::unclaimed_ids(stack, child, None, self.claims).is_empty()
        };
        let offered = if stack.dispatched.contains_key(&parent.id.key()) {
            self.children_still_offered(parent.id.key(), |key, spec| {
                stack.graph.index_of(key).is_some_and(|at| stack.graph.items[at].spec == *spec && is_due(at))
            })
        } else {
            let mut room = MAX_BYTES.min(self.max_message_bytes / 16);
            let due =
                stack.graph.children(index).filter(|(at, _)| is_due(*at)).map(|(_, child)| EmbeddedChild {
                    inputs: Some(Inputs {
                        id: child.id.to_string(),
                        spec: child.spec.clone(),
                        ..Inputs::default()
                    }),
                    is_withdrawn: false,
                });
            due.take_while(|child| room.checked_sub(child.encoded_len()).map(|rest| room = rest).is_some())
                .collect()
        };
        self.offers.insert(parent.id.key(), offered);
    }

    /// The children that an item's next event names.
    pub(super) fn take_offers(&mut self, key: ItemKey) -> Vec<EmbeddedChild> {
        self.offers.remove(&key).unwrap_or_else(|| self.children_still_offered(key, |_, _| false))
    }

    /// The children of an item's last event that its next must still name, since they may exist and have had no event.
    fn children_still_offered(
        &self,
        parent: ItemKey,
        is_due: impl Fn(ItemKey, &Option<Spec>) -> bool,
    ) -> Vec<EmbeddedChild> {
        let stack = self.stack;
        let is_item = |key: ItemKey| {
            stack.graph.index_of(key).is_some() || stack.removals.iter().any(|it| it.id.key() == key)
        };
        let still = |offered: &EmbeddedChild| {
            let inputs = offered.inputs.as_ref()?;
            let key = inputs.id.parse::<ArmId>().ok()?.key();
            let is_withdrawn = offered.is_withdrawn || !is_due(key, &inputs.spec);
            (!stack.dispatched.contains_key(&key) && is_item(key))
                .then(|| EmbeddedChild { is_withdrawn, ..offered.clone() })
        };
        stack
            .dispatched
            .get(&parent)
            .into_iter()
            .flat_map(|sent| &sent.embedded_children)
            .filter_map(still)
            .collect()
    }

    /// What an item's next event must say of its creation by its parent.
    pub(super) fn embedded_as(&self, key: ItemKey, inputs: Option<&Inputs>) -> Option<Box<Inputs>> {
        let stack = self.stack;
        match stack.dispatched.get(&key) {
            Some(_) if stack.last_status(key).is_some_and(|it| it.owned || it.was_created) => None,
            Some(sent) => sent.embedded_as.clone(),
            None => Some(Box::new(Inputs {
                spec: stack.embedded_as(&inputs?.id.parse().ok()?)?.spec.clone(),
                ..Inputs::default()
            })),
        }
    }

    /// When the present apply created the parent of a new item that may be created unread, or else 0.
    pub(super) fn parent_created_at(&self, item: &Item) -> i64 {
        let stack = self.stack;
        let created_at = || {
            let is_new =
                !stack.dispatched.contains_key(&item.id.key()) && item.kind.creation == Creation::Guarded;
            let parent = is_new.then(|| item.id.parent())??.key();
            let [only] = &stack.last_status(parent)?.operations[..] else { return None };
            let is_just_made = only.verb() == Verb::Create
                && only.error_code.is_empty()
                && only.started_at >= stack.record().declared_at;
            is_just_made.then_some(only.ended_at)
        };
        created_at().unwrap_or(0)
    }
}
