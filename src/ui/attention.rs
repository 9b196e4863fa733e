//! Finds what needs a person's attention, and the command that helps.

use std::collections::{BTreeMap, HashSet};

use fencegate_proto::v1::{
    BarrierState, CheckOutcome, ErrorReason, Event, EventKind, Hold, HoldState, Target,
};

use super::model::{Cluster, Freshness, Model, machine_of, since};
use super::summary::{BudgetUse, Tone};
use crate::client::{barriers, words};
use crate::controller::news;
use crate::doctor;
use crate::notify::{self, RECENT};
use crate::shell::shell_word;
use crate::troubles::OLD_HOLD;

#[derive(Debug)]
pub struct Concern {
    pub tone: Tone,
    /// Empty if it is about no one machine.
    pub machine: String,
    /// A word or two, for the machine's tile.
    pub label: &'static str,
    /// It follows the machine's name, if there is one.
    pub headline: String,
    pub detail: String,
    pub remedy: String,
    pub command: String,
}

impl Concern {
    fn general(tone: Tone, headline: impl Into<String>, detail: String, command: &str) -> Self {
        let (machine, remedy) = <_>::default();
        let (headline, command) = (headline.into(), command.into());
        Self { tone, machine, label: "", headline, detail, remedy, command }
    }

    /// `verb` is the command to run on the machine.
    fn about(machine: &str, tone: Tone, label: &'static str, headline: &str, verb: &str) -> Self {
        let command = format!("fencegate {verb} {}", shell_word(machine));
        let general = Self::general(tone, headline, String::new(), &command);
        Self { machine: machine.into(), label, ..general }
    }

    fn because(self, detail: impl Into<String>, remedy: &str) -> Self {
        Self { detail: detail.into(), remedy: remedy.into(), ..self }
    }
}

/// The gravest first. Among equals, what has just happened comes before what merely lasts.
pub fn concerns(model: &Model, budgets: &[BudgetUse]) -> Vec<Concern> {
    let mut all = Vec::new();
    if let Some(failure) = &model.store_failure {
        let headline = "The gateway cannot write its state, so it cannot fence";
        let concern = Concern::general(Tone::Bad, headline, String::new(), "");
        all.push(concern.because(&failure.message, &failure.remedy));
    }
    let recent = Recent::of(model);
    all.extend(recent.breaches.iter().map(|event| of_breach(event)));
    all.extend(model.holds.iter().rev().filter_map(|hold| of_hold(hold, &recent)));
    let told: HashSet<_> = all.iter().map(|it| it.machine.clone()).collect();
    let failures = recent.failures.iter().filter(|event| !told.contains(&event.target));
    all.extend(failures.map(|event| of_failure(event)));
    for barrier in model.lifting.iter().filter(|it| !it.message.is_empty()) {
        let headline = "is released, but still cut off";
        let concern = Concern::about(&barrier.target, Tone::Warn, "not lifted", headline, "holds");
        all.push(concern.because(barriers::line(barrier), &barrier.remedy));
    }
    all.extend(budgets.iter().filter(|it| it.is_spent()).map(of_budget));
    all.extend(model.cluster.iter().flat_map(of_cluster));
    all.extend(model.machines.values().filter_map(|machine| of_probe(&machine.target)));
    all.sort_by_key(|concern| concern.tone);
    all
}

/// What the last minutes of the history tell: for each machine the latest, newest first.
#[derive(Default)]
struct Recent<'a> {
    breaches: Vec<&'a Event>,
    /// Those that nothing has made good since.
    failures: Vec<&'a Event>,
    breached: HashSet<&'a str>,
    last_outcome: BTreeMap<&'a str, &'a Event>,
}

impl<'a> Recent<'a> {
    fn of(model: &'a Model) -> Self {
        use EventKind::*;
        let (mut recent, start) = (Self::default(), jiff::Timestamp::now() - RECENT);
        let is_recent = |event: &&Event| words::timestamp(event.event_time) >= Some(start);
        for event in model.history.iter().rev().take_while(is_recent) {
            let name = event.target.as_str();
            match event.kind() {
                Breach | BarrierBreach if recent.breached.insert(name) => {
                    recent.breaches.push(event)
                }
                // In these a hold has done its job, or its owner has called the fence off.
                Failed
                    if matches!(event.error(), ErrorReason::Held | ErrorReason::HoldReleased) => {}
                Failed | ConfirmedOff | Isolated | PoweredOn | Released
                    if !recent.last_outcome.contains_key(name) =>
                {
                    recent.last_outcome.insert(name, event);
                    recent.failures.extend((event.kind() == Failed).then_some(event));
                }
                _ => {}
            }
        }
        recent
    }
}

fn ago(event: &Event) -> String {
    words::age(since(words::timestamp(event.event_time).unwrap_or_default()))
}

fn of_breach(event: &Event) -> Concern {
    let is_power = event.kind() == EventKind::Breach;
    let kind = if is_power { notify::Event::Breach } else { notify::Event::BarrierBreach };
    Concern::about(&event.target, Tone::Bad, "breach", kind.phrase(), "holds")
        .because(format!("{}, {} ago", event.message, ago(event)), notify::AFTER_BREACH)
}

fn of_failure(event: &Event) -> Concern {
    // Whoever names a hold relies on the machine being off.
    let tone = if event.hold_id.is_empty() { Tone::Warn } else { Tone::Bad };
    let headline = "had a call that failed";
    let detail = format!("{}. By {}, {} ago", words::event(event), event.actor, ago(event));
    Concern::about(&event.target, tone, "failed", headline, "check").because(detail, "")
}

/// The gravest of a hold's troubles.
fn of_hold(hold: &Hold, recent: &Recent) -> Option<Concern> {
    let (name, state) = (hold.target.as_str(), hold.state());
    let is_isolating = !hold.barriers.is_empty() && state != HoldState::Confirmed;
    let unsettled = hold.barriers.iter().find(|it| !barriers::is_settled(it));
    let held_for = words::timestamp(hold.create_time).map(since).unwrap_or_default();
    let about = |tone, label, headline: &str, verb| {
        let notes = words::list([words::hold(hold), words::hold_notes(hold)].into_iter(), "; ");
        Concern::about(name, tone, label, headline, verb).because(format!("Hold {notes}"), "")
    };
    Some(match (state, unsettled) {
        (HoldState::Breached, _) if !recent.breached.contains(name) => {
            about(Tone::Bad, "breach", notify::Event::Breach.phrase(), "holds")
        }
        _ if hold.orphaned => {
            about(Tone::Warn, "orphaned", "is held, but has left the inventory", "holds")
        }
        (_, Some(barrier)) => {
            let is_open = barrier.state() != BarrierState::Blocked;
            let tone = if is_open && is_isolating { Tone::Bad } else { Tone::Warn };
            about(tone, "not isolated", "is not known to be cut off", "holds")
                .because(barriers::line(barrier), &barrier.remedy)
        }
        _ if is_isolating => {
            about(Tone::Warn, "isolated", notify::Event::Isolated.phrase(), "check")
        }
        (HoldState::Unconfirmed | HoldState::Unspecified, _) => {
            let concern = about(Tone::Bad, "not off", "is held, but not proven off", "check");
            match recent.last_outcome.get(name).filter(|it| it.kind() == EventKind::Failed) {
                Some(failed) => concern.because(words::event(failed), ""),
                None => concern,
            }
        }
        _ if hold.blind => about(Tone::Warn, "blind", "is held, but cannot be read", "check"),
        _ if held_for > OLD_HOLD => {
            let headline = format!("has been held for {}", words::age(held_for));
            about(Tone::Warn, "held long", &headline, "history")
        }
        _ => return None,
    })
}

fn of_probe(target: &Target) -> Option<Concern> {
    // A maintenance explains a silent device.
    let probe = target.last_probe.as_ref().filter(|_| target.maintenance.is_none())?;
    let about =
        |label, headline| Concern::about(&target.name, Tone::Warn, label, headline, "check");
    if !probe.fit {
        let concern = about("not fit", notify::Event::Unfit.phrase());
        return Some(concern.because(&probe.message, &probe.remedy));
    }
    let check = probe.checks.iter().find(|check| check.outcome() == CheckOutcome::Failed)?;
    let concern = about("check failed", "is fit to fence, but a check failed");
    Some(concern.because(&check.message, &check.remedy))
}

fn of_budget(budget: &BudgetUse) -> Concern {
    let detail = format!(
        "{} of {} are off or isolated, so a fence of a running one would be refused.",
        budget.charged, budget.max_off
    );
    let headline = format!("The budget for {} is spent", budget.scope);
    Concern::general(Tone::Warn, headline, String::new(), "fencegate targets")
        .because(detail, "Power on those that are repaired, or raise `maxOff`.")
}

fn of_cluster(cluster: &Cluster) -> Vec<Concern> {
    let mut all = Vec::new();
    if let Freshness::Stale { problem, .. } = cluster.freshness() {
        let detail = problem.map_or("It does not answer.".into(), |it| it.message);
        let headline = "Kubernetes cannot be read, so incidents may be missing";
        all.push(Concern::general(Tone::Warn, headline, detail, "kubectl get nodefences -A"));
    }
    for incident in cluster.incidents.values() {
        let Some(notice) = news::trouble(incident) else { continue };
        let tone = if notice.event.severity() == "critical" { Tone::Bad } else { Tone::Warn };
        let concern =
            Concern::general(tone, notice.event.phrase(), notice.message, &notice.command);
        all.push(Concern { machine: machine_of(incident).into(), label: "incident", ..concern });
    }
    if let Some((report, began)) = cluster.report.as_ref().filter(|(report, _)| !report.ok) {
        let headline = format!("Doctor says: {}", doctor::verdict(report).trim_end_matches('.'));
        let detail =
            format!("As of {} ago.{}", words::age(began.elapsed()), doctor::tallies(report));
        all.push(Concern::general(Tone::Warn, headline, detail, "fencegate doctor"));
    }
    all
}
