//! All that the examination is told. Of each object it keeps only what it needs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use fencegate_proto::v1;
use kube::ResourceExt;
use serde::Deserialize;
use serde_json::Value;

use super::pod::PlacedPod;
use super::scheduling::{Needs, NodeSelector, Offer};
use crate::controller::cluster::{AttachmentObject, LeaseObject, NodeObject, access};
use crate::controller::crd::{FencingPolicy, NodeFence};
use crate::controller::rules::{Access, Attachment, ClusterCache, Incident, Node, Workload};

/// A kind of object that is read from Kubernetes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Nodes,
    NodeLeases,
    Policies,
    Incidents,
    Pods,
    Claims,
    Volumes,
    Attachments,
    ControllerLease,
}

#[derive(Default)]
pub struct Snapshot {
    /// Why each of these could not be read in full. What was read of it is here all the same.
    pub unread: BTreeMap<Source, String>,
    /// Why no controller seems to run, if none does.
    pub no_controller: Option<String>,
    pub gateway: GatewayView,
    /// The key of the label that names a rack.
    pub rack_label: String,
    pub now: jiff::Timestamp,
    pub(super) cache: ClusterCache,
    /// By node.
    pub(super) offers: HashMap<String, Offer>,
    /// Those that have a node and have not finished.
    pub(super) pods: Vec<PlacedPod>,
    /// By node.
    attachments: HashMap<String, Vec<Attachment>>,
    /// Places in `pods`, by node.
    residents: HashMap<String, Vec<usize>>,
    /// Replicas share theirs.
    needs: HashSet<Arc<Needs>>,
    /// Each claim's volume, by `NAMESPACE/NAME`. It is empty if the claim is not bound.
    claims: HashMap<String, String>,
    volumes: HashMap<String, PersistentVolume>,
}

#[derive(Default)]
pub struct GatewayView {
    /// Why it gave no list of targets.
    pub unread: Option<String>,
    /// The user said where it is, and so expects an answer.
    pub is_named: bool,
    pub targets: Vec<v1::Target>,
    /// The checks that were made just now, by node, or why there is none.
    pub checks: HashMap<String, Result<v1::CheckReport, String>>,
}

pub(super) struct PersistentVolume {
    pub name: String,
    pub access: Access,
    pub affinity: Option<NodeSelector>,
}

/// What a pod's claim stands for.
pub(super) enum Claimed<'a> {
    Volume(&'a PersistentVolume),
    Unbound,
    Unknown,
}

impl Snapshot {
    /// Takes in one item of a list.
    pub fn add(&mut self, source: Source, mut object: Value) -> serde_json::Result<()> {
        let is_pinned = source == Source::Pods && super::pod::is_pinned(&object);
        // It is a third of most objects, and would be copied.
        if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.remove("managedFields");
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let name = text(&object["metadata"]["name"]);
        match source {
            Source::Nodes => {
                let node = Node::from(&NodeObject::deserialize(&object)?);
                self.offers.insert(name.clone(), Offer::new(&object)?);
                self.cache.nodes.insert(name, node);
            }
            Source::NodeLeases => {
                let heartbeat = LeaseObject::deserialize(&object)?.heartbeat();
                self.cache.observe(&name, heartbeat, Duration::ZERO);
            }
            Source::Policies => {
                self.cache.policies.insert(name, FencingPolicy::deserialize(&object)?.spec);
            }
            Source::Incidents => {
                let fence = NodeFence::deserialize(&object)?;
                let incident = Some(Incident::from(&fence)).filter(Incident::is_open);
                if let Some((uid, incident)) = fence.uid().zip(incident) {
                    self.cache.incidents.insert(uid, incident);
                }
            }
            Source::Pods => {
                let needs = Arc::new(Needs::new(&object)?);
                let needs = self.needs.get(&needs).cloned().unwrap_or(needs);
                self.needs.insert(Arc::clone(&needs));
                let pod = PlacedPod::new(&object, needs, is_pinned)?;
                self.residents.entry(pod.node.clone()).or_default().push(self.pods.len());
                self.pods.push(pod);
            }
            Source::Claims => {
                let id = format!("{}/{name}", text(&object["metadata"]["namespace"]));
                self.claims.insert(id, text(&object["spec"]["volumeName"]));
            }
            Source::Volumes => {
                let spec = &object["spec"];
                let affinity = Option::deserialize(&spec["nodeAffinity"]["required"])?;
                let volume =
                    PersistentVolume { name: name.clone(), access: access(spec), affinity };
                self.volumes.insert(name, volume);
            }
            Source::Attachments => {
                let attachment = Attachment::from(AttachmentObject::deserialize(&object)?);
                self.attachments.entry(attachment.node.clone()).or_default().push(attachment);
            }
            Source::ControllerLease => {}
        }
        Ok(())
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.cache.nodes.values()
    }

    pub(super) fn has(&self, source: Source) -> bool {
        !self.unread.contains_key(&source)
    }

    pub(super) fn pods_on(&self, node: &str) -> &[usize] {
        self.residents.get(node).map_or(&[], Vec::as_slice)
    }

    pub(super) fn volume(&self, name: &str) -> Option<&PersistentVolume> {
        self.volumes.get(name)
    }

    pub(super) fn claimed(&self, namespace: &str, claim: &str) -> Claimed<'_> {
        match self.claims.get(&format!("{namespace}/{claim}")) {
            Some(volume) if volume.is_empty() => Claimed::Unbound,
            volume => {
                volume.and_then(|it| self.volume(it)).map_or(Claimed::Unknown, Claimed::Volume)
            }
        }
    }

    /// What the controller would find on the node.
    pub(super) fn workload(&self, node: &str) -> Workload {
        let pods = self.pods_on(node).iter().map(|at| {
            let mut pod = self.pods[*at].pod.clone();
            let bound = |claim| self.claims.get(&format!("{}/{claim}", pod.namespace)).cloned();
            pod.volumes = pod.claims.iter().filter_map(bound).collect();
            pod
        });
        let attachments = self.attachments.get(node).cloned().unwrap_or_default();
        Workload { pods: pods.collect(), attachments }
    }
}
