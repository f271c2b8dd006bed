//! Builds the pages of `export`.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt, stream};
use lazuli_api::{
    BASE_FORMAT_VERSION, FORMAT_VERSION, Format, Time,
    v1::{Archived, EarlierManifest, Error, ExportReply, ExportedStack, Stack},
};
use lazuli_store::{Bus, Incoming};

use super::{Coordinator, history::read_earlier, inbox::Ticket, replies::SpaceLeft};
use crate::decide::{
    Tracked,
    expiry::{Expiry, Grace},
};

/// The limit on the size of the owned paths in a stack's export, which share a message with its manifest.
const MAX_OWNED_BYTES: usize = 400 << 10;
const CONCURRENT_STACKS: usize = 16;

impl Coordinator {
    pub(super) async fn answer_export(&self, request: &Incoming, ticket: Ticket) -> Result<(), Error> {
        let mut places: HashMap<String, Vec<Archived>> = HashMap::new();
        let (stacks, next_page_token) = self.pages().list(request, |entry| {
            let tracked = entry.tracked.read();
            let mut exported = exported(&tracked, self.clock.grace);
            let fitting = reserve_room(
                &mut exported,
                &tracked.record().archive,
                SpaceLeft::new(&self.bus, Format::Json),
            );
            places.extend((!fitting.is_empty()).then(|| (tracked.stack().uid().to_owned(), fitting)));
            exported
        })?;
        let version = |it: &ExportedStack| {
            it.template.as_ref().map(|_| FORMAT_VERSION).or(it.stack.as_ref().map(Stack::format_version))
        };
        let versions = stacks.iter().filter_map(version);
        let format_version = versions.fold(BASE_FORMAT_VERSION, u32::max);
        let installation = self.installation.clone();
        let mut reply = ExportReply { format_version, installation, stacks, next_page_token, error: None };
        if places.is_empty() {
            self.replies.reply(request, &reply).await;
            return Ok(());
        }
        let bus = self.bus.clone();
        self.answer_later(request, ticket, async move {
            let filling: Vec<_> =
                reply.stacks.iter_mut().map(|exported| fill(&bus, exported, &places)).collect();
            stream::iter(filling).buffer_unordered(CONCURRENT_STACKS).try_collect::<()>().await?;
            Ok(reply)
        })
    }
}

/// Gives the export a blank of the same size for each of the newest earlier manifests that one message has room for,
/// and returns where those are kept.
fn reserve_room(exported: &mut ExportedStack, archive: &[Archived], mut space: SpaceLeft) -> Vec<Archived> {
    if !space.take(exported) {
        exported.requests.clear();
    }
    let blank = |place: &Archived| EarlierManifest {
        generation: place.generation,
        last_generation: place.last_generation,
        manifest: " ".repeat(place.bytes as usize),
    };
    exported.earlier = archive.iter().rev().map(blank).take_while(|blank| space.take(blank)).collect();
    archive[archive.len() - exported.earlier.len()..].to_vec()
}

async fn fill(
    bus: &Bus,
    exported: &mut ExportedStack,
    places: &HashMap<String, Vec<Archived>>,
) -> Result<(), Error> {
    let uid = exported.stack.as_ref().map(Stack::uid).unwrap_or_default();
    exported.earlier.clear();
    for place in places.get(uid).into_iter().flatten() {
        exported.earlier.extend(read_earlier(bus, uid, *place).await?);
    }
    Ok(())
}

fn exported(stack: &Tracked, grace: Grace) -> ExportedStack {
    let expiry_time = Expiry::of(stack.stack(), stack.record()).map(|expiry| expiry.time(grace));
    let declared = stack.graph.items.iter().map(|item| (&item.path, &item.id, item.kind));
    let all = declared.chain(stack.removals.iter().map(|removal| (&removal.path, &removal.id, removal.kind)));
    // A restored stack would delete what was there before it.
    let is_ours = |key| {
        stack.last_status(key).map_or(stack.is_restored(key), |status| status.owned && !status.is_preexisting)
    };
    let mut owned: Vec<_> = all.filter(|(_, id, _)| is_ours(id.key())).collect();
    if owned.iter().map(|(path, ..)| path.len() + 3).sum::<usize>() > MAX_OWNED_BYTES {
        // The other kinds can be left out, since they bear their own owner marks in Azure.
        owned.retain(|(.., kind)| kind.is_marked_on_parent() || kind.may_lack_tags());
    }
    let has_secrets = stack.stack().spec.as_ref().is_some_and(|spec| !spec.secrets.is_empty());
    ExportedStack {
        secret_salt: has_secrets.then(|| stack.secret_salt().to_owned()),
        secret_checks: stack.secret_checks().into_iter().cloned().collect(),
        stack: Some(stack.stack().clone()),
        owned: owned.into_iter().map(|(path, ..)| path.clone()).collect(),
        requests: stack.record().requests.clone(),
        earlier: Vec::new(),
        template: stack.record().template.clone(),
        expiry_time: expiry_time.map(Time::exact_timestamp),
        applied_time: stack.changes_by_itself().then(|| Time(stack.record().declared_at).exact_timestamp()),
        export_time: expiry_time.map(|_| lazuli_runtime::now().timestamp()),
        pause_reason: stack.record().pause.as_ref().map(|pause| pause.reason.clone()),
    }
}
