//! Real kubelets, with containerd and runc. Each is in namespaces that live while its
//! simulated machine is on.

pub mod records;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use super::host::{CSI_DRIVER, Host};
use crate::support::{Process, free_port, lab, run, sandbox};

const PROGRAMS: [&str; 6] =
    ["kubelet", "containerd", "containerd-shim-runc-v2", "ctr", "runc", "busybox-static"];
const SCRIPTS: [(&str, &str); 2] =
    [("boot", include_str!("boot")), ("csi.py", include_str!("csi.py"))];
const POLL: Duration = Duration::from_millis(25);

#[derive(Clone)]
pub struct Kubelets {
    programs: [PathBuf; 6],
    ip: PathBuf,
    /// It goes with the sandbox.
    folder: PathBuf,
}

impl Kubelets {
    /// Runs the calling test again in a sandbox, and is `Some` only there.
    pub async fn in_sandbox() -> Option<Self> {
        let (programs, [ip]) = (lab::tools_for_root(PROGRAMS)?, lab::tools(["ip"])?);
        if !sandbox::is_inside() {
            sandbox::rerun().await;
            return None;
        }
        let folder = std::env::temp_dir();
        for (name, script) in SCRIPTS {
            fs::write(folder.join(name), script).unwrap();
            fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        }
        let kubelets = Self { programs, ip, folder };
        // A kubelet takes no address from 127.0.0.0/8.
        kubelets.ip("address add 192.0.2.1/32 dev lo").await;
        // Other rules can then go before the one for local addresses.
        kubelets.ip("rule add pref 100 lookup local").await;
        kubelets.ip("rule del pref 0").await;
        Some(kubelets)
    }

    async fn ip(&self, arguments: &str) {
        let mut command = Command::new(&self.ip);
        command.args(arguments.split(' '));
        run(command).await.exits(0);
    }

    /// What the node has printed since it last booted.
    pub fn console(&self, node: &str) -> String {
        fs::read_to_string(self.folder.join(node).join("console.log")).unwrap()
    }

    /// The folder that holds a folder for each volume.
    pub fn volumes(&self) -> PathBuf {
        self.folder.join("volumes")
    }

    /// Boots the node whenever its machine comes on, and kills all on it when it goes off.
    pub async fn run(self, host: Arc<Host>, kubeconfig: PathBuf, renew_interval: Duration) {
        let port = free_port();
        // The shared kernel would go on answering for a node that is dead.
        let silence = format!("pref 1 ipproto tcp sport {port} blackhole");
        let folder = self.folder.join(&host.name);
        fs::create_dir(&folder).unwrap();
        let mut power = host.machine.watch();
        loop {
            _ = power.wait_for(|on| *on).await;
            host.thaw();
            _ = fs::remove_file(folder.join("pid"));
            let mut command = Command::new("unshare");
            command.args(["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child"]);
            command.arg(self.folder.join("boot")).args([&host.name, &host.machine.uuid()]);
            command.arg(&kubeconfig).arg(CSI_DRIVER).arg(self.volumes()).arg(port.to_string());
            command.arg(renew_interval.as_secs().to_string()).args(&self.programs);
            command.env_clear().env("PATH", "/usr/bin:/bin").current_dir(&folder);
            let mut node = Process::spawn(&mut command, &folder.join("console.log"));
            let init = loop {
                assert_eq!(node.exit_status(), None, "{} cannot boot", host.name);
                match read_pid(&folder.join("pid")) {
                    Some(pid) => break pid,
                    None => sleep(POLL).await,
                }
            };

            let mut is_hung = false;
            loop {
                tokio::select! {
                    biased;
                    _ = power.changed() => break,
                    () = sleep(POLL) => {}
                }
                assert_eq!(node.exit_status(), None, "{} has crashed", host.name);
                if host.has_panicked() {
                    break;
                }
                if host.is_frozen() && !std::mem::replace(&mut is_hung, true) {
                    kill_process(init, Signal::USR1).unwrap();
                }
            }
            self.ip(&format!("rule add {silence}")).await;
            kill_process(init, Signal::KILL).unwrap();
            // PID 1 is the last of its namespace to be reaped.
            while node.exit_status().is_none() {
                sleep(POLL).await;
            }
            if host.has_panicked() {
                _ = power.changed().await;
            }
            _ = power.wait_for(|on| *on).await;
            self.ip(&format!("rule del {silence}")).await;
        }
    }
}

fn read_pid(file: &Path) -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(file).ok()?.trim().parse().ok()?)
}
