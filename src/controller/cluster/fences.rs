//! NodeFences.

use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::json;

use super::{ApiError, Cluster, annotation, clip};
use crate::controller::crd::{NodeFence, NodeFenceSpec, Status};
use crate::controller::rules::{Incident, Origin};

const FINALIZER: &str = "fencegate.io/hold";
/// Marks the NodeFences that the controller made, the only ones that it deletes.
const DETECTED_LABEL: &str = "fencegate.io/detected";
/// Marks the copy of a finished one, whose annotations have the original's UID and age.
const ARCHIVED_LABEL: &str = "fencegate.io/archived";
pub const ORIGINAL_UID: &str = "fencegate.io/original-uid";
pub const OPENED: &str = "fencegate.io/opened";
const HEALTHY_DELAY: &str = "remediation.medik8s.io/healthy-delay";
const NODE_NAME: &str = "remediation.medik8s.io/node-name";
const TIMED_OUT: &str = "remediation.medik8s.io/nhc-timed-out";
/// Leaves room for a suffix in a name of 253 bytes.
const MAX_STEM_BYTES: usize = 240;

impl From<&NodeFence> for Incident {
    fn from(fence: &NodeFence) -> Self {
        let metadata = &fence.metadata;
        let named = annotation(metadata, NODE_NAME);
        let pinned = fence.status.as_ref().map(|status| &status.node);
        let stem = metadata.generate_name.as_ref().map(|stem| stem.trim_end_matches('-'));
        let own = stem.or(metadata.name.as_deref());
        let own = own.map(|it| it.strip_suffix(fence.spec.name_suffix()).unwrap_or(it));
        let node = pinned.or(named).map(String::as_str).or(own);
        Self {
            uid: fence.uid().unwrap_or_default(),
            namespace: fence.namespace().unwrap_or_default(),
            name: fence.name_any(),
            version: fence.resource_version().unwrap_or_default(),
            node: node_name(node.unwrap_or_default()),
            origin: if fence.labels().contains_key(DETECTED_LABEL) {
                Origin::Detected
            } else if named.is_some() || !fence.owner_references().is_empty() {
                Origin::HealthCheck
            } else {
                Origin::Person
            },
            created: fence.creation_timestamp().map(|time| time.0).unwrap_or_default(),
            deleting: metadata.deletion_timestamp.is_some(),
            has_finalizer: fence.finalizers().iter().any(|name| name == FINALIZER),
            timed_out: annotation(metadata, TIMED_OUT).is_some(),
            // NodeHealthCheck sets the annotation only once the node is back, which is too late.
            keeps_taint: annotation(metadata, HEALTHY_DELAY).is_some()
                || fence.owner_references().iter().any(|owner| owner.kind == "NodeHealthCheck"),
            is_archived: fence.labels().contains_key(ARCHIVED_LABEL),
            spec: fence.spec.clone(),
            status: fence.status.clone(),
        }
    }
}

/// The name goes into URLs and selectors. Bad characters become `_`, which no Node has in its name.
fn node_name(text: &str) -> String {
    let name =
        clip(text, 254).replace(|c: char| !c.is_ascii_alphanumeric() && !".-".contains(c), "_");
    if name.starts_with(char::is_alphanumeric) { name } else { format!("_{name}") }
}

/// The calls about NodeFences.
pub struct Fences<'a>(pub(super) &'a Cluster);

impl Fences<'_> {
    fn api(&self, namespace: &str) -> Api<NodeFence> {
        Api::namespaced(self.0.client(), namespace)
    }

    fn fences_beside(&self, fence: &NodeFence) -> Api<NodeFence> {
        self.api(&fence.namespace().unwrap_or_default())
    }

    /// Reads it afresh; `None` if it is gone.
    pub async fn fence(&self, known: &Incident) -> Result<Option<NodeFence>, ApiError> {
        let fence = self.0.call(self.api(&known.namespace).get_opt(&known.name)).await?;
        Ok(fence.filter(|fence| fence.uid().as_ref() == Some(&known.uid)))
    }

    /// Every open incident, as the API server has them now.
    pub async fn open_incidents(&self) -> Result<Vec<Incident>, ApiError> {
        let keep = |fence: NodeFence| Some(Incident::from(&fence)).filter(Incident::is_open);
        let params = ListParams::default().labels(&format!("!{ARCHIVED_LABEL}"));
        self.0.list(&Api::all(self.0.client()), params, keep).await
    }

    /// Makes a NodeFence for a silent node. It has the node's name, unless that is taken.
    pub async fn open_fence(&self, node: &str) -> Result<NodeFence, ApiError> {
        let fences = self.api(&self.0.namespace);
        let mut fence = NodeFence::new(node, NodeFenceSpec::default());
        fence.labels_mut().insert(DETECTED_LABEL.into(), "true".into());
        fence.finalizers_mut().push(FINALIZER.into());
        if let Some(earlier) = self.0.call(fences.get_opt(node)).await? {
            let incident = Incident::from(&earlier);
            if incident.is_open() && incident.node == node {
                return Ok(earlier);
            }
            fence.metadata.generate_name = fence.metadata.name.take().map(|name| name + "-");
        }
        self.0.call(fences.create(&PostParams::default(), &fence)).await
    }

    /// Renames a finished NodeFence, which takes a copy and a deletion. It can be repeated from
    /// any point, since the copy's name follows from the original.
    pub async fn archive(&self, fence: &NodeFence) -> Result<(), ApiError> {
        let (fences, original) = (self.fences_beside(fence), Incident::from(fence));
        let stem = clip(&original.name, MAX_STEM_BYTES);
        let suffix = original.uid.split('-').next().unwrap_or_default();
        let name = format!("{}-{suffix}", stem.trim_end_matches('.'));
        let mut copy = NodeFence::new(&name, fence.spec.clone());
        copy.metadata.generate_name = Some(format!("{}-", original.node));
        *copy.labels_mut() = fence.labels().clone();
        copy.labels_mut().insert(ARCHIVED_LABEL.into(), "true".into());
        *copy.annotations_mut() = fence.annotations().clone();
        copy.annotations_mut().insert(ORIGINAL_UID.into(), original.uid.clone());
        copy.annotations_mut().insert(OPENED.into(), original.created.to_string());
        let copy = match self.0.call(fences.create(&PostParams::default(), &copy)).await {
            Err(ApiError::Conflict) => self.0.call(fences.get(&name)).await?,
            created => created?,
        };
        if copy.status.is_none() {
            self.save(&copy, original.status.unwrap_or_default()).await?;
        }
        self.delete_fence(fence).await
    }

    pub async fn save(&self, fence: &NodeFence, status: Status) -> Result<NodeFence, ApiError> {
        let next = NodeFence { status: Some(status), ..fence.clone() };
        let (fences, name) = (self.fences_beside(fence), fence.name_any());
        self.0.call(fences.replace_status(&name, &PostParams::default(), &next)).await
    }

    pub async fn set_finalizer(&self, fence: &NodeFence, set: bool) -> Result<NodeFence, ApiError> {
        let others =
            fence.finalizers().iter().map(String::as_str).filter(|name| *name != FINALIZER);
        let finalizers: Vec<&str> = others.chain(set.then_some(FINALIZER)).collect();
        let patch = Patch::Merge(json!({"metadata": {
            "uid": fence.uid(),
            "resourceVersion": fence.resource_version(),
            "finalizers": finalizers,
        }}));
        let (fences, name) = (self.fences_beside(fence), fence.name_any());
        self.0.call(fences.patch(&name, &PatchParams::default(), &patch)).await
    }

    pub async fn delete_fence(&self, fence: &NodeFence) -> Result<(), ApiError> {
        let preconditions =
            Preconditions { uid: fence.uid(), resource_version: fence.resource_version() };
        let params = DeleteParams::default().preconditions(preconditions);
        self.0.call(self.fences_beside(fence).delete(&fence.name_any(), &params)).await.map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn incident(metadata: serde_json::Value) -> Incident {
        let fence = json!({"metadata": metadata, "spec": {}});
        Incident::from(&serde_json::from_value::<NodeFence>(fence).unwrap())
    }

    #[test]
    fn a_fence_with_an_owner_or_a_node_annotation_is_not_a_persons() {
        let owners =
            json!([{"apiVersion": "v1", "kind": "NodeHealthCheck", "name": "n", "uid": "1"}]);
        assert_eq!(incident(json!({"name": "a"})).origin, Origin::Person);
        assert_eq!(
            incident(json!({"name": "a", "ownerReferences": owners})).origin,
            Origin::HealthCheck
        );
        let annotated = incident(json!({"name": "a-x7k2p", "annotations": {NODE_NAME: "a"}}));
        assert_eq!((annotated.origin, annotated.node.as_str()), (Origin::HealthCheck, "a"));
    }

    #[test]
    fn a_generated_name_is_after_the_node_too() {
        let generated = incident(json!({"name": "a-1-x7k2p", "generateName": "a-1-"}));
        assert_eq!((generated.origin, generated.node.as_str()), (Origin::Person, "a-1"));
    }

    #[test]
    fn a_rehearsals_name_leads_to_the_node_only_together_with_its_field() {
        let node = |stem: &str, spec| {
            let fence = json!({"metadata": {"generateName": stem}, "spec": spec});
            Incident::from(&serde_json::from_value::<NodeFence>(fence).unwrap()).node
        };
        assert_eq!(node("a.dry-run-", json!({"dryRun": true, "drill": true})), "a");
        assert_eq!(node("a.drill-", json!({"drill": true})), "a");
        assert_eq!(node("a.dry-run-", json!({"drill": true})), "a.dry-run");
        assert_eq!(node("a.drill-", json!({})), "a.drill");
    }

    #[test]
    fn an_annotation_that_is_no_node_name_names_no_node() {
        for text in ["", "..", "a/status", "a?watch=true", "a,spec.nodeName!=b", "a\n"] {
            let node = incident(json!({"name": "a", "annotations": {NODE_NAME: text}})).node;
            assert!(node.contains('_') && !node.contains(['/', '?', ',', '\n']), "{node}");
        }
    }
}
