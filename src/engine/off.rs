//! Switches a machine off and proves it, or only proves it.

use std::sync::Arc;

use fencegate_drivers::{Power, Urgency};
use fencegate_proto::v1::{Action, Confirmation, EventKind};
use futures::future::join_all;
use tokio::time::{timeout, timeout_at};

use super::{Delivery, Engine, FeedFallback, Operation, RETRY_PAUSE, providers, status};
use crate::inventory::Source;
use crate::rules::{CallerKind, Entry, Evidence, Purpose, confirm};
use crate::views::{self, Note, Outcome};

/// Probes get to the rest of a large budget.
const MAX_REFRESHED: usize = 16;

/// Sends hard offs until the machine is confirmed off or the deadline passes.
pub async fn switch_off(operation: &mut Operation, purpose: Purpose) -> Outcome<Confirmation> {
    let _running = RunningOff::new(operation);
    operation.is_switching_off = true;
    let devices = Delivery::new(purpose, operation.target.device_sources());
    let feeds = FeedFallback::new(purpose, operation);
    let deadline = operation.deadline();
    let mut switching = Switching { operation, purpose, devices, feeds, has_read_off: false };
    let outcome = timeout_at(deadline, switching.run()).await;
    let Switching { operation, devices, feeds, .. } = switching;
    operation.stop();
    outcome.unwrap_or_else(|_| {
        // One outlet that refuses is the cause, although the command has gone as far as it can.
        let is_cut_refused =
            operation.target.feed_sources().any(|it| operation.offers.get(it).is_refused());
        let of_feeds = (is_cut_refused || !feeds.delivery.is_delivered).then_some(&feeds.delivery);
        let mut hindered = of_feeds.into_iter().chain((!devices.is_delivered).then_some(&devices));
        let obstacle = hindered.find_map(|delivery| delivery.obstacle(operation));
        Err(feeds.refusal.map(Into::into).or(obstacle).unwrap_or_else(|| {
            let mut failure = operation.why_not_off();
            let off =
                operation.attempts.list().into_iter().rfind(|it| it.action() == Action::SwitchOff);
            if let Some(failed) = off.filter(|it| !it.message.is_empty()) {
                failure.message += &format!("; the last off failed: {}", failed.message);
            }
            failure
        }))
    })
}

struct Switching<'a> {
    operation: &'a mut Operation,
    purpose: Purpose,
    devices: Delivery,
    feeds: FeedFallback,
    /// The devices have said off since the last round of commands.
    has_read_off: bool,
}

impl Switching<'_> {
    async fn run(&mut self) -> Outcome<Confirmation> {
        self.prepare().await?;
        let is_breach = self.purpose == Purpose::Breach;
        let caller = if is_breach { CallerKind::Watch } else { CallerKind::Fencer };
        loop {
            self.yield_to_maintenance()?;
            self.devices.update(self.operation);
            if self.is_off_due() {
                self.devices.run(self.operation, |_, _| true).await?;
                self.devices.update(self.operation);
                self.has_read_off = false;
            }
            self.feeds.step(self.operation, &self.devices).await?;

            let Evidence { devices, feeds, .. } = &self.operation.evidence;
            let reads_off = devices.say_off() && devices.life().is_none();
            self.has_read_off |= reads_off;
            let looks_off = reads_off || feeds.say_off();
            if self.has_sent_enough() {
                // Another device has done the job, so a late reply is not worth waiting for.
                for source in self.operation.target.device_sources().filter(|_| looks_off) {
                    self.operation.give_up_command(source);
                }
                if let Some(confirmation) = try_confirm(self.operation, caller).await? {
                    return Ok(confirmation);
                }
            }
            self.operation.check_not_hopeless()?;
            // A device that refuses the off and knows nothing is no obstacle to an admin's word.
            let may_confirm = looks_off || self.operation.is_attested();
            let both = [&self.devices, &self.feeds.delivery];
            if !may_confirm
                && both.iter().all(|delivery| delivery.is_hopeless(self.operation))
                && let Some(obstacle) = both.iter().find_map(|it| it.obstacle(self.operation))
            {
                return Err(obstacle);
            }
            self.operation.next().await?;
        }
    }

    async fn prepare(&mut self) -> Outcome<()> {
        self.yield_to_maintenance()?;
        let (operation, is_asked_for) = (&mut *self.operation, self.purpose == Purpose::Off);
        let (engine, target) = (Arc::clone(&operation.engine), Arc::clone(&operation.target));
        if is_asked_for {
            providers::check_no_double(&engine, &target, Urgency::Fencing).await?;
        }
        let by_feeds = operation.step(|state, it| Some(it.standing_fence(state)?.by_feeds));
        self.devices.is_delivered = by_feeds.is_some();
        self.feeds.delivery.is_delivered = by_feeds == Some(true);
        let may_be_charged = is_asked_for && !self.devices.is_delivered;
        operation.survey(may_be_charged).await?;
        if may_be_charged && !operation.was_off && !operation.evidence.request.override_budget {
            refresh_charges(operation).await;
        }
        without!(OffAlwaysSent => self.devices.is_delivered |= operation.was_off);
        Ok(())
    }

    /// Ends the call early. It is the gate that keeps each command back.
    fn yield_to_maintenance(&mut self) -> Outcome<()> {
        let (target, is_breach) = (self.operation.target.id, self.purpose == Purpose::Breach);
        let checked = self.operation.step(|state, _| state.check_no_maintenance(target));
        if is_breach { Ok(()) } else { Ok(checked?) }
    }

    /// Whatever reads off, and so could confirm, must have been sent the off.
    fn has_sent_enough(&self) -> bool {
        let Evidence { devices, feeds, .. } = &self.operation.evidence;
        match (devices.say_off(), feeds.say_off()) {
            (true, true) => self.devices.is_delivered || self.feeds.delivery.is_delivered,
            (false, true) => self.feeds.delivery.is_delivered,
            // With no device to send to, only an attestation can confirm.
            (_, false) => self.devices.is_delivered || !devices.anyone_reaches(),
        }
    }

    /// An off goes out once whatever the devices say, and again while it has no effect.
    fn is_off_due(&self) -> bool {
        let Operation { engine, target, evidence: Evidence { devices, feeds, .. }, .. } =
            &*self.operation;
        // A moment's wait spares the confirmation a whole `powerOnWindow`.
        if devices.life() == Some(Power::On)
            && engine.state(|it| it.windows.is_about_to_close(it.machines.get(target.id), it.now))
        {
            return false;
        }
        if !self.devices.is_delivered {
            return self.devices.has_waited(self.operation, RETRY_PAUSE);
        }
        // Only an answer from after the last off shows that it had no effect.
        let sent = self.devices.last_ended(self.operation).map(|ended| ended.into_std());
        let is_unclear =
            devices.saying(Power::Unknown).is_some() && !devices.say_off() && !feeds.say_off();
        let resists = (devices.life().is_some() || is_unclear)
            && devices.latest().any(|last| Some(last.began.instant) >= sent);
        // If it came back on, or never took the command, there is no effect to wait for.
        let may_yet_act = self.devices.is_accepted(self.operation) && !self.has_read_off;
        let pause = if may_yet_act { target.resend_interval() } else { RETRY_PAUSE };
        resists && self.devices.has_waited(self.operation, pause)
    }
}

/// Before a budget refuses, some of its machines may turn out to be on again, or gone.
pub fn refresh_charges(operation: &Operation) -> impl Future<Output = ()> + use<> {
    let (engine, target) = (Arc::clone(&operation.engine), &operation.target);
    let charged = engine.state(|state| state.charged_in_the_way(target.id));
    let patience = operation.pace(Source::Device(0)).patience(target.timing.device_timeout);
    async move {
        let reads = charged.iter().take(MAX_REFRESHED).map(|other| status::look_at(&engine, other));
        timeout(patience, join_all(reads)).await.ok();
    }
}

/// Proves off, and that the request's hold stands, without sending anything.
pub async fn prove_off(operation: &mut Operation) -> Outcome<Confirmation> {
    operation.step(|state, it| it.take_claim(state).and_then(|()| it.rely_on_hold(state)))?;
    let outcome = timeout_at(operation.deadline(), keep_reading(operation)).await;
    outcome.unwrap_or_else(|_| Err(operation.why_not_off()))
}

async fn keep_reading(operation: &mut Operation) -> Outcome<Confirmation> {
    let (engine, target) = (Arc::clone(&operation.engine), Arc::clone(&operation.target));
    providers::check_no_double(&engine, &target, Urgency::Routine).await?;
    operation.listen(target.device_sources());
    loop {
        operation.next().await?;
        let devices = &operation.evidence.devices;
        if devices.saying(Power::On).or(devices.saying(Power::Suspended)).is_some() {
            return Err(operation.why_not_off());
        }
        if devices.are_complete() && !devices.are_telling() {
            operation.listen(target.feed_sources());
        }
        if let Some(confirmation) = try_confirm(operation, CallerKind::Viewer).await? {
            return Ok(confirmation);
        }
        operation.check_not_hopeless()?;
    }
}

/// Asks the rules for a confirmation, and makes it durable.
async fn try_confirm(operation: &mut Operation, by: CallerKind) -> Outcome<Option<Confirmation>> {
    let Operation { engine, evidence, attempts, .. } = operation;
    let verdict = engine.locked(|locked| {
        let Some(confirmed) = confirm(&mut locked.state, evidence, by)? else {
            return Ok(None);
        };
        let (shown, summary) = views::confirmation(evidence, &confirmed, locked.state.now.wall);
        // A viewer's questions must not wash the history out.
        if by != CallerKind::Viewer || confirmed.is_new {
            let note = Note::new(EventKind::ConfirmedOff, summary);
            locked.record(&evidence.request, note.with_readings(shown.readings.clone()));
        }
        Outcome::Ok(Some((confirmed, Confirmation { attempts: attempts.list(), ..shown })))
    });
    let Some((confirmed, shown)) = verdict? else { return Ok(None) };
    let must_write = match by {
        // A stuck store must not stop the watch on a machine.
        CallerKind::Watch => false,
        // A deposed leader would not know of the power-ons that its successor has sent.
        CallerKind::Viewer => evidence.hold.is_some() || engine.journal.is_shared(),
        CallerKind::Fencer => true,
    };
    if must_write {
        engine.journal.flush().await?;
    }
    let stands = !must_write || engine.state(|state| confirmed.still_stands(state, evidence))?;
    Ok(stands.then_some(shown))
}

/// While it lives, the machine cannot be powered on and its budget charge cannot end.
pub struct RunningOff(Arc<Engine>, Arc<Entry>);

impl RunningOff {
    pub fn new(Operation { engine, target, .. }: &Operation) -> Self {
        engine.state(|state| state.activities.get_mut(target.id).offs_running += 1);
        Self(Arc::clone(engine), Arc::clone(target))
    }
}

impl Drop for RunningOff {
    fn drop(&mut self) {
        self.0.state(|state| {
            let activity = state.activities.get_mut(self.1.id);
            activity.offs_running -= 1;
            activity.off_ended = Some(state.now.instant);
        });
    }
}
