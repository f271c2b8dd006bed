//! The resources, with indexes that keep the cost of a request independent of their number.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::Ipv4Addr;
use std::ops::Bound;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::clock::Millis;
use super::id::{Kind, ResourceId};
use super::json::Json;
use super::providers::generic::{identity, postgres};

pub const SUCCEEDED: &str = "Succeeded";
/// The member of a stored body that holds what Azure knows and never shows, such as a password.
pub const INSIDE: &str = "$inside";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resource {
    pub id: ResourceId,
    /// What was written, with defaults. It holds no id, etag, state or child, so a write changes
    /// nothing exactly when its body equals this one.
    pub body: Value,
    pub state: String,
    /// A bare GUID; each provider has its own way to quote it.
    pub etag: String,
    #[serde(default)]
    pub created_at: Millis,
    pub changed_at: Millis,
    /// The seed of made-up values that must stay the same, such as a cluster's credentials.
    pub seed: u64,
}

impl Resource {
    pub fn properties(&self) -> &Value {
        &self.body["properties"]
    }

    pub fn ip_configurations(&self) -> &[Value] {
        if self.id.kind == Kind::Nic { self.properties()["ipConfigurations"].items() } else { &[] }
    }

    pub fn is_in(&self, index: &Index) -> bool {
        self.indexes().contains(index)
    }

    fn indexes(&self) -> Vec<Index> {
        let id = &self.id;
        if id.kind == Kind::Group {
            return vec![Index::of_type(&id.subscription, &id.resource_type)];
        }
        let container = id.container();
        let mut scopes: Vec<String> =
            id.parent().or(container.clone()).map(|it| it.key).into_iter().collect();
        if id.is_top_level() || container.is_none() || id.quirks().is_inherited {
            scopes.push(id.subscription.clone());
        }
        let mut indexes: Vec<_> =
            scopes.iter().map(|scope| Index::of_type(scope, &id.resource_type)).collect();
        let is_tracked = match id.kind {
            Kind::Foreign => id.quirks().is_tracked(id, &self.body) && !id.group.is_empty(),
            kind => id.is_top_level() || kind == Kind::Link,
        };
        if is_tracked {
            indexes.extend([Index::Tracked(id.group_id().key), Index::Tracked(id.subscription.clone())]);
        }
        if let (Kind::RecordSet, Some(zone)) = (id.kind, container) {
            indexes.push(Index::RecordSets(zone.key));
        }
        if !id.quirks().is_plain() {
            indexes.push(Index::named(&id.resource_type, id.name()));
        }
        indexes.extend(
            identity::principals_of(self).map(|principal| Index::Principal(principal.to_lowercase())),
        );
        let targets = self.references().into_iter().filter_map(Value::as_str);
        indexes.extend(targets.map(|target| Index::Users(target.to_lowercase())));
        indexes
    }

    /// The ids of what this resource uses.
    fn references(&self) -> Vec<&Value> {
        let properties = self.properties();
        match self.id.kind {
            Kind::Pool => vec![&properties["vnetSubnetID"], &properties["podSubnetID"]],
            Kind::Link => vec![&properties["virtualNetwork"]["id"]],
            Kind::Subnet => {
                ["networkSecurityGroup", "routeTable", "natGateway"].map(|key| &properties[key]["id"]).into()
            }
            Kind::Nic => {
                let configurations = self.ip_configurations().iter().map(|config| &config["properties"]);
                let used = configurations.flat_map(|it| [&it["subnet"]["id"], &it["publicIPAddress"]["id"]]);
                used.chain([&properties["networkSecurityGroup"]["id"]]).collect()
            }
            _ if self.id.resource_type == postgres::SERVER => {
                vec![&properties["network"]["delegatedSubnetResourceId"]]
            }
            _ => {
                let listed = self.id.quirks().references.iter().flat_map(|key| properties[key].items());
                listed.map(|reference| &reference["id"]).collect()
            }
        }
    }

    fn addresses(&self) -> impl Iterator<Item = (String, Ipv4Addr)> {
        self.ip_configurations().iter().filter_map(|config| {
            let config = &config["properties"];
            Some((
                config["subnet"]["id"].text().to_lowercase(),
                config["privateIPAddress"].text().parse().ok()?,
            ))
        })
    }
}

/// A set of resources. Each scope is a key, or a subscription id in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    OfType {
        scope: String,
        resource_type: String,
    },
    /// What `/resources` lists: the resources in groups that have a location.
    Tracked(String),
    RecordSets(String),
    /// What refers to a resource, such as the NICs and pools in a subnet or the DNS links to a vnet.
    Users(String),
    /// The resources of one type and name in all of Azure. Only types in the table of types are in it.
    Named(String),
    /// The resource that a principal came to life with.
    Principal(String),
}

impl Index {
    pub fn of_type(scope: &str, resource_type: &str) -> Self {
        Self::OfType { scope: scope.to_owned(), resource_type: resource_type.to_lowercase() }
    }

    pub fn named(resource_type: &str, name: &str) -> Self {
        Self::Named(format!("{resource_type}/{name}").to_lowercase())
    }

    pub fn children(parent: &ResourceId, child_type: &str) -> Self {
        Self::of_type(&parent.key, &format!("{}/{child_type}", parent.resource_type))
    }
}

/// Resources by key, as they were at some time. None stands for absence.
pub type Versions = BTreeMap<String, Option<Resource>>;

#[derive(Default)]
pub struct Store {
    resources: BTreeMap<String, Resource>,
    indexes: HashMap<Index, BTreeSet<String>>,
    /// For each subnet, the NIC that holds each address.
    addresses: HashMap<String, BTreeMap<Ipv4Addr, String>>,
    /// The keys written since the state was last saved, or `None` if the state is never saved.
    pub unsaved: Option<BTreeSet<String>>,
    /// The versions that the latest writes replaced, or `None` while no read may lag.
    pub replaced: Option<Versions>,
}

impl Store {
    pub fn get(&self, key: &str) -> Option<&Resource> {
        self.resources.get(key)
    }

    /// Follows a reference in a body, which must name a resource of this kind.
    pub fn referenced(&self, id: &str, kind: Kind) -> Option<&Resource> {
        self.get(&id.to_lowercase()).filter(|resource| resource.id.kind == kind)
    }

    pub fn parent(&self, id: &ResourceId) -> Option<&Resource> {
        self.get(&id.parent()?.key)
    }

    /// The ids of the subscriptions that hold any resource.
    pub fn subscriptions(&self) -> impl Iterator<Item = &str> {
        let first_from = |key: String| self.resources.range(key..).next()?.0.split('/').nth(2);
        std::iter::successors(first_from(String::new()), move |id| {
            first_from(keys_under(&format!("/subscriptions/{id}")).end)
        })
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = &Resource> {
        self.resources.values()
    }

    /// Everything inside `id`, at any depth.
    pub fn descendants(&self, id: &ResourceId) -> impl Iterator<Item = &Resource> + use<'_> {
        self.resources.range(keys_under(&id.key)).map(|(_, resource)| resource)
    }

    pub fn list(&self, index: &Index) -> impl Iterator<Item = &Resource> + use<'_> {
        self.list_after(index, "")
    }

    pub fn list_after(&self, index: &Index, key: &str) -> impl Iterator<Item = &Resource> + use<'_> {
        let keys = self
            .indexes
            .get(index)
            .map(|keys| keys.range::<str, _>((Bound::Excluded(key), Bound::Unbounded)));
        keys.into_iter().flatten().filter_map(|key| self.get(key))
    }

    pub fn count(&self, index: &Index) -> usize {
        self.indexes.get(index).map_or(0, BTreeSet::len)
    }

    pub fn addresses_in(&self, subnet: &ResourceId) -> &BTreeMap<Ipv4Addr, String> {
        static NONE: BTreeMap<Ipv4Addr, String> = BTreeMap::new();
        self.addresses.get(&subnet.key).unwrap_or(&NONE)
    }

    pub fn insert(&mut self, resource: Resource) {
        let key = resource.id.key.clone();
        self.remove(&key);
        for (subnet, address) in resource.addresses() {
            self.addresses.entry(subnet).or_default().insert(address, key.clone());
        }
        self.show(resource);
    }

    pub fn remove(&mut self, key: &str) -> Option<Resource> {
        if let Some(unsaved) = &mut self.unsaved {
            unsaved.insert(key.to_owned());
        }
        if let Some(replaced) = &mut self.replaced {
            replaced.entry(key.to_owned()).or_insert_with(|| self.resources.get(key).cloned());
        }
        let resource = self.hide(key)?;
        for (subnet, address) in resource.addresses() {
            let Some(taken) = self.addresses.get_mut(&subnet) else { continue };
            if taken.get(&address).is_some_and(|holder| holder == key) {
                taken.remove(&address);
            }
            if taken.is_empty() {
                self.addresses.remove(&subnet);
            }
        }
        Some(resource)
    }

    pub fn update(&mut self, key: &str, change: impl FnOnce(&mut Resource)) {
        if let Some(mut resource) = self.remove(key) {
            change(&mut resource);
            self.insert(resource);
        }
    }

    /// Swaps in other versions of resources for one read, and returns those to put back. This does not count
    /// as a write.
    pub fn exchange(&mut self, versions: Versions) -> Versions {
        let exchange = |(key, version): (String, Option<Resource>)| {
            let hidden = self.hide(&key);
            version.into_iter().for_each(|resource| self.show(resource));
            (key, hidden)
        };
        versions.into_iter().map(exchange).collect()
    }

    fn show(&mut self, resource: Resource) {
        for index in resource.indexes() {
            self.indexes.entry(index).or_default().insert(resource.id.key.clone());
        }
        self.resources.insert(resource.id.key.clone(), resource);
    }

    fn hide(&mut self, key: &str) -> Option<Resource> {
        let resource = self.resources.remove(key)?;
        for index in resource.indexes() {
            if self.indexes.get_mut(&index).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.indexes.remove(&index);
            }
        }
        Some(resource)
    }
}

/// The keys that start with `{key}/`; '0' is the character after '/'.
pub fn keys_under(key: &str) -> std::ops::Range<String> {
    format!("{key}/")..format!("{key}0")
}
