//! Shuts the previous lease holder out, and folds the stacks that it has left unsettled.

use std::collections::BTreeSet;

use super::{Coordinator, unless_refused};
use crate::decide::schedule;

impl Coordinator {
    /// Takes over from the previous lease holder, whose writes may still be on their way. After this, none of
    /// its late first writes or reconcile events can take effect. `exposed` has the subject ranges in which it may have
    /// sent first events.
    pub(super) async fn take_over(&mut self, exposed: BTreeSet<String>) -> anyhow::Result<()> {
        self.stacks.records.shut_out_predecessors().await?;
        self.dispatcher.shut_out_predecessors(exposed).await?;
        self.outdate_events().await?;
        self.settle(self.stacks.unsettled.names()).await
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
