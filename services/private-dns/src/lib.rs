//! Keeps private DNS zones, links and record sets as declared.

mod link;
mod record;
mod survey;
#[cfg(test)]
mod tests;
mod zone;

use async_trait::async_trait;
use lazuli_api::{ArmId, Kind, Service, v1::inputs::Spec};
use lazuli_arm::Arm;
use lazuli_async_op::{Declaration, Description, Failure, Found, Item, ResourceService, Sighting};
use lazuli_worker::Worker;
use serde_json::Value;

pub fn service() -> Worker {
    Worker::new(PrivateDns)
}

struct PrivateDns;

#[async_trait]
impl ResourceService for PrivateDns {
    fn service(&self) -> Service {
        Service::PrivateDns
    }

    async fn declare(&self, _: &Arm, item: &Item, found: &Found) -> Result<Declaration, Failure> {
        match &item.inputs.spec {
            Some(Spec::PrivateDnsZone(_)) => Ok(zone::declare(item, found)),
            Some(Spec::Link(link)) => Ok(link::declare(item, found, link)),
            Some(Spec::RecordSet(record)) => record::declare(item, found, record),
            _ => Err(Failure::not_served(item)),
        }
    }

    async fn survey(&self, arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
        survey::survey(arm, group).await
    }

    async fn describe(&self, _: &Arm, item: &Item, resource: &Value) -> Description {
        match item.kind {
            Kind::RecordSet => record::describe(item, resource),
            Kind::VirtualNetworkLink => link::describe(resource),
            _ => Description::default(),
        }
    }

    async fn contents(&self, arm: &Arm, item: &Item, _: &Value) -> Result<Vec<ArmId>, Failure> {
        zone::contents(arm, item).await
    }
}
