//! When to ask again about a machine that has yet to switch.

use std::time::Duration;

use fencegate_drivers::Power;
use tokio::time::Instant;

use crate::rules::{Observation, Pace};

pub const SLOW_POLL: Duration = Duration::from_secs(1);
/// A device that has not acted by now is slow to switch, and is asked less often.
const BRISK_FOR: Duration = Duration::from_secs(10);
/// The pause before a reading, over the time that the last one spent in the gateway's queues.
const RUSH_FACTOR: u32 = 4;
/// Without it, a device that acts a round time after its command would be read just too early.
const MARGIN: Duration = Duration::from_millis(4);

pub struct Polling {
    pub interval: Duration,
    pub pace: Pace,
    /// When the call arrived.
    pub began: Instant,
    /// When the device replied to the latest command.
    pub commanded: Option<Instant>,
}

impl Polling {
    pub fn next_due(&self, now: Instant, last: Option<&Observation>) -> Instant {
        if now > self.began + BRISK_FOR {
            return now + self.interval.max(SLOW_POLL);
        }
        let pause = last.map(|last| self.pause_in_a_rush(last)).unwrap_or_default();
        let earliest = now + pause.saturating_sub(self.interval).max(self.pace.usual());
        let latest = now + self.interval.max(pause);
        self.commanded.map_or(latest, |from| self.in_step(from, earliest).min(latest) + MARGIN)
    }

    /// When readings queue up in the gateway, to ask a running machine as often as usual would
    /// only hold up the offs and the proofs of the others.
    fn pause_in_a_rush(&self, last: &Observation) -> Duration {
        if last.power() != Some(Power::On) || self.pace.is_slow() {
            return Duration::ZERO;
        }
        let queued = (last.ended.instant - last.began.instant).saturating_sub(last.longest_wait);
        (queued * RUSH_FACTOR).min(SLOW_POLL)
    }

    /// The first time after `earliest` that lies a whole number of intervals after `start`.
    /// Readings that keep to these do not add up their delays.
    fn in_step(&self, start: Instant, earliest: Instant) -> Instant {
        let past = (earliest - start).as_nanos().checked_rem(self.interval.as_nanos());
        earliest + (self.interval - Duration::from_nanos_u128(past.unwrap_or_default()))
    }
}
