//! Tests of the state machine, on a clock that the tests move.

mod doubt;
mod operations;
mod ownership;
mod properties;
mod refusals;

use lazuli_api::v1::Version;
use serde_json::json;

use super::{
    stale_reads::{DOUBT, READ_LAG},
    *,
};
use crate::{Compare, Field};

const NIC: &str = "Microsoft.Network/networkInterfaces/a";
const ZONE: &str = "Microsoft.Network/privateDnsZones/a.b";
const POOL: &str = "Microsoft.ContainerService/managedClusters/c/agentPools/p";
const RESYNC: Duration = Duration::from_mins(5);
const PERIODS: Periods = Periods { resync: RESYNC, list_lag: Duration::ZERO };
const FIELDS: &[Field] = &[Field::new("size", "properties/size", Compare::Exact)];

/// A machine with its reconcile event and its clock. The item declares one field, `size`.
struct Bench {
    machine: Machine,
    event: ReconcileEvent,
    size: u32,
    now: Time,
    parent: Option<Value>,
}

impl Bench {
    fn new(path: &str) -> Self {
        let DesiredItem { kind, inputs, .. } = DesiredItem::example(path, None).unwrap();
        let event = ReconcileEvent {
            version: Some(Version { generation: 1, serial: 1 }),
            inputs: Some(inputs),
            ..ReconcileEvent::default()
        };
        let now = Time(1_000_000);
        let machine = Machine::resume(kind, event.clone(), OperationRecord::default(), PERIODS, now).unwrap();
        Self { machine, event, size: 1, now, parent: Some(json!({})) }
    }

    fn ready(path: &str) -> Self {
        let mut bench = Self::new(path);
        bench.read(Some(bench.ours(1, "Succeeded")));
        assert!(bench.status().is_ready());
        bench
    }

    /// A bench whose item has a create that ARM has accepted.
    fn creating(path: &str) -> Self {
        let mut bench = Self::new(path);
        assert!(matches!(bench.read(None), Action::Write(Write::Put { .. })));
        bench.step(Outcome::Written(Ok(accepted(10))));
        bench
    }

    fn status(&self) -> &ItemStatus {
        self.machine.status()
    }

    fn shows(&self) -> (&str, &str) {
        (self.status().phase().name(), &self.status().reason)
    }

    fn edit(&mut self, change: impl FnOnce(&mut Inputs)) {
        change(self.event.inputs.as_mut().unwrap());
        self.event.version.as_mut().unwrap().serial += 1;
        self.machine.accept(self.event.clone(), self.now).unwrap();
    }

    fn resize(&mut self, size: u32) {
        self.size = size;
        self.edit(|_| {});
    }

    fn remove(&mut self, goal: Goal) {
        self.edit(|inputs| {
            inputs.set_goal(goal);
            inputs.release_cause = Some(Cause { reason: "Retained".into(), message: String::new() });
        });
    }

    fn reconcile_count(&mut self) {
        self.event.reconcile_count += 1;
        self.machine.accept(self.event.clone(), self.now).unwrap();
    }

    fn restart(&mut self, record: OperationRecord) {
        self.machine =
            Machine::resume(self.machine.item().kind, self.event.clone(), record, PERIODS, self.now).unwrap();
    }

    fn wait(&self) -> Duration {
        self.machine.due().unwrap().since(self.now)
    }

    fn wake(&mut self) -> Action {
        self.now = self.now + self.wait();
        self.machine.wake()
    }

    /// Steps the machine, and answers any `Action::Describe` at once.
    fn step(&mut self, outcome: Outcome) -> Action {
        match self.machine.step(outcome, self.now) {
            Action::Describe(_) => self.step(Outcome::Described(Description::default())),
            action => action,
        }
    }

    fn observed(&mut self, resource: Option<Value>, shown: bool) -> Action {
        let found = Found { resource, parent: self.parent.clone(), ..Found::default() };
        let body = json!({"properties": {"size": self.size}});
        let declaration = (!self.machine.is_removing())
            .then(|| Declaration::new(self.machine.item(), &found, body, FIELDS));
        self.step(Outcome::Observed(Ok(Box::new(Observation {
            found,
            declaration,
            shown,
            ..Observation::default()
        }))))
    }

    /// Starts the next pass, which must be a read, and answers it.
    fn read(&mut self, resource: Option<Value>) -> Action {
        assert!(matches!(self.wake(), Action::Observe { shown: None }));
        self.observed(resource, false)
    }

    /// Starts the next pass, which must be a poll, and answers it.
    fn poll(&mut self, result: Result<Response, ArmError>) -> Action {
        assert!(matches!(self.wake(), Action::Poll(_)));
        self.step(Outcome::Polled(result))
    }

    fn foreign(&self, size: u32, state: &str) -> Value {
        let properties = json!({"size": size, "provisioningState": state});
        json!({"id": self.machine.item().id.as_str(), "etag": format!("{size}{state}"), "properties": properties})
    }

    fn ours(&self, size: u32, state: &str) -> Value {
        let (item, mut resource) = (self.machine.item(), self.foreign(size, state));
        let tags = item.kind.tag_map().unwrap().path.iter().fold(&mut resource, |value, key| &mut value[key]);
        *tags = json!({"lazuli_owner": item.owner().mark(&item.id)});
        resource
    }
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn accepted(retry_after: u64) -> Response {
    let retry_after = Some(seconds(retry_after)).filter(|wait| !wait.is_zero());
    Response { status: 202, async_operation: Some("/op".into()), retry_after, ..Response::default() }
}

fn answer(status: u16, body: Value) -> Response {
    Response { status, body: Some(body), request_id: "req".into(), ..Response::default() }
}

fn poll_reply(word: &str) -> Response {
    answer(200, json!({"status": word, "error": {"code": "Boom", "message": "it broke"}}))
}

fn refusal(status: u16, code: &str) -> ArmError {
    ArmError::refusal(&answer(status, json!({"error": {"code": code, "message": "no"}})))
}

fn silence() -> ArmError {
    ArmError::NoAnswer("timed out".into())
}

fn is_write(action: &Action) -> bool {
    matches!(action, Action::Write(_))
}
