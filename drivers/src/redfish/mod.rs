//! The Redfish drivers, for a system behind its BMC and for an outlet of a PDU.

mod account;
mod address;
mod boot;
mod chassis;
mod client;
mod discovery;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod keeper;
mod log_page;
mod logs;
mod nmi;
mod outlet;
mod pdu;
mod privilege;
mod reply;
mod reset;
mod service;
mod system;
mod unread;
mod veto;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::Instant;
use url::Url;

use self::account::{Account, User};
use self::address::{Address, path};
use self::client::Client;
use self::discovery::Choice;
use self::keeper::SessionKeeper;
use self::pdu::PduOutlet;
use self::reset::Offer;
use self::service::Service;
use self::system::System;
use self::veto::ChassisVeto;
use crate::backend::Backend;
use crate::tls::Tls;
use crate::{
    Call, Command, DeviceSpec, Driver, Error, ErrorKind, Gate, Identity, LogEntry, Permission,
    Power, Profile, RateLimit, Reading, Registry, SpecError, SpecField, Switch, Trust,
};

pub(crate) const BACKEND: Backend = Backend { checks_chassis: true, ..Backend::new(SCHEMES, open) };

/// All but the first are Metal3's, which differ only in how they boot a machine.
const SCHEMES: &[&str] = &[
    "redfish",
    "redfish-virtualmedia",
    "redfish-uefihttp",
    "idrac-redfish",
    "idrac-virtualmedia",
    "ilo5-redfish",
    "ilo5-virtualmedia",
];

const DEFAULT_RATE: RateLimit =
    RateLimit { interval: Duration::from_millis(100), burst: NonZeroU32::new(20).unwrap() };
/// How often a check looks again at which systems there are.
const REDISCOVERY: Duration = Duration::from_secs(10 * 60);
/// How long the system that a reading fetched serves the check that follows it.
const CHECK_AFTER_READ: Duration = Duration::from_secs(5);

struct Redfish {
    profile: Profile,
    expected: Identity,

    client: Arc<Client>,
    session: SessionKeeper,
    chassis: ChassisVeto,
    known: Mutex<Known>,
}

/// What saves requests. No reading is ever made from it.
#[derive(Default)]
struct Known {
    choice: Option<Choice>,

    /// As last read, for its reset action. A check, which ends a probe, lets go of it.
    system: Option<Box<System>>,
    /// The reset types that an `ActionInfo` listed.
    action_info: Option<Box<(Url, Vec<String>)>>,
    /// When the latest reading ended, unless it failed or a check has used its system.
    read_at: Option<Instant>,
    /// An off was accepted as a task, and the system has not read off since.
    has_unfinished_task: bool,
    /// An off has gone out, and no reading since.
    follows_an_off: bool,
}

fn open(spec: DeviceSpec, registry: &mut Registry) -> Result<Arc<dyn Driver>, SpecError> {
    let address = Address::parse(&spec.address)?;
    if address.root.scheme() == "http"
        && matches!(spec.trust, Trust::Pins(_) | Trust::Authorities(_))
    {
        let message = "a +http address has no certificate to check; remove `+http`, or `tls`";
        return Err(SpecError::new(SpecField::Trust, message));
    }
    let login = match (&spec.credentials.username, &spec.credentials.password) {
        (Some(username), Some(password)) => Some((username.as_str(), password)),
        (None, None) => None,
        _ => {
            let message = "Redfish needs both a user name and a password; add the missing one";
            return Err(SpecError::credentials(message));
        }
    };
    let tls = Tls::new(&spec.trust, registry)?;
    let endpoint = address.endpoint();
    let limiter = registry.limiter(&endpoint, DEFAULT_RATE, spec.rate_limit);
    // With the password in the key, a wrong one neither blocks a right one nor borrows its session.
    let (username, password) = login.map_or(("", ""), |(name, key)| (name, key.expose_secret()));
    let key = [address.root.as_str(), username, password].map(str::as_bytes);
    let user =
        login.map(|(name, password)| registry.shared(&key[1..], || User::new(name, password)));
    let client = Arc::new(Client {
        http: crate::http::Client::new(&address.root, tls, limiter)
            .among_others(&endpoint, registry),
        service: registry.shared(&key, || Service::new(address.root.clone(), Account::new(user))),
    });
    let mut profile = Profile::new("redfish", spec.address, address.place(&spec.identity));
    let session = SessionKeeper::new(&client);
    if let Some(url) = address.outlet {
        if spec.skips_chassis {
            let message = "an outlet has no `chassisCheck`; remove it";
            return Err(SpecError::new(SpecField::Address, message));
        }
        let name = address.outlet_name;
        (profile.is_outlet, profile.identified_by_address) = (true, name.is_some());
        let countdown = registry.shared(&[profile.place.as_bytes()], Default::default);
        let outlet = PduOutlet { profile, url, name, client, session, countdown };
        return Ok(Arc::new(outlet));
    }
    (profile.can_interrupt, profile.has_event_log) = (true, true);
    let choice =
        address.system.clone().map(|url| Choice { url, by_identity: false, surveyed: None });
    Ok(Arc::new(Redfish {
        profile,
        expected: spec.identity,

        session,
        client,
        chassis: ChassisVeto::new(spec.skips_chassis),
        known: Mutex::new(Known { choice, ..Known::default() }),
    }))
}

impl Redfish {
    /// Reads the system, and looks for it anew if it has moved.
    async fn fetch(&self, call: &Call) -> Result<System, Error> {
        let start = Instant::now();
        loop {
            let known = self.known.lock().choice.clone();
            let (choice, just_read) = match known {
                Some(choice) => (choice, None),
                None => self.discover(call).await?,
            };
            let result = match just_read {
                Some(system) => Ok(system),
                None => System::fetch(&self.client, &choice.url, call).await,
            };
            let moved = match &result {
                Ok(system) if choice.by_identity => {
                    !self.expected.unproven_by(&system.identity).is_empty()
                }
                Ok(system) => self.expected.contradicts(&system.identity),
                Err(error) => error.kind() == ErrorKind::NotFound,
            };
            if moved && choice.surveyed.is_some_and(|at| at < start) {
                self.client.service.discovery.forget();
                *self.known.lock() = Known::default();
                continue;
            }
            let system = result?;
            let mut known = self.known.lock();
            // Saves iLO's redirect to a trailing slash. An alias is looked up each time.
            if let Some(choice) = &mut known.choice
                && path(&choice.url) == path(&system.url)
            {
                choice.url = system.url.clone();
            }
            known.has_unfinished_task &= system.power != Power::Off;
            known.system = Some(system.clone().into());
            return Ok(system);
        }
    }

    async fn discover(&self, call: &Call) -> Result<(Choice, Option<System>), Error> {
        let found = self.client.service.discovery.find(&self.client, &self.expected, call).await;
        let mut known = self.known.lock();
        match found.as_ref().map_err(Error::kind) {
            Ok((choice, _)) => known.choice = Some(choice.clone()),
            Err(ErrorKind::Ambiguous | ErrorKind::WrongMachine) => *known = Known::default(),
            Err(_) => {}
        }
        found
    }

    /// The system for a check: the one that was just read, or that a fence on a slow BMC has read.
    async fn system_to_check(&self, call: &Call) -> Result<System, Error> {
        let just_read = {
            let mut known = self.known.lock();
            let is_fresh = known.read_at.take().is_some_and(|at| at.elapsed() < CHECK_AFTER_READ);
            known.system.clone().filter(|_| is_fresh || self.client.http.would_delay_fencing())
        };
        let system = match just_read {
            Some(system) => *system,
            None => self.fetch(call).await?,
        };
        let Some(old) = self.known.lock().choice.clone() else { return Ok(system) };
        let http = &self.client.http;
        if old.surveyed.is_none_or(|at| at.elapsed() < REDISCOVERY) || http.would_delay_fencing() {
            return Ok(system);
        }
        // The BMC may list more systems by now. If the look fails, the known
        // system still serves a fence, unless the choice has become ambiguous.
        match http.optional(call, self.discover(call)).await {
            Some(Ok((new, _))) if path(&new.url) != path(&old.url) => self.fetch(call).await,
            Some(Err(error)) if self.known.lock().choice.is_none() => Err(error),
            _ => Ok(system),
        }
    }
}

#[async_trait]
impl Driver for Redfish {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        self.known.lock().read_at = None;
        // A login can share the off's connection only once a reading has shown that to work.
        if !std::mem::take(&mut self.known.lock().follows_an_off) {
            self.session.tend(call).await;
        }
        let system = self.fetch(call).await?;
        let reading = self.chassis.reading(&system, &self.client, call).await?;
        self.known.lock().read_at = Some(Instant::now());
        Ok(Reading { boot: system.boot, ..reading })
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        self.chassis.forget_agreement();
        self.reset(command, call).await?;
        self.chassis.note_accepted(command.to);
        self.known.lock().follows_an_off = command.to == Switch::Off;
        Ok(())
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        let system = self.system_to_check(call).await?;
        reset::target(&system)?;
        // What follows uses the root's links, and makes do or asks again if it has none.
        self.client.in_spare_time(call, self.client.root(call)).await.ok();
        self.session.tend(call).await;
        self.chassis.check(&system, &self.client, call).await?;
        let delays_a_fence = self.client.http.would_delay_fencing();
        let list_time = if delays_a_fence { Duration::ZERO } else { Duration::MAX };
        let offer = self.offer(&system, Switch::Off, list_time, call).await;
        if let Offer::Missing(error) = offer {
            return Err(error);
        }
        let permission =
            self.client.service.privilege.check(&self.client, "ForceOff is offered", call).await?;
        // A check ends a probe, and the next is a minute away.
        if self.client.http.hang_up() {
            self.known.lock().system = None;
        }
        Ok(match offer {
            Offer::Listed(_) => permission,
            _ => {
                Permission::Unverified("the system does not show whether it takes ForceOff".into())
            }
        })
    }

    async fn interrupt(&self, place: &str, gate: &dyn Gate, call: &Call) -> Result<(), Error> {
        self.send_nmi(place, gate, call).await
    }

    async fn event_log(&self, call: &Call) -> Result<Vec<LogEntry>, Error> {
        let known = self.known.lock().system.as_ref().map(|system| system.url.clone());
        let url = match known {
            Some(url) => url,
            None => self.fetch(call).await?.url,
        };
        logs::last_entries(&self.client, &url, &self.expected, call).await
    }

    async fn close(&self) {
        self.session.close().await;
    }
}
