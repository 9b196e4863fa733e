//! Evicting, Draining and Halted: freeing a node that is held off.

use std::time::Duration;

use super::draft::list;
use super::fence::{confirm, refused};
use super::plan::{Plan, QUIET_TIME};
use super::{Draft, Facts, Pod, PodPhase, RETRY, Step, Taint, backoff, isolate, isolated, probes};
use crate::controller::crd::{EvictedPod, Kind, Phase, Reason};

/// Pods are not watched, so those that Kubernetes is about to delete are looked at again.
const QUEUE_POLL: Duration = Duration::from_millis(500);
/// Keeps the NodeFence far below etcd's limit.
const MAX_RECORDED_PODS: usize = 1000;
pub const HOLD_LOST: &str = "Someone else released the hold; eviction stopped.";

pub fn step(draft: Draft) -> Step {
    let facts = draft.facts;
    let untainted = facts
        .node
        .as_ref()
        .is_some_and(|node| node.taint == Taint::Absent && node.barred.is_none());
    if facts.node_replaced() {
        return abandon(
            draft,
            Reason::NodeReplaced,
            "A new Node has taken the name; it is left alone.",
        );
    }
    if facts.own_node && !draft.status.is_only_isolated() {
        return halt(draft);
    }
    if facts.incident.deleting && untainted {
        return abandon(
            draft,
            Reason::Deleted,
            "The NodeFence was deleted before the node was tainted.",
        );
    }
    if draft.status.is_only_isolated() {
        return isolated::evict(draft);
    }
    let status = &draft.status;
    let heartbeat =
        facts.heartbeat_other_than(status.late_heartbeat_time.or(status.last_heartbeat_time));
    let needed = silence_needed(facts);
    let plan = Plan::new(&draft);
    // A new leader counts the silence from nothing. If it waited again with nothing left to evict,
    // the incident would only keep the next node from being fenced.
    let is_drained = status.phase == Phase::Draining && plan.pods.is_empty() && !plan.needs_proof();
    let is_down = facts.silence >= needed || probes::is_surely_down(facts);
    if heartbeat.is_none() && !is_down && !is_drained {
        // If the gateway switched off another machine, only the next heartbeat will tell.
        let message = "The machine is off. Making sure that the node has fallen silent too.";
        return draft.note(Reason::AwaitingSilence, message).wait(needed - facts.silence);
    }
    if heartbeat.is_none() && !plan.needs_proof() {
        return without_proof(draft, &plan);
    }
    let has_outlived_attestation = (status.evidence.as_ref())
        .is_some_and(|it| it.is_attested() && heartbeat > Some(it.confirm_time));
    let proof = match &facts.proof {
        None => return Step::ConfirmOff,
        Some(Err(refusal)) if refusal.is_hold_gone() => {
            return abandon(draft, Reason::HoldLost, HOLD_LOST);
        }
        // The heartbeat has voided the attestation, and no device can switch the machine off.
        Some(Err(refusal)) if refusal.is_device_fault() && has_outlived_attestation => {
            return halt(draft);
        }
        Some(Err(refusal)) => return refused(draft, refusal).wait(RETRY),
        Some(Ok(proof)) => proof,
    };
    let Some(evidence) =
        status.evidence.as_ref().filter(|it| it.off_since_time == proof.off_since_time)
    else {
        // The machine came on and the gateway switched it off again, which explains a heartbeat.
        return confirm(draft, proof).save();
    };
    // It ran and lost power while the gateway was not looking. A node on another machine would
    // go on heartbeating, with this boot id.
    let has_booted = facts.node.as_ref().is_some_and(|node| node.boot_id != status.boot_id);
    if heartbeat.is_some() && has_booted && !proof.is_attested() {
        return confirm(draft, proof).save();
    }
    if let Some(renewed) = heartbeat {
        // One heartbeat may have been on its way. A clock that is behind can make a live
        // node's first look so too, but then its second arrives during the wait for silence.
        if status.late_heartbeat_time.is_some() || renewed > evidence.confirm_time {
            return halt(draft);
        }
        let mut draft = draft;
        draft.status.late_heartbeat_time = Some(renewed);
        return draft.save();
    }
    isolate::after_off(&draft).unwrap_or_else(|| under_proof(draft, plan))
}

/// After how long a silence a node is taken to have stopped heartbeating.
pub fn silence_needed(facts: &Facts) -> Duration {
    match facts.incident.is_about_silence() {
        true => facts.policy.suspect_after.0,
        false => facts.policy.suspect_after.0.max(facts.renewal_overdue_after()),
    }
}

/// The next step of a plan that needs no proof.
pub fn without_proof(draft: Draft, plan: &Plan) -> Step {
    match plan.taint {
        Some(_) => Step::HardenTaint,
        None if plan.pods.is_empty() => drain(draft, plan),
        None => record(draft, &plan.pods).wait(QUEUE_POLL),
    }
}

/// The next step of a plan, given this pass's proof.
pub fn under_proof(draft: Draft, plan: Plan) -> Step {
    match plan.taint {
        // Another controller may go on removing it, which must not start the drain anew.
        Some(effect) if plan.pods.is_empty() && draft.status.phase == Phase::Draining => {
            Step::Taint(effect)
        }
        Some(effect) => record(draft, &plan.pods).then(Step::Taint(effect)),
        None => record(draft, &plan.pods).then(Step::Evict(plan.due)),
    }
}

/// Goes back to an eviction that was abandoned too late.
pub fn resume(draft: Draft) -> Step {
    record(draft, &[]).save()
}

/// Stops for good: the node runs although its machine is said to be off.
pub fn halt(draft: Draft) -> Step {
    let status = &draft.status;
    let message = format!(
        "{node} is still running although {target} was confirmed off: the wrong machine was \
         fenced, or an attestation was wrong. Eviction has stopped; pods that were evicted may \
         run twice. Mend the inventory (`fencegate check {target}`), then undo the fence: {}",
        draft.facts.incident.delete_command(),
        node = status.node,
        target = status.target,
    );
    draft
        .phase(Phase::Halted)
        .condition(Kind::Fenced, false, Reason::WrongMachine, "The node outlived the confirmation.")
        .succeeded(false, Reason::WrongMachine)
        .blocked(Reason::WrongMachine, message)
        .save()
}

pub fn halted(draft: Draft) -> Step {
    if draft.facts.incident.deleting {
        return draft.phase(Phase::Releasing).note(Reason::Deleted, "Undoing the fence.").save();
    }
    Step::Wait(Duration::from_secs(60))
}

pub fn abandon(draft: Draft, reason: Reason, message: &str) -> Step {
    let draft = match draft.status.is(Kind::Evicted) {
        true => draft,
        false => draft.condition(Kind::Evicted, false, reason.clone(), message),
    };
    draft.phase(Phase::Releasing).note(reason, message).save()
}

/// Notes the pods before they go, to find their replacements later.
fn record<'a>(mut draft: Draft<'a>, pods: &[Pod]) -> Draft<'a> {
    let began = draft.facts.incident.created;
    let deleted = &mut draft.status.deleted_pods;
    for id in pods.iter().filter(|pod| pod.owner.is_none()).map(Pod::id) {
        if !deleted.contains(&id) && deleted.len() < MAX_RECORDED_PODS {
            deleted.push(id);
        }
    }
    let recorded = &mut draft.status.evicted_pods;
    let known = recorded.len();
    for pod in pods.iter().filter(|pod| !pod.is_daemon()) {
        let is_new =
            !recorded.iter().any(|it| it.namespace == pod.namespace && it.name == pod.name);
        if let Some(owner) = pod.owner.clone().filter(|_| is_new) {
            let replace_time = pod.deletion_requested.map_or(began, |time| time.min(began));
            let (namespace, name) = (pod.namespace.clone(), pod.name.clone());
            recorded.push(EvictedPod { namespace, name, owner, replace_time, ..<_>::default() });
        }
    }
    recorded.truncate(MAX_RECORDED_PODS);
    if recorded.len() > known {
        draft = draft.condition(Kind::Recovered, false, Reason::Evicting, "");
    }
    // A refusal stays in the status while the eviction is tried again.
    if draft.status.reason != Reason::KubernetesRefused {
        draft = draft.note(Reason::Evicting, "Tainting the node and deleting its pods.");
    }
    draft.phase(Phase::Evicting).condition(Kind::Evicted, false, Reason::Evicting, "")
}

fn drain(draft: Draft, plan: &Plan) -> Step {
    let facts = draft.facts;
    let draft = draft.phase(Phase::Draining);
    let (volumes, leftovers) = (facts.workload.to_detach(&plan.returning), leftovers(&draft, plan));
    let left = QUIET_TIME.saturating_sub(draft.phase_age());
    if volumes.is_empty() {
        let message = format!("The pods are gone and their volumes detached.{leftovers}");
        let draft = draft.condition(Kind::Evicted, true, Reason::Drained, &message);
        return match left.is_zero() {
            false => draft.note(Reason::Evicted, message).wait(left.min(backoff(Duration::ZERO))),
            true => draft.phase(Phase::Releasing).note(Reason::Evicted, message).save(),
        };
    }
    let (volumes, timeout) = (list(&volumes), facts.policy.drain_timeout);
    let proof = if draft.status.isolation.is_some() { Kind::Isolated } else { Kind::Fenced };
    let fenced = draft.status.condition(proof).map(|it| it.last_transition_time);
    let age = fenced.map_or(Duration::ZERO, |time| facts.since(time));
    let why = match facts.node {
        None => " A deleted Node cannot be tainted, so Kubernetes may take six minutes.",
        Some(_) => "",
    };
    if age < timeout.0 || !left.is_zero() {
        let message = format!("The pods are gone. Waiting for volumes to detach: {volumes}.{why}");
        let draft = draft.condition(Kind::Evicted, false, Reason::Detaching, &message);
        return draft.note(Reason::Detaching, message).wait(backoff(age));
    }
    let so = if draft.status.is_only_isolated() { "" } else { ", so the hold is released" };
    let message = format!(
        "Still attached after {timeout}: {volumes}. The pods are gone{so}. \
         Look at the storage driver, and at `kubectl get volumeattachments`.{leftovers}"
    );
    draft
        .condition(Kind::Evicted, false, Reason::DrainTimeout, &message)
        .phase(Phase::Releasing)
        .blocked(Reason::DrainTimeout, message)
        .save()
}

/// Sentences on the pods that did not simply move.
fn leftovers(draft: &Draft, plan: &Plan) -> String {
    let (mut tolerating, mut finalized) = (Vec::new(), Vec::new());
    for pod in &draft.facts.workload.pods {
        if pod.stays() && !pod.is_static && !pod.is_daemon() {
            tolerating.push(pod.id());
        } else if pod.phase == PodPhase::Finished
            && pod.deletion_requested.is_some()
            && !pod.finalizers.is_empty()
        {
            finalized.push(format!("{} ({})", pod.id(), pod.finalizers.join(" ")));
        }
    }
    let sentences = [
        ("Left in place, because they tolerate the out-of-service taint", tolerating),
        ("Failed but kept by a finalizer, which blocks a StatefulSet", finalized),
        (
            "Left to wait, because their replacements would come to this node again",
            plan.returning.iter().map(Pod::id).collect(),
        ),
        ("Deleted for good, because nothing owns them", draft.status.deleted_pods.clone()),
    ];
    let told = sentences.iter().filter(|(_, pods)| !pods.is_empty());
    told.map(|(what, pods)| format!(" {what}: {}.", list(pods))).collect()
}
