//! Third parties' IPMI BMCs: OpenIPMI's ipmi_sim, and virtualbmc in front of libvirt.

use std::fs::{self, Permissions};
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::UdpSocket;
use tokio::time::timeout;
use uuid::Uuid;

use super::libvirt::{Libvirt, at_home};
use super::{PASSWORD, Process, free_port, lab};

/// Get Channel Authentication Capabilities, which needs no session.
const GREETING: &str = "0600ff07000000000000000000092018c88100388e04b5";

/// An entry of `devices`, for the credentials `bmc`.
pub fn device(address: impl std::fmt::Display) -> Value {
    json!({"address": format!("ipmi://{address}"), "credentials": "bmc"})
}

/// On 127.0.0.1, [`free_port`] keeps the UDP port for itself.
fn free_address() -> SocketAddr {
    ([127, 0, 0, 2], free_port()).into()
}

async fn launch(command: &mut Command, log: &Path, address: SocketAddr) -> Process {
    let mut process = Process::spawn(command, log);
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let answers = async || {
        socket.send_to(&hex::decode(GREETING).unwrap(), address).await.unwrap();
        timeout(Duration::from_millis(200), socket.recv(&mut [0; 64])).await.is_ok()
    };
    process.ready(answers).await;
    process
}

pub struct VirtualBmc {
    pub address: SocketAddr,
    _process: Process,
}

impl VirtualBmc {
    /// Starts it for the guest, without its daemon, or skips the test.
    pub async fn start(libvirt: &Libvirt) -> Option<Self> {
        let [vbmcd] = lab::tools(["vbmcd"])?;
        let (folder, address) = (libvirt.folder(), free_address());
        let (host, port, uri) = (address.ip(), address.port(), &libvirt.uri);
        let script = format!(
            "from virtualbmc.vbmc import VirtualBMC\n\
             VirtualBMC('admin', '{PASSWORD}', {port}, '::ffff:{host}', 'guest', '{uri}').listen()"
        );
        let python = vbmcd.canonicalize().unwrap().with_file_name("python3");
        let mut command = at_home(&python, folder);
        let process =
            launch(command.args(["-c", &script]), &folder.join("vbmc.log"), address).await;
        Some(Self { address, _process: process })
    }
}

/// Its machine is a file.
pub struct IpmiSim {
    pub address: SocketAddr,
    pub uuid: Uuid,
    process: Option<Process>,
    command: Command,
    folder: TempDir,
}

impl IpmiSim {
    /// Starts it with the accounts `admin` and `operator`, or skips the test.
    pub async fn start(kg: Option<&[u8; 16]>) -> Option<Self> {
        let [program] = lab::tools(["ipmi_sim"])?;
        let (folder, address, uuid) = (TempDir::new().unwrap(), free_address(), Uuid::new_v4());
        let (host, port, guid) = (address.ip(), address.port(), hex::encode(uuid.to_bytes_le()));
        let kg = kg.map(|kg| format!("bmc_key {}", hex::encode(kg))).unwrap_or_default();
        let lan = format!(
            "name \"sim\"
             set_working_mc 0x20
             startlan 1
               addr {host} {port}
               priv_limit admin
               allowed_auths_operator md5
               allowed_auths_admin md5
               guid {guid}
               {kg}
             endlan
             chassis_control \"./chassis\"
             user 2 true \"admin\" \"{PASSWORD}\" admin 60 md5
             user 3 true \"operator\" \"{PASSWORD}\" operator 60 md5\n"
        );
        let emulation = "mc_setbmc 0x20
             mc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02
             sel_enable 0x20 1000 0x0a
             mc_enable 0x20\n";
        let chassis = "#!/bin/sh
             case \"$1 $2 $3\" in
               'get power ') if [ -e off ]; then echo power:0; else echo power:1; fi ;;
               'set power 0') : >off ;;
               'set power 1') rm -f off ;;
             esac\n";
        for (name, text) in [("lan.conf", &*lan), ("sim.emu", emulation), ("chassis", chassis)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        fs::set_permissions(folder.path().join("chassis"), Permissions::from_mode(0o700)).unwrap();
        let mut command = at_home(&program, folder.path());
        command.args(["-n", "-c", "lan.conf", "-f", "sim.emu", "-s", "."]);
        let mut sim = Self { address, uuid, process: None, command, folder };
        sim.reset().await;
        Some(sim)
    }

    /// Kills the BMC and starts it anew. The machine keeps its state.
    pub async fn reset(&mut self) {
        self.process = None;
        let log = self.folder.path().join("ipmi_sim.log");
        self.process = Some(launch(&mut self.command, &log, self.address).await);
    }

    pub fn is_on(&self) -> bool {
        !self.folder.path().join("off").exists()
    }

    /// The power button.
    pub fn set_on(&self, on: bool) {
        let off = self.folder.path().join("off");
        fs::write(&off, "").unwrap();
        if on {
            fs::remove_file(off).unwrap();
        }
    }
}
