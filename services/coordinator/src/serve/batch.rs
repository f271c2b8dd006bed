//! Gathers a large stack's status events into few folds.
//!
//! A fold takes time in proportion to the stack's size. With one for every few events, the total would grow with the
//! square of that size.

use std::time::Duration;

use lazuli_api::v1::ItemStatus;
use tokio::time::Instant;

use crate::decide::{Progress, Schedule};

/// A stack of up to this many items is folded at once.
const SMALL_STACK: u32 = 128;
/// The pause after a fold, for each item beyond those. The largest stack's is about a second.
const PAUSE_PER_ITEM: Duration = Duration::from_micros(500);

#[derive(Default)]
pub(super) struct Batch {
    /// When the pause after the last fold ends.
    until: Option<Instant>,
    /// How many items were at work then, and have not come to rest since.
    working: usize,
}

fn is_at_rest(status: &ItemStatus) -> bool {
    status.is_ready() || status.is_finished() || status.stalled
}

impl Batch {
    pub fn after(schedule: &Schedule, reconcile_count: u32) -> Self {
        let is_working = |progress| match progress {
            Progress::Blocked(_) => false,
            Progress::Unanswered => true,
            Progress::Answered(status) => {
                !status.is_finished() && (!is_at_rest(status) || status.reconcile_count < reconcile_count)
            }
        };
        let size = u32::try_from(schedule.views.len()).unwrap_or(u32::MAX);
        Self {
            until: (size > SMALL_STACK).then(|| Instant::now() + PAUSE_PER_ITEM * (size - SMALL_STACK)),
            working: schedule.views.iter().filter(|view| is_working(view.progress)).count(),
        }
    }

    /// Counts a status event, and returns the time until which its fold can wait. The last that was awaited ends the pause.
    pub fn take(&mut self, status: &ItemStatus) -> Option<Instant> {
        if is_at_rest(status) && self.working > 0 {
            self.working -= 1;
            self.until.take_if(|_| self.working == 0);
        }
        self.until.filter(|until| *until > Instant::now())
    }
}
