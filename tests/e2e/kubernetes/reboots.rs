//! A reboot is waited for, and a crash leaves its evidence.

use std::time::Duration;

use fencegate_sim::Command;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::time::sleep;

use super::lab::api::{NODES, items, text};
use super::lab::workloads::SPARE;
use super::lab::{Lab, Setup};
use crate::support::kdump::Sender;
use crate::support::{eventually, eventually_some};

const ANNOUNCEMENT: &str = "fencegate.io/reboot-until";

async fn announce(lab: &Lab, node: &str, value: Option<String>) {
    let patch = json!({"metadata": {"annotations": {ANNOUNCEMENT: value}}});
    lab.kube.merge(&format!("{NODES}/{node}"), patch).await;
}

#[tokio::test]
async fn a_rebooting_node_is_spared_and_a_crashed_one_leaves_a_dump_and_its_event_log() {
    let Some(sender) = Sender::find() else { return };
    let nodes = &["booting", "announced", "leased", "crashed"];
    let overrides = json!({"kdump": "127.0.0.1:0"});
    let Some(lab) = Lab::start(Setup { nodes, overrides, ..Setup::default() }).await else {
        return;
    };
    // A BMC that has said so since before the node was last healthy is only stuck.
    lab.bmc("crashed").reboot();
    lab.gateway.cli(&["status", "crashed"]).await.exits(0).says("booting");
    let _controller = lab.controller().await;
    lab.deploy(nodes).await;
    let crash_dump = json!({"nmi": true, "wait": "10s"});
    lab.policy("default", json!({"rebootGrace": "1h", "crashDump": crash_dump})).await;

    announce(&lab, "announced", Some("soon".into())).await;
    eventually("the complaint", async || {
        let events = lab.kube.get("/api/v1/events?fieldSelector=reason=InvalidAnnouncement").await;
        events.is_ok_and(|it| it["items"][0]["involvedObject"]["name"] == "announced")
    })
    .await;
    let until = Timestamp::now() + Duration::from_secs(3600);
    announce(&lab, "announced", Some(format!("{until:.0}"))).await;
    lab.host("announced").lose_power();
    lab.fence("announced", "Rebooting").await;

    lab.host("booting").hang();
    lab.bmc("booting").reboot();
    lab.fence("booting", "Rebooting").await;
    sleep(Duration::from_secs(8)).await;
    lab.host("booting").thaw();
    lab.fence("booting", "CameBack").await;
    lab.assert_untouched("booting");
    lab.assert_untouched("announced");

    lab.bmc("announced").log_event("Critical", "Power supply 1 has failed");
    announce(&lab, "announced", None).await;

    let spec = json!({
        "holderIdentity": "node-maintenance",
        "renewTime": MicroTime(Timestamp::now()),
        "leaseDurationSeconds": 3600,
    });
    let namespace = json!({"metadata": {"name": "medik8s-leases"}});
    lab.kube.call("POST", "/api/v1/namespaces", &namespace).await.unwrap();
    let leases = "/apis/coordination.k8s.io/v1/namespaces/medik8s-leases/leases";
    let lease = json!({"metadata": {"name": "node-leased"}, "spec": spec});
    lab.kube.call("POST", leases, &lease).await.unwrap();
    lab.host("leased").lose_power();
    lab.fence("leased", "Rebooting").await;

    let addresses =
        json!({"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}});
    lab.kube.merge(&format!("{NODES}/crashed/status"), addresses).await;
    lab.host("crashed").hang();
    eventually("the NMI", async || lab.bmc("crashed").nmis() > 0).await;
    let _messages = sender.start(&lab.gateway, "127.0.0.1");
    let fence = lab.fence("crashed", "Fenced").await;
    let dump = text(&fence["status"]["evidence"]["crashDump"]);
    assert_eq!(dump, "an NMI was sent; the wait ran out while kdump's messages still came");
    assert_eq!(lab.bmc("crashed").commands()[..2], [Command::Nmi, Command::Off]);

    lab.runs_on("announced", SPARE).await;
    let entries = eventually_some("the event log", async || {
        let fence = lab.fence_now("announced", "LeftOff")?;
        items(&fence["status"]["eventLog"]["entries"]).last().cloned()
    });
    let last = entries.await;
    assert_eq!([&last["severity"], &last["message"]], ["critical", "Power supply 1 has failed"]);
    lab.gateway.cli(&["history"]).await.exits(0).says("critical  Power supply 1 has failed");
    lab.assert_untouched("leased");
}
