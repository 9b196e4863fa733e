//! Event logs, in the orders and shapes that BMCs serve them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use fencegate_drivers::{ErrorKind, Power, Severity};
use fencegate_sim::Reply;
use fencegate_sim::redfish::Bmc;
use serde_json::{Value, json};

use super::{ALWAYS, SYSTEM, answer, link, start};
use crate::support::{Device, failure};

const ENTRIES: &str = "/redfish/v1/Systems/1/LogServices/SEL/Entries";

async fn messages(device: &Device) -> Vec<String> {
    device.event_log().await.unwrap().into_iter().map(|entry| entry.message).collect()
}

fn numbered(numbers: impl Iterator<Item = usize>) -> Vec<String> {
    numbers.map(|n| format!("event {n}")).collect()
}

fn members(numbers: impl Iterator<Item = usize>) -> Value {
    numbers.map(|n| json!({"Id": n.to_string(), "Message": format!("event {n}")})).collect()
}

/// Answers each request for the entries by its query.
fn serve(bmc: &Bmc, page: impl Fn(&str) -> Option<Value> + Send + 'static) {
    bmc.intercept(move |request| {
        let page = page(request.path.strip_prefix(ENTRIES)?);
        Some(page.map_or(Reply::new(400), |page| Reply::new(200).json(&page)))
    });
}

#[tokio::test]
async fn a_logs_requests_do_not_come_in_a_burst() {
    let (_machine, bmc, device) = start().await;
    device.power().await;
    let (arrived, arrivals) = mpsc::channel();
    bmc.intercept(move |_| arrived.send(Instant::now()).ok().and(None));
    device.event_log().await.unwrap();
    let arrivals = Vec::from_iter(arrivals.try_iter());
    assert_eq!(arrivals.len(), 4);
    assert!(arrivals.windows(2).all(|pair| pair[1] - pair[0] >= Duration::from_millis(100)));
}

#[tokio::test]
async fn the_end_of_a_long_log_takes_few_requests_and_is_safe_to_print() {
    let (machine, bmc, device) = start().await;
    assert_eq!(device.event_log().await, Ok(vec![]));
    numbered(1..500).iter().for_each(|message| machine.log_event("OK", message));
    let nasty = format!("\u{1b}[2J{}\n{}", bmc.password(), "x".repeat(1000));
    machine.log_event("Critical", &nasty);
    let before = bmc.counts().requests;
    let entries = device.event_log().await.unwrap();
    assert_eq!(bmc.counts().requests - before, 5);
    assert_eq!(messages(&device).await[..19], numbered(481..500));
    let last = &entries[19];
    assert!(last.message.starts_with("\u{fffd}[2J[redacted] xx") && last.message.len() < 210);
    assert_eq!((last.severity, &*last.log), (Severity::Critical, "SEL"));
    assert!(last.time.unwrap().elapsed().unwrap() < Duration::from_secs(600));
}

#[tokio::test]
async fn every_way_of_paging_gives_the_newest_entries() {
    let (_machine, bmc, device) = start().await;
    let next = |query: &str| format!("{ENTRIES}{query}");
    type Style = Box<dyn Fn(&str) -> Option<Value> + Send>;
    let styles: [Style; 6] = [
        // Newest first, in pages of its own.
        Box::new(|_| {
            Some(json!({"Members": members((51..=100).rev()), "Members@odata.count": 100}))
        }),
        // Queries are ignored, or refused.
        Box::new(|_| Some(json!({"Members": members(1..=100)}))),
        Box::new(|query| query.is_empty().then(|| json!({"Members": members(1..=100)}))),
        // The count is of what it gave.
        Box::new(|query| {
            let count = if query.is_empty() { 100 } else { 20 };
            Some(json!({"Members": members(1..=count), "Members@odata.count": count}))
        }),
        // Only its own links lead on.
        Box::new(move |query| {
            Some(match query {
                "?page=2" => json!({"Members": members(91..=100)}),
                _ => json!({
                    "Members": members(1..=90),
                    "Members@odata.count": 100,
                    "Members@odata.nextLink": next("?page=2"),
                }),
            })
        }),
        // Members are only links.
        Box::new(move |below| {
            let links = Value::from_iter((1..=100).map(|n| link(&next(&format!("/{n}")))));
            Some(match below.strip_prefix('/') {
                Some(n) => json!({"Message": format!("event {n}")}),
                None => json!({"Members": links}),
            })
        }),
    ];
    for (n, style) in styles.into_iter().enumerate() {
        serve(&bmc, style);
        assert_eq!(messages(&device).await, numbered(81..=100), "style {n}");
    }

    // The start of a log without an end, or with its end on another host, is not its end.
    for link in [next("?again"), "http://other.invalid/more".into()] {
        let count = json!(1_000_000);
        let page = json!({"Members": members(1..=50), "Members@odata.count": count, "Members@odata.nextLink": link});
        serve(&bmc, move |_| Some(page.clone()));
        let before = bmc.counts().requests;
        assert!(failure(device.event_log().await, ErrorKind::Device).contains("end of the log"));
        assert!(bmc.counts().requests - before <= 15);
    }
}

#[tokio::test]
async fn the_managers_hardware_log_is_found_among_its_others() {
    let (_machine, bmc, device) = start().await;
    let (manager, logs) = ("/redfish/v1/Managers/1", "/redfish/v1/Managers/1/Logs");
    bmc.patch(SYSTEM, json!({"LogServices": {}, "Links": {"ManagedBy": [link(manager)]}}));
    bmc.patch(manager, json!({"Id": "1"}));
    failure(device.event_log().await, ErrorKind::NotFound);

    let paths = ["AuditLog", "Lclog", "Sel"].map(|name| format!("{logs}/{name}"));
    bmc.patch(manager, json!({"LogServices": link(logs)}));
    bmc.patch(logs, json!({"Members": paths.each_ref().map(|path| link(path))}));
    for (n, path) in paths.iter().enumerate() {
        bmc.patch(path, json!({"Entries": link(&format!("{path}/Entries"))}));
        bmc.patch(&format!("{path}/Entries"), json!({"Members": members(n..=n)}));
    }
    assert_eq!(messages(&device).await, ["event 2"]);
}

#[tokio::test]
async fn a_denied_log_does_not_count_against_the_password() {
    let (_machine, bmc, device) = start().await;
    answer(&bmc, ALWAYS, |request| request.path.contains("LogServices"), Reply::new(401));
    for _ in 0..4 {
        assert!(failure(device.event_log().await, ErrorKind::Refused).contains("denies its log"));
    }
    assert_eq!(device.power().await, Power::On);
}
