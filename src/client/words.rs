//! The API's messages in words, for the command line and the status page.
//!
//! The text may hold anything that a user or a device wrote. Whoever shows it makes it safe.

use std::time::Duration;

use fencegate_proto::v1::{
    Action, Attestation, BarrierState, Basis, CheckKind, CheckOutcome, CheckReport, ErrorReason,
    Event, EventKind, Hold, HoldState, Identity, Maintenance, Power, Reading, Target,
};
use jiff::Timestamp;

use crate::inventory::Labels;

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

pub fn time_of_day(time: Option<prost_types::Timestamp>) -> String {
    timestamp(time).map(|time| time.strftime("%T%.3f").to_string()).unwrap_or_default()
}

pub fn list(items: impl Iterator<Item = String>, separator: &str) -> String {
    items.filter(|item| !item.is_empty()).collect::<Vec<_>>().join(separator)
}

pub fn labels(labels: &Labels) -> String {
    list(labels.iter().map(|(key, value)| format!("{key}={value}")), ",")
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

pub fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// "1 target", "2 targets".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Whatever the one word for its state leaves out.
pub fn hold_notes(hold: &Hold) -> String {
    let notes = [
        hold.attestation.is_some().then(|| "ATTESTED".into()),
        hold.blind.then(|| "BLIND: a start would go unnoticed".into()),
        hold.orphaned.then(|| "orphaned: no target leads to it".into()),
        (hold.breach_count > 0)
            .then(|| format!("breached {}", count(hold.breach_count as usize, "time"))),
        Some(super::barriers::of_hold(hold)),
    ];
    list(notes.into_iter().flatten(), "; ")
}

pub fn event(event: &Event) -> String {
    let mut what = event.message.clone();
    if event.error() != ErrorReason::Unspecified {
        what = format!("{}: {what}", event.error().name());
    }
    if !event.reason.is_empty() {
        what = format!("{what} (reason: {})", event.reason);
    }
    what
}
