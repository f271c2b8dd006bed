//! The installation: its health, its templates and pools, and what expires soon.

use lazuli_api::{
    TEMPLATE_KIND, Time,
    v1::{DefinitionStatus, Finding, Rollout},
};
use maud::{Markup, html};

use super::{
    Page, Tone, ago, badge, bounded_table, rollout::phase_badge, rollout_url, stack_link, table, text,
};
use crate::{
    render::{stacks, text::brief},
    ui::{index::Rows, slow::Answer},
};

const MAX_LISTED: usize = 25;

/// `rollouts` is `None` for a login that may not see them.
pub fn page(
    findings: Option<&Answer<Vec<Finding>>>,
    definitions: &[DefinitionStatus],
    rollouts: Option<&[Rollout]>,
    rows: &Rows,
    now: Time,
) -> Page {
    let named = definitions.iter().filter_map(|status| Some((status.definition.as_ref()?, status)));
    let (templates, pools): (Vec<_>, Vec<_>) = named.partition(|(it, _)| it.kind == TEMPLATE_KIND);
    let mut expiring: Vec<_> = rows.by_name.values().filter_map(|row| Some((row.expiry?, row))).collect();
    expiring.sort_by_key(|(time, _)| *time);
    let body = html! {
        h1 { "Installation" }
        (health(findings, now))
        section id="templates" {
            h2 { "Templates" }
            @if templates.is_empty() { p.dim { "There is none." } } @else {
                (bounded_table(&["Template", "Last roll-out", "Stacks by revision"], templates.iter().map(|(it, status)| template(&it.name, status, rollouts))))
            }
        }
        section id="pools" {
            h2 { "Address pools" }
            @if pools.is_empty() { p.dim { "There is none." } } @else {
                (bounded_table(&["Pool", "Prefix", "Used", "Largest free range"], pools.iter().flat_map(|(it, status)| status.prefixes.iter().map(|prefix| html! {
                        tr {
                            th scope="row" { (it.name) " " span.dim { (stacks(status.stacks)) } }
                            td { code { (prefix.prefix) } }
                            td.short {
                                meter max="10000" high="8000" optimum="0" value=(prefix.used) aria-hidden="true" {}
                                (format!(" {}.{:02}%", prefix.used / 100, prefix.used % 100))
                            }
                            td { @if prefix.largest_free.is_empty() { (badge(Tone::Bad, "It is full")) } @else { code { (prefix.largest_free) } " is free" } }
                        }
                }))))
            }
        }
        section id="expiring" {
            h2 { "Next to expire" }
            @if expiring.is_empty() { p.dim { "No stack has a ttl." } } @else {
                (table(&["Stack", "Expires", "Message"], &html! {
                    @for (time, row) in expiring.iter().take(MAX_LISTED) {
                        tr {
                            th.name scope="row" { (stack_link(&row.namespace, &row.name)) }
                            td.short { @if *time > now { "in " (brief(time.since(now))) } @else { "due" } }
                            td.prose { (text(&row.message)) }
                        }
                    }
                }))
            }
        }
    };
    Page { title: "Installation".into(), body, is_live: true }
}

fn template(name: &str, status: &DefinitionStatus, rollouts: Option<&[Rollout]>) -> Markup {
    let last = rollouts.into_iter().flatten().find(|it| it.template == name);
    let newest = status.revisions.last().map(|it| it.number);
    html! {
        tr {
            th.name scope="row" { @if rollouts.is_some() { a href=(rollout_url(name)) { (name) } } @else { (name) } }
            td { @if let Some(last) = last { (phase_badge(last)) } }
            td.prose {
                @for it in status.revisions.iter().rev().filter(|it| it.stacks > 0 || Some(it.number) == newest) {
                    div {
                        "Revision " (it.number) ": " a href={ (super::base()) "?template=" (name) "@" (it.number) } { (stacks(it.stacks)) }
                        @if it.number == status.default_revision { span.dim { ", and new ones" } }
                    }
                }
            }
        }
    }
}

fn health(findings: Option<&Answer<Vec<Finding>>>, now: Time) -> Markup {
    let list = |findings: &[Finding], is_healthy: bool| {
        table(
            &["Subject", "State", "Finding"],
            &html! {
                @for it in findings.iter().filter(|it| it.healthy == is_healthy).take(MAX_LISTED) {
                    tr {
                        th.name scope="row" { (text(&it.subject)) }
                        td { (if is_healthy { badge(Tone::Good, "Healthy") } else { badge(Tone::Bad, "Failed") }) }
                        td.prose { (text(&it.message)) @if !it.advice.is_empty() { div.dim { "To mend it: " (text(&it.advice)) } } }
                    }
                }
            },
        )
    };
    html! {
        section id="health" {
            div.heading { h2 { "Health" } @if let Some((_, time)) = findings { span.dim { "Checked " (ago(Some(*time), now)) } } }
            @match findings {
                None => p.dim { "The checks are running." },
                Some((Err(why), _)) => p.dim { "The checks cannot be run: " (text(why)) },
                Some((Ok(findings), _)) => {
                    @let healthy = findings.iter().filter(|it| it.healthy).count();
                    @if healthy < findings.len() { (list(findings, false)) }
                    details.group id="healthy" { summary { (badge(Tone::Good, &format!("{healthy} of {} checks pass", findings.len()))) } (list(findings, true)) }
                }
            }
        }
    }
}
