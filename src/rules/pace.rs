//! How long a device takes to answer, and so how long to wait for it.

use std::time::Duration;

use fencegate_drivers::{ErrorKind, Urgency};

use super::observation::Observation;

/// A BMC that takes up to 15 s a request must be fenced, also if it serves one at a time
/// and is still working on a request that was given up.
const FENCING_LIMIT: Duration = Duration::from_secs(30);
const ROUTINE_LIMIT: Duration = Duration::from_secs(20);
/// For a device that has never answered. Most such are dead, and each probe holds a descriptor.
const FIRST_CONTACT_LIMIT: Duration = Duration::from_secs(17);

#[derive(Clone, Copy, Default)]
pub struct Pace {
    /// Its time for one request. A slow answer raises it at once; quick ones lower it by degrees.
    usual: Option<Duration>,
    /// Its time in each of the last two readings.
    latest: [Option<Duration>; 2],
    standing: Standing,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Standing {
    Answering,
    #[default]
    Unsure,
    /// It has let a request run to the long limit.
    Dead,
}

impl Pace {
    /// The longest that one reading or command may take, with all of its requests.
    pub const MAX_CALL: Duration = Duration::from_secs(60);
    /// Past this, a request that nobody needs takes noticeable time from one that is needed.
    pub const SLOW: Duration = Duration::from_millis(500);

    pub(super) fn record(&mut self, observation: &Observation, device_timeout: Duration) {
        self.standing = match observation.error_kind() {
            None => {
                self.usual = Some(observation.longest_wait.max(self.usual() * 3 / 4));
                self.latest = [self.latest[1], Some(observation.longest_wait)];
                Standing::Answering
            }
            Some(ErrorKind::TimedOut) if !self.is_quick(device_timeout) => Standing::Dead,
            Some(_) => Standing::Unsure,
        };
    }

    /// Its time for a request that has it to itself. One reading may have waited behind another.
    pub(super) fn unhindered(self) -> Duration {
        self.latest.into_iter().flatten().min().unwrap_or_default()
    }

    pub fn usual(self) -> Duration {
        self.usual.unwrap_or_default()
    }

    pub fn is_slow(self) -> bool {
        self.usual() > Self::SLOW
    }

    pub fn is_dead(self) -> bool {
        self.standing == Standing::Dead
    }

    fn is_quick(self, device_timeout: Duration) -> bool {
        self.standing == Standing::Answering && self.usual() * 4 <= device_timeout
    }

    /// How long it may leave a request unanswered before it counts as silent, and has no veto.
    pub fn patience(self, device_timeout: Duration) -> Duration {
        device_timeout.max(self.usual() * 2)
    }

    /// How long one request may stay open. If a quick device misses `deviceTimeout`, the
    /// request is most likely lost, and to ask again is the fastest way to an answer.
    pub fn limit(self, device_timeout: Duration, urgency: Urgency) -> Duration {
        match self.is_quick(device_timeout) {
            true => device_timeout,
            false => self.long_limit(device_timeout, urgency),
        }
    }

    pub fn long_limit(self, device_timeout: Duration, urgency: Urgency) -> Duration {
        let least = match (urgency, self.usual) {
            (Urgency::Fencing, _) => FENCING_LIMIT,
            (_, None) => FIRST_CONTACT_LIMIT,
            _ => ROUTINE_LIMIT,
        };
        (self.usual() * 4).clamp(least, Self::MAX_CALL).max(device_timeout)
    }
}
