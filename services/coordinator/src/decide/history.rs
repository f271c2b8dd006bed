//! A stack's recent history: its requests, and the operations and drift of its items.

use lazuli_api::{
    Format, Time, shorten,
    v1::{EndedOperation, FieldChange, HistoryEntry, StackRecord, Verb},
};

use prost::Message;

use super::{View, archive::MAX_EARLIER};

/// How many requests are kept, beside the applies whose manifests are.
const MAX_REQUESTS: usize = 20;
/// How many of them `get` shows.
const RECENT_REQUESTS: usize = 8;
const MAX_KEPT_REQUESTS: usize = MAX_REQUESTS + MAX_EARLIER + 2;
const MAX_ITEM_ENTRIES: usize = 24;
/// The room for one request's changes, in the stack's record.
const MAX_CHANGES_BYTES: usize = 1200;
const MAX_NAME_BYTES: usize = 128;

/// What the history says of a request.
#[derive(Default)]
pub(crate) struct Request<'a> {
    pub verb: &'a str,
    /// Such as `applied`.
    pub what: String,
    pub actor: Option<&'a str>,
    pub user: Option<String>,
    pub changes: Vec<FieldChange>,
}

pub(crate) fn note_request(record: &mut StackRecord, request: Request, now: Time) {
    let generation = record.stack.as_ref().map_or(0, |stack| stack.generation());
    let name = |text: &str| {
        Some(shorten(text.trim(), MAX_NAME_BYTES).replace(char::is_control, " ")).filter(|it| !it.is_empty())
    };
    record.requests.push(HistoryEntry {
        verb: Some(request.verb.into()),
        generation: Some(generation),
        actor: request.actor.and_then(name),
        user: request.user.as_deref().and_then(name),
        changes: abridged(request.changes, MAX_CHANGES_BYTES),
        ..entry(now, "Request", "", format!("{}, generation {generation}", request.what))
    });
    let mut newer = record.requests.len();
    // Whoever finds the stack paused must still learn who paused it.
    let pause = record.pause.as_ref().and(record.requests.iter().rev().position(|it| it.verb() == "pause"));
    record.requests.retain(|request| {
        newer -= 1;
        let generation = request.generation();
        let has_manifest = generation == record.applied_generation
            || record.archive.iter().any(|it| it.generation == generation);
        newer < MAX_REQUESTS
            || pause == Some(newer)
            || (has_manifest && matches!(request.verb(), "apply" | "restore"))
    });
    // An apply that only confirms the stack shares its generation with another.
    record.requests.drain(..record.requests.len().saturating_sub(MAX_KEPT_REQUESTS));
}

/// Keeps as many changes as fit in `max_bytes`, and replaces the rest with one that counts them.
pub(crate) fn abridged(mut changes: Vec<FieldChange>, max_bytes: usize) -> Vec<FieldChange> {
    let mut bytes = 0;
    let fitting = changes.iter().take_while(|change| {
        bytes += Format::Json.encode(*change).len();
        bytes <= max_bytes
    });
    let rest = changes.drain(fitting.count()..).count();
    changes.extend(
        (rest > 0).then(|| FieldChange { field: format!("and {rest} more"), ..FieldChange::default() }),
    );
    changes
}

/// The requests of an export, as far as a record has room for them.
pub(crate) fn restored(mut requests: Vec<HistoryEntry>) -> Vec<HistoryEntry> {
    requests.retain(|request| request.encoded_len() <= 2 * MAX_CHANGES_BYTES);
    requests.split_off(requests.len().saturating_sub(MAX_KEPT_REQUESTS))
}

/// Returns the latest requests, merged by time with the latest operations and drift of all items.
pub(crate) fn recent(record: &StackRecord, views: &[View]) -> Vec<HistoryEntry> {
    let statuses = views.iter().filter_map(|view| Some((view.path, view.last_status?)));
    let mut events: Vec<(i64, HistoryEntry)> = Vec::new();
    for (path, status) in statuses {
        events.extend(status.operations.iter().map(|ended| (ended.ended_at, operation(path, ended))));
        if let Some(drift) = &status.last_drift {
            let fields: Vec<&str> = drift.fields.iter().map(|change| change.field.as_str()).collect();
            let message = if drift.deleted {
                "somebody deleted it".into()
            } else {
                format!("somebody changed {}", fields.join(", "))
            };
            let time = Time(drift.time.map_or(0, |time| time.seconds * 1000));
            events.push((time.0, entry(time, "Drift", path, message)));
        }
    }
    events.sort_by_key(|(time, _)| *time);
    let latest = events.split_off(events.len().saturating_sub(MAX_ITEM_ENTRIES));
    // The slowest operations since the last apply explain how long that took, however early they ended.
    events.retain(|(time, it)| *time >= record.declared_at && it.duration_ms.is_some());
    events.sort_by_key(|(_, it)| std::cmp::Reverse(it.duration_ms));
    events.truncate(MAX_ITEM_ENTRIES);
    events.extend(latest);
    let requests = record.requests.iter().skip(record.requests.len().saturating_sub(RECENT_REQUESTS));
    let requests = requests.map(|request| HistoryEntry { changes: Vec::new(), ..request.clone() });
    let mut entries: Vec<HistoryEntry> = requests.chain(events.into_iter().map(|(_, it)| it)).collect();
    entries.sort_by_key(|entry| entry.time.map(|time| (time.seconds, time.nanos)));
    entries
}

fn operation(path: &str, ended: &EndedOperation) -> HistoryEntry {
    let (done, tried) = match ended.verb() {
        Verb::Create => ("created", "create"),
        Verb::Update => ("updated", "update"),
        Verb::Delete => ("deleted", "delete"),
    };
    let subject = if ended.is_on_stand_in { " its stand-in" } else { "" };
    let message = match (ended.error_code.as_str(), ended.was_refused) {
        ("", _) => format!("{done}{subject}"),
        (code, true) => format!("Azure refused to {tried}{subject}: {code}"),
        (code, false) => format!("failed to {tried}{subject}: {code}"),
    };
    let took = Time(ended.ended_at).since(Time(ended.started_at)).as_millis();
    HistoryEntry {
        duration_ms: u32::try_from(took).ok(),
        ..entry(Time(ended.ended_at), "Operation", path, message)
    }
}

fn entry(time: Time, kind: &str, path: &str, message: String) -> HistoryEntry {
    HistoryEntry {
        time: Some(time.exact_timestamp()),
        kind: kind.into(),
        path: path.into(),
        message,
        ..HistoryEntry::default()
    }
}
