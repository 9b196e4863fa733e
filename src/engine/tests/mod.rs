//! The rules under paused time, against fake devices and a fake store.

mod attestation;
mod budgets;
mod causes;
mod checks;
mod confirmation;
mod crash_dump;
mod devices;
mod durability;
mod early_off;
mod fake_barrier;
mod fakes;
mod feeds;
mod format;
mod history;
mod holds;
mod identity;
mod isolation;
mod maintenance;
mod power_on;
mod providers;
mod reconfigure;
mod rig;
mod shared_outlets;
mod slow_devices;
mod watch;

use std::time::Duration;

use fencegate_drivers::{ErrorKind, Power, Switch};
use fencegate_proto::v1::{self, ErrorReason, EventKind, HoldState};
use tokio::time::{Instant, sleep};

use self::fakes::{Answer, Bmc, Reply};
use self::rig::{Rig, at_most, refusal, spec};
use crate::api::{Lists, Scope};
use crate::inventory::{Budget, MaxOff, Selector};
use crate::rules::{Release, Request};

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
