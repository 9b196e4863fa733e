//! What an operator sees before any outage: fenceability, validation and rights.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::lab::api::{NODES, condition, is_true, text};
use super::lab::workloads::{SPARE, object};
use super::lab::{Fate, Lab, POLICIES, Setup};
use crate::support::{eventually, eventually_some, fencegate, run};

const PROVIDER_ID: &str = "metal://rack-1/slot-4";

#[tokio::test]
async fn each_node_shows_whether_it_can_be_fenced_and_bad_objects_are_refused() {
    let setup = Setup {
        nodes: &["unlisted", "by-id", "locked", "swapped"],
        miswired: &[("swapped", false)],
        configure: |config| {
            config["targets"][0]["name"] = json!("another-name");
            config["targets"][1]["name"] = json!(PROVIDER_ID);
        },
        ..Setup::default()
    };
    let Some(lab) = Lab::start(setup).await else { return };
    lab.rack.bmcs[2].set_password("changed");
    lab.kube.merge(&format!("{NODES}/by-id"), json!({"spec": {"providerID": PROVIDER_ID}})).await;
    let writes = Arc::new(Mutex::new(0));
    let counter = Arc::clone(&writes);
    let count_writes = move |call: &super::lab::Call| {
        *counter.lock() +=
            usize::from(call.path.ends_with("/status") && call.path.starts_with(NODES));
        Fate::Pass
    };
    lab.policy("default", json!({})).await;
    let controller = lab.controller_with(&[], count_writes).await;
    for (node, status, reason) in [
        (SPARE, "True", "Fit"),
        ("by-id", "True", "Fit"),
        ("unlisted", "False", "UnknownTarget"),
        ("locked", "False", "DeviceAuthFailed"),
        ("swapped", "False", "IdentityMismatch"),
    ] {
        let judged =
            async || Some(lab.nodes.named(node)).filter(|it| !condition(it, "Fenceable").is_null());
        let node = eventually_some(node, judged).await;
        let verdict = condition(&node, "Fenceable");
        assert_eq!(
            [text(&verdict["status"]), text(&verdict["reason"])],
            [status, reason],
            "{verdict}"
        );
        assert!(is_true(&node, "Ready"));
    }
    controller.shows("unfenceable_nodes{reason=\"DeviceAuthFailed\"} 1").await;

    let columns = r#"custom-columns=FENCEABLE:.status.conditions[?(@.type=="Fenceable")].reason"#;
    lab.plane.kubectl(&["get", "nodes", "-o", columns]).await.exits(0).says("IdentityMismatch");

    refuses_bad_objects(&lab).await;
    grants_little(&lab).await;

    lab.deploy(&["by-id"]).await;
    lab.host("by-id").lose_power();
    lab.runs_on("by-id", SPARE).await;
    assert_eq!(lab.fence("by-id", "Fenced").await["status"]["target"], PROVIDER_ID);
    assert_eq!(*writes.lock(), 5, "the condition is written only when it changes");
}

async fn refuses_bad_objects(lab: &Lab) {
    let try_policy = async |spec: Value| {
        let policy = object("FencingPolicy", json!({"name": "trial"}), spec);
        lab.kube.call("POST", &format!("{POLICIES}?dryRun=All"), &policy).await
    };
    let defaults = json!({
        "nodeSelector": {}, "suspectAfter": "12s", "fenceAfter": "60s", "afterRelease": "Auto",
        "isolate": "Never", "probeKubelet": true,
        "maxConcurrent": 2, "stormDelay": "5m", "drainTimeout": "10m", "dryRun": false, "paused": false,
    });
    assert_eq!(try_policy(json!({})).await.unwrap()["spec"], defaults);
    let expression = |operator| {
        let requirement = json!({"key": "a", "operator": operator});
        json!({"nodeSelector": {"matchExpressions": [requirement]}})
    };
    for (spec, complaint) in [
        (json!({"suspectAfter": "soon"}), "spec.suspectAfter"),
        (json!({"suspectAfter": "0s"}), "at least 1s"),
        (json!({"fenceAfter": "5s"}), "at least suspectAfter"),
        (json!({"maxConcurrent": 0}), "spec.maxConcurrent"),
        (json!({"afterRelease": "Reboot"}), "StayOff"),
        (json!({"quorums": [{"nodeSelector": {}, "maxDown": 0}]}), "maxDown"),
        (json!({"quorums": [{"maxDown": 1}]}), "nodeSelector"),
        (json!({"unhealthyConditions": [{"type": "A", "status": true, "for": "1s"}]}), "status"),
        (json!({"unhealthyConditions": [{"type": "A", "status": "True"}]}), "for"),
        (json!({"returnAfter": "5"}), "spec.returnAfter"),
        (expression("Near"), "DoesNotExist"),
        (expression("In"), "need values"),
    ] {
        let error = try_policy(spec).await.unwrap_err();
        assert!(error.contains(complaint), "{error}");
    }
}

async fn grants_little(lab: &Lab) {
    let account = "--as=system:serviceaccount:fencegate:fencegate-controller";
    for (verb, resource) in [("get", "secrets"), ("watch", "pods"), ("delete", "nodes")] {
        lab.plane
            .kubectl(&["auth", "can-i", verb, resource, account, "-n", "fencegate"])
            .await
            .exits(1);
    }
    // The owner of one namespace cannot switch nodes off.
    let owner = ["create", "rolebinding", "owner", "--clusterrole=cluster-admin", "--user=tenant"];
    lab.plane.kubectl(&owner).await.exits(0);
    let fence = object("NodeFence", json!({"name": SPARE}), json!({}));
    eventually("the admission policy to refuse", async || {
        let attempt = lab.plane.create(&fence, &["--as=tenant", "--dry-run=server"]).await;
        attempt.stderr.contains("a NodeFence switches a node off")
    })
    .await;
}

#[tokio::test]
async fn without_a_cluster_or_its_own_nodes_name_the_controller_says_what_to_set() {
    let mut controller = fencegate();
    controller.arg("controller").env("KUBECONFIG", "/nonexistent");
    run(controller).await.exits(2).says("set KUBECONFIG");

    let mut in_pod = fencegate();
    in_pod
        .arg("controller")
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("HOME", "/nonexistent");
    run(in_pod).await.exits(2).says("set NODE_NAME");
}
