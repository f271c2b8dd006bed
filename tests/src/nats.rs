//! The NATS server, and a plain client of it.

use std::{fmt, path::PathBuf, time::Duration};

use async_nats::{HeaderMap, Request, jetstream};
use lazuli_local_nats::Server;
use serde_json::Value;
use tokio::net::TcpSocket;

use crate::{binaries, eventually, require};

/// The header of a payload that is not JSON.
pub const PROTOBUF: (&str, &str) = ("Content-Type", "application/protobuf");
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Nats {
    client: async_nats::Client,
    server: Option<Server>,
    /// Keeps other tests off the port while the server is down.
    reservation: Option<TcpSocket>,
    port: u16,
    store: PathBuf,
}

pub struct Message {
    pub subject: String,
    pub payload: Vec<u8>,
    headers: HeaderMap,
}

impl Nats {
    pub(crate) async fn start(store: PathBuf) -> Self {
        let server = Server::start(binaries::nats_server().await, &store, None).await.unwrap();
        let client = async_nats::connect(server.url()).await.unwrap();
        Self { client, port: server.port(), server: Some(server), reservation: None, store }
    }

    pub(crate) fn url(&self) -> String {
        format!("nats://127.0.0.1:{}", self.port)
    }

    pub async fn stop(&mut self) {
        self.server.take().unwrap().stop().await;
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        self.reservation = socket.bind(([127, 0, 0, 1], self.port).into()).is_ok().then_some(socket);
    }

    /// On the same port, with the same store.
    pub async fn resume(&mut self) {
        self.reservation = None;
        let server = Server::start(binaries::nats_server().await, &self.store, Some(self.port)).await;
        self.server = Some(server.unwrap());
        self.client = async_nats::connect(self.url()).await.unwrap();
    }

    /// Asks again while nobody answers, as any request to Lazuli may be repeated.
    pub async fn request(
        &self,
        subject: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Message {
        let body = body.into();
        let reply = eventually(&format!("an answer on {subject}"), async || {
            let request = Request::new().headers(header_map(headers)).payload(body.clone().into());
            let sending =
                self.client.send_request(subject.to_owned(), request.timeout(Some(REQUEST_TIMEOUT)));
            sending.await.map_err(|error| error.to_string())
        })
        .await;
        let headers = reply.headers.unwrap_or_default();
        Message { subject: subject.to_owned(), payload: reply.payload.into(), headers }
    }

    /// Returns once JetStream has stored the message.
    pub async fn publish(&self, subject: &str, headers: &[(&str, &str)], body: impl Into<Vec<u8>>) {
        let ack = self.request(subject, headers, body).await.json();
        assert!(ack["error"].is_null() && ack["stream"].is_string(), "{ack}");
    }

    /// What a stream holds, oldest first.
    pub async fn stored(&self, stream: &str) -> Vec<Message> {
        let stream = jetstream::new(self.client.clone()).get_stream(stream).await.unwrap();
        let state = &stream.cached_info().state;
        let mut messages = Vec::new();
        for sequence in state.first_sequence.max(1)..=state.last_sequence {
            match stream.get_raw_message(sequence).await {
                Ok(found) => messages.push(Message {
                    subject: found.subject.to_string(),
                    payload: found.payload.into(),
                    headers: found.headers,
                }),
                Err(gap) => assert_eq!(gap.kind(), jetstream::stream::RawMessageErrorKind::NoMessageFound),
            }
        }
        messages
    }

    /// The refused events, once there are at least `count`.
    pub async fn rejected(&self, count: usize) -> Vec<Message> {
        let look = async || require(self.stored("LAZULI_REJECTED").await, |all| all.len() >= count);
        eventually(&format!("{count} rejected events"), look).await
    }
}

impl Message {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.payload).unwrap_or_else(|cause| panic!("{cause}: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.as_str())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.payload).into_owned()
    }
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.subject, self.text().escape_debug())
    }
}

fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.insert(*name, *value);
    }
    map
}
