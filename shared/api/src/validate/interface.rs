//! Network interfaces.

use std::{collections::HashSet, net::IpAddr};

use ipnet::IpNet;

use super::{
    Scope, Taken, common, names,
    network::{address, ranges},
};
use crate::{
    Graph, Item, PRIMARY_IP_CONFIGURATION,
    v1::{IpConfiguration, NetworkInterface, inputs::Spec},
};

const MAX_IP_CONFIGURATIONS: usize = 256;

impl NetworkInterface {
    /// What the NIC's own fields say of its primary IP configuration.
    pub fn primary(&self, name: &str) -> IpConfiguration {
        IpConfiguration {
            name: name.to_owned(),
            ip_version: "IPv4".into(),
            private_ip_address: self.private_ip_address.clone(),
            public_ip_address: self.public_ip_address.clone(),
            load_balancer_backend_pools: self.load_balancer_backend_pools.clone(),
            load_balancer_nat_rules: self.load_balancer_nat_rules.clone(),
        }
    }
}

pub(super) fn interface(
    scope: &mut Scope,
    graph: &Graph,
    item: &Item,
    nic: &NetworkInterface,
    taken: &mut Taken,
) {
    scope.name("name", &nic.name, &names::NETWORK_RESOURCE);
    common::item::<NetworkInterface>(scope, item, nic.adopt, &nic.management_policies);
    common::placement(scope, &nic.subscription_id, &nic.resource_group);
    common::tags(scope, &nic.tags);

    scope.needed_to_create(item, "subnet", !nic.subnet.is_empty());
    scope.each("dnsServers", &nic.dns_servers, address);
    scope.optional("vmSize", &nic.vm_size, &names::VM_SIZE);
    if let Some(location) = &nic.extended_location {
        scope.name("extendedLocation.name", &location.name, &names::PLAIN);
    }
    let subnet = item.references.first().and_then(|id| graph.get(id.key()));
    let is_delegated =
        matches!(subnet.and_then(|s| s.spec.as_ref()), Some(Spec::Subnet(s)) if !s.delegations.is_empty());
    scope.refuse_if(is_delegated && item.rules.create, "subnet", "it is delegated, so it cannot hold a NIC");

    let extra = &nic.ip_configurations;
    scope.refuse_if(extra.len() >= MAX_IP_CONFIGURATIONS, "ipConfigurations", "a NIC may have 256 in all");
    let ipv6 = extra.iter().filter(|configuration| configuration.is_ipv6()).count();
    scope.refuse_if(ipv6 > 1, "ipConfigurations", "a NIC may have one IPv6 configuration");

    let ranges = subnet.map(ranges).unwrap_or_default();
    let mut seen = HashSet::from([PRIMARY_IP_CONFIGURATION.to_lowercase()]);
    configuration(scope, "", &nic.primary(PRIMARY_IP_CONFIGURATION), item, &ranges, taken);
    for (index, declared) in extra.iter().enumerate() {
        let at = format!("ipConfigurations[{index}].");
        scope.name(&format!("{at}name"), &declared.name, &names::NETWORK_RESOURCE);
        let is_repeated = !seen.insert(declared.name.to_lowercase());
        scope.refuse_if(
            is_repeated,
            &format!("{at}name"),
            "duplicate: another IP configuration has this name",
        );
        configuration(scope, &at, declared, item, &ranges, taken);
    }
}

fn configuration(
    scope: &mut Scope,
    at: &str,
    declared: &IpConfiguration,
    nic: &Item,
    ranges: &[IpNet],
    taken: &mut Taken,
) {
    let holder = if at.is_empty() { nic.path.clone() } else { format!("{} ({})", nic.path, declared.name) };
    let range_fits = |range: &IpNet| range.addr().is_ipv6() == declared.is_ipv6();
    if declared.is_ipv6() && !ranges.is_empty() && !ranges.iter().any(range_fits) {
        scope.report(&format!("{at}ipVersion"), "its subnet has no IPv6 range");
    }
    let mut exclusive = Vec::new();
    if !declared.private_ip_address.is_empty() {
        match static_address(declared, ranges) {
            Ok(address) => {
                let subnet = nic.references.first().unwrap_or(&nic.id);
                exclusive.push(("privateIpAddress", format!("{address} in {subnet}")));
            }
            Err(message) => scope.report(&format!("{at}privateIpAddress"), message),
        }
    }
    let public = Some(&declared.public_ip_address).filter(|id| !id.is_empty());
    exclusive.extend(public.map(|id| ("publicIpAddress", id.clone())));
    exclusive.extend(declared.load_balancer_nat_rules.iter().map(|id| ("loadBalancerNatRules", id.clone())));
    for (field, what) in exclusive {
        if let Some(other) = taken.by(what, &holder) {
            scope.report(&format!("{at}{field}"), format!("duplicate: {other} has it too"));
        }
    }
}

fn static_address(declared: &IpConfiguration, ranges: &[IpNet]) -> Result<IpAddr, String> {
    let (text, version) = (&declared.private_ip_address, if declared.is_ipv6() { 6 } else { 4 });
    let address = text.parse::<IpAddr>().ok().filter(|address| address.is_ipv6() == declared.is_ipv6());
    let address = address.ok_or_else(|| format!("{text:?} is not an IPv{version} address"))?;
    let bits = |address: IpAddr| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    match (ranges.iter().find(|range| range.contains(&address)), ranges.first()) {
        (None, Some(range)) => Err(format!("{address} is outside its subnet, {range}")),
        (Some(range), _) if bits(address) - bits(range.network()) < 4 || address == range.broadcast() => {
            Err(format!("Azure reserves {address}: the first four addresses of a subnet, and the last"))
        }
        _ => Ok(address),
    }
}
