//! Asks the bus for what pages show, within the console's scope and the login's rights.

use std::{sync::Arc, time::Duration};

use lazuli_api::{
    ALL_NAMESPACES, DEFAULT_NAMESPACE, ErrorCode, Graph, TEMPLATE_KIND, Time,
    v1::{DefinitionsRequest, Error, HistoryReply, Rollout, RolloutRequest, Stack, StackRequest, StackSpec},
};
use lazuli_bus::ClientError;
use lazuli_runtime::now;

use super::Console;

/// How long a page waits for an answer that it can do without.
pub const PATIENCE: Duration = Duration::from_millis(50);
pub const PAGE_TIMEOUT: Duration = Duration::from_secs(5);
/// The coordinator serves nobody else while it reads out a stack, so one of more items than this is not read for every page.
const LARGE_STACK: usize = 200;
const LARGE_MAX_AGE: Duration = Duration::from_mins(1);

/// A stack with its rendered spec, that spec's items, and its history.
pub struct Fetched {
    pub stack: Stack,
    pub spec: StackSpec,
    pub graph: Graph,
    pub history: HistoryReply,
    time: Time,
}

impl Console {
    pub fn check_scope(&self, namespace: &str) -> Result<(), ClientError> {
        let refusal = || {
            Error::new(ErrorCode::Forbidden, format!("this console shows the namespace {}", self.scope))
                .into()
        };
        let is_shown =
            namespace != ALL_NAMESPACES && [ALL_NAMESPACES, namespace].contains(&self.scope.as_str());
        is_shown.then_some(()).ok_or_else(refusal)
    }

    /// NATS tells what a login may do only by refusing it. A request without a name can change nothing.
    pub async fn may_change(&self, namespace: &str) -> bool {
        let (client, request) =
            (self.client.clone(), StackRequest { namespace: namespace.into(), ..Default::default() });
        let ask = async move {
            match client.control("reconcile", &request).await {
                Err(error) if error.is_denied() => Ok(false),
                Err(error) if !error.is(ErrorCode::Invalid) => Err(error),
                _ => Ok(true),
            }
        };
        matches!(
            self.rights.get(namespace, Duration::from_hours(1), PAGE_TIMEOUT / 2, ask).await,
            Some((Ok(true), _))
        )
    }

    /// Only an administrator, who may change any namespace, can ask about roll-outs.
    pub async fn rollouts(&self) -> Option<Vec<Rollout>> {
        if self.scope != ALL_NAMESPACES || !self.may_change(DEFAULT_NAMESPACE).await {
            return None;
        }
        let client = self.client.clone();
        let ask = async move {
            let request = DefinitionsRequest { kind: Some(TEMPLATE_KIND.into()), ..Default::default() };
            let mut all = Vec::new();
            for template in client
                .definitions(ALL_NAMESPACES, request)
                .await?
                .definitions
                .into_iter()
                .flat_map(|it| it.definition)
            {
                match client
                    .rollout("status", &RolloutRequest { template: template.name, ..Default::default() })
                    .await
                {
                    Err(error) if error.is(ErrorCode::NotFound) => {}
                    reply => all.extend(reply?.rollout),
                }
            }
            Ok(all)
        };
        let answer = self.rollouts.get("", Duration::from_secs(2), PATIENCE, ask).await;
        Some(answer.and_then(|(all, _)| all.ok()).unwrap_or_default())
    }

    /// A large stack that was Ready when it was last read, and has had no state event since.
    pub fn unchanged(&self, namespace: &str, name: &str) -> Option<Arc<Fetched>> {
        let told_at = {
            let rows = self.index.rows();
            rows.by_name.get(&(namespace.into(), name.into())).filter(|_| rows.trouble.is_none())?.time
        };
        let is_it = |it: &Arc<Fetched>| (it.stack.namespace(), it.stack.name()) == (namespace, name);
        let mut large = self.large.lock();
        large.retain(|it| now().since(it.time) < LARGE_MAX_AGE && !(is_it(it) && it.time <= told_at));
        large.iter().rfind(|it| is_it(it)).cloned()
    }

    pub async fn fetch(&self, namespace: &str, name: &str) -> Result<Arc<Fetched>, ClientError> {
        self.check_scope(namespace)?;
        let time = now();
        let (stack, history) =
            tokio::try_join!(self.client.get(namespace, name), self.client.history(namespace, name, None))?;
        let spec = match stack.template() {
            Some(_) => self.client.render_stored(namespace, name).await?.spec,
            None => stack.spec.clone(),
        };
        let spec = spec.unwrap_or_default();
        let graph = Graph::build(&spec).0;
        let fetched = Arc::new(Fetched { stack, spec, graph, history, time });
        if fetched.graph.items.len() > LARGE_STACK && fetched.stack.is_ready() {
            self.large.lock().push(fetched.clone());
        }
        Ok(fetched)
    }

    pub fn check_rollouts(&self) -> Result<(), ClientError> {
        let refusal = || {
            Error::new(ErrorCode::Forbidden, "a roll-out spans namespaces, and this console shows one").into()
        };
        (self.scope == ALL_NAMESPACES).then_some(()).ok_or_else(refusal)
    }
}
