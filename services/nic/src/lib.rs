//! Keeps network interfaces as declared.

mod interface;
mod skus;
mod survey;

use async_trait::async_trait;
use lazuli_api::{ArmId, Service, v1::inputs::Spec};
use lazuli_arm::Arm;
use lazuli_async_op::{Declaration, Description, Failure, Found, Item, ResourceService, Sighting};
use lazuli_worker::Worker;
use serde_json::Value;

pub fn service() -> Worker {
    Worker::new(Interfaces::default())
}

#[derive(Default)]
struct Interfaces {
    skus: skus::Cache,
}

#[async_trait]
impl ResourceService for Interfaces {
    fn service(&self) -> Service {
        Service::Nic
    }

    async fn declare(&self, arm: &Arm, item: &Item, found: &Found) -> Result<Declaration, Failure> {
        let Some(Spec::NetworkInterface(nic)) = &item.inputs.spec else {
            return Err(Failure::not_served(item));
        };
        let accelerated = match nic.accelerated_networking {
            None if !nic.vm_size.is_empty() => Some(self.skus.is_accelerated(arm, item, &nic.vm_size).await?),
            declared => declared,
        };
        interface::declare(item, found, nic, accelerated)
    }

    async fn survey(&self, arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
        survey::survey(arm, group).await
    }

    async fn describe(&self, _: &Arm, _: &Item, resource: &Value) -> Description {
        interface::describe(resource).unwrap_or_else(Description::from)
    }
}
