//! Holds, and how they move between their states.
//!
//! ```text
//! Pending ──proof──▶ Confirmed ◀──proof / sign of life──▶ Breached
//!    │ ▲ retry
//!    ▼ │
//! Unconfirmed     (a failed fence that sent nothing leaves no hold)
//! ```

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use fencegate_drivers::Identity;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::isolation::Isolation;
use super::{
    Activity, Attestation, Attested, BarrierStatus, Cause, Change, CrashDump, DumpPlan, Effects,
    FirstSeenMachines, GATEWAY, Heading, Machine, Now, Record, Refusal, Request, Row, RowId, State,
    Subject, Table, VoidTest,
};
use crate::inventory::Labels;

/// Each confirmed hold is a task that watches the machine.
const MAX_HOLDS_PER_MACHINE: usize = 64;
/// How long a held machine may go unread while its readings fail, before the watch is blind.
pub(super) const BLIND_AFTER: Duration = Duration::from_secs(10);
/// The same while nothing fails: a slow device, or a cloud's quota, makes readings rare.
pub(super) const BLIND_IN_ANY_CASE_AFTER: Duration = Duration::from_secs(90);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    pub machine: Machine,
    /// The target's labels when it was fenced, for the day that it leaves the inventory.
    pub labels: Labels,
    pub owner: String,
    pub reason: String,
    pub created: Timestamp,
    pub state: HoldState,
    /// What its owner expected the machine to be, and what the devices showed.
    pub expected: Identity,
    #[serde(rename = "pins")]
    pub first_seen: FirstSeenMachines,
    pub found_on: bool,
    /// The off commands that may have taken effect.
    pub offs_sent: u32,
    pub breaches: u32,
    pub attestation: Option<Attestation>,
    /// Its latest proof rests on the feeds, so a live outlet is a breach.
    pub by_feeds: bool,
    /// The places of the outlets that have proven it. They stay off even if no target lists them
    /// for this machine any more. Earlier releases pass over this field.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub outlets: BTreeSet<String>,
    /// The machine may have started since it was confirmed, or the word that confirmed it is void.
    /// It lifts no barrier until it is proven anew.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_doubt: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crash_dump: Option<CrashDump>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HoldState {
    Pending(PendingFence),
    Confirmed {
        off_since: Timestamp,
    },
    #[default]
    Unconfirmed,
    Breached,
}

/// What a restarted gateway needs to go on with a fence.
#[derive(Clone, Serialize, Deserialize)]
pub struct PendingFence {
    pub deadline: Timestamp,
    /// Bounds the time left, should the clock go back.
    pub timeout: Duration,
    pub expected: Identity,
    pub override_budget: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub crash_dump: Option<DumpPlan>,
}

pub struct Watch {
    /// When the proof began. A sign of life from before is a slow answer, and no breach.
    pub(super) proof_began: Option<Instant>,
    /// Since when this process has known the hold's attestation.
    pub(super) attested: Instant,
    /// When this process began to watch.
    pub(super) since: Instant,
    pub last_read: Option<Now>,
    is_failing: bool,
    pub is_blind: bool,
    pub breached_by: Option<Cause>,
}

impl Record for Hold {
    const KIND: &'static str = "hold";
    type Live = Watch;

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn resume(&self, Now { instant: since, .. }: Now) -> Watch {
        let (proof_began, last_read, is_failing, is_blind, breached_by) = Default::default();
        Watch { proof_began, attested: since, since, last_read, is_failing, is_blind, breached_by }
    }
}

impl HoldState {
    pub fn is_watched(&self) -> bool {
        matches!(self, Self::Confirmed { .. } | Self::Breached)
    }

    pub fn off_since(&self) -> Option<Timestamp> {
        if let Self::Confirmed { off_since } = self { Some(*off_since) } else { None }
    }
}

impl Hold {
    /// Whether its fence is under way, and it has done nothing to the machine yet.
    pub fn has_not_acted(&self) -> bool {
        matches!(self.state, HoldState::Pending(_))
            && self.offs_sent == 0
            && self.isolation.is_none()
            && !self.crash_dump.as_ref().is_some_and(CrashDump::has_acted)
    }

    /// Whether the machine is kept from running, or from doing harm, so that workloads may have moved.
    pub fn may_be_relied_on(&self) -> bool {
        self.state.is_watched() || self.isolation.is_some()
    }

    pub fn is_surely_off(&self) -> bool {
        self.state.off_since().is_some() && !self.is_in_doubt
    }

    /// Keeps what a call has established about the machine.
    pub(super) fn remember(&mut self, expected: &Identity, seen: &FirstSeenMachines, on: bool) {
        if self.expected.is_empty() {
            self.expected = expected.clone();
        }
        self.first_seen.absorb(seen);
        // Life under a confirmed hold is a breach, not how the machine was found.
        self.found_on |= on && !self.state.is_watched();
    }

    pub(super) fn heading(&self, actor: &str, reason: &str) -> Heading {
        let (target, hold_id) = (self.machine.name.clone(), self.id.clone());
        let (actor, reason) = (actor.into(), reason.into());
        Heading { target, labels: self.labels.clone(), actor, reason, hold_id }
    }
}

/// A hold as callers are shown it.
#[derive(Clone)]
pub struct HoldStatus {
    pub hold: Hold,
    /// No configured target leads to its machine.
    pub is_orphaned: bool,
    pub last_read: Option<Timestamp>,
    pub is_blind: bool,
    pub barriers: Vec<BarrierStatus>,
}

impl HoldStatus {
    pub fn of(hold: &Row<Hold>, state: &State) -> Self {
        let rows = hold.isolation.iter().flat_map(|isolation| &isolation.barriers);
        Self {
            hold: hold.stored.clone(),
            barriers: rows.filter_map(|row| state.placements.0.get(*row)).map(Into::into).collect(),
            is_orphaned: state.machines.route_to(&hold.machine).is_none(),
            last_read: hold.live.last_read.map(|read| read.wall),
            is_blind: hold.live.is_blind,
        }
    }
}

pub(super) fn attested(hold: &Row<Hold>) -> Option<Attested> {
    Some(Attested(hold.attestation.clone()?, hold.live.attested))
}

#[derive(Default)]
pub struct Holds(pub Table<Hold>);

impl Holds {
    pub fn get(&self, row: impl Into<Option<RowId>>) -> Option<&Row<Hold>> {
        self.0.get(row.into()?)
    }

    pub(super) fn any_relied_on(&self, of: Subject) -> bool {
        self.0.any_about(of.machine, |hold| hold.may_be_relied_on())
    }

    /// The holds that surely keep this machine off, oldest first.
    pub(super) fn confirmed(&self, of: Subject) -> Vec<RowId> {
        self.0.rows_about(of.machine, |it| it.state.off_since().is_some() && of.is(&it.machine))
    }

    pub(super) fn find(&self, of: Subject, id: &str) -> Option<RowId> {
        let namesakes = || self.0.candidates(of.machine).filter(|(_, hold)| hold.id == id);
        let found = namesakes().find(|(_, hold)| of.is(&hold.machine));
        let found = found.or_else(|| namesakes().find(|(_, it)| it.machine.name == of.entry.name));
        found.map(|(row, _)| row)
    }

    /// Stores a fence in the `standing` hold of its id, or in a new one.
    pub fn begin_fence(
        &mut self,
        of: Subject,
        by: &Request,
        standing: Option<RowId>,
        fence: PendingFence,
        now: Now,
    ) -> Result<RowId, Refusal> {
        if let Some(row) = standing {
            if self.get(row).is_some_and(|hold| !hold.state.is_watched()) {
                self.0.update(row, |hold, _| hold.state = HoldState::Pending(fence));
            }
            return Ok(row);
        }
        self.create(of, by, HoldState::Pending(fence), now)
    }

    pub(super) fn create(
        &mut self,
        of: Subject,
        by: &Request,
        state: HoldState,
        now: Now,
    ) -> Result<RowId, Refusal> {
        if self.0.about(of.machine).count() >= MAX_HOLDS_PER_MACHINE {
            return Err(Refusal::TooManyHolds(MAX_HOLDS_PER_MACHINE));
        }
        let hold = Hold {
            id: by.hold_id().into(),
            machine: of.machine.clone(),
            labels: Labels::clone(&of.entry.labels),
            owner: by.actor.clone(),
            reason: by.reason.clone(),
            created: now.wall,
            state,
            ..Hold::default()
        };
        let watch = hold.resume(now);
        Ok(self.0.insert(hold, watch))
    }

    /// Ends a pending fence without proof. The hold stays only if it has acted.
    pub fn give_up(&mut self, row: RowId, effects: &mut Effects) {
        if self.get(row).is_some_and(|hold| hold.has_not_acted()) {
            self.0.remove(row);
            effects.dropped.push(row);
        } else if self.get(row).is_some_and(|hold| matches!(hold.state, HoldState::Pending(_))) {
            self.0.update(row, |hold, _| hold.state = HoldState::Unconfirmed);
        }
    }

    /// Ends a stored fence that a restarted gateway cannot go on with.
    pub fn abandon(&mut self, row: RowId, effects: &mut Effects) {
        let heading = self.get(row).map(|hold| hold.heading(&hold.owner, &hold.reason));
        effects.events.extend(heading.map(|heading| (heading, Change::Abandoned)));
        self.give_up(row, effects);
    }

    /// A hold is stored before the first reading, so it learns the machine's other marks
    /// later. Until it has acted, it is on whichever machine its target leads to.
    pub(super) fn extend(&mut self, of: Subject) {
        let follows = |hold: &Hold| {
            hold.has_not_acted() && hold.machine.name == of.entry.name && !of.is_outdated()
        };
        for row in self.0.rows_about(of.machine, |it| follows(it) || it.machine.is(of.machine)) {
            self.0.update(row, |hold, _| match follows(hold) {
                true => hold.machine = of.machine.clone(),
                false => hold.machine.absorb(of.machine),
            });
        }
    }

    /// Marks as breached the machine's confirmed holds that the cause `concerns`.
    pub(super) fn breach(
        &mut self,
        of: Subject,
        cause: &Cause,
        concerns: impl Fn(&Row<Hold>) -> bool,
        effects: &mut Effects,
    ) {
        let mut rows = self.confirmed(of);
        rows.retain(|row| self.get(*row).is_some_and(&concerns));
        for row in rows {
            self.0.update(row, |hold, watch| {
                hold.state = HoldState::Breached;
                hold.breaches = hold.breaches.saturating_add(1);
                watch.breached_by = Some(cause.clone());
                let heading = Heading { hold_id: hold.id.clone(), ..of.entry.into() };
                effects.record(heading, Change::Breach(cause.clone()));
            });
            effects.breached.push(row);
        }
    }

    /// Marks the confirmed holds whose machine may have started unseen: it cannot be read, or a
    /// caller knew it to be `alive` after their proof.
    pub(super) fn doubt(&mut self, of: Subject, alive: Option<Timestamp>) {
        let is_stale = |Row { stored: hold, live: watch }: &Row<Hold>| {
            let is_unread = watch.is_blind || watch.is_failing || watch.last_read.is_none();
            hold.is_surely_off()
                && (hold.state.off_since() <= alive || (is_unread && hold.attestation.is_none()))
        };
        for row in self.0.rows_about(of.machine, is_stale) {
            self.0.update(row, |hold, _| hold.is_in_doubt = true);
        }
    }

    /// Takes void attestations away from the holds that keep them, and returns the last.
    pub(super) fn end_attestations(&mut self, of: &Machine, void: VoidTest) -> Option<Attestation> {
        let mut ended = None;
        for row in self.0.rows_about(of, |hold| attested(hold).is_some_and(|it| void(&it))) {
            self.0.update(row, |it, _| (ended, it.is_in_doubt) = (it.attestation.take(), true));
        }
        ended
    }

    /// Notes how the readings through this target are going.
    pub(super) fn note_contact(&mut self, of: Subject, activity: &Activity) {
        for row in self.0.rows_about(of.machine, |hold| of.is(&hold.machine)) {
            let by_feeds = self.get(row).is_some_and(|hold| hold.by_feeds);
            let (read, fails) = activity.sight(of.entry, by_feeds);
            self.0.update_live(row, |it| {
                (it.last_read, it.is_failing) = (it.last_read.max(read), fails)
            });
        }
    }

    /// Marks the holds whose machines have not been read for too long, and those read again.
    pub(super) fn mark_blind(&mut self, now: Now, effects: &mut Effects) {
        without!(BlindWatch => return);
        let is_blind = |Row { stored, live: watch }: &Row<Hold>| {
            let read = watch.last_read.map(|read| read.instant);
            let limit = match watch.is_failing || watch.is_blind || read.is_none() {
                true => BLIND_AFTER,
                false => BLIND_IN_ANY_CASE_AFTER,
            };
            stored.state.is_watched()
                && now.instant > read.unwrap_or(watch.since).max(watch.since) + limit
        };
        for row in self.0.rows_where(|hold| hold.live.is_blind != is_blind(hold)) {
            self.0.update_live(row, |watch| watch.is_blind = !watch.is_blind);
            let Some(hold) = self.get(row) else { continue };
            let change =
                if hold.live.is_blind { Change::WatchBlind } else { Change::WatchRestored };
            effects.record(hold.heading(GATEWAY, ""), change);
        }
    }
}
