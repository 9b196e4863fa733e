//! The result of an examination. `doctor -o json` prints it as it is, so its keys only grow.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{Code, Concern, Finding, Severity};

#[derive(Debug, Serialize)]
pub struct Report {
    /// No finding fails.
    pub ok: bool,
    pub nodes: Vec<NodeReport>,
    pub workloads: Vec<WorkloadReport>,
    pub findings: Vec<Finding>,
}

impl Report {
    pub(super) fn new(
        nodes: Vec<NodeReport>,
        workloads: Vec<WorkloadReport>,
        findings: Vec<Finding>,
    ) -> Self {
        Self { ok: !findings.iter().any(|it| it.severity.fails()), nodes, workloads, findings }
    }
}

/// What would come of a node's death.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    No,
    Unknown,
    /// It would be fenced, but not all of its workloads would run again.
    Partly,
    Yes,
    NothingToFree,
}

/// `None` is unknown, or for `target` and `policy` also that there is none.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeReport {
    pub node: String,
    pub target: Option<String>,
    pub fit: Option<bool>,
    /// As in the Fenceable condition.
    pub reason: Option<String>,
    pub policy: Option<String>,
    pub armed: Option<bool>,
    /// As in the FenceFallback condition, or NotCovered.
    pub fallback: Option<String>,
    pub has_something_to_free: Option<bool>,
    pub recovers: Recovery,
    pub findings: BTreeSet<Code>,
}

impl NodeReport {
    /// Takes in all that bears on the node's fence, and on its pods.
    pub(super) fn conclude(&mut self, of_fence: &[&Concern], of_pods: &[&Concern]) {
        let has =
            |concerns: &[&Concern], severity| concerns.iter().any(|it| it.severity == severity);
        self.findings.extend(of_pods.iter().map(|concern| concern.code));
        self.recovers = match self.has_something_to_free {
            // The node is left alone, with the pods that tolerate the taint.
            Some(false) if has(of_pods, Severity::Problem) => Recovery::No,
            Some(false) => Recovery::NothingToFree,
            _ if has(of_fence, Severity::Problem) => Recovery::No,
            _ if has(of_fence, Severity::Unchecked) => Recovery::Unknown,
            _ if has(of_pods, Severity::Problem) => Recovery::Partly,
            _ if has(of_pods, Severity::Unchecked) => Recovery::Unknown,
            _ => Recovery::Yes,
        };
    }
}

#[derive(Debug, Serialize)]
pub struct WorkloadReport {
    /// `NAMESPACE/KIND/NAME`.
    pub workload: String,
    pub pods: usize,
    /// Whether each pod would run elsewhere once its node was fenced. `None` is unknown.
    pub moves: Option<bool>,
    pub findings: BTreeSet<Code>,
}

impl WorkloadReport {
    pub(super) fn new(name: &str, can_tell: bool) -> Self {
        let moves = can_tell.then_some(true);
        Self { workload: name.into(), pods: 0, moves, findings: BTreeSet::new() }
    }

    pub(super) fn add_pod(&mut self, concerns: &[Concern]) {
        self.pods += 1;
        for concern in concerns {
            self.findings.insert(concern.code);
            if concern.severity == Severity::Problem {
                self.moves = Some(false);
            } else if concern.code == Code::NotEstimated {
                self.moves = self.moves.filter(|moves| !moves);
            }
        }
    }
}
