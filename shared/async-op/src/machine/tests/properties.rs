//! Random edits, faults and crashes against a model of one resource. A failure names its seed.

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 300;
const TROUBLED_PASSES: usize = 60;

/// One resource, and the operation that is running on it.
#[derive(Default)]
struct Azure {
    resource: Option<Value>,
    /// The running operation: when it ends, the resource that it leaves, and whether it fails.
    running: Option<(Time, Option<Value>, bool)>,
    last_failed: bool,
    quiet_until: Time,
    etags: u32,
    writes: u32,
}

impl Azure {
    fn advance(&mut self, now: Time) {
        let Some((_, result, fails)) = self.running.take_if(|(end, ..)| *end <= now) else { return };
        self.last_failed = fails;
        if result.is_some() || !fails {
            self.resource = result;
        }
        self.set_state(if fails { "Failed" } else { "Succeeded" });
    }

    fn set_state(&mut self, state: &str) {
        self.etags += 1;
        if let Some(resource) = &mut self.resource {
            resource["properties"]["provisioningState"] = state.into();
            resource["etag"] = self.etags.to_string().into();
        }
    }

    fn start(&mut self, result: Option<Value>, end: Time, fails: bool, is_hidden: bool) {
        self.writes += 1;
        // A reply shows the wanted state long before it is true.
        if result.is_some() && !(is_hidden && self.resource.is_none()) {
            self.resource.clone_from(&result);
        }
        self.set_state("Updating");
        self.running = Some((end, result, fails));
    }
}

struct Run {
    seed: u64,
    rng: Rng,
    bench: Bench,
    azure: Azure,
    stored: OperationRecord,
    is_troubled: bool,
}

impl Run {
    fn new(seed: u64) -> Self {
        let bench = Bench::new(if seed.is_multiple_of(2) { NIC } else { ZONE });
        let (rng, azure, stored) = (Rng::with_seed(seed), Azure::default(), OperationRecord::default());
        Self { seed, rng, bench, azure, stored, is_troubled: true }
    }

    fn happens(&mut self, percent: u8) -> bool {
        self.is_troubled && self.rng.u8(..100) < percent
    }

    /// Whether the process dies here. Only the stored record survives.
    fn crashes(&mut self) -> bool {
        let crashes = self.happens(6);
        if crashes {
            self.bench.restart(self.stored.clone());
        }
        crashes
    }

    fn fault(&mut self) -> Option<ArmError> {
        let error = match self.rng.u8(..4) {
            _ if !self.happens(15) => return None,
            0 => refusal(429, "Throttled"),
            1 => refusal(404, "Unheard"),
            2 => refusal(503, "ServiceUnavailable"),
            _ => silence(),
        };
        self.azure.quiet_until = self.bench.now + error.retry_after().unwrap_or_default();
        Some(error)
    }

    fn write(&mut self, write: Write) -> Result<Response, ArmError> {
        if let Some(error) = self.fault() {
            return Err(error);
        }
        assert!(self.azure.running.is_none(), "seed {}: a write during an operation", self.seed);
        let result = match write {
            Write::Put { mut body, .. } => {
                body["id"] = self.bench.machine.item().id.as_str().into();
                Some(body)
            }
            Write::Delete { .. } => None,
            other => panic!("a NIC takes no {other:?}"),
        };
        let (end, fails) = (self.bench.now + seconds(self.rng.u64(..25)), self.happens(20));
        self.azure.start(
            result,
            end,
            fails,
            self.bench.machine.item().kind.creation == lazuli_api::Creation::Hidden,
        );
        if self.happens(15) { Err(silence()) } else { Ok(accepted(self.rng.u64(..5))) }
    }

    fn pass(&mut self) {
        let mut action = self.bench.wake();
        self.azure.advance(self.bench.now);
        assert!(self.bench.now >= self.azure.quiet_until, "seed {}: a call before Retry-After", self.seed);
        loop {
            action = match action {
                Action::Rest | Action::Describe(_) => break,
                Action::Inspect(resource) => {
                    self.bench.step(Outcome::Inspected(Ok(Inspection::Holds(Vec::new())), resource))
                }
                Action::Observe { .. } => match self.fault() {
                    Some(error) => self.bench.step(Outcome::Observed(Err(error.into()))),
                    None => self.bench.observed(self.azure.resource.clone(), false),
                },
                Action::Poll(_) => {
                    let ended = if self.azure.last_failed { "Failed" } else { "Succeeded" };
                    let word = if self.azure.running.is_some() { "InProgress" } else { ended };
                    let result = self.fault().map_or(Ok(poll_reply(word)), Err);
                    self.bench.step(Outcome::Polled(result))
                }
                Action::Write(write) => {
                    self.stored = self.bench.machine.record();
                    if self.crashes() {
                        return;
                    }
                    let result = self.write(write);
                    if result.is_ok() && self.crashes() {
                        return;
                    }
                    self.bench.step(Outcome::Written(result))
                }
            };
        }
        self.stored = self.bench.machine.record();
        self.check_status();
    }

    fn check_status(&self) {
        let (status, seed) = (self.bench.status(), self.seed);
        assert_eq!(status.version, self.bench.event.version, "seed {seed}");
        if status.is_ready() {
            let properties = &self.azure.resource.as_ref().unwrap_or(&Value::Null)["properties"];
            assert_eq!(properties["size"], self.bench.size, "seed {seed}: a false Ready");
            assert_eq!(properties["provisioningState"], "Succeeded", "seed {seed}: a false Ready");
        }
        if status.is_finished() {
            assert!(self.azure.resource.is_none() && self.azure.running.is_none(), "seed {seed}: a leak");
        }
    }

    fn disturb(&mut self) {
        let stale = self.bench.event.clone();
        match self.rng.u8(..12) {
            _ if self.bench.status().is_finished() => self.bench.edit(|inputs| inputs.set_goal(Goal::Apply)),
            0 => self.bench.resize(self.rng.u32(..3)),
            1 => self.bench.remove(Goal::Delete),
            2 => self.bench.edit(|inputs| inputs.set_goal(Goal::Apply)),
            3 => self.bench.reconcile_count(),
            _ => {}
        }
        // Events may be repeated or reordered, so the machine sometimes gets a stale one.
        if self.happens(30) {
            self.bench.machine.accept(stale, self.bench.now).unwrap();
        }
        self.crashes();
    }
}

#[test]
fn whatever_happens_status_is_true_and_the_item_converges_and_stays() {
    let (mut removed, mut kept) = (0, 0);
    for seed in 0..SEEDS {
        let mut run = Run::new(seed);
        for _ in 0..TROUBLED_PASSES {
            run.disturb();
            if run.bench.machine.due().is_some() {
                run.pass();
            }
        }
        run.is_troubled = false;
        let is_done = |run: &Run| run.bench.status().is_ready() || run.bench.status().is_finished();
        for passes in 0.. {
            if is_done(&run) {
                break;
            }
            assert!(passes < 200, "seed {seed}: stuck at {:?}", run.bench.status());
            run.pass();
        }
        if run.bench.status().is_finished() {
            removed += 1;
            continue;
        }
        kept += 1;
        let writes = run.azure.writes;
        (0..5).for_each(|_| run.pass());
        assert!(run.azure.writes == writes && run.bench.status().is_ready(), "seed {seed}: it did not stay");
    }
    assert!(removed > 20 && kept > 20, "the seeds must reach both ends: {removed}, {kept}");
}
