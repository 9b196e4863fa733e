//! Suspect and Fencing: from the first silence to the gateway's confirmation.

use std::time::Duration;

use super::exemption::{Exemption, exemption, opted_out};
use super::{
    Cause, Draft, Facts, Isolated, Origin, RETRY, Refusal, Step, backoff, causes, guards, isolate,
    probes, reboot,
};
use crate::controller::crd::{Evidence, Kind, Phase, Reason, Span, Status};

pub fn step(draft: Draft) -> Step {
    let facts = draft.facts;
    // It is too late to withdraw: the node's pods have lost their volumes, and must move.
    if let Some(Isolated::Proven(coverage)) = &facts.isolation {
        return isolate::confirm(draft, coverage).save();
    }
    if let Some(why) = withdrawal(&draft) {
        return withdraw(draft, why);
    }
    if let Some(rival) = &facts.rival {
        let message = format!("NodeFence {} goes first.", rival.name);
        return postpone(draft.note(Reason::Queued, message));
    }
    if is_automatic(facts) && facts.policy.paused {
        let message = format!("The policy is paused. To fence: {}", guards::by_hand(facts));
        return postpone(draft.blocked(Reason::Paused, message));
    }
    if facts.own_node {
        let message = "The leading controller runs on this node, and never fences its own. It \
                       hands the lead over as soon as a controller on another node can take it.";
        return postpone(draft.blocked(Reason::OwnNode, message));
    }
    if let Some((reason, why)) = super::drill::crossed_cables(facts) {
        return postpone(draft.blocked(reason, why));
    }
    match (&facts.proof, &facts.reading) {
        (Some(Ok(evidence)), _) => confirm(draft, evidence).save(),
        (Some(Err(refusal)), _) if !isolate::follows_fence(facts) => failed(draft, refusal),
        (_, None) => Step::ReadPower,
        (_, Some(Ok(reading))) if reading.off && probes::is_too_early(facts, reading) => {
            postpone(draft)
        }
        (_, Some(Ok(reading))) if reading.off => fence_off_machine(draft),
        (_, Some(Ok(reading))) => fence_running_machine(draft, Ok(&reading.state)),
        (_, Some(Err(refusal))) if refusal.is_device_fault() && facts.target.is_some() => {
            fence_running_machine(draft, Err(refusal))
        }
        (_, Some(Err(refusal))) => postpone(refused(draft, refusal)),
    }
}

/// Takes the gateway's proof as the incident's evidence, and the heartbeat and boot
/// id of this moment as the ones that must not change.
pub fn confirm<'a>(mut draft: Draft<'a>, evidence: &Evidence) -> Draft<'a> {
    let facts = draft.facts;
    let status = &mut draft.status;
    status.evidence = Some(evidence.clone());
    status.last_heartbeat_time = facts.heartbeat_other_than(None).or(status.last_heartbeat_time);
    status.late_heartbeat_time = None;
    if let Some(node) = &facts.node {
        status.boot_id.clone_from(&node.boot_id);
    }
    if status.isolation.is_none() {
        status.conditions.retain(|condition| condition.kind != "Isolated");
    }
    let message = format!("{} is off and held: {}.", status.target, evidence.basis);
    draft
        .phase(Phase::Evicting)
        .condition(Kind::Fenced, true, Reason::Confirmed, &message)
        .note(Reason::Fenced, message)
}

/// Says that nothing is evicted without the gateway's proof, and how to get one.
pub fn refused<'a>(draft: Draft<'a>, refusal: &Refusal) -> Draft<'a> {
    let mut reason = refusal.reason();
    let mut message = format!("Nothing is evicted without proof. {}", refusal.message);
    if refusal.leaves_power_unknown() && isolate::is_wanted(draft.facts) {
        match draft.status.condition(Kind::Isolated).filter(|_| !draft.status.is_confirmed()) {
            Some(obstacle) => {
                reason = obstacle.reason.clone();
                message += &format!(" The machine cannot be isolated either. {}", obstacle.message);
            }
            None if draft.facts.policy.fence_after.0.is_none() => {}
            None => message += " The policy allows isolating the machine after fenceAfter.",
        }
    }
    message += &how_to_attest(&draft, refusal);
    draft.blocked(reason, message)
}

/// Says what keeps the power from being read, if something does.
pub fn unproven(draft: Draft) -> Draft {
    match &draft.facts.reading {
        Some(Err(refusal)) => refused(draft, refusal),
        _ => draft,
    }
}

/// Empty where a person's word would not help.
fn how_to_attest(draft: &Draft, refusal: &Refusal) -> String {
    let target = draft.facts.target.as_ref().unwrap_or(&draft.status.target);
    if !refusal.is_device_fault() || refusal.cause == Cause::Slow || target.is_empty() {
        return String::new();
    }
    let one = format!(
        " If you have made sure that the machine is off, an admin of the gateway can say so: \
         fencegate attest {target} --reason 'how you know'"
    );
    match draft.facts.summary.silent {
        0 | 1 => one,
        _ => format!(
            "{one} ; or for a whole rack that has lost power, by a label that `fencegate targets` \
             shows: fencegate attest --selector LABEL=VALUE --reason 'how you know'"
        ),
    }
}

/// The status while a call for a proof takes long, unless it says what blocks it already.
pub fn still_waiting(facts: &Facts) -> Option<Status> {
    if let Some(status) = causes::awaiting_dump(facts) {
        return Some(status);
    }
    let status = facts.incident.status.clone().filter(|status| !status.is(Kind::Blocked))?;
    let message = "Nothing is evicted without proof. The gateway has no result yet, and goes on \
                   trying; `fencegate history` shows what it has tried.";
    Some(Draft::new(facts, status).blocked(Reason::NoAnswerYet, message).status)
}

fn is_automatic(facts: &Facts) -> bool {
    facts.incident.origin != Origin::Person
}

fn is_dry_run(facts: &Facts) -> bool {
    is_automatic(facts) && facts.policy.dry_run
}

/// Why the incident should end before anything is confirmed.
fn withdrawal(draft: &Draft) -> Option<Exemption> {
    let (facts, incident) = (draft.facts, &draft.facts.incident);
    let detected = incident.origin == Origin::Detected;
    let begun = draft.status.phase == Phase::Fencing;
    if let Some(rival) = facts.rival.as_ref().filter(|rival| rival.confirmed || begun) {
        let message = format!("NodeFence {} is handling this node.", rival.name);
        return Some((Reason::Superseded, message));
    }
    let (reason, message) = if facts.node_replaced() || is_lost_cause(draft) {
        (Reason::NodeGone, "The Node was deleted.")
    } else if incident.deleting {
        (Reason::Deleted, "The NodeFence was deleted.")
    } else if incident.timed_out {
        (Reason::TimedOut, "NodeHealthCheck gave up on this remediation.")
    } else if detected && has_come_back(draft) {
        (Reason::CameBack, "The node came back by itself.")
    } else if detected && facts.policy_name.is_none() && facts.node.is_some() {
        (Reason::NoPolicy, "No policy selects the node any more.")
    } else if is_automatic(facts) && facts.policy.paused && (detected || begun) {
        (Reason::Paused, "The policy was paused.")
    } else if is_dry_run(facts) && begun {
        (Reason::DryRun, "The policy became a dry run.")
    } else {
        let node = facts.node.as_ref()?;
        return match incident.origin {
            Origin::Person => None,
            Origin::HealthCheck => opted_out(node),
            // Kubernetes may delete the pods meanwhile; a fence that has begun still ends properly.
            Origin::Detected if begun => opted_out(node),
            Origin::Detected => exemption(node, &facts.workload, facts.silence),
        };
    };
    Some((reason, message.into()))
}

/// Kubernetes frees the pods of a deleted Node without any proof, so a fence that has begun is
/// worth finishing. It is not tried again, since the machine may have gone with its Node.
fn is_lost_cause(draft: &Draft) -> bool {
    let facts = draft.facts;
    let refusal = match (&facts.proof, &facts.reading) {
        (Some(proof), _) => proof.as_ref().err(),
        (None, Some(Err(refusal))) => Some(refusal).filter(|it| !it.is_device_fault()),
        _ => None,
    };
    let has_failed = refusal.is_some_and(|it| matches!(it.cause, Cause::Gateway(_)));
    facts.node.is_none() && (draft.status.phase != Phase::Fencing || has_failed)
}

fn has_come_back(draft: &Draft) -> bool {
    let (facts, status) = (draft.facts, &draft.status);
    if facts.incident.is_about_silence() {
        return facts.heartbeat_other_than(status.last_heartbeat_time).is_some();
    }
    let is_unhealthy = facts.node.as_ref().is_none_or(|node| {
        node.ailments(&facts.policy).any(|it| it.to_string() == status.unhealthy_condition)
    });
    // Once the machine has been switched off, Kubernetes turns its conditions to Unknown.
    !is_unhealthy && (status.phase == Phase::Suspect || facts.is_heartbeating())
}

pub fn withdraw(mut draft: Draft, (reason, mut message): Exemption) -> Step {
    if !matches!(reason, Reason::Superseded | Reason::Deleted) {
        draft = draft.succeeded(false, reason.clone());
    }
    match draft.status.condition(Kind::Fenced).filter(|fenced| fenced.reason == Reason::DryRun) {
        Some(dry_run) => message = format!("{message} {}", dry_run.message),
        None => draft = draft.condition(Kind::Fenced, false, reason.clone(), &message),
    }
    match draft.status.phase {
        Phase::Suspect => draft.finish(reason, message),
        _ => draft.phase(Phase::Releasing).note(reason, message).save(),
    }
}

fn fence_off_machine(mut draft: Draft) -> Step {
    if reboot::spares(&mut draft, Some(Duration::ZERO)) {
        return postpone(draft);
    }
    if is_dry_run(draft.facts) {
        return record_dry_run(draft, "the machine is off, so its pods would have been evicted");
    }
    give_up_unused_slot(&mut draft);
    begin_fencing(
        draft,
        Reason::FoundOff,
        "The machine reads off. Asking the gateway to hold it so.",
    )
    .then(Step::Fence { only_if_off: true })
}

fn fence_running_machine(mut draft: Draft, state: Result<&String, &Refusal>) -> Step {
    let facts = draft.facts;
    let is_admitted = draft.status.switch_off_time.is_some();
    let node = match &facts.node {
        None if is_admitted => return Step::Fence { only_if_off: false },
        None => return withdraw(draft, (Reason::NodeGone, "The Node was deleted.".into())),
        // Whoever deletes it may be shutting it down in good order.
        Some(node) if node.deleting && is_automatic(facts) && !is_admitted => {
            return withdraw(draft, (Reason::NodeDeleting, "The Node is being deleted.".into()));
        }
        Some(node) => node,
    };
    let left = time_left(facts);
    if reboot::spares(&mut draft, left) {
        return postpone(draft);
    }
    if left != Some(Duration::ZERO) {
        let pause = left.unwrap_or(Duration::MAX).min(retry_pause(facts));
        give_up_unused_slot(&mut draft);
        if let Some(left) = left.filter(|left| isolate::is_imminent(facts, *left)) {
            return unproven(draft).then(Step::ReadPowerAgain(left));
        }
        return match (state, probes::unreachable_after(facts).or(facts.policy.fence_after.0)) {
            (Err(refusal), _) => refused(draft, refusal),
            (Ok(state), Some(after)) => draft.note(Reason::NotOff, waiting(facts, state, after)),
            (Ok(state), None) => {
                let command = guards::by_hand(facts);
                let message = format!(
                    "The machine is {state}, and fenceAfter is never. To switch it off: {command}"
                );
                draft.blocked(Reason::FenceAfterNever, message)
            }
        }
        .wait(pause);
    }
    if let Some((reason, why)) = guards::veto(facts, node, is_held(facts) == Some(true)) {
        // The gateway would send the off after the dump, whatever has happened to the others.
        if is_held(facts) == Some(true) && causes::awaiting_dump(facts).is_some() {
            return withdraw(draft, (reason, why));
        }
        let remedy = match state {
            Ok(_) => guards::remedy(facts, &reason),
            // Another NodeFence would only wait for the same device.
            Err(refusal) => format!(
                "The machine's power cannot be read either. {}{}",
                refusal.message,
                how_to_attest(&draft, refusal)
            ),
        };
        return postpone(draft.blocked(reason, format!("{why} {remedy}")));
    }
    if is_dry_run(facts) {
        let outcome = match isolate::is_wanted(facts) {
            true => "the machine would have been isolated, if its barriers cover its volumes",
            false => "the machine would have been switched off and its pods evicted",
        };
        return record_dry_run(draft, outcome);
    }
    if !facts.summary_is_fresh {
        return Step::RefreshSummary;
    }
    let switch_offs = guards::switch_offs(facts, node);
    if switch_offs != node.switch_offs {
        return Step::RecordSwitchOffs(switch_offs);
    }
    draft.status.switch_off_time.get_or_insert(facts.now);
    let message = "Asking the gateway to switch the machine off and hold it.";
    let draft = begin_fencing(draft, Reason::SwitchingOff, message);
    if isolate::is_wanted(facts) {
        return isolate::attempt(draft);
    }
    // Another device or a feed may still work, but the advice to attest must stay in the status.
    unproven(draft).then(Step::Fence { only_if_off: false })
}

/// How long a machine that may be running is still spared; `None` is for ever.
fn time_left(facts: &Facts) -> Option<Duration> {
    let policy = &facts.policy;
    match facts.incident.origin {
        Origin::Person => Some(Duration::ZERO),
        _ if facts.incident.is_about_silence() => {
            let needed = policy.fence_after.0.map(|it| it.0.max(facts.renewal_overdue_after()));
            let left = needed.map(|it| it.saturating_sub(facts.silence.min(facts.since_storm)));
            left.into_iter().chain(probes::time_left(facts)).min()
        }
        // A health check or a condition has done the waiting. But a new leader needs time to
        // see a storm, and after one the nodes come back unevenly.
        _ => {
            let after_storm = policy.fence_after.0?.0.saturating_sub(facts.since_storm);
            Some(after_storm.max(policy.suspect_after.0.saturating_sub(facts.watched)))
        }
    }
}

fn waiting(facts: &Facts, state: &str, after: Span) -> String {
    let when = match facts.incident.is_about_silence() {
        true => format!("once the node has been silent for {after}"),
        false => {
            "once the cluster has settled after a storm, an outage or a change of leader".into()
        }
    };
    let it = if is_dry_run(facts) { "This is a dry run; otherwise it would" } else { "It will" };
    format!("The machine is {state}. {it} be switched off {when}.")
}

/// Records the target before the gateway is asked to hold it.
fn begin_fencing<'a>(mut draft: Draft<'a>, reason: Reason, message: &str) -> Draft<'a> {
    if draft.status.phase == Phase::Fencing {
        // A retry: the status keeps saying what blocked the last try.
        return draft;
    }
    draft.status.target = draft.facts.target.clone().unwrap_or_default();
    // A dry run may have given its verdict already.
    draft.status.conditions.retain(|condition| condition.kind != "Succeeded");
    draft
        .phase(Phase::Fencing)
        .condition(Kind::Fenced, false, Reason::NotConfirmed, "")
        .processing(true, reason.clone())
        .note(reason, message)
}

fn failed(mut draft: Draft, refusal: &Refusal) -> Step {
    if refusal.is_hold_gone() {
        return withdraw(draft, (Reason::HoldLost, "Someone else released the hold.".into()));
    }
    if let Some(obstacle) = isolate::obstacle(draft.facts) {
        draft = isolate::not_isolated(draft, obstacle);
    }
    if refusal.left_nothing {
        draft.status.switch_off_time = None;
    }
    let unreadable = draft.facts.reading.as_ref().and_then(|reading| reading.as_ref().err());
    let vague = refusal.is_device_fault();
    refused(draft, unreadable.filter(|_| vague).unwrap_or(refusal)).wait(RETRY)
}

/// What a dry run first decided stays on record.
fn record_dry_run(draft: Draft, outcome: &str) -> Step {
    let earlier =
        draft.status.condition(Kind::Fenced).filter(|fenced| fenced.reason == Reason::DryRun);
    let message = earlier.map_or_else(|| format!("Dry run: {outcome}."), |it| it.message.clone());
    let draft = draft.condition(Kind::Fenced, false, Reason::DryRun, &message);
    postpone(draft.succeeded(false, Reason::DryRun).note(Reason::DryRun, message))
}

fn postpone(mut draft: Draft) -> Step {
    give_up_unused_slot(&mut draft);
    let pause = retry_pause(draft.facts);
    draft.wait(pause)
}

/// A switch-off that was allowed and never reached the gateway must not keep others waiting.
fn give_up_unused_slot(draft: &mut Draft) {
    if is_held(draft.facts) == Some(false) {
        draft.status.switch_off_time = None;
    }
}

fn is_held(facts: &Facts) -> Option<bool> {
    match facts.reading.as_ref()? {
        Ok(reading) => Some(reading.held),
        Err(refusal) => refusal.is_maintenance().then_some(!refusal.left_nothing),
    }
}

fn retry_pause(facts: &Facts) -> Duration {
    backoff(facts.since(facts.incident.created))
}
