//! What must hold before a machine that may be running is switched off.

use std::time::Duration;

use super::draft::list;
use super::quorum::Group;
use super::{Facts, Incident, Node, Quorum, SwitchOff};
use crate::controller::crd::Reason;

const HOUR: Duration = Duration::from_secs(60 * 60);
const MAX_PER_HOUR: usize = 3;

/// A reason and a message.
pub type Veto = (Reason, String);

/// The first guard that objects. `held` says that the incident's hold stands, so
/// that the limits on starting a fence have been passed before.
pub fn veto(facts: &Facts, node: &Node, held: bool) -> Option<Veto> {
    let limits = || concurrency(facts).or_else(|| frequency(facts, node)).filter(|_| !held);
    let automatic = || storm(facts).or_else(limits);
    (facts.summary.quorums.iter().find_map(quorum))
        .or_else(|| automatic().filter(|_| facts.incident.is_guarded()))
}

/// How to get past a guard, if the machine's device works.
pub fn remedy(facts: &Facts, reason: &Reason) -> String {
    match reason {
        Reason::ControlPlane | Reason::Quorum => {
            "Once the machine is off by other means, such as `fencegate off`, it is fenced.".into()
        }
        _ => format!("To switch {} off now: {}", facts.incident.node, by_hand(facts)),
    }
}

/// The command that asks for a fence by hand.
pub fn by_hand(facts: &Facts) -> String {
    let Incident { namespace, node, .. } = &facts.incident;
    let kind = r#""apiVersion": "fencegate.io/v1alpha1", "kind": "NodeFence""#;
    let manifest = format!(r#"{{{kind}, "metadata": {{"generateName": "{node}-"}}}}"#);
    format!("echo '{manifest}' | kubectl -n {namespace} create -f -")
}

/// The node's switch-offs of the past hour, with this incident's.
pub fn switch_offs(facts: &Facts, node: &Node) -> Vec<SwitchOff> {
    let mut recent = node.switch_offs.clone();
    recent.retain(|entry| facts.since(entry.time) < HOUR);
    let fence = facts.incident.hold_id();
    if !recent.iter().any(|entry| entry.fence == fence) {
        recent.push(SwitchOff { fence, time: facts.now });
    }
    recent
}

/// Whether a new incident would have to wait for the hour to pass.
pub fn has_no_switch_off_left(node: &Node, now: jiff::Timestamp) -> bool {
    switch_offs(&Facts { now, ..Facts::default() }, node).len() > MAX_PER_HOUR
}

pub fn quorum(Quorum { group, members, down, away }: &Quorum) -> Option<Veto> {
    without!(Quorums => return None);
    let role = match group {
        Group::ControlPlane => "control-plane",
        Group::Etcd => "etcd",
        Group::Listed { policy, max_down, .. } => {
            let why = format!(
                "The node is in a quorum of the policy {policy} whose maxDown is {max_down}, and \
                 these members are down: {}.",
                list(down)
            );
            return (down.len() >= *max_down).then_some((Reason::Quorum, why));
        }
    };
    let healthy = members - 1 - down.len();
    let why = match away {
        Some(other) => format!("The {role} node {other} was switched off and is not back."),
        None if healthy * 2 > *members => return None,
        None => format!("Only {healthy} of {members} {role} nodes would be left healthy."),
    };
    Some((Reason::ControlPlane, why))
}

fn storm(facts: &Facts) -> Option<Veto> {
    let (summary, delay) = (&facts.summary, facts.policy.storm_delay);
    let storm = summary.storm?;
    // A node that joins an old storm gets its own delay.
    let waited = storm.age.min(facts.silence.max(facts.since(facts.incident.created)));
    let until = if summary.silent * 2 > summary.nodes {
        "for as long as more than half of all nodes are silent".into()
    } else if waited < delay.0 {
        format!("for {delay} (stormDelay)")
    } else {
        return None;
    };
    let why = format!(
        "{} of {} nodes have failed together, which points to a cause that they share. \
         Machines that may be running are spared {until}.",
        summary.silent, summary.nodes
    );
    Some((Reason::Storm, why))
}

fn concurrency(facts: &Facts) -> Option<Veto> {
    let (others, limit) = (&facts.summary.switching_off, facts.policy.max_concurrent);
    (others.len() >= limit.into()).then(|| {
        (Reason::MaxConcurrent, format!("Waiting for {}: maxConcurrent is {limit}.", list(others)))
    })
}

fn frequency(facts: &Facts, node: &Node) -> Option<Veto> {
    (switch_offs(facts, node).len() > MAX_PER_HOUR).then(|| {
        (Reason::TooOften, format!("The node was fenced {MAX_PER_HOUR} times in the past hour."))
    })
}
