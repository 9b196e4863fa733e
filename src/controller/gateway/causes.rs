//! The gateway's words about boots, crash dumps and event logs, in the terms of the rules.

use std::time::Duration;

use fencegate_proto::v1::{self as api, EventKind};
use jiff::Timestamp;

use crate::controller::cluster::clip;
use crate::controller::crd::{EventLog, Evidence, LogEntry};
use crate::controller::rules::{self, Boot, Facts};

const MAX_ENTRIES: usize = 20;
/// A fence, its release and a power-on take about ten, and the log follows them.
const LATEST_EVENTS: i32 = 32;

/// A fence's wish for a crash dump.
pub struct Dump {
    pub wait: Duration,
    pub request: api::CrashDump,
}

impl Dump {
    pub fn of(facts: &Facts) -> Option<Self> {
        let asked = rules::crash_dump(facts)?;
        let addresses = facts.node.iter().flat_map(|node| &node.addresses);
        // The gateway would refuse the whole fence for an address that no machine can have.
        let usable = addresses
            .map(ToString::to_string)
            .filter(|it| crate::config::parse_address(it).is_ok());
        let (nmi, wait) = (asked.nmi, asked.wait.0.try_into().ok());
        let request = api::CrashDump { nmi, wait, source_addresses: usable.collect() };
        Some(Self { wait: asked.wait.0, request })
    }
}

/// An earlier release drops the request without a word, which an admin must get to know.
pub fn note_if_ignored(evidence: &mut Evidence) {
    if evidence.found_on && evidence.crash_dump.is_empty() {
        evidence.crash_dump = "the gateway waited for none; it may be of an earlier release".into();
    }
}

pub fn boot(boot: Option<api::Boot>) -> Option<Boot> {
    let boot = boot.filter(|boot| boot.changed || boot.in_firmware)?;
    let words = match boot.in_firmware {
        true => format!("{} says {}", boot.device, boot.raw),
        false => format!("{} shows a new boot", boot.device),
    };
    Some(Boot { age: boot.steady_duration?.try_into().ok()?, words: clip(&words, 300) })
}

pub fn latest_events(target: &str) -> api::ListEventsRequest {
    let (target, page_size) = (target.into(), LATEST_EVENTS);
    api::ListEventsRequest { target, page_size, newest_first: true, ..<_>::default() }
}

pub fn event_log(events: &[api::Event], hold: &str) -> Option<EventLog> {
    let event = events.iter().find(|it| it.kind() == EventKind::EventLog && it.hold_id == hold)?;
    let entry = |entry: &api::LogEntry| LogEntry {
        // The API server refuses the whole status for a year before 1.
        time: (entry.log_time.filter(|time| time.seconds >= 0))
            .and_then(|time| Timestamp::from_second(time.seconds).ok()),
        severity: clip(&entry.severity, 16),
        log: clip(&entry.log, 40),
        message: clip(&entry.message, 256),
    };
    let last = event.log_entries.iter().rev().take(MAX_ENTRIES).rev();
    Some(EventLog { message: clip(&event.message, 600), entries: last.map(entry).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_holds_log_is_taken_and_it_is_bounded() {
        let entry = |number| api::LogEntry {
            log_time: Some(prost_types::Timestamp { seconds: i64::MIN, nanos: 0 }),
            message: format!("{number}\u{1b}{}", "x".repeat(9000)),
            ..<_>::default()
        };
        let event = api::Event {
            kind: EventKind::EventLog.into(),
            hold_id: "ours".into(),
            log_entries: (0..100).map(entry).collect(),
            ..<_>::default()
        };
        let events = [event];
        assert_eq!(event_log(&events, "another"), None);
        let entries = event_log(&events, "ours").unwrap().entries;
        assert!(entries.len() == 20 && entries[19].message.starts_with("99\u{fffd}x"));
        assert!(entries.iter().all(|it| it.message.len() <= 256 && it.time.is_none()));
    }
}
