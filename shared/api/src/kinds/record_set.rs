//! The record sets of a private DNS zone.

use super::{
    prelude::*,
    private_dns_zone::{DNS_API_VERSION, DNS_TAGS, PRIVATE_DNS_ZONE},
};
use crate::{
    ItemKey, RecordValue, output, placeholder,
    v1::{IpConfiguration, RecordSet},
};

const MAX_RECORDS_IN_A_SET: usize = 20;
const MAX_TEXT_BYTES: usize = 4096;
const TYPES: [&str; 7] = ["A", "AAAA", "CNAME", "MX", "PTR", "SRV", "TXT"];

/// An entry of a zone's `records`.
pub const RECORD_SET: Kind = Kind(&Traits {
    name: "RecordSet",
    noun: "record set",
    list: "records",
    arm_type: "Microsoft.Network/privateDnsZones/*",
    api_version: DNS_API_VERSION,
    service: Service::PRIVATE_DNS,
    condition: "PrivateDNSRecordReady",
    mark: MarkLocation::Metadata(TagMap { path: &["properties", "metadata"], ..DNS_TAGS }),
    when_foreign: WhenForeign::Stall,
    guard: Guard::Unguarded,
    contents: Contents::Unchecked,
    footprint: Footprint::None,
    parent: ParentTie::Loose,
    creation: Creation::Guarded,
    listing: Listing::DriftChecks,
    deadline: Duration::from_hours(1),
    limits: Limits {
        read: Per::Parent.limit("record_reads", 200, 60),
        list: Per::Parent.limit("record_lists", 100, 60),
        put: Per::Parent.limit("record_writes", 60, 60),
        delete: Per::Parent.limit("record_deletes", 60, 60),
        action: None,
        poll: None,
    },
    errors: ErrorCodes::NONE,
    hooks: Hooks { occupies, can_go_with_parent: true, ..Hooks::NONE },
});

pub(super) const SECTION: Section = Section {
    kind: RECORD_SET,
    placement: Placement::Inside(PRIVATE_DNS_ZONE, |spec, zone| {
        entries(&spec.private_dns_zones[zone].records)
    }),
    message: descriptor::<RecordSet>,
    name: Rule {
        description: "`@`, or labels of letters, digits, `_` and `-`, of which the first may be `*`",
        allows: |text| matches!(text, "@" | "*") || names::is_domain(text.strip_prefix("*.").unwrap_or(text)),
    },
    child_lists: &[],
    renamed_properties: &[
        ("values", "aRecords"),
        ("values", "aaaaRecords"),
        ("values", "cnameRecord"),
        ("values", "mxRecords"),
        ("values", "ptrRecords"),
        ("values", "srvRecords"),
        ("values", "txtRecords"),
    ],
    bindings: &[Bindable {
        field: "valueFrom",
        written: |spec| match spec {
            Spec::RecordSet(record) => Some(&mut record.value_from),
            _ => None,
        },
        takes: Takes::Output { choose: choose_output, target: "values", fill: fill_values },
    }],
    outputs: &["fqdn", "values"],
    validate,
    hooks: SectionHooks { texts, ..SectionHooks::NONE },
};

impl Entry for RecordSet {
    fn common(&self) -> Common<'_> {
        Common { collection: Some(&self.r#type), ..common!(self) }
    }

    fn to_spec(&self) -> Spec {
        Spec::RecordSet(Self { share_with: Vec::new(), ..self.clone() })
    }
}

fn texts(spec: &mut Spec) -> Vec<(String, Text<'_>)> {
    let Spec::RecordSet(record) = spec else { return Vec::new() };
    let values = record.values.iter_mut().enumerate();
    values.map(|(index, value)| (format!("values[{index}]"), Text::Public(value))).collect()
}

/// Azure cannot hold a CNAME beside another record of its name.
fn occupies(id: &ArmId, _: Option<ItemKey>) -> Option<Occupancy> {
    let is_exclusive = id.resource_type().ends_with("/cname");
    Some(Occupancy { key: id.parent()?.child("name", id.name()).key(), is_exclusive })
}

fn choose_output(spec: &Spec, source: &Item) -> Result<&'static str, &'static str> {
    let record_type = if let Spec::RecordSet(record) = spec { record.r#type.as_str() } else { "" };
    match (record_type, &source.spec) {
        ("A", Some(Spec::NetworkInterface(_))) => Ok(output::PRIVATE_IP_ADDRESS),
        ("AAAA", Some(Spec::NetworkInterface(nic))) => {
            let may_have_one =
                nic.existing || nic.adopt || nic.ip_configurations.iter().any(IpConfiguration::is_ipv6);
            may_have_one
                .then_some(output::PRIVATE_IPV6_ADDRESS)
                .ok_or("that network interface has no IPv6 configuration")
        }
        ("CNAME", Some(Spec::ManagedCluster(_))) => Ok(output::FQDN),
        _ => Err("an A or AAAA record can follow a network interface, and a CNAME record a cluster"),
    }
}

fn fill_values(spec: &mut Spec, value: Option<&str>) {
    if let Spec::RecordSet(record) = spec {
        record.values = value.into_iter().map(str::to_owned).collect();
    }
}

fn validate(scope: &mut Scope, Subject { graph, item, is_restored, .. }: Subject, _: &mut Taken) {
    let Some(Spec::RecordSet(record)) = &item.spec else { return };
    let record_type = record.r#type.as_str();
    if record_type.is_empty() {
        scope.choice("type", record_type, &TYPES);
    }
    scope.refuse_if(record.ttl == Some(0) && !is_restored, "ttl", "Azure needs at least 1");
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
            if placeholder::is_in(text) {
                return Ok(RecordValue::Txt(text.to_owned()));
            }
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
