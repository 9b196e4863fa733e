//! The leading gateway stops, dies, freezes or is cut off. Each case runs on both shared stores.

use fencegate_proto::v1::ErrorReason;
use rustix::process::Signal;
use serde_json::json;
use tonic_health::pb::health_check_response::ServingStatus;

use super::cluster::{Case, Cluster};
use super::{Site, Store};
use crate::support::{eventually, http_get, refused};

macro_rules! on_both_stores {
    ($($case:ident,)*) => {
        mod on_etcd {
            $(#[tokio::test]
            async fn $case() {
                let Some(etcd) = crate::support::etcd::Etcd::start(3).await else { return };
                super::$case(etcd).await;
            })*
        }

        pub fn on_kubernetes(cluster: &Cluster) -> Vec<Case<'_>> {
            vec![$(cluster.case(stringify!($case), $case)),*]
        }
    };
}

on_both_stores! {
    a_standby_refuses_calls_until_the_leader_hands_over,
    a_leader_killed_mid_fence_leaves_all_that_it_knew,
    a_leader_that_wakes_from_a_freeze_confirms_nothing_and_sends_nothing,
    the_command_line_leaves_a_frozen_leader_for_the_new_one,
    a_leader_cut_off_from_its_store_acts_on_nothing_and_its_late_writes_are_void,
    a_leader_that_fences_its_own_machine_leaves_the_rest_to_the_standby,
}

async fn a_standby_refuses_calls_until_the_leader_hands_over(store: impl Store) {
    let mut site = Site::on(store, 2, json!({})).await;
    let standby = site.second.gateway.api();
    refused(standby.fence("node-0", "a").await, ErrorReason::NotLeader);
    refused(standby.status("node-0").await, ErrorReason::NotLeader);
    site.second.gateway.cli(&["holds"]).await.exits(1).says("standby");
    assert_eq!(site.second.gateway.health().await, Some(ServingStatus::NotServing));
    assert!(http_get(&site.second.metrics, "/metrics").await.contains("\nfencegate_leader 0\n"));
    assert_eq!(site.rack.machines[0].commands(), []);

    let fence = site.stuck_fence(0).await;
    site.first.gateway.terminate().await;
    site.rack.machines[0].ignore_commands(false);
    fence.await.exits(0);
    assert!(!site.rack.machines[0].is_on());
    assert!(http_get(&site.second.metrics, "/metrics").await.contains("\nfencegate_leader 1\n"));
}

async fn a_leader_killed_mid_fence_leaves_all_that_it_knew(store: impl Store) {
    let mut site = Site::on(store, 6, json!({"budgets": [{"maxOff": 4}]})).await;
    let machines = site.rack.machines.clone();
    for line in [
        "fence node-0 --hold confirmed",
        "fence node-1 --hold spent",
        "release node-1",
        "off node-2",
        "maintenance node-5 --for 1h",
    ] {
        site.cli(line).await.exits(0);
    }
    machines[2].ignore_commands(true);
    site.cli("on node-2 --timeout 1s").await.exits(1);
    let fence = site.stuck_fence(3).await;
    let history = site.first.gateway.api().events().await;

    site.first.gateway.kill().await;
    let api = site.second.leads().await;
    assert!(api.events().await.starts_with(&history));
    assert_eq!(site.holds().await, ["confirmed", "pending"]);
    refused(api.power_on("node-0").await, ErrorReason::Held);
    refused(api.fence("node-1", "spent").await, ErrorReason::HoldReleased);
    site.cli("confirm-off node-2 --timeout 2s").await.exits(1).says("power-on");
    refused(api.fence("node-4", "more").await, ErrorReason::BudgetExceeded);
    refused(api.fence("node-5", "more").await, ErrorReason::InMaintenance);

    // The command line has followed the lead, and still waits for its fence.
    machines[3].ignore_commands(false);
    fence.await.exits(0).says("confirmed off");
    assert!(!machines[3].is_on() && machines[4].is_on());
    machines[0].set_on(true);
    eventually("the breach to be answered", async || !machines[0].is_on()).await;
}

async fn a_leader_that_wakes_from_a_freeze_confirms_nothing_and_sends_nothing(store: impl Store) {
    let mut site = Site::on(store, 2, json!({})).await;
    let (machines, old) = (site.rack.machines.clone(), site.first.gateway.api());
    old.fence("node-0", "confirmed").await.unwrap();
    machines[1].ignore_commands(true);
    let pending = old.spawn_fence("node-1", "pending");
    eventually("an off command", async || !machines[1].commands().is_empty()).await;

    site.first.gateway.signal(Signal::STOP);
    let new = site.second.leads().await;
    machines[1].ignore_commands(false);
    new.confirmed("pending").await;
    for node in ["node-0", "node-1"] {
        new.release(node, "").await.unwrap();
        new.power_on(node).await.unwrap();
    }
    let sent = machines.iter().map(|machine| machine.commands()).collect::<Vec<_>>();

    // In the sleeper's memory both holds stand, and both machines are in breach.
    let repeated = old.spawn_fence("node-0", "confirmed");
    site.first.gateway.signal(Signal::CONT);
    pending.await.unwrap().unwrap_err();
    refused(repeated.await.unwrap(), ErrorReason::NotLeader);
    site.first.stands_by().await;

    // In its next term it knows what the other did.
    site.second.gateway.terminate().await;
    site.first.leads().await;
    assert_eq!(site.holds().await, [""; 0]);
    assert_eq!(machines.iter().map(|machine| machine.commands()).collect::<Vec<_>>(), sent);
    assert!(machines.iter().all(|machine| machine.is_on()));
    old.fence("node-0", "again").await.unwrap();
    assert!(!machines[0].is_on());
}

async fn the_command_line_leaves_a_frozen_leader_for_the_new_one(store: impl Store) {
    let mut site = Site::on(store, 1, json!({})).await;
    let fence = site.stuck_fence(0).await;
    site.first.gateway.signal(Signal::STOP);
    site.rack.machines[0].ignore_commands(false);
    fence.await.exits(0);
    assert!(!site.rack.machines[0].is_on());
}

async fn a_leader_cut_off_from_its_store_acts_on_nothing_and_its_late_writes_are_void(
    store: impl Store,
) {
    let mut site = Site::on(store, 3, json!({})).await;
    let (machines, old) = (site.rack.machines.clone(), site.first.gateway.api());
    old.fence("node-0", "kept").await.unwrap();
    old.fence("node-1", "off-already").await.unwrap();

    site.first.cable.cut();
    let (release, fence, repeat) = tokio::join!(
        old.release("node-0", "kept"),
        old.fence("node-2", "late"),
        old.fence("node-1", "off-already"),
    );
    assert!(release.is_err() && fence.is_err() && repeat.is_err(), "{release:?} {repeat:?}");
    site.second.leads().await;
    assert!(http_get(&site.first.metrics, "/readyz").await.starts_with("HTTP/1.1 503"));

    site.first.cable.mend();
    site.first.stands_by().await;
    site.second.gateway.kill().await;
    site.first.leads().await;
    assert_eq!(site.holds().await, ["kept", "off-already"]);
    assert_eq!(machines[2].commands(), []);
}

async fn a_leader_that_fences_its_own_machine_leaves_the_rest_to_the_standby(store: impl Store) {
    // Long enough for the leader to die before it can confirm.
    let defaults = json!({"settle": "3s", "deviceTimeout": "30s", "probeInterval": "never"});
    let mut site = Site::on(store, 1, json!({"defaults": defaults})).await;
    let machine = site.rack.machines[0].clone();
    let fence = site.first.gateway.api().spawn_fence("node-0", "own");
    eventually("the off", async || !machine.is_on()).await;
    site.first.gateway.kill().await;
    fence.await.unwrap().unwrap_err();

    // Nobody repeats the call, so the standby can know the hold only from the store.
    let api = site.second.leads().await;
    api.confirmed("own").await;
    refused(api.power_on("node-0").await, ErrorReason::Held);
}
