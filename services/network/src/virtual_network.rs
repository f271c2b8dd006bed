//! Virtual networks. An update sends the subnets back as they were read, because Azure deletes any that are
//! left out.

use async_trait::async_trait;
use azure_mgmt_network::package_2024_03::models::{
    AddressSpace, DhcpOptions, Resource, VirtualNetwork, VirtualNetworkPropertiesFormat,
};
use lazuli_api::{
    Addressed, ArmId, Kind, kinds,
    v1::{self, inputs::Spec},
};
use lazuli_arm::{Arm, ArmError, Target};
use lazuli_async_op::{
    Compare, Declaration, Description, DesiredItem, Discovered, Failure, Field, Found, Handler, WhenUnset,
    discovery::{entries, list_in},
    ids_listed_in, remove_paths,
};
use serde::Deserialize;
use serde_json::{Value, json};

const FIELDS: &[Field] = &[
    Field::LOCATION,
    Field::new("addressPrefixes", "properties/addressSpace/addressPrefixes", Compare::Unordered),
    Field::new("dnsServers", "properties/dhcpOptions/dnsServers", Compare::Loose)
        .when_unset(WhenUnset::Reset("[]")),
];

/// The properties that an import need not put in `extraProperties`.
const COVERED: &str = "addressSpace.addressPrefixes dhcpOptions.dnsServers subnets virtualNetworkPeerings \
    flowLogs defaultPublicNatGateway enableDdosProtection=false enableVmProtection=false \
    privateEndpointVNetPolicies=Disabled";

pub(crate) struct VirtualNetworks;

#[async_trait]
impl Handler for VirtualNetworks {
    fn kind(&self) -> Kind {
        kinds::VIRTUAL_NETWORK
    }

    fn read_only(&self) -> &'static str {
        "resourceGuid flowLogs defaultPublicNatGateway bgpCommunities/regionalCommunity"
    }

    async fn declare(&self, _: &Arm, item: &DesiredItem, found: &Found) -> Result<Declaration, Failure> {
        let Some(Spec::VirtualNetwork(vnet)) = &item.inputs.spec else {
            return Err(Failure::not_served(item));
        };
        let mut vnet = vnet.clone();
        vnet.follow(&ranges_in(found, &["/properties/addressSpace/addressPrefixes"]));
        declare(item, found, &vnet)
    }

    fn describe(&self, _: &DesiredItem, resource: &Value) -> Description {
        describe(resource).unwrap_or_else(Description::from)
    }

    async fn discover(&self, arm: &Arm, group: &ArmId, _: &Value) -> Result<Vec<Discovered>, Failure> {
        Ok(list_in(arm, group, self.kind()).await?.iter().map(import).collect())
    }

    async fn networks(&self, arm: &Arm, group: &ArmId) -> Result<Vec<(Value, Vec<String>)>, ArmError> {
        let with_ranges = |vnet: Value| {
            let ranges = entries(&vnet["properties"]["addressSpace"]["addressPrefixes"]).iter();
            let ranges = ranges.filter_map(Value::as_str).map(str::to_owned).collect();
            (vnet, ranges)
        };
        let all = arm.list(Target::SubscriptionWide(&group.resource(self.kind().arm_type, "any"))).await?;
        Ok(all.into_iter().map(with_ranges).collect())
    }

    /// Azure keeps the peerings that a write leaves out, and asks for rights on the remote network of each that it
    /// lists.
    fn correct(&self, body: &mut Value) {
        remove_paths(body, "properties/virtualNetworkPeerings");
        let subnets = body.pointer_mut("/properties/subnets").and_then(Value::as_array_mut);
        for properties in subnets.into_iter().flatten().filter_map(|it| it.get_mut("properties")) {
            remove_paths(properties, crate::subnet::READ_ONLY);
        }
    }

    async fn contents(&self, _: &Arm, _: &DesiredItem, resource: &Value) -> Result<Vec<ArmId>, Failure> {
        ids_listed_in(resource, &["subnets", "virtualNetworkPeerings"])
    }

    async fn unused_contents(
        &self,
        _: &Arm,
        _: &DesiredItem,
        vnet: &Value,
    ) -> Result<Option<Vec<Value>>, Failure> {
        // This fails on a list that cannot be read, which `entries` would take for an empty one.
        ids_listed_in(vnet, &["subnets", "virtualNetworkPeerings"])?;
        let [subnets, peerings] =
            ["subnets", "virtualNetworkPeerings"].map(|list| entries(&vnet["properties"][list]));
        let are_unused =
            subnets.iter().all(|subnet| crate::subnet::users(subnet).is_ok_and(|users| users.is_empty()));
        Ok(are_unused.then(|| [subnets, peerings].concat()))
    }

    fn embedded_body(&self, child: &DesiredItem) -> Option<Value> {
        let Some(Spec::Subnet(subnet)) = &child.inputs.spec else { return None };
        Some(crate::subnet::declare(child, &Found::default(), subnet).ok()?.body().clone())
    }
}

fn declare(item: &DesiredItem, found: &Found, vnet: &v1::VirtualNetwork) -> Result<Declaration, Failure> {
    let model = VirtualNetwork {
        resource: Resource { location: item.location(), ..Resource::default() },
        properties: Some(VirtualNetworkPropertiesFormat {
            address_space: Some(AddressSpace { address_prefixes: vnet.address_prefixes.clone() }),
            dhcp_options: (!vnet.dns_servers.is_empty())
                .then(|| DhcpOptions { dns_servers: vnet.dns_servers.clone() }),
            ..VirtualNetworkPropertiesFormat::default()
        }),
        ..VirtualNetwork::default()
    };
    Ok(Declaration::new(item, found, serde_json::to_value(model).map_err(Failure::malformed)?, FIELDS))
}

/// The ranges that the resource has at these places, each of which holds a text or a list.
pub(crate) fn ranges_in<'a>(found: &'a Found, places: &[&str]) -> Vec<&'a str> {
    let values = places.iter().filter_map(|place| found.resource.as_ref()?.pointer(place));
    let entries =
        values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    entries.filter_map(Value::as_str).collect()
}

fn describe(resource: &Value) -> Result<Description, Failure> {
    let space = Option::<AddressSpace>::deserialize(&resource["properties"]["addressSpace"])
        .map_err(Failure::malformed)?;
    Ok(Description::of([("addressPrefixes", space.map(|space| space.address_prefixes.join(",")))]))
}

fn import(vnet: &Value) -> Discovered {
    let properties = &vnet["properties"];
    let fields = json!({
        "addressPrefixes": properties["addressSpace"]["addressPrefixes"],
        "dnsServers": properties["dhcpOptions"]["dnsServers"],
    });
    Discovered::of(vnet, fields).with_other_properties(COVERED)
}
