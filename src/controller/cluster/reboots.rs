//! The marks by which admins and their tools tell of a reboot.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Api;

use super::{ApiError, Cluster, Note, annotation, clip, node_reference};
use crate::controller::rules::{ANNOUNCEMENT, MaintenanceLease, Marks, Node};

const KURED: &str = "weave.works/kured-reboot-in-progress";
const TALOS: &str = "talos.dev/cordoned";
const MEDIK8S_NAMESPACE: &str = "medik8s-leases";

pub(super) fn marks(node: &ObjectMeta, is_cordoned: bool) -> Marks {
    let mco = |key| annotation(node, &format!("machineconfiguration.openshift.io/{key}"));
    let is_updating = mco("state").is_some_and(|state| state == "Working")
        && mco("currentConfig") != mco("desiredConfig");
    let is_talos = is_cordoned && annotation(node, TALOS).is_some_and(|value| value == "true");
    Marks {
        announcement: annotation(node, ANNOUNCEMENT).map(|text| clip(text, 64)),
        kured: annotation(node, KURED).and_then(|time| time.parse().ok()),
        tool: is_updating.then_some("the Machine Config Operator").or(is_talos.then_some("Talos")),
    }
}

/// system-upgrade-controller leaves no mark on the Node, but its Job's pod has these labels.
pub(super) fn upgrades_node(pod: &ObjectMeta) -> bool {
    let has = |label| pod.labels.as_ref().is_some_and(|labels| labels.contains_key(label));
    has("upgrade.cattle.io/plan") && has("upgrade.cattle.io/node")
}

/// The calls about reboots.
pub struct Reboots<'a>(pub(super) &'a Cluster);

impl Reboots<'_> {
    pub async fn lease(&self, node: &str) -> Result<Option<MaintenanceLease>, ApiError> {
        let leases = Api::<Lease>::namespaced(self.0.client(), MEDIK8S_NAMESPACE);
        let lease = self.0.call(leases.get_opt(&format!("node-{node}"))).await?;
        Ok(lease.and_then(|lease| {
            let spec = lease.spec?;
            let length = SignedDuration::from_secs(spec.lease_duration_seconds?.into());
            let expires = spec.renew_time?.0.checked_add(length).ok()?;
            Some(MaintenanceLease { holder: spec.holder_identity?, expires })
        }))
    }

    /// Says at once if a new announcement does not count, while the admin can still mend it.
    pub fn check_announcement(&self, before: Option<&Node>, node: &Node, now: Timestamp) {
        let is_new = before.is_none_or(|it| it.reboot.announcement != node.reboot.announcement);
        let Some(mistake) = node.reboot.announced(now).err().filter(|_| is_new) else { return };
        tracing::warn!(node = node.name, "{mistake}");
        let reason = "InvalidAnnouncement".into();
        let note = Note { is_warning: true, action: "Reboot", reason, message: &mistake };
        self.0.events.emit(vec![node_reference(&node.name, &node.uid)], note);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_marks_of_work_in_progress_count() {
        let of = |annotations, is_cordoned| {
            marks(
                &serde_json::from_value(json!({"annotations": annotations})).unwrap(),
                is_cordoned,
            )
        };
        let mco = |state, desired| {
            let annotations = json!({
                "machineconfiguration.openshift.io/state": state,
                "machineconfiguration.openshift.io/currentConfig": "a",
                "machineconfiguration.openshift.io/desiredConfig": desired,
            });
            of(annotations, false).tool.is_some()
        };
        assert!(mco("Working", "b") && !mco("Working", "a") && !mco("Degraded", "b"));
        let talos = [true, false].map(|cordoned| of(json!({TALOS: "true"}), cordoned).tool);
        assert_eq!(talos, [Some("Talos"), None]);
        let time = "2030-01-01T02:00:00+02:00";
        assert_eq!(of(json!({KURED: time}), true).kured, time.parse().ok());
        let needed = json!({"weave.works/kured-most-recent-reboot-needed": time});
        assert_eq!(of(needed, true), Marks::default());
    }
}
