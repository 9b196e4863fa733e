//! What Kubernetes has: the incidents, and doctor's findings.

use std::cmp::Reverse;
use std::time::Instant;

use http::StatusCode;
use maud::{Markup, html};

use super::Content;
use super::parts::{self, MAX_ROWS, badge, card, class, count, empty, folded, icon, prose, text};
use crate::client::words;
use crate::controller::crd::Kind;
use crate::controller::news;
use crate::controller::rules::Incident;
use crate::doctor::{self, Finding, Report, Severity};
use crate::shell::shell_word;
use crate::ui::cluster::DOCTOR_INTERVAL;
use crate::ui::model::{Cluster, Freshness, Model, machine_of};
use crate::ui::summary::Tone;

const MAX_SUBJECTS: usize = 8;

pub fn page(model: &Model) -> Content {
    let Some(cluster) = &model.cluster else {
        let how = "To see incidents and doctor's findings here, start `fencegate ui` with \
                   `--kubernetes`, or with `--kubeconfig FILE`.";
        return Content::notice(StatusCode::OK, "No cluster is connected", prose(how));
    };
    let heading = html! { div.title { h1 { "Cluster" } } };
    let all = Vec::from_iter(cluster.incidents.values());
    let findings = match &cluster.report {
        None => card("doctor", "Doctor", "", empty("Examining the cluster…")),
        Some((report, began)) => {
            let body = html! {
                div.foot {
                    p { (verdict(cluster, report, *began)) (doctor::tallies(report)) }
                    p.meta { "It runs every " (words::age(DOCTOR_INTERVAL)) ". To run it now:" }
                    (parts::command("fencegate doctor"))
                }
                ul.rows { @for it in &report.findings { (finding(it, None)) } }
            };
            card("doctor", "Doctor", &examined(*began), body)
        }
    };
    Content::new("Cluster", [heading, incidents(cluster, all), findings])
}

/// For the overview.
pub fn brief(cluster: &Cluster) -> Markup {
    let open = cluster.incidents.values().filter(|it| it.is_open()).count();
    let body = html! {
        ul.rows {
            li.line {
                a href="./cluster" { "Incidents" }
                span.aside {
                    @if cluster.freshness() != Freshness::Live { (badge(Tone::Unknown, "unknown")) }
                    @else if open == 0 { "none open" }
                    @else { (badge(Tone::Held, &format!("{open} open"))) }
                }
            }
            li.line {
                a href="./cluster#doctor" { "Doctor" }
                @if let Some((report, began)) = &cluster.report {
                    span.meta { (words::age(began.elapsed())) " ago" }
                    span.aside { (verdict(cluster, report, *began)) }
                } @else { span.aside { "examining…" } }
            }
        }
    };
    card("cluster", "Cluster", "", body)
}

/// `None` if the cluster has nothing on this machine.
pub fn of_machine(cluster: &Cluster, name: &str) -> Option<Markup> {
    let own = Vec::from_iter(cluster.incidents.values().filter(|it| machine_of(it) == name));
    let node = cluster.report.as_ref().and_then(|(report, began)| {
        let node = report.nodes.iter().find(|it| it.target.as_ref().unwrap_or(&it.node) == name)?;
        Some((report, &node.node, *began))
    });
    if own.is_empty() && node.is_none() {
        return None;
    }
    let findings = node.map(|(report, node, began)| {
        let is_about = |it: &&Finding| it.subjects.iter().any(|it| it.nodes.contains(node));
        let rows = report.findings.iter().filter(is_about).map(|it| finding(it, Some(node)));
        let rows = Vec::from_iter(rows);
        let body = match rows.is_empty() {
            true if report.ok => empty("It found nothing about this node."),
            true => empty("It found nothing about this node itself, but see the page Cluster."),
            false => folded(&rows, 4, rows.len(), ""),
        };
        card("doctor", "Doctor", &examined(began), body)
    });
    Some(html! { (incidents(cluster, own)) @if let Some(findings) = findings { (findings) } })
}

fn examined(began: Instant) -> String {
    format!("examined {} ago", words::age(began.elapsed()))
}

/// A good verdict is not shown as one once it is overdue, or the cluster is out of sight.
fn verdict(cluster: &Cluster, report: &Report, began: Instant) -> Markup {
    let is_current =
        cluster.freshness() == Freshness::Live && began.elapsed() < 2 * DOCTOR_INTERVAL;
    let tone = match report.ok {
        false => Tone::Warn,
        true if is_current => Tone::Good,
        true => Tone::Unknown,
    };
    badge(tone, &doctor::verdict(report).trim_end_matches('.').to_lowercase())
}

fn incidents(cluster: &Cluster, mut all: Vec<&Incident>) -> Markup {
    all.sort_by_key(|it| {
        Reverse((it.is_open(), it.status.as_ref().map_or(it.created, |it| it.phase_time)))
    });
    let rows = Vec::from_iter(all.iter().take(MAX_ROWS).map(|it| incident(it)));
    let (freshness, open) = (cluster.freshness(), all.iter().filter(|it| it.is_open()).count());
    let body = html! {
        @if let Freshness::Stale { age, problem } = &freshness {
            div.banner.bad {
                (icon(Tone::Bad))
                div {
                    p {
                        strong { "Kubernetes cannot be read." }
                        @if let Some(age) = age { " This list is " (words::age(*age)) " old." }
                    }
                    @if let Some(problem) = problem {
                        p.cause { (text(&problem.message)) "; " (prose(&problem.remedy)) }
                    }
                }
            }
        }
        @if !rows.is_empty() {
            (folded(&rows, 8, all.len(), "`kubectl get nodefences -A` lists all."))
        } @else if freshness == Freshness::Live {
            (empty("None. The controller opens one when a node falls silent."))
        } @else if freshness == Freshness::Loading { (empty("Reading…")) }
    };
    let aside = if open > 0 { format!("{open} open") } else { String::new() };
    card("incidents", "Incidents", &aside, body)
}

fn incident(incident: &Incident) -> Markup {
    let status = incident.status.as_ref();
    let tone = match news::trouble(incident) {
        Some(notice) if notice.event.severity() == "critical" => Some(Tone::Bad),
        Some(_) => Some(Tone::Warn),
        None => incident.is_open().then_some(Tone::Held),
    };
    let state = status.map_or("New".into(), |it| format!("{:?}: {}", it.phase, it.reason));
    let blocked = if status.is_some_and(|it| it.is(Kind::Blocked)) { " (blocked)" } else { "" };
    let [node, name] = [&incident.node, &incident.name].map(|it| shell_word(it));
    html! {
        li data-key=(incident.uid) {
            div.line {
                (parts::machine_link(machine_of(incident)))
                @if let Some(tone) = tone { (badge(tone, &(state + blocked))) }
                @else { span.badge.plain { (text(&state)) } }
                span.aside { (parts::ago(Some(status.map_or(incident.created, |it| it.phase_time)))) }
            }
            p {
                @if let Some(status) = status { (text(&status.message)) }
                @else { "No controller has taken it up yet." }
            }
            details {
                summary.meta { "NodeFence " (text(&incident.namespace)) "/" (text(&incident.name)) }
                @for moment in status.iter().flat_map(|status| &status.timeline) {
                    p.meta {
                        (parts::time(Some(moment.time))) " " b { (text(&moment.reason.to_string())) }
                        " " (text(&moment.message))
                    }
                }
                (parts::command(&format!("fencegate report {node} --incident {name}")))
            }
        }
    }
}

/// With a node, only the subjects on it.
fn finding(finding: &Finding, node: Option<&String>) -> Markup {
    let (tone, word) = match finding.severity {
        Severity::Problem => (Tone::Bad, "problem"),
        Severity::Unchecked => (Tone::Unknown, "unchecked"),
        Severity::Warning => (Tone::Warn, "warning"),
        Severity::Accepted => (Tone::Planned, "accepted"),
    };
    let subjects =
        finding.subjects.iter().filter(|it| node.is_none_or(|node| it.nodes.contains(node)));
    let subjects = Vec::from_iter(subjects);
    html! {
        li class={ "concern " (class(tone)) } data-key={ (word) (finding.code) } {
            (icon(tone))
            div {
                h3 { (finding.code) " " span.meta { (word) } }
                p { (prose(finding.message)) }
                @for subject in subjects.iter().take(MAX_SUBJECTS) {
                    p.meta {
                        code { (text(&subject.name)) }
                        @if let Some(detail) = &subject.detail { ": " (text(detail)) }
                    }
                }
                @if subjects.len() > MAX_SUBJECTS {
                    p.meta {
                        "Of " (count(subjects.len(), "subject")) ", which "
                        code { "fencegate doctor --all" } " lists."
                    }
                }
                @if finding.severity != Severity::Accepted { p.remedy { (prose(finding.remedy)) } }
            }
        }
    }
}
