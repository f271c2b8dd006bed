//! The coordinator's decisions, as functions of stored state, events and the time.

pub(crate) mod admit;
pub(crate) mod announcement;
pub(crate) mod archive;
mod cached;
mod claims;
mod displacement;
mod embedding;
pub(crate) mod expiry;
mod fold;
pub(crate) mod guards;
pub(crate) mod history;
pub(crate) mod immutable;
pub(crate) mod import;
mod inputs;
mod planner;
pub(crate) mod preview;
mod quota;
pub(crate) mod ranges;
mod removal;
mod removal_order;
mod schedule;
mod scheduler;
#[cfg(test)]
mod tests;
mod tracked;
mod turns;
mod view;
pub(crate) mod wall;

pub(crate) use cached::CachedStack;
pub(crate) use claims::Claims;
pub(crate) use fold::conditions;
pub(crate) use planner::Planner;
pub(crate) use quota::Quota;
pub(crate) use schedule::{Schedule, schedule};
pub(crate) use tracked::{StackName, Tracked};
pub(crate) use turns::Turns;
pub(crate) use view::{Progress, View};
