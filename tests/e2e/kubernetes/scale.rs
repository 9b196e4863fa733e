//! The controller's memory in a cluster of the largest size that Kubernetes supports.

use std::fs;
use std::net::Ipv4Addr;
use std::time::Duration;

use fencegate_sim::Machine;
use fencegate_sim::redfish::Bmc;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use rustix::process::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::lab::api::{ATTACHMENTS, FENCES, Kube, NODES, items};
use super::lab::port::KubeletPort;
use super::lab::workloads::object;
use super::lab::{CSI_DRIVER, ControlPlane, LEASES, POLICIES};
use crate::bench::{Section, grouped, sized, usage};
use crate::support::{Gateway, PASSWORD, Process};

const MACHINES_PER_BMC: usize = 100;
const RENEW_INTERVAL: Duration = Duration::from_secs(10);
const RENEWALS: u32 = 3;
/// How long a storm is watched once every node has its NodeFence.
const AFTERMATH: Duration = Duration::from_secs(30);
const LONGEST_STORM: Duration = Duration::from_secs(15 * 60);
const GOAL_MIB: f64 = 160.0;
const GOAL_PERCENT: f64 = 25.0;

fn nodes() -> usize {
    sized(5000)
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn controller_memory() {
    let mut section = Section::begin("controller", &["Nodes", "Memory", "Of a core"]).await;
    let mut plane = ControlPlane::start().await.expect("run hack/lab kubernetes");
    let (token, kube) = (plane.install().await, plane.admin().await);
    plane.keep_only_the_api();
    plane.silence();
    let machines: Vec<Machine> = (0..nodes()).map(|_| Machine::new()).collect();
    let (_bmcs, gateway) = gateway(&machines).await;
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit).unwrap();
    let port = KubeletPort::open(Ipv4Addr::LOCALHOST.into()).await;
    for_each_node(async |n| register(&kube, n, &machines[n], &port).await).await;
    let size = kube.get(&format!("{NODES}/node-0")).await.unwrap().to_string().len();
    // A small machine renews the Leases more slowly than 5,000 kubelets would.
    let patient = json!({"suspectAfter": "1h", "fenceAfter": "never"});
    let policy = object("FencingPolicy", json!({"name": "default"}), patient);
    kube.call("POST", POLICIES, &policy).await.unwrap();

    let mut command = gateway.command(&["controller"]);
    command.env("KUBECONFIG", plane.write_kubeconfig("controller", &plane.url(), &token));
    let log = plane.path("controller.log");
    let mut controller = Process::spawn(&mut command, &log);
    let has_logged = |words: &str| fs::read_to_string(&log).unwrap().contains(words);
    controller.ready(async || has_logged(&format!("watching {} nodes", nodes()))).await;

    let process = controller.id();
    // Says whether it has kept within the goals.
    let mut report = |state: &str, (began, cpu_before): (Instant, f64)| {
        let share = 100.0 * (usage::cpu_of(process) - cpu_before) / began.elapsed().as_secs_f64();
        let memory = usage::peak_memory(process);
        section.row(format!("{}, {state} | {memory:.0} MiB | {share:.0}%", grouped(nodes())));
        memory <= GOAL_MIB && share <= GOAL_PERCENT
    };

    let (began, cpu_before) = (Instant::now(), usage::cpu_of(process));
    for round in 1..=RENEWALS {
        for_each_node(async |n| renew(&kube, n).await).await;
        sleep_until(began + RENEW_INTERVAL * round).await;
    }
    let rate = nodes() as f64 * f64::from(RENEWALS) / began.elapsed().as_secs_f64();
    let probed = grouped(port.connections_so_far());
    let state = format!("{probed} probed, renewing {rate:.0} Leases a second");
    let calm = report(&state, (began, cpu_before));

    let storm_began = (Instant::now(), usage::cpu_of(process));
    let watchful = json!({"spec": {"suspectAfter": "12s"}});
    kube.merge(&format!("{POLICIES}/default"), watchful).await;
    port.die();
    while count(&kube, FENCES).await < nodes() {
        assert!(storm_began.0.elapsed() < LONGEST_STORM, "some silent nodes get no NodeFence");
        sleep(Duration::from_secs(2)).await;
    }
    let opened = storm_began.0.elapsed().as_secs();
    sleep(AFTERMATH).await;
    let storm = report(&format!("all silent, each with a NodeFence after {opened} s"), storm_began);

    assert!(machines.iter().all(|machine| machine.commands().is_empty()));
    section.goal(&format!("at most {GOAL_MIB} MiB and a quarter of a core"), calm && storm);
    section.note(&format!("A Node is {} bytes of JSON.", grouped(size)));
    section.publish();
}

async fn for_each_node(work: impl AsyncFn(usize)) {
    stream::iter(0..nodes()).for_each_concurrent(16, |n| work(n)).await;
}

async fn count(kube: &Kube, path: &str) -> usize {
    let page = kube.get(&format!("{path}?limit=1")).await.unwrap();
    let rest = page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0);
    items(&page["items"]).len() + rest as usize
}

pub async fn gateway(machines: &[Machine]) -> (Vec<Bmc>, Gateway) {
    let mut bmcs = Vec::new();
    for chassis in machines.chunks(MACHINES_PER_BMC) {
        let bmc = chassis.iter().fold(Bmc::builder(), |bmc, machine| bmc.machine(machine));
        bmcs.push(bmc.credentials("admin", PASSWORD).start().await.unwrap());
    }
    let targets = bmcs.iter().flat_map(Bmc::system_addresses).enumerate().map(|(n, address)| {
        json!({"name": format!("node-{n}"), "devices": [{"address": address, "credentials": "bmc"}]})
    });
    let config = json!({
        "defaults": {"deviceTimeout": "30s", "probeInterval": "never"},
        "credentials": {"bmc": {"username": "admin", "password": PASSWORD}},
        "targets": Vec::from_iter(targets),
    });
    (bmcs, Gateway::start(config).await)
}

/// A Node, its Lease, and an attached volume, which makes its silence an incident.
async fn register(kube: &Kube, n: usize, machine: &Machine, port: &KubeletPort) {
    let name = format!("node-{n}");
    let lease = json!({"holderIdentity": name, "leaseDurationSeconds": 40});
    let source = json!({"persistentVolumeName": format!("pvc-{}", machine.uuid())});
    let attachment = json!({"attacher": CSI_DRIVER, "nodeName": name, "source": source});
    let mut node = node(&name, machine);
    port.announce_in(&mut node);
    for (path, object) in [
        (NODES, node),
        (LEASES, json!({"metadata": {"name": name}, "spec": lease})),
        (ATTACHMENTS, json!({"metadata": {"name": format!("csi-{n:064}")}, "spec": attachment})),
    ] {
        kube.call("POST", path, &object).await.unwrap();
    }
}

async fn renew(kube: &Kube, n: usize) {
    let spec = json!({"renewTime": MicroTime(Timestamp::now())});
    kube.merge(&format!("{LEASES}/node-{n}"), json!({"spec": spec})).await;
}

/// As large as a busy node's. The API server adds the managedFields.
pub fn node(name: &str, machine: &Machine) -> Value {
    let notes = |count: usize, stem: &str, value: &str| -> Value {
        (0..count).map(|n| (format!("{stem}-{n}"), value)).collect()
    };
    let images = (0..50).map(|n| {
        let image = format!("registry.example.com/some-team/some-service-{n}");
        let names = [format!("{image}@sha256:{n:064}"), format!("{image}:v1.2.3")];
        json!({"names": names, "sizeBytes": 123_456_789})
    });
    let kinds = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
    let conditions = kinds.map(|kind| {
        json!({
            "type": kind,
            "status": if kind == "Ready" { "True" } else { "False" },
            "reason": format!("KubeletHasNo{kind}"),
            "message": "kubelet is posting its status as usual",
            "lastHeartbeatTime": Time(Timestamp::now()),
            "lastTransitionTime": Time(Timestamp::now()),
        })
    });
    let room = json!({"cpu": "64", "memory": "256Gi", "ephemeral-storage": "1Ti", "pods": "110"});
    json!({
        "metadata": {
            "name": name,
            "labels": notes(30, "feature.node.example.com/label", "some-value"),
            "annotations": notes(10, "network.example.com/annotation", &"x".repeat(100)),
        },
        "spec": {"providerID": format!("metal://{}", machine.uuid())},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": conditions,
            "images": Vec::from_iter(images),
            "nodeInfo": {"systemUUID": machine.uuid(), "bootID": uuid::Uuid::new_v4()},
        },
    })
}
