//! How long nobody leads. `hack/bench takeover` runs it.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::cluster::Cluster;
use super::{Site, Store};
use crate::bench::{Section, median, percentile, sized};

const ROUNDS: usize = 10;
const GOAL_SECONDS: f64 = 5.0;
const FAULTS: [(Fault, &str); 4] = [
    (Fault::Stopped, "stopped with SIGTERM"),
    (Fault::Killed, "killed"),
    (Fault::Frozen, "frozen"),
    (Fault::CutOff, "cut off from the store"),
];

#[derive(Clone, Copy)]
enum Fault {
    Stopped,
    Killed,
    Frozen,
    CutOff,
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn takeover() {
    let columns = ["State in", "The leader is", "Median", "Worst"];
    let mut section = Section::begin("takeover", &columns).await;
    let Some(mut site) = Site::start(1, json!({})).await else { return };
    let mut rows = each_fault("etcd", &mut site).await;
    let mut times = Vec::new();
    for round in 0..sized(ROUNDS) {
        let member = site.store.leader().await;
        times.push(take_over(&mut site, round, Fault::Killed, |etcd| etcd.kill(member)).await);
        site.store.launch(member);
        site.store.until_whole().await;
    }
    rows.push(("etcd | killed together with etcd's leader".into(), times));
    drop(site);
    let on_etcd = report(&mut section, rows);

    let Some(cluster) = Cluster::start().await else { return };
    let mut site = Site::on(cluster.new_namespace().await, 1, json!({})).await;
    let worst = on_etcd.max(report(&mut section, each_fault("Kubernetes", &mut site).await));
    section.goal(&format!("every takeover within {GOAL_SECONDS} s"), worst <= GOAL_SECONDS);
    section.publish();
}

/// Gives the worst time of all.
fn report(section: &mut Section, rows: Vec<(String, Vec<f64>)>) -> f64 {
    let mut worst_of_all = 0.0;
    for (label, times) in rows {
        let (typical, worst) = (median(times.clone()), percentile(times, 100));
        section.row(format!("{label} | {typical:.2} s | {worst:.2} s"));
        worst_of_all = worst.max(worst_of_all);
    }
    worst_of_all
}

async fn each_fault(store: &str, site: &mut Site<impl Store>) -> Vec<(String, Vec<f64>)> {
    site.cli("fence node-0 --hold kept").await.exits(0);
    let mut rows = Vec::new();
    for (fault, label) in FAULTS {
        let mut times = Vec::new();
        for round in 0..sized(ROUNDS) {
            times.push(take_over(site, round, fault, |_| {}).await);
        }
        rows.push((format!("{store} | {label}"), times));
    }
    rows
}

/// Returns the seconds without a leader. Afterwards the new leader is `first`.
async fn take_over<S: Store>(
    site: &mut Site<S>,
    round: usize,
    fault: Fault,
    together_with: impl FnOnce(&mut S),
) -> f64 {
    // So that the faults fall all over the time between two renewals.
    sleep(Duration::from_millis(1000 + 97 * round as u64)).await;
    let (old, began) = (&mut site.first, Instant::now());
    match fault {
        Fault::Stopped => old.gateway.signal(Signal::TERM),
        Fault::Killed => old.gateway.signal(Signal::KILL),
        Fault::Frozen => old.gateway.signal(Signal::STOP),
        Fault::CutOff => old.cable.cut(),
    }
    together_with(&mut site.store);
    assert_eq!(site.second.leads().await.holds().await.len(), 1);
    let seconds = began.elapsed().as_secs_f64();

    match fault {
        Fault::Frozen => old.gateway.signal(Signal::CONT),
        Fault::CutOff => old.cable.mend(),
        Fault::Stopped | Fault::Killed => {
            old.gateway.wait().await;
            old.gateway.join().await;
        }
    }
    old.stands_by().await;
    std::mem::swap(&mut site.first, &mut site.second);
    seconds
}
