//! Which machine each target leads to, from the inventory and from what its devices have shown.
//!
//! A reload turns the entry of a changed or removed target into a *former* one. No name leads
//! to it, but it stays an alias of its machine while a call or a watch uses it. So whatever is
//! sent or seen through it still counts against a confirmation through its successor.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::Deref;
use std::sync::Arc;

use fencegate_drivers::{Reading, SystemUuid};

use super::{Machine, MachineIndex, Sightings};
use crate::inventory::{Origin, Source, Target};

/// An entry's slot. It is valid while someone holds the [`Entry`].
pub type TargetId = usize;

/// A target that the running gateway knows. A reload puts a changed one into another slot.
pub struct Entry {
    pub id: TargetId,
    pub origin: Origin,
    target: Arc<Target>,
}

impl Deref for Entry {
    type Target = Target;

    fn deref(&self) -> &Target {
        &self.target
    }
}

/// A target, and the machine that it leads to.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub machines: &'a Machines,
    pub entry: &'a Arc<Entry>,
    pub machine: &'a Machine,
}

impl<'a> Subject<'a> {
    /// Whether it surely is `machine`. A UUID alone is enough only if the inventory states it.
    pub fn is(self, machine: &Machine) -> bool {
        self.machine.is(machine) || declared_uuids(self.entry).any(|uuid| machine.has_uuid(uuid))
    }

    /// The targets that may be the same machine, this one included.
    pub fn aliases(self) -> impl Iterator<Item = Subject<'a>> {
        self.machines.that_may_be(self.machine)
    }

    /// Whether the configuration in force has this entry.
    pub fn is_current(self) -> bool {
        self.machines.by_name.get(&self.entry.name) == Some(&self.entry.id)
    }

    /// The current entry that stands for a former one: of its name, or else of its machine.
    pub fn successor(self) -> Option<Self> {
        let named = || self.machines.named(&self.entry.name);
        (!self.is_current()).then(|| named().or_else(|| self.machines.route_to(self.machine)))?
    }

    /// Whether the configuration now asks for other proof than this entry can give.
    pub fn is_outdated(self) -> bool {
        self.successor().is_some_and(|successor| !successor.entry.is_proven_like(self.entry))
    }

    pub fn shares_an_outlet(self) -> bool {
        self.entry.feed_sources().any(|feed| !self.neighbours(feed).is_empty())
    }

    /// The other machines that a command to `source` switches too: those on the same outlet.
    pub fn neighbours(self, source: Source) -> Vec<Self> {
        without!(SharedOutlets => return Vec::new());
        let Source::Feed(feed) = source else { return Vec::new() };
        let supplied = self.machines.outlets.get(self.entry.feeds[feed].place());
        let mut others = Vec::<Self>::new();
        for other in supplied.into_iter().flatten().map(|id| self.machines.get(*id)) {
            if !others.iter().chain([&self]).any(|known| known.is(other.machine)) {
                others.push(other);
            }
        }
        others
    }
}

#[derive(Default)]
pub struct Machines {
    /// By slot. A free one holds an entry without devices.
    pub entries: Vec<Arc<Entry>>,
    free_slots: Vec<TargetId>,
    by_name: BTreeMap<String, TargetId>,
    /// Oldest first.
    pub(super) former: Vec<TargetId>,
    known: Vec<Machine>,
    index: MachineIndex<TargetId>,
    /// The targets that each outlet supplies, by the outlet's place.
    outlets: BTreeMap<String, BTreeSet<TargetId>>,
    pub sightings: Sightings,
}

impl Machines {
    pub fn get(&self, id: TargetId) -> Subject<'_> {
        Subject { machines: self, entry: &self.entries[id], machine: &self.known[id] }
    }

    pub fn named(&self, name: &str) -> Option<Subject<'_>> {
        self.by_name.get(name).map(|id| self.get(*id))
    }

    /// The current targets whose names sort after `name`, in order.
    pub fn after<'a>(&'a self, name: &str) -> impl Iterator<Item = Subject<'a>> + use<'a> {
        self.by_name.range::<str, _>((Excluded(name), Unbounded)).map(|(_, id)| self.get(*id))
    }

    /// The targets that may be `machine`, former ones included.
    pub fn that_may_be<'a>(&'a self, machine: &Machine) -> impl Iterator<Item = Subject<'a>> {
        let candidates = self.index.candidates(machine).into_iter().map(|id| self.get(id));
        candidates.filter(|target| target.machine.may_be(machine))
    }

    /// The current target through which to reach `machine`: by its old name if possible.
    pub fn route_to(&self, machine: &Machine) -> Option<Subject<'_>> {
        let routes = self.that_may_be(machine).filter(|it| it.is_current() && it.is(machine));
        routes.min_by_key(|target| target.entry.name != machine.name)
    }

    /// The way to a held machine: a current target, or else the last one that led to it.
    pub fn route_for_hold(&self, machine: &Machine) -> Option<Subject<'_>> {
        let age = |route: &Subject| self.former.iter().position(|id| *id == route.entry.id);
        let former = || self.that_may_be(machine).filter(|it| it.is(machine)).max_by_key(age);
        self.route_to(machine).or_else(former)
    }

    pub(super) fn add(&mut self, origin: Origin, target: Arc<Target>) -> Arc<Entry> {
        let id = self.free_slots.pop().unwrap_or(self.entries.len());
        let entry = Arc::new(Entry { id, origin, target });
        match self.entries.get_mut(id) {
            Some(slot) => *slot = Arc::clone(&entry),
            None => self.entries.push(Arc::clone(&entry)),
        }
        self.known.resize_with(self.entries.len(), Machine::default);
        self.by_name.insert(entry.name.clone(), id);
        for feed in &entry.feeds {
            self.outlets.entry(feed.place().into()).or_default().insert(id);
        }
        self.describe(id);
        entry
    }

    /// Makes a current entry a former one.
    pub(super) fn retire_target(&mut self, id: TargetId) {
        self.by_name.remove(&self.entries[id].name);
        self.former.push(id);
    }

    pub(super) fn remove(&mut self, id: TargetId) {
        let old = Arc::clone(&self.entries[id]);
        if self.get(id).aliases().count() == 1 {
            old.devices.iter().for_each(|device| self.sightings.forget(device.place()));
        }
        if self.get(id).is_current() {
            self.by_name.remove(&old.name);
        }
        for feed in &old.feeds {
            self.outlets.get_mut(feed.place()).map(|supplied| supplied.remove(&id));
        }
        self.index.remove(&std::mem::take(&mut self.known[id]), id);
        self.free_slots.push(id);
        // Without its drivers, the slot keeps no connection or secret alive.
        let (devices, feeds, barriers) = Default::default();
        let target = Arc::new(Target { devices, feeds, barriers, ..Target::clone(&old) });
        self.entries[id] = Arc::new(Entry { id, origin: old.origin, target });
    }

    /// Returns whether the reading showed anything new about the machine.
    pub(super) fn learn(&mut self, id: TargetId, source: Source, reading: &Reading) -> bool {
        let is_new = self.sightings.learn(self.entries[id].device(source).place(), reading);
        if is_new {
            let aliases: Vec<_> = self.get(id).aliases().map(|alias| alias.entry.id).collect();
            aliases.into_iter().for_each(|alias| self.describe(alias));
        }
        is_new
    }

    fn describe(&mut self, id: TargetId) {
        let target = &self.entries[id];
        let mut machine = Machine::named(&target.name);
        machine.add_uuids(declared_uuids(target));
        for device in &target.devices {
            machine.add(device.place(), None);
            if let Some(sighting) = self.sightings.last(device.place()) {
                machine.add(&sighting.place, sighting.uuid);
            }
        }
        self.index.remove(&self.known[id], id);
        self.index.insert(&machine, id);
        self.known[id] = machine;
    }
}

fn declared_uuids(target: &Target) -> impl Iterator<Item = SystemUuid> {
    let of_devices = target.devices.iter().filter_map(|device| device.identity.as_ref());
    of_devices.chain([&target.identity]).filter_map(|identity| identity.uuid())
}
