//! Azure as a value. [`Cloud::handle`] takes a request and the time and gives a reply; it does no
//! I/O and reads no clock. Operations end when a later request finds that their time has come.

mod access;
mod actions;
mod arm_error;
mod catalogue;
mod clock;
mod control;
mod dialects;
mod discovery;
mod expiring;
mod faults;
mod gateway;
mod id;
mod json;
mod knowledge;
mod lag;
mod lifecycle;
mod locks;
mod log;
mod message;
mod namespaces;
mod operations;
mod policy;
mod polling;
mod providers;
mod random;
mod reads;
mod referee;
mod regions;
mod route;
mod saved;
mod scoped_lists;
mod singletons;
mod soft_delete;
mod store;
mod tags;
#[cfg(test)]
mod tests;
mod throttle;
mod tokens;
mod upgrade;
mod variation;
mod writes;

use std::time::Duration;

pub use arm_error::ArmError;
pub use clock::{Millis, TimeScale};
pub use message::{Body, Reply, Request, Response};
pub use saved::Saved;

pub struct Settings {
    pub scale: TimeScale,
    /// A fixed time that replaces the recorded duration and `Retry-After` of every operation.
    pub operation_time: Option<Duration>,
    /// With this seed, durations vary as the recorded ones do. Without it, each is the median.
    pub vary: Option<u64>,
    pub throttle: bool,
    /// The seed of every made-up id, which lets a run be repeated.
    pub seed: u64,
    /// The key that signs tokens. Simulators with the same key accept each other's tokens.
    pub token_key: u64,
}

pub struct Cloud {
    scale: TimeScale,
    operation_time: Option<Duration>,
    vary: Option<u64>,
    /// The time of the event being handled.
    now: Millis,
    rng: fastrand::Rng,
    store: store::Store,
    operations: operations::Operations,
    namespaces: namespaces::Namespaces,
    access: access::Access,
    signer: polling::Signer,
    tokens: tokens::Tokens,
    throttle: throttle::Throttle,
    faults: faults::Faults,
    lags: lag::Lags,
    policies: policy::Policies,
    upgrades: Vec<upgrade::Upgrade>,
    knowledge: knowledge::Knowledge,
    referee: referee::Referee,
    log: log::Log,
}

impl Cloud {
    pub fn new(settings: &Settings) -> Self {
        let mut rng = fastrand::Rng::with_seed(settings.seed);
        Self {
            scale: settings.scale,
            operation_time: settings.operation_time,
            vary: settings.vary,
            now: 0,
            signer: polling::Signer::new(&mut rng),
            rng,
            store: store::Store::default(),
            operations: operations::Operations::default(),
            namespaces: namespaces::Namespaces::default(),
            access: access::Access::default(),
            tokens: tokens::Tokens::new(settings.token_key),
            throttle: throttle::Throttle::new(settings.scale, settings.throttle),
            faults: faults::Faults::default(),
            lags: lag::Lags::default(),
            policies: policy::Policies::default(),
            upgrades: Vec::new(),
            knowledge: knowledge::Knowledge::default(),
            referee: referee::Referee::default(),
            log: log::Log::default(),
        }
    }

    pub fn handle(&mut self, request: &Request, now: Millis) -> Reply {
        while let Some((due_at, _)) = self.operations.next_due(now) {
            self.advance_to(due_at);
            self.follow_up();
        }
        self.advance_to(now);
        self.follow_up();
        let reply = match request.path.strip_prefix("/_sim/") {
            Some(path) => Reply::Send(self.control(request, path).unwrap_or_else(Response::from)),
            None => self.serve(request),
        };
        self.follow_up();
        reply
    }

    /// Continues the upgrades and starts the lags that a change, or the passing of time, has set off.
    fn follow_up(&mut self) {
        self.continue_upgrades();
        self.start_lags();
    }
}
