//! Private DNS zones, and the errors that links and record sets share with them.

use serde_json::{Value, json};

use super::{Change, Pace, Provider, View, Write, record_set};
use crate::model::arm_error::ArmError;
use crate::model::clock::TimeScale;
use crate::model::id::{Kind, ResourceId};
use crate::model::json::Json;
use crate::model::operations::Operations;
use crate::model::random::letters;
use crate::model::store::{Index, Resource, Store};

pub const MAX_RECORD_SETS: usize = 25_000;
pub const MAX_LINKS: usize = 1000;
pub const MAX_REGISTERING_LINKS: usize = 100;
const MAX_ZONES_PER_SUBSCRIPTION: usize = 1000;
const COUNTERS: [&str; 3] =
    ["numberOfRecordSets", "numberOfVirtualNetworkLinks", "numberOfVirtualNetworkLinksWithRegistration"];

pub struct Zone;

impl Provider for Zone {
    fn plan(&self, write: &Write<'_>, mut body: Value) -> Result<(Change, Pace), ArmError> {
        let properties = body.child("properties");
        COUNTERS.into_iter().for_each(|counter| drop(properties.unset(counter)));
        write.keep_read_only(properties, &["internalId"]);
        properties.fill(&json!({"internalId": letters(&mut write.rng(), 80)}))?;
        properties.set("maxNumberOfRecordSets", MAX_RECORD_SETS);
        properties.set("maxNumberOfVirtualNetworkLinks", MAX_LINKS);
        properties.set("maxNumberOfVirtualNetworkLinksWithRegistration", MAX_REGISTERING_LINKS);

        let mut change = Change::to(body);
        if write.existing.is_none() {
            let zones = write.store.count(&Index::of_type(&write.id.subscription, &write.id.resource_type));
            check_limit(zones, MAX_ZONES_PER_SUBSCRIPTION, "zones in a subscription")?;
            change.children.push(record_set::start_of_authority(write.id));
        }
        Ok((change, Pace::Deferred { seconds: 32.0 }))
    }

    fn plan_delete(
        &self,
        store: &Store,
        operations: &Operations,
        zone: &Resource,
    ) -> Result<Option<f64>, ArmError> {
        let unborn = operations.running_within(&zone.id).map(|operation| &operation.resource);
        let mut nested = store.list(&links_of(&zone.id)).map(|link| &link.id).chain(unborn);
        let Some(link) = nested.find(|id| id.kind == Kind::Link) else { return Ok(Some(32.0)) };
        let message = format!(
            "Cannot delete resource while nested resources exist, such as '{}'.",
            link.within_group()
        );
        Err(ArmError::new(409, "CannotDeleteResource", message))
    }

    fn complete(&self, view: &View<'_>, zone: &Resource, body: &mut Value) {
        let counts = [
            view.store.count(&Index::RecordSets(zone.id.key.clone())),
            view.store.count(&links_of(&zone.id)),
            registering_links(view.store, &zone.id),
        ];
        for (counter, count) in COUNTERS.into_iter().zip(counts) {
            body.child("properties").set(counter, count);
        }
    }

    fn quote_etag(&self, guid: &str) -> String {
        guid.to_owned()
    }

    fn honours_if_none_match(&self) -> bool {
        true
    }

    fn precondition_failed(&self, message: String) -> Option<ArmError> {
        Some(ArmError::dns(412, "PreconditionFailed", message).late())
    }

    fn busy(&self, id: &ResourceId, _: TimeScale) -> ArmError {
        ArmError::dns(409, "Conflict", format!("Another operation is pending for '{}'.", id.name()))
    }
}

pub fn links_of(zone: &ResourceId) -> Index {
    Index::children(zone, "virtualNetworkLinks")
}

pub fn registers(link: &Resource) -> bool {
    link.properties()["registrationEnabled"] == true
}

pub fn registering_links(store: &Store, zone: &ResourceId) -> usize {
    store.list(&links_of(zone)).filter(|link| registers(link)).count()
}

pub fn not_found_as_parent(zone: &ResourceId) -> ArmError {
    let message = format!("The operation failed because the parent resource '{zone}' could not be found.");
    ArmError::new(404, "ParentResourceNotFound", message)
}

/// Fails if there is no room for one more.
pub fn check_limit(count: usize, limit: usize, what: &str) -> Result<(), ArmError> {
    if count < limit {
        return Ok(());
    }
    Err(ArmError::dns(400, "BadRequest", format!("There can be at most {limit} {what}.")))
}
