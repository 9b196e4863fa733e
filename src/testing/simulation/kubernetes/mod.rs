//! A small cluster for the real controller: an API server, kubelets and a scheduler.

mod api;
mod client;
mod controller;
mod kubelet;
mod laggards;
mod probes;
mod server;
mod taints;
mod verdicts;
mod volumes;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use self::api::{FENCES, NODES, Objects, PODS, create_object, delete_object};
pub use self::kubelet::hang_kubelet;
use self::kubelet::{Kubelet, has_pods, is_kubelet_alive, is_running, node_of, revive_kubelet};
use self::laggards::is_laggard;
use self::server::text;
use super::calls::{Call, Rpc};
use super::faults::press_button;
use super::gateways::standing_holds;
use super::isolation::BarrierKind;
use super::process::{Process, supervise};
use super::recovery::release_holds;
use super::scenario::{Scenario, Setting};
use super::secs;
use super::truth::{Cause, switch_machine};
use super::world::{Promise, World, with_world};

const NAMESPACE: &str = "fencegate";

#[derive(Default)]
pub struct Cluster {
    pub controllers: BTreeMap<usize, Arc<Process>>,
    objects: Objects,
    kubelets: Vec<Kubelet>,
    /// When the last of the late writes to nodes and pods will have come.
    last_arrival: Duration,
    /// Until when no hold can be released, once that outage has begun.
    outage_ends: Option<Duration>,
    /// An admin has deleted a NodeFence.
    is_overruled: bool,
    /// A person has asked for a fence.
    was_asked: bool,
}

pub fn start(scenario: &Scenario) {
    with_world(|world| {
        let after_release = world.rng.choice(["Auto", "Auto", "PowerOn", "StayOff"]);
        let mut spec =
            json!({"suspectAfter": "3s", "fenceAfter": "5s", "afterRelease": after_release});
        match scenario.setting {
            Setting::SlowKubelets => spec["fenceAfter"] = "15s".into(),
            Setting::Quorum => spec["quorums"] = json!([{"nodeSelector": {}, "maxDown": 1}]),
            _ => {}
        }
        if world.rng.bool() {
            spec["unreachableAfter"] = "3s".into();
        }
        if !scenario.barriers.is_empty() {
            spec["isolate"] = world.rng.choice(["WhenPowerUnknown", "Always"]).into();
        }
        create_object(world, "fencingpolicies", json!({"metadata": {"name": "all"}, "spec": spec}));
    });
    (0..scenario.running.len()).for_each(kubelet::start);
    if scenario.setting == Setting::SlowKubelets {
        laggards::start();
    }
    for at in 0..scenario.controllers {
        supervise(format!("controller{at}"), move |process| {
            with_world(|world| world.cluster.controllers.insert(at, Arc::clone(process)));
            let client = kube::Client::new(server::Server, NAMESPACE);
            controller::run(client, process.name.clone())
        });
    }
    let mut ports = scenario.barriers_of(0, BarrierKind::Port);
    let lacks_a_port = ports.any(|(_, spec)| !spec.is_listed);
    tokio::spawn(async move {
        // Only a node that heartbeats can show that, and only a person fences such a node.
        if lacks_a_port && with_world(|world| fence_by_hand(world, "by-hand-0", "m0")) {
            sleep(with_world(|world| world.below(secs(30)))).await;
        }
        while with_world(|world| !world.faults_stopped) {
            with_world(inject_node_fault);
            sleep(with_world(|world| world.below(secs(16)))).await;
        }
    });
}

fn inject_node_fault(world: &mut World) {
    let at = world.rng.usize(..world.cluster.kubelets.len());
    match world.rng.u8(..if world.barriers.is_empty() { 8 } else { 10 }) {
        8.. => {
            switch_machine(world, at, false, Cause::Outside);
            press_button(world, at);
        }
        0..=1 => switch_machine(world, at, false, Cause::Outside),
        2..=3 => hang_kubelet(world, at, None),
        4 => kubelet::panic_kernel(world, at),
        5 => {
            let until = world.now() + world.below(secs(10));
            hang_kubelet(world, at, Some(until));
        }
        6 if fence_by_hand(world, &format!("by-hand-{at}"), &format!("m{at}")) => {}
        _ => {
            let names = world.cluster.objects.names(FENCES);
            world.cluster.is_overruled |= !names.is_empty();
            world.rng.choice(names).into_iter().for_each(|it| delete_object(world, FENCES, &it));
        }
    }
}

/// False if the name is taken.
fn fence_by_hand(world: &mut World, name: &str, node: &str) -> bool {
    let is_new = world.cluster.objects.get(FENCES, name).is_none();
    world.cluster.was_asked = true;
    if is_new {
        let metadata = json!({"name": name, "generateName": format!("{node}-")});
        create_object(world, FENCES, json!({"metadata": metadata, "spec": {}}));
    }
    is_new
}

/// Does what the controller's messages ask of an admin. Gives the machines to power on.
fn administer(world: &mut World) -> Vec<usize> {
    for name in world.cluster.objects.names(FENCES) {
        let status = world.cluster.objects.get(FENCES, &name).unwrap()["status"].clone();
        if status["reason"] == "TooOften" {
            fence_by_hand(world, &format!("{name}-anyway"), text(&status["node"]));
        } else if status["reason"] == "Quorum" {
            let at = verdicts::machine_of(text(&status["node"])).unwrap();
            switch_machine(world, at, false, Cause::Outside);
        } else if status["phase"] == "Halted" {
            // Only a start that the gateway could not see may look like the wrong machine.
            if !world.scenario.has_starts_by_hand() {
                world.violate(Promise::Recovery, format_args!("{name} has halted"));
            }
            delete_object(world, FENCES, &name);
        }
    }
    let now = world.now();
    let is_free = |at: &usize| !has_pods(world, *at) && !world.machines[*at].is_wanted_off(now);
    let free: Vec<_> = (0..world.cluster.kubelets.len()).filter(is_free).collect();
    free.iter().for_each(|at| revive_kubelet(world, *at));
    free.into_iter().filter(|at| !world.machines[*at].power.is_on()).collect()
}

fn has_recovered(world: &World) -> bool {
    let objects = &world.cluster.objects;
    let is_over = |phase: Option<&str>| matches!(phase, Some("Done" | "Cancelled"));
    let of_machines =
        |kind| objects.all(kind).filter(|it| !is_laggard(text(&it["metadata"]["name"])));
    world.now() > world.cluster.last_arrival
        && of_machines(PODS).count() == world.cluster.kubelets.len()
        && objects.all(PODS).all(|pod| is_running(world, pod))
        && objects.all(NODES).all(|node| !taints::is_tainted(node))
        && of_machines(FENCES).all(|fence| is_over(fence["status"]["phase"].as_str()))
        && (0..world.cluster.kubelets.len()).all(|at| is_kubelet_alive(world, at))
}

/// Such an incident does not turn to isolation: it waits for a device, or for an attestation.
fn is_evicting_after_an_off(world: &World) -> bool {
    let mut statuses = world.cluster.objects.all(FENCES).map(|fence| &fence["status"]);
    statuses.any(|it| it["phase"] == "Evicting" && it["evidence"].is_object())
}

/// With barriers that cover its volume, a lone node's pod must run again while its devices are
/// dead and nobody helps. With more nodes, a guard or a budget may rightly hold that up.
pub async fn recover_unattended() {
    let is_possible = |world: &mut World| {
        let Scenario { volumes, barriers, .. } = &world.scenario;
        let [volume] = volumes[..] else { return false };
        barriers.iter().all(|it| it.is_listed)
            && barriers.iter().any(|it| volume.stopped_by().contains(&it.kind))
            && !world.cluster.is_overruled
            && !is_evicting_after_an_off(world)
            && world.devices.iter().all(|it| it.lasting_outage.is_some())
    };
    let end_outages_at = |until| {
        with_world(|world| {
            let outages = world.devices.iter_mut().flat_map(|it| &mut it.lasting_outage);
            outages.for_each(|outage| outage.until = until);
        });
    };
    let is_served = |world: &mut World| {
        let is_blocked = world.barriers.iter().any(|it| it.in_force_from.is_some() && !it.may_stay);
        world.cluster.objects.all(PODS).any(|pod| {
            node_of(pod).is_none()
                || (is_running(world, pod) && is_kubelet_alive(world, 0) && !is_blocked)
        })
    };
    if with_world(is_possible) {
        end_outages_at(Duration::MAX);
        while !with_world(is_served) {
            sleep(secs(2)).await;
        }
        end_outages_at(Duration::ZERO);
    }
}

/// An admin starts the machines that have no pod and no hold. All else is the controller's job.
pub async fn recover() {
    while !(with_world(|world| has_recovered(world)) && standing_holds() == Some(Vec::new())) {
        release_holds().await;
        for at in with_world(administer) {
            Call::new("admin", &format!("m{at}"), Rpc::PowerOn).send().await.ok();
        }
        sleep(secs(2)).await;
    }
}
