//! A series of requests about several stacks. A refusal does not stop the rest, but losing the coordinator does.

use lazuli_api::v1::{Error, Stack};
use lazuli_bus::{Client, ClientError};

use crate::{
    args::{Filter, Global, StackName, Target},
    console,
    failure::{Failure, Outcome},
    wait::{Until, Watch},
};

/// What a request has set going.
pub struct Started {
    pub stack: Stack,
    pub until: Until,
    /// The end of a sentence about the stack.
    pub news: String,
}

#[derive(Default)]
pub struct Batch {
    pub watches: Vec<Watch>,
    pub refusals: Vec<(Target, Error)>,
}

/// The stacks that are named, or else those that pass the filter, of which there must be some.
pub async fn choose(
    client: &Client,
    global: &Global,
    names: &[StackName],
    filter: &Filter,
) -> Outcome<Vec<Target>> {
    if !names.is_empty() {
        let mut seen = std::collections::HashSet::new();
        return Ok(names
            .iter()
            .map(|name| name.target(global))
            .filter(|it| seen.insert(it.clone()))
            .collect());
    }
    let stacks = client.list_matching(filter.namespace(global), filter.request()).await?;
    if stacks.is_empty() {
        return Err(Failure { is_not_found: true, ..Failure::new(filter.none_found(global)) });
    }
    Ok(stacks.iter().map(Target::of).collect())
}

impl Batch {
    pub async fn start(
        &mut self,
        client: &Client,
        target: &Target,
        request: impl Future<Output = Result<Started, ClientError>>,
    ) -> Outcome {
        let starting = async { Ok((client.watch(&target.namespace, &target.name).await?, request.await?)) };
        match starting.await {
            Ok((events, Started { stack, until, news })) => {
                console::say((!news.is_empty()).then(|| format!("{} {news}", target.title())))?;
                self.watches.push(Watch::new(events, stack, until));
            }
            Err(ClientError::Refused(refusal)) => self.refusals.push((target.clone(), refusal)),
            Err(error) => return Failure::unless_any(self.failures().chain([error.into()]).collect()),
        }
        Ok(())
    }

    fn failures(&self) -> impl Iterator<Item = Failure> {
        self.refusals.iter().map(|(target, refusal)| Failure::of_stack(&target.title(), refusal))
    }

    pub fn finish(self) -> Outcome<Vec<Watch>> {
        Failure::unless_any(self.failures().collect()).map(|()| self.watches)
    }
}
