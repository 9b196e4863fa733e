//! Recognises one machine under several names and addresses.
//!
//! Firmware can give two machines one UUID, so there are two tests. Whatever
//! forbids (a hold, a window, a sign of life) applies to anything that
//! [`may_be`](Machine::may_be) the machine. Whatever permits (an attestation,
//! the end of a window) applies only to what surely [`is`](Machine::is).

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use fencegate_drivers::SystemUuid;
use serde::{Deserialize, Deserializer, Serialize};

/// All that is known to point at one machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// The name of the target through which it is known.
    pub name: String,
    /// Sorted, and none twice. A set would take room for eleven in each target.
    #[serde(deserialize_with = "sorted")]
    places: Vec<String>,
    uuids: Vec<SystemUuid>,
}

fn sorted<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    BTreeSet::deserialize(from).map(Vec::from_iter)
}

impl Machine {
    pub const NONE: Self = Self { name: String::new(), places: Vec::new(), uuids: Vec::new() };

    pub fn named(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub fn add(&mut self, place: &str, uuid: Option<SystemUuid>) {
        if let Err(at) = self.find_place(place) {
            self.places.reserve_exact(1);
            self.places.insert(at, place.into());
        }
        self.add_uuids(uuid);
    }

    pub fn add_uuids(&mut self, uuids: impl IntoIterator<Item = SystemUuid>) {
        for uuid in uuids {
            if !self.has_uuid(uuid) {
                self.uuids.reserve_exact(1);
                self.uuids.push(uuid);
            }
        }
    }

    pub fn absorb(&mut self, other: &Self) {
        other.places.iter().for_each(|place| self.add(place, None));
        self.add_uuids(other.uuids.iter().copied());
    }

    pub fn has_uuid(&self, uuid: SystemUuid) -> bool {
        self.uuids.iter().any(|own| own.matches(uuid))
    }

    pub fn may_be(&self, other: &Self) -> bool {
        without!(Aliases => return self.name == other.name);
        self.shares_place(other) || self.same_uuid(other).unwrap_or(self.name == other.name)
    }

    pub fn is(&self, other: &Self) -> bool {
        match self.same_uuid(other) {
            Some(same) => same && (self.shares_place(other) || self.name == other.name),
            None => self.shares_place(other),
        }
    }

    fn shares_place(&self, other: &Self) -> bool {
        other.places.iter().any(|place| self.find_place(place).is_ok())
    }

    fn find_place(&self, place: &str) -> Result<usize, usize> {
        self.places.binary_search_by(|own| own.as_str().cmp(place))
    }

    /// `None` unless both have a UUID.
    fn same_uuid(&self, other: &Self) -> Option<bool> {
        let known = !self.uuids.is_empty() && !other.uuids.is_empty();
        known.then(|| other.uuids.iter().any(|uuid| self.has_uuid(*uuid)))
    }

    /// Machines that may be the same share at least one of these.
    fn keys(&self) -> impl Iterator<Item = u64> {
        fn hash(key: impl Hash) -> u64 {
            BuildHasherDefault::<DefaultHasher>::default().hash_one(key)
        }
        let uuids = self.uuids.iter().map(|uuid| hash(uuid.sorted_bytes()));
        self.places.iter().chain([&self.name]).map(hash).chain(uuids)
    }
}

/// Finds the entries that might concern a machine without scanning them all.
#[derive(Default)]
pub struct MachineIndex<Id>(BTreeSet<(u64, Id)>);

impl<Id: Copy + Default + Ord> MachineIndex<Id> {
    pub fn insert(&mut self, machine: &Machine, id: Id) {
        self.0.extend(machine.keys().map(|key| (key, id)));
    }

    pub fn remove(&mut self, machine: &Machine, id: Id) {
        for key in machine.keys() {
            self.0.remove(&(key, id));
        }
    }

    /// A superset of the entries that may be `machine`, and all of its name, in order.
    pub fn candidates(&self, machine: &Machine) -> Vec<Id> {
        // Most tables are empty, and each reading asks them all.
        if self.0.is_empty() {
            return Vec::new();
        }
        let entries = |key| self.0.range((key, Id::default())..).take_while(move |e| e.0 == key);
        let mut ids = Vec::from_iter(machine.keys().flat_map(entries).map(|(_, id)| *id));
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
