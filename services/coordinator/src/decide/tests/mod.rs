//! Tests of the coordinator's decisions, in which the tests play the services.

mod admission;
mod conditions;
mod ordering;
mod packing;

use lazuli_api::{
    ItemKey, Time, check, read_manifests,
    v1::{Agreement, ArmFailure, Condition, Error, Goal, ItemStatus, Pace, Phase, ReconcileEvent},
};

use super::{
    admit::{Apply, Asked},
    *,
};

const MAX_MESSAGE: usize = 1 << 20;
const NOW: Asked = Asked::Now(Time(1000));

const SHOP: &str = include_str!("../../../../../examples/shop.yaml");
const GROUP: &str = "resourceGroups/shop-rg";
const VNET: &str = "virtualNetworks/main";
const SUBNET: &str = "virtualNetworks/main/subnets/nodes";
const NIC: &str = "networkInterfaces/bastion";
const ZONE: &str = "privateDnsZones/shop.internal";
const LINK: &str = "privateDnsZones/shop.internal/links/main";
const DB: &str = "privateDnsZones/shop.internal/records/db";
const RECORD: &str = "privateDnsZones/shop.internal/records/bastion";
const CLUSTER: &str = "managedClusters/shop";
const SYSTEM: &str = "managedClusters/shop/agentPools/system";
const WORK: &str = "managedClusters/shop/agentPools/work";

#[derive(Default)]
struct World {
    stack: Tracked,
    claims: Claims,
    /// Every item status so far, as the status stream would deliver it.
    statuses: Vec<(ItemKey, ItemStatus, u64)>,
}

fn edited(from: &str, to: &str) -> String {
    assert!(SHOP.contains(from), "{from}");
    SHOP.replace(from, to)
}

fn without(line_part: &str) -> String {
    assert!(SHOP.contains(line_part), "{line_part}");
    SHOP.lines().filter(|line| !line.contains(line_part)).collect::<Vec<_>>().join("\n")
}

fn request(text: &str, allow_destroy: &[&str]) -> Apply {
    let mut stack = read_manifests(text.as_bytes()).unwrap().remove(0);
    let graph = check(&mut stack).unwrap();
    Apply {
        allow_destroy: allow_destroy.iter().map(ToString::to_string).collect(),
        ..Apply::of(stack, graph)
    }
}

impl World {
    fn new(text: &str) -> Self {
        let mut world = Self::default();
        world.store(admit::create(request(text, &[]), "prod", "uid".into(), NOW).unwrap());
        world
    }

    fn ready(text: &str) -> Self {
        let mut world = Self::new(text);
        world.run();
        world
    }

    /// Creates a ready stack named `blog`, and moves this world's claims to it.
    fn neighbour(&mut self, text: &str) -> Self {
        let mut blog = Self { claims: std::mem::take(&mut self.claims), ..Self::default() };
        let manifest = text.replace("name: shop\n  namespace", "name: blog\n  namespace");
        blog.store(admit::create(request(&manifest, &[]), "prod", "other".into(), NOW).unwrap());
        blog.run();
        blog
    }

    fn store(&mut self, record: lazuli_api::v1::StackRecord) {
        self.stack.set_record(record);
        self.claims.update(&self.stack.name(), Some(&self.stack));
        self.claims.grant(&self.stack);
    }

    fn apply(&mut self, text: &str, allow_destroy: &[&str]) -> Result<bool, Error> {
        Ok(admit::update(&self.stack, request(text, allow_destroy), NOW)?
            .map(|record| self.store(record))
            .is_some())
    }

    fn delete(&mut self) {
        self.store(admit::delete(&self.stack, Default::default(), NOW).unwrap().unwrap());
    }

    /// Sends the scheduled reconcile events, and returns the paths that now await a status.
    fn dispatch(&mut self) -> Vec<String> {
        self.claims.update(&self.stack.name(), Some(&self.stack));
        let dispatch = schedule(&self.stack, &self.claims, MAX_MESSAGE).dispatch;
        self.stack.dispatched.extend(dispatch.into_iter().map(|(key, _, event)| (key, event)));
        let views = schedule(&self.stack, &self.claims, MAX_MESSAGE).views;
        views
            .iter()
            .filter(|view| matches!(view.progress, Progress::Unanswered))
            .map(|v| v.path.into())
            .collect()
    }

    fn event(&self, path: &str) -> (ItemKey, &ReconcileEvent) {
        self.stack.dispatched.iter().find(|(_, event)| event.path == path).map(|(key, a)| (*key, a)).unwrap()
    }

    fn goal(&self, path: &str) -> Goal {
        self.event(path).1.inputs.as_ref().unwrap().goal()
    }

    fn report(&mut self, path: &str, phase: Phase, reason: &str) {
        let (key, event) = self.event(path);
        let is_failed = phase == Phase::Failed;
        let status = ItemStatus {
            version: event.version,
            phase: phase.into(),
            reason: reason.into(),
            message: if is_failed { "Boom: no".into() } else { String::new() },
            outputs: [("privateIpAddress".into(), "10.20.0.10".into())].into(),
            owned: !matches!(phase, Phase::Failed | Phase::Unmanaged | Phase::Gone | Phase::Left),
            stalled: is_failed,
            agreement: if reason.is_empty() { Agreement::Same } else { Agreement::Different }.into(),
            last_operation: Some(lazuli_api::v1::OperationOutcome {
                verb: 0,
                failure: is_failed.then(|| ArmFailure { code: "Boom".into(), ..ArmFailure::default() }),
            }),
            ..ItemStatus::default()
        };
        let sequence = self.statuses.len() as u64 + 1;
        self.statuses.push((key, status.clone(), sequence));
        self.stack.absorb(key, status, sequence);
    }

    fn succeed(&mut self, path: &str) {
        match self.goal(path) {
            Goal::Apply => self.report(path, Phase::Ready, ""),
            Goal::Delete => self.report(path, Phase::Gone, ""),
            Goal::Release | Goal::Forget => self.report(path, Phase::Left, "Retained"),
        }
    }

    /// Lets everything succeed, and returns the paths of each round.
    fn run(&mut self) -> Vec<Vec<String>> {
        self.run_but(&[])
    }

    fn run_but(&mut self, stuck: &[&str]) -> Vec<Vec<String>> {
        let round = || {
            let mut paths = self.dispatch();
            paths.retain(|path| !stuck.contains(&path.as_str()));
            paths.iter().for_each(|path| self.succeed(path));
            Some(paths).filter(|paths| !paths.is_empty())
        };
        std::iter::from_fn(round).collect()
    }

    fn conditions(&self, previous: &[Condition], now: Time) -> Vec<Condition> {
        conditions(
            self.stack.stack(),
            &schedule(&self.stack, &self.claims, MAX_MESSAGE).views,
            &[],
            previous,
            now,
        )
    }

    /// Returns the named condition as `status/reason`.
    fn condition(&self, name: &str) -> String {
        let found = self.conditions(&[], Time(0)).into_iter().find(|condition| condition.r#type == name);
        found.map_or("absent".into(), |condition| format!("{}/{}", condition.status, condition.reason))
    }
}
