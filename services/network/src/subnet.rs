//! Subnets.

use async_trait::async_trait;
use azure_mgmt_network::package_2024_03::models::{
    Delegation, NetworkSecurityGroup, Resource, RouteTable, ServiceDelegationPropertiesFormat,
    ServiceEndpointPropertiesFormat, Subnet, SubnetPropertiesFormat,
};
use lazuli_api::{
    ArmId, Kind, kinds,
    v1::{self, inputs::Spec},
};
use lazuli_arm::Arm;
use lazuli_async_op::{
    Compare, Declaration, Description, DesiredItem, Discovered, Failure, Field, Found, Handler,
    discovery::{each, entries, unless},
    ids_listed_in,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::reference::reference;

const ENDPOINT_POLICIES: &str = "privateEndpointNetworkPolicies";
const LINK_POLICIES: &str = "privateLinkServiceNetworkPolicies";
const OUTBOUND_ACCESS: &str = "defaultOutboundAccess";

/// The fields that are compared with Azure. The range is here twice, because Azure has two fields for it and
/// returns the one that it was sent.
const FIELDS: &[Field] = &[
    Field::new("addressPrefix", "properties/addressPrefix", Compare::Loose),
    Field::new("addressPrefixes", "properties/addressPrefixes", Compare::Unordered),
    Field::attachment("networkSecurityGroup", "properties/networkSecurityGroup"),
    Field::attachment("routeTable", "properties/routeTable"),
    Field::attachment("natGateway", "properties/natGateway"),
    Field::attachment("serviceEndpoints", "properties/serviceEndpoints/[]")
        .shown_as(|entry| entry["service"].clone()),
    Field::attachment("delegations", "properties/delegations/[]")
        .shown_as(|entry| entry["properties"]["serviceName"].clone()),
    Field::new(
        ENDPOINT_POLICIES,
        "properties/privateEndpointNetworkPolicies",
        Compare::Setting { unset: "Disabled" },
    ),
    Field::new(
        LINK_POLICIES,
        "properties/privateLinkServiceNetworkPolicies",
        Compare::Setting { unset: "Enabled" },
    ),
    // Azure shows nothing for a subnet that has its default, and that default depends on the subnet's age.
    Field::new(OUTBOUND_ACCESS, "properties/defaultOutboundAccess", Compare::Stated),
];

/// The properties in which a subnet lists the resources that use it.
const USERS: [&str; 5] = [
    "ipConfigurations",
    "privateEndpoints",
    "serviceAssociationLinks",
    "ipConfigurationProfiles",
    "applicationGatewayIPConfigurations",
];

/// The properties that an import need not put in `extraProperties`.
const COVERED: &str = "addressPrefix addressPrefixes networkSecurityGroup routeTable natGateway \
    serviceEndpoints delegations ipConfigurations privateEndpoints \
    serviceAssociationLinks ipConfigurationProfiles applicationGatewayIPConfigurations \
    resourceNavigationLinks purpose privateEndpointNetworkPolicies \
    privateLinkServiceNetworkPolicies defaultOutboundAccess";

pub(crate) const READ_ONLY: &str = "ipConfigurations ipConfigurationProfiles privateEndpoints purpose \
    resourceNavigationLinks serviceAssociationLinks delegations/*/properties/actions";

pub(crate) struct Subnets;

#[async_trait]
impl Handler for Subnets {
    fn kind(&self) -> Kind {
        kinds::SUBNET
    }

    fn read_only(&self) -> &'static str {
        READ_ONLY
    }

    async fn declare(&self, _: &Arm, item: &DesiredItem, found: &Found) -> Result<Declaration, Failure> {
        let Some(Spec::Subnet(subnet)) = &item.inputs.spec else { return Err(Failure::not_served(item)) };
        let mut subnet = subnet.clone();
        let shown = crate::virtual_network::ranges_in(
            found,
            &["/properties/addressPrefix", "/properties/addressPrefixes"],
        );
        lazuli_api::Addressed::follow(&mut subnet, &shown);
        declare(item, found, &subnet)
    }

    fn describe(&self, _: &DesiredItem, resource: &Value) -> Description {
        describe(resource).unwrap_or_else(Description::from)
    }

    async fn discover(&self, _: &Arm, _: &ArmId, vnet: &Value) -> Result<Vec<Discovered>, Failure> {
        Ok(entries(&vnet["properties"]["subnets"])
            .iter()
            .map(|it| Discovered::of(it, import(&it["properties"])).with_other_properties(COVERED))
            .collect())
    }

    async fn contents(&self, _: &Arm, _: &DesiredItem, resource: &Value) -> Result<Vec<ArmId>, Failure> {
        users(resource)
    }
}

pub(crate) fn declare(
    item: &DesiredItem,
    found: &Found,
    subnet: &v1::Subnet,
) -> Result<Declaration, Failure> {
    let live = found.resource.as_ref().map_or(&Value::Null, |live| &live["properties"]);
    let resource =
        |id: &str| reference(id).map(|reference| Resource { id: reference.id, ..Resource::default() });
    let endpoint = |service: &String| ServiceEndpointPropertiesFormat {
        service: Some(service.clone()),
        ..Default::default()
    };
    let mut properties = SubnetPropertiesFormat {
        network_security_group: resource(&subnet.network_security_group)
            .map(|resource| NetworkSecurityGroup { resource, ..Default::default() }),
        route_table: resource(&subnet.route_table)
            .map(|resource| RouteTable { resource, ..Default::default() }),
        nat_gateway: reference(&subnet.nat_gateway),
        service_endpoints: subnet.service_endpoints.iter().map(endpoint).collect(),
        private_endpoint_network_policies: choice(&subnet.private_endpoint_network_policies)?,
        private_link_service_network_policies: choice(&subnet.private_link_service_network_policies)?,
        default_outbound_access: subnet.default_outbound_access,
        delegations: subnet.delegations.iter().map(|service| delegation(service, live)).collect(),
        ..Default::default()
    };
    match subnet.ranges() {
        [one] if live.is_null() || live["addressPrefix"].is_string() => {
            properties.address_prefix = Some(one.clone())
        }
        several => properties.address_prefixes = several.to_vec(),
    }
    let model = Subnet { properties: Some(properties), ..Subnet::default() };
    let body = serde_json::to_value(model).map_err(Failure::malformed)?;
    Ok(Declaration::new(item, found, body, FIELDS).amended(keep_one_form_of_range))
}

/// The SDK's value for one of a field's choices, or `None` if the manifest leaves the field out.
fn choice<T: DeserializeOwned>(text: &str) -> Result<Option<T>, Failure> {
    (!text.is_empty()).then(|| serde_json::from_value(text.into())).transpose().map_err(Failure::malformed)
}

/// Builds the delegation to `service`. If the live subnet already has one, it keeps its name.
fn delegation(service: &str, live: &Value) -> Delegation {
    let is_it = |it: &&Value| {
        it["properties"]["serviceName"].as_str().is_some_and(|s| s.eq_ignore_ascii_case(service))
    };
    let name = live["delegations"].as_array().and_then(|all| all.iter().find(is_it)?["name"].as_str());
    Delegation {
        name: Some(name.map_or_else(|| service.replace('/', "."), str::to_owned)),
        properties: Some(ServiceDelegationPropertiesFormat {
            service_name: Some(service.to_owned()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn keep_one_form_of_range(live: &Value, body: &mut Value) {
    let changed = |name: &str| live["properties"][name] != body["properties"][name];
    let forms = [("addressPrefixes", "addressPrefix"), ("addressPrefix", "addressPrefixes")];
    if let Some((_, outdated)) = forms.into_iter().find(|(name, _)| changed(name))
        && let Some(properties) = body["properties"].as_object_mut()
    {
        properties.shift_remove(outdated);
    }
}

fn describe(resource: &Value) -> Result<Description, Failure> {
    // The SDK's enums refuse values that are newer than the SDK, so it parses only the fields needed here.
    let ranges = json!({
        "addressPrefix": resource["properties"]["addressPrefix"],
        "addressPrefixes": resource["properties"]["addressPrefixes"],
    });
    let ranges = SubnetPropertiesFormat::deserialize(&ranges).map_err(Failure::malformed)?;
    let all = if ranges.address_prefixes.is_empty() {
        ranges.address_prefix.into_iter().collect()
    } else {
        ranges.address_prefixes
    };
    Ok(Description::of([("addressPrefix", all.first().cloned()), ("addressPrefixes", Some(all.join(",")))]))
}

pub(crate) fn users(resource: &Value) -> Result<Vec<ArmId>, Failure> {
    let users = ids_listed_in(resource, &USERS)?;
    // An IP configuration is replaced by its NIC, because only the NIC can be read to confirm the use.
    let nic = |id: &ArmId| id.parent().filter(|parent| Kind::of(parent) == Some(kinds::NETWORK_INTERFACE));
    Ok(users.into_iter().map(|id| nic(&id).unwrap_or(id)).collect())
}

fn import(properties: &Value) -> Value {
    json!({
        "addressPrefix": properties["addressPrefix"],
        "addressPrefixes": properties["addressPrefix"].is_null().then_some(&properties["addressPrefixes"]),
        "networkSecurityGroup": properties["networkSecurityGroup"]["id"],
        "routeTable": properties["routeTable"]["id"],
        "natGateway": properties["natGateway"]["id"],
        "serviceEndpoints": each(&properties["serviceEndpoints"], "/service"),
        "delegations": each(&properties["delegations"], "/properties/serviceName"),
        ENDPOINT_POLICIES: unless(&properties[ENDPOINT_POLICIES], "Disabled"),
        LINK_POLICIES: unless(&properties[LINK_POLICIES], "Enabled"),
        OUTBOUND_ACCESS: properties[OUTBOUND_ACCESS],
    })
}
