//! All that one call knows about its machine.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fencegate_drivers::{Error, ErrorKind, Identity, Power};

use super::{
    DeviceHistory, FirstSeenMachines, Hold, Now, Observation, Observations, Refusal, Report,
    Request, RowId, State, identity,
};
use crate::inventory::Source;

/// How long a BMC may go on answering from its supply's charge after the outlets are cut.
const HOLD_UP_TIME: Duration = Duration::from_secs(5);

pub struct Evidence {
    pub request: Request,
    /// No reading from before this proves anything to the call.
    pub arrived: Now,
    /// The hold that the call works under.
    pub hold: Option<RowId>,
    pub first_seen: FirstSeenMachines,
    pub devices: Observations,
    /// A live outlet says nothing about the machine, so feeds are counted apart.
    pub feeds: Observations,
    /// For how long the machine may run on after a device says off. The longest that any device
    /// has stated holds for all, since they are often one BMC under two protocols.
    early_off: Duration,
    /// The call surely means the machine in `first_seen`: it has read that one itself, or asks
    /// about its confirmed hold. A later fence under the same id may mean a successor.
    means_first_seen: bool,
    /// That machine is deleted, so the life at its address is another's.
    pub(super) is_replaced: bool,
}

impl Evidence {
    pub fn new(request: Request, arrived: Now) -> Self {
        let target = &request.target;
        let history = |source| DeviceHistory::new(target.profile(source).partial_view);
        let each = target.device_sources().map(history).collect();
        let devices = Observations { each, all_must_agree: target.confirm_all };
        let each = vec![DeviceHistory::default(); target.feeds.len()];
        let feeds = Observations { each, all_must_agree: every_feed_must_agree() };
        let (hold, first_seen, early_off, means_first_seen, is_replaced) = Default::default();
        Self {
            request,
            arrived,
            hold,
            first_seen,
            devices,
            feeds,
            early_off,
            means_first_seen,
            is_replaced,
        }
    }

    pub fn history(&self, source: Source) -> &DeviceHistory {
        match source {
            Source::Device(at) => &self.devices.each[at],
            Source::Feed(at) => &self.feeds.each[at],
        }
    }

    fn history_mut(&mut self, source: Source) -> &mut DeviceHistory {
        match source {
            Source::Device(at) => &mut self.devices.each[at],
            Source::Feed(at) => &mut self.feeds.each[at],
        }
    }

    pub fn last(&self, source: Source) -> Option<&Arc<Observation>> {
        self.history(source).last.as_ref()
    }

    pub fn error(&self, source: Source) -> Option<&Error> {
        self.last(source)?.result.as_ref().err()
    }

    /// Whether it will not answer until a person changes something.
    pub fn is_unreadable(&self, source: Source) -> bool {
        self.error(source).is_some_and(Error::is_permanent)
    }

    /// Whether a status may show a reading that began before it arrived: not one from before the
    /// last command, nor an off from before the last sign of life.
    pub fn may_share(&self, state: &State, seen: &Observation) -> bool {
        let (of, began) = (state.machines.get(self.request.target.id), Some(seen.began.instant));
        began >= state.activities.last_commanded(of)
            && (seen.power() != Some(Power::Off) || began >= state.activities.last_alive(of))
    }

    /// What a fence should take: three readings, a command and `settle`, after the wait for
    /// any silent device. `None` if nothing has answered.
    pub fn fence_duration(&self, state: &State) -> Option<Duration> {
        let timing = self.request.target.timing;
        let activity = state.activities.get(self.request.target.id);
        let slowest = |group: &Observations| {
            let answers = group.latest().filter(|last| last.result.is_ok());
            answers.map(|last| activity.pace(last.source).unhindered()).max()
        };
        let waits = slowest(&self.devices).is_none()
            || self.devices.latest().any(|last| last.error_kind() == Some(ErrorKind::TimedOut));
        let request = slowest(&self.devices).or(slowest(&self.feeds))?;
        Some(request * 4 + self.settle() + timing.device_timeout * u32::from(waits))
    }

    /// For how long the devices must say off.
    pub fn settle(&self) -> Duration {
        self.request.target.timing.settle.max(self.early_off)
    }

    /// The latest answer of each device, then of each feed.
    pub fn latest(&self) -> impl Iterator<Item = &Arc<Observation>> {
        self.devices.latest().chain(self.feeds.latest())
    }

    /// The first device that has an event log, and has shown that it leads to the machine.
    pub fn device_with_log(&self) -> Option<Source> {
        let reaching = self.devices.latest().filter(|last| last.reaching().is_some());
        reaching.map(|last| last.source).find(|it| self.request.target.profile(*it).has_event_log)
    }

    /// When the caller last knew the machine to be running.
    pub(super) fn alive(&self) -> Option<Now> {
        self.arrived.before(self.request.alive_ago?)
    }

    /// Checks that the caller means this target's machine, and takes their word on its life.
    pub fn take_claim(&self, state: &mut State) -> Result<(), Refusal> {
        let Request { target, actor, .. } = &self.request;
        identity::check_claim(&self.request).map_err(Refusal::WrongClaim)?;
        if let Some(at) = self.alive() {
            state.observe(target, Report::Alive { actor, at });
        }
        Ok(())
    }

    /// Works under this hold from now on, and only on the machine that the hold has seen.
    pub fn adopt(&mut self, state: &State, row: Option<RowId>) {
        if let Some(hold) = state.holds.get(row) {
            self.first_seen.absorb(&hold.first_seen);
            self.hold = row;
        }
    }

    /// Adopts the hold that a `ConfirmOff` names, if it names one.
    pub fn rely_on_hold(&mut self, state: &State) -> Result<(), Refusal> {
        let Some(id) = self.request.hold_id.clone() else { return Ok(()) };
        let row = state.find_hold(self.request.target.id, &id)?;
        match state.holds.get(row) {
            None => return Err(Refusal::HoldNotFound(id)),
            // A viewer must not confirm a pending hold: its fence may still fail the budget check.
            Some(hold) if hold.offs_sent == 0 && !hold.state.is_watched() => {
                return Err(Refusal::HoldNotSent(id));
            }
            Some(hold) => {
                self.means_first_seen = hold.state.off_since() > self.alive().map(|it| it.wall);
                self.adopt(state, row);
            }
        }
        Ok(())
    }

    /// The call's hold, if it is confirmed after an off of its own, and the caller knows of
    /// no life since. Its watch then answers any breach, so the call need send no new off.
    pub fn standing_fence<'a>(&self, state: &'a State) -> Option<&'a Hold> {
        let alive = self.alive().map(|alive| alive.wall);
        let hold = &state.holds.get(self.hold)?.stored;
        (hold.offs_sent > 0 && hold.state.off_since() > alive).then_some(hold)
    }

    /// Adds an observation that the state has seen. If it is not of the machine that the caller
    /// expects, or that the call saw first, it counts as that error.
    pub fn take_in(&mut self, state: &mut State, mut seen: Arc<Observation>) -> Arc<Observation> {
        let (target, source) = (Arc::clone(&self.request.target), seen.source);
        let is_successor =
            seen.of_a_machine().is_some_and(|it| self.first_seen.is_succeeded_by(it));
        if is_successor
            && self.means_first_seen
            && let Some(deleted) = seen.of_predecessor()
        {
            (seen, self.is_replaced) = (deleted, true);
        }
        if let Some(reading) = seen.of_a_machine() {
            self.early_off = self.early_off.max(reading.early_off);
            let (device, expected) = (target.device(source), &self.request.expected);
            let checked = identity::check_caller(&target, device, expected, &reading.identity)
                .and_then(|()| self.first_seen.check(&self.request, device, reading));
            match checked {
                Ok(()) => self.means_first_seen = true,
                Err(error) => seen = seen.with_error(error),
            }
        }
        self.history_mut(source).record(Arc::clone(&seen));

        let cut = self.feeds.each.iter().filter_map(|feed| feed.first_off).max();
        let outlives_feeds = seen.shows_life()
            && self.feeds.say_off()
            && cut.is_some_and(|cut| seen.began.instant >= self.unpowered_from(cut));
        // Feeds prove only together, so to doubt the first is to doubt them all.
        let of_feeds = outlives_feeds.then_some((Source::Feed(0), source));
        for (doubted, by) in self.devices.contradictions().chain(of_feeds) {
            state.observe(&target, Report::Contradiction { doubted, by });
        }
        for source in target.sources() {
            let doubt = state.disputes.contradictor(state.machines.get(target.id), source);
            self.history_mut(source).is_doubted = doubt.is_some();
        }
        seen
    }

    /// When the power has surely gone, if this device may have said off early and goes on saying
    /// so. Readings before the call count, so that a held machine is not waited for anew.
    pub fn early_off_ends(&self, state: &State, history: &DeviceHistory) -> Option<Instant> {
        let first = history.streak.first().filter(|it| matches!(it.source, Source::Device(_)))?;
        let early = Some(self.early_off).filter(|early| !early.is_zero())?;
        let of = state.machines.get(self.request.target.id);
        let disturbed = [
            state.activities.last_commanded(of),
            state.activities.last_alive(of),
            self.alive().map(|alive| alive.instant),
        ];
        let unbroken = state.activities.get(of.entry.id).off_since(first.source);
        let since = unbroken.map_or(first.ended.instant, |it| it.min(first.ended.instant));
        Some(disturbed.into_iter().flatten().fold(since, Instant::max) + early)
    }

    /// From when no device of a machine whose outlets were `cut` can truly say on.
    pub(super) fn unpowered_from(&self, cut: Instant) -> Instant {
        cut + self.request.target.timing.settle + HOLD_UP_TIME
    }

    /// Drops the off readings that can no longer count, so that each streak starts at one that can.
    pub fn forget_void_readings(&mut self, state: &State) {
        let Some([for_devices, for_feeds]) = self.counts_from(state) else { return };
        for (group, since) in [(&mut self.devices, for_devices), (&mut self.feeds, for_feeds)] {
            group.each.iter_mut().for_each(|it| it.streak.retain(|off| off.began.instant >= since));
        }
    }

    /// The times from which the devices' and the feeds' off readings count towards a
    /// confirmation. `None` while a command or a power-on is on its way.
    pub(super) fn counts_from(&self, state: &State) -> Option<[Instant; 2]> {
        let target = self.request.target.id;
        let quiet = match self.is_replaced {
            true => self.arrived.instant,
            false => state.quiet_since(state.machines.get(target), self.arrived.instant)?,
        };
        let after_life = |group: &Observations, since| {
            let signs = group.each.iter().filter_map(|history| history.life.as_ref());
            signs.map(|sign| sign.ended.instant).fold(since, Instant::max)
        };
        let unfed = state.activities.get(target).fed.map_or(quiet, |fed| fed.max(quiet));
        Some([after_life(&self.devices, quiet), after_life(&self.feeds, unfed)])
    }

    /// With no device to ask, the caller's expectation is held against what each last showed.
    pub fn check_last_sightings(&self, state: &State) -> Result<(), Refusal> {
        let Request { target, expected, .. } = &self.request;
        let undeclared = target.devices.iter().filter(|device| device.identity.is_none());
        for device in undeclared.filter(|_| target.identity.uuid().is_none()) {
            let last = state.machines.sightings.last(device.place());
            let last = Identity::new(last.and_then(|sighting| sighting.uuid));
            if last.contradicts(expected) {
                let error = identity::mismatch(
                    format!("it last reported {last}, but the caller expects {expected}"),
                    "name the right target, or correct the device's address",
                );
                return Err(Refusal::WrongMachine(device.driver.profile().address.clone(), error));
            }
        }
        Ok(())
    }
}

fn every_feed_must_agree() -> bool {
    without!(EveryFeed => return false);
    true
}
