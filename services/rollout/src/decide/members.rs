//! The stacks of a roll-out, indexed by stage and state.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lazuli_api::{Time, rollout::State, shorten, v1::RolloutMember};

/// How many members are stored in one record.
pub(crate) const CHUNK: usize = 64;
const MAX_MESSAGE_BYTES: usize = 600;

#[derive(Clone, Debug, Default)]
pub(crate) struct Members {
    all: Vec<RolloutMember>,
    index: BTreeMap<(usize, State), BTreeSet<usize>>,
    by_uid: HashMap<String, usize>,
    /// For each stage, how many stacks have been Ready after a change.
    proven: HashMap<usize, usize>,
    /// The chunks that have changed since they were stored.
    pub unstored: BTreeSet<usize>,
}

impl Members {
    pub fn of(all: Vec<RolloutMember>) -> Self {
        let by_uid = all.iter().enumerate().map(|(index, member)| (member.uid.clone(), index)).collect();
        let mut members = Self { all, by_uid, ..Self::default() };
        (0..members.all.len()).for_each(|index| members.list(index, true));
        members
    }

    fn list(&mut self, index: usize, is_listed: bool) {
        let member = &self.all[index];
        let (stage, state) = (member.stage as usize, State::of(member));
        let listed = self.index.entry((stage, state)).or_default();
        let proof = usize::from(matches!(state, State::Soaking | State::Passed) && !member.is_unchanged);
        let proven = self.proven.entry(stage).or_default();
        if is_listed {
            listed.insert(index);
            *proven += proof;
        } else {
            listed.remove(&index);
            *proven -= proof;
        }
    }

    pub fn all(&self) -> &[RolloutMember] {
        &self.all
    }

    pub fn with_uid(&self, uid: &str) -> Option<usize> {
        self.by_uid.get(uid).copied()
    }

    pub fn in_stage(&self, stage: usize, state: State) -> impl Iterator<Item = usize> + '_ {
        self.index.get(&(stage, state)).into_iter().flatten().copied()
    }

    pub fn in_state(&self, state: State) -> impl Iterator<Item = usize> + '_ {
        self.index.iter().filter(move |((_, it), _)| *it == state).flat_map(|(_, members)| members).copied()
    }

    pub fn count(&self, stage: usize, states: &[State]) -> usize {
        states.iter().filter_map(|state| self.index.get(&(stage, *state))).map(BTreeSet::len).sum()
    }

    pub fn total(&self, states: &[State]) -> usize {
        self.index
            .iter()
            .filter(|((_, state), _)| states.contains(state))
            .map(|(_, members)| members.len())
            .sum()
    }

    /// How many stacks of a stage, or of all, have been Ready after a change.
    pub fn proven(&self, stage: Option<usize>) -> usize {
        self.proven
            .iter()
            .filter(|(it, _)| stage.is_none_or(|stage| stage == **it))
            .map(|(_, count)| count)
            .sum()
    }

    /// Gives a member a state, and returns it for further changes, which must leave `stage` and `is_unchanged` alone.
    pub fn set(&mut self, index: usize, state: State, message: String, now: Time) -> &mut RolloutMember {
        self.list(index, false);
        (self.all[index].state, self.all[index].time) = (state.to_string(), Some(now.exact_timestamp()));
        self.say(index, message);
        self.list(index, true);
        self.unstored.insert(index / CHUNK);
        &mut self.all[index]
    }

    /// Notes what a member waits for, which is not worth a write.
    pub fn say(&mut self, index: usize, message: String) {
        self.all[index].message = shorten(message, MAX_MESSAGE_BYTES);
    }
}
