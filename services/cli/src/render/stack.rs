//! Whole stacks: the table of `get`, and `describe`.

use lazuli_api::{
    Time, condition,
    v1::{Condition, Stack},
};

use super::{
    item,
    text::{age, chain, indented, table},
};

pub fn list(stacks: &[Stack], now: Time) -> Vec<String> {
    let row = |stack: &Stack| {
        let ready = if stack.is_ready() { "True" } else { "False" };
        [stack.name().into(), ready.into(), state(stack), ready_count(stack), stack_age(stack, now)]
    };
    table(
        [["NAME", "READY", "STATUS", "ITEMS", "AGE"].map(String::from)]
            .into_iter()
            .chain(stacks.iter().map(row)),
    )
}

pub fn describe(stack: &Stack, now: Time) -> Vec<String> {
    let (spec, status) = (stack.spec.clone().unwrap_or_default(), stack.status.clone().unwrap_or_default());
    let labels = stack.metadata.iter().flat_map(|metadata| &metadata.labels);
    let mut labels: Vec<_> = labels.map(|(key, value)| format!("{key}={value}")).collect();
    labels.sort();
    let facts = [
        ("Name:", stack.name().to_owned()),
        ("Namespace:", stack.namespace().to_owned()),
        ("Labels:", labels.join(", ")),
        ("UID:", stack.uid().to_owned()),
        ("Generation:", stack.generation().to_string()),
        ("Age:", stack_age(stack, now)),
        ("Subscription:", spec.subscription_id),
        ("Resource group:", spec.resource_group),
        ("Location:", spec.location),
        ("Status:", state(stack)),
    ];
    let facts = facts.into_iter().filter(|(_, value)| !value.is_empty());
    let sections = [
        table(facts.map(|(name, value)| [name.to_owned(), value])),
        section("Conditions:".into(), conditions(&status.conditions, now)),
        section(format!("Items ({} ready):", ready_count(stack)), items(stack, now)),
        item::left_in_azure(&status.left),
    ];
    sections.into_iter().filter(|lines| !lines.is_empty()).collect::<Vec<_>>().join(&String::new())
}

/// Every item with its outputs.
pub fn items(stack: &Stack, now: Time) -> Vec<String> {
    stack.resources().iter().flat_map(|resource| item::in_full(resource, now)).collect()
}

pub fn ready_count(stack: &Stack) -> String {
    let (ready, total) =
        stack.status.as_ref().map_or((0, 0), |status| (status.ready_items, status.total_items));
    format!("{ready}/{total}")
}

/// What only a person can clear.
pub fn obstacles(stack: &Stack) -> Vec<String> {
    let stall = stall(stack).map(|stall| chain(&["Stalled, still retrying", &stall.reason, &stall.message]));
    let pause = stack.is_paused().then(|| "Paused: spec.paused stops every write to Azure".to_owned());
    stall.into_iter().chain(pause).collect()
}

fn stall(stack: &Stack) -> Option<&Condition> {
    stack.condition(condition::STALLED).filter(|stalled| stalled.is_true())
}

fn state(stack: &Stack) -> String {
    let current =
        stack.condition(condition::READY).filter(|ready| ready.observed_generation == stack.generation());
    let main = match current {
        _ if stack.is_deleting() => "Deleting",
        Some(ready) if ready.is_true() => "Ready",
        Some(ready) => &ready.reason,
        None => "Pending",
    };
    let marks = [stall(stack).map(|_| "Stalled"), stack.is_paused().then_some("Paused")];
    [main]
        .into_iter()
        .chain(marks.into_iter().flatten().filter(|mark| *mark != main))
        .collect::<Vec<_>>()
        .join(",")
}

fn stack_age(stack: &Stack, now: Time) -> String {
    let created = stack.metadata.as_ref().and_then(|metadata| metadata.creation_timestamp);
    created.map(|time| age(time.seconds, now)).unwrap_or_default()
}

fn conditions(conditions: &[Condition], now: Time) -> Vec<String> {
    let rows = table(conditions.iter().map(|condition| {
        let since = condition.last_transition_time.map(|time| format!("for {}", age(time.seconds, now)));
        [
            condition.r#type.clone(),
            condition.status.clone(),
            condition.reason.clone(),
            since.unwrap_or_default(),
        ]
    }));
    let message =
        |condition: &Condition| (!condition.message.is_empty()).then(|| format!("    {}", condition.message));
    rows.into_iter()
        .zip(conditions)
        .flat_map(|(row, condition)| [Some(row), message(condition)])
        .flatten()
        .collect()
}

fn section(heading: String, body: Vec<String>) -> Vec<String> {
    [heading].into_iter().chain(indented(body)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{item, stack, true_condition};

    #[test]
    fn the_table_shows_a_stall_and_no_stale_ready() {
        let ready = stack(vec![item("a", "Ready", "")]);
        let mut edited = ready.clone();
        edited.metadata.as_mut().unwrap().generation = 2;
        let mut stalled = stack(vec![item("a", "Ready", ""), item("b", "Failed", "NotOwned")]);
        stalled.status.as_mut().unwrap().conditions.push(true_condition("Stalled", ""));
        assert_eq!(
            list(&[ready, edited, stalled], Time(0)),
            [
                "NAME  READY  STATUS            ITEMS  AGE",
                "shop  True   Ready             1/1",
                "shop  False  Pending           1/1",
                "shop  False  NotOwned,Stalled  1/2",
            ]
        );
    }
}
