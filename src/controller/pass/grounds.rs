//! Notices what could withdraw a fence while the gateway is still at it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use crate::controller::crd::Policy;
use crate::controller::rules::{ClusterCache, Heartbeat, Incident};
use crate::controller::term::Term;

const INTERVAL: Duration = Duration::from_millis(100);

/// What the decision to fence rested on. Any other change must not cut the call short, since a
/// slow BMC starts each call from nothing.
#[derive(PartialEq)]
struct Grounds {
    labels: Option<BTreeMap<String, String>>,
    policy: Option<Policy>,
    ailments: usize,
    requests_by_hand: usize,
}

impl Grounds {
    fn of(cache: &ClusterCache, incident: &Incident) -> Self {
        let node = cache.nodes.get(&incident.node);
        let policy = node.and_then(|node| cache.policy_for(node)).map(|(_, policy)| policy);
        let others = cache.incidents.values().filter(|it| it.node == incident.node && it.is_open());
        Self {
            labels: node.map(|node| node.labels.clone()),
            policy: policy.cloned(),
            ailments: node.zip(policy).map_or(0, |(node, policy)| node.ailments(policy).count()),
            requests_by_hand: others.filter(|it| !it.is_guarded()).count(),
        }
    }
}

/// Returns when the rules should decide anew. `heartbeat` is the last that they knew of.
pub async fn changed(term: &Term, incident: &Incident, heartbeat: Option<Heartbeat>) {
    let grounds = Grounds::of(&term.cache(), incident);
    loop {
        sleep(INTERVAL).await;
        let cache = term.cache();
        let is_back = cache.clocks.heartbeat(&incident.node) != heartbeat;
        let known = cache.incidents.get(&incident.uid);
        if (is_back && incident.is_about_silence())
            || known.is_some_and(|known| known.deleting || known.timed_out)
            || Grounds::of(&cache, incident) != grounds
        {
            return;
        }
    }
}
