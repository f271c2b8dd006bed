//! The fields of an item that Azure cannot change.

use prost_reflect::{FieldDescriptor, MessageDescriptor};
use serde_json::Value;

use crate::{
    schema::{FIRST_COMMON_FIELD, descriptor, rules},
    to_json,
    v1::{self, inputs::Spec},
};

#[derive(Debug, PartialEq, Eq)]
pub struct FixedField {
    /// Such as `networkProfile.podCidr`.
    pub name: String,
    /// As text, with lists sorted.
    pub declared: Option<String>,
    /// Its value in a resource that was created without it, where that is certain.
    pub unset: Option<&'static str>,
}

impl Spec {
    fn descriptor(&self) -> MessageDescriptor {
        match self {
            Self::VirtualNetwork(_) => descriptor::<v1::VirtualNetwork>(),
            Self::Subnet(_) => descriptor::<v1::Subnet>(),
            Self::Peering(_) => descriptor::<v1::Peering>(),
            Self::NetworkInterface(_) => descriptor::<v1::NetworkInterface>(),
            Self::PrivateDnsZone(_) => descriptor::<v1::PrivateDnsZone>(),
            Self::Link(_) => descriptor::<v1::VirtualNetworkLink>(),
            Self::RecordSet(_) => descriptor::<v1::RecordSet>(),
            Self::ManagedCluster(_) => descriptor::<v1::ManagedCluster>(),
            Self::AgentPool(_) => descriptor::<v1::AgentPool>(),
        }
    }

    /// The same fields in the same order for every item of a kind. Those of its id are left out.
    pub fn fixed_fields(&self) -> Vec<FixedField> {
        let mut found = Vec::new();
        collect(&self.descriptor(), &to_json(self), "", &mut found);
        found
    }
}

fn collect(of: &MessageDescriptor, message: &Value, above: &str, found: &mut Vec<FixedField>) {
    let is_own = |field: &FieldDescriptor| field.number() < FIRST_COMMON_FIELD && field.name() != "name";
    for field in of.fields().filter(is_own) {
        let name = format!("{above}{}", field.json_name());
        let value = message.get(field.json_name());
        if rules(&field).fixed {
            let declared = value.cloned().map(text);
            found.push(FixedField { name, declared, unset: rules(&field).unset.as_deref() });
        } else if let Some(inner) = field.kind().as_message().filter(|_| !field.is_list() && !field.is_map())
        {
            collect(inner, value.unwrap_or(&Value::Null), &format!("{name}."), found);
        }
    }
}

fn text(value: Value) -> String {
    match value {
        Value::String(text) => text,
        Value::Array(values) => {
            let mut texts: Vec<String> = values.into_iter().map(text).collect();
            texts.sort();
            texts.join(",")
        }
        other => other.to_string(),
    }
}
