//! The barriers that holds want blocked, and those that are still to be lifted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fencegate_drivers::{BarrierReading, BarrierState};

use super::holds::{BLIND_AFTER, BLIND_IN_ANY_CASE_AFTER};
use super::placement::{
    Exchange, LATE_COMMAND_WINDOW, Move, Placement, Tracking, limit_after, state_of,
};
use super::{Change, Effects, Machine, Machines, Now, Record, Row, RowId, Subject, Table};
use crate::inventory::{Barrier, Coverage, Labels};

#[derive(Default)]
pub struct Placements(pub Table<Placement>);

impl Placements {
    pub fn find<'a>(&'a self, of: Subject<'a>, barrier: &Barrier) -> Option<&'a Row<Placement>> {
        self.0.about(of.machine).map(|(_, it)| it).find(|it| it.place == barrier.place())
    }

    /// Has `hold` want the barrier blocked, and returns its row.
    pub(super) fn want(&mut self, of: Subject, barrier: &Barrier, hold: RowId, now: Now) -> RowId {
        let (profile, standing) =
            (barrier.driver.profile(), self.0.rows_where(|it| it.place == barrier.place()));
        let row = standing.first().copied().unwrap_or_else(|| {
            let placement = Placement {
                machine: Machine::NONE,
                labels: Labels::new(),
                place: profile.place.clone(),
                address: profile.address.clone(),
                driver: profile.driver.into(),
                covers: Coverage::clone(&barrier.covers),
                is_placed: false,
                blocked_since: None,
                unanswered: BTreeSet::new(),
            };
            let live = placement.resume(now);
            self.0.insert(placement, live)
        });
        self.0.update(row, |it, live| {
            if live.holds.is_empty() {
                (it.machine, it.labels) = (of.machine.clone(), Labels::clone(&of.entry.labels));
                (it.blocked_since, live.since) = (None, now.instant);
                (live.last_read, live.steady_from, live.was_breached) = (None, None, false);
            }
            live.holds.insert(hold);
            live.barrier = Some(Arc::clone(&barrier.driver));
        });
        row
    }

    pub(super) fn ask_for_reading(&mut self, row: RowId, now: Now, effects: &mut Effects) {
        self.0.update_live(row, |live| live.asked = now.instant);
        effects.to_tend.push(row);
    }

    /// Gives each the driver that the configuration in force has for it. One that has left the
    /// configuration keeps the driver that it had.
    pub(super) fn reconnect(&mut self, machines: &Machines, effects: &mut Effects) {
        let rows: BTreeMap<_, _> =
            self.0.rows().iter().map(|(row, it)| (it.place.clone(), *row)).collect();
        if rows.is_empty() {
            return;
        }
        for barrier in machines.after("").flat_map(|target| &target.entry.barriers) {
            if let Some(row) = rows.get(barrier.place()) {
                self.0.update_live(*row, |it| it.barrier = Some(Arc::clone(&barrier.driver)));
            }
        }
        effects.to_tend.extend(rows.into_values());
    }

    /// Takes in a reading. Returns the holds that it shows to be breached.
    pub(super) fn observe(
        &mut self,
        row: RowId,
        read: Exchange<BarrierReading>,
        effects: &mut Effects,
    ) -> BTreeSet<RowId> {
        let Some(before) = self.0.get(row) else {
            return BTreeSet::new();
        };
        let (state, mut breached) = (state_of(&read), BTreeSet::new());
        match (&read.result, before.blocked_since) {
            _ if !before.is_wanted() => {}
            (Ok(reading), Some(_)) if reading.state == BarrierState::Open => {
                let (address, raw) = (before.address.clone(), reading.raw.clone());
                effects.record(before.heading(), Change::BarrierBreach { address, raw });
                breached.clone_from(&before.live.holds);
                self.0.update(row, |it, live| (it.blocked_since, live.was_breached) = (None, true));
            }
            (Ok(reading), None) if reading.state == BarrierState::Blocked => {
                self.0.update(row, |it, _| it.blocked_since = Some(read.ended.wall));
            }
            _ => {}
        }
        self.0.update_live(row, |it| {
            let is_blocked = state == Some(BarrierState::Blocked);
            it.steady_from = is_blocked.then(|| it.steady_from.unwrap_or(read.ended.instant));
            it.limit = limit_after(&read, it.limit);
            if let Ok(reading) = &read.result {
                it.last_answer = Some((read.ended, reading.clone()));
            }
            let before = it.last_read.replace(read).filter(|_| it.holds.is_empty());
            let before = before.filter(|read| state_of(read) == Some(BarrierState::Open));
            it.open_before = before.map(|read| read.began);
        });
        breached
    }

    /// The only check before a barrier's command. A caller may have come or gone since it was chosen.
    pub fn permits(&self, row: RowId, to: Move) -> bool {
        self.0.get(row).is_some_and(|it| it.is_wanted() == (to == Move::Block))
    }

    /// Records a copy of a command as sent, before it is.
    pub fn begin_move(&mut self, row: RowId, to: Move, effects: &mut Effects) {
        // A device that keeps refusing would otherwise wash out the history.
        let is_news = |it: &&Row<Placement>| {
            to == Move::Block && !it.unanswered.contains(&to) && it.obstacle().is_none()
        };
        if let Some(it) = self.0.get(row).filter(is_news) {
            effects.record(it.heading(), Change::PlacingBarrier { address: it.address.clone() });
        }
        self.0.update(row, |it, live| {
            it.is_placed |= to == Move::Block;
            it.unanswered.insert(to);
            live.steady_from = None;
        });
    }

    /// `copies` of the command may have taken effect. The barrier `was_placed` before it.
    pub fn end_move(
        &mut self,
        row: RowId,
        to: Move,
        sent: Exchange<()>,
        copies: u32,
        was_placed: bool,
    ) {
        let (now, is_in_doubt) = (sent.ended.instant, copies > u32::from(sent.result.is_ok()));
        self.0.update(row, |it, live| {
            if is_in_doubt {
                live.late_until.insert(to, now + LATE_COMMAND_WINDOW);
            }
            it.unanswered.retain(|to| live.late_until.get(to).is_some_and(|end| now < *end));
            it.is_placed = was_placed || (to == Move::Block && copies > 0);
            live.limit = limit_after(&sent, live.limit);
            live.last_move = Some((to, sent));
        });
    }

    /// Drops the record of a barrier that no hold wants.
    pub fn forget(&mut self, row: RowId, effects: &mut Effects) {
        let Some(it) = self.0.remove(row) else { return };
        effects.to_tend.push(row);
        if it.is_placed {
            let (address, is_lifted) = (it.address.clone(), it.live.barrier.is_some());
            effects.record(it.heading(), Change::BarrierGone { address, is_lifted });
        }
    }

    /// Marks the barriers that have not been read for too long, and those read again.
    pub(super) fn mark_blind(&mut self, now: Now, effects: &mut Effects) {
        let is_blind = |it: &Row<Placement>| {
            let Tracking { last_read, last_answer, since, is_blind, .. } = &it.live;
            let is_failing =
                *is_blind || last_read.as_ref().is_none_or(|read| read.result.is_err());
            let limit = if is_failing { BLIND_AFTER } else { BLIND_IN_ANY_CASE_AFTER };
            let read = last_answer.as_ref().map_or(*since, |(at, _)| at.instant.max(*since));
            it.is_wanted() && now.instant > read + limit
        };
        for row in self.0.rows_where(|it| it.live.is_blind != is_blind(it)) {
            self.0.update_live(row, |it| it.is_blind = !it.is_blind);
            if let Some(it) = self.0.get(row).filter(|it| it.is_wanted()) {
                let (address, is_blind) = (it.address.clone(), it.live.is_blind);
                effects.record(it.heading(), Change::BarrierSight { address, is_blind });
            }
        }
    }
}
