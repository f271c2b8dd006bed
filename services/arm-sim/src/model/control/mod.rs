//! The control API under `/_sim/`. Its calls need no token and leave no trace in the log.

mod actors;
mod resources;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::Cloud;
use super::arm_error::ArmError;
use super::faults::{Effect, Fault, Stage};
use super::json::Json;
use super::message::{Request, Response};
use super::operations::Operation;
use super::route::decoded_segments;

const METHODS: &[&str] = &["GET", "HEAD", "PUT", "PATCH", "DELETE", "POST"];

fn bad_request(message: impl Into<String>) -> ArmError {
    ArmError::new(400, "BadControlRequest", message)
}

fn not_found(what: &str) -> ArmError {
    ArmError::new(404, "NotFound", format!("There is no {what}."))
}

fn parse<T: DeserializeOwned>(body: Value) -> Result<T, ArmError> {
    serde_json::from_value(body).map_err(|error| bad_request(error.to_string()))
}

fn array<T: Serialize>(items: impl IntoIterator<Item = T>) -> Response {
    Response::json(200, items.into_iter().filter_map(|item| serde_json::to_value(item).ok()).collect())
}

impl Cloud {
    pub(super) fn control(&mut self, request: &Request, path: &str) -> Result<Response, ArmError> {
        let segments = decoded_segments(path);
        let segments: Vec<&str> = segments.iter().map(String::as_str).collect();
        match (request.method.as_str(), segments.as_slice()) {
            ("GET", ["log"]) => {
                let since = request.parameter("since").map_or(Ok(0), |since| since.parse());
                return Ok(array(
                    self.log.after(since.map_err(|_| bad_request("'since' must be a number."))?),
                ));
            }
            ("GET", ["status"]) => return Ok(self.status()),
            ("GET", ["breaches"]) => return Ok(array(&self.referee.breaches)),
            ("GET", ["operations"]) => return Ok(array(self.operations.running().map(describe))),
            ("GET", [list @ ("faults" | "holds")]) => {
                return Ok(array(
                    self.faults.all.iter().filter(|fault| fault.is_hold() == (*list == "holds")),
                ));
            }
            ("POST", ["faults"]) => return self.add_fault(request.json_object()?),
            ("POST", ["holds"]) => {
                let mut hold = request.json_object()?;
                hold.set("effect", json!({"kind": "hold"}));
                return self.add_fault(hold);
            }
            (_, ["resources", id @ ..]) => return self.control_resources(request, id),
            (_, ["policies", rest @ ..]) => return self.control_policies(request, rest),
            ("POST", ["autoscale", id @ ..]) => return self.autoscale(request, id),
            ("POST", ["auto-upgrade", id @ ..]) => return self.auto_upgrade(request, id),
            ("POST", ["rotate-credentials", id @ ..]) => self.rotate_credentials(id)?,
            ("PUT", ["providers", subscription, namespace]) => {
                let time = match request.json_object()?["registrationState"].text() {
                    "Registered" => Some(0),
                    "NotRegistered" => None,
                    _ => return Err(bad_request("'registrationState' must be Registered or NotRegistered.")),
                };
                self.namespaces.register_at(subscription, namespace, time);
            }
            ("PUT", ["tenants", subscription]) => {
                let tenant = request.json_object()?["tenantId"].as_str().map(str::to_owned);
                let tenant = tenant.ok_or_else(|| bad_request("'tenantId' must be a text."))?;
                self.access.tenants.insert(subscription.to_lowercase(), tenant);
            }
            ("PUT", ["permissions", client]) => {
                self.access.permissions.insert((*client).to_owned(), json!([request.json_object()?]));
            }
            ("POST", ["expire-tokens"]) => self.tokens.expire_all(),
            ("DELETE", ["log"]) => self.log.clear(),
            ("DELETE", ["breaches"]) => self.referee.breaches.clear(),
            ("DELETE", [list @ ("faults" | "holds")]) => drop(self.remove_faults(list, None)),
            ("DELETE", [list @ ("faults" | "holds"), id]) => {
                let removed = id.parse().map(|id| self.remove_faults(list, Some(id)));
                removed.ok().filter(|ids| !ids.is_empty()).ok_or_else(|| not_found("such fault or hold"))?;
            }
            ("POST", ["operations", id, "finish"]) => self.finish_operation(id)?,
            ("DELETE", ["operations", id]) => {
                self.finish_operation(id)?;
                self.continue_upgrades();
                self.operations.remove(id);
            }
            (method, _) => return Err(not_found(&format!("control route {method} /_sim/{path}"))),
        }
        Ok(Response::empty(204))
    }

    fn status(&self) -> Response {
        let body = json!({
            "timeMs": self.now,
            "sequence": self.log.last_sequence(),
            "resources": self.live_resources().count(),
            "runningOperations": self.operations.running().count(),
            "breaches": self.referee.breaches.len(),
        });
        Response::json(200, body)
    }

    fn add_fault(&mut self, body: Value) -> Result<Response, ArmError> {
        let fault: Fault = parse(body)?;
        if let Effect::Error { status, .. } | Effect::Html { status } = fault.effect
            && !(200..600).contains(&status)
        {
            return Err(bad_request("'status' must be from 200 to 599."));
        }
        if fault.method.as_ref().is_some_and(|method| !METHODS.contains(&method.to_uppercase().as_str())) {
            return Err(bad_request(format!("'method' must be one of {}.", METHODS.join(", "))));
        }
        if let Effect::Error { retry_after: Some(seconds), .. } | Effect::Lag { seconds: Some(seconds), .. } =
            fault.effect
            && seconds < 0.0
        {
            return Err(bad_request("A time cannot be negative."));
        }
        if matches!(fault.effect, Effect::Lag { reads: None, seconds: None, ms: None, .. }) {
            return Err(bad_request("A lag needs 'reads', 'seconds' or 'ms'."));
        }
        if fault.poll && matches!(fault.effect.stage(), Stage::Outcome | Stage::Hold | Stage::Written) {
            return Err(bad_request("This effect matches a write, not a poll."));
        }
        Ok(Response::json(201, json!({"id": self.faults.add(fault)})))
    }

    fn remove_faults(&mut self, list: &str, id: Option<u64>) -> Vec<u64> {
        let removed = self.faults.remove(list == "holds", id);
        self.operations.release(&removed, self.now);
        self.lags.end_those_of(&removed);
        removed
    }

    fn finish_operation(&mut self, id: &str) -> Result<(), ArmError> {
        self.operations.get(id).ok_or_else(|| not_found("such operation"))?;
        self.end_operation(id, None);
        Ok(())
    }
}

fn describe(operation: &Operation) -> Value {
    json!({
        "id": operation.id,
        "method": operation.method,
        "path": operation.resource,
        "type": operation.resource.resource_type,
        "name": operation.resource.name(),
        "startedMs": operation.started_at,
        "held": operation.held_by.is_some(),
    })
}
