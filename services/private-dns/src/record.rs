//! Record sets.

use lazuli_api::{RecordValue, output, v1::RecordSet};
use lazuli_async_op::{Compare, Declaration, Description, Failure, Field, Found, Item, sparse};
use serde_json::{Value, json};

const DEFAULT_TTL: u32 = 300;
/// DNS carries text in strings of this size, which readers join.
const MAX_STRING_BYTES: usize = 255;

const FIELDS: &[Field] = &[
    Field::new("ttl", "properties/ttl", Compare::Exact),
    values("properties/aRecords", Compare::Unordered),
    values("properties/aaaaRecords", Compare::Unordered),
    values("properties/cnameRecord", Compare::Loose),
    values("properties/mxRecords", Compare::Unordered),
    values("properties/ptrRecords", Compare::Unordered),
    values("properties/srvRecords", Compare::Unordered),
    values("properties/txtRecords", Compare::ExactUnordered),
];

const fn values(at: &'static str, compare: Compare) -> Field {
    Field::new("values", at, compare).shown_as(as_in_manifest)
}

/// One record or a list of them, as a list of their texts.
pub(crate) fn as_in_manifest(records: &Value) -> Value {
    fn word(value: &Value) -> String {
        match value {
            Value::String(text) => text.clone(),
            Value::Array(strings) => strings.iter().map(word).collect(),
            other => other.to_string(),
        }
    }
    let text = |record: &Value| {
        let layouts = ["A", "AAAA", "CNAME", "MX", "PTR", "SRV", "TXT"].into_iter().filter_map(layout);
        let members = layouts.flat_map(|(_, members)| members).filter_map(|member| record.get(member));
        members.map(word).collect::<Vec<_>>().join(" ")
    };
    match records {
        Value::Null => Value::Null,
        Value::Array(records) => records.iter().map(text).collect(),
        record => json!([text(record)]),
    }
}

/// A type's property in ARM, and the members of each record in the order of its text.
fn layout(record_type: &str) -> Option<(&'static str, &'static [&'static str])> {
    Some(match record_type {
        "A" => ("aRecords", &["ipv4Address"]),
        "AAAA" => ("aaaaRecords", &["ipv6Address"]),
        "CNAME" => ("cnameRecord", &["cname"]),
        "MX" => ("mxRecords", &["preference", "exchange"]),
        "PTR" => ("ptrRecords", &["ptrdname"]),
        "SRV" => ("srvRecords", &["priority", "weight", "port", "target"]),
        "TXT" => ("txtRecords", &["value"]),
        _ => return None,
    })
}

fn to_arm(value: &RecordValue, members: &[&str]) -> Value {
    let parts = match value {
        RecordValue::Mx { preference, exchange } => vec![json!(preference), json!(exchange)],
        RecordValue::Srv { priority, weight, port, target } => {
            vec![json!(priority), json!(weight), json!(port), json!(target)]
        }
        RecordValue::Txt(text) => vec![json!(strings(text))],
        single => vec![json!(single.to_string())],
    };
    members.iter().copied().zip(parts).collect()
}

fn strings(mut text: &str) -> Vec<&str> {
    let mut strings = Vec::new();
    while text.len() > MAX_STRING_BYTES {
        let (first, rest) = text.split_at(text.floor_char_boundary(MAX_STRING_BYTES));
        strings.push(first);
        text = rest;
    }
    strings.push(text);
    strings
}

/// Each record in Azure that can be read, with its value.
pub(crate) fn records<'a>(record_type: &str, resource: &'a Value) -> Vec<(&'a Value, RecordValue)> {
    fn text(part: &Value) -> String {
        match part {
            Value::Array(strings) => strings.iter().map(text).collect(),
            Value::String(text) => text.clone(),
            Value::Number(number) => number.to_string(),
            _ => String::new(),
        }
    }
    let Some((property, members)) = layout(record_type) else { return Vec::new() };
    let held = &resource["properties"][property];
    let read = |record: &'a Value| {
        let parts: Vec<String> = members.iter().map(|member| text(&record[member])).collect();
        Some((record, RecordValue::parse(record_type, &parts.join(" ")).ok()?)).filter(|_| record.is_object())
    };
    held.as_array().map_or(std::slice::from_ref(held), Vec::as_slice).iter().filter_map(read).collect()
}

pub(crate) fn declare(item: &Item, found: &Found, record: &RecordSet) -> Result<Declaration, Failure> {
    let (property, members) = layout(&record.r#type).ok_or_else(|| Failure::not_served(item))?;
    let present = found.resource.as_ref().map(|live| records(&record.r#type, live)).unwrap_or_default();
    let mut entries = Vec::new();
    for text in &record.values {
        let value = RecordValue::parse(&record.r#type, text).map_err(|_| Failure::not_served(item))?;
        // Azure's own spelling of a value serves as well: a final dot, or text cut elsewhere.
        let same = present.iter().find(|(_, other)| *other == value);
        entries.push(same.map_or_else(|| to_arm(&value, members), |(entry, _)| (*entry).clone()));
    }
    let held = if record.r#type == "CNAME" { json!(entries.first()) } else { entries.into() };
    let ttl = record.ttl.or(found.resource.is_none().then_some(DEFAULT_TTL));
    Ok(Declaration::new(item, found, sparse(json!({"properties": {"ttl": ttl, property: held}})), FIELDS))
}

pub(crate) fn describe(item: &Item, resource: &Value) -> Description {
    let record_type = item.id.segments().nth(8).unwrap_or_default().to_ascii_uppercase();
    let mut values: Vec<String> =
        records(&record_type, resource).iter().map(|(_, value)| value.to_string()).collect();
    values.sort_unstable();
    let fqdn = resource["properties"]["fqdn"].as_str().map(|fqdn| fqdn.trim_end_matches('.').to_owned());
    // Text may be long, and have commas of its own.
    Description::of([(output::FQDN, fqdn), ("values", (record_type != "TXT").then(|| values.join(",")))])
}
