//! One view of the fields that every item's message has.

use std::collections::BTreeMap;

use prost_types::Struct;

use crate::v1::{
    AgentPool, ManagedCluster, NetworkInterface, Peering, PrivateDnsZone, RecordSet, Rules, Subnet,
    VirtualNetwork, VirtualNetworkLink,
};

#[derive(Default)]
pub(super) struct Common<'a> {
    pub tags: Option<&'a BTreeMap<String, String>>,
    pub existing: bool,
    pub adopt: bool,
    pub management_policies: &'a [String],
    pub protect: bool,
    pub depends_on: &'a [String],
    pub ignore: &'a [String],
    pub extra_properties: Option<&'a Struct>,
    pub identity: &'a str,
}

macro_rules! common {
    ($($message:ty $(: $tags:ident)?),*) => {$(
        impl<'a> From<&'a $message> for Common<'a> {
            fn from(item: &'a $message) -> Self {
                Self {
                    tags: None$(.or(Some(&item.$tags)))?,
                    existing: item.existing,
                    adopt: item.adopt,
                    management_policies: &item.management_policies,
                    protect: item.protect,
                    depends_on: &item.depends_on,
                    ignore: &item.ignore,
                    extra_properties: item.extra_properties.as_ref(),
                    identity: &item.identity,
                }
            }
        }
    )*};
}

common!(
    VirtualNetwork: tags,
    Subnet,
    Peering,
    NetworkInterface: tags,
    PrivateDnsZone: tags,
    VirtualNetworkLink: tags,
    RecordSet,
    ManagedCluster: tags,
    AgentPool: tags
);

impl Common<'_> {
    pub fn rules(&self, stack_policies: &[String], inherited_identity: &str) -> Rules {
        let policies =
            if self.management_policies.is_empty() { stack_policies } else { self.management_policies };
        let allows =
            |action: &str| !self.existing && (policies.is_empty() || policies.iter().any(|p| p == action));
        Rules {
            existing: self.existing,
            adopt: self.adopt && !self.existing,
            create: allows("Create"),
            update: allows("Update"),
            delete: allows("Delete"),
            ignore: self.ignore.to_vec(),
            identity: if self.identity.is_empty() { inherited_identity } else { self.identity }.to_owned(),
        }
    }
}
