//! `fencegate state export` and `import`.

use fencegate_proto::v1::ErrorReason;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::support::etcd::Etcd;
use crate::support::{Gateway, Output, Rack, refused, run};

/// Their records are more than etcd takes at once.
const MACHINES: usize = 40;

pub async fn export(gateway: &Gateway) -> Output {
    state(gateway, &["export"]).await
}

pub async fn import(gateway: &Gateway, export: impl AsRef<[u8]>) -> Output {
    gateway.write("export.json", export);
    state(gateway, &["import", "export.json"]).await
}

/// In the gateway's own environment, which may name a cluster.
async fn state(gateway: &Gateway, args: &[&str]) -> Output {
    let mut command =
        gateway.command(&[&["state"], args, &["--config", "fencegate.yaml"]].concat());
    command.envs(gateway.variables.clone());
    run(command).await
}

#[tokio::test]
async fn the_state_moves_from_a_folder_to_etcd_and_back() {
    let Some(etcd) = Etcd::start(1).await else { return };
    moves_through(Gateway::stopped(), &[etcd.state(), json!("another-folder")]).await;
}

/// From a folder to each of these values of `state` in turn.
pub async fn moves_through(mut gateway: Gateway, states: &[Value]) {
    let rack = Rack::new(MACHINES).await;
    let mut config = rack.config();
    gateway.configure(config.clone());
    gateway.launch().await;
    let api = gateway.api();
    let fences = (0..MACHINES).map(|n| api.spawn_fence(&format!("node-{n}"), "a"));
    assert!(join_all(fences).await.into_iter().all(|fence| fence.unwrap().is_ok()));
    api.release("node-0", "a").await.unwrap();
    let history = api.events().await;

    for state in states {
        // From under a running gateway.
        let backup = export(&gateway).await.exits(0);
        assert!(backup.json()["records"].as_object().unwrap().len() > 128);
        gateway.terminate().await;
        config["state"] = state.clone();
        gateway.configure(config.clone());
        import(&gateway, &backup.stdout).await.exits(0);
        assert_eq!(export(&gateway).await.json()["records"], backup.json()["records"]);
        import(&gateway, &backup.stdout).await.exits(1).says("holds a state already");

        gateway.launch().await;
        import(&gateway, &backup.stdout).await.exits(1).says("in use");
        let api = gateway.api();
        assert_eq!(api.holds().await.len(), MACHINES - 1);
        assert!(api.events().await.starts_with(&history));
        refused(api.fence("node-0", "a").await, ErrorReason::HoldReleased);
        refused(api.power_on("node-1").await, ErrorReason::Held);
    }
}

#[tokio::test]
async fn a_damaged_export_is_refused_before_anything_is_written() {
    let rack = Rack::new(1).await;
    let source = Gateway::start(rack.config()).await;
    source.api().fence("node-0", "a").await.unwrap();
    let backup = export(&source).await.exits(0);
    let changed = |change: fn(&mut Value)| {
        let mut document = backup.json();
        change(&mut document);
        document.to_string()
    };

    let gateway = Gateway::stopped();
    gateway.configure(rack.config());
    export(&gateway).await.exits(1);
    for (text, words) in [
        (String::new(), "not a whole export"),
        (backup.stdout[..backup.stdout.len() / 2].into(), "not a whole export"),
        (changed(|it| it["records"]["hold/000000000000000009"] = json!("e30=")), "hold/"),
        (changed(|it| it["stateFormat"] = json!(2)), "format 2"),
    ] {
        import(&gateway, text).await.exits(2).says(words);
    }
    assert!(!gateway.path("state").exists());

    let as_powershell_saves_it = format!("\u{feff}{}", backup.stdout.replace('\n', "\r\n"));
    let bytes: Vec<u8> = as_powershell_saves_it.encode_utf16().flat_map(u16::to_le_bytes).collect();
    import(&gateway, bytes).await.exits(0);
}
