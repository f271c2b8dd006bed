//! Record sets.

use lazuli_api::{output, v1::RecordSet};
use lazuli_async_op::{Compare, Declaration, Description, Failure, Field, Found, Item, sparse};
use serde_json::{Value, json};

const DEFAULT_TTL: u32 = 300;

const FIELDS: &[Field] = &[
    Field::new("ttl", "properties/ttl", Compare::Exact),
    Field::new("values", "properties/aRecords", Compare::Unordered),
    Field::new("values", "properties/aaaaRecords", Compare::Unordered),
];

/// A record type's list in ARM, and the member of each entry that holds the address.
fn layout(record_type: &str) -> Option<(&'static str, &'static str)> {
    match record_type {
        "A" => Some(("aRecords", "ipv4Address")),
        "AAAA" => Some(("aaaaRecords", "ipv6Address")),
        _ => None,
    }
}

pub(crate) fn declare(item: &Item, found: &Found, record: &RecordSet) -> Result<Declaration, Failure> {
    let (list, member) = layout(&record.r#type).ok_or_else(|| Failure::not_served(item))?;
    let entries: Vec<Value> = record.values.iter().map(|value| json!({member: value})).collect();
    let ttl = record.ttl.or(found.resource.is_none().then_some(DEFAULT_TTL));
    Ok(Declaration::new(item, found, sparse(json!({"properties": {"ttl": ttl, list: entries}})), FIELDS))
}

pub(crate) fn describe(item: &Item, resource: &Value) -> Description {
    let properties = &resource["properties"];
    let values = item.id.segments().nth(8).and_then(layout).and_then(|(list, member)| {
        let mut values: Vec<&str> =
            properties[list].as_array()?.iter().filter_map(|e| e[member].as_str()).collect();
        values.sort_unstable();
        Some(values.join(","))
    });
    let fqdn = properties["fqdn"].as_str().map(|fqdn| fqdn.trim_end_matches('.').to_owned());
    Description::of([(output::FQDN, fqdn), ("values", values)])
}
