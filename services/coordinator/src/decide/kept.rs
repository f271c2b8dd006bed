//! A stack in memory. Most are at rest, and are kept encoded and compressed.

use std::borrow::Cow;

use lazuli_api::{
    ItemKey,
    v1::{Assignment, StackRecord, Standing},
};
use prost::Message;

use super::Tracked;

/// Below this, added bytes are not worth compressing all again.
const MIN_TAIL: usize = 2048;

#[derive(Debug)]
pub(crate) enum Kept {
    Open(Box<Tracked>),
    Packed(Squeezed),
}

/// An encoded [`Packed`]. A stack's items share most of their text, so it compresses well.
#[derive(Debug)]
pub(crate) struct Squeezed {
    compressed: Box<[u8]>,
    /// What has been added since.
    tail: Vec<u8>,
}

/// Never stored. Two encodings in a row decode as one, so more can be added without unpacking.
#[derive(Message)]
struct Packed {
    #[prost(message, optional, tag = "1")]
    record: Option<StackRecord>,
    #[prost(message, repeated, tag = "2")]
    events: Vec<Event>,
}

#[derive(Message)]
struct Event {
    #[prost(fixed64, tag = "1")]
    key: u64,
    #[prost(message, optional, boxed, tag = "2")]
    assignment: Option<Box<Assignment>>,
    #[prost(message, optional, boxed, tag = "3")]
    standing: Option<Box<Standing>>,
    #[prost(uint64, tag = "4")]
    sequence: u64,
}

impl Event {
    fn assigned(key: ItemKey, assignment: Assignment) -> Self {
        Self { key: key.0, assignment: Some(assignment.into()), ..Self::default() }
    }

    fn reported(key: ItemKey, standing: Standing, sequence: u64) -> Self {
        Self { key: key.0, standing: Some(standing.into()), sequence, ..Self::default() }
    }

    /// Says whether it is news.
    fn add_to(self, stack: &mut Tracked) -> bool {
        let key = ItemKey(self.key);
        stack.assigned.extend(self.assignment.map(|assignment| (key, *assignment)));
        self.standing.is_none_or(|standing| stack.absorb(key, *standing, self.sequence))
    }
}

impl Default for Kept {
    fn default() -> Self {
        Self::Open(Box::default())
    }
}

impl Kept {
    pub fn of(record: StackRecord) -> Self {
        Self::Packed(Squeezed::of(&Packed { record: Some(record), events: Vec::new() }.encode_to_vec()))
    }

    pub fn read(&self) -> Cow<'_, Tracked> {
        match self {
            Self::Open(stack) => Cow::Borrowed(stack),
            Self::Packed(bytes) => Cow::Owned(unpack(bytes)),
        }
    }

    pub fn open(&mut self) -> &mut Tracked {
        match self {
            Self::Open(stack) => stack,
            Self::Packed(bytes) => {
                *self = Self::Open(Box::new(unpack(bytes)));
                self.open()
            }
        }
    }

    pub fn pack(&mut self) {
        let Self::Open(stack) = self else { return };
        let assigned =
            std::mem::take(&mut stack.assigned).into_iter().map(|(key, it)| Event::assigned(key, it));
        let reported = stack.take_reports().map(|(key, (standing, at))| Event::reported(key, standing, at));
        let packed = Packed { events: assigned.chain(reported).collect(), record: Some(stack.to_record()) };
        *self = Self::Packed(Squeezed::of(&packed.encode_to_vec()));
    }

    pub fn assign(&mut self, key: ItemKey, assignment: Assignment) {
        self.add(Event::assigned(key, assignment));
    }

    /// Says whether the report may be news.
    pub fn absorb(&mut self, key: ItemKey, standing: Standing, sequence: u64) -> bool {
        self.add(Event::reported(key, standing, sequence))
    }

    fn add(&mut self, event: Event) -> bool {
        match self {
            Self::Open(stack) => event.add_to(stack),
            Self::Packed(bytes) => {
                bytes.extend(&Packed { record: None, events: vec![event] }.encode_to_vec());
                true
            }
        }
    }
}

impl Squeezed {
    fn of(bytes: &[u8]) -> Self {
        Self { compressed: lz4_flex::compress_prepend_size(bytes)[..].into(), tail: Vec::new() }
    }

    fn extend(&mut self, more: &[u8]) {
        self.tail.reserve_exact(more.len());
        self.tail.extend(more);
        if self.tail.len() > MIN_TAIL.max(self.compressed.len()) {
            *self = Self::of(&self.whole());
        }
    }

    #[expect(clippy::expect_used, reason = "this process has compressed the bytes")]
    fn whole(&self) -> Vec<u8> {
        let mut bytes = lz4_flex::decompress_size_prepended(&self.compressed).expect("a packed stack");
        bytes.extend(&self.tail);
        bytes
    }
}

#[expect(clippy::expect_used, reason = "this process has encoded the bytes, within the limits on nesting")]
fn unpack(bytes: &Squeezed) -> Tracked {
    let (Packed { record, events }, mut stack) =
        (Packed::decode(&bytes.whole()[..]).expect("a packed stack"), Tracked::default());
    stack.set_record(record.unwrap_or_default());
    events.into_iter().for_each(|event| _ = event.add_to(&mut stack));
    stack
}
