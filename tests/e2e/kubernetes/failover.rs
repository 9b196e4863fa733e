//! The controller with a leading gateway and a standby.

use serde_json::json;

use super::lab::workloads::SPARE;
use super::lab::{Lab, Setup};
use crate::failover::cluster::{HOME, install_gateways, state_in};
use crate::support::etcd::Etcd;
use crate::support::eventually;

#[tokio::test]
async fn a_node_is_freed_although_the_leading_gateway_dies_in_its_fence() {
    let Some(etcd) = Etcd::start(1).await else { return };
    let overrides = json!({"state": etcd.state()});
    let setup = Setup { nodes: &["hung"], overrides, ..Setup::default() };
    let Some(mut lab) = Lab::start(setup).await else { return };
    let standby = lab.standby().await;
    let _controller = lab.controller().await;
    lab.policy("default", json!({})).await;
    lab.deploy(&["hung"]).await;

    lab.bmc("hung").ignore_commands(true);
    lab.host("hung").hang();
    eventually("an off command", async || lab.was_sent_off("hung")).await;
    lab.gateway.kill().await;
    eventually("a takeover", async || standby.is_serving().await).await;
    lab.assert_not_evicted("hung");

    lab.bmc("hung").ignore_commands(false);
    lab.runs_on("hung", SPARE).await;
    lab.fence("hung", "Returned").await;
    assert_eq!(standby.api().holds().await, []);
}

#[tokio::test]
async fn with_the_state_in_kubernetes_the_leading_gateways_own_node_is_freed() {
    let Some(mut lab) = Lab::with(&["hung"]).await else { return };
    let token = install_gateways(&lab.plane).await;
    let kubeconfig = lab.plane.write_kubeconfig("gateway.json", &lab.plane.url(), &token);
    let mut config = lab.gateway.config();
    // The settle is long enough for the leader to die before it can confirm.
    (config["state"], config["defaults"]["settle"]) = (state_in(HOME), json!("3s"));
    lab.gateway.terminate().await;
    lab.gateway.configure(config);
    lab.gateway.variables = vec![("KUBECONFIG", kubeconfig.display().to_string())];
    lab.deploy(&["hung"]).await;
    lab.gateway.launch().await;
    let standby = lab.standby().await;
    let _controller = lab.controller().await;
    lab.policy("default", json!({})).await;

    lab.host("hung").hang();
    eventually("the off", async || !lab.bmc("hung").is_on()).await;
    lab.gateway.kill().await;
    lab.assert_not_evicted("hung");

    lab.runs_on("hung", SPARE).await;
    lab.fence("hung", "Returned").await;
    assert_eq!(standby.api().holds().await, []);
}
