//! What the programs print at work: the keys of their JSON, and their metrics.

use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::Surface;
use crate::observability::{add_metrics, lone_controller};
use crate::support::snmpd::{self, Snmpd};
use crate::support::{Process, Rack, Secured, eventually, free_port, http_get};

pub const PORT: &str = "Eth1/0";
const LOGGED: &str = "A fan has failed";

/// Between them, they make the parts of each result appear. `node-2` is dead, `node-3` has a
/// switch port, and `node-4` has something in its event log.
const COMMANDS: &[&str] = &[
    "fence node-4 --hold a",
    "check node-0",
    "fence node-0 --hold a",
    "confirm-off node-0",
    "status node-0",
    "on node-0",
    "holds",
    "release node-0 --hold a",
    "report node-0 --kubeconfig none",
    "drill node-0 --kubeconfig none",
    "on node-0",
    "reboot node-0",
    "off node-0",
    "maintenance node-1 --for 1h",
    "maintenance node-1 --for 2h",
    "check node-2",
    "status node-2",
    "attest node-2 --reason unplugged",
    "attest node-2 --end",
    "off node-1",
    "fence node-1 --hold a",
    "reboot node-1",
    "check node-3",
    "confirm-off node-3 --hold b",
    "confirm-isolated node-3 --hold b",
    "isolate node-0 --hold b",
    "isolate node-3 --hold b",
    "confirm-isolated node-3 --hold b",
    "targets",
    "report a --kubeconfig kubeconfig",
    "doctor --kubeconfig kubeconfig",
];

pub async fn json_keys_and_gateway_metrics(mut switch: Snmpd, surface: &mut Surface) {
    let rack = Rack::new(5).await;
    let mut config = rack.config();
    config["targets"][2]["deviceTimeout"] = json!("1s");
    rack.machines[2].set_dead(true);
    config["credentials"]["snmp"] = snmpd::credentials();
    config["targets"][3]["ports"] = json!([switch.port(PORT)]);
    rack.machines[4].log_event("Critical", LOGGED);
    let metrics = add_metrics(&mut config);
    let Secured { gateway, .. } = Secured::start(config, &["ops"]).await;
    let _cluster = super::cluster::serve(&gateway).await;
    let mut note = async |line: &str| {
        let arguments: Vec<_> = line.split(' ').chain(["-o", "json"]).collect();
        keys(arguments[0], &gateway.cli(&arguments).await.json(), surface);
    };
    for &line in COMMANDS {
        note(line).await;
    }
    // Only a barrier that cannot be lifted is listed as lifting.
    switch.stop();
    note("release node-3 --hold b --rebooted").await;
    let history = ["history", "node-4", "-o", "json"];
    eventually("the event log", async || gateway.cli(&history).await.stdout.contains(LOGGED)).await;
    note("history node-4").await;
    note("history").await;
    let export = gateway.cli(&["state", "export", "--config", "fencegate.yaml"]).await;
    keys("export", &export.exits(0).json(), surface);
    series(&http_get(&metrics, "/metrics").await, surface);
}

/// The labels of `node_trouble` appear only with a node in trouble, so `kubernetes::monitoring`
/// checks those.
pub async fn controller_metrics(surface: &mut Surface) {
    let (mut command, metrics, _cluster, folder) = lone_controller().await;
    folder.cli(&["certs", "init", "--server", "127.0.0.1", "--client", "ops"]).await.exits(0);
    command.args(["--gateway", &format!("https://127.0.0.1:{}", free_port())]);
    command.args(["--ca", "ca.crt", "--cert", "ops.crt", "--key", "ops.key"]);
    let _process = Process::spawn(&mut command, &folder.path("controller.log"));
    eventually("the metrics port", async || TcpStream::connect(&metrics).await.is_ok()).await;
    series(&http_get(&metrics, "/metrics").await, surface);
}

/// A key is named after the key or the command that holds it, since results share their parts.
fn keys(parent: &str, value: &Value, surface: &mut Surface) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| keys(parent, item, surface)),
        // The keys of these two are data.
        Value::Object(fields) if !["labels", "records"].contains(&parent) => {
            for (key, value) in fields {
                surface.insert(format!("json {parent}.{key}"));
                keys(key, value, surface);
            }
        }
        _ => {}
    }
}

/// Each metric with its type, and each of its labels.
fn series(metrics: &str, surface: &mut Surface) {
    let mut family = "";
    for line in metrics.lines() {
        if let Some((name, kind)) = line.strip_prefix("# TYPE ").and_then(|it| it.split_once(' ')) {
            surface.insert(format!("metric {name}: {kind}"));
            family = name;
        } else if let Some((_, labels)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            let labels = labels.split(',').filter_map(|pair| pair.split_once('='));
            surface.extend(labels.map(|(label, _)| format!("metric {family}{{{label}}}")));
        }
    }
}
