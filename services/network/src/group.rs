//! Resource groups.

use lazuli_api::ArmId;
use lazuli_arm::{Arm, Target};
use lazuli_async_op::{Declaration, Failure, Found, Item, ids_of};
use serde_json::json;

/// A group's location says only where its metadata lives, so one in another region serves as well.
pub(crate) fn declare(item: &Item, found: &Found) -> Declaration {
    Declaration::new(item, found, json!({"location": item.inputs.location}), &[])
}

pub(crate) async fn contents(arm: &Arm, item: &Item) -> Result<Vec<ArmId>, Failure> {
    ids_of(&arm.list(Target::Below(&item.id, "resources")).await?)
}
