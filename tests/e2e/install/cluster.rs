//! The chart's life on a real control plane, with its pods run from the image.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use super::kubelet::{Kubelet, Running};
use super::podman::Podman;
use super::{source, write};
use crate::kubernetes::lab::api::{condition, is_true, items, text};
use crate::kubernetes::lab::workloads::SPARE;
use crate::kubernetes::lab::{CHART, Lab, POLICIES};
use crate::support::{Output, PASSWORD, eventually, http_get, lab, markdown, run};

const NODE: &str = "worker";
/// The nodes that the chart's pods may use, once the worker is to fail.
const STEADY: [&str; 2] = ["steady", SPARE];

#[tokio::test]
async fn the_chart_installs_recovers_a_node_upgrades_and_uninstalls_without_a_trace() {
    let Some(podman) = Podman::with_image().await else { return };
    let Some(mut lab) = Lab::with(&[NODE, STEADY[0]]).await else { return };
    lab.gateway.terminate().await;
    let kubelet = Kubelet { lab: &lab, podman: &podman };
    let restricted = "pod-security.kubernetes.io/enforce=restricted";
    lab.plane.kubectl(&["label", "namespace", "fencegate", restricted]).await.exits(0);

    the_defaults_run_and_arm_nothing(&kubelet).await;

    let notes = add_a_gateway(&lab).await;
    make_certificates(&lab, &notes.stdout).await;
    let gateway = start_pods(&kubelet, "first").await;
    eventually("the node to be fit", async || is_true(&lab.nodes.named(NODE), "Fenceable")).await;
    lab.deploy(&[NODE]).await;
    lab.policy("default", json!({"dryRun": true})).await;
    lab.host(NODE).lose_power();
    lab.fence(NODE, "DryRun").await;
    lab.assert_untouched(NODE);
    lab.policy("default", json!({"dryRun": false})).await;
    lab.runs_on(NODE, SPARE).await;
    lab.fence(NODE, "LeftOff").await;
    kubelet.exec(&gateway, &["fencegate", "fence", NODE, "--hold", "by-hand"]).await.exits(0);
    the_status_page_shows_the_hold_and_the_incident(&kubelet).await;

    // Even an uninstall in the middle of an incident loses neither it nor a hold.
    lab.plane.helm(&["uninstall", "fencegate"]).await.exits(0);
    await_no_pods(&kubelet).await;
    deploy(&lab, "second").await;
    let gateway = start_pods(&kubelet, "second").await;
    let export = ["fencegate", "state", "export", "--config=/etc/fencegate/config/fencegate.yaml"];
    kubelet.exec(&gateway, &export).await.exits(0).says("Exported");
    deploy(&lab, "third").await;
    let gateway = start_pods(&kubelet, "third").await;
    uninstall_as_documented(&kubelet, &gateway).await;
}

async fn the_defaults_run_and_arm_nothing(kubelet: &Kubelet<'_>) {
    let lab = kubelet.lab;
    let upgrade = lab.plane.helm(&["upgrade", "fencegate", CHART, "--reset-values"]).await;
    upgrade.exits(0).says("The controller has no gateway");
    let pods = kubelet.pods("controller", 2, |_| true).await;
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
    assert_eq!(pods[0]["spec"]["priority"], 2_000_000_000);
    kubelet.start(&pods[0]).await;
    let verdict = async || condition(&lab.nodes.named(NODE), "Fenceable")["status"] == "Unknown";
    eventually("the controller to miss its gateway", verdict).await;
    assert_eq!(lab.kube.get(POLICIES).await.unwrap()["items"], json!([]));
}

/// Gives the notes that Helm prints.
async fn add_a_gateway(lab: &Lab) -> Output {
    let mut config = lab.rack.config();
    config["credentials"]["bmc"] = json!({"secretDir": "/etc/fencegate/secrets/bmc"});
    for (index, node) in [NODE].iter().chain(&STEADY).enumerate() {
        config["targets"][index]["name"] = json!(node);
    }
    let keys = config.as_object().unwrap().iter().map(|(key, value)| format!("{key}: {value}\n"));
    write(lab.plane.path("inventory.yaml"), String::from_iter(keys));

    let login = json!({"username": "admin", "password": PASSWORD});
    let metadata = json!({"name": "bmc", "namespace": "fencegate"});
    let disk = json!({
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "hostPath": {"path": "/nonexistent"},
        "claimRef": {"namespace": "fencegate", "name": "fencegate-gateway"},
    });
    lab.create(&[
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": login}),
        json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "state"}, "spec": disk}),
    ])
    .await;
    lab.plane.kubectl(&[&["label", "nodes"][..], &STEADY, &["steady=yes"]].concat()).await.exits(0);
    deploy(lab, "first").await
}

async fn deploy(lab: &Lab, tag: &str) -> Output {
    let steady = json!({"steady": "yes"});
    let values = json!({
        "image": {"tag": tag},
        "controller": {"nodeSelector": steady},
        "gateway": {"enabled": true, "secrets": ["bmc"], "nodeSelector": steady},
        // With `hosts` it listens on its pod's address, where the test can reach it.
        "ui": {"enabled": true, "hosts": ["page.example"], "nodeSelector": steady},
    });
    write(lab.plane.path("values.json"), values.to_string());
    let files = ["--values=values.json", "--set-file=gateway.config=inventory.yaml"];
    let upgrade = ["upgrade", "--install", "fencegate", CHART];
    lab.plane.helm(&[&upgrade[..], &files].concat()).await.exits(0)
}

/// Runs the commands that the notes give for it.
async fn make_certificates(lab: &Lab, notes: &str) {
    let is_wanted = |line: &&str| line.contains(" certs ") || line.contains(" create secret ");
    let commands: Vec<_> = notes.lines().filter(is_wanted).collect();
    assert_eq!(commands.len(), 3, "{notes}");
    run(shell(lab, &commands.join("\n"))).await.exits(0);
}

async fn the_status_page_shows_the_hold_and_the_incident(kubelet: &Kubelet<'_>) {
    let lab = kubelet.lab;
    let manual = fs::read_to_string(source("docs/status-page.md")).unwrap();
    let (_, section) = manual.split_once("## Run it in Kubernetes").unwrap();
    let certificate = markdown::code(section, "sh").next().unwrap();
    run(shell(lab, certificate)).await.exits(0);
    let page = kubelet.start(&kubelet.pods("ui", 1, |_| true).await[0]).await;
    let address = format!("{}:7624", page.address);
    for (path, words) in [("/", "by-hand"), ("/cluster", "LeftOff")] {
        eventually(words, async || http_get(&address, path).await.contains(words)).await;
    }
}

/// Waits for the pods of that tag, starts the gateway and one controller, and gives the former.
async fn start_pods(kubelet: &Kubelet<'_>, tag: &str) -> Running {
    let is_new = |pod: &Value| text(&pod["spec"]["containers"][0]["image"]).ends_with(tag);
    let controllers = kubelet.pods("controller", 2, is_new).await;
    let gateway = kubelet.start(&kubelet.pods("gateway", 1, is_new).await[0]).await;
    kubelet.start(&controllers[0]).await;
    gateway
}

pub async fn await_no_pods(kubelet: &Kubelet<'_>) {
    for component in ["controller", "gateway", "ui"] {
        kubelet.pods(component, 0, |_| true).await;
    }
}

async fn uninstall_as_documented(kubelet: &Kubelet<'_>, gateway: &Running) {
    let lab = kubelet.lab;
    let manual = fs::read_to_string(source("docs/install.md")).unwrap();
    let section = manual.split("\n## ").find(|it| it.starts_with("Uninstalling")).unwrap();
    let blocks = markdown::code(section, "sh");
    let [end, list, hand_back, remove] = Vec::from_iter(blocks).try_into().unwrap();
    let socket = format!("unix:{}", gateway.volume("run").join("fencegate.sock").display());
    let follow = async |script: &str| {
        let mut command = shell(lab, script);
        command.env("FENCEGATE_GATEWAY", &socket);
        run(command).await.exits(0)
    };

    follow(end).await;
    follow(list).await.says("by-hand").says("Returning").says("tainted: worker");
    follow(&hand_back.replace("worker-1", NODE)).await;
    eventually("nothing to be listed", async || !follow(list).await.stdout.contains(NODE)).await;
    let holds = follow("fencegate holds -o json").await.json();
    assert!(holds == json!([]) && lab.bmc(NODE).is_on() && !lab.is_tainted(NODE), "{holds}");

    // A real kubelet would stop the pods while Helm waits for them.
    let (uninstall, rest) = remove.split_once('\n').unwrap();
    follow(uninstall).await;
    await_no_pods(kubelet).await;
    follow(rest).await;
    let kinds = "nodes,crds,clusterroles,clusterrolebindings,roles,rolebindings,pvc,\
                 validatingadmissionpolicies,validatingadmissionpolicybindings";
    let left = lab.plane.kubectl(&["get", kinds, "--all-namespaces", "-o=json"]).await.exits(0);
    for object in items(&left.json()["items"]) {
        assert!(!object.to_string().to_lowercase().contains("fence"), "{object:#}");
    }
}

/// A shell that has fencegate, kubectl and helm, and knows only the lab's cluster.
pub fn shell(lab: &Lab, script: &str) -> Command {
    let [kubectl, helm] = lab::tools(["kubectl", "helm"]).unwrap();
    let programs = [Path::new(env!("CARGO_BIN_EXE_fencegate")), &kubectl, &helm];
    let folders = programs.map(|it| it.parent().unwrap());
    let path = env::join_paths(folders.iter().chain(&["/usr/bin", "/bin"].map(Path::new)));
    let mut command = Command::new("/bin/bash");
    command.env_clear().env("PATH", path.unwrap()).env("HOME", lab.plane.path(""));
    command.env("KUBECONFIG", lab.plane.path("admin.kubeconfig")).current_dir(lab.plane.path(""));
    command.args(["-euo", "pipefail", "-c", script]);
    command
}
