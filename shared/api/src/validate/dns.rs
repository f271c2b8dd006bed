//! Private DNS zones, links and record sets.

use super::{Scope, Taken, common, names};
use crate::{
    Graph, Item, RecordValue,
    v1::{PrivateDnsZone, RecordSet, VirtualNetworkLink},
};

const MAX_RECORDS_IN_A_SET: usize = 20;
const MAX_TEXT_BYTES: usize = 4096;
const TYPES: [&str; 7] = ["A", "AAAA", "CNAME", "MX", "PTR", "SRV", "TXT"];

pub(super) fn zone(scope: &mut Scope, item: &Item, zone: &PrivateDnsZone) {
    scope.name("name", &zone.name, &names::ZONE);
    common::item::<PrivateDnsZone>(scope, item, zone.adopt, &zone.management_policies);
    common::placement(scope, &zone.subscription_id, &zone.resource_group);
    common::tags(scope, &zone.tags);
}

pub(super) fn link(
    scope: &mut Scope,
    graph: &Graph,
    item: &Item,
    link: &VirtualNetworkLink,
    taken: &mut Taken,
) {
    scope.name("name", &link.name, &names::NETWORK_RESOURCE);
    common::item::<VirtualNetworkLink>(scope, item, link.adopt, &link.management_policies);
    common::tags(scope, &link.tags);
    scope.needed_to_create(item, "virtualNetwork", !link.virtual_network.is_empty());

    let Some(zone) = item.parent.map(|parent| &graph.items[parent].id) else { return };
    let is_private_link = zone.name().split('.').any(|label| label.eq_ignore_ascii_case("privatelink"));
    let has_policy = !link.resolution_policy.is_empty();
    scope.refuse_if(has_policy && !is_private_link, "resolutionPolicy", "only for a `privatelink` zone");

    let Some(vnet) = item.references.first() else { return };
    if let Some(other) = taken.by(format!("{zone} to {vnet}"), &item.path) {
        scope.report("virtualNetwork", format!("duplicate: {other} links this zone to it too"));
    }
    if link.registration_enabled()
        && let Some(other) = taken.by(format!("registration of {vnet}"), &item.path)
    {
        scope.report("registrationEnabled", format!("a vnet registers in one zone, and {other} has that"));
    }
}

pub(super) fn record(scope: &mut Scope, graph: &Graph, item: &Item, record: &RecordSet) {
    let record_type = record.r#type.as_str();
    scope.name("name", &record.name, &names::RECORD);
    common::item::<RecordSet>(scope, item, record.adopt, &record.management_policies);
    if record_type.is_empty() {
        scope.choice("type", record_type, &TYPES);
    }
    if record.value_from.is_empty() {
        scope.needed_to_create(item, "values", !record.values.is_empty());
    } else if !record.values.is_empty() {
        scope.report("valueFrom", "give `values` or `valueFrom`, not both");
    }
    if record.values.len() > MAX_RECORDS_IN_A_SET {
        scope.report("values", format!("Azure allows {MAX_RECORDS_IN_A_SET} in a record set"));
    }
    if record.values.iter().map(String::len).sum::<usize>() > MAX_TEXT_BYTES && record_type == "TXT" {
        scope.report("values", format!("Azure allows {MAX_TEXT_BYTES} bytes of text in a record set"));
    }
    if TYPES.contains(&record_type) {
        scope.each("values", &record.values, |text| {
            RecordValue::parse(record_type, text).map_err(|wanted| format!("{text:?} is not {wanted}"))
        });
    }

    if let Some(zone) = item.parent.map(|parent| &graph.items[parent].id).filter(|_| record_type == "CNAME") {
        scope.refuse_if(record.values.len() > 1, "values", "a CNAME record has one value");
        scope.refuse_if(record.name == "@", "name", "a zone's own name cannot be a CNAME");
        let is_declared =
            |other: &&str| *other != "CNAME" && graph.get(zone.child(other, &record.name).key()).is_some();
        if let Some(other) = TYPES.into_iter().find(is_declared) {
            scope.report("name", format!("a CNAME cannot share its name with the {other} record"));
        }
    }
}
