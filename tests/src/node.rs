//! One NATS server, alone or in a cluster, that can come back where it was.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use lazuli_local_nats::Server;
use tokio::net::TcpSocket;

use crate::{binaries, eventually, nats::url};

pub(crate) struct Node {
    pub port: u16,
    server: Mutex<Option<Server>>,
    store: PathBuf,
    args: Vec<String>,
    /// Bound but not listening, which keeps other tests off the ports and lets the server have them.
    _reservations: [TcpSocket; 2],
}

impl Node {
    pub async fn start_all(folder: &Path, count: usize, config: &str) -> Vec<Self> {
        let file = folder.with_extension("conf");
        fs::write(&file, config).unwrap();
        let configured = if config.is_empty() { &[][..] } else { &["--config", file.to_str().unwrap()] };
        let reservations: Vec<[TcpSocket; 2]> = (0..count).map(|_| [reserve(), reserve()]).collect();
        let routes: Vec<u16> = reservations.iter().map(|[_, route]| port_of(route)).collect();
        let mut nodes = Vec::new();
        for (number, reserved) in reservations.into_iter().enumerate() {
            // A client that learnt of the other servers would go around its proxy.
            let cluster = format!(
                "--server_name node{number} --cluster_name test --cluster {} --routes {} --no_advertise",
                url(&[routes[number]]),
                url(&routes)
            );
            let node = Self {
                port: port_of(&reserved[0]),
                server: Mutex::default(),
                store: folder.join(number.to_string()),
                args: cluster
                    .split(' ')
                    .filter(|_| count > 1)
                    .chain(configured.iter().copied())
                    .map(String::from)
                    .collect(),
                _reservations: reserved,
            };
            node.start().await;
            nodes.push(node);
        }
        nodes
    }

    pub async fn start(&self) {
        if self.server.lock().unwrap().is_some() {
            return;
        }
        let binary = binaries::nats_server().await;
        // A killed server may hold its ports a moment longer.
        let server = eventually("a NATS server", async || {
            let started = Server::start_with(binary, &self.store, Some(self.port), &self.args).await;
            started.map_err(|error| error.to_string())
        })
        .await;
        *self.server.lock().unwrap() = Some(server);
    }

    pub async fn stop(&self) {
        let server = self.server.lock().unwrap().take();
        server.unwrap().stop().await;
    }

    pub fn process_id(&self) -> Option<u32> {
        self.server.lock().unwrap().as_ref()?.process_id()
    }

    pub fn kill(&self) {
        *self.server.lock().unwrap() = None;
    }

    pub fn wipe(&self) {
        fs::remove_dir_all(&self.store).unwrap();
    }
}

fn reserve() -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket
}

fn port_of(socket: &TcpSocket) -> u16 {
    socket.local_addr().unwrap().port()
}
