//! How people learn of an incident: webhooks, Events on the Node, series and the `view` role.

use serde_json::json;

use super::lab::api::text;
use super::lab::workloads::SPARE;
use super::lab::{Fate, Lab};
use crate::observability::receivers::{Alertmanager, Webhook};
use crate::support::eventually;

#[tokio::test]
async fn a_node_that_is_left_off_is_announced_until_it_is_back_and_a_false_alarm_is_not() {
    let Some(lab) = Lab::with(&["dead", "late"]).await else { return };
    let Some(alertmanager) = Alertmanager::start(&lab.gateway).await else { return };
    let (default, curious) = (Webhook::start().await, Webhook::start().await);

    // A mistake in the file stops no controller, and mending it needs no restart.
    lab.gateway.write("notify.yaml", "notify: [{url: 'https://hook.example/s3cret', format: x}]");
    let file = lab.gateway.path("notify.yaml").display().to_string();
    let controller = lab.controller_with(&["--notify", &file], |_| Fate::Pass).await;
    controller.shows("config_last_reload_successful 0").await;
    let receivers = json!([
        {"url": default.url("")},
        {"url": curious.url(""), "events": ["suspect", "recovered"]},
        {"url": alertmanager.url, "format": "alertmanager", "tls": {"ca": "am/ca.crt"}},
    ]);
    lab.gateway.write("notify.yaml", json!({"notify": receivers}).to_string());
    controller.shows("config_last_reload_successful 1").await;
    lab.policy("default", json!({"fenceAfter": "10m"})).await;
    lab.deploy(&["dead", "late"]).await;

    lab.host("late").hang();
    curious.told("suspect", false).await;
    lab.host("late").thaw();
    lab.fence("late", "CameBack").await;
    curious.told("suspect", true).await;

    lab.host("dead").lose_power();
    lab.runs_on("dead", SPARE).await;
    let off = default.told("off", false).await;
    assert!(text(&off["message"]).starts_with("The node fell silent. It was found off"), "{off}");
    assert_eq!(curious.told("recovered", false).await["node"], "dead");
    let left_off = alertmanager.pages("FencegateLeftOff", "firing").await;
    assert_eq!(left_off["labels"]["node"], "dead");
    assert_eq!(left_off["annotations"]["command"], "fencegate on dead");
    for trouble in ["off", "left_off"] {
        controller.shows(&format!("node_trouble{{node=\"dead\",trouble=\"{trouble}\"}} 1")).await;
    }
    let is_warning =
        |line: &str| ["Warning", "LeftOff", "fencegate on dead"].iter().all(|it| line.contains(it));
    eventually("the Node's Events", async || {
        let described = lab.plane.kubectl(&["describe", "node", "dead"]).await.exits(0).stdout;
        described.contains("dead is off and held") && described.lines().any(is_warning)
    })
    .await;

    let binding = "create clusterrolebinding looks --clusterrole=view --user=looks";
    lab.plane.kubectl(&Vec::from_iter(binding.split(' '))).await.exits(0);
    let look = ["--as=looks", "get", "nodefences,fencingpolicies", "--all-namespaces"];
    eventually("the view role", async || lab.plane.kubectl(&look).await.code == Some(0)).await;
    let delete = ["--as=looks", "delete", "fencingpolicy", "default"];
    lab.plane.kubectl(&delete).await.exits(1).says("Forbidden");

    lab.gateway.cli(&["on", "dead"]).await.exits(0);
    lab.returns("dead").await;
    alertmanager.pages("FencegateLeftOff", "resolved").await;
    default.told("left_off", true).await;
    assert!(!controller.metrics().await.contains("left_off"));
    let told = default.entries("notifications");
    assert!(told.iter().all(|it| it["node"] == "dead"), "{told:?}");
}
