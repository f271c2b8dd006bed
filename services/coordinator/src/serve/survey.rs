//! Lists our networks in Azure before the first range of a lease is used, since the store may be an old copy or a new
//! one. A range that the store does not know is then kept for its network, and a new network that has it gets another.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use lazuli_api::{
    ArmId, DEFAULT_IDENTITY, IdentityUse, Service,
    v1::{Answer, Identities, Question, RetiredRange, question::About},
};
use lazuli_fleet::Library;
use lazuli_store::Bus;
use tokio::{task::JoinSet, time::sleep};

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

const CONCURRENT_LISTS: usize = 32;
/// A subscription that keeps failing must not hold up the networks of all others for ever.
const MAX_TRIES: u32 = 5;
const RETRY_AFTER: Duration = Duration::from_secs(3);

/// An identity's name, and a subscription's id in lower case.
type Access = (String, String);
/// Each access with a namespace that has a right to it.
type Accesses = BTreeMap<Access, String>;

fn access(identity: &str, subscription: &str) -> Access {
    (if identity.is_empty() { DEFAULT_IDENTITY } else { identity }.into(), subscription.to_ascii_lowercase())
}

#[derive(Default)]
pub(super) struct Survey {
    /// Whether each access that has been asked about has had its answer.
    is_listed: BTreeMap<Access, bool>,
    /// Whether the first round, which covers every subscription that can be found, has ended. It is `None` before that
    /// has begun.
    is_first_round_over: Option<bool>,
    waiting: BTreeMap<Access, BTreeSet<StackName>>,
    running: JoinSet<Findings>,
    /// Whether Azure has answered anything. Until then, a failure is not one subscription's.
    is_azure_up: Arc<AtomicBool>,
}

pub(super) struct Findings {
    is_first_round: bool,
    accesses: Vec<Access>,
    networks: Vec<RetiredRange>,
}

impl Survey {
    /// Waits for a round to end, or returns `None` if none is running. It is safe to cancel.
    pub async fn next_findings(&mut self) -> Option<Findings> {
        self.running.join_next().await?.ok()
    }

    fn covers(&self, access: &Access) -> bool {
        self.is_first_round_over == Some(true) && self.is_listed.get(access) == Some(&true)
    }
}

impl Coordinator {
    /// Decides whether a stack's new networks may be created, and gives new ranges to those that need them.
    pub(super) async fn check_new_ranges(&mut self, name: &StackName) -> anyhow::Result<()> {
        let has_supply = self.stacks.library.addresses.has_supply();
        let Some(stack) = self.stacks.get(name).filter(|_| has_supply).map(|entry| entry.tracked.read())
        else {
            self.stacks.withhold(name, None);
            return Ok(());
        };
        let needed =
            ranges::unproven(&stack).map(|item| access(&item.rules.identity, item.id.subscription()));
        let unlisted: BTreeSet<Access> = needed.filter(|access| !self.survey.covers(access)).collect();
        let reallocated =
            unlisted.is_empty().then(|| ranges::reallocated(&stack, &self.stacks.library.addresses));
        let withheld = match reallocated {
            None => Some(Withheld::Unchecked),
            Some(None) => None,
            Some(Some(Err(refusal))) => Some(Withheld::Taken(
                refusal.problems.first().map_or(refusal.message.clone(), |it| it.message.clone()),
            )),
            Some(Some(Ok(record))) => {
                tracing::warn!(
                    "{name} gets new address ranges, since other networks have those that it was given"
                );
                let stored = unless_refused(self.stacks.store(name, record).await)?;
                stored.is_none().then(|| Withheld::Taken("NATS has no room".into()))
            }
        };
        if matches!(withheld, Some(Withheld::Taken(_))) {
            self.stacks.unsettled.postpone(name.clone());
        }
        self.stacks.withhold(name, withheld);
        for access in unlisted {
            self.survey.waiting.entry(access.clone()).or_default().insert(name.clone());
            self.start_round(access, &name.namespace);
        }
        Ok(())
    }

    fn start_round(&mut self, wanted: Access, namespace: &str) {
        if self.survey.is_listed.contains_key(&wanted) {
            return;
        }
        let mut accesses = Accesses::from([(wanted, namespace.to_owned())]);
        let is_first_round = self.survey.is_first_round_over.is_none();
        if is_first_round {
            self.survey.is_first_round_over = Some(false);
            for (name, entry) in self.stacks.all() {
                let used = entry
                    .notes
                    .accesses
                    .iter()
                    .map(|((identity, subscription), _)| access(identity, subscription));
                accesses.extend(used.map(|access| (access, name.namespace.clone())));
            }
        }
        self.survey.is_listed.extend(accesses.keys().map(|access| (access.clone(), false)));
        let asker = Asker { bus: self.bus.clone(), is_azure_up: self.survey.is_azure_up.clone() };
        let (identities, installation) = (self.identities.current(), self.installation.clone());
        self.survey.running.spawn(async move {
            if is_first_round {
                accesses.extend(asker.accesses(&identities).await);
            }
            let networks = asker.networks(&accesses, &installation).await;
            Findings { is_first_round, accesses: accesses.into_keys().collect(), networks }
        });
    }

    pub(super) async fn take_networks(&mut self, findings: Findings) -> anyhow::Result<()> {
        for network in findings.networks {
            let Some(kept) = self.stacks.library.addresses.sighting(network, lazuli_runtime::now()) else {
                continue;
            };
            tracing::warn!("keeping {} for {}, which has it in Azure", kept.ranges.join(", "), kept.network);
            if unless_refused(self.write_definitions(Library::retire(kept).ok()).await)?.is_none() {
                let waiting = std::mem::take(&mut self.survey).waiting.into_values().flatten();
                waiting.for_each(|name| self.stacks.unsettled.postpone(name));
                return Ok(());
            }
        }
        let survey = &mut self.survey;
        survey.is_first_round_over =
            survey.is_first_round_over.map(|is_over| is_over || findings.is_first_round);
        survey.is_listed.extend(findings.accesses.into_iter().map(|access| (access, true)));
        let covered: Vec<Access> =
            survey.waiting.keys().filter(|access| survey.covers(access)).cloned().collect();
        self.stacks
            .unsettled
            .extend(covered.iter().filter_map(|access| survey.waiting.remove(access)).flatten());
        Ok(())
    }

    /// Starts over, since the networks that were passed over may lie in a pool that has changed.
    pub(super) fn survey_again(&mut self) {
        self.survey = Survey::default();
        self.stacks.unsettled.extend(self.stacks.claims().withheld.keys().cloned().collect::<Vec<_>>());
    }
}

struct Asker {
    bus: Bus,
    is_azure_up: Arc<AtomicBool>,
}

impl Asker {
    /// Finds the subscriptions in which each identity may have made networks.
    async fn accesses(&self, identities: &Identities) -> Accesses {
        let mut asking = Vec::new();
        for identity in &identities.identities {
            let Some(namespace) = identity.namespaces.first() else { continue };
            asking.push(async move {
                let (name, mut subscriptions) = (&identity.name, identity.subscriptions.clone());
                if subscriptions.iter().any(|it| it == "*") {
                    let about = Some(About::Subscriptions(true));
                    let question = Question {
                        namespace: namespace.clone(),
                        identity: name.clone(),
                        id: String::new(),
                        about,
                    };
                    subscriptions = self.ask(question).await.subscriptions;
                }
                subscriptions.retain(|subscription| {
                    identities.allow(IdentityUse { identity: name, namespace, subscription }).is_ok()
                });
                Vec::from_iter(
                    subscriptions.iter().map(|subscription| (access(name, subscription), namespace.clone())),
                )
            });
        }
        stream::iter(asking).buffer_unordered(CONCURRENT_LISTS).concat().await.into_iter().collect()
    }

    async fn networks(&self, accesses: &Accesses, installation: &str) -> Vec<RetiredRange> {
        let mut asking = Vec::new();
        for ((identity, subscription), namespace) in accesses {
            let (id, about) = (
                ArmId::group(subscription, ANY_GROUP).to_string(),
                Some(About::Networks(installation.into())),
            );
            asking.push(self.ask(Question {
                namespace: namespace.clone(),
                identity: identity.clone(),
                id,
                about,
            }));
        }
        stream::iter(asking).buffer_unordered(CONCURRENT_LISTS).map(|answer| answer.networks).concat().await
    }

    /// Repeats a question until it is answered. After too many failures, the answer is empty.
    async fn ask(&self, question: Question) -> Answer {
        let mut tries = 0;
        loop {
            match try_ask(&self.bus, Service::REQUIRED, &question, SHORT)
                .await
                .transpose()
                .map(|it| it.and_then(accepted))
            {
                Some(Ok(answer)) => {
                    self.is_azure_up.store(true, Ordering::Relaxed);
                    return answer;
                }
                Some(Err(error)) if self.is_azure_up.load(Ordering::Relaxed) => {
                    tries += 1;
                    if tries == MAX_TRIES {
                        tracing::warn!(
                            "ranges are given without a list of the networks of {} {}: {error}",
                            question.identity,
                            question.id
                        );
                        return Answer::default();
                    }
                }
                Some(Err(_)) | None => {}
            }
            sleep(RETRY_AFTER).await;
        }
    }
}
