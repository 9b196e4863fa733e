//! The libvirt driver, which speaks the daemon's RPC protocol.

mod address;
mod connection;
mod daemon;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod host_keys;
mod in_flight;
mod last_command;
mod last_seen;
mod reading;
mod ssh;
mod state;
mod switch;
mod transport;
mod wire;
mod xdr;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use secrecy::ExposeSecret;
use uuid::Uuid;

use self::address::{Address, Endpoint, Selector};
use self::daemon::{Daemon, Requests};
use self::in_flight::InFlight;
use self::last_command::LastCommand;
use self::last_seen::LastSeen;
use self::transport::Dialer;
use self::wire::{Domain, Fault, Procedure};
use self::xdr::Writer;
use crate::backend::Backend;
use crate::secrets::Secrets;
use crate::{
    Call, Command, Credentials, DeviceSpec, Driver, Error, Gate, Permission, Profile, RateLimit,
    Reading, Registry, SpecError,
};

pub(crate) const BACKEND: Backend = Backend::new(&["qemu"], open);

/// An off reading takes four requests, and a host may have hundreds of domains.
const DEFAULT_RATE: RateLimit =
    RateLimit { interval: Duration::from_millis(1), burst: NonZeroU32::new(1000).unwrap() };
/// Asks for a domain's XML with its secrets, which a read-only connection may not do.
const SECURE_XML: u32 = 1;

struct Libvirt {
    profile: Profile,
    daemon: Arc<Daemon>,
    domain: Selector,
    expected: Option<Uuid>,
    discards_saved: bool,
    is_strict: bool,
    last_command: Arc<LastCommand>,
    last_seen: Arc<LastSeen>,
    in_flight: InFlight,
}

fn open(spec: DeviceSpec, registry: &mut Registry) -> Result<Arc<dyn Driver>, SpecError> {
    let mut address = Address::parse(&spec.address)?;
    let daemon = shared_daemon(&address.endpoint, &spec, registry)?;
    // Each user has a session of their own.
    address.endpoint.user = address.endpoint.user.or(spec.credentials.username);
    let mut profile = Profile::new("libvirt", spec.address, address.place());
    (profile.partial_view, profile.can_interrupt) = (true, true);
    // These are about the domain, so they outlast a change of credentials.
    let last_command = registry.shared(&[profile.place.as_bytes()], LastCommand::default);
    let last_seen = registry.shared(&[profile.place.as_bytes()], LastSeen::default);
    Ok(Arc::new(Libvirt {
        profile,
        daemon,
        domain: address.domain,
        expected: spec.identity.uuid().and_then(|uuid| uuid.to_string().parse().ok()),
        discards_saved: address.discards_saved,
        is_strict: address.is_strict,
        last_command,
        last_seen,
        in_flight: InFlight::default(),
    }))
}

/// A device shares a connection only with those that would log in, and trust, exactly as it does.
fn shared_daemon(
    endpoint: &Endpoint,
    spec: &DeviceSpec,
    registry: &mut Registry,
) -> Result<Arc<Daemon>, SpecError> {
    let limiter = registry.limiter(&endpoint.key(), DEFAULT_RATE, spec.rate_limit);
    let dialer = Dialer::new(endpoint, spec, registry)?;
    let Credentials { username, password, ssh_key, certificates, .. } = &spec.credentials;
    let [password, ssh_key] = [password, ssh_key]
        .map(|secret| secret.as_ref().map_or("", |secret| secret.expose_secret()));
    let rest = format!("{:?}", (endpoint, username, certificates, &spec.trust, &spec.host_keys));
    Ok(registry.shared(&[&*rest, password, ssh_key].map(str::as_bytes), || {
        Daemon::new(endpoint.clone(), dialer, limiter, Secrets::default().with(password))
    }))
}

impl Libvirt {
    async fn find(&self, requests: &Requests<'_>) -> Result<Option<Domain>, Error> {
        let uuid = match &self.domain {
            Selector::Uuid(uuid) => Some(*uuid),
            Selector::Name(name) => {
                let name = Writer::default().string(name.as_bytes());
                if let Some(domain) =
                    requests.ask(Procedure::LookupByName, name, Domain::read).await?
                {
                    return Ok(Some(domain));
                }
                // A migration can rename a domain, and it must not then pass for absent.
                self.expected.or_else(|| Some(self.last_command.destroyed()?.uuid))
            }
        };
        let Some(uuid) = uuid else { return Ok(None) };
        requests
            .ask(Procedure::LookupByUuid, Writer::default().raw(uuid.as_bytes()), Domain::read)
            .await
    }
}

#[async_trait]
impl Driver for Libvirt {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        Ok(self.look(&self.daemon.requests(call).await?).await?.0)
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        self.command(&self.daemon.requests(call).await?, command).await
    }

    async fn interrupt(&self, place: &str, gate: &dyn Gate, call: &Call) -> Result<(), Error> {
        self.inject_nmi(&self.daemon.requests(call).await?, place, gate).await
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        let requests = self.daemon.requests(call).await?;
        // The daemon checks the connection before it looks for the domain, so no secret comes.
        let probe = Domain::nonexistent().arguments().u32(SECURE_XML);
        match requests.request(Procedure::GetXmlDesc, probe).await? {
            Err(fault) if fault.code != Fault::NO_DOMAIN => {
                return Err(self.daemon.explain(&fault));
            }
            _ => {}
        }
        if let (_, Some(doubt)) = self.look(&requests).await? {
            return Err(doubt.error());
        }
        let mut text = "the connection is read-write, but libvirt shows no access rules".to_owned();
        if let Some(domain) = self.find(&requests).await? {
            if requests.flag(Procedure::GetAutostart, domain.arguments()).await? == Some(true) {
                text +=
                    "; warning: autostart is on, so the host's next boot starts a fenced domain";
            }
            if requests.flag(Procedure::IsPersistent, domain.arguments()).await? == Some(false) {
                text += "; the domain is transient, so it cannot be switched on again";
            }
        }
        Ok(Permission::Unverified(text))
    }

    async fn close(&self) {
        self.daemon.close().await;
    }
}
