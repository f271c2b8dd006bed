//! What clusters and agent pools have in common.

use serde_json::Value;

use super::{View, Write};
use crate::model::arm_error::ArmError;
use crate::model::id::ResourceId;
use crate::model::json::{Json, members};

pub fn invalid(message: impl Into<String>) -> ArmError {
    ArmError::aks(400, "InvalidParameter", message)
}

pub fn busy(id: &ResourceId) -> ArmError {
    let message = format!("Operation is not allowed on '{}': another operation is in progress.", id.name());
    ArmError::aks(409, "OperationNotAllowed", message)
}

/// An AKS PUT keeps the properties that it omits. An empty string counts as omitted.
pub fn keep_omitted(old: &Value, properties: &mut Value) {
    for (key, value) in members(old) {
        if properties[key].is_null() || properties[key] == "" {
            properties.set(key, value.clone());
        }
    }
}

/// Refuses a change to any of these JSON pointers into the properties.
pub fn check_immutable(write: &Write<'_>, properties: &Value, pointers: &[&str]) -> Result<(), ArmError> {
    let comparable = |properties: &Value, pointer: &str| match properties.pointer(pointer) {
        None | Some(Value::Bool(false)) => String::new(),
        Some(value) => value.to_string().to_lowercase(),
    };
    let changed =
        |pointer: &&&str| comparable(write.old_properties(), pointer) != comparable(properties, pointer);
    match pointers.iter().find(changed) {
        Some(pointer) if write.existing.is_some() && !write.seeding => {
            let message =
                format!("Changing property 'properties{}' is not allowed.", pointer.replace('/', "."));
            Err(ArmError::aks(400, "PropertyChangeNotAllowed", message))
        }
        _ => Ok(()),
    }
}

/// Gives an enum's value Azure's own case, and refuses any other value.
pub fn recase(object: &mut Value, key: &str, allowed: &[&str]) -> Result<(), ArmError> {
    let known = allowed.iter().find(|name| name.eq_ignore_ascii_case(object[key].text()));
    let name = known.ok_or_else(|| invalid(format!("'{key}' must be one of {}.", allowed.join(", "))))?;
    object.set(key, *name);
    Ok(())
}

/// AKS spells it `eTag`, and shows it only to preview api-versions.
pub fn rename_etag(view: &View<'_>, body: &mut Value) {
    let etag = body.unset("etag");
    if view.api_version.ends_with("-preview") {
        body.set("eTag", etag);
    }
}
