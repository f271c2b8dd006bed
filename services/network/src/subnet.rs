//! Subnets.

use azure_mgmt_network::package_2024_03::models::{Subnet, SubnetPropertiesFormat};
use lazuli_api::{ArmId, Kind, v1};
use lazuli_async_op::{Compare, Declaration, Description, Failure, Field, Found, Item, ids_of};
use serde::Deserialize;
use serde_json::{Value, json};

/// Azure has two fields for a subnet's range, and gives back the one that it was sent.
const FIELDS: &[Field] = &[
    Field::new("addressPrefix", "properties/addressPrefix", Compare::Loose),
    Field::new("addressPrefix", "properties/addressPrefixes", Compare::Unordered),
];

/// The lists in which a subnet names what uses it.
const USERS: [&str; 5] = [
    "ipConfigurations",
    "privateEndpoints",
    "serviceAssociationLinks",
    "ipConfigurationProfiles",
    "applicationGatewayIPConfigurations",
];

pub(crate) fn declare(item: &Item, found: &Found, subnet: &v1::Subnet) -> Result<Declaration, Failure> {
    let prefix = Some(subnet.address_prefix.clone()).filter(|prefix| !prefix.is_empty());
    let uses_list = found.resource.as_ref().is_some_and(|live| live["properties"]["addressPrefix"].is_null());
    let mut properties = SubnetPropertiesFormat::default();
    if uses_list {
        properties.address_prefixes.extend(prefix);
    } else {
        properties.address_prefix = prefix;
    }
    let model = Subnet { properties: Some(properties), ..Subnet::default() };
    Ok(Declaration::new(item, found, serde_json::to_value(model).map_err(Failure::malformed)?, FIELDS))
}

pub(crate) fn describe(resource: &Value) -> Result<Description, Failure> {
    // Only what is read goes through the model, whose closed enums refuse values newer than itself.
    let ranges = json!({
        "addressPrefix": resource["properties"]["addressPrefix"],
        "addressPrefixes": resource["properties"]["addressPrefixes"],
    });
    let ranges = SubnetPropertiesFormat::deserialize(&ranges).map_err(Failure::malformed)?;
    Ok(Description::of([(
        "addressPrefix",
        ranges.address_prefix.or(ranges.address_prefixes.into_iter().next()),
    )]))
}

pub(crate) fn contents(resource: &Value) -> Result<Vec<ArmId>, Failure> {
    let users = ids_of(USERS.iter().filter_map(|list| resource["properties"][list].as_array()).flatten())?;
    // A NIC can be read to confirm it; its IP configuration cannot.
    let nic = |id: &ArmId| id.parent().filter(|parent| Kind::of(parent) == Some(Kind::NetworkInterface));
    Ok(users.into_iter().map(|id| nic(&id).unwrap_or(id)).collect())
}
