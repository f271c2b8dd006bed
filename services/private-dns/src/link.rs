//! Links from a zone to a virtual network.

use lazuli_api::v1::VirtualNetworkLink;
use lazuli_async_op::{Compare, Declaration, Description, Field, Found, Hindrance, Item, Removal, sparse};
use serde_json::{Value, json};

const FIELDS: &[Field] = &[
    Field::new("virtualNetwork", "properties/virtualNetwork/id", Compare::Loose),
    Field::switch("registrationEnabled", "properties/registrationEnabled"),
    Field::new("resolutionPolicy", "properties/resolutionPolicy", Compare::Setting { unset: "Default" })
        .removed(Removal::Reset("\"Default\"")),
];

pub(crate) fn declare(item: &Item, found: &Found, link: &VirtualNetworkLink) -> Declaration {
    let is_raw =
        item.inputs.extra_properties.iter().any(|raw| raw.fields.contains_key("registrationEnabled"));
    let properties = json!({
        "virtualNetwork": {"id": link.virtual_network},
        "registrationEnabled": link.registration_enabled.or((found.resource.is_none() && !is_raw).then_some(false)),
        "resolutionPolicy": link.resolution_policy,
    });
    Declaration::new(item, found, sparse(json!({"location": "global", "properties": properties})), FIELDS)
}

/// A link that registers machines goes on connecting after its operation has succeeded.
pub(crate) fn describe(resource: &Value) -> Description {
    let is_connecting = resource["properties"]["virtualNetworkLinkState"] == "InProgress";
    let hindrance = is_connecting.then_some(Hindrance::Passing("Azure is still connecting it to the vnet"));
    Description { hindrance, ..Description::default() }
}
