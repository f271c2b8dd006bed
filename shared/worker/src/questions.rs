//! Answers the coordinator's questions about Azure. Every replica answers them, and no answer involves a
//! write.

use std::{panic::AssertUnwindSafe, sync::Arc};

use futures::{FutureExt, StreamExt};
use lazuli_api::{
    ArmId, ErrorCode, Format, IdentityUse, Owner, Partition, digest,
    v1::{Answer, Error, OperationRecord, PlanQuestion, Question, SecretQuestion, question::About},
};
use lazuli_arm::{Arm, ArmError, Azure, Caller};
use lazuli_async_op::{
    Failure, ResourceService, SecretSettings,
    discovery::{self, Purpose},
    plan,
};
use lazuli_runtime::{Health, Trouble, error_chain, trace};
use lazuli_store::{Bucket, Bus, BusError, Incoming, Outgoing, Unreadable, decode_stored, subject};
use tracing::Instrument;

/// How many questions are answered at once. The coordinator limits each namespace to a small part of this.
const CONCURRENT_QUESTIONS: usize = 4096;

pub(crate) struct Answerer {
    pub bus: Bus,
    pub azure: Azure,
    pub resources: Arc<ResourceService>,
    pub health: Health,
    pub secrets: SecretSettings,
}

impl Answerer {
    /// Answers questions until the future is dropped.
    pub async fn serve(&self) -> Result<(), BusError> {
        let service = self.resources.service();
        let questions = self.bus.subscribe(&subject::questions(service), Some(service.token())).await?;
        let answering = questions.for_each_concurrent(CONCURRENT_QUESTIONS, |request| {
            let span = tracing::info_span!(parent: None, "question", otel.kind = "server");
            let span =
                trace::continued(trace::messaging(span, "process", &request.subject), request.traceparent());
            self.reply(request).instrument(span)
        });
        answering.await;
        Ok(())
    }

    async fn reply(&self, request: Incoming) {
        let Some(reply_to) = request.reply else { return };
        let answering = async { self.answer(Format::Protobuf.decode(&request.payload)?).await };
        let bug =
            |_| Err(Error::new(ErrorCode::Unavailable, "Lazuli has a bug; see the service's log").into());
        let answer =
            AssertUnwindSafe(answering).catch_unwind().await.unwrap_or_else(bug).unwrap_or_else(Answer::from);
        let mut reply = Outgoing::new(reply_to.clone(), Format::Protobuf, &answer);
        if reply.payload.len() + 1024 >= self.bus.max_message_size() {
            let refusal =
                Refusal::from(Error::new(ErrorCode::TooLarge, "Azure has more than a stack can hold"));
            reply = Outgoing::new(reply_to, Format::Protobuf, &Answer::from(refusal));
        }
        if let Err(error) = self.bus.send(reply).await {
            tracing::warn!("{}", error_chain(&error));
        }
    }

    async fn answer(&self, question: Question) -> Result<Answer, Refusal> {
        let id =
            question.id.parse::<ArmId>().map_err(|cause| Error::new(ErrorCode::Invalid, cause.to_string()));
        let subscription = id.as_ref().map_or("", ArmId::subscription);
        let requested =
            IdentityUse { identity: &question.identity, namespace: &question.namespace, subscription };
        self.azure.file().current().allow(requested)?;
        let caller = Caller {
            flow: digest(question.namespace.as_bytes()),
            is_background: matches!(question.about, Some(About::Marked(_))),
        };
        let (arm, mut answer) = (self.azure.arm(requested).on_behalf_of(caller), Answer::default());
        match question.about {
            Some(About::Kubeconfig(admin)) => {
                let id = id?;
                let handler = self
                    .resources
                    .handler(&id)
                    .map_err(|cause| Error::new(ErrorCode::Invalid, cause.to_string()))?;
                answer.kubeconfig = handler.credentials(&arm, &id, admin).await?;
            }
            Some(About::Plan(question)) => answer.plan = Some(self.plan(&arm, &id?, question).await?),
            Some(About::Discover(owner)) => {
                answer = discovery::for_import(
                    self.resources.discover(&arm, &id?, Purpose::Import).await?,
                    Owner(&owner),
                )?;
            }
            Some(About::Marked(owner)) => {
                let found = match self.resources.discover(&arm, &id?, Purpose::Search).await {
                    Err(failure) if failure.error.code == "ResourceGroupNotFound" => Vec::new(),
                    found => found?,
                };
                answer = discovery::marked(&found, Owner(&owner))?;
            }
            Some(About::Subscriptions(_)) => {
                answer.subscriptions = none_if_absent(arm.subscriptions().await)?
            }
            Some(About::Networks(installation)) => {
                answer.networks = none_if_absent(self.resources.networks(&arm, &id?, &installation).await)?;
            }
            Some(About::Secret(question)) => answer.secret = self.secret(&question)?,
            Some(About::Check(writes)) => {
                if let Err(trouble @ Trouble::Stuck(_)) = self.health.of(self.resources.service().program()) {
                    return Err(Error::new(ErrorCode::Unavailable, trouble.to_string()).into());
                }
                if let Some(problem) = self.azure.file().problem() {
                    return Err(Error::new(ErrorCode::Invalid, problem).into());
                }
                arm.sign_in().await.map_err(Failure::from)?;
                if let Ok(group) = &id {
                    let kinds: Vec<_> = self.resources.kinds().collect();
                    answer.findings = crate::check::check(&arm, group, &kinds, writes).await?;
                }
            }
            None => {
                return Err(
                    Error::new(ErrorCode::Unavailable, "this service is older than the coordinator").into()
                );
            }
        }
        Ok(answer)
    }

    fn secret(
        &self,
        SecretQuestion { secret, owner, salt, checks }: &SecretQuestion,
    ) -> Result<String, Error> {
        let secret = secret.clone().unwrap_or_default();
        let found = self
            .secrets
            .value(&secret, Owner(owner), salt)
            .map_err(|cause| Error::new(ErrorCode::NotFound, cause))?;
        if let Some(message) = found.check.and_then(|check| secret.why_changed(&check, checks)) {
            return Err(Error::new(ErrorCode::Conflict, message));
        }
        Ok(found.value)
    }

    async fn plan(
        &self,
        arm: &Arm,
        id: &ArmId,
        question: PlanQuestion,
    ) -> Result<lazuli_api::v1::ItemPlan, Error> {
        let unavailable =
            |cause: &dyn std::error::Error| Error::new(ErrorCode::Unavailable, error_chain(cause));
        let share = subject::share(self.resources.service(), Partition::of(id.subscription()));
        let stack_uid = question.event.as_ref().map_or("", |event| &event.stack_uid);
        let stored = self.bus.get(Bucket::Operations, &format!("{share}.{stack_uid}.{}", id.key())).await;
        let record =
            match stored.map_err(|cause| unavailable(&cause))?.map(|entry| decode_stored(&entry.payload)) {
                None => OperationRecord::default(),
                Some(Ok(record)) => record,
                Some(Err(cause @ Unreadable::Newer(_))) => return Err(unavailable(&cause)),
                Some(Err(_)) => OperationRecord { was_reset: true, ..OperationRecord::default() },
            };
        let inputs = question.event.as_ref().and_then(|event| event.inputs.as_ref());
        let arm = &inputs.map_or_else(|| arm.clone(), |inputs| self.secrets.attach(arm.clone(), inputs));
        plan(arm, self.resources.as_ref(), question, record).await.map_err(|cause| unavailable(&cause))
    }
}

/// A list that ARM does not have, as in a subscription that does not exist, counts as empty.
fn none_if_absent<T>(listed: Result<Vec<T>, ArmError>) -> Result<Vec<T>, Failure> {
    match listed {
        Err(error) if matches!(error.status(), Some(400 | 404 | 405)) => Ok(Vec::new()),
        listed => Ok(listed?),
    }
}

/// Why a question gets no answer.
enum Refusal {
    Lazuli(Error),
    Azure(Failure),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self::Lazuli(error)
    }
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        Self::Azure(failure)
    }
}

impl From<Refusal> for Answer {
    fn from(refusal: Refusal) -> Self {
        let (error, azure_code) = match refusal {
            Refusal::Lazuli(error) => (error, String::new()),
            Refusal::Azure(failure) => {
                (Error::new(ErrorCode::AzureError, failure.error.to_string()), failure.error.code)
            }
        };
        Self { error: Some(error), azure_code, ..Self::default() }
    }
}
