//! Whether a node would be fenced.

use std::time::Duration;

use super::fitness::Fitness;
use super::{Code, Concern, NodeReport, Recovery, Severity, Snapshot, Source, Targets, fallback};
use crate::controller::crd::{Kind, Reason};
use crate::controller::rules::{
    Node, PodPhase, Standing, Workload, exemption, has_no_switch_off_left, quorum_veto,
};

/// The report is not yet concluded, since the node's pods and the whole cluster count too.
pub fn examine(snapshot: &Snapshot, targets: &Targets, node: &Node) -> (NodeReport, Vec<Concern>) {
    let workload = snapshot.workload(&node.name);
    let sees_all = [Source::Pods, Source::Claims, Source::Attachments].map(|it| snapshot.has(it));
    let has_something_to_free = match workload.has_something_to_free() {
        true => Some(true),
        false => (!sees_all.contains(&false)).then_some(false),
    };
    let (fit, reason, unfit) = match targets.fitness(node) {
        Fitness::Fit => (Some(true), Some("Fit".into()), None),
        Fitness::NoTarget => {
            (Some(false), Some("UnknownTarget".into()), Some(Concern::problem(Code::NoTarget, "")))
        }
        Fitness::Unfit { reason, message } => {
            let concern = Concern::problem(Code::Unfit, format!("{reason}: {message}"));
            (Some(false), Some(reason), Some(concern))
        }
        Fitness::Unknown(why) => (None, None, Some(Concern::unchecked(Code::NotChecked, why))),
    };
    let (fallback, no_fallback) = fallback::examine(snapshot, targets, node, &workload).unzip();
    // A node without a first way has been told so, and an idle one needs no second.
    let needs_fallback = fit != Some(false) && has_something_to_free != Some(false);

    let mut concerns = Vec::from_iter(unfit);
    concerns.extend(policy(snapshot, node));
    concerns.extend(left_alone(snapshot, node, &workload));
    concerns.extend(guards(snapshot, node));
    concerns.extend(only_replica(snapshot, node));
    concerns.extend(no_fallback.flatten().filter(|_| needs_fallback));
    if has_something_to_free == Some(false) {
        concerns.iter_mut().for_each(|concern| concern.severity = Severity::Warning);
    }
    let is_armed = Standing::of(node, &snapshot.cache) == Standing::Armed;
    let report = NodeReport {
        node: node.name.clone(),
        target: targets.of(node).map(|target| target.name.clone()),
        fit,
        reason,
        policy: snapshot.cache.policy_for(node).map(|(name, _)| name.clone()),
        armed: snapshot.has(Source::Policies).then_some(is_armed),
        fallback,
        has_something_to_free,
        recovers: Recovery::Unknown,
        findings: concerns.iter().map(|concern| concern.code).collect(),
    };
    (report, concerns)
}

fn policy(snapshot: &Snapshot, node: &Node) -> Vec<Concern> {
    let cache = &snapshot.cache;
    let Some((name, policy)) = cache.policy_for(node) else {
        // That there is none at all is said once, of the cluster.
        let is_news = snapshot.has(Source::Policies) && !cache.policies.is_empty();
        return Vec::from_iter(is_news.then(|| Concern::problem(Code::NoPolicy, "")));
    };
    let detail = format!("The policy is {name}.");
    let settings = [(Code::Paused, policy.paused), (Code::DryRun, policy.dry_run)];
    let set = settings.into_iter().filter(|(_, is_set)| *is_set);
    let mut found = Vec::from_iter(set.map(|(code, _)| Concern::problem(code, &detail)));
    if policy.fence_after.0.is_none() {
        found.push(match policy.unreachable_after.filter(|_| policy.probe_kubelet) {
            None => Concern::problem(Code::FenceAfterNever, detail),
            Some(_) => {
                let but = " Its unreachableAfter covers a node that is off the network too.";
                Concern::warning(Code::FenceAfterNever, detail + but)
            }
        });
    }
    found
}

fn left_alone(snapshot: &Snapshot, node: &Node, workload: &Workload) -> Vec<Concern> {
    let exempt = exemption(node, workload, Duration::ZERO).and_then(|(reason, why)| match reason {
        Reason::OptedOut => Some(Concern::problem(Code::Excluded, why)),
        Reason::Cordoned => Some(Concern::warning(Code::Cordoned, "")),
        _ => None,
    });
    let has_no_lease =
        snapshot.has(Source::NodeLeases) && snapshot.cache.clocks.heartbeat(&node.name).is_none();
    exempt.into_iter().chain(has_no_lease.then(|| Concern::problem(Code::NoLease, ""))).collect()
}

fn guards(snapshot: &Snapshot, node: &Node) -> Vec<Concern> {
    let cache = &snapshot.cache;
    let summary = cache.summary(&node.name, cache.incidents.values(), Duration::ZERO);
    let veto = summary.quorums.iter().find_map(quorum_veto);
    let own = cache.incidents.values().filter(|incident| incident.node == node.name);
    let incidents = own.filter_map(|incident| incident.status.as_ref()).map(|status| {
        let detail = format!("{}: {}", status.reason, status.message);
        match status.is(Kind::Blocked) {
            true => Concern::problem(Code::Incident, detail),
            false => Concern::warning(Code::Incident, detail),
        }
    });
    let quorum = veto.map(|(_, why)| Concern::problem(Code::Quorum, why));
    let too_often = has_no_switch_off_left(node, snapshot.now);
    let too_often = too_often.then(|| Concern::problem(Code::TooOften, ""));
    quorum.into_iter().chain(too_often).chain(incidents).collect()
}

fn only_replica(snapshot: &Snapshot, node: &Node) -> Option<Concern> {
    let here = snapshot.pods_on(&node.name).iter().map(|at| &snapshot.pods[*at]);
    let runs_elsewhere = |part: &str| {
        let running = snapshot.pods.iter().filter(|it| it.pod.phase == PodPhase::Running);
        running
            .filter(|it| it.node != node.name && !it.is_unready)
            .any(|it| it.part_of_fencegate() == Some(part))
    };
    let alone = here.filter_map(|pod| pod.part_of_fencegate()).filter(|it| !runs_elsewhere(it));
    let parts = Vec::from_iter(alone).join(" or ");
    let detail = format!("No other node runs a {parts}.");
    (!parts.is_empty()).then(|| Concern::problem(Code::OnlyReplica, detail))
}
