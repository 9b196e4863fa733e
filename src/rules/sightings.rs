//! The machine that each device last showed. It is stored, so that two names for one machine
//! are recognised right after a restart, and while the device is silent.

use std::collections::{BTreeMap, BTreeSet};

use fencegate_drivers::Reading;
use serde::{Deserialize, Serialize};

use super::{Machine, Now, Record, RowId, Sighting, Table};

#[derive(Serialize, Deserialize)]
pub struct DeviceSighting {
    /// The device's own place.
    device: String,
    sighting: Sighting,
}

impl Record for DeviceSighting {
    const KIND: &'static str = "sighting";
    type Live = ();

    /// They are found by device, not by machine.
    fn machine(&self) -> &Machine {
        static NONE: Machine = Machine::NONE;
        &NONE
    }

    fn resume(&self, _: Now) {}
}

#[derive(Default)]
pub struct Sightings {
    pub(super) table: Table<DeviceSighting>,
    by_device: BTreeMap<String, RowId>,
    /// A device has shown another machine than before, since the last commit began.
    pub(super) has_swap: bool,
}

impl Sightings {
    /// Indexes the records that were loaded.
    pub(super) fn restore(&mut self) {
        let rows = self.table.rows().iter();
        self.by_device = rows.map(|(row, seen)| (seen.device.clone(), *row)).collect();
    }

    pub(super) fn keep_only(&mut self, devices: &BTreeSet<&str>) {
        let unused = self.by_device.extract_if(.., |device, _| !devices.contains(device.as_str()));
        self.table.remove_all(unused.map(|(_, row)| row));
    }

    pub(super) fn forget(&mut self, device: &str) {
        self.table.remove_all(self.by_device.remove(device));
    }

    pub fn last(&self, device: &str) -> Option<&Sighting> {
        self.table.get(*self.by_device.get(device)?).map(|seen| &seen.sighting)
    }

    /// Returns whether the reading differs from the device's last sighting.
    pub(super) fn learn(&mut self, device: &str, reading: &Reading) -> bool {
        let sighting = Sighting::updated(self.last(device), reading);
        let is_new = self.last(device) != Some(&sighting);
        if is_new {
            self.has_swap |= self.last(device).is_some();
            self.forget(device);
            let row = self.table.insert(DeviceSighting { device: device.into(), sighting }, ());
            self.by_device.insert(device.into(), row);
        }
        is_new
    }
}
