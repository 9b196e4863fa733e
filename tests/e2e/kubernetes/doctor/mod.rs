//! `fencegate doctor` and a policy's status, from the first day to a protected cluster.

mod benchmark;
mod workloads;

use std::fs;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::lab::api::{NODES, condition, is_true, items, text};
use super::lab::workloads::SPARE;
use super::lab::{Call, Fate, Lab, POLICIES, Setup};
use crate::support::{Output, eventually, eventually_some, fencegate, markdown, run};

const MANUAL: &str = include_str!("../../../../docs/doctor.md");
const ADMIN: &str = "admin.kubeconfig";

#[tokio::test]
async fn doctor_and_the_policys_status_lead_from_the_first_day_to_a_protected_cluster() {
    let setup = Setup {
        nodes: &["good", "odd", "unlisted", "locked"],
        configure: |config| {
            config["targets"][0]["labels"] = json!({"rack": "r1"});
            config["targets"][1]["labels"] = json!({"rack": "r1"});
            config["targets"][2]["name"] = json!("another-name");
            config["budgets"] = json!([{"selector": {"rack": "r1"}, "maxOff": "50%"}]);
        },
        ..Setup::default()
    };
    let Some(lab) = Lab::start(setup).await else { return };
    lab.rack.bmcs[3].set_password("changed");
    lab.deploy(&["good"]).await;
    before_any_controller(&lab).await;

    let writes = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&writes);
    let note_writes = move |call: &Call| {
        if call.path.starts_with(POLICIES) && call.path.ends_with("/status") {
            seen.lock().push(call.body["status"].clone());
        }
        Fate::Pass
    };
    let mut controller = lab.controller_with(&[], note_writes).await;
    arming(&lab).await;
    let written = writes.lock().len();
    workloads::agree_with_the_scheduler(&lab, async || limited_rights(&lab).await).await;
    protected(&lab).await;
    assert_eq!(writes.lock()[written..], [Value::Null; 0], "a status was written without a change");

    controller.process.signal(Signal::TERM);
    controller.process.wait().await;
    with_the_role_and_crd_of_an_earlier_release(&lab).await;
    let report = alone(&lab, ADMIN, &["-o", "json"]).await.exits(1).json();
    assert!(detail(&report, "NoController", "controller").contains("was not renewed"));
    assert_eq!(node(&report, "good")["fit"], Value::Null);
}

/// With a kubeconfig and no way to the gateway.
async fn alone(lab: &Lab, kubeconfig: &str, flags: &[&str]) -> Output {
    let mut command = fencegate();
    command
        .current_dir(lab.plane.path("."))
        .args(["doctor", "--kubeconfig", kubeconfig])
        .args(flags);
    run(command).await
}

async fn with_gateway(lab: &Lab, flags: &[&str]) -> Output {
    let mut command = lab.gateway.command(&[&["doctor"], flags].concat());
    command.env("KUBECONFIG", lab.plane.path(ADMIN));
    run(command).await
}

/// The severity and code of each finding about `name`.
fn found(report: &Value, name: &str) -> Vec<String> {
    let is_about =
        |it: &&Value| items(&it["subjects"]).iter().any(|subject| subject["name"] == name);
    let findings = items(&report["findings"]).iter().filter(is_about);
    findings.map(|it| format!("{} {}", text(&it["severity"]), text(&it["code"]))).collect()
}

#[track_caller]
fn detail<'a>(report: &'a Value, code: &str, name: &str) -> &'a str {
    let findings = items(&report["findings"]).iter().filter(|it| it["code"] == code);
    let subject = findings.flat_map(|it| items(&it["subjects"])).find(|it| it["name"] == name);
    let Some(subject) = subject else { panic!("no {code} of {name} in {report:#}") };
    text(&subject["detail"])
}

fn node<'a>(report: &'a Value, name: &str) -> &'a Value {
    items(&report["nodes"]).iter().find(|it| it["node"] == name).unwrap()
}

async fn before_any_controller(lab: &Lab) {
    let report = with_gateway(lab, &["-o", "json"]).await.exits(1).json();
    assert!(lab.rack.bmcs.iter().all(|bmc| bmc.counts().requests == 0), "a device was asked");
    assert_eq!(found(&report, "controller"), ["problem NoController"]);
    assert_eq!(found(&report, "every node"), ["problem NoPolicy"]);
    assert_eq!(found(&report, "good"), ["unchecked NotChecked"]);
    assert_eq!(found(&report, "unlisted"), ["warning NoTarget"]);
    assert!(detail(&report, "SmallBudget", "r1").contains("rack=r1 allows 1 of its 2 nodes"));

    let report = with_gateway(lab, &["-o", "json", "--check"]).await.exits(1).json();
    assert_eq!(node(&report, "good")["fit"], true);
    assert_eq!(node(&report, "locked")["reason"], "DeviceAuthFailed");

    // The gateway runs no probes here, so `targets` has these verdicts from the checks.
    let stranger = ["check", "good", "--expect-uuid", "ed42956f-d7af-4e7d-ad74-22c19c72dcc4"];
    lab.gateway.cli(&stranger).await.exits(1);
    let targets = lab.gateway.cli(&["targets", "-o", "json"]).await.exits(0).json();
    let [unasked, good] = [&targets[0], &targets[1]];
    assert_eq!((&good["target"], &good["lastProbe"]["fit"]), (&json!("good"), &json!(true)));
    assert!(
        good["lastProbeAgeSeconds"].as_f64() > Some(0.0)
            && unasked["lastProbeAgeSeconds"].is_null()
    );
    lab.gateway.cli(&["targets"]).await.exits(0).says("AGE").says("not fit (DEVICE_AUTH_FAILED)");
}

async fn says_of_good(lab: &Lab, ending: &str) -> Value {
    let said = async || {
        let verdict = condition(&lab.nodes.named("good"), "Fenceable").clone();
        (verdict["reason"] == "Fit" && text(&verdict["message"]).ends_with(ending))
            .then_some(verdict)
    };
    eventually_some(&format!("Fenceable to say `{ending}`"), said).await
}

async fn counts(lab: &Lab, policy: &str, matched: u8, fenceable: u8) {
    eventually(&format!("{policy} to count {matched} and {fenceable}"), async || {
        let policy = lab.kube.get(&format!("{POLICIES}/{policy}")).await.unwrap();
        let generation = &policy["metadata"]["generation"];
        policy["status"]
            == json!({"observedGeneration": generation, "matchedNodes": matched, "fenceableNodes": fenceable})
    })
    .await;
}

async fn arming(lab: &Lab) {
    let first =
        says_of_good(lab, "no FencingPolicy selects the node, so it is fenced only on request.")
            .await;
    let patient = json!({"suspectAfter": "1h", "fenceAfter": "1h", "dryRun": true});
    lab.policy("default", patient).await;
    lab.policy("later", json!({})).await;
    counts(lab, "default", 5, 3).await;
    counts(lab, "later", 0, 0).await;
    lab.plane.kubectl(&["get", "fencingpolicies"]).await.exits(0).says("MATCHED   FENCEABLE");
    says_of_good(lab, "is a dry run, so it is fenced only by hand.").await;

    let exclude = |value| json!({"metadata": {"labels": {"fencegate.io/exclude": value}}});
    lab.kube.merge(&format!("{NODES}/good"), exclude("true")).await;
    counts(lab, "default", 5, 2).await;
    let output =
        alone(lab, ADMIN, &[]).await.exits(1).says("NOT PROTECTED").says("PROBLEM Excluded");
    let output = output.says("warning NoGateway").says("The policy default comes first");
    let output = output.says("no (DeviceAuthFailed)").says("PROBLEM DryRun");
    lab.kube.merge(&format!("{NODES}/good"), exclude("false")).await;

    let remedy = output.stdout.lines().find(|line| line.contains("dryRun")).unwrap();
    let (command, patch) = remedy.split_once(" kubectl ").unwrap().1.split_once(" '").unwrap();
    let command = command.replace("POLICY", "default");
    let words = Vec::from_iter(command.split(' ').chain([patch.trim_end_matches('\'')]));
    lab.plane.kubectl(&words).await.exits(0);
    counts(lab, "default", 5, 3).await;
    let last = says_of_good(lab, "can switch good off.").await;
    assert_eq!(last["lastTransitionTime"], first["lastTransitionTime"]);
}

/// Writes a kubeconfig of that name for a new service account.
async fn user(lab: &Lab, name: &str, binding: &str, role: &str) {
    let (role, account) =
        (format!("--clusterrole={role}"), format!("--serviceaccount=default:{name}"));
    lab.plane.kubectl(&["create", "serviceaccount", name]).await.exits(0);
    lab.plane.kubectl(&["create", binding, name, &role, &account]).await.exits(0);
    let token = lab.plane.kubectl(&["create", "token", name]).await.exits(0).stdout;
    let file = lab.plane.write_kubeconfig(name, &lab.plane.url(), token.trim());
    fs::write(&file, fs::read_to_string(&file).unwrap().replace("\"fencegate\"", "\"default\""))
        .unwrap();
    let may =
        ["auth", "can-i", "list", "pods", &format!("--as=system:serviceaccount:default:{name}")];
    eventually("the binding", async || lab.plane.kubectl(&may).await.code == Some(0)).await;
}

async fn limited_rights(lab: &Lab) {
    user(lab, "tenant", "rolebinding", "view").await;
    let report = alone(lab, "tenant", &["-o", "json"]).await.exits(1).json();
    assert_eq!(found(&report, "Nodes"), ["unchecked Unreadable"]);
    assert!(detail(&report, "Unreadable", "Pods").contains("Only those of the namespace default"));
    assert_eq!(found(&report, "default/Pod/bare"), ["problem BarePod"]);
    assert_eq!(found(&report, "controller"), [""; 0]);
    assert!(items(&report["workloads"]).iter().all(|it| it["moves"] != true));

    lab.plane.write_kubeconfig("stranger", &lab.plane.url(), "wrong");
    alone(lab, "stranger", &[])
        .await
        .exits(1)
        .says("NOT KNOWN TO BE")
        .says("log in to the cluster again");
}

async fn protected(lab: &Lab) {
    let role = markdown::code(MANUAL, "yaml").next().unwrap();
    lab.create(&[serde_saphyr::from_str(role).unwrap()]).await;
    user(lab, "auditor", "clusterrolebinding", "fencegate-doctor").await;
    let report = alone(lab, "auditor", &["-o", "json"]).await.exits(0).json();
    assert_eq!(found(&report, "good"), ["warning NoFallback"]);
    let recoveries =
        ["good", SPARE, "unlisted"].map(|name| node(&report, name)["recovers"].clone());
    assert_eq!(recoveries, ["yes", "yes", "nothing_to_free"]);
    with_gateway(lab, &[]).await.exits(0).says("Protected.");
    alone(lab, ADMIN, &["--gateway", "unix:absent.sock"])
        .await
        .exits(1)
        .says("UNCHECKED NoGateway");
}

async fn with_the_role_and_crd_of_an_earlier_release(lab: &Lab) {
    let kubectl = async |line: &str, patch: Value| {
        let patch = patch.to_string();
        let words = Vec::from_iter(line.split(' ').chain(["--type=json", "-p", &patch]));
        lab.plane.kubectl(&words).await.exits(0);
    };
    let role =
        lab.kube.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/fencegate-controller").await;
    let rules = role.unwrap()["rules"].take();
    let at = items(&rules).iter().position(|rule| rule["resources"][0] == "fencingpolicies/status");
    let remove = |path: &str| json!([{"op": "remove", "path": path}]);
    let old_crd =
        ("patch crd fencingpolicies.fencegate.io", remove("/spec/versions/0/subresources"));
    let old_role =
        ("patch clusterrole fencegate-controller", remove(&format!("/rules/{}", at.unwrap())));
    for ((line, patch), paused, cause) in
        [(old_crd, true, "its CRD has none"), (old_role, false, "forbidden")]
    {
        kubectl(line, patch).await;
        lab.policy("default", json!({"paused": paused})).await;
        // Not through the relay, which takes any refusal for an offence.
        let mut controller = lab.spawn_controller(&lab.plane.url(), &[]);
        let warned = async || {
            let logs = fs::read_dir(lab.plane.path(".")).unwrap().map(|it| it.unwrap().path());
            let logs = logs.filter(|it| it.extension().is_some_and(|ending| ending == "log"));
            let log = String::from_iter(logs.map(|it| fs::read_to_string(it).unwrap()));
            log.lines().any(|it| it.contains("cannot write the status") && it.contains(cause))
        };
        controller.ready(warned).await;
        lab.policy("default", json!({"paused": !paused})).await;
        says_of_good(lab, if paused { "off." } else { "is paused, so it is fenced only by hand." })
            .await;
        assert!(is_true(&lab.nodes.named("good"), "Fenceable"));
        controller.signal(Signal::TERM);
        assert!(controller.wait().await.success());
    }
}

#[tokio::test]
async fn a_wrong_call_or_an_absent_cluster_is_explained() {
    let folder = crate::support::Gateway::stopped();
    let doctor = async |line: &str| folder.cli(&Vec::from_iter(line.split(' '))).await;
    doctor("doctor --kubeconfig absent").await.exits(2).says("absent: No such file");
    doctor("doctor --accept NoRom").await.exits(2).says("no finding has this code");
    folder.write("broken", "users: [{name: a, user: {token: hush}");
    assert!(!doctor("doctor --kubeconfig broken").await.exits(2).stderr.contains("hush"));

    let server = format!("http://127.0.0.1:{}", crate::support::free_port());
    let config = json!({
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
    });
    folder.write("away", config.to_string());
    doctor("doctor --kubeconfig away --context prod").await.exits(2).says("no context prod");
    let report = doctor("doctor --kubeconfig away -o json").await.exits(1).json();
    assert!(report["ok"] == false && detail(&report, "Unreadable", "Nodes").contains("refused"));
}
