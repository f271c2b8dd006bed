//! Stores and reads a stack's earlier manifests, and announces each request for an audit.

use std::time::Duration;

use lazuli_api::{
    BASE_FORMAT_VERSION, ErrorCode, Format, Time, digest,
    v1::{
        Archived, AuditEvent, EarlierManifest, Error, HistoryReply, HistoryRequest, ManifestRecord,
        StackRecord,
    },
};
use lazuli_runtime::error_chain;
use lazuli_store::{Bucket, Bus, Incoming, Outgoing, Stream, decode_stored, subject};
use prost::Message;

use super::{Coordinator, inbox::Ticket, request, unless_refused};
use crate::decide::{
    admit,
    archive::{self, LARGE_MANIFEST_BYTES, Shelved},
};

/// With more stacks than this, earlier manifests could fill the bucket that they share with the stacks' summaries.
const MAX_STACKS_WITH_MANIFESTS: usize = 80_000;
/// The room for one namespace's large earlier manifests, so that it cannot fill the store.
const MAX_LARGE_BYTES_PER_NAMESPACE: usize = 64 << 20;
/// An older request's audit event may have expired, so its absence proves nothing.
const REPEAT_AUDIT_WITHIN: Duration = Duration::from_hours(24);

fn manifest_key(stack_uid: &str, slot: impl std::fmt::Display) -> String {
    format!("manifest.{stack_uid}.{slot}")
}

/// Reads an earlier manifest. It is `None` if its slot holds another, as after an earlier lease holder's late write.
pub(super) async fn read_earlier(
    bus: &Bus,
    stack_uid: &str,
    place: Archived,
) -> Result<Option<EarlierManifest>, Error> {
    let stored = bus.get(Bucket::Progress, &manifest_key(stack_uid, place.slot)).await;
    let stored = stored.map_err(|error| Error::new(ErrorCode::Unavailable, error_chain(&error)))?;
    let earlier = stored.and_then(|stored| decode_stored::<ManifestRecord>(&stored.payload).ok()?.earlier);
    Ok(earlier.filter(|earlier| earlier.generation == place.generation))
}

pub(super) async fn purge_earlier(bus: &Bus, stack_uid: &str) -> anyhow::Result<()> {
    let (stream, filter) =
        (Stream::Bucket(Bucket::Progress), Bucket::Progress.subject(&manifest_key(stack_uid, "*")));
    let last = bus.last_sequence(stream, &filter).await?;
    Ok(bus.purge(stream, &filter, last).await?)
}

/// The audit event of the record's last request, if this version has noted that.
pub(super) fn audit_event(record: &StackRecord) -> Option<AuditEvent> {
    let (stack, request) = (record.stack.as_ref()?, record.requests.last().filter(|it| it.verb.is_some())?);
    Some(AuditEvent {
        namespace: stack.namespace().into(),
        name: stack.name().into(),
        uid: stack.uid().into(),
        request: Some(request.clone()),
        trace_id: record.traceparent.split('-').nth(1).unwrap_or_default().into(),
    })
}

/// When the event's request was made.
pub(super) fn time_of(event: &AuditEvent) -> Time {
    event.request.as_ref().and_then(|request| request.time).unwrap_or_default().into()
}

fn audit_message(event: &AuditEvent) -> (Outgoing, String) {
    let id = format!("{}.{:x}", event.uid, digest(&event.encode_to_vec()));
    (Outgoing::new(subject::audit(&event.namespace, &event.name), Format::Json, event).with_id(&id), id)
}

impl Coordinator {
    /// Stores the manifests that `record` has newly listed. One that finds no room is taken off the list, since the
    /// request itself matters more.
    pub(super) async fn shelve(
        &self,
        record: &mut StackRecord,
        manifests: Vec<Shelved>,
    ) -> anyhow::Result<()> {
        let uid = record.stack.as_ref().map(|stack| stack.uid().to_owned()).unwrap_or_default();
        let namespace = record.stack.as_ref().map(|stack| stack.namespace().to_owned()).unwrap_or_default();
        let large_bytes = || {
            self.stacks.of_namespace(&namespace).map(|(_, it)| it.notes.large_manifest_bytes).sum::<usize>()
        };
        for Shelved { slot, earlier } in manifests {
            let has_room = self.stacks.all().len() <= MAX_STACKS_WITH_MANIFESTS
                && (earlier.manifest.len() <= LARGE_MANIFEST_BYTES
                    || large_bytes() < MAX_LARGE_BYTES_PER_NAMESPACE);
            let stored = ManifestRecord { format_version: BASE_FORMAT_VERSION, earlier: Some(earlier) };
            let message =
                Outgoing::new(Bucket::Progress.subject(&manifest_key(&uid, slot)), Format::Protobuf, &stored);
            self.lease.check()?;
            let is_kept =
                has_room && unless_refused(self.bus.store(message).await.map_err(Into::into))?.is_some();
            record.archive.retain(|it| is_kept || it.slot != slot);
        }
        Ok(())
    }

    /// Logs and publishes a request that has been stored. It awaits no acknowledgement: the next record goes over the
    /// same connection, so a crash can lose only the last event, which [`Self::repeat_audit`] makes up for.
    pub(super) async fn audit(&self, event: &AuditEvent) {
        let Some(request) = &event.request else { return };
        let stack = format!("{}/{}", event.namespace, event.name);
        tracing::info!(%stack, actor = request.actor(), user = request.user(), "{}", request.message);
        if let Err(error) = self.bus.send(audit_message(event).0).await {
            tracing::warn!("{}", error_chain(&error));
        }
    }

    /// Publishes the audit event of the store's latest request, if the stream lacks it.
    pub(super) async fn repeat_audit(&self, event: &AuditEvent) {
        if lazuli_runtime::now().since(time_of(event)) > REPEAT_AUDIT_WITHIN {
            return;
        }
        let (message, id) = audit_message(event);
        let last = self.bus.last(Stream::Audit, &message.subject).await.ok().flatten();
        if last.is_none_or(|last| last.message_id() != Some(&id)) {
            self.audit(event).await;
        }
    }

    pub(super) fn answer_history(&self, request: &Incoming, ticket: Ticket) -> Result<(), Error> {
        let HistoryRequest { name, namespace, generation } = request::read(request)?;
        let name = request::stack_name(request, &namespace, &name)?;
        let mut record = self.stacks.find(&name)?.ok_or_else(|| admit::not_found(&name))?.tracked.to_record();
        let (stack, record) = (&record.stack.take().unwrap_or_default(), &record);
        let present = archive::applied_generation(stack, record);
        let mut reply = HistoryReply {
            requests: record.requests.clone(),
            generations: record.archive.iter().map(|it| it.generation).chain([present]).collect(),
            uid: stack.uid().into(),
            generation: stack.generation(),
            ..HistoryReply::default()
        };
        let Some(wanted) = generation else { return self.answer_later(request, ticket, async { Ok(reply) }) };
        // A large manifest leaves no room for them.
        reply.requests.clear();
        reply.manifest =
            (present..=stack.generation()).contains(&wanted).then(|| archive::manifest(stack, record));
        let place =
            record.archive.iter().copied().find(|it| (it.generation..=it.last_generation).contains(&wanted));
        let bus = self.bus.clone();
        self.answer_later(request, ticket, async move {
            if let Some(place) = place
                && let Some(earlier) = read_earlier(&bus, &reply.uid, place).await?
            {
                reply.manifest = Some(Format::Json.decode(earlier.manifest.as_bytes())?);
            }
            if reply.manifest.is_some() {
                return Ok(reply);
            }
            let kept: Vec<String> = reply.generations.iter().map(u32::to_string).collect();
            let message =
                format!("{name} keeps no manifest of generation {wanted}, only those of {}", kept.join(", "));
            Err(Error::new(ErrorCode::NotFound, message))
        })
    }
}
