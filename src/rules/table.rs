//! Stored records, found by the machine that they concern.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Machine, MachineIndex, Now};

/// All that a store holds, by key.
pub type Records = BTreeMap<String, Vec<u8>>;
/// New values by key; `None` deletes.
pub type Changes = BTreeMap<String, Option<Vec<u8>>>;
/// Rises with each record of a kind, and is not reused while the process lives.
pub type RowId = u64;

/// The serde form of each record is the stored format, which later releases must open.
pub trait Record: Serialize + DeserializeOwned {
    const KIND: &'static str;
    /// What this process knows about the record besides, such as times on its own clock.
    type Live;

    fn machine(&self) -> &Machine;

    /// The runtime state of a record that was just loaded or made.
    fn resume(&self, now: Now) -> Self::Live;
}

pub struct Row<T: Record> {
    pub stored: T,
    pub live: T::Live,
}

impl<T: Record> Deref for Row<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.stored
    }
}

/// A table of any kind of record.
pub trait Stored {
    fn kind(&self) -> &'static str;
    fn load(&mut self, row: RowId, value: &[u8], now: Now) -> Result<(), String>;
    fn has_changes(&self) -> bool;
    fn take_changes(&mut self, changes: &mut Changes);
}

/// Padded, so that keys sort as their rows do.
pub fn key(kind: &str, row: RowId) -> String {
    format!("{kind}/{row:018}")
}

/// Takes only a key that a gateway writes. Under another spelling a record could never be
/// deleted, and no list shows a row 0.
pub fn parse_key(text: &str) -> Option<(&str, RowId)> {
    let (kind, row) = text.split_once('/')?;
    let is_plain = row.len() == 18 && row.bytes().all(|byte| byte.is_ascii_digit());
    Some((kind, row.parse().ok().filter(|row| is_plain && *row > 0)?))
}

/// The rows that changed since the last write. A row added and removed in that time is left out.
#[derive(Default)]
pub struct Changed {
    rows: BTreeSet<RowId>,
    /// No later row can be in the store.
    newest_stored: RowId,
}

impl Changed {
    pub fn loaded(&mut self, row: RowId) {
        self.newest_stored = self.newest_stored.max(row);
    }

    pub fn written(&mut self, row: RowId) {
        self.rows.insert(row);
    }

    pub fn removed(&mut self, row: RowId) {
        if row > self.newest_stored {
            self.rows.remove(&row)
        } else {
            self.rows.insert(row)
        };
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn take(&mut self) -> BTreeSet<RowId> {
        self.loaded(self.rows.last().copied().unwrap_or_default());
        std::mem::take(&mut self.rows)
    }
}

pub struct Table<T: Record> {
    rows: BTreeMap<RowId, Row<T>>,
    index: MachineIndex<RowId>,
    newest: RowId,
    changed: Changed,
}

impl<T: Record> Default for Table<T> {
    fn default() -> Self {
        let (rows, index, newest, changed) = Default::default();
        Self { rows, index, newest, changed }
    }
}

impl<T: Record> Table<T> {
    pub fn rows(&self) -> &BTreeMap<RowId, Row<T>> {
        &self.rows
    }

    pub fn get(&self, row: RowId) -> Option<&Row<T>> {
        self.rows.get(&row)
    }

    /// Changes a row's runtime state, which the store is not told of.
    pub fn update_live(&mut self, row: RowId, change: impl FnOnce(&mut T::Live)) {
        self.rows.entry(row).and_modify(|row| change(&mut row.live));
    }

    /// The records that may be of `machine`, oldest first.
    pub fn about<'a>(&'a self, machine: &'a Machine) -> impl Iterator<Item = (RowId, &'a Row<T>)> {
        self.candidates(machine).filter(|(_, record)| record.machine().may_be(machine))
    }

    pub fn rows_about(&self, machine: &Machine, test: impl Fn(&Row<T>) -> bool) -> Vec<RowId> {
        self.about(machine).filter(|(_, record)| test(record)).map(|(row, _)| row).collect()
    }

    pub fn any_about(&self, machine: &Machine, test: impl Fn(&Row<T>) -> bool) -> bool {
        self.about(machine).any(|(_, record)| test(record))
    }

    pub fn rows_where(&self, test: impl Fn(&Row<T>) -> bool) -> Vec<RowId> {
        self.rows.iter().filter(|(_, record)| test(record)).map(|(row, _)| *row).collect()
    }

    /// A superset of [`about`](Self::about) that has all records made under the machine's name.
    pub fn candidates(&self, of: &Machine) -> impl Iterator<Item = (RowId, &Row<T>)> + use<'_, T> {
        self.index.candidates(of).into_iter().filter_map(|row| Some((row, self.get(row)?)))
    }

    pub fn insert(&mut self, stored: T, live: T::Live) -> RowId {
        let row = self.newest + 1;
        self.put(row, Row { stored, live });
        self.changed.written(row);
        row
    }

    pub fn update(&mut self, row: RowId, change: impl FnOnce(&mut T, &mut T::Live)) {
        let Some(record) = self.rows.get_mut(&row) else { return };
        let before = record.machine().clone();
        change(&mut record.stored, &mut record.live);
        if *record.machine() != before {
            self.index.remove(&before, row);
            self.index.insert(record.machine(), row);
        }
        self.changed.written(row);
    }

    pub fn remove(&mut self, row: RowId) -> Option<Row<T>> {
        let record = self.rows.remove(&row)?;
        self.index.remove(record.machine(), row);
        self.changed.removed(row);
        Some(record)
    }

    pub fn remove_all(&mut self, rows: impl IntoIterator<Item = RowId>) -> Vec<Row<T>> {
        rows.into_iter().filter_map(|row| self.remove(row)).collect()
    }

    fn put(&mut self, row: RowId, record: Row<T>) {
        self.newest = self.newest.max(row);
        self.index.insert(record.machine(), row);
        self.rows.insert(row, record);
    }
}

impl<T: Record> Stored for Table<T> {
    fn kind(&self) -> &'static str {
        T::KIND
    }

    fn load(&mut self, row: RowId, value: &[u8], now: Now) -> Result<(), String> {
        let stored: T = serde_json::from_slice(value).map_err(|error| error.to_string())?;
        self.put(row, Row { live: stored.resume(now), stored });
        self.changed.loaded(row);
        Ok(())
    }

    fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    #[expect(clippy::expect_used, reason = "records are plain data whose maps have string keys")]
    fn take_changes(&mut self, changes: &mut Changes) {
        for row in self.changed.take() {
            let encode = |record| serde_json::to_vec(record).expect("a record always serialises");
            changes.insert(key(T::KIND, row), self.get(row).map(|row| encode(&row.stored)));
        }
    }
}
