//! One barrier that is in use: whether it is blocked, and what it needs next.
//!
//! ```text
//! Open ──block──▶ Blocking ──read back──▶ Blocked ──last hold released──▶ Lifting ──▶ (gone)
//!   ▲───────── someone lifts it ─────────────┘
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencegate_drivers::{Barrier as Driver, BarrierReading, BarrierState, Error, ErrorKind};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::holds::BLIND_AFTER;
use super::{GATEWAY, Heading, Machine, Now, Record, Row, RowId};
use crate::inventory::{Coverage, Labels};

/// What the blocked readings must span, so that one stray answer proves nothing.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a command that got no answer may still be on its way.
pub(super) const LATE_COMMAND_WINDOW: Duration = Duration::from_secs(60);
const WATCH_INTERVAL: Duration = Duration::from_secs(2);
/// Between readings while a barrier takes effect, or a caller waits.
const BRISK_INTERVAL: Duration = Duration::from_millis(250);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// After an error that will last until a person changes something.
const LONG_RETRY_PAUSE: Duration = Duration::from_secs(5);
/// The least and the most time that a device gets for one request.
const LIMITS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(30)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Move {
    Block,
    Lift,
}

/// One barrier that is in use. An earlier release refuses a state that has such a record.
#[derive(Serialize, Deserialize)]
pub struct Placement {
    pub machine: Machine,
    pub labels: Labels,
    pub place: String,
    pub address: String,
    pub driver: String,
    pub covers: Coverage,
    /// A block of the gateway's may have taken effect, so the gateway must lift it.
    pub is_placed: bool,
    pub blocked_since: Option<Timestamp>,
    /// The commands of which a copy may yet arrive.
    pub(super) unanswered: BTreeSet<Move>,
}

/// How one call to a barrier's device ended.
#[derive(Clone)]
pub struct Exchange<T> {
    pub began: Instant,
    pub ended: Now,
    /// The longest that the device took over one request.
    pub longest_wait: Duration,
    pub result: Result<T, Error>,
}

/// What this process knows of a placement. None of it is stored.
pub struct Tracking {
    /// `None` if no configuration of this process has had the barrier.
    pub barrier: Option<Arc<dyn Driver>>,
    /// The holds that want it blocked.
    pub holds: BTreeSet<RowId>,
    pub last_read: Option<Exchange<BarrierReading>>,
    pub last_answer: Option<(Now, BarrierReading)>,
    pub last_move: Option<(Move, Exchange<()>)>,
    /// When the first of an unbroken run of blocked readings ended.
    pub(super) steady_from: Option<Instant>,
    /// When the reading before the last began, if it said open. One alone may be a stray.
    pub(super) open_before: Option<Instant>,
    /// Until when a copy of each command may yet arrive.
    pub(super) late_until: BTreeMap<Move, Instant>,
    /// When a caller last asked for a fresh reading.
    pub(super) asked: Instant,
    /// When this process began to look after it.
    pub(super) since: Instant,
    /// How long its device gets for a request.
    pub limit: Duration,
    pub is_blind: bool,
    /// This process has seen it go from blocked to open under its holds.
    pub was_breached: bool,
}

impl Record for Placement {
    const KIND: &'static str = "barrier";
    type Live = Tracking;

    fn machine(&self) -> &Machine {
        &self.machine
    }

    fn resume(&self, Now { instant: now, .. }: Now) -> Tracking {
        Tracking {
            barrier: None,
            holds: BTreeSet::new(),
            last_read: None,
            last_answer: None,
            last_move: None,
            steady_from: None,
            open_before: None,
            late_until: self.unanswered.iter().map(|it| (*it, now + LATE_COMMAND_WINDOW)).collect(),
            asked: now,
            since: now,
            limit: LIMITS[0],
            is_blind: false,
            was_breached: false,
        }
    }
}

/// What a barrier needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BarrierStep {
    Read,
    Send(Move),
    /// Nothing of the gateway's is left in it.
    Forget,
}

impl Row<Placement> {
    /// Its hold is gone, and a block of the gateway's may still be in it.
    pub fn is_lifting(&self) -> bool {
        let is_lifted = self.next_step(self.live.since).0 == BarrierStep::Forget;
        !self.is_wanted() && !is_lifted
    }

    pub fn is_wanted(&self) -> bool {
        !self.live.holds.is_empty()
    }

    pub(super) fn heading(&self) -> Heading {
        let (target, labels) = (self.machine.name.clone(), self.labels.clone());
        Heading { target, labels, actor: GATEWAY.into(), ..Heading::default() }
    }

    /// The latest reading, unless a command has ended since it began.
    fn fresh_read(&self) -> Option<&Exchange<BarrierReading>> {
        let moved = self.live.last_move.as_ref().map(|(_, sent)| sent.ended.instant);
        self.live.last_read.as_ref().filter(|read| Some(read.began) >= moved)
    }

    /// Until when a lift that was sent earlier could still undo a block.
    pub fn late_lift_until(&self) -> Option<Instant> {
        without!(LateLift => return None);
        self.live.late_until.get(&Move::Lift).copied()
    }

    /// The only definition of blocked: steadily so, by a reading that began at or after `since`.
    pub fn is_blocked(&self, since: Instant) -> bool {
        without!(ReadBack => return self.is_placed || self.blocked_since.is_some());
        let Some((read, steady)) = self.fresh_read().zip(self.live.steady_from) else {
            return false;
        };
        let undisturbed = self.late_lift_until().map_or(steady, |end| end.max(steady));
        without!(BarrierSettle => return read.began >= since && Some(read.began) >= self.late_lift_until());
        read.began >= since.max(undisturbed + SETTLE)
    }

    /// What keeps it from being read, placed or lifted, and when that was found.
    pub fn obstacle(&self) -> Option<(&Error, Instant)> {
        let wanted = if self.is_wanted() { Move::Block } else { Move::Lift };
        let read = self.live.last_read.as_ref().filter(|_| self.is_wanted());
        let is_open = read.is_none_or(|it| state_of(it) == Some(BarrierState::Open));
        let sent = self.live.last_move.as_ref().filter(|(to, _)| *to == wanted && is_open);
        let of_read = read.and_then(|it| Some((it.result.as_ref().err()?, it.began)));
        of_read.or_else(|| sent.and_then(|(_, it)| Some((it.result.as_ref().err()?, it.began))))
    }

    /// The next step, and when it is due.
    pub fn next_step(&self, now: Instant) -> (BarrierStep, Instant) {
        if self.is_wanted() { self.towards_blocked(now) } else { self.towards_lifted(now) }
    }

    fn towards_blocked(&self, now: Instant) -> (BarrierStep, Instant) {
        let Some(read) = self.fresh_read() else { return (BarrierStep::Read, now) };
        let may_resend = self.resend_from(Move::Block) <= Some(read.ended.instant);
        let pause = match state_of(read) {
            None => pause_after(read),
            Some(BarrierState::Open) if may_resend => {
                without!(PutBack => if self.is_placed { return (BarrierStep::Read, read.ended.instant + WATCH_INTERVAL) });
                return (BarrierStep::Send(Move::Block), now);
            }
            Some(BarrierState::Blocked) if self.is_blocked(self.live.asked) => WATCH_INTERVAL,
            Some(_) if now > self.live.asked + BLIND_AFTER => RETRY_PAUSE,
            Some(_) => BRISK_INTERVAL,
        };
        (BarrierStep::Read, read.ended.instant + pause)
    }

    fn towards_lifted(&self, now: Instant) -> (BarrierStep, Instant) {
        let lift = |due| (BarrierStep::Send(Move::Lift), due);
        // The next isolation must know of a lift that may yet land.
        let forget = (BarrierStep::Forget, self.late_lift_until().unwrap_or(now));
        let late_block = self.live.late_until.get(&Move::Block).copied();
        without!(LiftOnlyOwn => if self.live.last_move.is_none() { return lift(now) });
        match self.last(Move::Lift) {
            Some(lifted) if lifted.result.is_ok() => {
                without!(LateBlock => return forget);
                // A block that was slow on its way may have landed after the lift.
                late_block.filter(|end| lifted.began < *end).map_or(forget, lift)
            }
            // The block never took, or someone has undone it. If the lift were kept for later,
            // it could undo a block of theirs.
            Some(_) if self.has_read_open_twice_since(late_block) => forget,
            Some(_) if self.fresh_read().is_none() => (BarrierStep::Read, now),
            _ if self.is_placed => lift(self.resend_from(Move::Lift).unwrap_or(now)),
            _ => forget,
        }
    }

    fn has_read_open_twice_since(&self, since: Option<Instant>) -> bool {
        self.live.open_before.is_some_and(|began| Some(began) >= since)
            && self.fresh_read().and_then(state_of) == Some(BarrierState::Open)
    }

    /// The last command, if it was this one.
    fn last(&self, to: Move) -> Option<&Exchange<()>> {
        self.live.last_move.as_ref().filter(|(last, _)| *last == to).map(|(_, sent)| sent)
    }

    fn resend_from(&self, to: Move) -> Option<Instant> {
        self.last(to).map(|sent| sent.ended.instant + pause_after(sent))
    }
}

pub(super) fn state_of(read: &Exchange<BarrierReading>) -> Option<BarrierState> {
    read.result.as_ref().ok().map(|reading| reading.state)
}

fn pause_after<T>(exchange: &Exchange<T>) -> Duration {
    if exchange.result.as_ref().is_err_and(Error::is_permanent) {
        LONG_RETRY_PAUSE
    } else {
        RETRY_PAUSE
    }
}

/// A slow device gets more time. It goes back down by degrees, so that one which is quick to
/// read and slow to take a command gets through too.
pub(super) fn limit_after<T>(exchange: &Exchange<T>, before: Duration) -> Duration {
    match exchange.result.as_ref().map_err(Error::kind) {
        Err(ErrorKind::TimedOut) => LIMITS[1],
        _ => (exchange.longest_wait * 4).max(before * 3 / 4).clamp(LIMITS[0], LIMITS[1]),
    }
}

/// A barrier as callers are shown it.
#[derive(Clone)]
pub struct BarrierStatus {
    pub target: String,
    pub address: String,
    pub driver: String,
    pub covers: Coverage,
    pub is_wanted: bool,
    pub is_placed: bool,
    pub is_blind: bool,
    pub is_configured: bool,
    pub blocked_since: Option<Timestamp>,
    pub last_answer: Option<(Now, BarrierReading)>,
    pub obstacle: Option<Error>,
}

impl From<&Row<Placement>> for BarrierStatus {
    fn from(it: &Row<Placement>) -> Self {
        Self {
            target: it.machine.name.clone(),
            address: it.address.clone(),
            driver: it.driver.clone(),
            covers: it.covers.clone(),
            is_wanted: it.is_wanted(),
            is_placed: it.is_placed,
            is_blind: it.live.is_blind,
            is_configured: it.live.barrier.is_some(),
            blocked_since: it.blocked_since,
            last_answer: it.live.last_answer.clone(),
            obstacle: it.obstacle().map(|(error, _)| error.clone()),
        }
    }
}
