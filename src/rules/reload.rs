//! Changes which targets there are: by a new inventory, or by what a provider finds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Entry, Machine, Provided, Refusal, RowId, State, TargetId, isolation};
use crate::inventory::{Inventory, Origin, Target};

const MAX_PROVIDED: usize = 50_000;

/// What the new providers make of the machines that were found before, by row.
pub type Reopened = BTreeMap<RowId, Option<(Origin, Target)>>;

/// Puts an inventory into force, and returns the entries that are new.
pub fn install(state: &mut State, inventory: Inventory, mut reopened: Reopened) -> Vec<Arc<Entry>> {
    let Inventory { targets, providers, budgets } = inventory;
    let mut names: BTreeSet<_> = targets.iter().map(|it| it.name.clone()).collect();
    let mut found_again = Vec::new();
    for (row, found) in provided(state) {
        let target = reopened.remove(&row).unwrap_or_else(|| found.reopen(&providers));
        match target.filter(|(_, target)| names.insert(target.name.clone())) {
            Some((origin, target)) => found_again.push((origin, Arc::new(target))),
            None => drop(state.provided.remove(row)),
        }
    }
    let removed = state.machines.after("").filter(|it| !names.contains(&it.entry.name));
    for id in removed.map(|it| it.entry.id).collect::<Vec<_>>() {
        state.machines.retire_target(id);
    }
    state.providers = providers.into();
    state.budgets.set(budgets);
    let wanted = targets.into_iter().map(|it| (Origin::Inventory, it)).chain(found_again);
    let new = wanted.filter_map(|(origin, target)| put(state, origin, target)).collect();
    state.placements.reconnect(&state.machines, &mut state.effects);
    new
}

/// `None` if the target is there already, just as it is.
fn put(state: &mut State, origin: Origin, target: Arc<Target>) -> Option<Arc<Entry>> {
    match state.machines.named(&target.name).map(|old| old.entry) {
        Some(old) if old.origin == origin && ***old == *target => return None,
        Some(old) => state.machines.retire_target(old.id),
        None => {}
    }
    Some(add(state, origin, target))
}

fn add(state: &mut State, origin: Origin, target: Arc<Target>) -> Arc<Entry> {
    let entry = state.machines.add(origin, target);
    state.activities.reset(entry.id);
    state.budgets.recount();
    entry
}

/// Frees the slots of the former entries that no call or watch is using.
pub fn forget_former_targets(state: &mut State) {
    let is_in_use = |id: &TargetId| {
        let of = state.machines.get(*id);
        Arc::strong_count(of.entry) > 1
            || state.holds.0.any_about(of.machine, |hold| {
                let route = || state.machines.route_for_hold(&hold.machine);
                hold.state.is_watched() && route().is_some_and(|route| route.entry.id == *id)
            })
    };
    let (needed, unused) = state.machines.former.iter().copied().partition(is_in_use);
    state.machines.former = needed;
    for id in unused {
        state.activities.hand_over(state.machines.get(id));
        state.machines.remove(id);
    }
}

pub fn provided(state: &State) -> Vec<(RowId, Provided)> {
    state.provided.rows().iter().map(|(row, found)| (*row, found.stored.clone())).collect()
}

/// The known target that this provider has found at the same address as `target`.
pub fn provided_as(state: &State, provider: usize, target: &Target) -> Option<Arc<Entry>> {
    let (origin, place) = (Origin::Provider(provider), target.devices[0].place());
    let mut machine = Machine::named(&target.name);
    machine.add(place, None);
    let known = state.machines.that_may_be(&machine).filter(|it| it.is_current());
    let is_it = |it: &&Arc<Entry>| it.origin == origin && it.devices[0].place() == place;
    known.map(|it| it.entry).find(is_it).cloned()
}

/// Adds a machine that a provider has found. Returns its entry, and whether that is new.
pub fn admit(state: &mut State, by: usize, target: Target) -> Result<(Arc<Entry>, bool), Refusal> {
    let named = || state.machines.named(&target.name).map(|known| Arc::clone(known.entry));
    if let Some(known) = provided_as(state, by, &target).or_else(named) {
        return Ok((known, false));
    }
    if state.provided.rows().len() >= MAX_PROVIDED {
        return Err(Refusal::TooManyProvided(MAX_PROVIDED));
    }
    let (machine, provider) = (Machine::named(&target.name), state.providers[by].key.clone());
    state.provided.insert(Provided { machine, provider }, ());
    Ok((add(state, Origin::Provider(by), target.into()), true))
}

/// Forgets a provider's machine that is gone, unless something still concerns it.
/// `entry` must be the only handle outside the state, so that no call is using its slot.
pub fn forget_if_gone(state: &mut State, entry: &Arc<Entry>) -> bool {
    let of = state.machines.get(entry.id);
    let is_unneeded = entry.origin != Origin::Inventory
        && of.is_current()
        && state.activities.get(entry.id).gone
        && Arc::strong_count(entry) <= 2
        && !state.holds.0.any_about(of.machine, |_| true)
        && !state.budgets.charges.any_about(of.machine, |_| true);
    if is_unneeded {
        let rows = state.provided.rows_about(of.machine, |it| it.machine.name == entry.name);
        state.provided.remove_all(rows);
        state.machines.remove(entry.id);
        state.budgets.recount();
    }
    is_unneeded
}

/// Puts the first inventory into force over the loaded records, and returns its entries.
pub fn resume(state: &mut State, inventory: Inventory) -> Vec<Arc<Entry>> {
    state.machines.sightings.restore();
    isolation::resume(state);
    let entries = install(state, inventory, Reopened::new());
    let devices = entries.iter().flat_map(|entry| &entry.devices);
    state.machines.sightings.keep_only(&devices.map(|device| device.place()).collect());
    state.effects.to_watch = state.holds.0.rows_where(|hold| hold.state.is_watched());
    entries
}
