//! Holds what the controller says and asks for against the truth.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use super::api::{LEASES, NODES};
use super::kubelet::silence_of;
use super::server::text;
use super::taints::is_tainted;
use crate::testing::simulation::scenario::{Fault, Setting};
use crate::testing::simulation::secs;
use crate::testing::simulation::truth::HoldStatus;
use crate::testing::simulation::world::{Promise, World};

/// `suspectAfter`, and time for the watch and for one pass.
const SURELY_SILENT: SignedDuration = SignedDuration::from_secs(6);

pub fn machine_of(node: &str) -> Option<usize> {
    node.strip_prefix('m')?.parse().ok()
}

/// An incident must not end with "back" while the gateway's answer to a breach keeps it off.
pub fn judge_status(world: &mut World, fence: &Value) {
    let (status, scenario) = (&fence["status"], &world.scenario);
    let is_only_fencer = scenario.callers == 0
        && !(scenario.has_lasting_hold() || scenario.has_stale_attestation)
        && !scenario.has_shared_outlet();
    let is_copy = fence["metadata"]["labels"].get("fencegate.io/archived").is_some();
    if status["reason"] == "Returned"
        && is_only_fencer
        && !is_copy
        && let Some(at) = machine_of(text(&status["node"]))
        && world.machines[at].is_off_for_a_breach()
    {
        world.violate(Promise::TrueReturn, format_args!("m{at} is said to be back, and is off"));
    }
}

/// A node that takes pods again must get to their volumes, unless a new incident has begun.
pub fn judge_untaint(world: &mut World, node: &str) {
    let Some(at) = machine_of(node) else { return };
    let is_held = (world.machines[at].holds.values())
        .any(|(_, status)| matches!(status, HoldStatus::Asked | HoldStatus::Confirmed));
    let mut barriers = world.scenario.barriers.iter().zip(&world.barriers);
    let is_blocked =
        barriers.any(|(spec, it)| spec.machine == at && it.in_force_from.is_some() && !it.may_stay);
    if is_blocked && !is_held && world.cluster.objects.get(NODES, node).is_some_and(is_tainted) {
        world.violate(Promise::TrueReturn, format_args!("{node} loses its taint, and is blocked"));
    }
}

/// A machine that is off and held may be isolated too, to free its locks. No guard applies then.
pub fn judge_isolation(world: &mut World, node: &str) {
    let is_held_off =
        |at: usize| world.machines[at].is_promised_off() && !world.machines[at].power.is_on();
    if !machine_of(node).is_some_and(is_held_off) {
        judge_switch_off(world, node);
    }
}

/// The controller asks for a machine that may be running to be switched off or isolated.
pub fn judge_switch_off(world: &mut World, node: &str) {
    let Some(at) = machine_of(node) else {
        return world.violate(Promise::Guards, format_args!("the healthy {node} is fenced"));
    };
    // A leader that is new, paused or badly informed cannot know of the other node.
    let is_informed =
        ![Fault::Crash, Fault::Pause, Fault::Network].iter().any(|it| world.scenario.has(*it));
    // No wait in the policy is shorter, whatever the probes say.
    if is_informed && !world.cluster.was_asked && silence_of(world, at) < secs(3) {
        world.violate(Promise::Guards, format_args!("{node} is fenced, and heartbeats"));
    }
    if world.scenario.setting == Setting::Quorum && is_informed {
        let lease = world.cluster.objects.get(LEASES, &format!("m{}", 1 - at)).unwrap();
        let renewed: Timestamp = text(&lease["spec"]["renewTime"]).parse().unwrap();
        if world.wall_clock().duration_since(renewed) > SURELY_SILENT {
            world.violate(Promise::Guards, format_args!("{node} is fenced with its peer down"));
        }
    }
}
