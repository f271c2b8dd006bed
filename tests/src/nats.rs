//! The NATS server, and a plain client of it.

use std::{
    fmt,
    io::{self, Write},
    path::PathBuf,
    process::Command,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use async_nats::{ConnectOptions, HeaderMap, Request, jetstream};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{Proxy, Setup, binaries, eventually, list, node::Node, process::signal, require, text};

/// The header of a payload that is not JSON.
pub const PROTOBUF: (&str, &str) = ("Content-Type", "application/protobuf");
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// The shorter time-out for a cluster, where a request may be lost with a server.
const LOSSY_REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
/// The time between pings, which is short so that the client leaves a frozen server.
const PING_EVERY: Duration = Duration::from_secs(2);

pub struct Nats {
    client: async_nats::Client,
    nodes: Vec<Node>,
    request_timeout: Duration,
}

pub struct Message {
    pub subject: String,
    pub payload: Vec<u8>,
    headers: HeaderMap,
}

impl Nats {
    pub(crate) async fn start(store: PathBuf, setup: Setup<'_>) -> Self {
        let servers = setup.nats_servers;
        let nodes = Node::start_all(&store, servers, setup.nats_config, setup.can_split).await;
        let request_timeout = if servers > 1 { LOSSY_REQUEST_TIMEOUT } else { REQUEST_TIMEOUT };
        Self { client: connect(&nodes).await, nodes, request_timeout }
    }

    pub async fn is_at_least(major: u32, minor: u32) -> bool {
        let printed = Command::new(binaries::nats_server().await).arg("--version").output().unwrap().stdout;
        let printed = String::from_utf8(printed).unwrap();
        let numbers =
            printed.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse::<u32>().ok());
        numbers.ge([major, minor])
    }

    /// Whether Lazuli supports a cluster of this NATS version. If not, it prints that the test is skipped.
    pub async fn can_cluster() -> bool {
        let is_old = !Self::is_at_least(2, 10).await;
        if is_old {
            // A direct write is not captured by the test runner.
            io::stderr().write_all(b"skipped: a cluster needs NATS 2.10 or later\n").unwrap();
        }
        !is_old
    }

    pub fn ports(&self) -> Vec<u16> {
        self.nodes.iter().map(|node| node.port).collect()
    }

    pub fn client(&self) -> &async_nats::Client {
        &self.client
    }

    pub fn process_ids(&self) -> Vec<u32> {
        self.nodes.iter().filter_map(Node::process_id).collect()
    }

    pub async fn stop(&mut self) {
        for node in &mut self.nodes {
            node.stop().await;
        }
    }

    /// Starts the servers that are down, on the same ports and with the same stores.
    pub async fn resume(&mut self) {
        for node in 0..self.nodes.len() {
            self.revive(node).await;
        }
        self.client = connect(&self.nodes).await;
    }

    /// Restarts with nothing stored.
    pub async fn wipe(&mut self) {
        self.stop().await;
        self.nodes.iter().for_each(Node::wipe);
        self.resume().await;
    }

    /// Returns a copy of a single server's volume. The server is stopped while it is copied.
    pub async fn snapshot(&mut self) -> TempDir {
        let snapshot = tempfile::tempdir().unwrap();
        self.stop().await;
        self.nodes[0].copy_store_to(&snapshot.path().join("store"));
        self.resume().await;
        snapshot
    }

    /// Restarts on a copy of the volume.
    pub async fn go_back_to(&mut self, snapshot: &TempDir) {
        self.stop().await;
        self.nodes[0].take_store_from(&snapshot.path().join("store"));
        self.resume().await;
    }

    /// Cuts a server off from the others. It keeps running, and keeps its clients.
    pub fn split_off(&self, node: usize) {
        self.routes_of(node).for_each(Proxy::cut);
    }

    /// Connects this client to one server only, because it would not leave a split-off server by itself.
    pub async fn talk_only_to(&mut self, node: usize) {
        self.client = connect(&self.nodes[node..=node]).await;
    }

    pub fn rejoin(&self, node: usize) {
        self.routes_of(node).for_each(Proxy::mend);
    }

    fn routes_of(&self, node: usize) -> impl Iterator<Item = &Proxy> {
        self.nodes[node].routes.iter().chain(self.nodes.iter().map(move |other| &other.routes[node]))
    }

    /// Sends a header block as it is, which no client library would. Gives the reply's payload.
    pub async fn request_raw(&self, subject: &str, headers: &[u8], body: &str) -> Value {
        let mut socket = BufReader::new(TcpStream::connect(("127.0.0.1", self.nodes[0].port)).await.unwrap());
        let sizes = format!("{} {}", headers.len(), headers.len() + body.len());
        let start = format!(
            "CONNECT {{\"headers\":true,\"verbose\":false}}\r\nSUB raw 1\r\nHPUB {subject} raw {sizes}\r\n"
        );
        socket.write_all(&[start.as_bytes(), headers, body.as_bytes(), b"\r\n"].concat()).await.unwrap();
        let mut lines = socket.lines();
        loop {
            let line = tokio::time::timeout(REQUEST_TIMEOUT, lines.next_line()).await.expect("no reply");
            if let Ok(reply @ Value::Object(_)) = serde_json::from_str(&line.unwrap().unwrap()) {
                return reply;
            }
        }
    }

    /// Ends one server of a cluster with SIGKILL.
    pub fn kill(&self, node: usize) {
        self.nodes[node].kill();
    }

    /// Freezes a server. Its connections stay open and carry nothing, as if the network had split it off.
    pub fn freeze(&self, node: usize) {
        signal(self.nodes[node].process_id().unwrap(), "STOP");
    }

    /// Wakes a frozen server, which believes that it still leads what it led.
    pub fn thaw(&self, node: usize) {
        signal(self.nodes[node].process_id().unwrap(), "CONT");
    }

    pub async fn revive(&self, node: usize) {
        self.nodes[node].start().await;
    }

    /// Calls JetStream's API, again and again until it succeeds.
    pub async fn manage(&self, call: &str, body: &str) -> Value {
        eventually(call, async || {
            let reply = self.request(&format!("$JS.API.{call}"), &[], body).await.json();
            require(reply, |reply| reply["error"].is_null())
        })
        .await
    }

    pub fn bytes_on_disk(&self) -> u64 {
        self.nodes.iter().map(Node::bytes_on_disk).sum()
    }

    /// What the server says of each stream and bucket.
    pub async fn streams(&self) -> Vec<Value> {
        list(&self.manage("STREAM.LIST", "").await["streams"]).to_vec()
    }

    /// The server that leads a stream.
    pub async fn leader(&self, stream: &str) -> usize {
        eventually(&format!("a leader of {stream}"), async || {
            let info = self.manage(&format!("STREAM.INFO.{stream}"), "").await;
            text(&info["cluster"]["leader"]).trim_start_matches("node").parse().map_err(|_| info.to_string())
        })
        .await
    }

    /// Changes the stored records of a bucket for which `edit` says true. There must be one.
    pub async fn rewrite<M: prost::Message + Default>(
        &self,
        bucket: &str,
        mut edit: impl FnMut(&mut M) -> bool,
    ) {
        let mut edited = 0;
        for stored in self.records(&format!("KV_{bucket}")).await {
            let mut record = M::decode(&stored.payload[..]).unwrap();
            if edit(&mut record) {
                self.publish(&stored.subject, &[PROTOBUF], record.encode_to_vec()).await;
                edited += 1;
            }
        }
        assert!(edited > 0, "no such record in {bucket}");
    }

    /// Sends a request, and repeats it while nobody answers. Any request to Lazuli may be repeated.
    pub async fn request(
        &self,
        subject: &str,
        headers: &[(&str, &str)],
        body: impl Into<Vec<u8>>,
    ) -> Message {
        let body = body.into();
        let reply = eventually(&format!("an answer on {subject}"), async || {
            let mut headers = header_map(headers);
            // The request gets a deadline, because a frozen server may deliver it after the next one.
            if self.nodes.len() > 1 {
                let deadline = (SystemTime::now() + self.request_timeout).duration_since(UNIX_EPOCH).unwrap();
                headers.insert("Lazuli-Deadline", deadline.as_millis().to_string());
            }
            let request = Request::new().headers(headers).payload(body.clone().into());
            let sending =
                self.client.send_request(subject.to_owned(), request.timeout(Some(self.request_timeout)));
            let reply = sending.await.map_err(|error| error.to_string())?;
            let code = reply.headers.as_ref().and_then(|headers| headers.get("Nats-Service-Error-Code"));
            let is_expired = self.nodes.len() > 1 && code.is_some_and(|code| code.as_str() == "408");
            if is_expired { Err("it has expired".into()) } else { Ok(reply) }
        })
        .await;
        let headers = reply.headers.unwrap_or_default();
        Message { subject: subject.to_owned(), payload: reply.payload.into(), headers }
    }

    /// Publishes a message, and returns once JetStream has stored it.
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

    /// What a stream holds besides the coordinator's fences.
    pub async fn records(&self, stream: &str) -> Vec<Message> {
        self.stored(stream).await.into_iter().filter(|it| !it.subject.contains(".fence_")).collect()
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

pub fn url(ports: &[u16]) -> String {
    ports.iter().map(|port| format!("nats://127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}

async fn connect(nodes: &[Node]) -> async_nats::Client {
    let urls: Vec<String> = nodes.iter().map(|node| url(&[node.port])).collect();
    ConnectOptions::new().ping_interval(PING_EVERY).connect(urls).await.unwrap()
}

fn header_map(headers: &[(&str, &str)]) -> HeaderMap {
    let mut map = HeaderMap::new();
    for (name, value) in headers {
        map.insert(*name, *value);
    }
    map
}
