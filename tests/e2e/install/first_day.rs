//! From a spreadsheet to a protected cluster: with `fencegate init --in-cluster` and the commands
//! that it prints, and then with a management host, as the tutorial goes.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use fencegate_sim::Command::{Off, On};
use fencegate_sim::Tls;
use fencegate_sim::redfish::Bmc;
use serde_json::json;

use super::cluster::{await_no_pods, shell};
use super::kubelet::Kubelet;
use super::podman::Podman;
use super::tutorial::Tutorial;
use super::{source, write};
use crate::kubernetes::lab::api::{is_true, text};
use crate::kubernetes::lab::workloads::{SPARE, template, volume, workload};
use crate::kubernetes::lab::{Lab, POLICIES, Setup};
use crate::support::{eventually, lab, run};

const NODES: [&str; 3] = ["worker-1", "worker-2", "worker-3"];
/// Each app, its kind and its node. These nodes fail, so the chart's pods keep off them.
const APPS: [(&str, &str, &str); 2] =
    [("web", "Deployment", NODES[0]), ("db", "StatefulSet", NODES[1])];
/// The tutorial's management host, and the network of its BMCs.
const NETWORK: &str = "192.0.2.5/24";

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
async fn init_leads_to_a_dry_run_in_the_cluster_and_the_tutorial_to_a_failover() {
    let Some(podman) = Podman::with_image().await else { return };
    let Some([ip]) = lab::tools(["ip"]) else { return };
    let setup = Setup { nodes: &NODES, bare: true, ..Setup::default() };
    let Some(mut lab) = Lab::start(setup).await else { return };
    lab.gateway.terminate().await;
    let (kubelet, mut tutorial) = (Kubelet { lab: &lab, podman: &podman }, Tutorial::open(&lab));

    // The test has a network namespace of its own, so the tutorial's addresses can be loopback's.
    let mut addresses = Command::new(ip);
    addresses.args(["address", "add", NETWORK, "dev", "lo"]);
    run(addresses).await.exits(0);
    let _bmcs = start_bmcs(&lab, &tutorial.sheet()).await;
    prepare_host(&lab);
    for (app, kind, node) in APPS {
        lab.create(&[&volume(app)[..], &[workload(kind, template(app, node))]].concat()).await;
        lab.starts_on(app, node).await;
    }
    lab.plane.kubectl(&["cordon", NODES[0], NODES[1]]).await.exits(0);

    set_up_in_the_cluster(&kubelet).await;
    see_a_dry_run(&lab, APPS[0], async || ()).await;

    lab.plane.helm(&["uninstall", "fencegate"]).await.exits(0);
    await_no_pods(&kubelet).await;
    let clean = "kubectl delete crd -l app.kubernetes.io/name=fencegate
                 kubectl -n fencegate delete secrets --all";
    run(shell(&lab, clean)).await.exits(0);

    follow_the_tutorial(&kubelet, tutorial).await;
    let keys = fs::read_dir(lab.plane.path("host/etc/fencegate/secrets/pki")).unwrap();
    let keys = keys.map(|it| it.unwrap().file_name().into_string().unwrap());
    assert_eq!(Vec::from_iter(keys.filter(|name| name.ends_with(".key"))), ["server.key"]);
}

/// One for each row of the sheet, with a certificate that it has signed itself.
async fn start_bmcs(lab: &Lab, sheet: &str) -> Vec<Bmc> {
    let mut bmcs = Vec::new();
    for (row, machine) in sheet.lines().skip(1).zip(&lab.rack.machines) {
        let cells = Vec::from_iter(row.split(','));
        let bmc = Bmc::builder().machine(machine).credentials(cells[1], cells[2]);
        let bmc = bmc.listen(SocketAddr::new(cells[0].parse().unwrap(), 443));
        bmcs.push(bmc.tls(&Tls::self_signed().unwrap()).start().await.unwrap());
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
    for folder in ["host/bin", "host/lib", "fencegate"] {
        fs::create_dir(lab.plane.path(folder)).unwrap();
    }
    symlink(source("deploy"), lab.plane.path("fencegate/deploy")).unwrap();
}

/// The commands among what `init` printed.
fn commands(printed: &str) -> Vec<&str> {
    let commands = Vec::from_iter(printed.lines().filter_map(|line| line.strip_prefix("  ")));
    assert_eq!(commands.len(), 3, "{printed}");
    commands
}

async fn set_up_in_the_cluster(kubelet: &Kubelet<'_>) {
    let image = "registry.invalid:5000/fencegate:1.10";
    let init = format!(
        "fencegate init machines.csv --pin --identify --nodes --image {image} \
         --in-cluster --dir \"the first day's \\$SETUP\""
    );
    let printed = run(shell(kubelet.lab, &init)).await.exits(0).stdout;
    let install = async { run(shell(kubelet.lab, &commands(&printed).join("\n"))).await.exits(0) };
    // Helm waits for the pods.
    let pods = async {
        let gateways = kubelet.pods("gateway", 2, |_| true).await;
        (gateways, kubelet.pods("controller", 2, |_| true).await)
    };
    let (_, (gateways, controllers)) = tokio::join!(install, pods);
    for pod in gateways.iter().chain(&controllers[..1]) {
        assert_eq!(text(&pod["spec"]["containers"][0]["image"]), image);
        kubelet.start(pod).await;
    }
}

async fn follow_the_tutorial(kubelet: &Kubelet<'_>, mut tutorial: Tutorial<'_>) {
    let lab = kubelet.lab;
    let printed = tutorial.follow("set-up").await;
    tutorial.follow("certificate").await;
    let printed = printed.replace(env!("CARGO_MANIFEST_DIR"), "~/fencegate");
    assert_eq!(commands(&printed), Vec::from_iter(tutorial.upcoming().lines()));
    write(lab.plane.path("fencegate-setup/secrets/pki/admin.key"), "another client's");
    tutorial.follow("Install").await;
    let installed = fs::read_dir(lab.plane.path("host/etc/fencegate/secrets/pki")).unwrap();
    let names = installed.map(|file| file.unwrap().file_name().into_string().unwrap());
    assert_eq!(Vec::from_iter(names.filter(|name| name.ends_with(".key"))), ["server.key"]);
    kubelet.start(&kubelet.pods("controller", 2, |_| true).await[0]).await;
    lab.plane.kubectl(&["uncordon", NODES[0], NODES[1]]).await.exits(0);

    tutorial.follow("doctor").await;
    see_a_dry_run(lab, APPS[1], async || _ = tutorial.follow("dry run").await).await;
    lab.fence(NODES[1], "Cancelled").await;
    tutorial.follow("Arm").await;

    tutorial.follow("drill").await;
    assert_eq!(lab.bmc(NODES[0]).commands(), [Off, On]);
    lab.runs_on("web", SPARE).await;

    tutorial.follow("failover").await;
    lab.runs_on("db", SPARE).await;
    tutorial.follow("report").await;
    eventually("the taint to go", async || !lab.is_tainted(NODES[1])).await;
    assert!(lab.bmc(NODES[1]).is_on());
    tutorial.finish();
}

/// Cuts the power of an app's node, calls `look` once that is recorded, and restores the power.
async fn see_a_dry_run(lab: &Lab, (app, _, node): (&str, &str, &str), look: impl AsyncFnOnce()) {
    let policy = lab.kube.get(&format!("{POLICIES}/default")).await.unwrap();
    assert_eq!(policy["spec"]["unreachableAfter"], json!("15s"));
    eventually("the node to be fit", async || is_true(&lab.nodes.named(node), "Fenceable")).await;
    lab.host(node).lose_power();
    lab.fence(node, "DryRun").await;
    look().await;
    assert_eq!(lab.bmc(node).commands(), []);
    let pod = lab.pod_on(app, node).unwrap();
    assert!(pod["metadata"]["deletionTimestamp"].is_null() && !lab.is_tainted(node));
    lab.bmc(node).set_on(true);
}
