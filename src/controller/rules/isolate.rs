//! When to ask for an isolation, and what to make of the answer.

use std::time::Duration;

use super::coverage::{Volume, certain_gap, gap, need};
use super::{Draft, Facts, Isolated, Reading, Step};
use crate::controller::crd::{Coverage, Isolate, Isolation, Kind, Phase, Reason};

/// A device that failed this long ago, and fails now, has not merely lost one reading.
const SECOND_LOOK: Duration = Duration::from_secs(1);
/// Nor has one that the gateway has waited for this long.
pub const LONG_SILENCE: Duration = Duration::from_secs(10);
/// The gateway can take nearly this long to give up on a silent device.
const LONGEST_READING: Duration = Duration::from_secs(30);

/// Why the machine is not isolated: a reason, and the cause and the remedy as sentences.
pub type Obstacle = (Reason, String);

/// Whether the policy asks for an isolation, given this pass's look at the power.
pub fn is_wanted(facts: &Facts) -> bool {
    let is_unknown = facts.reading.as_ref().is_some_and(|reading| match reading {
        Ok(reading) => reading.state == Reading::UNKNOWN,
        Err(refusal) => refusal.is_device_fault(),
    });
    facts.policy.isolate != Isolate::Never && is_unknown
}

/// Whether an isolation is still to be tried after this pass's fence has failed.
pub fn follows_fence(facts: &Facts) -> bool {
    let is_unproven = matches!(&facts.proof, Some(Err(it)) if it.leaves_power_unknown());
    is_wanted(facts) && is_unproven && obstacle(facts).is_none()
}

/// Whether the next pass's look at a dead device could outlast the wait that is `left`.
pub fn is_imminent(facts: &Facts, left: Duration) -> bool {
    is_wanted(facts) && !off_has_a_chance(facts) && left <= LONGEST_READING
}

/// The guards have passed, and the power is unknown. Off is the better proof, so it goes first
/// if it has a chance. Otherwise the gateway tries it by itself, behind the barriers.
pub fn attempt(draft: Draft) -> Step {
    let facts = draft.facts;
    if let Some(obstacle) = obstacle(facts) {
        // These last until a person acts, and each new try would be in the gateway's history.
        let is_lasting = !matches!(facts.isolation, Some(Isolated::Failed(_)));
        let fence = if is_lasting { Step::Fence { only_if_off: false } } else { Step::TryFence };
        return super::fence::unproven(not_isolated(draft, obstacle)).then(fence);
    }
    if facts.proof.is_none() && off_has_a_chance(facts) {
        return super::fence::unproven(draft).then(Step::TryFence);
    }
    let has_failed_before = draft.status.condition(Kind::Isolated).is_some();
    let step = match &facts.volumes {
        None => Step::ReadVolumes,
        Some(volumes) => Step::Isolate(need(volumes)),
    };
    if has_failed_before {
        return draft.then(step);
    }
    let message = "The machine's power is unknown. Asking the gateway to isolate it.";
    draft.note(Reason::Isolating, message).then(step)
}

fn off_has_a_chance(facts: &Facts) -> bool {
    let Some(status) = &facts.incident.status else { return true };
    let blocked = status.condition(Kind::Blocked).filter(|_| status.is(Kind::Blocked));
    let has_lasted = blocked.is_some_and(|it| facts.since(it.last_transition_time) >= SECOND_LOOK);
    let has_lasted =
        has_lasted || facts.reading_time >= LONG_SILENCE || status.reason == Reason::Isolating;
    let is_dead = matches!(&facts.reading, Some(Err(it)) if !it.may_be_slow()) && has_lasted;
    !is_dead || facts.node.as_ref().is_some_and(|node| node.has_feeds())
}

/// What this pass has found to be in the way of an isolation that covers every volume.
pub fn obstacle(facts: &Facts) -> Option<Obstacle> {
    let volumes: &[Volume] = facts.volumes.as_ref()?;
    if let Some(gap) = certain_gap(volumes) {
        return Some((Reason::NotCovered, gap));
    }
    match facts.isolation.as_ref()? {
        Isolated::Proven(coverage) => Some((Reason::NotCovered, gap(volumes, coverage)?)),
        Isolated::Lacks(coverage) => Some(match gap(volumes, coverage) {
            Some(gap) => (Reason::NotCovered, gap),
            None => {
                let message = "The target has no barrier: list its `ports`, or its `addresses` \
                               and a `storage`.";
                (Reason::NoBarrier, message.into())
            }
        }),
        Isolated::Unsupported => {
            let message = "The gateway is of a release that cannot isolate. Upgrade it.";
            Some((Reason::GatewayTooOld, message.into()))
        }
        Isolated::Failed(refusal) => Some((refusal.reason(), refusal.message.clone())),
    }
}

pub fn not_isolated(draft: Draft, (reason, message): Obstacle) -> Draft {
    draft.condition(Kind::Isolated, false, reason, message)
}

/// Takes the gateway's proof as the ground for an eviction. The Node must have been read after it.
pub fn confirm<'a>(draft: Draft<'a>, coverage: &Coverage) -> Draft<'a> {
    let mut draft = record(draft, coverage);
    let status = &mut draft.status;
    status.last_heartbeat_time =
        draft.facts.heartbeat_other_than(None).or(status.last_heartbeat_time);
    // It may have been withdrawn already, by a pass that knew nothing of the proof.
    status.conditions.retain(|condition| condition.kind != "Succeeded");
    let message = format!("{} It may still be running.", cut_off(&draft, coverage));
    draft
        .phase(Phase::Evicting)
        .condition(Kind::Fenced, false, Reason::NotConfirmed, "The machine's power is unknown.")
        .processing(true, Reason::Isolated)
        .note(Reason::Isolated, message)
}

/// Notes the isolation, with the boots that must have ended before it does.
pub fn record<'a>(mut draft: Draft<'a>, coverage: &Coverage) -> Draft<'a> {
    let (facts, status) = (draft.facts, &mut draft.status);
    let after_off = status.evidence.is_some();
    let mut boot_ids = vec![status.boot_id.clone()];
    if let Some(node) = facts.node.as_ref().filter(|node| node.boot_id != status.boot_id) {
        boot_ids.push(node.boot_id.clone());
        status.boot_id.clone_from(&node.boot_id);
    }
    status.isolation = Some(Isolation {
        coverage: coverage.clone(),
        confirm_time: facts.now,
        after_off,
        boot_ids,
        awaits_boot_id: !after_off && !facts.is_overdue(),
        breaches: 0,
    });
    let message = cut_off(&draft, coverage);
    draft.condition(Kind::Isolated, true, Reason::Confirmed, message)
}

fn cut_off(draft: &Draft, coverage: &Coverage) -> String {
    format!("{} is isolated from {coverage}.", draft.status.target)
}

/// Under `Always`, one brief try to block the storage of a machine that is proven off, which
/// frees its locks. The eviction goes on whatever comes of it.
pub fn after_off(draft: &Draft) -> Option<Step> {
    let facts = draft.facts;
    let storage = facts.barriers.of_storage();
    let is_tried = draft.status.condition(Kind::Isolated).is_some();
    // The ports of a machine that is off stay up, since its BMC may share one.
    if facts.policy.isolate != Isolate::Always || storage.is_empty() || is_tried {
        return None;
    }
    let draft = Draft::new(facts, draft.status.clone());
    let obstacle = match &facts.isolation {
        None => return Some(Step::IsolateAfterOff(storage)),
        Some(Isolated::Proven(coverage)) => return Some(record(draft, coverage).save()),
        Some(Isolated::Failed(refusal)) => (refusal.reason(), refusal.message.clone()),
        Some(Isolated::Lacks(_) | Isolated::Unsupported) => (Reason::NoBarrier, String::new()),
    };
    Some(not_isolated(draft, obstacle).save())
}
