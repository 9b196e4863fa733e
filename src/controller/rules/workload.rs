//! The pods and volumes of a node, and which of them can be freed.

use jiff::Timestamp;

use super::Volume;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub pods: Vec<Pod>,
    pub attachments: Vec<Attachment>,
}

/// A VolumeAttachment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    pub node: String,
    pub volume: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub uid: String,
    pub version: String,
    /// Its controller, as `Kind/name`.
    pub owner: Option<String>,
    pub phase: PodPhase,
    /// By the API server's clock, as is the next.
    pub created: Timestamp,
    pub deletion_requested: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub is_static: bool,
    pub toleration: Toleration,
    /// The scheduler may put it on a fenced node, as long as no taint there is `NoExecute`.
    pub tolerates_no_schedule: bool,
    /// Its maker chose its node, and no kubelet has seen it yet.
    pub is_pinned: bool,
    /// It is system-upgrade-controller's, and may reboot its node.
    pub upgrades_node: bool,
    pub claims: Vec<String>,
    /// The volumes that it names without a claim, unless they are local.
    pub inline_volumes: Vec<Volume>,
    /// The PersistentVolumes of its claims, if it [may stay](Self::may_stay).
    pub volumes: Vec<String>,
    /// What the scheduler says, if it has found no node for it.
    pub unschedulable: Option<String>,
}

/// Of the out-of-service taint with the effect `NoExecute`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Toleration {
    #[default]
    None,
    Timed,
    ForEver,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum PodPhase {
    Pending,
    #[default]
    Running,
    Finished,
}

impl Pod {
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    pub fn is_daemon(&self) -> bool {
        self.owner_kind() == Some("DaemonSet")
    }

    fn owner_kind(&self) -> Option<&str> {
        self.owner.as_ref()?.split('/').next()
    }

    /// False only for the owners that are known to make up a name for each pod.
    pub fn name_may_be_reused(&self) -> bool {
        let kinds = ["DaemonSet", "Job", "ReplicaSet", "VirtualMachineInstance"];
        self.owner_kind().is_none_or(|kind| !kinds.contains(&kind))
    }

    /// Whether it remains on a fenced node, with its volumes. One that is being deleted waits for
    /// nothing but its kubelet, whatever it tolerates.
    pub fn stays(&self) -> bool {
        let tolerates = self.toleration == Toleration::ForEver && self.deletion_requested.is_none();
        self.phase != PodPhase::Finished && (tolerates || self.is_static)
    }

    /// Whether it stays, or may be left because its replacement would come back.
    pub fn may_stay(&self) -> bool {
        let is_drawn_here = self.is_pinned || self.tolerates_no_schedule;
        self.stays() || (self.phase == PodPhase::Pending && is_drawn_here)
    }

    pub fn must_go(&self) -> bool {
        self.phase != PodPhase::Finished && !self.stays()
    }
}

impl Workload {
    /// The attached volumes that no remaining pod uses, and none of `returning`.
    pub fn to_detach(&self, returning: &[Pod]) -> Vec<String> {
        let remaining = || self.pods.iter().filter(|pod| pod.stays()).chain(returning);
        let volumes = self.attachments.iter().map(|attachment| &attachment.volume);
        volumes.filter(|it| !remaining().any(|pod| pod.volumes.contains(it))).cloned().collect()
    }

    /// Whether a fence would let anything run elsewhere. A volume whose pod was
    /// force-deleted by hand counts.
    pub fn has_something_to_free(&self) -> bool {
        self.pods.iter().any(|pod| pod.must_go() && !pod.is_daemon())
            || !self.to_detach(&[]).is_empty()
    }
}
