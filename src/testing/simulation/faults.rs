//! The faults that come by themselves, and not in answer to a request.

use std::sync::Arc;

use fastrand::Rng;
use tokio::time::sleep;

use super::devices::{FAILURES, Outage};
use super::gateways::Host;
use super::isolation;
use super::process::Interruption;
use super::scenario::{Fault, Kind};
use super::secs;
use super::truth::{Cause, switch_machine, switch_outlet};
use super::world::{World, with_world};

pub async fn inject() {
    with_world(|world| {
        if world.scenario.starts_with_dead_device {
            kill_device(world, 0);
        }
    });
    loop {
        sleep(with_world(|world| world.below(secs(2)))).await;
        with_world(|world| {
            inject_machine_fault(world);
            isolation::inject_fault(world);
            inject_process_fault(world);
            inject_store_fault(world);
            if world.injects(Fault::Reload, 3) {
                rewire(world, |rng, count| rng.usize(..count));
            }
        });
    }
}

fn inject_machine_fault(world: &mut World) {
    let number = world.rng.usize(..world.scenario.wires.len());
    let wire = world.scenario.wires[number];
    if matches!(wire.kind, Kind::Bmc | Kind::Outlet) && world.injects(Fault::DeadDevice, 3) {
        kill_device(world, number);
    }
    if wire.kind == Kind::Bmc && world.injects(Fault::LastingOutage, 6) {
        kill_device_for_long(world, number);
    }
    if wire.kind == Kind::Outlet && world.injects(Fault::OutletRestored, 2) {
        restore_outlet(world, number);
    }
    if wire.kind != Kind::Stuck && world.injects(Fault::Button, 3) {
        press_button(world, wire.machine);
    } else if world.injects(Fault::PowerLoss, 6) {
        switch_machine(world, wire.machine, false, Cause::Outside);
    }
}

fn kill_device(world: &mut World, number: usize) {
    let until = world.now() + world.below(secs(12));
    let outage = Outage { until, answer: world.rng.choice(FAILURES).unwrap() };
    world.note(format_args!("d{number} has an {outage:?}"));
    world.devices[number].outage = Some(outage);
}

pub fn kill_device_for_long(world: &mut World, number: usize) {
    let until = world.now() + secs(60);
    let outage = Outage { until, answer: world.rng.choice(FAILURES).unwrap() };
    world.note(format_args!("d{number} has a lasting {outage:?}"));
    world.devices[number].lasting_outage = Some(outage);
}

/// An attestation is assumed to be true when it is made, so nobody starts a machine meanwhile.
/// Nor one whose only device is stuck at off: such a device is believed, unless an off is sent.
pub fn press_button(world: &mut World, machine: usize) {
    let is_stuck = world.scenario.has_device(machine, Kind::Stuck);
    if world.machines[machine].attestations.under_way == 0 && !is_stuck {
        switch_machine(world, machine, true, Cause::Outside);
    }
}

pub fn restore_outlet(world: &mut World, outlet: usize) {
    let supplied = world.scenario.supplied_by(outlet);
    if supplied.iter().all(|at| world.machines[*at].attestations.under_way == 0) {
        switch_outlet(world, outlet, true, Cause::Outside);
    }
}

fn inject_process_fault(world: &mut World) {
    let interruption = if world.injects(Fault::Crash, 5) {
        Interruption::Crash
    } else if world.injects(Fault::Pause, 4) {
        let longest = if world.rng.bool() { secs(3) } else { secs(14) };
        Interruption::Pause(world.below(longest))
    } else {
        return;
    };
    let gateways = world.hosts.iter().map(|host| &host.process);
    let processes: Vec<_> = gateways.chain(world.cluster.controllers.values()).collect();
    let process = Arc::clone(world.rng.choice(processes).unwrap());
    process.interrupt_after(world.rng.u32(..30), interruption);
}

/// Reloads the configuration. `choose` gets the number of a target's rewirings, and picks one.
pub fn rewire(world: &mut World, choose: fn(&mut Rng, usize) -> usize) {
    for spec in world.scenario.targets.iter_mut().filter(|spec| !spec.rewirings.is_empty()) {
        spec.devices.clone_from(&spec.rewirings[choose(&mut world.rng, spec.rewirings.len())]);
    }
    if world.rng.bool() {
        world.note(format_args!("every device gets a new login"));
        world.drivers.clear();
    }
    world.hosts.iter().for_each(Host::reload);
}

fn inject_store_fault(world: &mut World) {
    if world.injects(Fault::StoreError, 10) {
        world.store.broken_until = world.now() + world.below(secs(5));
    }
    if world.scenario.gateways > 1 && world.injects(Fault::StoreError, 6) {
        world.store.cut_off = Some(world.store.term);
    }
    if world.scenario.gateways > 1 && world.injects(Fault::Deposal, 5) {
        world.note(format_args!("the lead falls vacant"));
        world.store.lease_end = world.now();
    }
}
