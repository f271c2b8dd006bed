//! Answers the requests about templates and the other definitions, and stores their records.

use std::collections::HashMap;

use lazuli_api::{
    ALL_NAMESPACES, ErrorCode, StatusFilter,
    v1::{
        DefineRequest, DefinitionRecord, DefinitionsReply, DefinitionsRequest, Error, PreviewReply,
        PreviewRequest, StackReply,
    },
};
use lazuli_fleet::{Library, Write};
use lazuli_store::{Bucket, Incoming, Revision, decode_stored, subject};

use super::{
    Coordinator,
    change::unstored,
    inbox::Ticket,
    replies::SpaceLeft,
    request::{self, Failed},
};
use crate::decide::{
    StackName, admit, archive,
    preview::{self, Target},
};

/// How many stacks a page of a preview has, which fits in one message even if each has a change of its own.
const PREVIEW_PAGE: usize = 128;

impl Coordinator {
    pub(super) async fn load_definitions(&mut self) -> anyhow::Result<()> {
        let read = |stored: Incoming| {
            Some((
                Bucket::Definitions.key_of(&stored).to_owned(),
                stored.sequence,
                decode_stored::<DefinitionRecord>(&stored.payload),
            ))
        };
        for (key, sequence, record) in self.bus.entries(Bucket::Definitions, ">", read).await? {
            self.definition_revisions.insert(key.clone(), Revision(sequence));
            let record = record.map_err(|cause| cause.to_string());
            if let Err(cause) =
                record.and_then(|it| self.stacks.library.absorb(Write { key: key.clone(), record: Some(it) }))
            {
                tracing::error!("passing over the definition {key}, which cannot be read: {cause}");
            }
        }
        Ok(())
    }

    /// Makes the writes in their order, and takes each into memory. A late write of an earlier lease holder makes the
    /// next one of its key fail, and the coordinator then reloads.
    pub(super) async fn write_definitions(
        &mut self,
        writes: impl IntoIterator<Item = Write>,
    ) -> anyhow::Result<()> {
        let mut writes: Vec<Write> = writes.into_iter().collect();
        writes.extend(self.stacks.library.tidy().filter(|_| !writes.is_empty()));
        for write in writes {
            let (key, replaced) =
                (&write.key, self.definition_revisions.get(&write.key).copied().unwrap_or_default());
            self.lease.check()?;
            match &write.record {
                Some(record) => {
                    let revision = self.bus.put(Bucket::Definitions, key, record, replaced).await?;
                    self.definition_revisions.insert(key.clone(), revision);
                }
                None if replaced == Revision::default() => {}
                None => {
                    self.bus.remove(Bucket::Definitions, key, replaced).await?;
                    self.definition_revisions.remove(key);
                }
            }
            self.stacks.library.absorb(write).map_err(anyhow::Error::msg)?;
        }
        Ok(())
    }

    /// Serves `define`, `undefine` and `promote`.
    pub(super) async fn change_definitions(&mut self, message: &Incoming) -> Result<(), Failed> {
        let (library, verb, now) = (&self.stacks.library, request::verb(message), lazuli_runtime::now());
        let (actor, user) = (message.actor().unwrap_or_default(), request::nats_user(message)?);
        let (writes, reply) = match verb {
            "undefine" => library.undefine(&request::read_for_all(message)?, now),
            "promote" => library.promote(&request::read_for_all(message)?),
            _ => match request::read_for_all(message)? {
                DefineRequest { definition: Some(source), restored: None } => {
                    library.define(source, actor, lazuli_runtime::unique_id(), now)
                }
                DefineRequest { definition: None, restored: Some(record) } => library.restore(record),
                _ => Err(Error::new(ErrorCode::Invalid, "`define` takes `definition` or `restored`")),
            },
        }?;
        let keys: Vec<String> = writes.iter().map(|write| write.key.clone()).collect();
        self.write_definitions(writes).await.map_err(unstored)?;
        if keys.iter().any(|key| Library::supplies_ranges(key)) {
            self.survey_again();
        }
        if reply.changed {
            tracing::info!(actor, user, "{verb} has changed {}", keys.join(", "));
        }
        self.replies.reply(message, &reply).await;
        Ok(())
    }

    pub(super) async fn answer_definitions(&self, message: &Incoming) -> Result<(), Error> {
        let asked: DefinitionsRequest = request::read(message)?;
        let namespace = match subject::verb_and_namespace(&message.subject).1 {
            ALL_NAMESPACES => None,
            _ if asked.export() => return request::read_for_all::<DefinitionsRequest>(message).map(drop),
            _ => Some(request::namespace(message, &asked.namespace)?),
        };
        let (mut reply, mut space) =
            (DefinitionsReply::default(), SpaceLeft::new(&self.bus, message.format()));
        let library = &self.stacks.library;
        for (key, record) in library.records(&asked.page_token) {
            let (status, record) = match asked.export() {
                true => (None, Some(record.clone())),
                false => (library.describe(record, &asked, namespace.as_deref())?, None),
            };
            let fits = status.iter().all(|it| space.take(it)) && record.iter().all(|it| space.take(it));
            if !fits && reply.definitions.len() + reply.records.len() > 0 {
                reply.next_page_token = Some(key.clone());
                break;
            }
            reply.definitions.extend(status);
            reply.records.extend(record);
        }
        self.replies.reply(message, &reply).await;
        Ok(())
    }

    pub(super) async fn answer_render(&self, message: &Incoming) -> Result<(), Error> {
        let (name, apply) = request::read_render(message)?;
        let current = self.stacks.find(&name)?.map(|entry| entry.tracked.read());
        let mut stack = match (apply, current.as_deref()) {
            (Some(apply), current) => self.resolve(current, apply)?.stack.to_manifest(),
            (None, Some(current)) => archive::rendered(current.stack(), current.record()),
            (None, None) => return Err(admit::not_found(&name)),
        };
        stack.spec.iter_mut().for_each(|spec| spec.state_allocated_ranges());
        self.replies.reply(message, &StackReply { stack: Some(stack), ..StackReply::default() }).await;
        Ok(())
    }

    pub(super) fn answer_preview(&self, message: &Incoming, ticket: Ticket) -> Result<(), Error> {
        let PreviewRequest { template: name, revision, page_token } = request::read_for_all(message)?;
        let library = &self.stacks.library;
        let (stored, (number, template)) = (library.stored(&name)?, library.revision(&name, revision)?);
        let mut names = library.stacks_of(&name, &page_token);
        let entries =
            names.by_ref().take(PREVIEW_PAGE).filter_map(|name| self.stacks.get(&StackName::parse(name)));
        let is_stalled = |status| StatusFilter::Stalled.matches(status, false, false);
        let stacks: Vec<_> =
            entries.map(|entry| (entry.tracked.clone(), is_stalled(&entry.status))).collect();
        let mut reply = PreviewReply {
            template_uid: stored.uid.clone(),
            revision: number,
            default_revision: library.default_revision(stored),
            stages: template.stages.clone(),
            next_page_token: names.next().map(str::to_owned),
            ..PreviewReply::default()
        };
        let (template, addresses, identities) =
            (template.clone(), library.addresses.with_nothing_taken(), self.identities.current());
        self.answer_later(message, ticket, async move {
            let target =
                Target { number, template: &template, addresses: &addresses, identities: &identities };
            let mut indexes: HashMap<String, u32> = HashMap::new();
            for (cached, is_stalled) in stacks {
                let current = cached.read();
                let group = preview::change(&current, &target, lazuli_runtime::now());
                let index = *indexes.entry(group.digest.clone()).or_insert_with(|| {
                    reply.groups.push(group);
                    reply.groups.len() as u32 - 1
                });
                reply.stacks.push(preview::stack(&current, &template, index, is_stalled));
            }
            Ok(reply)
        })
    }
}
