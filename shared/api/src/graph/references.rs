//! Turns the names in a manifest into ARM ids, and into edges of the graph.

use std::collections::HashMap;

use super::{Graph, Item, ValueFrom};
use crate::{
    ArmId, Kind, output,
    schema::nearest,
    v1::{Problem, inputs::Spec},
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
        match (record_type, self.graph.items[item].kind) {
            ("A", Kind::NetworkInterface) => Some(ValueFrom { item, output: output::PRIVATE_IP_ADDRESS }),
            _ => {
                self.report(
                    field,
                    "only an A record can take its value, and only from a network interface".into(),
                );
                None
            }
        }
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
