//! A simulated kubelet on a simulated machine, and a simulated CSI attacher.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use fencegate_sim::Machine;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, Time};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{ATTACHMENTS, Kube, Mirror, NODES, PODS, is_true, items, name, text};
use super::port::KubeletPort;

pub const CSI_DRIVER: &str = "disks.lab.invalid";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
const SYNC_INTERVAL: Duration = Duration::from_millis(100);

/// A node. Its kubelet runs while the machine is on, with a new boot id each time.
pub struct Host {
    pub name: String,
    /// What the kubelet truly runs on.
    pub machine: Machine,
    frozen: AtomicBool,
    panicked: AtomicBool,
    /// Without one, the controller does not probe it.
    pub port: Option<KubeletPort>,
    /// The test has made it fail, or asked for its fence.
    pub fair_game: AtomicBool,
    pub renewed: Mutex<Instant>,
    /// Whether its barriers truly stand, so that it may be freed while it runs.
    pub is_cut_off: Mutex<Box<dyn Fn() -> bool + Send>>,
}

/// What the kubelets share.
#[derive(Clone)]
pub struct Surroundings {
    pub kube: Kube,
    pub nodes: Mirror,
    pub pods: Mirror,
    pub renew_interval: Duration,
}

impl Host {
    pub fn new(name: &str, machine: Machine) -> Self {
        let (frozen, panicked, port, fair_game) = Default::default();
        let (renewed, is_cut_off) = (Instant::now().into(), Mutex::new(Box::new(|| false) as _));
        Self { name: name.into(), machine, frozen, panicked, port, fair_game, renewed, is_cut_off }
    }

    pub fn lose_power(&self) {
        self.give_up();
        self.machine.set_on(false);
    }

    /// The kubelet stops until the machine is power-cycled or thawed. The machine stays on.
    pub fn hang(&self) {
        self.give_up();
        self.frozen.store(true, SeqCst);
    }

    /// Its kernel stops answering too, until the machine is power-cycled.
    pub fn panic(&self) {
        self.panicked.store(true, SeqCst);
        self.hang();
        self.port.iter().for_each(KubeletPort::die);
    }

    pub fn has_panicked(&self) -> bool {
        self.panicked.load(SeqCst)
    }

    pub fn port(&self) -> &KubeletPort {
        self.port.as_ref().unwrap()
    }

    pub fn thaw(&self) {
        self.frozen.store(false, SeqCst);
        self.panicked.store(false, SeqCst);
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.load(SeqCst)
    }

    /// Allows power commands to reach the machine.
    pub fn give_up(&self) {
        self.fair_game.store(true, SeqCst);
    }

    pub async fn register(&self, kube: &Kube) {
        let name = &self.name;
        let mut node = json!({
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name},
                "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            },
            "status": {"nodeInfo": {"systemUUID": self.machine.uuid()}},
        });
        self.port.iter().for_each(|port| port.announce_in(&mut node));
        kube.call("POST", NODES, &node).await.unwrap();
        let drivers = json!([{"name": CSI_DRIVER, "nodeID": name}]);
        let csi_node = json!({"metadata": {"name": name}, "spec": {"drivers": drivers}});
        kube.call("POST", "/apis/storage.k8s.io/v1/csinodes", &csi_node).await.unwrap();
        let spec = json!({"holderIdentity": name, "renewTime": MicroTime(Timestamp::now())});
        kube.call("POST", LEASES, &json!({"metadata": {"name": name}, "spec": spec}))
            .await
            .unwrap();
    }

    pub async fn run(self: Arc<Self>, around: Surroundings) {
        let mut power = self.machine.watch();
        loop {
            if !*power.borrow_and_update() {
                self.port.iter().for_each(KubeletPort::die);
                _ = power.changed().await;
                self.thaw();
                continue;
            }
            self.port.iter().for_each(KubeletPort::start);
            let boot_id = uuid::Uuid::new_v4().to_string();
            tokio::select! {
                biased;
                _ = power.changed() => self.thaw(),
                _ = futures::future::join(self.heartbeat(&around), self.sync(&around, &boot_id)) => {}
            }
        }
    }

    async fn heartbeat(&self, around: &Surroundings) {
        let (path, duration) =
            (format!("{LEASES}/{}", self.name), around.renew_interval.as_secs() * 4);
        loop {
            let spec =
                json!({"renewTime": MicroTime(Timestamp::now()), "leaseDurationSeconds": duration});
            let patch = json!({"spec": spec});
            if !self.is_frozen() && around.kube.call("MERGE", &path, &patch).await.is_ok() {
                *self.renewed.lock() = Instant::now();
                sleep(around.renew_interval).await;
            } else {
                sleep(SYNC_INTERVAL).await;
            }
        }
    }

    async fn sync(&self, around: &Surroundings, boot_id: &str) {
        loop {
            sleep(SYNC_INTERVAL).await;
            if self.is_frozen() {
                continue;
            }
            let node = around.nodes.named(&self.name);
            if node.is_null() {
                continue;
            }
            let pods = around.pods.filter(|pod| pod["spec"]["nodeName"] == self.name.as_str());
            let in_use: Vec<String> = pods.iter().flat_map(volumes).collect();
            if node["status"]["nodeInfo"]["bootID"] != boot_id
                || !is_true(&node, "Ready")
                || items(&node["status"]["volumesInUse"]) != in_use
            {
                self.post_status(&around.kube, boot_id, &in_use).await;
            }
            for pod in &pods {
                sync_pod(&around.kube, &node, pod).await;
            }
        }
    }

    async fn post_status(&self, kube: &Kube, boot_id: &str, in_use: &[String]) {
        let (room, now) =
            (json!({"cpu": "64", "memory": "256Gi", "pods": "500"}), Time(Timestamp::now()));
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now});
        let status = json!({"status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [ready],
            "nodeInfo": {"bootID": boot_id},
            "volumesInUse": in_use,
        }});
        _ = kube.call("STRATEGIC", &format!("{NODES}/{}/status", self.name), &status).await;
    }
}

/// Each volume has the name of its claim.
fn volumes(pod: &Value) -> Vec<String> {
    let claims = items(&pod["spec"]["volumes"]).iter();
    let claims = claims.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
    claims.map(|claim| format!("kubernetes.io/csi/{CSI_DRIVER}^{claim}")).collect()
}

/// Failures are tried again at the next round.
async fn sync_pod(kube: &Kube, node: &Value, pod: &Value) {
    let (path, uid) = (format!("{PODS}/{}", name(pod)), &pod["metadata"]["uid"]);
    let attached = |volume: &String| {
        items(&node["status"]["volumesAttached"]).iter().any(|it| text(&it["name"]) == volume)
    };
    if pod["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(0) {
        let stopped = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
        _ = kube.call("DELETE", &path, &stopped).await;
    } else if pod["status"]["phase"] == "Pending" && volumes(pod).iter().all(attached) {
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        let running = json!({"metadata": {"uid": uid}, "status": status});
        _ = kube.call("STRATEGIC", &format!("{path}/status"), &running).await;
    }
}

/// Attaches every volume at once. Without a finalizer, detaching takes no time either.
pub async fn attach_volumes(kube: Kube, attachments: Mirror) {
    loop {
        for attachment in attachments.filter(|it| it["status"]["attached"] != true) {
            let path = format!("{ATTACHMENTS}/{}/status", name(&attachment));
            _ = kube.call("MERGE", &path, &json!({"status": {"attached": true}})).await;
        }
        sleep(SYNC_INTERVAL).await;
    }
}
