//! Lets requests start only as fast as the CPU gets through them.
//!
//! A thousand TLS handshakes at once would otherwise queue in the scheduler, where
//! the wait counts as the devices' silence and makes every durable write too late
//! for its command. Here they wait with their clocks stopped.

use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::Semaphore;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep};

use crate::Call;

/// How many of each lane may start in one round of the scheduler.
const WIDTH: usize = 4;
/// The longest that a reading after a command gives way, so that no stream of fences starves it.
const MAX_GIVING_WAY: Duration = Duration::from_secs(1);
const RUSH_POLL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Lane {
    /// Apart, so that the first commands do not queue behind the last machines' readings.
    Command,
    Fencing,
    /// A machine takes a while to act, so it gives way to those that are yet to be told.
    AfterCommand,
    Routine,
}

pub(super) struct HandshakeThrottle([Semaphore; 4]);

impl Default for HandshakeThrottle {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Semaphore::new(WIDTH)))
    }
}

impl HandshakeThrottle {
    /// Whether so many machines are being fenced that commands, or the readings that they need,
    /// have to queue.
    pub(super) fn is_rush(&self) -> bool {
        [Lane::Command, Lane::Fencing]
            .iter()
            .any(|it| self.0[*it as usize].available_permits() == 0)
    }

    /// Nothing is held while a device is waited for, so a silent one delays no other.
    pub(super) async fn pass(&self, lane: Lane, call: &Call) {
        let came = Instant::now();
        let wait = async {
            let _turn = self.0[lane as usize].acquire().await;
            while lane == Lane::AfterCommand && self.is_rush() && came.elapsed() < MAX_GIVING_WAY {
                sleep(RUSH_POLL).await;
            }
            // By itself, a yield ends at the next poll, even one that came for another reason.
            FuturesUnordered::from_iter([yield_now()]).next().await;
        };
        call.off_the_clock(wait).await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::Urgency;

    #[tokio::test]
    async fn other_work_goes_on_during_a_rush() {
        const CALLS: usize = 40;
        let shared = Arc::new((HandshakeThrottle::default(), AtomicUsize::new(0)));
        for shared in std::iter::repeat_n(Arc::clone(&shared), CALLS) {
            tokio::spawn(async move {
                shared.0.pass(Lane::Fencing, &Call::new(Urgency::Fencing, Duration::ZERO)).await;
                shared.1.fetch_add(1, SeqCst);
            });
        }
        let mut passed = 0;
        for _ in 0..CALLS {
            yield_now().await;
            let before = std::mem::replace(&mut passed, shared.1.load(SeqCst));
            assert!(passed - before <= 2 * WIDTH, "{before} and then {passed}");
        }
        assert_eq!(passed, CALLS);
    }

    #[tokio::test(start_paused = true)]
    async fn a_reading_after_a_command_gives_way_to_a_rush_but_not_for_ever() {
        let (throttle, call) =
            (HandshakeThrottle::default(), Call::new(Urgency::Fencing, Duration::ZERO));
        let time_to_pass = async |lane| {
            let start = Instant::now();
            throttle.pass(lane, &call).await;
            start.elapsed()
        };
        assert_eq!(time_to_pass(Lane::AfterCommand).await, Duration::ZERO);
        let _rush = throttle.0[Lane::Fencing as usize].acquire_many(WIDTH as u32).await;
        assert_eq!(time_to_pass(Lane::Command).await, Duration::ZERO);
        assert_eq!(time_to_pass(Lane::AfterCommand).await, MAX_GIVING_WAY);
    }
}
