//! Network interfaces.

use std::collections::HashSet;
use std::net::IpAddr;

use serde_json::{Value, json};

use super::addresses::Allocator;
use super::{Change, Pace, Provider, View, Write};
use crate::model::arm_error::ArmError;
use crate::model::id::Kind;
use crate::model::json::Json;
use crate::model::operations::Operations;
use crate::model::random::{guid, letters};
use crate::model::store::{Resource, SUCCEEDED, Store};

pub struct Nic;

impl Provider for Nic {
    fn plan(&self, write: &Write<'_>, mut body: Value) -> Result<(Change, Pace), ArmError> {
        body.fill(&json!({"kind": "Regular"}))?;
        let location = body["location"].text().to_owned();
        let properties = body.child("properties");
        write.keep_read_only(properties, &["resourceGuid", "virtualMachine", "macAddress", "primary"]);
        properties.fill(&defaults(write))?;
        let is_address = |server: &&Value| server.text().parse::<IpAddr>().is_ok();
        if let Some(server) =
            properties["dnsSettings"]["dnsServers"].items().iter().find(|it| !is_address(it))
        {
            return Err(ArmError::network(
                400,
                "InvalidIPAddressFormat",
                format!("{server} is not an IP address."),
            ));
        }
        let configurations = ip_configurations(write, &location, properties["ipConfigurations"].items())?;
        properties.set("ipConfigurations", configurations);

        let pace = match write.existing {
            Some(_) => Pace::Visible { state: "Updating", seconds: 1.0 },
            None => Pace::Immediate,
        };
        Ok((Change::to(body), pace))
    }

    fn plan_delete(&self, _: &Store, _: &Operations, nic: &Resource) -> Result<Option<f64>, ArmError> {
        let Some(vm) = nic.properties()["virtualMachine"]["id"].as_str() else { return Ok(Some(3.0)) };
        let message = format!("Network Interface {} is used by existing resource {vm}.", nic.id);
        Err(ArmError::network(400, "NicInUse", message))
    }

    fn complete(&self, _: &View<'_>, nic: &Resource, body: &mut Value) {
        let configurations = body.pointer_mut("/properties/ipConfigurations").and_then(Value::as_array_mut);
        for configuration in configurations.into_iter().flatten() {
            let id = format!("{}/ipConfigurations/{}", nic.id, configuration["name"].text());
            configuration.set("id", id);
            configuration.set("etag", self.quote_etag(&nic.etag));
            configuration.set("type", "Microsoft.Network/networkInterfaces/ipConfigurations");
            configuration.child("properties").set("provisioningState", nic.state.as_str());
        }
    }
}

fn defaults(write: &Write<'_>) -> Value {
    let mut rng = write.rng();
    let suffix = match write.old_properties()["dnsSettings"]["internalDomainNameSuffix"].as_str() {
        Some(suffix) => suffix.to_owned(),
        None => format!("{}.ax.internal.cloudapp.net", letters(&mut rng, 26).to_lowercase()),
    };
    json!({
        "resourceGuid": guid(&mut rng),
        "ipConfigurations": [],
        "dnsSettings": {"dnsServers": [], "appliedDnsServers": [], "internalDomainNameSuffix": suffix},
        "enableAcceleratedNetworking": false,
        "vnetEncryptionSupported": false,
        "enableIPForwarding": false,
        "disableTcpStateTracking": false,
        "hostedWorkloads": [],
        "tapConfigurations": [],
        "nicType": "Standard",
        "allowPort25Out": true,
        "defaultOutboundConnectivityEnabled": false,
        "auxiliaryMode": "None",
        "auxiliarySku": "None",
    })
}

fn ip_configurations(write: &Write<'_>, location: &str, given: &[Value]) -> Result<Vec<Value>, ArmError> {
    let refuse =
        |code, cause| Err(ArmError::network(400, code, format!("Network interface {} {cause}.", write.id)));
    if given.is_empty() {
        return refuse("NetworkInterfaceMustHaveAtLeastOneIpConfiguration", "has no IP configuration");
    }
    let only_one = given.len() == 1;
    if !only_one && given.iter().filter(|it| it["properties"]["primary"] == true).count() != 1 {
        return refuse(
            "NetworkInterfaceMustHaveOnePrimaryIpConfiguration",
            "needs one primary IP configuration",
        );
    }
    let mut names = HashSet::new();
    let mut allocator = Allocator::new(write.store, write.id);
    let mut configurations = Vec::new();
    for mut configuration in given.iter().cloned() {
        let name = configuration["name"].text().to_lowercase();
        if name.is_empty() || !names.insert(name.clone()) {
            return Err(ArmError::malformed("Each IP configuration needs a name of its own."));
        }
        ["id", "etag", "type"].into_iter().for_each(|key| drop(configuration.unset(key)));
        let properties = configuration.child("properties");
        properties.unset("provisioningState");
        properties.fill(&json!({
            "privateIPAllocationMethod": "Dynamic", "primary": false, "privateIPAddressVersion": "IPv4",
        }))?;
        if only_one {
            properties.set("primary", true);
        }
        let subnet = usable_subnet(write, location, properties["subnet"]["id"].text())?;
        properties.set("subnet", json!({"id": subnet.id}));
        assign_address(properties, subnet, current_address(write, &name, subnet), &mut allocator)?;
        configurations.push(configuration);
    }
    Ok(configurations)
}

fn assign_address(
    properties: &mut Value,
    subnet: &Resource,
    current: Option<&str>,
    allocator: &mut Allocator<'_>,
) -> Result<(), ArmError> {
    let method = properties["privateIPAllocationMethod"].text().to_lowercase();
    let (method, address) = match (method.as_str(), properties["privateIPAddress"].as_str(), current) {
        ("static", Some(wanted), _) => ("Static", allocator.take(subnet, wanted)?),
        ("static", None, _) => {
            return Err(ArmError::network(
                400,
                "PrivateIPAddressMissing",
                "A static configuration needs an address.",
            ));
        }
        // An address sent with a dynamic configuration is ignored.
        ("dynamic", _, Some(current)) => ("Dynamic", allocator.take(subnet, current)?),
        ("dynamic", _, None) => ("Dynamic", allocator.take_lowest_free(subnet)?),
        _ => return Err(ArmError::malformed("'privateIPAllocationMethod' must be Static or Dynamic.")),
    };
    properties.set("privateIPAllocationMethod", method);
    properties.set("privateIPAddress", address.to_string());
    Ok(())
}

/// The address that the configuration of this name already has in this subnet.
fn current_address<'a>(write: &Write<'a>, name: &str, subnet: &Resource) -> Option<&'a str> {
    let old =
        write.existing?.ip_configurations().iter().find(|old| old["name"].text().to_lowercase() == name)?;
    let same_subnet = old["properties"]["subnet"]["id"].text().to_lowercase() == subnet.id.key;
    old["properties"]["privateIPAddress"].as_str().filter(|_| same_subnet)
}

fn usable_subnet<'a>(write: &Write<'a>, location: &str, id: &str) -> Result<&'a Resource, ArmError> {
    let in_region = |subnet: &&Resource| {
        write.store.parent(&subnet.id).is_some_and(|vnet| vnet.body["location"] == location)
    };
    let Some(subnet) = write.store.referenced(id, Kind::Subnet).filter(in_region) else {
        let message = format!("Resource {id} referenced by {} was not found in the same region.", write.id);
        return Err(ArmError::network(400, "InvalidResourceReference", message));
    };
    let vnet_deleting = write.store.parent(&subnet.id).is_some_and(|vnet| vnet.state == "Deleting");
    if (subnet.state != SUCCEEDED || vnet_deleting) && !write.seeding {
        // A 429 with no Retry-After that is not throttling.
        let detail = format!("Resource {id} used by {} is not in Succeeded state.", write.id);
        let error = ArmError::network(429, "RetryableError", "A retryable error occurred.");
        return Err(error.with_detail("ReferencedResourceNotProvisioned", detail));
    }
    Ok(subnet)
}
