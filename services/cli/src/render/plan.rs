//! What an apply would do.

use lazuli_api::{
    action,
    v1::{PlanReply, PlannedField, PlannedItem},
};

use super::text::{Colour, chain};

/// Each action's sign, colour and words in the summary.
const ACTIONS: [(&str, char, Colour, &str); 8] = [
    (action::CREATE, '+', Colour::Green, "to create"),
    (action::UPDATE, '~', Colour::Yellow, "to update"),
    (action::ADOPT, '<', Colour::Cyan, "to adopt"),
    (action::DELETE, '-', Colour::Red, "to delete"),
    (action::RELEASE, '>', Colour::Cyan, "to leave in Azure"),
    (action::REFUSE, '!', Colour::Red, "refused"),
    (action::WAIT, '?', Colour::Plain, "waiting"),
    (action::ERROR, '!', Colour::Red, "unreadable"),
];

pub fn plan(title: &str, plan: &PlanReply) -> Vec<(Colour, String)> {
    if plan.items.is_empty() {
        return vec![(Colour::Plain, format!("{title}: no changes; Azure is as declared"))];
    }
    let heading = format!("{title}{}:", if plan.creates_stack { " (new)" } else { "" });
    let counts = ACTIONS
        .map(|(action, .., words)| (plan.items.iter().filter(|item| item.action == action).count(), words));
    let counts =
        counts.into_iter().chain([(plan.unchanged as usize, "unchanged")]).filter(|(count, _)| *count > 0);
    let summary = counts.map(|(count, words)| format!("{count} {words}")).collect::<Vec<_>>().join(", ");
    let items = plan.items.iter().flat_map(item);
    [(Colour::Plain, heading)]
        .into_iter()
        .chain(items)
        .chain([(Colour::Plain, format!("Plan: {summary}."))])
        .collect()
}

fn item(item: &PlannedItem) -> Vec<(Colour, String)> {
    let known = ACTIONS.iter().find(|(action, ..)| *action == item.action);
    let (sign, colour) = known.map_or(('?', Colour::Plain), |(_, sign, colour, _)| (*sign, *colour));
    let drift = if item.drift { " (changed outside Lazuli)" } else { "" };
    let heading = format!("  {sign} {:<7} {}{drift}", item.action.to_lowercase(), item.path);
    let cause = Some(chain(&[&item.reason, &item.message])).filter(|cause| !cause.is_empty());
    // A refusal's message has the fields that matter.
    let fields = item
        .fields
        .iter()
        .filter(|_| item.action != action::REFUSE)
        .map(|it| field(it, item.action == action::CREATE));
    let details = cause.into_iter().chain(fields).map(|line| (Colour::Plain, format!("      {line}")));
    [(colour, heading)].into_iter().chain(details).collect()
}

fn field(field: &PlannedField, is_new: bool) -> String {
    let shown = |json: &'_ str| if json == "null" { "(none)".to_owned() } else { json.to_owned() };
    let new = if field.unknown { "(known after apply)".to_owned() } else { shown(&field.new) };
    if is_new {
        format!("{}: {new}", field.field)
    } else {
        format!("{}: {} -> {new}", field.field, shown(&field.old))
    }
}
