//! What the rules are told.

mod answers;
mod incident;
mod node;

use std::time::Duration;

use jiff::Timestamp;

pub use self::answers::{Cause, Hold, Isolated, Reading, Refusal, Released, Start};
pub use self::incident::{Incident, Origin};
pub use self::node::{Effect, Heartbeat, Node, SwitchOff, Taint};
use super::{Pod, Quorum, Reach, RebootFacts, Rival, Volume, Workload};
use crate::controller::crd::{Coverage, EventLog, Evidence, Policy, Status};

/// All that one pass knows about one incident.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The controller's wall clock. It dates reports and paces retries; no proof rests on it.
    pub now: Timestamp,
    pub incident: Incident,
    /// The Node of that name, read before any `proof` was asked for.
    pub node: Option<Node>,
    /// What is on it, likewise.
    pub workload: Workload,
    /// The node's Lease, read after any `proof` arrived.
    pub heartbeat: Option<Heartbeat>,
    /// How long the Lease has stood still while this leader could see the API server.
    pub silence: Duration,
    pub reach: Reach,
    /// How long this leader has had all Leases in view.
    pub watched: Duration,
    /// How long ago the last storm ended that could explain its silence.
    pub since_storm: Duration,
    /// An unhealthy condition that the node has had for too long, while it heartbeats.
    pub ailment: Option<String>,
    /// The policy that selects the node. Without one, `policy` holds the defaults.
    pub policy_name: Option<String>,
    pub policy: Policy,
    /// The controller runs on this node.
    pub own_node: bool,
    pub rival: Option<Rival>,
    /// So many later incidents of the node have finished that this one need not be kept.
    pub is_outnumbered: bool,
    pub summary: ClusterSummary,
    /// What its barriers covered at the last check, if this leader has made one.
    pub barriers: Coverage,
    pub reboot: RebootFacts,

    // The answers to this pass's steps.
    pub reading: Option<Result<Reading, Refusal>>,
    /// How long `reading` took, with the unanswered questions just before it.
    pub reading_time: Duration,
    /// The target that the gateway knew when it was asked for `reading`.
    pub target: Option<String>,
    pub summary_is_fresh: bool,
    /// A confirmation that the machine is off under this incident's hold.
    pub proof: Option<Result<Evidence, Refusal>>,
    /// Every volume of `workload`.
    pub volumes: Option<Vec<Volume>>,
    pub isolation: Option<Isolated>,
    /// This incident's hold, if it stands.
    pub hold: Option<Result<Option<Hold>, Refusal>>,
    pub taint_recalled: bool,
    pub released: Option<Result<Released, Refusal>>,
    pub powered_on: Option<Result<Start, Refusal>>,
    /// The pods that the owners of the evicted pods have now.
    pub candidates: Option<Vec<Pod>>,
    /// The device's event log, if the gateway has read it yet.
    pub event_log: Option<Option<EventLog>>,
    /// Kubernetes refused a write to the Node or to a pod, and not for a conflict.
    pub denied: Option<String>,
}

impl Facts {
    pub fn since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    /// Whether the Node is now another object than the one that the incident began with.
    pub fn node_replaced(&self) -> bool {
        let (node, status) = (self.node.as_ref(), self.incident.status.as_ref());
        node.zip(status).is_some_and(|(node, status)| node.uid != status.node_uid)
    }

    /// Whether the Node, replaced or not, stands for the machine that the incident began with.
    pub fn is_same_machine(&self) -> bool {
        let (node, status) = (self.node.as_ref(), self.incident.status.as_ref());
        let has_its_uuid = |(node, status): (&Node, &Status)| {
            !node.system_uuid.is_empty() && node.system_uuid == status.system_uuid
        };
        !self.node_replaced() || node.zip(status).is_some_and(has_its_uuid)
    }

    /// Whatever a policy says, a kubelet that is not yet due to renew is not silent.
    pub fn renewal_overdue_after(&self) -> Duration {
        self.heartbeat.map_or(Duration::ZERO, |heartbeat| heartbeat.lease_duration * 3 / 10)
    }

    /// Whether this leader has seen the Lease change, and not long ago.
    pub fn is_heartbeating(&self) -> bool {
        self.silence < self.watched && !self.is_overdue()
    }

    pub fn is_overdue(&self) -> bool {
        self.silence >= self.policy.suspect_after.0.max(self.renewal_overdue_after())
    }

    /// The node's heartbeat, if it is another than `known`. A missing Lease is no heartbeat.
    pub fn heartbeat_other_than(&self, known: Option<Timestamp>) -> Option<Timestamp> {
        self.heartbeat.map(|heartbeat| heartbeat.renewed).filter(|time| Some(*time) != known)
    }
}

/// The rest of the cluster, for the guards.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSummary {
    pub nodes: usize,
    pub silent: usize,
    pub storm: Option<Storm>,
    /// The other nodes that were, or may have been, switched off while running, and are not yet
    /// handed back.
    pub switching_off: Vec<String>,
    pub quorums: Vec<Quorum>,
    /// The command that deletes a drill which may have switched off another node's machine.
    pub doubting_drill: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Storm {
    pub age: Duration,
}
