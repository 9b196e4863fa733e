//! What the examination finds. Like concerns are gathered into one finding with many subjects.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::Serialize;

use super::wording::wording;

/// The names are public: scripts match on them, and `--accept` takes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
pub enum Code {
    Unreadable,
    NoGateway,
    NoController,
    NoPolicy,
    Paused,
    DryRun,
    FenceAfterNever,
    SelectsNothing,
    NoTarget,
    Unfit,
    NotChecked,
    Excluded,
    Cordoned,
    NoLease,
    Quorum,
    TooOften,
    OnlyReplica,
    Incident,
    BarePod,
    Toleration,
    Finalizer,
    LocalVolume,
    HostPath,
    Pinned,
    NoOtherNode,
    AntiAffinity,
    NoRoom,
    NotEstimated,
    NoFallback,
    NotCovered,
    SmallBudget,
    NoBudget,
    NoRacks,
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{self:?}")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Something would not be recovered.
    Problem,
    /// What could not be examined may hide a problem.
    Unchecked,
    Warning,
    /// A problem that the user knows of.
    Accepted,
}

impl Severity {
    pub fn fails(self) -> bool {
        matches!(self, Self::Problem | Self::Unchecked)
    }
}

/// One thing about one subject.
#[derive(Clone, Debug)]
pub struct Concern {
    pub severity: Severity,
    pub code: Code,
    pub detail: String,
}

impl Concern {
    pub fn problem(code: Code, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, code, detail: detail.into() }
    }

    pub fn unchecked(code: Code, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Unchecked, code, detail: detail.into() }
    }

    pub fn warning(code: Code, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, code, detail: detail.into() }
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub code: Code,
    pub message: &'static str,
    pub remedy: &'static str,
    pub subjects: Vec<Subject>,
}

#[derive(Debug, Serialize)]
pub struct Subject {
    /// Of a node, a workload, a policy, a rack, or what could not be read.
    pub name: String,
    /// Of the first of its pods, if it has several. It may hold others' text.
    pub detail: Option<String>,
    pub nodes: BTreeSet<String>,
}

pub struct Findings<'a> {
    accepted: &'a [String],
    groups: BTreeMap<(Severity, Code), BTreeMap<String, Subject>>,
}

impl<'a> Findings<'a> {
    pub fn new(accepted: &'a [String]) -> Self {
        Self { accepted, groups: BTreeMap::new() }
    }

    pub fn add(&mut self, name: &str, node: Option<&String>, concern: &Concern) {
        let namespace = name.split_once('/').map(|(namespace, _)| namespace);
        let names_it = |word: &String| {
            word == name || Some(word.as_str()) == namespace || *word == concern.code.to_string()
        };
        let severity = match concern.severity {
            Severity::Problem if self.accepted.iter().any(names_it) => Severity::Accepted,
            severity => severity,
        };
        let subjects = self.groups.entry((severity, concern.code)).or_default();
        let subject = subjects.entry(name.into()).or_insert_with(|| Subject {
            name: name.into(),
            detail: Some(concern.detail.clone()).filter(|it| !it.is_empty()),
            nodes: BTreeSet::new(),
        });
        subject.nodes.extend(node.cloned());
    }

    /// The gravest first.
    pub fn into_list(self) -> Vec<Finding> {
        let findings = self.groups.into_iter().map(|((severity, code), subjects)| {
            let (message, remedy) = wording(code);
            Finding { severity, code, message, remedy, subjects: subjects.into_values().collect() }
        });
        findings.collect()
    }
}
