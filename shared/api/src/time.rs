//! Wall-clock time as a plain value, so that deciding code can take it as an argument.

use std::{
    ops::Add,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use prost_types::Timestamp;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }

    /// In whole seconds, as Kubernetes writes its times.
    pub fn timestamp(self) -> Timestamp {
        Timestamp { seconds: self.0.div_euclid(1000), nanos: 0 }
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(0) + time.duration_since(UNIX_EPOCH).unwrap_or_default()
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)))
    }
}

/// The wait between looks at something of this age when ARM names none. Noticing its end then adds
/// about 5% at most.
pub fn poll_interval(age: Duration) -> Duration {
    (age / 20).clamp(Duration::from_secs(1), Duration::from_secs(15))
}
