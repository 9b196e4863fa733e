//! Counts the machines that are off by the gateway's hand.

use std::cell::OnceCell;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{Machine, Machines, Now, Observation, Record, Refusal, Row, RowId, Subject, Table};
use crate::inventory::{Budget, MaxOff, Source, Timing};

/// A running machine that the gateway has told to switch off, or has isolated.
#[derive(Serialize, Deserialize)]
pub struct Charge {
    machine: Machine,
    /// The off commands that may have taken effect, and the isolations that stand.
    offs_sent: u32,
    /// The machine has been confirmed off since the last of them.
    landed: bool,
}

pub struct Progress {
    /// When the last off was sent, or the machine confirmed off.
    since: Instant,
    /// The place of the first device to say off since then, and when. Only that device's own
    /// on, `settle` later, shows a restart: another's may merely contradict it.
    read_off: Option<(String, Instant)>,
}

impl Record for Charge {
    const KIND: &'static str = "charge";
    type Live = Progress;

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn resume(&self, now: Now) -> Progress {
        Progress { since: now.instant, read_off: None }
    }
}

struct Limit {
    budget: Budget,
    /// A percentage as a count, until the targets change.
    counted: OnceCell<usize>,
}

impl Limit {
    /// The targets through which the budget covers this machine.
    fn names<'a>(&self, all: &'a Machines, of: &Machine) -> impl Iterator<Item = Subject<'a>> {
        all.that_may_be(of).filter(|name| self.selects(*name))
    }

    fn selects(&self, Subject { entry, .. }: Subject) -> bool {
        let Budget { selector, origin, .. } = &self.budget;
        selector.matches(&entry.labels) && origin.is_none_or(|it| it == entry.origin)
    }

    fn covers(&self, all: &Machines, machine: &Machine) -> bool {
        self.names(all, machine).next().is_some()
    }

    fn max_off(&self, all: &Machines) -> usize {
        // Each machine counts under one name, so that a second name does not widen a budget.
        let is_first_name = |target: &Subject| {
            let first = self.names(all, target.machine).find(|name| name.is_current());
            first.is_some_and(|first| first.entry.id == target.entry.id)
        };
        match self.budget.max_off {
            MaxOff::Count(count) => count,
            MaxOff::Percent(percent) => *self.counted.get_or_init(|| {
                (all.after("").filter(is_first_name).count() * usize::from(percent)).div_ceil(100)
            }),
        }
    }
}

#[derive(Default)]
pub struct Budgets {
    limits: Vec<Limit>,
    pub(super) charges: Table<Charge>,
}

impl Budgets {
    pub(super) fn set(&mut self, budgets: Vec<Budget>) {
        let limit = |budget| Limit { budget, counted: OnceCell::new() };
        self.limits = budgets.into_iter().map(limit).collect();
    }

    pub(super) fn recount(&mut self) {
        self.limits.iter_mut().for_each(|limit| limit.counted = OnceCell::new());
    }

    /// Only its own charge lets a machine go off for free, or can be ended by its readings.
    fn own(&self, of: Subject, test: impl Fn(&Row<Charge>) -> bool) -> Vec<RowId> {
        self.charges.rows_about(of.machine, |charge| of.is(&charge.machine) && test(charge))
    }

    pub fn is_charged(&self, of: Subject) -> bool {
        !self.own(of, |_| true).is_empty()
    }

    /// Whether an off has gone to the machine and has not been seen to work.
    pub(super) fn is_off_pending(&self, of: Subject) -> bool {
        self.charges.any_about(of.machine, |it| !it.landed && it.live.read_off.is_none())
    }

    fn charged_under(&self, limit: &Limit, all: &Machines) -> Vec<&Machine> {
        let machines = self.charges.rows().values().map(|charge| &charge.machine);
        machines.filter(|machine| limit.covers(all, machine)).collect()
    }

    /// The first budget that has no room for all of `wanted`, and the machines that fill it.
    pub(super) fn first_spent(&self, wanted: &[Subject]) -> Option<(Refusal, Vec<&Machine>)> {
        without!(Budgets => return None);
        let all = wanted.first()?.machines;
        let most = self.charges.rows().len() + wanted.len();
        self.limits.iter().filter(|limit| most > limit.max_off(all)).find_map(|limit| {
            let covered = || wanted.iter().filter(|of| limit.covers(all, of.machine));
            let wanted = covered().filter(|of| !self.is_charged(**of)).count();
            // A breach or an override may have charged more machines than the budget allows.
            // They may run again unseen, so their shared outlet is not cut again for free.
            let (needs_room, max_off) = (wanted > 0 || covered().count() > 1, limit.max_off(all));
            let may_be_spent = needs_room && self.charges.rows().len() + wanted > max_off;
            let charged = may_be_spent.then(|| self.charged_under(limit, all))?;
            let (budget, off) = (limit.budget.clone(), charged.len());
            let refusal = Refusal::BudgetSpent { budget, max_off, off, wanted };
            (off + wanted > max_off).then_some((refusal, charged))
        })
    }

    pub fn check(&self, wanted: &[Subject]) -> Result<(), Refusal> {
        self.first_spent(wanted).map_or(Ok(()), |(refusal, _)| Err(refusal))
    }

    /// Each budget that covers the machine, with the count that it allows.
    pub fn covering(&self, of: Subject) -> Vec<(&Budget, usize)> {
        let names: Vec<_> = of.machines.that_may_be(of.machine).collect();
        let covering = self.limits.iter().filter(|it| names.iter().any(|name| it.selects(*name)));
        covering.map(|limit| (&limit.budget, limit.max_off(of.machines))).collect()
    }

    /// The spent part of the fullest budget. One that allows nothing is a ban, and is left out.
    pub fn usage(&self, all: &Machines) -> f64 {
        let usage = |limit| {
            let off = self.charged_under(limit, all).len();
            let max_off = if off == 0 { 0 } else { limit.max_off(all) };
            if max_off == 0 { 0.0 } else { off as f64 / max_off as f64 }
        };
        self.limits.iter().map(usage).fold(0.0, f64::max)
    }

    pub(super) fn charge(&mut self, of: Subject, now: Now) -> RowId {
        let fresh = Charge { machine: of.machine.clone(), offs_sent: 0, landed: false };
        let (progress, standing) = (fresh.resume(now), self.own(of, |_| true).first().copied());
        let row = standing.unwrap_or_else(|| self.charges.insert(fresh, progress));
        self.charges.update(row, |charge, progress| {
            (charge.offs_sent, charge.landed) = (charge.offs_sent.saturating_add(1), false);
            *progress = charge.resume(now);
        });
        row
    }

    /// Takes back one off command that certainly did nothing.
    pub(super) fn refund(&mut self, row: RowId) {
        self.charges.update(row, |charge, _| charge.offs_sent = charge.offs_sent.saturating_sub(1));
        self.charges.remove_all(self.charges.get(row).filter(|it| it.offs_sent == 0).map(|_| row));
    }

    /// Takes back the charge for an isolation. What off commands have added stays.
    pub(super) fn refund_to(&mut self, machine: &Machine) {
        let rows = self.charges.rows_about(machine, |charge| charge.machine.is(machine));
        rows.into_iter().take(1).for_each(|row| self.refund(row));
    }

    /// For a machine that no longer exists.
    pub(super) fn drop_charge(&mut self, of: Subject) {
        self.charges.remove_all(self.own(of, |_| true));
    }

    pub(super) fn mark_confirmed_off(&mut self, of: Subject, now: Now) {
        for row in self.own(of, |charge| !charge.landed) {
            self.charges
                .update(row, |it, progress| (it.landed, progress.since) = (true, now.instant));
        }
    }

    pub(super) fn note_off(&mut self, of: Subject, off: &Observation) {
        let seen = || Some((of.entry.device(off.source).place().into(), off.ended.instant));
        for row in
            self.own(of, |it| it.live.read_off.is_none() && off.began.instant >= it.live.since)
        {
            self.charges.update_live(row, |progress| progress.read_off = seen());
        }
    }

    /// Forgets an off that another device has contradicted, so that this device's next on is not
    /// taken for a restart.
    pub(super) fn forget_off(&mut self, of: Subject, source: Source) {
        let place = of.entry.device(source).place();
        for row in self.own(of, |it| it.live.read_off.as_ref().is_some_and(|(by, _)| by == place)) {
            self.charges.update_live(row, |progress| progress.read_off = None);
        }
    }

    /// Ends the charge of a machine that has gone off and started again, or that still runs
    /// when no off can be on its way any more.
    pub(super) fn note_on(&mut self, of: Subject, on: &Observation, is_being_switched_off: bool) {
        let Timing { settle, power_on_window, .. } = of.entry.timing;
        let (from, place) = (on.began.instant, of.entry.device(on.source).place());
        let ended = self.own(of, |charge| {
            let Progress { since, read_off } = &charge.live;
            (charge.landed && from >= *since)
                || read_off.as_ref().is_some_and(|(by, off)| by == place && from >= *off + settle)
                || (from >= *since + power_on_window && !is_being_switched_off)
        });
        self.charges.remove_all(ended);
    }
}
