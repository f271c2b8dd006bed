//! The first look at every stack in a term.

use super::{
    Coordinator,
    settle::{Outcome, send},
};
use crate::decide::plan;

impl Coordinator {
    /// Registers each stack's claims. Most stacks are just as the last term has announced them, and
    /// need no fold: the others are left unsettled.
    pub(super) fn survey(&mut self) {
        self.unsettled.clear();
        for (name, entry) in &mut self.stacks {
            let stack = entry.tracked.read();
            self.items += stack.size();
            let affected = self.claims.update(name, Some(&stack));
            self.unsettled.extend(affected.into_iter().map(|name| (name, None)));
            // A removal's plan depends on the claims of stacks that are yet to come.
            let unchanged = stack.is_plain().then(|| {
                self.claims.grant(&stack);
                let plan = plan(&stack, &self.claims);
                let outcome = Outcome::of(&plan, &stack, &entry.status.conditions, &self.down);
                (plan.with_held_again(&stack).is_empty() && outcome.is_told_by(&entry.summary))
                    .then_some(outcome.status)
            });
            match unchanged.flatten() {
                Some(status) => {
                    entry.tally.count(&status);
                    entry.status = status;
                }
                None => drop(self.unsettled.insert(name.clone(), None)),
            }
        }
    }

    /// The last term's reconcile events may still be on their way. Each is for an item that the stored
    /// state would send or holds back, and is refused once that item has had a newer one.
    pub(super) async fn fence(&mut self) -> anyhow::Result<()> {
        for name in self.unsettled.keys() {
            let Some(entry) = self.stacks.get_mut(name) else { continue };
            let stack = entry.tracked.read();
            self.claims.grant(&stack);
            let dispatch = plan(&stack, &self.claims).with_held_again(&stack);
            self.term.check()?;
            self.known.reconcile = self.known.reconcile.max(send(&self.bus, entry, dispatch).await?);
        }
        Ok(())
    }
}
