//! The report for a terminal. However large the cluster, it takes about a screen for each finding.

use std::collections::BTreeMap;

use console::Style;
use fencegate_drivers::printable;

use crate::cli::remote::table::{Cell, Table};
use crate::doctor::{Finding, NodeReport, Recovery, Report, Severity, tallies, verdict};

/// With more nodes than this, those that are alike share a row.
const MAX_ROWS: usize = 25;
const MAX_NAMES: usize = 8;
const MAX_DETAILS: usize = 5;

/// With `all`, nothing is left out.
pub fn report(report: &Report, all: bool) -> String {
    let mut parts = Vec::new();
    if !report.nodes.is_empty() {
        parts.push(nodes(&report.nodes, all).to_string());
    }
    parts.extend(report.findings.iter().map(|it| finding(it, all)));
    parts.push(format!("{}{}", Style::new().bold().apply_to(verdict(report)), tallies(report)));
    parts.join("\n\n")
}

fn nodes(nodes: &[NodeReport], all: bool) -> Table {
    let mut table =
        Table::new(&["NODE", "TARGET", "FIT", "POLICY", "ARMED", "SECOND WAY", "RECOVERS"]);
    let mut add = |name: String, [target, fit, policy, armed, way]: [String; 5], recovers| {
        let [name, target, fit, policy, armed, way] =
            [name, target, fit, policy, armed, way].map(Cell::from);
        table.row([name, target, fit, policy, armed, way, recovery(recovers)]);
    };
    if all || nodes.len() <= MAX_ROWS {
        nodes.iter().for_each(|node| add(node.node.clone(), cells(node, true), node.recovers));
    } else {
        let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
        for node in nodes {
            alike.entry((node.recovers, cells(node, false))).or_default().push(&node.node);
        }
        alike.into_iter().for_each(|((recovers, cells), it)| add(names(&it, 1), cells, recovers));
    }
    table
}

fn cells(node: &NodeReport, names_target: bool) -> [String; 5] {
    let answer = |it: Option<bool>| it.map_or("?", |it| if it { "yes" } else { "no" });
    let reason = node.reason.as_deref().unwrap_or_default();
    let target = match (&node.target, reason) {
        (Some(target), _) if names_target => target.as_str(),
        (None, "UnknownTarget") => "none",
        (Some(_), _) | (None, "Fit") => "yes",
        (None, _) => "?",
    };
    let fit = match node.fit {
        Some(false) => &format!("no ({reason})"),
        fit => answer(fit),
    };
    let policy = node.policy.as_deref().unwrap_or(if node.armed.is_some() { "none" } else { "?" });
    let way = node.fallback.as_deref().unwrap_or("?");
    [target, fit, policy, answer(node.armed), way].map(String::from)
}

fn recovery(recovery: Recovery) -> Cell {
    let (word, style) = match recovery {
        Recovery::No => ("NO", Style::new().red()),
        Recovery::Unknown => ("UNKNOWN", Style::new().yellow()),
        Recovery::Partly => ("PARTLY", Style::new().yellow()),
        Recovery::Yes => ("yes", Style::new().green()),
        Recovery::NothingToFree => ("nothing to free", Style::new()),
    };
    Cell::styled(word, style)
}

fn names(names: &[&str], most: usize) -> String {
    let shown = names[..names.len().min(most)].join(", ");
    match names.len().saturating_sub(most) {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

fn finding(finding: &Finding, all: bool) -> String {
    let (word, style) = match finding.severity {
        Severity::Problem => ("PROBLEM", Style::new().red()),
        Severity::Unchecked => ("UNCHECKED", Style::new().red()),
        Severity::Warning => ("warning", Style::new().yellow()),
        Severity::Accepted => ("accepted", Style::new()),
    };
    let mut lines =
        vec![format!("{} {}: {}", style.bold().apply_to(word), finding.code, finding.message)];
    // With `all`, each subject has a line of its own, since a line's length is limited.
    let mut alike: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for subject in &finding.subjects {
        let own = all.then_some(&subject.name);
        alike.entry((own, subject.detail.as_deref())).or_default().push(&subject.name);
    }
    let mut alike = Vec::from_iter(alike.into_iter().map(|((_, detail), names)| (names, detail)));
    alike.sort();
    let (shown, rest) =
        alike.split_at(if all { alike.len() } else { alike.len().min(MAX_DETAILS) });
    for (subjects, detail) in shown {
        let detail = detail.map(|it| format!(": {}", printable(it))).unwrap_or_default();
        lines.push(format!("  {}{detail}", printable(&names(subjects, MAX_NAMES))));
    }
    if !rest.is_empty() {
        let more: usize = rest.iter().map(|(names, _)| names.len()).sum();
        lines.push(format!("  and {more} more, which --all lists"));
    }
    if finding.severity != Severity::Accepted {
        lines.push(format!("  Remedy: {}", finding.remedy));
    }
    lines.join("\n")
}
