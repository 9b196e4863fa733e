//! The time and memory that doctor takes in a large cluster.

use std::fs::{self, File};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use fencegate_sim::Machine;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::bench::{Section, grouped, sized};
use crate::kubernetes::lab::api::{Kube, NODES, PODS, items, name};
use crate::kubernetes::lab::workloads::{object, volume};
use crate::kubernetes::lab::{CSI_DRIVER, ControlPlane, LEADER, POLICIES};
use crate::kubernetes::scale;
use crate::support::{Gateway, Process, eventually, run};

const PODS_PER_NODE: usize = 30;
const REPLICAS: usize = 10;
const GOAL_TIME: Duration = Duration::from_secs(30);
const GOAL_MIB: f64 = 256.0;

#[tokio::test]
#[ignore = "a benchmark"]
async fn time_and_memory() {
    let mut section = Section::begin("doctor", &["Cluster", "Time", "Memory"]).await;
    let mut plane = ControlPlane::start().await.expect("run hack/lab kubernetes");
    plane.install().await;
    let kube = plane.admin().await;
    plane.keep_only_the_api();
    plane.silence();
    let (nodes, pods) = (sized(1000), sized(1000) * PODS_PER_NODE);
    let machines: Vec<Machine> = (0..nodes).map(|_| Machine::new()).collect();
    let (_bmcs, gateway) = scale::gateway(&machines).await;
    let registered =
        stream::iter(machines.iter().enumerate()).map(|(n, machine)| register(&kube, n, machine));
    registered.buffer_unordered(8).count().await;
    let objects = (0..nodes).map(lease).chain((0..pods).flat_map(|n| pod(n, nodes)));
    store(&plane, objects).await;
    let last = format!("{PODS}/{}?resourceVersion=0", name(&pod(pods - 1, nodes).pop().unwrap().1));
    eventually("the API server to catch up", async || kube.get(&last).await.is_ok()).await;
    let size = kube.get(&last).await.unwrap().to_string().len();
    let policy = object("FencingPolicy", json!({"name": "default"}), json!({}));
    kube.call("POST", POLICIES, &policy).await.unwrap();
    store(&plane, [leaders_lease()].into_iter()).await;
    let _leader = AbortOnDropHandle::new(tokio::spawn(renew(kube.clone())));

    let mut is_met = true;
    for (state, is_full) in [("with room to spare", false), ("with room for no pod", true)] {
        for n in (0..nodes).filter(|_| is_full) {
            let full = json!({"status": {"allocatable": {"pods": PODS_PER_NODE.to_string()}}});
            kube.merge(&format!("{NODES}/node-{n}/status"), full).await;
        }
        let (time, memory, report) = measure(&gateway, &plane).await;
        let expected = if is_full { "partly" } else { "yes" };
        let as_expected = items(&report["nodes"]).iter().filter(|it| it["recovers"] == expected);
        assert_eq!(as_expected.count(), nodes, "{:.2000}", report["findings"].to_string());
        assert_eq!(items(&report["workloads"]).len(), pods / REPLICAS);
        let cluster = format!("{} nodes and {} pods, {state}", grouped(nodes), grouped(pods));
        section.row(format!("{cluster} | {:.1} s | {memory:.0} MiB", time.as_secs_f64()));
        is_met &= time <= GOAL_TIME && memory <= GOAL_MIB;
    }
    let mut table = gateway.command(&["doctor"]);
    table.env("KUBECONFIG", plane.path("admin.kubeconfig"));
    let text = run(table).await.exits(1).stdout;
    assert!(text.lines().count() < 30, "{text}");
    section.goal(&format!("at most {GOAL_TIME:?} and {GOAL_MIB} MiB"), is_met);
    section.note(&format!("A pod is {} bytes of JSON.", grouped(size)));
    section.publish();
}

async fn measure(gateway: &Gateway, plane: &ControlPlane) -> (Duration, f64, Value) {
    let (output, began) = (plane.path("report.json"), Instant::now());
    let mut command = gateway.command(&["doctor", "-o", "json"]);
    command
        .env("KUBECONFIG", plane.path("admin.kubeconfig"))
        .stdout(File::create(&output).unwrap());
    let mut doctor = Process::spawn_as_is(&mut command, &plane.path("doctor.log"));
    let mut kibibytes = 0.0;
    while doctor.exit_status().is_none() {
        // A process that has ended no longer has the line.
        let status = fs::read_to_string(format!("/proc/{}/status", doctor.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        kibibytes = peak.map_or(kibibytes, |peak| peak.trim().parse().unwrap());
        sleep(Duration::from_millis(10)).await;
    }
    (
        began.elapsed(),
        kibibytes / 1024.0,
        serde_json::from_slice(&fs::read(output).unwrap()).unwrap(),
    )
}

/// A Node as a controller would have left it. A real one needs 100 s to check them all.
async fn register(kube: &Kube, n: usize, machine: &Machine) {
    let mut node = scale::node(&format!("node-{n}"), machine);
    for (key, value) in
        [("kubernetes.io/hostname", format!("node-{n}")), ("rack", format!("r{}", n / 40))]
    {
        node["metadata"]["labels"][key] = json!(value);
    }
    node["status"]["conditions"].as_array_mut().unwrap().extend([
        json!({"type": "Fenceable", "status": "True", "reason": "Fit"}),
        json!({"type": "FenceFallback", "status": "True", "reason": "Ports"}),
    ]);
    kube.call("POST", NODES, &node).await.unwrap();
    // The API server gives each new Node a taint, which the controller manager would remove.
    kube.merge(&format!("{NODES}/node-{n}"), json!({"spec": {"taints": null}})).await;
}

async fn renew(kube: Kube) {
    loop {
        sleep(Duration::from_secs(2)).await;
        kube.merge(LEADER, json!({"spec": {"renewTime": MicroTime(Timestamp::now())}})).await;
    }
}

/// The folder of an object's key in etcd, and the object.
type Stored = (&'static str, Value);

/// Writes straight into etcd, which is many times quicker than through the API server.
async fn store(plane: &ControlPlane, objects: impl Iterator<Item = Stored>) {
    let etcd = Kube(kube::Config::new(plane.etcd_url().parse().unwrap()).try_into().unwrap());
    let mut puts = objects.map(|(folder, mut object)| {
        object["metadata"]["uid"] = json!(uuid::Uuid::new_v4());
        let [key, value] = [format!("/registry/{folder}/{}", name(&object)), object.to_string()];
        json!({"requestPut": {"key": BASE64_STANDARD.encode(key), "value": BASE64_STANDARD.encode(value)}})
    });
    loop {
        let batch = Vec::from_iter(puts.by_ref().take(100));
        if batch.is_empty() {
            return;
        }
        etcd.call("POST", "/v3/kv/txn", &json!({"success": batch})).await.unwrap();
    }
}

fn lease_named(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"namespace": namespace, "name": name},
        "spec": {"renewTime": MicroTime(Timestamp::now())},
    })
}

fn lease(n: usize) -> Stored {
    ("leases/kube-node-lease", lease_named("kube-node-lease", &format!("node-{n}")))
}

fn leaders_lease() -> Stored {
    ("leases/fencegate", lease_named("fencegate", "fencegate-controller"))
}

/// A pod that avoids its app's other replicas, after its volume if it is one of every fifth app.
fn pod(n: usize, nodes: usize) -> Vec<Stored> {
    let (app, node) = (format!("app-{}", n / REPLICAS), format!("node-{}", n % nodes));
    let own = format!("{app}-{}", n % REPLICAS);
    let (mut stored, mut volumes) =
        (Vec::new(), vec![json!({"name": "config", "configMap": {"name": app}})]);
    if (n / REPLICAS).is_multiple_of(5) {
        let [disk, mut claim] = volume(&own);
        claim["metadata"]["namespace"] = json!("default");
        let attachment = json!({
            "apiVersion": "storage.k8s.io/v1",
            "kind": "VolumeAttachment",
            "metadata": {"name": own},
            "spec": {"attacher": CSI_DRIVER, "nodeName": node, "source": {"persistentVolumeName": own}},
        });
        stored = vec![
            ("persistentvolumes", disk),
            ("persistentvolumeclaims/default", claim),
            ("volumeattachments", attachment),
        ];
        volumes.push(json!({"name": "data", "persistentVolumeClaim": {"claimName": own}}));
    }
    let settings = || (0..25).map(|n| format!("SOME_SETTING_{n}"));
    let container = |name| {
        json!({
            "name": name,
            "image": format!("registry.example.com/some-team/{app}@sha256:{n:064}"),
            "env": Vec::from_iter(settings().map(|name| json!({"name": name, "value": "some-value"}))),
            "resources": {"requests": {"cpu": format!("{}m", 100 + n / REPLICAS % 400), "memory": "1Gi"}},
        })
    };
    let apart = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": app}}});
    let tolerations = ["not-ready", "unreachable"].map(|key| {
        let key = format!("node.kubernetes.io/{key}");
        json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300})
    });
    let fields: Value = settings()
        .map(|it| {
            (format!(r#"k:{{"name":"{it}"}}"#), json!({".": {}, "f:name": {}, "f:value": {}}))
        })
        .collect();
    let writer = |name| json!({"manager": name, "operation": "Update", "fieldsType": "FieldsV1", "fieldsV1": fields});
    let conditions = ["PodScheduled", "Initialized", "ContainersReady", "Ready"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": Time(Timestamp::now())}));
    let pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": "default",
            "name": own,
            "labels": {"app": app, "pod-name": own, "revision": "5d4f9c7b8", "team": "some-team", "tier": "backend"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": app, "uid": app, "controller": true}],
            "managedFields": [writer("kube-controller-manager"), writer("kubelet")],
        },
        "spec": {
            "nodeName": node,
            "nodeSelector": {"feature.node.example.com/label-7": "some-value"},
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
            "containers": [container("main"), container("proxy")],
            "tolerations": tolerations,
            "volumes": volumes,
        },
        "status": {"phase": "Running", "conditions": conditions},
    });
    stored.push(("pods/default", pod));
    stored
}
