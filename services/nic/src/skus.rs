//! Which VM sizes have accelerated networking. A region's list is over a megabyte, so it is cached.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use lazuli_api::Time;
use lazuli_arm::{Arm, ErrorClass, Target};
use lazuli_async_op::{Failure, Item};
use lazuli_runtime::now;
use serde_json::Value;

/// From the listing, not from the last use: a region in steady use must learn of changes too.
const MAX_AGE: Duration = Duration::from_hours(6);
/// A size that is missing may be new, so an older listing than this is not believed.
const MAX_AGE_ON_A_MISS: Duration = Duration::from_mins(1);
/// For this long a failed listing answers for the NICs queued behind it.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(500);
const MAX_REGIONS: usize = 256;

/// By subscription and location.
#[derive(Default)]
pub(crate) struct Cache(Mutex<HashMap<(String, String), SharedRegion>>);

type SharedRegion = Arc<tokio::sync::Mutex<Region>>;

#[derive(Default)]
struct Region {
    /// By lower-case name.
    sizes: HashMap<String, bool>,
    listed_at: Option<Time>,
    /// The last failure, and until when it stands.
    failure: Option<(Failure, Time)>,
}

impl Cache {
    pub async fn is_accelerated(&self, arm: &Arm, item: &Item, size: &str) -> Result<bool, Failure> {
        let (subscription, location) = (item.id.subscription(), item.inputs.location.as_str());
        let (region, name) = (self.region(subscription, location), size.to_lowercase());
        // Held across the listing, so that a hundred NICs cause one.
        let mut region = region.lock().await;
        if region.needs_listing(&name, now()) {
            let listed = arm.list(Target::Skus { subscription, location }).await;
            region.note(listed.map_err(Failure::from), now());
        }
        region.answer(&name).unwrap_or_else(|| {
            let message =
                format!("{location} has no VM size {size}; correct vmSize, or set acceleratedNetworking");
            Err(Failure::new(ErrorClass::Persistent, "UnknownVmSize", message))
        })
    }

    fn region(&self, subscription: &str, location: &str) -> SharedRegion {
        let mut regions = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (subscription.to_lowercase(), location.to_owned());
        if regions.len() >= MAX_REGIONS && !regions.contains_key(&key) {
            let evicted = regions.keys().next().cloned();
            regions.retain(|key, _| Some(key) != evicted.as_ref());
        }
        regions.entry(key).or_default().clone()
    }
}

impl Region {
    fn needs_listing(&self, name: &str, now: Time) -> bool {
        let max_age = if self.sizes.contains_key(name) { MAX_AGE } else { MAX_AGE_ON_A_MISS };
        self.listed_at.is_none_or(|listed_at| now.since(listed_at) >= max_age)
            && self.failure.as_ref().is_none_or(|(_, until)| now >= *until)
    }

    fn note(&mut self, listed: Result<Vec<Value>, Failure>, now: Time) {
        match listed {
            Ok(skus) => {
                *self = Self {
                    sizes: skus.iter().filter_map(size).collect(),
                    listed_at: Some(now),
                    failure: None,
                }
            }
            Err(failure) => {
                self.failure =
                    Some((failure.clone(), now + failure.retry_after.unwrap_or(FAILURE_SHARED_FOR)))
            }
        }
    }

    /// An old answer is better than a failure to refresh it.
    fn answer(&self, name: &str) -> Option<Result<bool, Failure>> {
        self.sizes.get(name).copied().map(Ok).or_else(|| Some(Err(self.failure.clone()?.0)))
    }
}

/// Disks and other types share the list, and sometimes a name.
fn size(sku: &Value) -> Option<(String, bool)> {
    let is = |value: &Value, word: &str| value.as_str().is_some_and(|text| text.eq_ignore_ascii_case(word));
    let mut capabilities = sku["capabilities"].as_array().into_iter().flatten();
    let accelerated =
        capabilities.any(|c| is(&c["name"], "AcceleratedNetworkingEnabled") && is(&c["value"], "true"));
    is(&sku["resourceType"], "virtualMachines").then_some((sku["name"].as_str()?.to_lowercase(), accelerated))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn listed() -> Region {
        let sku = |kind, name, value| json!({"resourceType": kind, "name": name, "capabilities": [{"name": "AcceleratedNetworkingEnabled", "value": value}]});
        let skus = vec![
            sku("virtualMachines", "Big", "True"),
            sku("disks", "Big", "False"),
            sku("virtualMachines", "Small", "False"),
        ];
        let mut region = Region::default();
        region.note(Ok(skus), Time(0));
        region
    }

    #[test]
    fn the_capability_of_the_vm_size_decides() {
        let region = listed();
        assert!(region.answer("big").unwrap().unwrap());
        assert!(!region.answer("small").unwrap().unwrap());
        assert!(region.answer("new").is_none());
    }

    #[test]
    fn a_listing_ages_however_much_it_is_used_and_sooner_for_a_missing_size() {
        let region = listed();
        assert!(!region.needs_listing("big", Time(0) + MAX_AGE_ON_A_MISS));
        assert!(region.needs_listing("big", Time(0) + MAX_AGE));
        assert!(!region.needs_listing("new", Time(1)));
        assert!(region.needs_listing("new", Time(0) + MAX_AGE_ON_A_MISS));
    }

    #[test]
    fn a_failed_refresh_keeps_old_answers_and_is_tried_again() {
        let (mut region, now) = (listed(), Time(0) + MAX_AGE);
        region.note(Err(Failure::new(ErrorClass::Transient, "Down", "")), now);
        assert!(region.answer("big").unwrap().unwrap());
        assert_eq!(region.answer("new").unwrap().unwrap_err().error.code, "Down");
        assert!(!region.needs_listing("new", now));
        assert!(region.needs_listing("new", now + FAILURE_SHARED_FOR));
    }
}
