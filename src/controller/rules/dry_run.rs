//! A NodeFence that is a dry run: what would happen now, or what would block it.

use super::draft::list;
use super::drill::{left_alone, not_running, own_node, spared};
use super::guards::Veto;
use super::{Draft, Facts, Node, Pod, Step, fence, isolate};
use crate::controller::crd::{AfterRelease, Kind, Phase, Reason, Status};

/// The final status. Its reason is `DryRun` if nothing is in the way. `unfit` is what the
/// gateway's check has against switching the machine off.
pub fn verdict(facts: &Facts, unfit: Option<Veto>) -> Status {
    let name = &facts.incident.node;
    let outcome = match &facts.node {
        None => Err((Reason::NoSuchNode, format!("There is no Node {name}."))),
        Some(node) => outcome(facts, node, unfit),
    };
    let (reason, message) = match outcome {
        Ok(message) => (Reason::DryRun, format!("Dry run: {message}")),
        Err((reason, why)) => (reason, format!("Dry run: it would not go ahead now. {why}")),
    };
    let status = Status {
        node: name.clone(),
        policy: facts.policy_name.clone().unwrap_or_default(),
        ..Status::default()
    };
    Draft::new(facts, status)
        .phase(Phase::Cancelled)
        .condition(Kind::Fenced, false, Reason::DryRun, "")
        .succeeded(false, Reason::DryRun)
        .note(reason, message)
        .status
}

/// Withdraws a dry run that the controller of an earlier release took for a fence, and began.
pub fn undo(draft: &Draft) -> Option<Step> {
    let is_unconfirmed = matches!(draft.status.phase, Phase::Suspect | Phase::Fencing);
    (draft.facts.incident.spec.dry_run && is_unconfirmed).then(|| {
        let why = "An earlier release took this dry run for a fence, which is withdrawn.";
        fence::withdraw(Draft::new(draft.facts, draft.status.clone()), (Reason::DryRun, why.into()))
    })
}

fn outcome(facts: &Facts, node: &Node, unfit: Option<Veto>) -> Result<String, Veto> {
    let pass = |veto: Option<Veto>| veto.map_or(Ok(()), Err);
    let is_drill = facts.incident.spec.drill;
    let target = facts.target.as_ref().unwrap_or(&node.name);
    pass(left_alone(facts, node))?;
    if let Some(Ok(reading)) = facts.reading.as_ref().filter(|_| is_drill) {
        pass(not_running(facts, node, reading))?;
    }
    let is_off = matches!(&facts.reading, Some(Ok(reading)) if reading.off);
    let fence = match &facts.reading {
        Some(Err(refusal)) if refusal.is_device_fault() && !is_drill && node.has_feeds() => {
            format!("the power of {target} cannot be read, so its feeds would be cut")
        }
        _ if !is_drill && isolate::is_wanted(facts) => format!(
            "the power of {target} is unknown, so it would be isolated if its barriers cover \
             its volumes"
        ),
        Some(Err(refusal)) => return Err((refusal.reason(), refusal.message.clone())),
        _ if is_off => format!("{target} is off, and would be held so"),
        _ => format!("{target} would be switched off"),
    };
    if !is_off {
        pass(spared(facts, node, false).or(unfit))?;
    }
    // Last, because `fencegate drill` goes on past this one if its drain will move the controller.
    pass(own_node(facts))?;
    let power = match facts.incident.spec.after_release.unwrap_or(facts.policy.after_release) {
        AfterRelease::StayOff => "left off",
        AfterRelease::Auto if is_off => "left off",
        AfterRelease::Auto | AfterRelease::PowerOn => "powered on",
    };
    let pods = if is_drill { String::new() } else { pods(facts) };
    Ok(format!("{fence}.{pods} Afterwards the machine would be {power}."))
}

/// Sentences on what would become of the node's pods.
fn pods(facts: &Facts) -> String {
    let pods = || facts.workload.pods.iter().filter(|pod| !pod.is_daemon() && !pod.is_static);
    let sentence = |what: &str, wanted: fn(&Pod) -> bool| {
        let ids: Vec<String> = pods().filter(|pod| wanted(pod)).map(Pod::id).collect();
        if ids.is_empty() { String::new() } else { format!(" {what}: {}.", list(&ids)) }
    };
    [
        sentence("Would be evicted", |pod| pod.must_go() && pod.owner.is_some()),
        sentence("Would be deleted for good", |pod| pod.must_go() && pod.owner.is_none()),
        sentence("Would stay, because they tolerate the taint", Pod::stays),
    ]
    .concat()
}
