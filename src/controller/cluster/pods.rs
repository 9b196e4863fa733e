//! Pods. They are listed by field selector when needed, and never cached.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Resource;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use serde::Deserialize;
use serde_json::{Value, json};

use super::access::access;
use super::nodes::{Condition, OWN_TAINT_KEY, TAINT_KEY, TAINT_VALUE};
use super::volumes::ClaimObject;
use super::{ApiError, Cluster, annotation, clip};
use crate::controller::crd::EvictedPod;
use crate::controller::rules::{Access, Attachment, Pod, PodPhase, Toleration, Volume, Workload};

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::v1::Pod)]
pub struct PodObject {
    metadata: ObjectMeta,
    spec: PodSpec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    tolerations: Vec<TolerationSpec>,
    volumes: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TolerationSpec {
    key: String,
    operator: String,
    value: String,
    effect: String,
    toleration_seconds: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    conditions: Vec<Condition>,
}

impl TolerationSpec {
    pub fn matches(&self, key: &str, value: &str, effect: &str) -> bool {
        (self.effect.is_empty() || self.effect == effect)
            && (self.key.is_empty() || self.key == key)
            && (self.operator == "Exists" || self.value == value)
    }
}

impl PodObject {
    pub fn is_finished(&self) -> bool {
        self.status.phase() == PodPhase::Finished
    }

    pub fn has_empty_dir(&self) -> bool {
        self.spec.volumes.iter().any(|volume| !volume["emptyDir"].is_null())
    }
}

impl PodStatus {
    fn phase(&self) -> PodPhase {
        match self.phase.as_str() {
            "Succeeded" | "Failed" => PodPhase::Finished,
            "Running" => PodPhase::Running,
            _ => PodPhase::Pending,
        }
    }
}

impl PodSpec {
    /// As in Kubernetes, the first that matches decides.
    fn toleration(&self, key: &str, value: &str, effect: &str) -> Toleration {
        let matching = self.tolerations.iter().find(|it| it.matches(key, value, effect));
        match matching.map(|it| it.toleration_seconds) {
            None => Toleration::None,
            Some(Some(_)) => Toleration::Timed,
            Some(None) => Toleration::ForEver,
        }
    }
}

/// Whether it only mirrors a pod that its kubelet runs from a file.
pub fn is_static(pod: &ObjectMeta) -> bool {
    annotation(pod, "kubernetes.io/config.mirror").is_some()
}

/// "controller" or "gateway", for the labels of one of the chart's pods.
pub fn part_of_fencegate(labels: &BTreeMap<String, String>) -> Option<&str> {
    labels.get("app.kubernetes.io/name").filter(|name| *name == "fencegate")?;
    labels.get("app.kubernetes.io/component").map(String::as_str)
}

impl From<PodObject> for Pod {
    fn from(PodObject { metadata, spec, status }: PodObject) -> Self {
        let name = metadata.name.clone().unwrap_or_default();
        let owner =
            metadata.owner_references.iter().flatten().find(|it| it.controller == Some(true));
        let claim = |volume: &Value| match volume.get("ephemeral") {
            Some(_) => Some(format!("{name}-{}", volume["name"].as_str()?)),
            None => volume["persistentVolumeClaim"]["claimName"].as_str().map(Into::into),
        };
        let inline = |volume: &Value| {
            let access = Some(access(volume)).filter(|it| *it != Access::Local)?;
            let (namespace, own) = (metadata.namespace.as_deref(), volume["name"].as_str());
            let (namespace, own) = (namespace.unwrap_or_default(), own.unwrap_or_default());
            Some(Volume { name: format!("the volume {own} of the pod {namespace}/{name}"), access })
        };
        let inline_volumes =
            spec.volumes.iter().filter(|it| claim(it).is_none()).filter_map(inline).collect();
        let grace = SignedDuration::from_secs(metadata.deletion_grace_period_seconds.unwrap_or(0));
        // The scheduler sets this when it binds a pod, and a kubelet when it first sees one.
        let scheduled = status.conditions.iter().find(|it| it.kind == "PodScheduled");
        let unplaced = scheduled.filter(|it| it.status == "False");
        Self {
            owner: owner.map(|owner| clip(&format!("{}/{}", owner.kind, owner.name), 320)),
            is_static: is_static(&metadata),
            upgrades_node: super::reboots::upgrades_node(&metadata),
            claims: spec.volumes.iter().filter_map(claim).collect(),
            inline_volumes,
            volumes: Vec::new(),
            toleration: spec.toleration(TAINT_KEY, TAINT_VALUE, "NoExecute"),
            tolerates_no_schedule: spec.toleration(OWN_TAINT_KEY, "", "NoSchedule")
                != Toleration::None,
            is_pinned: scheduled.is_none(),
            unschedulable: unplaced.map(|condition| clip(&condition.message, 500)),
            phase: status.phase(),
            namespace: metadata.namespace.unwrap_or_default(),
            name,
            node: spec.node_name,
            uid: metadata.uid.unwrap_or_default(),
            version: metadata.resource_version.unwrap_or_default(),
            created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
            deletion_requested: metadata
                .deletion_timestamp
                .and_then(|it| it.0.checked_sub(grace).ok()),
            finalizers: metadata.finalizers.unwrap_or_default(),
        }
    }
}

/// The calls about pods.
pub struct Pods<'a>(pub(super) &'a Cluster);

impl Pods<'_> {
    fn api(&self, namespace: &str) -> Api<PodObject> {
        Api::namespaced(self.0.client(), namespace)
    }

    pub async fn workload(
        &self,
        node: &str,
        attachments: Vec<Attachment>,
    ) -> Result<Workload, ApiError> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let all = Api::<PodObject>::all(self.0.client());
        let mut pods = self.0.list(&all, on_node, |pod| Some(Pod::from(pod))).await?;
        for pod in pods.iter_mut().filter(|pod| pod.may_stay() && !attachments.is_empty()) {
            let claims = Api::<ClaimObject>::namespaced(self.0.client(), &pod.namespace);
            for name in &pod.claims {
                let claim = self.0.call(claims.get_opt(name)).await?;
                pod.volumes.extend(claim.and_then(|it| it.volume()));
            }
        }
        Ok(Workload { pods, attachments })
    }

    /// Deletes the pod as it was read, without waiting for its kubelet. `message` says why.
    pub async fn evict(&self, pod: &Pod, message: &str) -> Result<(), ApiError> {
        let (pods, mut version) = (self.api(&pod.namespace), Some(pod.version.clone()));
        // A pod that outlives its deletion keeps its volumes until it has failed.
        if !pod.finalizers.is_empty() {
            let patch = Patch::Strategic(json!({
                "metadata": {"uid": pod.uid, "resourceVersion": version},
                "status": {"phase": "Failed", "reason": "NodeFenced", "message": message, "conditions": [{
                    "type": "DisruptionTarget",
                    "status": "True",
                    "reason": "NodeFenced",
                    "message": message,
                    "lastTransitionTime": Time(Timestamp::now()),
                }]},
            }));
            let failed =
                self.0.call(pods.patch_status(&pod.name, &PatchParams::default(), &patch)).await?;
            version = failed.metadata.resource_version;
        }
        let preconditions = Preconditions { uid: Some(pod.uid.clone()), resource_version: version };
        let at_once = DeleteParams::default().grace_period(0).preconditions(preconditions);
        self.0.call(pods.delete(&pod.name, &at_once)).await.map(drop)
    }

    /// The unfinished pods of the owners of `evicted`.
    pub async fn pods_of_owners(&self, evicted: &[EvictedPod]) -> Result<Vec<Pod>, ApiError> {
        let fields = "status.phase!=Succeeded,status.phase!=Failed";
        let keep = |pod: PodObject| {
            let pod = Pod::from(pod);
            evicted.iter().any(|lost| pod.owner.as_ref() == Some(&lost.owner)).then_some(pod)
        };
        let mut found = Vec::new();
        for namespace in evicted.iter().map(|pod| &pod.namespace).collect::<BTreeSet<_>>() {
            let params = ListParams::default().fields(fields);
            found.extend(self.0.list(&self.api(namespace), params, keep).await?);
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tolerations_read_as_in_kubernetes() {
        use Toleration::{ForEver, None, Timed};
        let timed = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5});
        for (tolerations, tolerates) in [
            (json!([{"operator": "Exists"}]), ForEver),
            (json!([{"operator": "Exists", "effect": "NoExecute"}, timed]), ForEver),
            (json!([timed, {"operator": "Exists"}]), Timed),
            (json!([{"operator": "Exists", "effect": "NoSchedule"}]), None),
            (json!([{"key": TAINT_KEY, "operator": "Exists"}]), ForEver),
            (json!([{"key": TAINT_KEY, "value": "nodeshutdown"}]), ForEver),
            (json!([{"key": TAINT_KEY, "value": "other"}]), None),
            (json!([{"key": "node.kubernetes.io/unreachable", "operator": "Exists"}]), None),
        ] {
            let pod = json!({"metadata": {}, "spec": {"tolerations": tolerations}});
            let pod: PodObject = serde_json::from_value(pod).unwrap();
            assert_eq!(Pod::from(pod).toleration, tolerates, "{tolerations}");
        }
    }

    #[test]
    fn an_ephemeral_volume_is_a_claim_named_after_the_pod() {
        let volumes = json!([
            {"name": "data", "persistentVolumeClaim": {"claimName": "db"}},
            {"name": "scratch", "ephemeral": {}},
            {"name": "tmp", "emptyDir": {}},
            {"name": "share", "nfs": {}},
        ]);
        let pod = json!({"metadata": {"name": "web"}, "spec": {"volumes": volumes}});
        let pod: PodObject = serde_json::from_value(pod).unwrap();
        let pod = Pod::from(pod);
        assert_eq!(pod.claims, ["db", "web-scratch"]);
        let inline = Vec::from_iter(pod.inline_volumes.into_iter().map(|it| it.access));
        assert_eq!(inline, [Access::InTree("nfs".into())]);
    }
}
