//! The same failures on real kubelets. Each kind has its own sandbox, so they can run together.

use serde_json::{Value, json};

use super::timeline::{Runs, Timeline};
use super::{create_policy, random_pause, with_defaults};
use crate::bench::{Section, sized};
use crate::kubernetes::lab::api::{NODES, is_true, items};
use crate::kubernetes::lab::real::Kubelets;
use crate::kubernetes::lab::real::records::{self, APP, Records, overlapping};
use crate::kubernetes::lab::workloads::SPARE;
use crate::kubernetes::lab::{Host, LEASES, Lab, Setup};
use crate::support::eventually;

const HOME: &str = "home";

#[tokio::test]
#[ignore = "a benchmark"]
async fn power_loss() {
    repeat("kubelets-power", "Power loss", Host::lose_power).await;
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn panic() {
    repeat("kubelets-panic", "Panic", Host::panic).await;
}

async fn repeat(name: &'static str, failure: &'static str, fail: fn(&Host)) {
    let Some(kubelets) = Kubelets::in_sandbox().await else { return };
    let mut section = Section::begin(name, &Runs::COLUMNS).await;
    let records = Records::new(&kubelets.volumes());
    let setup = Setup { nodes: &[HOME], real: Some(kubelets), ..with_defaults() };
    let lab = Lab::start(setup).await.expect("run hack/lab kubelets");
    let policy = json!({"unreachableAfter": "15s", "afterRelease": "PowerOn"});
    create_policy(&lab, "default", policy).await;
    let controller = lab.controller().await;
    lab.create(&records::manifests(HOME)).await;
    lab.starts_on(APP, HOME).await;
    // A kubelet makes its Lease only at the first renewal after its Node exists.
    for lease in [HOME, SPARE].map(|node| format!("{LEASES}/{node}")) {
        eventually("a Lease", async || lab.kube.get(&lease).await.is_ok()).await;
    }

    let mut timelines = Vec::new();
    for node in [HOME, SPARE].into_iter().cycle().take(sized(20)) {
        controller.has_probes("answering", 2).await;
        random_pause().await;
        fail(lab.host(node));
        timelines.push(Timeline::follow(&lab, node, APP).await);
        let is_usable = |node: &Value| {
            is_true(node, "Ready")
                && items(&node["spec"]["taints"]).is_empty()
                && items(&node["status"]["volumesInUse"]).is_empty()
        };
        eventually("the node to be back", async || is_usable(&lab.nodes.named(node))).await;
        // A node is switched off at most three times an hour.
        let forget = json!({"metadata": {"annotations": {"fencegate.io/switch-offs": null}}});
        lab.kube.merge(&format!("{NODES}/{node}"), forget).await;
    }
    assert_eq!(overlapping(&records.all()).len(), 0);
    section.row(Runs { failure, timelines }.row());
    section.publish();
}
