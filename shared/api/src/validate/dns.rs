//! Private DNS zones, links and record sets.

use std::net::Ipv6Addr;

use super::{Scope, common, names, network::ipv4};
use crate::{
    Item,
    normalise::RECORD_TYPES,
    v1::{PrivateDnsZone, RecordSet, VirtualNetworkLink},
};

const MAX_RECORDS_IN_A_SET: usize = 20;

pub(super) fn zone(scope: &mut Scope, item: &Item, zone: &PrivateDnsZone) {
    scope.name("name", &zone.name, &names::ZONE);
    common::item::<PrivateDnsZone>(scope, item, zone.adopt, &zone.management_policies);
    common::placement(scope, &zone.subscription_id, &zone.resource_group);
    common::tags(scope, &zone.tags);
}

pub(super) fn link(scope: &mut Scope, item: &Item, link: &VirtualNetworkLink) {
    scope.name("name", &link.name, &names::NETWORK_RESOURCE);
    common::item::<VirtualNetworkLink>(scope, item, link.adopt, &link.management_policies);
    common::tags(scope, &link.tags);
    scope.needed_to_create(item, "virtualNetwork", !link.virtual_network.is_empty());
}

pub(super) fn record(scope: &mut Scope, item: &Item, record: &RecordSet) {
    scope.name("name", &record.name, &names::RECORD);
    common::item::<RecordSet>(scope, item, record.adopt, &record.management_policies);
    scope.choice("type", &record.r#type, &RECORD_TYPES);
    if record.ttl.is_some_and(|ttl| i32::try_from(ttl).is_err()) {
        scope.report("ttl", format!("at most {} seconds", i32::MAX));
    }

    if record.value_from.is_empty() {
        scope.needed_to_create(item, "values", !record.values.is_empty());
    } else if !record.values.is_empty() {
        scope.report("valueFrom", "give `values` or `valueFrom`, not both");
    }
    if record.values.len() > MAX_RECORDS_IN_A_SET {
        scope.report("values", format!("Azure allows {MAX_RECORDS_IN_A_SET} in a record set"));
    }
    match record.r#type.as_str() {
        "A" => drop(scope.each("values", &record.values, ipv4)),
        "AAAA" => drop(scope.each("values", &record.values, ipv6)),
        _ => {}
    }
}

fn ipv6(text: &str) -> Result<Ipv6Addr, String> {
    text.parse().map_err(|_| format!("{text:?} is not an IPv6 address"))
}
