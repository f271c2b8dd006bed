//! A stack's items as a tree. What is ready is folded, and what fails is open.

use std::cell::Cell;

use lazuli_api::{Time, v1::ResourceStatus};
use maud::{Markup, html};

use super::{Tone, advice::advice, ago, badge, bounded_table, cut, pager, portal_link, text};
use crate::{render::text::brief, ui::query::Query};

const PER_PAGE: usize = 50;
const MAX_UNFOLDED: usize = 8;
/// Once the items of a page have taken this much, the others get only a link to their details.
const DETAILS_BYTES: usize = 40_000;
/// Failures are unfolded until the items have taken this much, so that a hundred alike do not fill ten screens.
const OPEN_BYTES: usize = 5_000;
const MAX_NAME_BYTES: usize = 200;

fn tone(item: &ResourceStatus) -> Tone {
    match item.phase.as_str() {
        "Failed" => Tone::Bad,
        _ if item.is_ready() => Tone::Good,
        _ if item.last_error.is_some() => Tone::Bad,
        _ if item.reason == "Paused" => Tone::Held,
        "Pending" => Tone::Idle,
        _ => Tone::Busy,
    }
}

fn collection(item: &ResourceStatus) -> &str {
    item.path.split('/').next().unwrap_or_default()
}

pub fn section(items: &[ResourceStatus], query: &Query, now: Time) -> Markup {
    let search = query.get("item").to_lowercase();
    let mut found: Vec<(usize, &ResourceStatus)> =
        items.iter().enumerate().filter(|(_, it)| it.path.to_lowercase().contains(&search)).collect();
    // The first page has what fails, and each page is then put back into the order of the manifest.
    found.sort_by_key(|(_, item)| (tone(item) != Tone::Bad, item.is_ready(), tone(item) == Tone::Idle));
    let mut shown: Vec<_> = found.iter().skip((query.page() - 1) * PER_PAGE).take(PER_PAGE).collect();
    shown.sort_by_key(|(index, _)| *index);
    let mut groups: Vec<Vec<&ResourceStatus>> = Vec::new();
    for (_, item) in shown {
        match groups.iter_mut().find(|group| collection(group[0]) == collection(item)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups.sort_by_key(|group| group.iter().all(|item| tone(item) != Tone::Bad));
    html! {
        section id="items" {
            div.heading {
                h2 { "Items" }
                span.dim { (items.iter().filter(|it| it.is_ready()).count()) " of " (items.len()) " ready" }
                @if items.len() > PER_PAGE || !search.is_empty() {
                    form.actions id="find" action="#items" {
                        input name="item" value=(query.get("item")) aria-label="Part of an item's path" placeholder="Part of a path";
                        button { "Find" }
                    }
                }
            }
            @let (room, is_searched) = (Cell::new(DETAILS_BYTES), !search.is_empty());
            @if found.is_empty() && is_searched { p { "No item's path has that in it." } }
            @for members in &groups { (group(members, items, is_searched, &room, now)) }
            (pager(query, found.len(), PER_PAGE, "items"))
        }
    }
}

/// `shown` are this page's items of one collection.
fn group(
    shown: &[&ResourceStatus],
    all: &[ResourceStatus],
    is_searched: bool,
    room: &Cell<usize>,
    now: Time,
) -> Markup {
    let name = collection(shown[0]);
    let tones: Vec<Tone> = all.iter().filter(|item| collection(item) == name).map(tone).collect();
    let count = |tone: Tone| tones.iter().filter(|it| **it == tone).count();
    let worst = [Tone::Bad, Tone::Busy, Tone::Held, Tone::Idle]
        .into_iter()
        .find(|it| count(*it) > 0)
        .unwrap_or(Tone::Good);
    let failing = if worst == Tone::Bad { format!("{} failing, ", count(Tone::Bad)) } else { String::new() };
    html! {
        details.group id={ "group:" (name) } open[worst != Tone::Good || is_searched] {
            summary { strong { (name) } " " (badge(worst, &format!("{failing}{} of {} ready", count(Tone::Good), tones.len()))) }
            ul.tree { (branches(shown, name, room, now)) }
        }
    }
}

/// Each item with those inside it, which follow it. `parent` is the path that they all start with.
fn branches(mut items: &[&ResourceStatus], parent: &str, room: &Cell<usize>, now: Time) -> Markup {
    // This is 2 for an item that fails, 1 for another that is not ready, and 0 for the rest.
    let urgency = |item: &&ResourceStatus| u8::from(!item.is_ready()) + u8::from(tone(item) == Tone::Bad);
    let mut families = Vec::new();
    while let Some((item, rest)) = items.split_first() {
        let prefix = format!("{}/", item.path);
        let (inner, later) = rest.split_at(rest.iter().take_while(|it| it.path.starts_with(&prefix)).count());
        families.push(([item].into_iter().chain(inner).map(urgency).max(), *item, inner));
        items = later;
    }
    // A long run of items that need nobody would push all else off the screen.
    let (worst, is_long) = (families.iter().map(|it| it.0).max().flatten(), families.len() > MAX_UNFOLDED);
    let is_worth_room = worst == Some(2) || !parent.contains('/');
    let (open, folded): (Vec<_>, Vec<_>) =
        families.into_iter().partition(|it| !is_long || (it.0 == worst && is_worth_room));
    let branch = |(_, item, inner): &(_, &ResourceStatus, &[&ResourceStatus])| {
        let name = cut(
            &text(item.path.strip_prefix(parent).unwrap_or(&item.path).trim_start_matches('/')),
            MAX_NAME_BYTES,
        );
        let shown = match room.get() {
            0 => {
                html! { a href={ (Query::default().with("item", item.path.get(..MAX_NAME_BYTES / 2).unwrap_or(&item.path))) "#items" } { (name) } " " (badge(tone(item), &item.phase)) }
            }
            left => details(item, &name, left + OPEN_BYTES > DETAILS_BYTES, now),
        };
        room.set(room.get().saturating_sub(shown.0.len()));
        html! { li id={ "item:" (cut(&item.path, MAX_NAME_BYTES)) } { (shown) @if !inner.is_empty() { ul { (branches(inner, &item.path, room, now)) } } } }
    };
    html! {
        @for family in &open { (branch(family)) }
        @if !folded.is_empty() {
            li id={ "more:" (cut(parent, MAX_NAME_BYTES)) } { details { summary.dim { (folded.len()) " more" } ul { @for family in &folded { (branch(family)) } } } }
        }
    }
}

/// The outputs of the items that the search has found.
pub fn outputs(items: &[ResourceStatus], query: &Query) -> Markup {
    let search = query.get("item").to_lowercase();
    let found: Vec<_> = items
        .iter()
        .filter(|it| !it.outputs.is_empty() && it.path.to_lowercase().contains(&search))
        .collect();
    let rows = found.iter().flat_map(|item| {
        item.outputs.iter().map(|(name, value)| html! { tr { th.name scope="row" { (text(&item.path)) } td { (text(name)) } td.prose { code { (text(value)) } } } })
    });
    html! {
        @if !found.is_empty() {
            section id="outputs" { h2 { "Outputs" } details id="each-output" { summary { "Of " (found.len()) " items" } (bounded_table(&["Item", "Output", "Value"], rows)) } }
        }
    }
}

fn details(item: &ResourceStatus, name: &str, may_be_open: bool, now: Time) -> Markup {
    let fact = |name: &str, value: Markup| html! { dt { (name) } dd { (value) } };
    let is_told = item.last_error.as_ref().is_some_and(|error| item.message.starts_with(&error.code));
    html! {
        details open[tone(item) == Tone::Bad && may_be_open] {
            summary {
                (name) " " (badge(tone(item), &item.phase))
                @if let Some(awaited) = item.waiting_for.as_ref().filter(|_| item.reason == "WaitingForDependency") {
                    " " span.dim { "waits for " (cut(&text(awaited), MAX_NAME_BYTES)) }
                } @else if let Some(error) = item.last_error.as_ref().filter(|_| !item.is_ready()) {
                    " " span.dim { (cut(&text(&error.code), MAX_NAME_BYTES)) }
                } @else if !item.is_ready() && item.reason != item.phase { " " span.dim { (item.reason) } }
            }
            dl {
                @if !item.message.is_empty() && !is_told { (fact("Status", html! { (text(&item.message)) })) }
                @if let Some(awaited) = &item.waiting_for { (fact("Waits for", html! { (text(awaited)) })) }
                @if let Some(error) = &item.last_error {
                    (fact("ARM's error", html! { strong { (text(&error.code)) } " " (text(&error.message)) }))
                    @if !error.request_id.is_empty() { (fact("Request id", html! { code { (text(&error.request_id)) } })) }
                }
                @if item.operation_start_time.is_some() { (fact("Began", html! { (ago(item.operation_start_time, now)) })) }
                @if let Some(time) = item.next_try_time.filter(|_| !item.is_ready()) { (fact("Next try", html! { "in " (brief(Time::from(time).since(now))) })) }
                @if let Some(advice) = advice(&item.reason).filter(|_| !item.is_ready()) { (fact("What to do", advice)) }

                (fact("Azure", portal_link(&item.id, "Open in the portal")))
            }
        }
    }
}
