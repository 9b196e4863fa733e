//! Notices what could withdraw a fence while the gateway is still at it.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::sleep;

use crate::controller::crd::Policy;
use crate::controller::rules::{ClusterCache, Heartbeat, Incident, quorum_veto};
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
    /// The boot id and readiness of a node that heartbeats, and may recover by a reboot.
    recovery: Option<(String, bool)>,
    /// Whether there is a storm, and whether a quorum objects. Only a crash dump leaves these
    /// the time to change before the off.
    guards: Option<(bool, bool)>,
}

impl Grounds {
    fn of(cache: &ClusterCache, incident: &Incident, now: Duration) -> Self {
        let node = cache.nodes.get(&incident.node);
        let policy = node.and_then(|node| cache.policy_for(node)).map(|(_, policy)| policy);
        let others = cache.incidents.of(&incident.node).filter(|it| it.is_open());
        let dumps = policy.is_some_and(|policy| policy.crash_dump.is_some());
        Self {
            labels: node.map(|node| node.labels.clone()),
            policy: policy.cloned(),
            ailments: node.zip(policy).map_or(0, |(node, policy)| node.ailments(policy).count()),
            requests_by_hand: others.filter(|it| !it.is_guarded()).count(),
            recovery: (node.filter(|_| !incident.is_about_silence()))
                .filter(|_| dumps)
                .map(|node| (node.boot_id.clone(), node.ready)),
            guards: dumps.then(|| {
                let summary =
                    cache.summary(&incident.node, cache.incidents.weighing_on_others(), now);
                (
                    summary.storm.is_some(),
                    summary.quorums.iter().any(|it| quorum_veto(it).is_some()),
                )
            }),
        }
    }
}

/// Returns when the rules should decide anew. `heartbeat` is the last that they knew of.
pub async fn changed(term: &Term, incident: &Incident, heartbeat: Option<Heartbeat>) {
    let grounds = Grounds::of(&term.cache(), incident, term.now());
    loop {
        sleep(INTERVAL).await;
        let cache = term.cache();
        let is_back = cache.clocks.heartbeat(&incident.node) != heartbeat;
        let known = cache.incidents.get(&incident.uid);
        if (is_back && incident.is_about_silence())
            || known.is_some_and(|known| known.deleting || known.timed_out)
            || Grounds::of(&cache, incident, term.now()) != grounds
        {
            return;
        }
    }
}
