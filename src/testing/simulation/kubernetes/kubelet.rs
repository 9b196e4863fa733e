//! Kubelets that heartbeat, run pods and hang, and the truth about where each pod runs.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::api::{LEASES, NODES, PODS, change_object, create_object};
use super::server::text;
use super::taints::{is_no_execute, is_tainted};
use super::verdicts::machine_of;
use super::volumes::{barriers_against, create_volume, volumes_of};
use crate::testing::simulation::devices::uuid;
use crate::testing::simulation::isolation::{BarrierKind, addresses, cut_off_since};
use crate::testing::simulation::scenario::Fault;
use crate::testing::simulation::world::{Promise, World, with_world};
use crate::testing::simulation::{millis, secs};

const HEARTBEAT: Duration = secs(2);
/// Stands for the rest of the cluster, where nothing fails.
const ELSEWHERE: &str = "elsewhere";

#[derive(Default)]
pub struct Kubelet {
    /// The machine's run in which it hangs, and until when. Its pods run on.
    hung: Option<(Option<usize>, Duration)>,
    /// Its kernel hangs too. Its pods count as running, since their writes may be on their way.
    has_panicked: bool,
    /// When its last two heartbeats arrived.
    renewals: [Duration; 2],
    /// The run whose boot id it has posted.
    booted: Option<usize>,
    /// The run in which it last started each pod, by UID.
    started: BTreeMap<String, Option<usize>>,
}

pub fn start(at: usize) {
    with_world(|world| {
        let metadata = json!({"name": format!("m{at}")});
        let addresses = addresses(&world.scenario, at, |_| true).into_iter();
        let status = json!({
            "nodeInfo": {"systemUUID": uuid(at)},
            "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": Value::from_iter(addresses.map(|it| json!({"type": "InternalIP", "address": it}))),
        });
        create_object(world, NODES, json!({"metadata": metadata, "status": status}));
        let spec = json!({"leaseDurationSeconds": 8, "renewTime": world.wall_clock()});
        create_object(world, LEASES, json!({"metadata": metadata, "spec": spec}));
        world.cluster.kubelets.push(Kubelet::default());
        create_volume(world, at);
        create_pod(world, at, &format!("m{at}"));
        run_pods(world, at);
    });
    tokio::spawn(async move {
        loop {
            sleep(HEARTBEAT).await;
            with_world(|world| tick(world, at));
        }
    });
}

pub fn hang_kubelet(world: &mut World, at: usize, until: Option<Duration>) {
    world.note(format_args!("the kubelet of m{at} hangs until {until:?}"));
    let run = world.machines[at].power.run();
    let kubelet = &mut world.cluster.kubelets[at];
    (kubelet.hung, kubelet.has_panicked) = (Some((run, until.unwrap_or(Duration::MAX))), false);
}

pub fn panic_kernel(world: &mut World, at: usize) {
    hang_kubelet(world, at, None);
    world.note(format_args!("the kernel of m{at} panics"));
    world.cluster.kubelets[at].has_panicked = true;
}

/// Whether it answers on the network.
pub fn is_kernel_alive(world: &World, at: usize) -> bool {
    let is_connected =
        world.machines[at].power.is_on() && cut_off_since(world, at, BarrierKind::Port).is_none();
    is_kubelet_alive(world, at) || (is_connected && !world.cluster.kubelets[at].has_panicked)
}

/// How long its Lease has stood still, or had until a moment ago.
pub fn silence_of(world: &World, at: usize) -> Duration {
    let [before, last] = world.cluster.kubelets[at].renewals;
    world.now() - if world.now() - last < millis(100) { before } else { last }
}

pub fn revive_kubelet(world: &mut World, at: usize) {
    world.cluster.kubelets[at].hung = None;
}

/// Whether it works, and gets through to the API server.
pub fn is_kubelet_alive(world: &World, at: usize) -> bool {
    let (run, hung) = (world.machines[at].power.run(), world.cluster.kubelets[at].hung);
    run.is_some()
        && cut_off_since(world, at, BarrierKind::Port).is_none()
        && hung.is_none_or(|(of, until)| of != run || until <= world.now())
}

pub fn has_pods(world: &World, at: usize) -> bool {
    world.cluster.objects.all(PODS).any(|pod| node_of(pod) == Some(at))
}

/// Whether the machine has not been off since it last started this pod.
pub fn is_running(world: &World, pod: &Value) -> bool {
    let Some(at) = node_of(pod) else { return true };
    let started = world.cluster.kubelets[at].started.get(text(&pod["metadata"]["uid"]));
    started == Some(&world.machines[at].power.run())
}

pub fn judge_eviction(world: &mut World, pod: &Value) {
    world.counts.evictions += 1;
    if !is_running(world, pod) {
        return;
    }
    let isolated = node_of(pod).map(|at| (at, barriers_against(world, at, pod)));
    if let Some((at, kinds)) = isolated.filter(|(_, kinds)| !kinds.is_empty()) {
        let machine = &mut world.machines[at];
        machine.claims.evicted.push((machine.power.run(), kinds));
        world.counts.evictions_in_isolation += 1;
    } else {
        let name = &pod["metadata"]["name"];
        world.violate(Promise::SafeEviction, format_args!("{name} is evicted, and runs"));
    }
}

fn tick(world: &mut World, at: usize) {
    if world.cluster.objects.get(PODS, &format!("db-{at}")).is_none() {
        // The scheduler does not know that a node is dead until it is tainted.
        let node = format!("m{}", world.rng.usize(..4));
        let is_open = world.cluster.objects.get(NODES, &node).is_some_and(|it| !is_tainted(it));
        create_pod(world, at, if is_open { &node } else { ELSEWHERE });
    }
    if !is_kubelet_alive(world, at) {
        return;
    }
    let is_late = world.injects(Fault::Network, 4);
    let (renewed, transit) = (json!(world.wall_clock()), world.below(millis(1900)));
    let renew = move |world: &mut World| {
        world.note(format_args!("  m{at} heartbeats"));
        world.cluster.kubelets[at].renewals = [world.cluster.kubelets[at].renewals[1], world.now()];
        change_object(world, LEASES, &format!("m{at}"), |it| it["spec"]["renewTime"] = renewed);
    };
    if is_late {
        tokio::spawn(async move {
            sleep(transit).await;
            with_world(renew);
        });
    } else {
        renew(world);
    }
    // The controller takes a node that keeps its boot id for 30 s for the wrong machine.
    if world.rng.bool() || world.now().as_secs() % 20 < HEARTBEAT.as_secs() {
        run_pods(world, at);
    }
}

/// A kubelet posts its boot id before it starts a pod, and a pod's status as it starts it.
fn run_pods(world: &mut World, at: usize) {
    let (name, run) = (format!("m{at}"), world.machines[at].power.run());
    if std::mem::replace(&mut world.cluster.kubelets[at].booted, run) != run {
        let id = format!("{run:?}").into();
        change_object(world, NODES, &name, |node| node["status"]["nodeInfo"]["bootID"] = id);
    }
    if is_no_execute(world.cluster.objects.get(NODES, &name).unwrap()) {
        return;
    }
    for name in world.cluster.objects.names(PODS) {
        let pod = world.cluster.objects.get(PODS, &name).unwrap();
        if node_of(pod) == Some(at) && !is_running(world, pod) {
            let uid = text(&pod["metadata"]["uid"]).into();
            world.cluster.kubelets[at].started.insert(uid, run);
            world.note(format_args!("TRUTH m{at} starts {name}"));
            change_object(world, PODS, &name, |pod| pod["status"]["phase"] = "Running".into());
        }
    }
}

fn create_pod(world: &mut World, number: usize, node: &str) {
    let name = format!("db-{number}");
    let owner = json!({
        "apiVersion": "v1", "kind": "StatefulSet", "name": name, "uid": "", "controller": true,
    });
    let pod = json!({
        "metadata": {"name": name, "ownerReferences": [owner]},
        "spec": {"nodeName": node, "volumes": volumes_of(world, number)},
        "status": {
            "phase": if node == ELSEWHERE { "Running" } else { "Pending" },
            "conditions": [{"type": "PodScheduled", "status": "True"}],
        },
    });
    create_object(world, PODS, pod);
}

pub fn node_of(pod: &Value) -> Option<usize> {
    machine_of(text(&pod["spec"]["nodeName"]))
}
