//! When a recovery reaches each of its steps, as the API server shows them.

use serde_json::Value;
use tokio::time::Instant;

use crate::bench::{Bars, median, percentile};
use crate::kubernetes::lab::Lab;
use crate::kubernetes::lab::api::{is_true, text};
use crate::support::eventually;

const STEPS: [&str; 5] = ["Noticed", "Proven", "Evicted", "Detached", "Running"];

/// Seconds from the failure to each of `STEPS`.
#[derive(Clone, Copy)]
pub struct Timeline([f64; 5]);

impl Timeline {
    /// Follows the app and its volume off a node that has just failed.
    pub async fn follow(lab: &Lab, node: &str, app: &str) -> Self {
        let failed = Instant::now();
        let is_open = |it: &Value| {
            it["status"]["node"] == node
                && !["Done", "Cancelled"].contains(&text(&it["status"]["phase"]))
        };
        let is_proven = |it: &Value| is_true(it, "Fenced") || is_true(it, "Isolated");
        let is_here = |it: &Value| it["spec"]["nodeName"] == node;
        let runs_elsewhere = |pod: &Value| {
            pod["metadata"]["labels"]["app"] == app
                && pod["status"]["phase"] == "Running"
                && !is_here(pod)
        };
        let steps: [&dyn Fn() -> bool; 5] = [
            &|| lab.fences.count(is_open) > 0,
            &|| lab.fences.count(|it| is_open(it) && is_proven(it)) > 0,
            &|| lab.pods.count(is_here) == 0,
            &|| lab.attachments.count(is_here) == 0,
            &|| lab.pods.count(runs_elsewhere) > 0,
        ];
        let mut times = [0.0; 5];
        for ((time, is_reached), step) in times.iter_mut().zip(steps).zip(STEPS) {
            eventually(&format!("{node}: {step}"), async || is_reached()).await;
            *time = failed.elapsed().as_secs_f64();
        }
        eprintln!("{node}: {times:.1?}");
        Self(times)
    }

    pub fn total(self) -> f64 {
        self.0[4]
    }
}

/// Many recoveries from one kind of failure.
pub struct Runs {
    pub failure: &'static str,
    pub timelines: Vec<Timeline>,
}

impl Runs {
    pub const COLUMNS: [&str; 8] =
        ["Failure", "Runs", STEPS[0], STEPS[1], STEPS[2], STEPS[3], STEPS[4], "Worst"];

    pub fn median(&self) -> f64 {
        self.medians()[4]
    }

    pub fn worst(&self) -> f64 {
        percentile(self.timelines.iter().map(|it| it.total()), 100)
    }

    pub fn row(&self) -> String {
        let medians = self.medians().map(|time| format!("{time:.1} s")).join(" | ");
        format!("{} | {} | {medians} | {:.1} s", self.failure, self.timelines.len(), self.worst())
    }

    pub fn chart(all: &[&Self]) -> Bars {
        let rows = all.iter().map(|runs| (runs.failure, runs.medians().to_vec())).collect();
        Bars { parts: &STEPS, rows, unit: "Seconds after the failure" }
    }

    fn medians(&self) -> [f64; 5] {
        std::array::from_fn(|step| median(self.timelines.iter().map(|it| it.0[step])))
    }
}
