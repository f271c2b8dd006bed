//! Decides when each removal starts, and whether its resource is deleted or only released.

use std::collections::{HashMap, HashSet};

use lazuli_api::{
    ArmId, Contents, ItemKey, Reason,
    v1::{Cause, DeletionMode, Goal, Inputs, ItemStatus, Phase},
};

use super::{
    Tracked,
    displacement::Displacements,
    removal_order::RemovalOrder,
    scheduler::Scheduler,
    tracked::Removal,
    view::{Progress, Wait},
};

/// Schedules the removals, and returns each with its progress. `declared` is the progress of the manifest's
/// items.
pub(super) fn schedule<'a>(
    scheduler: &mut Scheduler<'a>,
    declared: &[Progress],
    displacements: &Displacements<'a>,
) -> Vec<(&'a Removal, Progress<'a>)> {
    let stack = scheduler.stack;
    if stack.removals.is_empty() {
        return Vec::new();
    }
    let needed = still_needed(stack);
    let order = RemovalOrder::of(
        stack,
        |removal| reason_to_stay(scheduler, removal, None, &needed).is_some(),
        |removal| scheduler.claims.departing_user(removal.id.key(), &scheduler.name).is_some(),
    );
    // For each parent, the children that it takes along: those that are known to be ours, and those that may be.
    let mut taken_along: HashMap<ItemKey, [Vec<u64>; 2]> = HashMap::new();
    for (child, parent) in
        stack.removals.iter().filter_map(|it| Some((it.id.key(), order.taken_along_by(it)?)))
    {
        taken_along.entry(parent.id.key()).or_default()[usize::from(!stack.dispatched.contains_key(&child))]
            .push(child.0);
    }
    let (users_remain, going, gone_along) =
        (order.users_remain(), going_with_their_parents(stack), gone_along(stack));
    let wait_for =
        |index: usize| (!declared[index].is_ready()).then(|| Wait::For(&stack.graph.items[index].path));
    let unready = stack
        .record()
        .awaited
        .iter()
        .filter_map(|key| stack.graph.index_of(ItemKey(*key)))
        .find_map(wait_for);

    let mut schedule_one = |removal: &'a Removal| {
        let key = removal.id.key();
        let cause = reason_to_stay(scheduler, removal, order.whole_of(removal), &needed);
        let wait = match displacements.successor(removal) {
            _ if !scheduler.may_write => Some(Wait::Paused),
            // A displaced item is removed only once nothing else holds its successor back, so that the gap
            // between them is short.
            Some(successor) => successor.needs.iter().copied().find_map(wait_for),
            None => {
                // Two stacks that are deleted together must not leave what they share behind.
                let other_stack = scheduler
                    .claims
                    .departing_user(key, &scheduler.name)
                    .filter(|_| cause.is_none() && removal.kind.is_container());
                // The write that creates its parent may yet create it.
                let creator = removal
                    .parent
                    .filter(|_| stack.embedded_as(&removal.id).is_some())
                    .and_then(|it| stack.graph.index_of(it));
                let creator = creator.filter(|index| !declared[*index].status().is_some_and(|it| it.stalled));
                let is_taken_along =
                    |by: &Removal| order.taken_along_by(removal).is_some_and(|it| it.id == by.id);
                let in_order = |other: &'a Removal| {
                    if is_taken_along(other) { Wait::Along(&other.path) } else { Wait::Gone(&other.path) }
                };
                unready
                    .or(creator.and_then(wait_for))
                    .or(order.waits_for(removal).map(in_order))
                    .or(other_stack.map(Wait::Stack))
            }
        };
        let is_abandoned = removal.is_abandoned || stack.record().deletion_mode() == DeletionMode::Abandon;
        let goal = match cause {
            _ if is_abandoned => Goal::Forget,
            Some(_) => Goal::Release,
            None => Goal::Delete,
        };
        let [taken_along, taken_along_if_embedded] = taken_along.remove(&key).unwrap_or_default();
        let inputs = Inputs {
            went_with_parent: gone_along.contains(&key.0),
            taken_along,
            taken_along_if_embedded,
            // An abandoned item's inputs must not change. New ones would repeat an abandonment that has
            // ended, and the service would no longer know what the stack had owned.
            may_hold_ours: matches!(removal.kind.contents, Contents::Users { .. })
                && users_remain
                && !is_abandoned,
            stack_uid: stack.stack().uid().to_owned(),
            id: removal.id.to_string(),
            goal: goal.into(),
            was_ours: stack.is_restored(key),
            owner: stack.owner(),
            rules: Some(removal.rules.clone()),
            granted_to: scheduler.granted_to(key, &removal.rules),
            release_cause: cause,
            removed_at: removal.removed_at,
            going_with_it: going.get(&key).filter(|_| goal == Goal::Delete).cloned().unwrap_or_default(),
            ..Inputs::default()
        };
        scheduler.schedule(key, removal.kind, &removal.path, Some(inputs), wait.filter(|_| !is_abandoned))
    };
    stack
        .removals
        .iter()
        .map(|removal| {
            (removal, stack.end_of(removal).map_or_else(|| schedule_one(removal), Progress::Answered))
        })
        .collect()
}

/// Returns the reason to release the resource instead of deleting it, if there is one. `whole` is the removal
/// of the resource that the item is a part of.
fn reason_to_stay(
    scheduler: &Scheduler,
    removal: &Removal,
    whole: Option<&Removal>,
    needed: &HashMap<ItemKey, Cause>,
) -> Option<Cause> {
    if scheduler.stack.record().deletion_mode() != DeletionMode::Delete {
        return Some(Cause::new(Reason::Orphaned, "the stack was deleted with `orphan`"));
    }
    if !removal.rules.delete {
        return Some(Cause::new(
            Reason::Retained,
            "its managementPolicies do not allow Delete, or it was dropped as one that Azure had not created",
        ));
    }
    if let Some(whole) = whole
        && let Some(end) = scheduler.stack.end_of(whole)
        && end.phase() == Phase::Left
        && !end.has_reason(Reason::NotOwned)
    {
        return Some(Cause::new(Reason::Retained, format!("its {} stays", whole.kind.noun)));
    }
    if !removal.kind.is_container() {
        return None;
    }
    if let Some(user) = scheduler.claims.dependents(removal.id.key(), &scheduler.name).next() {
        return Some(Cause::new(Reason::InUse, format!("the stack {user} refers to it")));
    }
    needed.get(&removal.id.key()).cloned()
}

/// Returns, for each resource, the keys of the stack's items inside it that must not keep it: those that have
/// gone, which a list may still show, and those that are deleted only with their parent.
fn going_with_their_parents(stack: &Tracked) -> HashMap<ItemKey, Vec<u64>> {
    let mut going: HashMap<ItemKey, Vec<u64>> = HashMap::new();
    let children = stack.removals.iter().filter(|it| it.kind.may_lack_tags() && it.id.root() != it.id);
    for child in children.filter(|it| it.rules.delete && !it.rules.existing) {
        let goes = |end: &ItemStatus| {
            end.phase() == Phase::Gone
                || end.has_reason(Reason::Preexisting)
                || end.has_reason(Reason::Unsupported)
        };
        if stack.end_of(child).is_some_and(goes) {
            let root = child.id.root();
            for above in child.id.lineage().skip(1).take_while(|above| above.is_within(&root)) {
                going.entry(above.key()).or_default().push(child.id.key().0);
            }
        }
    }
    going
}

/// The keys of the children that have gone with a deletion which was to take them along.
fn gone_along(stack: &Tracked) -> HashSet<u64> {
    let gone =
        stack.removals.iter().filter(|it| stack.end_of(it).is_some_and(|end| end.phase() == Phase::Gone));
    let sent = gone.filter_map(|parent| stack.dispatched.get(&parent.id.key())?.inputs.as_ref());
    sent.flat_map(|it| it.taken_along.iter().chain(&it.taken_along_if_embedded)).copied().collect()
}

/// Returns the resources that must stay because this stack's own items need them, each with the first reason
/// found.
fn still_needed(stack: &Tracked) -> HashMap<ItemKey, Cause> {
    let mut needed = HashMap::new();
    let mut keep = |key, reason: Reason, message: &dyn Fn() -> String| {
        needed.entry(key).or_insert_with(|| Cause::new(reason, message()));
    };
    // Azure's lists lag, and do not show what merely refers to a resource. So the resources that this stack
    // has left in Azure are counted here too.
    for left in stack.removals.iter().filter(|removal| !removal.rules.existing) {
        let Some(end) = stack.answer(left.id.key()).filter(|end| end.phase() == Phase::Left) else {
            continue;
        };
        let group = left.id.parent().filter(ArmId::is_group);
        if let Some(group) = group.filter(|_| !end.has_reason(Reason::Unreadable)) {
            keep(group.key(), Reason::NotEmpty, &|| {
                format!("it holds what this stack may not delete: {}", left.id)
            });
        }
        // Deleting a resource would delete the children that somebody else owns.
        if left.kind.may_lack_tags() && end.has_reason(Reason::NotOwned) {
            let root = left.id.root();
            for above in left.id.lineage().skip(1).take_while(|above| above.is_within(&root)) {
                keep(above.key(), Reason::NotEmpty, &|| {
                    format!("it holds what this stack may not delete: {}", left.id)
                });
            }
        }
        for key in left.references.iter().filter(|_| end.has_reason(Reason::Retained)) {
            keep(*key, Reason::InUse, &|| format!("{} stays, and refers to it", left.path));
        }
    }
    for item in &stack.graph.items {
        for id in item.references().flat_map(ArmId::lineage) {
            keep(id.key(), Reason::InUse, &|| format!("{} refers to it by its id", item.path));
        }
    }
    needed
}
