//! The gateway's notifications. `kubernetes::notify` has the controller's.

use fencegate_proto::v1::FenceRequest;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::add_metrics;
use super::collector::Collector;
use super::receivers::{Alertmanager, Webhook};
use crate::support::etcd::Etcd;
use crate::support::{Gateway, PASSWORD, Rack, eventually, fence_request, http_get};

const SECRET: &str = "Vq7-hook-secret";

async fn serves(metrics: &str, line: &str) {
    let line = format!("\nfencegate_{line}\n");
    eventually(&line, async || http_get(metrics, "/metrics").await.contains(&line)).await;
}

#[tokio::test]
async fn alertmanager_pages_for_an_off_a_breach_and_an_unfit_target_and_for_its_end() {
    let (mut gateway, rack) = (Gateway::stopped(), Rack::new(2).await);
    let Some(alertmanager) = Alertmanager::start(&gateway).await else { return };
    let mut config = rack.config();
    let metrics = add_metrics(&mut config);
    config["targets"][1]["probeInterval"] = json!("500ms");
    let (url, format) = (&alertmanager.url, "alertmanager");
    config["notify"] = json!([
        {"url": url, "format": format, "tls": {"ca": "am/ca.crt"}, "labels": {"site": "a"}},
        {"url": url, "format": format},
    ]);
    gateway.configure(config);
    gateway.launch().await;

    gateway.api().fence("node-0", "a").await.unwrap();
    let off = alertmanager.pages("FencegateOff", "firing").await;
    let labels = json!({
        "alertname": "FencegateOff", "severity": "warning", "source": "gateway",
        "target": "node-0", "site": "a",
    });
    assert_eq!(off["labels"], labels);
    let command = off["annotations"]["command"].as_str().unwrap();
    let arguments = Vec::from_iter(command.split(' ').skip(1));
    gateway.cli(&arguments).await.exits(0).says("confirmed off");

    rack.machines[0].set_on(true);
    let breach = alertmanager.pages("FencegateBreach", "firing").await;
    assert_eq!(breach["labels"]["severity"], "critical");
    serves(&metrics, r#"target_trouble{target="node-0",trouble="breach"} 1"#).await;

    let uuid = rack.machines[1].uuid();
    rack.machines[1].set_identity(&rack.machines[0].uuid(), "other");
    let unfit = alertmanager.pages("FencegateUnfit", "firing").await;
    assert_eq!(unfit["annotations"]["reason"], "IDENTITY_MISMATCH");
    assert_eq!(unfit["annotations"]["command"], "fencegate check node-1");
    serves(&metrics, r#"target_trouble{target="node-1",trouble="unfit"} 1"#).await;
    rack.machines[1].set_identity(&uuid, "other");
    alertmanager.pages("FencegateUnfit", "resolved").await;
    assert!(!http_get(&metrics, "/metrics").await.contains("node-1"));

    let mut config = gateway.config();
    config["targets"].as_array_mut().unwrap().remove(0);
    gateway.configure(config);
    serves(&metrics, r#"target_trouble{target="node-0",trouble="hold_orphaned"} 1"#).await;

    serves(&metrics, "notification_receivers_failing 1").await;
    let is_untrusted = |line: &str| line.contains("receiver 2") && line.contains("tls: {ca: FILE}");
    assert!(gateway.log().lines().any(is_untrusted), "{}", gateway.log());
}

#[tokio::test]
async fn a_receiver_that_is_added_hears_of_a_target_that_was_unfit_before() {
    let (mut gateway, rack) = (Gateway::stopped(), Rack::new(2).await);
    let mut config = rack.config();
    let metrics = add_metrics(&mut config);
    config["targets"][1]["probeInterval"] = json!("500ms");
    rack.machines[1].set_identity(&rack.machines[0].uuid(), "other");
    gateway.configure(config.clone());
    gateway.launch().await;
    serves(&metrics, r#"target_trouble{target="node-1",trouble="unfit"} 1"#).await;

    let webhook = Webhook::start().await;
    config["notify"] = json!([{"url": webhook.url("late")}]);
    gateway.configure(config);
    assert_eq!(webhook.told("unfit", false).await["target"], "node-1");
}

#[tokio::test]
async fn bad_receivers_hold_up_no_other_and_no_url_or_markup_gets_out() {
    let name = r#"<!channel>"\@here"#;
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let redirecting = Webhook::answering(|_| 307).await;
    let rejecting = Webhook::answering(|_| 400).await;
    let restarting = Webhook::answering(|earlier| if earlier < 2 { 503 } else { 200 }).await;
    let (slack, mended) = (Webhook::start().await, Webhook::start().await);
    let proxy = Webhook::answering(|_| 403).await;

    let (mut gateway, rack) = (Gateway::stopped(), Rack::new(2).await);
    let mut config = rack.config();
    let metrics = add_metrics(&mut config);
    config["targets"][0]["name"] = json!(name);
    config["notify"] = json!([
        {"url": format!("http://{}/{SECRET}", silent.local_addr().unwrap())},
        {"urlFile": "hook.url"},
        {"url": rejecting.url(SECRET)},
        {"url": format!("http://me:{SECRET}@{}/?token={SECRET}", restarting.address)},
        {"url": slack.url(SECRET), "format": "slack"},
        {"url": format!("https://{}/{SECRET}", mended.address)},
    ]);
    gateway.configure(config);
    gateway.write("hook.url", redirecting.url(SECRET));
    let collector = Collector::start(None).await;
    gateway.variables = collector.variables();
    gateway.variables.extend(["HTTP_PROXY", "HTTPS_PROXY"].map(|it| (it, proxy.url(""))));
    gateway.launch_logging("trace").await;

    let reason = "<@U1> & <https://a.example|b>".into();
    let request = FenceRequest { reason, ..fence_request(name, "a") };
    gateway.client().fence(request.clone()).await.unwrap();
    let off = restarting.told("off", false).await;
    assert_eq!(off["target"], name);
    assert_eq!(off["command"], format!("fencegate history '{name}'"));
    assert!(off["message"].as_str().unwrap().ends_with(&request.reason), "{off}");
    assert!(restarting.received()[0].authorization.as_ref().unwrap().starts_with("Basic "));

    eventually("Slack's message", async || !slack.received().is_empty()).await;
    let message = slack.received().remove(0).body;
    let text = message["text"].as_str().unwrap();
    assert!(text.starts_with("warning: &lt;!channel&gt;") && text.contains(" &amp; "), "{text}");
    assert!(!text.contains(['<', '>']) && !text.contains("@here"), "{text}");
    assert_eq!(message["mrkdwn"], false);

    serves(&metrics, "notifications_dropped_total 1").await;
    serves(&metrics, r#"target_trouble{target="<!channel>\"\\@here",trouble="off"} 1"#).await;
    eventually("a retry", async || redirecting.received().len() > 1).await;
    assert!(redirecting.received().iter().all(|it| it.path.contains(SECRET)));
    eventually("the proxy's turn", async || !proxy.received().is_empty()).await;
    assert!(proxy.received().iter().all(|it| it.path == mended.address));

    // What waits goes to the mended URL.
    gateway.write("hook.url", mended.url(SECRET));
    assert_eq!(mended.told("off", false).await, off);

    // A repeated fence is no news, and what happens just before a stop is still told.
    gateway.client().fence(request).await.unwrap();
    gateway.api().power_off("node-1").await.unwrap();
    let mut shown = vec![http_get(&metrics, "/metrics").await];
    gateway.terminate().await;
    let all = mended.entries("notifications");
    let commands = Vec::from_iter(all.iter().map(|it| &it["command"]));
    assert_eq!(commands, [&off["command"], &json!("fencegate on node-1")]);

    shown.extend([gateway.log(), format!("{:?}", collector.spans()), format!("{all:?}")]);
    shown.push(format!(
        "{:?}",
        gateway.cli(&["validate", "--config=fencegate.yaml"]).await.exits(0)
    ));
    assert!(gateway.log().contains("receiver 2 of `notify` will be tried again: it answered 307"));
    for line in shown.iter().flat_map(|text| text.lines()) {
        assert!(!line.contains(SECRET) && !line.contains(PASSWORD), "{line}");
    }
}

#[tokio::test]
async fn only_the_leader_tells_and_the_next_repeats_no_off() {
    let Some(etcd) = Etcd::start(1).await else { return };
    let (rack, webhook) = (Rack::new(2).await, Webhook::start().await);
    let gateway = |name: &str| {
        let (gateway, mut config) = (Gateway::stopped(), rack.config());
        config["state"] = etcd.state();
        config["notify"] = json!([{"url": webhook.url(name)}]);
        gateway.configure(config);
        gateway
    };
    let (mut first, mut second) = (gateway("first"), gateway("second"));
    first.launch().await;
    second.join().await;
    first.api().fence("node-0", "a").await.unwrap();
    webhook.told("off", false).await;
    first.terminate().await;
    eventually("a takeover", async || second.is_serving().await).await;
    second.api().fence("node-1", "b").await.unwrap();
    eventually("the second off", async || webhook.received().len() > 1).await;
    let told = webhook.received().into_iter().map(|it| {
        let all = it.body["notifications"].as_array().unwrap().iter();
        json!([it.path, Value::from_iter(all.map(|it| it["target"].clone()))])
    });
    assert_eq!(Value::from_iter(told), json!([["/first", ["node-0"]], ["/second", ["node-1"]]]));
}
