//! Virtual networks, subnets and network interfaces.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;

use super::{Scope, common, names};
use crate::{
    Graph, Item,
    v1::{NetworkInterface, Subnet, VirtualNetwork, inputs::Spec},
};

pub(super) fn cidr(text: &str) -> Result<IpNet, String> {
    // The address is parsed on its own too, because `IpNet` lets leading zeros pass.
    let address = text.split('/').next().and_then(|address| address.parse::<IpAddr>().ok());
    match text.parse::<IpNet>().ok().filter(|_| address.is_some()) {
        None => Err(format!("{text:?} is not a CIDR range such as 10.20.0.0/16")),
        Some(net) if net != net.trunc() => {
            Err(format!("{text:?} has host bits set; its range is {}", net.trunc()))
        }
        Some(net) => Ok(net),
    }
}

pub(super) fn address(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IP address"))
}

pub(super) fn ipv4(text: &str) -> Result<Ipv4Addr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IPv4 address"))
}

fn overlap(a: &IpNet, b: &IpNet) -> bool {
    a.contains(b) || b.contains(a)
}

fn subnet_range(item: &Item) -> Option<IpNet> {
    match &item.spec {
        Some(Spec::Subnet(subnet)) => cidr(&subnet.address_prefix).ok(),
        _ => None,
    }
}

pub(super) fn virtual_network(scope: &mut Scope, item: &Item, vnet: &VirtualNetwork) {
    scope.name("name", &vnet.name, &names::VIRTUAL_NETWORK);
    common::item::<VirtualNetwork>(scope, item, vnet.adopt, &vnet.management_policies);
    common::placement(scope, &vnet.subscription_id, &vnet.resource_group);
    common::tags(scope, &vnet.tags);

    scope.needed_to_create(item, "addressPrefixes", !vnet.address_prefixes.is_empty());
    let ranges = scope.each("addressPrefixes", &vnet.address_prefixes, cidr);
    for (index, range) in ranges.iter().enumerate() {
        if let Some(other) = ranges[..index].iter().find(|other| overlap(range, other)) {
            scope.report("addressPrefixes", format!("{range} overlaps {other}"));
        }
    }
}

pub(super) fn subnet(scope: &mut Scope, graph: &Graph, index: usize, subnet: &Subnet) {
    let item = &graph.items[index];
    scope.name("name", &subnet.name, &names::NETWORK_RESOURCE);
    common::item::<Subnet>(scope, item, subnet.adopt, &subnet.management_policies);
    if subnet.address_prefix.is_empty() {
        return scope.needed_to_create(item, "addressPrefix", false);
    }
    let range = match cidr(&subnet.address_prefix) {
        Ok(range) => range,
        Err(message) => return scope.report("addressPrefix", message),
    };
    let Some(parent) = item.parent else { return };

    if let Some(Spec::VirtualNetwork(vnet)) = &graph.items[parent].spec
        && let Ok(space) = vnet.address_prefixes.iter().map(|text| cidr(text)).collect::<Result<Vec<_>, _>>()
        && !space.is_empty()
        && !space.iter().any(|prefix| prefix.contains(&range))
    {
        scope.report("addressPrefix", format!("{range} is outside its virtual network's addressPrefixes"));
    }
    let mut earlier = graph.items[parent + 1..index].iter().filter(|other| other.id != item.id);
    if let Some(other) =
        earlier.find(|other| subnet_range(other).is_some_and(|other| overlap(&range, &other)))
    {
        scope.report("addressPrefix", format!("{range} overlaps the subnet {:?}", other.id.name()));
    }
}

pub(super) fn interface(scope: &mut Scope, graph: &Graph, index: usize, nic: &NetworkInterface) {
    let item = &graph.items[index];
    scope.name("name", &nic.name, &names::NETWORK_RESOURCE);
    common::item::<NetworkInterface>(scope, item, nic.adopt, &nic.management_policies);
    common::placement(scope, &nic.subscription_id, &nic.resource_group);
    common::tags(scope, &nic.tags);

    scope.needed_to_create(item, "subnet", !nic.subnet.is_empty());
    scope.each("dnsServers", &nic.dns_servers, address);
    if !nic.vm_size.is_empty() {
        scope.name("vmSize", &nic.vm_size, &names::VM_SIZE);
    }
    if !nic.private_ip_address.is_empty()
        && let Err(message) = static_address(graph, index, nic)
    {
        scope.report("privateIpAddress", message);
    }
}

fn static_address(graph: &Graph, index: usize, nic: &NetworkInterface) -> Result<(), String> {
    let address = ipv4(&nic.private_ip_address)?;
    let subnet = graph.items[index].references.first();
    if let Some(IpNet::V4(range)) = subnet.and_then(|id| graph.get(id.key())).and_then(subnet_range) {
        if !range.contains(&address) {
            return Err(format!("{address} is outside its subnet, {range}"));
        }
        if address.to_bits() - range.network().to_bits() < 4 || address == range.broadcast() {
            return Err(format!(
                "Azure reserves {address}: the first four addresses of a subnet, and the last"
            ));
        }
    }
    let has_it = |other: &&Item| {
        matches!(&other.spec, Some(Spec::NetworkInterface(o)) if o.private_ip_address == nic.private_ip_address)
            && other.references.first() == subnet
            && other.id != graph.items[index].id
    };
    match graph.items[..index].iter().find(has_it) {
        Some(other) => Err(format!("duplicate: {:?} has {address} too", other.id.name())),
        None => Ok(()),
    }
}
