//! Comparing a resource with the part of it that a test cares about.

use serde_json::Value;

use crate::list;

/// Whether `found` has all that `shape` names. Null stands for absent or empty, a list must have
/// exactly those entries in any order, and ARM ids are compared without case.
pub fn fits(found: &Value, shape: &Value) -> bool {
    match (found, shape) {
        (Value::Array(entries), Value::Null) => entries.is_empty(),
        (Value::Object(members), Value::Null) => members.is_empty(),
        (_, Value::Object(members)) => members.iter().all(|(key, shape)| fits(&found[key], shape)),
        (_, Value::Array(shapes)) => {
            let entries = list(found);
            entries.len() == shapes.len()
                && shapes.iter().all(|shape| entries.iter().any(|it| fits(it, shape)))
        }
        (Value::String(found), Value::String(id)) if id.starts_with('/') => found.eq_ignore_ascii_case(id),
        _ => found == shape,
    }
}

#[track_caller]
pub fn assert_fits(found: &Value, shape: &Value) {
    let Some(members) = shape.as_object() else {
        return assert!(fits(found, shape), "{found}\nis not\n{shape}");
    };
    for (key, shape) in members {
        assert!(fits(&found[key], shape), "{key}: {}\nis not\n{shape}", found[key]);
    }
}
