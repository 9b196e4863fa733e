//! etcd loses members, its quorum or its data.

use std::convert::Infallible;

use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::json;
use tokio::net::TcpListener;
use tonic::Status;

use super::Site;
use crate::support::etcd::Etcd;
use crate::support::{Gateway, Rack, eventually, free_port, http_get};

#[tokio::test]
async fn a_fence_outlasts_the_loss_of_any_one_member() {
    let Some(mut site) = Site::start(3, json!({})).await else { return };
    let etcds_leader = site.store.leader().await;
    for node in 0..3 {
        let member = (etcds_leader + node) % 3;
        let fence = site.stuck_fence(node).await;
        site.store.kill(member);
        site.rack.machines[node].ignore_commands(false);
        fence.await.exits(0);
        assert!(!site.rack.machines[node].is_on());
        site.store.launch(member);
        site.store.until_whole().await;
    }
    assert_eq!(site.holds().await, ["pending"; 3]);
}

#[tokio::test]
async fn without_a_quorum_nothing_is_confirmed_and_afterwards_nothing_is_lost() {
    let Some(mut site) = Site::start(2, json!({})).await else { return };
    let (machines, api) = (site.rack.machines.clone(), site.first.gateway.api());
    api.fence("node-0", "kept").await.unwrap();

    // The one that is left goes on for a moment as if it led.
    let survivor = site.store.leader().await;
    let lost = [1, 2].map(|n| (survivor + n) % 3);
    lost.into_iter().for_each(|member| site.store.kill(member));
    let (repeat, off) = tokio::join!(api.fence("node-0", "kept"), api.power_off("node-1"));
    assert!(repeat.is_err() && off.is_err(), "{repeat:?} {off:?}");
    for replica in [&site.first, &site.second] {
        let says_why = async || http_get(&replica.metrics, "/readyz").await.contains("members run");
        eventually("the cause", says_why).await;
        assert!(!replica.gateway.is_serving().await);
    }
    machines[0].set_on(true);

    site.store.launch(lost[0]);
    assert_eq!(site.holds().await, ["kept"]);
    eventually("the breach to be answered", async || !machines[0].is_on()).await;
    assert_eq!(machines[1].commands(), []);
}

#[tokio::test]
async fn gateways_whose_state_was_deleted_do_not_start_from_an_empty_one() {
    let Some(site) = Site::start(1, json!({})).await else { return };
    site.cli("fence node-0").await.exits(0);
    site.store.ctl(&["del", "--prefix", "/fencegate/"]).await.exits(0);
    for replica in [&site.first, &site.second] {
        let says_why = async || http_get(&replica.metrics, "/readyz").await.contains("was deleted");
        eventually("the cause", says_why).await;
        replica.gateway.cli(&["on", "node-0"]).await.exits(1);
    }
    assert!(!site.rack.machines[0].is_on());
}

#[tokio::test]
async fn a_leader_does_not_go_on_from_a_backup_that_lacks_its_own_writes() {
    let Some(mut etcd) = Etcd::start(1).await else { return };
    let (rack, metrics) = (Rack::new(1).await, format!("127.0.0.1:{}", free_port()));
    let (mut gateway, mut config) = (Gateway::stopped(), rack.config());
    (config["state"], config["metrics"]) = (etcd.state(), json!(metrics));
    gateway.configure(config);
    gateway.launch().await;
    etcd.back_up().await;
    gateway.cli(&["fence", "node-0"]).await.exits(0);
    etcd.kill(0);
    eventually("the lead to end", async || !gateway.is_serving().await).await;
    etcd.restore().await;
    let says_why = async || http_get(&metrics, "/readyz").await.contains("an older one");
    eventually("the cause", says_why).await;
    gateway.cli(&["on", "node-0"]).await.exits(1);
    assert!(!rack.machines[0].is_on());
}

#[tokio::test]
async fn a_large_commit_that_its_leader_left_unfinished_counts_whole_or_not_at_all() {
    let Some(mut site) = Site::start(1, json!({})).await else { return };
    site.cli("fence node-0 --hold a").await.exits(0);
    site.second.gateway.terminate().await;
    let records = "/fencegate/records/";
    let holds = format!("{records}hold/");
    let listing = site.store.ctl(&["get", "--prefix", "--keys-only", &holds]).await.exits(0);
    let key = listing.stdout.trim().strip_prefix(records).unwrap().to_owned();

    // A part that deletes the hold, and one that ends the batch.
    let length = |extra| char::from(u8::try_from(key.len()).unwrap() + extra);
    let parts = [format!("\n{}\n{}{key}", length(2), length(0)), "\x10\x01".into()];
    for (stored, expected) in [(1, &["a"][..]), (2, &[])] {
        site.first.gateway.terminate().await;
        for (index, part) in parts[..stored].iter().enumerate() {
            site.store.ctl(&["put", &format!("/fencegate/batch/{index:06}"), part]).await.exits(0);
        }
        site.first.gateway.launch().await;
        assert_eq!(site.holds().await, expected);
        site.cli("confirm-off node-0").await.exits(0);
        let keys = site.store.ctl(&["get", "--prefix", "--keys-only", "/fencegate/"]).await.stdout;
        assert!(
            !keys.contains("/batch/") && keys.contains(&holds) != expected.is_empty(),
            "{keys}"
        );
    }
}

#[tokio::test]
async fn an_etcd_that_is_out_of_space_shows_before_a_fence_needs_it() {
    let Some(mut etcd) = Etcd::start(1).await else { return };
    etcd.kill(0);
    etcd.quota = 1 << 20;
    etcd.launch(0);
    etcd.until_whole().await;
    let rack = Rack::new(1).await;
    let join = async || {
        let (mut gateway, mut config) = (Gateway::stopped(), rack.config());
        let metrics = format!("127.0.0.1:{}", free_port());
        (config["state"], config["metrics"]) = (etcd.state(), json!(metrics));
        gateway.configure(config);
        gateway.join().await;
        (gateway, metrics)
    };
    let says = async |metrics: &str, words: &str| {
        eventually(words, async || http_get(metrics, "/readyz").await.contains(words)).await;
    };
    let (leader, at_leader) = join().await;
    says(&at_leader, "leader").await;
    let (_standby, at_standby) = join().await;
    says(&at_standby, "standby").await;
    leader.cli(&["check", "node-0"]).await.exits(0);

    // One value that does not fit raises the alarm.
    etcd.try_transact(&format!("\nput other {}\n\n\n", "x".repeat(1 << 20))).await;
    etcd.ctl(&["alarm", "list"]).await.says("NOSPACE");
    for metrics in [&at_leader, &at_standby] {
        says(metrics, "disarm its alarm").await;
    }
    leader.cli(&["check", "node-0"]).await.exits(1).says("disarm its alarm");

    etcd.ctl(&["alarm", "disarm"]).await.exits(0);
    for metrics in [&at_leader, &at_standby] {
        says(metrics, "200 OK").await;
    }
}

/// Answers every call as a learner of etcd 3.6 does. Returns its URL.
async fn learner() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let refuse = service_fn(async |_| {
        let status = Status::failed_precondition("etcdserver: rpc not supported for learner");
        Ok::<_, Infallible>(status.into_http::<String>())
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let server = http2::Builder::new(TokioExecutor::new());
            tokio::spawn(server.serve_connection(TokioIo::new(stream), refuse));
        }
    });
    url
}

#[tokio::test]
async fn a_learner_among_the_endpoints_is_passed_over() {
    let Some(etcd) = Etcd::start(1).await else { return };
    let rack = Rack::new(1).await;
    let mut config = rack.config();
    config["state"] = etcd.state();
    let endpoints = config["state"]["etcd"]["endpoints"].as_array_mut().unwrap();
    endpoints.insert(0, learner().await.into());
    Gateway::start(config).await.api().fence("node-0", "a").await.unwrap();
}
