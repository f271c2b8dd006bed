//! Links from a zone to a virtual network.

use lazuli_api::v1::VirtualNetworkLink;
use lazuli_async_op::{Compare, Declaration, Field, Found, Item, sparse};
use serde_json::json;

const FIELDS: &[Field] =
    &[Field::new("virtualNetwork", "properties/virtualNetwork/id", Compare::Loose).fixed()];

pub(crate) fn declare(item: &Item, found: &Found, link: &VirtualNetworkLink) -> Declaration {
    let properties = json!({"virtualNetwork": {"id": link.virtual_network}, "registrationEnabled": false});
    Declaration::new(item, found, sparse(json!({"location": "global", "properties": properties})), FIELDS)
}
