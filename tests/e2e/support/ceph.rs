//! A real Ceph cluster with cephx, whose OSDs keep their data in memory. It runs in a
//! [sandbox](super::sandbox).
//!
//! ```ignore
//! let Some(ceph) = Ceph::in_sandbox(Layout::default()).await else { return };
//! ceph.configure(&mut config, CSI_DRIVER); // and give the targets `addresses`
//! ```

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use super::{Output, Process, eventually, lab, run, sandbox};

/// Those that the manual gives.
const FENCE_CAPS: [&str; 2] =
    ["allow r, allow command \"osd blocklist\"", "allow r pool=fencegate-none"];
const PROGRAMS: [&str; 5] = ["ceph", "ceph-mon", "ceph-osd", "monmaptool", "ip"];
const FIRST_PORT: u16 = 3300;

#[derive(Clone, Copy)]
pub struct Layout {
    /// Of all its servers. It is added to the sandbox's loopback interface.
    pub address: IpAddr,
    pub monitors: u16,
    pub osds: usize,
}

impl Default for Layout {
    fn default() -> Self {
        Self { address: [192, 0, 2, 1].into(), monitors: 1, osds: 1 }
    }
}

/// It has the pool `rbd`, and the accounts `client.admin` and `client.fence`.
pub struct Ceph {
    pub monitors: Vec<Process>,
    pub osds: Vec<Process>,
    pub fsid: Uuid,
    pub address: IpAddr,
    programs: [PathBuf; 5],
    // After the processes, which write into it until they are dropped.
    folder: TempDir,
}

impl Ceph {
    /// Outside a sandbox, it runs the calling test in one and gives `None`.
    pub async fn in_sandbox(layout: Layout) -> Option<Self> {
        let programs = lab::tools_for_root(PROGRAMS)?;
        if !sandbox::is_inside() {
            sandbox::rerun().await;
            return None;
        }
        let mut ceph = Self {
            monitors: Vec::new(),
            osds: Vec::new(),
            fsid: Uuid::new_v4(),
            address: layout.address,
            programs,
            folder: TempDir::with_prefix("ceph-").unwrap(),
        };
        ceph.ip(&format!("address replace {} dev lo", layout.address)).await;
        ceph.write_files(layout);
        ceph.start_monitors(layout.monitors).await;
        for id in 0..layout.osds {
            ceph.start_osd(id).await;
        }
        ceph.run("osd pool create rbd 8").await;
        ceph.add_account("client.fence", FENCE_CAPS).await;
        eventually("the OSDs", async || ceph.json("osd stat").await["num_up_osds"] == layout.osds)
            .await;
        Some(ceph)
    }

    fn write_files(&self, layout: Layout) {
        let server = fs::canonicalize(self.program("ceph-osd")).unwrap();
        let libraries =
            server.with_file_name(format!("../lib/{}-linux-gnu", std::env::consts::ARCH));
        let hosts =
            Vec::from_iter((0..layout.monitors).map(|n| format!("[v2:{}]", self.monitor(n))));
        let config = format!(
            include_str!("ceph.conf"),
            folder = self.folder.path().display(),
            libraries = libraries.display(),
            fsid = self.fsid,
            hosts = hosts.join(","),
            public = SocketAddr::new(self.address, 0),
            is_v4 = self.address.is_ipv4(),
            is_v6 = self.address.is_ipv6(),
        );
        fs::write(self.path("ceph.conf"), config).unwrap();
        let entity = |name: &str| {
            format!(
                "[{name}]\nkey = {}\ncaps mon = \"allow *\"\ncaps osd = \"allow *\"\n",
                new_key()
            )
        };
        let osds = (0..layout.osds).map(|id| entity(&format!("osd.{id}")));
        let keyring =
            String::from_iter(["mon.", "client.admin"].map(entity).into_iter().chain(osds));
        fs::write(self.path("keyring"), keyring).unwrap();
    }

    async fn start_monitors(&mut self, count: u16) {
        let members = (0..count).map(|n| format!(" --addv m{n} [v2:{}]", self.monitor(n)));
        let arguments =
            format!("monmap --create --fsid {}{}", self.fsid, String::from_iter(members));
        run(self.command("monmaptool", &arguments)).await.exits(0);
        for n in 0..count {
            run(self.command("ceph-mon", &format!("-i m{n} --mkfs --monmap monmap")))
                .await
                .exits(0);
            let arguments = format!("-i m{n} -f --public-addrv [v2:{}]", self.monitor(n));
            let log = self.path(&format!("mon.m{n}.log"));
            self.monitors.push(Process::spawn(&mut self.command("ceph-mon", &arguments), &log));
        }
    }

    async fn start_osd(&mut self, id: usize) {
        let uuid = Uuid::new_v4();
        self.run(&format!("osd create {uuid} {id}")).await;
        fs::create_dir(self.path(&format!("osd.{id}"))).unwrap();
        let osd = |rest: &str| self.command("ceph-osd", &format!("-i {id} --no-mon-config {rest}"));
        run(osd(&format!("--mkfs --osd-uuid {uuid}"))).await.exits(0);
        let process = Process::spawn(&mut osd("-f"), &self.path(&format!("osd.{id}.log")));
        self.osds.push(process);
    }

    /// With these `mon` and `osd` caps. Its keyring is the file of its name.
    pub async fn add_account(&self, name: &str, [mon, osd]: [&str; 2]) {
        let mut command = self.command("ceph", &format!("auth get-or-create {name} -o {name}"));
        command.args(["mon", mon, "osd", osd]);
        run(command).await.exits(0);
    }

    /// Adds the credentials `ceph`, and this cluster as the `storage` of a CSI driver's volumes.
    pub fn configure(&self, config: &mut Value, csi_driver: &str) {
        let others = (1..self.monitors.len() as u16).map(|n| self.monitor(n));
        config["credentials"]["ceph"] = json!({"keyringFile": self.path("client.fence")});
        config["storage"] = json!([{
            "address": format!("ceph://{}", self.monitor(0)),
            "monitors": Vec::from_iter(others),
            "fsid": self.fsid,
            "credentials": "ceph",
            "csiDrivers": [csi_driver],
        }]);
    }

    fn monitor(&self, n: u16) -> SocketAddr {
        SocketAddr::new(self.address, FIRST_PORT + n)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The `ceph` command, as the admin. It must succeed.
    pub async fn run(&self, arguments: &str) -> Output {
        run(self.command("ceph", arguments)).await.exits(0)
    }

    pub async fn json(&self, arguments: &str) -> Value {
        self.run(&format!("{arguments} --format json")).await.json()
    }

    /// Each entry with its expiry, as `ceph osd blocklist ls` prints them.
    pub async fn blocklist(&self) -> Vec<String> {
        self.run("osd blocklist ls").await.stdout.lines().map(Into::into).collect()
    }

    pub async fn ip(&self, arguments: &str) {
        run(self.command("ip", arguments)).await.exits(0);
    }

    /// One of the programs, in the cluster's folder and with its configuration.
    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(self.program(program));
        command.env_clear().env("CEPH_CONF", self.path("ceph.conf")).env("TZ", "UTC");
        command.current_dir(&self.folder).args(arguments.split_whitespace());
        command
    }

    fn program(&self, name: &str) -> &PathBuf {
        &self.programs[PROGRAMS.iter().position(|it| *it == name).unwrap()]
    }
}

/// A cephx key that nobody has.
pub fn new_key() -> String {
    let header = [1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 16, 0];
    STANDARD.encode([&header[..], Uuid::new_v4().as_bytes()].concat())
}
