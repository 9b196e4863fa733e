//! The probe of the kubelets' ports, against packets that vanish.
//!
//! The policies wait for an hour wherever the probe should not, so no test depends on speed.

use std::time::Duration;

use fencegate_sim::Command::Off;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::lab::api::text;
use super::lab::workloads::SPARE;
use super::lab::{Fate, Lab, Setup};
use crate::support::eventually;

fn patient() -> Value {
    json!({"suspectAfter": "1h", "fenceAfter": "1h"})
}

/// With fewer nodes than this, those that a test has lost would be most of the cluster.
fn with_bystanders<'a>(nodes: &[&'a str]) -> Vec<&'a str> {
    [nodes, &["b1", "b2", "b3", "b4"]].concat()
}

#[tokio::test]
async fn only_the_nodes_own_machine_is_freed_on_a_lost_probe() {
    let apps = ["ipv4", "ipv6", "cycled", "unchecked", "leader"];
    let nodes = with_bystanders(&apps);
    let configure = |config: &mut Value| {
        config["targets"][3]["devices"][0]["identity"] = json!("unchecked");
    };
    let miswired = &[("unchecked", false)];
    let setup = Setup { nodes: &nodes, miswired, is_probed: true, configure, ..Setup::default() };
    let Some(lab) = Lab::start(setup).await else { return };
    lab.deploy(&apps).await;
    lab.policy("default", patient()).await;
    let leader = lab.controller_with(&["--node-name", "leader"], |_| Fate::Pass).await;
    leader.shows("leader 1").await;
    let standby = lab.controller().await;
    for controller in [&leader, &standby] {
        controller.has_probes("answering", nodes.len() + 1).await;
    }

    // Its BMC is that of a machine which is off, and shows no identity that would give that away.
    lab.bmc("unchecked").set_identity("00000000-0000-0000-0000-000000000000", "");
    lab.bmc("unchecked").set_on(false);
    lab.host("unchecked").port().lose(100);
    leader.has_probes("lost", 1).await;
    for node in ["ipv4", "ipv6"] {
        lab.host(node).lose_power();
        lab.runs_on(node, SPARE).await;
    }
    let left_off = lab.fence("ipv4", "LeftOff").await;
    assert!(text(&left_off["status"]["message"]).contains("power cycle"), "{left_off}");
    lab.assert_untouched("unchecked");

    drop(leader);
    lab.host("leader").lose_power();
    lab.runs_on("leader", SPARE).await;
    assert!(standby.process.log().contains("the leader's machine is off"));

    // The second half of a power cycle comes under the hold.
    lab.host("cycled").lose_power();
    lab.runs_on("cycled", SPARE).await;
    // A node that has run again must be silent for this long before the incident goes on.
    lab.policy("default", json!({"suspectAfter": "5s"})).await;
    lab.bmc("cycled").set_on(true);
    lab.returns("cycled").await;
}

#[tokio::test]
async fn a_lost_probe_alone_switches_nothing_off_and_a_panic_is_not_waited_for() {
    let apps = ["panicked", "hung", "firewalled", "lossy", "restarting", "dark"];
    let nodes = with_bystanders(&apps);
    let setup = Setup { nodes: &nodes, is_probed: true, ..Setup::default() };
    let Some(mut lab) = Lab::start(setup).await else { return };
    let Some(_switch) = lab.switch(&["dark"]).await else { return };
    lab.deploy(&apps).await;
    let policy = json!({
        "suspectAfter": "5s",
        "unreachableAfter": "6s",
        "fenceAfter": "1h",
        "isolate": "WhenPowerUnknown",
    });
    lab.policy("default", policy).await;
    let controller = lab.controller().await;
    let all = nodes.len() + 1;
    controller.has_probes("answering", all).await;

    lab.host("panicked").panic();
    lab.runs_on("panicked", SPARE).await;
    lab.returns("panicked").await;
    assert_eq!(lab.bmc("panicked").commands().first(), Some(&Off));

    lab.host("hung").hang();
    lab.bmc("dark").stall(true);
    lab.host("dark").lose_power();
    lab.runs_on("dark", SPARE).await;
    lab.fence("dark", "Isolated").await;

    // The controller is cut off from every node, as by a NetworkPolicy.
    let cut_off = |percent| nodes.iter().for_each(|node| lab.host(node).port().lose(percent));
    cut_off(100);
    controller.has_probes("lost", nodes.len()).await;
    sleep(Duration::from_secs(8)).await;
    cut_off(0);
    controller.has_probes("lost", 1).await;

    lab.host("lossy").port().lose(36);
    lab.host("firewalled").port().lose(100);
    let connections = |node| lab.host(node).port().connections_so_far();
    let before = connections("restarting");
    lab.host("restarting").port().start();
    eventually("the probe to return", async || connections("restarting") > before).await;
    sleep(Duration::from_secs(8)).await;
    // Its kernel cannot be heard, but the heartbeats have shown that this means nothing.
    lab.host("firewalled").hang();
    lab.fence("firewalled", "NotOff").await;
    sleep(Duration::from_secs(4)).await;

    for node in ["hung", "firewalled", "lossy", "restarting"] {
        lab.assert_untouched(node);
    }
    assert!(connections("lossy") <= 5 && connections(SPARE) == 1);
}
