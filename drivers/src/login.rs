//! Keeps a wrong password from locking its account.
//!
//! One [`LoginGuard`] serves all devices that share an endpoint and an account.
//! Until the credentials have been accepted, one attempt (a *trial*) goes at a
//! time. After a rejection, calls fail at once until the next try is due.
//!
//! BMCs now and then reject the right password. So credentials that have worked before
//! get two quick retries, which calls wait for, and are never left alone for over a minute.
//! Their rejection is not [permanent](Error::is_permanent), so a fence waits for the next try.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::observed::Observed;
use crate::{Call, Error, ErrorKind, Urgency};

/// Below the rate at which BMCs lock an account, yet within a fence's default deadline.
const FIRST_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_BACK_OFF: Duration = Duration::from_secs(30 * 60);
/// The seconds after each rejection in a row of credentials that have worked before.
const PROVEN_BACK_OFF: [u64; 4] = [1, 2, 15, 45];
/// So many of those waits are short enough for a call to sit them out.
const QUICK_RETRIES: u32 = 2;
/// How long fencing waits for a routine trial before it makes its own.
const FENCING_PATIENCE: Duration = Duration::from_millis(500);

#[derive(Default)]
pub(crate) struct LoginGuard(Observed<State>);

#[derive(Default)]
struct State {
    verdict: Verdict,
    was_ever_accepted: bool,
    /// The number and urgency of the trial under way.
    trial: Option<(u64, Urgency)>,
    trials: u64,
}

#[derive(Default)]
enum Verdict {
    #[default]
    Unproven,
    Accepted,
    Rejected {
        cause: String,
        times: u32,
        last_try: Instant,
    },
}

/// Permission to present the credentials. End it with what the device made of them.
/// One that is only dropped counts as a try, since BMCs delay their rejections.
pub(crate) struct Attempt<'a> {
    guard: &'a LoginGuard,
    urgency: Urgency,
    trial: Option<u64>,
    counts_as_try: bool,
}

impl LoginGuard {
    /// Runs `work`, which makes an [`attempt`](Self::attempt), and again for each quick retry.
    pub(crate) async fn retrying<T, Work>(&self, work: impl Fn() -> Work) -> Result<T, Error>
    where
        Work: Future<Output = Result<T, Error>>,
    {
        let mut retries = 0;
        loop {
            let result = work().await;
            let was_rejected = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Auth);
            if !was_rejected || retries == QUICK_RETRIES || !self.0.lock().may_retry_quickly() {
                return result;
            }
            retries += 1;
        }
    }

    /// Whether the device took the credentials the last time that it judged them.
    pub(crate) fn is_accepted(&self) -> bool {
        matches!(self.0.lock().verdict, Verdict::Accepted)
    }

    /// Waits for this call's turn. Call it before the rate limiter.
    pub(crate) async fn attempt(&self, call: &Call) -> Result<Attempt<'_>, Error> {
        let urgency = call.urgency();
        let patience = Instant::now() + FENCING_PATIENCE;
        let mut first_awaited = None;
        loop {
            let mut quick_retry_at = None;
            let may_overtake = urgency == Urgency::Fencing && Instant::now() >= patience;
            let mut turn = Ok(None);
            let mut awaited = None;
            let changed = self.0.changed();
            {
                let mut state = self.0.lock();
                state.was_ever_accepted |= call.is_login_proven();
                match state.trial {
                    _ if matches!(state.verdict, Verdict::Accepted) => {}
                    Some((number, holder)) if holder == Urgency::Fencing || !may_overtake => {
                        awaited = Some(number);
                    }
                    _ if state.may_retry_quickly() && !state.back_off_left(urgency).is_zero() => {
                        quick_retry_at = Some(Instant::now() + state.back_off_left(urgency));
                    }
                    _ => turn = state.begin_trial(urgency).map(Some),
                }
            }
            if let Some(due) = quick_retry_at {
                call.off_the_clock(sleep_until(due)).await;
                continue;
            }
            let Some(awaited) = awaited else {
                return Ok(Attempt { guard: self, urgency, trial: turn?, counts_as_try: true });
            };
            let wait = async {
                tokio::select! {
                    () = changed => {}
                    () = sleep_until(patience), if urgency == Urgency::Fencing && !may_overtake => {}
                }
            };
            // Only the wait for the first trial is off the clock. If that ends undecided,
            // the device is silent, and further waiting counts against it.
            if *first_awaited.get_or_insert(awaited) == awaited {
                call.off_the_clock(wait).await;
            } else {
                wait.await;
            }
        }
    }
}

impl State {
    fn begin_trial(&mut self, urgency: Urgency) -> Result<u64, Error> {
        if let Some(error) = self.refusal(urgency) {
            return Err(error);
        }
        self.trials += 1;
        self.trial = Some((self.trials, urgency));
        Ok(self.trials)
    }

    fn may_retry_quickly(&self) -> bool {
        self.was_ever_accepted
            && matches!(self.verdict, Verdict::Rejected { times: ..=QUICK_RETRIES, .. })
    }

    fn back_off_left(&self, urgency: Urgency) -> Duration {
        let Verdict::Rejected { times, last_try, .. } = self.verdict else { return Duration::ZERO };
        let back_off = match urgency {
            _ if self.was_ever_accepted => (PROVEN_BACK_OFF.get(times as usize - 1))
                .map_or(FIRST_BACK_OFF, |seconds| Duration::from_secs(*seconds)),
            Urgency::Fencing => FIRST_BACK_OFF,
            Urgency::Routine => MAX_BACK_OFF.min(FIRST_BACK_OFF * 2u32.pow((times - 1).min(8))),
        };
        back_off.saturating_sub(last_try.elapsed())
    }

    fn refusal(&self, urgency: Urgency) -> Option<Error> {
        let Verdict::Rejected { cause, .. } = &self.verdict else { return None };
        let left = self.back_off_left(urgency);
        let seconds = left.as_secs_f64().ceil();
        let next = format!("so as not to lock the account, the next try is in {seconds}s");
        (!left.is_zero()).then(|| self.error(&format!("{cause}; {next}")))
    }

    fn error(&self, message: &str) -> Error {
        let error = Error::new(ErrorKind::Auth, message).with_remedy(
            "correct the device's `credentials`, and check that the account is enabled and not locked",
        );
        if self.was_ever_accepted { error.that_may_pass() } else { error }
    }
}

impl Attempt<'_> {
    /// Whether other attempts wait for this one, so that it may log in for all.
    pub(crate) fn is_trial(&self) -> bool {
        self.trial.is_some()
    }

    /// Whether the credentials were rejected the last time.
    pub(crate) fn follows_rejection(&self) -> bool {
        matches!(self.guard.0.lock().verdict, Verdict::Rejected { .. })
    }

    /// Whether the credentials have worked before, so that a rejection is tried again at once.
    pub(crate) fn is_proven(&self) -> bool {
        self.guard.0.lock().was_ever_accepted
    }

    /// Whether this is one of the quick retries of credentials that have worked before.
    pub(crate) fn is_quick_retry(&self) -> bool {
        self.guard.0.lock().may_retry_quickly()
    }

    /// The device gave something that needs a login.
    pub(crate) fn accepted(self) {
        if self.is_trial() {
            self.guard.0.change(|state| {
                (state.verdict, state.was_ever_accepted) = (Verdict::Accepted, true);
            });
        }
    }

    /// The device rejected the credentials. Returns the error for the caller.
    pub(crate) fn rejected(self, cause: &str) -> Error {
        self.guard.0.change(|state| {
            // Requests that were on their way together are one rejection.
            let times = match state.verdict {
                Verdict::Rejected { times, .. } => times.saturating_add(self.is_trial().into()),
                _ => 1,
            };
            state.verdict =
                Verdict::Rejected { cause: cause.into(), times, last_try: Instant::now() };
        });
        let state = self.guard.0.lock();
        state.refusal(self.urgency).unwrap_or_else(|| state.error(cause))
    }

    /// The session has lapsed, so the next attempt is a trial and can log in.
    pub(crate) fn lapsed(self) {
        self.guard.0.change(|state| {
            if matches!(state.verdict, Verdict::Accepted) {
                state.verdict = Verdict::Unproven;
            }
        });
    }

    /// The device did not get to judge the credentials.
    pub(crate) fn undecided(mut self) {
        self.counts_as_try = false;
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let Some(own) = self.trial else { return };
        self.guard.0.change(|state| {
            state.trial.take_if(|(number, _)| *number == own);
            if let Verdict::Rejected { last_try, .. } = &mut state.verdict
                && self.counts_as_try
            {
                *last_try = Instant::now();
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::future::join_all;
    use tokio::time::{advance, sleep};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn call(urgency: Urgency) -> Call {
        Call::new(urgency, 5 * SECOND)
    }

    /// The minutes at which a wrong password goes out when it is tried all the time.
    async fn tries(urgency: Urgency, minutes: u64) -> Vec<u64> {
        let (guard, mut tries) = (LoginGuard::default(), Vec::new());
        for half_minute in 0..minutes * 2 {
            match guard.attempt(&call(urgency)).await {
                Ok(attempt) => {
                    attempt.rejected("no");
                    tries.push(half_minute / 2);
                }
                Err(error) => assert!(error.to_string().contains("the next try is in")),
            }
            advance(30 * SECOND).await;
        }
        tries
    }

    #[tokio::test(start_paused = true)]
    async fn fencing_tries_once_a_minute_and_routine_calls_ever_more_rarely() {
        assert_eq!(tries(Urgency::Fencing, 4).await, [0, 1, 2, 3]);
        assert_eq!(tries(Urgency::Routine, 100).await, [0, 1, 3, 7, 15, 31, 61, 91]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_password_that_has_worked_is_retried_soon_and_then_once_a_minute() {
        for urgency in [Urgency::Fencing, Urgency::Routine] {
            let (guard, start, mut tries) = (LoginGuard::default(), Instant::now(), Vec::new());
            guard.attempt(&call(urgency)).await.unwrap().accepted();
            while start.elapsed() < 200 * SECOND {
                match guard.attempt(&call(urgency)).await {
                    Ok(attempt) => {
                        attempt.rejected("no");
                        tries.push(start.elapsed().as_secs());
                    }
                    Err(_) => advance(SECOND).await,
                }
            }
            assert_eq!(tries, [0, 1, 3, 18, 63, 123, 183]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn calls_wait_for_the_first_verdict_off_the_clock_and_then_go_together() {
        let (guard, start) = (LoginGuard::default(), Instant::now());
        let ends = join_all((0..3).map(|_| async {
            let call = call(Urgency::Fencing);
            let work = async {
                let attempt = guard.attempt(&call).await?;
                sleep(4 * SECOND).await;
                attempt.accepted();
                Ok(start.elapsed().as_secs())
            };
            call.limited(work).await.unwrap()
        }));
        assert_eq!(ends.await, [4, 8, 8]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_endpoint_costs_its_callers_two_time_limits_not_one_each() {
        let (guard, start) = (LoginGuard::default(), Instant::now());
        join_all((0..10).map(|_| async {
            let call = call(Urgency::Routine);
            let work = async {
                let _attempt = guard.attempt(&call).await?;
                std::future::pending::<Result<(), Error>>().await
            };
            assert_eq!(call.limited(work).await.unwrap_err().kind(), ErrorKind::TimedOut);
        }))
        .await;
        assert_eq!(start.elapsed(), 10 * SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn a_login_that_worked_for_an_earlier_process_is_retried_quickly() {
        let (guard, start) = (LoginGuard::default(), Instant::now());
        let call = call(Urgency::Routine).with_proven_login(true);
        guard.attempt(&call).await.unwrap().rejected("no");
        assert!(guard.attempt(&call).await.is_ok() && start.elapsed() == SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn fencing_overtakes_a_routine_trial_that_hangs() {
        let (guard, start) = (LoginGuard::default(), Instant::now());
        let _hanging = guard.attempt(&call(Urgency::Routine)).await.unwrap();
        assert!(guard.attempt(&call(Urgency::Fencing)).await.unwrap().is_trial());
        assert_eq!(start.elapsed(), FENCING_PATIENCE);
    }

    #[tokio::test(start_paused = true)]
    async fn an_unanswered_retry_counts_but_one_that_never_arrived_does_not() {
        let guard = LoginGuard::default();
        guard.attempt(&call(Urgency::Fencing)).await.unwrap().rejected("no");
        advance(FIRST_BACK_OFF).await;
        guard.attempt(&call(Urgency::Fencing)).await.unwrap().undecided();
        drop(guard.attempt(&call(Urgency::Fencing)).await.unwrap());
        assert!(guard.attempt(&call(Urgency::Fencing)).await.is_err());

        advance(FIRST_BACK_OFF).await;
        guard.attempt(&call(Urgency::Fencing)).await.unwrap().accepted();
        assert!(!guard.attempt(&call(Urgency::Routine)).await.unwrap().is_trial());
    }
}
