//! The requests that set work going. Each gives the watches with which to wait for its end.

use lazuli_api::v1::Stack;
use lazuli_bus::{Client, ClientError};

use crate::{
    args::Delete,
    console,
    failure::{Failure, Outcome},
    render::title,
    wait::{Until, Watch},
};

/// With [`Until::Reconciled`], a stack that the apply leaves unchanged is checked against Azure.
pub async fn apply(
    client: &Client,
    stacks: Vec<Stack>,
    allow_destroy: &[String],
    until: Until,
) -> Outcome<Vec<Watch>> {
    let targets: Vec<_> = stacks.iter().map(|stack| (stack.namespace(), stack.name())).collect();
    for_each(client, &targets, async |index| {
        let reply = client.apply(stacks[index].clone(), allow_destroy.to_vec()).await?;
        let stack = reply.stack.unwrap_or_default();
        let until = if reply.changed { Until::Ready } else { until };
        if until == Until::Reconciled {
            client.reconcile(stack.namespace(), stack.name()).await?;
        }
        let news = format!(
            "{}, generation {}",
            if reply.changed { "applied" } else { "unchanged" },
            stack.generation()
        );
        Ok(Started { stack, until, news })
    })
    .await
}

/// `targets` are namespaces and names.
pub async fn delete(client: &Client, targets: &[(&str, &str)], args: &Delete) -> Outcome<Vec<Watch>> {
    for_each(client, targets, async |index| {
        let (namespace, name) = targets[index];
        let (reply, news) = match (args.orphan, args.abandon) {
            (true, _) => (client.orphan(namespace, name).await?, "is being orphaned"),
            (_, true) => (client.abandon(namespace, name).await?, "is being abandoned"),
            _ => (client.delete(namespace, name).await?, "is being deleted"),
        };
        let stack = reply.stack.unwrap_or_default();
        let is_held = stack.is_paused() && !args.abandon;
        let caveat = if is_held { ", but it is paused: nothing happens until `lazuli resume`" } else { "" };
        Ok(Started { stack, until: Until::Deleted, news: format!("{news}{caveat}") })
    })
    .await
}

pub async fn reconcile(client: &Client, namespace: &str, name: &str) -> Outcome<Vec<Watch>> {
    for_each(client, &[(namespace, name)], async |_| {
        let stack = client.reconcile(namespace, name).await?.stack.unwrap_or_default();
        Ok(Started { stack, until: Until::Reconciled, news: "is being checked against Azure".to_owned() })
    })
    .await
}

pub async fn set_paused(client: &Client, namespace: &str, name: &str, paused: bool) -> Outcome {
    let news = match (client.set_paused(namespace, name, paused).await?.changed, paused) {
        (true, true) => "paused; operations that Azure has begun run to their end",
        (true, false) => "resumed",
        (false, true) => "is already paused",
        (false, false) => "is not paused",
    };
    Ok(console::say([format!("{} {news}", title(namespace, name))])?)
}

struct Started {
    stack: Stack,
    until: Until,
    news: String,
}

/// Stacks are independent, so one refusal does not hold back the rest. Losing the coordinator does.
async fn for_each(
    client: &Client,
    targets: &[(&str, &str)],
    request: impl AsyncFn(usize) -> Result<Started, ClientError>,
) -> Outcome<Vec<Watch>> {
    let (mut watches, mut failures) = (Vec::new(), Vec::new());
    for (index, (namespace, name)) in targets.iter().enumerate() {
        let title = title(namespace, name);
        let starting = async { Ok((client.watch(namespace, name).await?, request(index).await?)) };
        match starting.await {
            Ok((events, Started { stack, until, news })) => {
                console::say([format!("{title} {news}")])?;
                watches.push(Watch::new(events, stack, until));
            }
            Err(ClientError::Refused(refusal)) => {
                failures.push(Failure::refused(&format!("{title}: "), &refusal))
            }
            Err(error) => {
                failures.push(error.into());
                break;
            }
        }
    }
    Failure::unless_any(failures).map(|()| watches)
}
