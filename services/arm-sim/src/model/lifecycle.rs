//! How changes reach the store: at once, or through an operation that starts now and ends later.

use super::arm_error::ArmError;
use super::clock::Millis;
use super::faults::{Effect, Stage, Subject, injected_error};
use super::id::{Kind, ResourceId};
use super::operations::{Operation, Outcome, Work};
use super::providers::{Change, group, peering};
use super::random::guid;
use super::store::{Resource, SUCCEEDED};
use super::{Cloud, variation};

/// How long the gateway takes to learn that a cluster is gone.
const GATEWAY_LAG_SECONDS: f64 = 10.0;

impl Cloud {
    /// Ends every operation that is due, each at its own time.
    pub(super) fn advance_to(&mut self, now: Millis) {
        while let Some((due_at, id)) = self.operations.next_due(now) {
            self.now = due_at;
            self.end_operation(&id, None);
        }
        self.now = now;
    }

    /// How long an operation, or the wait before a poll of it, lasts here if it lasts `seconds` in Azure.
    pub(super) fn operation_millis(&self, seconds: f64) -> Millis {
        self.scale.millis(self.operation_time.map_or(seconds, |time| time.as_secs_f64()))
    }

    /// An operation that takes `seconds` in Azure and succeeds. It is not yet running.
    pub(super) fn new_operation(
        &mut self,
        method: &str,
        id: &ResourceId,
        seconds: f64,
        work: Work,
    ) -> Operation {
        let candidates = [self.store.parent(id), self.store.get(&id.key), self.store.get(&id.scope_key())];
        let planned = if let Work::Apply(change) = &work { change.body["location"].as_str() } else { None };
        let mut stored =
            candidates.into_iter().flatten().filter_map(|resource| resource.body["location"].as_str());
        let location = planned.or_else(|| stored.next()).unwrap_or("global").to_owned();
        let seconds = self.vary.map_or(seconds, |seed| variation::seconds(seed, method, id, seconds));
        Operation {
            id: guid(&mut self.rng),
            method: method.to_owned(),
            resource: id.clone(),
            location,
            started_at: self.now,
            due_at: Some(self.now.saturating_add(self.operation_millis(seconds))),
            ended_at: None,
            outcome: Outcome::Succeeded,
            work,
            held_by: None,
        }
    }

    /// Sets an operation running, subject to the faults and holds that match it.
    pub(super) fn start_operation(&mut self, mut operation: Operation) -> Operation {
        let subject = Subject::of_resource(&operation.method, &operation.resource);
        match self.faults.strike(&subject, Stage::Outcome).map(|(_, effect)| effect) {
            Some(Effect::FailOperation { code, message, details }) => {
                operation.outcome = Outcome::Failed(injected_error(400, &code, message, details));
            }
            Some(Effect::CancelOperation {}) => operation.outcome = Outcome::superseded(),
            Some(Effect::EndlessOperation {}) => operation.due_at = None,
            _ => {}
        }
        operation.held_by = self.faults.strike(&subject, Stage::Hold).map(|(hold, _)| hold);
        self.log.operation(&operation);
        self.operations.insert(operation.clone());
        operation
    }

    /// Ends a running operation now, with its own outcome unless one is given.
    pub(super) fn end_operation(&mut self, id: &str, outcome: Option<Outcome>) {
        let Some(mut operation) = self.operations.remove(id) else { return };
        if operation.ended_at.is_none() {
            let work = std::mem::take(&mut operation.work);
            operation.outcome =
                self.finish_work(&operation.resource, work, outcome.unwrap_or(operation.outcome));
            operation.ended_at = Some(self.now);
            self.log.operation(&operation);
        }
        self.operations.insert(operation);
    }

    fn finish_work(&mut self, id: &ResourceId, work: Work, outcome: Outcome) -> Outcome {
        match (work, &outcome) {
            (Work::Settle(keys), _) => keys.iter().for_each(|key| self.set_state(key, outcome.status())),
            (Work::Apply(change), Outcome::Succeeded) => drop(self.apply(id, change, SUCCEEDED)),
            (Work::Remove, Outcome::Succeeded) => match self.obstacle_to_removal(id) {
                Some(error) => return self.finish_work(id, Work::Remove, Outcome::Failed(error)),
                None => {
                    self.remove_softly(id, false);
                    if id.kind == Kind::Cluster {
                        let until = self.now.saturating_add(self.scale.millis(GATEWAY_LAG_SECONDS));
                        self.operations.just_deleted.insert(id.key.clone(), (), until, self.now);
                    }
                }
            },
            // A group or a DNS resource that could not be deleted is as it was before.
            (Work::Remove, _) if id.kind == Kind::Group || id.kind.is_dns() => {
                self.set_state(&id.key, SUCCEEDED)
            }
            (Work::Remove, _) => self.set_state(&id.key, outcome.status()),
            (Work::Apply(_) | Work::Nothing, _) => {}
        }
        outcome
    }

    fn obstacle_to_removal(&self, id: &ResourceId) -> Option<ArmError> {
        (id.kind == Kind::Group).then(|| group::obstacle_to_deletion(&self.store, id))?
    }

    /// Stores a change, and returns the keys of the resources that it wrote.
    pub(super) fn apply(&mut self, id: &ResourceId, change: Change, state: &str) -> Vec<String> {
        for removed in &change.removed {
            self.remove_with_contents(removed);
        }
        let mut keys = Vec::new();
        for (id, body) in [(id.clone(), change.body)].into_iter().chain(change.children) {
            let (id, seed, created_at) = match self.store.get(&id.key) {
                Some(existing) => (existing.id.clone(), existing.seed, existing.created_at),
                None => (id, self.rng.u64(..), self.now),
            };
            self.touch_parent_of(&id);
            keys.push(id.key.clone());
            let (etag, state) = (guid(&mut self.rng), state.to_owned());
            self.store.insert(Resource { id, body, state, etag, created_at, changed_at: self.now, seed });
        }
        keys
    }

    pub(super) fn set_state(&mut self, key: &str, state: &str) {
        self.edit(key, |resource| resource.state = state.to_owned());
    }

    /// Changes a resource in place, giving it a new etag.
    pub(super) fn edit(&mut self, key: &str, change: impl FnOnce(&mut Resource)) {
        let Some(id) = self.store.get(key).map(|resource| resource.id.clone()) else { return };
        let (etag, now) = (guid(&mut self.rng), self.now);
        self.store.update(key, |resource| {
            change(resource);
            (resource.etag, resource.changed_at) = (etag, now);
        });
        self.touch_parent_of(&id);
    }

    /// Removes a resource and all inside it, cancelling their operations.
    pub(super) fn remove_with_contents(&mut self, id: &ResourceId) {
        let running: Vec<String> =
            self.operations.running_within(id).map(|operation| operation.id.clone()).collect();
        for operation in running {
            self.end_operation(&operation, Some(Outcome::superseded()));
        }
        let contents: Vec<String> =
            self.store.descendants(id).map(|resource| resource.id.key.clone()).collect();
        let partners: Vec<String> = (contents.iter().chain([&id.key]))
            .filter_map(|key| peering::partner(&self.store, self.store.get(key)?))
            .map(|partner| partner.id.key.clone())
            .collect();
        for key in partners {
            self.edit(&key, peering::disconnect);
        }
        let removed: Vec<Resource> =
            contents.iter().chain([&id.key]).filter_map(|key| self.store.remove(key)).collect();
        for companion in removed.iter().flat_map(|resource| (resource.id.quirks().companions)(resource)) {
            self.remove_with_contents(&companion);
        }
        self.touch_parent_of(id);
    }

    /// Moves the etag of a parent whose body embeds its children, as a vnet's does.
    fn touch_parent_of(&mut self, id: &ResourceId) {
        if let Some(parent) = id.parent().filter(|it| it.kind == Kind::Vnet || it.quirks().embeds.is_some()) {
            self.edit(&parent.key, |_| {});
        }
    }
}
