//! Resource groups. A stack's own `spec` declares its group, so this kind has no section.

use super::prelude::*;

/// The group that a stack names in `resourceGroup`.
pub const RESOURCE_GROUP: Kind = Kind(&Traits {
    name: "ResourceGroup",
    noun: "resource group",
    list: "resourceGroups",
    arm_type: "Microsoft.Resources/resourceGroups",
    api_version: "2024-11-01",
    service: Service::NETWORK,
    condition: "ResourceGroupReady",
    mark: MarkLocation::Tags(TagMap::USUAL),
    when_foreign: WhenForeign::Use,
    guard: Guard::AllowDestroy,
    contents: Contents::DeletedWithIt,
    footprint: Footprint::None,
    parent: ParentTie::Loose,
    creation: Creation::Unconditional,
    listing: Listing::SubscriptionWide,
    deadline: Duration::from_hours(1),
    limits: Limits::NONE,
    errors: ErrorCodes::NONE,
    hooks: Hooks::NONE,
});
