//! The state in Kubernetes: the API server is slow, lossy or away, or someone meddles.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fencegate_proto::v1::{ErrorReason, ListHoldsRequest};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::backup::{export, import, moves_through};
use super::cluster::{Cluster, HOME, Namespace, install_gateways, state_in};
use super::{Site, Store, leader_faults};
use crate::kubernetes::lab::{Call, Fate};
use crate::support::etcd::Etcd;
use crate::support::{Gateway, Rack, eventually, eventually_some, refused};

const CASES_AT_ONCE: usize = 4;

/// One test, because a control plane takes longer to start than most cases take to run.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn the_state_in_kubernetes_outlasts_every_fault() {
    let Some(mut cluster) = Cluster::start().await else { return };
    let moves = async |first| moves_to_and_from_the_other_stores(first, &cluster).await;
    let mut cases = vec![
        cluster.case("slow", a_slow_api_server_still_lets_a_fence_through),
        cluster.case("meddling", a_state_that_is_edited_restored_or_deleted_is_not_led),
        cluster.case("lossy", a_lost_reply_or_a_silent_connection_fails_no_call),
        cluster.case("late write", the_late_write_of_a_frozen_leader_is_refused),
        cluster.case("role", the_role_reaches_only_two_objects_and_its_loss_shows),
        cluster.case("full", a_full_state_refuses_new_holds_and_takes_a_release),
        cluster.case("moves", moves),
    ];
    cases.extend(leader_faults::on_kubernetes(&cluster));
    stream::iter(cases).for_each_concurrent(CASES_AT_ONCE, |case| case).await;
    holds_outlast_an_outage_and_a_new_release(&mut cluster).await;
}

fn writes_the_state(call: &Call) -> bool {
    !call.body["binaryData"].is_null()
}

async fn a_slow_api_server_still_lets_a_fence_through(namespace: Namespace) {
    let site = Site::on(namespace, 1, json!({})).await;
    site.store.relay.intercept(|_| Fate::Delay(Duration::from_secs(3)));
    // The short lease runs out first.
    eventually("the lead to end", async || !site.first.gateway.is_serving().await).await;
    site.holds().await;
    site.cli("fence node-0 --hold slow --timeout 100s").await.exits(0);
    assert!(!site.rack.machines[0].is_on());

    site.store.relay.intercept(|_| Fate::Pass);
    assert_eq!(site.holds().await, ["slow"]);
}

async fn a_lost_reply_or_a_silent_connection_fails_no_call(namespace: Namespace) {
    let mut site = Site::on(namespace, 2, json!({})).await;
    let api = site.first.gateway.api();
    for (node, is_silent) in [("node-0", false), ("node-1", true)] {
        let mut seen = BTreeSet::new();
        site.store.relay.intercept(move |call| {
            match (
                !call.body["metadata"].is_null() && seen.insert(call.body.to_string()),
                is_silent,
            ) {
                (true, false) => Fate::LoseReply,
                (true, true) => Fate::Delay(Duration::from_secs(600)),
                (false, _) => Fate::Pass,
            }
        });
        api.fence(node, node).await.unwrap();
    }
    api.release("node-0", "node-0").await.unwrap();
    site.first.gateway.kill().await;
    assert_eq!(site.holds().await, ["node-1"]);
}

async fn the_late_write_of_a_frozen_leader_is_refused(namespace: Namespace) {
    let mut site = Site::on(namespace, 1, json!({})).await;
    let api = site.first.gateway.api();
    api.fence("node-0", "kept").await.unwrap();
    let caught = Arc::new(Mutex::new(None));
    let net = Arc::clone(&caught);
    site.store.relay.intercept(move |call| {
        if !writes_the_state(call) || net.lock().get_or_insert(call.body.clone()) != &call.body {
            return Fate::Pass;
        }
        Fate::Delay(Duration::from_secs(600))
    });
    let release = tokio::spawn(async move { api.release("node-0", "kept").await });
    let write = eventually_some("the write", async || caught.lock().clone()).await;
    site.first.gateway.signal(Signal::STOP);
    let (kube, path) = (&site.store.as_gateway, site.store.state());
    // It could still land now.
    kube.call("MERGE", &format!("{path}?dryRun=All"), &write).await.unwrap();

    site.second.leads().await;
    assert!(kube.call("MERGE", &path, &write).await.unwrap_err().contains("Conflict"));
    site.first.gateway.signal(Signal::CONT);
    release.await.unwrap().unwrap_err();
    site.first.stands_by().await;
    site.second.gateway.terminate().await;
    assert_eq!(site.holds().await, ["kept"]);
}

async fn a_state_that_is_edited_restored_or_deleted_is_not_led(namespace: Namespace) {
    let mut site = Site::on(namespace, 1, json!({})).await;
    let (admin, state, lease) = (site.store.admin.clone(), site.store.state(), site.store.lease());
    let content = |of: Value| json!({"data": of["data"], "binaryData": of["binaryData"]});
    let older = content(admin.get(&state).await.unwrap());

    // A label does no harm, and neither does the loss of the Lease alone.
    admin.merge(&state, json!({"metadata": {"labels": {"team": "a"}}})).await;
    site.cli("fence node-0 --hold kept").await.exits(0);
    assert_eq!(admin.get(&state).await.unwrap()["metadata"]["labels"]["team"], "a");
    admin.call("DELETE", &lease, &Value::Null).await.unwrap();
    let is_witnessed = async || {
        let found = admin.get(&lease).await.unwrap_or_default();
        found["metadata"]["annotations"]["fencegate.io/commit"].is_string()
    };
    eventually("a new Lease", is_witnessed).await;
    assert_eq!(site.holds().await, ["kept"]);

    let latest = content(admin.get(&state).await.unwrap());
    let edited = json!({"binaryData": {"state": "e30="}});
    for (patch, words) in [(edited, "is corrupt"), (older, "an older one")] {
        admin.merge(&state, patch).await;
        site.first.says(words).await;
        site.second.says(words).await;
    }
    admin.merge(&state, latest).await;
    assert_eq!(site.holds().await, ["kept"]);

    // Even a gateway that starts afterwards knows, from the Lease.
    let backup = export(&site.first.gateway).await.exits(0).stdout;
    admin.call("DELETE", &state, &Value::Null).await.unwrap();
    for replica in [&mut site.first, &mut site.second] {
        replica.says("was deleted").await;
        replica.gateway.terminate().await;
    }
    site.first.gateway.join().await;
    site.first.says("was deleted").await;
    site.first.gateway.cli(&["on", "node-0"]).await.exits(1);
    assert!(!site.rack.machines[0].is_on());

    // The remedy that it names.
    site.first.gateway.terminate().await;
    admin.call("DELETE", &lease, &Value::Null).await.unwrap();
    import(&site.first.gateway, backup).await.exits(0);
    site.first.gateway.launch().await;
    assert_eq!(site.holds().await, ["kept"]);
}

async fn the_role_reaches_only_two_objects_and_its_loss_shows(namespace: Namespace) {
    let site = Site::on(namespace, 1, json!({})).await;
    let Namespace { name, admin, as_gateway, .. } = &site.store;
    let core = format!("/api/v1/namespaces/{name}");
    for (method, path, body) in [
        ("GET", format!("{core}/secrets/fencegate-state"), Value::Null),
        ("GET", format!("{core}/configmaps"), Value::Null),
        ("GET", format!("{core}/configmaps/other"), Value::Null),
        ("POST", format!("{core}/configmaps"), json!({"metadata": {"name": "other"}})),
        ("DELETE", site.store.state(), Value::Null),
        ("GET", site.store.lease().replace("-gateway", "-controller"), Value::Null),
    ] {
        let refusal = as_gateway.call(method, &path, &body).await.unwrap_err();
        assert!(refusal.contains("Forbidden"), "{refusal}");
    }

    let rules = admin.get(&site.store.role()).await.unwrap()["rules"].take();
    let mut read_only = rules.clone();
    read_only[0]["verbs"] = json!(["get"]);
    for (rules, words) in [(read_only, "chart's Role"), (rules, "200 OK")] {
        admin.merge(&site.store.role(), json!({"rules": rules})).await;
        site.first.says(words).await;
        site.second.says(words).await;
    }
}

/// Adds a long history, and the hold `large`, which brings the lasting records to this size.
fn padded(backup: &Value, bytes: usize) -> String {
    let (mut backup, key) = (backup.clone(), |kind: &str, row: u64| format!("{kind}/{row:018}"));
    let records = &mut backup["records"];
    let decode = |value: &Value| BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap();
    let mut hold: Value = serde_json::from_slice(&decode(&records[key("hold", 1)])).unwrap();
    hold["id"] = json!("large");
    records[key("hold", 2)] = BASE64_STANDARD.encode(hold.to_string()).into();
    let lasting = records.as_object().unwrap().iter().filter(|(key, _)| !key.starts_with("event"));
    let taken: usize = lasting.map(|(key, value)| key.len() + decode(value).len() + 12).sum();
    hold["reason"] = json!("x".repeat(bytes - taken));
    records[key("hold", 2)] = BASE64_STANDARD.encode(hold.to_string()).into();
    for row in 100..5000 {
        records[key("event", row)] = records[key("event", 1)].clone();
    }
    backup.to_string()
}

async fn a_full_state_refuses_new_holds_and_takes_a_release(namespace: Namespace) {
    let rack = Rack::new(2).await;
    let mut config = rack.config();
    let mut gateway = Gateway::start(config.clone()).await;
    gateway.api().fence("node-0", "a").await.unwrap();
    let backup = export(&gateway).await.exits(0).json();
    gateway.terminate().await;
    let (_cable, state) = namespace.connect(&mut gateway).await;
    config["state"] = state;
    gateway.configure(config);
    import(&gateway, padded(&backup, 929 << 10)).await.exits(1).says("has room for");
    import(&gateway, padded(&backup, (928 << 10) - 100)).await.exits(0).says("oldest events");

    gateway.launch().await;
    let api = gateway.api();
    let refusal = refused(api.fence("node-1", "b").await, ErrorReason::StoreUnavailable);
    assert!(refusal.message.contains("is full") && rack.machines[1].commands().is_empty());
    let holds = api.raw().list_holds(ListHoldsRequest::default()).await.unwrap().into_inner();
    assert!(holds.store_failure.unwrap().message.contains("is full"));
    gateway.cli(&["maintenance", "node-1", "--for", "1h"]).await.exits(1).says("Release holds");
    api.fence("node-0", "a").await.unwrap();

    // An off needs no hold, but its records do not fit. That must not block what follows.
    api.power_off("node-1").await.unwrap_err();
    eventually("a new term", async || gateway.log().matches("leading").count() > 1).await;
    assert_eq!(rack.machines[1].commands(), []);
    api.release("node-0", "large").await.unwrap();
    api.fence("node-1", "b").await.unwrap();
    assert!(!rack.machines[1].is_on());
}

async fn moves_to_and_from_the_other_stores(first: Namespace, cluster: &Cluster) {
    let (etcd, second) = (Etcd::start(1).await.unwrap(), cluster.new_namespace().await);
    let mut gateway = Gateway::stopped();
    let (_cable, state) = first.connect(&mut gateway).await;
    moves_through(gateway, &[state, etcd.state(), state_in(&second.name), json!("last")]).await;
}

async fn holds_outlast_an_outage_and_a_new_release(cluster: &mut Cluster) {
    let mut site = Site::on(cluster.namespace(HOME).await, 2, json!({})).await;
    let (machines, api) = (site.rack.machines.clone(), site.first.gateway.api());
    api.fence("node-0", "kept").await.unwrap();

    cluster.plane.kill_api_server();
    let (repeat, off) = tokio::join!(api.fence("node-0", "kept"), api.power_off("node-1"));
    assert!(repeat.is_err() && off.is_err(), "{repeat:?} {off:?}");
    site.first.says("control plane is up").await;
    site.second.says("control plane is up").await;
    machines[0].set_on(true);
    cluster.plane.start_api_server().await;
    assert_eq!(site.holds().await, ["kept"]);
    eventually("the breach to be answered", async || !machines[0].is_on()).await;
    assert_eq!(machines[1].commands(), []);

    site.first.gateway.terminate().await;
    site.second.gateway.terminate().await;
    cluster.plane.helm(&["uninstall", "fencegate"]).await.exits(0);
    cluster.token = install_gateways(&cluster.plane).await;
    site.store = cluster.namespace(HOME).await;
    site.first.cable = site.store.connect(&mut site.first.gateway).await.0;
    site.first.gateway.launch().await;
    assert_eq!(site.holds().await, ["kept"]);
}
