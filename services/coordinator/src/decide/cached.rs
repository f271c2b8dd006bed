//! A stack in memory. Most are at rest, and are kept encoded and compressed.

use std::borrow::Cow;

use lazuli_api::{
    ItemKey,
    v1::{ItemStatus, ReconcileEvent, Stack, StackRecord},
};
use prost::Message;

use super::Tracked;

/// The tail must grow past this many bytes before it is worth compressing the whole stack again.
const MIN_TAIL: usize = 2048;

#[derive(Clone, Debug)]
pub(crate) enum CachedStack {
    Open(Box<Tracked>),
    Packed(Compressed),
}

/// An encoded [`Packed`]. A stack's items share most of their text, so it compresses well.
#[derive(Clone, Debug)]
pub(crate) struct Compressed {
    compressed: Box<[u8]>,
    /// The bytes that have been appended since the last compression.
    tail: Vec<u8>,
}

/// The protobuf form of a stack in memory, which is never stored. Two concatenated encodings decode as one
/// message, so events can be appended without unpacking.
#[derive(Message)]
struct Packed {
    #[prost(message, optional, tag = "1")]
    record: Option<StackRecord>,
    #[prost(message, repeated, tag = "2")]
    events: Vec<PackedEvent>,
}

/// A [`Packed`] whose events are skipped.
#[derive(Message)]
struct PackedRecord {
    #[prost(message, optional, tag = "1")]
    record: Option<StackRecord>,
}

#[derive(Message)]
struct PackedEvent {
    #[prost(fixed64, tag = "1")]
    key: u64,
    #[prost(message, optional, boxed, tag = "2")]
    event: Option<Box<ReconcileEvent>>,
    #[prost(message, optional, boxed, tag = "3")]
    status: Option<Box<ItemStatus>>,
    #[prost(uint64, tag = "4")]
    sequence: u64,
}

impl PackedEvent {
    fn dispatched(key: ItemKey, event: ReconcileEvent) -> Self {
        Self { key: key.0, event: Some(event.into()), ..Self::default() }
    }

    fn reported(key: ItemKey, status: ItemStatus, sequence: u64) -> Self {
        Self { key: key.0, status: Some(status.into()), sequence, ..Self::default() }
    }

    /// Adds the event to the stack. Returns false for a status that is no newer than the known one.
    fn add_to(self, stack: &mut Tracked) -> bool {
        let key = ItemKey(self.key);
        stack.dispatched.extend(self.event.map(|event| (key, *event)));
        self.status.is_none_or(|status| stack.absorb(key, *status, self.sequence))
    }
}

impl Default for CachedStack {
    fn default() -> Self {
        Self::Open(Box::default())
    }
}

impl CachedStack {
    pub fn of(record: StackRecord) -> Self {
        Self::Packed(Compressed::of(&Packed { record: Some(record), events: Vec::new() }.encode_to_vec()))
    }

    pub fn read(&self) -> Cow<'_, Tracked> {
        match self {
            Self::Open(stack) => Cow::Borrowed(stack),
            Self::Packed(bytes) => Cow::Owned(unpack(bytes)),
        }
    }

    /// The stack's record, which takes far less work than [`Self::read`].
    pub fn to_record(&self) -> StackRecord {
        match self {
            Self::Open(tracked) => tracked.to_record(),
            Self::Packed(bytes) => {
                PackedRecord::decode(&bytes.whole()[..]).unwrap_or_default().record.unwrap_or_default()
            }
        }
    }

    /// The stack as it was declared.
    pub fn declared(&self) -> Stack {
        let StackRecord { stack, template, .. } = self.to_record();
        stack.unwrap_or_default().into_declared(template.as_ref())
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
        let dispatched = std::mem::take(&mut stack.dispatched)
            .into_iter()
            .map(|(key, it)| PackedEvent::dispatched(key, it));
        let reported =
            stack.take_statuses().map(|(key, (status, at))| PackedEvent::reported(key, status, at));
        let packed = Packed { events: dispatched.chain(reported).collect(), record: Some(stack.to_record()) };
        *self = Self::Packed(Compressed::of(&packed.encode_to_vec()));
    }

    pub fn record_dispatch(&mut self, key: ItemKey, event: ReconcileEvent) {
        self.add(PackedEvent::dispatched(key, event));
    }

    /// Adds an item status, and returns whether it may be new. A packed stack cannot tell, and returns true.
    pub fn absorb(&mut self, key: ItemKey, status: ItemStatus, sequence: u64) -> bool {
        self.add(PackedEvent::reported(key, status, sequence))
    }

    fn add(&mut self, packed: PackedEvent) -> bool {
        match self {
            Self::Open(stack) => packed.add_to(stack),
            Self::Packed(bytes) => {
                bytes.extend(&Packed { record: None, events: vec![packed] }.encode_to_vec());
                true
            }
        }
    }
}

impl Compressed {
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
fn unpack(bytes: &Compressed) -> Tracked {
    let (Packed { record, events }, mut stack) =
        (Packed::decode(&bytes.whole()[..]).expect("a packed stack"), Tracked::default());
    stack.set_record(record.unwrap_or_default());
    events.into_iter().for_each(|packed| _ = packed.add_to(&mut stack));
    stack
}
