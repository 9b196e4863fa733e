//! What doctor says of workloads, against what Kubernetes then does with them.

use serde_json::{Value, json};

use super::{ADMIN, alone, detail, found, node};
use crate::kubernetes::lab::Lab;
use crate::kubernetes::lab::api::{NODES, PODS, condition, name};
use crate::kubernetes::lab::workloads::{SPARE, template, volume, without_volume, workload};
use crate::support::eventually;

const HOME: &str = "odd";
const TSC: &str = "scheduling.node.kubevirt.io/tsc-frequency-2400000000";
/// The name, kind and problem of each app on `HOME`.
const APPS: [(&str, &str, &str); 9] = [
    ("fine", "Deployment", ""),
    ("bare", "Pod", "BarePod"),
    ("tolerant", "Deployment", "Toleration"),
    ("kept", "StatefulSet", "Finalizer"),
    ("local", "Deployment", "LocalVolume"),
    ("pinned", "Deployment", "Pinned"),
    ("windows", "Deployment", "NoOtherNode"),
    ("apart", "Deployment", "AntiAffinity"),
    ("large", "Deployment", "NoRoom"),
];

/// It starts on `home`, and may go only to the spare.
fn app(name: &str, kind: &str, home: &str) -> Value {
    let mut pod = template(name, home);
    if name != "local" {
        pod = without_volume(pod);
    }
    let spec = &mut pod["spec"];
    match name {
        "tolerant" => spec["tolerations"] = json!([{"operator": "Exists", "effect": "NoExecute"}]),
        "pinned" => spec["nodeName"] = json!(home),
        "windows" => spec["nodeSelector"] = json!({TSC: "true"}),
        "large" | "filler" => {
            spec["containers"][0]["resources"] = json!({"requests": {"cpu": "40"}})
        }
        "apart" => {
            let selector = json!({"matchLabels": {"app": "filler"}});
            let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
            spec["affinity"]["podAntiAffinity"] =
                json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        }
        "kept" => pod["metadata"]["finalizers"] = json!(["example.com/keep"]),
        _ => {}
    }
    workload(kind, pod)
}

/// Leaves `fine` on the spare, and nothing else that could not move.
pub async fn agree_with_the_scheduler(lab: &Lab, meanwhile: impl AsyncFnOnce()) {
    let path = |node| format!("{NODES}/{node}");
    lab.kube.merge(&path(HOME), json!({"metadata": {"labels": {TSC: "true"}}})).await;
    lab.create(&[app("filler", "DaemonSet", SPARE)]).await;
    lab.runs_on("filler", SPARE).await;
    let [mut disk, claim] = volume("local");
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [HOME]});
    (disk["spec"]["csi"], disk["spec"]["local"]) = (Value::Null, json!({"path": "/mnt/disk"}));
    disk["spec"]["nodeAffinity"] =
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}});
    lab.create(&[&[disk, claim][..], &APPS.map(|(name, kind, _)| app(name, kind, HOME))].concat())
        .await;
    let are_placed = async || APPS.iter().all(|(app, ..)| lab.pod_on(app, HOME).is_some());
    eventually("the apps to be placed", are_placed).await;

    let report = alone(lab, ADMIN, &["-o", "json"]).await.exits(1).json();
    for (app, kind, code) in APPS {
        let expected = Vec::from_iter((!code.is_empty()).then(|| format!("problem {code}")));
        assert_eq!(found(&report, &format!("default/{kind}/{app}")), expected, "{app}: {report:#}");
    }
    assert!(detail(&report, "NoOtherNode", "default/Deployment/windows").contains(TSC));
    assert_eq!(node(&report, HOME)["recovers"], "partly");
    alone(lab, ADMIN, &["--accept", "default"]).await.exits(0).says("accepted NoRoom");
    meanwhile().await;

    lab.kube.merge(&path(HOME), json!({"spec": {"unschedulable": true}})).await;
    let old = lab.pods.filter(|pod| pod["spec"]["nodeName"] == HOME);
    for pod in &old {
        let at_once = json!({"gracePeriodSeconds": 0});
        lab.kube.call("DELETE", &format!("{PODS}/{}", name(pod)), &at_once).await.unwrap();
    }
    lab.runs_on("fine", SPARE).await;
    let is_new = |pod: &Value| !old.iter().any(|it| name(it) == name(pod));
    for app in ["local", "windows", "apart", "large"] {
        let is_stuck = |pod: &Value| {
            pod["metadata"]["labels"]["app"] == app
                && condition(pod, "PodScheduled")["reason"] == "Unschedulable"
        };
        eventually(app, async || lab.pods.count(|pod| is_new(pod) && is_stuck(pod)) == 1).await;
    }
    eventually("pinned", async || lab.pod_on("pinned", HOME).is_some_and(|it| is_new(&it))).await;
    assert!(lab.pod_on("kept", SPARE).is_none() && lab.pod_on("bare", SPARE).is_none());

    let doomed = ["tolerant", "local", "pinned", "windows", "apart", "large"];
    lab.plane.kubectl(&[&["delete", "deployment"][..], &doomed].concat()).await.exits(0);
    let is_left = |pod: &Value| doomed.iter().any(|app| pod["metadata"]["labels"]["app"] == *app);
    eventually("the apps to go", async || lab.pods.count(is_left) == 0).await;
    lab.kube.merge(&path(HOME), json!({"spec": {"unschedulable": false}})).await;
    let is_open = async || lab.nodes.named(HOME)["spec"]["taints"].is_null();
    eventually("the cordon's taint to go", is_open).await;
}
