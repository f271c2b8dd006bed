//! `plan`, `import` and `doctor`, which read Azure through the services and change nothing.

use std::collections::BTreeSet;

use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, try_join_all},
    stream,
};
use lazuli_api::{
    API_VERSION, ArmId, DEFAULT_IDENTITY, ErrorCode, IdentityUse, Owner, STACK_KIND, Service, check,
    v1::{
        ApplyRequest, DoctorReply, DoctorRequest, Error, Finding, ImportRequest, Metadata, PlanReply,
        Question, Stack, StackSpec, question::About,
    },
};
use lazuli_bus::{Bus, Incoming};

use super::{
    Coordinator,
    answer::Room,
    forward::{LONG, SHORT, ask},
    request::{self, Change},
};
use crate::decide::{Rehearsal, import};

/// How many items of one plan are read at once.
const PREVIEWS: usize = 32;
/// Of a namespace's pairs of identity and subscription.
const MAX_CHECKS: usize = 16;

impl Coordinator {
    pub(super) fn forward_plan(&self, request: &Incoming) -> Result<(), Error> {
        let (name, apply) = request::read_apply(request).1?;
        let token = request::read::<ApplyRequest>(request)?.page_token;
        let bad_token =
            |_| Error::new(ErrorCode::Invalid, format!("{token:?} is not a pageToken that `plan` gave"));
        let skipped = if token.is_empty() { 0 } else { token.parse().map_err(bad_token)? };

        let current = self.find(&name)?.map(|entry| entry.tracked.read());
        let current = current.as_deref();
        let record = self.admit(&name, Change::Apply(Box::new(apply)))?;
        let record = record.or(current.map(|current| current.to_record())).unwrap_or_default();
        let rehearsal = Rehearsal::new(current, record, &self.claims);
        let (bus, mut room) = (self.bus.clone(), Room::new(&self.bus, request.format()));
        self.answer_later(request, async move {
            let mut reply = rehearse(&bus, rehearsal, &name.namespace).await?;
            let (total, mut items) = (reply.items.len(), reply.items.into_iter().skip(skipped).enumerate());
            reply.items = items
                .by_ref()
                .take_while(|(index, item)| room.take(item) || *index == 0)
                .map(|(_, item)| item)
                .collect();
            let sent = skipped.saturating_add(reply.items.len());
            Ok(PlanReply { next_page_token: (sent < total).then(|| sent.to_string()), ..reply })
        })
    }

    pub(super) fn forward_import(&self, request: &Incoming) -> Result<(), Error> {
        let mut asked: ImportRequest = request::read(request)?;
        asked.namespace = request::stack_name(request, &asked.namespace, &asked.name)?.namespace;
        let group = group(&asked.subscription_id, &asked.resource_group)?;
        let wish = IdentityUse {
            identity: &asked.identity,
            namespace: &asked.namespace,
            subscription: group.subscription(),
        };
        self.identities.current().allow(wish)?;
        let question = Question {
            namespace: asked.namespace.clone(),
            identity: asked.identity.clone(),
            id: group.to_string(),
            about: Some(About::Survey(Owner::name(&self.installation, &asked.namespace, &asked.name))),
        };
        let bus = self.bus.clone();
        self.answer_later(request, async move {
            let answers =
                try_join_all(Service::ALL.map(|service| ask(&bus, service, &question, LONG))).await?;
            import::manifest(
                &asked,
                &answers.into_iter().flat_map(|answer| answer.resources).collect::<Vec<_>>(),
            )
        })
    }

    pub(super) fn forward_doctor(&self, request: &Incoming) -> Result<(), Error> {
        let DoctorRequest { namespace, subscription_id, identity } = request::read(request)?;
        let namespace = request::namespace(request, &namespace)?;
        let stacks = self.stacks.iter().filter(|(name, _)| name.namespace == namespace);
        let mut used = BTreeSet::new();
        for (_, entry) in stacks {
            let stack = entry.tracked.read();
            used.extend(
                stack
                    .graph
                    .items
                    .iter()
                    .map(|it| (it.rules.identity.clone(), it.id.subscription().to_owned())),
            );
        }
        let used: Vec<(&str, &str)> =
            used.iter().map(|(identity, id)| (identity.as_str(), id.as_str())).collect();
        let is_asked = !subscription_id.is_empty() || !identity.is_empty() || used.is_empty();
        let pairs = is_asked.then_some((identity.as_str(), subscription_id.as_str())).into_iter().chain(used);
        let mut questions = Vec::new();
        for (identity, subscription) in pairs.take(MAX_CHECKS) {
            let id =
                if subscription.is_empty() { String::new() } else { group(subscription, "any")?.to_string() };
            questions.push(Question {
                namespace: namespace.clone(),
                identity: identity.into(),
                id,
                about: Some(About::Check(true)),
            });
        }

        let mut own = Finding { subject: crate::PROGRAM.into(), healthy: true, ..Finding::default() };
        own.message = format!("serves the installation {}", self.installation);
        if let Some(problem) = self.identities.problem() {
            (own.healthy, own.message, own.advice) =
                (false, problem, "correct the file; its last good content is in force".into());
        }
        let bus = self.bus.clone();
        self.answer_later(request, async move {
            let checks = Service::ALL
                .into_iter()
                .flat_map(|service| questions.iter().map(move |question| (service, question)));
            let mut findings = vec![own];
            findings.extend(
                join_all(
                    checks.map(|(service, question)| examine(&bus, service, question)).collect::<Vec<_>>(),
                )
                .await,
            );
            findings.dedup();
            Ok(DoctorReply { findings, error: None })
        })
    }
}

/// The group's id, if both names are ones that a manifest may have.
fn group(subscription: &str, name: &str) -> Result<ArmId, Error> {
    let spec = StackSpec {
        subscription_id: subscription.into(),
        resource_group: name.into(),
        location: "any".into(),
        ..StackSpec::default()
    };
    let metadata = Some(Metadata { name: "any".into(), ..Metadata::default() });
    let mut stack = Stack {
        api_version: API_VERSION.into(),
        kind: STACK_KIND.into(),
        metadata,
        spec: Some(spec),
        status: None,
    };
    check(&mut stack).map_err(|(code, problems)| Error::listing(code, problems))?;
    Ok(ArmId::group(subscription, name))
}

async fn rehearse(bus: &Bus, mut rehearsal: Rehearsal, namespace: &str) -> Result<PlanReply, Error> {
    loop {
        let mut asking = Vec::new();
        for (key, kind, preview) in rehearsal.questions() {
            let inputs = preview.assignment.as_ref().and_then(|assignment| assignment.inputs.as_ref());
            let identity =
                inputs.and_then(|inputs| Some(inputs.rules.as_ref()?.identity.clone())).unwrap_or_default();
            let id = inputs.map(|inputs| inputs.id.clone()).unwrap_or_default();
            let question =
                Question { namespace: namespace.into(), identity, id, about: Some(About::Preview(preview)) };
            asking.push(async move {
                Ok::<_, Error>((key, ask(bus, kind.service(), &question, LONG).await?.preview))
            });
        }
        if asking.is_empty() {
            return Ok(rehearsal.finish(lazuli_runtime::now()));
        }
        for (key, preview) in stream::iter(asking).buffered(PREVIEWS).try_collect::<Vec<_>>().await? {
            rehearsal.absorb(key, preview.unwrap_or_default());
        }
    }
}

async fn examine(bus: &Bus, service: Service, question: &Question) -> Finding {
    let identity = if question.identity.is_empty() { DEFAULT_IDENTITY } else { &question.identity };
    let subscription = question.id.split('/').nth(2);
    let (healthy, message, advice) = match (ask(bus, service, question, SHORT).await, subscription) {
        (Ok(_), Some(subscription)) => {
            (true, format!("reads the subscription {subscription} as {identity}"), "")
        }
        (Ok(_), None) => (true, format!("signs in as {identity}; name a subscription to check ARM too"), ""),
        (Err(error), _) if error.is(ErrorCode::Unavailable) => {
            (false, error.message, "start it, and check its NATS_URL and its log")
        }
        (Err(error), _) => {
            let advice = match (error.code.as_str(), error.message.split(':').next().unwrap_or_default()) {
                ("Forbidden" | "Invalid", _) => {
                    "correct the file that LAZULI_IDENTITIES names, or the stack's `identity`"
                }
                (_, "TokenUnavailable") => {
                    "check the tenant, the client id, its secret or federated credential, and the way to the sign-in host"
                }
                (_, "AuthorizationFailed") => {
                    "give the identity a role in that subscription; a new one takes minutes to count"
                }
                (_, "SubscriptionNotFound" | "InvalidAuthenticationTokenTenant") => {
                    "check the subscription's id, and that it is in the identity's tenant"
                }
                _ => "check the way to ARM: LAZULI_ARM_ENDPOINT, SSL_CERT_FILE, proxies and network policies",
            };
            let place = subscription.map(|id| format!(" in the subscription {id}")).unwrap_or_default();
            (false, format!("as {identity}{place}: {}", error.message), advice)
        }
    };
    Finding { subject: service.program().into(), healthy, message, advice: advice.into() }
}
