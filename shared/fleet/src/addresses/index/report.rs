//! Says how full each pool is, and who uses it.

use std::collections::BTreeMap;

use ipnet::IpNet;
use lazuli_api::{
    Family, ItemKey,
    v1::{DefinitionStatus, PrefixUse, RetiredRange},
};

use super::{
    AddressPool, Addresses, Hold, Holder, MAX_LISTED, Networks, name_for, namespace_of, overlapping, parse,
};

impl Addresses {
    pub(super) fn why_full(&self, pool: &AddressPool, family: Family, length: u8) -> String {
        let numbers = |prefix: &IpNet| {
            let (taken, PrefixUse { used, largest_free, .. }) = self.prefix_use(pool, *prefix);
            let free = if largest_free.is_empty() {
                "none is free".into()
            } else {
                format!("the largest free one is {largest_free}")
            };
            format!("{prefix} is {}% full, with {taken} ranges taken or excluded, and {free}", used / 100)
        };
        let all: Vec<String> =
            pool.prefixes.iter().filter(|it| Family::of(it) == family).take(4).map(numbers).collect();
        if all.is_empty() {
            return format!("the address pool {} has no {family} prefix", pool.name);
        }
        format!("the address pool {} has no free /{length}: {}", pool.name, all.join("; "))
    }

    /// How many ranges of a prefix are taken or excluded, and how much of it that is.
    fn prefix_use(&self, pool: &AddressPool, prefix: IpNet) -> (usize, PrefixUse) {
        let held = overlapping(&self.ranges, prefix)
            .filter(|(range, holders)| holders.iter().any(|it| self.takes(it, range, pool)));
        let excluded = pool.exclude.iter().filter(|range| prefix.contains(*range));
        let taken: BTreeMap<IpNet, ()> =
            held.map(|(range, _)| range).chain(excluded).map(|range| (*range, ())).collect();
        let share =
            |range: &IpNet| 0.5_f64.powi(range.prefix_len().saturating_sub(prefix.prefix_len()).into());
        let used: f64 = IpNet::aggregate(&taken.keys().copied().collect()).iter().map(share).sum();
        // A range that nothing overlaps is free, and otherwise the largest free one is in one of its halves.
        let (mut level, mut free) = (vec![prefix], None);
        while free.is_none() && !level.is_empty() {
            let first_in = |range: &IpNet| overlapping(&taken, *range).next().map(|(held, ())| *held);
            free = level.iter().find(|range| first_in(range).is_none()).copied();
            level.retain(|range| first_in(range).is_some_and(|held| !held.contains(range)));
            level = level.iter().flat_map(|range| range.subnets(range.prefix_len() + 1)).flatten().collect();
        }
        let largest_free = free.map(|range| range.to_string()).unwrap_or_default();
        (
            taken.len(),
            PrefixUse { prefix: prefix.to_string(), used: (used * 10_000.0).ceil() as u32, largest_free },
        )
    }

    /// The stacks, as `namespace/name`, that have a range from this pool.
    pub fn users_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a str> {
        let uses =
            move |networks: &Networks| networks.0.iter().any(|network| network.pool.as_deref() == Some(pool));
        self.stacks.iter().filter(move |(_, networks)| uses(networks)).map(|(stack, _)| &**stack)
    }

    /// How full a pool is. For a `namespace`, it says nothing of other namespaces' stacks.
    pub fn describe(&self, pool: &AddressPool, namespace: Option<&str>) -> DefinitionStatus {
        let is_seen = |stack: &str| namespace.is_none_or(|it| it == namespace_of(stack));
        let is_kept = |(network, it): &(&ItemKey, &RetiredRange)| {
            let is_back = self
                .stacks
                .get(it.stack.as_str())
                .is_some_and(|own| own.0.iter().any(|it| it.key == **network));
            !it.is_free && !is_back && is_seen(&it.stack) && parse(&it.ranges).any(|it| pool.contains(&it))
        };
        let mut kept: Vec<RetiredRange> =
            self.retired.iter().filter(is_kept).map(|(_, it)| it.clone()).collect();
        kept.sort_by(|a, b| a.ranges.cmp(&b.ranges));
        kept.truncate(MAX_LISTED);
        DefinitionStatus {
            stacks: self.users_of(&pool.name).filter(|stack| is_seen(stack)).count() as u32,
            prefixes: pool.prefixes.iter().map(|prefix| self.prefix_use(pool, *prefix).1).collect(),
            kept,
            overlaps: self.overlaps(pool, namespace),
            ..DefinitionStatus::default()
        }
    }

    /// Describes the ranges that have been given to two networks, which only a lost store can cause.
    pub fn all_overlaps(&self, namespace: Option<&str>) -> Vec<String> {
        self.pools.values().flat_map(|pool| self.overlaps(pool, namespace)).collect()
    }

    fn overlaps(&self, pool: &AddressPool, namespace: Option<&str>) -> Vec<String> {
        let inside = pool.prefixes.iter().flat_map(|prefix| overlapping(&self.ranges, *prefix));
        let allocated = inside.flat_map(|(range, holders)| {
            holders
                .iter()
                .filter(move |it| {
                    it.hold == Hold::Allocated || (it.hold == Hold::Stated && self.takes(it, range, pool))
                })
                .map(move |holder| (range, holder))
        });
        let (mut widest, mut found) = (None::<(&IpNet, &Holder)>, Vec::new());
        for (range, holder) in allocated {
            let Some((outer, other)) = widest.filter(|(outer, _)| outer.contains(range)) else {
                widest = Some((range, holder));
                continue;
            };
            let is_seen = namespace
                .is_none_or(|it| [holder, other].iter().any(|holder| namespace_of(&holder.stack) == it));
            let name =
                |holder: &Holder| name_for(&holder.stack, namespace.unwrap_or(namespace_of(&holder.stack)));
            let is_given = [holder, other].iter().any(|it| it.hold == Hold::Allocated);
            if other.network != holder.network && is_given && is_seen && found.len() < MAX_LISTED {
                found.push(format!("{range} of {} overlaps {outer} of {}", name(holder), name(other)));
            }
        }
        found
    }
}
