//! Where each kind keeps its owner mark.
//!
//! A subnet has no tags, so its mark is an entry in a tag of its vnet, and names the vnet's owner.
//! The entry is written before the subnet is, and only for one that is absent or to be adopted.

use lazuli_api::{ArmId, Kind, MAX_SUBNET_MARK_TAGS, Mark, OWNER_TAG, RESERVED_TAG_PREFIX};
use serde_json::{Map, Value};

use crate::{Found, Item};

const SUBNETS_TAG: &str = "lazuli_subnets";
/// Entries are eight characters and a space, and a tag's value has 256.
const SUBNETS_PER_TAG: usize = 28;

/// The keys that lead to the tags of a body; `None` for a subnet.
pub(crate) fn tags_path(kind: Kind) -> Option<&'static [&'static str]> {
    match kind {
        Kind::Subnet => None,
        Kind::RecordSet => Some(&["properties", "metadata"]),
        Kind::AgentPool => Some(&["properties", "tags"]),
        _ => Some(&["tags"]),
    }
}

pub(crate) fn is_reserved(tag: &str) -> bool {
    tag.to_ascii_lowercase().starts_with(RESERVED_TAG_PREFIX)
}

fn tags(kind: Kind, resource: &Value) -> impl Iterator<Item = (String, &str)> {
    let tags =
        tags_path(kind).and_then(|path| path.iter().fold(resource, |value, key| &value[key]).as_object());
    tags.into_iter().flatten().filter_map(|(key, value)| Some((key.to_ascii_lowercase(), value.as_str()?)))
}

fn owner_tag(kind: Kind, resource: &Value) -> Option<&str> {
    tags(kind, resource).find(|(key, _)| key == OWNER_TAG).map(|(_, value)| value)
}

fn lists_subnet(vnet: &Value, subnet: &ArmId) -> bool {
    let entry = subnet.short_hash();
    tags(Kind::VirtualNetwork, vnet)
        .any(|(key, value)| key.starts_with(SUBNETS_TAG) && value.contains(&entry))
}

/// `recorded` is whether our own record says that we made or adopted it, which counts only for a
/// subnet.
pub(crate) fn read(item: &Item, found: &Found, recorded: bool) -> Mark {
    if item.kind != Kind::Subnet {
        return item
            .owner()
            .read(&item.id, found.resource.as_ref().and_then(|body| owner_tag(item.kind, body)));
    }
    match (item.id.parent(), &found.parent) {
        _ if recorded => Mark::Ours,
        (Some(id), Some(vnet)) if lists_subnet(vnet, &item.id) && item.inputs.granted_to.is_empty() => {
            item.owner().read(&id, owner_tag(Kind::VirtualNetwork, vnet))
        }
        _ => Mark::None,
    }
}

/// The tags that say that this item is ours.
pub(crate) fn declared(item: &Item, resource: Option<&Value>) -> Map<String, Value> {
    let mut marks = Map::from_iter([(OWNER_TAG.to_owned(), item.owner().mark(&item.id).into())]);
    if item.kind == Kind::VirtualNetwork && (resource.is_none() || item.rules.update) {
        let mut entries: Vec<String> = item
            .children()
            .filter(|subnet| claims(item, resource, subnet))
            .map(|s| s.id.short_hash())
            .collect();
        entries.sort_unstable();
        for (chunk, number) in entries.chunks(SUBNETS_PER_TAG).zip(1..=MAX_SUBNET_MARK_TAGS) {
            marks.insert(format!("{SUBNETS_TAG}_{number}"), chunk.join(" ").into());
        }
    }
    marks
}

fn claims(vnet: &Item, body: Option<&Value>, subnet: &Item) -> bool {
    let Some(body) = body else { return subnet.rules.create };
    let is_ours = vnet.owner().read(&vnet.id, owner_tag(vnet.kind, body)) == Mark::Ours;
    let mut present =
        body["properties"]["subnets"].as_array().into_iter().flatten().filter_map(|s| s["name"].as_str());
    let is_absent = !present.any(|name| name.eq_ignore_ascii_case(subnet.id.name()));
    let is_listed = is_ours && lists_subnet(body, &subnet.id);
    !subnet.rules.existing && (is_listed || subnet.rules.adopt || (is_absent && subnet.rules.create))
}

/// Takes every mark of ours off a body.
pub(crate) fn remove(kind: Kind, body: &mut Value) {
    let tags = tags_path(kind).and_then(|path| path.iter().try_fold(body, |value, key| value.get_mut(key)));
    if let Some(tags) = tags.and_then(Value::as_object_mut) {
        tags.retain(|key, _| !is_reserved(key));
    }
}
