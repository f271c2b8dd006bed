//! The simulator's model on the virtual clock.

use std::{collections::BTreeMap, time::Duration};

use lazuli_api::{ArmId, Time};
use lazuli_arm_sim::model::{Body, Cloud, Reply, Request, Response, Settings, TimeScale};
use serde_json::Value;

pub const HOST: &str = "arm.test";
/// A token lasts an hour, and some tests take longer on the virtual clock.
const RENEW_TOKEN_AFTER: Duration = Duration::from_mins(30);

pub struct Azure {
    cloud: Cloud,
    /// The `Authorization` header of each client, and the time at which it must be renewed.
    tokens: BTreeMap<&'static str, (String, Time)>,
}

impl Azure {
    pub fn new(seed: u64, scale: f64) -> Self {
        let settings = Settings {
            scale: TimeScale(scale),
            operation_time: None,
            vary: None,
            throttle: true,
            seed,
            token_key: seed,
        };
        Self { cloud: Cloud::new(&settings), tokens: BTreeMap::new() }
    }

    fn sign_in(&mut self, client: &'static str) {
        let form = format!("grant_type=client_credentials&client_id={client}&client_secret=secret&scope=arm");
        let token = self.call("POST", "/tenant/oauth2/v2.0/token".into(), form).unwrap();
        let authorization = format!("Bearer {}", token["access_token"].as_str().unwrap());
        self.tokens.insert(client, (authorization, lazuli_runtime::now() + RENEW_TOKEN_AFTER));
    }

    /// Serves a request that Lazuli sends as this client.
    pub fn serve(&mut self, client: &'static str, request: &mut Request) -> Reply {
        if self.tokens.get(client).is_none_or(|(_, renews_at)| lazuli_runtime::now() >= *renews_at) {
            self.sign_in(client);
        }
        request.headers.push(("host".into(), HOST.into()));
        request.headers.push(("authorization".into(), self.tokens[client].0.clone()));
        self.handle(request)
    }

    /// Calls a route of the control API. Returns `None` if the answer has no body, or says that something is
    /// missing.
    pub fn control(&mut self, method: &str, route: &str, body: &Value) -> Option<Value> {
        self.call(method, format!("/_sim/{route}"), body.to_string())
    }

    pub fn list(&mut self, route: &str) -> Vec<Value> {
        let Some(Value::Array(list)) = self.control("GET", route, &Value::Null) else { panic!("no {route}") };
        list
    }

    pub fn resource(&mut self, id: &ArmId) -> Option<Value> {
        self.control("GET", &format!("resources{id}"), &Value::Null)
    }

    fn call(&mut self, method: &str, path: String, body: String) -> Option<Value> {
        let request = Request { method: method.into(), path, body: body.into(), ..Request::default() };
        match self.handle(&request) {
            Reply::Send(Response { status: 204 | 404, .. }) => None,
            Reply::Send(Response { status: 200 | 201, body: Body::Json(body), .. }) => Some(body),
            other => panic!("{method} {}: {other:?}", request.path),
        }
    }

    fn handle(&mut self, request: &Request) -> Reply {
        self.cloud.handle(request, lazuli_runtime::now().0.unsigned_abs())
    }
}

pub fn id_of(resource: &Value) -> ArmId {
    resource["id"].as_str().unwrap().parse().unwrap()
}
