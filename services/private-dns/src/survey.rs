//! A group's zones as a manifest would declare them.

use lazuli_api::ArmId;
use lazuli_arm::{Arm, Target};
use lazuli_async_op::{
    Failure, Sighting, ids_of,
    survey::{list_in, unless},
};
use serde_json::{Value, json};

use crate::{record::records, zone::is_azures_own};

pub(crate) async fn survey(arm: &Arm, group: &ArmId) -> Result<Vec<Sighting>, Failure> {
    let (zones, mut found) = (list_in(arm, group, "Microsoft.Network/privateDnsZones").await?, Vec::new());
    for (zone, id) in zones.iter().zip(ids_of(&zones)?) {
        found.push(Sighting::of(zone, json!({})));
        found.extend(arm.list(Target::Below(&id, "virtualNetworkLinks")).await?.iter().map(link));
        let sets = arm.list(Target::Below(&id, "ALL")).await?;
        found.extend(sets.iter().filter(|set| !is_azures_own(set)).map(record_set));
    }
    Ok(found)
}

fn link(link: &Value) -> Sighting {
    let properties = &link["properties"];
    let fields = json!({
        "virtualNetwork": properties["virtualNetwork"]["id"],
        "registrationEnabled": unless(&properties["registrationEnabled"], false),
        "resolutionPolicy": unless(&properties["resolutionPolicy"], "Default"),
    });
    Sighting::of(link, fields)
}

fn record_set(set: &Value) -> Sighting {
    let record_type =
        set["id"].as_str().and_then(|id| id.rsplit('/').nth(1)).unwrap_or_default().to_ascii_uppercase();
    let records = records(&record_type, set);
    // Declaring only those that can be read would delete the rest.
    let held =
        set["properties"].as_object().into_iter().flatten().filter(|(name, _)| name.ends_with("Records"));
    if held.filter_map(|(_, list)| list.as_array()).any(|list| list.len() > records.len()) {
        return Sighting::unmanageable(set, "it has a value that a manifest cannot say");
    }
    let values: Vec<String> = records.iter().map(|(_, value)| value.to_string()).collect();
    Sighting::of(set, json!({"type": record_type, "ttl": set["properties"]["ttl"], "values": values}))
}
