//! What the controller tells its webhooks of incidents, and the file that lists those.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::sleep;

use super::crd::{Kind, Phase, PowerOn, Reason, Status};
use super::rules::{ClusterCache, Incident};
use super::term::Term;
use crate::config::{self, ConfigError};
use crate::notify::{self, Event, Notice, Notifier, Receiver};
use crate::reload::{self, Reload, Watched};
use crate::shell::shell_word;

/// Shows the notifier the states of all incidents, for as long as the term lasts.
pub async fn run(term: Arc<Term>) {
    loop {
        let wanted = term.controller.notifier.wanted();
        let states = states(&term.cache(), &wanted);
        term.controller.notifier.show(states);
        sleep(notify::TICK).await;
    }
}

fn states(cache: &ClusterCache, wanted: &BTreeSet<Event>) -> Vec<Notice> {
    let mut states = Vec::new();
    for incident in cache.incidents.values() {
        let Some(status) = &incident.status else { continue };
        let mut add = |event, message: &str| {
            states
                .extend(wanted.contains(&event).then(|| notice(event, incident, status, message)));
        };
        if matches!(status.phase, Phase::Suspect | Phase::Fencing) {
            add(Event::Suspect, &status.message);
        }
        match status.reason {
            _ if !status.is(Kind::Blocked) => {}
            Reason::NotBack => add(Event::NotBack, &status.message),
            // These are told when they happen.
            Reason::WrongMachine | Reason::DrainTimeout => {}
            _ if is_in_maintenance(status) => {}
            _ => add(Event::Blocked, &status.message),
        }
        if is_left_off(cache, status) {
            add(Event::LeftOff, &left_off(status));
        }
    }
    states
}

/// What a person should know of an open incident, by its present status alone.
pub fn trouble(incident: &Incident) -> Option<Notice> {
    let status = incident.status.as_ref().filter(|it| !it.phase.is_finished())?;
    let event = match status.reason {
        Reason::WrongMachine => Event::WrongMachine,
        Reason::DrainTimeout => Event::DrainTimeout,
        Reason::NotBack => Event::NotBack,
        Reason::LeftOff => Event::LeftOff,
        _ if status.is(Kind::Blocked) && !is_in_maintenance(status) => Event::Blocked,
        _ if status.has(Kind::Recovered, &Reason::Unschedulable) => Event::Unschedulable,
        _ if matches!(status.phase, Phase::Suspect | Phase::Fencing) => Event::Suspect,
        _ => return None,
    };
    Some(notice(event, incident, status, &status.message))
}

/// Someone has planned this wait.
pub fn is_in_maintenance(status: &Status) -> bool {
    matches!(&status.reason, Reason::Other(word) if word == "InMaintenance")
}

/// What has happened between two statuses of an incident.
pub fn happenings(incident: &Incident, before: Option<&Status>, after: &Status) -> Vec<Notice> {
    let facts = |status: &Status| {
        let said = |kind, reason: Reason| {
            status.condition(kind).filter(|it| it.reason == reason).map(|it| it.message.clone())
        };
        let wrong = Some(status.message.clone()).filter(|_| status.phase == Phase::Halted);
        let off = status.evidence.as_ref().map(|evidence| {
            let how = if evidence.found_on { "switched off" } else { "found off" };
            format!("{} It was {how}: {}.", cause(incident, status), evidence.basis)
        });
        let isolated = said(Kind::Isolated, Reason::Confirmed)
            .filter(|_| status.is_only_isolated())
            .map(|message| format!("{} {message}", cause(incident, status)));
        [
            (Event::WrongMachine, wrong),
            (Event::Off, off),
            (Event::Isolated, isolated),
            (Event::DrainTimeout, said(Kind::Evicted, Reason::DrainTimeout)),
            (Event::Unschedulable, said(Kind::Recovered, Reason::Unschedulable)),
            (Event::Recovered, said(Kind::Recovered, Reason::Running)),
            (Event::DryRun, said(Kind::Fenced, Reason::DryRun)),
        ]
    };
    let earlier = before.map(facts);
    let new = facts(after).into_iter().enumerate().filter_map(|(at, (event, message))| {
        let is_new = earlier.as_ref().is_none_or(|earlier| earlier[at].1.is_none());
        Some(notice(event, incident, after, &message.filter(|_| is_new)?))
    });
    new.collect()
}

/// Why the incident was opened, as a sentence.
fn cause(incident: &Incident, status: &Status) -> String {
    match (&incident.spec.reason, &status.unhealthy_condition) {
        _ if incident.is_about_silence() => "The node fell silent.".into(),
        (_, condition) if !condition.is_empty() => format!("The node had {condition}."),
        (reason, _) if reason.is_empty() => "A NodeFence asked for it.".into(),
        (reason, _) => format!("A NodeFence asked for it, saying \"{reason}\"."),
    }
}

fn notice(event: Event, incident: &Incident, status: &Status, message: &str) -> Notice {
    let Incident { namespace, name, .. } = incident;
    let command = match event {
        Event::LeftOff => format!("fencegate on {}", shell_word(&status.target)),
        Event::NotBack => format!("fencegate status {}", shell_word(&status.target)),
        Event::DrainTimeout => "kubectl get volumeattachments".into(),
        Event::Blocked | Event::WrongMachine => {
            format!("kubectl -n {namespace} describe nodefence {name}")
        }
        // The NodeFence may have been renamed by the time that someone reads this.
        _ => format!("kubectl describe node {}", shell_word(&status.node)),
    };
    let reason = if event == Event::Blocked { status.reason.to_string() } else { String::new() };
    Notice::new(event, &status.node, &reason, message, &command)
}

/// Whether the incident has proven the node's own machine off, and will not power it on.
pub fn leaves_off(status: &Status) -> bool {
    status.power_on == Some(PowerOn::Skipped)
        && status.evidence.is_some()
        && !status.has(Kind::Fenced, &Reason::WrongMachine)
}

/// Whether that node has not booted since. This can outlast the incident, which ends once its
/// taint is removed, and some clusters have a controller that removes it.
pub fn is_left_off(cache: &ClusterCache, status: &Status) -> bool {
    leaves_off(status)
        && cache.nodes.get(&status.node).is_some_and(|node| {
            let is_same_boot = match status.boot_id.is_empty() {
                true => status.phase == Phase::Returning && status.return_time.is_none(),
                false => node.boot_id == status.boot_id,
            };
            is_same_boot && node.uid == status.node_uid && !node.deleting
        })
}

pub fn left_off(status: &Status) -> String {
    let why = match status.evidence.as_ref().is_some_and(|evidence| evidence.found_on) {
        true => "The machine was switched off",
        false => "The machine was found off, as it is for a moment in a power cycle too",
    };
    let target = shell_word(&status.target);
    format!("{why}. It is left off; `fencegate on {target}` starts it.")
}

/// The file of `--notify`. A mistake in it must not keep a controller from starting and fencing.
struct ReceiverFile {
    path: PathBuf,
    notifier: Notifier,
    is_in_force: Gauge,
}

/// Puts the file into force, and gives the endless work of keeping it so.
pub fn follow(
    path: Option<PathBuf>,
    notifier: &Notifier,
    metrics: &mut Registry,
) -> Option<impl Future<Output = ()> + use<>> {
    let is_in_force: Gauge = Gauge::default();
    is_in_force.set(1);
    let help = "0 while the file of --notify is rejected";
    metrics.register("config_last_reload_successful", help, is_in_force.clone());
    notifier.register(metrics);
    let mut file = ReceiverFile { path: path?, notifier: notifier.clone(), is_in_force };
    let mut files = Watched::default();
    file.apply(file.load(&mut files));
    Some(reload::follow(file, files, Arc::default()))
}

impl Reload for ReceiverFile {
    type Loaded = Result<(Vec<Receiver>, Vec<String>), ConfigError>;

    fn load(&self, files: &mut Watched) -> Self::Loaded {
        config::notify::load(&self.path, files)
    }

    fn apply(&mut self, loaded: Self::Loaded) {
        self.is_in_force.set(loaded.is_ok().into());
        match loaded {
            Ok((receivers, warnings)) => {
                warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
                tracing::info!(receivers = receivers.len(), "read the file of --notify");
                self.notifier.configure(receivers);
            }
            Err(error) => tracing::error!("keeping the last good receivers, if any: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::crd::{Condition, Evidence};
    use crate::controller::rules::Node;
    use crate::notify::Source;

    fn condition(kind: Kind, reason: Reason) -> Condition {
        let (kind, status, message) = (format!("{kind:?}"), "True".into(), "words".into());
        Condition { kind, status, reason, message, last_transition_time: Default::default() }
    }

    fn states_of(status: &Status, node: &Node) -> Vec<Event> {
        let mut cache = ClusterCache::default();
        cache.nodes.insert(status.node.clone(), node.clone());
        let incident = Incident { status: Some(status.clone()), ..Incident::default() };
        cache.incidents.insert("uid".into(), incident);
        let wanted = Source::Controller.events().iter().copied().filter(|it| it.is_default());
        states(&cache, &wanted.collect()).iter().map(|notice| notice.event).collect()
    }

    #[test]
    fn a_machine_is_left_off_until_its_node_boots_even_if_the_incident_ends_first() {
        let node = Node { boot_id: "1".into(), ..Node::default() };
        let mut status = Status {
            boot_id: "1".into(),
            evidence: Some(Evidence::default()),
            power_on: Some(PowerOn::Skipped),
            ..Status::default()
        };
        for phase in [Phase::Returning, Phase::Done] {
            status.phase = phase;
            assert_eq!(states_of(&status, &node), [Event::LeftOff]);
            assert_eq!(states_of(&status, &Node { boot_id: "2".into(), ..node.clone() }), []);
            assert_eq!(states_of(&status, &Node { uid: "new".into(), ..node.clone() }), []);
            assert_eq!(states_of(&status, &Node { deleting: true, ..node.clone() }), []);
        }
        assert_eq!(states_of(&Status { evidence: None, ..status.clone() }, &node), []);
        assert_eq!(states_of(&Status { power_on: Some(PowerOn::Done), ..status }, &node), []);
    }

    #[test]
    fn a_planned_wait_is_not_told_as_blocked() {
        for (word, expected) in [
            ("Quorum", &[Event::Blocked][..]),
            ("BudgetExceeded", &[Event::Blocked]),
            ("NotBack", &[Event::NotBack]),
            ("InMaintenance", &[]),
        ] {
            let reason = Reason::named(word);
            let conditions = vec![condition(Kind::Blocked, reason.clone())];
            let status = Status { reason, conditions, ..Status::default() };
            assert_eq!(states_of(&status, &Node::default()), expected, "{word}");
        }
    }

    #[test]
    fn each_thing_that_happens_is_told_once() {
        let blank = Status::default;
        let with = |kind, reason| Status { conditions: vec![condition(kind, reason)], ..blank() };
        let isolation = Some(Default::default());
        for (event, after) in [
            (Event::WrongMachine, Status { phase: Phase::Halted, ..blank() }),
            (Event::Off, Status { evidence: Some(Evidence::default()), ..blank() }),
            (Event::Isolated, Status { isolation, ..with(Kind::Isolated, Reason::Confirmed) }),
            (Event::DrainTimeout, with(Kind::Evicted, Reason::DrainTimeout)),
            (Event::Unschedulable, with(Kind::Recovered, Reason::Unschedulable)),
            (Event::DryRun, with(Kind::Fenced, Reason::DryRun)),
        ] {
            let told = |before: &Status| -> Vec<Event> {
                let all = happenings(&Incident::default(), Some(before), &after);
                all.iter().map(|notice| notice.event).collect()
            };
            assert_eq!((told(&blank()), told(&after)), (vec![event], vec![]));
        }
    }
}
