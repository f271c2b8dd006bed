//! Follows one stack. Events only wake it; `get` says how things stand.

use std::time::Duration;

use futures::{StreamExt, stream::BoxStream};
use lazuli_api::{
    ErrorCode,
    v1::{LeftResource, Stack, StateEvent},
};
use lazuli_bus::{Client, ClientError};
use tokio::time::timeout;
use tracing::Instrument;

use super::{
    goal::{Goal, Until, Verdict},
    view::View,
};
use crate::failure::Outcome;

/// A coordinator that dies holding a request never answers it. Doubled on each miss, in case it is
/// only slow.
const FIRST_PATIENCE: Duration = Duration::from_secs(3);
/// The last event may trail the `NotFound`.
const LAST_EVENT_GRACE: Duration = Duration::from_secs(3);
const NO_ANSWER: &str = "The coordinator does not answer; still trying";

pub struct Watch {
    pub view: View,
    events: BoxStream<'static, StateEvent>,
    /// From the stack's last event.
    left: Option<Vec<LeftResource>>,
    patience: Duration,
}

impl Watch {
    /// Subscribe to `events` before making the request that gives `stack`, or the last one can be missed.
    pub fn new(events: BoxStream<'static, StateEvent>, stack: Stack, until: Until) -> Self {
        let view = View { goal: Goal::new(&stack, until), stack, trouble: None };
        Self { view, events, left: None, patience: FIRST_PATIENCE }
    }

    /// Asks the coordinator. One that is away is a reason to wait, not a failure.
    pub(super) async fn look(&mut self, client: &Client) -> Outcome<Verdict> {
        let View { goal, stack, trouble } = &mut self.view;
        if self.left.is_some() {
            return Ok(goal.judge(None));
        }
        // Set first, so that it stands if the wait's deadline cuts this look short.
        *trouble = Some(NO_ANSWER.to_owned());
        // In the command's own trace, these looks would drown the work.
        let span = lazuli_runtime::trace::background(tracing::info_span!(parent: None, "look"));
        let found =
            match timeout(self.patience, client.get(&goal.namespace, &goal.name).instrument(span)).await {
                Ok(Ok(found)) => Some(found),
                Ok(Err(error)) if error.is(ErrorCode::NotFound) => None,
                Ok(Err(error)) if is_passing(&error) => return Ok(Verdict::Waiting),
                Ok(Err(error)) => return Err(error.into()),
                Err(_) => {
                    self.patience = self.patience.saturating_mul(2);
                    return Ok(Verdict::Waiting);
                }
            };
        *trouble = None;
        let verdict = goal.judge(found.as_ref());
        if let Some(found) = found.filter(|found| found.uid() == goal.uid) {
            *stack = found;
        }
        Ok(verdict)
    }

    /// Safe to cancel.
    pub(super) async fn next_event(&mut self) {
        let Some(event) = self.events.next().await else { return std::future::pending().await };
        if event.deleted && event.stack.is_some_and(|stack| stack.uid() == self.view.goal.uid) {
            self.left = Some(event.left);
        }
    }

    /// What a finished deletion left in Azure; `None` if its event never comes.
    pub(super) async fn left(&mut self) -> Option<Vec<LeftResource>> {
        let arrival = async {
            while self.left.is_none() {
                self.next_event().await;
            }
        };
        timeout(LAST_EVENT_GRACE, arrival).await.ok().and(self.left.clone())
    }
}

fn is_passing(error: &ClientError) -> bool {
    match error {
        ClientError::NoCoordinator => true,
        ClientError::Bus(error) => !error.is_denial(),
        _ => error.is(ErrorCode::Unavailable),
    }
}
