//! The bounded audit history. Events are stored as the API serves them.

use std::collections::BTreeMap;

use fencegate_drivers::printable;
use fencegate_proto::v1::{self, EventKind};
use jiff::Timestamp;
use prost::Message;

use super::{METERS, Note, stamp, word_for};
use crate::inventory::Labels;
use crate::rules::table::{self, Changed};
use crate::rules::{Changes, Heading, RowId};

pub const KIND: &str = "event";
/// A fence and its release take about six.
const MAX_EVENTS: usize = 20_000;

#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(message, required, tag = "1")]
    pub event: v1::Event,
    /// The target's labels at the time, which decide who may see the event.
    #[prost(btree_map = "string, string", tag = "2")]
    pub labels: Labels,
}

#[derive(Default)]
pub struct History {
    pub entries: BTreeMap<RowId, Entry>,
    changed: Changed,
}

impl History {
    pub fn newest(&self) -> RowId {
        self.entries.last_key_value().map_or(0, |(row, _)| *row)
    }

    /// Returns the event, to be [announced](announce) once the lock is dropped.
    pub fn append(&mut self, heading: Heading, note: Note, time: Timestamp) -> v1::Event {
        let (row, Heading { target, labels, actor, reason, hold_id }) =
            (self.newest() + 1, heading);
        let event = v1::Event {
            cursor: row.to_string(),
            event_time: stamp(time),
            kind: note.kind.into(),
            target,
            actor,
            reason,
            hold_id,
            message: printable(&note.message),
            error: note.error.into(),
            readings: note.readings,
            log_entries: note.log_entries,
        };
        self.entries.insert(row, Entry { event: event.clone(), labels });
        self.changed.written(row);
        while self.entries.len() > MAX_EVENTS
            && let Some((oldest, _)) = self.entries.pop_first()
        {
            self.changed.removed(oldest);
        }
        event
    }

    pub fn load(&mut self, row: RowId, value: &[u8]) -> Result<(), String> {
        self.entries.insert(row, Entry::decode(value).map_err(|error| error.to_string())?);
        self.changed.loaded(row);
        Ok(())
    }

    pub fn take_changes(&mut self, changes: &mut Changes) {
        for row in self.changed.take() {
            changes
                .insert(table::key(KIND, row), self.entries.get(&row).map(Message::encode_to_vec));
        }
    }
}

/// Puts an event into the log, the metrics and the current trace.
pub fn announce(event: &v1::Event) {
    use EventKind::{
        AttestationVoided, Attested, BarrierBreach, Breach, Failed, ProbeFailed, Progress,
        WatchBlind,
    };
    let v1::Event { target, actor, message, .. } = event;
    let hold = Some(event.hold_id.as_str()).filter(|id| !id.is_empty());
    let kind = word_for(event.kind());
    match event.kind() {
        Progress => tracing::debug!(kind, target, actor, hold, "{target}: {message}"),
        Failed | Breach | BarrierBreach | Attested | AttestationVoided | ProbeFailed
        | WatchBlind => {
            tracing::warn!(kind, target, actor, hold, "{target}: {message}")
        }
        _ => tracing::info!(kind, target, actor, hold, "{target}: {message}"),
    }
    METERS.event(event);
}
