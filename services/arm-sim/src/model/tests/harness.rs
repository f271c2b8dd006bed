//! A signed-in client with its own cloud and clock, and the bodies that many tests send.

use serde_json::{Value, json};

use crate::model::json::Json;
use crate::model::{Body, Cloud, Millis, Reply, Request, Response, Saved, Settings, TimeScale};

macro_rules! in_group {
    ($path:literal) => {
        concat!("/subscriptions/s/resourceGroups/Shop-RG", $path)
    };
}

pub const GROUP: &str = in_group!("");
pub const VNET: &str = in_group!("/providers/Microsoft.Network/virtualNetworks/main");
pub const SUBNET: &str = in_group!("/providers/Microsoft.Network/virtualNetworks/main/subnets/nodes");
pub const NIC: &str = in_group!("/providers/Microsoft.Network/networkInterfaces/bastion");
pub const ZONE: &str = in_group!("/providers/Microsoft.Network/privateDnsZones/shop.internal");
pub const LINK: &str =
    in_group!("/providers/Microsoft.Network/privateDnsZones/shop.internal/virtualNetworkLinks/Main");
pub const RECORD: &str = in_group!("/providers/Microsoft.Network/privateDnsZones/shop.internal/a/db");
pub const CLUSTER: &str = in_group!("/providers/Microsoft.ContainerService/managedClusters/shop");
pub const POOL: &str =
    in_group!("/providers/Microsoft.ContainerService/managedClusters/shop/agentPools/work");
pub const ORIGIN: &str = "https://sim:1";

/// The id of a resource in the group, from the part that follows `providers`.
pub fn in_group(path: &str) -> String {
    format!("{GROUP}/providers/{path}")
}

pub fn located(body: Value) -> Value {
    with(body, json!({"location": "westeurope"}))
}

pub fn vnet() -> Value {
    json!({"location": "westeurope", "properties": {"addressSpace": {"addressPrefixes": ["10.20.0.0/16"]}}})
}

pub fn subnet(prefix: &str) -> Value {
    json!({"properties": {"addressPrefix": prefix}})
}

pub fn nic(static_address: Option<&str>) -> Value {
    let method = if static_address.is_some() { "Static" } else { "Dynamic" };
    let properties = json!({"subnet": {"id": SUBNET}, "privateIPAllocationMethod": method, "privateIPAddress": static_address});
    json!({"location": "westeurope", "properties": {"ipConfigurations": [{"name": "one", "properties": properties}]}})
}

pub fn zone() -> Value {
    json!({"location": "global"})
}

pub fn link() -> Value {
    json!({"location": "global", "properties": {"virtualNetwork": {"id": VNET}}})
}

pub fn record(address: &str) -> Value {
    json!({"properties": {"ttl": 60, "aRecords": [{"ipv4Address": address}]}})
}

pub fn cluster(version: &str) -> Value {
    let system = json!({
        "name": "system", "mode": "system", "count": 3, "vmSize": "Standard_D4s_v5",
        "vnetSubnetID": SUBNET, "tags": {"owner": "us"},
    });
    json!({
        "location": "westeurope",
        "identity": {"type": "SystemAssigned"},
        "properties": {"dnsPrefix": "shop", "kubernetesVersion": version, "agentPoolProfiles": [system]},
    })
}

pub fn with(mut body: Value, patch: Value) -> Value {
    body.merge_patch(&patch);
    body
}

impl Response {
    pub fn body(&self) -> &Value {
        if let Body::Json(body) = &self.body { body } else { &Value::Null }
    }

    pub fn properties(&self) -> &Value {
        &self.body()["properties"]
    }

    pub fn state(&self) -> (u16, &str) {
        (self.status, self.properties()["provisioningState"].text())
    }

    /// The status, and the code in a wrapped error.
    pub fn error(&self) -> (u16, &str) {
        (self.status, self.body()["error"]["code"].text())
    }

    pub fn bare_error(&self) -> (u16, &str) {
        (self.status, self.body()["code"].text())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

pub struct Client {
    pub cloud: Cloud,
    pub now: Millis,
    pub token: String,
}

pub fn settings(scale: f64) -> Settings {
    Settings {
        scale: TimeScale(scale),
        operation_time: None,
        vary: None,
        throttle: true,
        seed: 1,
        token_key: 2,
    }
}

impl Client {
    pub fn with_settings(settings: &Settings) -> Self {
        let mut client = Self { cloud: Cloud::new(settings), now: 1_800_000_000_000, token: String::new() };
        client.token = client.sign_in("client_secret=hush").body()["access_token"].text().to_owned();
        client.seed(GROUP, json!({"location": "westeurope"}));
        client
    }

    /// A client of a cloud that runs at Azure's own speed and has one group.
    pub fn new() -> Self {
        Self::with_settings(&settings(1.0))
    }

    pub fn with_subnet() -> Self {
        let mut client = Self::new();
        client.seed(VNET, vnet());
        client.seed(SUBNET, subnet("10.20.0.0/29"));
        client
    }

    /// A client of a new cloud that has one group and this cloud's saved state.
    pub fn restarted(&self) -> Self {
        let mut client = Self { now: self.now, token: self.token.clone(), ..Self::new() };
        let saved = serde_json::to_string(&self.cloud.snapshot()).unwrap();
        client.cloud.restore(serde_json::from_str::<Vec<Saved>>(&saved).unwrap());
        client
    }

    pub fn sign_in(&mut self, proof: &str) -> Response {
        let form = format!("grant_type=client_credentials&client_id=app&scope=arm&{proof}");
        sent(self.send("POST", "/tenant/oauth2/v2.0/token", &[], form.into_bytes()))
    }

    pub fn send(&mut self, method: &str, url: &str, headers: &[(&str, &str)], body: Vec<u8>) -> Reply {
        let target = url.trim_start_matches(ORIGIN);
        let (path, query) = target.split_once('?').unwrap_or((target, "api-version=2025-01-01"));
        let authorization = format!("Bearer {}", self.token);
        let usual = [("host", "sim:1"), ("authorization", &authorization)];
        let headers =
            headers.iter().chain(&usual).map(|&(name, value)| (name.into(), value.into())).collect();
        let request =
            Request { method: method.into(), path: path.into(), query: query.into(), headers, body };
        self.cloud.handle(&request, self.now)
    }

    pub fn call(&mut self, method: &str, url: &str, body: Value) -> Response {
        sent(self.send(method, url, &[], body.to_string().into_bytes()))
    }

    pub fn get(&mut self, url: &str) -> Response {
        self.call("GET", url, Value::Null)
    }

    pub fn put(&mut self, url: &str, body: Value) -> Response {
        self.call("PUT", url, body)
    }

    pub fn put_if(&mut self, url: &str, condition: (&str, &str), body: Value) -> Response {
        sent(self.send("PUT", url, &[condition], body.to_string().into_bytes()))
    }

    pub fn delete(&mut self, url: &str) -> Response {
        self.call("DELETE", url, Value::Null)
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += seconds * 1000;
    }

    pub fn poll(&mut self, accepted: &Response) -> Response {
        self.get(accepted.header("azure-asyncoperation").or(accepted.header("location")).unwrap())
    }

    /// Waits longer than any operation takes, then polls.
    pub fn finish(&mut self, accepted: &Response) -> Response {
        self.wait(300);
        self.poll(accepted)
    }

    /// Writes, waits for success, and reads the result.
    pub fn put_and_finish(&mut self, id: &str, body: Value) -> Response {
        let accepted = self.put(id, body);
        assert!(accepted.status < 300, "{accepted:?}");
        assert_eq!(self.finish(&accepted).body()["status"], "Succeeded");
        self.get(id)
    }

    /// Every page of a list.
    pub fn pages(&mut self, url: &str) -> Vec<Vec<Value>> {
        let page = self.get(url);
        assert_eq!(page.status, 200, "{page:?}");
        let rest = page.body()["nextLink"].as_str().map(|next| self.pages(next)).unwrap_or_default();
        [page.body()["value"].items().to_vec()].into_iter().chain(rest).collect()
    }

    pub fn control(&mut self, method: &str, path: &str, body: Value) -> Value {
        let response = self.call(method, &format!("/_sim/{path}"), body);
        assert!(response.status < 300, "{response:?}");
        response.body().clone()
    }

    pub fn seed(&mut self, id: &str, body: Value) {
        self.control("PUT", &format!("resources{id}"), body);
    }

    pub fn tamper(&mut self, id: &str, patch: Value) {
        self.control("PATCH", &format!("resources{id}"), patch);
    }

    pub fn breaches(&mut self) -> Vec<String> {
        column(self.control("GET", "breaches", Value::Null).items(), "kind")
    }
}

pub fn column(rows: &[Value], key: &str) -> Vec<String> {
    rows.iter().map(|row| row[key].text().to_owned()).collect()
}

pub fn sent(reply: Reply) -> Response {
    match reply {
        Reply::Send(response) => response,
        other => panic!("no response: {other:?}"),
    }
}
