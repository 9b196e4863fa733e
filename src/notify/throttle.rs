//! Lets a few through in a row, and then one in each period. It takes the time as an argument,
//! which `governor` does not, so that its users can be tested without waiting.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub struct Throttle {
    period: Duration,
    burst: u32,
    /// When the whole burst is available again.
    rested: Instant,
}

impl Throttle {
    pub fn new(burst: u32, period: Duration, now: Instant) -> Self {
        Self { period, burst, rested: now }
    }

    pub fn allows(&self, now: Instant) -> bool {
        self.rested <= now + self.period * (self.burst - 1)
    }

    pub fn spend(&mut self, now: Instant) {
        self.rested = self.rested.max(now) + self.period;
    }

    pub fn is_rested(&self, now: Instant) -> bool {
        self.rested <= now
    }
}
