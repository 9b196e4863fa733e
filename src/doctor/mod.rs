//! Is this cluster protected? A pure examination of a [`Snapshot`], by the controller's own rules.
//!
//! Only [`gather`] asks the cluster. Showing the [`Report`] is the caller's job.

mod budgets;
mod cluster;
mod fallback;
mod finding;
mod fitness;
pub mod gather;
mod nodes;
mod pod;
mod report;
mod scheduling;
mod snapshot;
mod summary;
#[cfg(test)]
mod tests;
mod wording;
mod workloads;

use std::collections::BTreeMap;

pub use finding::{Code, Finding, Severity};
pub use report::{NodeReport, Recovery, Report};
pub use snapshot::{GatewayView, Snapshot, Source};
pub use summary::{tallies, verdict};

use finding::{Concern, Findings};
use fitness::Targets;
use report::WorkloadReport;

/// `accepted` has the codes, namespaces and workloads whose problems should fail nothing.
pub fn examine(snapshot: &Snapshot, accepted: &[String]) -> Report {
    let mut findings = Findings::new(accepted);
    let targets = Targets::new(snapshot);
    let general = [cluster::examine(snapshot), budgets::examine(snapshot, &targets)].concat();
    general.iter().for_each(|(subject, concern)| findings.add(subject, None, concern));

    let of_pods = workloads::examine(snapshot);
    let can_tell = workloads::SOURCES.iter().all(|source| snapshot.has(*source));
    let mut workloads: BTreeMap<&str, WorkloadReport> = BTreeMap::new();
    for (pod, concerns) in snapshot.pods.iter().zip(&of_pods).filter(|(it, _)| it.is_workload()) {
        let new = || WorkloadReport::new(&pod.workload, can_tell);
        workloads.entry(&pod.workload).or_insert_with(new).add_pod(concerns);
        concerns.iter().for_each(|concern| findings.add(&pod.workload, Some(&pod.node), concern));
    }

    let nodes = snapshot.cache.nodes.values().map(|node| {
        let (mut report, own) = nodes::examine(snapshot, &targets, node);
        own.iter().for_each(|concern| findings.add(&node.name, Some(&node.name), concern));
        let of_fence = general.iter().map(|(_, concern)| concern).chain(&own);
        let of_pods = snapshot.pods_on(&node.name).iter().flat_map(|at| &of_pods[*at]);
        report.conclude(&Vec::from_iter(of_fence), &Vec::from_iter(of_pods));
        report
    });
    let nodes = nodes.collect();
    Report::new(nodes, workloads.into_values().collect(), findings.into_list())
}

/// Concerns that are not about one node or pod, each with the name of its subject.
type General = Vec<(String, Concern)>;
