//! Changes to the configuration and its secrets, under a running gateway.

use std::fs;
use std::os::unix::fs::symlink;

use fencegate_proto::v1::*;
use fencegate_sim::Command;
use fencegate_sim::redfish::{Bmc, Login};
use serde_json::json;

use crate::support::{Gateway, PASSWORD, Rack, eventually, free_port, http_get, refused};

/// Updates the volume `secret` as a kubelet does: by one rename of a link to a new folder.
fn project(gateway: &Gateway, version: &str, password: &str) {
    let volume = gateway.path("secret");
    fs::create_dir_all(volume.join(version)).unwrap();
    for (name, text) in [("username", "admin"), ("password", password)] {
        fs::write(volume.join(version).join(name), text).unwrap();
        _ = symlink(format!("..data/{name}"), volume.join(name));
    }
    let old = fs::read_link(volume.join("..data"));
    symlink(version, volume.join("..data_tmp")).unwrap();
    fs::rename(volume.join("..data_tmp"), volume.join("..data")).unwrap();
    if let Ok(old) = old {
        fs::remove_dir_all(volume.join(old)).unwrap();
    }
}

#[tokio::test]
async fn a_rejected_login_is_retried_when_its_secret_changes_and_not_before() {
    let rack = Rack::with(1, |bmc| bmc.login(Login::Basic)).await;
    let mut config = rack.config();
    config["credentials"]["bmc"] = json!({"secretDir": "secret"});
    let mut gateway = Gateway::stopped();
    project(&gateway, "..1", "too-early");
    gateway.configure(config.clone());
    gateway.launch().await;
    let (api, bmc) = (gateway.api(), &rack.bmcs[0]);
    refused(api.status("node-0").await, ErrorReason::DeviceAuthFailed);
    let failed = bmc.counts().failed_logins;

    config["targets"][0]["labels"] = json!({"rack": "b"});
    gateway.configure(config);
    gateway.reload().await;
    refused(api.status("node-0").await, ErrorReason::DeviceAuthFailed);
    assert_eq!(bmc.counts().failed_logins, failed, "a reload must not lock the account");

    project(&gateway, "..2", PASSWORD);
    eventually("the right password", async || api.status("node-0").await.is_ok()).await;

    // The one that was rejected a moment ago.
    bmc.set_password("too-early");
    project(&gateway, "..3", "too-early");
    gateway.reload().await;
    api.fence("node-0", "h").await.unwrap();
    assert!(!rack.machines[0].is_on());
    assert!(!gateway.log().contains("too-early") && !gateway.log().contains(PASSWORD));
}

#[tokio::test]
async fn a_fence_whose_password_has_ceased_to_work_goes_on_with_the_new_one() {
    let rack = Rack::with(1, |bmc| bmc.login(Login::Basic)).await;
    let mut config = rack.config();
    // Longer than the test's patience, so that only the reload can end the fence.
    config["defaults"]["timeout"] = json!("10m");
    let mut gateway = Gateway::start(config.clone()).await;
    let (api, bmc) = (gateway.api(), &rack.bmcs[0]);
    api.status("node-0").await.unwrap();
    bmc.set_password("rotated");
    let fence = api.spawn_fence("node-0", "h");
    eventually("a rejection", async || bmc.counts().failed_logins > 0).await;

    config["credentials"]["bmc"]["password"] = json!("rotated");
    gateway.configure(config);
    gateway.reload().await;
    fence.await.unwrap().unwrap();
    assert!(!rack.machines[0].is_on());
}

#[tokio::test]
async fn a_bad_file_keeps_the_last_good_configuration_and_shows_in_a_metric() {
    let (rack, metrics) = (Rack::new(2).await, format!("127.0.0.1:{}", free_port()));
    let mut config = rack.config();
    config["metrics"] = json!(metrics);
    let gateway = Gateway::start(config.clone()).await;
    let shows = async |value: u8| {
        let line = format!("\nfencegate_config_last_reload_successful {value}\n");
        eventually(&line, async || http_get(&metrics, "/metrics").await.contains(&line)).await;
    };
    shows(1).await;

    gateway.write("fencegate.yaml", "targets: [");
    shows(0).await;
    gateway.api().fence("node-0", "h").await.unwrap();
    assert!(!rack.machines[0].is_on());

    // It names a file that comes later, and changes keys that need a restart.
    config["credentials"]["bmc"] = json!({"username": "admin", "passwordFile": "late.pw"});
    config["targets"][1]["name"] = json!("renamed");
    (config["state"], config["metrics"]) = (json!("elsewhere"), json!("127.0.0.1:1"));
    gateway.configure(config);
    eventually("the complaint", async || gateway.log().contains("late.pw")).await;
    assert_eq!(gateway.api().targets().await.unwrap(), ["node-0", "node-1"]);
    gateway.write("late.pw", PASSWORD);
    shows(1).await;
    assert_eq!(gateway.api().status("renamed").await.unwrap(), Power::On);
    let warns = |key| gateway.log().contains(&format!("`{key}` has changed"));
    assert_eq!(["listen", "metrics", "state"].map(warns), [false, true, true]);
    assert!(!gateway.path("elsewhere").exists());
}

#[tokio::test]
async fn fences_and_holds_go_on_while_their_targets_are_renamed_moved_and_removed() {
    let rack = Rack::with(4, |bmc| bmc.login(Login::Sessions)).await;
    let mut config = rack.config();
    let mut gateway = Gateway::start(config.clone()).await;
    let api = gateway.api();
    rack.machines.iter().for_each(|machine| machine.ignore_commands(true));
    let fences = [0, 1, 2, 3].map(|n| api.spawn_fence(&format!("node-{n}"), &format!("h{n}")));
    let all_told = async || rack.machines.iter().all(|it| it.commands().contains(&Command::Off));
    eventually("an off for each machine", all_told).await;

    let moved = Bmc::builder().machine(&rack.machines[2]).credentials("admin", PASSWORD);
    let moved = moved.start().await.unwrap();
    config["targets"][1]["name"] = json!("renamed");
    config["targets"][2]["devices"][0]["address"] = json!(moved.system_addresses()[0]);
    config["targets"].as_array_mut().unwrap().pop();
    gateway.configure(config);
    gateway.reload().await;
    assert_eq!(api.targets().await.unwrap(), ["node-0", "node-2", "renamed"]);
    assert!(gateway.log().contains("changed=2") && fences.iter().all(|it| !it.is_finished()));

    for (machine, fence) in rack.machines.iter().zip(fences) {
        machine.ignore_commands(false);
        fence.await.unwrap().unwrap();
        assert!(!machine.is_on());
    }
    rack.machines.iter().for_each(|machine| machine.set_on(true));
    eventually("each breach's answer", async || rack.machines.iter().all(|it| !it.is_on())).await;
    refused(api.power_on("renamed").await, ErrorReason::Held);
    let orphans = api.holds().await.into_iter().filter(|hold| hold.orphaned);
    assert_eq!(orphans.map(|hold| hold.id).collect::<Vec<_>>(), ["h3"]);
    api.release("node-3", "h3").await.unwrap();
    assert!(moved.counts().requests > 0);
    assert!(rack.bmcs.iter().all(|bmc| bmc.counts().logins == 1), "a session was given up");
}
