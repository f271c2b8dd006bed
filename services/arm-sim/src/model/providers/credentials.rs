//! A cluster's kubeconfigs. They stay the same until the control API rotates them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::json;

use crate::model::arm_error::ArmError;
use crate::model::id::Kind;
use crate::model::json::Json;
use crate::model::message::Response;
use crate::model::random::letters;
use crate::model::store::Resource;

pub fn list(cluster: &Resource, action: &str) -> Result<Response, ArmError> {
    let admin = match (cluster.id.kind, action.to_lowercase().as_str()) {
        (Kind::Cluster, "listclusteradmincredential") => true,
        (Kind::Cluster, "listclusterusercredential") => false,
        _ => {
            return Err(ArmError::new(
                404,
                "InvalidAction",
                format!("The action '{action}' is not modelled."),
            ));
        }
    };
    if admin && cluster.properties()["disableLocalAccounts"] == true {
        return Err(ArmError::aks(
            400,
            "BadRequest",
            "Static credentials are not allowed: local accounts are disabled.",
        ));
    }
    if cluster.state == "Creating" {
        return Err(ArmError::aks(
            400,
            "BadRequest",
            "The cluster has no credentials until it has been created.",
        ));
    }
    let role = if admin { "clusterAdmin" } else { "clusterUser" };
    let value = BASE64_STANDARD.encode(kubeconfig(cluster, role, admin));
    Ok(Response::json(200, json!({"kubeconfigs": [{"name": role, "value": value}]})))
}

fn kubeconfig(cluster: &Resource, role: &str, admin: bool) -> String {
    let (name, properties) = (cluster.id.name(), cluster.properties());
    let host = properties["privateFQDN"].as_str().unwrap_or(properties["fqdn"].text());
    let user = format!("{role}_{}_{name}", cluster.id.group);
    let authority = letters(&mut Rng::with_seed(cluster.seed), 64);
    let token = letters(&mut Rng::with_seed(cluster.seed.wrapping_add(1 + u64::from(admin))), 64);
    format!(
        "apiVersion: v1
kind: Config
clusters:
- name: {name}
  cluster:
    certificate-authority-data: {authority}
    server: https://{host}:443
contexts:
- name: {name}
  context:
    cluster: {name}
    user: {user}
current-context: {name}
users:
- name: {user}
  user:
    token: simulated-{token}
"
    )
}
