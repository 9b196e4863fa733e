//! Returning, once the power is seen to: waiting for the node, and removing its taints.

use std::time::Duration;

use super::{Draft, Incident, Node, Origin, RETRY, Step, Taint, backoff, evict};
use crate::controller::crd::{Policy, PowerOn, Reason};

/// A kubelet that starts renews its Lease first, and posts its boot id within this time.
pub const BOOT_ID_DELAY: Duration = Duration::from_secs(30);
/// A machine that was powered on and is not back by then needs a person.
const BOOT_TIME: Duration = Duration::from_secs(30 * 60);

pub fn has_rebooted(draft: &Draft) -> bool {
    let (facts, status) = (draft.facts, &draft.status);
    let new_boot = |id: &String| *id != status.boot_id || status.boot_id.is_empty();
    facts.heartbeat_other_than(status.last_heartbeat_time).is_some()
        && facts.node.as_ref().is_some_and(|node| new_boot(&node.boot_id))
}

/// Removes the taints, once nothing asks for the node to be kept out.
pub fn let_back_in(mut draft: Draft, node: &Node) -> Step {
    let facts = draft.facts;
    let earlier = std::mem::replace(&mut draft.status.return_boot_id, node.boot_id.clone());
    let is_same_boot = earlier.is_empty() || earlier == node.boot_id;
    let since = draft.status.return_time.filter(|_| is_same_boot).unwrap_or(facts.now);
    draft.status.return_time = node.ready.then_some(since);
    let draft = draft.succeeded(true, Reason::Returned);
    if !node.has_our_taint() {
        if node.is_marked {
            return Step::Untaint;
        }
        let message = format!("The node is back.{}", foreign_taint(&draft));
        return draft.finish(Reason::Returned, message);
    }
    let until = match facts.policy.return_after {
        Some(after) if !node.ready || facts.since(since) < after.0 => {
            format!("it has been healthy for {after} (returnAfter)")
        }
        _ if facts.incident.keeps_taint && !facts.incident.deleting => {
            "NodeHealthCheck deletes this NodeFence".into()
        }
        _ => return Step::Untaint,
    };
    draft.note(Reason::Back, format!("The node is back. Its taint goes when {until}.")).wait(RETRY)
}

pub fn await_node(mut draft: Draft, node: &Node) -> Step {
    let (facts, age) = (draft.facts, draft.phase_age());
    // A new leader has yet to see whether it heartbeats.
    if has_rebooted(&draft) && !facts.is_heartbeating() && !facts.is_overdue() {
        return Step::Wait(RETRY);
    }
    if node.taint == Taint::Absent || (node.taint == Taint::Foreign && facts.incident.deleting) {
        if node.barred.is_none() && !node.is_marked {
            let message = "The hold is released, and the node has no taint of ours.";
            return draft.finish(Reason::Released, message);
        }
        // Some controllers take the taint off any node that is Ready, as a dead one is at first.
        // After that, Kubernetes' own taint keeps pods away.
        let is_kept_out = facts.policy.return_after.is_some() || facts.incident.keeps_taint;
        if node.barred.is_none() || (!node.ready && (facts.incident.deleting || !is_kept_out)) {
            return Step::Untaint;
        }
    }
    if has_died_again(&draft) {
        let Incident { origin, timed_out, deleting, .. } = facts.incident;
        // A health check makes no second NodeFence while it keeps the first.
        if origin == Origin::HealthCheck && !(timed_out || deleting) {
            return super::begin(facts, draft.status.round.saturating_add(1));
        }
        // A policy opens none while this one is open.
        if facts.workload.has_something_to_free() {
            return Step::Untaint;
        }
    }
    let has_lease = facts.heartbeat.is_some_and(|it| facts.silence < it.lease_duration);
    if draft.status.return_time.is_some() && has_lease {
        return Step::Wait(RETRY);
    }
    draft.status.return_time = None;
    if draft.status.is_only_isolated() {
        return await_isolated_node(draft, node);
    }
    let heartbeat = facts.heartbeat_other_than(draft.status.last_heartbeat_time);
    if !has_lease {
        // If it went down again before it showed its boot id, its next boot gets the whole delay.
        draft.status.late_heartbeat_time = None;
    } else if let Some(renewed) = heartbeat.filter(|_| !has_rebooted(&draft)) {
        // Both times are the kubelet's own.
        let first = *draft.status.late_heartbeat_time.get_or_insert(renewed);
        if renewed.duration_since(first).unsigned_abs() >= BOOT_ID_DELAY {
            return evict::halt(draft);
        }
    }
    let (name, target) = (&node.name, draft.status.target.clone());
    let until = format!("The taint goes when {name} heartbeats with a new boot id.");
    let pause = if has_rebooted(&draft) { RETRY } else { backoff(age) * 6 };
    if draft.status.power_on != Some(PowerOn::Done) {
        let message = match node.deleting {
            true => "The machine is left off, because its Node is being deleted.".into(),
            false => format!(
                "The machine is left off; `fencegate on {target}` starts it. {}{until}",
                interrupted_cycle(&draft)
            ),
        };
        draft.succeeded(false, Reason::LeftOff).note(Reason::LeftOff, message)
    } else if age < BOOT_TIME {
        draft.note(Reason::PoweredOn, format!("The machine was powered on. {until}"))
    } else {
        let message = format!(
            "The machine was powered on, but the node has not come back. Look at its console, or \
             try `fencegate reboot {target}`. {until}"
        );
        draft.blocked(Reason::NotBack, message)
    }
    .wait(pause)
}

/// A BMC may drop the second half of a power cycle when it is sent an off in between.
fn interrupted_cycle(draft: &Draft) -> &'static str {
    match draft.status.evidence.as_ref().is_some_and(|it| !it.found_on && !it.is_attested()) {
        true => "It was found off; if that was a power cycle, the fence has interrupted it. ",
        false => "",
    }
}

/// The machine was never proven off, so a heartbeat on the old boot does not show a wrong fence.
fn await_isolated_node(draft: Draft, node: &Node) -> Step {
    let (facts, name) = (draft.facts, &node.name);
    if facts.incident.deleting && facts.is_heartbeating() {
        return Step::Untaint;
    }
    let message = format!(
        "The isolation is lifted. The taint goes when {name} heartbeats with a new boot id, or \
         heartbeats after {}.",
        facts.incident.delete_command()
    );
    let pause = if has_rebooted(&draft) { RETRY } else { backoff(draft.phase_age()) * 6 };
    draft.note(Reason::Released, message).wait(pause)
}

fn has_died_again(draft: &Draft) -> bool {
    let facts = draft.facts;
    let after = facts.policy.fence_after.0.or(Policy::default().fence_after.0);
    has_rebooted(draft)
        && after.is_some_and(|after| facts.silence >= after.0.max(facts.renewal_overdue_after()))
}

/// A sentence, if the node keeps a taint.
pub fn foreign_taint(draft: &Draft) -> &'static str {
    match draft.facts.node.as_ref().map(|node| node.taint) {
        Some(Taint::Foreign) => " Someone else's out-of-service taint stays.",
        _ => "",
    }
}
