//! A report in three sentences.

use super::{Recovery, Report, Severity};
use crate::client::words::count;

pub fn verdict(report: &Report) -> &'static str {
    let has = |severity| report.findings.iter().any(|it| it.severity == severity);
    if has(Severity::Problem) {
        "NOT PROTECTED."
    } else if has(Severity::Unchecked) {
        "NOT KNOWN TO BE PROTECTED."
    } else if has(Severity::Accepted) {
        "Protected, but for what was accepted."
    } else {
        "Protected."
    }
}

/// A sentence on the nodes and one on the workloads, each after a space.
pub fn tallies(report: &Report) -> String {
    let nodes = [
        (Recovery::Yes, "would be recovered"),
        (Recovery::Partly, "only partly"),
        (Recovery::No, "would not be recovered"),
        (Recovery::Unknown, "unknown"),
        (Recovery::NothingToFree, "with nothing to free"),
    ];
    let nodes =
        nodes.map(|(it, words)| (report.nodes.iter().filter(|n| n.recovers == it).count(), words));
    let workloads =
        [(Some(true), "would move"), (Some(false), "would not move"), (None, "unknown")]
            .map(|(it, words)| (report.workloads.iter().filter(|w| w.moves == it).count(), words));
    tally("node", &nodes) + &tally("workload", &workloads)
}

fn tally(noun: &str, counts: &[(usize, &str)]) -> String {
    let parts = counts.iter().filter(|(n, _)| *n > 0).map(|(n, words)| format!("{n} {words}"));
    match counts.iter().map(|(n, _)| n).sum() {
        0 => String::new(),
        total => format!(" {}: {}.", count(total, noun), Vec::from_iter(parts).join(", ")),
    }
}
