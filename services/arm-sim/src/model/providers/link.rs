//! Links from a private DNS zone to a virtual network.

use serde_json::{Value, json};

use super::zone::{self, Zone, registers};
use super::{Change, Pace, Provider, View, Write};
use crate::model::arm_error::ArmError;
use crate::model::clock::TimeScale;
use crate::model::id::{Kind, ResourceId};
use crate::model::json::Json;
use crate::model::operations::Operations;
use crate::model::store::{Index, Resource, Store};

/// How long a registering link stays InProgress after its operation has succeeded.
const REGISTRATION_SECONDS: f64 = 10.0;

pub struct Link;

impl Provider for Link {
    fn plan(&self, write: &Write<'_>, mut body: Value) -> Result<(Change, Pace), ArmError> {
        let properties = body.child("properties");
        properties.unset("virtualNetworkLinkState");
        properties.fill(&json!({"registrationEnabled": false, "virtualNetwork": {"id": ""}}))?;
        let zone = write.id.parent().ok_or_else(|| ArmError::resource_not_found(write.id))?;
        if zone.name().starts_with("privatelink.") {
            properties.fill(&json!({"resolutionPolicy": "Default"}))?;
        }
        let Some(vnet) =
            ResourceId::parse(properties["virtualNetwork"]["id"].text()).filter(|id| id.kind == Kind::Vnet)
        else {
            return Err(ArmError::dns(
                400,
                "BadRequest",
                "'virtualNetwork.id' must be a virtual network's id.",
            ));
        };
        check_vnet(write, &zone, &vnet, properties["registrationEnabled"] == true).map_err(ArmError::late)?;
        Ok((Change::to(body), Pace::Deferred { seconds: 31.0 }))
    }

    fn plan_delete(&self, _: &Store, _: &Operations, _: &Resource) -> Result<Option<f64>, ArmError> {
        Ok(Some(31.0))
    }

    fn complete(&self, view: &View<'_>, link: &Resource, body: &mut Value) {
        let age = view.now.saturating_sub(link.changed_at);
        let registering = registers(link) && age < view.scale.millis(REGISTRATION_SECONDS);
        body.child("properties")
            .set("virtualNetworkLinkState", if registering { "InProgress" } else { "Completed" });
    }

    fn quote_etag(&self, guid: &str) -> String {
        format!("\"{guid}\"")
    }

    fn honours_if_none_match(&self) -> bool {
        true
    }

    fn precondition_failed(&self, message: String) -> Option<ArmError> {
        Zone.precondition_failed(message)
    }

    fn parent_missing(&self, zone: &ResourceId) -> ArmError {
        zone::not_found_as_parent(zone)
    }

    fn busy(&self, id: &ResourceId, scale: TimeScale) -> ArmError {
        Zone.busy(id, scale)
    }
}

fn check_vnet(
    write: &Write<'_>,
    zone: &ResourceId,
    vnet: &ResourceId,
    registering: bool,
) -> Result<(), ArmError> {
    let store = write.store;
    if store.get(&vnet.key).is_none() && !write.seeding {
        return Err(ArmError::dns(400, "BadRequest", format!("Virtual network '{vnet}' was not found.")));
    }
    match write.old_properties()["virtualNetwork"]["id"].as_str() {
        Some(old) if old.to_lowercase() != vnet.key && !write.seeding => {
            return Err(ArmError::dns(400, "BadRequest", "A link's virtual network cannot be changed."));
        }
        Some(_) => {}
        None => zone::check_limit(store.count(&zone::links_of(zone)), zone::MAX_LINKS, "links in a zone")?,
    }
    for other in store.list(&Index::Users(vnet.key.clone())).filter(|other| other.id.key != write.id.key) {
        if other.id.is_within(zone) {
            return Err(ArmError::dns(409, "Conflict", format!("The zone is already linked to '{vnet}'.")));
        }
        if registering && registers(other) {
            return Err(ArmError::dns(
                409,
                "Conflict",
                format!("'{vnet}' already registers in another zone."),
            ));
        }
    }
    if registering && !write.existing.is_some_and(registers) {
        zone::check_limit(
            zone::registering_links(store, zone),
            zone::MAX_REGISTERING_LINKS,
            "registering links",
        )?;
    }
    Ok(())
}
