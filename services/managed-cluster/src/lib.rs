//! Keeps AKS clusters and agent pools as declared, and fetches kubeconfigs.

mod cluster;
mod credentials;
mod network;
mod pool;
mod survey;
#[cfg(test)]
mod tests;
mod version;

use async_trait::async_trait;
use lazuli_api::{ArmId, Kind, Service, v1::inputs::Spec};
use lazuli_arm::Arm;
use lazuli_async_op::{
    Declaration, Description, Failure, Found, Item, ResourceService, Sighting, is_stopped,
};
use lazuli_worker::Worker;
use serde_json::Value;

pub fn service() -> Worker {
    Worker::new(Clusters)
}

struct Clusters;

#[async_trait]
impl ResourceService for Clusters {
    fn service(&self) -> Service {
        Service::ManagedCluster
    }

    async fn declare(&self, _: &Arm, item: &Item, found: &Found) -> Result<Declaration, Failure> {
        match &item.inputs.spec {
            Some(Spec::ManagedCluster(cluster)) => Ok(cluster::declare(item, found, cluster)),
            Some(Spec::AgentPool(pool)) => Ok(pool::declare(item, found, pool)),
            _ => Err(Failure::not_served(item)),
        }
    }

    fn correct(&self, item: &Item, body: &mut Value) {
        match body.get_mut("properties") {
            Some(properties) if item.kind == Kind::AgentPool => pool::correct(properties),
            Some(properties) => cluster::correct(properties),
            None => {}
        }
    }

    async fn survey(&self, arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
        survey::survey(arm, group).await
    }

    async fn kubeconfig(&self, arm: &Arm, cluster: &ArmId, admin: bool) -> Result<String, Failure> {
        Ok(credentials::fetch(arm, cluster, admin).await?)
    }

    async fn foresee(&self, _: &Arm, item: &Item, resource: &Value) -> Description {
        if item.kind == Kind::AgentPool { pool::describe(resource) } else { cluster::describe(resource) }
    }

    async fn describe(&self, arm: &Arm, item: &Item, resource: &Value) -> Description {
        let mut description = self.foresee(arm, item, resource).await;
        if item.kind == Kind::AgentPool {
            return description;
        }
        match credentials::fingerprint(arm, &item.id).await {
            Ok(hash) => drop(description.outputs.insert("kubeconfigSha256".into(), hash)),
            // Nobody can use a stopped cluster's kubeconfig.
            Err(_) if is_stopped(resource) => {}
            Err(failure) => description.failure = Some(failure),
        }
        description
    }
}
