//! Private DNS zones.

use lazuli_api::ArmId;
use lazuli_arm::{Arm, Target};
use lazuli_async_op::{Declaration, Failure, Found, Item, ids_of};
use serde_json::{Value, json};

pub(crate) fn declare(item: &Item, found: &Found) -> Declaration {
    Declaration::new(item, found, json!({"location": "global"}), &[])
}

pub(crate) async fn contents(arm: &Arm, item: &Item) -> Result<Vec<ArmId>, Failure> {
    let links = arm.list(Target::Below(&item.id, "virtualNetworkLinks")).await?;
    let records = arm.list(Target::Below(&item.id, "ALL")).await?;
    ids_of(links.iter().chain(records.iter().filter(|record| !is_azures_own(record))))
}

/// Azure makes these by itself, and nobody loses them with the zone.
pub(crate) fn is_azures_own(record: &Value) -> bool {
    let is_soa = record["type"].as_str().is_some_and(|name| name.to_ascii_uppercase().ends_with("/SOA"));
    is_soa || record["properties"]["isAutoRegistered"] == true
}
