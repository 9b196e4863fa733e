//! A node's incidents: its NodeFences, and the holds in the history whose NodeFence is gone.

use std::cmp::Reverse;

use fencegate_proto::v1::{Event, EventKind};
use jiff::Timestamp;
use kube::ResourceExt;

use super::sources::Sources;
use super::timeline::time_of;
use crate::controller::cluster::{OPENED, ORIGINAL_UID};
use crate::controller::crd::{NodeFence, Reason, Status};

pub struct Incident<'a> {
    /// The NodeFence's namespace/name, or else the hold's id.
    pub name: String,
    pub hold_id: String,
    pub opened: Timestamp,
    pub fence: Option<&'a NodeFence>,
}

impl<'a> Incident<'a> {
    fn of(fence: &'a NodeFence) -> Self {
        let note = |key: &str| fence.annotations().get(key);
        let created = fence.creation_timestamp().map(|time| time.0);
        Self {
            name: format!("{}/{}", fence.namespace().unwrap_or_default(), fence.name_any()),
            hold_id: note(ORIGINAL_UID).cloned().or(fence.uid()).unwrap_or_default(),
            opened: note(OPENED).and_then(|it| it.parse().ok()).or(created).unwrap_or_default(),
            fence: Some(fence),
        }
    }

    pub fn status(&self) -> Option<&'a Status> {
        self.fence?.status.as_ref()
    }

    /// A NodeFence's later rounds add a number to its hold's id.
    pub fn has_hold(&self, id: &str) -> bool {
        let is_round = |rest: &str| self.fence.is_some() && rest.starts_with('-');
        id.strip_prefix(&self.hold_id).is_some_and(|rest| rest.is_empty() || is_round(rest))
    }

    /// Whether it only asked, or gave way to another, and so says nothing of the node.
    fn is_aside(&self) -> bool {
        let Some(NodeFence { spec, status, .. }) = self.fence else { return false };
        let never_began = status.as_ref().is_none_or(|it| it.target.is_empty());
        let is_superseded = status.as_ref().is_some_and(|it| it.reason == Reason::Superseded);
        is_superseded || (never_began && (spec.dry_run || spec.drill))
    }

    /// The history from its start to its end, with what others did to the machine meanwhile.
    pub fn events<'e>(&self, history: &'e [Event]) -> Vec<&'e Event> {
        let is_own = |event: &Event| self.has_hold(&event.hold_id);
        let own = history.iter().position(is_own).zip(history.iter().rposition(is_own));
        let release = history.iter().rposition(|it| is_own(it) && it.kind() == EventKind::Released);
        let powered_on = release.and_then(|at| power_on(history, at)).unwrap_or_default();
        let held = own.map_or(0..0, |(first, last)| first..last.max(powered_on) + 1);
        let span = self.status().map(|status| {
            let heartbeat =
                status.timeline.first().map(|it| it.time).or(status.last_heartbeat_time);
            let end = if status.phase.is_finished() { status.phase_time } else { Timestamp::MAX };
            heartbeat.map_or(self.opened, |it| it.min(self.opened))..=end
        });
        let belongs = |(at, event): &(usize, &Event)| {
            held.contains(at) || span.as_ref().is_some_and(|it| it.contains(&time_of(event)))
        };
        history.iter().enumerate().filter(belongs).map(|(_, event)| event).collect()
    }
}

/// Where the power-on is that followed a release. It names no hold, but gives the same reason.
fn power_on(history: &[Event], release: usize) -> Option<usize> {
    let Event { actor, reason, .. } = &history[release];
    let mut later = history[release..].iter().take_while(|it| it.kind() != EventKind::FenceStarted);
    let is_it = |it: &Event| {
        it.kind() == EventKind::PoweredOn && (&it.actor, &it.reason) == (actor, reason)
    };
    later.position(is_it).map(|at| release + at)
}

/// The latest first.
pub fn of(sources: &Sources) -> Vec<Incident<'_>> {
    let mut all: Vec<Incident> = Vec::new();
    for incident in sources.fences.iter().flatten().map(Incident::of) {
        // For a moment a NodeFence and its archived copy exist side by side.
        match all.iter_mut().find(|it| it.hold_id == incident.hold_id) {
            Some(twin) if twin.status().is_none() => *twin = incident,
            Some(_) => {}
            None => all.push(incident),
        }
    }
    let starts = [EventKind::FenceStarted, EventKind::IsolationStarted];
    for event in sources.events.iter().flatten().filter(|it| starts.contains(&it.kind())) {
        let id = &event.hold_id;
        if !id.is_empty() && !all.iter().any(|it| it.has_hold(id)) {
            let (name, hold_id, opened) = (id.clone(), id.clone(), time_of(event));
            all.push(Incident { name, hold_id, opened, fence: None });
        }
    }
    all.sort_by_key(|it| Reverse((it.opened, it.status().map(|status| status.phase_time))));
    all
}

pub fn choose<'a, 's>(all: &'a [Incident<'s>], name: Option<&str>) -> Option<&'a Incident<'s>> {
    let Some(name) = name else { return all.iter().find(|it| !it.is_aside()).or(all.first()) };
    all.iter().find(|it| {
        it.name == name || it.hold_id == name || it.fence.is_some_and(|it| it.name_any() == name)
    })
}
