use fencegate_proto::v1::{Event, EventKind};
use serde_json::{Value, json};

use super::*;
use crate::controller::crd::NodeFence;

const HOSTILE: &str = "x | <img src=a> [a](https://b.example) `c` *d* @all\n# e \u{1b}[2J";

fn at(second: u8) -> String {
    format!("2030-01-01T00:00:{second:02}Z")
}

/// An archived NodeFence with only the fields of the first release.
fn archived() -> NodeFence {
    let holds = |kind, second| json!({"type": kind, "status": "True", "reason": "Any", "lastTransitionTime": at(second)});
    let notes = json!({"fencegate.io/original-uid": "hold-1", "fencegate.io/opened": at(12)});
    let metadata = json!({
        "name": "n1-hold", "namespace": "ns", "uid": "copy", "creationTimestamp": at(41),
        "annotations": notes,
    });
    let evidence = json!({
        "basis": HOSTILE, "identityVerified": true, "foundOn": true,
        "offSinceTime": at(13), "confirmTime": at(14),
    });
    let pod = json!({"namespace": "a", "name": "db-0", "owner": HOSTILE, "replaceTime": at(12)});
    let status = json!({
        "phase": "Done", "phaseTime": at(40), "reason": "Returned", "message": HOSTILE,
        "node": "n1", "target": "n1", "lastHeartbeatTime": at(0), "evidence": evidence,
        "evictedPods": [pod], "deletedPods": ["a/bare"],
        "conditions": [holds("Fenced", 14), holds("Evicted", 16), holds("Recovered", 19)],
    });
    let fence = json!({"metadata": metadata, "spec": {"reason": HOSTILE}, "status": status});
    serde_json::from_value(fence).unwrap()
}

fn history() -> Vec<Event> {
    let event = |(second, kind, hold): (u8, EventKind, &str)| Event {
        event_time: Some(
            std::time::SystemTime::from(at(second).parse::<jiff::Timestamp>().unwrap()).into(),
        ),
        kind: kind.into(),
        hold_id: hold.into(),
        message: HOSTILE.into(),
        ..Event::default()
    };
    let events = [
        (13, EventKind::FenceStarted, "hold-1"),
        (21, EventKind::Released, "hold-1"),
        (22, EventKind::PoweredOn, ""),
        (50, EventKind::FenceStarted, "by-hand"),
    ];
    events.map(event).into()
}

fn report(sources: &Sources, name: Option<&str>) -> Report {
    let all = incidents::of(sources);
    Report::new("n1", incidents::choose(&all, name).unwrap(), &all, sources)
}

fn steps(report: &Report) -> String {
    Vec::from_iter(report.timeline.iter().map(|it| it.kind.as_str())).join(" ")
}

fn both() -> Sources {
    Sources { fences: Some(vec![archived()]), events: Some(history()), ..Sources::default() }
}

#[test]
fn the_first_releases_archived_fence_is_merged_with_the_history() {
    let report = report(&both(), Some("n1-hold"));
    assert_eq!(
        steps(&report),
        "LastHeartbeat Opened fence_started Fenced Evicted Recovered released powered_on Returned"
    );
    let json: Value = serde_json::to_value(&report).unwrap();
    assert_eq!(
        json["seconds"],
        json!({"proven": 14.0, "evicted": 16.0, "recovered": 19.0, "back": 40.0})
    );
    assert_eq!(
        json["pods"][1],
        json!({"name": "a/bare", "owner": null, "claims": [], "replacement": null})
    );
    assert_eq!(json["otherIncidents"][0]["name"], "by-hand");
    assert!(report.gaps[0].contains("earlier release"), "{:?}", report.gaps);
}

#[test]
fn a_hold_without_a_fence_is_an_incident_too_and_a_dry_run_is_not_the_latest() {
    let metadata = json!({"name": "n1", "uid": "dry", "creationTimestamp": at(59)});
    let dry_run = serde_json::from_value(json!({"metadata": metadata, "spec": {"dryRun": true}}));
    let sources = Sources { fences: Some(vec![dry_run.unwrap()]), ..both() };
    assert_eq!(report(&sources, None).incident.name, "by-hand");
    let report = report(&sources, Some("hold-1"));
    assert_eq!(steps(&report), "fence_started released powered_on");
    assert!(report.gaps[0].starts_with("No NodeFence"), "{:?}", report.gaps);
}

#[test]
fn the_bmcs_log_comes_from_the_history_if_the_fence_lacks_it() {
    let mut sources = both();
    let events = sources.events.as_mut().unwrap();
    let entry = fencegate_proto::v1::LogEntry { message: "PSU <1>".into(), ..Default::default() };
    let kind = EventKind::EventLog.into();
    events.insert(2, Event { kind, log_entries: vec![entry], ..events[1].clone() });
    let markdown = markdown::render(&report(&sources, Some("hold-1")));
    assert!(markdown.contains(r"| PSU \<1\> |"), "{markdown}");
}

#[test]
fn others_text_stays_text() {
    let markdown = markdown::render(&report(&both(), Some("hold-1")));
    let safe = "x \\| \\<img src=a\\> \\[a\\](https\\://b.example) \\`c\\` \\*d\\* \\@all \\# e \u{fffd}\\[2J";
    assert!(markdown.matches(safe).count() >= 7, "{markdown}");
    assert_eq!(markdown.matches("img src").count(), markdown.matches(safe).count());
    assert_eq!(markdown::text(r"a\|b _c_ d_e www.f"), r"a\\\|b \_c\_ d_e www\.f");
}
