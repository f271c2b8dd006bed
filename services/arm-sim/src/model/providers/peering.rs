//! Peerings between virtual networks. Each side is a resource of its own.

use serde_json::{Value, json};

use super::addresses::{overlap, vnet_prefixes};
use super::subnet::Subnet;
use super::{Change, Pace, Provider, View, Write, references};
use crate::model::arm_error::ArmError;
use crate::model::id::{Kind, ResourceId};
use crate::model::json::Json;
use crate::model::operations::Operations;
use crate::model::store::{Index, Resource, SUCCEEDED, Store};

pub const PEERINGS: &str = "virtualNetworkPeerings";

pub struct Peering;

impl Provider for Peering {
    fn plan(&self, write: &Write<'_>, mut body: Value) -> Result<(Change, Pace), ArmError> {
        let vnet = write.store.parent(write.id).ok_or_else(|| ArmError::resource_not_found(write.id))?;
        fill_and_check(write, &mut body, &vnet.body)?;
        Ok((Change::to(body), Pace::Visible { state: "Updating", seconds: 10.0 }))
    }

    fn plan_delete(&self, _: &Store, _: &Operations, _: &Resource) -> Result<Option<f64>, ArmError> {
        Ok(Some(10.0))
    }

    fn complete(&self, view: &View<'_>, peering: &Resource, body: &mut Value) {
        let leads_back = |other: &Resource| {
            peering.id.parent().is_some_and(|own| remote_of(other.properties()).to_lowercase() == own.key)
        };
        let state = match view.store.referenced(remote_of(peering.properties()), Kind::Vnet) {
            None => "Disconnected",
            Some(remote) if view.store.list(&Index::children(&remote.id, PEERINGS)).any(leads_back) => {
                "Connected"
            }
            Some(_) => "Initiated",
        };
        body.child("properties").set("peeringState", state);
    }

    fn missing(&self, id: &ResourceId) -> ArmError {
        Subnet.missing(id)
    }
}

fn remote_of(properties: &Value) -> &str {
    properties["remoteVirtualNetwork"]["id"].text()
}

/// Fills in a peering's defaults and, if it is new, checks the other side against `vnet`, a body.
pub fn fill_and_check(write: &Write<'_>, body: &mut Value, vnet: &Value) -> Result<(), ArmError> {
    let properties = body.child("properties");
    properties.unset("peeringState");
    properties.fill(&json!({
        "allowVirtualNetworkAccess": true, "allowForwardedTraffic": false,
        "allowGatewayTransit": false, "useRemoteGateways": false,
    }))?;
    let id = remote_of(properties);
    let refuse = |code, cause| Err(ArmError::network(400, code, format!("Virtual network {id} {cause}.")));
    if write.seeding
        || (write.existing.is_some() && remote_of(write.old_properties()).eq_ignore_ascii_case(id))
    {
        return Ok(());
    }
    if write.existing.is_some() {
        return refuse("ChangingRemoteVirtualNetworkNotAllowed", "is not the one that was peered");
    }
    let remote = write.store.referenced(id, Kind::Vnet).ok_or_else(|| references::not_found(write, id))?;
    if remote.state != SUCCEEDED {
        return refuse("ReferencedResourceNotProvisioned", "is not in Succeeded state");
    }
    let (ours, theirs) = (vnet_prefixes(vnet)?, vnet_prefixes(&remote.body)?);
    if ours.iter().any(|our| theirs.iter().any(|their| overlap(our, their))) {
        return refuse("VnetAddressSpacesOverlap", "has an overlapping address space");
    }
    Ok(())
}
