//! The console's HTML. `maud` escapes every value, so text from manifests and from Azure stays text.

mod advice;
pub mod installation;
mod items;
pub mod rollout;
pub mod stack;
pub mod stacks;
mod timeline;

use std::time::Duration;

use lazuli_api::{ALL_NAMESPACES, Time, digest};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{guard::base, query::Query};
use crate::render::text::{brief, clean};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
/// No text is shown at greater length, which bounds the size of a page.
const MAX_TEXT_BYTES: usize = 900;
const SECTION_BYTES: usize = 12_000;

pub struct Page {
    title: String,
    body: Markup,
    /// Whether it refreshes by itself.
    is_live: bool,
}

/// What surrounds every page.
pub struct Frame<'a> {
    pub scope: &'a str,
    pub trouble: Option<&'a str>,
    /// How long ago the coordinator last answered.
    pub age: Duration,
}

/// How something stands. Each has a sign of its own, so that colour is never the only one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Tone {
    Good,
    Bad,
    Busy,
    Held,
    Idle,
}

impl Tone {
    fn class(self) -> &'static str {
        ["good", "bad", "busy", "held", "idle"][self as usize]
    }

    fn sign(self) -> &'static str {
        ["✓", "✕", "↻", "‖", "○"][self as usize]
    }
}

fn badge(tone: Tone, words: &str) -> Markup {
    html! { span.badge.(tone.class()) { span aria-hidden="true" { (tone.sign()) } " " (words) } }
}

/// Somebody else's text, cut short and without the characters that would reorder what is around it.
fn text(text: &str) -> String {
    cut(&clean(text), MAX_TEXT_BYTES)
}

/// Does the same as [`text`], and shows what stands between backticks as code.
fn with_code(message: &str) -> Markup {
    html! { @for (index, part) in text(message).split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// The start of a text that takes at most so many bytes once it is escaped.
fn cut(text: &str, mut room: usize) -> String {
    let fits = |character: &char| {
        let size = if "\"<>&".contains(*character) { "&quot;".len() } else { character.len_utf8() };
        room.checked_sub(size).map(|rest| room = rest).is_some()
    };
    let start: String = text.chars().take_while(fits).collect();
    if start.len() < text.len() { start + "…" } else { start }
}

/// As many of the parts as a section has room for, and the number of the others.
fn fitting(parts: impl IntoIterator<Item = Markup>) -> (Markup, usize) {
    let (mut shown, mut parts) = (String::new(), parts.into_iter());
    while let Some(part) = (shown.len() < SECTION_BYTES).then(|| parts.next()).flatten() {
        shown += &part.0;
    }
    (PreEscaped(shown), parts.count())
}

fn more(count: usize) -> Markup {
    html! { @if count > 0 { p.dim { "There is no room here for " (count) " more, which the command line shows." } } }
}

/// A table with as many of the rows as there is room for.
fn bounded_table(headings: &[&str], rows: impl IntoIterator<Item = Markup>) -> Markup {
    let (rows, left_out) = fitting(rows);
    html! { (table(headings, &rows)) (more(left_out)) }
}

/// What the last action has led to.
fn feedback(query: &Query) -> Markup {
    let said = [
        ("pause", "It is paused."),
        ("resume", "It is resumed."),
        ("reconcile", "It is being checked against Azure."),
        ("approve", "The stage is approved."),
        ("retry", "The stacks get another turn."),
    ];
    html! { @for (_, words) in said.iter().filter(|(verb, _)| *verb == query.get("done")) { p.card.good id="done" role="status" { (words) } } }
}

fn ago(time: Option<impl Into<Time>>, now: Time) -> String {
    time.map(|time| format!("{} ago", brief(now.since(time.into())))).unwrap_or_default()
}

fn segment(text: &str) -> String {
    utf8_percent_encode(text, SEGMENT).to_string()
}

pub fn stack_url(namespace: &str, name: &str) -> String {
    format!("{}/stacks/{}/{}", base(), segment(namespace), segment(name))
}

pub fn rollout_url(template: &str) -> String {
    format!("{}/rollouts/{}", base(), segment(template))
}

fn stack_link(namespace: &str, name: &str) -> Markup {
    html! { a href=(stack_url(namespace, name)) { span.dim { (namespace) "/" } wbr; (name) } }
}

fn portal_link(id: &str, words: &str) -> Markup {
    let path = id.split('/').map(segment).collect::<Vec<_>>().join("/");
    html! { @if path.len() > MAX_TEXT_BYTES { (words) } @else { a href={ "https://portal.azure.com/#@/resource" (path) } rel="noreferrer" { (words) } } }
}

/// A button that posts these fields. Its id changes with its meaning, so that a refresh replaces it and never rewrites it
/// under the reader's finger.
fn button(url: &str, verb: &str, label: &str, fields: &[(&str, &str)], extra: &Markup) -> Markup {
    html! {
        form id={ (verb) "-" (digest(format!("{label}{fields:?}").as_bytes())) } method="post" action={ (url) "/actions/" (verb) } {
            @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
            (extra)
            button { (label) }
        }
    }
}

/// A table, whose rows a narrow screen shows as blocks.
fn table(headings: &[&str], rows: &Markup) -> Markup {
    html! { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } }
}

/// The links to the pages before and after this one.
fn pager(query: &Query, total: usize, per_page: usize, anchor: &str) -> Markup {
    let (page, last) = (query.page(), total.div_ceil(per_page).max(1));
    let link = |page: usize| format!("{}#{anchor}", query.with("page", &page.to_string()));
    html! {
        @if last > 1 || page > 1 {
            nav.pager aria-label="Pages" {
                @if page > 1 { a href=(link((page - 1).min(last))) { "Previous" } }
                span { "Page " (page) " of " (last) }
                @if page < last { a href=(link(page + 1)) { "Next" } }
                @if page + 1 < last { a href=(link(last)) { "Last" } }
            }
        }
    }
}

/// `back` is the page of an action that has failed, and nothing then refreshes this one away.
pub fn failure(message: &str, back: Option<&str>) -> Page {
    let title = if back.is_some() { "The request was not confirmed" } else { "This page cannot be shown" };
    let body = html! {
        h1 { (title) }
        p.card id="failure" { (text(message)) }
        @if back.is_some() { p { "If it got no answer, it may still have taken effect. Look before you repeat it." } }
        p { a href=(back.unwrap_or(base())) { @if back.is_some() { "Go back" } @else { "Show the stacks" } } }
    };
    Page { title: title.into(), body, is_live: back.is_none() }
}

pub fn frame(Page { title, body, is_live }: Page, Frame { scope, trouble, age }: &Frame) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Lazuli" }
                link rel="stylesheet" href={ (base()) "/console.css" };
                @if is_live { script type="module" src={ (base()) "/console.js" } {} }
            }
            body {
                header {
                    a.skip href="#main" { "Skip to the content" }
                    strong.brand { "Lazuli" }
                    nav aria-label="Console" { a.home href=(base()) { "Stacks" } a href={ (base()) "/installation" } { "Installation" } }
                    span.dim { @if *scope == ALL_NAMESPACES { "All namespaces" } @else { "Namespace " (scope) } }
                    span.dim id="age" data-seconds=(age.as_secs()) { "Data is " (brief(*age)) " old" }
                    p id="trouble" role="alert" {
                        @if let Some(trouble) = trouble { "Lazuli cannot be reached, so this may be out of date: " (text(trouble)) }
                    }
                }
                main id="main" { (body) }
            }
        }
    }
}
