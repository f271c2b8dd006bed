//! Voids the late first writes of an earlier lease holder.
//!
//! A write names the revision that it replaces, so the stream refuses one that has been overtaken. A first
//! write names none, and is stored whenever its subject is empty, as it is after a deletion. So each lease
//! holder stores a numbered fence before its first writes, which carry that number. A message that follows a
//! higher fence than its own is void.
//!
//! A fence `<range>.fence_<number>` guards the subjects `<range>.*.*`. It is stored among them, so every
//! reader sees the same order and comes to the same verdict.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, ensure};
use futures::future::try_join_all;

use crate::{
    Bus, BusError, Follower, Incoming, Inventory, Lease, Outgoing, Revision, Stream, format::version_only,
    inventory,
};

const HEADER: &str = "Lazuli-Fence";
/// What marks a subject as a fence. No name or key can clash with it, because none has an underscore.
pub(crate) const FENCE_INFIX: &str = ".fence_";

/// Judges a stream's messages, which it must be shown in their order.
#[derive(Debug, Default)]
pub struct FenceFilter {
    highest: HashMap<String, u64>,
    /// The stream's inventory, until the messages are past it.
    inventory: Option<Inventory>,
}

/// What a [`FenceFilter`] finds a message to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The message counts.
    Valid,
    /// The message follows a higher fence than its own, or an inventory shows that it was overwritten. It must be ignored.
    Void,
    /// The message is itself a fence, and holds no data.
    Fence,
}

/// The fences of one stream, as its writer tracks them during one lease.
#[derive(Debug)]
pub struct Fences {
    stream: Stream,
    filter: FenceFilter,
    read_through: u64,
    /// The subjects and sequences of the void messages that have yet to be purged.
    void: Vec<(String, u64)>,
    /// The subjects and sequences of the fences that were read. All but each range's highest will be purged.
    found: Vec<(String, u64)>,
    /// The number of this lease holder's fence in each range.
    own: BTreeMap<String, u64>,
    floor: u64,
}

fn as_fence(subject: &str) -> Option<(&str, u64)> {
    let (range, number) = subject.rsplit_once(FENCE_INFIX)?;
    Some((range, number.parse().ok()?))
}

fn range_of(subject: &str) -> &str {
    subject.rsplitn(3, '.').last().unwrap_or_default()
}

impl FenceFilter {
    /// A filter for a reader that starts at the beginning of the stream.
    pub async fn of(bus: &Bus, stream: Stream) -> Result<Self, BusError> {
        Ok(Self { highest: HashMap::new(), inventory: Inventory::read(bus, stream).await? })
    }

    /// Judges the stream's next message, and remembers it if it is a fence.
    pub fn judge(&mut self, message: &Incoming) -> Verdict {
        if let Some((range, number)) = as_fence(&message.subject) {
            self.highest.insert(range.to_owned(), number.max(self.highest(range)));
            return Verdict::Fence;
        }
        self.inventory.take_if(|inventory| inventory.sequence < message.sequence);
        if self.inventory.as_ref().is_some_and(|inventory| inventory.voids(message.sequence)) {
            tracing::warn!("passing over an overwritten message on {:?}", message.subject);
            return Verdict::Void;
        }
        match message.header(HEADER).and_then(|number| number.parse::<u64>().ok()) {
            Some(number) if number < self.highest(range_of(&message.subject)) => {
                tracing::warn!(
                    "passing over {:?}, which an earlier lease holder wrote too late",
                    message.subject
                );
                Verdict::Void
            }
            _ => Verdict::Valid,
        }
    }

    fn highest(&self, range: &str) -> u64 {
        self.highest.get(range).copied().unwrap_or(0)
    }
}

impl Fences {
    /// Starts tracking a stream.
    pub async fn of(bus: &Bus, stream: Stream) -> Result<Self, BusError> {
        Ok(Self::new(stream, FenceFilter::of(bus, stream).await?))
    }

    fn new(stream: Stream, filter: FenceFilter) -> Self {
        let (void, found, own) = Default::default();
        Self { stream, filter, read_through: 0, void, found, own, floor: 0 }
    }

    /// Numbers no fence below `roster`, the revision of the program's roster, so that the numbers go on rising for a reader
    /// that outlives a purge of the stream.
    pub fn above(self, roster: Revision) -> Self {
        Self { floor: roster.0, ..self }
    }

    /// Whether a stored message counts. A new lease holder starts by passing in every message, in order.
    pub fn admit(&mut self, message: &Incoming) -> bool {
        self.read_through = message.sequence;
        match self.filter.judge(message) {
            Verdict::Valid => return true,
            Verdict::Void => &mut self.void,
            Verdict::Fence => &mut self.found,
        }
        .push((message.subject.clone(), message.sequence));
        false
    }

    /// Voids the first writes to `ranges` that earlier lease holders may still have in flight.
    ///
    /// # Errors
    ///
    /// Fails if NATS does or the lease has ended. It also fails if another's write has arrived since the
    /// stream was read, in which case the stream must be read again.
    pub async fn shut(&mut self, bus: &Bus, lease: &Lease, ranges: BTreeSet<String>) -> anyhow::Result<()> {
        self.sweep(bus, lease).await?;
        let sequences = self.raise(bus, lease, ranges).await?;
        let unbroken_end = self.read_through + sequences.len() as u64;
        if sequences.into_iter().all(|sequence| sequence <= unbroken_end) {
            return Ok(());
        }
        let mut since = self.follow(bus);
        while let Some(message) = since.next_stored().await {
            self.check_late(&message)?;
        }
        Ok(())
    }

    /// Follows the stream from the last message that has been read.
    pub fn follow(&self, bus: &Bus) -> Follower {
        Follower::start(bus, self.stream, &self.stream.subjects(), self.read_through)
    }

    /// Checks a message that this lease holder has not written. It fails if the message counts, or is a fence
    /// that would void this holder's writes.
    pub fn check_late(&mut self, message: &Incoming) -> anyhow::Result<()> {
        self.read_through = message.sequence;
        let is_valid = self.filter.judge(message) == Verdict::Valid;
        let is_outranked = self.own.iter().any(|(range, own)| *own < self.filter.highest(range));
        ensure!(
            !is_valid && !is_outranked,
            "an earlier lease holder's write to {} has arrived late",
            message.subject
        );
        Ok(())
    }

    /// Stores this lease holder's fence in each of `ranges` that lacks it, and returns their sequences.
    pub async fn raise(
        &mut self,
        bus: &Bus,
        lease: &Lease,
        mut ranges: BTreeSet<String>,
    ) -> anyhow::Result<Vec<u64>> {
        ranges.retain(|range| !self.own.contains_key(range));
        let next = |range: &str| self.filter.highest(range).saturating_add(1).max(self.floor);
        let storing = ranges.iter().map(|range| {
            let fence = Outgoing::raw(format!("{range}{FENCE_INFIX}{}", next(range)), version_only());
            bus.store(fence.replacing(Revision::default()))
        });
        lease.check()?;
        let sequences = try_join_all(storing).await?;
        // The lease is checked again, because a successor may have used the same number and purged it since.
        lease.check()?;
        self.own.extend(ranges.iter().map(|range| (range.clone(), next(range))));
        Ok(sequences)
    }

    /// Makes `message` count only as the successor of `last`.
    ///
    /// # Errors
    ///
    /// Fails if the message is a first write, and this lease holder has no fence in its range.
    pub fn guard(&self, message: Outgoing, last: Revision) -> anyhow::Result<Outgoing> {
        if last != Revision::default() {
            return Ok(message.replacing(last));
        }
        let number = self.own.get(range_of(&message.subject));
        let number = number.with_context(|| format!("no fence stands before {}", message.subject))?;
        // No fence stops a second copy that arrives during this lease, so the stream must drop it by its id.
        Ok(message
            .replacing(last)
            .with_header(HEADER, &number.to_string())
            .with_id(&lazuli_runtime::unique_id()))
    }

    /// The subjects of the fences that have been read, and that a lease holder purges since higher ones follow them.
    pub fn lower(&self) -> impl Iterator<Item = &String> {
        self.found.iter().map(|(subject, _)| subject).filter(|subject| self.is_lower(subject))
    }

    /// Notes that somebody else has purged a fence.
    pub fn forget(&mut self, fence: &str) {
        self.found.retain(|(subject, _)| subject != fence);
    }

    fn is_lower(&self, fence: &str) -> bool {
        as_fence(fence).is_some_and(|(range, number)| {
            number != inventory::FENCE_NUMBER && number < self.filter.highest(range)
        })
    }

    /// Purges the void messages, and then the lower fences. The void messages go first, as each would count
    /// once the fence before it had gone.
    async fn sweep(&mut self, bus: &Bus, lease: &Lease) -> anyhow::Result<()> {
        let mut lower = std::mem::take(&mut self.found);
        lower.retain(|(subject, _)| self.is_lower(subject));
        for obsolete in [std::mem::take(&mut self.void), lower] {
            lease.check()?;
            // A wildcard would purge others too.
            let obsolete = obsolete.iter().filter(|(subject, _)| !subject.contains(['*', '>']));
            try_join_all(obsolete.map(|(subject, sequence)| bus.purge(self.stream, subject, *sequence)))
                .await?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, *};

    fn verdicts<const N: usize>(stream: [(&str, Option<&str>); N]) -> [Verdict; N] {
        let mut filter = FenceFilter::default();
        stream.map(|(subject, number)| {
            let message = Outgoing::raw(subject.into(), "");
            let Outgoing { subject, headers, payload } =
                number.into_iter().fold(message, |message, number| message.with_header(HEADER, number));
            filter.judge(&Incoming { subject, payload, headers: Some(headers), ..Incoming::default() })
        })
    }

    #[test]
    fn a_first_write_is_void_only_behind_a_higher_fence_of_its_range() {
        let stream = [
            ("s.a.fence_9", None),
            ("s.a.uid.1", Some("9")),
            ("s.a.fence_10", None),
            ("s.a.uid.2", Some("9")),
            ("s.a.uid.3", Some("10")),
            ("s.a.uid.1", None),
            ("s.b.uid.4", Some("9")),
        ];
        assert_eq!(verdicts(stream), [Fence, Valid, Fence, Void, Valid, Valid, Valid]);
    }

    #[test]
    fn a_fence_that_arrives_late_lowers_nothing() {
        let stream = [("s.fence_3", None), ("s.fence_2", None), ("s.team.shop", Some("2"))];
        assert_eq!(verdicts(stream), [Fence, Fence, Void]);
    }

    #[test]
    fn a_first_write_needs_a_fence_of_its_own_lease() {
        let write = |last| {
            Fences::new(Stream::Reconcile, FenceFilter::default())
                .guard(Outgoing::raw("s.uid.1".into(), ""), last)
        };
        assert_eq!(write(Revision(0)).unwrap_err().to_string(), "no fence stands before s.uid.1");
        assert_eq!(write(Revision(7)).unwrap().headers.get(HEADER), None);
    }
}
