//! A place in a JSON body that stays the same when Azure re-cases or reorders.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Compare;

/// Its text is part of the stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Place(Vec<Step>);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
enum Step {
    Key(String),
    /// The entry of a list that has this `name`.
    Entry {
        name: String,
    },
    /// The member of a list that has this value.
    Member {
        member: Value,
    },
}

impl Step {
    fn is(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Key(a), Self::Key(b)) | (Self::Entry { name: a }, Self::Entry { name: b }) => {
                same_name(a, b)
            }
            (Self::Member { member: a }, Self::Member { member: b }) => Compare::Loose.holds(a, b),
            _ => false,
        }
    }

    fn index_in(&self, list: &[Value]) -> Option<usize> {
        list.iter().position(|value| match self {
            Self::Key(_) => false,
            Self::Entry { name } => value["name"].as_str().is_some_and(|other| same_name(name, other)),
            Self::Member { member } => Compare::Loose.holds(member, value),
        })
    }

    fn get<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match (self, value) {
            (Self::Key(key), Value::Object(members)) => members.get(spelling(members, key)),
            (_, Value::Array(list)) => list.get(self.index_in(list)?),
            _ => None,
        }
    }

    /// Makes the place if it is missing.
    fn enter<'a>(&self, value: &'a mut Value) -> &'a mut Value {
        let fresh = match self {
            Self::Key(key) => {
                let key = value.as_object().map_or(key.as_str(), |members| spelling(members, key)).to_owned();
                if !value.is_object() {
                    *value = json!({});
                }
                return &mut value[key];
            }
            Self::Entry { name } => json!({"name": name}),
            Self::Member { member } => member.clone(),
        };
        let mut list = if let Value::Array(list) = value.take() { list } else { Vec::new() };
        let index = self.index_in(&list).unwrap_or_else(|| {
            list.push(fresh);
            list.len() - 1
        });
        *value = list.into();
        &mut value[index]
    }
}

fn same_name(a: &str, b: &str) -> bool {
    a == b || a.to_lowercase() == b.to_lowercase()
}

/// The key as the object spells it.
fn spelling<'a>(members: &'a Map<String, Value>, key: &'a str) -> &'a str {
    if members.contains_key(key) {
        key
    } else {
        members.keys().find(|other| same_name(other, key)).map_or(key, |k| k)
    }
}

impl Place {
    pub fn of_keys(keys: &[&str]) -> Self {
        Self(keys.iter().map(|key| Step::Key((*key).to_owned())).collect())
    }

    pub fn and(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }

    /// Every place in `body` that fits a field's pattern, with its value.
    pub fn expand(pattern: &str, body: &Value) -> Vec<(Self, Value)> {
        let mut reached = vec![(Self::default(), body)];
        for token in pattern.split('/') {
            let next = reached.iter().flat_map(|(place, value)| {
                steps(token, value).into_iter().filter_map(|step| Some((step.get(value)?, place.then(step))))
            });
            reached =
                next.filter(|(value, _)| !value.is_null()).map(|(value, place)| (place, value)).collect();
        }
        reached.into_iter().map(|(place, value)| (place, value.clone())).collect()
    }

    pub fn fits(&self, pattern: &str) -> bool {
        let fits = |(token, step): (&str, &Step)| match step {
            Step::Key(key) => token == "*" || token == key,
            Step::Entry { .. } => token == "[name]",
            Step::Member { .. } => token == "[]",
        };
        pattern.split('/').count() == self.0.len() && pattern.split('/').zip(&self.0).all(fits)
    }

    /// The keys and entry names that the pattern's wildcards stand for.
    pub fn wildcards(&self, pattern: &'static str) -> impl Iterator<Item = &str> {
        pattern.split('/').zip(&self.0).filter_map(|(token, step)| match step {
            Step::Key(name) | Step::Entry { name } if matches!(token, "*" | "[name]") => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|step| if let Step::Key(key) = step { Some(key.as_str()) } else { None })
    }

    /// Whether `other` is this place or inside it.
    pub fn holds(&self, other: &Self) -> bool {
        self.0.len() <= other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| a.is(b))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.holds(other) || other.holds(self)
    }

    pub fn get<'a>(&self, body: &'a Value) -> Option<&'a Value> {
        self.0.iter().try_fold(body, |value, step| step.get(value))
    }

    pub fn set(&self, body: &mut Value, value: Value) {
        *self.0.iter().fold(body, |value, step| step.enter(value)) = value;
    }

    pub fn remove(&self, body: &mut Value) {
        let Some((last, above)) = self.0.split_last().filter(|_| self.get(body).is_some()) else { return };
        match (last, above.iter().fold(body, |value, step| step.enter(value))) {
            (Step::Key(key), Value::Object(members)) => {
                let key = spelling(members, key).to_owned();
                members.shift_remove(&key);
            }
            (_, Value::Array(list)) => {
                if let Some(index) = last.index_in(list) {
                    list.remove(index);
                }
            }
            _ => {}
        }
    }
}

fn steps(token: &str, value: &Value) -> Vec<Step> {
    let entries = value.as_array().into_iter().flatten();
    match token {
        "*" => value.as_object().into_iter().flat_map(Map::keys).cloned().map(Step::Key).collect(),
        "[name]" => {
            entries.filter_map(|entry| Some(Step::Entry { name: entry["name"].as_str()?.into() })).collect()
        }
        "[]" => entries.map(|member| Step::Member { member: member.clone() }).collect(),
        key => vec![Step::Key(key.to_owned())],
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Place {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_str(text)
    }
}
