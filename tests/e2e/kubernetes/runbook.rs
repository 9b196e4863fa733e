//! Every command of the runbook works, and so do those of four how-to guides.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::json;

use super::lab::api::name;
use super::lab::{Lab, Setup};
use crate::observability::{RUNBOOK, add_metrics};
use crate::support::{lab, markdown, run};

const GUIDES: [&str; 4] = ["dark-rack", "firmware-update", "kernel-update", "post-mortem"];

#[tokio::test]
async fn every_command_of_the_runbook_succeeds() {
    let Some([kubectl, ..]) = lab::tools(["kubectl", "curl", "openssl"]) else { return };
    let mut overrides = json!({});
    let metrics = add_metrics(&mut overrides);
    let configure =
        |config: &mut serde_json::Value| config["targets"][1]["labels"] = json!({"rack": "a"});
    let setup =
        Setup { nodes: &["dead", "target", "asked-for"], overrides, configure, ..Setup::default() };
    let Some(lab) = Lab::start(setup).await else { return };
    let _controller = lab.controller().await;
    lab.policy("default", json!({})).await;
    lab.deploy(&["dead"]).await;
    lab.host("dead").lose_power();
    let incident = lab.fence("dead", "LeftOff").await;
    lab.plane.kubectl(&["delete", "fencingpolicy", "default"]).await.exits(0);
    ["target", "asked-for"].iter().for_each(|node| lab.host(node).give_up());

    let gateway = &lab.gateway;
    let init =
        ["certs", "init", "--dir", "pki", "--server", "gw.example", "--client", "gw.example"];
    gateway.cli(&init).await.exits(0);
    symlink(kubectl, gateway.path("kubectl")).unwrap();
    symlink(env!("CARGO_BIN_EXE_fencegate"), gateway.path("fencegate")).unwrap();
    let guides = GUIDES.map(|name| {
        let path = format!("{}/docs/how-to/{name}.md", env!("CARGO_MANIFEST_DIR"));
        fs::read_to_string(path).unwrap().replace("worker-1", "dead")
    });
    let entries = RUNBOOK.split("\n### ").skip(1).chain(guides.iter().map(String::as_str));
    for (index, entry) in entries.enumerate() {
        let blocks = markdown::code(entry, "sh");
        let (script, hold) = (blocks.collect::<String>(), format!("hold-{index}"));
        assert!(!script.is_empty(), "no command in {entry}");
        if script.contains("$TARGET") || script.contains("rack=a") {
            gateway.api().fence("target", &hold).await.unwrap();
            if !script.contains("$HOLD") {
                gateway.api().release("target", "").await.unwrap();
            }
        }

        let mut shell = Command::new("/bin/bash");
        shell.args(["-euxo", "pipefail", "-c", &script]).current_dir(gateway.path("")).env_clear();
        shell.env("PATH", format!("{}:/usr/bin:/bin", gateway.path("").display()));
        shell.env("HOME", gateway.path("")).env("KUBECONFIG", lab.plane.path("admin.kubeconfig"));
        shell.envs([
            ("FENCEGATE_GATEWAY", gateway.address().as_str()),
            ("CONFIG", "fencegate.yaml"),
            ("FENCE", name(&incident)),
            ("HOLD", &hold),
            ("INSTANCE", &metrics),
            ("NAME", "gw.example"),
            ("NODE", "asked-for"),
            ("TARGET", "target"),
        ]);
        run(shell).await.exits(0);
        gateway.api().release("target", "").await.unwrap();
    }
    lab.fence("asked-for", "Fenced").await;
    assert!(!lab.bmc("asked-for").is_on());
}
