//! The controller's rules: pure functions from what was observed to the next step.
//!
//! A *pass* reads an incident, its Node, its pods and its Lease into [`Facts`],
//! and then alternates between [`next_step`] and doing that step, which adds its
//! answer to the facts, until the step is [`Step::Wait`]. No answer outlives its
//! pass, and every act follows a status write that lets another pass resume.
//!
//! ```text
//! Suspect ─▶ Fencing ─▶ Evicting ⇄ Draining ─▶ Releasing ─▶ Returning ─▶ Done
//!    │          │           └─────▶ Halted ──────▶ ▲            │
//!    │          └──────────────────────────────────┘            ▼
//!    └─────────────────────────────────────────────────────▶ Cancelled
//! ```
//!
//! A machine that is isolated takes the same way. It waits in Releasing until its node has
//! rebooted, or until the gateway has proven it off, which leads back to Evicting.

mod ailments;
mod by_node;
mod cache;
mod causes;
mod clocks;
mod comeback;
mod coverage;
mod draft;
mod drill;
mod dry_run;
mod evict;
mod exemption;
mod facts;
mod fence;
mod guards;
mod hand_back;
mod incidents;
mod isolate;
mod isolated;
mod life;
mod plan;
mod precedence;
mod probes;
mod quorum;
mod reboot;
mod recovery;
mod release;
mod retention;
mod standing;
#[cfg(test)]
mod tests;
mod timeline;
mod workload;

use std::time::Duration;

pub use cache::{ClusterCache, Trouble};
pub use causes::crash_dump;
pub use coverage::{Access, Volume, gap};
use draft::Draft;
pub use drill::time_to_settle;
pub use dry_run::verdict;
pub use exemption::exemption;
pub use facts::{
    Cause, ClusterSummary, Effect, Facts, Heartbeat, Hold, Incident, Isolated, Node, Origin,
    Reading, Refusal, Released, Start, Storm, SwitchOff, Taint,
};
pub use fence::still_waiting;
pub use guards::{has_no_switch_off_left, quorum as quorum_veto};
pub use precedence::{Rival, rival};
pub use probes::{LostProbes, Reach, reading_limit};
use quorum::Quorum;
pub use reboot::{ANNOUNCEMENT, Boot, MaintenanceLease, Marks, RebootFacts};
pub use retention::is_outnumbered;
pub use standing::{PolicyRecord, Standing, policy_statuses};
pub use timeline::with_timeline;
pub use workload::{Attachment, Pod, PodPhase, Toleration, Workload};

use super::crd::{Coverage, Kind, Phase, Reason, Status};

/// Between tries of something that failed.
const RETRY: Duration = Duration::from_secs(3);

/// One thing to do. The comments name the fact that its answer sets.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Ends the pass. A change to the node or the incident cuts the wait short.
    Wait(Duration),
    Save(Box<Status>),
    AddFinalizer,
    RemoveFinalizer,
    Delete,
    /// Replaces a finished NodeFence with a copy of another name.
    Archive,
    /// `reading`.
    ReadPower,
    /// After a pause, a newer `reading` if one comes within this time, and then a fresh `node`,
    /// `workload` and `heartbeat`.
    ReadPowerAgain(Duration),
    /// A fresh `summary` and `heartbeat`, and `summary_is_fresh`. Until the next `Fence` or
    /// the end of the pass, no other incident gets past this step.
    RefreshSummary,
    /// Replaces the Node's list of recent switch-offs: `node` or `denied`.
    RecordSwitchOffs(Vec<SwitchOff>),
    /// `proof`, and then a fresh `heartbeat`.
    Fence {
        only_if_off: bool,
    },
    /// A `Fence` that is waited for only briefly. The gateway goes on with it.
    TryFence,
    /// `proof`, and then a fresh `heartbeat`.
    ConfirmOff,
    /// `volumes`.
    ReadVolumes,
    /// `isolation`, and then a fresh `node`, `workload` and `heartbeat`.
    Isolate(Coverage),
    /// `isolation`, within a few seconds.
    IsolateAfterOff(Coverage),
    /// `isolation`, and then a fresh `heartbeat`.
    ConfirmIsolated(Coverage),
    /// `hold`.
    ReadHold,
    /// `node` or `denied`; after a conflict, a fresh `node`, `workload` and `heartbeat`.
    Taint(Effect),
    /// Makes the taint `NoExecute`, on a node with no pod left to evict: `node` or `denied`.
    HardenTaint,
    /// `node` or `denied`.
    Untaint,
    /// Removes only the out-of-service taint: `node` or `denied`.
    PutInService,
    /// Makes sure that no taint is still on its way to the Node: `node` and `taint_recalled`.
    RecallTaint,
    /// Ends the pass, or sets `denied`. A conflict is handled as for `Taint`.
    Evict(Vec<Pod>),
    /// `released`.
    Release,
    /// The same, with the word that the machine has booted since it was isolated.
    ReleaseRebooted,
    /// `powered_on`.
    PowerOn,
    /// `candidates`.
    FindReplacements,
    /// `event_log`.
    ReadEventLog,
}

/// What to do next about one incident.
pub fn next_step(facts: &Facts) -> Step {
    let incident = &facts.incident;
    if incident.awaits_verdict() {
        return Step::Wait(Duration::from_secs(60 * 60));
    }
    let Some(status) = &incident.status else {
        // A copy that never got its status is made anew.
        return if incident.is_archived { Step::Delete } else { begin(facts, 0) };
    };
    if !status.phase.is_finished() && !incident.has_finalizer && !incident.deleting {
        return Step::AddFinalizer;
    }
    let draft = Draft::new(facts, status.clone());
    if let Some(denial) = &facts.denied {
        let message = format!("{denial}. Check the controller's role and any admission webhook.");
        return draft.blocked(Reason::KubernetesRefused, message).wait(RETRY);
    }
    if let Some(step) = isolated::note_boot(&draft).filter(|_| status.phase.may_hold()) {
        return step;
    }
    if let Some(step) = dry_run::undo(&draft).or_else(|| drill::step(&draft)) {
        return step;
    }
    let step = match status.phase {
        Phase::Suspect | Phase::Fencing => fence::step(draft),
        Phase::Evicting | Phase::Draining => evict::step(draft),
        Phase::Halted => evict::halted(draft),
        Phase::Releasing => release::step(draft),
        Phase::Returning => hand_back::step(draft),
        Phase::Done | Phase::Cancelled => retention::step(facts, status),
    };
    match step {
        Step::Wait(pause) => causes::event_log(facts, status)
            .unwrap_or_else(|| recovery::report(Draft::new(facts, status.clone()), pause)),
        step => step,
    }
}

/// Pins down which node and which boot the incident is about.
fn begin(facts: &Facts, round: u16) -> Step {
    let name = &facts.incident.node;
    let status = Status {
        node: name.clone(),
        round,
        phase_time: facts.now,
        policy: facts.policy_name.clone().unwrap_or_default(),
        last_heartbeat_time: facts.heartbeat.map(|heartbeat| heartbeat.renewed),
        ..Status::default()
    };
    let mut draft = Draft::new(facts, status);
    let Some(node) = &facts.node else {
        let message = format!("There is no Node {name}. Name a NodeFence after its node.");
        return draft.succeeded(false, Reason::NoSuchNode).finish(Reason::NoSuchNode, message);
    };
    draft.status.node_uid.clone_from(&node.uid);
    draft.status.system_uuid.clone_from(&node.system_uuid);
    draft.status.provider_id.clone_from(&node.provider_id);
    draft.status.boot_id.clone_from(&node.boot_id);
    let (reason, message) = match (facts.incident.origin, &facts.ailment) {
        _ if round > 0 => (Reason::DiedAgain, format!("{name} came back, and is silent again.")),
        _ if facts.incident.spec.drill => (Reason::Requested, format!("A drill of {name} began.")),
        (Origin::Person, _) => {
            (Reason::Requested, format!("A fence of {name} was asked for by hand."))
        }
        (Origin::HealthCheck, _) => {
            (Reason::Requested, format!("A health check asked to fence {name}."))
        }
        (Origin::Detected, Some(condition)) => {
            draft.status.unhealthy_condition.clone_from(condition);
            (Reason::Unhealthy, format!("{name} has had the condition {condition} for too long."))
        }
        (Origin::Detected, None)
            if facts.reach.is_lost && facts.silence < facts.policy.suspect_after.0 =>
        {
            let message = format!("{name} has stopped answering, and its machine reads off.");
            (Reason::Unanswered, message)
        }
        (Origin::Detected, None) => {
            let span = facts.policy.suspect_after;
            (Reason::Silent, format!("{name} has not renewed its Lease for {span}."))
        }
    };
    draft
        .condition(Kind::Fenced, false, Reason::NotConfirmed, "")
        .processing(true, reason.clone())
        .note(reason, message)
        .save()
}

/// How long to wait between looks at something that has gone on for `age`.
pub fn backoff(age: Duration) -> Duration {
    (age / 60).clamp(Duration::from_secs(1), Duration::from_secs(10))
}
