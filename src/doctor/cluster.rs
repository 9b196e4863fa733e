//! What concerns the cluster as a whole.

use super::{Code, Concern, General, Snapshot, Source};
use crate::controller::rules::policy_statuses;

pub fn examine(snapshot: &Snapshot) -> General {
    let (cache, mut found) = (&snapshot.cache, General::new());
    for (source, why) in &snapshot.unread {
        found.push((name(*source).into(), Concern::unchecked(Code::Unreadable, why)));
    }
    if let Some(why) = &snapshot.gateway.unread {
        // The Nodes' conditions tell all that decides a recovery, and budgets only warn.
        let concern = match snapshot.gateway.is_named {
            true => Concern::unchecked(Code::NoGateway, why),
            false => Concern::warning(Code::NoGateway, why),
        };
        found.push(("gateway".into(), concern));
    }
    if let Some(why) = &snapshot.no_controller {
        found.push(("controller".into(), Concern::problem(Code::NoController, why)));
    }
    if snapshot.has(Source::Policies) && cache.policies.is_empty() {
        found.push(("every node".into(), Concern::problem(Code::NoPolicy, "There is no policy.")));
    }
    for (name, status) in policy_statuses(cache) {
        if status.matched_nodes == 0 && snapshot.has(Source::Nodes) {
            let selector = &cache.policies[name].node_selector;
            let rival = snapshot.nodes().find(|node| selector.selects(&node.labels));
            let detail = match rival.and_then(|node| cache.policy_for(node)) {
                Some((first, _)) => format!("The policy {first} comes first."),
                None => "Its nodeSelector matches no node.".into(),
            };
            found.push((name.clone(), Concern::warning(Code::SelectsNothing, detail)));
        }
    }
    found
}

fn name(source: Source) -> &'static str {
    match source {
        Source::Nodes => "Nodes",
        Source::NodeLeases => "the Nodes' Leases",
        Source::Policies => "FencingPolicies",
        Source::Incidents => "NodeFences",
        Source::Pods => "Pods",
        Source::Claims => "PersistentVolumeClaims",
        Source::Volumes => "PersistentVolumes",
        Source::Attachments => "VolumeAttachments",
        Source::ControllerLease => "the controller's Lease",
    }
}
