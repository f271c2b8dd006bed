//! The exchanges that cannot be replayed, and why.

use super::recording::Exchange;
use crate::model::Cloud;
use crate::model::id::{Kind, ResourceId};
use crate::model::json::Json;
use crate::model::route::Route;

const ACTIONS: &[&str] =
    &["listclusteradmincredential", "listclusterusercredential", "start", "stop", "abort"];
const LOCKS: &[&str] =
    &["AnotherOperationInProgress", "RetryableError", "ReferencedResourceNotProvisioned", "EtagMismatch"];
/// The error codes whose cause lies in the subscription and not in the request. The control API can inject
/// them.
const CIRCUMSTANCES: &[&str] =
    &["Quota", "ScopeLocked", "MissingSubscriptionRegistration", "NicReservedForAnotherVm"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Skip {
    /// A type or an action that is not modelled.
    NotModelled,
    /// An outage, throttling, a role, a policy, a quota or a management lock.
    Circumstance,
    /// A refusal because of an operation or a user that the recording does not show.
    UnseenObstacle,
    /// A poll or a page whose beginning was not replayed, or a poll of a write that finished at once here.
    NoBeginning,
}

pub fn skip(cloud: &Cloud, exchange: &Exchange, route: &Route) -> Option<Skip> {
    let modelled = match route {
        Route::Resource(id) | Route::Tags(id) => id.kind != Kind::Foreign,
        Route::Action(id, action) => id.kind.is_aks() && ACTIONS.contains(&action.to_lowercase().as_str()),
        Route::List(listing) => listing.kind != Kind::Foreign,
        Route::Skus | Route::Subscriptions | Route::TenantRoles(_) => false,
        Route::Providers | Route::Provider(_) | Route::Register(_) => false,
        Route::KubernetesVersions | Route::UpgradeProfile(_) | Route::Permissions => true,
        Route::OperationStatus(_) | Route::OperationResult(_) => true,
    };
    let (status, code) = (exchange.azure.status, exchange.azure.code());
    let is_lock = LOCKS.contains(&code) || (status == 409 && code == "OperationNotAllowed");
    match route {
        _ if !modelled => Some(Skip::NotModelled),
        _ if exchange.azure.is_success() => None,
        _ if is_lock => cloud.operations.running().next().is_none().then_some(Skip::UnseenObstacle),
        _ if matches!(status, 401 | 403 | 408 | 429 | 500..) || exchange.azure.body.is_string() => {
            Some(Skip::Circumstance)
        }
        _ if CIRCUMSTANCES.iter().any(|cause| code.contains(cause)) => Some(Skip::Circumstance),
        Route::Resource(id) if code.starts_with("InUse") || code == "CannotDeleteResource" => {
            (!blames_known_user(cloud, exchange, id)).then_some(Skip::UnseenObstacle)
        }
        _ => None,
    }
}

/// Whether the refusal's message names a link that the simulator has, or a NIC whose subnets it knows.
fn blames_known_user(cloud: &Cloud, exchange: &Exchange, id: &ResourceId) -> bool {
    let message = exchange.azure.error()["message"].text().to_lowercase();
    cloud.store.all().any(|other| match other.id.kind {
        Kind::Nic => {
            !other.ip_configurations().is_empty() && message.contains(&other.id.within_group().to_lowercase())
        }
        Kind::Link => other.id.is_within(id),
        _ => false,
    })
}
