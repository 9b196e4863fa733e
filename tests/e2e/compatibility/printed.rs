//! What the programs print at work: the keys of their JSON, and their metrics.

use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::Surface;
use crate::observability::{add_metrics, lone_controller};
use crate::support::{Process, Rack, Secured, eventually, free_port, http_get};

/// Between them, they make every part of every result appear. `node-2` is dead.
const COMMANDS: [&str; 20] = [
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
    "off node-1",
    "targets",
    "history",
];

pub async fn json_keys_and_gateway_metrics(surface: &mut Surface) {
    let rack = Rack::new(3).await;
    let mut config = rack.config();
    config["targets"][2]["deviceTimeout"] = json!("1s");
    rack.machines[2].set_dead(true);
    let metrics = add_metrics(&mut config);
    let Secured { gateway, .. } = Secured::start(config, &["ops"]).await;
    for line in COMMANDS {
        let arguments: Vec<_> = line.split(' ').chain(["-o", "json"]).collect();
        keys(arguments[0], &gateway.cli(&arguments).await.json(), surface);
    }
    let export = gateway.cli(&["state", "export", "--config", "fencegate.yaml"]).await;
    keys("export", &export.exits(0).json(), surface);
    keys("doctor", &super::doctor::report().await, surface);
    series(&http_get(&metrics, "/metrics").await, surface);
}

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
