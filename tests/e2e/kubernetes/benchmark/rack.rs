//! 30 of 100 nodes lose power at once. Each has three pods with a volume, which may go anywhere.

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{create_policy, random_pause, start};
use crate::bench::Section;
use crate::kubernetes::lab::api::is_true;
use crate::kubernetes::lab::workloads::{template, volume, workload};
use crate::support::eventually;

#[tokio::test]
#[ignore = "a benchmark"]
async fn ninety_pods() {
    let columns =
        ["First proof", "All evicted", "All detached", "All attached elsewhere", "All running"];
    let mut section = Section::begin("outage", &columns).await;
    let names: Vec<_> = (1..100).map(|number| format!("n{number}")).collect();
    let nodes: Vec<_> = names.iter().map(String::as_str).collect();
    let (lab, rack) = (start(&nodes).await, &nodes[..30]);
    let mut manifests = Vec::new();
    for (node, number) in rack.iter().flat_map(|node| (0..3).map(move |number| (node, number))) {
        let app = format!("{node}-{number}");
        let mut pod = template(&app, node);
        pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
            .take();
        manifests.extend(volume(&app).into_iter().chain([workload("StatefulSet", pod)]));
    }
    lab.create(&manifests).await;
    let is_in_rack = |it: &Value| rack.iter().any(|node| it["spec"]["nodeName"] == *node);
    let running = |in_rack| {
        lab.pods.count(|pod| pod["status"]["phase"] == "Running" && is_in_rack(pod) == in_rack)
    };
    eventually("the pods to start", async || running(true) == 90).await;
    create_policy(&lab, "default", json!({})).await;
    let _leader = lab.spawn_controller(&lab.plane.url(), &[]);
    let are_checked = async || lab.nodes.count(|node| is_true(node, "Fenceable")) == 100;
    eventually("the nodes to be checked", are_checked).await;

    random_pause().await;
    rack.iter().for_each(|node| lab.host(node).lose_power());
    let failed = Instant::now();
    let time_until = async |what, is_reached: &dyn Fn() -> bool| {
        eventually(what, async || is_reached()).await;
        failed.elapsed().as_secs_f64()
    };
    let is_fenced = || lab.fences.count(|fence| is_true(fence, "Fenced")) > 0;
    let fenced = time_until("a confirmation", &is_fenced).await;
    let is_evicted = || lab.pods.count(is_in_rack) == 0;
    let evicted = time_until("the evictions", &is_evicted).await;
    let detached = time_until("the volumes", &|| lab.attachments.count(is_in_rack) == 0).await;
    let has_moved = |it: &Value| it["status"]["attached"] == true && !is_in_rack(it);
    let moved = time_until("the attachments", &|| lab.attachments.count(has_moved) == 90).await;
    let total = time_until("the replacements", &|| running(false) == 90).await;
    section.row(
        [fenced, evicted, detached, moved, total].map(|time| format!("{time:.1} s")).join(" | "),
    );
    section.goal("all volumes move within 20 s of the first proof", moved - fenced <= 20.0);
    section.publish();
}
