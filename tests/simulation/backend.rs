//! A connection to the store, over which messages are delayed, repeated and lost.

use std::{fmt, time::Duration};

use async_trait::async_trait;
use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{BoxStream, select_all},
};
use lazuli_store::{
    Backend, Bucket, BusError, Incoming, Messaging, Outgoing, StoreSettings, Stream, StreamFacts,
};
use tokio::{
    sync::mpsc::UnboundedReceiver,
    time::{sleep, timeout},
};

use crate::{
    late_writes::Detour,
    process::Process,
    world::{State, World},
};

const LATENCY: Duration = Duration::from_millis(1);
/// The time-out of a call, which is the same as the real backend's.
const TIMEOUT: Duration = Duration::from_secs(3);
const DEADLINE: &str = "Lazuli-Deadline";

#[derive(Clone)]
pub struct Connection {
    world: World,
    /// The process that owns the connection, or `None` if a user does.
    process: Option<Process>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Prompt,
    Slow(Duration),
    Repeated(Duration),
    Lost,
    AnswerLost,
    /// The message arrives after the sender has given up.
    Late(Duration),
}

impl Connection {
    pub fn of(process: &Process) -> Self {
        Self { world: process.world.clone(), process: Some(process.clone()) }
    }

    pub fn of_user(world: &World) -> Self {
        Self { world: world.clone(), process: None }
    }

    fn fate(&self, subject: &str) -> Fate {
        if self.process.as_ref().is_some_and(Process::is_cut_off) {
            return Fate::Lost;
        }
        let mut state = self.world.state();
        if state.message_faults == 0.0 || state.rng.f64() >= state.message_faults {
            return Fate::Prompt;
        }
        let delay = Duration::from_millis(state.rng.u64(1..2500));
        let fate = match state.rng.u8(..8) {
            0 => Fate::Lost,
            1 => Fate::AnswerLost,
            // Now and then a message is so late that the lease may have changed hands several times.
            2 => Fate::Late(TIMEOUT + delay * if state.rng.u8(..4) == 0 { 10 } else { 1 }),
            3 | 4 => Fate::Repeated(delay),
            _ => Fate::Slow(delay),
        };
        state.note(format_args!("{fate:?}: {subject}"));
        fate
    }

    async fn go_on(&self, is_crash_point: bool) {
        match &self.process {
            Some(process) if is_crash_point => process.crash_point().await,
            Some(process) => process.go_on().await,
            None => {}
        }
    }

    /// Makes one round trip to the server, where `effect` takes place.
    async fn call<T>(
        &self,
        subject: &str,
        is_write: bool,
        effect: impl FnOnce(&mut State) -> Result<T, BusError> + Clone + Send + 'static,
    ) -> Result<T, BusError> {
        let is_crash_point = is_write && !is_lease(subject);
        self.go_on(is_crash_point).await;
        let fate = self.fate(subject);
        // The lease may run out before this call returns.
        let endangers_lease = is_lease(subject) && !matches!(fate, Fate::Prompt | Fate::Repeated(_));
        if let Some(process) = self.process.as_ref().filter(|_| endangers_lease) {
            process.disturb("the lease is held up for");
        }
        match fate {
            Fate::Slow(delay) => sleep(delay).await,
            Fate::Repeated(delay) | Fate::Late(delay) => {
                let (world, effect) = (self.world.clone(), effect.clone());
                tokio::spawn(async move {
                    sleep(delay).await;
                    drop(effect(&mut world.state()));
                });
            }
            _ => {}
        }
        let answer = match fate {
            Fate::Lost | Fate::Late(_) => None,
            _ => Some(effect(&mut self.world.state())).filter(|_| fate != Fate::AnswerLost),
        };
        match answer {
            None => sleep(TIMEOUT).await,
            Some(_) if is_crash_point => sleep(LATENCY).await,
            Some(_) => {}
        }
        self.go_on(is_crash_point).await;
        let answer = answer.unwrap_or_else(|| Err(no_answer(subject)));
        if let Some(process) = self.process.as_ref().filter(|_| answer.is_err() && is_write) {
            process.disturb("a write fails for");
        }
        answer
    }
}

impl State {
    pub fn deliver(&mut self, message: Outgoing) -> Result<u64, BusError> {
        let message = self.with_bugs(message);
        let is_repeat = self.store.has_id_of(&message);
        let stored = self.store.store(message.clone());
        self.note_stored(&message, stored.is_ok() && !is_repeat);
        stored
    }
}

fn is_lease(subject: &str) -> bool {
    subject.strip_prefix("$KV.").is_some_and(|rest| rest.starts_with(Bucket::Leases.name()))
}

fn no_answer(subject: &str) -> BusError {
    BusError::Nats { action: format!("reach {subject}"), source: "timed out".into() }
}

#[async_trait]
impl Backend for Connection {
    async fn set_up(&self, _: &StoreSettings) -> Result<(), BusError> {
        self.call("the streams", false, |_| Ok(())).await
    }

    async fn facts(&self, stream: Stream) -> Result<StreamFacts, BusError> {
        self.call("a stream", false, move |state| Ok(state.store.facts(stream))).await
    }

    async fn store(&self, message: Outgoing) -> Result<u64, BusError> {
        let subject = message.subject.clone();
        if is_lease(&subject) {
            return self.call(&subject, true, |state| state.store.store(message)).await;
        }
        self.go_on(false).await;
        self.world.state().check_publish(&message);
        let is_held = |detour: &mut Detour| detour.takes(&message) && !detour.is_copy;
        let is_lost = self.world.state().loss.as_mut().is_some_and(|loses| loses(&message));
        if is_lost || self.world.state().detour.as_mut().is_some_and(is_held) {
            sleep(TIMEOUT).await;
            return Err(no_answer(&subject));
        }
        self.call(&subject, true, |state| state.deliver(message)).await
    }

    async fn last(&self, stream: Stream, filter: &str) -> Result<Option<Incoming>, BusError> {
        let owned = filter.to_owned();
        self.call(filter, false, move |state| Ok(state.store.last(stream, &owned).cloned())).await
    }

    async fn read(
        &self,
        stream: Stream,
        filter: &str,
        after: u64,
    ) -> Result<BoxStream<'static, Incoming>, BusError> {
        let owned = filter.to_owned();
        let messages = self.call(filter, false, move |state| Ok(state.store.read(stream, &owned, after)));
        let next = move |(connection, mut messages): (Self, UnboundedReceiver<Incoming>)| async move {
            let message = messages.recv().await?;
            let copies = match connection.fate(&message.subject) {
                Fate::Prompt => 1,
                Fate::Repeated(_) => 2,
                Fate::Lost | Fate::AnswerLost => return None,
                // The consumer lags, and so gives a stale message.
                Fate::Slow(delay) => {
                    sleep(delay).await;
                    1
                }
                // A consumer that lags this much never sees a message that has been replaced meanwhile.
                Fate::Late(delay) => {
                    sleep(delay).await;
                    usize::from(connection.world.state().store.has(stream, message.sequence))
                }
            };
            Some((futures::stream::iter(vec![message; copies]), (connection, messages)))
        };
        Ok(futures::stream::unfold((self.clone(), messages.await?), next).flatten().boxed())
    }

    async fn purge(&self, stream: Stream, filter: &str, through: u64) -> Result<(), BusError> {
        let owned = filter.to_owned();
        self.call(filter, true, move |state| {
            state.note(format_args!("purge {owned}"));
            state.store.purge(stream, &owned, through);
            Ok(())
        })
        .await
    }

    async fn listen(&self, subjects: &[&str]) -> Result<BoxStream<'static, Incoming>, BusError> {
        let mut all = Vec::new();
        for subject in subjects {
            all.push(self.subscribe(subject, None).await?);
        }
        Ok(select_all(all).boxed())
    }
}

#[async_trait]
impl Messaging for Connection {
    async fn send(&self, message: Outgoing) -> Result<(), BusError> {
        self.go_on(true).await;
        if !matches!(self.fate(&message.subject), Fate::Lost | Fate::AnswerLost) {
            self.world.state().store.send(message, None);
        }
        self.go_on(true).await;
        Ok(())
    }

    async fn request(&self, mut message: Outgoing, patience: Duration) -> Result<Option<Incoming>, BusError> {
        let (subject, inbox) = (message.subject.clone(), format!("_INBOX.{}", lazuli_runtime::unique_id()));
        let mut replies = self.world.state().store.subscribe(&inbox);
        if let Some(deadline) = message.headers.get(DEADLINE) {
            let as_stamped =
                deadline.as_str().parse::<i64>().unwrap() - self.world.state().users_clock_lag_ms;
            message.headers.insert(DEADLINE, as_stamped.to_string());
        }
        let is_held = self.world.state().detour.as_mut().is_some_and(|detour| detour.takes(&message));
        if !is_held
            && self.fate(&subject) != Fate::Lost
            && !self.world.state().store.send(message, Some(inbox))
        {
            return Ok(None);
        }
        timeout(patience, replies.recv()).await.map_err(|_| no_answer(&subject))
    }

    /// Subscribes without a queue group. Only requests for a kubeconfig use one, and the simulation makes
    /// none.
    async fn subscribe(
        &self,
        subject: &str,
        _: Option<&str>,
    ) -> Result<BoxStream<'static, Incoming>, BusError> {
        let (mut messages, process) = (self.world.state().store.subscribe(subject), self.process.clone());
        let messages = futures::stream::poll_fn(move |context| messages.poll_recv(context));
        let is_heard =
            move |_: &Incoming| std::future::ready(!process.as_ref().is_some_and(Process::is_cut_off));
        Ok(messages.filter(is_heard).boxed())
    }

    fn connection_lost(&self) -> BoxFuture<'static, ()> {
        self.world.state().store.running.clone().cancelled_owned().boxed()
    }

    fn max_message_size(&self) -> usize {
        1 << 20
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a simulated connection")
    }
}
