//! Address prefixes, and the addresses that NICs take from them.

use std::net::Ipv4Addr;

use ipnet::{IpNet, Ipv4Net};
use serde_json::Value;

use crate::model::arm_error::ArmError;
use crate::model::id::ResourceId;
use crate::model::json::Json;
use crate::model::store::{Resource, Store};

/// Azure keeps the first four addresses of a subnet, and the last.
const RESERVED_AT_START: u32 = 4;

pub fn parse_prefix(prefix: &Value) -> Result<IpNet, ArmError> {
    let refuse = |code, cause| ArmError::network(400, code, format!("The address prefix {prefix} {cause}."));
    let net: IpNet =
        prefix.text().parse().map_err(|_| refuse("InvalidAddressPrefixFormat", "is not in CIDR form"))?;
    if net != net.trunc() {
        return Err(refuse("InvalidCIDRNotation", "has host bits set"));
    }
    Ok(net)
}

pub fn vnet_prefixes(vnet_body: &Value) -> Result<Vec<IpNet>, ArmError> {
    vnet_body["properties"]["addressSpace"]["addressPrefixes"].items().iter().map(parse_prefix).collect()
}

pub fn subnet_prefixes(subnet_body: &Value) -> Result<Vec<IpNet>, ArmError> {
    let properties = &subnet_body["properties"];
    let single = Some(&properties["addressPrefix"]).filter(|prefix| !prefix.is_null());
    single.into_iter().chain(properties["addressPrefixes"].items()).map(parse_prefix).collect()
}

pub fn overlap(one: &IpNet, other: &IpNet) -> bool {
    one.contains(other) || other.contains(one)
}

/// Hands out the addresses of one NIC.
pub struct Allocator<'a> {
    store: &'a Store,
    nic: &'a ResourceId,
    /// Given to earlier IP configurations of the same body.
    given: Vec<Ipv4Addr>,
}

impl<'a> Allocator<'a> {
    pub fn new(store: &'a Store, nic: &'a ResourceId) -> Self {
        Self { store, nic, given: Vec::new() }
    }

    pub fn take(&mut self, subnet: &Resource, wanted: &str) -> Result<Ipv4Addr, ArmError> {
        let refuse =
            |code, cause: &str| Err(ArmError::network(400, code, format!("IP address '{wanted}' {cause}.")));
        let Ok(address) = wanted.parse::<Ipv4Addr>() else {
            return refuse("InvalidIPAddressFormat", "is not a valid address");
        };
        let Some(net) = ipv4_prefixes(subnet).find(|net| net.contains(&address)) else {
            return refuse("PrivateIPAddressNotInSubnet", &format!("is not in the range of {}", subnet.id));
        };
        if !usable(net).contains(&address.to_bits()) {
            return refuse("PrivateIPAddressInReservedRange", "is reserved by Azure");
        }
        let holder =
            self.store.addresses_in(&subnet.id).get(&address).filter(|holder| **holder != self.nic.key);
        if let Some(holder) = holder.or(self.given.contains(&address).then_some(&self.nic.key)) {
            return refuse("PrivateIPAddressInUse", &format!("is already allocated to {holder}"));
        }
        self.given.push(address);
        Ok(address)
    }

    pub fn take_lowest_free(&mut self, subnet: &Resource) -> Result<Ipv4Addr, ArmError> {
        let taken = self.store.addresses_in(&subnet.id);
        let free = ipv4_prefixes(subnet).find_map(|net| {
            // Both run upwards, so one walk finds the first gap.
            let mut taken =
                taken.range(Ipv4Addr::from_bits(usable(net).start)..).map(|(address, _)| address).peekable();
            let mut candidates = usable(net).map(Ipv4Addr::from_bits);
            candidates.find(|address| taken.next_if_eq(&address).is_none() && !self.given.contains(address))
        });
        self.given.extend(free);
        free.ok_or_else(|| {
            ArmError::network(400, "SubnetIsFull", format!("{} has no free address.", subnet.id))
        })
    }
}

fn ipv4_prefixes(subnet: &Resource) -> impl Iterator<Item = Ipv4Net> {
    subnet_prefixes(&subnet.body).unwrap_or_default().into_iter().filter_map(|net| match net {
        IpNet::V4(net) => Some(net),
        IpNet::V6(_) => None,
    })
}

fn usable(net: Ipv4Net) -> std::ops::Range<u32> {
    net.network().to_bits().saturating_add(RESERVED_AT_START)..net.broadcast().to_bits()
}
