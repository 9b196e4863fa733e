//! Whether a node would be fenced without being asked for, and how many of a policy's could be.

use std::collections::BTreeMap;

use super::exemption::opted_out;
use super::{ClusterCache, Node};
use crate::controller::crd::PolicyStatus;

/// What the policies and its labels make of a node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Armed,
    NoPolicy,
    Paused,
    DryRun,
    Excluded,
}

impl Standing {
    pub fn of(node: &Node, cache: &ClusterCache) -> Self {
        match cache.policy_for(node) {
            _ if opted_out(node).is_some() => Self::Excluded,
            None => Self::NoPolicy,
            Some((_, policy)) if policy.paused => Self::Paused,
            Some((_, policy)) if policy.dry_run => Self::DryRun,
            Some(_) => Self::Armed,
        }
    }
}

/// A FencingPolicy apart from its spec.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PolicyRecord {
    pub uid: String,
    pub generation: i64,
    pub status: Option<PolicyStatus>,
}

/// The status that each policy should have, by its name.
pub fn policy_statuses(cache: &ClusterCache) -> BTreeMap<&String, PolicyStatus> {
    let uncounted = |name| PolicyStatus {
        observed_generation: cache.policy_records.get(name).map_or(0, |it| it.generation),
        ..PolicyStatus::default()
    };
    let mut statuses: BTreeMap<_, _> =
        cache.policies.keys().map(|name| (name, uncounted(name))).collect();
    for node in cache.nodes.values() {
        if let Some(status) = cache.policy_for(node).and_then(|(name, _)| statuses.get_mut(name)) {
            let is_fit = node.fenceable.as_ref().is_some_and(|(status, _)| status == "True");
            status.matched_nodes += 1;
            status.fenceable_nodes += i32::from(is_fit && opted_out(node).is_none());
        }
    }
    statuses
}
