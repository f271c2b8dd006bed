//! Kubeconfigs, which are fetched when asked for and never kept.

use async_trait::async_trait;
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::StreamExt;
use lazuli_api::{
    ArmId, ErrorCode, Format, Kind,
    v1::{CredentialRequest, Error, KubeconfigReply},
};
use lazuli_arm::{Arm, ArmError, Target};
use lazuli_async_op::Failure;
use lazuli_bus::{Bus, BusError, Incoming, Outgoing, subject};
use lazuli_runtime::{error_chain, trace};
use lazuli_worker::Responder;
use sha2::{Digest, Sha256};
use tracing::Instrument;

const CONCURRENT_REQUESTS: usize = 16;

async fn fetch(arm: &Arm, cluster: &ArmId, admin: bool) -> Result<String, ArmError> {
    let action = if admin { "listClusterAdminCredential" } else { "listClusterUserCredential" };
    let body = arm.post(Target::Below(cluster, action)).await?.body.unwrap_or_default();
    let decoded =
        body["kubeconfigs"][0]["value"].as_str().and_then(|value| BASE64_STANDARD.decode(value).ok());
    let text = decoded.and_then(|bytes| String::from_utf8(bytes).ok());
    text.filter(|text| !text.is_empty()).ok_or(ArmError::Malformed("a kubeconfig"))
}

/// Of the user's kubeconfig, which a cluster without local accounts has too.
pub(crate) async fn fingerprint(arm: &Arm, cluster: &ArmId) -> Result<String, Failure> {
    match fetch(arm, cluster, false).await {
        Ok(kubeconfig) => Ok(hex::encode(Sha256::digest(kubeconfig))),
        Err(error) => {
            let mut failure = Failure::from(error);
            failure.error.message.insert_str(0, "cannot fetch the kubeconfig: ");
            Err(failure)
        }
    }
}

pub(crate) struct Kubeconfigs;

#[async_trait]
impl Responder for Kubeconfigs {
    async fn respond(&self, bus: &Bus, arm: &Arm) -> Result<(), BusError> {
        let requests = bus.subscribe(subject::CREDENTIALS, Some("managed-cluster")).await?;
        let answering = requests.for_each_concurrent(CONCURRENT_REQUESTS, |request| {
            let span = tracing::info_span!("kubeconfig", otel.kind = "server");
            let span = trace::continued(span, request.traceparent());
            answer(bus, arm, request).instrument(span)
        });
        answering.await;
        Ok(())
    }
}

async fn answer(bus: &Bus, arm: &Arm, request: Incoming) {
    let Some(reply_to) = request.reply else { return };
    let fetching = async {
        let request: CredentialRequest = Format::Protobuf.decode(&request.payload)?;
        let cluster = request.cluster_id.parse().ok().filter(|id| Kind::of(id) == Some(Kind::ManagedCluster));
        let cluster = cluster.ok_or_else(|| Error::new(ErrorCode::Invalid, "not the id of a cluster"))?;
        let fetched = fetch(arm, &cluster, request.admin).await;
        fetched.map_err(|error| Error::new(ErrorCode::AzureError, error.failure().to_string()))
    };
    let reply = match fetching.await {
        Ok(kubeconfig) => KubeconfigReply { kubeconfig, error: None },
        Err(error) => KubeconfigReply { kubeconfig: String::new(), error: Some(error) },
    };
    if let Err(error) = bus.send(Outgoing::new(reply_to, Format::Protobuf, &reply)).await {
        tracing::warn!("{}", error_chain(&error));
    }
}
