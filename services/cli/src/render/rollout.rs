//! A roll-out's plan and its progress.

use lazuli_api::{
    Time,
    rollout::State,
    v1::{ChangeGroup, Rollout, RolloutMember, RolloutPlan, RolloutStage},
};

use super::{
    history::change,
    stacks,
    text::{Colour, brief, chain, indented, table},
};

/// Each state of a member, in the order and the words of a stage's row.
pub const STATES: [(State, &str); 8] = [
    (State::Passed, "passed"),
    (State::Soaking, "soaking"),
    (State::Moved, "changing"),
    (State::Due, "starting"),
    (State::Failed, "failed"),
    (State::SetAside, "set aside"),
    (State::Gone, "gone"),
    (State::Pending, "to come"),
];
const BAR_WIDTH: u32 = 12;

pub fn words(state: State) -> &'static str {
    STATES.iter().find(|(it, _)| *it == state).map_or("", |(_, words)| words)
}

pub fn title(rollout: &Rollout) -> String {
    match rollout.undoes {
        Some(revision) => format!("Undo of revision {revision} of template {}", rollout.template),
        None => format!("Roll-out of template {} to revision {}", rollout.template, rollout.revision),
    }
}

pub fn plan(rollout: &Rollout, plan: &RolloutPlan) -> Vec<(Colour, String)> {
    let plain = |line: String| (Colour::Plain, line);
    let mut lines = vec![plain(format!("{}:", title(rollout)))];
    lines.extend(plan.groups.iter().flat_map(group));
    lines.extend(plan.groups.is_empty().then(|| plain("  no stack would be moved".into())));
    lines.extend(
        (plan.other_stacks > 0).then(|| plain(format!("  {} with other changes", stacks(plan.other_stacks)))),
    );
    if plan.set_aside_stacks > 0 {
        lines.push((
            Colour::Cyan,
            format!("  {} would be set aside at present:", stacks(plan.set_aside_stacks)),
        ));
        lines.extend(
            plan.set_aside.iter().map(|it| plain(format!("      {}", chain(&[&name(it), &it.message])))),
        );
    }
    lines.push(plain("Stages:".into()));
    lines.extend(indented(table(rollout.stages.iter().map(policy))).map(plain));
    lines
}

fn group(group: &ChangeGroup) -> Vec<(Colour, String)> {
    let more = if group.stacks as usize > group.examples.len() { ", ..." } else { "" };
    let (colour, what) = match &group.refusal {
        Some(_) => (Colour::Red, " refused"),
        None if group.changes.is_empty() => (Colour::Plain, " with nothing to change"),
        None => (Colour::Yellow, ""),
    };
    let heading = (colour, format!("  {}{what} ({}{more})", stacks(group.stacks), group.examples.join(", ")));
    let deletion = |path: &String| match group.unapproved.contains(path) {
        _ if path == "*" => "! deletes more than is listed here".into(),
        true => format!("! deletes {path}, so the roll-out halts here without --allow-destroy '{path}'"),
        false => format!("! deletes {path}"),
    };
    let refusal = group.refusal.iter().map(|refusal| (Colour::Plain, format!("because {}", refusal.message)));
    let details = refusal
        .chain(group.changes.iter().map(|it| (Colour::Plain, change(it))))
        .chain(group.deletions.iter().map(|path| (Colour::Red, deletion(path))))
        .chain(group.notices.iter().map(|notice| (Colour::Plain, format!("note: {notice}"))));
    [heading].into_iter().chain(details.map(|(colour, line)| (colour, format!("      {line}")))).collect()
}

/// A stage's name, its number of stacks, and its rules in words.
pub fn policy(stage: &RolloutStage) -> [String; 3] {
    let policy = stage.policy.clone().unwrap_or_default();
    if stage.counts.is_empty() {
        return [
            policy.name,
            stacks(0),
            "is skipped, with its soak and approval, since it selects none".into(),
        ];
    }
    let rules = [
        policy.approval.then(|| "after approval".into()),
        Some(match policy.max_concurrent {
            0 => "one first, then waves that double".into(),
            limit => format!("{limit} at once"),
        }),
        Some(match policy.max_failures {
            0 => "halts at the first failure".into(),
            limit => format!("{limit} may fail"),
        }),
        (!policy.soak.is_empty()).then(|| format!("soaks {}", policy.soak)),
    ];
    [
        policy.name,
        stacks(stage.counts.values().sum::<u32>()),
        Vec::from_iter(rules.into_iter().flatten()).join("; "),
    ]
}

/// The phase, what is awaited, and a row for each stage.
pub fn progress(rollout: &Rollout) -> Vec<String> {
    let heading = chain(&[&title(rollout), &rollout.phase]);
    let rows = table(rollout.stages.iter().map(stage));
    let message = (!rollout.message.is_empty()).then(|| rollout.message.clone());
    [heading].into_iter().chain(indented(rows.into_iter().chain(message))).collect()
}

fn stage(stage: &RolloutStage) -> [String; 4] {
    let (total, passed): (u32, u32) = (stage.counts.values().sum(), stage.count(State::Passed));
    let filled = (passed * BAR_WIDTH).checked_div(total).unwrap_or(0);
    let bar: String = (0..BAR_WIDTH).map(|cell| if cell < filled { '#' } else { '.' }).collect();
    let others = STATES[1..].iter().filter(|(state, _)| stage.count(*state) > 0);
    let others: Vec<String> =
        others.map(|(state, words)| format!("{} {words}", stage.count(*state))).collect();
    let name = stage.policy.as_ref().map(|policy| policy.name.clone()).unwrap_or_default();
    [name, format!("[{bar}]"), format!("{passed}/{total} passed"), others.join(", ")]
}

/// A row for each member that the roll-out lists.
pub fn members(rollout: &Rollout, now: Time) -> Vec<String> {
    let row = |member: &RolloutMember| {
        let since =
            member.time.map(|time| format!("for {}", brief(now.since(time.into())))).unwrap_or_default();
        [name(member), words(State::of(member)).into(), since, member.message.clone()]
    };
    indented(table(rollout.members.iter().map(row))).collect()
}

fn name(member: &RolloutMember) -> String {
    format!("{}/{}", member.namespace, member.name)
}
