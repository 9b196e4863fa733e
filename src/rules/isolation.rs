//! Cuts a held machine off while its power is unknown, and says when that may end.
//!
//! Isolated is not off. Nothing here is evidence for [`judge`](super::judge), and a hold's
//! state goes on speaking of the power alone.

use core::net::IpAddr;
use std::collections::BTreeSet;
use std::time::Duration;

use fencegate_drivers::{BarrierReading, Error};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Change, Evidence, Exchange, Hold, HoldState, HoldStatus, Machine, Placement, Refusal, Release,
    Row, RowId, State, identity,
};
use crate::inventory::{Barrier, Coverage, Target};

/// What a machine sent before its ports went down may reach a caller this much later.
const NEWS_DELAY: Duration = Duration::from_secs(10);

/// The part of a hold that isolates its machine.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Isolation {
    /// The rows of its placements.
    pub barriers: BTreeSet<RowId>,
    /// It is withdrawn then, unless it has had an effect.
    deadline: Timestamp,
    /// When a caller was first given proof. Workloads may rest on it from then on.
    pub proven: Option<Timestamp>,
    pub breaches: u32,
    is_charged: bool,
    /// When a caller heard from the machine although all of its ports were down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub heard: Option<Timestamp>,
}

/// What a caller means by an isolation.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub expected_addresses: Vec<IpAddr>,
    /// `None` means every barrier.
    pub need: Option<Coverage>,
}

impl Terms {
    fn are_met(&self, barriers: &[Barrier], is_blocked: impl Fn(&Barrier) -> bool) -> bool {
        match &self.need {
            Some(need) => Coverage::of(barriers, is_blocked).meets(need),
            None => !barriers.is_empty() && barriers.iter().all(is_blocked),
        }
    }

    /// A caller's address that the target lacks would stay unblocked.
    fn check(&self, target: &Target) -> Result<(), Refusal> {
        let unlisted = self.expected_addresses.iter().find(|it| !target.addresses.contains(it));
        without!(ExpectedAddresses => return Ok(()));
        if let Some(address) = unlisted.filter(|_| !target.addresses.is_empty()) {
            return Err(Refusal::WrongClaim(identity::mismatch(
                format!(
                    "the caller knows the machine to use {address}, which the target does not list"
                ),
                "name the right target, or add every IP address of the machine to its `addresses`",
            )));
        }
        match self.are_met(&target.barriers, |_| true) {
            true => Ok(()),
            false => Err(Refusal::NoBarrier {
                need: self.need.clone().unwrap_or_default(),
                has: Coverage::of(&target.barriers, |_| true),
            }),
        }
    }
}

/// Checks all that needs no device. A barrier cannot show whose it is, so this is the check of
/// identity too.
pub fn check_terms(state: &mut State, evidence: &Evidence, terms: &Terms) -> Result<(), Refusal> {
    evidence.take_claim(state)?;
    evidence.check_last_sightings(state)?;
    terms.check(&evidence.request.target)?;
    let alive = evidence.alive().map(|alive| alive.wall);
    state.holds.doubt(state.machines.get(evidence.request.target.id), alive);
    Ok(())
}

/// Stores the isolation in the request's hold, or in a new one, and returns that hold.
pub fn isolate(state: &mut State, evidence: &Evidence, terms: &Terms) -> Result<RowId, Refusal> {
    let request = &evidence.request;
    let standing = state.find_own_hold(request)?;
    state.check_no_maintenance(request.target.id)?;
    let of = state.machines.get(request.target.id);
    if !of.is_current() {
        return Err(Refusal::Reconfigured);
    }
    let is_off = is_off(state, of.machine);
    let spent = if is_off { Ok(()) } else { state.budgets.check(&[of]) };
    if !request.override_budget {
        spent.clone()?;
    }
    let row = match standing {
        Some(row) => row,
        None => state.holds.create(of, request, HoldState::Unconfirmed, state.now)?,
    };

    // To shut the ports of a machine that is off gains nothing, and may cut off its BMC.
    let storage_will_do = is_off && terms.are_met(&of.entry.barriers, |it| !it.covers.network);
    let wanted = of.entry.barriers.iter().filter(|it| !(storage_will_do && it.covers.network));
    let rows: Vec<_> = wanted.map(|it| state.placements.want(of, it, row, state.now)).collect();
    state.holds.0.update(row, |hold, _| {
        hold.remember(&request.expected, &evidence.first_seen, false);
        if hold.isolation.is_none() {
            state
                .effects
                .record(request, Change::IsolationStarted { overrides_budget: spent.is_err() });
            state.effects.to_switch_off.push(row);
        }
        let isolation = hold.isolation.get_or_insert_default();
        isolation.barriers.extend(rows);
        isolation.deadline = isolation.deadline.max(state.now.wall_after(request.timeout()));
        if !is_off && !std::mem::replace(&mut isolation.is_charged, true) {
            state.budgets.charge(of, state.now);
        }
    });
    Ok(row)
}

pub struct Isolated {
    pub coverage: Coverage,
    pub since: Timestamp,
    /// No caller had been given proof under this hold.
    pub is_new: bool,
}

/// Why a machine is not proven cut off, with the address of a barrier that shows it.
pub enum NotIsolated {
    /// The hold does not isolate the machine, or not with this barrier.
    Unwanted(Option<String>),
    /// Only a person can mend it.
    Hopeless(String, Error),
    Failing(String, Error),
    /// It has not been blocked, or not for long enough.
    Says(String, BarrierReading),
    Silent(String),
    /// A lift that got no answer may still be on its way.
    LateLift(String),
    /// A caller has heard from the machine since all its ports went down.
    HeardSince(String, Timestamp),
}

impl NotIsolated {
    /// Whether to wait would change nothing.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Unwanted(_) | Self::Hopeless(..) | Self::HeardSince(..))
    }
}

/// The only definition of isolated. It also notes in the call's hold that proof was given.
pub fn confirm_isolated(
    state: &mut State,
    evidence: &Evidence,
    terms: &Terms,
) -> Result<Result<Isolated, NotIsolated>, Refusal> {
    let of = state.machines.get(evidence.request.target.id);
    state.check_hold(of, evidence.request.hold_id(), evidence.hold)?;
    // A reload may have added a port, which is a way through.
    let target = of.successor().unwrap_or(of).entry;
    terms.check(target)?;
    let Some((row, isolation)) = evidence.hold.zip(state.isolation(evidence.hold)) else {
        return Ok(Err(NotIsolated::Unwanted(None)));
    };
    let placement = |barrier: &Barrier| {
        let mut placements =
            isolation.barriers.iter().filter_map(|row| state.placements.0.get(*row));
        placements.find(|placement| placement.place == barrier.place())
    };
    let barriers = &target.barriers;
    let ports = barriers.iter().filter(|it| it.covers.network);
    let news = evidence.alive().and_then(|alive| alive.before(NEWS_DELAY)).map(|it| it.wall);
    let shut = ports.map(|it| placement(it)?.blocked_since);
    let heard = heard_since_shut(shut.clone(), isolation.heard);
    if heard.is_none() && heard_since_shut(shut, news).is_some() {
        // It is stored, since the next caller may not know of it.
        state.effects.record(&evidence.request, Change::PortsBypassed);
        change(state, row, |isolation, _| isolation.heard = news);
        return confirm_isolated(state, evidence, terms);
    }
    let doubt = |barrier: &Barrier| {
        let address = || barrier.driver.profile().address.clone();
        match (placement(barrier), heard.filter(|_| barrier.covers.network)) {
            (None, _) => Some(NotIsolated::Unwanted(Some(address()))),
            (_, Some(shut)) => Some(NotIsolated::HeardSince(address(), shut)),
            (Some(placement), None) => doubt_about(placement, evidence),
        }
    };
    if !terms.are_met(barriers, |it| doubt(it).is_none()) {
        let may_yet = terms.are_met(barriers, |it| doubt(it).is_none_or(|it| !it.is_final()));
        let mut doubts = barriers.iter().filter_map(doubt).filter(|it| it.is_final() != may_yet);
        return Ok(Err(doubts.next().unwrap_or(NotIsolated::Unwanted(None))));
    }
    let proving = barriers.iter().filter(|it| doubt(it).is_none());
    let since =
        proving.filter_map(|it| placement(it)?.blocked_since).max().unwrap_or(state.now.wall);
    let coverage = Coverage::of(barriers, |it| doubt(it).is_none());
    let is_new = isolation.proven.is_none();
    if is_new {
        change(state, row, |isolation, now| isolation.proven = Some(now));
    }
    Ok(Ok(Isolated { coverage, since, is_new }))
}

/// When the last of the machine's ports went down, if it was `heard` from since.
/// Until then it could speak through that port.
fn heard_since_shut(
    ports: impl Iterator<Item = Option<Timestamp>>,
    heard: Option<Timestamp>,
) -> Option<Timestamp> {
    without!(HeardSinceShut => return None);
    ports.collect::<Option<Vec<_>>>()?.into_iter().max().filter(|shut| heard > Some(*shut))
}

/// `None` if the barrier is blocked, as far as this call goes.
fn doubt_about(placement: &Row<Placement>, evidence: &Evidence) -> Option<NotIsolated> {
    let (address, arrived) = (placement.address.clone(), evidence.arrived.instant);
    if placement.is_blocked(arrived) {
        return None;
    }
    Some(match (placement.obstacle(), &placement.live.last_answer) {
        (Some((error, at)), _) if error.is_permanent() && at >= arrived => {
            NotIsolated::Hopeless(address, error.clone())
        }
        (Some((error, _)), _) => NotIsolated::Failing(address, error.clone()),
        _ if placement.late_lift_until() > Some(arrived) => NotIsolated::LateLift(address),
        (None, Some((at, said))) if at.instant >= arrived => {
            NotIsolated::Says(address, said.clone())
        }
        (None, _) => NotIsolated::Silent(address),
    })
}

fn change(state: &mut State, hold: RowId, change: impl FnOnce(&mut Isolation, Timestamp)) {
    let now = state.now.wall;
    state.holds.0.update(hold, |hold, _| _ = hold.isolation.as_mut().map(|it| change(it, now)));
}

/// Has each of the hold's barriers read once more.
pub fn ask_for_readings(state: &mut State, hold: RowId) {
    for row in state.isolation(hold).map(|it| it.barriers.clone()).unwrap_or_default() {
        state.placements.ask_for_reading(row, state.now, &mut state.effects);
    }
}

/// The only way in for a barrier's reading.
pub fn observe_barrier(state: &mut State, row: RowId, read: Exchange<BarrierReading>) {
    for hold in state.placements.observe(row, read, &mut state.effects) {
        change(state, hold, |it, _| it.breaches = it.breaches.saturating_add(1));
    }
}

/// Whether the hold's isolation may have cut anything off, or a caller has been told so.
pub fn has_had_effect(state: &State, hold: RowId) -> bool {
    state.isolation(hold).is_some_and(|it| {
        it.proven.is_some()
            || it
                .barriers
                .iter()
                .any(|row| state.placements.0.get(*row).is_some_and(|it| it.is_placed))
    })
}

/// Takes back an isolation that has had no effect, so that a call which failed cannot cut the
/// machine off, or switch it off, days later.
pub fn withdraw(state: &mut State, row: RowId) {
    let Some(hold) = state.holds.get(row).filter(|_| !has_had_effect(state, row)) else { return };
    let hold = hold.stored.clone();
    end(state, row, &hold);
    state.holds.0.update(row, |hold, _| hold.isolation = None);
    if hold.isolation.is_some()
        && matches!(hold.state, HoldState::Unconfirmed)
        && hold.offs_sent == 0
        && !hold.crash_dump.as_ref().is_some_and(|dump| dump.has_acted())
    {
        state.holds.0.remove(row);
        state.effects.dropped.push(row);
    }
}

pub(super) fn withdraw_overdue(state: &mut State) {
    let is_overdue = |it: &Isolation| it.proven.is_none() && it.deadline < state.now.wall;
    for row in state.holds.0.rows_where(|hold| hold.isolation.as_ref().is_some_and(is_overdue)) {
        withdraw(state, row);
    }
}

fn is_off(state: &State, machine: &Machine) -> bool {
    state.holds.0.any_about(machine, |hold| hold.machine.is(machine) && hold.is_surely_off())
}

/// A barrier may be lifted only once the old writer is surely gone, or if nothing can rest on it.
pub(super) fn check_may_end(state: &State, hold: &Row<Hold>, by: &Release) -> Result<(), Refusal> {
    without!(WriterGone => return Ok(()));
    let is_relied_on = hold.isolation.as_ref().is_some_and(|it| it.proven.is_some());
    match is_relied_on && !is_off(state, &hold.machine) && !by.rebooted && !by.override_isolation {
        true => Err(Refusal::StillIsolated(HoldStatus::of(hold, state).into())),
        false => Ok(()),
    }
}

/// The hold in `row` no longer wants its barriers.
pub(super) fn end(state: &mut State, row: RowId, hold: &Hold) {
    let Some(isolation) = &hold.isolation else { return };
    for placement in &isolation.barriers {
        state.placements.0.update_live(*placement, |it| {
            it.holds.remove(&row);
            // It may be from before the block, and must not pass for the end of a lift.
            it.last_read.take_if(|_| it.holds.is_empty());
        });
        state.effects.to_tend.push(*placement);
    }
    if isolation.is_charged {
        state.budgets.refund_to(&hold.machine);
    }
}

/// Links the holds that were loaded to their barriers.
pub(super) fn resume(state: &mut State) {
    for (row, hold) in state.holds.0.rows() {
        let Some(isolation) = &hold.isolation else { continue };
        for placement in &isolation.barriers {
            state.placements.0.update_live(*placement, |it| _ = it.holds.insert(*row));
        }
        state.effects.to_switch_off.push(*row);
    }
    // The first tick would come after the first block.
    withdraw_overdue(state);
}
