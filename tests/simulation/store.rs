//! JetStream and core NATS as a value, without faults.

use std::collections::{BTreeMap, HashMap};

use lazuli_runtime::CancellationToken;
use lazuli_store::{BusError, FenceFilter, Incoming, Outgoing, Stream, StreamFacts, Verdict};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

pub struct Store {
    logs: Vec<Log>,
    subscribers: Listeners,
    /// A token that is cancelled when the server restarts.
    pub running: CancellationToken,
}

/// What a snapshot of the server's volume holds.
pub struct Snapshot(Vec<Log>);

#[derive(Clone, Default)]
struct Log {
    prefix: String,
    keeps_history: bool,
    drops_repeats: bool,
    sequence: u64,
    messages: BTreeMap<u64, Incoming>,
    last_of: BTreeMap<String, u64>,
    ids: HashMap<String, u64>,
    readers: Listeners,
}

#[derive(Clone, Default)]
struct Listeners(Vec<(String, UnboundedSender<Incoming>)>);

impl Listeners {
    fn add(&mut self, filter: &str, backlog: Vec<Incoming>) -> UnboundedReceiver<Incoming> {
        let (sender, receiver) = unbounded_channel();
        backlog.into_iter().for_each(|message| sender.send(message).unwrap());
        self.0.retain(|(_, sender)| !sender.is_closed());
        self.0.push((filter.to_owned(), sender));
        receiver
    }

    /// Sends a message to the listeners of its subject, and returns whether any received it.
    fn tell(&self, message: &Incoming) -> bool {
        let listening = self.0.iter().filter(|(filter, _)| matches(filter, &message.subject));
        listening.filter(|(_, sender)| sender.send(message.clone()).is_ok()).count() > 0
    }
}

fn matches(filter: &str, subject: &str) -> bool {
    if !filter.contains('*') {
        return filter.strip_suffix('>').map_or(filter == subject, |prefix| subject.starts_with(prefix));
    }
    let mut tokens = subject.split('.');
    filter.split('.').all(|wanted| tokens.next().is_some_and(|it| [it, "*", ">"].contains(&wanted)))
        && (filter.ends_with('>') || tokens.next().is_none())
}

fn incoming(message: Outgoing, sequence: u64, reply: Option<String>) -> Incoming {
    let Outgoing { subject, headers, payload } = message;
    Incoming {
        subject,
        reply,
        sequence,
        payload,
        headers: Some(headers),
        stored_at: lazuli_runtime::now(),
        flaw: None,
    }
}

fn index(stream: Stream) -> usize {
    Stream::ALL.iter().position(|it| *it == stream).unwrap()
}

impl Store {
    pub fn new() -> Self {
        let log = |stream: Stream| Log {
            prefix: stream.subjects().replace('>', ""),
            keeps_history: matches!(
                stream,
                Stream::Events | Stream::State | Stream::Rejected | Stream::Audit | Stream::RolloutState
            ),
            drops_repeats: stream != Stream::Events,
            ..Log::default()
        };
        Self {
            logs: Stream::ALL.map(log).into(),
            subscribers: Listeners::default(),
            running: CancellationToken::new(),
        }
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.logs.iter().map(|log| Log { readers: Listeners::default(), ..log.clone() }).collect())
    }

    /// Restarts the server on a snapshot of its volume.
    pub fn go_back_to(&mut self, snapshot: Snapshot) {
        self.logs = snapshot.0;
        std::mem::take(&mut self.running).cancel();
    }

    pub fn store(&mut self, message: Outgoing) -> Result<u64, BusError> {
        let log = self.logs.iter_mut().find(|log| message.subject.starts_with(&log.prefix)).unwrap();
        let header = |name: &str| message.headers.get(name).map(|value| value.as_str().to_owned());
        let id = header("Nats-Msg-Id").filter(|_| log.drops_repeats);
        if let Some(sequence) = id.as_ref().and_then(|id| log.ids.get(id)) {
            return Ok(*sequence);
        }
        let last = log.last_of.get(&message.subject).copied().unwrap_or(0);
        if header("Nats-Expected-Last-Subject-Sequence").is_some_and(|it| it.parse() != Ok(last)) {
            return Err(BusError::Superseded(message.subject));
        }
        if !log.keeps_history {
            log.messages.remove(&last);
        }
        log.sequence += 1;
        log.ids.extend(id.map(|id| (id, log.sequence)));
        log.last_of.insert(message.subject.clone(), log.sequence);
        let message = incoming(message, log.sequence, None);
        log.readers.tell(&message);
        log.messages.insert(log.sequence, message);
        Ok(log.sequence)
    }

    pub fn all<'a>(&'a self, stream: Stream, filter: &str) -> impl DoubleEndedIterator<Item = &'a Incoming> {
        self.logs[index(stream)].messages.values().filter(move |it| matches(filter, &it.subject))
    }

    /// A stream's messages, without the fences and the messages that they void.
    pub fn sound(&self, stream: Stream) -> impl Iterator<Item = &Incoming> {
        let mut filter = FenceFilter::default();
        self.all(stream, ">").filter(move |it| filter.judge(it) == Verdict::Valid)
    }

    pub fn last(&self, stream: Stream, filter: &str) -> Option<&Incoming> {
        let log = &self.logs[index(stream)];
        match log.last_of.get(filter) {
            Some(sequence) => log.messages.get(sequence),
            None => self.all(stream, filter).next_back(),
        }
    }

    pub fn facts(&self, stream: Stream) -> StreamFacts {
        let Log { messages, last_of, sequence, .. } = &self.logs[index(stream)];
        StreamFacts {
            messages: messages.len() as u64,
            created: 1,
            max_bytes: 256 << 20,
            subjects: last_of.len() as u64,
            last_sequence: *sequence,
        }
    }

    pub fn has_id_of(&self, message: &Outgoing) -> bool {
        let id = message.headers.get("Nats-Msg-Id");
        id.is_some_and(|id| self.logs.iter().any(|log| log.ids.contains_key(id.as_str())))
    }

    pub fn has(&self, stream: Stream, sequence: u64) -> bool {
        self.logs[index(stream)].messages.contains_key(&sequence)
    }

    pub fn read(&mut self, stream: Stream, filter: &str, after: u64) -> UnboundedReceiver<Incoming> {
        let backlog = self.all(stream, filter).filter(|it| it.sequence > after).cloned().collect();
        self.logs[index(stream)].readers.add(filter, backlog)
    }

    /// Gives readers a message that the stream no longer has, as a lagging server would.
    pub fn replay(&mut self, stream: Stream, mut message: Incoming) {
        let log = &mut self.logs[index(stream)];
        log.sequence += 1;
        message.sequence = log.sequence;
        log.readers.tell(&message);
    }

    pub fn purge(&mut self, stream: Stream, filter: &str, through: u64) {
        let log = &mut self.logs[index(stream)];
        log.messages.retain(|sequence, it| *sequence > through || !matches(filter, &it.subject));
        log.last_of.retain(|_, sequence| log.messages.contains_key(sequence));
    }

    pub fn subscribe(&mut self, filter: &str) -> UnboundedReceiver<Incoming> {
        self.subscribers.add(filter, Vec::new())
    }

    /// Publishes a core NATS message, and returns whether anybody was listening.
    pub fn send(&self, message: Outgoing, reply: Option<String>) -> bool {
        self.subscribers.tell(&incoming(message, 0, reply))
    }
}
