//! One real API server for many cases. Each has a namespace, under the Role of the chart.

use std::fs;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};

use super::Store;
use super::cable::Cable;
use crate::kubernetes::lab::api::Kube;
use crate::kubernetes::lab::{CHART, ControlPlane, Relay};
use crate::support::{Gateway, eventually};

/// The release's own namespace.
pub const HOME: &str = "fencegate";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces";

pub type Case<'a> = LocalBoxFuture<'a, ()>;

pub struct Cluster {
    pub plane: ControlPlane,
    /// Of the gateways' service account.
    pub token: String,
}

pub struct Namespace {
    pub name: String,
    pub admin: Kube,
    /// With the gateways' own rights.
    pub as_gateway: Kube,
    /// Between all of its gateways and the API server.
    pub relay: Relay,
    /// It leads to the relay.
    kubeconfig: String,
}

pub fn state_in(namespace: &str) -> Value {
    json!({"kubernetes": {"namespace": namespace}})
}

/// Installs or upgrades the chart with its state in Kubernetes, and pods that fit no node.
/// Returns a token of the gateways' service account.
pub async fn install_gateways(plane: &ControlPlane) -> String {
    let config = format!("state: {}\ntargets: []\n", state_in(HOME));
    let gateway = json!({"enabled": true, "config": config, "nodeSelector": {"fits": "none"}});
    let values = json!({"controller": {"replicas": 0}, "gateway": gateway});
    fs::write(plane.path("gateways.json"), values.to_string()).unwrap();
    let flags = ["--install", "--create-namespace", "--values=gateways.json"];
    plane.helm(&[&["upgrade", "fencegate", CHART][..], &flags].concat()).await.exits(0);
    let token = ["-n", HOME, "create", "token", "fencegate-gateway"];
    plane.kubectl(&token).await.exits(0).stdout.trim().into()
}

impl Cluster {
    /// `None` if Kubernetes is not installed.
    pub async fn start() -> Option<Self> {
        let mut plane = ControlPlane::start().await?;
        plane.keep_only_the_api();
        let token = install_gateways(&plane).await;
        plane.silence();
        Some(Self { plane, token })
    }

    pub fn case<'a>(&'a self, name: &'a str, run: impl AsyncFnOnce(Namespace) + 'a) -> Case<'a> {
        let case = async move {
            let namespace = self.new_namespace().await;
            println!("begins in {}: {name}", namespace.name);
            run(namespace).await;
            println!("passed: {name}");
        };
        case.boxed_local()
    }

    /// It gets a copy of the release's Role and RoleBinding.
    pub async fn new_namespace(&self) -> Namespace {
        let (admin, name) = (self.plane.admin().await, uuid::Uuid::new_v4().to_string());
        let namespace = json!({"metadata": {"name": name}});
        admin.call("POST", "/api/v1/namespaces", &namespace).await.unwrap();
        for kind in ["roles", "rolebindings"] {
            let mut copy =
                admin.get(&format!("{RBAC}/{HOME}/{kind}/fencegate-gateway")).await.unwrap();
            copy["metadata"] = json!({"name": "fencegate-gateway"});
            admin.call("POST", &format!("{RBAC}/{name}/{kind}"), &copy).await.unwrap();
        }
        self.namespace(&name).await
    }

    pub async fn namespace(&self, name: &str) -> Namespace {
        let relay = Relay::start(self.plane.client(None).await, None).await;
        let file = self.plane.write_kubeconfig(&format!("{name}.json"), &relay.url, &self.token);
        let namespace = Namespace {
            name: name.into(),
            admin: self.plane.admin().await,
            as_gateway: Kube(self.plane.client(Some(&self.token)).await),
            kubeconfig: fs::read_to_string(file).unwrap(),
            relay,
        };
        let is_allowed = async || {
            let found = namespace.as_gateway.get(&namespace.state()).await;
            found.err().is_none_or(|error| error.contains("NotFound"))
        };
        eventually("the role to take effect", is_allowed).await;
        namespace
    }
}

impl Namespace {
    /// The ConfigMap's path.
    pub fn state(&self) -> String {
        format!("/api/v1/namespaces/{}/configmaps/fencegate-state", self.name)
    }

    pub fn lease(&self) -> String {
        format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/fencegate-gateway", self.name)
    }

    pub fn role(&self) -> String {
        format!("{RBAC}/{}/roles/fencegate-gateway", self.name)
    }
}

impl Store for Namespace {
    async fn connect(&self, gateway: &mut Gateway) -> (Cable, Value) {
        let port = self.relay.url.rsplit(':').next().unwrap().parse().unwrap();
        let cable = Cable::to(&[port]).await;
        gateway.write("kubeconfig", self.kubeconfig.replace(&self.relay.url, &cable.urls[0]));
        gateway.variables = vec![("KUBECONFIG", gateway.path("kubeconfig").display().to_string())];
        (cable, state_in(&self.name))
    }
}
