//! The fields of an item that Azure cannot change.

use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor, ReflectMessage};
use serde_json::Value;

use crate::{
    json::field_to_json,
    schema::{FIRST_COMMON_FIELD, dynamic, rules},
    v1::inputs::Spec,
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
    pub(crate) fn reflect(&self) -> DynamicMessage {
        match self {
            Self::VirtualNetwork(item) => dynamic(item),
            Self::Subnet(item) => dynamic(item),
            Self::Peering(item) => dynamic(item),
            Self::NetworkInterface(item) => dynamic(item),
            Self::PrivateDnsZone(item) => dynamic(item),
            Self::Link(item) => dynamic(item),
            Self::RecordSet(item) => dynamic(item),
            Self::ManagedCluster(item) => dynamic(item),
            Self::AgentPool(item) => dynamic(item),
        }
    }

    /// The same fields in the same order for every item of a kind. Those of its id are left out.
    pub fn fixed_fields(&self) -> Vec<FixedField> {
        let (message, mut found) = (self.reflect(), Vec::new());
        collect(&message.descriptor(), Some(&message), "", &mut found);
        found
    }
}

fn collect(
    of: &MessageDescriptor,
    message: Option<&DynamicMessage>,
    above: &str,
    found: &mut Vec<FixedField>,
) {
    let is_own = |field: &FieldDescriptor| field.number() < FIRST_COMMON_FIELD && field.name() != "name";
    for field in of.fields().filter(is_own) {
        let name = format!("{above}{}", field.json_name());
        let value = message.filter(|message| message.has_field(&field)).map(|m| m.get_field(&field));
        if rules(&field).fixed {
            let declared = value.map(|value| text(field_to_json(&value)));
            found.push(FixedField { name, declared, unset: rules(&field).unset.as_deref() });
        } else if let Some(inner) = field.kind().as_message().filter(|_| !field.is_list() && !field.is_map())
        {
            collect(inner, value.as_ref().and_then(|value| value.as_message()), &format!("{name}."), found);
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
