//! Changes that Azure could make only by replacing a resource, which Lazuli never does unasked.

use lazuli_api::{
    ErrorCode, Graph, Item, Reason,
    v1::{Error, OperationOutcome, Problem, Stack, Standing, Verb, inputs::Spec},
};

use super::Tracked;

/// An item's fields that Azure cannot change. An empty value is one that is not declared.
fn fixed_fields(item: &Item) -> Vec<(&'static str, String)> {
    match &item.spec {
        Some(Spec::Link(link)) => vec![("virtualNetwork", link.virtual_network.clone())],
        Some(Spec::AgentPool(pool)) => {
            vec![("vmSize", pool.vm_size.clone()), ("subnet", pool.subnet.clone())]
        }
        _ => Vec::new(),
    }
}

/// Whether Azure has rejected the declared values, or has others, as on an adopted resource.
fn is_correctable(standing: &Standing) -> bool {
    let was_rejected = |last: &OperationOutcome| last.verb() == Verb::Create && last.failure.is_some();
    standing.reason == Reason::Mismatch.to_string()
        || standing.last_operation.as_ref().is_some_and(was_rejected)
}

pub(super) fn check(current: &Tracked, stack: &Stack, graph: &Graph) -> Result<(), Error> {
    let mut problems = Vec::new();
    let mut compare = |field: String, old: &str, new: &str, advice: &str| {
        if !old.is_empty() && !new.is_empty() && old.to_lowercase() != new.to_lowercase() {
            problems.push(Problem::new(field, format!("cannot change from {old:?} to {new:?}; {advice}")));
        }
    };

    if let (Some(old), Some(new)) = (&current.stack().spec, &stack.spec)
        && current.graph.items.iter().any(|item| current.may_exist(item))
    {
        let advice = "resources may already exist there, so make a new stack";
        compare("spec.subscriptionId".into(), &old.subscription_id, &new.subscription_id, advice);
        compare("spec.resourceGroup".into(), &old.resource_group, &new.resource_group, advice);
        compare("spec.location".into(), &old.location, &new.location, advice);
    }

    for new in &graph.items {
        let Some(old) = current.graph.get(new.id.key()).filter(|old| current.may_exist(old)) else {
            continue;
        };
        if current.answer(new.id.key()).is_some_and(is_correctable) {
            continue;
        }
        let advice =
            format!("Azure would have to replace the {}, so add one with another name", new.kind.noun());
        for ((name, before), (_, after)) in fixed_fields(old).into_iter().zip(fixed_fields(new)) {
            if !new.rules.ignore.iter().any(|ignored| ignored == name) {
                compare(format!("{}.{name}", new.field), &before, &after, &advice);
            }
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Error::listing(ErrorCode::Immutable, problems)) }
}
