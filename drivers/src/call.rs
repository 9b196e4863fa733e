//! The priority and the time limit of one call to a device.

use std::pin::pin;
use std::time::Duration;

use futures::future::{Either, select};
use tokio::time::{Instant, sleep};

use crate::observed::Observed;
use crate::repoll::repoll;
use crate::{Error, ErrorKind};

/// Who is waiting for a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Urgency {
    /// A fence, a confirmation or a power command. It never waits behind routine calls.
    Fencing,
    /// A status call, a check, a probe or the watch on a held machine.
    Routine,
}

/// One call to a device, which may take several requests.
///
/// Only the device's time counts against the limit. Time in the gateway's own
/// queues must not make a device look silent, because silence has no veto.
#[derive(Debug)]
pub struct Call {
    urgency: Urgency,
    /// The credentials have worked before, if perhaps only for an earlier process.
    is_login_proven: bool,
    /// The longest that all of the requests may take together.
    total: Duration,
    clock: Observed<Clock>,
}

#[derive(Clone, Copy, Debug)]
struct Clock {
    /// The longest that the device may go without answering a request.
    limit: Duration,
    began: Instant,
    admitted: bool,
    spent: Duration,
    given_back: Duration,
    running_since: Instant,
    pauses: u32,
    /// How much of the device's time had passed at its latest answer.
    answered: Duration,
    longest_wait: Duration,
}

impl Clock {
    fn device_time(&self) -> Duration {
        let running = if self.pauses == 0 { self.running_since.elapsed() } else { Duration::ZERO };
        (self.spent + running).saturating_sub(self.given_back)
    }

    fn silence(&self) -> Duration {
        self.device_time().saturating_sub(self.answered)
    }
}

impl Call {
    /// A call that the device must answer within `limit`.
    pub fn new(urgency: Urgency, limit: Duration) -> Self {
        let now = Instant::now();
        let clock = Clock {
            limit,
            began: now,
            admitted: false,
            spent: Duration::ZERO,
            given_back: Duration::ZERO,
            running_since: now,
            pauses: 0,
            answered: Duration::ZERO,
            longest_wait: Duration::ZERO,
        };
        Self { urgency, is_login_proven: false, total: limit, clock: Observed::new(clock) }
    }

    /// Starts the limit anew with each request that the device [`answered`](Self::answered),
    /// for up to `total` in all. A slow device then gets through a call of many requests.
    #[must_use]
    #[doc(hidden)]
    pub fn renewed_up_to(self, total: Duration) -> Self {
        Self { total: total.max(self.total), ..self }
    }

    /// Says whether the device is known to have accepted the gateway's login before, so that
    /// one rejection is most likely a stray one.
    #[must_use]
    #[doc(hidden)]
    pub fn with_proven_login(self, is_login_proven: bool) -> Self {
        Self { is_login_proven, ..self }
    }

    pub(crate) fn is_login_proven(&self) -> bool {
        self.is_login_proven
    }

    /// Notes that an unanswered request is being put again. The device may only be slow, and
    /// still at work on the first, so the repeat gets half of all the time that there is.
    pub(crate) fn repeating(&self) {
        self.clock.change(|clock| clock.limit = clock.limit.max(self.total / 2));
    }

    /// Who is waiting.
    pub fn urgency(&self) -> Urgency {
        self.urgency
    }

    /// A time before which no request of this call had gone out.
    #[doc(hidden)]
    pub fn began(&self) -> Instant {
        self.clock.lock().began
    }

    /// How much of the limit is left.
    pub fn remaining(&self) -> Duration {
        let clock = *self.clock.lock();
        let in_all = self.total.saturating_sub(clock.device_time());
        in_all.min(clock.limit.saturating_sub(clock.silence()))
    }

    /// Notes that the device has answered one request of this call, with whatever result.
    #[doc(hidden)]
    pub fn answered(&self) {
        self.clock.change(|clock| {
            clock.longest_wait = clock.longest_wait.max(clock.silence());
            clock.answered = clock.device_time();
        });
    }

    /// The device's time so far, without the time in the gateway's own queues.
    #[doc(hidden)]
    pub fn device_time(&self) -> Duration {
        self.clock.lock().device_time()
    }

    /// The device's time since its latest answer, or since the call began.
    #[doc(hidden)]
    pub fn silence(&self) -> Duration {
        self.clock.lock().silence()
    }

    /// The longest that the device has taken over one request, the open one included.
    #[doc(hidden)]
    pub fn longest_wait(&self) -> Duration {
        let clock = self.clock.lock();
        clock.longest_wait.max(clock.silence())
    }

    /// Returns once the call is waiting in one of the gateway's own queues.
    #[doc(hidden)]
    pub async fn queued(&self) {
        self.clock.until(|clock| clock.pauses > 0).await;
    }

    /// Runs a driver's method, and drops it when the limit is spent.
    pub async fn limited<T>(
        &self,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let (work, expired) = (pin!(work), pin!(self.expired()));
        match repoll(pin!(select(work, expired))).await {
            Either::Left((result, _)) => result,
            Either::Right(_) => Err(Error::new(
                ErrorKind::TimedOut,
                match self.device_time() < self.total {
                    true => format!("no answer within {:?}", self.clock.lock().limit),
                    false => format!("no answer within {:?}", self.total),
                },
            )
            .with_remedy(
                "check the device and the route to it; if it is only slow, raise `deviceTimeout`",
            )),
        }
    }

    /// Waits for something of the gateway's own, with the clock stopped.
    #[doc(hidden)]
    pub async fn off_the_clock<T>(&self, wait: impl Future<Output = T>) -> T {
        self.clock.change(|clock| {
            if clock.pauses == 0 {
                clock.spent += clock.running_since.elapsed();
            }
            clock.pauses += 1;
        });
        let _resume = Resume(self);
        wait.await
    }

    /// Takes time off the clock that has turned out not to be the device's.
    pub(crate) fn give_back(&self, time: Duration) {
        self.clock.change(|clock| clock.given_back += time);
    }

    /// Notes that a request has left the rate limiter. Every request must pass
    /// here, or none, since the first marks when the call [`began`](Self::began).
    #[doc(hidden)]
    pub fn admitted(&self) {
        self.clock.change(|clock| {
            if !clock.admitted {
                clock.admitted = true;
                clock.began = Instant::now();
            }
        });
    }

    /// The end only ever moves further away, so one timer serves all requests before it.
    async fn expired(&self) {
        loop {
            self.clock.until(|clock| clock.pauses == 0).await;
            sleep(self.remaining()).await;
            if self.remaining().is_zero() && self.clock.lock().pauses == 0 {
                return;
            }
        }
    }
}

struct Resume<'a>(&'a Call);

impl Drop for Resume<'_> {
    fn drop(&mut self) {
        self.0.clock.change(|clock| {
            clock.pauses -= 1;
            clock.running_since = Instant::now();
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_answer_renews_the_limit_up_to_the_total() {
        let secs = Duration::from_secs;
        for (answers, total, expected) in [(2, 60, 13), (100, 30, 30), (100, 0, 5)] {
            let start = Instant::now();
            let call = Call::new(Urgency::Fencing, secs(5)).renewed_up_to(secs(total));
            let work = async {
                for _ in 0..answers {
                    sleep(secs(4)).await;
                    call.answered();
                }
                std::future::pending::<Result<(), Error>>().await
            };
            assert_eq!(call.limited(work).await.unwrap_err().kind(), ErrorKind::TimedOut);
            assert_eq!(start.elapsed(), secs(expected));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_the_devices_time_counts() {
        let start = Instant::now();
        let call = Call::new(Urgency::Fencing, Duration::from_secs(5));
        let result: Result<(), Error> = call
            .limited(async {
                call.off_the_clock(sleep(Duration::from_secs(60))).await;
                call.admitted();
                sleep(Duration::from_secs(3)).await;
                call.off_the_clock(sleep(Duration::from_secs(60))).await;
                call.admitted();
                std::future::pending().await
            })
            .await;
        assert_eq!(result.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(start.elapsed(), Duration::from_secs(125));
        assert_eq!(call.began() - start, Duration::from_secs(60));
    }
}
