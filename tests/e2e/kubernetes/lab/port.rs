//! A kubelet's port. A socket filter makes its packets vanish, as a dead machine's do.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use socket2::{SockFilter, SockRef};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

pub struct KubeletPort {
    pub address: SocketAddr,
    listener: Arc<TcpListener>,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct State {
    connections: Vec<TcpStream>,
    accepted: usize,
    is_dead: bool,
    loss_percent: u32,
}

impl State {
    fn filter(&self, socket: SockRef) {
        const LOAD_RANDOM: SockFilter = SockFilter::new(0x20, 0, 0, 0xffff_f038);
        const MODULO_100: SockFilter = SockFilter::new(0x94, 0, 0, 100);
        const DROP: SockFilter = SockFilter::new(0x06, 0, 0, 0);
        const KEEP: SockFilter = SockFilter::new(0x06, 0, 0, u32::MAX);
        let percent = if self.is_dead { 100 } else { self.loss_percent };
        let skip_one_from_percent = SockFilter::new(0x35, 1, 0, percent);
        socket
            .attach_filter(&[LOAD_RANDOM, MODULO_100, skip_one_from_percent, DROP, KEEP])
            .unwrap();
    }
}

impl KubeletPort {
    pub async fn open(ip: IpAddr) -> Self {
        let listener = Arc::new(TcpListener::bind((ip, 0)).await.unwrap());
        let state = Arc::new(Mutex::new(State::default()));
        let (accepting, shared) = (Arc::clone(&listener), Arc::clone(&state));
        let server = tokio::spawn(async move {
            while let Ok((connection, _)) = accepting.accept().await {
                let mut state = shared.lock();
                state.filter(SockRef::from(&connection));
                state.connections.push(connection);
                state.accepted += 1;
            }
        });
        let (address, _server) = (listener.local_addr().unwrap(), AbortOnDropHandle::new(server));
        Self { address, listener, state, _server }
    }

    pub fn announce_in(&self, node: &mut Value) {
        let (status, address) = (&mut node["status"], self.address);
        status["addresses"] = json!([{"type": "InternalIP", "address": address.ip()}]);
        status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": address.port()}});
    }

    /// Of the packets that come in, whether or not the machine runs. 100 is a firewall.
    pub fn lose(&self, percent: u32) {
        self.change(|state| state.loss_percent = percent);
    }

    pub fn die(&self) {
        self.change(|state| state.is_dead = true);
    }

    /// The kubelet starts, after a boot or a restart, and knows no earlier connection.
    pub fn start(&self) {
        self.change(|state| (state.is_dead, state.connections) = (false, Vec::new()));
    }

    /// A real kubelet would log a line for each.
    pub fn connections_so_far(&self) -> usize {
        self.state.lock().accepted
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        change(&mut state);
        state.filter(SockRef::from(&*self.listener));
        state.connections.iter().for_each(|connection| state.filter(SockRef::from(connection)));
    }
}
