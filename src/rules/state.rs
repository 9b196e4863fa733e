//! All that calls share. Nothing here waits, so each change is one atomic step.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::isolation::{self, Isolation};
use super::{
    Activities, Attestation, Attestations, Attested, Budgets, Cause, Change, Changes, Disputes,
    Effects, Entry, Heading, HoldStatus, Holds, Machine, Machines, MaintenanceStatus, Maintenances,
    Now, Placements, Provided, Refusal, Request, RowId, SpentIds, Stored, Subject, Table, TargetId,
    Windows, holds,
};
use crate::inventory::{Provider, Source};

pub struct State {
    /// The time of the step under way. The engine sets it before each.
    pub now: Now,
    pub effects: Effects,
    pub machines: Machines,
    pub providers: Arc<[Provider]>,
    pub activities: Activities,
    pub holds: Holds,
    pub placements: Placements,
    pub budgets: Budgets,
    pub windows: Windows,
    pub attestations: Attestations,
    pub(super) maintenances: Maintenances,
    pub(super) disputes: Disputes,
    pub(super) spent_ids: SpentIds,
    pub(super) provided: Table<Provided>,
}

impl State {
    pub fn new(now: Now) -> Self {
        let (effects, machines, providers, activities, holds, budgets) = Default::default();
        let (windows, attestations, maintenances, disputes, spent_ids, provided) = <_>::default();
        Self {
            now,
            effects,
            machines,
            providers,
            activities,
            holds,
            placements: Placements::default(),
            budgets,
            windows,
            attestations,
            maintenances,
            disputes,
            spent_ids,
            provided,
        }
    }

    fn tables(&mut self) -> [&mut dyn Stored; 10] {
        [
            &mut self.machines.sightings.table,
            &mut self.holds.0,
            &mut self.placements.0,
            &mut self.spent_ids.0,
            &mut self.budgets.charges,
            &mut self.windows.0,
            &mut self.attestations.0,
            &mut self.maintenances.0,
            &mut self.disputes.0,
            &mut self.provided,
        ]
    }

    pub fn load(&mut self, kind: &str, row: RowId, value: &[u8]) -> Result<(), String> {
        let now = self.now;
        let table = self.tables().into_iter().find(|table| table.kind() == kind);
        table.ok_or("its kind is unknown")?.load(row, value, now)
    }

    /// A device's first sighting may wait, or the probes of a new inventory would make a commit each.
    pub fn has_pressing_changes(&mut self) -> bool {
        let sightings = self.machines.sightings.table.kind();
        self.machines.sightings.has_swap
            || self.tables().iter().any(|table| table.has_changes() && table.kind() != sightings)
    }

    pub fn has_new_sightings(&self) -> bool {
        self.machines.sightings.table.has_changes()
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        self.machines.sightings.has_swap = false;
        self.tables().into_iter().for_each(|table| table.take_changes(changes));
    }

    /// Ends what has run out, and marks the watches that have gone blind.
    pub fn tick(&mut self) {
        for (end, machine) in self.windows.expire(self.now) {
            for target in self.machines.that_may_be(&machine) {
                let activity = self.activities.get_mut(target.entry.id);
                activity.commanded = activity.commanded.max(end);
            }
        }
        self.attestations.expire(self.now);
        self.maintenances.expire(&self.machines, self.now, &mut self.effects);
        self.holds.mark_blind(self.now, &mut self.effects);
        self.placements.mark_blind(self.now, &mut self.effects);
        isolation::withdraw_overdue(self);
    }

    pub fn is_power_on_pending(&self, target: TargetId) -> bool {
        let of = self.machines.get(target);
        self.windows.any_open(of, self.now) || self.activities.has_on_to_come(of)
    }

    /// Whether an off has gone out and may still take effect.
    pub fn is_power_off_pending(&self, target: TargetId) -> bool {
        let of = self.machines.get(target);
        self.holds.0.any_about(of.machine, |hold| hold.offs_sent > 0)
            || self.budgets.is_off_pending(of)
    }

    /// The time from which an off reading counts for a call that `arrived`: after every command,
    /// window and sign of life, whoever caused or saw it. `None` while a command is on its way.
    pub(super) fn quiet_since(&self, of: Subject, arrived: Instant) -> Option<Instant> {
        let Self { activities, windows, .. } = self;
        let is_busy = activities.of(of).any(|activity| activity.commands_in_flight > 0);
        let ends = [activities.last_commanded(of), activities.last_alive(of), windows.last_end(of)];
        let since = ends.into_iter().flatten().fold(arrived, Instant::max);
        (!is_busy && !self.is_power_on_pending(of.entry.id)).then_some(since)
    }

    pub fn holds_on(&self, target: TargetId) -> Vec<HoldStatus> {
        let holds = self.holds.0.about(self.machines.get(target).machine);
        holds.map(|(_, hold)| HoldStatus::of(hold, self)).collect()
    }

    pub fn isolation(&self, hold: impl Into<Option<RowId>>) -> Option<&Isolation> {
        self.holds.get(hold)?.isolation.as_ref()
    }

    /// The hold that a call works under must still stand, and its target still lead to it.
    pub fn check_hold(&self, of: Subject, id: &str, row: Option<RowId>) -> Result<(), Refusal> {
        match row.map(|row| self.holds.get(row)) {
            Some(None) => Err(Refusal::HoldReleased(id.into())),
            Some(Some(hold)) if !of.is(&hold.machine) => {
                Err(Refusal::HoldStrayed(HoldStatus::of(hold, self).into()))
            }
            _ => Ok(()),
        }
    }

    /// The standing hold of this id on the target's machine. A spent id is refused.
    pub fn find_hold(&self, target: TargetId, id: &str) -> Result<Option<RowId>, Refusal> {
        let of = self.machines.get(target);
        match self.holds.find(of, id) {
            None => self.spent_ids.check(of.machine, id).map(|()| None),
            found => self.check_hold(of, id, found).map(|()| found),
        }
    }

    /// As [`find_hold`](Self::find_hold), for a caller who means to fence under it.
    pub fn find_own_hold(&self, request: &Request) -> Result<Option<RowId>, Refusal> {
        let row = self.find_hold(request.target.id, request.hold_id())?;
        match self.holds.get(row).filter(|hold| hold.owner != request.actor) {
            Some(hold) => {
                let hold = HoldStatus::of(hold, self).into();
                Err(Refusal::NotHoldOwner { hold, releasing: false })
            }
            None => Ok(row),
        }
    }

    /// The attestation that counts for a call: a current one, or the one that its hold keeps.
    pub fn attestation(&self, target: TargetId, hold: Option<RowId>) -> Option<Attested> {
        let current = self.attestations.current(self.machines.get(target), self.now);
        current.or_else(|| holds::attested(self.holds.get(hold)?))
    }

    /// Ends the void attestations, those that holds keep too, and returns the newest.
    pub(super) fn end_attestations(
        &mut self,
        machine: &Machine,
        heading: impl Into<Heading>,
        cause: Cause,
        is_void: impl Fn(&Attested) -> bool,
    ) -> Option<Attestation> {
        without!(VoidAttestation => return None);
        let kept = self.holds.end_attestations(machine, &is_void);
        let ended = self.attestations.end(machine, &is_void).or(kept)?;
        self.effects.record(heading, Change::AttestationVoid(cause));
        Some(ended)
    }

    /// An admin takes back their word.
    pub fn withdraw_attestations(&mut self, request: &Request) -> Option<Attestation> {
        self.activities.get_mut(request.target.id).doubted = Some(self.now.instant);
        let machine = self.machines.get(request.target.id).machine.clone();
        self.end_attestations(&machine, request, Cause::Admin, |_| true)
    }

    /// Whether a hold that is being watched was proven with answers from this device or outlet.
    pub fn has_worked_for_a_hold(&self, target: TargetId, source: Source) -> bool {
        let of = self.machines.get(target);
        let place = of.entry.device(source).place();
        self.holds.0.any_about(of.machine, |hold| {
            hold.state.is_watched() && (hold.first_seen.has(place) || hold.outlets.contains(place))
        })
    }

    pub fn maintenance(&self, target: TargetId) -> Option<MaintenanceStatus> {
        self.maintenances.current(self.machines.get(target), self.now)
    }

    pub fn check_no_maintenance(&self, target: TargetId) -> Result<(), Refusal> {
        without!(Maintenance => return Ok(()));
        let Some(maintenance) = self.maintenance(target).map(Box::new) else { return Ok(()) };
        Err(Refusal::InMaintenance { maintenance, on_shared_outlet: false })
    }

    /// Begins, changes or ends a maintenance, and returns the one that it replaces.
    ///
    /// A confirmed or isolating hold must answer a breach, so the two exclude each other. If two names
    /// turn out later to be one machine that has both, the hold wins: workloads rest on it.
    pub fn set_maintenance(
        &mut self,
        request: &Request,
        length: Duration,
    ) -> Result<Option<MaintenanceStatus>, Refusal> {
        self.maintenances.expire(&self.machines, self.now, &mut self.effects);
        let of = self.machines.get(request.target.id);
        if !length.is_zero() && self.holds.any_relied_on(of) {
            return Err(Refusal::Held {
                holds: self.holds_on(of.entry.id),
                on_shared_outlet: false,
            });
        }
        let previous = self.maintenances.set(of, request, length, self.now);
        if !length.is_zero() {
            let until = self.now.wall_after(length);
            self.effects.record(request, Change::MaintenanceStarted { until });
        } else if previous.is_some() {
            self.effects.record(request, Change::MaintenanceEnded { ran_out: false });
        }
        Ok(previous)
    }

    /// The targets whose charges keep an off from this machine, and that a reading could end.
    pub fn charged_in_the_way(&self, target: TargetId) -> Vec<Arc<Entry>> {
        let of = self.machines.get(target);
        let neighbours = of.entry.feed_sources().flat_map(|feed| of.neighbours(feed));
        let wanted: Vec<_> = neighbours.chain([of]).collect();
        let charged = self.budgets.first_spent(&wanted).into_iter().flat_map(|(_, it)| it);
        let routes = charged.filter_map(|machine| self.machines.route_to(machine));
        let idle = routes.filter(|route| !self.activities.is_being_switched_off(*route));
        idle.map(|route| Arc::clone(route.entry)).collect()
    }
}
