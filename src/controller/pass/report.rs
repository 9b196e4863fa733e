//! Tells the log, Kubernetes Events, webhooks, the metrics and the trace how an incident has moved.

use kube::Resource;

use crate::controller::cluster::{Note, node_reference};
use crate::controller::crd::{Kind, NodeFence, Phase, Reason, Status};
use crate::controller::rules::{Incident, Step};
use crate::controller::{Controller, news};
use crate::telemetry::Span;

/// Steps that only the NodeFence gets an Event for. They would crowd the Node's, and a storm
/// would double its writes to the API server.
const MINOR: [Reason; 5] =
    [Reason::Queued, Reason::NotOff, Reason::Storm, Reason::Evicting, Reason::Detaching];

pub fn change(controller: &Controller, fence: &NodeFence, before: Option<&Status>) {
    let Some(after) = &fence.status else { return };
    let emit_event = |warning: bool, reason: &Reason, message: &str| {
        match warning {
            true => tracing::warn!(node = after.node, "{reason}: {message}"),
            false => tracing::info!(node = after.node, "{reason}: {message}"),
        }
        let mut about = vec![fence.object_ref(&())];
        let is_on_node = !MINOR.contains(reason) && !after.node_uid.is_empty();
        about.extend(is_on_node.then(|| node_reference(&after.node, &after.node_uid)));
        let (is_warning, reason) = (warning, reason.to_string());
        controller
            .cluster
            .events
            .emit(about, Note { is_warning, action: "Fence", reason, message });
    };
    if before.is_none_or(|before| before.reason != after.reason) {
        let warning = after.is(Kind::Blocked) || after.reason == Reason::LeftOff;
        emit_event(warning, &after.reason, &after.message);
    }
    // Where another controller removes the taint, the incident ends without passing `LeftOff`.
    let was_released =
        before.is_some_and(|it| it.reason == Reason::Released && !it.phase.is_finished());
    let ends_released = after.phase.is_finished() && after.reason == Reason::Released;
    if was_released && ends_released && news::leaves_off(after) {
        emit_event(true, &Reason::LeftOff, &news::left_off(after));
    }
    for notice in news::happenings(&Incident::from(fence), before, after) {
        controller.notifier.tell(notice);
    }
    let recovery = after.condition(Kind::Recovered).filter(|recovered| {
        before.is_none_or(|before| !before.has(Kind::Recovered, &recovered.reason))
    });
    match recovery.map(|recovered| (&recovered.reason, &recovered.message)) {
        Some((Reason::Running, message)) => emit_event(false, &Reason::named("Recovered"), message),
        Some((reason @ Reason::Unschedulable, message)) => emit_event(true, reason, message),
        _ => {}
    }

    if let Some(before) = before.filter(|before| before.phase != after.phase) {
        let spent = after.phase_time.duration_since(before.phase_time);
        controller.metrics.step_ended(before.phase, spent.as_secs_f64().max(0.0));
    }
    if let Some(outcome) = outcome(after).filter(|it| before.and_then(outcome) != Some(it)) {
        controller.metrics.incident_ended(outcome);
    }
    if let Some(outcome) = outcome(after).filter(|_| before.and_then(outcome).is_none()) {
        let incident = Incident::from(fence);
        let span = Span::of_incident("incident", &incident.uid, incident.created.into());
        span.tag("node", &incident.node).tag("outcome", outcome);
    }
}

/// Waiting and bookkeeping get none: a machine may be left off for weeks.
pub fn span_of(step: &Step, incident: &Incident) -> Span {
    let name = match step {
        Step::ReadPower => "read power",
        Step::Fence { .. } | Step::TryFence => "fence node",
        Step::Isolate(_) | Step::IsolateAfterOff(_) => "isolate node",
        Step::ConfirmIsolated(_) => "confirm isolated",
        Step::ConfirmOff => "confirm off",
        Step::Taint(_) => "taint",
        Step::Evict(_) => "evict",
        Step::Release | Step::ReleaseRebooted => "release",
        Step::PowerOn => "power on",
        Step::Untaint => "untaint",
        _ => return Span::default(),
    };
    let span = Span::of_step(name, &incident.uid);
    span.tag("node", &incident.node);
    span
}

/// Known once the hold is gone: a machine that is left off keeps its incident open for weeks.
/// An isolated one keeps its hold for as long, so it counts at once.
fn outcome(status: &Status) -> Option<&'static str> {
    let settled = status.phase == Phase::Returning || status.phase.is_finished();
    match (status.reason_of(Kind::Fenced), status.reason_of(Kind::Evicted)) {
        (Some(Reason::WrongMachine), _) => Some("wrong_machine"),
        _ if status.isolation.as_ref().is_some_and(|it| !it.after_off) => Some("isolated"),
        _ if !settled => None,
        (_, Some(Reason::Drained)) => Some("evicted"),
        (_, Some(Reason::DrainTimeout)) => Some("drain_timeout"),
        (Some(Reason::DryRun), _) => Some("dry_run"),
        (Some(Reason::CameBack), _) => Some("came_back"),
        _ => Some("cancelled"),
    }
}
