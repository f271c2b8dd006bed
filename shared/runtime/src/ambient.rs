//! The clock and the ids that no argument supplies.

use std::cell::RefCell;

use lazuli_api::Time;
use tokio::time::Instant;

struct Fixed {
    start: Time,
    started: Instant,
    next_id: u128,
}

thread_local! {
    static FIXED: RefCell<Option<Fixed>> = const { RefCell::new(None) };
}

pub fn now() -> Time {
    FIXED.with_borrow(|fixed| {
        fixed.as_ref().map_or_else(Time::now, |fixed| fixed.start + fixed.started.elapsed())
    })
}

/// A UUID.
pub fn unique_id() -> String {
    let counted = FIXED.with_borrow_mut(|fixed| {
        let fixed = fixed.as_mut()?;
        fixed.next_id += 1;
        Some(uuid::Uuid::from_u128(fixed.next_id))
    });
    counted.unwrap_or_else(uuid::Uuid::new_v4).to_string()
}

/// From here on this thread's time follows its runtime's clock, which may be paused, and its ids
/// count up. A single-threaded run can then be repeated exactly.
pub fn make_repeatable(start: Time) {
    FIXED.set(Some(Fixed { start, started: Instant::now(), next_id: 0 }));
}
