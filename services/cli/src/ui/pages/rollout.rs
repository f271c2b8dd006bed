//! A template's last roll-out, and what is left to change.

use lazuli_api::{
    Time, digest,
    rollout::{Phase, State},
    v1::{ChangeGroup, Rollout, RolloutMember, RolloutReply, RolloutStage},
};
use maud::{Markup, html};

use super::{
    Page, Tone, ago, badge, bounded_table, button, cut, feedback, fitting, more, pager, rollout_url,
    stack::changes, stack_link, stack_url, text, with_code,
};
use crate::{
    render::{
        self,
        rollout::{STATES, words},
        stacks,
    },
    ui::{query::Query, slow::Answer},
};

/// The size of a page of `status`.
pub const MEMBERS_PER_PAGE: usize = 500;
const MAX_GROUPS: usize = 10;

fn tone(state: State) -> Tone {
    match state {
        State::Passed => Tone::Good,
        State::Failed => Tone::Bad,
        State::Due | State::Moved | State::Soaking => Tone::Busy,
        State::SetAside => Tone::Held,
        State::Pending | State::Gone => Tone::Idle,
    }
}

fn phase_tone(rollout: &Rollout) -> Tone {
    match rollout.phase() {
        Phase::Complete => Tone::Good,
        Phase::Halted => Tone::Bad,
        Phase::Running => Tone::Busy,
        Phase::Paused | Phase::Incomplete => Tone::Held,
    }
}

pub(super) fn phase_badge(rollout: &Rollout) -> Markup {
    badge(phase_tone(rollout), &rollout.phase)
}

/// `members` are those of this page.
pub fn page(
    template: &str,
    last: Option<&Rollout>,
    members: &[RolloutMember],
    plan: Option<&Answer<RolloutReply>>,
    query: &Query,
    now: Time,
) -> Page {
    let title = last.map_or_else(|| format!("Template {template}"), render::rollout::title);
    let body = html! {
        div.heading {
            h1 { (text(&title)) }
            @if let Some(last) = last { (phase_badge(last)) (actions(last)) }
        }
        (feedback(query))
        @if let Some(last) = last {
            p.card.(phase_tone(last).class()) id="message" {
                (with_code(&last.message)) br; span.dim { "Started " (ago(last.start_time, now)) ". Last request by " (text(&last.actor)) "." }
            }
            section id="stages" {
                h2 { "Stages" }
                ol.stages { @for (index, it) in last.stages.iter().enumerate() { (stage(it, members.iter().filter(|it| it.stage as usize == index))) } }
                (pager(query, last.stages.iter().flat_map(|it| it.counts.values()).sum::<u32>() as usize, MEMBERS_PER_PAGE, "stages"))
            }
            @if !last.members.is_empty() { (awaited(&last.members, now)) }
        } @else {
            p.card id="message" { "It has had no roll-out. Start one with " code { "lazuli rollout start " (text(template)) } "." }
        }
        section id="plan" {
            @match plan {
                Some((Ok(RolloutReply { rollout: Some(aim), plan: Some(plan), .. }), time)) => {
                    div.heading { h2 { "What is left to change for revision " (aim.revision) } span.dim { "Planned " (ago(Some(*time), now)) } }
                    @let changed = plan.groups.iter().filter(|it| it.refusal.is_some() || !it.changes.is_empty());
                    @let (groups, left_out) = fitting(changed.map(group));
                    @if groups.0.is_empty() { p { "Nothing. Every stack has it, or would not change." } }
                    (groups) (more(left_out + plan.other_stacks as usize))
                    @if plan.set_aside_stacks > 0 {
                        h3 { (stacks(plan.set_aside_stacks)) " would be set aside at present" }
                        ul { @for it in plan.set_aside.iter().take(MAX_GROUPS) { li { (stack_link(&it.namespace, &it.name)) ": " (it.message) } } }
                    }
                    @if last.is_none_or(|it| it.revision != aim.revision) {
                        h3 { "Its stages" }
                        ul { @for [name, count, rules] in aim.stages.iter().map(render::rollout::policy) { li { strong { (name) } ", " (count) ": " (rules) } } }
                    }
                }
                Some((Err(why), _)) => { h2 { "The plan" } p { (text(why)) } }
                _ => { h2 { "The plan" } p { "It is being made." } }
            }
        }
    };
    Page { title, body, is_live: true }
}

/// A line about a roll-out, for the list of stacks.
pub(super) fn banner(rollout: &Rollout) -> Markup {
    html! {
        p.card.(phase_tone(rollout).class()) id={ "rollout:" (rollout.template) } {
            a href=(rollout_url(&rollout.template)) { (render::rollout::title(rollout)) } " " (phase_badge(rollout))
            " " span.dim { (with_code(&cut(&rollout.message, 120))) }
        }
    }
}

/// Tells the state that a page showed from a later one, in which the same button would do more.
pub fn fingerprint(rollout: &Rollout) -> String {
    let failed: u32 = rollout.stages.iter().map(|stage| stage.count(State::Failed)).sum();
    digest(format!("{} {failed} {:?}", rollout.phase, rollout.request_time).as_bytes()).to_string()
}

fn actions(rollout: &Rollout) -> Markup {
    let (url, phase) = (rollout_url(&rollout.template), rollout.phase());
    let current = rollout.stages.iter().find(|stage| !stage.is_done);
    let waiting =
        current.filter(|it| !it.is_approved).and_then(|it| it.policy.as_ref()).filter(|it| it.approval);
    let act = |verb: &str, label: &str| {
        button(
            &url,
            verb,
            label,
            &[
                ("uid", &rollout.uid),
                ("shown", &fingerprint(rollout)),
                ("stage", waiting.map_or("", |it| &it.name)),
            ],
            &html! {},
        )
    };
    let has_left_any =
        rollout.members.iter().any(|it| matches!(State::of(it), State::Failed | State::SetAside));
    html! {
        div.actions id="actions" {
            @if let Some(stage) = waiting { (act("approve", &format!("Approve {}", stage.name))) }
            @if phase == Phase::Running { (act("pause", "Pause")) }
            @if phase == Phase::Paused { (act("resume", "Resume")) }
            @if has_left_any || phase == Phase::Halted { (act("retry", "Retry")) }
            @if phase == Phase::Halted { (act("resume", "Resume without the failed stacks")) }
        }
    }
}

fn stage<'a>(stage: &RolloutStage, members: impl Iterator<Item = &'a RolloutMember>) -> Markup {
    let [name, count, rules] = render::rollout::policy(stage);
    let has_failures = stage.count(State::Failed) > 0;
    html! {
        li.card.bad[has_failures].good[stage.is_done && !has_failures] {
            div.heading {
                h3 { (name) }
                @for (state, words) in STATES {
                    @if stage.count(state) > 0 { (badge(tone(state), &format!("{} {words}", stage.count(state)))) }
                }
            }
            p.dim { (count) ": " (rules) }
            div.cells {
                @for it in members {
                    @let (tone, label) = (tone(State::of(it)), format!("{}: {}", it.name, words(State::of(it))));
                    // The table below lists those that need attention, so the keyboard skips these hundreds.
                    a.(tone.class()) href=(stack_url(&it.namespace, &it.name)) title=(label) aria-label=(label) tabindex="-1" { (tone.sign()) }
                }
            }
        }
    }
}

fn awaited(members: &[RolloutMember], now: Time) -> Markup {
    html! {
        section id="awaited" {
            h2 { "Awaited or left behind" }
            (bounded_table(&["Stack", "State", "Since", "Message"], members.iter().map(|it| html! {
                    tr id={ "member:" (it.uid) } {
                        th.name scope="row" { (stack_link(&it.namespace, &it.name)) }
                        td { (badge(tone(State::of(it)), words(State::of(it)))) }
                        td.short.dim { (ago(it.time, now)) }
                        td.prose { (text(&it.message)) }
                    }
            })))
        }
    }
}

fn group(group: &ChangeGroup) -> Markup {
    let is_bad = group.refusal.is_some() || !group.unapproved.is_empty();
    html! {
        div.card.bad[is_bad] {
            h3 { (stacks(group.stacks)) @if group.refusal.is_some() { " refused" } @else if group.changes.is_empty() { " with nothing to change" } }
            p.dim { (group.examples.join(", ")) @if group.stacks as usize > group.examples.len() { ", …" } }
            @if let Some(refusal) = &group.refusal { p { (text(&refusal.message)) } }
            @if !group.changes.is_empty() { (changes(&group.changes)) }
            @for path in &group.deletions {
                p { strong { "Deletes " (text(path)) } @if group.unapproved.contains(path) { ", which needs " code { "--allow-destroy" } " on the command line" } }
            }
            @for notice in group.notices.iter().take(MAX_GROUPS) { p { "Note: " (text(notice)) } }
        }
    }
}
