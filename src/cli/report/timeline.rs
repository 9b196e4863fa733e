//! One timeline from a NodeFence and the gateway's events.

use fencegate_proto::v1::{ErrorReason, Event};
use jiff::Timestamp;
use serde::Serialize;

use crate::cli::remote::{Word, timestamp};
use crate::controller::crd::{Kind, Moment, Reason, Status};

#[derive(Serialize)]
pub struct Entry {
    pub time: Timestamp,
    /// Who recorded it, and so whose clock it is.
    pub source: &'static str,
    /// A NodeFence's reason or an event's kind.
    pub kind: String,
    pub message: String,
}

pub fn time_of(event: &Event) -> Timestamp {
    timestamp(event.event_time).unwrap_or_default()
}

pub fn merge(opened: Timestamp, status: Option<&Status>, events: &[&Event]) -> Vec<Entry> {
    let mut entries = status.map(|status| of_fence(opened, status)).unwrap_or_default();
    entries.extend(events.iter().map(|event| of_event(event)));
    entries.sort_by_key(|entry| entry.time);
    entries
}

fn of_event(event: &Event) -> Entry {
    let mut message = event.message.clone();
    if event.error() != ErrorReason::Unspecified {
        message = format!("{}: {message}", event.error().name());
    }
    // The controller's own reason is only the NodeFence's name.
    if !event.reason.is_empty() && !event.reason.starts_with("NodeFence ") {
        message += &format!(" ({}: {})", event.actor, event.reason);
    }
    Entry { time: time_of(event), source: "gateway", kind: event.kind().word(), message }
}

fn of_fence(opened: Timestamp, status: &Status) -> Vec<Entry> {
    let entry = |time, kind: &str, message| Entry {
        time,
        source: "controller",
        kind: kind.into(),
        message,
    };
    let mut entries: Vec<Entry> = match status.timeline.is_empty() {
        false => status.timeline.iter().map(of_moment).collect(),
        true => {
            let opened = entry(opened, "Opened", "The NodeFence was made.".into());
            [opened].into_iter().chain(reconstruct(status).iter().map(of_moment)).collect()
        }
    };
    for volume in &status.volumes {
        let message = format!("The volume {} is detached.", volume.name);
        entries.extend(volume.detach_time.map(|time| entry(time, "Detached", message)));
    }
    for pod in &status.evicted_pods {
        entries.extend(pod.replacement.as_ref().map(|new| {
            let (namespace, old) = (&pod.namespace, &pod.name);
            let message =
                format!("{namespace}/{} runs on {}, in place of {old}.", new.name, new.node);
            entry(new.running_time, "Replaced", message)
        }));
    }
    let recovered = status.condition(Kind::Recovered).filter(|_| status.is(Kind::Recovered));
    entries.extend(
        recovered.map(|it| entry(it.last_transition_time, "Recovered", it.message.clone())),
    );
    entries
}

/// What the other fields tell of a NodeFence that was written without a timeline.
fn reconstruct(status: &Status) -> Vec<Moment> {
    let since = |kind| status.condition(kind).filter(|_| status.is(kind));
    let since = |kind| since(kind).map(|it| it.last_transition_time);
    let proven = status.evidence.as_ref().map(|it| it.confirm_time);
    let isolated = status.isolation.as_ref().map(|it| it.confirm_time);
    // The field moves on if the node heartbeats again before it is powered on.
    let is_last = |time: &Timestamp| proven.or(isolated).is_none_or(|proof| *time <= proof);
    let known = [
        (status.last_heartbeat_time.filter(is_last), Reason::LastHeartbeat),
        (status.switch_off_time, Reason::SwitchingOff),
        (since(Kind::Fenced).or(proven), Reason::Fenced),
        (isolated, Reason::Isolated),
        (since(Kind::Evicted), Reason::Evicted),
        (status.return_time, Reason::Back),
    ];
    let moment = |(time, reason): (Option<Timestamp>, Reason)| {
        Some(Moment { time: time?, reason, message: String::new() })
    };
    let mut moments: Vec<Moment> = known.into_iter().filter_map(moment).collect();
    if moments.iter().all(|it| it.reason != status.reason) {
        let blocked = status.condition(Kind::Blocked).filter(|_| status.is(Kind::Blocked));
        moments.push(Moment {
            time: blocked
                .map_or(status.phase_time, |it| it.last_transition_time.max(status.phase_time)),
            reason: status.reason.clone(),
            message: blocked.map(|it| it.message.clone()).unwrap_or_default(),
        });
    }
    moments
}

fn of_moment(Moment { time, reason, message }: &Moment) -> Entry {
    let source = if *reason == Reason::LastHeartbeat { "node" } else { "controller" };
    let message =
        if message.is_empty() { meaning(reason).into() } else { format!("Blocked. {message}") };
    Entry { time: *time, source, kind: reason.to_string(), message }
}

/// Empty for a reason that speaks for itself.
fn meaning(reason: &Reason) -> &'static str {
    match reason {
        Reason::LastHeartbeat => "The node's last heartbeat.",
        Reason::Silent => "The node is found silent.",
        Reason::Unhealthy => "The node has been unhealthy for too long.",
        Reason::Requested => "A fence is asked for.",
        Reason::DiedAgain => "The node came back, and is silent again.",
        Reason::NotOff => "The machine is not off, and is given time.",
        Reason::FoundOff => "The machine reads off.",
        Reason::SwitchingOff => "The guards have passed, and the gateway is asked for the off.",
        Reason::Isolating => "The power is unknown, and the gateway is asked to isolate it.",
        Reason::Fenced => "The machine is proven off, and held.",
        Reason::Isolated => "The machine is proven cut off.",
        Reason::AwaitingSilence => "Making sure that the node has fallen silent too.",
        Reason::Evicting => "The node is tainted, and its pods are deleted.",
        Reason::Detaching => "The pods are gone, and their volumes are detaching.",
        Reason::Evicted => "The pods are gone, and their volumes detached.",
        Reason::Released => "The hold is released.",
        Reason::KeepingOn => "An off may still land, so the machine is kept on.",
        Reason::PoweredOn => "The machine is powered on.",
        Reason::LeftOff => "The machine is left off.",
        Reason::Back => "The node is back.",
        Reason::Returned => "The node is back in service.",
        Reason::CameBack => "The node came back by itself.",
        Reason::DryRun => "This is a dry run, so nothing is done.",
        Reason::WrongMachine => "The node never stopped, and the fence is undone.",
        _ => "",
    }
}
