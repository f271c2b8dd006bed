//! Checks every stack at the start of a lease.

use std::collections::BTreeSet;

use super::{Coordinator, dispatcher::range_of, settle::Folded, stack_state::Notes, unless_refused};
use crate::decide::{expiry, ranges, schedule};

impl Coordinator {
    /// Takes over from the previous lease holder, whose writes may still be on their way. After this, none of
    /// its late first writes or reconcile events can take effect.
    pub(super) async fn take_over(&mut self) -> anyhow::Result<()> {
        self.stacks.records.shut_out_predecessors().await?;
        let exposed = self.register_stacks();
        self.dispatcher.shut_out_predecessors(exposed).await?;
        self.outdate_events().await?;
        self.settle(self.stacks.unsettled.names()).await
    }

    /// Registers the loaded stacks. Most are just as the previous lease holder announced them, and need no
    /// fold. The others are left unsettled. Returns the subject ranges in which an item has yet to get its
    /// first reconcile event.
    fn register_stacks(&mut self) -> BTreeSet<String> {
        let mut exposed = BTreeSet::new();
        self.stacks.register_loaded(|entry, stack, claims| {
            let unsent = stack.ids().filter(|(_, id)| !entry.event_revisions.contains_key(&id.key()));
            exposed.extend(unsent.map(|(kind, id)| range_of(kind, id)));
            // The outcome of a removal depends on the claims of stacks that have not been registered yet.
            let has_open_ranges = stack.followed_spec().is_some() || ranges::unseen(stack).next().is_some();
            if !stack.is_plain() || stack.record().needs_search || has_open_ranges {
                return false;
            }
            let schedule = schedule(stack, claims, self.bus.max_message_size());
            entry.notes = Notes::of(stack, &schedule);
            let mut outcome = Folded::of(&schedule, stack, &entry.status.conditions, &self.down);
            let (grace, now) = (self.clock.grace, lazuli_runtime::now());
            expiry::note(&mut outcome.status, stack, claims, &entry.status.conditions, grace, now);
            let is_unchanged =
                schedule.with_held_again(stack).is_empty() && outcome.is_told_by(&entry.summary);
            if is_unchanged {
                entry.tally.count(&outcome.status);
                entry.status = outcome.status;
            }
            is_unchanged
        });
        exposed
    }

    /// Sends a reconcile event for each item that is due one or is on hold. Apart from first events, which
    /// the fences void, any late event of the previous lease holder is for such an item. NATS refuses it once
    /// the item has had a newer one.
    async fn outdate_events(&mut self) -> anyhow::Result<()> {
        self.stacks.grant_again();
        for name in self.stacks.unsettled.names() {
            self.check_new_ranges(&name).await?;
            let Some(stack) = self.stacks.get(&name).map(|entry| entry.tracked.read()) else { continue };
            let dispatch =
                schedule(&stack, self.stacks.claims(), self.bus.max_message_size()).with_held_again(&stack);
            let Some(entry) = self.stacks.get_mut(&name) else { continue };
            self.lease.check()?;
            let mut known = self.dispatcher.known();
            let sent = self.dispatcher.send(entry, dispatch, &mut known).await;
            self.dispatcher.advance_to(known);
            unless_refused(sent)?;
        }
        Ok(())
    }
}
