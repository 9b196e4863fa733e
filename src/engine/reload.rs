//! Swaps the inventory of a running gateway.
//!
//! A call goes on with the target as it found it. The exception is a call that is to
//! prove a machine off, once its target asks for other proof or a device's settings change: it
//! starts over on the new devices if they lead to the same machine, and fails if they may not.

use std::collections::BTreeSet;
use std::sync::Arc;

use fencegate_drivers::Urgency;
use fencegate_proto::v1;
use tokio::time::{Instant, timeout_at};

use super::{Engine, Locked, Operation, off, probe, status};
use crate::inventory::Inventory;
use crate::rules::{Entry, Purpose, Refusal, Request, State, reload};
use crate::views::Outcome;

#[derive(Clone, Copy)]
pub enum Goal {
    SwitchOff,
    ProveOff,
}

/// Returns how many targets are new or changed.
pub fn reconfigure(engine: &Arc<Engine>, inventory: Inventory) -> usize {
    // Opened outside the lock, because there may be tens of thousands.
    let provided = engine.state(|state| reload::provided(state)).into_iter();
    let reopened = provided.map(|(row, it)| (row, it.reopen(&inventory.providers))).collect();
    let added = engine.locked(|Locked { state, probes, unprobed, .. }| {
        let added = reload::install(state, inventory, reopened);
        let changed: BTreeSet<_> = added.iter().map(|entry| &entry.name).collect();
        // A fault stands until a probe finds it mended; a pass says nothing of a changed target.
        probes.retain(|name, last| {
            state.machines.named(name).is_some_and(|it| it.entry.timing.probe_interval.is_some())
                && (!changed.contains(name) || last.has_failures)
        });
        unprobed.retain(|name, _| state.machines.named(name).is_some() && !changed.contains(name));
        added
    });
    engine.reloads.send_modify(|count| *count += 1);
    probe::start(engine, &added);
    added.len()
}

/// Works towards a confirmation, on the target's successor if need be.
pub async fn pursue(operation: &mut Operation, goal: Goal) -> Outcome<v1::Confirmation> {
    let mut found_on = false;
    loop {
        let (engine, target) = (Arc::clone(&operation.engine), Arc::clone(&operation.target));
        let work = Box::pin(async {
            match goal {
                Goal::SwitchOff => {
                    operation.narrate();
                    off::switch_off(operation, Purpose::Off).await
                }
                Goal::ProveOff => off::prove_off(operation).await,
            }
        });
        let outcome =
            engine.until_obsolete(|it| it.machines.get(target.id).is_outdated(), work).await;
        operation.stop();
        let failure = match outcome.unwrap_or_else(|| Err(Refusal::Reconfigured.into())) {
            Ok(mut confirmation) => {
                // A hold keeps its own account of that.
                confirmation.found_on |= found_on && operation.evidence.hold.is_none();
                return Ok(confirmation);
            }
            Err(failure) => failure,
        };
        // Any failure is worth another try, if the target has changed meanwhile.
        let deadline = operation.deadline();
        let next = timeout_at(deadline, successor(&engine, &target)).await.ok().flatten();
        let target = next.filter(|_| Instant::now() < deadline).ok_or(failure)?;
        found_on |= operation.evidence.devices.have_seen_life();
        // No reading carries over.
        let request = Request { target, ..operation.remaining_request() };
        let old = std::mem::replace(operation, Operation::new(&engine, request, Urgency::Fencing));
        operation.attempts = old.attempts;
        operation.evidence.hold = old.evidence.hold;
        operation.evidence.first_seen = old.evidence.first_seen;
    }
}

/// The entry that has taken the place of `former`, if it surely leads to the same machine.
async fn successor(engine: &Arc<Engine>, former: &Entry) -> Option<Arc<Entry>> {
    let next =
        engine.state(|it| it.machines.get(former.id).successor().map(|it| Arc::clone(it.entry)))?;
    let is_same = |it: &mut State| it.machines.get(next.id).is(it.machines.get(former.id).machine);
    if !engine.state(is_same) {
        // A new address shows whose it is only when it is read.
        status::look_at(engine, &next).await;
    }
    engine.state(is_same).then_some(next)
}
