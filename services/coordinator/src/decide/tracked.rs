//! One stack's record, item graph, reconcile events and item statuses.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
};

use lazuli_api::{
    ArmId, Graph, Item, ItemKey, Kind, Owner,
    v1::{
        Inputs, ItemStatus, Phase, ReconcileEvent, RemovedItem, Rules, Stack, StackRecord, StackSpec,
        Superseded, Verb,
    },
};
use lazuli_fleet::{Earlier, Networks, follow_azure};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackName {
    pub namespace: String,
    pub name: String,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Tracked {
    /// The stored record. Its `stack` has been moved to the next field.
    record: StackRecord,
    stack: Stack,
    /// The items that should exist. The graph is empty once the stack is being deleted.
    pub graph: Graph,
    pub removals: Vec<Removal>,
    /// The record's `restored` keys, as a set.
    restored: HashSet<ItemKey>,
    /// The last reconcile event of each item.
    pub dispatched: HashMap<ItemKey, ReconcileEvent>,
    /// The newest status of each item, with its sequence in the status stream.
    statuses: HashMap<ItemKey, (ItemStatus, u64)>,
}

/// An item that is being deleted or released.
#[derive(Clone, Debug)]
pub(crate) struct Removal {
    pub path: String,
    pub id: ArmId,
    pub kind: Kind,
    pub rules: Rules,
    pub needs: Vec<ItemKey>,
    pub references: Vec<ItemKey>,
    pub parent: Option<ItemKey>,
    pub share_with: Vec<String>,
    pub is_abandoned: bool,
    pub removed_at: i64,
    pub ranges: Vec<String>,
}

impl StackName {
    pub fn of(stack: &Stack) -> Self {
        Self { namespace: stack.namespace().to_owned(), name: stack.name().to_owned() }
    }

    /// Reads `namespace/name`.
    pub fn parse(text: &str) -> Self {
        let (namespace, name) = text.split_once('/').unwrap_or_default();
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Reads the result of [`Self::key`].
    pub fn of_key(key: &str) -> Self {
        Self::parse(&key.replacen('.', "/", 1))
    }

    pub fn key(&self) -> String {
        format!("{}.{}", self.namespace, self.name)
    }
}

impl fmt::Display for StackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub(crate) fn removed_item(graph: &Graph, item: &Item) -> RemovedItem {
    RemovedItem {
        path: item.path.clone(),
        id: item.id.to_string(),
        rules: Some(Rules { ignore: Vec::new(), ..item.rules.clone() }),
        needs: item.needs.iter().map(|need| graph.items[*need].id.key().0).collect(),
        references: item.references().flat_map(ArmId::lineage).map(|id| id.key().0).collect(),
        share_with: graph.share_with(item).cloned().collect(),
        is_abandoned: false,
        removed_at: 0,
        ranges: item.address_ranges().to_vec(),
    }
}

impl Removal {
    /// The keys of the resources that contain the item, and of those that its fields refer to.
    pub fn stands_on(&self) -> impl Iterator<Item = ItemKey> {
        self.id.lineage().skip(1).map(|id| id.key()).chain(self.references.iter().copied())
    }
    fn parse(item: &RemovedItem) -> Option<Self> {
        let id: ArmId = item.id.parse().ok()?;
        Some(Self {
            path: item.path.clone(),
            kind: Kind::of_item(&id),
            parent: id.parent().map(|parent| parent.key()),
            share_with: item.share_with.clone(),
            is_abandoned: item.is_abandoned,
            removed_at: item.removed_at,
            ranges: item.ranges.clone(),
            id,
            rules: item.rules.clone().unwrap_or_default(),
            needs: item.needs.iter().copied().map(ItemKey).collect(),
            references: item.references.iter().copied().map(ItemKey).collect(),
        })
    }
}

impl Tracked {
    pub fn set_record(&mut self, mut record: StackRecord) {
        self.stack = record.stack.take().unwrap_or_default();
        self.graph = self.stack.spec.as_ref().map(|spec| Graph::build(spec).0).unwrap_or_default();
        let mut removed = Vec::new();
        if self.stack.is_deleting() {
            let graph = std::mem::take(&mut self.graph);
            removed.extend(graph.items.iter().map(|item| removed_item(&graph, item)));
        }
        self.removals = removed.iter().chain(&record.removed).filter_map(Removal::parse).collect();
        self.restored = record.restored.iter().copied().map(ItemKey).collect();
        self.record = record;
    }

    /// Returns a copy of the whole record, to change and store.
    pub fn to_record(&self) -> StackRecord {
        StackRecord { stack: Some(self.stack.clone()), ..self.record.clone() }
    }

    /// The record, without its `stack`.
    pub fn record(&self) -> &StackRecord {
        &self.record
    }

    pub fn stack(&self) -> &Stack {
        &self.stack
    }

    /// The stack as its publisher has declared it.
    pub fn declared(&self) -> Stack {
        self.stack.clone().into_declared(self.record.template.as_ref())
    }

    /// The address ranges that the stack's items have had until now.
    pub fn earlier_ranges(&self) -> Earlier {
        let may_exist = |key| self.graph.get(key).is_none_or(|item| !self.was_never_created(item));
        self.stack
            .spec
            .as_ref()
            .map(|spec| Earlier::of(spec, &self.record.removed, may_exist))
            .unwrap_or_default()
    }

    /// The spec with the address ranges that Azure shows, if those are not the allocated ones.
    pub fn followed_spec(&self) -> Option<StackSpec> {
        let spec =
            self.stack.spec.as_ref().filter(|spec| spec.asks_for_ranges() && !self.stack.is_deleting())?;
        follow_azure(spec, |key| self.answer(key).map(|status| &status.outputs))
    }

    pub fn networks(&self) -> Networks {
        self.stack
            .spec
            .as_ref()
            .map(|spec| Networks::of(spec, &self.graph, &self.record.removed))
            .unwrap_or_default()
    }

    pub fn name(&self) -> StackName {
        StackName::of(&self.stack)
    }

    /// The number of its items, including removals.
    pub fn size(&self) -> usize {
        self.graph.items.len() + self.removals.len()
    }

    /// The kind and ARM id of each of its items, including removals.
    pub fn ids(&self) -> impl Iterator<Item = (Kind, &ArmId)> {
        let declared = self.graph.items.iter().map(|item| (item.kind, &item.id));
        declared.chain(self.removals.iter().map(|removal| (removal.kind, &removal.id)))
    }

    pub fn owner(&self) -> String {
        Owner::name(&self.record.installation, self.stack.namespace(), self.stack.name())
    }

    pub fn secret_salt(&self) -> &str {
        if self.record.secret_salt.is_empty() { self.stack.uid() } else { &self.record.secret_salt }
    }

    /// The check values of the declared secrets, as an export or the items that sent them have told.
    pub fn secret_checks(&self) -> BTreeSet<&String> {
        let secrets = self.stack.spec.as_ref().map_or(&[][..], |spec| &spec.secrets);
        let reported = self.statuses.values().flat_map(|(status, _)| &status.secret_checks);
        let mut checks: BTreeSet<&String> = reported.chain(&self.record.secret_checks).collect();
        checks.retain(|check| secrets.iter().any(|secret| secret.has_check(check)));
        checks
    }

    /// Keeps the status if it is newer than the known one, and returns whether it was. So the order and
    /// repetition of status events do not matter.
    pub fn absorb(&mut self, key: ItemKey, status: ItemStatus, sequence: u64) -> bool {
        let is_news =
            self.statuses.get(&key).is_none_or(|(old, at)| (status.version, sequence) > (old.version, *at));
        if is_news {
            self.statuses.insert(key, (status, sequence));
        }
        is_news
    }

    pub(super) fn take_statuses(&mut self) -> impl Iterator<Item = (ItemKey, (ItemStatus, u64))> + use<> {
        std::mem::take(&mut self.statuses).into_iter()
    }

    /// Treats every status as one for earlier inputs, except those that have ended a removal.
    pub fn mark_statuses_stale(&mut self) {
        let open = self.statuses.values_mut().filter(|(status, _)| !status.is_finished());
        open.for_each(|(status, _)| status.version = None);
    }

    /// The item's newest status, even if it answers an earlier reconcile event.
    pub fn last_status(&self, key: ItemKey) -> Option<&ItemStatus> {
        self.statuses.get(&key).map(|(status, _)| status)
    }

    /// The status that answers the item's current reconcile event.
    pub fn answer(&self, key: ItemKey) -> Option<&ItemStatus> {
        self.last_status(key)
            .filter(|status| self.dispatched.get(&key).is_some_and(|a| a.version == status.version))
    }

    /// Whether the item's service has answered a reconcile event that is newer than the last one known here.
    pub fn is_ahead(&self, key: ItemKey) -> bool {
        self.last_status(key)
            .zip(self.dispatched.get(&key))
            .is_some_and(|(status, it)| status.version > it.version)
    }

    /// Whether the export that the stack was restored from says that the item is ours.
    pub fn is_restored(&self, key: ItemKey) -> bool {
        self.restored.contains(&key)
    }

    /// Whether the resource is known to be this stack's, or is being created with no failure so far.
    pub fn owns(&self, key: ItemKey) -> bool {
        let has_failed = |status: &ItemStatus| {
            status
                .last_operation
                .as_ref()
                .is_some_and(|last| last.verb() == Verb::Create && last.failure.is_some())
        };
        self.last_status(key).map_or(self.is_restored(key), |status| status.owned && !has_failed(status))
    }

    /// The item's supersession, which is a sign that the store is behind Azure. It is `None` once a request
    /// has answered it.
    pub fn supersession(&self, key: ItemKey) -> Option<&Superseded> {
        let supersession = self.last_status(key)?.superseded.as_ref()?;
        let is_answered = supersession.is_answered_by(self.record.declared_at, self.record.confirmed_at)
            || self.dispatched.get(&key).is_some_and(|dispatched| supersession.is_lifted_by(dispatched));
        (!is_answered).then_some(supersession)
    }

    /// The unanswered supersessions of all items. While there is one, nothing is written to Azure for the
    /// stack.
    pub fn supersessions(&self) -> impl Iterator<Item = &Superseded> {
        let reported = self.statuses.iter().filter(|(_, (status, _))| status.superseded.is_some());
        reported.filter_map(|(key, _)| self.supersession(*key))
    }

    /// Treats every unproven supersession as answered. Call it for a stack that somebody has confirmed under
    /// this lease, since the store cannot have been swapped in that time. The items' next reconcile events
    /// store the answer.
    pub fn dismiss_unproven_supersessions(&mut self) {
        let latest = self
            .supersessions()
            .filter(|supersession| !supersession.is_proven)
            .map(|supersession| supersession.time)
            .max();
        self.record.confirmed_at = latest.unwrap_or(self.record.confirmed_at);
    }

    /// Whether it has a template or a `ttl`, so that its manifest alone does not say what becomes of it.
    pub fn changes_by_itself(&self) -> bool {
        self.record.template.is_some() || self.stack.ttl().is_some()
    }

    /// The start of the digest of the revision that Azure was last written for, if the store is proven to be behind.
    pub fn revision_in_azure(&self) -> Option<&str> {
        let latest = self.supersessions().filter(|it| it.is_proven).max_by_key(|it| it.time)?;
        Some(latest.template_revision.as_str()).filter(|revision| !revision.is_empty())
    }

    pub fn may_write(&self) -> bool {
        !self.stack.is_paused() && self.supersessions().next().is_none()
    }

    /// Whether Azure may have a resource that this stack made for the item.
    pub fn may_exist(&self, item: &Item) -> bool {
        let key = item.id.key();
        if self.dispatched.contains_key(&key) {
            return !item.rules.existing && self.answer(key).is_none_or(|status| status.owned);
        }
        let Some(parent) = item.parent.map(|parent| &self.graph.items[parent]) else { return false };
        let is_first = parent.first_children.iter().any(|child| self.graph.items[*child].id == item.id);
        (is_first || self.embedded_as(&item.id).is_some()) && self.may_exist(parent)
    }

    /// Whether, as far as this store knows, Azure has no resource of this stack's for the item.
    pub fn was_never_created(&self, item: &Item) -> bool {
        let key = item.id.key();
        if self.is_restored(key)
            || self.last_status(key).is_some_and(|status| status.was_created || status.has_stand_in)
        {
            return false;
        }
        // An item counts as ours while a refused creation is being sent again.
        let is_refused = |status: &ItemStatus| {
            status.phase() == Phase::Failed
                && matches!(&status.operations[..], [.., last] if last.was_refused && !last.is_on_stand_in && last.verb() == Verb::Create)
        };
        let parent =
            item.parent.filter(|_| !self.dispatched.contains_key(&key)).map(|it| &self.graph.items[it]);
        !self.may_exist(item)
            || self.answer(key).is_some_and(is_refused)
            || parent.is_some_and(|it| self.was_never_created(it))
    }

    /// The inputs of the item's last reconcile event.
    pub fn sent_inputs(&self, item: &Item) -> Option<&Inputs> {
        self.dispatched.get(&item.id.key())?.inputs.as_ref()
    }

    /// Whether Azure has shown the item with the ids that it names now.
    pub fn has_been_ready(&self, item: &Item) -> bool {
        let is_sent = self
            .sent_inputs(item)
            .is_some_and(|inputs| inputs.spec == item.spec || item.bound_outputs().next().is_some());
        is_sent && self.last_status(item.id.key()).is_some_and(ItemStatus::has_been_ready)
    }

    /// The status that has ended a removal. It is final, whatever changes afterwards.
    pub fn end_of(&self, removal: &Removal) -> Option<&ItemStatus> {
        self.answer(removal.id.key()).filter(|status| status.is_finished())
    }

    /// The removals that have not ended.
    pub fn open_removals(&self) -> impl Iterator<Item = &Removal> {
        self.removals.iter().filter(|removal| self.end_of(removal).is_none())
    }

    /// The removals of this resource's children that have not ended.
    pub fn open_removals_in(&self, parent: ItemKey) -> impl Iterator<Item = &Removal> {
        self.removals
            .iter()
            .filter(move |removal| removal.parent == Some(parent) && self.end_of(removal).is_none())
    }

    /// The removal of the item that led back to this one's parent, from the resource that this one names.
    pub fn leaving_counterpart(&self, item: &Item) -> Option<&Removal> {
        let (parent, referenced) = (item.id.parent()?.key(), item.references().next()?.key());
        self.removals.iter().find(|it| {
            it.kind == item.kind && it.parent == Some(referenced) && it.references.first() == Some(&parent)
        })
    }

    /// Whether nothing is being removed, and every known event belongs to a declared item.
    pub fn is_plain(&self) -> bool {
        let mut keys = self.dispatched.keys().chain(self.statuses.keys());
        !self.stack.is_deleting()
            && self.removals.is_empty()
            && keys.all(|key| self.graph.index_of(*key).is_some())
    }

    /// The items that the stack no longer has, but that have events.
    pub fn strays(&self) -> Vec<ItemKey> {
        let removals: HashSet<ItemKey> = self.removals.iter().map(|r| r.id.key()).collect();
        let is_stray = |key: &ItemKey| self.graph.index_of(*key).is_none() && !removals.contains(key);
        let mut strays: Vec<ItemKey> =
            self.dispatched.keys().chain(self.statuses.keys()).copied().filter(is_stray).collect();
        strays.sort_unstable();
        strays.dedup();
        strays
    }

    /// Drops the events of those items, and returns their keys.
    pub fn forget_strays(&mut self) -> Vec<ItemKey> {
        let strays = self.strays();
        for key in &strays {
            self.dispatched.remove(key);
            self.statuses.remove(key);
        }
        strays
    }
}
