//! One NATS server, alone or in a cluster, that can come back where it was.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
};

use lazuli_local_nats::Server;
use tokio::net::TcpSocket;

use crate::{Proxy, binaries, eventually, nats::url};

pub(crate) struct Node {
    pub port: u16,
    server: Mutex<Option<Server>>,
    store: PathBuf,
    args: Vec<String>,
    /// Sockets that are bound but do not listen. They keep other tests off the ports, and still let the
    /// server have them.
    _reservations: [TcpSocket; 3],
    /// The proxies through which it reaches each server of the cluster, if a test may cut them.
    pub routes: Vec<Proxy>,
}

impl Node {
    pub async fn start_all(folder: &Path, count: usize, config: &str, can_split: bool) -> Vec<Self> {
        let file = folder.with_extension("conf");
        fs::write(&file, config).unwrap();
        let configured = if config.is_empty() { &[][..] } else { &["--config", file.to_str().unwrap()] };
        let reservations: Vec<[TcpSocket; 3]> =
            (0..count).map(|_| [reserve(), reserve(), reserve()]).collect();
        let routes: Vec<u16> = reservations.iter().map(|[_, route, _]| port_of(route)).collect();
        let mut nodes = Vec::new();
        for (number, reserved) in reservations.into_iter().enumerate() {
            let mut proxies = Vec::new();
            for route in routes.iter().filter(|_| can_split) {
                proxies.push(Proxy::start(&[*route]).await);
            }
            let ways =
                if can_split { proxies.iter().map(|proxy| proxy.ports[0]).collect() } else { routes.clone() };
            // A client that learnt of the other servers would go around its proxy.
            let mut cluster = format!(
                "--server_name node{number} --cluster_name test --cluster {} --routes {} --no_advertise",
                url(&[routes[number]]),
                url(&ways)
            );
            if can_split {
                // A server that learnt this one's real address would go around its proxy too, so this one
                // advertises a port on which nothing listens.
                cluster += &format!(" --cluster_advertise 127.0.0.1:{}", port_of(&reserved[2]));
            }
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
                routes: proxies,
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

    pub fn copy_store_to(&self, copy: &Path) {
        copy_folder(&self.store, copy);
    }

    pub fn take_store_from(&self, copy: &Path) {
        self.wipe();
        copy_folder(copy, &self.store);
    }

    pub fn bytes_on_disk(&self) -> u64 {
        let usage = std::process::Command::new("du").arg("-sb").arg(&self.store).output().unwrap().stdout;
        String::from_utf8(usage).unwrap().split('\t').next().unwrap().parse().unwrap()
    }

    pub fn wipe(&self) {
        fs::remove_dir_all(&self.store).unwrap();
    }
}

fn copy_folder(from: &Path, to: &Path) {
    assert!(std::process::Command::new("cp").arg("-R").args([from, to]).status().unwrap().success());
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
