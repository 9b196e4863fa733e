//! Keeps the state within the 1 MiB that a ConfigMap can hold.
//!
//! Events and spent ids pile up for ever, so the oldest give way. All other records are *lasting*:
//! none is ever dropped. New holds are refused long before those fill the ConfigMap, so that the
//! standing ones can still change, and be released.

use std::collections::BTreeMap;

use crate::engine::StoreError;
use crate::rules::{Record, Records, SpentId};
use crate::views::history;

const KIB: usize = 1024;
const MAX_BYTES: usize = 1000 * KIB;
/// With more lasting records than this, the state is full.
const FULL_AT: usize = 512 * KIB;
/// The rest is kept for the latest spent ids and events.
const MAX_LASTING: usize = 928 * KIB;
const MAX_SPENT: usize = 192 * KIB;
const MIN_HISTORY: usize = 32 * KIB;
const MAX_HISTORY: usize = 256 * KIB;
/// A machine's ids beyond these go first, so that releases on one do not push out the others'.
const SPENT_PER_MACHINE: usize = 32;
/// Each has a lasting record of the machine that it shows, which no caller can be refused.
pub const MAX_DEVICES: usize = 1000;

type Entry<'a> = (&'a String, &'a Vec<u8>);

pub fn lasting_bytes(records: &Records) -> usize {
    let piles_up = |entry: &Entry| is_of(entry, history::KIND) || is_of(entry, SpentId::KIND);
    records.iter().filter(|entry| !piles_up(entry)).map(size).sum()
}

pub fn check(lasting_bytes: usize) -> Result<(), StoreError> {
    if lasting_bytes <= FULL_AT {
        return Ok(());
    }
    Err(StoreError(format!(
        "the state in Kubernetes is full, with over {} KiB of holds and other lasting records. \
         Release holds or end maintenance; for a site of this size, move `state` to etcd",
        FULL_AT / KIB
    )))
}

/// Drops the oldest events and spent ids that have no room. Fails if that cannot make it fit.
pub fn trim(records: &mut Records) -> Result<(), StoreError> {
    let lasting = lasting_bytes(records);
    if lasting > MAX_LASTING {
        return Err(StoreError(format!(
            "holds and other lasting records take {} KiB, and a state in Kubernetes has room for \
             {} KiB. Keep `state` in etcd or in a folder",
            lasting / KIB,
            MAX_LASTING / KIB
        )));
    }
    let room = MAX_BYTES - lasting;
    let mut spent = newest_first(records, SpentId::KIND);
    let room_for_spent = MAX_SPENT.min(room - MIN_HISTORY);
    if spent.iter().copied().map(size).sum::<usize>() > room_for_spent {
        spent = with_surplus_last(spent);
    }
    let (spent_bytes, mut dropped) = cut(spent, room_for_spent);
    let events = newest_first(records, history::KIND);
    dropped.extend(cut(events, MAX_HISTORY.min(room - spent_bytes)).1);
    for key in dropped {
        records.remove(&key);
    }
    Ok(())
}

/// The bytes that stay, and the keys that go. The first always stays: later rows count on from it.
fn cut(entries: Vec<Entry>, room: usize) -> (usize, Vec<String>) {
    let (mut kept, mut entries) = (0, entries.into_iter().peekable());
    while let Some(entry) = entries.next_if(|entry| kept == 0 || kept + size(*entry) <= room) {
        kept += size(entry);
    }
    (kept, entries.map(|(key, _)| key.clone()).collect())
}

fn with_surplus_last(spent: Vec<Entry>) -> Vec<Entry> {
    let mut counts = BTreeMap::new();
    let (within, surplus): (Vec<_>, Vec<_>) = spent.into_iter().partition(|(_, value)| {
        let machine = serde_json::from_slice::<SpentId>(value).unwrap_or_default().machine;
        let count = counts.entry(machine.name).or_insert(0);
        *count += 1;
        *count <= SPENT_PER_MACHINE
    });
    [within, surplus].concat()
}

fn newest_first<'a>(records: &'a Records, kind: &str) -> Vec<Entry<'a>> {
    records.iter().rev().filter(|entry| is_of(entry, kind)).collect()
}

fn is_of((key, _): &Entry, kind: &str) -> bool {
    key.strip_prefix(kind).is_some_and(|row| row.starts_with('/'))
}

/// With protobuf's tags and lengths.
fn size((key, value): Entry) -> usize {
    key.len() + value.len() + 12
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::rules::table::key;
    use crate::store::kubernetes::snapshot::Snapshot;

    fn rows(kind: &str, count: u64, bytes: usize) -> Records {
        (1..=count).map(|row| (key(kind, row), vec![b'x'; bytes])).collect()
    }

    #[test]
    fn history_and_spent_ids_give_way_and_holds_never_do() {
        for holds in [0, 400, 900] {
            let mut records = rows("hold", holds, 1000);
            records.extend(rows("event", 20_000, 300).into_iter().chain(rows("spent", 5000, 200)));
            assert_eq!(check(lasting_bytes(&records)).is_ok(), holds < 500);
            trim(&mut records).unwrap();
            assert_eq!(newest_first(&records, "hold").len() as u64, holds);
            assert!(records.contains_key(&key("event", 19_950)));
            assert!(records.contains_key(&key("spent", 4950)));
            assert!(Snapshot { records, ..Snapshot::default() }.encoded_len() <= MAX_BYTES);
        }
        assert!(trim(&mut rows("hold", 1000, 1000)).unwrap_err().0.contains("has room for"));
    }

    #[test]
    fn releases_on_one_machine_do_not_push_out_the_ids_of_another() {
        let spent = |row| {
            let mut id = SpentId { id: "x".repeat(128), ..SpentId::default() };
            id.machine.name = if row == 1 { "quiet" } else { "busy" }.into();
            (key("spent", row), serde_json::to_vec(&id).unwrap())
        };
        let mut records: Records = (1..=1000).map(spent).collect();
        trim(&mut records).unwrap();
        let has = |row| records.contains_key(&key("spent", row));
        assert_eq!([has(1), has(2), has(1000)], [true, false, true]);
    }
}
