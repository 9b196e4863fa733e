//! A cluster, its machines and their gateway, for one test.

pub mod api;
mod host;
mod plane;
pub mod port;
pub mod real;
mod relay;
pub mod workloads;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use fencegate_sim::{Command, Machine};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::timeout;

use api::{Kube, Mirror, condition, is_out_of_service, is_true, items, name, text};
pub use host::{CSI_DRIVER, Host, LEASES};
pub use plane::{CHART, ControlPlane};
use port::KubeletPort;
use relay::Audit;
pub use relay::{Call, Fate, Relay};
use workloads::{SPARE, object, template, volume, workload};

use crate::support::snmpd::{self, Snmpd};
use crate::support::{Gateway, Process, Rack, Secured, eventually, eventually_some, fencegate};
use crate::support::{free_port, http_get};

pub const POLICIES: &str = "/apis/fencegate.io/v1alpha1/fencingpolicies";
pub const LEADER: &str =
    "/apis/coordination.k8s.io/v1/namespaces/fencegate/leases/fencegate-controller";

/// Each control plane takes 450 MiB, and a core while it starts.
pub static ROOM: Semaphore = Semaphore::const_new(2);

pub struct Setup<'a> {
    /// Besides the spare.
    pub nodes: &'a [&'a str],
    /// Nodes that run on another machine than their BMC's. With `true`, the BMC
    /// reports the node's UUID all the same.
    pub miswired: &'a [(&'a str, bool)],
    pub renew_interval: Duration,
    /// The simulated kubelets have a port to probe, by turns on IPv4 and on IPv6.
    pub is_probed: bool,
    /// In place of the simulated kubelets.
    pub real: Option<real::Kubelets>,
    /// Leaves it to the test to install the chart.
    pub bare: bool,
    /// Adjusts the gateway's configuration.
    pub configure: fn(&mut Value),
    /// Replaces top-level keys of it.
    pub overrides: Value,
}

impl Default for Setup<'_> {
    fn default() -> Self {
        Self {
            nodes: &[],
            miswired: &[],
            renew_interval: Duration::from_secs(1),
            is_probed: false,
            real: None,
            bare: false,
            configure: |_| {},
            overrides: json!({}),
        }
    }
}

pub struct Lab {
    pub kube: Kube,
    pub nodes: Mirror,
    pub pods: Mirror,
    pub attachments: Mirror,
    pub fences: Mirror,
    pub rack: Rack,
    pub gateway: Gateway,
    /// The environment of later controllers.
    pub variables: Vec<(&'static str, String)>,
    gateway_address: String,
    audit: Arc<Audit>,
    token: String,
    _simulations: JoinSet<()>,
    pub plane: ControlPlane,
    _room: SemaphorePermit<'static>,
}

/// A running `fencegate controller`.
pub struct Controller {
    pub process: Process,
    pub relay: Relay,
    pub metrics: String,
}

impl Controller {
    pub async fn metrics(&self) -> String {
        http_get(&self.metrics, "/metrics").await
    }

    pub async fn shows(&self, line: &str) {
        let line = format!("\nfencegate_controller_{line}\n");
        eventually(&line, async || self.metrics().await.contains(&line)).await;
    }

    pub async fn has_probes(&self, state: &str, count: usize) {
        self.shows(&format!("kubelet_probes{{state=\"{state}\"}} {count}")).await;
    }
}

impl Lab {
    pub async fn with(nodes: &[&str]) -> Option<Self> {
        Self::start(Setup { nodes, ..Setup::default() }).await
    }

    /// `None` if Kubernetes is not installed.
    pub async fn start(setup: Setup<'_>) -> Option<Self> {
        let room = ROOM.acquire().await.unwrap();
        let plane = ControlPlane::start().await?;
        let token = if setup.bare { String::new() } else { plane.install().await };
        let kube = plane.admin().await;
        let [nodes, pods, attachments, fences] =
            [api::NODES, api::PODS, api::ATTACHMENTS, api::FENCES]
                .map(|path| Mirror::new(&kube, path));

        let names = [setup.nodes, &[SPARE]].concat();
        let rack = Rack::new(names.len()).await;
        let mut config = rack.config();
        config["clients"] = json!([{"name": "controller", "role": "fencer"}]);
        let around = host::Surroundings {
            kube: kube.clone(),
            nodes: nodes.clone(),
            pods: pods.clone(),
            renew_interval: setup.renew_interval,
        };
        let (mut hosts, mut simulations) = (Vec::new(), JoinSet::new());
        for (index, (name, wired)) in names.iter().zip(&rack.machines).enumerate() {
            // Only the Node says which machine is expected.
            config["targets"][index] =
                json!({"name": name, "devices": config["targets"][index]["devices"]});
            let machine =
                setup.miswired.iter().find(|(node, _)| node == name).map(|(_, disguised)| {
                    let machine = Machine::new();
                    if *disguised {
                        machine.set_identity(&wired.uuid(), "");
                    }
                    machine
                });
            let mut host = Host::new(name, machine.unwrap_or_else(|| wired.clone()));
            if setup.is_probed {
                let loopbacks: [IpAddr; 2] =
                    [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
                host.port = Some(KubeletPort::open(loopbacks[index % 2]).await);
            }
            let host = Arc::new(host);
            if let Some(kubelets) = setup.real.clone() {
                let kubeconfig = plane.path("admin.kubeconfig");
                simulations.spawn(kubelets.run(
                    Arc::clone(&host),
                    kubeconfig,
                    setup.renew_interval,
                ));
            } else {
                host.register(&kube).await;
                simulations.spawn(Arc::clone(&host).run(around.clone()));
            }
            hosts.push(host);
        }
        simulations.spawn(host::attach_volumes(kube.clone(), attachments.clone()));
        (setup.configure)(&mut config);
        config.as_object_mut().unwrap().extend(setup.overrides.as_object().unwrap().clone());
        let Secured { gateway, address } = Secured::start(config, &["controller"]).await;
        let is_ready =
            |node: &Value| is_true(node, "Ready") && items(&node["spec"]["taints"]).is_empty();
        eventually("all nodes to be ready", async || nodes.filter(is_ready).len() == names.len())
            .await;
        plane.silence();

        let (offences, evictions) = Default::default();
        Some(Self {
            audit: Arc::new(Audit { hosts, pods: pods.clone(), offences, evictions }),
            kube,
            nodes,
            pods,
            attachments,
            fences,
            rack,
            gateway,
            variables: Vec::new(),
            gateway_address: format!("https://{address}"),
            token,
            _simulations: simulations,
            plane,
            _room: room,
        })
    }

    /// A second gateway on the same state, which later controllers are told of.
    pub async fn standby(&mut self) -> Gateway {
        let (mut standby, mut config) = (Gateway::stopped(), self.gateway.config());
        let address = format!("127.0.0.1:{}", free_port());
        std::os::unix::fs::symlink(self.gateway.path("certs"), standby.path("certs")).unwrap();
        config["listen"] = json!([standby.address(), address]);
        standby.configure(config);
        standby.variables = self.gateway.variables.clone();
        standby.join().await;
        self.gateway_address = format!("https://{address},{}", self.gateway_address);
        standby
    }

    /// Gives each of these nodes a port of its name on a new switch. No traffic goes through it.
    pub async fn switch(&mut self, nodes: &[&str]) -> Option<Arc<Snmpd>> {
        let (switch, mut config) = (Arc::new(Snmpd::switch(nodes).await?), self.gateway.config());
        config["credentials"]["snmp"] = snmpd::credentials();
        for node in nodes {
            config["targets"][self.index(node)]["ports"] = json!([switch.port(node)]);
            let (switch, port) = (Arc::clone(&switch), node.to_string());
            *self.host(node).is_cut_off.lock() = Box::new(move || !switch.is_up(&port));
        }
        self.gateway.configure(config);
        self.gateway.reload().await;
        Some(switch)
    }

    pub async fn controller(&self) -> Controller {
        self.controller_with(&[], |_| Fate::Pass).await
    }

    /// A controller whose requests are audited and shown to `hook`.
    pub async fn controller_with(
        &self,
        flags: &[&str],
        hook: impl FnMut(&Call) -> Fate + Send + 'static,
    ) -> Controller {
        let relay =
            Relay::start(self.plane.client(None).await, Some(Arc::clone(&self.audit))).await;
        relay.intercept(hook);
        let metrics = format!("127.0.0.1:{}", free_port());
        let mut process =
            self.spawn_controller(&relay.url, &[flags, &["--metrics", &metrics]].concat());
        process.ready(async || tokio::net::TcpStream::connect(&metrics).await.is_ok()).await;
        Controller { process, relay, metrics }
    }

    /// A controller that talks to `server` with the rights that the chart gives it.
    pub fn spawn_controller(&self, server: &str, flags: &[&str]) -> Process {
        let name = format!("controller-{}", uuid::Uuid::new_v4());
        let mut command = fencegate();
        command.env("KUBECONFIG", self.plane.write_kubeconfig(&name, server, &self.token));
        command.current_dir(self.gateway.path("certs")).envs(self.variables.clone());
        command.args(["controller", "--gateway", &self.gateway_address, "--ca", "ca.crt"]);
        command.args(["--cert", "controller.crt", "--key", "controller.key"]).args(flags);
        Process::spawn(&mut command, &self.plane.path(&format!("{name}.log")))
    }

    /// The binary as an admin of the cluster and of the gateway runs it.
    pub fn command(&self, line: &str) -> std::process::Command {
        let mut command = self.gateway.command(&Vec::from_iter(line.split(' ')));
        command.env("KUBECONFIG", self.plane.path("admin.kubeconfig"));
        command
    }

    /// Makes or changes the policy `name`. Its timings are short unless `spec` has others.
    pub async fn policy(&self, name: &str, spec: Value) {
        let path = format!("{POLICIES}/{name}");
        if self.kube.get(&path).await.is_ok() {
            return self.kube.merge(&path, json!({"spec": spec})).await;
        }
        let mut whole = json!({"suspectAfter": "3s", "fenceAfter": "8s"});
        whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let policy = object("FencingPolicy", json!({"name": name}), whole);
        self.kube.call("POST", POLICIES, &policy).await.unwrap();
    }

    fn index(&self, node: &str) -> usize {
        self.audit.hosts.iter().position(|host| host.name == node).unwrap()
    }

    pub fn host(&self, node: &str) -> &Host {
        &self.audit.hosts[self.index(node)]
    }

    /// The machine that the node's BMC switches, and that BMC's faults.
    pub fn bmc(&self, node: &str) -> &Machine {
        &self.rack.machines[self.index(node)]
    }

    /// Makes it take this long over each request, and serve one at a time.
    pub fn slow_down_bmc(&self, node: &str, time: Duration) {
        let bmc = &self.rack.bmcs[self.index(node)];
        bmc.delay_replies(move |_| time);
        bmc.serve_one_at_a_time();
    }

    pub async fn create(&self, manifests: &[Value]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": manifests});
        self.plane.create(&list, &[]).await.exits(0);
    }

    /// Runs on each node a Deployment of the node's name, with a volume.
    pub async fn deploy(&self, nodes: &[&str]) {
        let volumes: Vec<Value> = nodes.iter().flat_map(|node| volume(node)).collect();
        let apps = nodes.iter().map(|node| workload("Deployment", template(node, node)));
        self.create(&[volumes, apps.collect()].concat()).await;
        for node in nodes {
            self.starts_on(node, node).await;
        }
    }

    pub fn pod_on(&self, app: &str, node: &str) -> Option<Value> {
        let wanted = |pod: &Value| {
            pod["metadata"]["labels"]["app"] == app && pod["spec"]["nodeName"] == node
        };
        self.pods.filter(wanted).pop()
    }

    pub fn count_running(&self, app: &str, node: &str) -> usize {
        self.pods.count(|pod| {
            pod["spec"]["nodeName"] == node
                && pod["metadata"]["labels"]["app"] == app
                && pod["status"]["phase"] == "Running"
        })
    }

    /// Waits for a Running pod. A kubelet starts none before its volumes are attached.
    pub async fn runs_on(&self, app: &str, node: &str) -> Value {
        let running =
            async || self.pod_on(app, node).filter(|pod| pod["status"]["phase"] == "Running");
        eventually_some(&format!("{app} to run on {node}"), running).await
    }

    /// As `runs_on`, for a new app. Just after its start, a control plane's caches lag: the
    /// scheduler may pick the spare, and a missed attachment waits minutes for the next sweep.
    pub async fn starts_on(&self, app: &str, home: &str) {
        for round in 0..5 {
            if timeout(Duration::from_secs(20), self.runs_on(app, home)).await.is_ok() {
                return;
            }
            for pod in self.pods.filter(|pod| pod["metadata"]["labels"]["app"] == app) {
                let (path, node) =
                    (format!("{}/{}", api::PODS, name(&pod)), &pod["spec"]["nodeName"]);
                eprintln!("{app} has not started on {home}: {node}, {}", pod["status"]);
                let nudge = json!({"metadata": {"annotations": {"round": round.to_string()}}});
                _ = match *node == SPARE {
                    true => {
                        self.kube.call("DELETE", &path, &json!({"gracePeriodSeconds": 0})).await
                    }
                    false => self.kube.call("MERGE", &path, &nudge).await,
                };
            }
        }
        self.runs_on(app, home).await;
    }

    /// Waits for a NodeFence of `node` that is in this phase, or has this reason or true condition.
    pub async fn fence(&self, node: &str, state: &str) -> Value {
        eventually_some(&format!("{state} on {node}"), async || self.fence_now(node, state)).await
    }

    /// Waits until it is blocked for `reason` with `words` in its message, and gives the message.
    pub async fn blocked(&self, node: &str, reason: &str, words: &str) -> String {
        eventually_some(&format!("{node} to be blocked by {reason}: {words}"), async || {
            let fence = self.fence_now(node, reason).filter(|fence| is_true(fence, "Blocked"))?;
            Some(text(&fence["status"]["message"]).to_owned()).filter(|it| it.contains(words))
        })
        .await
    }

    pub fn fence_now(&self, node: &str, state: &str) -> Option<Value> {
        let wanted = |fence: &Value| {
            let status = &fence["status"];
            let named =
                [&status["phase"], &status["reason"], &condition(fence, "Recovered")["reason"]];
            status["node"] == node && (named.iter().any(|it| *it == state) || is_true(fence, state))
        };
        self.fences.filter(wanted).pop()
    }

    pub fn is_tainted(&self, node: &str) -> bool {
        is_out_of_service(&self.nodes.named(node))
    }

    pub async fn holds(&self) -> Vec<String> {
        let holds = self
            .gateway
            .client()
            .list_holds(fencegate_proto::v1::ListHoldsRequest::default())
            .await;
        holds.unwrap().into_inner().holds.into_iter().map(|hold| hold.target).collect()
    }

    /// Waits until the incident has ended with the node back, and nothing of it is left.
    pub async fn returns(&self, node: &str) -> Value {
        let fence = self.fence(node, "Returned").await;
        let is_held =
            |it: &Value| name(it) == name(&fence) && !it["metadata"]["finalizers"].is_null();
        eventually("the finalizer to go", async || self.fences.filter(is_held).is_empty()).await;
        let is_barred = || self.nodes.named(node)["spec"]["taints"].to_string().contains("fenced");
        eventually("the taints to go", async || !self.is_tainted(node) && !is_barred()).await;
        assert!(self.host(node).machine.is_on() && !self.holds().await.contains(&node.into()));
        fence
    }

    /// Asserts that the app of the node's name is where it was.
    #[track_caller]
    pub fn assert_not_evicted(&self, node: &str) {
        assert!(!self.audit.evictions.lock().contains(&node.into()) && !self.is_tainted(node));
        let pod = self.pod_on(node, node).unwrap();
        assert_eq!(text(&pod["metadata"]["deletionTimestamp"]), "");
    }

    #[track_caller]
    pub fn assert_untouched(&self, node: &str) {
        assert_eq!(self.bmc(node).commands(), [], "power commands reached {node}");
        self.assert_not_evicted(node);
    }

    pub fn was_sent_off(&self, node: &str) -> bool {
        self.bmc(node).commands().contains(&Command::Off)
    }
}

/// Every test ends with the audit.
impl Drop for Lab {
    fn drop(&mut self) {
        let offences = self.audit.offences.lock();
        if std::thread::panicking() {
            let statuses: Vec<Value> =
                self.fences.all().iter().map(|it| it["status"].clone()).collect();
            return eprintln!("---- NodeFences ----\n{:#}\n{offences:#?}", json!(statuses));
        }
        assert_eq!(*offences, [""; 0]);
        for host in self.audit.hosts.iter().filter(|host| !host.fair_game.load(SeqCst)) {
            assert_eq!(self.bmc(&host.name).commands(), [], "{} was healthy", host.name);
        }
    }
}
