//! Which of Azure's request limits a request counts against: one of ARM's, and one that its kind names.

use lazuli_api::{ArmId, Kind, Per, RequestLimit};
use reqwest::Method;
use url::Url;

use crate::Target;

/// A token bucket within one subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Limit {
    pub name: &'static str,
    /// The key of the resource that has this bucket to itself, or 0 if the whole subscription shares it.
    scope: u64,
    pub size: u32,
    pub seconds_to_fill: u32,
}

/// The kind of a write, which decides the limits that it counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteKind {
    /// A PUT, which creates or updates a resource.
    Put,
    /// A DELETE, which ARM counts apart from other writes.
    Delete,
    /// A POST, such as one that stops a resource.
    Action,
}

/// The buckets from which one request takes a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Charge {
    /// The subscription's id, in lower case.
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

impl Limit {
    /// The bucket that a provider's limit keeps for this resource.
    fn of(limit: RequestLimit, id: Option<&ArmId>) -> Self {
        let scope = match limit.per {
            Per::Subscription => None,
            Per::Parent => id.and_then(ArmId::parent).map(|parent| parent.key()),
            Per::Resource => id.map(ArmId::key),
        };
        let RequestLimit { name, size, seconds_to_fill, .. } = limit;
        Self { name, scope: scope.map_or(0, |key| key.0), size, seconds_to_fill }
    }
}

impl Charge {
    fn new(id: &ArmId, gateway: Limit, provider: Option<RequestLimit>) -> Self {
        let provider = provider.map(|limit| Limit::of(limit, Some(id)));
        Self { subscription: id.subscription().to_ascii_lowercase(), gateway, provider }
    }

    pub fn of_write(id: &ArmId, kind: Option<Kind>, write: WriteKind) -> Self {
        match write {
            WriteKind::Put => Self::new(id, WRITES, kind.and_then(|kind| kind.limits.put)),
            WriteKind::Delete => Self::new(id, DELETES, kind.and_then(|kind| kind.limits.delete)),
            WriteKind::Action => Self::new(id, WRITES, kind.and_then(|kind| kind.limits.action)),
        }
    }

    pub fn of_read(id: &ArmId, kind: Option<Kind>) -> Self {
        Self::new(id, READS, kind.and_then(|kind| kind.limits.read))
    }

    fn of_list(entry: &ArmId, kind: Option<Kind>) -> Self {
        Self::new(entry, READS, kind.and_then(|kind| kind.limits.list))
    }

    /// `kind` is the kind of the target's resource.
    pub fn of(method: &Method, target: Target, kind: Option<Kind>, url: &Url) -> Self {
        match (method, target) {
            (&Method::PUT, Target::Resource(id)) => Self::of_write(id, kind, WriteKind::Put),
            (&Method::DELETE, Target::Resource(id)) => Self::of_write(id, kind, WriteKind::Delete),
            (&Method::POST, Target::Below(id, _)) => Self::of_write(id, kind, WriteKind::Action),
            (_, Target::Resource(id)) => Self::of_read(id, kind),
            (_, Target::Siblings(id) | Target::SubscriptionWide(id)) => Self::of_list(id, kind),
            (_, Target::Below(id, collection)) => {
                let entry = id.child(collection, "any");
                Self::of_list(&entry, Kind::of(&entry))
            }
            (_, Target::Link(_) | Target::Query(_)) => {
                let path = url.path().to_ascii_lowercase();
                let subscription = path.split('/').nth(2).unwrap_or_default().to_owned();
                let gateway = if method == Method::GET { READS } else { WRITES };
                Self { subscription, gateway, provider: poll_limit(&path) }
            }
        }
    }
}

/// A poll URL names only the provider, so any kind of that provider can tell the limit.
fn poll_limit(path: &str) -> Option<Limit> {
    let provider = path.split_once("/locations")?.0.rsplit('/').next()?;
    let is_of_provider =
        |kind: &Kind| kind.arm_type.split('/').next().is_some_and(|it| it.eq_ignore_ascii_case(provider));
    Kind::all().filter(is_of_provider).find_map(|kind| kind.limits.poll).map(|limit| Limit::of(limit, None))
}
