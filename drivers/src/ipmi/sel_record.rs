//! A record of the System Event Log (SEL), and what it means.
//!
//! The words are ipmi-rs-core's. Its own record type drops the bytes that they do not explain.

use std::fmt;
use std::time::{Duration, SystemTime};

use ipmi_rs_core::connection::{
    CompletionErrorCode as Code, IpmiCommand, Message, NetFn, NotEnoughData,
};
use ipmi_rs_core::storage::sdr::{SensorType, decode_event};

use super::commands::Request;
use crate::{LogEntry, Severity};

const SYSTEM_EVENT: u8 = 0x02;
/// Linux writes a panic's message in records of this type, 11 bytes to each.
const PANIC_TEXT: u8 = 0xf0;
const THRESHOLD: u8 = 0x01;
const SENSOR_SPECIFIC: u8 = 0x6f;
/// Times up to this count from the BMC's start, and not from 1970.
const LAST_RELATIVE_TIME: u32 = 0x2000_0000;

/// Asks for the record with this id. The answer is `None` if there is none.
#[derive(Clone, Copy)]
pub(super) struct GetSelEntry(pub(super) u16);

impl GetSelEntry {
    pub(super) const FIRST: Self = Self(0);
    pub(super) const LAST: Self = Self(0xffff);
}

impl From<GetSelEntry> for Message {
    fn from(GetSelEntry(id): GetSelEntry) -> Self {
        // A whole record needs no reservation, which would cancel another client's.
        let [low, high] = id.to_le_bytes();
        Self::new_request(NetFn::Storage, 0x43, vec![0, 0, low, high, 0, 0xff])
    }
}

impl IpmiCommand for GetSelEntry {
    type Output = Option<Record>;
    type Error = NotEnoughData;

    fn parse_success_response(data: &[u8]) -> Result<Option<Record>, NotEnoughData> {
        let (next, rest) = data.split_first_chunk().ok_or(NotEnoughData)?;
        let bytes = *rest.first_chunk().ok_or(NotEnoughData)?;
        Ok(Some(Record { next: u16::from_le_bytes(*next), bytes }))
    }
}

impl Request for GetSelEntry {
    const NAME: &'static str = "Get SEL Entry";

    fn despite(code: Code) -> Option<Option<Record>> {
        (code == Code::RequestedDatapointNotPresent).then_some(None)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Record {
    /// The id of the next newer one.
    pub(super) next: u16,
    bytes: [u8; 16],
}

impl Record {
    pub(super) fn id(&self) -> u16 {
        u16::from_le_bytes([self.bytes[0], self.bytes[1]])
    }

    pub(super) fn entry(&self) -> LogEntry {
        let [_, _, kind, t0, t1, t2, t3, _, _, _, sensor, number, reading, data @ ..] = self.bytes;
        let seconds = u32::from_le_bytes([t0, t1, t2, t3]);
        let has_time = kind < 0xe0 && seconds > LAST_RELATIVE_TIME && seconds != u32::MAX;
        let time = has_time.then(|| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.into()));
        let (severity, message) = match kind {
            SYSTEM_EVENT => {
                let event = Event { sensor, kind: reading & 0x7f, offset: data[0] & 0x0f };
                let (words, has_ended) = (event.to_string(), reading & 0x80 != 0);
                let words = match words.is_empty() {
                    true => format!("event type {:#04x}", event.kind),
                    false => words,
                };
                let (sensor, data) = (SensorType::from(sensor), hex::encode(data));
                let ended = if has_ended { ", deasserted" } else { "" };
                let severity = if has_ended { Severity::Unknown } else { event.severity() };
                (severity, format!("{sensor} {number:#04x}: {words}{ended} (data {data})"))
            }
            PANIC_TEXT => {
                let text = String::from_utf8_lossy(&self.bytes[5..]);
                (Severity::Critical, format!("Kernel panic text: {}", text.trim_end_matches('\0')))
            }
            _ => {
                let rest = hex::encode(&self.bytes[3..]);
                (Severity::Unknown, format!("Record of type {kind:#04x}: {rest}"))
            }
        };
        LogEntry::new(time, severity, "SEL", &message)
    }
}

struct Event {
    sensor: u8,
    kind: u8,
    offset: u8,
}

impl Event {
    /// A record has none, so this goes by the specification's names for the events.
    fn severity(&self) -> Severity {
        use SensorType::*;
        match (self.kind, SensorType::from(self.sensor), self.offset) {
            (THRESHOLD, _, 0 | 1 | 6 | 7) => Severity::Warning,
            (THRESHOLD, _, 2..=5 | 8..=11) => Severity::Critical,
            (SENSOR_SPECIFIC, sensor, offset) => match (sensor, offset) {
                (Processor, 0..=4 | 6 | 11)
                | (PowerSupply, 1 | 3 | 4)
                | (PowerUnit, 4..=6)
                | (Memory, 1..=3 | 10)
                | (DriveSlotBay, 1 | 6)
                | (CriticalInterrupt, 4 | 5 | 8..=10)
                | (OsStopOrShutdown, 0 | 1)
                | (Watchdog2, 0..=3) => Severity::Critical,
                (Processor, 10 | 12)
                | (PowerSupply | DriveSlotBay, 2)
                | (Memory, 0 | 5)
                | (CriticalInterrupt, 0..=3 | 7 | 11) => Severity::Warning,
                _ => Severity::Unknown,
            },
            _ => Severity::Unknown,
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        decode_event(formatter, self.kind, self.sensor.into(), self.offset)
    }
}
