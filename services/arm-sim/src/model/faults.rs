//! Injected faults and holds, and the calls that they match.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::arm_error::{ArmError, Shape};
use super::clock::{Millis, TimeScale};
use super::id::{Kind, ResourceId};
use super::message::{Body, Reply, Response};

/// What a request is about. A poll is about the write that started its operation.
#[derive(Default)]
pub struct Subject {
    pub method: String,
    pub resource_type: String,
    /// The resource's name, or `None` for a list.
    pub name: Option<String>,
    /// The path, in lower case.
    pub path: String,
    pub poll: bool,
}

impl Subject {
    pub fn of_resource(method: &str, id: &ResourceId) -> Self {
        Self {
            method: method.to_owned(),
            resource_type: id.resource_type.clone(),
            name: Some(id.name().to_owned()),
            path: id.key.clone(),
            poll: false,
        }
    }

    /// Whether the subject has this type and this name, and has `part` in its path. `None` matches anything,
    /// except that token requests match only if their type is named.
    pub fn is(&self, resource_type: &Option<String>, name: &Option<String>, part: &Option<String>) -> bool {
        let is_name =
            |name: &String| self.name.as_ref().is_some_and(|own| own.to_lowercase() == name.to_lowercase());
        name.as_ref().is_none_or(is_name)
            && part.as_ref().is_none_or(|part| self.path.contains(&part.to_lowercase()))
            && resource_type.as_ref().map_or(self.resource_type != "token", |wanted| self.has_type(wanted))
    }

    fn has_type(&self, wanted: &str) -> bool {
        let short_type = self.resource_type.rsplit('/').next().unwrap_or_default();
        let is_record_set = short_type == "ALL" || Kind::of(&self.resource_type).0 == Kind::RecordSet;
        format!("/{}", self.resource_type).to_lowercase().ends_with(&format!("/{wanted}").to_lowercase())
            || (wanted.eq_ignore_ascii_case("recordSets") && is_record_set)
    }
}

/// An injected fault or hold, with the calls that it matches. An absent field matches anything.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Fault {
    pub method: Option<String>,
    #[serde(rename = "type")]
    resource_type: Option<String>,
    name: Option<String>,
    path_contains: Option<String>,
    #[serde(default)]
    pub poll: bool,
    /// How many matching calls to let through first.
    #[serde(default)]
    skip: u64,
    count: Option<u64>,
    pub effect: Effect,
    #[serde(skip_deserializing)]
    id: u64,
    #[serde(skip_deserializing)]
    hits: u64,
}

impl Fault {
    fn matches(&self, subject: &Subject) -> bool {
        self.poll == subject.poll
            && self.count.is_none_or(|count| self.hits < count)
            && self.method.as_ref().is_none_or(|method| method.eq_ignore_ascii_case(&subject.method))
            && subject.is(&self.resource_type, &self.name, &self.path_contains)
    }

    pub fn is_hold(&self) -> bool {
        matches!(self.effect, Effect::Hold {})
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "camelCase", rename_all_fields = "camelCase", deny_unknown_fields)]
pub enum Effect {
    Error {
        status: u16,
        code: String,
        message: Option<String>,
        #[serde(default)]
        details: Vec<Value>,
        #[serde(default)]
        bare: bool,
        /// The `Retry-After` in Azure's seconds, to which the time scale applies.
        retry_after: Option<f64>,
        /// The `Retry-After` in real milliseconds, to which the time scale does not apply.
        retry_after_ms: Option<Millis>,
        #[serde(default)]
        headers: BTreeMap<String, String>,
        #[serde(default)]
        after_write: bool,
    },
    Html {
        status: u16,
    },
    Hang {
        #[serde(default)]
        after_write: bool,
    },
    Drop {
        after_write: Option<bool>,
    },
    FailOperation {
        code: String,
        message: Option<String>,
        #[serde(default)]
        details: Vec<Value>,
    },
    CancelOperation {},
    EndlessOperation {},
    Hold {},
    Lag {
        reads: Option<u64>,
        /// How long reads lag, in Azure's seconds, to which the time scale applies.
        seconds: Option<f64>,
        /// How long reads lag, in real milliseconds, to which the time scale does not apply.
        ms: Option<Millis>,
        /// Whether reads of the resource itself are current.
        #[serde(default)]
        lists_only: bool,
    },
}

/// The point at which a fault takes effect.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// The fault answers the request, which is never served.
    BeforeServing,
    /// The request is served with success, and the fault then replaces the answer.
    AfterServing,
    /// An operation starts, and the fault decides how it will end.
    Outcome,
    /// An operation starts, and the hold keeps it from ending.
    Hold,
    /// A resource has been written, and the fault makes its reads lag.
    Written,
}

impl Effect {
    pub fn stage(&self) -> Stage {
        match self {
            Self::Error { after_write: true, .. }
            | Self::Hang { after_write: true }
            | Self::Drop { after_write: None | Some(true) } => Stage::AfterServing,
            Self::Error { .. } | Self::Html { .. } | Self::Hang { .. } | Self::Drop { .. } => {
                Stage::BeforeServing
            }
            Self::FailOperation { .. } | Self::CancelOperation {} | Self::EndlessOperation {} => {
                Stage::Outcome
            }
            Self::Hold {} => Stage::Hold,
            Self::Lag { .. } => Stage::Written,
        }
    }

    /// The reply that this effect produces. It is `None` for an effect on an operation or on later reads.
    pub fn reply(self, scale: TimeScale) -> Option<Reply> {
        Some(match self {
            Self::Error {
                status,
                code,
                message,
                details,
                bare,
                retry_after,
                retry_after_ms,
                headers,
                ..
            } => {
                let mut response = Response::from(ArmError {
                    shape: if bare { Shape::Bare } else { Shape::Wrapped },
                    retry_after: retry_after_ms.or(retry_after.map(|seconds| scale.millis(seconds))),
                    ..injected_error(status, &code, message, details)
                });
                response.retry_after = wait_in(&headers).or(response.retry_after);
                response.headers.extend(headers);
                Reply::Send(response)
            }
            Self::Html { status } => {
                let page = format!("<!DOCTYPE html><html><body><h1>Error {status}</h1></body></html>");
                Reply::Send(Response { body: Body::Html(page), ..Response::empty(status) })
            }
            Self::Hang { .. } => Reply::Hang,
            Self::Drop { .. } => Reply::Disconnect,
            Self::FailOperation { .. }
            | Self::CancelOperation {}
            | Self::EndlessOperation {}
            | Self::Hold {}
            | Self::Lag { .. } => {
                return None;
            }
        })
    }
}

/// The wait that a fault's own headers ask for, unless it is a date.
fn wait_in(headers: &BTreeMap<String, String>) -> Option<Millis> {
    [("retry-after-ms", 1), ("x-ms-retry-after-ms", 1), ("retry-after", 1000)].iter().find_map(
        |(wanted, unit)| {
            let (_, value) = headers.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            value.parse::<Millis>().ok()?.checked_mul(*unit)
        },
    )
}

pub fn injected_error(status: u16, code: &str, message: Option<String>, details: Vec<Value>) -> ArmError {
    let message = message.unwrap_or_else(|| "The simulator injected this failure.".to_owned());
    ArmError { details, ..ArmError::network(status, code, message) }
}

#[derive(Default)]
pub struct Faults {
    pub all: Vec<Fault>,
    last_id: u64,
}

impl Faults {
    pub fn add(&mut self, fault: Fault) -> u64 {
        self.last_id += 1;
        self.all.push(Fault { id: self.last_id, ..fault });
        self.last_id
    }

    /// Removes the holds or the other faults: one by its id, or all. Returns the ids removed.
    pub fn remove(&mut self, holds: bool, id: Option<u64>) -> Vec<u64> {
        let chosen = |fault: &mut Fault| fault.is_hold() == holds && id.is_none_or(|id| id == fault.id);
        self.all.extract_if(.., chosen).map(|fault| fault.id).collect()
    }

    /// Spends one hit of the oldest fault that matches, and returns its id and effect.
    pub fn strike(&mut self, subject: &Subject, stage: Stage) -> Option<(u64, Effect)> {
        for fault in
            self.all.iter_mut().filter(|fault| fault.effect.stage() == stage && fault.matches(subject))
        {
            if fault.skip == 0 {
                fault.hits += 1;
                return Some((fault.id, fault.effect.clone()));
            }
            fault.skip -= 1;
        }
        None
    }

    pub fn has(&self, stage: Stage) -> bool {
        self.all.iter().any(|fault| fault.effect.stage() == stage)
    }

    pub fn awaits_operation(&self, subject: &Subject) -> bool {
        let on_operation = |fault: &&Fault| matches!(fault.effect.stage(), Stage::Outcome | Stage::Hold);
        self.all.iter().filter(on_operation).any(|fault| fault.matches(subject))
    }
}
