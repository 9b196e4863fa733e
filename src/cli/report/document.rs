//! What a report says. This is also its JSON, which scripts depend on: only add to it.

use fencegate_proto::v1::{Event, EventKind};
use jiff::Timestamp;
use serde::Serialize;

use super::incidents::Incident;
use super::sources::Sources;
use super::timeline::{self, Entry};
use crate::cli::remote::json::{Reading, present};
use crate::controller::crd::{EventLog, Evidence, Isolation, Kind, Phase, Replacement, Status};
use crate::controller::gateway::causes;

/// How many of the node's other incidents are listed.
const MAX_OTHERS: usize = 30;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node: String,
    pub incident: Heading,
    pub target: Option<String>,
    pub policy: Option<String>,
    /// The `spec.reason` of its NodeFence.
    pub requested_for: Option<String>,
    pub message: Option<String>,
    pub seconds: Seconds,
    pub timeline: Vec<Entry>,
    pub evidence: Option<Evidence>,
    pub isolation: Option<Isolation>,
    /// Those on which the gateway first confirmed the off.
    pub readings: Vec<Reading>,
    #[serde(skip)]
    pub readings_in_words: Vec<String>,
    /// The end of the BMC's own log.
    pub event_log: Option<EventLog>,
    pub pods: Vec<Pod>,
    pub volumes: Vec<Volume>,
    /// What the controller said of the pods that stayed, or whose replacements do not run.
    pub remarks: Vec<String>,
    /// What is missing from the report, and why.
    pub gaps: Vec<String>,
    pub other_incidents: Vec<Heading>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Heading {
    pub name: String,
    pub hold_id: String,
    pub open_time: Timestamp,
    pub phase: Option<Phase>,
    pub reason: Option<String>,
}

/// From the node's last heartbeat.
#[derive(Serialize)]
pub struct Seconds {
    pub proven: Option<f64>,
    pub evicted: Option<f64>,
    pub recovered: Option<f64>,
    pub back: Option<f64>,
}

#[derive(Serialize)]
pub struct Pod {
    /// As namespace/name.
    pub name: String,
    /// Without one, the pod is gone for good.
    pub owner: Option<String>,
    pub claims: Vec<String>,
    pub replacement: Option<Replacement>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub claim: Option<String>,
    pub detach_time: Option<Timestamp>,
}

impl Report {
    pub fn new(node: &str, incident: &Incident, all: &[Incident], sources: &Sources) -> Self {
        let events = incident.events(sources.events.as_deref().unwrap_or_default());
        let timeline = timeline::merge(incident.opened, incident.status(), &events);
        let status = incident.status().cloned().unwrap_or_default();
        let own = || events.iter().copied().filter(|it| incident.has_hold(&it.hold_id));
        let proof = own().find(|it| it.kind() == EventKind::ConfirmedOff);
        let readings = proof.map(|it| it.readings.as_slice()).unwrap_or_default();
        let in_history = |it: &Event| causes::event_log(std::slice::from_ref(it), &it.hold_id);
        let event_log = status.event_log.clone().or_else(|| own().find_map(in_history));
        let mut gaps = gaps(incident, own().next(), sources);
        if event_log.is_none() && status.evidence.as_ref().is_some_and(|it| it.has_event_log) {
            gaps.push("The BMC has an event log, but no copy of it is on record.".into());
        }
        let others = all.iter().filter(|it| it.hold_id != incident.hold_id);
        let remarks =
            [Kind::Evicted, Kind::Recovered].map(|kind| present(&status.condition(kind)?.message));
        Self {
            node: node.into(),
            incident: Heading::of(incident),
            target: present(&status.target).or(own().next().map(|it| it.target.clone())),
            policy: present(&status.policy),
            requested_for: incident.fence.and_then(|it| present(&it.spec.reason)),
            message: present(&status.message),
            seconds: Seconds::of(&timeline),
            timeline,
            readings: readings.iter().map(Reading::from).collect(),
            readings_in_words: crate::cli::remote::readings(readings).collect(),
            pods: pods(&status),
            volumes: Vec::from_iter(status.volumes.iter().map(|it| Volume {
                name: it.name.clone(),
                claim: None,
                detach_time: it.detach_time,
            })),
            remarks: remarks.into_iter().flatten().collect(),
            gaps,
            event_log,
            other_incidents: others.take(MAX_OTHERS).map(Heading::of).collect(),
            evidence: status.evidence,
            isolation: status.isolation,
        }
    }
}

impl Heading {
    fn of(incident: &Incident) -> Self {
        Self {
            name: incident.name.clone(),
            hold_id: incident.hold_id.clone(),
            open_time: incident.opened,
            phase: incident.status().map(|status| status.phase),
            reason: incident.status().map(|status| status.reason.to_string()),
        }
    }
}

impl Seconds {
    fn of(timeline: &[Entry]) -> Self {
        let first = |kinds: &[&str]| timeline.iter().find(|it| kinds.contains(&it.kind.as_str()));
        let until = |kinds: &[&str]| {
            let span = first(kinds)?.time.duration_since(first(&["LastHeartbeat"])?.time);
            Some(span.as_millis() as f64 / 1000.0)
        };
        Self {
            proven: until(&["Fenced", "Isolated"]),
            evicted: until(&["Evicted"]),
            recovered: until(&["Recovered"]),
            back: until(&["Back", "Returned", "CameBack"]),
        }
    }
}

fn pods(status: &Status) -> Vec<Pod> {
    let owned = status.evicted_pods.iter().map(|pod| Pod {
        name: format!("{}/{}", pod.namespace, pod.name),
        owner: Some(pod.owner.clone()),
        claims: pod.claims.clone(),
        replacement: pod.replacement.clone(),
    });
    let bare = status.deleted_pods.iter().map(|name| Pod {
        name: name.clone(),
        owner: None,
        claims: Vec::new(),
        replacement: None,
    });
    owned.chain(bare).collect()
}

fn gaps(incident: &Incident, first_event: Option<&Event>, sources: &Sources) -> Vec<String> {
    let status = incident.status();
    let has_hold = status.is_some_and(|it| !it.target.is_empty());
    let gaps = [
        (
            sources.fences.is_some() && incident.fence.is_none(),
            "No NodeFence belongs to this hold, so the heartbeat, pods and volumes are missing. \
             It was deleted, or the fence was not the controller's.",
        ),
        (incident.fence.is_some() && status.is_none(), "No controller has taken the NodeFence up."),
        (
            has_hold && status.is_some_and(|it| it.timeline.is_empty()),
            "The NodeFence was written by an earlier release, or under its CRD. It has only the \
             main steps, and does not list volumes or each pod's replacement.",
        ),
        (
            has_hold
                && sources.events.is_some()
                && first_event.is_none_or(|it| it.kind() == EventKind::Released),
            "The gateway's history does not have this fence. It no longer reaches back so far, \
             this client may not see the target, or it is another gateway's.",
        ),
    ];
    let own = gaps.into_iter().filter(|(applies, _)| *applies).map(|(_, gap)| gap.into());
    sources.gaps.iter().cloned().chain(own).collect()
}
