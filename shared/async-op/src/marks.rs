//! Where each kind keeps its owner mark, and the stamp beside it.
//!
//! A stamp is the time of the request that a resource was last written for. It is only ever set in a
//! write that is made anyway.
//!
//! The mark of a child that has no tags is an entry in a tag of its parent, and means that the parent's owner
//! owns the child too. The entry is written before the child is, and only for a child that is absent or is to
//! be adopted. So it proves ownership only where our records cannot: in a later stack of the same name, or
//! after a record was damaged. A child that is created in its parent's own write has another entry, which proves that.

use lazuli_api::{
    ArmId, Kind, MAX_CHILD_MARK_TAGS, Mark, MarkLocation, OWNER_TAG, Owner, RESERVED_TAG_PREFIX,
    STAMP_SEPARATOR, digest,
};
use serde_json::{Map, Value};

use crate::{DesiredItem, Found};

const CHILDREN_TAG: &str = "lazuli_children";
const STAMP_TAG: &str = "lazuli_stamp";
/// How many entries fit in one tag. Each is twelve characters and a space, and a tag's value holds 256.
const CHILDREN_PER_TAG: usize = 19;

/// The limit on stamps, which is the year 3000. Anybody can edit a tag, and a later request must still be
/// able to exceed the stamp in it.
const MAX_STAMP: i64 = 32_503_680_000_000;

/// The map of a body that holds the marks of this kind.
pub(crate) fn tag_map(kind: Kind, resource: &Value) -> Option<&Map<String, Value>> {
    kind.tag_map()?.path.iter().fold(resource, |value, key| &value[key]).as_object()
}

pub(crate) fn is_reserved(tag: &str) -> bool {
    tag.to_ascii_lowercase().starts_with(RESERVED_TAG_PREFIX)
}

fn tags(kind: Kind, resource: &Value) -> impl Iterator<Item = (String, &str)> {
    let tags = tag_map(kind, resource);
    tags.into_iter().flatten().filter_map(|(key, value)| Some((key.to_ascii_lowercase(), value.as_str()?)))
}

pub(crate) fn owner_tag(kind: Kind, resource: &Value) -> Option<&str> {
    tags(kind, resource).find(|(key, _)| key == OWNER_TAG).map(|(_, value)| value)
}

/// A child's entry in the tags of its parent, which is of this kind.
fn entry_of<'a>(kind: Kind, parent: &'a Value, child: &ArmId) -> Option<&'a str> {
    let (hash, lists) = (child.short_hash(), tags(kind, parent));
    let mut entries =
        lists.filter(|(key, _)| key.starts_with(CHILDREN_TAG)).flat_map(|(_, list)| list.split(' '));
    entries.find(|entry| entry.starts_with(&hash))
}

fn new_entry(child: &ArmId, stack_uid: &str) -> String {
    format!("{}{:04x}", child.short_hash(), digest(stack_uid.as_bytes()) >> 48)
}

fn embedded_entry(child: &ArmId, stack_uid: &str) -> String {
    format!("{}{:04x}", child.short_hash(), !digest(stack_uid.as_bytes()) >> 48)
}

/// Changes a child's entry in the body that creates its parent, to say that the same write creates the child. Returns
/// false if the tags have no room for an entry.
pub(crate) fn note_embedded(parent: &DesiredItem, child: &ArmId, body: &mut Value) -> bool {
    let (uid, tags) = (&parent.inputs.stack_uid, tags_mut(parent.kind, body));
    let reservation = new_entry(child, uid);
    let mut lists = tags.into_iter().flatten().filter(|(key, _)| key.starts_with(CHILDREN_TAG));
    let Some((_, Value::String(list))) =
        lists.find(|(_, it)| it.as_str().is_some_and(|it| it.contains(&reservation)))
    else {
        return false;
    };
    *list = list.replace(&reservation, &embedded_entry(child, uid));
    true
}

/// Whether this stack's write that created the resource has created the child too.
pub(crate) fn is_embedded(parent: &DesiredItem, resource: &Value, child: &ArmId) -> bool {
    entry_of(parent.kind, resource, child) == Some(&embedded_entry(child, &parent.inputs.stack_uid))
}

/// What our own record says of a child.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Memory {
    Ours,
    NotOurs,
    /// The record has yet to see the child, which its parent's write may have created.
    MayBeEmbedded,
    Lost,
}

pub(crate) fn read(item: &DesiredItem, found: &Found, memory: Memory) -> Mark {
    if !item.kind.is_marked_on_parent() {
        return item
            .owner()
            .read(&item.id, found.resource.as_ref().and_then(|body| owner_tag(item.kind, body)));
    }
    if memory == Memory::Ours {
        return Mark::Ours;
    }
    let (Some(id), Some(kind), Some(parent)) = (item.id.parent(), item.kind.locked_parent(), &found.parent)
    else {
        return Mark::None;
    };
    // An entry with this stack's uid is only a reservation: had we created the child, our record would say
    // so.
    let uid = &item.inputs.stack_uid;
    let is_reservation = |entry| match memory {
        Memory::Lost => false,
        Memory::MayBeEmbedded => entry == new_entry(&item.id, uid),
        Memory::Ours | Memory::NotOurs => {
            entry == new_entry(&item.id, uid) || entry == embedded_entry(&item.id, uid)
        }
    };
    match entry_of(kind, parent, &item.id) {
        Some(entry) if !is_reservation(entry) && item.inputs.is_granted() => {
            item.owner().read(&id, owner_tag(kind, parent))
        }
        _ => Mark::None,
    }
}

/// Whether the child's parent is another stack's, and lists that child among its own.
pub(crate) fn is_listed_by_another(child: &DesiredItem, parent_id: &ArmId, parent: &Value) -> bool {
    child.kind.locked_parent().is_some_and(|kind| {
        let mark = child.owner().read(parent_id, owner_tag(kind, parent));
        matches!(mark, Mark::Other(_)) && entry_of(kind, parent, &child.id).is_some()
    })
}

/// The tags that say that this item is ours.
pub(crate) fn declared(item: &DesiredItem, resource: Option<&Value>) -> Map<String, Value> {
    // A mark that has a stamp in it is as good as a plain one.
    let found = resource.and_then(|resource| owner_tag(item.kind, resource));
    let ours = found.filter(|_| item.owner().read(&item.id, found) == Mark::Ours);
    let mark = ours.map_or_else(|| item.owner().mark(&item.id), str::to_owned);
    let mut marks = Map::from_iter([(OWNER_TAG.to_owned(), mark.into())]);
    if item.kind.marks_children() && (resource.is_none() || item.rules.update) {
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

fn claim(parent: &DesiredItem, body: &Value, child: &DesiredItem) -> Option<String> {
    let MarkLocation::Parent { list } = child.kind.mark else { return None };
    let is_ours = parent.owner().read(&parent.id, owner_tag(parent.kind, body)) == Mark::Ours;
    let listed = entry_of(parent.kind, body, &child.id)
        .filter(|_| is_ours && !child.rules.existing)
        .map(str::to_owned);
    let mut present =
        body["properties"][list].as_array().into_iter().flatten().filter_map(|s| s["name"].as_str());
    let is_absent = !present.any(|name| name.eq_ignore_ascii_case(child.id.name()));
    let is_wanted = child.rules.adopt || (is_absent && child.rules.create);
    listed.or_else(|| is_wanted.then(|| new_entry(&child.id, &parent.inputs.stack_uid)))
}

fn tags_mut(kind: Kind, body: &mut Value) -> Option<&mut Map<String, Value>> {
    kind.tag_map()?.path.iter().try_fold(body, |value, key| value.get_mut(key))?.as_object_mut()
}

/// Those of Lazuli's reserved tags that a resource has.
pub(crate) fn present(kind: Kind, resource: &Value) -> Map<String, Value> {
    let mut tags = tag_map(kind, resource).cloned().unwrap_or_default();
    tags.retain(|key, _| is_reserved(key));
    tags
}

/// Removes all of Lazuli's reserved tags from a body.
pub(crate) fn remove(kind: Kind, body: &mut Value) {
    if let Some(tags) = tags_mut(kind, body) {
        tags.retain(|key, _| !is_reserved(key));
    }
}

/// Replaces the marks in a body that was copied from a sibling with this item's own.
pub(crate) fn replace(item: &DesiredItem, body: &mut Value) {
    remove(item.kind, body);
    if let Some(tags) = tags_mut(item.kind, body) {
        tags.extend(declared(item, None));
    }
}

/// Stamps a body that has our mark. Like the mark, the stamp includes a hash of the id, so it is ignored if
/// the tags are copied to another resource. `revision` names that of the stack's template, or is empty.
pub(crate) fn stamp(item: &DesiredItem, time: i64, revision: &str, body: &mut Value) {
    let Some(tags) = tags_mut(item.kind, body).filter(|_| time > 0) else { return };
    tags.retain(|key, _| !key.eq_ignore_ascii_case(STAMP_TAG));
    let mut mark = item.owner().mark(&item.id);
    if item.kind.tag_map().is_some_and(|map| tags.len() < map.max) {
        let stamp = format!("{time}.{}.{revision}", item.id.short_hash());
        tags.insert(STAMP_TAG.to_owned(), stamp.trim_end_matches('.').into());
    } else {
        mark += &format!("{STAMP_SEPARATOR}{time}");
    }
    if let Some((_, value)) = tags.iter_mut().find(|(key, _)| key.eq_ignore_ascii_case(OWNER_TAG)) {
        *value = mark.into();
    }
}

/// The resource's stamp, or `None` unless it has both a valid stamp and the mark of this item's stack.
pub(crate) fn stamp_of(item: &DesiredItem, id: &ArmId, resource: &Value) -> Option<i64> {
    let (owner, kind) = (item.owner(), item.kind_of(id)?);
    let mark = owner_tag(kind, resource).filter(|mark| owner.read(id, Some(mark)) == Mark::Ours)?;
    let in_own_tag = || {
        let mut parts = stamp_parts(kind, resource);
        parts.next().filter(|_| parts.next() == Some(&id.short_hash()))
    };
    let time = mark.split_once(STAMP_SEPARATOR).map(|(_, time)| time).or_else(in_own_tag)?;
    time.parse().ok().filter(|time| (1..MAX_STAMP).contains(time))
}

fn stamp_parts(kind: Kind, resource: &Value) -> impl Iterator<Item = &str> {
    tags(kind, resource).find(|(key, _)| key == STAMP_TAG).into_iter().flat_map(|(_, stamp)| stamp.split('.'))
}

/// The template's revision that the resource's stamp names, or nothing.
pub(crate) fn stamped_revision(item: &DesiredItem, id: &ArmId, resource: &Value) -> String {
    let revision = item.kind_of(id).and_then(|kind| stamp_parts(kind, resource).nth(2));
    revision.filter(|it| it.chars().all(|it| it.is_ascii_hexdigit())).unwrap_or_default().to_owned()
}

/// Whether a resource that a search has found has this owner's mark.
pub(crate) fn is_marked(
    owner: Owner,
    kind: Kind,
    id: &ArmId,
    resource: &Value,
    parent: Option<&Value>,
) -> bool {
    if !kind.is_marked_on_parent() {
        return owner.read(id, owner_tag(kind, resource)) == Mark::Ours;
    }
    let (Some(parent_id), Some(kind), Some(parent)) = (id.parent(), kind.locked_parent(), parent) else {
        return false;
    };
    entry_of(kind, parent, id).is_some() && is_marked(owner, kind, &parent_id, parent, None)
}
