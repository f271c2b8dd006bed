//! Whether a request may change a stack, and the record that results.

use std::collections::{BTreeSet, HashMap};

use lazuli_api::{
    ArmId, ErrorCode, FORMAT_VERSION, Graph, Item, ItemKey, Kind, Time,
    v1::{Error, Farewell, Problem, Stack, StackRecord},
};

use super::{StackName, Tracked, immutable, tracked::removed_item};

/// A valid manifest with its namespace filled in.
pub(crate) struct Apply {
    pub stack: Stack,
    pub graph: Graph,
    pub allow_destroy: Vec<String>,
}

/// An empty uid, or a generation of 0, is no condition.
pub(crate) fn check_preconditions(stored: Option<&Stack>, uid: &str, generation: u32) -> Result<(), Error> {
    let conflict = |message: String| Err(Error::new(ErrorCode::Conflict, message));
    match stored {
        _ if uid.is_empty() && generation == 0 => Ok(()),
        None => conflict(
            "the stack does not exist; to create it, leave out metadata.uid and metadata.generation".into(),
        ),
        Some(stored) if !uid.is_empty() && uid != stored.uid() => conflict(format!(
            "the stack has uid {}, not {uid:?}: it was deleted and made again",
            stored.uid()
        )),
        Some(stored) if generation != 0 && generation != stored.generation() => conflict(format!(
            "the stack is at generation {}, not {generation}: get it again",
            stored.generation()
        )),
        Some(_) => Ok(()),
    }
}

pub(crate) fn create(apply: Apply, installation: &str, uid: String, now: Time) -> Result<StackRecord, Error> {
    let mut stack = apply.stack;
    check_preconditions(None, stack.uid(), stack.generation())?;
    let metadata = stack.metadata.get_or_insert_default();
    (metadata.uid, metadata.generation, metadata.creation_timestamp) = (uid, 1, Some(now.timestamp()));
    let installation = installation.to_owned();
    Ok(StackRecord {
        format_version: FORMAT_VERSION,
        stack: Some(stack),
        installation,
        ..StackRecord::default()
    })
}

/// `None` if the apply changes nothing.
pub(crate) fn update(current: &Tracked, apply: Apply) -> Result<Option<StackRecord>, Error> {
    let Apply { mut stack, graph, allow_destroy } = apply;
    let stored = current.stack();
    check_preconditions(Some(stored), stack.uid(), stack.generation())?;
    let labels = stack.metadata.take().unwrap_or_default().labels;
    stack.metadata = stored.metadata.clone();
    stack.metadata.get_or_insert_default().labels = labels;

    if stored.is_deleting() && !only_resumes(stored, &stack) {
        return Err(Error::new(
            ErrorCode::Conflict,
            format!("the stack {} is being deleted", current.name()),
        ));
    }
    if stack.means(stored) {
        return Ok(None);
    }
    immutable::check(current, &stack, &graph)?;
    let mut record = current.to_record();
    if !stored.is_deleting() {
        note_removals(current, &stack, &graph, &allow_destroy, &mut record)?;
        record.left.clear();
        // The export speaks for an item until its removal has ended, and not for a later namesake.
        let going = current.removals.iter().map(|removal| removal.id.key());
        let known: BTreeSet<ItemKey> =
            current.graph.items.iter().map(|item| item.id.key()).chain(going).collect();
        record.restored.retain(|key| known.contains(&ItemKey(*key)));
    }
    stack.metadata.get_or_insert_default().generation += 1;
    Ok(Some(StackRecord { stack: Some(stack), ..record }))
}

/// Without this exception, nothing could let the deletion of a paused stack go on.
fn only_resumes(stored: &Stack, applied: &Stack) -> bool {
    let mut resumed = stored.clone();
    resumed.spec.get_or_insert_default().paused = false;
    stored.is_paused() && resumed == *applied
}

fn note_removals(
    current: &Tracked,
    stack: &Stack,
    graph: &Graph,
    allow_destroy: &[String],
    record: &mut StackRecord,
) -> Result<(), Error> {
    let old = &current.graph;
    let is_dropped = |item: &Item| graph.index_of(item.id.key()).is_none();
    let by_path: HashMap<String, &Item> =
        graph.items.iter().map(|item| (item.path.to_lowercase(), item)).collect();
    let (mut refused, mut moved) = (Vec::new(), Vec::new());

    record.removed.retain(|item| item.id.parse().is_ok_and(|id: ArmId| graph.get(id.key()).is_none()));
    for item in old.items.iter().filter(|item| is_dropped(item)) {
        let mut removed = removed_item(old, item);
        let successor = by_path
            .get(&item.path.to_lowercase())
            .filter(|new| new.id.lineage().last() != item.id.lineage().last());
        if let Some(successor) = successor.filter(|_| current.may_exist(item)) {
            let message =
                format!("{} may already exist, and cannot move to another subscription or group", item.path);
            moved.push(Problem::new(&successor.field, message));
        } else if successor.is_some() || item.kind == Kind::ResourceGroup {
            // A corrected place. Nobody has asked to delete what the wrong one holds.
            removed.rules.get_or_insert_default().delete = false;
            if !current.assigned.contains_key(&item.id.key()) {
                continue;
            }
        } else {
            refused.extend(refusal(old, item, allow_destroy, is_dropped));
        }
        record.removed.push(removed);
    }
    for (code, problems) in [(ErrorCode::Immutable, moved), (ErrorCode::Protected, refused)] {
        if !problems.is_empty() {
            return Err(Error::listing(code, problems));
        }
    }

    // Taking `Delete` from the whole stack also stops removals that are still waiting.
    let policies = stack.spec.as_ref().map(|spec| spec.management_policies.as_slice()).unwrap_or_default();
    let had =
        current.stack().spec.as_ref().map(|spec| spec.management_policies.as_slice()).unwrap_or_default();
    if policies != had && !policies.is_empty() && !policies.iter().any(|policy| policy == "Delete") {
        record.removed.iter_mut().for_each(|item| item.rules.get_or_insert_default().delete = false);
    }

    let is_awaited = |item: &&Item| match old.get(item.id.key()) {
        None => true,
        // It must let go of a dropped item first, or may have to take over from a dropped pool.
        Some(before) => {
            before.needs.iter().any(|need| is_dropped(&old.items[*need]))
                || (before.kind == Kind::AgentPool
                    && before
                        .parent
                        .is_some_and(|parent| old.children(parent).any(|(_, pool)| is_dropped(pool))))
        }
    };
    let earlier = record.awaited.iter().copied().filter(|key| graph.index_of(ItemKey(*key)).is_some());
    let awaited: BTreeSet<u64> =
        graph.items.iter().filter(is_awaited).map(|item| item.id.key().0).chain(earlier).collect();
    record.awaited = if record.removed.is_empty() { Vec::new() } else { awaited.into_iter().collect() };
    Ok(())
}

/// Why an apply may not drop this item, if it may not.
fn refusal(
    old: &Graph,
    item: &Item,
    allow_destroy: &[String],
    is_dropped: impl Fn(&Item) -> bool,
) -> Option<Problem> {
    if is_protected(item) {
        return Some(protected(item));
    }
    let is_listed = |item: &Item| allow_destroy.iter().any(|path| path.eq_ignore_ascii_case(&item.path));
    let is_guarded = |item: &Item| item.kind.needs_allow_destroy() && item.rules.delete;
    // A parent's path covers what is inside it, and its refusal speaks for that too.
    let parent = item.parent.map(|parent| &old.items[parent]).filter(|parent| is_dropped(parent));
    let is_covered = parent.is_some_and(|parent| is_listed(parent) || is_guarded(parent));
    (is_guarded(item) && !is_listed(item) && !is_covered).then(|| {
        let (noun, path) = (item.kind.noun(), &item.path);
        Problem::new(
            "",
            format!(
                "this would delete the {noun} {path}; if you mean it, list it in allowDestroy (--allow-destroy {path})"
            ),
        )
    })
}

fn is_protected(item: &Item) -> bool {
    item.protect && !item.rules.existing
}

fn protected(item: &Item) -> Problem {
    Problem::new("", format!("{} has `protect: true`; lift that in an apply of its own", item.path))
}

/// A cluster takes its pools along, and another stack may protect one of them.
pub(crate) fn check_others<'a>(
    current: &Tracked,
    record: &StackRecord,
    users: impl Fn(&ArmId) -> Vec<std::borrow::Cow<'a, Tracked>>,
) -> Result<(), Error> {
    if record.farewell() != Farewell::Delete {
        return Ok(());
    }
    let is_deleting = record.stack.as_ref().is_some_and(Stack::is_deleting);
    let goes =
        |item: &Item| is_deleting || record.removed.iter().any(|removed| removed.id == item.id.as_str());
    let clusters =
        current.graph.items.iter().filter(|item| item.kind == Kind::ManagedCluster && item.rules.delete);
    for cluster in clusters.filter(|cluster| current.may_exist(cluster) && goes(cluster)) {
        for other in users(&cluster.id) {
            let is_inside = |item: &&Item| item.id.parent().as_ref() == Some(&cluster.id);
            if let Some(pool) = other.graph.items.iter().filter(|item| is_protected(item)).find(is_inside) {
                let message = format!("the stack {} has `protect: true` on {}", other.name(), pool.path);
                return Err(Error::new(ErrorCode::Protected, message));
            }
        }
    }
    Ok(())
}

/// A restored stack starts paused, and with nothing to delete. `owned` are paths.
pub(crate) fn restore(
    mut apply: Apply,
    owned: &[String],
    installation: &str,
    uid: String,
    now: Time,
) -> Result<StackRecord, Error> {
    let metadata = apply.stack.metadata.get_or_insert_default();
    (metadata.uid, metadata.generation) = Default::default();
    apply.stack.spec.get_or_insert_default().paused = true;
    let owned: BTreeSet<&String> = owned.iter().collect();
    let is_owned = |item: &&Item| !item.rules.existing && owned.contains(&item.path);
    let restored = apply.graph.items.iter().filter(is_owned).map(|item| item.id.key().0).collect();
    Ok(StackRecord { restored, ..create(apply, installation, uid, now)? })
}

/// `None` if it already is so.
pub(crate) fn set_paused(current: &Tracked, paused: bool) -> Option<StackRecord> {
    let mut record = current.to_record();
    let stack = record.stack.get_or_insert_default();
    stack.metadata.get_or_insert_default().generation += 1;
    (std::mem::replace(&mut stack.spec.get_or_insert_default().paused, paused) != paused).then_some(record)
}

/// `None` if the stack is already going so. A deletion can become gentler, but never harsher.
pub(crate) fn delete(current: &Tracked, farewell: Farewell, now: Time) -> Result<Option<StackRecord>, Error> {
    if current.stack().is_deleting() && farewell <= current.record().farewell() {
        return Ok(None);
    }
    let problems: Vec<Problem> =
        current.graph.items.iter().filter(|item| is_protected(item)).map(protected).collect();
    if !problems.is_empty() && farewell == Farewell::Delete {
        return Err(Error::listing(ErrorCode::Protected, problems));
    }
    let mut record = current.to_record();
    let metadata = record.stack.get_or_insert_default().metadata.get_or_insert_default();
    metadata.deletion_timestamp.get_or_insert(now.timestamp());
    metadata.generation += 1;
    record.set_farewell(farewell);
    record.awaited.clear();
    record.left.clear();
    Ok(Some(record))
}

pub(crate) fn reconcile(current: &Tracked) -> StackRecord {
    StackRecord { nudge: current.record().nudge.saturating_add(1), ..current.to_record() }
}

pub(crate) fn not_found(name: &StackName) -> Error {
    Error::new(
        ErrorCode::NotFound,
        format!("there is no stack {:?} in the namespace {}", name.name, name.namespace),
    )
}
