//! The address ranges that a manifest asks for, and does not state.
//!
//! Once a range has been allocated, the stored spec has both the request and the range.

use ipnet::IpNet;

use crate::{
    Item,
    v1::{Inputs, StackSpec, Subnet, VirtualNetwork, inputs::Spec},
    validate::scope::Scope,
};

/// The two kinds of address. A network or a subnet may ask for one range of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Family {
    /// IPv4.
    #[strum(serialize = "IPv4")]
    V4,
    /// IPv6.
    #[strum(serialize = "IPv6")]
    V6,
}

impl Family {
    /// The family of a range.
    pub fn of(range: &IpNet) -> Self {
        if range.addr().is_ipv4() { Self::V4 } else { Self::V6 }
    }

    /// Whether a text is a range of this family.
    pub fn has(self, range: &str) -> bool {
        range.contains(':') == (self == Self::V6)
    }
}

/// A network or a subnet, which may state its ranges or ask for them.
pub trait Addressed {
    /// Its `prefixLength` and its `ipv6PrefixLength`, each 0 if it is absent.
    fn prefix_lengths(&self) -> [u32; 2];
    /// Its ranges, whether they are stated or have been allocated.
    fn ranges(&self) -> &[String];
    /// Replaces its ranges.
    fn set_ranges(&mut self, ranges: Vec<String>);

    /// The family and the prefix length of each range that it asks for.
    fn requests(&self) -> Vec<(Family, u8)> {
        let lengths = self.prefix_lengths().into_iter().filter_map(|length| u8::try_from(length).ok());
        let valid = lengths.filter(|length| (2..=64).contains(length));
        let mut requests: Vec<_> =
            valid.map(|it| (if it <= 32 { Family::V4 } else { Family::V6 }, it)).collect();
        requests.dedup_by_key(|(family, _)| *family);
        requests
    }

    /// Replaces its ranges of one family.
    fn set_family(&mut self, family: Family, ranges: impl IntoIterator<Item = String>) {
        let mut all: Vec<String> = self.ranges().iter().filter(|it| !family.has(it)).cloned().collect();
        all.extend(ranges);
        all.sort_by_key(|range| Family::V6.has(range));
        self.set_ranges(all);
    }

    /// Takes over the ranges that Azure shows, in each family whose allocated range Azure lacks. The store may have
    /// lost the allocation, and what exists is never renumbered.
    fn follow(&mut self, shown: &[&str]) {
        for (family, _) in self.requests() {
            let theirs = || shown.iter().copied().filter(move |it| family.has(it));
            let is_ours = |range: &str| {
                self.ranges().iter().any(|own| own.parse::<IpNet>().ok() == range.parse::<IpNet>().ok())
            };
            if theirs().next().is_some() && !theirs().any(is_ours) {
                self.set_family(family, theirs().map(str::to_owned));
            }
        }
    }
}

impl Addressed for VirtualNetwork {
    fn prefix_lengths(&self) -> [u32; 2] {
        self.address_from.as_ref().map_or([0; 2], |it| [it.prefix_length, it.ipv6_prefix_length])
    }

    fn ranges(&self) -> &[String] {
        &self.address_prefixes
    }

    fn set_ranges(&mut self, ranges: Vec<String>) {
        self.address_prefixes = ranges;
    }
}

impl Addressed for Subnet {
    fn prefix_lengths(&self) -> [u32; 2] {
        [self.prefix_length, self.ipv6_prefix_length]
    }

    fn ranges(&self) -> &[String] {
        Self::ranges(self)
    }

    fn set_ranges(&mut self, mut ranges: Vec<String>) {
        self.address_prefix = if ranges.len() == 1 { ranges.remove(0) } else { String::new() };
        self.address_prefixes = ranges;
    }
}

impl StackSpec {
    /// Whether a network or a subnet asks for a range.
    pub fn asks_for_ranges(&self) -> bool {
        let asks = |subnet: &Subnet| subnet.prefix_lengths() != [0; 2];
        self.virtual_networks.iter().any(|it| it.address_from.is_some() || it.subnets.iter().any(asks))
    }

    /// Takes out the ranges that have been allocated, which leaves the spec as it was declared.
    pub fn drop_allocated_ranges(&mut self) {
        fn drop_from(item: &mut impl Addressed) {
            item.requests().into_iter().for_each(|(family, _)| item.set_family(family, []));
        }
        for network in &mut self.virtual_networks {
            drop_from(network);
            network.subnets.iter_mut().for_each(drop_from);
        }
    }

    /// Takes out the requests for ranges, so that the allocated ones count as stated.
    pub fn state_allocated_ranges(&mut self) {
        for network in self.virtual_networks.iter_mut() {
            network.address_from.take_if(|_| !network.address_prefixes.is_empty());
            for subnet in network.subnets.iter_mut().filter(|subnet| !subnet.ranges().is_empty()) {
                (subnet.prefix_length, subnet.ipv6_prefix_length) = (0, 0);
            }
        }
    }
}

fn asks_a_pool(spec: &Option<Spec>) -> bool {
    matches!(spec, Some(Spec::VirtualNetwork(network)) if network.address_from.is_some())
}

impl Inputs {
    /// Whether the item is a network that gets its ranges from a pool.
    pub fn asks_for_ranges(&self) -> bool {
        asks_a_pool(&self.spec)
    }
}

impl Item {
    /// Whether it is a network that the stack may create.
    pub fn is_own_network(&self) -> bool {
        matches!(self.spec, Some(Spec::VirtualNetwork(_))) && self.rules.create
    }

    /// Whether it is a network that gets its ranges from a pool.
    pub fn asks_for_ranges(&self) -> bool {
        asks_a_pool(&self.spec)
    }

    /// The address ranges of a network or a subnet.
    pub fn address_ranges(&self) -> &[String] {
        match &self.spec {
            Some(Spec::VirtualNetwork(network)) => &network.address_prefixes,
            Some(Spec::Subnet(subnet)) => subnet.ranges(),
            _ => &[],
        }
    }
}

/// Checks an item's requests. `field` is where they stand. Unless they have been met, it may not state the ranges too.
pub(crate) fn check_requests(scope: &mut Scope, field: &str, item: &impl Addressed, are_met: bool) {
    let [length, ipv6_length] = item.prefix_lengths();
    scope.refuse_if((30..=32).contains(&length), field, "Azure's smallest range is a /29");
    scope.refuse_if(length > 32 && ipv6_length > 0, field, "beside `ipv6PrefixLength`, it is for IPv4");
    for (family, _) in item.requests().into_iter().filter(|_| !are_met) {
        if item.ranges().iter().any(|range| family.has(range)) {
            scope.report(field, format!("state the {family} range or ask for one, and not both"));
        }
    }
}
