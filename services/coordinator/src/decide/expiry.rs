//! Decides when a stack with a `ttl` is deleted, and says so beforehand.

use std::time::Duration;

use lazuli_api::{
    Time, condition,
    v1::{Condition, Stack, StackRecord, StackStatus},
};

use super::{Claims, Tracked, guards};

/// After a restart, a jump of the clock or a pause, a publisher gets this long to renew a stack, or its whole `ttl`
/// if that is shorter.
const MAX_GRACE: Duration = Duration::from_hours(1);
/// An expiry is announced a quarter of the `ttl` before, but no earlier than this.
const MAX_NOTICE: Duration = Duration::from_hours(24);

/// A store or an export that is older than this may lack renewals, so each `ttl` in it starts again.
pub(crate) const MAX_STORE_AGE: Duration = Duration::from_mins(3);

/// The times from which stacks get a period of grace.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Grace {
    /// Since when the coordinator has been serving, by a clock that has not jumped.
    pub steady_since: Time,
    /// When the store was last found older than [`MAX_STORE_AGE`].
    pub outage_ended_at: Time,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Expiry {
    stored: Time,
    pub ttl: Duration,
}

/// The value of `expires_at` after an apply.
pub(crate) fn deadline(stack: &Stack, now: Time) -> i64 {
    stack.ttl().map_or(0, |ttl| (now + ttl).0)
}

pub(crate) fn grant_grace(record: &mut StackRecord, now: Time) {
    if let Some(expiry) = record.stack.as_ref().and_then(|stack| Expiry::of(stack, record)) {
        record.expires_at = expiry.time(Grace { steady_since: now, ..Grace::default() }).0;
    }
}

impl Expiry {
    pub fn of(stack: &Stack, record: &StackRecord) -> Option<Self> {
        let ttl = stack.ttl().filter(|_| record.expires_at != 0 && !stack.is_deleting())?;
        Some(Self { stored: Time(record.expires_at), ttl })
    }

    /// When the stack goes.
    pub fn time(self, grace: Grace) -> Time {
        self.stored.max(grace.steady_since + self.ttl.min(MAX_GRACE)).max(grace.outage_ended_at + self.ttl)
    }

    pub fn is_near(self, grace: Grace, now: Time) -> bool {
        now + (self.ttl / 4).min(MAX_NOTICE) >= self.time(grace)
    }
}

/// The reason and the cause for which a stack stays though its time has come.
pub(crate) fn obstacle(stack: &Tracked, claims: &Claims) -> Option<(&'static str, String)> {
    if !stack.may_write() {
        return Some(("Paused", "it is paused or behind Azure, and waits to be resumed".into()));
    }
    let users = guards::check_unused(stack, claims).err()?.problems;
    Some((
        "InUse",
        format!("it waits for {} to stop using it", users.first().map_or("other stacks", |it| &it.field)),
    ))
}

/// Adds the time of the stack's expiry, and its condition, to a status. `announced` has the last conditions.
pub(crate) fn note(
    status: &mut StackStatus,
    stack: &Tracked,
    claims: &Claims,
    announced: &[Condition],
    grace: Grace,
    now: Time,
) {
    let (is_true, reason, message) = match Expiry::of(stack.stack(), stack.record()) {
        None if stack.record().has_expired => (true, condition::EXPIRED, "its ttl has ended".into()),
        None => return,
        Some(expiry) => {
            let time = expiry.time(grace);
            status.expiry_time = Some(time.timestamp());
            match (now >= time).then(|| obstacle(stack, claims)).flatten() {
                Some((reason, cause)) => (true, reason, format!("its ttl has ended, but {cause}")),
                None if expiry.is_near(grace, now) => (
                    true,
                    "ExpiresSoon",
                    format!("it is deleted at {}, unless it is applied again", time.timestamp()),
                ),
                None => (false, "NotDue", String::new()),
            }
        }
    };
    let value = if is_true { "True" } else { "False" };
    let unchanged = announced.iter().find(|old| old.r#type == condition::EXPIRING && old.status == value);
    status.conditions.push(Condition {
        r#type: condition::EXPIRING.into(),
        status: value.into(),
        reason: reason.into(),
        severity: is_true.then(|| "Info".into()),
        message,
        observed_generation: stack.stack().generation(),
        last_transition_time: unchanged.and_then(|old| old.last_transition_time).or(Some(now.timestamp())),
    });
    status.conditions.sort_by_key(|it| (it.r#type != condition::READY, it.r#type.clone()));
}
