//! A Node and its Lease, as the rules see them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::controller::crd::{Policy, UnhealthyCondition};
use crate::controller::rules::Marks;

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
