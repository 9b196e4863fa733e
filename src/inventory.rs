//! The targets and budgets, as the configuration states them.

use core::net::IpAddr;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Driver, Identity, Profile};
use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

/// Matches the targets that have all of its labels; empty matches every target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(pub Labels);

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|(key, value)| labels.get(key) == Some(value))
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.is_empty() {
            return formatter.write_str("all targets");
        }
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        formatter.write_str(&pairs.join(","))
    }
}

#[derive(Clone, Default)]
pub struct Inventory {
    /// Names are unique. The next inventory shares those that it leaves unchanged.
    pub targets: Vec<Arc<Target>>,
    pub providers: Vec<Provider>,
    pub budgets: Vec<Budget>,
}

pub const MAX_PROVIDER_ID_BYTES: usize = 512;

/// A hypervisor or cloud account whose machines are named by their providerID.
#[derive(Clone)]
pub struct Provider {
    pub address: String,
    /// Tells it from other providers across restarts: its address, a space, and the rest.
    pub key: String,
    pub labels: Labels,
    pub open: OpenTarget,
}

/// The one-device target for a providerID that could be a provider's. It contacts nothing.
pub type OpenTarget = Arc<dyn Fn(&str) -> Option<Target> + Send + Sync>;

/// Where a target comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Inventory,
    /// By its place in the list of providers.
    Provider(usize),
}

/// One machine.
#[derive(Clone, PartialEq)]
pub struct Target {
    pub name: String,
    /// Targets with the same labels may share them.
    pub labels: Arc<Labels>,
    /// The machine as its operating system knows it.
    pub identity: Identity,
    /// Never empty. Commands try them in this order.
    pub devices: Vec<Device>,
    /// All the outlets that supply it, or none.
    pub feeds: Vec<Device>,
    /// The IP addresses that the machine itself uses.
    pub addresses: Vec<IpAddr>,
    pub barriers: Vec<Barrier>,
    /// Every device must say off, so silence vetoes too.
    pub confirm_all: bool,
    pub timing: Timing,
}

impl Target {
    /// Whether the same readings of the same devices would prove both off.
    pub fn is_proven_like(&self, other: &Self) -> bool {
        self.devices == other.devices
            && self.feeds == other.feeds
            && self.identity == other.identity
            && (self.confirm_all, self.timing.settle) == (other.confirm_all, other.timing.settle)
    }

    pub fn device(&self, source: Source) -> &Device {
        match source {
            Source::Device(at) => &self.devices[at],
            Source::Feed(at) => &self.feeds[at],
        }
    }

    pub fn profile(&self, source: Source) -> &Profile {
        self.device(source).driver.profile()
    }

    pub fn address(&self, source: Source) -> &str {
        &self.profile(source).address
    }

    pub fn device_sources(&self) -> impl Iterator<Item = Source> + use<> {
        (0..self.devices.len()).map(Source::Device)
    }

    pub fn feed_sources(&self) -> impl Iterator<Item = Source> + use<> {
        (0..self.feeds.len()).map(Source::Feed)
    }

    pub fn sources(&self) -> impl Iterator<Item = Source> + use<> {
        self.device_sources().chain(self.feed_sources())
    }

    /// A feed is often a slow program. It gets its own driver's default if that is longer.
    pub fn device_timeout(&self, source: Source) -> Duration {
        match source {
            Source::Device(_) => self.timing.device_timeout,
            Source::Feed(_) => self.timing.device_timeout.max(self.profile(source).device_timeout),
        }
    }

    pub fn resend_interval(&self) -> Duration {
        let intervals = self.devices.iter().map(|device| device.driver.profile().resend_interval);
        intervals.max().unwrap_or_default()
    }
}

/// One of a target's ways to read and switch power, by its place in the target's list.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Device(usize),
    Feed(usize),
}

/// One way to a target's power state.
#[derive(Clone)]
pub struct Device {
    pub driver: Arc<dyn Driver>,
    /// What this device reports, where that differs from the target's identity.
    pub identity: Option<Identity>,
    /// An expected identity that the device cannot report is no obstacle.
    pub identity_unchecked: bool,
}

impl Device {
    pub fn place(&self) -> &str {
        &self.driver.profile().place
    }
}

/// A reload gives an unchanged device the very driver that it had.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.driver, &other.driver)
            && self.identity == other.identity
            && self.identity_unchecked == other.identity_unchecked
    }
}

/// One way to cut a target off: a switch port, or an entry in a storage cluster's blocklist.
#[derive(Clone)]
pub struct Barrier {
    pub driver: Arc<dyn fencegate_drivers::Barrier>,
    /// What it cuts off, together with the target's other barriers that name the same.
    pub covers: Arc<Coverage>,
}

impl Barrier {
    pub fn place(&self) -> &str {
        &self.driver.profile().place
    }
}

impl PartialEq for Barrier {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.driver, &other.driver) && self.covers == other.covers
    }
}

/// What a machine is cut off from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// All that travels over its switch ports.
    pub network: bool,
    pub csi_drivers: BTreeSet<String>,
}

impl Coverage {
    pub const NETWORK: Self = Self { network: true, csi_drivers: BTreeSet::new() };

    /// What a machine is cut off from if those of its `barriers` are blocked that pass the test.
    /// One open port, or one address that a cluster still accepts, is a way through.
    pub fn of(barriers: &[Barrier], is_blocked: impl Fn(&Barrier) -> bool) -> Self {
        let (mut blocked, mut open) = (Self::default(), Self::default());
        for barrier in barriers {
            let side = if is_blocked(barrier) { &mut blocked } else { &mut open };
            side.network |= barrier.covers.network;
            side.csi_drivers.extend(barrier.covers.csi_drivers.iter().cloned());
        }
        without!(EveryBarrier => return blocked);
        let csi_drivers = &blocked.csi_drivers - &open.csi_drivers;
        Self { network: blocked.network && !open.network, csi_drivers }
    }

    pub fn is_empty(&self) -> bool {
        !self.network && self.csi_drivers.is_empty()
    }

    /// To be cut off from nothing meets no need, not even an empty one.
    pub fn meets(&self, need: &Self) -> bool {
        self.network
            || (!self.is_empty() && !need.network && need.csi_drivers.is_subset(&self.csi_drivers))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    /// What the off readings must span.
    pub settle: Duration,
    /// How long a call keeps trying, unless its caller says otherwise.
    pub timeout: Duration,
    /// How long a device may be silent before the gateway goes on without it.
    pub device_timeout: Duration,
    /// How long a power command may still be on its way.
    pub power_on_window: Duration,
    /// `None` turns probes off.
    pub probe_interval: Option<Duration>,
}

impl Timing {
    /// The defaults for these devices: the most patient that any of their drivers asks for.
    pub fn for_devices(devices: &[Device]) -> Self {
        let profiles = || devices.iter().map(|device| device.driver.profile());
        Self {
            settle: profiles().map(|profile| profile.settle).max().unwrap_or_default(),
            timeout: profiles().map(|profile| profile.timeout).max().unwrap_or_default(),
            device_timeout: profiles()
                .map(|profile| profile.device_timeout)
                .max()
                .unwrap_or_default(),
            power_on_window: Duration::from_secs(60),
            probe_interval: profiles().map(|profile| profile.probe_interval).max(),
        }
    }
}

/// Limits how many of the selected machines may be off by the gateway's hand at once.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub selector: Selector,
    /// Narrows it to the targets of one origin.
    pub origin: Option<Origin>,
    pub max_off: MaxOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxOff {
    Count(usize),
    /// Of the selected machines, rounded up.
    Percent(u8),
}
