//! Lagging reads: for a while after a write, reads go on showing what it replaced.

use std::collections::BTreeMap;

use super::Cloud;
use super::clock::Millis;
use super::faults::{Effect, Stage, Subject};
use super::id::{Kind, ResourceId};
use super::route::Route;
use super::store::{Versions, keys_under};

/// The resources whose reads lag, by key.
#[derive(Default)]
pub struct Lags(BTreeMap<String, Lag>);

struct Lag {
    id: ResourceId,
    fault: u64,
    /// The resource as it was, with the children that its body embeds, so that its etag fits its body.
    before: Versions,
    lists_only: bool,
    reads_left: u64,
    lasts: Millis,
    /// The time at which the lag ends. It is `None` while the write's operation runs, because neither time
    /// nor reads are counted until then.
    ends_at: Option<Millis>,
}

impl Lags {
    pub fn end_those_of(&mut self, faults: &[u64]) {
        self.0.retain(|_, lag| !faults.contains(&lag.fault));
    }
}

impl Cloud {
    /// Starts a lag for each resource that has been written since the last call and that a fault matches.
    pub(super) fn start_lags(&mut self) {
        let is_wanted = !self.lags.0.is_empty() || self.faults.has(Stage::Written);
        let replaced = std::mem::replace(&mut self.store.replaced, is_wanted.then(Versions::new));
        let replaced = replaced.unwrap_or_default();
        for (key, old) in &replaced {
            let Some(id) = old.as_ref().or(self.store.get(key)).map(|it| it.id.clone()) else { continue };
            // The change at the end of an operation continues the lag of the write that started it.
            let unfinished = self.lags.0.remove(key).filter(|lag| lag.ends_at.is_none());
            let Some(mut lag) = unfinished.or_else(|| self.strike_with_lag(&id)) else { continue };
            lag.before.entry(key.clone()).or_insert_with(|| old.clone());
            if matches!(id.kind, Kind::Vnet | Kind::Cluster) || id.quirks().embeds.is_some() {
                for (child, old) in replaced.range(keys_under(key)) {
                    lag.before.entry(child.clone()).or_insert_with(|| old.clone());
                }
            }
            self.lags.0.insert(key.clone(), lag);
        }
        self.lags.0.retain(|_, lag| {
            if lag.ends_at.is_none() && self.operations.holding(&lag.id).is_none() {
                lag.ends_at = Some(self.now.saturating_add(lag.lasts));
            }
            lag.reads_left > 0 && lag.ends_at.is_none_or(|ends_at| self.now < ends_at)
        });
    }

    fn strike_with_lag(&mut self, id: &ResourceId) -> Option<Lag> {
        let is_deleted = self.store.get(&id.key).is_none_or(|resource| resource.state == "Deleting");
        let subject = Subject::of_resource(if is_deleted { "DELETE" } else { "PUT" }, id);
        let (fault, Effect::Lag { reads, seconds, ms, lists_only }) =
            self.faults.strike(&subject, Stage::Written)?
        else {
            return None;
        };
        Some(Lag {
            id: id.clone(),
            fault,
            before: Versions::new(),
            lists_only,
            reads_left: reads.unwrap_or(u64::MAX),
            lasts: ms.or(seconds.map(|seconds| self.scale.millis(seconds))).unwrap_or(Millis::MAX),
            ends_at: None,
        })
    }

    /// Serves a read from the store as the lags show it. Also returns the keys that were out of date.
    pub(super) fn lagging<T>(
        &mut self,
        route: &Route,
        read: impl FnOnce(&mut Self) -> T,
    ) -> (T, Vec<String>) {
        let mut shown = Versions::new();
        for (key, lag) in &mut self.lags.0 {
            let is_read = match route {
                Route::Resource(id) | Route::Tags(id) => id.key == *key && !lag.lists_only,
                Route::List(listing) => {
                    let versions = [lag.before.get(key).and_then(Option::as_ref), self.store.get(key)];
                    versions.into_iter().flatten().any(|it| it.is_in(&listing.index))
                }
                _ => false,
            };
            if is_read {
                lag.reads_left = lag.reads_left.saturating_sub(u64::from(lag.ends_at.is_some()));
                shown.extend(lag.before.clone());
            }
        }
        let current = self.store.exchange(shown);
        let answer = read(self);
        (answer, self.store.exchange(current).into_keys().collect())
    }
}
