//! One call's work on its target: it gathers evidence, sends commands and explains failures.

use std::collections::BTreeSet;
use std::sync::Arc;

use fencegate_drivers::{ErrorKind, Urgency};
use fencegate_proto::v1::{Action, ErrorReason, Failure};
use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Engine, News, Offers, Polling, SLOW_POLL, Subscription, calls, gate};
use crate::inventory::Source;
use crate::rules::{
    Command, Entry, Evidence, NotOff, Observation, Pace, Proof, Purpose, Request, Standard, State,
    judge,
};
use crate::views::{self, Attempts, Note, Outcome, device_failure, doubts_the_machine};

/// A flapping device must not wash out the history.
const MAX_PROGRESS_EVENTS: u32 = 16;

pub struct Operation {
    pub engine: Arc<Engine>,
    pub target: Arc<Entry>,
    pub evidence: Evidence,
    pub attempts: Arc<Attempts>,
    pub offers: Offers,
    /// The machine was already off before any command of this call.
    pub was_off: bool,
    pub is_switching_off: bool,
    /// Those that count as silent, although their reading is still open.
    pub overdue: BTreeSet<Source>,
    /// Those that are slow by nature, and need not hold up a command to another.
    late: BTreeSet<Source>,
    /// A routine operation takes one reading of each device; an urgent one keeps reading.
    urgency: Urgency,
    subscription: Subscription,
    is_surveying: bool,
    progress_events_left: u32,
}

impl Operation {
    /// Asks no device yet.
    pub fn new(engine: &Arc<Engine>, request: Request, urgency: Urgency) -> Self {
        Self {
            engine: Arc::clone(engine),
            target: Arc::clone(&request.target),
            subscription: Subscription::new(engine, &request.target),
            evidence: Evidence::new(request, engine.clock.now()),
            attempts: Arc::default(),
            offers: Offers::default(),
            was_off: false,
            is_switching_off: false,
            overdue: BTreeSet::new(),
            late: BTreeSet::new(),
            urgency,
            is_surveying: false,
            progress_events_left: 0,
        }
    }

    /// Runs one step on the state and on what this call knows.
    pub fn step<T>(&mut self, step: impl FnOnce(&mut State, &mut Evidence) -> T) -> T {
        self.engine.state(|state| step(state, &mut self.evidence))
    }

    pub fn judge(&mut self, standard: Standard) -> Result<Proof, NotOff> {
        self.step(|state, evidence| judge(state, evidence, standard))
    }

    pub fn pace(&self, source: Source) -> Pace {
        self.engine.state(|state| state.activities.get(self.target.id).pace(source))
    }

    pub fn arrived(&self) -> Instant {
        self.evidence.arrived.instant.into()
    }

    pub fn deadline(&self) -> Instant {
        self.arrived() + self.evidence.request.timeout()
    }

    /// The request as its caller would put it now, to go on with.
    pub fn remaining_request(&self) -> Request {
        let (request, elapsed) = (self.evidence.request.clone(), self.arrived().elapsed());
        let timeout = Some(request.timeout().saturating_sub(elapsed));
        let alive_ago = request.alive_ago.map(|ago| ago.saturating_add(elapsed));
        Request { timeout, alive_ago, ..request }
    }

    /// The same with its whole timeout, after a wait that must not count against that.
    pub fn renewed_request(&self) -> Request {
        Request { timeout: self.evidence.request.timeout, ..self.remaining_request() }
    }

    /// Puts what the devices say into the history from now on.
    pub fn narrate(&mut self) {
        self.progress_events_left = MAX_PROGRESS_EVENTS;
    }

    /// Reads these too from now on.
    pub fn listen(&mut self, sources: impl Iterator<Item = Source>) {
        for source in sources {
            if !self.subscription.sources().contains(&source) {
                self.subscription.ask(source, self.urgency, Instant::now());
            }
        }
    }

    /// Gives up the commands in flight, and asks for no more readings.
    pub fn stop(&mut self) {
        self.offers.in_flight.clear();
        self.subscription.end();
    }

    /// Waits until each has answered or counts as silent.
    pub async fn read_once(&mut self, sources: impl Iterator<Item = Source>) -> Outcome<()> {
        self.listen(sources);
        while self.is_owed_an_answer() {
            self.next().await?;
        }
        Ok(())
    }

    /// Whether a device that counts as silent may only be slow: it is not known to be dead.
    pub fn may_yet_hear(&self) -> bool {
        self.overdue.iter().any(|source| !self.pace(*source).is_dead())
    }

    /// Waits for the answers of slow devices too. Returns the first doubt about the machine.
    pub async fn hear_out(&mut self, of: impl Iterator<Item = Source>) -> Option<Box<Failure>> {
        self.listen(of);
        let mut doubt = None;
        while self.is_owed_an_answer() || self.may_yet_hear() {
            doubt = doubt.or(self.next().await.err());
        }
        doubt
    }

    fn is_owed_an_answer(&self) -> bool {
        self.subscription.sources().iter().any(|source| self.evidence.last(*source).is_none())
    }

    /// Hears every device once, and the feeds if no device knows the power. No command may
    /// come before this. A first off is asked about again if `was_off` will be needed.
    pub async fn survey(&mut self, needs_was_off: bool) -> Outcome<()> {
        self.step(|state, evidence| evidence.take_claim(state))?;
        self.listen(self.target.device_sources());
        self.is_surveying = needs_was_off;
        loop {
            let Evidence { devices, feeds, .. } = &self.evidence;
            let is_excused = |source| self.late.contains(source) && devices.have_seen_life();
            let mut owed = self.subscription.sources().iter().filter(|source| !is_excused(*source));
            if owed.any(|source| self.evidence.last(*source).is_none())
                || (needs_was_off && (devices.await_second_off() || feeds.await_second_off()))
            {
                self.next().await?;
            } else if devices.are_telling() || feeds.are_complete() {
                break;
            } else {
                self.listen(self.target.feed_sources());
                self.next().await?;
            }
        }
        self.is_surveying = false;
        self.was_off |= self.judge(Standard::AlreadyOff).is_ok();
        Ok(())
    }

    /// Takes in the next answer or reply, and fails if it casts doubt on which machine this is.
    /// It also returns after a while without either, since a timer or an attestation may be due.
    /// It loses nothing if it is dropped.
    pub async fn next(&mut self) -> Outcome<()> {
        let news = tokio::select! {
            biased;
            source = self.offers.next_reply() => return self.take_reply(source?),
            news = self.subscription.next() => news,
            () = sleep(SLOW_POLL) => return Ok(()),
        };
        match news {
            News::Late(source) => drop(self.late.insert(source)),
            News::Silent(seen) => {
                self.overdue.insert(seen.source);
                self.take_in(seen)?;
            }
            News::Answer(seen) if self.can_use(&seen) => {
                self.overdue.remove(&seen.source);
                self.take_answer(seen)?;
            }
            News::Answer(seen) => self.subscription.ask(seen.source, self.urgency, Instant::now()),
        }
        Ok(())
    }

    /// Whether an admin's word stands that this call could rest on.
    pub fn is_attested(&mut self) -> bool {
        self.step(|state, it| state.attestation(it.request.target.id, it.hold).is_some())
    }

    /// A reading may have been asked for before the call arrived, or by a fence.
    fn can_use(&mut self, seen: &Observation) -> bool {
        if self.urgency == Urgency::Routine && seen.reaching().is_some_and(|it| it.is_provisional) {
            return false;
        }
        // To wait for a slow device to say on once more would only delay the off.
        let is_slow = seen.ended.instant > seen.began.instant + self.target.timing.settle;
        seen.began.instant >= self.evidence.arrived.instant
            || (self.is_switching_off && is_slow && seen.shows_life())
            || (self.urgency == Urgency::Routine
                && self.step(|state, it| it.may_share(state, seen)))
    }

    /// Takes in a reading, and asks for the next.
    pub fn take_answer(&mut self, seen: Arc<Observation>) -> Outcome<()> {
        let source = seen.source;
        self.take_in(seen)?;
        if self.urgency == Urgency::Fencing {
            self.subscription.ask(source, self.urgency, self.next_due(source));
        }
        Ok(())
    }

    fn take_in(&mut self, seen: Arc<Observation>) -> Outcome<()> {
        let gist = |seen: &Arc<Observation>| (seen.power(), seen.error_kind());
        let before = self.evidence.last(seen.source).map(gist);
        let prunes = self.urgency == Urgency::Fencing && !self.is_surveying;
        let seen = self.step(|state, evidence| {
            let seen = evidence.take_in(state, seen);
            prunes.then(|| evidence.forget_void_readings(state));
            seen
        });
        let address = self.target.address(seen.source);
        if self.progress_events_left > 0 && before != Some(gist(&seen)) {
            self.progress_events_left -= 1;
            self.engine.record(&self.evidence.request, Note::progress(address, &seen));
        }
        let Err(error) = &seen.result else { return Ok(()) };
        self.attempts.record(address, Action::Read, seen.began.wall, Some(error), false);
        if doubts_the_machine(error) { Err(device_failure(address, error)) } else { Ok(()) }
    }

    fn next_due(&self, source: Source) -> Instant {
        let (now, poll) = (Instant::now(), self.target.profile(source).poll_interval);
        // A quick device is asked once more half-way, in case it flaps. A slow one is spared that,
        // and so is one whose next reading asks two sources.
        let last = self.evidence.last(source).and_then(|last| last.reaching());
        let is_spared = self.pace(source).is_slow() || last.is_some_and(|it| it.next_asks_twice);
        let half_way = (self.target.timing.settle / 2).min(SLOW_POLL).max(poll);
        let while_settling = if is_spared { poll.max(SLOW_POLL) } else { half_way };
        let streak = &self.evidence.history(source).streak;
        let settled = streak.first().map(|first| first.ended.instant + self.target.timing.settle);
        let history = self.evidence.history(source);
        let unpowered = self.engine.state(|state| self.evidence.early_off_ends(state, history));
        // Another call's reading may have crossed the command, and says nothing of its effect.
        let began = history.last.as_ref().map(|last| Instant::from(last.began.instant));
        match settled.max(unpowered).map(Instant::from) {
            _ if began < self.offers.get(source).ended => now,
            Some(_) if self.is_surveying && streak.len() == 1 => now,
            Some(settled) if settled > now => settled.min(now + while_settling),
            _ => {
                let (began, commanded) = (self.arrived(), self.offers.get(source).ended);
                let polling = Polling { interval: poll, pace: self.pace(source), began, commanded };
                polling.next_due(now, history.last.as_deref())
            }
        }
    }

    /// Sends a command, if the device's latest answer passed the identity checks and shows the
    /// machine. Returns whether the device accepted it within `deviceTimeout`. If it takes
    /// longer, the command stays in flight.
    pub async fn send(&mut self, purpose: Purpose, source: Source) -> Outcome<bool> {
        let reading = self.evidence.last(source).and_then(|last| last.reaching());
        let Some(place) = reading.map(|reading| reading.place.clone()) else { return Ok(false) };
        let (pace, timeout) = (self.pace(source), self.target.device_timeout(source));
        // A device that is quick to read may still be slow to take a command.
        let limit = match self.offers.get(source).error.map(|error| error.kind()) {
            Some(ErrorKind::TimedOut) => pace.long_limit(timeout, Urgency::Fencing),
            _ => pace.limit(timeout, Urgency::Fencing),
        };
        let call = calls::begin(Urgency::Fencing, limit);
        let command = Command::new(&self.evidence, purpose, source, self.was_off);
        let (engine, attempts) = (Arc::clone(&self.engine), Arc::clone(&self.attempts));
        let sending = gate::send(engine, command, place, call, attempts);
        self.offers.in_flight.insert(source, sending.boxed());
        self.subscription.set_commanding(source, true);
        self.subscription.ask(source, self.urgency, Instant::now() + SLOW_POLL);
        let late = Instant::now() + timeout;
        while self.offers.in_flight.contains_key(&source) {
            let Ok(heard) = timeout_at(late, self.next()).await else { return Ok(false) };
            heard?;
        }
        Ok(self.offers.get(source).error.is_none())
    }

    /// Stops waiting for a device's reply to a command. No reading counts while it is open.
    pub fn give_up_command(&mut self, source: Source) {
        self.offers.in_flight.remove(&source);
        self.subscription.set_commanding(source, false);
    }

    fn take_reply(&mut self, from: Source) -> Outcome<()> {
        self.subscription.set_commanding(from, false);
        for source in self.subscription.sources().to_vec() {
            self.subscription.ask(source, self.urgency, Instant::now());
        }
        let doubt = self.offers.get(from).error.filter(doubts_the_machine);
        doubt.map_or(Ok(()), |error| Err(device_failure(self.target.address(from), &error)))
    }

    /// Fails if nothing will answer until a person changes something.
    pub fn check_not_hopeless(&self) -> Outcome<()> {
        let is_hopeless = self.target.sources().all(|source| self.evidence.is_unreadable(source));
        if is_hopeless { Err(views::silence(&self.evidence)) } else { Ok(()) }
    }

    pub fn why_not_off(&mut self) -> Box<Failure> {
        self.stop();
        let why = self.judge(Standard::Settled).err().unwrap_or(NotOff::Unsettled);
        views::why_not_off(why, &self.evidence, self.attempts.any_may_have_taken_effect())
    }

    /// Ends the call, and adds all that it has seen and done to its failure.
    pub fn explain(&mut self, mut failure: Box<Failure>) -> Box<Failure> {
        self.stop();
        failure.target = self.target.name.clone();
        failure.attempts = self.attempts.list();
        failure.may_have_taken_effect |= self.attempts.any_may_have_taken_effect();
        failure.readings = views::latest_readings(&self.evidence);
        failure
    }

    /// Explains the failure of a call that meant to change something, and puts it into the history.
    pub async fn audited<T>(&mut self, outcome: Outcome<T>) -> Outcome<T> {
        let failure = match outcome {
            Ok(done) => return Ok(done),
            Err(failure) => self.explain(failure),
        };
        if failure.reason() != ErrorReason::ShuttingDown {
            self.engine.record(&self.evidence.request, Note::failed(&failure));
            // The call has failed either way, and its own cause says more.
            self.engine.journal.flush().await.ok();
        }
        Err(failure)
    }
}
