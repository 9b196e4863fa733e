//! Nodes, their Leases and their VolumeAttachments, read for only the fields that matter.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::{coordination, core, storage};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use kube::api::{Api, Patch, PatchParams};
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};

use super::{ApiError, Cluster, annotation};
use crate::controller::rules::{Attachment, Effect, Heartbeat, Node, SwitchOff, Taint};

pub const TAINT_KEY: &str = "node.kubernetes.io/out-of-service";
pub const TAINT_VALUE: &str = "nodeshutdown";
/// Keeps pods off the node even if another controller removes the out-of-service taint.
pub const OWN_TAINT_KEY: &str = "fencegate.io/fenced";
/// Written together with the taint, so that whose it is can never be in doubt.
const TAINTED_BY: &str = "fencegate.io/tainted-by";
const WITHDRAWN: &str = "fencegate.io/withdrawn";
const SWITCH_OFFS: &str = "fencegate.io/switch-offs";
const FENCEABLE: &str = "Fenceable";
const FALLBACK: &str = "FenceFallback";
/// As many as the gateway takes.
const MAX_ADDRESSES: usize = 64;
/// The cluster autoscaler removes the machine before the Node.
const SCALE_DOWN_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::v1::Node)]
pub struct NodeObject {
    #[serde(deserialize_with = "without_managed_fields")]
    metadata: ObjectMeta,
    #[serde(default)]
    spec: NodeSpec,
    #[serde(default)]
    status: NodeStatus,
}

/// Once parsed, a Node's `managedFields` take more memory than all the rest of it.
fn without_managed_fields<'de, D: Deserializer<'de>>(from: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Kept {
        name: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        deletion_timestamp: Option<Time>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let Kept { name, uid, resource_version, deletion_timestamp, labels, annotations } =
        Kept::deserialize(from)?;
    let rest = ObjectMeta::default();
    Ok(ObjectMeta { name, uid, resource_version, deletion_timestamp, labels, annotations, ..rest })
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
    unschedulable: bool,
    /// Whole, because they are written back.
    taints: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    addresses: Vec<Address>,
    conditions: Vec<Condition>,
    daemon_endpoints: Value,
    node_info: NodeInfo,
    volumes_attached: Vec<AttachedVolume>,
    volumes_in_use: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct AttachedVolume {
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    #[serde(rename = "type")]
    kind: String,
    address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    #[serde(rename = "bootID")]
    boot_id: String,
}

fn is_out_of_service(taint: &Value) -> bool {
    taint["key"] == TAINT_KEY
}

fn is_own(taint: &Value) -> bool {
    taint["key"] == OWN_TAINT_KEY
}

impl NodeObject {
    /// Whether this is an out-of-service taint that the controller has set. Another may have come
    /// beside it or in its place, and neither kubectl nor other controllers give theirs a time.
    fn has_set(&self, taint: &Value) -> bool {
        let is_dated = !taint["timeAdded"].is_null() || !self.spec.taints.iter().any(is_own);
        is_out_of_service(taint)
            && annotation(&self.metadata, TAINTED_BY).is_some()
            && taint["value"] == TAINT_VALUE
            && is_dated
    }
}

impl From<&NodeObject> for Node {
    fn from(node: &NodeObject) -> Self {
        let NodeObject { metadata, spec, status } = node;
        let condition = |kind| status.conditions.iter().find(|it| it.kind == kind);
        let switch_offs = annotation(metadata, SWITCH_OFFS);
        Self {
            name: metadata.name.clone().unwrap_or_default(),
            uid: metadata.uid.clone().unwrap_or_default(),
            labels: metadata.labels.clone().unwrap_or_default(),
            provider_id: spec.provider_id.clone(),
            system_uuid: status.node_info.system_uuid.clone(),
            boot_id: status.node_info.boot_id.clone(),
            addresses: (status.addresses.iter().filter(|it| it.kind == "InternalIP"))
                .filter_map(|it| it.address.parse().ok())
                .take(MAX_ADDRESSES)
                .collect(),
            kubelet_port: u16::deserialize(&status.daemon_endpoints["kubeletEndpoint"]["Port"])
                .unwrap_or_default(),
            ready: condition("Ready").is_some_and(|ready| ready.status == "True"),
            cordoned: spec.unschedulable,
            deleting: metadata.deletion_timestamp.is_some()
                || spec.taints.iter().any(|taint| taint["key"] == SCALE_DOWN_TAINT),
            has_attached_volumes: !status.volumes_attached.is_empty(),
            volume_plugins: (status.volumes_attached.iter().map(|it| &it.name))
                .chain(&status.volumes_in_use)
                .filter_map(|name| super::access::plugin_of(name))
                .collect(),
            taint: match spec.taints.iter().any(is_out_of_service) {
                false => Taint::Absent,
                true if spec.taints.iter().any(|taint| node.has_set(taint)) => Taint::Ours,
                true => Taint::Foreign,
            },
            is_marked: annotation(metadata, TAINTED_BY).is_some(),
            no_execute: (spec.taints.iter())
                .any(|taint| is_out_of_service(taint) && taint["effect"] == "NoExecute"),
            barred: spec
                .taints
                .iter()
                .find(|taint| is_own(taint))
                .map(|taint| Timestamp::deserialize(&taint["timeAdded"]).unwrap_or(Timestamp::MAX)),
            conditions: status
                .conditions
                .iter()
                .map(|it| (it.kind.clone(), it.status.clone()))
                .collect(),
            switch_offs: switch_offs
                .and_then(|it| serde_json::from_str(it).ok())
                .unwrap_or_default(),
            reboot: super::reboots::marks(metadata, spec.unschedulable),
            fenceable: condition(FENCEABLE).map(|it| (it.status.clone(), it.reason.clone())),
            fenceable_message: condition(FENCEABLE)
                .map(|it| it.message.clone())
                .unwrap_or_default(),
            fallback: condition(FALLBACK).map(|it| (it.reason.clone(), it.message.clone())),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = coordination::v1::Lease)]
pub struct LeaseObject {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: LeaseSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeaseSpec {
    /// As text, so that one kubelet's absurd time cannot make the whole list unreadable.
    renew_time: Option<String>,
    lease_duration_seconds: u32,
}

impl LeaseObject {
    pub fn heartbeat(&self) -> Option<Heartbeat> {
        let lease_duration = Duration::from_secs(self.spec.lease_duration_seconds.into());
        let renewed = self.spec.renew_time.as_ref()?.parse().ok()?;
        Some(Heartbeat { renewed, stored: renewal_stored_at(&self.metadata), lease_duration })
    }
}

/// When a Lease's `renewTime` last changed, as the API server noted it by its own clock.
pub fn renewal_stored_at(lease: &ObjectMeta) -> Option<Timestamp> {
    let writers = lease.managed_fields.iter().flatten().filter(|writer| {
        writer.fields_v1.as_ref().is_some_and(|it| it.0["f:spec"].get("f:renewTime").is_some())
    });
    writers.filter_map(|writer| Some(writer.time.as_ref()?.0)).max()
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = storage::v1::VolumeAttachment)]
pub struct AttachmentObject {
    metadata: ObjectMeta,
    spec: Value,
}

impl From<AttachmentObject> for Attachment {
    fn from(AttachmentObject { metadata, spec }: AttachmentObject) -> Self {
        let volume = spec["source"]["persistentVolumeName"].as_str().map(Into::into);
        Self {
            node: spec["nodeName"].as_str().unwrap_or_default().into(),
            volume: volume.or(metadata.name).unwrap_or_default(),
        }
    }
}

/// A Node condition that says whether a fence would work: Fenceable, or FenceFallback for the
/// case that the machine's devices are dead.
#[derive(Clone, Debug)]
pub struct Fenceable {
    pub status: &'static str,
    pub reason: String,
    pub message: String,
}

/// The calls about Nodes and their Leases.
pub struct Nodes<'a>(pub(super) &'a Cluster);

impl Nodes<'_> {
    fn api(&self) -> Api<NodeObject> {
        Api::all(self.0.client())
    }

    pub fn node_leases(&self) -> Api<LeaseObject> {
        Api::namespaced(self.0.client(), "kube-node-lease")
    }

    pub async fn node(&self, name: &str) -> Result<Option<NodeObject>, ApiError> {
        self.0.call(self.api().get_opt(name)).await
    }

    pub async fn heartbeat(&self, node: &str) -> Result<Option<Heartbeat>, ApiError> {
        let lease = self.0.call(self.node_leases().get_opt(node)).await?;
        Ok(lease.and_then(|lease| lease.heartbeat()))
    }

    /// Adds the taints in the name of `fence`. Someone else's out-of-service taint stays as it is.
    pub async fn taint(
        &self,
        node: &NodeObject,
        fence: &str,
        effect: Effect,
        now: Timestamp,
    ) -> Result<NodeObject, ApiError> {
        let (mut taints, mut annotations, now) = (node.spec.taints.clone(), json!({}), Time(now));
        if !taints.iter().any(|taint| is_out_of_service(taint) && !node.has_set(taint)) {
            let effect = format!("{effect:?}");
            taints.retain(|taint| !is_out_of_service(taint));
            taints.push(
                json!({"key": TAINT_KEY, "value": TAINT_VALUE, "effect": effect, "timeAdded": now}),
            );
            annotations[TAINTED_BY] = fence.into();
        }
        if !taints.iter().any(is_own) {
            // A pod that tolerates the first would be drawn to the emptiest node again and again.
            let own = |effect| json!({"key": OWN_TAINT_KEY, "effect": effect, "timeAdded": now});
            taints.extend(["NoSchedule", "PreferNoSchedule"].map(own));
        }
        self.patch_node(node, annotations, json!({"taints": taints})).await
    }

    pub async fn untaint(
        &self,
        node: &NodeObject,
        stays_barred: bool,
    ) -> Result<NodeObject, ApiError> {
        let mut taints = node.spec.taints.clone();
        taints.retain(|taint| !node.has_set(taint) && (stays_barred || !is_own(taint)));
        self.patch_node(node, json!({TAINTED_BY: null}), json!({"taints": taints})).await
    }

    /// Gives the Node a new version, so that no write that names the old one can still land.
    /// Only a change does that, so an annotation comes and goes.
    pub async fn bump_version(&self, node: &NodeObject) -> Result<NodeObject, ApiError> {
        let marked = self.patch_node(node, json!({WITHDRAWN: "true"}), json!({})).await?;
        self.patch_node(&marked, json!({WITHDRAWN: null}), json!({})).await
    }

    pub async fn record_switch_offs(
        &self,
        node: &NodeObject,
        entries: &[SwitchOff],
    ) -> Result<NodeObject, ApiError> {
        self.patch_node(node, json!({SWITCH_OFFS: json!(entries).to_string()}), json!({})).await
    }

    async fn patch_node(
        &self,
        node: &NodeObject,
        annotations: Value,
        spec: Value,
    ) -> Result<NodeObject, ApiError> {
        let ObjectMeta { name, uid, resource_version, .. } = &node.metadata;
        let patch = Patch::Merge(json!({
            "metadata": {"uid": uid, "resourceVersion": resource_version, "annotations": annotations},
            "spec": spec,
        }));
        let name = name.as_deref().unwrap_or_default();
        self.0.call(self.api().patch(name, &PatchParams::default(), &patch)).await
    }

    /// Writes those of the two conditions that are given, and leaves the kubelet's alone.
    pub async fn set_fenceable(
        &self,
        node: &Node,
        fenceable: Option<&Fenceable>,
        fallback: Option<&Fenceable>,
    ) -> Result<(), ApiError> {
        let now = Time(Timestamp::now());
        let conditions = [(FENCEABLE, fenceable), (FALLBACK, fallback)].map(|(kind, verdict)| {
            verdict.map(|verdict| {
                let mut condition = json!({
                    "type": kind,
                    "status": verdict.status,
                    "reason": verdict.reason,
                    "message": verdict.message,
                    "lastHeartbeatTime": now,
                });
                let said = Some((verdict.status.into(), verdict.reason.clone()));
                if kind != FENCEABLE || node.fenceable != said {
                    condition["lastTransitionTime"] = json!(now);
                }
                condition
            })
        });
        let patch = Patch::Strategic(json!({
            "metadata": {"uid": node.uid},
            "status": {"conditions": Vec::from_iter(conditions.into_iter().flatten())},
        }));
        let params = PatchParams::default();
        self.0.call(self.api().patch_status(&node.name, &params, &patch)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_out_of_service_taint_beside_the_controllers_is_someone_elses() {
        let taint = |value, time| json!({"key": TAINT_KEY, "value": value, "timeAdded": time});
        let time = Some("2030-01-01T00:00:00Z");
        let taints = [
            taint(TAINT_VALUE, time),
            taint(TAINT_VALUE, None),
            taint("admin", time),
            json!({"key": OWN_TAINT_KEY}),
        ];
        let node =
            json!({"metadata": {"annotations": {TAINTED_BY: "1"}}, "spec": {"taints": taints}});
        let node: NodeObject = serde_json::from_value(node).unwrap();
        assert_eq!(taints.map(|it| node.has_set(&it)), [true, false, false, false]);
    }
}
