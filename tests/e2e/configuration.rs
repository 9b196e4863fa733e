//! A configuration file, as the commands take it.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Gateway, eventually};

#[tokio::test]
async fn a_mistake_exits_2_with_its_line_and_touches_nothing() {
    let gateway = Gateway::stopped();
    gateway.write("g.yaml", "listen: unix:g.sock\nstate: state\ntargts: []\n");
    for command in ["validate", "serve"] {
        let output = gateway.cli(&[command, "--config", "g.yaml"]).await;
        output.exits(2).says("g.yaml:3: unknown key `targts`; did you mean `targets`?");
    }
    assert!(!gateway.path("state").exists() && !gateway.path("g.sock").exists());
}

#[tokio::test]
async fn an_included_volume_is_followed_and_no_target_drops_out_unnoticed() {
    let mut gateway = Gateway::stopped();
    let volume = gateway.path("targets.d");
    // As the kubelet updates one: the files, the swap of `..data`, and then the visible links.
    let publish = |version: &str, racks: &[&str]| {
        fs::create_dir_all(volume.join(version)).unwrap();
        for rack in racks {
            let devices = [json!({"address": format!("redfish://127.0.0.1/{SYSTEMS}/{rack}")})];
            let file = json!({"targets": [{"name": format!("in-{rack}"), "devices": devices}]});
            fs::write(volume.join(format!("{version}/{rack}.yaml")), file.to_string()).unwrap();
        }
        symlink(version, volume.join("..data_tmp")).unwrap();
        fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
        for rack in racks {
            _ = symlink(format!("..data/{rack}.yaml"), volume.join(format!("{rack}.yaml")));
        }
    };
    const SYSTEMS: &str = "redfish/v1/Systems";
    publish("..1", &["a"]);
    gateway.configure(json!({"include": ["targets.d"], "defaults": {"probeInterval": "never"}}));
    gateway.launch().await;
    let has = async |name: &str| gateway.cli(&["targets"]).await.exits(0).stdout.contains(name);
    let logs = async |words: &str| eventually(words, async || gateway.log().contains(words)).await;

    publish("..2", &["a", "b"]);
    logs("reloaded the configuration").await;
    assert!(has("in-a").await && has("in-b").await);

    publish("..3", &["b"]);
    logs("a.yaml, which cannot be read").await;
    assert!(has("in-a").await);

    fs::remove_file(volume.join("a.yaml")).unwrap();
    logs("a.yaml went from 1 to 0").await;
    eventually("the target to go", async || !has("in-a").await).await;

    fs::rename(&volume, gateway.path("away")).unwrap();
    logs("targets.d, which cannot be listed").await;
    assert!(has("in-b").await);
}

#[tokio::test]
async fn without_secrets_all_else_is_still_checked() {
    let gateway = Gateway::stopped();
    let validate = async |flags: &[&str], address: &str| {
        let login = json!({"username": "admin", "passwordFile": "absent.pw"});
        let target = json!({"name": "a", "devices": [{"address": address, "credentials": "bmc"}]});
        gateway.configure(json!({"credentials": {"bmc": login}, "targets": [target]}));
        gateway.cli(&[&["validate", "--config=fencegate.yaml"], flags].concat()).await
    };
    validate(&[], "ipmi://127.0.0.1").await.exits(2).says("absent.pw");
    validate(&["--no-secrets"], "ipmi://127.0.0.1").await.exits(0).says("without its secrets");
    validate(&["--no-secrets"], "impi://127.0.0.1").await.exits(2).says("unknown address scheme");
}
