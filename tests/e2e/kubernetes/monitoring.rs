//! An incident, as a real Prometheus and a trace collector see it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::lab::api::text;
use super::lab::workloads::{SPARE, object};
use super::lab::{Lab, Setup};
use crate::observability::collector::Collector;
use crate::observability::{ALERTS, add_metrics};
use crate::support::{Gateway, Process, eventually, free_port, http_get, lab, run};

const DASHBOARD: &str = include_str!("../../../deploy/dashboard.json");
const MANUAL: &str = include_str!("../../../docs/monitoring.md");

struct Prometheus {
    promtool: PathBuf,
    address: String,
    _server: Process,
}

impl Prometheus {
    fn start([server, promtool]: [PathBuf; 2], beside: &Gateway, targets: [&str; 2]) -> Self {
        let job = |at: &str| json!({"job_name": at, "static_configs": [{"targets": [at]}]});
        let config =
            json!({"global": {"scrape_interval": "1s"}, "scrape_configs": targets.map(job)});
        beside.write("prometheus.yml", config.to_string());
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(server);
        command.env_clear().current_dir(beside.path("")).args(["--web.listen-address", &address]);
        command.args(["--config.file", "prometheus.yml", "--storage.tsdb.path", "prometheus"]);
        Self { promtool, address, _server: Process::spawn(&mut command, &beside.path("prom.log")) }
    }

    /// Waits until the query has had a result at some time.
    async fn finds(&self, query: &str) {
        let ever = format!("count_over_time(({query})[10m:1s])");
        eventually(query, async || {
            let mut command = Command::new(&self.promtool);
            command.env_clear().args([
                "query",
                "instant",
                &format!("http://{}", self.address),
                &ever,
            ]);
            let output = run(command).await;
            assert!(!output.stderr.contains("bad_data"), "{query}: {}", output.stderr);
            output.stdout.contains("=>")
        })
        .await;
    }
}

/// Each metric's name in `text`, with the braces that follow it.
fn selectors(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices("fencegate_").map(|(start, _)| {
        let rest = &text[start..];
        let (name, rest) =
            rest.split_at(rest.find(|c: char| !c.is_alphabetic() && c != '_').unwrap());
        (name, if rest.starts_with('{') { &rest[..=rest.find('}').unwrap()] } else { "" })
    })
}

fn families(metrics: &str) -> impl Iterator<Item = String> {
    let types = metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
    types.map(|(name, kind)| match kind {
        "counter" => format!("{name}_total"),
        "info" => format!("{name}_info"),
        _ => name.into(),
    })
}

#[tokio::test]
async fn the_dashboard_the_alerts_and_a_trace_show_an_incident() {
    let Some(programs) = lab::tools(["prometheus", "promtool"]) else { return };
    let (collector, mut overrides) = (Collector::start(None).await, json!({}));
    let metrics = add_metrics(&mut overrides);
    let setup = Setup { nodes: &["dead", "unreachable"], overrides, ..Setup::default() };
    let Some(mut lab) = Lab::start(setup).await else { return };
    (lab.variables, lab.gateway.variables) = (collector.variables(), collector.variables());
    lab.gateway.restart().await;
    lab.bmc("unreachable").set_dead(true);
    let controller = lab.controller().await;
    let prometheus = Prometheus::start(programs, &lab.gateway, [&metrics, &controller.metrics]);
    lab.policy("default", json!({})).await;
    lab.deploy(&["dead"]).await;
    prometheus.finds("sum(up) == 2").await;

    lab.host("dead").lose_power();
    lab.runs_on("dead", SPARE).await;
    let uid = text(&lab.fence("dead", "Evicted").await["metadata"]["uid"]).replace('-', "");
    lab.create(&[object("NodeFence", json!({"name": "unreachable"}), json!({}))]).await;
    lab.fence("unreachable", "Blocked").await;

    let call = "fencegate.v1.FencingService/Fence";
    let chain = collector.chain(["incident", "fence node", call, "fence", "redfish read"]).await;
    assert_eq!([&chain[1].0, &chain[4].0], ["fencegate-controller", "fencegate-gateway"]);
    assert_eq!(hex::encode(&chain[4].1.trace_id), uid);
    collector.chain(["incident", "evict"]).await;

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    for panel in panels.filter(|panel| panel["type"] != "row") {
        for target in panel["targets"].as_array().unwrap() {
            let query = text(&target["expr"]).replace("$__rate_interval", "1m");
            prometheus.finds(&query.replace("$gateway", ".*").replace("$controller", ".*")).await;
        }
    }
    for (name, labels) in selectors(ALERTS).collect::<BTreeSet<_>>() {
        // A trouble has a series only while a machine is in it.
        let labels = if name.ends_with("_trouble") { "" } else { labels };
        prometheus.finds(&format!("{name}{labels}")).await;
    }
    for trouble in [r#"node="dead",trouble="left_off""#, r#"node="unreachable",trouble="blocked""#]
    {
        prometheus.finds(&format!("fencegate_controller_node_trouble{{{trouble}}}")).await;
    }
    let served = http_get(&metrics, "/metrics").await + &controller.metrics().await;
    let documented: BTreeSet<_> = selectors(MANUAL).map(|(name, _)| name.to_owned()).collect();
    assert_eq!(families(&served).collect::<BTreeSet<_>>(), documented);
    assert!(http_get(&controller.metrics, "/readyz").await.ends_with("leader\n"));
}
