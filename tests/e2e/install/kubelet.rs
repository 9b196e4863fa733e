//! Runs the chart's pods under Podman, from what the API server holds.
//!
//! A pod's network is an address on loopback, which takes the place of 0.0.0.0.

use std::fs;
use std::net::Ipv4Addr;
use std::os::unix::fs::chown;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio::net::TcpStream;

use super::podman::{Podman, own_address};
use super::write;
use crate::kubernetes::lab::Lab;
use crate::kubernetes::lab::api::{items, name, text};
use crate::support::{eventually, eventually_some, http_get};

const NAMESPACE: &str = "/api/v1/namespaces/fencegate";

pub struct Kubelet<'a> {
    pub lab: &'a Lab,
    pub podman: &'a Podman,
}

/// A pod whose container runs.
pub struct Running {
    pod: Value,
    folder: PathBuf,
    pub address: Ipv4Addr,
}

impl Running {
    pub fn volume(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }
}

impl Kubelet<'_> {
    /// Waits for `count` scheduled pods of the component that are all as `wanted`. Meanwhile
    /// it lets the others go, as a kubelet does once it has stopped them.
    pub async fn pods(
        &self,
        component: &str,
        count: usize,
        wanted: impl Fn(&Value) -> bool,
    ) -> Vec<Value> {
        let path =
            format!("{NAMESPACE}/pods?labelSelector=app.kubernetes.io/component={component}");
        eventually_some(&format!("{count} pods of the {component}"), async || {
            let pods = items(&self.lab.kube.get(&path).await.unwrap()["items"]).to_vec();
            let is_ending = |pod: &Value| !pod["metadata"]["deletionTimestamp"].is_null();
            let is_placed = |pod: &Value| !pod["spec"]["nodeName"].is_null();
            for pod in pods.iter().filter(|pod| is_placed(pod)) {
                self.settle(pod, is_ending(pod)).await;
            }
            let is_done = |pod| is_placed(pod) && !is_ending(pod) && wanted(pod);
            (pods.len() == count && pods.iter().all(is_done)).then(|| pods.clone())
        })
        .await
    }

    async fn settle(&self, pod: &Value, is_ending: bool) {
        let (kube, uid) = (&self.lab.kube, &pod["metadata"]["uid"]);
        let path = format!("{NAMESPACE}/pods/{}", name(pod));
        if is_ending {
            self.stop(pod).await;
            let gone = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}});
            _ = kube.call("DELETE", &path, &gone).await;
        } else if pod["status"]["phase"] == "Pending" {
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"status": {"phase": "Running", "conditions": ready}});
            _ = kube.call("STRATEGIC", &format!("{path}/status"), &status).await;
        }
    }

    async fn stop(&self, pod: &Value) {
        let uid = text(&pod["metadata"]["uid"]);
        if self.podman.path(uid).exists() {
            self.podman.run(&["rm", "--force", "--ignore", "--time=30", uid]).await.exits(0);
        }
    }

    /// Starts the pod's container, and waits until its probes pass.
    pub async fn start(&self, pod: &Value) -> Running {
        let (spec, uid, address) = (&pod["spec"], text(&pod["metadata"]["uid"]), own_address());
        let (container, folder) = (&spec["containers"][0], self.podman.path(uid));
        let (user, confinement) = (&spec["securityContext"], &container["securityContext"]);
        let api_server = self.lab.plane.url();
        let mut flags = vec![
            format!("--name={uid}"),
            format!("--user={}:{}", user["runAsUser"], user["runAsGroup"]),
            format!("--read-only={}", confinement["readOnlyRootFilesystem"]),
            format!("--cap-drop={}", text(&confinement["capabilities"]["drop"][0])),
            "--env=KUBERNETES_SERVICE_HOST=127.0.0.1".into(),
            format!("--env=KUBERNETES_SERVICE_PORT={}", api_server.rsplit(':').next().unwrap()),
        ];
        for variable in items(&container["env"]) {
            let value = match variable["valueFrom"]["fieldRef"]["fieldPath"].as_str() {
                Some(path) => path.split('.').fold(pod, |value, key| &value[key]),
                None => &variable["value"],
            };
            flags.push(format!("--env={}={}", text(&variable["name"]), text(value)));
        }
        let mut mount = |from: &Path, to: &str, is_read_only: bool| {
            let mode = if is_read_only { "ro" } else { "rw" };
            flags.push(format!("--volume={}:{to}:{mode}", from.display()));
        };
        for wanted in items(&container["volumeMounts"]) {
            let volume = items(&spec["volumes"]).iter().find(|it| it["name"] == wanted["name"]);
            let filled = self.fill(volume.unwrap(), &folder, pod, address).await;
            mount(&filled, text(&wanted["mountPath"]), wanted["readOnly"] == true);
        }
        self.publish(pod, address);
        mount(&self.podman.path("hosts"), "/etc/hosts", true);
        write(folder.join("resolv.conf"), format!("nameserver {address}\n"));
        mount(&folder.join("resolv.conf"), "/etc/resolv.conf", true);

        let image = text(&container["image"]);
        self.podman.run(&["tag", "fencegate", image]).await.exits(0);
        flags.push(image.into());
        flags.extend(items(&container["args"]).iter().map(|arg| bind(text(arg), address)));
        let mut args = vec!["run", "--detach", "--pull=never", "--network=host"];
        args.push("--read-only-tmpfs=false");
        args.extend(flags.iter().map(String::as_str));
        self.podman.run(&args).await.exits(0);

        // Only the status page may lack a probe: it has nothing to load before it serves.
        let is_page = pod["metadata"]["labels"]["app.kubernetes.io/component"] == "ui";
        let startup = (!is_page).then_some("startupProbe");
        for probe in startup.into_iter().chain(["livenessProbe", "readinessProbe"]) {
            let request = &container[probe]["httpGet"];
            let port = items(&container["ports"]).iter().find(|it| it["name"] == request["port"]);
            let at = format!("{address}:{}", port.unwrap()["containerPort"]);
            eventually(&format!("the {probe} of {}", name(pod)), async || {
                TcpStream::connect(&at).await.is_ok()
                    && http_get(&at, text(&request["path"])).await.starts_with("HTTP/1.1 200")
            })
            .await;
        }
        Running { pod: pod.clone(), folder, address }
    }

    pub async fn exec(&self, running: &Running, command: &[&str]) -> crate::support::Output {
        let uid = text(&running.pod["metadata"]["uid"]);
        self.podman.run(&[&["exec", uid], command].concat()).await
    }

    /// Makes the folder that stands for a volume.
    async fn fill(&self, volume: &Value, home: &Path, pod: &Value, address: Ipv4Addr) -> PathBuf {
        let folder = match volume["persistentVolumeClaim"]["claimName"].as_str() {
            Some(claim) => self.podman.path(&format!("claim-{claim}")),
            None => home.join(text(&volume["name"])),
        };
        fs::create_dir_all(&folder).unwrap();
        let group = pod["spec"]["securityContext"]["fsGroup"].as_u64().unwrap();
        chown(&folder, None, Some(group.try_into().unwrap())).unwrap();
        fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o2775)).unwrap();
        if let Some(secret) = volume["secret"]["secretName"].as_str() {
            let secret = self.lab.kube.get(&format!("{NAMESPACE}/secrets/{secret}")).await.unwrap();
            for (key, value) in secret["data"].as_object().unwrap() {
                let content = String::from_utf8(BASE64_STANDARD.decode(text(value)).unwrap());
                write(folder.join(key), bind(&content.unwrap(), address));
            }
        } else if !volume["projected"].is_null() {
            let (plane, account) = (&self.lab.plane, text(&pod["spec"]["serviceAccountName"]));
            let token = plane.kubectl(&["-n", "fencegate", "create", "token", account]).await;
            write(folder.join("token"), token.exits(0).stdout.trim());
            write(folder.join("namespace"), "fencegate");
            write(folder.join("ca.crt"), fs::read(plane.path("certs/apiserver.crt")).unwrap());
        }
        folder
    }

    /// Gives a pod of a headless Service its name, in the hosts file that all pods share.
    fn publish(&self, pod: &Value, address: Ipv4Addr) {
        let path = self.podman.path("hosts");
        let mut hosts = fs::read_to_string(&path).unwrap_or_default();
        if let Some(service) = pod["spec"]["subdomain"].as_str() {
            let host = format!("{}.{service}.fencegate.svc", text(&pod["spec"]["hostname"]));
            let others = hosts.split_inclusive('\n').filter(|line| !line.contains(&host));
            hosts = format!("{address} {host}\n{}", String::from_iter(others));
        }
        write(path, hosts);
    }
}

fn bind(text: &str, address: Ipv4Addr) -> String {
    text.replace("0.0.0.0:", &format!("{address}:"))
}
