//! Subnets.

use ipnet::IpNet;

use super::{
    prelude::*,
    virtual_network::{self, NETWORK_API_VERSION, NETWORK_LIMITS, VIRTUAL_NETWORK},
};
use crate::{
    addresses::{Addressed, check_requests},
    v1::Subnet,
    validate::addresses::{cidr, distinct_ranges, parse_ranges},
};

const IN_USE: &str = "InUseSubnetCannotBeDeleted";

/// An entry of a virtual network's `subnets`.
pub const SUBNET: Kind = Kind(&Traits {
    name: "Subnet",
    noun: "subnet",
    list: "subnets",
    arm_type: "Microsoft.Network/virtualNetworks/subnets",
    api_version: NETWORK_API_VERSION,
    service: Service::NETWORK,
    condition: "VirtualNetworksReady",
    mark: MarkLocation::Parent { list: "subnets" },
    when_foreign: WhenForeign::Use,
    guard: Guard::AllowDestroy,
    contents: Contents::Users { in_use_code: IN_USE, node_type: "microsoft.compute/virtualmachinescalesets" },
    footprint: Footprint::None,
    parent: ParentTie::Locks(VIRTUAL_NETWORK),
    creation: Creation::Visible,
    listing: Listing::DriftChecks,
    deadline: Duration::from_hours(1),
    limits: NETWORK_LIMITS,
    errors: ErrorCodes { contention: &[IN_USE], persistent: &["SubnetIsFull"], ..ErrorCodes::NONE },
    hooks: Hooks { can_go_with_parent: true, can_be_embedded: true, ..Hooks::NONE },
});

pub(super) const SECTION: Section = Section {
    kind: SUBNET,
    placement: Placement::Inside(VIRTUAL_NETWORK, |spec, vnet| entries(&spec.virtual_networks[vnet].subnets)),
    message: descriptor::<Subnet>,
    name: names::NETWORK_RESOURCE,
    child_lists: &[],
    renamed_properties: &[("addressPrefix", "addressPrefixes"), ("addressPrefixes", "addressPrefix")],
    bindings: &[],
    outputs: &["addressPrefix", "addressPrefixes"],
    validate,
    hooks: SectionHooks::NONE,
};

impl Entry for Subnet {
    fn common(&self) -> Common<'_> {
        let has_new_fields = self.default_outbound_access.is_some()
            || self.prefix_lengths() != [0; 2]
            || !self.private_endpoint_network_policies.is_empty()
            || !self.private_link_service_network_policies.is_empty();
        Common { has_new_fields, ..common!(self) }
    }

    fn to_spec(&self) -> Spec {
        Spec::Subnet(Self { share_with: Vec::new(), ..self.clone() })
    }
}

const SERVICE_ENDPOINT: Rule = Rule {
    description: "a service such as Microsoft.Storage",
    allows: |text| names::word(text, 3..=80, ".", "") && text.contains('.'),
};

const DELEGATION: Rule = Rule {
    description: "a service such as Microsoft.Web/serverFarms",
    allows: |text| names::word(text, 5..=80, "./", "") && text.contains('.') && text.contains('/'),
};

fn validate(scope: &mut Scope, Subject { graph, index, item, is_allocated, .. }: Subject, taken: &mut Taken) {
    let Some(Spec::Subnet(subnet)) = &item.spec else { return };
    scope.names("serviceEndpoints", &subnet.service_endpoints, &SERVICE_ENDPOINT);
    scope.names("delegations", &subnet.delegations, &DELEGATION);
    scope.needed_to_create(
        item,
        "addressPrefix",
        !subnet.ranges().is_empty() || subnet.prefix_lengths() != [0; 2],
    );
    check_requests(scope, "prefixLength", subnet, is_allocated);
    scope.refuse_if((33..64).contains(&subnet.prefix_length), "prefixLength", "an IPv6 subnet must be a /64");
    for (family, _) in subnet.requests() {
        if item.rules.existing {
            scope.report("prefixLength", "an `existing` subnet has its range already");
        } else if !item.parent.is_some_and(|parent| virtual_network::offers(&graph.items[parent], family)) {
            scope.report(
                "prefixLength",
                format!("its virtual network must be this stack's own, with an {family} range"),
            );
        }
    }

    let (field, own) = match (subnet.address_prefix.as_str(), &subnet.address_prefixes[..]) {
        ("", list) => ("addressPrefixes", distinct_ranges(scope, list)),
        (one, []) => match cidr(one) {
            Ok(range) => ("addressPrefix", vec![range]),
            Err(message) => return scope.report("addressPrefix", message),
        },
        _ => return scope.report("addressPrefixes", "give `addressPrefix` or `addressPrefixes`, not both"),
    };
    let Some(parent) = item.parent else { return };
    let space = virtual_network::ranges(&graph.items[parent]);
    for range in own {
        match range {
            IpNet::V4(net) if net.prefix_len() > 29 => {
                scope.report(field, "Azure's smallest subnet is a /29")
            }
            IpNet::V6(net) if net.prefix_len() != 64 => scope.report(field, "an IPv6 subnet must be a /64"),
            _ => {}
        }
        if !space.is_empty() && !space.iter().any(|prefix| prefix.contains(&range)) {
            scope.report(field, format!("{range} is outside its virtual network's addressPrefixes"));
        }
        let other = taken.range(parent, range, index).map(|other| &graph.items[other]);
        if let Some(other) = other.filter(|other| other.id != item.id) {
            scope.report(field, format!("{range} overlaps the subnet {:?}", other.id.name()));
        }
    }
}

/// The ranges that a subnet declares.
pub(super) fn ranges(item: &Item) -> Vec<IpNet> {
    match &item.spec {
        Some(Spec::Subnet(subnet)) => parse_ranges(subnet.ranges()),
        _ => Vec::new(),
    }
}

impl Subnet {
    /// Its ranges, from whichever of the two fields is set.
    pub fn ranges(&self) -> &[String] {
        if self.address_prefix.is_empty() {
            &self.address_prefixes
        } else {
            std::slice::from_ref(&self.address_prefix)
        }
    }
}
