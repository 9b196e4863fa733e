//! Keeps the evidence of why a node failed: a crash dump before the off, and its device's event
//! log after it.

use std::time::Duration;

use super::{Draft, Facts, Origin, Step};
use crate::controller::crd::{CrashDump, Phase, Reason, Status};

/// After this the log is only in the gateway's history, if it ever comes.
const LOG_PATIENCE: Duration = Duration::from_secs(15 * 60);

/// What the fence of a machine that may be running asks for.
pub fn crash_dump(facts: &Facts) -> Option<CrashDump> {
    // A person wants the machine off now, and a kernel that heartbeats writes no dump by itself.
    let may_dump = |dump: &CrashDump| dump.nmi || !facts.is_heartbeating();
    facts.policy.crash_dump.filter(|it| facts.incident.origin != Origin::Person && may_dump(it))
}

/// The status while a slow fence may only be waiting for a dump.
pub fn awaiting_dump(facts: &Facts) -> Option<Status> {
    let (dump, status) = (crash_dump(facts)?, facts.incident.status.clone()?);
    if status.phase != Phase::Fencing || facts.since(status.switch_off_time?) >= dump.wait.0 {
        return None;
    }
    let message = format!(
        "The machine may take up to {} to write a crash dump, and is then switched off. To end \
         the wait: fencegate off {}",
        dump.wait, status.target
    );
    Some(Draft::new(facts, status).note(Reason::CrashDump, message).status)
}

/// The step that brings the event log into the status, if one is due. It comes once the node's
/// workloads are free, and only in place of a wait.
pub fn event_log(facts: &Facts, status: &Status) -> Option<Step> {
    let is_due = status.phase == Phase::Returning
        && status.event_log.is_none()
        && status.evidence.as_ref().is_some_and(|evidence| evidence.has_event_log)
        && facts.since(status.phase_time) < LOG_PATIENCE;
    match facts.event_log.clone() {
        _ if !is_due => None,
        None => Some(Step::ReadEventLog),
        Some(None) => None,
        Some(event_log) => Some(Step::Save(Box::new(Status { event_log, ..status.clone() }))),
    }
}
