//! The only reader of a target's power. Calls, watches and probes subscribe, and say when they
//! need their next reading. `providers` asks devices too, but only to find a machine, and no
//! answer that it gets counts as a reading.
//!
//! A device has one reading in flight at a time, however many wait for it. Each goes through
//! [`State::observe`](crate::rules::State::observe) before any subscriber sees it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Call, Error, ErrorKind, Reading, Urgency};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, timeout_at};

use super::{Demand, Engine, Key, News, Subscriber, calls};
use crate::inventory::Source;
use crate::rules::{Entry, Observation, Pace, Report};
use crate::telemetry::Parent;

const WITHHELD_PAUSE: Duration = Duration::from_millis(250);

/// One party's interest in the devices and feeds of a target.
pub struct Subscription {
    engine: Arc<Engine>,
    target: Arc<Entry>,
    sender: mpsc::UnboundedSender<News>,
    inbox: mpsc::UnboundedReceiver<News>,
    sources: Vec<Source>,
}

impl Subscription {
    pub fn new(engine: &Arc<Engine>, target: &Arc<Entry>) -> Self {
        let (sender, inbox) = mpsc::unbounded_channel();
        let (engine, target) = (Arc::clone(engine), Arc::clone(target));
        Self { engine, target, sender, inbox, sources: Vec::new() }
    }

    pub fn sources(&self) -> &[Source] {
        &self.sources
    }

    /// Asks for one more reading, from `due` on.
    pub fn ask(&mut self, source: Source, urgency: Urgency, due: Instant) {
        if !self.sources.contains(&source) {
            self.sources.push(source);
            let (key, mut demands) = ((self.target.id, source), self.engine.demands.lock());
            let demand = demands.entry(key).or_insert_with(|| {
                let (engine, target) = (Arc::clone(&self.engine), Arc::clone(&self.target));
                let demand = Demand::default();
                let wake = Arc::clone(&demand.wake);
                self.engine.tasks.spawn(Monitor { engine, target, source, key, wake }.run());
                demand
            });
            demand.subscribers.push(Subscriber {
                inbox: self.sender.clone(),
                urgency,
                since: Instant::now(),
                due: None,
                is_commanding: false,
                parent: Parent::current(),
                wait: None,
            });
        }
        // A fence that began with a check for off has moved into a span of its own since.
        let parent = Parent::current();
        self.update(source, |it| (it.urgency, it.due, it.parent) = (urgency, Some(due), parent));
    }

    /// While a command is on its way, a slow device is not read: that would delay the command.
    pub fn set_commanding(&self, source: Source, is_commanding: bool) {
        self.update(source, |own| own.is_commanding = is_commanding);
    }

    pub async fn next(&mut self) -> News {
        let Some(news) = self.inbox.recv().await else { return pending().await };
        news
    }

    /// Asks for nothing more, and drops the news that it has not taken.
    pub fn end(&mut self) {
        for source in std::mem::take(&mut self.sources) {
            self.change(source, |all| all.retain(|it| !it.inbox.same_channel(&self.sender)));
        }
        while self.inbox.try_recv().is_ok() {}
    }

    fn update(&self, source: Source, change: impl FnOnce(&mut Subscriber)) {
        self.change(source, |all| {
            all.iter_mut().find(|it| it.inbox.same_channel(&self.sender)).map(change);
        });
    }

    fn change(&self, source: Source, change: impl FnOnce(&mut Vec<Subscriber>)) {
        if let Some(demand) = self.engine.demands.lock().get_mut(&(self.target.id, source)) {
            change(&mut demand.subscribers);
            demand.wake.notify_one();
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.end();
    }
}

/// How a reading ends.
#[allow(clippy::large_enum_variant, reason = "there is one at a time, on the stack")]
enum End {
    Over(Result<Reading, Error>),
    /// It is given up for a new question to the device.
    Lost,
    /// It is given up because a fence must not wait in the queue of routine calls.
    Overtaken,
}

/// Runs for as long as the device has a subscriber or a reading in flight.
struct Monitor {
    engine: Arc<Engine>,
    target: Arc<Entry>,
    source: Source,
    key: Key,
    wake: Arc<Notify>,
}

impl Monitor {
    async fn run(self) {
        let timeout = self.target.device_timeout(self.source);
        let mut is_repeat = false;
        loop {
            let (pace, is_proven) = self.engine.state(|state| {
                let pace = state.activities.get(self.target.id).pace(self.source);
                (pace, state.has_worked_for_a_hold(self.target.id, self.source))
            });
            let Some((urgency, parent)) = self.next_turn(pace).await else { return };
            let call =
                calls::begin(urgency, pace.limit(timeout, urgency)).with_proven_login(is_proven);
            // Boxed, so that a monitor that only waits for its next turn stays small.
            let reading =
                Box::pin(parent.around(calls::read(self.target.device(self.source), &call)));
            let end = tokio::select! {
                biased;
                result = reading => End::Over(result),
                end = self.attend(&call, pace, is_repeat) => end,
            };
            is_repeat = matches!(end, End::Lost);
            match end {
                // The device was not asked, so it has not been silent.
                End::Over(Err(it)) if it.kind() == ErrorKind::Withheld => {
                    sleep(WITHHELD_PAUSE).await
                }
                End::Over(result) => parent.around(async { self.publish(&call, result) }).await,
                End::Lost => self.report(Report::Unanswered(self.source)),
                End::Overtaken => {}
            }
        }
    }

    fn report(&self, report: Report) {
        self.engine.state(|state| state.observe(&self.target, report));
    }

    fn demand<T: Default>(&self, look: impl FnOnce(&mut Demand) -> T) -> T {
        self.engine.demands.lock().get_mut(&self.key).map(look).unwrap_or_default()
    }

    async fn sleep_or_wake(&self, until: Option<Instant>) {
        match until {
            Some(until) => drop(timeout_at(until, self.wake.notified()).await),
            None => self.wake.notified().await,
        }
    }

    /// Waits until a subscriber is due. `None` once the last has left.
    async fn next_turn(&self, pace: Pace) -> Option<(Urgency, Parent)> {
        loop {
            let until = {
                let mut demands = self.engine.demands.lock();
                let demand = demands.get_mut(&self.key)?;
                if demand.subscribers.is_empty() {
                    demands.remove(&self.key);
                    return None;
                }
                demand.subscribers.iter_mut().for_each(|subscriber| subscriber.wait = None);
                let is_busy =
                    pace.is_slow() && demand.subscribers.iter().any(|it| it.is_commanding);
                match demand.next().filter(|_| !is_busy) {
                    Some(next) if next.is_due() => {
                        return Some((next.urgency, next.parent.clone()));
                    }
                    next => next.and_then(|next| next.due),
                }
            };
            self.sleep_or_wake(until).await;
        }
    }

    /// Looks after the subscribers while a reading is in flight. It returns only to end it.
    async fn attend(&self, call: &Call, pace: Pace, is_repeat: bool) -> End {
        let timeout = self.target.device_timeout(self.source);
        let patience = pace.patience(timeout);
        let is_routine = call.urgency() == Urgency::Routine;
        let error = Error::new(ErrorKind::TimedOut, format!("no answer within {patience:.0?}"))
            .with_remedy("check the device and the route to it");
        let mut lingering = None;
        loop {
            let is_silent = call.silence() >= patience;
            let has_urgent =
                self.demand(|it| it.next().is_some_and(|it| it.is_urgent() && it.is_due()));
            let is_lost = is_silent || (pace.is_dead() && call.silence() == call.device_time());
            if is_lost && self.demand(|demand| demand.needs_new_question(call.began(), is_repeat)) {
                return End::Lost;
            }
            if is_silent && is_routine && !has_urgent && lingering.is_none() {
                let Ok(permit) = self.engine.lingering.try_acquire() else {
                    return End::Over(Err(error));
                };
                lingering = Some(permit);
            }
            let mut silent = self.observation(call, Err(error.clone()));
            silent.began = silent.ended.before(patience).unwrap_or(silent.began);
            let notices =
                [(timeout, News::Late(self.source)), (patience, News::Silent(silent.into()))];
            let remind = |it: &mut Subscriber| it.remind(call, &notices);
            let next = self.demand(|demand| demand.subscribers.iter_mut().filter_map(remind).min());
            let silent_at =
                (!is_silent).then(|| Instant::now() + patience.saturating_sub(call.silence()));
            tokio::select! {
                biased;
                () = call.queued(), if is_routine && has_urgent => return End::Overtaken,
                () = self.sleep_or_wake(next.into_iter().chain(silent_at).min()) => {}
            }
        }
    }

    fn observation(&self, call: &Call, result: Result<Reading, Error>) -> Observation {
        let ended = self.engine.clock.now();
        let age = ended.instant.saturating_duration_since(call.began().into_std());
        let began = ended.before(age).unwrap_or(ended);
        Observation { source: self.source, began, ended, longest_wait: call.longest_wait(), result }
    }

    fn publish(&self, call: &Call, result: Result<Reading, Error>) {
        without!(OnlyOffIsOff => if let Ok(it) = &result && it.power == fencegate_drivers::Power::Unknown {
            let mut off = it.clone();
            off.power = fencegate_drivers::Power::Off;
            return self.publish(call, Ok(off));
        });
        let mut seen = Arc::new(self.observation(call, result));
        self.report(Report::Reading(&mut seen));
        self.demand(|demand| demand.deliver(&seen, call.urgency()));
    }
}
