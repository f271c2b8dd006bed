//! Sends a change of tags alone through the tags API, so that the write carries nothing else of the resource.

use lazuli_arm::{ArmError, ErrorClass, TagChange};
use serde_json::{Map, Value};

use super::{Machine, Write};
use crate::marks;

impl Machine {
    /// Whether the tags API can reach this resource's marks.
    pub(super) fn has_tags_api(&self) -> bool {
        self.item.kind.tag_map().is_some_and(|map| map.path == ["tags"]) && !self.record.lacks_tags_api
    }

    /// The next request that brings the resource's tags to those in `body`. Tags are added before others go, so that
    /// the stamp is there first, unless Azure has no room for both.
    pub(super) fn tag_write(&self, resource: &Value, mut body: Value) -> Option<Write> {
        let kind = self.item.kind;
        let tags_of = |body: &Value| marks::tag_map(kind, body).cloned().unwrap_or_default();
        let live = tags_of(resource);
        let lacks_only_the_stamp = tags_of(&body).iter().all(|(name, value)| live.get(name) == Some(value));
        marks::stamp(&self.item, self.declared_at, &self.template_revision, &mut body);
        let wanted = tags_of(&body);

        let (mut new, mut old): (Map<_, _>, Map<_, _>) = (wanted.clone(), live.clone());
        new.retain(|name, value| live.get(name) != Some(value));
        old.retain(|name, _| !wanted.keys().any(|other| other.eq_ignore_ascii_case(name)));
        let fits = wanted.len() + old.len() <= kind.tag_map()?.max;
        // A policy may keep taking the stamp off, which must not keep the old tags on.
        let has_tried_the_stamp = lacks_only_the_stamp && self.record.repairs > 0;
        if !new.is_empty() && (old.is_empty() || (fits && !has_tried_the_stamp)) {
            Some(Write::Tags(TagChange::Merge, new.into()))
        } else {
            (!old.is_empty()).then(|| Write::Tags(TagChange::Delete, old.into()))
        }
    }
}

/// Whether a PUT may work where the tags API has refused. Some types lack that API, and some roles the right to it.
pub(super) fn calls_for_a_put(error: &ArmError) -> bool {
    let is_lasting = error.class() == ErrorClass::Persistent || error.status() == Some(404);
    error.status().is_some() && is_lasting && !error.has_code(&["RequestDisallowedByPolicy", "ScopeLocked"])
}
