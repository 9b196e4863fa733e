//! A Redfish BMC.
//!
//! Its machines are `/redfish/v1/Systems/1`, `/2` and so on, unless it serves a
//! folder. With outlets, it is a PDU.

mod history;
mod latency;
mod outlet;
mod service;
mod tree;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use self::service::{Account, Service};
use self::tree::Tree;
use crate::http::Server;
use crate::{Machine, Reply, Request, Tls};

/// The ways to log in that a BMC accepts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Login {
    /// Basic authentication and sessions.
    #[default]
    Both,
    /// Basic authentication only; there is no session service.
    Basic,
    /// Sessions only.
    Sessions,
    /// It asks for no login.
    None,
}

/// What a BMC has seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// All requests.
    pub requests: usize,
    /// Sessions created.
    pub logins: usize,
    /// Requests with a wrong user name or password.
    pub failed_logins: usize,
    /// Sessions that have neither been deleted nor lapsed.
    pub open_sessions: usize,
}

/// Sets a [`Bmc`] up.
#[must_use]
pub struct Builder {
    machines: Vec<Machine>,
    outlets: Vec<Machine>,
    folder: Option<PathBuf>,
    account: Account,
    tls: Option<Tls>,
    listen: SocketAddr,
}

impl Builder {
    /// Adds a machine.
    pub fn machine(mut self, machine: &Machine) -> Self {
        self.machines.push(machine.clone());
        self
    }

    /// Adds an outlet, which is live while `supply` is on. They are
    /// `/redfish/v1/PowerEquipment/RackPDUs/1/Outlets/1`, `/2` and so on.
    #[doc(hidden)]
    pub fn outlet(mut self, supply: &Machine) -> Self {
        self.outlets.push(supply.clone());
        self
    }

    /// Serves captured responses instead, a URI from `<folder><URI>/index.json`.
    /// Each system with a reset action becomes one of [`Bmc::machines`].
    #[doc(hidden)]
    pub fn folder(mut self, folder: impl Into<PathBuf>) -> Self {
        self.folder = Some(folder.into());
        self
    }

    /// Sets the one account. The default is `admin` with `sim-password`.
    pub fn credentials(mut self, username: &str, password: &str) -> Self {
        (self.account.username, self.account.password) = (username.into(), password.into());
        self
    }

    /// Gives the account a role that may read but not switch.
    pub fn read_only(mut self) -> Self {
        self.account.read_only = true;
        self
    }

    /// Sets the ways to log in.
    #[doc(hidden)]
    pub fn login(mut self, login: Login) -> Self {
        self.account.login = login;
        self
    }

    /// Sets how many sessions may be open at once. The default is 8.
    #[doc(hidden)]
    pub fn session_slots(mut self, slots: usize) -> Self {
        self.account.session_slots = slots;
        self
    }

    /// Serves HTTPS instead of HTTP.
    pub fn tls(mut self, tls: &Tls) -> Self {
        self.tls = Some(tls.clone());
        self
    }

    /// Listens here instead of on a free port of 127.0.0.1.
    pub fn listen(mut self, address: SocketAddr) -> Self {
        self.listen = address;
        self
    }

    /// Starts the BMC on the current runtime.
    pub async fn start(self) -> io::Result<Bmc> {
        let mut tree = match &self.folder {
            Some(folder) => Tree::load(folder)?,
            None => Tree::generate(&self.machines, &self.account),
        };
        self.outlets.iter().for_each(|supply| tree.add_outlet(supply));
        let service = Arc::new(Service::new(tree, self.account));
        let server = Server::start(self.listen, self.tls.as_ref(), service.clone()).await?;
        Ok(Bmc { service, server, tls: self.tls })
    }
}

/// A running BMC. Dropping it closes its port.
pub struct Bmc {
    service: Arc<Service>,
    server: Server,
    tls: Option<Tls>,
}

impl Bmc {
    /// A BMC without machines, on plain HTTP.
    pub fn builder() -> Builder {
        Builder {
            machines: Vec::new(),
            outlets: Vec::new(),
            folder: None,
            account: Account {
                username: "admin".into(),
                password: "sim-password".into(),
                read_only: false,
                login: Login::default(),
                session_slots: 8,
            },
            tls: None,
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
        }
    }

    /// Where it listens.
    pub fn socket_address(&self) -> SocketAddr {
        self.server.address
    }

    /// Its address for a configuration file, without a system path.
    pub fn address(&self) -> String {
        let scheme = if self.tls.is_some() { "redfish" } else { "redfish+http" };
        format!("{scheme}://{}", self.server.address)
    }

    /// The address of each of [`machines`](Self::machines), with its system path.
    pub fn system_addresses(&self) -> Vec<String> {
        let state = self.service.state.lock();
        state.tree.systems.iter().map(|system| self.address() + &system.path).collect()
    }

    /// The machines that it can switch.
    pub fn machines(&self) -> Vec<Machine> {
        let state = self.service.state.lock();
        state.tree.systems.iter().map(|system| system.machine.clone()).collect()
    }

    /// Its certificate, if it serves HTTPS.
    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// The account's name.
    pub fn username(&self) -> String {
        self.service.state.lock().account.username.clone()
    }

    /// The account's password.
    pub fn password(&self) -> String {
        self.service.state.lock().account.password.clone()
    }

    /// Changes the account's password.
    pub fn set_password(&self, password: &str) {
        self.service.state.lock().account.password = password.into();
    }

    /// Lets every open session lapse.
    #[doc(hidden)]
    pub fn expire_sessions(&self) {
        self.service.state.lock().sessions.clear();
    }

    /// Turns the next `requests` away with `status` (429 or 503) and a `Retry-After`.
    pub fn throttle(&self, requests: usize, status: u16, retry_after: Duration) {
        let reply = Reply::new(status).header("retry-after", &retry_after.as_secs().to_string());
        let mut left = requests;
        self.intercept(move |_| {
            left = left.checked_sub(1)?;
            Some(reply.clone())
        });
    }

    /// Answers an `On` with 409 for `time` after each `ForceOff`, as an iDRAC10 does.
    /// A new time also applies to an earlier off, so zero ends the refusals.
    #[doc(hidden)]
    pub fn refuse_on_after_off(&self, time: Duration) {
        self.service.state.lock().refuses_on_for = time;
    }

    /// Takes `time` over each request from now on.
    #[doc(hidden)]
    pub fn delay_replies(&self, time: impl Fn(&Request) -> Duration + Send + 'static) {
        self.service.state.lock().latency.reply_time = Some(Box::new(time));
    }

    /// Starts on a [delayed](Self::delay_replies) request only when the one before it is done.
    #[doc(hidden)]
    pub fn serve_one_at_a_time(&self) {
        self.service.state.lock().latency.is_serial = true;
    }

    /// The most [delayed](Self::delay_replies) requests that were ever unanswered at once.
    #[doc(hidden)]
    pub fn longest_queue(&self) -> usize {
        self.service.state.lock().latency.longest_queue
    }

    /// Shows `hook` every request before the login is checked. If it returns a
    /// reply, that is sent instead. Later hooks come first. A hook must not call this BMC.
    #[doc(hidden)]
    pub fn intercept(&self, hook: impl FnMut(&Request) -> Option<Reply> + Send + 'static) {
        self.service.state.lock().hooks.push(Box::new(hook));
    }

    /// Changes, creates or (with `null`) deletes a resource by a JSON merge patch.
    /// A machine's `PowerState`, `UUID` and `SerialNumber` still come from its [`Machine`].
    #[doc(hidden)]
    pub fn patch(&self, path: &str, patch: Value) {
        self.service.state.lock().tree.patch(path, patch);
    }

    /// What it has seen so far.
    pub fn counts(&self) -> Counts {
        let state = self.service.state.lock();
        Counts { open_sessions: state.sessions.len(), ..state.counts }
    }

    /// The requests since the last call, oldest first; at most the latest thousand.
    #[doc(hidden)]
    pub fn take_requests(&self) -> Vec<Request> {
        self.service.state.lock().log.drain(..).collect()
    }
}
