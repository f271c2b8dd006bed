//! Private DNS zones.

use async_trait::async_trait;
use lazuli_api::{ArmId, Kind, kinds};
use lazuli_arm::Arm;
use lazuli_async_op::{
    Declaration, Description, DesiredItem, Discovered, Failure, Found, Handler, discovery::list_in, ids_of,
};
use serde_json::{Value, json};

use crate::record_set::is_azures_own;

pub(crate) struct Zones;

#[async_trait]
impl Handler for Zones {
    fn kind(&self) -> Kind {
        kinds::PRIVATE_DNS_ZONE
    }

    fn read_only(&self) -> &'static str {
        "internalId numberOfRecordSets numberOfVirtualNetworkLinks numberOfVirtualNetworkLinksWithRegistration \
        maxNumberOfRecordSets maxNumberOfVirtualNetworkLinks maxNumberOfVirtualNetworkLinksWithRegistration"
    }

    async fn declare(&self, _: &Arm, item: &DesiredItem, found: &Found) -> Result<Declaration, Failure> {
        Ok(declare(item, found))
    }

    fn describe(&self, _: &DesiredItem, _: &Value) -> Description {
        Description::default()
    }

    async fn discover(&self, arm: &Arm, group: &ArmId, _: &Value) -> Result<Vec<Discovered>, Failure> {
        Ok(list_in(arm, group, self.kind())
            .await?
            .iter()
            .map(|zone| Discovered::of(zone, json!({})))
            .collect())
    }

    async fn contents(&self, arm: &Arm, item: &DesiredItem, _: &Value) -> Result<Vec<ArmId>, Failure> {
        ids_of(&in_the_way(links_and_records(arm, &item.id).await?))
    }

    async fn unused_contents(
        &self,
        arm: &Arm,
        item: &DesiredItem,
        zone: &Value,
    ) -> Result<Option<Vec<Value>>, Failure> {
        let (links, records) = links_and_records(arm, &item.id).await?;
        // A list with fewer records than the zone counts is behind. Ours then go one by one, which shows when it has caught up.
        let counted = zone["properties"]["numberOfRecordSets"].as_u64().unwrap_or(0);
        Ok((records.len() as u64 >= counted).then(|| in_the_way((links, records))))
    }
}

async fn links_and_records(arm: &Arm, zone: &ArmId) -> Result<(Vec<Value>, Vec<Value>), Failure> {
    Ok((list_in(arm, zone, kinds::VIRTUAL_NETWORK_LINK).await?, list_in(arm, zone, kinds::RECORD_SET).await?))
}

fn in_the_way((links, records): (Vec<Value>, Vec<Value>)) -> Vec<Value> {
    links.into_iter().chain(records.into_iter().filter(|record| !is_azures_own(record))).collect()
}

pub(crate) fn declare(item: &DesiredItem, found: &Found) -> Declaration {
    Declaration::new(item, found, json!({"location": "global"}), &[])
}
