//! Turns the names in a manifest into ARM ids, and into edges of the graph.

use std::collections::HashMap;

use super::{Graph, Item, ValueFrom};
use crate::{
    ArmId, Kind, output,
    schema::nearest,
    v1::{IpConfiguration, Problem, inputs::Spec},
};

/// A suggestion compares with every path, so a manifest full of wrong names gets only this many.
const MAX_SUGGESTIONS: usize = 20;

pub(super) fn resolve(graph: &mut Graph, problems: &mut Vec<Problem>) {
    let mut by_path: HashMap<String, Vec<usize>> = HashMap::new();
    for (index, item) in graph.items.iter().enumerate() {
        by_path.entry(item.path.to_lowercase()).or_default().push(index);
    }
    for index in 0..graph.items.len() {
        let mut item = graph.items[index].clone();
        Resolver { graph, by_path: &by_path, problems }.item(&mut item);
        graph.items[index] = item;
    }
    for index in 0..graph.items.len() {
        let pools = graph.items[index].founding_pools.iter().map(|pool| &graph.items[*pool]);
        let inherited: Vec<usize> =
            pools.flat_map(|pool| &pool.needs).copied().filter(|n| *n != index).collect();
        let needs = &mut graph.items[index].needs;
        needs.extend(inherited);
        needs.sort_unstable();
        needs.dedup();
    }
}

struct Resolver<'a> {
    graph: &'a Graph,
    by_path: &'a HashMap<String, Vec<usize>>,
    problems: &'a mut Vec<Problem>,
}

impl Resolver<'_> {
    fn item(&mut self, item: &mut Item) {
        let at = |name: &str| format!("{}.{name}", item.field);
        let reference = match &mut item.spec {
            Some(Spec::NetworkInterface(nic)) => self.reference(&mut nic.subnet, Kind::Subnet, at("subnet")),
            Some(Spec::AgentPool(pool)) => self.reference(&mut pool.subnet, Kind::Subnet, at("subnet")),
            Some(Spec::Link(link)) => {
                self.reference(&mut link.virtual_network, Kind::VirtualNetwork, at("virtualNetwork"))
            }
            Some(Spec::Peering(peering)) => self.reference(
                &mut peering.remote_virtual_network,
                Kind::VirtualNetwork,
                at("remoteVirtualNetwork"),
            ),
            Some(Spec::ManagedCluster(cluster)) if cluster.has_own_zone() => {
                self.reference(&mut cluster.private_dns_zone, Kind::PrivateDnsZone, at("privateDnsZone"))
            }
            Some(Spec::RecordSet(record)) if !record.value_from.is_empty() => {
                item.value_from = self.value_from(&record.value_from, &record.r#type, at("valueFrom"));
                None
            }
            _ => None,
        };
        item.references.extend(reference);

        // An id needs the nearest item at or above it, so a bare id inside our vnet waits for the vnet.
        let held_by = |id: ArmId| id.lineage().find_map(|id| self.graph.index_of(id.key()));
        item.needs =
            item.id.parent().into_iter().chain(item.references.clone()).filter_map(held_by).collect();
        item.needs.extend(item.value_from.map(|source| source.item));
        if item.kind == Kind::ManagedCluster {
            // AKS links its zone to the nodes' vnet unless a link is there, and ours would then clash.
            let zones = item.references.iter().filter_map(|zone| self.graph.index_of(zone.key()));
            let inside = zones.flat_map(|zone| self.graph.children(zone));
            item.needs
                .extend(inside.filter(|(_, it)| it.kind == Kind::VirtualNetworkLink).map(|(link, _)| link));
        }
        for (index, path) in item.depends_on.iter().enumerate() {
            item.needs.extend(self.path(path, path, at(&format!("dependsOn[{index}]"))));
        }
    }

    /// Replaces a name in this stack by its ARM id.
    fn reference(&mut self, value: &mut String, kind: Kind, field: String) -> Option<ArmId> {
        if value.is_empty() {
            return None;
        }
        let id = if value.starts_with('/') {
            value.parse::<ArmId>().map_err(|cause| self.report(field.clone(), cause.to_string())).ok()?
        } else {
            let path = match (kind, value.split_once('/')) {
                (Kind::Subnet, Some((vnet, subnet))) => format!("virtualNetworks/{vnet}/subnets/{subnet}"),
                (Kind::Subnet, None) => {
                    self.report(field, format!("{value:?} must be `vnet/subnet` or an ARM id"));
                    return None;
                }
                (Kind::PrivateDnsZone, _) => format!("privateDnsZones/{value}"),
                _ => format!("virtualNetworks/{value}"),
            };
            self.graph.items[self.path(&path, value, field.clone())?].id.clone()
        };
        if Kind::of(&id) != Some(kind) && value.starts_with('/') {
            self.report(field, format!("{value:?} is not a {}", kind.noun()));
            return None;
        }
        *value = id.to_string();
        Some(id)
    }

    fn value_from(&mut self, path: &str, record_type: &str, field: String) -> Option<ValueFrom> {
        let item = self.path(path, path, field.clone())?;
        let source = &self.graph.items[item];
        let output = match (record_type, &source.spec) {
            ("A", Some(Spec::NetworkInterface(_))) => Ok(output::PRIVATE_IP_ADDRESS),
            ("AAAA", Some(Spec::NetworkInterface(nic)))
                if nic.existing
                    || nic.adopt
                    || nic.ip_configurations.iter().any(IpConfiguration::is_ipv6) =>
            {
                Ok(output::PRIVATE_IPV6_ADDRESS)
            }
            ("AAAA", Some(Spec::NetworkInterface(_))) => {
                Err("that network interface has no IPv6 configuration")
            }
            ("CNAME", Some(Spec::ManagedCluster(_))) => Ok(output::FQDN),
            _ => Err("an A or AAAA record can follow a network interface, and a CNAME record a cluster"),
        };
        output.map(|output| ValueFrom { item, output }).map_err(|why| self.report(field, why.into())).ok()
    }

    fn path(&mut self, path: &str, written: &str, field: String) -> Option<usize> {
        let message = match self.by_path.get(&path.to_lowercase()).map(Vec::as_slice) {
            Some([index]) => return Some(*index),
            Some([first, others @ ..]) => {
                let items = &self.graph.items;
                // Twins with one id are already reported as duplicates.
                if others.iter().all(|other| items[*other].id == items[*first].id) {
                    return Some(*first);
                }
                format!("{written:?} names several items in this stack")
            }
            _ => {
                let paths = self.graph.items.iter().map(|item| item.path.as_str());
                let hint = (self.problems.len() < MAX_SUGGESTIONS).then(|| nearest(path, paths)).flatten();
                let hint = hint.map(|path| format!("; the nearest is {path:?}")).unwrap_or_default();
                format!("{written:?} is not in this stack{hint}")
            }
        };
        self.report(field, message);
        None
    }

    fn report(&mut self, field: String, message: String) {
        self.problems.push(Problem::new(field, message));
    }
}

impl IpConfiguration {
    pub fn is_ipv6(&self) -> bool {
        self.ip_version == "IPv6" || (self.ip_version.is_empty() && self.private_ip_address.contains(':'))
    }
}
