//! Decides whether a request may change a stack, and builds the record that results.

use std::collections::BTreeSet;

use lazuli_api::{
    ArmId, BASE_FORMAT_VERSION, ErrorCode, Graph, ItemKey, RESTORED_PAUSE, Time, shorten,
    v1::{
        DeletionMode, Error, ExportedStack, Metadata, MoveRequest, Pause, RemovedItem, Stack, StackRecord,
        TemplateUse,
    },
};
use lazuli_fleet::Resolved;

use super::{StackName, Tracked, archive, expiry, guards, history, immutable, tracked::removed_item};

const MAX_REASON_BYTES: usize = 500;
const MAX_RECENT_STAMPS: usize = 32;
/// This leaves an edited export's generation room to grow.
const MAX_RESTORED_GENERATION: u32 = 1 << 30;

/// A valid manifest with its namespace filled in.
#[derive(Default)]
pub(crate) struct Apply {
    pub stack: Stack,
    pub graph: Graph,
    pub allow_destroy: Vec<String>,
    pub create_only: bool,
    /// Whether the manifest explicitly says `paused: false`.
    pub unpauses: bool,
    /// The items whose changed fixed fields Azure has already.
    pub followed: Vec<ItemKey>,
    /// The generation whose manifest the request says that this is.
    pub rollback_to: Option<u32>,
    /// The revision that a roll-out moves the stack to. Such an apply renews no `ttl`.
    pub move_to: Option<u32>,
    /// What `stack` has been rendered from, once it has been.
    pub template: Option<TemplateUse>,
}

/// The time at which a request was made.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Asked {
    Now(Time),
    /// The request is an event that was stored before this lease began. It may have come back with an old
    /// copy of the store, so it confirms the stack only up to the time at which it was stored.
    Earlier {
        stored_at: Time,
        now: Time,
    },
}

impl Asked {
    pub fn now(self) -> Time {
        let (Self::Now(now) | Self::Earlier { now, .. }) = self;
        now
    }

    /// Returns the time up to which the request confirms the stack. A request that is made now answers all
    /// the given supersessions, even those whose time is ahead of this clock.
    fn past(self, supersessions: impl Iterator<Item = i64>) -> i64 {
        match self {
            Self::Now(now) => supersessions.fold(now.0, i64::max),
            Self::Earlier { stored_at, .. } => stored_at.0,
        }
    }
}

impl Apply {
    pub fn of(mut stack: Stack, graph: Graph) -> Self {
        let unpauses = stack.spec.as_mut().is_some_and(|spec| std::mem::take(&mut spec.unpause));
        Self { stack, graph, unpauses, ..Self::default() }
    }

    /// The apply that renders a stack's own manifest from another revision.
    pub fn moving(current: &Tracked, request: MoveRequest) -> Result<Self, Error> {
        let MoveRequest { uid, generation, revision, allow_destroy, .. } = request;
        if uid.is_empty() || generation == 0 {
            return Err(Error::new(ErrorCode::Invalid, "a move takes the stack's uid and generation"));
        }
        check_preconditions(Some(current.stack()), &uid, generation)?;
        if current.record().template.is_none() || current.stack().is_deleting() || !current.may_write() {
            let message = "only a stack with a template can be moved, and not while it is paused, behind Azure or being deleted";
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        let stack = archive::manifest(current.stack(), current.record());
        Ok(Self { stack, allow_destroy, move_to: Some(revision), ..Self::default() })
    }

    pub fn with(self, Resolved { stack, graph, template }: Resolved) -> Self {
        Self { stack, graph, template, ..self }
    }
}

/// Checks a request's uid and generation against the stored stack. An empty uid, or a generation of 0, is not
/// checked.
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

pub(crate) fn create(
    apply: Apply,
    installation: &str,
    uid: String,
    asked: Asked,
) -> Result<StackRecord, Error> {
    let mut stack = apply.stack;
    check_preconditions(None, stack.uid(), stack.generation())?;
    let metadata = stack.metadata.get_or_insert_default();
    (metadata.uid, metadata.generation, metadata.creation_timestamp) =
        (uid, 1, Some(asked.now().timestamp()));
    let (installation, declared_at) = (installation.to_owned(), asked.past(std::iter::empty()).max(1));
    Ok(StackRecord {
        expires_at: expiry::deadline(&stack, asked.now()),
        template: apply.template,
        stack: Some(stack),
        installation,
        declared_at,
        applied_generation: 1,
        ..StackRecord::default()
    })
}

/// Brings a record of an older Lazuli up to date. That had no references, and wrote no stamps.
pub(crate) fn upgrade(record: &mut StackRecord) {
    if record.format_version == BASE_FORMAT_VERSION {
        record.stack.iter_mut().for_each(Stack::escape_references);
    }
    let Some(stack) = record.stack.as_ref().filter(|_| record.declared_at == 0) else { return };
    let created = stack.metadata.as_ref().and_then(|metadata| metadata.creation_timestamp);
    // After a rollback, Azure may hold the stamp of any request up to the last one. The history has only
    // whole seconds, so the time is rounded up.
    let last = record.requests.iter().filter_map(|it| it.time).chain(created).map(|time| time.seconds).max();
    record.declared_at = last.map_or(1, |seconds| seconds * 1000 + 999);
    if !stack.is_deleting() {
        record.removed.iter_mut().for_each(|item| item.removed_at = record.declared_at);
        record.recent_stamps = vec![record.declared_at];
    }
    // In such a record, only the history tells whether the manifest or a request paused the stack.
    let is_one_of = |message: &str, words: &[&str]| words.iter().any(|word| message.starts_with(word));
    let last = record.requests.iter().rfind(|it| is_one_of(&it.message, &["applied", "paused", "restored"]));
    if stack.is_paused() && last.is_none_or(|it| !it.message.starts_with("applied")) {
        record.pause = Some(Pause { time: last.and_then(|it| it.time), reason: String::new() });
    }
}

/// Returns the record that results from applying a manifest to an existing stack, or `None` if the apply
/// changes nothing.
pub(crate) fn update(current: &Tracked, apply: Apply, asked: Asked) -> Result<Option<StackRecord>, Error> {
    let Apply { mut stack, graph, allow_destroy, create_only, unpauses, followed, move_to, template, .. } =
        apply;
    let (stored, mut record) = (current.stack(), current.to_record());
    if create_only {
        let message = format!("the stack {} exists, and the apply is createOnly", current.name());
        return Err(Error::new(ErrorCode::Conflict, message));
    }
    check_preconditions(Some(stored), stack.uid(), stack.generation())?;
    let Metadata { labels, annotations, .. } = stack.metadata.take().unwrap_or_default();
    stack.metadata = Some(Metadata { labels, annotations, ..stored.metadata.clone().unwrap_or_default() });
    record.pause.take_if(|_| unpauses);
    stack.spec.get_or_insert_default().paused |= record.pause.is_some();

    let is_behind = is_behind(current, asked);
    if stored.is_deleting() && is_behind {
        // The deletion is an old one, and the stack has been made again since.
        let all = Graph::build(&stored.spec.clone().unwrap_or_default()).0;
        record.removed.extend(all.items.iter().map(|item| removed_item(&all, item)));
        record.removed.retain(|item| item.id.parse().is_ok_and(|id: ArmId| graph.get(id.key()).is_none()));
        record.set_deletion_mode(DeletionMode::default());
        stack.metadata.get_or_insert_default().deletion_timestamp = None;
    } else if stored.is_deleting() && !only_resumes(stored, &stack) {
        let advice = "; that waits for a resume, and a delete with `orphan` would keep its resources";
        let advice = if stored.is_paused() { advice } else { "" };
        return Err(Error::new(
            ErrorCode::Conflict,
            format!("the stack {} is being deleted{advice}", current.name()),
        ));
    }
    if move_to.is_none() {
        record.expires_at = expiry::deadline(&stack, asked.now());
    }
    record.has_expired &= stack.is_deleting();
    if std::mem::replace(&mut record.template, template) == record.template && stack.means(stored) {
        return Ok(lifts_a_supersession(current, asked).then(|| confirm(current, record, asked)));
    }

    immutable::check(current, &stack, &graph, &followed)?;
    record.former_secret_versions = immutable::former_secret_versions(current, &stack);
    let mut record = confirm(current, StackRecord { stack: Some(stack), ..record }, asked);
    if !stored.is_deleting() {
        guards::note_removals(current, &graph, &allow_destroy, &mut record, asked.now())?;
        record.left.clear();
        // What an export says about owning an item holds until that item's removal has ended. It does not
        // hold for a later item with the same id.
        let known: BTreeSet<ItemKey> = current.ids().map(|(_, id)| id.key()).collect();
        record.restored.retain(|key| known.contains(&ItemKey(*key)));
    }
    next_generation(&mut record);
    Ok(Some(record))
}

fn next_generation(record: &mut StackRecord) {
    record.stack.get_or_insert_default().metadata.get_or_insert_default().generation += 1;
}

/// Whether the apply does nothing but unpause the stack. A stack that is being deleted accepts such an apply,
/// since its deletion could otherwise stay paused for ever.
fn only_resumes(stored: &Stack, applied: &Stack) -> bool {
    let mut resumed = stored.clone();
    resumed.spec.get_or_insert_default().paused = false;
    stored.is_paused() && resumed == *applied
}

fn lifts_a_supersession(current: &Tracked, asked: Asked) -> bool {
    current
        .supersessions()
        .any(|supersession| supersession.time <= asked.past([supersession.time].into_iter()))
}

/// Whether the store is proven to be behind Azure, and this request is the answer to that.
fn is_behind(current: &Tracked, asked: Asked) -> bool {
    current.supersessions().any(|supersession| {
        supersession.is_proven && supersession.time <= asked.past([supersession.time].into_iter())
    })
}

/// Notes that somebody wants the stack as `record` has it. This never revives an old request to delete, since
/// the resources that it meant may have been created again since.
fn confirm(current: &Tracked, mut record: StackRecord, asked: Asked) -> StackRecord {
    raise_confirmed_at(current, &mut record, asked);
    let is_deleting = record.stack.as_ref().is_some_and(Stack::is_deleting);
    if !is_deleting {
        let stamps = current
            .supersessions()
            .filter(|supersession| supersession.is_proven)
            .map(|supersession| supersession.time);
        record.declared_at = asked.past(stamps).max(record.declared_at + 1);
        let kept = if record.removed.is_empty() { 0 } else { MAX_RECENT_STAMPS - 1 };
        record.recent_stamps.drain(..record.recent_stamps.len().saturating_sub(kept));
        record.recent_stamps.push(record.declared_at);
    }
    if is_behind(current, asked) {
        record.removed.iter_mut().for_each(abandon);
        record.needs_search = true;
        if is_deleting {
            record.set_deletion_mode(DeletionMode::Abandon);
        }
    }
    record
}

fn raise_confirmed_at(current: &Tracked, record: &mut StackRecord, asked: Asked) {
    let unproven = current
        .supersessions()
        .filter(|supersession| !supersession.is_proven)
        .map(|supersession| supersession.time);
    record.confirmed_at = asked.past(unproven).max(record.confirmed_at);
}

/// Marks a removal as abandoned. It also clears the `delete` rule, because an older build ignores
/// `is_abandoned` and must not delete the resource either.
fn abandon(item: &mut RemovedItem) {
    (item.is_abandoned, item.rules.get_or_insert_default().delete) = (true, false);
}

/// Builds the record of a stack that is restored from an export. The stack starts paused, and with nothing to
/// delete. `exported` has what the export says beside the manifest.
pub(crate) fn restore(
    mut apply: Apply,
    ExportedStack {
        owned,
        secret_salt,
        secret_checks,
        requests,
        pause_reason,
        template,
        expiry_time,
        export_time,
        applied_time,
        ..
    }: ExportedStack,
    installation: &str,
    uid: String,
    asked: Asked,
) -> Result<StackRecord, Error> {
    let metadata = apply.stack.metadata.get_or_insert_default();
    // A stack that brings its history along goes on counting from there.
    let generation =
        if requests.is_empty() { 1 } else { metadata.generation.min(MAX_RESTORED_GENERATION) + 1 };
    (metadata.uid, metadata.generation) = Default::default();
    let was_paused = std::mem::replace(&mut apply.stack.spec.get_or_insert_default().paused, true);
    let reason = match pause_reason.filter(|reason| !reason.is_empty()) {
        Some(reason) => shorten(reason, MAX_REASON_BYTES),
        None if was_paused => "paused before its export".into(),
        None => RESTORED_PAUSE.into(),
    };
    let owned: BTreeSet<&String> = owned.iter().collect();
    let items = apply.graph.items.iter().filter(|item| !item.rules.existing && owned.contains(&item.path));
    let restored = items.map(|item| item.id.key().0).collect();
    let pause = Some(Pause { time: Some(asked.now().timestamp()), reason });
    let secret_salt = secret_salt.unwrap_or_default();
    let mut record = create(apply, installation, uid, asked)?;
    record.stack.get_or_insert_default().metadata.get_or_insert_default().generation = generation;
    let is_fresh = export_time.is_some_and(|time| asked.now().since(time.into()) <= expiry::MAX_STORE_AGE);
    let expiry_time = expiry_time.filter(|_| record.expires_at != 0 && is_fresh);
    Ok(StackRecord {
        template,
        expires_at: expiry_time.map_or(record.expires_at, |time| Time::from(time).0.max(1)),
        declared_at: applied_time
            .map_or(record.declared_at, |time| Time::from(time).0.clamp(1, record.declared_at)),
        restored,
        pause,
        secret_salt,
        secret_checks,
        needs_search: true,
        requests: history::restored(requests),
        applied_generation: generation,
        ..record
    })
}

/// Returns the paused record, or `None` if the stack is already paused for this reason. An empty reason
/// leaves an earlier one in place.
pub(crate) fn pause(current: &Tracked, reason: &str, now: Time) -> Result<Option<StackRecord>, Error> {
    if reason.len() > MAX_REASON_BYTES {
        let message =
            format!("a reason may have {MAX_REASON_BYTES} bytes, and {:?} has more", shorten(reason, 40));
        return Err(Error::new(ErrorCode::Invalid, message));
    }
    let mut record = current.to_record();
    if record.pause.as_ref().is_some_and(|pause| reason.is_empty() || pause.reason == reason) {
        return Ok(None);
    }
    record.pause = Some(Pause { time: Some(now.timestamp()), reason: reason.to_owned() });
    set_paused(&mut record, true);
    Ok(Some(record))
}

/// Returns the resumed record, or `None` if the stack is not paused and the request lifts no supersession.
pub(crate) fn resume(current: &Tracked, asked: Asked) -> Option<StackRecord> {
    (current.stack().is_paused() || lifts_a_supersession(current, asked)).then(|| {
        let mut record = StackRecord { pause: None, ..current.to_record() };
        if is_behind(current, asked) {
            // The `ttl` may have been lifted since, so it takes an apply to start it again.
            record = StackRecord { expires_at: 0, ..confirm(current, record, asked) };
        } else if current.changes_by_itself() {
            // Azure may not have been read yet, and a later stamp there must still stop the stack.
            raise_confirmed_at(current, &mut record, asked);
        } else {
            record = confirm(current, record, asked);
        }
        set_paused(&mut record, false);
        expiry::grant_grace(&mut record, asked.now());
        record
    })
}

fn set_paused(record: &mut StackRecord, paused: bool) {
    if std::mem::replace(
        &mut record.stack.get_or_insert_default().spec.get_or_insert_default().paused,
        paused,
    ) != paused
    {
        next_generation(record);
    }
}

/// Returns the record that starts the stack's deletion, or `None` if it is already being deleted in this mode
/// or a gentler one. The mode can move from delete to orphan to abandon, but never back.
pub(crate) fn delete(
    current: &Tracked,
    deletion_mode: DeletionMode,
    asked: Asked,
) -> Result<Option<StackRecord>, Error> {
    if current.stack().is_deleting() && deletion_mode <= current.record().deletion_mode() {
        return Ok(None);
    }
    if deletion_mode == DeletionMode::Delete {
        guards::check_unprotected(current)?;
    }
    let mut record = current.to_record();
    let metadata = record.stack.get_or_insert_default().metadata.get_or_insert_default();
    metadata.deletion_timestamp.get_or_insert(asked.now().timestamp());
    next_generation(&mut record);
    raise_confirmed_at(current, &mut record, asked);
    record.removal_requested_at = asked.now().0;
    record.needs_search |= !record.undeclared.is_empty();
    record.set_deletion_mode(deletion_mode);
    record.awaited.clear();
    record.left.clear();
    Ok(Some(record))
}

pub(crate) fn reconcile(current: &Tracked) -> StackRecord {
    let mut record = current.to_record();
    record.reconcile_count = record.reconcile_count.saturating_add(1);
    record.needs_search |= !record.undeclared.is_empty();
    record
}

pub(crate) fn not_found(name: &StackName) -> Error {
    Error::new(
        ErrorCode::NotFound,
        format!("there is no stack {:?} in the namespace {}", name.name, name.namespace),
    )
}
