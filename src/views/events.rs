//! The events of the history, in words.

use fencegate_drivers::Switch;
use fencegate_proto::v1::{self, ErrorReason, EventKind};

use super::{causes, messages};
use crate::rules::{Cause, Change, Observation};

/// What happened. The history adds who, when and to what.
#[derive(Default)]
pub struct Note {
    pub kind: EventKind,
    pub message: String,
    pub error: ErrorReason,
    pub readings: Vec<v1::Reading>,
    pub log_entries: Vec<v1::LogEntry>,
}

impl Note {
    pub fn new(kind: EventKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), ..Self::default() }
    }

    pub fn failed(failure: &v1::Failure) -> Self {
        let note =
            Self { error: failure.reason(), ..Self::new(EventKind::Failed, &failure.message) };
        note.with_readings(failure.readings.clone())
    }

    pub fn progress(address: &str, seen: &Observation) -> Self {
        Self::new(EventKind::Progress, quote(address, seen))
            .with_readings(messages::reading(address, seen))
    }

    pub fn with_readings(self, readings: impl IntoIterator<Item = v1::Reading>) -> Self {
        Self { readings: readings.into_iter().collect(), ..self }
    }
}

impl From<Change> for Note {
    fn from(change: Change) -> Self {
        use EventKind as Kind;
        let (kind, message) = match change {
            Change::Sending { to: Switch::On, address, .. } => {
                (Kind::SendingOn, format!("sending power-on to {address}"))
            }
            Change::Sending { to: Switch::Off, address, overrides_budget } => {
                let how = if overrides_budget { ", overriding a budget" } else { "" };
                (Kind::SendingOff, format!("sending a hard off to {address}{how}"))
            }
            Change::SendingNmi { address, overrides_budget } => {
                let how = if overrides_budget { ", overriding a budget" } else { "" };
                (Kind::SendingNmi, format!("sending an NMI to {address}{how}"))
            }
            Change::DumpHeard => {
                (Kind::CrashDump, "kdump says that the machine is writing a crash dump".into())
            }
            Change::DumpEnded(dump) => (Kind::CrashDump, causes::crash_dump(&dump)),
            Change::Breach(cause) => {
                let note = Self::new(Kind::Breach, format!("breach: {} under a hold", say(&cause)));
                let Cause::Reading { address, observation } = cause else { return note };
                return note.with_readings(messages::reading(&address, &observation));
            }
            Change::Attested => (Kind::Attested, "attested off for 10 minutes".into()),
            Change::AttestationVoid(cause) => {
                (Kind::AttestationVoided, format!("the attestation is void: {}", say(&cause)))
            }
            Change::Released { owner: Some(owner) } => {
                (Kind::Released, format!("released the hold of {owner}"))
            }
            Change::Released { owner: None } => {
                (Kind::Released, "no such hold stood; its id is now spent".into())
            }
            Change::Abandoned => {
                let message = "the fence ended without proof: while the gateway was down, its deadline passed or its target left the inventory";
                return Self { error: ErrorReason::NotOff, ..Self::new(Kind::Failed, message) };
            }
            Change::MaintenanceStarted { until } => {
                (Kind::MaintenanceStarted, format!("in maintenance until {until:.0}"))
            }
            Change::MaintenanceEnded { ran_out } => {
                let message = if ran_out { "the maintenance ran out" } else { "maintenance ended" };
                (Kind::MaintenanceEnded, message.into())
            }
            Change::WatchBlind => {
                let message = "the held machine cannot be read, so it could come on unnoticed; `fencegate check` says why";
                (Kind::WatchBlind, message.into())
            }
            Change::WatchRestored => {
                (Kind::WatchRestored, "the held machine can be read again".into())
            }
            Change::IsolationStarted { overrides_budget } => {
                let how = if overrides_budget { ", overriding a budget" } else { "" };
                (Kind::IsolationStarted, format!("isolation started{how}"))
            }
            Change::PlacingBarrier { address } => {
                (Kind::PlacingBarrier, format!("blocking {address}"))
            }
            Change::BarrierBreach { address, raw } => {
                (Kind::BarrierBreach, format!("breach: {address} says {raw} under a hold"))
            }
            Change::PortsBypassed => {
                let message =
                    "breach: the machine was heard from although all of its ports are down";
                (Kind::BarrierBreach, message.into())
            }
            Change::BarrierSight { address, is_blind: true } => (
                Kind::WatchBlind,
                format!(
                    "{address} cannot be read, so it could be lifted unnoticed; `fencegate holds` says why"
                ),
            ),
            Change::BarrierSight { address, .. } => {
                (Kind::WatchRestored, format!("{address} can be read again"))
            }
            Change::BarrierGone { address, is_lifted } => {
                let what = if is_lifted { "lifted" } else { "forgot, without lifting it," };
                (Kind::BarrierLifted, format!("{what} the barrier {address}"))
            }
        };
        Self::new(kind, message)
    }
}

fn say(cause: &Cause) -> String {
    match cause {
        Cause::Reading { address, observation } => quote(address, observation),
        Cause::Caller { actor, alive } => format!("{actor} knew the machine to run at {alive:.0}"),
        Cause::PowerOn => "the machine is being powered on".into(),
        Cause::Admin => "an admin has ended it".into(),
        Cause::LastHoldReleased => "the last hold that could rest on it was released".into(),
    }
}

pub(super) fn quote(address: &str, seen: &Observation) -> String {
    match &seen.result {
        Ok(reading) => format!("{address} says {}", reading.raw),
        Err(error) => format!("{address}: {error}"),
    }
}

/// As in the command line's JSON.
pub fn word_for(kind: EventKind) -> String {
    kind.as_str_name().trim_start_matches("EVENT_KIND_").to_ascii_lowercase()
}
