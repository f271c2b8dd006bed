//! Azure's documented request limits, and which of them a request counts against.

use lazuli_api::{ArmId, Kind};
use reqwest::Method;
use url::Url;

use crate::Target;

/// A token bucket within one subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Limit {
    pub name: &'static str,
    /// The resource that has a bucket of its own, or 0.
    scope: u64,
    pub size: u32,
    pub seconds_to_fill: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    Put,
    Delete,
    /// A POST, such as one that stops a cluster.
    Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    /// In lower case.
    pub subscription: String,
    pub gateway: Limit,
    pub provider: Option<Limit>,
}

const fn limit(name: &'static str, size: u32, seconds_to_fill: u32) -> Limit {
    Limit { name, scope: 0, size, seconds_to_fill }
}

pub(super) const READS: Limit = limit("reads", 250, 10);
pub(super) const WRITES: Limit = limit("writes", 200, 20);
const DELETES: Limit = limit("deletes", 200, 20);
const NETWORK_READS: Limit = limit("network_reads", 10_000, 300);
const NETWORK_WRITES: Limit = limit("network_writes", 1000, 300);
const AKS_POLLS: Limit = limit("aks_polls", 200, 100);
const AKS_OTHERS: Limit = limit("aks_others", 60, 60);

impl Limit {
    fn of(self, resource: Option<&ArmId>) -> Self {
        Self { scope: resource.map_or(0, |id| id.key().0), ..self }
    }
}

impl Charge {
    pub fn of_write(id: &ArmId, write: WriteKind) -> Self {
        let dns = |put, delete, size| limit(if write == WriteKind::Delete { delete } else { put }, size, 60);
        let provider = Kind::of(id).and_then(|kind| match kind {
            Kind::ResourceGroup => None,
            Kind::VirtualNetwork | Kind::Subnet | Kind::Peering | Kind::NetworkInterface => {
                Some(NETWORK_WRITES)
            }
            Kind::PrivateDnsZone => Some(dns("zone_writes", "zone_deletes", 40)),
            Kind::VirtualNetworkLink => Some(dns("link_writes", "link_deletes", 60).of(id.parent().as_ref())),
            Kind::RecordSet => Some(dns("record_writes", "record_deletes", 60).of(id.parent().as_ref())),
            Kind::ManagedCluster | Kind::AgentPool if write == WriteKind::Put => {
                Some(limit("aks_writes", 20, 1200).of(Some(id)))
            }
            Kind::ManagedCluster | Kind::AgentPool => Some(AKS_OTHERS),
        });
        let gateway = if write == WriteKind::Delete { DELETES } else { WRITES };
        Self { subscription: id.subscription().to_ascii_lowercase(), gateway, provider }
    }

    pub fn of_read(id: &ArmId) -> Self {
        Self { subscription: id.subscription().to_ascii_lowercase(), gateway: READS, provider: read(id) }
    }

    pub fn of(method: &Method, target: Target, url: &Url) -> Self {
        let provider = match (method, target) {
            (&Method::PUT, Target::Resource(id)) => return Self::of_write(id, WriteKind::Put),
            (&Method::DELETE, Target::Resource(id)) => return Self::of_write(id, WriteKind::Delete),
            (&Method::POST, Target::Below(id, _)) => return Self::of_write(id, WriteKind::Action),
            (_, Target::Resource(id)) => read(id),
            (_, Target::Siblings(id)) => Kind::of(id).and_then(|kind| list(kind, id.parent().as_ref())),
            (_, Target::Below(id, "ALL")) => list(Kind::RecordSet, Some(id)),
            (_, Target::Below(id, "virtualNetworkLinks")) => list(Kind::VirtualNetworkLink, Some(id)),
            (_, Target::Link(_)) => poll(&url.path().to_ascii_lowercase()),
            (_, Target::Below(..) | Target::Skus { .. }) => None,
        };
        let subscription = url.path().split('/').nth(2).unwrap_or_default().to_ascii_lowercase();
        Self { subscription, gateway: READS, provider }
    }
}

fn read(id: &ArmId) -> Option<Limit> {
    Some(match Kind::of(id)? {
        Kind::ResourceGroup => return None,
        Kind::VirtualNetwork | Kind::Subnet | Kind::Peering | Kind::NetworkInterface => NETWORK_READS,
        Kind::PrivateDnsZone => limit("zone_reads", 200, 60).of(Some(id)),
        Kind::VirtualNetworkLink => limit("link_reads", 100, 60).of(id.parent().as_ref()),
        Kind::RecordSet => limit("record_reads", 200, 60).of(id.parent().as_ref()),
        Kind::ManagedCluster => limit("aks_reads", 60, 60).of(Some(id)),
        Kind::AgentPool => AKS_OTHERS,
    })
}

fn list(kind: Kind, container: Option<&ArmId>) -> Option<Limit> {
    Some(match kind {
        Kind::ResourceGroup => return None,
        Kind::VirtualNetwork | Kind::Subnet | Kind::Peering | Kind::NetworkInterface => NETWORK_READS,
        Kind::PrivateDnsZone => limit("zone_lists", 100, 60).of(container),
        Kind::VirtualNetworkLink => limit("link_lists", 20, 60).of(container),
        Kind::RecordSet => limit("record_lists", 100, 60).of(container),
        Kind::ManagedCluster => limit("aks_lists", 60, 60).of(container),
        Kind::AgentPool => AKS_OTHERS,
    })
}

fn poll(path: &str) -> Option<Limit> {
    let providers =
        [("microsoft.containerservice/locations", AKS_POLLS), ("microsoft.network/locations", NETWORK_READS)];
    providers.into_iter().find(|(part, _)| path.contains(part)).map(|(_, limit)| limit)
}
