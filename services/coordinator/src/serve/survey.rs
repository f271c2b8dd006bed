//! Lists our networks in Azure before the first range of a lease is used, since the store may be an old copy or a new
//! one. A range that the store does not know is then kept for its network, and a new network that has it gets another.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use futures::{StreamExt, stream};
use lazuli_api::{
    ArmId, DEFAULT_IDENTITY, ItemKey, Service,
    v1::{Answer, Identities, Question, RetiredRange, question::About},
};
use lazuli_fleet::Library;
use lazuli_store::Bus;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use super::{
    Coordinator,
    forward::{SHORT, accepted, try_ask},
    stack_state::ANY_GROUP,
    unless_refused,
};
use crate::decide::{
    StackName,
    ranges::{self, Withheld},
};

const CONCURRENT_LISTS: usize = 128;
/// How long a question is repeated in one round. A subscription that keeps failing must not hold up all the others.
const PATIENCE: Duration = Duration::from_secs(10);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// An identity's name, and a subscription's id in lower case.
type Access = (String, String);
/// Each access with a namespace that has a right to it.
type Accesses = BTreeMap<Access, String>;

/// A namespace that has a right to an access, and the outcome of its last list.
type Listed = (String, Option<Result<(), String>>);

fn access(identity: &str, subscription: &str) -> Access {
    (if identity.is_empty() { DEFAULT_IDENTITY } else { identity }.into(), subscription.to_ascii_lowercase())
}

#[derive(Default)]
pub(super) struct Survey {
    /// Each access that has been asked about.
    lists: BTreeMap<Access, Listed>,
    /// Whether a round that covers every subscription which can be found has ended, and Azure has answered in it.
    is_broad: bool,
    /// Whether the last such round has learned the subscriptions of every identity.
    knows_subscriptions: bool,
    waiting: BTreeMap<Access, BTreeSet<StackName>>,
    running: JoinSet<Findings>,
}

pub(super) struct Findings {
    /// Whether the round has learned the subscriptions of every identity. It is `None` if it has not tried.
    knows_subscriptions: Option<bool>,
    lists: Vec<(Access, String, Result<Answer, String>)>,
}

impl Survey {
    /// Waits for a round to end, or returns `None` if none is running. It is safe to cancel.
    pub async fn next_findings(&mut self) -> Option<Findings> {
        self.running.join_next().await?.ok()
    }

    /// Why a network may not be created with this access yet, if that is so.
    fn obstacle(&self, access: &Access) -> Option<Withheld> {
        match self.lists.get(access).and_then(|(_, outcome)| outcome.as_ref()) {
            Some(Ok(())) if self.is_broad => None,
            Some(Err(cause)) => Some(Withheld::Unlisted(cause.clone())),
            _ => Some(Withheld::Unchecked),
        }
    }
}

impl Coordinator {
    /// Decides whether a stack's new networks may be created, and gives new ranges to those that need them.
    pub(super) async fn check_new_ranges(&mut self, name: &StackName) -> anyhow::Result<()> {
        let (addresses, mut withheld, mut unlisted) =
            (&self.stacks.library.addresses, HashMap::new(), BTreeSet::new());
        let Some(stack) =
            self.stacks.get(name).filter(|_| addresses.has_supply()).map(|entry| entry.tracked.read())
        else {
            self.stacks.withhold(name, withheld);
            return Ok(());
        };
        for item in ranges::unproven(&stack, addresses) {
            let (key, access) = (item.id.key(), access(&item.rules.identity, item.id.subscription()));
            if let Some(obstacle) = self.survey.obstacle(&access) {
                withheld.insert(key, obstacle);
                unlisted.insert(access);
            } else if let Some(range) = addresses.kept_for_another(key, item.address_ranges()) {
                withheld.insert(
                    key,
                    Withheld::Taken(format!(
                        "another network has part of {range} in Azure; state another range"
                    )),
                );
            }
        }
        let yielding: Vec<ItemKey> =
            ranges::yielding(&stack, addresses).filter(|key| !withheld.contains_key(key)).collect();
        if !yielding.is_empty() {
            let refusal = match ranges::reallocated(&stack, &yielding, addresses) {
                Err(refusal) => {
                    Some(refusal.problems.first().map_or(refusal.message.clone(), |it| it.message.clone()))
                }
                Ok(record) => {
                    tracing::warn!(
                        "{name} gets new address ranges, since other networks have those that it was given"
                    );
                    unless_refused(self.stacks.store(name, record).await)?
                        .is_none()
                        .then(|| "NATS has no room".into())
                }
            };
            let why = refusal.map(|cause| {
                Withheld::Taken(format!(
                    "another network has its range, and it cannot get a new one: {cause}"
                ))
            });
            withheld.extend(yielding.into_iter().filter_map(|key| Some((key, why.clone()?))));
        }
        if withheld.values().any(|why| matches!(why, Withheld::Taken(_))) {
            self.stacks.unsettled.postpone(name.clone());
        }
        self.stacks.withhold(name, withheld);
        for access in unlisted {
            self.survey.waiting.entry(access.clone()).or_default().insert(name.clone());
            if !self.survey.lists.contains_key(&access) {
                self.start_round([(access, name.namespace.clone())].into(), self.survey.lists.is_empty());
            }
        }
        Ok(())
    }

    /// Asks again for what has failed.
    pub(super) fn retry_survey(&mut self) {
        let Survey { lists, is_broad, knows_subscriptions, running, .. } = &self.survey;
        let failed = lists.iter().filter(|(_, (_, outcome))| matches!(outcome, Some(Err(_))));
        let failed: Accesses =
            failed.map(|(access, (namespace, _))| (access.clone(), namespace.clone())).collect();
        let must_be_broad = !(lists.is_empty() || *is_broad && *knows_subscriptions);
        if running.is_empty() && (must_be_broad || !failed.is_empty()) {
            self.start_round(failed, must_be_broad);
        }
    }

    fn start_round(&mut self, mut accesses: Accesses, is_broad: bool) {
        let addresses = &self.stacks.library.addresses;
        for (name, entry) in
            self.stacks.all().iter().filter(|(name, _)| is_broad && addresses.is_open_to(&name.namespace))
        {
            let used = entry
                .notes
                .accesses
                .iter()
                .map(|((identity, subscription), _)| access(identity, subscription));
            accesses.extend(used.map(|access| (access, name.namespace.clone())));
        }
        let is_listed = |(_, (_, outcome)): &(&Access, &Listed)| outcome == &Some(Ok(()));
        let listed: BTreeSet<Access> = self
            .survey
            .lists
            .iter()
            .filter(|it| is_broad && is_listed(it))
            .map(|(it, _)| it.clone())
            .collect();
        for (access, namespace) in &accesses {
            self.survey.lists.entry(access.clone()).or_insert_with(|| (namespace.clone(), None));
        }
        let (bus, identities, installation) =
            (self.bus.clone(), self.identities.current(), self.installation.clone());
        self.survey.running.spawn(async move {
            let knows_subscriptions =
                if is_broad { Some(add_subscriptions(&bus, &identities, &mut accesses).await) } else { None };
            accesses.retain(|access, _| !listed.contains(access));
            Findings { knows_subscriptions, lists: list_networks(&bus, accesses, &installation).await }
        });
    }

    pub(super) async fn take_networks(&mut self, findings: Findings) -> anyhow::Result<()> {
        for (access, namespace, answer) in findings.lists {
            let outcome = match answer {
                Ok(answer) => self.keep_ranges(answer.networks).await?,
                Err(cause) => Err(cause),
            };
            if let Err(cause) = &outcome {
                tracing::warn!(
                    "cannot check the ranges in the subscription {} as {}: {cause}",
                    access.1,
                    access.0
                );
            }
            self.survey.lists.insert(access, (namespace, Some(outcome)));
        }
        let survey = &mut self.survey;
        if let Some(knows_subscriptions) = findings.knows_subscriptions {
            survey.knows_subscriptions = knows_subscriptions;
            survey.is_broad |= survey.lists.values().any(|(_, outcome)| outcome == &Some(Ok(())));
        }
        let answered =
            survey.waiting.keys().filter(|access| survey.obstacle(access) != Some(Withheld::Unchecked));
        let answered: Vec<Access> = answered.cloned().collect();
        self.stacks
            .unsettled
            .extend(answered.iter().filter_map(|access| survey.waiting.remove(access)).flatten());
        Ok(())
    }

    /// Stores the ranges that the store has not known. The inner error says why they could not be stored.
    async fn keep_ranges(&mut self, networks: Vec<RetiredRange>) -> anyhow::Result<Result<(), String>> {
        for network in networks {
            let Some(kept) = self.stacks.library.addresses.sighting(network, lazuli_runtime::now()) else {
                continue;
            };
            tracing::warn!("keeping {} for {}, which has it in Azure", kept.ranges.join(", "), kept.network);
            if unless_refused(self.write_definitions(Library::retire(kept).ok()).await)?.is_none() {
                return Ok(Err("NATS has no room".into()));
            }
        }
        Ok(Ok(()))
    }

    /// Starts over, since the networks that were passed over may lie in a supply that has changed.
    pub(super) fn survey_again(&mut self) {
        self.survey = Survey::default();
        self.stacks.unsettled.extend(self.stacks.claims().withheld.keys().cloned().collect::<Vec<_>>());
    }
}

/// Adds the subscriptions in which each identity may have made networks, and returns whether all could be learned.
async fn add_subscriptions(bus: &Bus, identities: &Identities, accesses: &mut Accesses) -> bool {
    let mut asking = Vec::new();
    for identity in &identities.identities {
        let Some(namespace) = identity.namespaces.first() else { continue };
        asking.push(async move {
            if identity.subscriptions.iter().all(|it| it != "*") {
                return (identity, namespace, Ok(identity.subscriptions.clone()));
            }
            let about = Some(About::Subscriptions(true));
            let question = Question {
                namespace: namespace.clone(),
                identity: identity.name.clone(),
                id: String::new(),
                about,
            };
            (identity, namespace, ask(bus, &question).await.map(|answer| answer.subscriptions))
        });
    }
    let mut knows_all = true;
    for (identity, namespace, found) in
        stream::iter(asking).buffer_unordered(CONCURRENT_LISTS).collect::<Vec<_>>().await
    {
        knows_all &= found.is_ok();
        let found = found.inspect_err(|cause| {
            tracing::warn!("cannot list the subscriptions of {}: {cause}", identity.name)
        });
        accesses.extend(
            found
                .iter()
                .flatten()
                .map(|subscription| (access(&identity.name, subscription), namespace.clone())),
        );
    }
    knows_all
}

async fn list_networks(
    bus: &Bus,
    accesses: Accesses,
    installation: &str,
) -> Vec<(Access, String, Result<Answer, String>)> {
    let mut asking = Vec::new();
    for (access, namespace) in accesses {
        let (id, about) =
            (ArmId::group(&access.1, ANY_GROUP).to_string(), Some(About::Networks(installation.into())));
        let question = Question { namespace: namespace.clone(), identity: access.0.clone(), id, about };
        asking.push(async move { (access, namespace, ask(bus, &question).await) });
    }
    stream::iter(asking).buffer_unordered(CONCURRENT_LISTS).collect().await
}

/// Repeats a question until it is answered, or has failed for too long. The time without a service does not count.
async fn ask(bus: &Bus, question: &Question) -> Result<Answer, String> {
    let mut deadline = Instant::now() + PATIENCE;
    loop {
        match try_ask(bus, Service::REQUIRED, question, SHORT)
            .await
            .transpose()
            .map(|it| it.and_then(accepted))
        {
            Some(Ok(answer)) => return Ok(answer),
            Some(Err(error)) if Instant::now() >= deadline => return Err(error.message),
            Some(Err(_)) => {}
            None => deadline = Instant::now() + PATIENCE,
        }
        sleep(RETRY_AFTER).await;
    }
}
