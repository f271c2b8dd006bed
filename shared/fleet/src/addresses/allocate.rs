//! Gives the networks and subnets of a spec the ranges that they ask for.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;
use lazuli_api::{
    Addressed, ArmId, ErrorCode, Family, ItemKey, kinds,
    v1::{Problem, RemovedItem, StackSpec, Subnet, VirtualNetwork},
};

use super::{
    AddressPool, Addresses,
    networks::id_of,
    search::{Search, overlapping, parse},
};

/// The search for each range walks past those that the stack has just been given.
const MAX_ASKING_NETWORKS: usize = 64;

type Refusal = (ErrorCode, String);
type Taken = BTreeMap<IpNet, ()>;

/// Where a stack's new networks get their ranges.
#[derive(Clone, Copy)]
pub struct Supply<'a> {
    /// The pools, and what is taken in them.
    pub addresses: &'a Addresses,
    /// The stack's namespace.
    pub namespace: &'a str,
}

/// The ranges that a stack's networks and subnets have had until now.
#[derive(Debug, Default)]
pub struct Earlier {
    by_item: HashMap<ItemKey, Held>,
    /// The subnets of each network.
    subnets: HashMap<ItemKey, Vec<ItemKey>>,
}

#[derive(Debug)]
struct Held {
    ranges: Vec<String>,
    pool: Option<String>,
    requests: Vec<(Family, u8)>,
    may_exist: bool,
}

fn subnet_id(network: &ArmId, subnet: &Subnet) -> ArmId {
    network.child(kinds::SUBNET.collection(), &subnet.name)
}

fn pool_of(network: &VirtualNetwork) -> Option<String> {
    network.address_from.as_ref().map(|source| source.pool.clone())
}

impl Earlier {
    /// Reads a stored spec and its removals. `may_exist` says whether Azure may have an item of the spec.
    pub fn of(spec: &StackSpec, removed: &[RemovedItem], may_exist: impl Fn(ItemKey) -> bool) -> Self {
        let mut earlier = Self::default();
        for item in removed.iter().filter(|item| !item.ranges.is_empty()) {
            let held =
                Held { ranges: item.ranges.clone(), pool: None, requests: Vec::new(), may_exist: true };
            item.id.parse().into_iter().zip([held]).for_each(|(id, held)| earlier.add(&id, held));
        }
        for network in &spec.virtual_networks {
            let id = id_of(spec, network);
            let held = |id: &ArmId, ranges: &[String], pool, requests| Held {
                ranges: ranges.to_vec(),
                pool,
                requests,
                may_exist: may_exist(id.key()),
            };
            earlier.add(&id, held(&id, network.ranges(), pool_of(network), network.requests()));
            for subnet in &network.subnets {
                let id = subnet_id(&id, subnet);
                earlier.add(&id, held(&id, subnet.ranges(), None, subnet.requests()));
            }
        }
        earlier
    }

    fn add(&mut self, id: &ArmId, held: Held) {
        if let Some(parent) = id.parent().filter(|parent| !parent.is_group()) {
            self.subnets.entry(parent.key()).or_default().push(id.key());
        }
        self.by_item.insert(id.key(), held);
    }

    /// Forgets the ranges of a network and of its subnets, so that they get new ones.
    pub fn forget(&mut self, network: ItemKey) {
        for key in self.subnets.remove(&network).into_iter().flatten().chain([network]) {
            self.by_item.remove(&key);
        }
    }

    /// Gives an item the ranges that it has had, and returns the requests that are still open.
    fn restore(
        &self,
        key: ItemKey,
        item: &mut impl Addressed,
        pool: Option<String>,
    ) -> Result<Vec<(Family, u8)>, Refusal> {
        let mut open = Vec::new();
        for request @ (family, length) in item.requests() {
            if item.ranges().iter().any(|range| family.has(range)) {
                return Err((
                    ErrorCode::Invalid,
                    format!("state the {family} range or ask for one, and not both"),
                ));
            }
            let ranges = |held: &Held| {
                held.ranges.iter().filter(|range| family.has(range)).cloned().collect::<Vec<_>>()
            };
            let Some(held) = self.by_item.get(&key).filter(|held| !ranges(held).is_empty()) else {
                open.push(request);
                continue;
            };
            let is_same = match held.requests.iter().find(|(earlier, _)| *earlier == family) {
                Some(earlier) => *earlier == request && held.pool == pool,
                None => parse(&ranges(held)).any(|range| range.prefix_len() == length),
            };
            if is_same {
                item.set_family(family, ranges(held));
            } else if held.may_exist {
                let message = format!(
                    "it has the range {}, which never moves; to change it, state its ranges",
                    ranges(held).join(", ")
                );
                return Err((ErrorCode::Immutable, message));
            } else {
                open.push(request);
            }
        }
        Ok(open)
    }
}

pub(crate) fn allocate(
    spec: &mut StackSpec,
    earlier: &Earlier,
    supply: Supply,
) -> Result<(), (ErrorCode, Problem)> {
    let ids: Vec<ArmId> = spec.virtual_networks.iter().map(|network| id_of(spec, network)).collect();
    let at = |field: String| move |(code, message): Refusal| (code, Problem::new(field, message));
    let field = |index: usize, field: &str| format!("spec.virtualNetworks[{index}].{field}");
    let mut asking = spec.virtual_networks.iter().enumerate().filter(|(_, it)| it.address_from.is_some());
    if let Some((index, _)) = asking.nth(MAX_ASKING_NETWORKS) {
        let message = format!("a stack may have {MAX_ASKING_NETWORKS} networks with addressFrom");
        return Err(at(field(index, "addressFrom"))((ErrorCode::TooLarge, message)));
    }
    let mut open = Vec::new();
    for (index, (network, id)) in spec.virtual_networks.iter_mut().zip(&ids).enumerate() {
        // A network that keeps the range which it has stated so far must have a right to the pool too.
        if network.address_from.is_some()
            && earlier.by_item.get(&id.key()).is_none_or(|held| held.pool != pool_of(network))
        {
            supply.pool(network).map_err(at(field(index, "addressFrom")))?;
        }
        open.push(
            earlier.restore(id.key(), network, pool_of(network)).map_err(at(field(index, "addressFrom")))?,
        );
    }
    let mut own: Taken =
        spec.virtual_networks.iter().flat_map(|it| parse(it.ranges())).map(|range| (range, ())).collect();
    for (index, ((network, id), requests)) in spec.virtual_networks.iter_mut().zip(&ids).zip(open).enumerate()
    {
        for request in requests {
            let range =
                supply.take(network, id.key(), request, &own).map_err(at(field(index, "addressFrom")))?;
            own.insert(range, ());
            network.set_family(request.0, [range.to_string()]);
        }
        allocate_subnets(network, id, earlier).map_err(|(subnet, refusal)| {
            at(field(index, &format!("subnets[{subnet}].prefixLength")))(refusal)
        })?;
    }
    Ok(())
}

impl Supply<'_> {
    fn take(
        self,
        network: &VirtualNetwork,
        key: ItemKey,
        request: (Family, u8),
        own: &Taken,
    ) -> Result<IpNet, Refusal> {
        self.addresses
            .choose(self.pool(network)?, key, request, own)
            .map_err(|message| (ErrorCode::Conflict, message))
    }

    fn pool(&self, network: &VirtualNetwork) -> Result<&AddressPool, Refusal> {
        let name = pool_of(network).unwrap_or_default();
        let pool = self
            .addresses
            .pools()
            .get(&name)
            .ok_or((ErrorCode::NotFound, format!("there is no address pool {name:?}")))?;
        if !pool.is_open_to(self.namespace) {
            return Err((
                ErrorCode::Forbidden,
                format!("the address pool {name} is not open to the namespace {}", self.namespace),
            ));
        }
        Ok(pool)
    }
}

/// A refusal comes with the subnet's index.
fn allocate_subnets(
    network: &mut VirtualNetwork,
    id: &ArmId,
    earlier: &Earlier,
) -> Result<(), (usize, Refusal)> {
    let (space, mut open): (Vec<IpNet>, _) = (parse(network.ranges()).collect(), Vec::new());
    for (index, subnet) in network.subnets.iter_mut().enumerate() {
        let key = subnet_id(id, subnet).key();
        let mut requests = earlier.restore(key, subnet, None).map_err(|refusal| (index, refusal))?;
        if earlier.by_item.get(&key).is_some_and(|held| !held.may_exist) && !lies_in(subnet, &space) {
            requests = subnet.requests();
        }
        open.extend(requests.into_iter().map(|request| (index, request)));
    }
    // A subnet that is being removed stays until the new ones are ready, so its range is not free yet.
    let existing =
        earlier.subnets.get(&id.key()).into_iter().flatten().filter_map(|key| earlier.by_item.get(key));
    let held = existing.filter(|held| held.may_exist).flat_map(|held| parse(&held.ranges));
    let mut taken: Taken =
        network.subnets.iter().flat_map(|it| parse(it.ranges())).chain(held).map(|it| (it, ())).collect();
    let mut starts = HashMap::new();
    for (index, request @ (family, length)) in open {
        let Some(range) = first_free(&space, request, &taken, &mut starts) else {
            let space: Vec<String> =
                space.iter().filter(|it| Family::of(it) == family).map(IpNet::to_string).collect();
            let message = format!(
                "{} has no free /{length} beside the {} ranges of other subnets",
                space.join(", "),
                taken.len()
            );
            return Err((index, (ErrorCode::Invalid, message)));
        };
        taken.insert(range, ());
        network.subnets[index].set_family(family, [range.to_string()]);
    }
    Ok(())
}

fn lies_in(subnet: &Subnet, space: &[IpNet]) -> bool {
    parse(subnet.ranges()).all(|range| space.iter().any(|prefix| prefix.contains(&range)))
}

/// `starts` remembers where each search has got to, so that many subnets take linear time.
fn first_free(
    space: &[IpNet],
    (family, length): (Family, u8),
    taken: &Taken,
    starts: &mut HashMap<Search, IpNet>,
) -> Option<IpNet> {
    space.iter().filter(|prefix| Family::of(prefix) == family).find_map(|within| {
        let search = Search { within: *within, length, is_descending: false };
        let found = search.run(starts.get(&search).copied(), |range| {
            overlapping(taken, range).next().map(|(held, ())| *held)
        })?;
        starts.insert(search, found);
        Some(found)
    })
}

/// Returns the stored spec with the ranges that Azure shows, if those differ from the allocated ones. `outputs` gives
/// those of an item. A subnet that Azure lacks makes way for those that it has.
pub fn follow_azure<'a>(
    spec: &StackSpec,
    outputs: impl Fn(ItemKey) -> Option<&'a BTreeMap<String, String>>,
) -> Option<StackSpec> {
    let shown = |id: &ArmId| -> Vec<&str> {
        let lists =
            ["addressPrefix", "addressPrefixes"].into_iter().filter_map(|name| outputs(id.key())?.get(name));
        let mut ranges: Vec<&str> =
            lists.flat_map(|list| list.split(',')).filter(|it| !it.is_empty()).collect();
        ranges.dedup();
        ranges
    };
    let mut networks = spec.virtual_networks.clone();
    for network in &mut networks {
        let id = id_of(spec, network);
        network.follow(&shown(&id));
        let (space, mut taken, mut unseen): (Vec<IpNet>, _, _) =
            (parse(network.ranges()).collect(), Taken::new(), Vec::new());
        for subnet in &mut network.subnets {
            let shown = shown(&subnet_id(&id, subnet));
            subnet.follow(&shown);
            if shown.is_empty() && !subnet.requests().is_empty() {
                unseen.push(subnet);
            } else {
                taken.extend(parse(subnet.ranges()).map(|range| (range, ())));
            }
        }
        unseen.retain(|subnet| {
            let stays = lies_in(subnet, &space)
                && parse(subnet.ranges()).all(|it| overlapping(&taken, it).next().is_none());
            taken.extend(parse(subnet.ranges()).filter(|_| stays).map(|range| (range, ())));
            !stays
        });
        let mut starts = HashMap::new();
        for subnet in unseen {
            for request in subnet.requests() {
                if let Some(range) = first_free(&space, request, &taken, &mut starts) {
                    taken.insert(range, ());
                    subnet.set_family(request.0, [range.to_string()]);
                }
            }
        }
    }
    (networks != spec.virtual_networks).then(|| StackSpec { virtual_networks: networks, ..spec.clone() })
}
