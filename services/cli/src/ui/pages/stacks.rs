//! The list of stacks, with the failing ones first.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use lazuli_api::{Selector, Time, v1::Rollout};
use maud::{Markup, html};

use super::{Page, Tone, badge, cut, pager, rollout, stack_link, table, text};
use crate::{
    render::{stacks, text::brief},
    ui::{
        index::{Row, Rows, State},
        query::Query,
    },
};

const PER_PAGE: usize = 50;
const MAX_ROW_BYTES: usize = 150;
const MAX_CAUSES: usize = 6;
const MAX_SUGGESTIONS: usize = 200;

pub(super) fn tone(state: State) -> Tone {
    match state {
        State::Failing => Tone::Bad,
        State::Changing | State::Deleting => Tone::Busy,
        State::Paused => Tone::Held,
        State::Ready => Tone::Good,
    }
}

pub fn page(rows: &Rows, rollouts: &[Rollout], query: &Query, now: Time) -> Page {
    let selector = Some(query.get("label")).filter(|it| !it.is_empty()).map(str::parse::<Selector>);
    let (search, namespace, template) =
        (query.get("q").to_lowercase(), query.get("namespace"), query.get("template"));
    let is_chosen = |row: &&Row| {
        let has_template =
            |(name, revision): &(String, u32)| template == name || template == format!("{name}@{revision}");
        (namespace.is_empty() || namespace == row.namespace)
            && (template.is_empty() || row.template.as_ref().is_some_and(has_template))
            && selector.as_ref().is_none_or(|it| it.as_ref().is_ok_and(|it| it.matches(&row.labels)))
            && (search.is_empty()
                || format!("{}/{}", row.namespace, row.name).contains(&search)
                || row.message.to_lowercase().contains(&search))
    };
    let chosen: Vec<&Row> = rows.by_name.values().filter(is_chosen).collect();
    let state = State::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(query.get("state")));
    let has_cause = |row: &Row| {
        query.get("cause").is_empty()
            || (row.state() == State::Failing && query.get("cause") == row.cause.to_string())
    };
    let mut listed: Vec<&Row> =
        chosen.iter().copied().filter(|row| state.is_none_or(|it| row.is(it)) && has_cause(row)).collect();
    // Among the failing stacks the namespaces take turns, so that none can push the others off the page.
    let mut turns: BTreeMap<&str, usize> = BTreeMap::new();
    listed.sort_by_cached_key(|row| {
        let turn = turns.entry(&row.namespace).or_default();
        *turn += usize::from(row.is(State::Failing));
        (row.state(), if row.is(State::Failing) { *turn } else { 0 })
    });

    let body = html! {
        h1 { "Stacks" }
        @if rows.by_name.is_empty() && rows.trouble.is_none() {
            section.card id="empty" {
                h2 { "There is no stack yet" }
                p { "Apply your first from a terminal, and it will appear here:" }
                pre { "lazuli apply -f examples/shop.yaml --wait" }
            }
        } @else {
            (counts(&chosen, state, query))
            @for it in rollouts.iter().filter(|it| it.phase() != lazuli_api::rollout::Phase::Complete).take(MAX_CAUSES) { (rollout::banner(it)) }
            (causes(&listed, query))
            (filters(rows, query))
            @if let Some(Err(why)) = &selector { p.card id="mistake" { "The labels cannot be read: " (text(why)) } }
            section id="list" aria-labelledby="listed" {
                h2 id="listed" { (stacks(listed.len() as u32)) }
                @if listed.is_empty() { p { "None matches. " a href=(super::base()) { "Clear the filters" } } } @else {
                    (table(&["Stack", "State", "Items", "Template", "Message"], &html! {
                        @for shown in listed.iter().skip((query.page() - 1) * PER_PAGE).take(PER_PAGE) { (row(shown, now)) }
                    }))
                }
                (pager(query, listed.len(), PER_PAGE, "list"))
            }
        }
    };
    Page { title: "Stacks".into(), body, is_live: true }
}

fn counts(rows: &[&Row], chosen: Option<State>, query: &Query) -> Markup {
    html! {
        nav.counts id="counts" aria-label="States" {
            @for state in State::ALL {
                @let count = rows.iter().filter(|row| row.is(state)).count();
                @let is_chosen = chosen == Some(state);
                a.(if count == 0 { Tone::Idle } else { tone(state) }.class())
                    href=(query.without("cause").with("state", &if is_chosen { String::new() } else { state.name() }))
                    aria-current=[is_chosen.then_some("true")] {
                    strong { (count) } " " span { span aria-hidden="true" { (tone(state).sign()) } " " (state.name()) }
                }
            }
        }
    }
}

fn causes(rows: &[&Row], query: &Query) -> Markup {
    let mut counts: BTreeMap<u64, (u32, &Row)> = BTreeMap::new();
    rows.iter()
        .filter(|row| row.is(State::Failing))
        .for_each(|row| counts.entry(row.cause).or_insert((0, row)).0 += 1);
    let mut shared: Vec<(u32, &Row)> = counts.into_values().filter(|(count, _)| *count > 1).collect();
    shared.sort_by_key(|(count, _)| Reverse(*count));
    html! {
        @if !shared.is_empty() {
            section.card.bad id="causes" {
                h2 { "Shared causes, each with an example" }
                ul.causes { @for (count, row) in shared.iter().take(MAX_CAUSES) {
                    li { a href=(query.with("cause", &row.cause.to_string())) { (stacks(*count)) } span { (text(&row.message)) } }
                } }
                @if shared.len() > MAX_CAUSES { p.dim { "There are " (shared.len() - MAX_CAUSES) " more. A filter brings them up." } }
            }
        }
    }
}

fn filters(rows: &Rows, query: &Query) -> Markup {
    let namespaces: BTreeSet<&String> = rows.by_name.values().map(|row| &row.namespace).collect();
    let templates: BTreeSet<&String> =
        rows.by_name.values().filter_map(|row| Some(&row.template.as_ref()?.0)).collect();
    let field = |label: &str, name: &str, hint: &str, choices: Option<BTreeSet<&String>>| {
        let list = choices.as_ref().map(|_| format!("each-{name}"));
        html! {
            label { (label) input name=(name) value=(query.get(name)) placeholder=(hint) list=[&list]; }
            @if let Some(choices) = choices {
                datalist id=[&list] { @for choice in choices.into_iter().take(MAX_SUGGESTIONS) { option value=(choice) {} } }
            }
        }
    };
    html! {
        form.filters id="filters" role="search" action=(super::base()) {
            (field("Search", "q", "A name or a message", None))
            (field("Namespace", "namespace", "Any", Some(namespaces)))
            (field("Labels", "label", "ring=canary", None))
            (field("Template", "template", "Any", Some(templates)))
            input type="hidden" name="state" value=(query.get("state"));
            button { "Filter" }
            a href=(super::base()) { "Clear" }
        }
    }
}

fn row(row: &Row, now: Time) -> Markup {
    html! {
        tr id={ "stack:" (row.namespace) "/" (row.name) } {
            th.name scope="row" { (stack_link(&row.namespace, &row.name)) }
            td { (badge(tone(row.state()), &row.state().name())) @if row.is_paused && row.is(State::Failing) { " " (badge(Tone::Held, "Paused")) } }
            td.short { (row.items) }
            td.dim { @if let Some((name, revision)) = &row.template { (name) "@" (revision) } }
            td.prose {
                (cut(&text(&row.message), MAX_ROW_BYTES))
                @if let Some(time) = row.expiry.filter(|time| *time > now) { span.dim { " Expires in " (brief(time.since(now))) "." } }
            }
        }
    }
}
