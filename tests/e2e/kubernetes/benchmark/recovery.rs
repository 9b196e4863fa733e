//! One node fails at a time, with simulated kubelets. Each kind of failure has its own cluster.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::timeline::{Runs, Timeline};
use super::{create_policy, random_pause, start};
use crate::bench::{Section, sized};
use crate::kubernetes::lab::workloads::{SPARE, template, volume, workload};
use crate::kubernetes::lab::{Controller, Fate, Host, Lab, ROOM};

/// Past the five minutes after which Kubernetes gives up on a node's pods.
const STOCK_WATCH: Duration = Duration::from_secs(7 * 60);
/// For the last of the clusters to start, and for a controller to reach every node.
const SETTLING: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq)]
enum Victims {
    Workers,
    WithTheirBmcs,
    Leaders,
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn recovery_times() {
    let mut section = Section::begin("recovery", &Runs::COLUMNS).await;
    ROOM.add_permits(4);
    let quick = || json!({"unreachableAfter": "15s", "isolate": "WhenPowerUnknown", "afterRelease": "StayOff"});
    let power_loss_and_others = async {
        let runs = repeat("Power loss", json!({}), Victims::Workers, Host::lose_power).await;
        (runs, single_runs().await)
    };
    let ((power, others), panic, dark, leader, leader_panic, stock) = tokio::join!(
        power_loss_and_others,
        repeat("Panic", quick(), Victims::Workers, Host::panic),
        repeat("The BMC dies too", quick(), Victims::WithTheirBmcs, Host::lose_power),
        repeat("Power loss of the leader", json!({}), Victims::Leaders, Host::lose_power),
        repeat("Panic of the leader", quick(), Victims::Leaders, Host::panic),
        stock_kubernetes(),
    );
    let repeated = [&power, &leader, &panic, &leader_panic, &dark];
    repeated.into_iter().chain(&others).for_each(|runs| section.row(runs.row()));
    section.plot("Where the seconds go", Runs::chart(&repeated).draw());
    let is_quick = power.median() <= 5.0 && power.worst() <= 7.0;
    section.goal("a power loss in a median of 5 s, and 7 s at worst", is_quick);
    section.goal("a panic in 20 s at worst", panic.worst() <= 20.0);
    section.goal("a node that dies with its BMC in 25 s at worst", dark.worst() <= 25.0);
    let extra = (leader.worst() - power.worst()).max(leader_panic.worst() - panic.worst());
    section.goal("at most 5 s more for the leader's node", extra <= 5.0);
    section.note(&format!("Without fencegate, 7 minutes after a power loss, {stock}."));
    section.publish();
}

async fn repeat(failure: &'static str, policy: Value, victims: Victims, fail: fn(&Host)) -> Runs {
    let names: Vec<_> = (0..sized(20)).map(|number| format!("n{number}")).collect();
    let nodes: Vec<_> = names.iter().map(String::as_str).collect();
    let mut lab = start(&nodes).await;
    let _switch = match victims {
        Victims::WithTheirBmcs => Some(lab.switch(&nodes).await.expect("run hack/lab")),
        _ => None,
    };
    lab.deploy(&nodes).await;
    create_policy(&lab, "default", policy).await;
    let mut leader =
        controller_on(&lab, if victims == Victims::Leaders { "n0" } else { SPARE }).await;
    sleep(SETTLING).await;

    let mut timelines = Vec::new();
    for (node, next) in nodes.iter().zip(nodes.iter().skip(1).chain([&SPARE])) {
        let mut standby = None;
        if victims == Victims::Leaders {
            let running = nodes.len() + 1 - timelines.len();
            standby.insert(controller_on(&lab, next).await).has_probes("answering", running).await;
        }
        random_pause().await;
        if let Some(standby) = standby {
            leader = standby;
        }
        lab.bmc(node).stall(victims == Victims::WithTheirBmcs);
        fail(lab.host(node));
        timelines.push(Timeline::follow(&lab, node, node).await);
        leader.shows("leader 1").await;
    }
    Runs { failure, timelines }
}

async fn controller_on(lab: &Lab, node: &str) -> Controller {
    lab.controller_with(&["--node-name", node], |_| Fate::Pass).await
}

/// Under the default policy, but for the isolation.
async fn single_runs() -> Vec<Runs> {
    let nodes = ["hung", "dark", "slow", "stateful"];
    let mut lab = start(&nodes).await;
    let _switch = lab.switch(&["dark"]).await.expect("run hack/lab");
    lab.deploy(&nodes[..3]).await;
    let set = workload("StatefulSet", template("stateful", "stateful"));
    lab.create(&[volume("stateful").to_vec(), vec![set]].concat()).await;
    lab.starts_on("stateful", "stateful").await;
    lab.slow_down_bmc("slow", Duration::from_secs(4));
    let dark = json!({"matchLabels": {"kubernetes.io/hostname": "dark"}});
    create_policy(&lab, "dark", json!({"nodeSelector": dark, "isolate": "WhenPowerUnknown"})).await;
    create_policy(&lab, "default", json!({})).await;
    let _controller = lab.controller().await;
    sleep(SETTLING * 2).await;

    let mut all = Vec::new();
    for (node, failure) in [
        ("stateful", "Power loss, a StatefulSet"),
        ("slow", "Power loss, a BMC at 4 s a request"),
        ("hung", "Only the kubelet hangs"),
        ("dark", "The BMC dies too, no `unreachableAfter`"),
    ] {
        random_pause().await;
        lab.bmc(node).stall(node == "dark");
        if node == "hung" {
            lab.host(node).hang()
        } else {
            lab.host(node).lose_power()
        }
        all.push(Runs { failure, timelines: vec![Timeline::follow(&lab, node, node).await] });
    }
    all
}

async fn stock_kubernetes() -> String {
    let lab = start(&["n0", "n1", "n2"]).await;
    let apps = [("Deployment", "web"), ("StatefulSet", "db")];
    for (kind, app) in apps {
        lab.create(&[volume(app).to_vec(), vec![workload(kind, template(app, "n0"))]].concat())
            .await;
        lab.starts_on(app, "n0").await;
    }
    lab.host("n0").lose_power();
    sleep(STOCK_WATCH / 10 * sized(10) as u32).await;
    let state = |(kind, app)| match lab.pod_on(app, SPARE) {
        Some(pod) => format!("a {kind}'s is {}", pod["status"]["phase"].as_str().unwrap()),
        None => format!("a {kind} has none"),
    };
    apps.map(state).join(" and ")
}
