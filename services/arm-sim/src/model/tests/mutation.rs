//! Seeded ways to spoil a request.

use fastrand::Rng;
use serde_json::{Value, json};

const TEXTS: &[&str] = &[
    "",
    " ",
    "/",
    "//",
    ".",
    "..",
    "*",
    "@",
    "%",
    "%2F",
    "%00",
    "%ff%fe",
    "\0",
    "é",
    "İİİİ",
    "ß",
    "名前",
    "🦀.🦀",
    "\u{202e}a",
    "-1",
    "0",
    "18446744073709551615",
    "99999999999999999999999",
    "1.",
    "1.4294967295.4294967295",
    "1.0.0",
    "0.0.0.0/0",
    "255.255.255.255/32",
    "10.20.0.0/31",
    "::/0",
    "10.20.0.0/99",
    "255.255.255.255",
    "providers",
    "ALL",
    "SOA",
    "default",
    "subnets",
    "agentPools",
    "W/\"",
    "a eq ",
    "Failed",
    "Deleting",
    "/subscriptions/s/resourceGroups/Shop-RG",
];

pub fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

pub fn text(rng: &mut Rng) -> String {
    pick(rng, TEXTS).repeat(if rng.u8(..12) == 0 { 300 } else { 1 })
}

/// Cuts text short, or puts something into it.
pub fn spoil_text(rng: &mut Rng, original: &str) -> String {
    let (head, tail) = original.split_at(original.floor_char_boundary(rng.usize(..=original.len())));
    if rng.bool() { format!("{head}{}{tail}", text(rng)) } else { head.to_owned() }
}

/// Replaces, drops, adds or spoils one of the parts between separators.
pub fn spoil_part(rng: &mut Rng, original: &str, separator: &str) -> String {
    let mut parts: Vec<String> = original.split(separator).map(str::to_owned).collect();
    let place = rng.usize(..parts.len());
    match rng.u8(..5) {
        0 => parts[place] = text(rng),
        1 => drop(parts.remove(place)),
        2 => parts.insert(place, text(rng)),
        3 => parts.truncate(place),
        _ => parts[place] = spoil_text(rng, &parts[place]),
    }
    parts.join(separator)
}

/// A value of each JSON type, and numbers at every edge.
pub fn odd_values() -> Vec<Value> {
    let values = json!([null, true, -1, 0, 0.5, 1e308, u64::MAX, i64::MIN, "", "İ🦀", [], [null], [[7]], {}, {"": {}}]);
    values.as_array().unwrap().clone()
}

/// The JSON pointer of the value itself and of everything in it.
pub fn pointers(value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(members) => members.iter().map(|(key, it)| (key.replace('/', "~1"), it)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(place, it)| (place.to_string(), it)).collect(),
        _ => Vec::new(),
    };
    let nested = children
        .into_iter()
        .flat_map(|(key, child)| pointers(child).into_iter().map(move |rest| format!("/{key}{rest}")));
    nested.chain([String::new()]).collect()
}

pub fn spoil_json(rng: &mut Rng, body: &mut Value) {
    let pointer = pick(rng, &pointers(body)).clone();
    let Some(value) = body.pointer_mut(&pointer) else { return };
    *value = match (rng.u8(..4), &*value) {
        (0, Value::String(original)) => spoil_text(rng, original).into(),
        (0, Value::Array(items)) => [items.clone(), items.clone()].concat().into(),
        (0 | 1, _) => text(rng).into(),
        _ => pick(rng, &odd_values()).clone(),
    };
}
