//! What the rules are told.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use fencegate_proto::v1::ErrorReason;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Boot, Marks, Pod, Quorum, Reach, RebootFacts, Rival, Volume, Workload};
use crate::controller::crd::{
    Coverage, EventLog, Evidence, NodeFenceSpec, Policy, Reason, Status, UnhealthyCondition,
};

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

/// A NodeFence.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Incident {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub version: String,
    pub node: String,
    pub origin: Origin,
    /// By the API server's clock.
    pub created: Timestamp,
    pub deleting: bool,
    pub has_finalizer: bool,
    /// NodeHealthCheck has given up on it.
    pub timed_out: bool,
    /// Its maker expects the taint to stay until it deletes it.
    pub keeps_taint: bool,
    /// It is the copy of a finished one.
    pub is_archived: bool,
    pub spec: NodeFenceSpec,
    pub status: Option<Status>,
}

impl Incident {
    pub fn is_open(&self) -> bool {
        let is_live = !self.is_archived && !self.spec.dry_run;
        self.status.as_ref().map_or(is_live, |status| !status.phase.is_finished())
    }

    /// Whether it is a dry run that has yet to be answered. It is never open.
    pub fn awaits_verdict(&self) -> bool {
        self.spec.dry_run && self.status.is_none()
    }

    /// Whether the guards apply that a person's own fence may pass over.
    pub fn is_guarded(&self) -> bool {
        self.origin != Origin::Person || self.spec.drill
    }

    /// Whether it was opened for the node's silence, which a heartbeat ends.
    pub fn is_about_silence(&self) -> bool {
        self.origin == Origin::Detected
            && self.status.as_ref().is_none_or(|status| status.unhealthy_condition.is_empty())
    }

    /// The gateway takes an id only once, so each round has its own.
    pub fn hold_id(&self) -> String {
        match self.status.as_ref().map_or(0, |status| status.round) {
            0 => self.uid.clone(),
            round => format!("{}-{round}", self.uid),
        }
    }

    /// Whether the gateway has confirmed the machine off, or cut off, for it.
    pub fn is_confirmed(&self) -> bool {
        self.status.as_ref().is_some_and(Status::is_confirmed)
    }

    /// The command that withdraws it.
    pub fn delete_command(&self) -> String {
        format!("`kubectl -n {} delete nodefence {}`", self.namespace, self.name)
    }
}

/// Who made a NodeFence. The earlier goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Origin {
    Person,
    /// NodeHealthCheck, or any other program that owns its NodeFences.
    HealthCheck,
    #[default]
    Detected,
}

/// The little that matters of a Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub labels: BTreeMap<String, String>,
    pub provider_id: String,
    pub system_uuid: String,
    pub boot_id: String,
    /// Its InternalIPs.
    pub addresses: Vec<IpAddr>,
    /// Zero if it names none.
    pub kubelet_port: u16,
    pub ready: bool,
    pub cordoned: bool,
    pub deleting: bool,
    pub has_attached_volumes: bool,
    /// Kubernetes' own plugins with a volume attached or in use. They make no VolumeAttachment.
    pub volume_plugins: BTreeSet<String>,
    pub taint: Taint,
    /// It has the annotation that says whose that taint is, even if the taint has gone.
    pub is_marked: bool,
    /// That taint has the effect `NoExecute`.
    pub no_execute: bool,
    /// Since when it has had the controller's own taint, which no other controller removes.
    pub barred: Option<Timestamp>,
    /// The type and status of each.
    pub conditions: Vec<(String, String)>,
    pub switch_offs: Vec<SwitchOff>,
    pub reboot: Marks,
    /// The status and reason of its Fenceable condition.
    pub fenceable: Option<(String, String)>,
    pub fenceable_message: String,
    /// The reason and message of its FenceFallback condition.
    pub fallback: Option<(String, String)>,
}

impl Node {
    /// The reason of its FenceFallback condition if its outlets can be cut.
    pub const FEEDS: &str = "Feeds";

    pub fn has_feeds(&self) -> bool {
        self.fallback.as_ref().is_some_and(|(reason, _)| reason == Self::FEEDS)
    }

    pub fn has_our_taint(&self) -> bool {
        self.taint == Taint::Ours || self.barred.is_some()
    }

    /// Those of the policy's unhealthy conditions that it has now.
    pub fn ailments<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = &'a UnhealthyCondition> {
        policy.unhealthy_conditions.iter().filter(|it| {
            self.conditions.iter().any(|(kind, status)| *kind == it.kind && *status == it.status)
        })
    }

    /// The names under which the gateway may know the machine, in order.
    pub fn targets(&self) -> Vec<String> {
        [&self.name, &self.provider_id].into_iter().filter(|id| !id.is_empty()).cloned().collect()
    }
}

/// The out-of-service taint.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Taint {
    #[default]
    Absent,
    Ours,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    NoSchedule,
    NoExecute,
}

/// An entry of the list, kept on the Node because NodeFences come and go, that limits fences per hour.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SwitchOff {
    pub fence: String,
    pub time: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heartbeat {
    /// By the kubelet's clock.
    pub renewed: Timestamp,
    /// When the API server stored it, by the API server's clock, rounded down to a second.
    pub stored: Option<Timestamp>,
    /// A kubelet renews its Lease four times in this span.
    pub lease_duration: Duration,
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

/// One look at the power. It proves nothing.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub off: bool,
    /// The device has shown the identity that the Node has.
    pub is_verified: bool,
    /// The state in words.
    pub state: String,
    /// This incident's hold stands.
    pub held: bool,
    pub boot: Option<Boot>,
}

impl Reading {
    pub const ON: &str = "on";
    pub const UNKNOWN: &str = "in an unknown state";
}

/// The gateway's answer about an isolation under this incident's hold.
#[derive(Clone, Debug, PartialEq)]
pub enum Isolated {
    /// The machine is cut off from this.
    Proven(Coverage),
    /// The target's barriers could cover only this, so none was placed.
    Lacks(Coverage),
    /// The gateway is of a release without barriers.
    Unsupported,
    Failed(Refusal),
}

/// What the gateway has on record of a hold. It proves nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hold {
    pub is_off: bool,
    pub barrier_breaches: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Released {
    pub off_may_have_been_sent: bool,
    pub found_on: bool,
    pub breached: bool,
}

/// What a power-on found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Started,
    AlreadyOn,
}

/// Why the gateway did not do as asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub cause: Cause,
    /// The cause and the remedy, as sentences.
    pub message: String,
    /// The gateway said that the call sent nothing and that the incident has no hold.
    pub left_nothing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The gateway itself did not answer.
    NoGateway,
    /// The gateway was still at it when the controller stopped waiting.
    Slow,
    /// The hold is released, but a barrier is still in place.
    Lifting,
    Gateway(ErrorReason),
}

impl Cause {
    pub fn reason(self) -> Reason {
        match self {
            Self::NoGateway => Reason::GatewayUnreachable,
            Self::Slow => Reason::NoAnswerYet,
            Self::Lifting => Reason::Lifting,
            Self::Gateway(ErrorReason::Unreachable) => Reason::DeviceUnreachable,
            Self::Gateway(reason) => Reason::named(&format!("{reason:?}")),
        }
    }
}

impl Refusal {
    pub fn reason(&self) -> Reason {
        self.cause.reason()
    }

    pub fn is_maintenance(&self) -> bool {
        self.cause == Cause::Gateway(ErrorReason::InMaintenance)
    }

    pub fn is_hold_gone(&self) -> bool {
        matches!(self.cause, Cause::Gateway(ErrorReason::HoldReleased | ErrorReason::HoldNotFound))
    }

    pub fn is_still_isolated(&self) -> bool {
        self.cause == Cause::Gateway(ErrorReason::StillIsolated)
    }

    pub fn is_silence(&self) -> bool {
        self.cause == Cause::Gateway(ErrorReason::Unreachable)
    }

    pub fn may_be_slow(&self) -> bool {
        matches!(self.cause, Cause::Slow | Cause::Gateway(ErrorReason::DeviceBusy))
    }

    /// Whether a fence failed for its devices, and not for a rule of the gateway.
    pub fn leaves_power_unknown(&self) -> bool {
        self.is_device_fault() || self.cause == Cause::Gateway(ErrorReason::NotOff)
    }

    /// Whether a device failed, so that another way to the power, or a person's word, could help.
    pub fn is_device_fault(&self) -> bool {
        use ErrorReason::*;
        matches!(
            self.cause,
            Cause::Slow
                | Cause::Gateway(
                    Unreachable
                        | DeviceAuthFailed
                        | DeviceUntrusted
                        | DeviceRefused
                        | DeviceBusy
                        | DeviceError
                        | MachineNotFound
                )
        )
    }
}
