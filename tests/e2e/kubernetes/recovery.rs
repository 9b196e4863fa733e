//! A dead node's workloads run again elsewhere.

use fencegate_sim::Command;
use serde_json::{Value, json};

use super::lab::Lab;
use super::lab::api::{ATTACHMENTS, NODES, condition, is_true, name, text};
use super::lab::workloads::{SPARE, template, volume, without_volume, workload};
use crate::support::eventually;

#[tokio::test]
async fn every_kind_of_workload_leaves_a_node_that_lost_power() {
    let Some(lab) = Lab::with(&["dead"]).await else { return };
    let controller = lab.controller().await;
    lab.policy("default", json!({"fenceAfter": "never"})).await;
    let mut guarded = template("guarded", "dead");
    guarded["metadata"]["finalizers"] = json!(["example.com/backup"]);
    let mut stubborn = template("stubborn", "dead");
    stubborn["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let apps = ["web", "db", "guarded", "stubborn", "vm"];
    lab.create(&apps.map(volume).concat()).await;
    lab.create(&[
        workload("Deployment", template("web", "dead")),
        workload("StatefulSet", template("db", "dead")),
        workload("Deployment", guarded),
        workload("Deployment", stubborn),
        launcher_pod(1),
    ])
    .await;
    for app in apps {
        lab.starts_on(app, "dead").await;
    }

    // The controller must not get in before the scheduler has made its mistake.
    lab.policy("default", json!({"paused": true})).await;
    lab.host("dead").lose_power();
    lab.create(&[workload("Deployment", without_volume(template("late", "dead")))]).await;
    eventually("a pod bound to the dead node", async || lab.pod_on("late", "dead").is_some()).await;
    lab.policy("default", json!({"paused": false})).await;

    stand_in_for_kubevirt(&lab).await;
    for app in ["web", "db", "guarded", "late", "vm"] {
        lab.runs_on(app, SPARE).await;
    }
    lab.fence("dead", "Recovered").await;
    let fence = lab.fence("dead", "LeftOff").await;
    assert!(is_true(&fence, "Fenced") && is_true(&fence, "Evicted"));
    assert!(lab.is_tainted("dead") && lab.holds().await.is_empty());
    assert!(!lab.bmc("dead").commands().contains(&Command::On), "it was found off");
    assert_eq!(lab.pod_on("guarded", "dead").unwrap()["status"]["phase"], "Failed");
    let kept = lab.attachments.filter(|it| it["spec"]["nodeName"] == "dead");
    assert_eq!(kept.len(), 1);
    assert_eq!(kept[0]["spec"]["source"]["persistentVolumeName"], "stubborn");

    let story = lab.plane.kubectl(&["-n", "fencegate", "describe", "nodefence", "dead"]).await;
    let story =
        story.exits(0).says("said \"Off\"").says("fencegate on dead").says("example.com/backup");
    story.says("tolerate the out-of-service taint: default/stubborn-").says("Normal   Silent");
    let table = lab.plane.kubectl(&["get", "nodefences", "--all-namespaces"]).await;
    table.says("RECOVERED").says("Returning   LeftOff   True     True      True");
    controller.shows("incidents_total{outcome=\"evicted\"} 1").await;
    assert!(controller.metrics().await.contains("step_seconds_count{step=\"draining\"}"));

    lab.gateway.cli(&["on", "dead"]).await.exits(0);
    assert_eq!(lab.returns("dead").await["status"]["phase"], "Done");
}

/// A pod like KubeVirt's virt-launcher, which is given an hour to shut its guest down.
fn launcher_pod(instance: u8) -> Value {
    let mut pod = workload("Pod", template("vm", "dead"));
    pod["metadata"]["name"] = json!(format!("virt-launcher-vm-{instance}"));
    pod["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "kubevirt.stand-in.invalid/v1",
        "kind": "VirtualMachineInstance",
        "name": "vm",
        "uid": uuid::Uuid::new_v4(),
        "controller": true,
    }]);
    pod["spec"]["terminationGracePeriodSeconds"] = json!(3600);
    pod
}

/// Not KubeVirt. It does what KubeVirt is reported to do from 1.2 on: when the
/// launcher pod is gone, and no sooner, start a new instance with a new pod.
async fn stand_in_for_kubevirt(lab: &Lab) {
    eventually("the launcher pod to go", async || lab.pod_on("vm", "dead").is_none()).await;
    lab.create(&[launcher_pod(2)]).await;
}

#[tokio::test]
async fn a_hung_node_is_switched_off_freed_powered_on_and_untainted_and_a_dead_bmc_attested() {
    let Some(lab) = Lab::with(&["hung", "dark"]).await else { return };
    let controller = lab.controller().await;
    lab.deploy(&["hung", "dark"]).await;
    lab.policy("default", json!({})).await;

    lab.host("hung").hang();
    lab.runs_on("hung", SPARE).await;
    let fence = lab.returns("hung").await;
    assert_eq!(lab.bmc("hung").commands(), [Command::Off, Command::On]);
    assert_eq!(fence["status"]["evidence"]["foundOn"], true);
    assert_eq!(fence["status"]["evidence"]["identityVerified"], true);

    lab.bmc("dark").set_dead(true);
    lab.host("dark").lose_power();
    // Past fenceAfter, so that a fence has been tried.
    lab.fence("dark", "Fencing").await;
    lab.blocked("dark", "DeviceUnreachable", "fencegate attest dark --reason").await;
    controller.shows("blocked_incidents{reason=\"DeviceUnreachable\"} 1").await;
    lab.assert_not_evicted("dark");
    lab.gateway.cli(&["attest", "dark", "--reason", "the rack has no power"]).await.exits(0);
    lab.runs_on("dark", SPARE).await;
    let fence = lab.fence("dark", "LeftOff").await;
    assert!(text(&fence["status"]["evidence"]["basis"]).contains("the rack has no power"));

    lab.kube.call("DELETE", &format!("{NODES}/dark"), &Value::Null).await.unwrap();
    assert_eq!(lab.fence("dark", "NodeGone").await["status"]["phase"], "Done");
}

#[tokio::test]
async fn what_fencing_cannot_mend_is_reported() {
    let Some(lab) = Lab::with(&["special", "sticky"]).await else { return };
    let controller = lab.controller().await;
    let label = json!({"cpu-timer.example.com/tsc-frequency": "2400"});
    lab.kube.merge(&format!("{NODES}/special"), json!({"metadata": {"labels": label}})).await;
    let mut picky = without_volume(template("picky", "special"));
    picky["spec"]["nodeSelector"] = label;
    lab.create(&[workload("Deployment", picky)]).await;
    lab.starts_on("picky", "special").await;
    lab.deploy(&["sticky"]).await;
    // As a storage driver does that cannot detach.
    let attachment = format!("{ATTACHMENTS}/{}", name(&lab.attachments.all()[0]));
    lab.kube
        .merge(&attachment, json!({"metadata": {"finalizers": ["example.com/attacher"]}}))
        .await;
    lab.policy("default", json!({"fenceAfter": "never"})).await;

    lab.host("special").lose_power();
    lab.host("sticky").lose_power();
    let fence = lab.fence("special", "Unschedulable").await;
    let message = text(&condition(&fence, "Recovered")["message"]);
    assert!(message.contains("default/picky-") && message.contains("didn't match"), "{message}");

    lab.fence("sticky", "Detaching").await;
    assert!(lab.holds().await.contains(&"sticky".into()));
    lab.policy("default", json!({"drainTimeout": "1s"})).await;
    let fence = lab.fence("sticky", "LeftOff").await;
    assert_eq!(condition(&fence, "Evicted")["reason"], "DrainTimeout");
    assert!(!lab.holds().await.contains(&"sticky".into()));
    controller.shows("incidents_total{outcome=\"drain_timeout\"} 1").await;

    lab.fence("special", "LeftOff").await;
    lab.gateway.cli(&["on", "special"]).await.exits(0);
    lab.returns("special").await;
    lab.fence("special", "Recovered").await;
}
