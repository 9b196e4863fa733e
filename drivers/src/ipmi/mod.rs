//! The IPMI 2.0 driver.
//!
//! `packet`, `suite`, `handshake`, `session`, `commands` and `sel_record` are the protocol, and
//! do no I/O. `wire`, `link`, `guid`, `sel` and `account` put it on a socket and a clock.

mod account;
mod address;
mod commands;
mod config;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod guid;
mod handshake;
mod link;
mod login;
mod packet;
mod sel;
mod sel_record;
mod session;
mod suite;
#[cfg(test)]
mod tests;
mod wire;

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use ipmi_rs_core::app::auth::PrivilegeLevel;
use parking_lot::Mutex;

use self::account::Account;
use self::address::Address;
use self::commands::{ChassisControl, ChassisStatus, GetChassisStatus, POWER_REMEDY};
use self::link::{Failure, Lease};
use self::login::Login;
use crate::backend::Backend;
use crate::{
    Call, Command, DeviceSpec, Driver, Error, ErrorKind, Gate, Identity, LogEntry, Permission,
    Profile, RateLimit, Reading, Registry, SpecError, SpecField, Trust,
};

pub(crate) const BACKEND: Backend =
    Backend { credential_keys: &[config::KG], ..Backend::new(&["ipmi"], open) };

/// It counts datagrams: a login is five, and a reading two.
const DEFAULT_RATE: RateLimit =
    RateLimit { interval: Duration::from_millis(50), burst: NonZeroU32::new(40).unwrap() };
/// OpenBMC before March 2025 clears the power bit as soon as it starts to switch off. That can
/// mean holding the power button, which it does for up to this long.
const EARLY_OFF_SETTLE: Duration = Duration::from_secs(15);

struct Ipmi {
    profile: Profile,
    account: Arc<Account>,
    expected: Identity,
    early_off: Option<bool>,
    /// The identity in the latest reading, which is the one that the gateway judged.
    last_read: Mutex<Identity>,
}

fn open(spec: DeviceSpec, registry: &mut Registry) -> Result<Arc<dyn Driver>, SpecError> {
    let address = Address::parse(&spec.address)?;
    if !matches!(spec.trust, Trust::SystemRoots) {
        return Err(SpecError::new(SpecField::Trust, "IPMI has no certificates; remove `tls`"));
    }
    let login = Login::new(&spec.credentials, address.privilege)?;
    let (place, early_off) = (address.place(), address.early_off);
    // The place has a scheme, so it shares no limiter with the same port of TCP.
    let limiter = registry.limiter(&place, DEFAULT_RATE, spec.rate_limit);
    let suites: Vec<u8> = address.suites.iter().map(|suite| suite.id()).collect();
    let key = [place.as_bytes(), &suites, &login.claim(), login.password(), login.session_secret()];
    let account = registry.shared(&key, || Account::new(address, login.clone(), limiter));
    let mut profile = Profile::new("ipmi", spec.address, place);
    (profile.can_interrupt, profile.has_event_log) = (true, true);
    Ok(Arc::new(Ipmi {
        profile,
        account,
        expected: spec.identity,
        early_off,
        last_read: Mutex::default(),
    }))
}

/// The status, and the identity from the same session. The identity is empty if the BMC gives
/// no GUID for whatever reason; it is for the gateway to refuse if one was expected.
async fn read_in(lease: &Lease, call: &Call) -> Result<(ChassisStatus, Identity), Failure> {
    let is_first = !lease.has_asked_for_guid();
    let mut guid = lease.ask_for_guid(call).await?;
    let status = lease.ask(GetChassisStatus, call).await?;
    // Such a refusal ends the fence, so a moment's trouble must not cause one.
    if guid.is_err() && is_first {
        guid = lease.ask_for_guid(call).await?;
    }
    let guid = guid.inspect_err(|error| tracing::debug!("a reading has no identity: {error}"));
    Ok((status, Identity::new(guid.ok().flatten())))
}

fn elsewhere(message: &str) -> Error {
    Error::new(ErrorKind::WrongMachine, format!("{message}, so nothing was sent")).with_remedy(
        "check which BMC has this address; if it is the right one and reports a UUID of its own, \
         as OpenBMC does, give the device that `identity`",
    )
}

impl Ipmi {
    /// Why an off from this BMC may come before the power is gone, if it may.
    fn why_off_is_early(&self, lease: &Lease) -> Option<&'static str> {
        match self.early_off {
            Some(is_early) => is_early.then_some("the address says `earlyoff=true`"),
            None => self.account.may_be_openbmc(lease).then_some(
                "it may be an OpenBMC from before March 2025, which says off early \
                 (if it is not, add `earlyoff=false` to the address's query)",
            ),
        }
    }

    /// A session with the BMC whose identity the gateway has judged.
    async fn identify(&self, call: &Call) -> Result<Lease, Error> {
        // Taken first, since the gateway may refuse a reading that ends in the meantime.
        let judged = self.last_read.lock().clone();
        // A new session may be with another BMC, and an old one may have lapsed unnoticed.
        let ask = |lease: Lease| async move { Ok((lease.ask_for_guid(call).await?, lease)) };
        let (guid, lease) = self.account.in_session(call, ask).await?;
        let identity = match guid {
            Ok(uuid) => Identity::new(uuid),
            Err(_) if judged.is_empty() => return Ok(lease),
            // This is no lasting error: the gateway reads again, and judges what it then finds.
            Err(error) => {
                let message = format!("{error}, though it gave {judged} before; nothing was sent");
                return Err(Error::new(ErrorKind::Device, message).with_remedy("try again"));
            }
        };
        for known in [&self.expected, &judged] {
            if known.contradicts(&identity) {
                return Err(elsewhere(&format!(
                    "the BMC now reports {identity} instead of {known}"
                )));
            }
        }
        if !judged.unproven_by(&identity).is_empty() {
            return Err(elsewhere(&format!("the BMC no longer reports {judged}")));
        }
        Ok(lease)
    }

    async fn control(
        &self,
        control: ChassisControl,
        place: &str,
        gate: &dyn Gate,
        call: &Call,
    ) -> Result<(), Error> {
        if place != self.profile.place {
            return Err(elsewhere(&format!("the address does not lead to {place}")));
        }
        self.check_privilege()?;
        self.identify(call).await?.control(control, gate, call).await
    }

    fn check_privilege(&self) -> Result<(), Error> {
        if self.account.privilege() != PrivilegeLevel::User {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Refused, "the privilege level USER may not control power")
            .with_remedy(POWER_REMEDY))
    }
}

#[async_trait]
impl Driver for Ipmi {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        let read = |lease: Lease| async move {
            Ok((read_in(&lease, call).await?, self.why_off_is_early(&lease).is_some()))
        };
        let ((status, identity), is_early) = self.account.in_session(call, read).await?;
        *self.last_read.lock() = identity.clone();
        let place = self.profile.place.clone();
        let reading = Reading::new(status.power(), &status.to_string(), identity, place);
        Ok(if is_early { reading.with_early_off(EARLY_OFF_SETTLE) } else { reading })
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        self.control(ChassisControl::Power(command.to), command.place, command.gate, call).await
    }

    async fn interrupt(&self, place: &str, gate: &dyn Gate, call: &Call) -> Result<(), Error> {
        self.control(ChassisControl::Nmi, place, gate, call).await
    }

    async fn event_log(&self, call: &Call) -> Result<Vec<LogEntry>, Error> {
        self.identify(call).await?;
        let read = |lease: Lease| async move { sel::last_entries(&lease, call).await };
        self.account.in_session(call, read).await
    }

    async fn check(&self, call: &Call) -> Result<Permission, Error> {
        self.check_privilege()?;
        let ask = |lease: Lease| async move {
            let status = lease.ask(GetChassisStatus, call).await?;
            Ok((status, lease.suite(), self.why_off_is_early(&lease)))
        };
        let (status, suite, why_early) = self.account.in_session(call, ask).await?;
        let wait =
            why_early.map(|why| format!("; an off must last {EARLY_OFF_SETTLE:?}, since {why}"));
        let warning = if status.starts_with_mains() {
            "; the restore policy is always-on, so a fenced machine starts when mains power returns"
        } else {
            ""
        };
        Ok(Permission::Granted(format!(
            "the session (cipher suite {}) has the privilege level {}, which may control power{warning}{}",
            suite.id(),
            address::level_name(self.account.privilege()),
            wait.unwrap_or_default(),
        )))
    }

    async fn close(&self) {
        self.account.close().await;
    }
}
