//! Which ranges are taken, across all stacks. It is derived from their records, and from those of retired ranges.

mod report;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use ipnet::IpNet;
use lazuli_api::{
    ArmId, ErrorCode, Family, ItemKey, Kind, Time, kinds,
    v1::{Error, Problem, RetiredRange},
};
use parking_lot::Mutex;

use super::{
    AddressPool, Networks,
    networks::Network,
    search::{Search, overlap, overlapping, parse, resized},
};

/// How many freed ranges are remembered, so that they are given again last.
const MAX_FREED: usize = 4096;
const MAX_LISTED: usize = 100;
/// For how long a list may still show a network that has been deleted.
const MAX_LIST_LAG: Duration = Duration::from_mins(5);

type Ranges = BTreeMap<IpNet, BTreeSet<Holder>>;

/// The address pools, and the ranges of every network.
#[derive(Debug, Default)]
pub struct Addresses {
    pools: BTreeMap<String, AddressPool>,
    stacks: HashMap<Arc<str>, Networks>,
    ranges: Ranges,
    /// The ranges of the networks that are peered with each network.
    around: HashMap<ItemKey, Ranges>,
    retired: HashMap<ItemKey, RetiredRange>,
    freed: BTreeSet<(Time, ItemKey)>,
    /// Where each search for a range that nobody has had can start, since all before that is blocked.
    starts: Mutex<HashMap<(String, Search), IpNet>>,
}

/// Every tenant may state the same range, so holders are ordered such that one network's can be looked up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Holder {
    hold: Hold,
    network: ItemKey,
    /// The stack, as `namespace/name`.
    stack: Arc<str>,
    /// The pool that the network asks for its ranges.
    pool: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Hold {
    Allocated,
    /// The network has left its stack, and may still be in Azure.
    Kept,
    Stated,
    Freed,
}

impl Hold {
    const ALL: [Self; 4] = [Self::Allocated, Self::Kept, Self::Stated, Self::Freed];
}

fn namespace_of(stack: &str) -> &str {
    stack.split('/').next().unwrap_or_default()
}

/// Names a stack to those who may know of it.
fn name_for(stack: &str, namespace: &str) -> String {
    if namespace_of(stack) == namespace {
        format!("the stack {stack}")
    } else {
        "a stack of another namespace".into()
    }
}

fn set_holder(ranges: &mut Ranges, range: IpNet, holder: Holder, is_held: bool) {
    let holders = ranges.entry(range).or_default();
    if is_held {
        holders.insert(holder);
    } else if holders.remove(&holder) && holders.is_empty() {
        ranges.remove(&range);
    }
}

impl Addresses {
    /// The pools, by name.
    pub fn pools(&self) -> &BTreeMap<String, AddressPool> {
        &self.pools
    }

    /// Whether a namespace may take ranges from any pool.
    pub fn is_open_to(&self, namespace: &str) -> bool {
        self.pools.values().any(|pool| pool.is_open_to(namespace))
    }

    /// Whether there is any pool.
    pub fn has_supply(&self) -> bool {
        !self.pools.is_empty()
    }

    /// A copy of the pools, in which nothing is taken.
    pub fn with_nothing_taken(&self) -> Self {
        Self { pools: self.pools.clone(), ..Self::default() }
    }

    /// Adds, replaces or removes a pool.
    pub fn set_pool(&mut self, name: &str, pool: Option<AddressPool>) {
        self.pools.remove(name);
        self.pools.extend(pool.map(|pool| (name.to_owned(), pool)));
        self.starts.get_mut().clear();
    }

    /// Notes what a stack, which is given as `namespace/name`, now holds.
    pub fn set_stack(&mut self, stack: &str, networks: Networks) {
        if self.stacks.get(stack).map_or(networks.0.is_empty(), |old| *old == networks) {
            return;
        }
        if let Some((stack, old)) = self.stacks.remove_entry(stack) {
            old.0.iter().for_each(|network| self.mark(&stack, network, false));
            self.starts.get_mut().clear();
        }
        let stack: Arc<str> = stack.into();
        networks.0.iter().for_each(|network| self.mark(&stack, network, true));
        self.stacks.extend((!networks.0.is_empty()).then_some((stack, networks)));
    }

    /// Whether the pool may not give a held range. A namespace that the pool is closed to must not be able to fill it,
    /// and a vnet that existed before it asked for a range may have any.
    fn takes(&self, holder: &Holder, range: &IpNet, pool: &AddressPool) -> bool {
        let (is_open, source) = (
            pool.is_open_to(namespace_of(&holder.stack)),
            holder.pool.as_ref().and_then(|name| self.pools.get(name)),
        );
        match holder.hold {
            Hold::Allocated => {
                is_open || source.is_some_and(|source| source.name == pool.name || source.contains(range))
            }
            Hold::Kept => true,
            Hold::Stated => is_open && pool.contains(range),
            Hold::Freed => false,
        }
    }

    fn mark(&mut self, stack: &Arc<str>, network: &Network, is_held: bool) {
        for (range, is_allocated) in &network.ranges {
            let hold = if *is_allocated { Hold::Allocated } else { Hold::Stated };
            let holder =
                Holder { hold, stack: stack.clone(), network: network.key, pool: network.pool.clone() };
            for peer in &network.peers {
                let around = self.around.entry(*peer).or_default();
                set_holder(around, *range, holder.clone(), is_held);
                if around.is_empty() {
                    self.around.remove(peer);
                }
            }
            set_holder(&mut self.ranges, *range, holder, is_held);
        }
    }

    /// The record to store when a resource with these ranges leaves a stack, if it is a network in some pool.
    pub fn retirement(
        &self,
        stack: &str,
        id: &ArmId,
        ranges: &[String],
        is_gone: bool,
        now: Time,
    ) -> Option<RetiredRange> {
        let is_taken = |range: &IpNet| {
            Hold::ALL.into_iter().flat_map(|hold| self.holders(id.key(), range, hold)).any(|holder| {
                self.pools.values().any(|pool| pool.contains(range) && self.takes(holder, range, pool))
            })
        };
        let mut ranges: Vec<String> = parse(ranges).filter(is_taken).map(|range| range.to_string()).collect();
        // A stack may name a network that it never gets to own, and must not free what is kept for that network.
        let kept = self.retired.get(&id.key()).filter(|kept| !kept.is_free);
        if kept.is_some_and(|kept| namespace_of(&kept.stack) != namespace_of(stack)) {
            return None;
        }
        if let Some(kept) = kept.filter(|_| !is_gone) {
            ranges.retain(|range| !kept.ranges.contains(range));
            ranges = kept.ranges.iter().cloned().chain(ranges).take(MAX_LISTED).collect();
        }
        (Kind::of(id) == Some(kinds::VIRTUAL_NETWORK) && !ranges.is_empty()).then(|| RetiredRange {
            network: id.to_string(),
            stack: stack.into(),
            ranges,
            is_free: is_gone,
            time: Some(now.exact_timestamp()),
        })
    }

    /// The record to store for a network that Azure shows with one of our marks, if its ranges could otherwise be given
    /// to another. That is so only when the store has been lost, or is an old copy.
    pub fn sighting(&self, mut seen: RetiredRange, now: Time) -> Option<RetiredRange> {
        let network = seen.network.parse::<ArmId>().ok()?.key();
        let is_in_a_pool = |range: &IpNet| {
            self.pools.values().any(|pool| pool.contains(range) && pool.is_open_to(namespace_of(&seen.stack)))
        };
        let is_known = |range: &IpNet| {
            let mut holders = Hold::ALL.into_iter().flat_map(|hold| self.holders(network, range, hold));
            holders.any(|holder| match holder.hold {
                Hold::Allocated | Hold::Stated => !self.is_contested(network, *range),
                Hold::Kept => true,
                Hold::Freed => self
                    .retired
                    .get(&network)
                    .and_then(|it| it.time)
                    .is_some_and(|at| now < Time::from(at) + MAX_LIST_LAG),
            })
        };
        let ranges: Vec<IpNet> = parse(&seen.ranges).filter(is_in_a_pool).take(MAX_LISTED).collect();
        if ranges.iter().all(is_known) {
            return None;
        }
        (seen.ranges, seen.time) =
            (ranges.iter().map(IpNet::to_string).collect(), Some(now.exact_timestamp()));
        Some(seen)
    }

    /// Whether a pool holds any part of this range for another network.
    fn is_contested(&self, network: ItemKey, range: IpNet) -> bool {
        let mut pools = self.pools.values().filter(|pool| pool.contains(&range));
        pools.any(|pool| {
            overlapping(&self.ranges, range).any(|(held, holders)| {
                let mut given = holders.iter().take_while(|it| it.hold <= Hold::Kept);
                given.any(|holder| holder.network != network && self.takes(holder, held, pool))
            })
        })
    }

    /// Whether this network has the range in this way.
    fn holds(&self, network: ItemKey, range: &IpNet, hold: Hold) -> bool {
        self.holders(network, range, hold).next().is_some()
    }

    /// The stacks in which this network has the range in this way.
    fn holders(&self, network: ItemKey, range: &IpNet, hold: Hold) -> impl Iterator<Item = &Holder> {
        let first = Holder { hold, network, stack: Arc::default(), pool: None };
        let from_first = self.ranges.get(range).map(|holders| holders.range(first..));
        from_first.into_iter().flatten().take_while(move |it| it.hold == hold && it.network == network)
    }

    /// Whether ranges are kept for a network, which may be in Azure though no stack has it.
    pub fn keeps(&self, network: ItemKey) -> bool {
        self.retired.get(&network).is_some_and(|it| !it.is_free)
    }

    /// Whether any of these ranges lies in a pool from which the namespace may take.
    pub fn supplies(&self, namespace: &str, ranges: &[String]) -> bool {
        parse(ranges)
            .any(|range| self.pools.values().any(|pool| pool.contains(&range) && pool.is_open_to(namespace)))
    }

    /// Whether a network that Azure has not shown must get another range than one of these, since another network has it.
    pub fn must_yield(&self, network: ItemKey, ranges: &[String]) -> bool {
        parse(ranges).any(|it| {
            self.holds(network, &it, Hold::Allocated)
                && !self.holds(network, &it, Hold::Kept)
                && self.is_contested(network, it)
        })
    }

    /// One of these stated ranges that is kept for another network, and not for this one too.
    pub fn kept_for_another(&self, network: ItemKey, ranges: &[String]) -> Option<IpNet> {
        let is_for_another = |range: &IpNet| {
            overlapping(&self.ranges, *range)
                .flat_map(|(_, holders)| holders.iter().take_while(|it| it.hold <= Hold::Kept))
                .any(|it| it.hold == Hold::Kept && it.network != network)
        };
        parse(ranges)
            .filter(|it| self.holds(network, it, Hold::Stated) && !self.holds(network, it, Hold::Kept))
            .find(is_for_another)
    }

    /// Adds, replaces or removes the retired ranges of a network.
    pub fn set_retired(&mut self, network: ItemKey, retired: Option<RetiredRange>) {
        let old = self.retired.remove(&network);
        for (retired, is_held) in old.iter().map(|it| (it, false)).chain(retired.iter().map(|it| (it, true)))
        {
            let hold = if retired.is_free { Hold::Freed } else { Hold::Kept };
            for range in parse(&retired.ranges) {
                set_holder(
                    &mut self.ranges,
                    range,
                    Holder { hold, stack: retired.stack.as_str().into(), network, pool: None },
                    is_held,
                );
            }
            let place = (retired.time.unwrap_or_default().into(), network);
            if is_held && retired.is_free {
                self.freed.insert(place);
            } else {
                self.freed.remove(&place);
            }
        }
        self.retired.extend(retired.map(|retired| (network, retired)));
        self.starts.get_mut().clear();
    }

    /// The retired ranges of every network.
    pub fn retired(&self) -> &HashMap<ItemKey, RetiredRange> {
        &self.retired
    }

    /// A network whose freed ranges are too old to remember.
    pub fn surplus_freed(&self) -> Option<ItemKey> {
        self.freed.first().filter(|_| self.freed.len() > MAX_FREED).map(|(_, network)| *network)
    }

    fn blocker(
        &self,
        pool: &AddressPool,
        range: IpNet,
        counts: impl Fn(&IpNet, &Holder) -> bool,
    ) -> Option<IpNet> {
        let held = || {
            overlapping(&self.ranges, range).find(|(held, holders)| holders.iter().any(|it| counts(held, it)))
        };
        pool.exclude
            .iter()
            .find(|excluded| overlap(excluded, &range))
            .or_else(|| held().map(|(held, _)| held))
            .copied()
    }

    /// Chooses a range for a network, and reserves nothing. `own` has those that its stack has just been given.
    pub(super) fn choose(
        &self,
        pool: &AddressPool,
        network: ItemKey,
        (family, length): (Family, u8),
        own: &BTreeMap<IpNet, ()>,
    ) -> Result<IpNet, String> {
        let of_own = |range| overlapping(own, range).next().map(|(held, ())| *held);
        // What is kept or stated for this very network is no obstacle.
        let is_taken =
            |held: &IpNet, holder: &Holder| holder.network != network && self.takes(holder, held, pool);
        let taken = |range| of_own(range).or_else(|| self.blocker(pool, range, is_taken));
        let search = |within| Search { within, length, is_descending: pool.is_descending };
        let prefixes = || pool.prefixes.iter().copied().filter(|prefix| Family::of(prefix) == family);
        let fits = |range: &IpNet| Family::of(range) == family && pool.contains(range);

        let kept =
            self.retired.get(&network).filter(|it| !it.is_free).into_iter().flat_map(|it| parse(&it.ranges));
        let mut kept =
            kept.filter(|range| fits(range) && range.prefix_len() == length && of_own(*range).is_none());
        let untouched = |prefix| {
            let (key, mut starts) = ((pool.name.clone(), search(prefix)), self.starts.lock());
            let touched = |range| {
                self.blocker(pool, range, |held, holder| {
                    pool.contains(held) || self.takes(holder, held, pool)
                })
            };
            let first = search(prefix).run(starts.get(&key).copied(), touched)?;
            starts.insert(key, first);
            search(prefix).run(Some(first), |range| of_own(range).or_else(|| touched(range)))
        };
        let freed = self.freed.iter().filter_map(|(_, network)| self.retired.get(network));
        let mut around_freed = (freed.flat_map(|it| parse(&it.ranges)))
            .filter_map(|range| resized(range, length.min(range.prefix_len())).filter(fits));
        (kept.next())
            .or_else(|| prefixes().find_map(untouched))
            .or_else(|| around_freed.find_map(|within| search(within).run(None, taken)))
            .or_else(|| prefixes().find_map(|prefix| search(prefix).run(None, taken)))
            .ok_or_else(|| self.why_full(pool, family, length))
    }

    /// Refuses the ranges of a stack that newly overlap one which a pool has given, or one which is peered with the same
    /// network. `counts` says whether another namespace's stack has a right to its peering with that network.
    pub fn check(
        &self,
        stack: &str,
        networks: &Networks,
        counts: impl Fn(&str, ItemKey) -> bool,
    ) -> Result<(), Error> {
        let (namespace, mut problems, mut own) =
            (namespace_of(stack), Vec::new(), HashMap::<ItemKey, BTreeMap<IpNet, ItemKey>>::new());
        let earlier: HashMap<ItemKey, &Network> =
            self.stacks.get(stack).iter().flat_map(|it| &it.0).map(|it| (it.key, it)).collect();
        for network in &networks.0 {
            let Some(index) = network.index else { continue };
            let is_others = |holder: &&Holder| holder.network != network.key && *holder.stack != *stack;
            let mut report =
                |message| problems.push(Problem::new(format!("spec.virtualNetworks[{index}]"), message));
            for (range, is_allocated) in &network.ranges {
                let before =
                    earlier.get(&network.key).filter(|it| it.ranges.iter().any(|(old, _)| old == range));
                let pool =
                    self.pools.values().find(|pool| pool.contains(range) && pool.is_open_to(namespace));
                let is_new = before.is_none() && !self.holds(network.key, range, Hold::Kept);
                if let Some(pool) = pool.filter(|_| is_new && !is_allocated && !network.is_existing) {
                    let given = overlapping(&self.ranges, *range).find_map(|(held, holders)| {
                        let mut given =
                            holders.iter().take_while(|it| it.hold <= Hold::Kept).filter(is_others);
                        Some((held, given.find(|it| self.takes(it, held, pool))?))
                    });
                    if let Some((held, holder)) = given {
                        report(format!(
                            "{range} overlaps {held}, which an address pool holds for {}",
                            name_for(&holder.stack, namespace)
                        ));
                    }
                }
                for peer in &network.peers {
                    let mine = own.entry(*peer).or_default();
                    let sibling = overlapping(mine, *range)
                        .find(|(_, key)| **key != network.key)
                        .map(|(held, _)| (*held, stack));
                    mine.insert(*range, network.key);
                    if before.is_some_and(|it| it.peers.contains(peer)) {
                        continue;
                    }
                    let has_a_right =
                        |it: &&Holder| namespace_of(&it.stack) == namespace || counts(&it.stack, *peer);
                    let mut around =
                        self.around.get(peer).into_iter().flat_map(|ranges| overlapping(ranges, *range));
                    let other = around.find_map(|(held, holders)| {
                        Some((*held, &*holders.iter().filter(is_others).find(has_a_right)?.stack))
                    });
                    if let Some((held, other)) = sibling.or(other) {
                        let other = name_for(other, namespace);
                        report(format!(
                            "{range} overlaps {held} of {other}, and Azure cannot peer both with the same network"
                        ));
                    }
                }
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(Error::listing(ErrorCode::Conflict, problems)) }
    }
}
