//! The API's messages in words. Text from here goes into a [`Table`], which makes it safe.

use std::time::Duration;

use console::Style;
use fencegate_drivers::printable;
use fencegate_proto::v1::{
    Action, Attempt, Attestation, BarrierState, Basis, CheckKind, CheckOutcome, CheckReport,
    ErrorReason, EventKind, Hold, HoldState, Identity, Maintenance, Power, Reading, Target,
};
use jiff::Timestamp;

use super::barriers;
use super::problem::Problem;
use super::table::{Cell, Table};
use super::values::Labels;

/// An enum's value in lower case, such as `fence_started`. JSON uses the same words.
pub trait Word {
    fn word(self) -> String;
}

macro_rules! words {
    ($($name:ident = $prefix:literal),*) => {$(
        impl Word for $name {
            fn word(self) -> String {
                match self {
                    // That is also how a newer gateway's values arrive.
                    Self::Unspecified => "unknown".into(),
                    _ => self.as_str_name().trim_start_matches($prefix).to_lowercase(),
                }
            }
        }
    )*};
}

words!(
    Action = "ACTION_",
    BarrierState = "BARRIER_STATE_",
    Basis = "BASIS_",
    CheckKind = "CHECK_KIND_",
    CheckOutcome = "CHECK_OUTCOME_",
    EventKind = "EVENT_KIND_",
    HoldState = "HOLD_STATE_",
    Power = "POWER_"
);

pub fn timestamp(time: Option<prost_types::Timestamp>) -> Option<Timestamp> {
    time.and_then(|time| Timestamp::new(time.seconds, time.nanos).ok())
}

pub fn time(time: Option<prost_types::Timestamp>) -> String {
    timestamp(time).map(|time| format!("{time:.0}")).unwrap_or_default()
}

fn time_of_day(time: Option<prost_types::Timestamp>) -> String {
    timestamp(time).map(|time| time.strftime("%T%.3f").to_string()).unwrap_or_default()
}

pub fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.filter(|item| !item.is_empty()).collect::<Vec<_>>().join(separator)
}

pub fn labels(labels: &Labels) -> String {
    list(labels.iter().map(|(key, value)| format!("{key}={value}")), ",")
}

pub fn power(power: Power) -> Cell {
    let style = match power {
        Power::On => Style::new().green(),
        Power::Off => Style::new().cyan(),
        _ => Style::new().yellow(),
    };
    Cell::styled(power.word(), style)
}

pub fn identity(identity: &Option<Identity>) -> String {
    let Identity { uuid, serial, .. } = identity.clone().unwrap_or_default();
    match (uuid.is_empty(), serial.is_empty()) {
        (false, false) => format!("UUID {uuid}, serial {serial}"),
        (false, true) => format!("UUID {uuid}"),
        (true, false) => format!("serial {serial}"),
        (true, true) => "none reported".into(),
    }
}

/// The state, and the device's own word where that says more.
pub fn said(reading: &Reading) -> String {
    let word = reading.power().word();
    if reading.raw.eq_ignore_ascii_case(&word) {
        word
    } else {
        format!("{word} ({:?})", reading.raw)
    }
}

pub fn reading(reading: &Reading) -> String {
    format!("{}  {} says {}", time_of_day(reading.end_time), reading.device, said(reading))
}

/// A run of like readings from one device takes one line.
pub fn readings(readings: &[Reading]) -> impl Iterator<Item = String> {
    let runs = readings.chunk_by(|one, next| one.device == next.device && one.raw == next.raw);
    runs.map(|run| match run {
        [first, .., last] => {
            format!("{}, {} times up to {}", reading(first), run.len(), time_of_day(last.end_time))
        }
        _ => run.iter().map(reading).collect(),
    })
}

pub fn attempt(attempt: &Attempt) -> String {
    let action = attempt.action().word().replace('_', " ");
    let times = if attempt.count > 1 { format!(" ({} times)", attempt.count) } else { "".into() };
    let result = match attempt.error() {
        ErrorReason::Unspecified if attempt.message.is_empty() => "accepted",
        _ => &attempt.message,
    };
    format!("{}  {} {action}{times}: {result}", time_of_day(attempt.start_time), attempt.device)
}

pub fn attestation(attestation: &Attestation) -> String {
    let Attestation { actor, reason, create_time, .. } = attestation;
    format!("by {actor} at {}: {reason}", time(*create_time))
}

pub fn maintenance(maintenance: &Maintenance) -> String {
    let Maintenance { actor, reason, expire_time, .. } = maintenance;
    let why = if reason.is_empty() { String::new() } else { format!(": {reason}") };
    format!("until {}, set by {actor}{why}", time(*expire_time))
}

pub fn fence_duration(report: &CheckReport) -> Option<Duration> {
    report.fence_duration?.try_into().ok()
}

/// In whole seconds, rounded up. Empty if the gateway gave no estimate.
pub fn fence_time(report: &CheckReport) -> String {
    let seconds = fence_duration(report).map(|time| time.as_secs_f64().ceil());
    seconds.map(|seconds| format!("about {seconds}s")).unwrap_or_default()
}

pub fn hold_state(hold: &Hold) -> String {
    let isolating = if hold.barriers.is_empty() { "" } else { ", isolating" };
    format!("{}{isolating}{}", hold.state().word(), if hold.blind { ", BLIND" } else { "" })
}

pub fn hold(hold: &Hold) -> String {
    let why = if hold.reason.is_empty() { String::new() } else { format!(": {}", hold.reason) };
    format!("{}, {}, owner {}{why}", hold.id, hold_state(hold), hold.owner)
}

/// An older gateway gives only the time of the probe, which is then held against our own clock.
pub fn probe_age(target: &Target) -> Option<Duration> {
    if let Some(age) = target.last_probe_age {
        return age.try_into().ok();
    }
    let checked = timestamp(target.last_probe.as_ref()?.check_time)?;
    Some(Timestamp::now().duration_since(checked).try_into().unwrap_or_default())
}

fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

pub fn targets(targets: &[Target]) -> Table {
    let mut table = Table::new(&[
        "TARGET",
        "HELD",
        "CHARGED",
        "MAINTENANCE UNTIL",
        "LAST PROBE",
        "AGE",
        "LABELS",
        "BARRIERS",
        "DEVICES",
    ]);
    for target in targets {
        let probe = target.last_probe.as_ref().map_or("none yet".into(), |probe| {
            if probe.fit { "fit".into() } else { format!("not fit ({})", probe.error().name()) }
        });
        table.row([
            (&target.name).into(),
            if target.held { "yes" } else { "no" }.into(),
            if target.charged { "yes" } else { "no" }.into(),
            time(target.maintenance.as_ref().and_then(|it| it.expire_time)).into(),
            probe.into(),
            probe_age(target).map(age).unwrap_or_default().into(),
            labels(&target.labels).into(),
            barriers::tally(&target.barriers).into(),
            list(target.devices.iter().map(|device| device.address.clone()), ", ").into(),
        ]);
    }
    table
}

pub fn headline(what: &str, problem: &Problem) -> String {
    format!("{} ({})", printable(what), problem.reason.name())
}

/// What went wrong, on which device, and the holds concerned.
pub fn causes(problem: &Problem) -> Table {
    let mut facts = Table::plain();
    facts.fact("Cause", &problem.message);
    let repeats_the_cause = |attempt: &&Attempt| {
        attempt.action() == Action::Read
            && problem.message.contains(&attempt.device)
            && problem.message.contains(&attempt.message)
    };
    facts.facts("Attempts", problem.attempts.iter().filter(|a| !repeats_the_cause(a)).map(attempt));
    facts.facts("Last read", problem.readings.iter().map(reading));
    facts.facts("Hold", problem.holds.iter().map(hold));
    let in_use = problem.holds.iter().flat_map(|hold| &hold.barriers);
    facts.facts("Barriers", in_use.map(barriers::line));
    facts.facts("Maintenance", problem.maintenance.as_deref().into_iter().map(maintenance));
    facts
}

/// A problem that needs no more than its message and its remedy.
pub fn problem(what: &str, problem: &Problem) -> String {
    let mut facts = Table::plain();
    facts.fact("Next", &problem.remedy);
    facts.under(headline(what, problem))
}
