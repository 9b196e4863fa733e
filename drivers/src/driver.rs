//! The one trait that every backend implements.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use crate::{Boot, Call, Error, ErrorKind, Identity, LogEntry};

/// One way to one machine's power state.
///
/// Any call may be dropped at any await, and several may run at once.
#[async_trait]
pub trait Driver: Send + Sync {
    /// What is known of the device without asking it.
    fn profile(&self) -> &Profile;

    /// Asks the device, never a cache, for the power state and the identity.
    async fn read(&self, call: &Call) -> Result<Reading, Error>;

    /// Sends a power command. `Ok` means only that the device accepted it.
    ///
    /// An off is always a hard off, and is sent whatever the power state.
    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error>;

    /// Finds out, without switching anything, whether a hard off would be
    /// allowed. A known obstacle is an error.
    async fn check(&self, call: &Call) -> Result<Permission, Error>;

    /// Sends a non-maskable interrupt (NMI), which makes a kernel that is set up for it write a
    /// crash dump. `Ok` means only that the device accepted it. The power stays as it is.
    ///
    /// `place` and `gate` are as in a [`Command`]. A second NMI can ruin the dump, so a copy
    /// follows only one that was [declined](Gate::declined), and the caller should keep to that.
    /// A driver without [`Profile::can_interrupt`] fails with [`ErrorKind::Refused`].
    async fn interrupt(&self, _place: &str, _gate: &dyn Gate, _call: &Call) -> Result<(), Error> {
        Err(unsupported(self.profile(), "cannot send an NMI", "Redfish, IPMI, vSphere or libvirt"))
    }

    /// Reads the last entries of the device's own event log, oldest first, and at most
    /// [`LogEntry::MAX`]. That takes many requests, so make it a routine call. When the call's
    /// time runs short, the result is what has been read until then.
    ///
    /// A driver without [`Profile::has_event_log`] fails with [`ErrorKind::Refused`].
    async fn event_log(&self, _call: &Call) -> Result<Vec<LogEntry>, Error> {
        Err(unsupported(self.profile(), "has no event log", "Redfish or IPMI"))
    }

    /// Ends any session with the device. A later call opens a new one.
    async fn close(&self) {}
}

fn unsupported(profile: &Profile, lack: &str, others: &str) -> Error {
    Error::new(ErrorKind::Refused, format!("this {} device {lack}", profile.driver))
        .with_remedy(format!("give the target a device that reaches the machine over {others}"))
}

/// What is known of a device from its address.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The backend's name, such as `redfish`.
    pub driver: &'static str,
    /// The address as people should see it. It holds no secret.
    pub address: String,
    /// The address in a canonical form. Two devices with the same place lead to
    /// the same machine. Places are stored, so their form must never change.
    pub place: String,
    /// The default time that off readings must span.
    pub settle: Duration,
    /// The default time that a fence keeps trying.
    pub timeout: Duration,
    /// The default time between background probes.
    pub probe_interval: Duration,
    /// The pause between readings while a fence waits.
    pub poll_interval: Duration,
    /// How long an accepted off may show no effect before it is sent again.
    pub resend_interval: Duration,
    /// The machine may be running where this device cannot see it, as a virtual
    /// machine on another host is. Every device must then confirm.
    pub partial_view: bool,
    /// The address names one instance, and every reply is checked to be about
    /// it. No UUID or serial is compared.
    pub identified_by_address: bool,
    /// The machine can be deleted, so not-found means that it no longer exists.
    /// That ends its budget charge, and never proves off.
    pub deletable: bool,
    /// Readings are another program's word, which the gateway cannot examine.
    pub second_hand: bool,
    /// The default time that the device has to answer one call.
    pub device_timeout: Duration,
    /// The driver implements [`Driver::interrupt`]. The device may still refuse.
    pub can_interrupt: bool,
    /// The driver implements [`Driver::event_log`]. The device may still have none.
    pub has_event_log: bool,
    /// It switches one outlet, which may not be all that supplies a machine.
    #[doc(hidden)]
    pub is_outlet: bool,
    /// Why the address is a poor choice, and the remedy, for the configuration's warnings.
    #[doc(hidden)]
    pub warning: Option<Box<(String, String)>>,
}

impl Profile {
    /// A profile with the timings of a BMC.
    pub fn new(driver: &'static str, address: String, place: String) -> Self {
        Self {
            driver,
            address,
            place,
            settle: Duration::from_secs(1),
            // Some BMCs take over a minute to show off.
            timeout: Duration::from_secs(120),
            probe_interval: Duration::from_secs(60),
            poll_interval: Duration::from_millis(250),
            resend_interval: Duration::from_secs(5),
            partial_view: false,
            identified_by_address: false,
            deletable: false,
            second_hand: false,
            device_timeout: Duration::from_secs(5),
            can_interrupt: false,
            has_event_log: false,
            is_outlet: false,
            warning: None,
        }
    }
}

/// A machine's power state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Power {
    /// Running.
    On,
    /// In a state on the backend's allow-list.
    Off,
    /// On its way between on and off.
    Changing,
    /// Able to resume with its old memory and locks.
    Suspended,
    /// The answer proves nothing.
    Unknown,
}

/// What a device said.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reading {
    /// The state that the device's word maps to.
    pub power: Power,
    /// The device's own word, as one short line that is safe to print.
    pub raw: String,
    /// The identity that came with this answer.
    pub identity: Identity,
    /// Which machine the address led to, in the form of [`Profile::place`].
    pub place: String,
    /// The machine is gone for good, although the device still lists it.
    pub destroyed: bool,
    /// The device answered that the machine is not where it can see it.
    pub absent: bool,
    /// The device may say off this long before the power is gone. Its off readings must span
    /// at least that, whatever `settle` is configured.
    pub early_off: Duration,
    /// What this off cannot rule out, as a sentence for whoever relies on the confirmation.
    pub caveat: Option<String>,
    /// The [`place`](Self::place) of the machine that had this address before, if the device
    /// has shown that it was deleted.
    #[doc(hidden)]
    pub replaces: Option<String>,
    /// What the same answer says about booting, if anything. It has no part in the power state.
    pub boot: Option<Boot>,
    /// The device waits this long before it carries a power-on out.
    #[doc(hidden)]
    pub on_delay: Duration,
    /// The next off will be put to a second source, which stands in for a reading half-way
    /// through `settle`.
    #[doc(hidden)]
    pub next_asks_twice: bool,
    /// This off has yet to be put to a second source. It may begin a proof, but is no status.
    #[doc(hidden)]
    pub is_provisional: bool,
}

impl Reading {
    /// A reading of the machine at `place`.
    pub fn new(power: Power, raw: &str, identity: Identity, place: String) -> Self {
        Self {
            power,
            raw: crate::error::clip(raw, 120),
            identity,
            place,
            destroyed: false,
            absent: false,
            early_off: Duration::ZERO,
            caveat: None,
            replaces: None,
            boot: None,
            on_delay: Duration::ZERO,
            next_asks_twice: false,
            is_provisional: false,
        }
    }

    /// Sets [`early_off`](Self::early_off). Set it whatever the power is, so that `check` can
    /// say how long a fence will take.
    #[must_use]
    pub fn with_early_off(self, early_off: Duration) -> Self {
        Self { early_off, ..self }
    }

    /// Sets [`caveat`](Self::caveat).
    #[must_use]
    pub fn with_caveat(self, caveat: &str) -> Self {
        Self { caveat: Some(crate::error::clip(caveat, 400)), ..self }
    }

    /// Says that the machine is not on this host. That proves nothing by itself,
    /// so the power becomes [`Power::Unknown`]. The identity may be empty.
    #[must_use]
    pub fn absent(self) -> Self {
        Self { power: Power::Unknown, absent: true, ..self }
    }
}

/// Which way to switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switch {
    /// Hard off.
    Off,
    /// On.
    On,
}

/// A power command.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Command<'a> {
    /// Which way to switch.
    pub to: Switch,
    /// The [`Reading::place`] whose identity the gateway verified. If the
    /// address now leads elsewhere, the driver must fail and send nothing.
    pub place: &'a str,
    /// Must be opened for every copy of the command that goes on the wire.
    pub gate: &'a dyn Gate,
}

impl<'a> Command<'a> {
    /// A command for the machine at `place`.
    pub fn new(to: Switch, place: &'a str, gate: &'a dyn Gate) -> Self {
        Self { to, place, gate }
    }
}

/// The gateway's last word before a power command goes out.
///
/// A command may have taken effect if the gate was opened more often than it
/// was declined. That holds even when the driver's call is dropped half-way.
#[async_trait]
pub trait Gate: Send + Sync {
    /// Stores the intent to send. Call it with everything slow behind you
    /// (rate limit, connection, login), and on `Ok` write the command at once.
    /// On `Err`, send nothing and return that error.
    async fn open(&self) -> Result<(), Error>;

    /// Reports that the copy just sent certainly did nothing and never will,
    /// because the device turned it away. When in doubt, do not call this.
    fn declined(&self);
}

/// A gate that ignores the HTTP client's declines. It is for APIs whose own error in the
/// body, and no status alone, shows a refusal. Their drivers decline on the gate inside.
pub(crate) struct BehindProxy<'a>(pub(crate) &'a dyn Gate);

#[async_trait]
impl Gate for BehindProxy<'_> {
    async fn open(&self) -> Result<(), Error> {
        self.0.open().await
    }

    fn declined(&self) {}
}

/// Whether a hard off would be allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Permission {
    /// The device says so; the text says how.
    Granted(String),
    /// Nothing speaks against it, but the device cannot show it; the text says why.
    Unverified(String),
}
