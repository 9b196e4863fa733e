//! An IPMI 2.0 BMC with cipher suites 3 and 17, and a [`Relay`] that mistreats datagrams.
//!
//! It shares no code with the driver, so that a mistake in one shows against the other.

mod commands;
mod handshake;
mod relay;
mod service;
mod wire;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::net::UdpSocket;
use tokio_util::task::AbortOnDropHandle;

pub use self::relay::{Direction, Relay};
use self::service::{Service, Settings};
use crate::Machine;

/// A way in which real BMCs depart from the specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Quirk {
    /// It does not answer a proposal of a suite that it lacks.
    IgnoresUnknownSuites,
    /// It answers every proposal with its first suite.
    ImposesSuite,
    /// It does not answer a login with an unknown name.
    IgnoresUnknownUsers,
    /// It makes the keys from Open Session's privilege level, not from RAKP 1's.
    KeysFromOpenSession,
    /// RAKP 2 has a stray byte at its end.
    LongAuthCode,
    /// It denies having IPMI 2.0 and named users.
    FalseCapabilities,
    /// Its replies have wrong checksums.
    BadChecksums,
    /// It offers no IPMI 1.5.
    OnlyIpmi2,
    /// A RAKP 2 or 4 that refuses has 0 for its tag and session id.
    UntaggedRefusals,
    /// It clears the power bit when it accepts an off, and not when the power goes.
    EarlyOff,
}

/// What a hook does with a request, in place of the BMC.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Answer {
    /// Nothing.
    Silence,
    /// It sends this completion code and data.
    Reply(Vec<u8>),
    /// The same, but neither encrypted nor authenticated.
    Unprotected(Vec<u8>),
}

/// What a BMC has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// All datagrams.
    pub datagrams: usize,
    /// Open Session requests.
    pub proposals: usize,
    /// Sessions activated.
    pub logins: usize,
    /// Handshakes that gave a user name, and have not proved its password.
    pub failed_logins: usize,
    /// Session slots in use, also by unfinished handshakes.
    pub open_sessions: usize,
}

/// Sets a [`Bmc`] up.
#[must_use]
pub struct Builder(Settings);

impl Builder {
    /// Sets the one account. The default is `admin` with `sim-password`.
    pub fn credentials(mut self, username: &str, password: &str) -> Self {
        (self.0.username, self.0.password) = (username.into(), password.into());
        self
    }

    /// Sets the key Kg.
    pub fn kg(mut self, kg: &[u8]) -> Self {
        self.0.kg = Some(kg.into());
        self
    }

    /// Limits the account to a level: 2 is user, 3 operator, and 4, the default, administrator.
    pub fn privilege_limit(mut self, level: u8) -> Self {
        self.0.privilege_limit = level;
        self
    }

    /// Enables only these of the cipher suites 17 and 3.
    pub fn suites(mut self, ids: &[u8]) -> Self {
        self.0.suites.retain(|suite| ids.contains(&suite.id));
        self
    }

    /// Sets how many sessions may be open at once. The default is 15.
    pub fn session_slots(mut self, slots: usize) -> Self {
        self.0.session_slots = slots;
        self
    }

    /// Adds a quirk.
    pub fn quirk(mut self, quirk: Quirk) -> Self {
        self.0.quirks.push(quirk);
        self
    }

    /// Starts the BMC for `machine`, on the current runtime and a free port of 127.0.0.1.
    pub async fn start(self, machine: &Machine) -> io::Result<Bmc> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = socket.local_addr()?;
        let service = Arc::new(Mutex::new(Service::new(self.0, machine.clone())));
        let task = tokio::spawn(serve(socket, service.clone(), machine.clone()));
        Ok(Bmc { address, service, _task: AbortOnDropHandle::new(task) })
    }
}

async fn serve(socket: UdpSocket, service: Arc<Mutex<Service>>, machine: Machine) {
    let mut buffer = [0; 1024];
    while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
        service.lock().counts.datagrams += 1;
        if !machine.answers().await {
            continue;
        }
        let reply = service.lock().answer(&buffer[..length]);
        if let Some(reply) = reply {
            socket.send_to(&reply, peer).await.ok();
        }
    }
}

/// A running BMC. Dropping it closes its port.
pub struct Bmc {
    address: SocketAddr,
    service: Arc<Mutex<Service>>,
    _task: AbortOnDropHandle<()>,
}

impl Bmc {
    /// A BMC with both suites, no Kg and no quirks.
    pub fn builder() -> Builder {
        Builder(Settings {
            username: "admin".into(),
            password: "sim-password".into(),
            kg: None,
            privilege_limit: 4,
            suites: wire::SUITES.into(),
            session_slots: 15,
            quirks: Vec::new(),
            sel: Vec::new(),
        })
    }

    /// Where it listens.
    pub fn socket_address(&self) -> SocketAddr {
        self.address
    }

    /// Its address for a configuration file.
    pub fn address(&self) -> String {
        format!("ipmi://{}", self.address)
    }

    /// Replaces the records of its System Event Log, oldest first. Each begins with its id.
    pub fn set_sel(&self, records: Vec<[u8; 16]>) {
        self.service.lock().settings.sel = records;
    }

    /// Forgets every session, as a reset or an idle time-out does.
    pub fn expire_sessions(&self) {
        self.service.lock().sessions.clear();
    }

    /// Shows `hook` the network function and command of every request within a session.
    /// Later hooks come first. A hook must not call this BMC.
    pub fn intercept(&self, hook: impl FnMut(u8, u8) -> Option<Answer> + Send + 'static) {
        self.service.lock().hooks.push(Box::new(hook));
    }

    /// What it has seen so far.
    pub fn counts(&self) -> Counts {
        let service = self.service.lock();
        Counts { open_sessions: service.sessions.len(), ..service.counts }
    }
}
