//! `NodeFence`: one incident on one node, with all of its durable progress.

use jiff::Timestamp;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::timeline::{AttachedVolume, Moment, Replacement};
use super::{AfterRelease, EventLog, Isolation, Reason, Reboot, is_default};

/// What is asked for. All of it is optional.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fencegate.io",
    version = "v1alpha1",
    kind = "NodeFence",
    namespaced,
    status = "Status",
    category = "fencegate",
    doc = "Switches off the node that it is named after, and frees its pods and volumes.",
    printcolumn(name = "Node", type_ = "string", json_path = ".status.node"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(
        name = "Fenced",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Fenced\")].status"
    ),
    printcolumn(
        name = "Evicted",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Evicted\")].status"
    ),
    printcolumn(
        name = "Recovered",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Recovered\")].status"
    ),
    printcolumn(
        name = "Isolated",
        type_ = "string",
        json_path = ".status.conditions[?(@.type==\"Isolated\")].status"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeFenceSpec {
    /// Why, for the gateway's history.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 200))]
    pub reason: String,
    /// Auto, PowerOn or StayOff, in place of the policy's afterRelease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "AfterRelease")]
    pub after_release: Option<AfterRelease>,
    /// Say what would happen or what would block it, and touch nothing. An earlier release takes
    /// it for a real fence, unless the generateName is NODE.dry-run-.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
    /// Set by `fencegate drill`. The node must be healthy, cordoned and drained, every guard
    /// applies, and the fence is undone where another would wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drill: bool,
}

impl NodeFenceSpec {
    /// What may follow the node in the name of a dry run or a drill. A controller or a CRD that
    /// lacks the field then finds no such Node, where it would otherwise fence it in earnest.
    pub fn name_suffix(&self) -> &'static str {
        match (self.dry_run, self.drill) {
            (true, _) => ".dry-run",
            (false, true) => ".drill",
            (false, false) => "",
        }
    }
}

/// The NodeFences that NodeHealthCheck makes.
#[derive(Clone, Debug, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fencegate.io",
    version = "v1alpha1",
    kind = "NodeFenceTemplate",
    namespaced,
    category = "fencegate",
    doc = "A remediation template for medik8s NodeHealthCheck.",
    printcolumn(
        name = "After release",
        type_ = "string",
        json_path = ".spec.template.spec.afterRelease"
    ),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
pub struct NodeFenceTemplateSpec {
    #[serde(default)]
    template: Template,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Template {
    #[serde(default)]
    spec: TemplateSpec,
}

/// What is asked for. All of it is optional.
// A dry run or a drill is safe only under a name of its own, which a template cannot give.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct TemplateSpec {
    /// Why, for the gateway's history.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 200))]
    reason: String,
    /// Auto, PowerOn or StayOff, in place of the policy's afterRelease.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "AfterRelease")]
    after_release: Option<AfterRelease>,
}

/// What has happened so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub phase: Phase,
    /// When the phase began.
    pub phase_time: Timestamp,
    /// Where the incident stands, in one word.
    #[schemars(with = "String")]
    pub reason: Reason,
    /// Where the incident stands, and what to do if it is blocked.
    pub message: String,
    /// The node's name. Later edits of the NodeFence do not change it.
    pub node: String,
    /// The Node's UID. A new Node of the same name is left alone.
    #[serde(default, rename = "nodeUID", skip_serializing_if = "String::is_empty")]
    pub node_uid: String,
    /// The identity that the machine must show to the gateway.
    #[serde(default, rename = "systemUUID", skip_serializing_if = "String::is_empty")]
    pub system_uuid: String,
    /// The Node's providerID, which a cloud's target must match.
    #[serde(default, rename = "providerID", skip_serializing_if = "String::is_empty")]
    pub provider_id: String,
    /// The node's boot id when it was fenced.
    #[serde(default, rename = "bootID", skip_serializing_if = "String::is_empty")]
    pub boot_id: String,
    /// The gateway's name for the machine. The hold's id is this NodeFence's UID.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub target: String,
    /// How often a health check's node has come back and died again. From 1 on, the hold's id
    /// ends in a dash and this number.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("format" = "int32"))]
    pub round: u16,
    /// The condition that opened the incident, as Type=Status. Empty if the node fell silent.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unhealthy_condition: String,
    /// The FencingPolicy that selected the node when the incident began.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub policy: String,
    /// The node's last heartbeat, by its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_heartbeat_time: Option<Timestamp>,
    /// A heartbeat that arrived after the confirmation, by the node's own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_heartbeat_time: Option<Timestamp>,
    /// When the guards allowed switching off a machine that was not known to be off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch_off_time: Option<Timestamp>,
    /// The gateway's proof that the machine is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub evidence: Option<Evidence>,
    /// The gateway has proven the machine cut off. Without `evidence`, it may still be running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot: Option<Reboot>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_log: Option<EventLog>,
    /// The evicted pods whose owners should replace them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evicted_pods: Vec<EvictedPod>,
    /// The evicted pods that have no owner, and so are gone for good, as namespace/name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deleted_pods: Vec<String>,
    /// The volumes that were attached to the node when it was freed, at most 200.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<AttachedVolume>,
    /// Each reason that the incident has had. Of more than 40, the first and last 20 are kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub timeline: Vec<Moment>,
    /// The machine came on while it was held.
    #[serde(default, skip_serializing_if = "is_default")]
    pub breached: bool,
    /// Since when the node has been back and Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub return_time: Option<Timestamp>,
    /// The boot id that it came back with. Another starts that time anew.
    #[serde(default, rename = "returnBootID", skip_serializing_if = "String::is_empty")]
    pub return_boot_id: String,
    /// Whether the machine is powered on after the release: Pending, Done or Skipped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "PowerOn")]
    pub power_on: Option<PowerOn>,
    /// Blocked, Fenced, Isolated, Evicted and Recovered; for NodeHealthCheck, Processing and
    /// Succeeded. Fenced is true only of a machine that was proven off.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

/// The step that the incident has reached. Done and Cancelled are final.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    #[default]
    Suspect,
    Fencing,
    Evicting,
    Draining,
    Halted,
    Releasing,
    Returning,
    Done,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PowerOn {
    Pending,
    Done,
    Skipped,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// Which device said what, or who attested and why.
    pub basis: String,
    /// The device showed that it is the expected machine.
    pub identity_verified: bool,
    /// The machine was running when the fence began.
    pub found_on: bool,
    /// Off since when, by the gateway's clock.
    pub off_since_time: Timestamp,
    /// When it was confirmed, by the gateway's clock.
    pub confirm_time: Timestamp,
    /// How the wait for a crash dump went.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub crash_dump: String,
    /// The device has an event log, which the gateway reads after the fence.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_event_log: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EvictedPod {
    pub namespace: String,
    pub name: String,
    /// Its controller, as Kind/name.
    pub owner: String,
    /// The owner's pods that were created from this time on count as replacements.
    pub replace_time: Timestamp,
    /// Its first four PersistentVolumeClaims. Only the first 200 pods have this and the next.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<String>,
    /// The pod that runs in its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replacement: Option<Replacement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// True or False.
    pub status: String,
    #[schemars(with = "String")]
    pub reason: Reason,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Timestamp,
}

/// The conditions that the controller writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Blocked,
    Fenced,
    Isolated,
    Evicted,
    Recovered,
    Processing,
    Succeeded,
}

impl Phase {
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Done | Self::Cancelled)
    }

    /// Whether the rules look at the node's pods and volumes.
    pub fn needs_workload(self) -> bool {
        matches!(self, Self::Suspect | Self::Fencing | Self::Evicting | Self::Draining)
    }

    /// Whether the gateway may have a hold for the incident.
    pub fn may_hold(self) -> bool {
        matches!(
            self,
            Self::Fencing | Self::Evicting | Self::Draining | Self::Halted | Self::Releasing
        )
    }
}

impl Evidence {
    /// How the `basis` of an attestation begins. Never reword it: NodeFences have it stored, also
    /// those of earlier releases, and it alone tells a person's word from a device's readings.
    pub const ATTESTED: &str = "attested by";

    pub fn is_attested(&self) -> bool {
        self.basis.starts_with(Self::ATTESTED)
    }
}

impl Status {
    /// Whether the gateway has proven the machine off or cut off.
    pub fn is_confirmed(&self) -> bool {
        self.evidence.is_some() || self.isolation.is_some()
    }

    /// Whether the machine was cut off, and never proven off.
    pub fn is_only_isolated(&self) -> bool {
        self.isolation.is_some() && self.evidence.is_none()
    }

    pub fn condition(&self, kind: Kind) -> Option<&Condition> {
        let name = format!("{kind:?}");
        self.conditions.iter().find(|condition| condition.kind == name)
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.condition(kind).is_some_and(|condition| condition.status == "True")
    }

    pub fn reason_of(&self, kind: Kind) -> Option<&Reason> {
        self.condition(kind).map(|condition| &condition.reason)
    }

    pub fn has(&self, kind: Kind, reason: &Reason) -> bool {
        self.reason_of(kind) == Some(reason)
    }
}
