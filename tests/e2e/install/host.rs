//! The gateway on a management host: the image under Compose, and the systemd unit.

use std::fs;
use std::net::Ipv4Addr;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::net::{UdpSocket, UnixStream};
use tokio_util::task::AbortOnDropHandle;

use super::podman::{Podman, own_address};
use super::{source, write};
use crate::support::{Process, Rack, eventually, lab, run};

const CONTAINER: &str = "fencegate-gateway-1";

#[tokio::test]
async fn the_image_runs_the_demo_with_a_read_only_root_and_no_network() {
    let Some(podman) = Podman::with_image().await else { return };
    let confined = ["--read-only", "--network=none", "--cap-drop=all", "--pull=never"];
    podman.run(&[&["run"][..], &confined, &["fencegate", "demo"]].concat()).await.exits(0);
}

#[tokio::test]
async fn the_image_fences_by_host_name_under_compose_and_its_holds_outlive_the_container() {
    let Some([compose]) = lab::tools_for_root(["docker-compose"]) else { return };
    let Some(podman) = Podman::with_image().await else { return };
    let rack = Rack::new(2).await;
    let mut config = rack.config();
    config["listen"] = json!("unix:/run/fencegate/fencegate.sock");
    config["state"] = json!("/var/lib/fencegate");
    for (index, host) in ["in-dns.test", "in-hosts.test"].into_iter().enumerate() {
        let address = rack.bmcs[index].system_addresses()[0].replace("127.0.0.1", host);
        config["targets"][index]["devices"][0]["address"] = json!(address);
    }
    write(podman.path("etc/fencegate.yaml"), config.to_string());

    // The only change to the file: names come from the test, and not from this machine.
    let (name_server, _serving) = serve_name(b"\x06in-dns\x04test\x00").await;
    write(podman.path("resolv.conf"), format!("nameserver {name_server}\n"));
    write(podman.path("hosts"), "127.0.0.1 in-hosts.test\n");
    let mounts =
        ["resolv.conf", "hosts"].map(|it| format!("{}:/etc/{it}:ro", podman.path(it).display()));
    let names = json!({"services": {"gateway": {"volumes": mounts}}});
    write(podman.path("names.yaml"), names.to_string());

    let socket = podman.path("podman.sock");
    let url = format!("unix://{}", socket.display());
    let mut service = podman.command();
    service.args(["system", "service", "--time=0", &url]);
    let mut service = Process::spawn(&mut service, &podman.path("service.log"));
    service.ready(async || UnixStream::connect(&socket).await.is_ok()).await;
    let compose = async |args: &[&str]| {
        let mut command = podman.client(&compose);
        command.env("DOCKER_HOST", &url).env("FENCEGATE_CONFIG_DIR", podman.path("etc"));
        command.arg("--file").arg(source("deploy/compose.yaml"));
        command.arg("--file").arg(podman.path("names.yaml")).args(args);
        run(command).await.exits(0)
    };
    let inside =
        async |args: &[&str]| podman.run(&[&["exec", CONTAINER, "fencegate"], args].concat()).await;
    let up = async || {
        compose(&["up", "--detach"]).await;
        eventually("the gateway", async || inside(&["holds"]).await.code == Some(0)).await;
    };

    up().await;
    for (target, machine) in ["node-0", "node-1"].into_iter().zip(&rack.machines) {
        inside(&["fence", target, "--hold", "kept"]).await.exits(0);
        assert!(!machine.is_on());
    }
    assert_confined(&podman.run(&["inspect", CONTAINER]).await.exits(0).json()[0]);

    // A crash leaves the socket behind on its volume.
    podman.run(&["kill", CONTAINER]).await.exits(0);
    up().await;
    compose(&["stop"]).await;
    let stopped = podman.run(&["inspect", CONTAINER]).await.exits(0).json();
    assert_eq!(stopped[0]["State"]["ExitCode"], 0, "it did not get SIGTERM");
    compose(&["down"]).await;
    rack.machines[0].set_on(true);
    up().await;
    eventually("the hold to switch it off again", async || !rack.machines[0].is_on()).await;
}

/// Asks the kernel.
fn assert_confined(container: &Value) {
    let read = |name| fs::read_to_string(format!("/proc/{}/{name}", container["State"]["Pid"]));
    let status = read("status").unwrap();
    for line in ["Uid:\t65532\t65532", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"] {
        assert!(status.contains(line), "{line} is not in {status}");
    }
    let mounts = read("mountinfo").unwrap();
    assert!(mounts.contains(" / ro,"), "{mounts}");
}

/// A DNS server that knows one name, given as on the wire, and says that it is 127.0.0.1.
async fn serve_name(name: &'static [u8]) -> (Ipv4Addr, AbortOnDropHandle<()>) {
    const HEADER: usize = 12;
    const TYPE_A: [u8; 4] = [0, 1, 0, 1];
    const ANSWER: [u8; 16] = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1];
    let address = own_address();
    let socket = UdpSocket::bind((address, 53)).await.unwrap();
    let serving = tokio::spawn(async move {
        let mut buffer = [0; 512];
        while let Ok((length, peer)) = socket.recv_from(&mut buffer).await {
            let mut reply = buffer[..length].to_vec();
            reply[2..4].copy_from_slice(&[0x81, 0x80]);
            if reply[HEADER..] == [name, &TYPE_A].concat() {
                reply[7] = 1;
                reply.extend(ANSWER);
            }
            socket.send_to(&reply, peer).await.unwrap();
        }
    });
    (address, AbortOnDropHandle::new(serving))
}

#[tokio::test]
async fn systemd_accepts_the_unit_and_rates_it_as_confined() {
    let Some([analyze]) = lab::tools(["systemd-analyze"]) else { return };
    let folder = TempDir::new().unwrap();
    let unit = fs::read_to_string(source("deploy/systemd/fencegate.service")).unwrap();
    let copy = folder.path().join("fencegate.service");
    write(&copy, unit.replace("/usr/local/bin/fencegate", env!("CARGO_BIN_EXE_fencegate")));
    let analyze = async |args: &[&str]| {
        let mut command = Command::new(&analyze);
        command.args(args).arg(&copy);
        run(command).await.exits(0)
    };
    // A setting that it does not know is only a warning.
    let verified = analyze(&["verify"]).await;
    assert!(!verified.stderr.contains("fencegate.service"), "{}", verified.stderr);
    analyze(&["security", "--offline=true", "--threshold=15"]).await;
}
