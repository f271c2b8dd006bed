//! One direction of a peering between virtual networks.

use azure_mgmt_network::package_2024_03::models::{
    VirtualNetworkPeering, VirtualNetworkPeeringPropertiesFormat,
};
use lazuli_api::{Reason, v1};
use lazuli_async_op::{Compare, Declaration, Description, Failure, Field, Found, Hindrance, Item, Removal};
use serde_json::Value;

use crate::reference;

const FIELDS: &[Field] = &[
    Field::new("remoteVirtualNetwork", "properties/remoteVirtualNetwork/id", Compare::Loose),
    Field::new("allowVirtualNetworkAccess", "properties/allowVirtualNetworkAccess", Compare::Exact)
        .removed(Removal::Reset("true")),
    Field::switch("allowForwardedTraffic", "properties/allowForwardedTraffic"),
    Field::switch("allowGatewayTransit", "properties/allowGatewayTransit"),
    Field::switch("useRemoteGateways", "properties/useRemoteGateways"),
];

pub(crate) fn declare(item: &Item, found: &Found, peering: &v1::Peering) -> Result<Declaration, Failure> {
    let properties = VirtualNetworkPeeringPropertiesFormat {
        remote_virtual_network: reference(&peering.remote_virtual_network),
        allow_virtual_network_access: peering
            .allow_virtual_network_access
            .or(found.resource.is_none().then_some(true)),
        allow_forwarded_traffic: peering.allow_forwarded_traffic,
        allow_gateway_transit: peering.allow_gateway_transit,
        use_remote_gateways: peering.use_remote_gateways,
        ..Default::default()
    };
    let model = VirtualNetworkPeering { properties: Some(properties), ..Default::default() };
    Ok(Declaration::new(item, found, serde_json::to_value(model).map_err(Failure::malformed)?, FIELDS))
}

/// `Initiated` counts as ready: the other direction may be somebody else's to make.
pub(crate) fn describe(resource: &Value) -> Description {
    let why =
        "its other side was deleted, and Azure cannot reconnect it; delete it, and Lazuli makes it again";
    let is_cut_off = resource["properties"]["peeringState"] == "Disconnected";
    Description {
        hindrance: is_cut_off.then_some(Hindrance::Lasting(Reason::Disconnected, why)),
        ..Default::default()
    }
}
