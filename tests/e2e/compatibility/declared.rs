//! What the binary says about itself: its flags, configuration keys and CRDs.

use serde_json::{Value, json};

use super::Surface;
use crate::support::{Gateway, fencegate, run};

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
        let (_, keys) = error.split_once("use one of").unwrap_or_else(|| panic!("{path}: {error}"));
        surface.extend(keys.split('`').skip(1).step_by(2).map(|key| format!("config {path}{key}")));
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
