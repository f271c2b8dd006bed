//! Keeps resource groups, virtual networks, subnets and peerings as declared.

mod group;
mod peering;
mod subnet;
mod survey;
mod virtual_network;

use async_trait::async_trait;
use azure_mgmt_network::package_2024_03::models::SubResource;
use lazuli_api::{ArmId, Kind, Service, v1::inputs::Spec};
use lazuli_arm::Arm;
use lazuli_async_op::{Declaration, Description, Failure, Found, Item, ResourceService, Sighting};
use lazuli_worker::Worker;
use serde_json::Value;

pub fn service() -> Worker {
    Worker::new(Network)
}

struct Network;

#[async_trait]
impl ResourceService for Network {
    fn service(&self) -> Service {
        Service::Network
    }

    async fn declare(&self, _: &Arm, item: &Item, found: &Found) -> Result<Declaration, Failure> {
        match &item.inputs.spec {
            None if item.kind == Kind::ResourceGroup => Ok(group::declare(item, found)),
            Some(Spec::VirtualNetwork(vnet)) => virtual_network::declare(item, found, vnet),
            Some(Spec::Subnet(subnet)) => subnet::declare(item, found, subnet),
            Some(Spec::Peering(peering)) => peering::declare(item, found, peering),
            _ => Err(Failure::not_served(item)),
        }
    }

    async fn survey(&self, arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
        survey::survey(arm, group).await
    }

    async fn describe(&self, _: &Arm, item: &Item, resource: &Value) -> Description {
        match item.kind {
            Kind::VirtualNetwork => virtual_network::describe(resource).unwrap_or_else(Description::from),
            Kind::Subnet => subnet::describe(resource).unwrap_or_else(Description::from),
            Kind::Peering => peering::describe(resource),
            _ => Description::default(),
        }
    }

    async fn contents(&self, arm: &Arm, item: &Item, resource: &Value) -> Result<Vec<ArmId>, Failure> {
        match item.kind {
            Kind::VirtualNetwork => virtual_network::contents(resource),
            Kind::Subnet => subnet::contents(resource),
            _ => group::contents(arm, item).await,
        }
    }
}

/// A reference by ARM id, if the manifest gives one.
fn reference(id: &str) -> Option<SubResource> {
    (!id.is_empty()).then(|| SubResource { id: Some(id.to_owned()) })
}
