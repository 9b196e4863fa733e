//! The only way in for a reading or any other sign of life.

use std::sync::Arc;

use fencegate_drivers::{Error, ErrorKind, Power};

use super::{Attested, Cause, Entry, Hold, Now, Observation, Row, State, holds, identity};
use crate::inventory::Source;

/// Something that has become known about a machine.
pub enum Report<'a> {
    /// From a device or a feed, whoever asked for it. If it is not of the machine that the
    /// inventory expects, it is replaced by that error.
    Reading(&'a mut Arc<Observation>),
    /// A question that got no answer was given up for a new one. If calls keep coming, no
    /// reading may ever run to its limit, and this is all that shows a blind watch.
    Unanswered(Source),
    /// A caller knew the machine to be running at this time.
    Alive { actor: &'a str, at: Now },
    /// One source said off while another saw the machine run.
    Contradiction { doubted: Source, by: Source },
}

impl State {
    pub fn observe(&mut self, target: &Arc<Entry>, report: Report) {
        match report {
            Report::Reading(seen) => {
                if let Some(error) = self.observe_device(target, seen) {
                    *seen = seen.with_error(error);
                }
                let before = self.activities.get_mut(target.id).record(target, seen);
                if matches!(seen.source, Source::Feed(_)) && seen.shows_life() {
                    self.observe_outlet(target, seen, before);
                }
            }
            Report::Unanswered(source) => {
                self.activities.get_mut(target.id).note_unanswered(source);
            }
            // Readings are left alone: the caller's own all begin after that time, and a
            // viewer must not be able to keep another caller's fence from settling.
            Report::Alive { actor, at } => {
                without!(CallersWord => return);
                let doubted = &mut self.activities.get_mut(target.id).doubted;
                *doubted = Some(at.instant).max(*doubted);
                let cause = Cause::Caller { actor: actor.into(), alive: at.wall };
                self.observe_life(target, cause, |it| it.predates(at), |_| false);
            }
            Report::Contradiction { doubted, by } => {
                self.disputes.raise(self.machines.get(target.id), doubted, by);
                self.budgets.forget_off(self.machines.get(target.id), doubted);
            }
        }
        self.holds.note_contact(self.machines.get(target.id), self.activities.get(target.id));
    }

    /// Every sign of life ends here. It voids attestations, and breaches the holds that
    /// rested on one of them or that it `breaches` by itself.
    fn observe_life(
        &mut self,
        target: &Arc<Entry>,
        cause: Cause,
        voids: impl Fn(&Attested) -> bool,
        breaches: impl Fn(&Row<Hold>) -> bool,
    ) {
        let of = self.machines.get(target.id);
        let loses_its_proof = |hold: &Row<Hold>| holds::attested(hold).is_some_and(|it| voids(&it));
        self.holds.breach(of, &cause, |it| breaches(it) || loses_its_proof(it), &mut self.effects);
        self.end_attestations(&of.machine.clone(), target, cause, voids);
    }

    /// Returns the error, if the reading is not of the machine that the inventory expects.
    fn observe_device(&mut self, target: &Arc<Entry>, seen: &Arc<Observation>) -> Option<Error> {
        self.observe_existence(target, seen);
        let reading = seen.of_a_machine()?;
        let device = target.device(seen.source);
        let checked = identity::check_inventory(target, device, &reading.identity);
        if checked.is_ok() {
            if self.machines.learn(target.id, seen.source, reading) {
                self.holds.extend(self.machines.get(target.id));
                self.maintenances.extend(self.machines.get(target.id));
            }
            self.observe_power(target, seen, reading.power);
        }
        // Life counts even where the identity is unproven, unless it is surely another machine's.
        if seen.shows_life() && !identity::declared(target, device).contradicts(&reading.identity) {
            self.activities.get_mut(target.id).alive = Some(seen.ended.instant);
            let breaches =
                |hold: &Row<Hold>| follows(seen, hold) && !hold.first_seen.is_succeeded_by(reading);
            self.observe_life(target, cause(target, seen), |_| true, breaches);
        }
        checked.err()
    }

    /// What only a reading of the right machine may do: end disputes, windows and charges.
    fn observe_power(&mut self, target: &Entry, seen: &Observation, power: Power) {
        let of = self.machines.get(target.id);
        let is_being_switched_off = self.activities.is_being_switched_off(of);
        match power {
            Power::Unknown => {}
            Power::Off => self.disputes.withdraw(of, seen.source),
            _ => self.disputes.clear(of, seen.source),
        }
        let is_doubted = self.disputes.contradictor(of, seen.source).is_some();
        if power == Power::Off && !is_being_switched_off && !is_doubted {
            self.budgets.note_off(of, seen);
        }
        if power == Power::On && self.windows.close(of, seen.began.instant) {
            self.activities.get_mut(target.id).window_closed = Some(self.now.instant);
        }
        // Under such a hold the machine is about to be switched off, so it stays charged.
        if power == Power::On && !self.holds.any_relied_on(of) {
            self.budgets.note_on(of, seen, is_being_switched_off);
        }
    }

    /// An outlet that stays live says nothing of the machine: the admin may have pulled the
    /// cable. One that was off, or could not be read, may just have brought the power back.
    fn observe_outlet(&mut self, to: &Arc<Entry>, seen: &Arc<Observation>, was: Option<Power>) {
        let activity = self.activities.get_mut(to.id);
        activity.fed = Some(seen.ended.instant);
        if was == Some(Power::Off) {
            activity.alive = activity.fed;
        }
        let voids = |_: &Attested| {
            without!(OutletVoidsAttestation => return false);
            was != Some(Power::On)
        };
        self.observe_life(to, cause(to, seen), voids, |hold| hold.by_feeds && follows(seen, hold));
    }

    /// A machine that has been deleted gives its budget charge back.
    fn observe_existence(&mut self, target: &Entry, seen: &Observation) {
        let (Source::Device(_), [device]) = (seen.source, &target.devices[..]) else { return };
        let is_gone = match (&seen.result, seen.error_kind()) {
            (Ok(reading), _) => reading.destroyed,
            (_, Some(ErrorKind::NotFound | ErrorKind::OutOfScope)) => {
                device.driver.profile().deletable
            }
            _ => return,
        };
        self.activities.get_mut(target.id).gone = is_gone;
        let of = self.machines.get(target.id);
        // One that has only left a scope may still be in reach under another name.
        let is_in_reach = seen.error_kind() == Some(ErrorKind::OutOfScope)
            && self.activities.of(of).any(|activity| !activity.gone);
        if is_gone && !is_in_reach && !self.activities.is_being_switched_off(of) {
            self.budgets.drop_charge(of);
        }
    }
}

fn cause(target: &Entry, seen: &Arc<Observation>) -> Cause {
    Cause::Reading { address: target.address(seen.source).into(), observation: Arc::clone(seen) }
}

/// Whether the reading was asked for after the hold's proof began.
fn follows(seen: &Observation, hold: &Row<Hold>) -> bool {
    Some(seen.began.instant) >= hold.live.proof_began
}
