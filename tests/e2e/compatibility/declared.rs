//! What the binary says about itself, such as its flags, configuration keys and CRDs, and the
//! chart's values.

use std::fs;

use serde_json::{Value, json};

use super::Surface;
use crate::observability::lone_controller;
use crate::support::{Gateway, Process, eventually, fencegate, run};

async fn stdout(arguments: &str) -> String {
    let mut command = fencegate();
    command.args(arguments.split_whitespace());
    run(command).await.exits(0).stdout
}

/// Every command, with its flags and the environment variables that stand in for them.
pub async fn flags(surface: &mut Surface) {
    let mut commands = vec![String::new()];
    while let Some(command) = commands.pop() {
        let help = stdout(&format!("{command} -h")).await;
        let name = format!("fencegate{command}");
        surface.insert(format!("command {name}"));
        let mut heading = "";
        for line in help.lines() {
            let indent = line.len() - line.trim_start().len();
            let words = line.split([' ', ',', '=', '[']).filter(|word| !word.is_empty());
            match indent {
                0 => heading = line,
                2 if heading == "Commands:" => {
                    let subcommand = words.take(1).filter(|word| *word != "help");
                    commands.extend(subcommand.map(|word| format!("{command} {word}")));
                }
                2 | 6 => {
                    let flags = words.take_while(|word| word.starts_with('-'));
                    surface.extend(flags.map(|flag| format!("flag {name} {flag}")));
                }
                _ => {}
            }
        }
        let variables = help.split("[env:").skip(1).filter_map(|rest| rest.split('=').next());
        surface.extend(variables.map(|variable| format!("variable {name} {}", variable.trim())));
    }
}

/// Puts an unknown key into each section in turn. The error lists the known ones.
pub async fn configuration_keys(surface: &mut Surface) {
    let target = |device: Value| json!({"targets": [{"name": "a", "devices": [device]}]});
    let device =
        |key: &str, value: &Value| target(json!({"address": "redfish://127.0.0.1", key: value}));
    let probe = &json!({"zzzzzz": 1});
    let provider = json!({"address": "vsphere://127.0.0.1", "scope": probe});
    let etcd = json!({"endpoints": ["https://127.0.0.1:1"], "tls": probe});
    let with_port =
        json!({"name": "a", "devices": [{"address": "redfish://127.0.0.1"}], "ports": [probe]});
    let sections = [
        ("", probe.clone()),
        ("budgets.", json!({"budgets": [probe]})),
        ("clients.", json!({"clients": [probe]})),
        ("credentials.NAME.", json!({"credentials": {"a": probe}})),
        ("defaults.", json!({"defaults": probe})),
        ("notify.", json!({"notify": [probe]})),
        ("notify.tls.", json!({"notify": [{"url": "https://127.0.0.1", "tls": probe}]})),
        ("providers.", json!({"providers": [probe]})),
        ("providers.scope.", json!({"providers": [provider]})),
        ("state.", json!({"state": probe})),
        ("state.etcd.", json!({"state": {"etcd": probe}})),
        ("state.etcd.tls.", json!({"state": {"etcd": etcd}})),
        ("state.kubernetes.", json!({"state": {"kubernetes": probe}})),
        ("storage.", json!({"storage": [probe]})),
        ("targets.", json!({"targets": [probe]})),
        ("targets.devices.", target(probe.clone())),
        ("targets.devices.identity.", device("identity", probe)),
        ("targets.devices.options.NAME.", device("options", &json!({"a": probe}))),
        ("targets.devices.rateLimit.", device("rateLimit", probe)),
        ("targets.devices.ssh.", device("ssh", probe)),
        ("targets.devices.tls.", device("tls", probe)),
        ("targets.ports.", json!({"targets": [with_port]})),
        ("tls.", json!({"tls": probe})),
    ];
    let gateway = Gateway::stopped();
    for (path, mut config) in sections {
        config.as_object_mut().unwrap().entry("targets").or_insert(json!([]));
        gateway.configure(config);
        let error = gateway.cli(&["validate", "--config", "fencegate.yaml"]).await.exits(2).stderr;
        surface.extend(choices(&error).map(|key| format!("config {path}{key}")));
    }
}

fn choices(error: &str) -> impl Iterator<Item = &str> {
    let (_, words) = error.split_once("use one of").unwrap_or_else(|| panic!("{error}"));
    words.split('`').skip(1).step_by(2)
}

/// What a receiver can ask each program for.
pub async fn notification_events(surface: &mut Surface) {
    let notify = json!([{"url": "https://127.0.0.1", "events": ["zzzzzz"]}]);
    let (mut controller, _, _cluster, folder) = lone_controller().await;
    folder.configure(json!({"targets": [], "notify": notify}));
    folder.write("notify.yaml", json!({"notify": notify}).to_string());
    let error = folder.cli(&["validate", "--config", "fencegate.yaml"]).await.exits(2).stderr;
    surface.extend(choices(&error).map(|event| format!("notification gateway {event}")));

    // A controller goes on without its receivers, and only logs the mistake.
    let log = folder.path("controller.log");
    let _process = Process::spawn(controller.args(["--notify", "notify.yaml"]), &log);
    let mistake = || {
        let log = fs::read_to_string(&log).unwrap();
        let mut lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        lines.find(|line| line.contains("use one of")).map(String::from)
    };
    eventually("the controller's complaint", async || mistake().is_some()).await;
    let error = mistake().unwrap();
    surface.extend(choices(&error).map(|event| format!("notification controller {event}")));
}

/// A NodeFence's reasons. The CRD allows any word, so only the source lists them.
pub fn reasons(surface: &mut Surface) {
    let source = include_str!("../../../src/controller/crd/reason.rs");
    let variants = source.lines().skip_while(|line| *line != "pub enum Reason {");
    let words =
        variants.take_while(|line| *line != "}").filter_map(|it| it.trim().strip_suffix(','));
    let words = words.filter(|word| word.chars().all(|c| c.is_ascii_alphanumeric()));
    surface.extend(words.map(|word| format!("reason {word}")));
}

pub fn chart_values(surface: &mut Surface) {
    let schema = include_str!("../../../deploy/chart/values.schema.json");
    values("", &serde_json::from_str(schema).unwrap(), surface);
}

fn values(path: &str, node: &Value, surface: &mut Surface) {
    for (name, field) in node["properties"].as_object().into_iter().flatten() {
        surface.insert(format!("chart {path}{name}"));
        values(&format!("{path}{name}."), field, surface);
    }
}

/// Each field with its type, and each value that it allows.
pub async fn crd_fields(surface: &mut Surface) {
    let definitions: Vec<Value> = serde_saphyr::from_multiple(&stdout("crds").await).unwrap();
    for definition in &definitions {
        for version in definition["spec"]["versions"].as_array().unwrap() {
            let name = [&definition["spec"]["names"]["kind"], &version["name"]];
            let name = name.map(|part| part.as_str().unwrap()).join("/");
            schema(&name, &version["schema"]["openAPIV3Schema"], surface);
        }
    }
}

fn schema(path: &str, node: &Value, surface: &mut Surface) {
    surface.insert(format!("crd {path}: {}", node["type"].as_str().unwrap_or("any")));
    let values = node["enum"].as_array().into_iter().flatten();
    surface.extend(values.map(|value| format!("crd {path} = {value}")));
    for (name, field) in node["properties"].as_object().into_iter().flatten() {
        schema(&format!("{path}.{name}"), field, surface);
    }
    if let Some(items) = node.get("items") {
        schema(&format!("{path}[]"), items, surface);
    }
}
