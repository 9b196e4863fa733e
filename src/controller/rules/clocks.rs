//! Silence and storms, on a monotonic clock that the caller passes in.

use std::collections::HashMap;
use std::time::Duration;

use super::{Heartbeat, Storm};

/// So many nodes silent together suggest the network or the control plane, not the machines.
const STORM_SIZE: usize = 3;
/// A few kubelets that are late together make a shorter storm than this, and do so again and again.
const LONG_STORM: Duration = Duration::from_secs(20);

#[derive(Debug, Default)]
pub struct Clocks {
    leases: HashMap<String, Lease>,
    contact_since: Duration,
    storm_since: Option<Duration>,
    storm_ended: Option<Duration>,
}

#[derive(Debug, Default)]
struct Lease {
    heartbeat: Heartbeat,
    /// When it was seen to change.
    changed: Duration,
    /// The latest times between two renewals, the newest last.
    gaps: [Duration; 4],
    /// The end of the last storm that could explain this node's silence.
    excused: Option<Duration>,
}

impl Clocks {
    /// Records a look at a node's Lease, and says whether it has changed.
    pub fn observe(&mut self, node: &str, heartbeat: Option<Heartbeat>, now: Duration) -> bool {
        if self.heartbeat(node) == heartbeat {
            return false;
        }
        let gap = self.silence(node, now);
        match (self.leases.get_mut(node), heartbeat) {
            (Some(lease), Some(heartbeat)) => {
                lease.gaps.rotate_left(1);
                // A Lease that ran out was an outage, and says nothing of the kubelet's pace.
                lease.gaps[3] = if gap <= heartbeat.lease_duration { gap } else { Duration::ZERO };
                (lease.heartbeat, lease.changed) = (heartbeat, now);
            }
            (None, Some(heartbeat)) => {
                let (changed, excused) = (now, self.storm_ended);
                self.leases
                    .insert(node.into(), Lease { heartbeat, changed, excused, ..<_>::default() });
            }
            (_, None) => drop(self.leases.remove(node)),
        }
        true
    }

    pub fn forget_pace(&mut self, node: &str) {
        if let Some(lease) = self.leases.get_mut(node) {
            lease.gaps = Default::default();
        }
    }

    pub fn heartbeat(&self, node: &str) -> Option<Heartbeat> {
        self.leases.get(node).map(|lease| lease.heartbeat)
    }

    /// The API server may have been away until `now`, so kubelets could not renew either.
    pub fn restart(&mut self, now: Duration) {
        self.contact_since = self.contact_since.max(now);
    }

    pub fn silence(&self, node: &str, now: Duration) -> Duration {
        let changed = self.leases.get(node).map_or(Duration::ZERO, |lease| lease.changed);
        now.saturating_sub(changed.max(self.contact_since))
    }

    /// The silence that would be no surprise, for a kubelet that is starved or has a poor link.
    /// Zero for one that has lately kept within `limit`.
    pub fn usual_silence(&self, node: &str, limit: Duration) -> Duration {
        without!(SlowKubelets => return Duration::ZERO);
        let longest = self.leases.get(node).and_then(|lease| lease.gaps.into_iter().max());
        longest.filter(|gap| *gap >= limit).unwrap_or_default() * 3 / 2
    }

    /// How long all nodes have been watched without a break.
    pub fn watched(&self, now: Duration) -> Duration {
        now.saturating_sub(self.contact_since)
    }

    /// How long ago the last storm ended that this node may still be getting over.
    pub fn since_storm(&self, node: &str, now: Duration) -> Duration {
        let ended = self.leases.get(node).map_or(self.storm_ended, |lease| lease.excused);
        ended.map_or(Duration::MAX, |ended| now.saturating_sub(ended))
    }

    /// Takes the number of silent nodes whose silence nothing explains.
    pub fn count_unexplained(&mut self, nodes: usize, now: Duration) {
        if nodes >= STORM_SIZE {
            self.storm_since.get_or_insert(now);
        } else if let Some(began) = self.storm_since.take() {
            self.storm_ended = Some(now);
            // One silence is excused by only one short storm, or they would excuse it for ever.
            let is_long = is_long(now.saturating_sub(began));
            let leases = self.leases.values_mut();
            for lease in leases.filter(|it| is_long || it.excused <= Some(it.changed)) {
                lease.excused = Some(now);
            }
        }
    }

    pub fn storm(&self, now: Duration) -> Option<Storm> {
        self.storm_since.map(|since| Storm { age: now.saturating_sub(since) })
    }
}

fn is_long(storm: Duration) -> bool {
    without!(SlowKubelets => return true);
    storm >= LONG_STORM
}
