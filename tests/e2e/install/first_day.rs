//! From a spreadsheet to a dry run, with `fencegate init` and the commands that it prints.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use fencegate_sim::Tls;
use fencegate_sim::redfish::Bmc;
use serde_json::json;

use super::cluster::{await_no_pods, shell};
use super::kubelet::Kubelet;
use super::podman::Podman;
use super::write;
use crate::kubernetes::lab::api::{is_true, text};
use crate::kubernetes::lab::{Lab, POLICIES, Setup};
use crate::support::{PASSWORD, eventually, run};

/// One fails in each of the two set-ups.
const WORKERS: [&str; 2] = ["worker-1", "worker-2"];

/// The management host is the test's own, with other folders in place of the system's.
const SUDO: &str = r#"#!/bin/sh
export PATH="$PATH:/usr/sbin"
exec unshare --mount sh -ec '
  mount --bind host/etc /etc; mount --bind host/bin /usr/local/bin; mount --bind host/lib /var/lib
  exec "$@"' sh "$@"
"#;
/// No systemd runs here. This starts the installed unit's command as the unit's user.
const SYSTEMCTL: &str = r#"#!/bin/sh -e
[ "$1" = reload-or-restart ] || exit 0
setting() { sed -n "s/^$1=//p" "/etc/systemd/system/$unit.service"; }
unit=$2
user=$(setting User)
install -d -o "$user" "/run/$(setting RuntimeDirectory)" "/var/lib/$(setting StateDirectory)"
setpriv --reuid "$user" --regid "$user" --clear-groups $(setting ExecStart) >host/journal 2>&1 &
"#;

#[tokio::test]
async fn four_commands_lead_to_a_dry_run_in_the_cluster_and_with_a_management_host() {
    let Some(podman) = Podman::with_image().await else { return };
    let nodes = &[WORKERS[0], WORKERS[1], "steady"];
    let Some(mut lab) = Lab::start(Setup { nodes, bare: true, ..Setup::default() }).await else {
        return;
    };
    lab.gateway.terminate().await;
    let kubelet = Kubelet { lab: &lab, podman: &podman };
    let _bmcs = write_inventory(&lab).await;
    prepare_host(&lab);
    lab.deploy(&WORKERS).await;
    lab.plane.kubectl(&[&["cordon"][..], &WORKERS].concat()).await.exits(0);

    set_up(&kubelet, "--in-cluster --dir \"the first day's \\$SETUP\"", 2).await;
    see_a_dry_run(&lab, WORKERS[0]).await;

    lab.plane.helm(&["uninstall", "fencegate"]).await.exits(0);
    await_no_pods(&kubelet).await;
    let clean = "kubectl delete crd -l app.kubernetes.io/name=fencegate
                 kubectl -n fencegate delete secrets --all";
    run(shell(&lab, clean)).await.exits(0);

    set_up(&kubelet, "--host 127.0.0.1 --dir 'with a host'", 0).await;
    see_a_dry_run(&lab, WORKERS[1]).await;
    let keys = fs::read_dir(lab.plane.path("host/etc/fencegate/secrets/pki")).unwrap();
    let keys = keys.map(|it| it.unwrap().file_name().into_string().unwrap());
    assert_eq!(Vec::from_iter(keys.filter(|name| name.ends_with(".key"))), ["server.key"]);
}

/// As a first day finds it: no names, passwords in a column, and self-signed certificates.
async fn write_inventory(lab: &Lab) -> Vec<Bmc> {
    let (mut sheet, mut bmcs) = (String::from("BMC IP,user,password\n"), Vec::new());
    for machine in &lab.rack.machines {
        let bmc = Bmc::builder().machine(machine).credentials("admin", PASSWORD);
        let bmc = bmc.tls(&Tls::self_signed().unwrap()).start().await.unwrap();
        sheet += &format!("{},admin,{PASSWORD}\n", bmc.socket_address());
        bmcs.push(bmc);
    }
    write(lab.plane.path("machines.csv"), sheet);
    bmcs
}

fn prepare_host(lab: &Lab) {
    for (name, script) in [("tools/sudo", SUDO), ("tools/systemctl", SYSTEMCTL)] {
        write(lab.plane.path(name), script);
        fs::set_permissions(lab.plane.path(name), PermissionsExt::from_mode(0o755)).unwrap();
    }
    write(lab.plane.path("host/etc/passwd"), "root:x:0:0::/root:/bin/sh\n");
    write(lab.plane.path("host/etc/group"), "root:x:0:\n");
    for folder in ["host/bin", "host/lib"] {
        fs::create_dir(lab.plane.path(folder)).unwrap();
    }
}

/// Runs `init` and what it prints, and then the pods.
async fn set_up(kubelet: &Kubelet<'_>, flags: &str, gateways: usize) {
    let follow = async |script: &str| {
        run(shell(kubelet.lab, &format!("PATH=$PWD/tools:$PATH\n{script}"))).await.exits(0)
    };
    let image = "registry.invalid:5000/fencegate:1.10";
    let init =
        format!("fencegate init machines.csv --pin --identify --nodes --image {image} {flags}");
    let printed = follow(&init).await.stdout;
    let commands = Vec::from_iter(printed.lines().filter(|line| line.starts_with(' ')));
    assert_eq!(commands.len(), 3, "{printed}");

    // Helm may be waiting for them.
    let pods = async {
        let gateways = kubelet.pods("gateway", gateways, |_| true).await;
        (gateways, kubelet.pods("controller", 2, |_| true).await)
    };
    let script = commands.join("\n");
    let (_, (gateways, controllers)) = tokio::join!(follow(&script), pods);
    for pod in gateways.iter().chain(&controllers[..1]) {
        assert_eq!(text(&pod["spec"]["containers"][0]["image"]), image);
        kubelet.start(pod).await;
    }
}

async fn see_a_dry_run(lab: &Lab, node: &str) {
    let policy = lab.kube.get(&format!("{POLICIES}/default")).await.unwrap();
    assert_eq!(policy["spec"]["unreachableAfter"], json!("15s"));
    eventually("the node to be fit", async || is_true(&lab.nodes.named(node), "Fenceable")).await;
    lab.host(node).lose_power();
    lab.fence(node, "DryRun").await;
    lab.assert_untouched(node);
    lab.bmc(node).set_on(true);
}
