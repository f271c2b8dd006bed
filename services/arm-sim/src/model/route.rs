//! What an ARM path names.

use percent_encoding::percent_decode_str;

use super::arm_error::ArmError;
use super::id::{GROUP_TYPE, Kind, ResourceId};
use super::providers::generic::authorization::DEFINITION;
use super::providers::generic::vault::DELETED_VAULT;
use super::store::Index;

#[derive(Debug)]
pub enum Route {
    Resource(ResourceId),
    List(Listing),
    /// A POST to `{id}/{action}`.
    Action(ResourceId, String),
    Tags(ResourceId),
    Skus,
    /// The Kubernetes versions of a region.
    KubernetesVersions,
    /// The upgrades that are open to a cluster or a pool.
    UpgradeProfile(ResourceId),
    /// What the caller may do in a subscription or a group.
    Permissions,
    /// The subscriptions that the caller can see.
    Subscriptions,
    /// The subscription's resource providers.
    Providers,
    /// One resource provider, by its namespace.
    Provider(String),
    /// The action that registers a namespace.
    Register(String),
    /// The built-in roles, or one of them, at the scope of the tenant.
    TenantRoles(Option<String>),
    /// An `Azure-AsyncOperation` URL, with its operation's id.
    OperationStatus(String),
    /// A `Location` URL, with its operation's id.
    OperationResult(String),
}

#[derive(Debug)]
pub struct Listing {
    pub index: Index,
    pub resource_type: String,
    pub kind: Kind,
    /// The group or resource that must exist. None for a whole subscription.
    pub container: Option<ResourceId>,
}

impl Listing {
    fn of_type(resource_type: &str, subscription: &str, container: Option<ResourceId>) -> Self {
        let (kind, resource_type) = Kind::of(resource_type);
        let scope = container.as_ref().map_or(subscription, |container| &container.key);
        let index = Index::of_type(scope, resource_type);
        let mut listing = Self { index, resource_type: resource_type.to_owned(), kind, container };
        if listing.is_scoped() {
            listing.index = Index::of_type(subscription, resource_type);
        }
        listing
    }

    fn of_tracked(subscription: &str, group: Option<ResourceId>) -> Self {
        let index = Index::Tracked(group.as_ref().map_or(subscription, |group| &group.key).to_owned());
        let resource_type = "Microsoft.Resources/resources".to_owned();
        Self { index, resource_type, kind: Kind::Foreign, container: group }
    }

    fn of_record_sets(zone: ResourceId) -> Self {
        let index = Index::RecordSets(zone.key.clone());
        let resource_type = format!("{}/ALL", zone.resource_type);
        Self { index, resource_type, kind: Kind::RecordSet, container: Some(zone) }
    }
}

pub fn decoded_segments(path: &str) -> Vec<String> {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    segments.map(|segment| percent_decode_str(segment).decode_utf8_lossy().into_owned()).collect()
}

/// The subscription in lower case, and what the rest of the path names.
pub fn parse(method: &str, path: &str) -> Result<(String, Route), ArmError> {
    let decoded = decoded_segments(path);
    let lowered: Vec<String> = decoded.iter().map(|segment| segment.to_lowercase()).collect();
    let segments: Vec<&str> = decoded.iter().map(String::as_str).collect();
    let lowered: Vec<&str> = lowered.iter().map(String::as_str).collect();
    if let ["providers", "microsoft.authorization", "roledefinitions", name @ ..] = lowered.as_slice()
        && name.len() <= 1
    {
        return Ok((String::new(), Route::TenantRoles(name.first().map(ToString::to_string))));
    }
    if lowered == ["subscriptions"] {
        return Ok((String::new(), Route::Subscriptions));
    }
    let ["subscriptions", subscription, rest @ ..] = lowered.as_slice() else {
        return Err(ArmError::new(404, "MissingSubscription", "The request did not have a subscription."));
    };
    let route = within_subscription(method, subscription, rest, &segments);
    let invalid = || ArmError::new(400, "InvalidResourceId", format!("The path '{path}' names no resource."));
    let route = route.ok_or_else(invalid)?;
    match &route {
        Route::Resource(id) | Route::Action(id, _) | Route::Tags(id) => check_type(&id.resource_type)?,
        Route::List(listing) if listing.kind == Kind::Foreign => check_type(&listing.resource_type)?,
        _ => {}
    }
    Ok((subscription.to_string(), route))
}

/// Refuses an unknown child type of a zone or a vnet. All their child types are modelled, so any other does
/// not exist.
pub fn check_type(resource_type: &str) -> Result<(), ArmError> {
    let parent = resource_type.rsplit_once('/').map(|(parent, _)| Kind::of(parent).0);
    if Kind::of(resource_type).0 == Kind::Foreign && matches!(parent, Some(Kind::Zone | Kind::Vnet)) {
        let message = format!("The resource type '{resource_type}' could not be found.");
        return Err(ArmError::new(400, "InvalidResourceType", message));
    }
    Ok(())
}

fn within_subscription(method: &str, subscription: &str, rest: &[&str], segments: &[&str]) -> Option<Route> {
    let last = *segments.last()?;
    let without_last = |count: usize| ResourceId::from_segments(segments.get(..segments.len() - count)?);
    let list = |resource_type: &str, container| {
        Route::List(Listing::of_type(resource_type, subscription, container))
    };
    Some(match rest {
        ["providers", _, "locations", _, "operations" | "operationstatuses" | "azureasyncoperation", _]
        | ["resourcegroups", _, "providers", _, "privatednsoperationstatuses", _] => {
            Route::OperationStatus(last.to_owned())
        }
        ["operationresults", _]
        | ["providers", _, "locations", _, "operationresults" | "asyncoperations", _]
        | ["resourcegroups", _, "providers", _, "privatednsoperationresults", _] => {
            Route::OperationResult(last.to_owned())
        }
        ["providers"] => Route::Providers,
        ["providers", _] => Route::Provider(last.to_owned()),
        ["providers", _, "register"] => Route::Register((*segments.get(3)?).to_owned()),
        ["providers", "microsoft.keyvault", "deletedvaults"] => list(DELETED_VAULT, None),
        // A role definition has one id in its subscription, whatever scope it is reached through.
        [.., "providers", "microsoft.authorization", "roledefinitions", _] => {
            let id = format!("/subscriptions/{}/providers/{DEFINITION}", segments.get(1)?);
            let segments: Vec<&str> = id.split('/').skip(1).chain([last]).collect();
            Route::Resource(ResourceId::from_segments(&segments)?)
        }
        ["providers", "microsoft.compute", "skus"] => Route::Skus,
        ["providers", "microsoft.containerservice", "locations", _, "kubernetesversions"] => {
            Route::KubernetesVersions
        }
        [.., "upgradeprofiles", "default"] => {
            Route::UpgradeProfile(without_last(2).filter(|id| id.kind.is_aks())?)
        }
        [.., "providers", "microsoft.authorization", "permissions"] => Route::Permissions,
        [.., "providers", "microsoft.resources", "tags", "default"] => Route::Tags(without_last(4)?),
        ["resourcegroups"] => list(GROUP_TYPE, None),
        ["resources"] => Route::List(Listing::of_tracked(subscription, None)),
        ["resourcegroups", _, "resources"] => {
            Route::List(Listing::of_tracked(subscription, Some(without_last(1)?)))
        }
        ["providers", namespace, _] => list(&format!("{namespace}/{last}"), None),
        [.., "providers", namespace, _] if !rest.len().is_multiple_of(2) => {
            list(&format!("{namespace}/{last}"), Some(without_last(3)?))
        }
        _ if rest.len().is_multiple_of(2) => {
            let id = without_last(0)?;
            let dialect = id.parent().and_then(|owner| owner.quirks().dialect);
            match dialect.and_then(|dialect| dialect.nested_url(id.short_type())) {
                Some(true) => Route::OperationStatus(last.to_owned()),
                Some(false) => Route::OperationResult(last.to_owned()),
                None => Route::Resource(id),
            }
        }
        _ => match without_last(1)? {
            parent if method == "POST" => Route::Action(parent, last.to_owned()),
            parent if parent.kind == Kind::Group => return None,
            parent if parent.kind == Kind::Zone && last.eq_ignore_ascii_case("ALL") => {
                Route::List(Listing::of_record_sets(parent))
            }
            parent => list(&format!("{}/{last}", parent.resource_type), Some(parent)),
        },
    })
}
