//! `fencegate drill`, and NodeFences that are dry runs.

use std::fs;

use fencegate_sim::Command::{Off, On};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::lab::api::{FENCES, NODES, items, name, text};
use super::lab::workloads::{SPARE, object, template, without_volume, workload};
use super::lab::{Lab, Setup};
use crate::support::{Output, Process, eventually, eventually_some, run};

const CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodefences.fencegate.io";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";

/// The parts share a control plane, which takes longer to start than most of them run.
#[tokio::test]
async fn a_drill_keeps_to_the_guards_proves_the_node_and_puts_it_back() {
    let configure = |config: &mut Value| {
        // The cables of `left` and `right` are crossed.
        let targets = &mut config["targets"];
        let left = targets[1]["devices"].take();
        targets[1]["devices"] = std::mem::replace(&mut targets[2]["devices"], left);
        (targets[1]["identity"], targets[2]["identity"]) = (json!("unchecked"), json!("unchecked"));
        (targets[3]["labels"], targets[0]["labels"]) = (json!({"row": "1"}), json!({"row": "1"}));
        config["budgets"] = json!([{"selector": {"row": "1"}, "maxOff": 1}]);
    };
    let setup = Setup { nodes: &["good", "left", "right", "other"], configure, ..Setup::default() };
    let Some(lab) = Lab::start(setup).await else { return };
    lab.policy("default", json!({"dryRun": true, "afterRelease": "StayOff"})).await;
    let _controller = lab.controller().await;
    lab.deploy(&["good"]).await;

    a_dry_run_touches_nothing(&lab).await;
    it_is_refused_before_the_drain(&lab).await;
    it_is_stopped_in_the_drain(&lab).await;
    it_passes(&lab).await;
    it_is_stopped_after_the_off(&lab).await;
    it_exposes_crossed_cables(&lab).await;
    an_old_crd_makes_no_fence_of_a_rehearsal(&lab).await;
}

async fn drill(lab: &Lab, line: &str) -> Output {
    run(lab.command(&format!("drill -o json {line}"))).await
}

async fn is_refused(lab: &Lab, line: &str, reason: &str) {
    assert_eq!(drill(lab, line).await.exits(1).json()["error"]["reason"], reason);
}

fn start(lab: &Lab, node: &str) -> Process {
    let log = lab.plane.path("drill.log");
    _ = fs::remove_file(&log);
    Process::spawn(&mut lab.command(&format!("drill {node} --yes")), &log)
}

async fn says(lab: &Lab, words: &str) {
    let log = || fs::read_to_string(lab.plane.path("drill.log")).unwrap();
    eventually(words, async || log().contains(words)).await;
}

async fn node(lab: &Lab, name: &str) -> Value {
    lab.kube.get(&format!("{NODES}/{name}")).await.unwrap()
}

async fn exclude(lab: &Lab, value: Value) {
    let labels = json!({"fencegate.io/exclude": value});
    lab.kube.merge(&format!("{NODES}/good"), json!({"metadata": {"labels": labels}})).await;
}

async fn assert_as_found(lab: &Lab, name: &str, cordoned: bool) {
    let node = node(lab, name).await;
    let taints = node["spec"]["taints"].to_string();
    assert!(!taints.contains("fenced") && !taints.contains("out-of-service"), "{taints}");
    assert_eq!(node["spec"]["unschedulable"] == true, cordoned);
    assert_eq!(node["metadata"]["annotations"]["fencegate.io/drill"], Value::Null);
    assert!(lab.host(name).machine.is_on() && lab.holds().await.is_empty());
}

/// Makes a NodeFence with `dryRun`, as a client does that takes no notice of dropped fields.
async fn dry_run(lab: &Lab, stem: &str) -> Value {
    let fence = object("NodeFence", json!({"generateName": stem}), json!({"dryRun": true}));
    let made = lab
        .kube
        .call("POST", &FENCES.replace("/nodef", "/namespaces/default/nodef"), &fence)
        .await
        .unwrap();
    let ended = async || {
        Some(lab.fences.named(name(&made))).filter(|it| it["status"]["phase"] == "Cancelled")
    };
    eventually_some("a verdict", ended).await
}

async fn a_dry_run_touches_nothing(lab: &Lab) {
    for stem in ["good-", "good.dry-run-"] {
        let fence = dry_run(lab, stem).await;
        let message = text(&fence["status"]["message"]);
        assert!(message.contains("switched off. Would be evicted: default/good-"), "{message}");
        let arm = [
            "patch",
            "nodefence",
            name(&fence),
            "--type=merge",
            "-p",
            r#"{"spec":{"dryRun":null}}"#,
        ];
        lab.plane.kubectl(&arm).await.exits(1).says("dryRun cannot be changed");
    }
    lab.plane.kubectl(&["delete", "nodefences", "--all"]).await.exits(0);
    drill(lab, "good --dry-run").await.exits(0).says("default/good-");
    lab.assert_untouched("good");
}

async fn it_is_refused_before_the_drain(lab: &Lab) {
    drill(lab, "nobody --yes").await.exits(2).says("There is no Node nobody");
    drill(lab, "good").await.exits(2).says("--yes");
    exclude(lab, json!("true")).await;
    is_refused(lab, "good --yes", "OptedOut").await;
    exclude(lab, Value::Null).await;

    lab.gateway.cli(&["maintenance", "good", "--for", "1h"]).await.exits(0);
    is_refused(lab, "good --yes", "InMaintenance").await;
    lab.gateway.cli(&["maintenance", "good", "--end"]).await.exits(0);

    lab.host("other").give_up();
    lab.gateway.cli(&["off", "other"]).await.exits(0);
    is_refused(lab, "good --yes", "BudgetExceeded").await;
    lab.gateway.cli(&["on", "other"]).await.exits(0);

    let mut bare = without_volume(template("bare", "good"));
    bare["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    bare["spec"]["nodeName"] = json!("good");
    lab.create(&[workload("Pod", bare)]).await;
    drill(lab, "good --yes --delete-bare-pods").await.exits(1).says("--delete-emptydir-data");
    drill(lab, "good --yes --delete-emptydir-data").await.exits(1).says("--delete-bare-pods");
    lab.assert_untouched("good");
    assert_as_found(lab, "good", false).await;
    assert!(items(&lab.kube.get(FENCES).await.unwrap()["items"]).is_empty());
}

async fn it_is_stopped_in_the_drain(lab: &Lab) {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "good"}}});
    let budget = json!({"metadata": {"name": "good"}, "spec": spec});
    lab.kube.call("POST", BUDGETS, &budget).await.unwrap();
    let line = "good --yes --drain-timeout 3s --delete-bare-pods --delete-emptydir-data";
    drill(lab, line).await.exits(1).says("NotDrained").says("disruption budget");
    eventually("the bare pod to go", async || lab.pod_on("bare", "good").is_none()).await;
    assert_as_found(lab, "good", false).await;

    for signal in [Signal::HUP, Signal::KILL] {
        let mut process = start(lab, "good");
        says(lab, "disruption budget").await;
        process.signal(signal);
        assert_eq!(process.wait().await.code(), (signal == Signal::HUP).then_some(1));
        if signal == Signal::KILL {
            let refusal = drill(lab, "good --yes").await.exits(1).json();
            let (_, way_back) = text(&refusal["error"]["message"]).split_once("run: ").unwrap();
            for command in way_back.split(" && ") {
                lab.plane.kubectl(&Vec::from_iter(command.split(' ').skip(1))).await.exits(0);
            }
        }
        assert_as_found(lab, "good", false).await;
    }
    lab.assert_untouched("good");

    // A guard that comes up during the drain is the controller's to find.
    let mut process = start(lab, "good");
    says(lab, "disruption budget").await;
    exclude(lab, json!("true")).await;
    lab.kube.call("DELETE", &format!("{BUDGETS}/good"), &Value::Null).await.unwrap();
    assert_eq!(process.wait().await.code(), Some(1));
    says(lab, "(OptedOut)").await;
    exclude(lab, Value::Null).await;
    assert_eq!(lab.bmc("good").commands(), []);
    assert_as_found(lab, "good", false).await;
    lab.runs_on("good", SPARE).await;
}

async fn it_passes(lab: &Lab) {
    lab.host("good").give_up();
    let boot = async || node(lab, "good").await["status"]["nodeInfo"]["bootID"].clone();
    let before = boot().await;
    let result = drill(lab, "good --yes").await.exits(0).json();
    assert_eq!(lab.bmc("good").commands(), [Off, On]);
    assert_ne!(boot().await, before);
    assert!(result["seconds"].as_object().unwrap().values().all(Value::is_f64), "{result}");
    assert_as_found(lab, "good", false).await;
    let report = format!("report good --incident {}", text(&result["nodeFence"]));
    run(lab.command(&report)).await.exits(0).says("sending a hard off");
}

async fn it_is_stopped_after_the_off(lab: &Lab) {
    lab.plane.kubectl(&["cordon", "good"]).await.exits(0);
    let mut process = start(lab, "good");
    says(lab, "fallen silent too").await;
    process.signal(Signal::INT);
    assert_eq!(process.wait().await.code(), Some(1));
    assert_eq!(lab.bmc("good").commands(), [Off, On, Off, On]);
    assert_as_found(lab, "good", true).await;
}

async fn it_exposes_crossed_cables(lab: &Lab) {
    is_refused(lab, "left --yes", "IdentityMismatch").await;
    // Only a heartbeat can show this, and on a loaded machine one may be late.
    lab.policy("default", json!({"suspectAfter": "8s"})).await;
    lab.bmc("right").set_identity("", "");
    lab.host("right").give_up();
    let result = drill(lab, "left --yes").await.exits(1).says("wired to another machine").json();
    assert_eq!(result["error"]["reason"], "WrongMachine");
    assert!(items(&result["stoppedNodes"]).contains(&json!("right")), "{result}");
    assert_eq!((lab.bmc("left").commands(), lab.bmc("right").commands()), (vec![], vec![Off, On]));
    assert_as_found(lab, "left", false).await;
    assert_as_found(lab, "right", false).await;
}

async fn an_old_crd_makes_no_fence_of_a_rehearsal(lab: &Lab) {
    let mut crd = lab.kube.get(CRD).await.unwrap();
    let spec = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"];
    spec["x-kubernetes-validations"] = json!([]);
    spec["properties"].as_object_mut().unwrap().retain(|key, _| key != "dryRun" && key != "drill");
    lab.kube.call("PUT", CRD, &crd).await.unwrap();
    // The API server takes a moment, and nothing is stored until it has the new schema.
    let trial = FENCES.replace("/nodef", "/namespaces/default/nodef") + "?dryRun=All";
    let fence = object("NodeFence", json!({"name": "trial"}), json!({"dryRun": true}));
    let is_dropped = async || {
        lab.kube.call("POST", &trial, &fence).await.is_ok_and(|it| it["spec"]["dryRun"].is_null())
    };
    eventually("the field to be dropped", is_dropped).await;
    assert_eq!(dry_run(lab, "spare.dry-run-").await["status"]["reason"], "NoSuchNode");
    is_refused(lab, "spare --yes", "TooOld").await;
    assert_eq!(lab.bmc(SPARE).commands(), []);
}
