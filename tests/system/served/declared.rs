//! The item that would have asked for what a recorded request did, and the service that keeps it.

use async_trait::async_trait;
use lazuli_api::{
    ArmId, Format, Kind, kinds,
    v1::{self, Inputs, Rules, inputs::Spec},
};
use lazuli_arm::Arm;
use lazuli_async_op::{Declaration, Description, DesiredItem, Discovered, Failure, Found, Handler};
use lazuli_worker::Worker;
use serde_json::{Value, json};

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn entries(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn count(value: &Value) -> Option<u32> {
    value.as_u64().map(|count| count.try_into().unwrap())
}

/// The item for `id`, with those fields of `request` that a manifest can express.
pub fn item(id: &ArmId, request: &Value) -> DesiredItem {
    let tags = request["tags"].as_object().or(request["properties"]["tags"].as_object());
    let inputs = Inputs {
        id: id.to_string(),
        owner: "prod.default.shop".into(),
        rules: Some(Rules {
            create: true,
            update: true,
            delete: true,
            api_version: "2024-01-01".into(),
            ..Rules::default()
        }),
        location: text(&request["location"]),
        tags: tags.into_iter().flatten().map(|(key, value)| (key.clone(), text(value))).collect(),
        spec: spec(id, request),
        extra_properties: request["properties"]
            .get("condition")
            .map(|condition| raw(&json!({"condition": condition}))),
        ..Inputs::default()
    };
    inputs.try_into().unwrap()
}

fn raw(object: &Value) -> prost_types::Struct {
    let entry = json!({"body": object.as_object().cloned().unwrap_or_default()}).to_string();
    Format::Json.decode::<v1::Resource>(entry.as_bytes()).unwrap().body.unwrap()
}

fn spec(id: &ArmId, request: &Value) -> Option<Spec> {
    let properties = &request["properties"];
    Some(match Kind::of_item(id).name {
        "Resource" => Spec::Resource(v1::Resource { body: Some(raw(request)), ..Default::default() }),
        "RoleAssignment" => Spec::RoleAssignment(v1::RoleAssignment {
            role: text(&properties["roleDefinitionId"]),
            principal: text(&properties["principalId"]),
            principal_type: text(&properties["principalType"]),
            ..Default::default()
        }),
        "ResourceGroup" => return None,
        "VirtualNetwork" => Spec::VirtualNetwork(v1::VirtualNetwork {
            address_prefixes: entries(&properties["addressSpace"]["addressPrefixes"])
                .iter()
                .map(text)
                .collect(),
            ..Default::default()
        }),
        "Subnet" => Spec::Subnet(v1::Subnet {
            address_prefix: text(&properties["addressPrefix"]),
            ..Default::default()
        }),
        "Peering" => Spec::Peering(v1::Peering {
            remote_virtual_network: text(&properties["remoteVirtualNetwork"]["id"]),
            ..Default::default()
        }),
        "NetworkInterface" => Spec::NetworkInterface(interface(properties)),
        "PrivateDnsZone" => Spec::PrivateDnsZone(Default::default()),
        "VirtualNetworkLink" => Spec::Link(v1::VirtualNetworkLink {
            virtual_network: text(&properties["virtualNetwork"]["id"]),
            ..Default::default()
        }),
        "RecordSet" => {
            let record_type = id.segments().nth(8)?.to_uppercase();
            let member = [("A", "ipv4Address"), ("AAAA", "ipv6Address")]
                .into_iter()
                .find(|(name, _)| *name == record_type)?
                .1;
            let records = entries(&properties[format!("{}Records", record_type.to_lowercase())]);
            let values = records.iter().map(|record| text(&record[member])).collect();
            Spec::RecordSet(v1::RecordSet {
                r#type: record_type,
                ttl: count(&properties["ttl"]),
                values,
                ..Default::default()
            })
        }
        "ManagedCluster" => Spec::ManagedCluster(Box::new(v1::ManagedCluster {
            kubernetes_version: text(&properties["kubernetesVersion"]),
            ..Default::default()
        })),
        "AgentPool" => Spec::AgentPool(Box::new(v1::AgentPool {
            mode: text(&properties["mode"]),
            vm_size: text(&properties["vmSize"]),
            count: count(&properties["count"]),
            subnet: text(&properties["vnetSubnetID"]),
            kubernetes_version: text(&properties["orchestratorVersion"]),
            auto_scaling: (properties["enableAutoScaling"] == true).then(|| v1::AutoScaling {
                min_count: count(&properties["minCount"]),
                max_count: count(&properties["maxCount"]),
            }),
            ..Default::default()
        })),
        other => panic!("no recorded {other} can be read yet"),
    })
}

/// The properties of a NIC's primary IP configuration.
pub fn primary(properties: &Value) -> &Value {
    let all = entries(&properties["ipConfigurations"]);
    let primary =
        all.iter().find(|configuration| configuration["properties"]["primary"] == true).or(all.first());
    primary.map_or(&Value::Null, |configuration| &configuration["properties"])
}

fn interface(properties: &Value) -> v1::NetworkInterface {
    let primary = primary(properties);
    let is_static = text(&primary["privateIPAllocationMethod"]).eq_ignore_ascii_case("Static");
    v1::NetworkInterface {
        subnet: text(&primary["subnet"]["id"]),
        private_ip_address: if is_static { text(&primary["privateIPAddress"]) } else { String::new() },
        dns_servers: entries(&properties["dnsSettings"]["dnsServers"]).iter().map(text).collect(),
        enable_ip_forwarding: properties["enableIPForwarding"].as_bool(),
        accelerated_networking: properties["enableAcceleratedNetworking"].as_bool(),
        ..Default::default()
    }
}

/// Adds the item's owner mark where Azure would have kept it, since the recorded clients set none.
pub fn mark(item: &DesiredItem, body: &mut Value) {
    let tags = match item.kind.name {
        _ if !body["id"].is_string() => return,
        "Subnet" | "Peering" => return,
        "Resource" if item.id.root() != item.id || !item.id.is_in_group() => return,
        "RoleAssignment" => {
            return body["properties"]["description"] =
                format!("lazuli_owner={}", item.owner().mark(&item.id)).into();
        }
        "RecordSet" => &mut body["properties"]["metadata"],
        "AgentPool" => &mut body["properties"]["tags"],
        _ => &mut body["tags"],
    };
    tags["lazuli_owner"] = item.owner().mark(&item.id).into();
}

/// The real handler of an item. For a type of record that this file does not read, it declares only the mark.
pub struct Handlers(Worker, ArmId);

impl Handlers {
    pub fn of(item: &DesiredItem) -> Self {
        let all = [
            lazuli_network::service(),
            lazuli_nic::service(),
            lazuli_private_dns::service(),
            lazuli_managed_cluster::service(),
            lazuli_resources::service(),
        ];
        Self(
            all.into_iter().find(|worker| worker.resources().service() == item.kind.service).unwrap(),
            item.id.clone(),
        )
    }

    fn real(&self) -> &dyn Handler {
        self.0.resources().handler(&self.1).unwrap()
    }
}

#[async_trait]
impl Handler for Handlers {
    fn kind(&self) -> Kind {
        self.real().kind()
    }

    async fn declare(&self, arm: &Arm, item: &DesiredItem, found: &Found) -> Result<Declaration, Failure> {
        if item.kind == kinds::RECORD_SET && item.inputs.spec.is_none() {
            return Ok(Declaration::new(item, found, json!({}), &[]));
        }
        self.real().declare(arm, item, found).await
    }

    fn describe(&self, item: &DesiredItem, resource: &Value) -> Description {
        self.real().describe(item, resource)
    }

    fn interpret(&self, resource: &mut Value) {
        self.real().interpret(resource);
    }

    async fn fetch_outputs(&self, arm: &Arm, item: &DesiredItem, resource: &Value, to: &mut Description) {
        self.real().fetch_outputs(arm, item, resource, to).await;
    }

    async fn discover(&self, arm: &Arm, parent: &ArmId, body: &Value) -> Result<Vec<Discovered>, Failure> {
        self.real().discover(arm, parent, body).await
    }
}
