//! What tells why a machine fell silent: its boot, its crash dump and its device's event log.

use fencegate_drivers::{Error, LogEntry};
use fencegate_proto::v1::{self, EventKind};

use super::{Note, reason_for};
use crate::rules::{BootStatus, CrashDump, DumpEnd};

pub fn boot(status: BootStatus) -> v1::Boot {
    v1::Boot {
        device: status.address,
        in_firmware: status.is_in_firmware,
        raw: status.raw,
        steady_duration: status.steady_for.try_into().ok(),
        changed: status.has_changed,
    }
}

pub fn crash_dump(dump: &CrashDump) -> String {
    let nmi = match (dump.nmi_sent, &dump.nmi_error) {
        (true, None) => "an NMI was sent; ".into(),
        (true, Some(error)) => format!("an NMI may have been sent ({error}); "),
        (false, Some(error)) => format!("no NMI was sent ({error}); "),
        (false, None) => String::new(),
    };
    let end = match (dump.end, dump.was_heard) {
        (Some(DumpEnd::Silence), true) => "kdump's messages came and stopped",
        (Some(DumpEnd::Silence), false) => "no message came from kdump",
        (Some(DumpEnd::TimeUp), true) => "the wait ran out while kdump's messages still came",
        (Some(DumpEnd::TimeUp), false) => "the wait ran out, with no message from kdump",
        (Some(DumpEnd::MachineOff), true) => "kdump's messages came, and the machine went off",
        (Some(DumpEnd::MachineOff), false) => "the machine went off during the wait",
        (Some(DumpEnd::Deaf), _) => {
            "no dump was waited for, since the gateway lacks the key `kdump` or the machine's addresses"
        }
        (None, _) => "the wait for a dump was cut short",
    };
    nmi + end
}

pub fn event_log(address: &str, log: Result<Vec<LogEntry>, Error>) -> Note {
    let entries = match log {
        Ok(entries) => entries,
        Err(error) => {
            let message = format!("the event log of {address} cannot be read: {error}");
            return Note { error: reason_for(&error), ..Note::new(EventKind::EventLog, message) };
        }
    };
    let last = entries.into_iter().rev().take(LogEntry::MAX).rev();
    let log_entries = Vec::from_iter(last.map(|entry| v1::LogEntry {
        log_time: entry.time.map(Into::into),
        severity: entry.severity.as_str().into(),
        log: entry.log,
        message: entry.message,
    }));
    let message = match log_entries.len() {
        0 => format!("the event log of {address} is empty"),
        _ => format!("read the end of the event log of {address}"),
    };
    Note { log_entries, ..Note::new(EventKind::EventLog, message) }
}
