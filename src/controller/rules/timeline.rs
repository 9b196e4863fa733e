//! The record for an incident's post-mortem. It rides on writes that are made anyway, and no rule
//! reads it, so a CRD that drops it changes nothing.

use super::{Facts, Pod, PodPhase};
use crate::controller::crd::{AttachedVolume, Kind, Moment, Reason, Replacement, Status};

const MAX_MOMENTS: usize = 40;
const MAX_MESSAGE_BYTES: usize = 300;
/// These keep a NodeFence below etcd's limit. A kubelet's own default is 110 pods.
const MAX_PODS: usize = 200;
const MAX_CLAIMS: usize = 4;
const MAX_VOLUMES: usize = 200;

/// `status`, which is about to replace the one in `facts`, with what has happened since.
pub fn with_timeline(facts: &Facts, mut status: Status) -> Status {
    let before = facts.incident.status.as_ref();
    add_moments(facts, before, &mut status);
    let knows_workload = before.is_some_and(|it| it.phase.needs_workload());
    if knows_workload && status.condition(Kind::Evicted).is_some() {
        note_claims(facts, &mut status);
        note_volumes(facts, &mut status);
    }
    if let Some(candidates) = &facts.candidates {
        note_replacements(facts, candidates, &mut status);
    }
    status
}

fn add_moments(facts: &Facts, before: Option<&Status>, status: &mut Status) {
    // A new round starts with a blank status.
    let mut timeline = before.map(|it| it.timeline.clone()).unwrap_or_default();
    let is_new = before.is_none_or(|it| it.reason != status.reason);
    // `lastHeartbeatTime` moves on when the node is back.
    let is_last = matches!(
        status.reason,
        Reason::Silent | Reason::DiedAgain | Reason::Fenced | Reason::Isolated
    );
    if let Some(time) = status.last_heartbeat_time.filter(|_| is_new && is_last) {
        let moment = Moment { time, reason: Reason::LastHeartbeat, message: String::new() };
        if !timeline.contains(&moment) {
            timeline.push(moment);
        }
    }
    if is_new {
        let whole = if status.is(Kind::Blocked) { status.message.as_str() } else { "" };
        let mut message = whole[..whole.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        if message.len() < whole.len() {
            message.push('…');
        }
        timeline.push(Moment { time: facts.now, reason: status.reason.clone(), message });
    }
    let excess = timeline.len().saturating_sub(MAX_MOMENTS);
    if excess > 0 {
        timeline.drain(MAX_MOMENTS / 2..MAX_MOMENTS / 2 + excess);
    }
    status.timeline = timeline;
}

fn note_claims(facts: &Facts, status: &mut Status) {
    for evicted in status.evicted_pods.iter_mut().take(MAX_PODS) {
        let is_it = |pod: &&Pod| pod.namespace == evicted.namespace && pod.name == evicted.name;
        if let Some(pod) = facts.workload.pods.iter().find(is_it) {
            evicted.claims = pod.claims.iter().take(MAX_CLAIMS).cloned().collect();
        }
    }
}

fn note_volumes(facts: &Facts, status: &mut Status) {
    let attached = || facts.workload.attachments.iter().map(|it| &it.volume);
    for name in attached() {
        if status.volumes.len() < MAX_VOLUMES && status.volumes.iter().all(|it| it.name != *name) {
            status.volumes.push(AttachedVolume { name: name.clone(), detach_time: None });
        }
    }
    for volume in &mut status.volumes {
        if attached().all(|name| *name != volume.name) {
            volume.detach_time.get_or_insert(facts.now);
        }
    }
}

/// A StatefulSet's pod is replaced by its namesake. Other owners' pods are paired in any order.
fn note_replacements(facts: &Facts, candidates: &[Pod], status: &mut Status) {
    let evicted = &mut status.evicted_pods;
    let running = |pod: &&Pod| pod.phase == PodPhase::Running && pod.deletion_requested.is_none();
    for pod in candidates.iter().filter(running) {
        let siblings = || {
            evicted.iter().enumerate().take(MAX_PODS).filter(|(_, lost)| {
                lost.namespace == pod.namespace && pod.owner.as_ref() == Some(&lost.owner)
            })
        };
        let mut noted = siblings().filter_map(|(_, lost)| lost.replacement.as_ref());
        if noted.any(|it| it.name == pod.name) {
            continue;
        }
        let place = siblings().find(|(_, lost)| {
            let fits = lost.name == pod.name || !lost.owner.starts_with("StatefulSet/");
            fits && lost.replacement.is_none() && pod.created >= lost.replace_time
        });
        if let Some((at, _)) = place {
            let (name, node) = (pod.name.clone(), pod.node.clone());
            evicted[at].replacement = Some(Replacement { name, node, running_time: facts.now });
        }
    }
}
