//! Changes that Azure could make only by replacing a resource, which Lazuli never does unasked.

use lazuli_api::{
    ErrorCode, Graph, Item, Reason,
    v1::{Error, OperationOutcome, Problem, Stack, Standing, Verb, inputs::Spec},
};

use super::Tracked;

/// Whether Azure has rejected the declared values, or has others, as on an adopted resource.
fn is_correctable(standing: &Standing) -> bool {
    let was_rejected = |last: &OperationOutcome| last.verb() == Verb::Create && last.failure.is_some();
    standing.reason == Reason::Mismatch.to_string()
        || standing.last_operation.as_ref().is_some_and(was_rejected)
}

pub(super) fn check(current: &Tracked, stack: &Stack, graph: &Graph) -> Result<(), Error> {
    let mut problems = Vec::new();
    if let (Some(old), Some(new)) = (&current.stack().spec, &stack.spec)
        && current.graph.items.iter().any(|item| current.may_exist(item))
    {
        let places = [
            ("spec.subscriptionId", &old.subscription_id, &new.subscription_id),
            ("spec.resourceGroup", &old.resource_group, &new.resource_group),
            ("spec.location", &old.location, &new.location),
        ];
        let advice = "resources may already exist there, so make a new stack";
        problems.extend(
            places.into_iter().filter_map(|(field, old, new)| change(field.into(), old, new, advice)),
        );
    }
    for new in &graph.items {
        let old =
            current.graph.get(new.id.key()).filter(|old| old.spec != new.spec && current.may_exist(old));
        if let Some(old) = old.filter(|_| !current.answer(new.id.key()).is_some_and(is_correctable)) {
            problems.extend(item_changes(old, new));
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::listing(ErrorCode::Immutable, problems)) }
}

fn change(field: String, old: &str, new: &str, advice: &str) -> Option<Problem> {
    let is_changed = old.to_lowercase() != new.to_lowercase();
    is_changed.then(|| Problem::new(field, format!("cannot change from {old:?} to {new:?}; {advice}")))
}

fn item_changes(old: &Item, new: &Item) -> Vec<Problem> {
    let Some((before, after)) = old.spec.as_ref().zip(new.spec.as_ref()) else { return Vec::new() };
    let advice = format!("Azure would have to replace the {}, so add one with another name", new.kind.noun());
    let is_ignored = |name: &str| {
        new.rules.ignore.iter().any(|ignored| format!("{name}.").starts_with(&format!("{ignored}.")))
    };
    // What an adopted resource has in a field that was never declared is anybody's guess.
    let is_our_making = old.rules.create && !old.rules.adopt;
    let pairs = before
        .fixed_fields()
        .into_iter()
        .zip(after.fixed_fields())
        .filter(|(field, _)| !is_ignored(&field.name));
    let mut problems: Vec<Problem> = pairs
        .filter_map(|(before, after)| {
            let was = before.declared.as_deref().or(before.unset.filter(|_| is_our_making))?;
            change(format!("{}.{}", new.field, after.name), was, &after.declared?, &advice)
        })
        .collect();
    if let (Spec::ManagedCluster(before), Spec::ManagedCluster(after)) = (before, after)
        && (before.oidc_issuer, after.oidc_issuer) == (Some(true), Some(false))
    {
        problems.push(Problem::new(format!("{}.oidcIssuer", new.field), "Azure cannot turn it off again"));
    }
    problems
}
