//! A pod as the controller sees it, with what decides whether a replacement would run.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::scheduling::Needs;
use crate::controller::cluster::{PodObject, part_of_fencegate};
use crate::controller::rules::{Pod, PodPhase};
use crate::inventory::Labels;

pub struct PlacedPod {
    pub pod: Pod,
    pub node: String,
    /// `NAMESPACE/KIND/NAME` of its owner, or of itself if it has none.
    pub workload: String,
    pub labels: Labels,
    pub needs: Arc<Needs>,
    /// The claims that a replacement would use too. An ephemeral volume is made anew.
    pub lasting_claims: Vec<String>,
    /// A hostPath that it may write to.
    pub host_path: Option<String>,
    /// Its template names its node.
    pub is_pinned: bool,
    /// A pod in CrashLoopBackOff has the phase Running all the same.
    pub is_unready: bool,
}

impl PlacedPod {
    pub fn new(object: &Value, needs: Arc<Needs>, is_pinned: bool) -> serde_json::Result<Self> {
        let (pod, spec) = (Pod::from(PodObject::deserialize(object)?), &object["spec"]);
        let labels =
            Option::<Labels>::deserialize(&object["metadata"]["labels"])?.unwrap_or_default();
        let mounts = || items(&spec["containers"]).flat_map(|it| items(&it["volumeMounts"]));
        let is_written = |volume: &&Value| {
            mounts().any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true)
        };
        let volumes = || items(&spec["volumes"]);
        let text = |value: &Value| value.as_str().map(String::from);
        Ok(Self {
            node: text(&spec["nodeName"]).unwrap_or_default(),
            workload: format!("{}/{}", pod.namespace, owner(&pod, &labels)),
            lasting_claims: volumes()
                .filter_map(|it| text(&it["persistentVolumeClaim"]["claimName"]))
                .collect(),
            host_path: volumes().filter(is_written).find_map(|it| text(&it["hostPath"]["path"])),
            pod,
            labels,
            needs,
            is_pinned,
            is_unready: items(&object["status"]["conditions"])
                .any(|it| it["type"] == "Ready" && it["status"] == "False"),
        })
    }

    /// False for what belongs to its node, or is ending anyway.
    pub fn is_workload(&self) -> bool {
        let pod = &self.pod;
        let is_ending = pod.phase == PodPhase::Finished || pod.deletion_requested.is_some();
        !pod.is_daemon() && !pod.is_static && !is_ending
    }

    /// "controller" or "gateway", for a pod of the chart.
    pub fn part_of_fencegate(&self) -> Option<&str> {
        part_of_fencegate(&self.labels)
    }
}

/// A Deployment's ReplicaSet gets a new name with each rollout.
fn owner(pod: &Pod, labels: &Labels) -> String {
    let Some(owner) = &pod.owner else { return format!("Pod/{}", pod.name) };
    let deployment = || {
        let name = owner.strip_prefix("ReplicaSet/")?;
        name.strip_suffix(labels.get("pod-template-hash")?.as_str())?.strip_suffix('-')
    };
    deployment().map_or_else(|| owner.clone(), |name| format!("Deployment/{name}"))
}

/// Whether the controller that made the pod from a template also set its node. Once a pod runs,
/// only its `managedFields` tell: the scheduler's binding leaves no entry there.
pub fn is_pinned(pod: &Value) -> bool {
    items(&pod["metadata"]["managedFields"]).map(|writer| &writer["fieldsV1"]).any(|fields| {
        fields["f:metadata"].get("f:generateName").is_some()
            && fields["f:spec"].get("f:nodeName").is_some()
    })
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
