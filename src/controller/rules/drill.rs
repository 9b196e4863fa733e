//! A drill: a person's fence of a healthy, drained node. Every guard applies to it, and it ends
//! where a real incident would wait, so that it never goes off later with nobody watching.

use std::time::Duration;

use super::draft::list;
use super::exemption::opted_out;
use super::fence::withdraw;
use super::guards::{self, Veto};
use super::{Cause, Draft, Facts, Incident, Node, Origin, Pod, Reading, Refusal, Step};
use crate::controller::crd::{Kind, Phase, Reason};

/// How long a drill may wait for a controller or a gateway, which its own drain may have moved.
const LIFETIME: Duration = Duration::from_secs(5 * 60);

/// What a drill does differently from any other fence by hand, if anything.
pub fn step(draft: &Draft) -> Option<Step> {
    let facts = draft.facts;
    let draft = facts.incident.spec.drill.then(|| Draft::new(facts, draft.status.clone()))?;
    match draft.status.phase {
        Phase::Suspect | Phase::Fencing => before_proof(draft),
        // Someone else's machine is off, and must not wait for a person.
        Phase::Halted => {
            let message = "The drill has switched off the wrong machine. Powering it on again.";
            Some(draft.phase(Phase::Releasing).note(Reason::WrongMachine, message).save())
        }
        _ => None,
    }
}

/// Whether it has switched off another node's machine, or has yet to see that it has not.
pub fn casts_doubt(incident: &Incident) -> bool {
    incident.status.as_ref().filter(|_| incident.spec.drill).is_some_and(|status| {
        let is_wrong = status.has(Kind::Fenced, &Reason::WrongMachine);
        matches!(status.phase, Phase::Fencing | Phase::Evicting)
            || (is_wrong && status.evidence.is_some())
    })
}

/// The node that a drill has hit by mistake falls silent, and its own BMC is then likely to be
/// another machine's too. To fence it would free its pods while it runs.
pub fn crossed_cables(facts: &Facts) -> Option<Veto> {
    // A reading that failed shows no identity either, and the fence's own may well succeed.
    let is_verified = facts.reading.as_ref()?.as_ref().is_ok_and(|reading| reading.is_verified);
    let is_new = facts.incident.status.as_ref().is_some_and(|it| it.phase == Phase::Suspect);
    let is_at_risk = is_new && !is_verified && facts.incident.origin != Origin::Person;
    let delete = facts.summary.doubting_drill.as_ref().filter(|_| is_at_risk)?;
    let why = format!(
        "The BMC does not show that it is this node's, and a drill may have switched off the \
         wrong machine. If the drill has failed so, mend the inventory, and then run {delete}."
    );
    Some((Reason::Unverified, why))
}

fn before_proof(draft: Draft) -> Option<Step> {
    let (facts, begun) = (draft.facts, draft.status.phase == Phase::Fencing);
    let node = facts.node.as_ref().filter(|_| !facts.node_replaced())?;
    if facts.incident.deleting || matches!(facts.proof, Some(Ok(_))) {
        return None;
    }
    let end = |draft, veto| Some(withdraw(draft, veto));
    if facts.since(facts.incident.created) >= LIFETIME {
        let message = format!("The drill got no proof in time. {}", draft.status.message);
        return end(draft, (Reason::TimedOut, message));
    }
    if let Some(veto) = left_alone(facts, node).or_else(|| own_node(facts)) {
        return end(draft, veto);
    }
    if let Some(Err(refusal)) = &facts.proof {
        return end(draft, final_refusal(refusal)?);
    }
    let settling = time_to_settle(facts);
    if !settling.is_zero() {
        let message = "The controller has only just begun to watch the nodes.";
        return Some(draft.note(Reason::Queued, message).wait(settling));
    }
    let veto = match facts.reading.as_ref()? {
        Err(refusal) => final_refusal(refusal),
        Ok(reading) if begun && reading.off => None,
        Ok(reading) if begun => spared(facts, node, reading.held),
        Ok(reading) => (not_running(facts, node, reading))
            .or_else(|| spared(facts, node, false))
            .or_else(|| not_drained(facts, node)),
    };
    end(draft, veto?)
}

fn final_refusal(refusal: &Refusal) -> Option<Veto> {
    let is_final = refusal.cause != Cause::NoGateway && !refusal.is_hold_gone();
    is_final.then(|| (refusal.reason(), refusal.message.clone()))
}

/// How long until this leader could have seen a storm.
pub fn time_to_settle(facts: &Facts) -> Duration {
    facts.policy.suspect_after.0.saturating_sub(facts.watched)
}

/// What keeps a fence from the node, whatever its power.
pub fn left_alone(facts: &Facts, node: &Node) -> Option<Veto> {
    if let Some(rival) = &facts.rival {
        return Some((Reason::Superseded, format!("NodeFence {} is open.", rival.name)));
    }
    if !facts.incident.is_guarded() {
        return None;
    }
    let paused = || facts.policy.paused.then(|| (Reason::Paused, "The policy is paused.".into()));
    opted_out(node).or_else(paused)
}

pub fn own_node(facts: &Facts) -> Option<Veto> {
    let message = "The leading controller runs on this node, and never fences its own.";
    facts.own_node.then(|| (Reason::OwnNode, message.into()))
}

/// What keeps a running machine from being switched off.
pub fn spared(facts: &Facts, node: &Node, held: bool) -> Option<Veto> {
    let veto = guards::veto(facts, node, held);
    if veto.is_some() || !facts.incident.is_guarded() {
        return veto;
    }
    let (reason, message) = match facts.policy.fence_after.0 {
        _ if node.deleting => (Reason::NodeDeleting, "The Node is being deleted."),
        None => (Reason::FenceAfterNever, "The policy's fenceAfter is never."),
        Some(after) if facts.since_storm < after.0 => {
            (Reason::Storm, "A storm of silent nodes has only just ended.")
        }
        Some(_) => return None,
    };
    Some((reason, message.into()))
}

/// Only a node that was alive can show that it was the one to stop.
pub fn not_running(facts: &Facts, node: &Node, reading: &Reading) -> Option<Veto> {
    let (name, state) = (&node.name, &reading.state);
    if !node.ready || !facts.is_heartbeating() {
        Some((Reason::NotReady, format!("{name} is not Ready and heartbeating.")))
    } else if node.boot_id.is_empty() {
        Some((Reason::NotReady, format!("{name} has no boot id that could show its reboot.")))
    } else if reading.off {
        let message = format!(
            "{name} heartbeats, but its machine reads off. Unless it has just lost power, its \
             BMC is wired to another machine: mend the inventory."
        );
        Some((Reason::WrongMachine, message))
    } else {
        (state != Reading::ON).then(|| (Reason::NotReady, format!("The machine is {state}.")))
    }
}

fn not_drained(facts: &Facts, node: &Node) -> Option<Veto> {
    let pods = facts.workload.pods.iter().filter(|pod| pod.must_go() && !pod.is_daemon());
    let pods: Vec<String> = pods.map(Pod::id).collect();
    let message = match (node.cordoned, pods.is_empty()) {
        (true, true) => return None,
        (true, false) => format!("These pods are still on the node: {}.", list(&pods)),
        (false, _) => "The node is not cordoned.".into(),
    };
    Some((Reason::NotDrained, message))
}
