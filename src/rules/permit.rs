//! The only check before a power command, and what is recorded when one goes out.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fencegate_drivers::Switch;

use super::{
    Cause, Change, Entry, Evidence, FirstSeenMachines, Heading, HoldStatus, Refusal, Request,
    RowId, State, Subject, TargetId,
};
use crate::inventory::Source;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A fence or a power-off.
    Off,
    /// The answer to a breach, which no budget, maintenance or broken store may stop.
    Breach,
    On,
    /// An NMI before a fence's off. It stops the machine's work too, so the same rules apply.
    Nmi,
}

impl Purpose {
    /// `None` if it leaves the power as it is.
    pub fn switch(self) -> Option<Switch> {
        match self {
            Self::Off | Self::Breach => Some(Switch::Off),
            Self::On => Some(Switch::On),
            Self::Nmi => None,
        }
    }

    /// Whether a caller asks to stop the machine.
    fn is_asked_stop(self) -> bool {
        matches!(self, Self::Off | Self::Nmi)
    }
}

/// One command for one device or outlet, and what the call knew when it chose to send it.
pub struct Command {
    pub request: Request,
    pub purpose: Purpose,
    pub source: Source,
    arrived: Instant,
    hold: Option<RowId>,
    first_seen: FirstSeenMachines,
    found_on: bool,
    /// The machine is not known to be off, so switching it off counts against budgets.
    is_chargeable: bool,
    /// The outlets have read off twice running, so no neighbour is running on them either.
    are_feeds_off: bool,
    /// How long the device has said that it puts a power-on off.
    on_delay: Duration,
}

impl Command {
    /// `was_off` says that the machine was already off before any command of the call.
    pub fn new(evidence: &Evidence, purpose: Purpose, source: Source, was_off: bool) -> Self {
        // With no device to ask, a machine whose outlets were live counts as running.
        let found_on = evidence.devices.have_seen_life()
            || (matches!(source, Source::Feed(_)) && evidence.feeds.have_seen_life());
        let reading = evidence.last(source).and_then(|last| last.reaching());
        Self {
            request: evidence.request.clone(),
            purpose,
            source,
            arrived: evidence.arrived.instant,
            hold: evidence.hold,
            first_seen: evidence.first_seen.clone(),
            found_on,
            is_chargeable: found_on || !was_off,
            are_feeds_off: evidence.feeds.say_off()
                && !evidence.feeds.have_seen_life()
                && !evidence.feeds.await_second_off(),
            on_delay: reading.map(|reading| reading.on_delay).unwrap_or_default(),
        }
    }
}

pub struct Permit {
    /// Each machine that the command switches, its own target first, and whether it is charged.
    affected: Vec<(Arc<Entry>, bool)>,
    overrides_budget: bool,
}

/// Checks a command for every machine that it affects: an outlet may supply several.
pub fn permit(state: &State, command: &Command) -> Result<Permit, Refusal> {
    let Command { request, purpose, .. } = command;
    let own = state.machines.get(request.target.id);
    if purpose.is_asked_stop() && own.is_outdated() {
        return Err(Refusal::Reconfigured);
    }
    state.check_hold(own, request.hold_id(), command.hold)?;

    let check = |of: &Subject| match purpose {
        Purpose::On => check_may_power_on(state, of.entry.id, command.arrived),
        Purpose::Off | Purpose::Nmi => state.check_no_maintenance(of.entry.id),
        Purpose::Breach => Ok(()),
    };
    let neighbours = own.neighbours(command.source);
    check(&own)?;
    neighbours.iter().try_for_each(check).map_err(Refusal::on_shared_outlet)?;
    if *purpose == Purpose::On && matches!(command.source, Source::Feed(_)) {
        check_outlet_is_free(state, own.entry.device(command.source).place())?;
    }
    // A first reading may show that the id was spent under another of the machine's names.
    if let Some(hold) = state.holds.get(command.hold).filter(|hold| hold.offs_sent == 0) {
        state.spent_ids.check(&hold.machine, &hold.id)?;
    }

    // A neighbour counts as running unless its outlet is off, or a confirmed hold keeps it off.
    let is_live = command.is_chargeable || !command.are_feeds_off;
    let may_run = |of: Subject| match of.entry.id == own.entry.id {
        true => command.is_chargeable,
        false => is_live && state.holds.confirmed(of).is_empty(),
    };
    let is_charged = |of| *purpose != Purpose::On && may_run(of);
    let affected = || [own].into_iter().chain(neighbours.iter().copied());
    let charged: Vec<_> = affected().filter(|of| is_charged(*of)).collect();
    let overrides_budget = match state.budgets.check(&charged) {
        Err(refusal) if purpose.is_asked_stop() && !request.override_budget => {
            return Err(refusal);
        }
        checked => checked.is_err() && purpose.is_asked_stop(),
    };
    let affected = affected().map(|of| (Arc::clone(of.entry), is_charged(of))).collect();
    Ok(Permit { affected, overrides_budget })
}

fn check_outlet_is_free(state: &State, place: &str) -> Result<(), Refusal> {
    without!(SharedOutlets => return Ok(()));
    without!(HoldRefusesPowerOn => return Ok(()));
    let hold = state.holds.0.rows().values().find(|hold| hold.outlets.contains(place));
    let Some(hold) = hold.map(|hold| HoldStatus::of(hold, state)) else { return Ok(()) };
    Err(Refusal::Held { holds: vec![hold], on_shared_outlet: true })
}

/// The part of [`permit`] that lets a power-on fail before it asks any device.
/// An off that came after it `arrived` is the later word, even if that off has ended.
pub fn check_may_power_on(
    state: &State,
    target: TargetId,
    arrived: Instant,
) -> Result<(), Refusal> {
    without!(HoldRefusesPowerOn => return Ok(()));
    let of = state.machines.get(target);
    match state.holds_on(target) {
        holds if !holds.is_empty() => Err(Refusal::Held { holds, on_shared_outlet: false }),
        _ if state.activities.is_switched_off_since(of, arrived) => Err(Refusal::BeingSwitchedOff),
        _ => Ok(()),
    }
}

/// The copies of one command that may have taken effect. A driver may send more than one.
#[derive(Default)]
pub struct Copies {
    /// The machines that count the command as in flight.
    affected: Vec<Arc<Entry>>,
    /// For each copy, the windows or the charges that it has put into the state.
    rows: Vec<Vec<RowId>>,
    /// The latest copy can be taken back, once. An earlier one's fate stays unknown.
    is_retractable: bool,
}

impl Copies {
    pub fn may_have_taken_effect(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Records one more copy as sent, before it is.
    pub fn add(&mut self, state: &mut State, command: &Command) -> Result<(), Refusal> {
        let Permit { affected, overrides_budget } = permit(state, command)?;
        let Command { request, purpose, .. } = command;
        let mut rows = Vec::new();
        for (entry, is_charged) in affected {
            if *purpose == Purpose::On {
                rows.push(open_window(state, &entry, command));
            } else if is_charged {
                rows.push(state.budgets.charge(state.machines.get(entry.id), state.now));
            }
            let (target, labels) = (entry.name.clone(), (*entry.labels).clone());
            let address = request.target.address(command.source).into();
            let sending = match purpose.switch() {
                Some(to) => Change::Sending { to, address, overrides_budget },
                None => Change::SendingNmi { address, overrides_budget },
            };
            state.effects.record(Heading { target, labels, ..request.into() }, sending);
            if !self.affected.iter().any(|known| known.id == entry.id) {
                state.activities.get_mut(entry.id).commands_in_flight += 1;
                self.affected.push(entry);
            }
        }
        if let Some(row) = command.hold {
            state.holds.0.update(row, |hold, _| {
                match purpose {
                    Purpose::Nmi => hold.crash_dump.get_or_insert_default().nmi_sent = true,
                    _ => hold.offs_sent = hold.offs_sent.saturating_add(1),
                }
                hold.remember(&request.expected, &command.first_seen, command.found_on);
            });
        }
        self.rows.push(rows);
        self.is_retractable = true;
        Ok(())
    }

    /// Takes back the latest copy, which certainly did nothing.
    pub fn retract(&mut self, state: &mut State, command: &Command) {
        let is_retractable = std::mem::take(&mut self.is_retractable);
        let Some(rows) = self.rows.pop_if(|_| is_retractable) else { return };
        match command.purpose {
            Purpose::On => drop(state.windows.0.remove_all(rows)),
            _ => rows.into_iter().for_each(|charge| state.budgets.refund(charge)),
        }
        if let Some(row) = command.hold {
            state.holds.0.update(row, |hold, _| match command.purpose {
                Purpose::Nmi => {
                    hold.crash_dump.get_or_insert_default().nmi_sent = !self.rows.is_empty();
                }
                _ => hold.offs_sent = hold.offs_sent.saturating_sub(1),
            });
        }
    }

    /// The command was answered, timed out or was given up.
    pub fn end(&mut self, state: &mut State, command: &Command) {
        for entry in self.affected.drain(..) {
            let activity = state.activities.get_mut(entry.id);
            activity.commands_in_flight -= 1;
            activity.commanded = Some(state.now.instant);
        }
        for row in self.rows.iter().flatten().filter(|_| command.purpose == Purpose::On) {
            state.windows.start_clock(*row, state.now);
        }
    }
}

fn open_window(state: &mut State, target: &Arc<Entry>, command: &Command) -> RowId {
    let Command { arrived, on_delay, .. } = *command;
    let machine = state.machines.get(target.id).machine.clone();
    state.end_attestations(&machine, target, Cause::PowerOn, |_| true);
    let of = state.machines.get(target.id);
    // The call may have read off from before a power-on that has since been seen to work.
    let closed = state.activities.of(of).filter_map(|activity| activity.window_closed).max();
    let may_run = closed.is_some_and(|closed| arrived < closed + target.timing.settle);
    state.windows.open(of, may_run, on_delay, state.now)
}
