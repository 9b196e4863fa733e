//! Metrics, probes, logs and traces, and the alerts, runbook and dashboard that rest on them.
//!
//! `kubernetes::monitoring` has what needs a controller too.

mod alerts;
pub mod collector;
mod logs;
mod metrics;
mod notify;
pub mod receivers;
mod secrets;
mod traces;

use std::process::Command;

use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::{Gateway, free_port};

pub const ALERTS: &str = include_str!("../../../deploy/alerts.yaml");
pub const RUNBOOK: &str = include_str!("../../../docs/runbook.md");

/// Gives the configuration a `metrics` address, and returns it.
pub fn add_metrics(config: &mut Value) -> String {
    let address = format!("127.0.0.1:{}", free_port());
    config["metrics"] = json!(address);
    address
}

/// A controller whose cluster is a port that answers nothing: its command, its metrics address,
/// that port, and the folder that it runs in.
pub async fn lone_controller() -> (Command, String, TcpListener, Gateway) {
    let (cluster, folder) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Gateway::stopped());
    let server = format!("http://{}", cluster.local_addr().unwrap());
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "current-context": "a",
    });
    folder.write("kubeconfig", kubeconfig.to_string());
    let metrics = format!("127.0.0.1:{}", free_port());
    let mut command = folder.command(&["controller", "--metrics", &metrics]);
    command.env("KUBECONFIG", "kubeconfig");
    (command, metrics, cluster, folder)
}
