//! The request rate of one endpoint, shared by all devices behind it.
//!
//! Every request takes a token from the endpoint's bucket. A routine request
//! first takes one from a bucket of half the rate and size, and then only while
//! no fencing request waits, so a flood of routine calls leaves tokens to spare.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::middleware::NoOpMiddleware;
use governor::state::{InMemoryState, NotKeyed};
use governor::{Quota, RateLimiter, clock::Clock};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Call, Error, ErrorKind, RateLimit, Urgency};

/// A wrong `Retry-After` must not outlast a fence's default deadline.
const MAX_PAUSE: Duration = Duration::from_secs(60);
/// What a busy BMC's `Retry-After` may cost a fence.
const MAX_FENCING_PAUSE: Duration = Duration::from_secs(3);
/// Together these keep governor's nanoseconds within 64 bits.
const MAX_INTERVAL: Duration = Duration::from_secs(24 * 3600);
const MAX_BURST: u32 = 50_000;

pub(crate) struct Limiter {
    state: Mutex<State>,
    /// Tokio's mutexes are fair, so each is a first-in, first-out queue.
    fencing_queue: tokio::sync::Mutex<()>,
    routine_queue: tokio::sync::Mutex<()>,
}

struct State {
    default: RateLimit,
    configured: Option<RateLimit>,
    /// Made on first use, on the clock of the runtime that uses them.
    buckets: Option<Box<Buckets>>,
    paused_until: Option<Instant>,
    /// The end of a pause that was too long for fencing.
    routine_paused_until: Option<Instant>,
}

struct Buckets {
    all: Bucket,
    routine: Bucket,
}

type Bucket = RateLimiter<NotKeyed, InMemoryState, TokioClock, NoOpMiddleware<Duration>>;

struct TokioClock(Instant);

impl Clock for TokioClock {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.elapsed()
    }
}

/// A bucket with one of `shares` equal parts of `limit`.
fn bucket(limit: RateLimit, shares: u32) -> Bucket {
    let burst = NonZeroU32::new(limit.burst.get().min(MAX_BURST) / shares);
    let quota = Quota::with_period(limit.interval.min(MAX_INTERVAL) * shares)
        .unwrap_or(Quota::per_second(NonZeroU32::MAX))
        .allow_burst(burst.unwrap_or(NonZeroU32::MIN));
    RateLimiter::direct_with_clock(quota, TokioClock(Instant::now()))
}

fn time_left(until: Option<Instant>) -> Option<Duration> {
    Some(until?.saturating_duration_since(Instant::now())).filter(|left| !left.is_zero())
}

impl Limiter {
    pub(crate) fn new(default: RateLimit) -> Self {
        let state = State {
            default,
            configured: None,
            buckets: None,
            paused_until: None,
            routine_paused_until: None,
        };
        Self { state: Mutex::new(state), fencing_queue: ().into(), routine_queue: ().into() }
    }

    /// Replaces the default, or goes back to it.
    pub(crate) fn configure(&self, limit: Option<RateLimit>) {
        let mut state = self.state.lock();
        if state.configured != limit {
            (state.configured, state.buckets) = (limit, None);
        }
    }

    pub(crate) fn is_configured(&self) -> bool {
        self.state.lock().configured.is_some()
    }

    /// Obeys a `Retry-After`: nothing goes to the endpoint for that long.
    pub(crate) fn pause(&self, time: Duration) {
        let mut state = self.state.lock();
        state.paused_until = state.paused_until.max(Some(Instant::now() + time.min(MAX_PAUSE)));
    }

    /// Obeys the `Retry-After` of a device that, unlike a cloud, has no quota to overdraw.
    /// Fencing waits only for its first seconds. Routine calls fail for the rest of it, since
    /// a fence could otherwise be left waiting for a routine reading.
    pub(crate) fn pause_mainly_routine(&self, time: Duration) {
        self.pause(time.min(MAX_FENCING_PAUSE));
        if time > MAX_FENCING_PAUSE {
            let until = &mut self.state.lock().routine_paused_until;
            *until = (*until).max(Some(Instant::now() + time.min(MAX_PAUSE)));
        }
    }

    /// Whether a pause makes this call fail, instead of wait.
    pub(crate) fn turns_away(&self, call: &Call) -> bool {
        self.pause_too_long_for(call).is_some()
    }

    fn pause_too_long_for(&self, call: &Call) -> Option<Duration> {
        let routine = time_left(self.state.lock().routine_paused_until);
        let routine = routine.filter(|_| call.urgency() == Urgency::Routine);
        routine.or(self.pause_left().filter(|pause| *pause >= call.remaining()))
    }

    /// Waits until one request may go. Every request must pass here.
    pub(crate) async fn admit(&self, call: &Call) -> Result<(), Error> {
        loop {
            if let Some(pause) = self.pause_too_long_for(call) {
                let seconds = pause.as_secs_f64().ceil();
                let message = format!("the device asked to be left alone for {seconds}s more");
                return Err(Error::new(ErrorKind::Busy, message)
                    .with_remedy("try again later; if this recurs, lower `rateLimit`"));
            }
            if let Some(pause) = self.pause_left() {
                // The device asked for the pause, so it counts as the device's time.
                sleep(pause).await;
                continue;
            }
            match call.urgency() {
                Urgency::Fencing => call.off_the_clock(self.queue_fencing()).await,
                Urgency::Routine => call.off_the_clock(self.queue_routine()).await,
            }
            if self.pause_left().is_none() && !self.turns_away(call) {
                call.admitted();
                return Ok(());
            }
        }
    }

    fn pause_left(&self) -> Option<Duration> {
        time_left(self.state.lock().paused_until)
    }

    async fn queue_fencing(&self) {
        let _head = self.fencing_queue.lock().await;
        while let Err(wait) = self.take(|buckets| &buckets.all) {
            sleep(wait).await;
        }
    }

    async fn queue_routine(&self) {
        let _head = self.routine_queue.lock().await;
        while let Err(wait) = self.take(|buckets| &buckets.routine) {
            sleep(wait).await;
        }
        loop {
            if self.fencing_queue.try_lock().is_err() {
                drop(self.fencing_queue.lock().await);
                continue;
            }
            match self.take(|buckets| &buckets.all) {
                Ok(()) => return,
                Err(wait) => sleep(wait).await,
            }
        }
    }

    /// Takes a token, or says how long until there is one.
    fn take(&self, which: fn(&Buckets) -> &Bucket) -> Result<(), Duration> {
        let mut state = self.state.lock();
        let limit = state.configured.unwrap_or(state.default);
        let fill = || Buckets { all: bucket(limit, 1), routine: bucket(limit, 2) };
        let bucket = which(state.buckets.get_or_insert_with(|| Box::new(fill())));
        bucket.check().map_err(|early| early.wait_time_from(bucket.clock().now()))
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;

    use super::*;
    use crate::Registry;

    const SECOND: Duration = Duration::from_secs(1);

    fn limit(seconds: u32, burst: u32) -> RateLimit {
        RateLimit { interval: seconds * SECOND, burst: burst.try_into().unwrap() }
    }

    /// The seconds after which each of `count` concurrent requests is admitted.
    async fn admissions(limiter: &Limiter, urgency: Urgency, count: usize) -> Vec<u64> {
        let start = Instant::now();
        join_all((0..count).map(|_| async {
            let call = Call::new(urgency, SECOND / 2);
            call.limited(limiter.admit(&call)).await.unwrap();
            assert_eq!(call.began(), Instant::now());
            start.elapsed().as_secs()
        }))
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn requests_go_in_order_at_the_rate_and_queueing_is_off_the_clock() {
        let fencing = admissions(&Limiter::new(limit(1, 4)), Urgency::Fencing, 6).await;
        assert_eq!(fencing, [0, 0, 0, 0, 1, 2]);
        let routine = admissions(&Limiter::new(limit(1, 4)), Urgency::Routine, 5).await;
        assert_eq!(routine, [0, 0, 2, 4, 6]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_routine_flood_leaves_tokens_for_fencing() {
        let limiter = Limiter::new(limit(1, 4));
        let (_, fencing) = tokio::join!(admissions(&limiter, Urgency::Routine, 20), async {
            sleep(10 * SECOND).await;
            admissions(&limiter, Urgency::Fencing, 3).await
        });
        assert_eq!(fencing, [0, 0, 0]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_waiting_routine_request_yields_to_later_fencing_requests() {
        let limiter = Limiter::new(limit(2, 1));
        admissions(&limiter, Urgency::Fencing, 1).await;
        let (routine, fencing) = tokio::join!(admissions(&limiter, Urgency::Routine, 1), async {
            sleep(SECOND).await;
            admissions(&limiter, Urgency::Fencing, 3).await
        });
        assert_eq!((fencing, routine), (vec![1, 3, 5], vec![8]));
    }

    #[tokio::test(start_paused = true)]
    async fn the_strictest_configured_limit_replaces_the_default() {
        let mut registry = Registry::default();
        let [limiter, ..] = [Some(limit(3, 5)), Some(limit(1, 2)), Some(limit(2, 9)), None]
            .map(|configured| registry.limiter("bmc", limit(60, 1), configured));
        assert_eq!(admissions(&limiter, Urgency::Fencing, 4).await, [0, 0, 3, 6]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_successors_limit_counts_only_once_it_takes_over() {
        let mut registry = Registry::default();
        let limiter = registry.limiter("bmc", limit(1, 1), Some(limit(10, 1)));
        let mut next = registry.successor();
        next.limiter("bmc", limit(1, 1), None);
        assert_eq!(admissions(&limiter, Urgency::Fencing, 2).await, [0, 10]);
        next.take_over();
        assert_eq!(admissions(&limiter, Urgency::Fencing, 2).await, [0, 1]);
    }

    #[tokio::test(start_paused = true)]
    async fn extreme_limits_do_not_overflow() {
        for interval in [Duration::ZERO, Duration::MAX] {
            let limiter = Limiter::new(RateLimit { interval, burst: NonZeroU32::MAX });
            assert_eq!(admissions(&limiter, Urgency::Routine, 2).await, [0, 0]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_is_the_devices_time_and_is_capped() {
        let (limiter, start) = (Limiter::new(limit(1, 4)), Instant::now());
        limiter.pause(Duration::MAX);
        let short = Call::new(Urgency::Fencing, 5 * SECOND);
        assert_eq!(limiter.admit(&short).await.unwrap_err().kind(), ErrorKind::Busy);
        assert_eq!(start.elapsed(), Duration::ZERO);

        let long = Call::new(Urgency::Fencing, MAX_PAUSE + SECOND);
        limiter.admit(&long).await.unwrap();
        assert_eq!((start.elapsed(), long.remaining()), (MAX_PAUSE, SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn a_bmcs_long_pause_costs_fencing_three_seconds() {
        let (limiter, start) = (Limiter::new(limit(1, 4)), Instant::now());
        limiter.pause_mainly_routine(30 * SECOND);
        limiter.admit(&Call::new(Urgency::Routine, MAX_PAUSE)).await.unwrap_err();
        limiter.admit(&Call::new(Urgency::Fencing, 5 * SECOND)).await.unwrap();
        assert_eq!(start.elapsed(), 3 * SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_also_holds_requests_that_were_already_queued() {
        let (limiter, start) = (Limiter::new(limit(1, 1)), Instant::now());
        admissions(&limiter, Urgency::Fencing, 1).await;
        let call = Call::new(Urgency::Fencing, 60 * SECOND);
        let (admitted, ()) =
            tokio::join!(biased; limiter.admit(&call), async { limiter.pause(9 * SECOND) });
        assert_eq!((admitted, start.elapsed()), (Ok(()), 9 * SECOND));
    }
}
