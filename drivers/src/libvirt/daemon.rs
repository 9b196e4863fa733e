//! One account at one daemon: the connection that its domains share.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;

use super::address::{Endpoint, Transport};
use super::connection::Connection;
use super::transport::Dialer;
use super::wire::{Domain, Fault, Procedure, Reply};
use super::xdr::{Reader, Writer};
use crate::limiter::Limiter;
use crate::login::LoginGuard;
use crate::secrets::Secrets;
use crate::{Call, Error, ErrorKind};

const NO_AUTH: u32 = 0;
const POLKIT: u32 = 2;
const KEEPALIVE_FEATURE: u32 = 10;
/// Closing must not hold up a shutdown.
const CLOSE_TIME: Duration = Duration::from_secs(1);

pub(super) struct Daemon {
    pub(super) endpoint: Endpoint,
    dialer: Dialer,
    limiter: Arc<Limiter>,
    secrets: Secrets,
    login: LoginGuard,
    connection: Mutex<Option<Arc<Connection>>>,
}

/// The requests of one call. All go over one connection, so one daemon answers them all.
pub(super) struct Requests<'a> {
    pub(super) daemon: &'a Daemon,
    pub(super) connection: Arc<Connection>,
    pub(super) call: &'a Call,
}

impl Daemon {
    pub(super) fn new(
        endpoint: Endpoint,
        dialer: Dialer,
        limiter: Arc<Limiter>,
        secrets: Secrets,
    ) -> Self {
        let (login, connection) = Default::default();
        Self { endpoint, dialer, limiter, secrets, login, connection }
    }

    #[expect(clippy::manual_async_fn, reason = "or each driver method proves `Send` anew")]
    pub(super) fn requests<'a>(
        &'a self,
        call: &'a Call,
    ) -> impl Future<Output = Result<Requests<'a>, Error>> + Send {
        async move {
            Ok(Requests {
                daemon: self,
                connection: self.login.retrying(|| self.connection(call)).await?,
                call,
            })
        }
    }

    fn healthy_connection(&self) -> Option<Arc<Connection>> {
        let mut connection = self.connection.lock();
        connection.take_if(|connection| !connection.is_healthy());
        connection.clone()
    }

    /// Only a trial connects, so calls that come together make one connection.
    async fn connection(&self, call: &Call) -> Result<Arc<Connection>, Error> {
        let attempt = loop {
            if let Some(connection) = self.healthy_connection() {
                return Ok(connection);
            }
            let attempt = self.login.attempt(call).await?;
            if self.healthy_connection().is_some() {
                attempt.undecided();
            } else if attempt.is_trial() {
                break attempt;
            } else {
                attempt.lapsed();
            }
        };
        match self.connect(call).await {
            Ok(connection) => {
                *self.connection.lock() = Some(connection.clone());
                attempt.accepted();
                Ok(connection)
            }
            // Only sshd locks accounts and bans addresses.
            Err(error)
                if error.kind() == ErrorKind::Auth && self.endpoint.transport == Transport::Ssh =>
            {
                Err(attempt.rejected(&error.to_string()))
            }
            Err(error) => {
                attempt.undecided();
                Err(error)
            }
        }
    }

    async fn connect(&self, call: &Call) -> Result<Arc<Connection>, Error> {
        self.limiter.admit(call).await?;
        let connection = Connection::new(self.dialer.dial(&self.endpoint, call).await?);
        let ask = async |procedure, arguments| {
            let reply = connection.send(procedure, arguments)?.reply().await?;
            call.answered();
            reply.map_err(|fault| self.explain(&fault))
        };
        let offered = ask(Procedure::AuthList, Writer::default()).await;
        let offered = offered.map_err(|error| self.suggest_ssh_helper(error))?;
        let mut offered = Reader(&offered);
        match if offered.u32()? == 0 { NO_AUTH } else { offered.u32()? } {
            NO_AUTH => {}
            POLKIT => _ = ask(Procedure::AuthPolkit, Writer::default()).await?,
            _ => {
                return Err(Error::new(ErrorKind::Refused, "the daemon demands SASL")
                    .with_remedy("use qemu+ssh, or qemu+tls with a client certificate"));
            }
        }
        // The question itself makes the daemon send pings, and some demand it.
        ask(Procedure::SupportsFeature, Writer::default().u32(KEEPALIVE_FEATURE)).await?;
        let uri = Writer::default().u32(1).string(self.endpoint.local_uri().as_bytes());
        ask(Procedure::ConnectOpen, uri.u32(0)).await?;
        Ok(connection)
    }

    fn suggest_ssh_helper(&self, error: Error) -> Error {
        let Endpoint { transport, socket, .. } = &self.endpoint;
        if *transport != Transport::Ssh
            || socket.is_some()
            || error.kind() != ErrorKind::Unreachable
        {
            return error;
        }
        error.with_remedy(format!(
            "check that the user can run `virt-ssh-helper {}` on the host, or add `socket=`",
            self.endpoint.local_uri()
        ))
    }

    pub(super) fn explain(&self, fault: &Fault) -> Error {
        let (kind, remedy) = match fault.code {
            Fault::READ_ONLY => {
                (ErrorKind::Refused, "use libvirt's read-write socket, not one that ends in -ro")
            }
            Fault::ACCESS_DENIED | Fault::AUTH_FAILED | Fault::NO_AUTH_AGENT => (
                ErrorKind::Refused,
                "let the user manage the domain: see the `libvirt` group and polkit's rules",
            ),
            Fault::NO_DOMAIN => (ErrorKind::NotFound, "check `domain=` against `virsh list --all`"),
            _ => (ErrorKind::Device, "see the libvirt daemon's log"),
        };
        let message =
            format!("libvirt error {}: {}", fault.code, self.secrets.quote(&fault.message));
        Error::new(kind, message).with_remedy(remedy)
    }

    pub(super) async fn close(&self) {
        let Some(connection) = self.connection.lock().take() else { return };
        if let Ok(close) = connection.send(Procedure::ConnectClose, Writer::default()) {
            timeout(CLOSE_TIME, close.reply()).await.ok();
        }
        connection.hang_up();
    }
}

impl Requests<'_> {
    /// Waits until one request may go.
    pub(super) async fn admit(&self) -> Result<(), Error> {
        self.daemon.limiter.admit(self.call).await
    }

    pub(super) async fn request(
        &self,
        procedure: Procedure,
        arguments: Writer,
    ) -> Result<Reply, Error> {
        self.admit().await?;
        let reply = self.connection.send(procedure, arguments)?.reply().await?;
        self.call.answered();
        Ok(reply)
    }

    /// Gives `None` if the daemon has no such domain.
    pub(super) async fn ask<T>(
        &self,
        procedure: Procedure,
        arguments: Writer,
        read: impl FnOnce(&mut Reader) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        match self.request(procedure, arguments).await? {
            Ok(body) => Reader(&body).all(read).map(Some),
            Err(fault) if fault.code == Fault::NO_DOMAIN => Ok(None),
            Err(fault) => Err(self.daemon.explain(&fault)),
        }
    }

    pub(super) async fn flag(
        &self,
        procedure: Procedure,
        arguments: Writer,
    ) -> Result<Option<bool>, Error> {
        self.ask(procedure, arguments, |reader| reader.bool()).await
    }

    pub(super) async fn has_saved_image(&self, domain: &Domain) -> Result<Option<bool>, Error> {
        self.flag(Procedure::HasManagedSaveImage, domain.arguments().u32(0)).await
    }
}
