//! Enters a verdict into the state: a confirmation, or an admin's word.

use std::sync::Arc;
use std::time::Instant;

use fencegate_drivers::{Identity, Power};
use jiff::Timestamp;

use super::{
    Attested, Change, CrashDump, Evidence, HoldState, NotOff, Observation, Proof, Refusal, RowId,
    Standard, State, judge,
};
use crate::inventory::Source;

/// Who asks for a confirmation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallerKind {
    /// Sent nothing, and has no say in what a hold expects its machine to be.
    Viewer,
    Fencer,
    /// Answers to no caller: it stays with the held machine, whatever its name means now.
    Watch,
}

pub struct Confirmed {
    pub proof: Proof,
    /// The readings that the proof rests on, oldest first.
    pub readings: Vec<Arc<Observation>>,
    pub off_since: Timestamp,
    pub found_on: bool,
    /// The confirmed hold that keeps the machine off.
    pub hold_id: Option<String>,
    /// The call's hold was not confirmed before.
    pub is_new: bool,
    pub crash_dump: Option<CrashDump>,
    last_alive: Option<Instant>,
}

impl Confirmed {
    /// Whether it still holds after the write that made it durable.
    pub fn still_stands(&self, state: &State, evidence: &Evidence) -> Result<bool, Refusal> {
        let of = state.machines.get(evidence.request.target.id);
        state.check_hold(of, evidence.request.hold_id(), evidence.hold)?;
        let hold = state.holds.get(evidence.hold);
        let is_attested = || state.attestation(of.entry.id, evidence.hold).is_some();
        Ok(hold.is_none_or(|hold| hold.state.off_since().is_some())
            && (evidence.is_replaced || state.activities.last_alive(of) == self.last_alive)
            && (!matches!(self.proof, Proof::Attestation(_)) || is_attested()))
    }
}

/// Confirms the machine, and the call's hold, if the evidence has settled. `None` means not yet.
pub fn confirm(
    state: &mut State,
    evidence: &mut Evidence,
    caller: CallerKind,
) -> Result<Option<Confirmed>, Refusal> {
    let of = state.machines.get(evidence.request.target.id);
    state.check_hold(of, evidence.request.hold_id(), evidence.hold)?;
    if caller != CallerKind::Watch && of.is_outdated() {
        return Err(Refusal::Reconfigured);
    }
    // Once confirmed, a hold would switch the machine off whenever it came on.
    if state.holds.get(evidence.hold).is_some_and(|hold| !hold.state.is_watched()) {
        state.check_no_maintenance(of.entry.id)?;
    }
    evidence.forget_void_readings(state);
    match judge(state, evidence, Standard::Settled) {
        Ok(proof) => Ok(Some(enter(state, evidence, proof, caller))),
        Err(NotOff::WrongMachine(refusal)) => Err(refusal),
        Err(_) => Ok(None),
    }
}

fn enter(state: &mut State, evidence: &Evidence, proof: Proof, caller: CallerKind) -> Confirmed {
    let Evidence { request, devices, feeds, arrived, .. } = evidence;
    let (witnesses, attested) = match &proof {
        Proof::Readings(_) if devices.all_must_agree => (&devices.each[..], None),
        Proof::Readings(device) => (&devices.each[*device..=*device], None),
        Proof::Feeds => (&feeds.each[..], None),
        Proof::Attestation(attested) => (&[][..], Some(attested.clone())),
    };
    let mut readings: Vec<_> = witnesses.iter().flat_map(|it| &it.streak).cloned().collect();
    readings.sort_by_key(|reading| reading.began);
    let first = witnesses.iter().filter_map(|it| it.streak.first()).max_by_key(|it| it.ended);
    let unpowered = witnesses.iter().filter_map(|it| evidence.early_off_ends(state, it)).max();
    let (off_since, began) = match (first, &attested) {
        (Some(first), _) => {
            let early = unpowered.map(|at| at.saturating_duration_since(first.ended.instant));
            (first.ended.wall + early.unwrap_or_default(), first.began.instant)
        }
        (None, Some(Attested(attestation, since))) => (attestation.created, *since),
        (None, None) => (arrived.wall, arrived.instant),
    };
    let by_feeds = matches!(proof, Proof::Feeds);
    let mut found_on = devices.have_seen_life() || (by_feeds && feeds.have_seen_life());

    let (mut is_new, alive) = (false, evidence.alive().map(|alive| alive.wall));
    if let Some(row) = evidence.hold {
        state.holds.0.update(row, |hold, watch| {
            let nothing = Identity::default();
            let expected = if caller == CallerKind::Viewer { &nothing } else { &request.expected };
            hold.remember(expected, &evidence.first_seen, found_on);
            if !hold.state.is_watched() {
                watch.since = state.now.instant;
                state.effects.to_watch.push(row);
            }
            // "Off since" also starts anew if the caller knows of life after it.
            is_new = hold.state.off_since() <= alive;
            if is_new {
                (hold.state, watch.proof_began) = (HoldState::Confirmed { off_since }, Some(began));
            }
            let outlets = request.target.feeds.iter().filter(|_| by_feeds);
            hold.outlets.extend(outlets.map(|feed| feed.place().to_owned()));
            // Outlets that cannot be read just now are still what keeps the machine off.
            let stays_by_feeds = hold.by_feeds && attested.is_some() && feeds.life().is_none();
            if let Some(Attested(attestation, since)) = attested {
                (hold.attestation, watch.attested) = (Some(attestation), since);
            }
            (hold.by_feeds, found_on) = (by_feeds || stays_by_feeds, hold.found_on);
            hold.is_in_doubt = false;
        });
    }
    let of = state.machines.get(request.target.id);
    state.budgets.mark_confirmed_off(of, state.now);
    state.holds.note_contact(of, state.activities.get(request.target.id));
    let hold =
        state.holds.get(evidence.hold.or_else(|| state.holds.confirmed(of).first().copied()));
    let held_since = hold.and_then(|hold| hold.state.off_since()).filter(|it| Some(*it) > alive);
    let (hold_id, last_alive) = (hold.map(|it| it.id.clone()), state.activities.last_alive(of));
    let off_since = held_since.unwrap_or(off_since);
    let crash_dump = hold.and_then(|hold| hold.crash_dump.clone());
    Confirmed { proof, readings, off_since, found_on, hold_id, is_new, crash_dump, last_alive }
}

/// Takes an admin's word, unless anything speaks against it. It counts once it is stored.
pub fn attest(state: &mut State, evidence: &Evidence) -> Result<RowId, Refusal> {
    let (request, arrived) = (&evidence.request, evidence.arrived.instant);
    let of = state.machines.get(request.target.id);
    if state.is_power_on_pending(of.entry.id) {
        return Err(Refusal::PowerOnPending);
    }
    // The admin's word is as old as the call, which may have waited long for a silent device.
    let doubts = state.activities.of(of).filter_map(|activity| activity.doubted);
    let is_outdated = doubts.chain(state.activities.last_alive(of)).any(|doubt| doubt > arrived);
    if evidence.devices.have_seen_life() || is_outdated {
        return Err(Refusal::AttestationContradicted);
    }
    evidence.check_last_sightings(state)?;
    // With the outlets cut and the machine seen off, a device that outlived them need not be
    // heard again: it may be dead for good.
    if !of.entry.feeds.is_empty() && evidence.feeds.each.iter().all(|it| it.says(Power::Off)) {
        state.disputes.clear(of, Source::Feed(0));
    }
    state.effects.record(request, Change::Attested);
    Ok(state.attestations.begin(of, request, arrived, state.now))
}
