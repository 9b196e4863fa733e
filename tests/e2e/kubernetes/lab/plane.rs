//! etcd, kube-apiserver, kube-controller-manager and kube-scheduler, on loopback.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::Kube;
use crate::support::{Output, Process, eventually, free_port, lab, run};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/chart");
const PROGRAMS: [&str; 6] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm"];
const ADMIN_TOKEN: &str = "lab-admin";

pub struct ControlPlane {
    api_server: Option<Process>,
    others: Vec<Process>,
    programs: [PathBuf; 6],
    ports: [u16; 3],
    // After the processes, which write into it until they are dropped.
    folder: TempDir,
}

impl ControlPlane {
    /// `None` if the programs are not installed.
    pub async fn start() -> Option<Self> {
        let mut plane = Self {
            api_server: None,
            others: Vec::new(),
            programs: lab::tools(PROGRAMS)?,
            ports: [free_port(), free_port(), free_port()],
            folder: TempDir::with_prefix("fencegate-kubernetes-").unwrap(),
        };
        let key = rcgen::KeyPair::generate().unwrap();
        fs::write(plane.path("accounts.key"), key.serialize_pem()).unwrap();
        fs::write(plane.path("accounts.pub"), key.public_key_pem()).unwrap();
        fs::write(plane.path("tokens.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters\n"))
            .unwrap();
        plane.write_kubeconfig("admin.kubeconfig", &plane.url(), ADMIN_TOKEN);

        let [client, peer] = [1, 2].map(|n| format!("http://127.0.0.1:{}", plane.ports[n]));
        let etcd = format!(
            "--data-dir etcd --unsafe-no-fsync --logger zap --log-level error \
             --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} \
             --initial-cluster default={peer}"
        );
        plane.others.push(plane.spawn("etcd", &etcd));
        plane.start_api_server().await;
        let common = "--kubeconfig admin.kubeconfig --secure-port 0 --leader-elect=false";
        let manager =
            format!("{common} --flex-volume-plugin-dir plugins --pvclaimbinder-sync-period 1s");
        plane.others.push(plane.spawn("kube-controller-manager", &manager));
        plane.others.push(plane.spawn("kube-scheduler", common));
        Some(plane)
    }

    pub async fn start_api_server(&mut self) {
        let flags = format!(
            "--bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {} \
             --etcd-servers http://127.0.0.1:{} --cert-dir certs --endpoint-reconciler-type none \
             --authorization-mode Node,RBAC --token-auth-file tokens.csv \
             --service-cluster-ip-range 10.96.0.0/24 --service-account-issuer https://lab.invalid \
             --service-account-key-file accounts.pub --service-account-signing-key-file accounts.key",
            self.ports[0], self.ports[1]
        );
        let mut server = self.spawn("kube-apiserver", &flags);
        // It writes its certificate and then the key.
        server.ready(async || self.path("certs/apiserver.key").exists()).await;
        let kube = self.admin().await;
        server.ready(async || kube.get("/readyz").await.is_ok()).await;
        self.api_server = Some(server);
    }

    /// Ends all but etcd and the API server.
    pub fn keep_only_the_api(&mut self) {
        self.others.truncate(1);
    }

    pub fn kill_api_server(&mut self) {
        self.api_server = None;
    }

    /// Installs the chart without pods, and gives a token of the controller's service account.
    pub async fn install(&self) -> String {
        let flags = ["--create-namespace", "--set=controller.replicas=0"];
        self.helm(&[&["install", "fencegate", CHART][..], &flags].concat()).await.exits(0);
        let kube = self.admin().await;
        for path in [
            "/apis/fencegate.io/v1alpha1/fencingpolicies",
            "/apis/fencegate.io/v1alpha1/nodefences",
            "/api/v1/namespaces/default/serviceaccounts/default",
        ] {
            eventually(path, async || kube.get(path).await.is_ok()).await;
        }
        let token = ["-n", "fencegate", "create", "token", "fencegate-controller"];
        self.kubectl(&token).await.exits(0).stdout.trim().into()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.ports[0])
    }

    pub fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[1])
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write_kubeconfig(&self, name: &str, server: &str, token: &str) -> PathBuf {
        fs::write(self.path(name), self.kubeconfig(server, Some(token)).to_string()).unwrap();
        self.path(name)
    }

    pub async fn admin(&self) -> Kube {
        Kube(self.client(Some(ADMIN_TOKEN)).await)
    }

    pub async fn client(&self, token: Option<&str>) -> kube::Client {
        let file: Kubeconfig = serde_json::from_value(self.kubeconfig(&self.url(), token)).unwrap();
        let options = KubeConfigOptions::default();
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await.unwrap();
        (config.proxy_url, config.default_retry) = (None, false);
        config.try_into().unwrap()
    }

    pub async fn kubectl(&self, args: &[&str]) -> Output {
        let mut kubectl = self.command("kubectl");
        kubectl.args(["--kubeconfig", "admin.kubeconfig"]).args(args);
        run(kubectl).await
    }

    pub async fn helm(&self, args: &[&str]) -> Output {
        let mut helm = self.command("helm");
        helm.args(["--kubeconfig", "admin.kubeconfig", "--namespace", "fencegate"]).args(args);
        run(helm).await
    }

    /// `kubectl create`, with these arguments, of a manifest.
    pub async fn create(&self, manifest: &Value, args: &[&str]) -> Output {
        let file = format!("{}.json", uuid::Uuid::new_v4());
        fs::write(self.path(&file), manifest.to_string()).unwrap();
        self.kubectl(&[&["create", "-f", &file], args].concat()).await
    }

    fn kubeconfig(&self, server: &str, token: Option<&str>) -> Value {
        let authority = self.path("certs/apiserver.crt");
        let namespace = if token == Some(ADMIN_TOKEN) { "default" } else { "fencegate" };
        let context = json!({"cluster": "lab", "user": "lab", "namespace": namespace});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": "lab", "user": {"token": token}}],
            "contexts": [{"name": "lab", "context": context}],
        })
    }

    fn command(&self, program: &str) -> Command {
        let index = PROGRAMS.iter().position(|name| *name == program).unwrap();
        let mut command = Command::new(&self.programs[index]);
        command.env_clear().env("HOME", self.folder.path()).current_dir(&self.folder);
        command
    }

    fn spawn(&self, program: &str, flags: &str) -> Process {
        let log = self.path(&format!("{program}.log"));
        Process::spawn(self.command(program).args(flags.split_whitespace()), &log)
    }

    /// Keeps a failing test from printing these logs, which would bury the controller's.
    pub fn silence(&self) {
        for program in PROGRAMS {
            _ = fs::remove_file(self.path(&format!("{program}.log")));
        }
    }
}
