//! The order in which a stack's removals run.
//!
//! Items are removed in the reverse order of their needs. A part of another resource is the exception: Azure
//! deletes it with that resource, so it waits for the outcome of that removal. So does a child that its parent's deletion
//! takes along.

use std::collections::HashMap;

use lazuli_api::{Contents, Footprint, ItemKey, v1::Goal};

use super::{Tracked, tracked::Removal};

pub(super) struct RemovalOrder<'a> {
    steps: HashMap<ItemKey, Step<'a>>,
}

/// One removal, and those that it depends on.
struct Step<'a> {
    removal: &'a Removal,
    is_open: bool,
    /// The removal of the resource that it is a part of, or that takes it along.
    whole: Option<&'a Removal>,
    /// An open removal that needs this item, and so must end first.
    user: Option<&'a Removal>,
    /// An open removal that needs this item, and is not itself a part of a resource that is being removed.
    user_that_is_no_part: Option<&'a Removal>,
}

impl<'a> RemovalOrder<'a> {
    /// `stays` says whether a removal is going to leave its resource in Azure, and `is_used` whether another stack is
    /// still removing what it has there.
    pub fn of(
        stack: &'a Tracked,
        stays: impl Fn(&Removal) -> bool,
        is_used: impl Fn(&Removal) -> bool,
    ) -> Self {
        let by_key: HashMap<ItemKey, &Removal> = stack.removals.iter().map(|it| (it.id.key(), it)).collect();
        let mut parents_stay = HashMap::new();
        // Children must not wait for their parent while that may itself be waiting for a removal that fails.
        let has_trouble =
            stack.open_removals().any(|it| stack.answer(it.id.key()).is_some_and(|it| it.stalled));
        let may_wait_for = |parent: &Removal| {
            let sent = stack.dispatched.get(&parent.id.key()).and_then(|sent| sent.inputs.as_ref());
            !has_trouble || sent.is_some_and(|inputs| inputs.goal() == Goal::Delete)
        };
        let with_whole = |part: &Removal| {
            let whole = *by_key.get(&part.parent?)?;
            let goes_along = part.kind.is_part_of_parent()
                || (can_be_taken_along(stack, part, whole, &by_key)
                    && may_wait_for(whole)
                    && !stays(part)
                    && !is_used(part)
                    && !*parents_stay.entry(whole.id.key()).or_insert_with(|| stays(whole)));
            goes_along.then_some((part.id.key(), whole))
        };
        let wholes: HashMap<ItemKey, &Removal> = stack.removals.iter().filter_map(with_whole).collect();
        let whole_of = |part: &Removal| wholes.get(&part.id.key()).copied();
        let step = |removal| Step {
            removal,
            is_open: stack.end_of(removal).is_none(),
            whole: whole_of(removal),
            user: None,
            user_that_is_no_part: None,
        };
        let mut order = Self { steps: stack.removals.iter().map(|it| (it.id.key(), step(it))).collect() };

        for user in stack.open_removals() {
            let own_whole = whole_of(user).map(|whole| whole.id.key());
            let needs = user.needs.iter().filter_map(|need| by_key.get(need).copied());
            let needs =
                needs.flat_map(|need| [Some(need), whole_of(need)]).flatten().map(|need| need.id.key());
            for need in needs.filter(|need| Some(*need) != own_whole) {
                let Some(step) = order.steps.get_mut(&need) else { continue };
                step.user = Some(user);
                step.user_that_is_no_part = step.user_that_is_no_part.or(own_whole.is_none().then_some(user));
            }
        }
        // Parts wait for their whole, which makes a cycle if a part depends on something that depends on its
        // whole. The needs of parts are then ignored.
        if stack.open_removals().all(|removal| order.waits_for(removal).is_some()) {
            order.steps.values_mut().for_each(|step| step.user = step.user_that_is_no_part);
        }
        order
    }

    /// The removal of the resource that this item is a part of, whether or not that has ended.
    pub fn whole_of(&self, removal: &Removal) -> Option<&'a Removal> {
        self.steps.get(&removal.id.key()).filter(|_| removal.kind.is_part_of_parent())?.whole
    }

    /// The removal of the parent whose deletion is to take this item along.
    pub fn taken_along_by(&self, removal: &Removal) -> Option<&'a Removal> {
        self.steps.get(&removal.id.key()).filter(|_| !removal.kind.is_part_of_parent())?.whole
    }

    /// A removal that must end before this one begins.
    pub fn waits_for(&self, removal: &Removal) -> Option<&'a Removal> {
        let step = self.steps.get(&removal.id.key())?;
        let is_open = |whole: &&Removal| self.steps.get(&whole.id.key()).is_some_and(|it| it.is_open);
        step.whole.filter(is_open).or(step.user)
    }

    /// Whether a removal is still open whose resource Azure may list as the user of a container. Any
    /// container counts, since the resource may be in another one than its manifest says, as after a failed
    /// move.
    pub fn users_remain(&self) -> bool {
        let waits_for_a_container = |removal: &'a Removal| {
            let mut chain =
                std::iter::successors(Some(removal), |it| self.waits_for(it)).take(self.steps.len());
            chain.any(|it| matches!(it.kind.contents, Contents::Users { .. }))
        };
        let mut open = self.steps.values().filter(|step| step.is_open).map(|step| step.removal);
        open.any(|removal| removal.kind.footprint != Footprint::None && !waits_for_a_container(removal))
    }
}

/// Whether a child may be left to its parent's deletion. It must be ours and at rest. What it needs must need nothing
/// itself, since that could in turn be waiting for the parent to go.
fn can_be_taken_along(
    stack: &Tracked,
    child: &Removal,
    parent: &Removal,
    by_key: &HashMap<ItemKey, &Removal>,
) -> bool {
    if !child.kind.hooks.can_go_with_parent
        || !child.rules.delete
        || child.is_abandoned
        || parent.is_abandoned
    {
        return false;
    }
    let key = child.id.key();
    let is_at_rest = match stack.dispatched.get(&key).and_then(|sent| sent.inputs.as_ref()) {
        Some(sent) => {
            sent.goal() == Goal::Apply && stack.answer(key).is_some_and(|it| it.is_ready() && it.owned)
        }
        None => stack.embedded_as(&child.id).is_some(),
    };
    // A plan has taken the versions off all statuses, and so asks about each child by itself.
    let is_willing = match stack.last_status(parent.id.key()) {
        Some(status) => status.version.is_some() && !status.needs_emptying,
        None => true,
    };
    let is_group = |key: &ItemKey| by_key.get(key).is_none_or(|it| it.id.is_group());
    let is_simple = |need: &ItemKey| {
        *need == parent.id.key() || by_key.get(need).is_none_or(|it| it.needs.iter().all(is_group))
    };
    is_at_rest
        && is_willing
        && child.rules.identity == parent.rules.identity
        && child.needs.iter().all(is_simple)
}
