//! What the gateway serves at its `metrics` address.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fencegate_proto::v1::ErrorReason;
use serde_json::json;
use tokio::net::TcpStream;

use super::add_metrics;
use crate::support::{Gateway, Rack, http_get, in_time, refused};

/// The value of each series, by its name without `fencegate_` and with its labels.
async fn scrape(address: &str) -> BTreeMap<String, f64> {
    let reply = http_get(address, "/metrics").await;
    assert!(reply.starts_with("HTTP/1.1 200") && reply.ends_with("# EOF\n"), "{reply}");
    let samples = reply.lines().filter_map(|line| line.strip_prefix("fencegate_")?.split_once(' '));
    samples.map(|(series, value)| (series.replace('"', ""), value.parse().unwrap())).collect()
}

#[tokio::test]
async fn metrics_follow_fences_holds_and_devices() {
    let rack = Rack::new(4).await;
    let mut config = rack.config();
    config["budgets"] = json!([
        {"maxOff": "100%"},
        {"selector": {"side": "even"}, "maxOff": 2},
        {"selector": {"side": "odd"}, "maxOff": 0},
    ]);
    let address = add_metrics(&mut config);
    let gateway = Gateway::start(config).await;
    scrape(&address).await;
    let before = scrape(&address).await;

    rack.machines[0].delay_commands(Duration::from_secs(1));
    gateway.api().fence("node-0", "a").await.unwrap();
    rack.bmcs[2].set_password("changed");
    refused(gateway.api().fence("node-2", "b").await, ErrorReason::DeviceAuthFailed);
    let after = scrape(&address).await;
    for (series, earlier, now) in [
        ("leader", 1., 1.),
        ("targets", 4., 4.),
        ("holds{state=confirmed}", 0., 1.),
        ("budget_usage_ratio", 0., 0.5),
        ("calls_total{method=Fence,result=OK}", 0., 1.),
        ("events_total{kind=fence_started}", 0., 2.),
        ("fence_seconds_count{driver=redfish,result=confirmed}", 0., 1.),
        ("fence_seconds_bucket{le=1.0,driver=redfish,result=confirmed}", 0., 0.),
        ("fence_seconds_count{driver=redfish,result=failed}", 0., 1.),
        (
            "device_call_seconds_count{driver=redfish,action=off}",
            0.,
            rack.machines[0].commands().len() as f64,
        ),
    ] {
        assert_eq!(
            [before.get(series), after.get(series)],
            [Some(&earlier), Some(&now)],
            "{series}"
        );
    }
    for series in [
        "device_errors_total{driver=redfish,reason=DEVICE_AUTH_FAILED}",
        "device_call_seconds_sum{driver=redfish,action=read}",
        "store_write_seconds_count",
        "oldest_hold_age_seconds",
    ] {
        assert!(after[series] > before[series], "{series}");
    }

    gateway.api().release("node-0", "a").await.unwrap();
    let released = scrape(&address).await;
    assert_eq!([released["holds{state=confirmed}"], released["oldest_hold_age_seconds"]], [0., 0.]);
}

#[tokio::test]
async fn more_targets_and_more_of_callers_text_make_no_more_series_but_for_trouble() {
    let series_after_fencing = async |count| -> BTreeSet<String> {
        let rack = Rack::new(count).await;
        let mut config = rack.config();
        let address = add_metrics(&mut config);
        let gateway = Gateway::start(config).await;
        for n in 0..count {
            gateway.api().fence(&format!("node-{n}"), &format!("hold-{n}")).await.unwrap();
            refused(
                gateway.api().status(&format!("made-up-{n}")).await,
                ErrorReason::UnknownTarget,
            );
        }
        scrape(&address).await;
        let (named, others): (BTreeSet<_>, _) =
            scrape(&address).await.into_keys().partition(|it| it.starts_with("target_trouble"));
        let fenced = (0..count).map(|n| format!("target_trouble{{target=node-{n},trouble=off}}"));
        assert_eq!(named, fenced.collect());
        others
    };
    assert_eq!(series_after_fencing(1).await, series_after_fencing(5).await);
}

#[tokio::test]
async fn idle_connections_do_not_keep_a_probe_waiting() {
    let mut config = Rack::new(1).await.config();
    let address = add_metrics(&mut config);
    let _gateway = Gateway::start(config).await;
    let mut idle = Vec::new();
    // If each had its time, the probes would wait longer than any test does.
    for _ in 0..240 {
        idle.push(in_time("a connection", TcpStream::connect(&address)).await.unwrap());
    }
    for (path, status, body) in
        [("/healthz", "200", "alive"), ("/readyz", "200", "leader"), ("/", "404", "/readyz")]
    {
        let reply = http_get(&address, path).await;
        assert!(reply.contains(status) && reply.trim_end().ends_with(body), "{reply}");
    }
}
