//! The first look at every stack in a term.

use std::collections::BTreeSet;

use lazuli_bus::Bucket;

use super::{
    Coordinator,
    dispatch::{range_of, send},
    settle::Outcome,
};
use crate::decide::plan;

impl Coordinator {
    /// The last term's writes may still be on their way. From here on no first write or event counts.
    pub(super) async fn take_over(&mut self) -> anyhow::Result<()> {
        self.records.fences.shut(&self.bus, &self.term, [Bucket::Stacks.range()].into()).await?;
        let exposed = self.survey();
        self.event_fences.shut(&self.bus, &self.term, exposed).await?;
        self.outdate_events().await
    }

    /// Registers each stack's claims. Most stacks are just as the last term has announced them, and
    /// need no fold: the others are left unsettled. Gives the ranges where an item is yet to have its
    /// first reconcile event.
    fn survey(&mut self) -> BTreeSet<String> {
        let mut exposed = BTreeSet::new();
        self.unsettled.clear();
        for (name, entry) in &mut self.stacks {
            let stack = entry.tracked.read();
            self.items += stack.size();
            let unsent = stack.ids().filter(|(_, id)| !entry.assigned_at.contains_key(&id.key()));
            exposed.extend(unsent.map(|(kind, id)| range_of(kind, id)));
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
        exposed
    }

    /// Each of the last term's other reconcile events is for an item that the stored state would send
    /// or holds back, and is refused once that item has had a newer one.
    async fn outdate_events(&mut self) -> anyhow::Result<()> {
        for name in self.unsettled.keys() {
            let Some(entry) = self.stacks.get_mut(name) else { continue };
            let stack = entry.tracked.read();
            self.claims.grant(&stack);
            let dispatch = plan(&stack, &self.claims).with_held_again(&stack);
            self.term.check()?;
            let sent = send(&self.bus, &self.event_fences, entry, dispatch).await?;
            self.known.reconcile = self.known.reconcile.max(sent);
        }
        Ok(())
    }
}
