//! Where each kind keeps its owner mark.
//!
//! A subnet or peering has no tags, so its mark is an entry in a tag of its vnet, and names the vnet's
//! owner. The entry is written before the child is, and only for one that is absent or to be adopted.
//! So it counts only where our records cannot say: in a later life of the stack, or after damage.

use lazuli_api::{ArmId, Kind, MAX_CHILD_MARK_TAGS, Mark, OWNER_TAG, RESERVED_TAG_PREFIX, digest};
use serde_json::{Map, Value};

use crate::{Found, Item};

const CHILDREN_TAG: &str = "lazuli_children";
/// Entries are twelve characters and a space, and a tag's value has 256.
const CHILDREN_PER_TAG: usize = 19;

/// The keys that lead to the tags of a body; `None` for a subnet or peering.
pub(crate) fn tags_path(kind: Kind) -> Option<&'static [&'static str]> {
    match kind {
        Kind::Subnet | Kind::Peering => None,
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

pub(crate) fn owner_tag(kind: Kind, resource: &Value) -> Option<&str> {
    tags(kind, resource).find(|(key, _)| key == OWNER_TAG).map(|(_, value)| value)
}

/// A child's entry in its vnet's tags.
fn entry_of<'a>(vnet: &'a Value, child: &ArmId) -> Option<&'a str> {
    let (hash, lists) = (child.short_hash(), tags(Kind::VirtualNetwork, vnet));
    let mut entries =
        lists.filter(|(key, _)| key.starts_with(CHILDREN_TAG)).flat_map(|(_, list)| list.split(' '));
    entries.find(|entry| entry.starts_with(&hash))
}

fn new_entry(child: &ArmId, stack_uid: &str) -> String {
    format!("{}{:04x}", child.short_hash(), digest(stack_uid.as_bytes()) >> 48)
}

/// What our own record says of a child.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    Ours,
    NotOurs,
    Lost,
}

pub(crate) fn read(item: &Item, found: &Found, memory: Memory) -> Mark {
    if !item.kind.is_marked_on_parent() {
        return item
            .owner()
            .read(&item.id, found.resource.as_ref().and_then(|body| owner_tag(item.kind, body)));
    }
    if memory == Memory::Ours {
        return Mark::Ours;
    }
    let Some((id, vnet)) = item.id.parent().zip(found.parent.as_ref()) else { return Mark::None };
    // An entry of this life of the stack is only a reservation: had we made the child, we would know.
    let is_reservation =
        |entry| memory != Memory::Lost && entry == new_entry(&item.id, &item.inputs.stack_uid);
    match entry_of(vnet, &item.id) {
        Some(entry) if !is_reservation(entry) && item.inputs.granted_to.is_empty() => {
            item.owner().read(&id, owner_tag(Kind::VirtualNetwork, vnet))
        }
        _ => Mark::None,
    }
}

/// The tags that say that this item is ours.
pub(crate) fn declared(item: &Item, resource: Option<&Value>) -> Map<String, Value> {
    let mut marks = Map::from_iter([(OWNER_TAG.to_owned(), item.owner().mark(&item.id).into())]);
    if item.kind == Kind::VirtualNetwork && (resource.is_none() || item.rules.update) {
        let body = resource.unwrap_or(&Value::Null);
        let mut entries: Vec<String> =
            item.children().filter_map(|child| claim(item, body, &child)).collect();
        entries.sort_unstable();
        for (chunk, number) in entries.chunks(CHILDREN_PER_TAG).zip(1..=MAX_CHILD_MARK_TAGS) {
            marks.insert(format!("{CHILDREN_TAG}_{number}"), chunk.join(" ").into());
        }
    }
    marks
}

fn claim(vnet: &Item, body: &Value, child: &Item) -> Option<String> {
    let is_ours = vnet.owner().read(&vnet.id, owner_tag(vnet.kind, body)) == Mark::Ours;
    let listed = entry_of(body, &child.id).filter(|_| is_ours && !child.rules.existing).map(str::to_owned);
    let list = if child.kind == Kind::Peering { "virtualNetworkPeerings" } else { "subnets" };
    let mut present =
        body["properties"][list].as_array().into_iter().flatten().filter_map(|s| s["name"].as_str());
    let is_absent = !present.any(|name| name.eq_ignore_ascii_case(child.id.name()));
    let is_wanted = child.rules.adopt || (is_absent && child.rules.create);
    listed.or_else(|| is_wanted.then(|| new_entry(&child.id, &vnet.inputs.stack_uid)))
}

/// Takes every mark of ours off a body.
pub(crate) fn remove(kind: Kind, body: &mut Value) {
    let tags = tags_path(kind).and_then(|path| path.iter().try_fold(body, |value, key| value.get_mut(key)));
    if let Some(tags) = tags.and_then(Value::as_object_mut) {
        tags.retain(|key, _| !is_reserved(key));
    }
}
