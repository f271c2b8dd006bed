//! Passes a request for a kubeconfig to the managed-cluster service, and its answer back.

use std::time::Duration;

use lazuli_api::{
    ErrorCode, Format, Item, Kind, Service,
    v1::{CredentialRequest, Error, KubeconfigReply, KubeconfigRequest},
};
use lazuli_bus::{Bus, Incoming, Outgoing, subject};
use lazuli_runtime::error_chain;
use tracing::Instrument;

use super::{Coordinator, answer::send, request};
use crate::decide::{Tracked, admit};

/// Shorter than the client's own, so that the client learns the cause.
const SERVICE_TIMEOUT: Duration = Duration::from_secs(25);

impl Coordinator {
    /// The answer comes from a task of its own, so that a slow Azure holds nothing up.
    pub(super) fn forward_kubeconfig(&self, request: &Incoming) -> Result<(), Error> {
        let KubeconfigRequest { name, namespace, cluster, admin } = request::read(request)?;
        let name = request::stack_name(request, &namespace, &name)?;
        let entry = self.find(&name)?.ok_or_else(|| admit::not_found(&name))?;
        let asking =
            CredentialRequest { cluster_id: choose(&entry.tracked, &cluster)?.id.to_string(), admin };

        let (bus, format) = (self.bus.clone(), request.format());
        let Some(reply_to) = request.reply.clone() else { return Ok(()) };
        let busy =
            |_| Error::new(ErrorCode::Unavailable, "too many requests are waiting for Azure; try again");
        let place = self.forwards.clone().try_acquire_owned().map_err(busy)?;
        let forwarding = async move {
            let _place = place;
            let reply = match fetch(&bus, &asking).await {
                Ok(reply) => Outgoing::new(reply_to, format, &reply),
                Err(error) => Outgoing::refusal(reply_to, format, error),
            };
            send(&bus, reply).await;
        };
        tokio::spawn(forwarding.in_current_span());
        Ok(())
    }
}

fn choose<'a>(stack: &'a Tracked, wanted: &str) -> Result<&'a Item, Error> {
    let clusters: Vec<&Item> =
        stack.graph.items.iter().filter(|item| item.kind == Kind::ManagedCluster).collect();
    let names = clusters.iter().map(|cluster| cluster.id.name()).collect::<Vec<_>>().join(", ");
    let mut matching =
        clusters.iter().filter(|cluster| wanted.is_empty() || cluster.id.name().eq_ignore_ascii_case(wanted));
    let cluster = match (matching.next(), matching.next()) {
        (Some(cluster), None) => *cluster,
        (Some(_), Some(_)) => {
            return Err(Error::new(ErrorCode::Invalid, format!("name one of the stack's clusters: {names}")));
        }
        (None, _) if clusters.is_empty() => {
            return Err(Error::new(ErrorCode::NotFound, "the stack has no cluster"));
        }
        (None, _) => {
            return Err(Error::new(
                ErrorCode::NotFound,
                format!("the stack has no cluster {wanted:?}, only {names}"),
            ));
        }
    };
    // Naming somebody else's cluster must not be enough to get its credentials.
    match stack.last_report(cluster.id.key()) {
        Some(report) if report.owned || report.is_ready() => Ok(cluster),
        Some(report) if report.reason == lazuli_api::Reason::NotOwned.to_string() => {
            Err(Error::new(ErrorCode::Forbidden, format!("{}: {}", cluster.path, report.message)))
        }
        _ => Err(Error::new(ErrorCode::Unavailable, format!("{} is not ready yet", cluster.path))),
    }
}

async fn fetch(bus: &Bus, request: &CredentialRequest) -> Result<KubeconfigReply, Error> {
    let unavailable = |message| Error::new(ErrorCode::Unavailable, message);
    let message = Outgoing::new(subject::CREDENTIALS.to_owned(), Format::Protobuf, request);
    let answer =
        bus.request(message, SERVICE_TIMEOUT).await.map_err(|error| unavailable(error_chain(&error)))?;
    let answer =
        answer.ok_or_else(|| unavailable(format!("{} is not running", Service::ManagedCluster.program())))?;
    let mut reply: KubeconfigReply = Format::Protobuf.decode(&answer.payload)?;
    reply.error.take().map_or(Ok(reply), Err)
}
