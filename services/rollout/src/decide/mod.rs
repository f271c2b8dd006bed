//! A roll-out's decisions, as functions of its stored state, of what the coordinator says, and of the time.

mod advance;
pub(crate) mod judge;
mod members;
pub(crate) mod prepare;
mod steer;
mod view;

pub(crate) use lazuli_api::rollout::{Phase, State};
use lazuli_api::{rollout::stacks, v1};

pub(crate) use self::members::{CHUNK, Members};

#[derive(Clone, Debug, Default)]
pub(crate) struct Rollout {
    /// All but its members.
    pub head: v1::Rollout,
    pub members: Members,
}

impl Rollout {
    pub fn phase(&self) -> Phase {
        self.head.phase()
    }

    fn set_phase(&mut self, phase: Phase, message: String) {
        (self.head.phase, self.head.message) = (phase.to_string(), message);
    }

    pub fn has_ended(&self) -> bool {
        self.phase().has_ended()
    }

    /// The first stage that is not done.
    fn stage(&self) -> Option<usize> {
        self.head.stages.iter().position(|stage| !stage.is_done)
    }

    fn policy(&self, stage: usize) -> v1::Stage {
        self.head.stages.get(stage).and_then(|stage| stage.policy.clone()).unwrap_or_default()
    }
}
