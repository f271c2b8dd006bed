//! The phases of a roll-out, and the states of its stacks. A variant's name is the text that is stored and shown.

use crate::v1::{Rollout, RolloutMember, RolloutStage};

/// How far a roll-out has come.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum Phase {
    /// It moves stacks, or waits for a soak or an approval.
    Running,
    /// A person has paused it.
    Paused,
    /// It has stopped by itself, and waits for a person.
    Halted,
    /// It has ended, and every stack has passed.
    Complete,
    /// It has ended, and left stacks behind.
    Incomplete,
}

/// How far one stack of a roll-out has come.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
pub enum State {
    /// Its turn is still to come.
    Pending,
    /// Its turn has come. This is stored before the stack is moved.
    Due,
    /// It has the revision, and is not Ready yet.
    Moved,
    /// It has been Ready, and is looked at again when its stage's soak ends.
    Soaking,
    /// It was still Ready after the soak.
    Passed,
    /// Its move was refused, or it did not become and stay Ready.
    Failed,
    /// It was paused, stopped or stalled at its turn, and has not been moved.
    SetAside,
    /// It has been deleted, or has left the template.
    Gone,
}

impl Phase {
    /// Whether the roll-out is over.
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::Incomplete)
    }
}

impl State {
    /// The states that a stage waits for its stacks to leave.
    pub const OPEN: [Self; 4] = [Self::Pending, Self::Due, Self::Moved, Self::Soaking];

    /// A member's state. One that a newer Lazuli has stored counts as failed.
    pub fn of(member: &RolloutMember) -> Self {
        member.state.parse().unwrap_or(Self::Failed)
    }
}

impl Rollout {
    /// Its phase. One that a newer Lazuli has stored counts as halted.
    pub fn phase(&self) -> Phase {
        self.phase.parse().unwrap_or(Phase::Halted)
    }
}

impl RolloutStage {
    /// How many of its stacks are in this state.
    pub fn count(&self, state: State) -> u32 {
        self.counts.get(<&str>::from(state)).copied().unwrap_or(0)
    }
}

/// A number of stacks in words, such as "1 stack".
pub fn stacks(count: impl std::fmt::Display) -> String {
    match count.to_string() {
        one if one == "1" => "1 stack".into(),
        count => format!("{count} stacks"),
    }
}
