//! How long a fence delays its off, so that the machine can write a crash dump.
//!
//! Anyone can forge kdump's messages. So they only lengthen a wait whose end is stored with the
//! hold, and never reach [`State::observe`].

use core::net::IpAddr;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Change, Evidence, RowId, State};

pub const MAX_DUMP_WAIT: Duration = Duration::from_secs(30 * 60);
/// From a crash to the crash kernel's first message. `fence_kdump` allows the same.
const FIRST_MESSAGE: Duration = Duration::from_secs(60);
/// The messages come every 10 s, and one may be lost.
const NEXT_MESSAGE: Duration = Duration::from_secs(25);

/// What a caller asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DumpPlan {
    pub nmi: bool,
    pub wait: Duration,
    /// Where the messages may come from, besides the target's own addresses.
    pub addresses: Vec<IpAddr>,
}

/// What has happened under a hold. It outlives calls and gateways, so that no retry sends a second
/// NMI or starts the wait anew.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CrashDump {
    deadline: Timestamp,
    /// One went out, and may have taken effect.
    pub nmi_sent: bool,
    /// Why the NMI failed, or did not go out.
    pub nmi_error: Option<String>,
    pub was_heard: bool,
    pub end: Option<DumpEnd>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DumpEnd {
    /// The messages have stopped, or never came.
    Silence,
    TimeUp,
    MachineOff,
    /// No NMI went out, and no message could be heard.
    Deaf,
}

impl CrashDump {
    /// Whether a retry must know of it.
    pub(super) fn has_acted(&self) -> bool {
        self.nmi_sent || self.was_heard
    }
}

/// What the gateway knows of kdump's messages from one machine.
#[derive(Clone, Copy)]
pub enum Hearing {
    /// It has no listener, or knows no address of the machine.
    Deaf,
    Last(Option<Instant>),
}

/// One fence's part of the wait.
pub struct DumpWait {
    hold: RowId,
    pub ends: Instant,
    /// Earlier messages are of an earlier crash.
    counts_from: Option<Instant>,
    /// When the machine may have crashed, if that is known.
    crashed: Option<Instant>,
    heard: Option<Instant>,
}

impl DumpWait {
    /// Whether a fence under this hold may wait. Once an off is out, there is nothing left to save,
    /// and what relies on the hold must not be kept waiting.
    pub fn is_open(state: &State, hold: RowId) -> bool {
        state.holds.get(hold).is_some_and(|hold| {
            hold.offs_sent == 0
                && !hold.may_be_relied_on()
                && hold.crash_dump.as_ref().is_none_or(|dump| dump.end.is_none())
        })
    }

    /// Begins the wait, or takes it up where an earlier call or gateway left it.
    pub fn begin(state: &mut State, evidence: &Evidence, hold: RowId, plan: &DumpPlan) -> Self {
        let (arrived, mut dump) = (evidence.arrived, CrashDump::default());
        let has_begun = state.holds.get(hold).is_some_and(|hold| hold.crash_dump.is_some());
        let fresh = CrashDump { deadline: arrived.wall_after(plan.wait), ..CrashDump::default() };
        state.holds.0.update(hold, |hold, _| {
            let found_on = evidence.devices.have_seen_life();
            hold.remember(&evidence.request.expected, &evidence.first_seen, found_on);
            dump = hold.crash_dump.get_or_insert(fresh).clone();
        });
        let alive = evidence.alive().map(|alive| alive.instant);
        // A fence that resumes does not know when its caller last knew the machine to run.
        let latest = alive.or(has_begun.then_some(arrived.instant));
        Self {
            hold,
            ends: arrived.instant + arrived.until(dump.deadline).min(plan.wait),
            counts_from: alive.or(arrived.instant.checked_sub(NEXT_MESSAGE)),
            // A gateway that has just started has had no time to hear anything.
            crashed: if dump.nmi_sent { Some(arrived.instant) } else { latest },
            heard: dump.was_heard.then_some(arrived.instant),
        }
    }

    fn record<'a>(&self, state: &'a State) -> Option<&'a CrashDump> {
        state.holds.get(self.hold)?.crash_dump.as_ref()
    }

    fn update(&self, state: &mut State, change: impl FnOnce(&mut CrashDump)) {
        state.holds.0.update(self.hold, |hold, _| {
            hold.crash_dump.as_mut().map(change);
        });
    }

    /// An NMI would ruin a dump that is being written, whether or not the gateway caused it.
    pub fn may_interrupt(&self, state: &State) -> bool {
        self.record(state).is_some_and(|dump| !dump.has_acted())
    }

    pub fn note_nmi(&mut self, state: &mut State, error: Option<String>) {
        self.update(state, |dump| dump.nmi_error = error);
        if self.record(state).is_some_and(|dump| dump.nmi_sent) {
            self.crashed = Some(state.now.instant);
        }
    }

    pub fn hear(&mut self, state: &mut State, evidence: &Evidence, hearing: Hearing) {
        let Hearing::Last(last) = hearing else { return };
        self.heard = self.heard.max(last.filter(|last| Some(*last) >= self.counts_from));
        if self.heard.is_some() && self.record(state).is_some_and(|dump| !dump.was_heard) {
            self.update(state, |dump| dump.was_heard = true);
            state.effects.record(&evidence.request, Change::DumpHeard);
        }
    }

    /// Why the wait is over, if it is.
    pub fn verdict(&self, state: &State, hearing: Hearing) -> Option<DumpEnd> {
        let (now, nmi_sent) = (state.now.instant, self.record(state).is_some_and(|it| it.nmi_sent));
        let next = self.heard.map(|heard| heard + NEXT_MESSAGE);
        let due = next.or(self.crashed.map(|crashed| crashed + FIRST_MESSAGE));
        match hearing {
            _ if now >= self.ends => Some(DumpEnd::TimeUp),
            // An NMI with no time for the dump would be in vain.
            Hearing::Deaf => (!nmi_sent).then_some(DumpEnd::Deaf),
            Hearing::Last(_) => (Some(now) >= due).then_some(DumpEnd::Silence),
        }
    }

    pub fn end(&self, state: &mut State, evidence: &Evidence, end: DumpEnd) {
        self.update(state, |dump| dump.end = Some(end));
        if let Some(dump) = self.record(state).cloned() {
            state.effects.record(&evidence.request, Change::DumpEnded(dump));
        }
    }
}
