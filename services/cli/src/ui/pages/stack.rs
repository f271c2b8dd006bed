//! One stack.

use lazuli_api::{
    ArmId, Graph, Reason, Time, condition, digest, to_json,
    v1::{Condition, FieldChange, HistoryReply, Stack, StackSpec},
};
use maud::{Markup, html};
use serde_json::Value;

use super::{
    Page, SECTION_BYTES, Tone, ago, badge, bounded_table, button, cut, feedback, items, portal_link,
    rollout_url, segment, stack_url, stacks::tone, table, text, timeline,
};
use crate::{
    render::{self, export},
    ui::{index::State, query::Query},
};

const MAX_ENTRIES: usize = 100;
const MAX_LISTED: usize = 20;

pub struct Shown<'a> {
    pub stack: &'a Stack,
    /// Its spec, with its template rendered.
    pub spec: &'a StackSpec,
    pub graph: &'a Graph,
    pub history: &'a HistoryReply,
    pub may_change: bool,
    pub trace_url: &'a str,
}

pub fn page(shown: &Shown, query: &Query, now: Time) -> Page {
    let (stack, state) = (shown.stack, State::of(shown.stack));
    let (url, graph) = (stack_url(stack.namespace(), stack.name()), shown.graph);
    let (conditions, left) =
        stack.status.as_ref().map_or((&[][..], &[][..]), |it| (&it.conditions, &it.left));
    let body = html! {
        div.heading {
            h1 { span.dim { (stack.namespace()) "/" } wbr; (stack.name()) }
            (badge(tone(state), &state.name()))
            @if stack.is_paused() && state != State::Paused { (badge(Tone::Held, "Paused")) }
            @if shown.may_change { (actions(stack, graph, &url)) }
        }
        (feedback(query))
        @if let Some(pause) = stack.status.as_ref().and_then(|it| it.pause.as_ref()).filter(|_| state != State::Paused) {
            p.card.held id="pause" { "Paused " (ago(pause.time, now)) ". " (text(&pause.reason)) }
        }
        @let message = render::table::message(stack);
        @if !message.is_empty() { p.card.(tone(state).class()) id="message" { (text(message)) } }
        (facts(shown, now))
        (items::section(stack.resources(), query, now))
        (items::outputs(stack.resources(), query))
        (timeline::section(stack, graph, now))
        section id="conditions" {
            h2 { "Conditions" }
            (table(&["Condition", "Status", "Since", "Message"], &html! { @for it in conditions { (condition_row(it, it.message == message, now)) } }))
        }
        (drift(stack, now))
        @if !left.is_empty() {
            section id="left" {
                h2 { "Left in Azure (" (left.len()) ")" }
                (bounded_table(&["Resource", "Why"], left.iter().map(|it| html! { tr { th.name scope="row" { (portal_link(&it.id, &text(&it.path))) } td.prose { (text(&it.message)) } } })))
            }
        }
        (history(shown.history, now))
        (manifest(stack, &url))
    };
    Page { title: stack.name().into(), body, is_live: true }
}

/// Why only the command line may do this to the stack: it would delete something, or make it again empty.
pub fn obstacle(verb: &str, stack: &Stack, graph: &Graph) -> Option<&'static str> {
    let has_removals = stack.is_deleting() || stack.resources().len() > graph.items.len();
    match verb {
        "resume" if has_removals => Some("A resume would start a deletion, so it takes the command line."),
        "reconcile" if stack.resources().iter().any(|it| it.reason.parse() == Ok(Reason::Vanished)) => {
            Some("A reconcile would make a deleted resource again, empty, so it takes the command line.")
        }
        _ => None,
    }
}

/// Tells the pause that a page showed from any later one.
pub fn fingerprint(stack: &Stack) -> String {
    let pause = stack.status.as_ref().and_then(|status| status.pause.as_ref());
    digest(format!("{} {pause:?}", stack.generation()).as_bytes()).to_string()
}

fn actions(stack: &Stack, graph: &Graph, url: &str) -> Markup {
    let (uid, shown, nothing) = (("uid", stack.uid()), fingerprint(stack), html! {});
    let reason = html! { input name="reason" maxlength="200" aria-label="The reason for a pause" placeholder="Reason for a pause"; };
    let offer =
        |verb: &str, label: &str, fields: &[(&str, &str)], extra: &Markup| match obstacle(verb, stack, graph)
        {
            Some(why) => html! { span.dim { (why) } },
            None => button(url, verb, label, fields, extra),
        };
    html! {
        div.actions id="actions" {
            @if stack.is_paused() { (offer("resume", "Resume", &[uid, ("shown", &shown)], &nothing)) } @else { (offer("pause", "Pause", &[uid], &reason)) }
            (offer("reconcile", "Reconcile", &[uid], &nothing))
        }
    }
}

fn facts(Shown { stack, spec, trace_url, .. }: &Shown, now: Time) -> Markup {
    let (status, expiry) = (stack.status.as_ref(), render::stack::expiry(stack, now));
    let labels = stack
        .metadata
        .iter()
        .flat_map(|it| &it.labels)
        .take(MAX_LISTED)
        .map(|(key, value)| format!("{key}={value}"));
    let labels: Vec<String> = labels.collect();
    let fact = |name: &str, value: Markup| html! { div { dt { (name) } dd { (value) } } };
    let group = ArmId::group(&spec.subscription_id, &spec.resource_group);
    html! {
        dl.facts id="facts" {
            (fact("Resource group", portal_link(group.as_str(), &text(&spec.resource_group))))
            (fact("Subscription", html! { (text(&spec.subscription_id)) }))
            (fact("Region", html! { (text(&spec.location)) }))
            (fact("Generation", html! { (stack.generation()) }))
            (fact("Age", html! { (render::stack::stack_age(stack, now)) }))
            @if let Some(used) = status.and_then(|it| it.template.as_ref()) {
                (fact("Template", html! { a href=(rollout_url(&used.name)) { (used.name) "@" (used.revision) } }))
            }
            @if !expiry.is_empty() { (fact("Expires", html! { (expiry) })) }
            @if !labels.is_empty() {
                (fact("Labels", html! { @for label in &labels { a href={ (super::base()) (Query::default().with("label", label)) } { (text(label)) } " " } }))
            }
            @if let Some(id) = status.map(|it| segment(&it.trace_id)).filter(|id| !id.is_empty()) {
                (fact("Trace", html! { a href=(trace_url.replace("{id}", &id)) rel="noreferrer" { (id.get(..12).unwrap_or(&id)) } }))
            }
        }
    }
}

/// `is_told` says that its message stands at the top of the page already.
fn condition_row(it: &Condition, is_told: bool, now: Time) -> Markup {
    let is_bad_if_true = [condition::STALLED, condition::EXPIRING].contains(&it.r#type.as_str());
    let tone = match it.severity() {
        "Warning" | "Error" => Tone::Bad,
        _ if it.is_true() != is_bad_if_true => Tone::Good,
        _ => Tone::Busy,
    };
    html! {
        tr {
            th scope="row" { (it.r#type) }
            td { (badge(tone, &it.status)) " " span.dim { (it.reason) } }
            td.short.dim { (ago(it.last_transition_time, now)) }
            td.prose { @if is_told && !it.message.is_empty() { span.dim { "As at the top" } } @else { (text(&it.message)) } }
        }
    }
}

/// Changes of fields, each with its old and its new value.
pub(super) fn changes(changes: &[FieldChange]) -> Markup {
    const MAX_VALUE_BYTES: usize = 150;
    let value = |json: &str| if json == "null" { "(none)".into() } else { cut(&text(json), MAX_VALUE_BYTES) };
    html! {
        ul.changes {
            @for change in changes.iter().take(MAX_LISTED / 2) {
                li {
                    @if change.old.is_empty() || change.is_of_whole_item() { (value(&render::history::change(change))) } @else {
                        (value(&change.field)) ": " del { (value(&change.old)) } " → " ins { (value(&change.new)) }
                    }
                }
            }
            @if changes.len() > MAX_LISTED / 2 { li { "and " (changes.len() - MAX_LISTED / 2) " more" } }
        }
    }
}

fn drift(stack: &Stack, now: Time) -> Markup {
    let mut drifted: Vec<_> =
        stack.resources().iter().filter_map(|it| Some((&it.path, it.last_drift.as_ref()?))).collect();
    drifted.sort_by_key(|(_, drift)| std::cmp::Reverse(drift.time.map(Time::from)));
    html! {
        @if !drifted.is_empty() {
            section id="drift" {
                h2 { "Changed outside Lazuli (" (drifted.len()) ")" }
                (bounded_table(&["Item", "Found", "What Azure had, and what is declared"], drifted.iter().map(|(path, drift)| html! {
                        tr {
                            th.name scope="row" { (text(path)) }
                            td.short.dim { (ago(drift.time, now)) }
                            td.prose { @if drift.deleted { "It had been deleted." } (changes(&drift.fields)) }
                        }
                })))
            }
        }
    }
}

fn history(reply: &HistoryReply, now: Time) -> Markup {
    html! {
        section id="history" {
            h2 { "History" }
            (bounded_table(&["When", "Who", "Request"], reply.requests.iter().rev().map(|request| html! {
                    tr {
                        td.short.dim { (ago(request.time, now)) }
                        td { (text(&render::history::who(request))) }
                        td.prose { (text(&request.message)) @if !request.changes.is_empty() { (changes(&request.changes)) } }
                    }
            })))
        }
    }
}

/// Cuts each long list short, and marks the place.
fn keep_start(value: &mut Value) {
    match value {
        Value::Array(entries) => {
            if entries.len() > MAX_ENTRIES {
                entries.splice(MAX_ENTRIES.., ["…".into()]);
            }
            entries.iter_mut().for_each(keep_start);
        }
        Value::Object(members) => members.values_mut().for_each(keep_start),
        _ => {}
    }
}

fn manifest(stack: &Stack, url: &str) -> Markup {
    // Only the start is shown, and writing the rest as YAML would take longer than all else on the page.
    let mut start = to_json(&stack.to_manifest());
    keep_start(&mut start);
    let yaml = export::yaml(&[start]).unwrap_or_else(|error| error.to_string());
    html! {
        section id="manifest" {
            h2 { "Manifest" }
            details id="declared" { summary { "As declared" } pre { (cut(&yaml, SECTION_BYTES)) } }
            p { a href={ (url) "/manifest" } { "The whole of it, rendered" } }
        }
    }
}
