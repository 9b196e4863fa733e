//! The drivers' NMI and event log, against third parties' devices and clients.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use fencegate_drivers::{
    Call, DeviceSpec, Driver, Error, Gate, Power, Registry, Severity, Trust, Urgency,
};
use fencegate_sim::Machine;
use fencegate_sim::ipmi::Bmc;

use crate::support::ipmi::{IpmiSim, VirtualBmc};
use crate::support::libvirt::Libvirt;
use crate::support::sushy::Sushy;
use crate::support::{PASSWORD, eventually_some, lab, run};

#[derive(Default)]
struct Copies(AtomicUsize);

#[async_trait]
impl Gate for Copies {
    async fn open(&self) -> Result<(), Error> {
        self.0.fetch_add(1, SeqCst);
        Ok(())
    }

    fn declined(&self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

fn call() -> Call {
    Call::new(Urgency::Routine, Duration::from_secs(60))
}

fn open(address: &str) -> Arc<dyn Driver> {
    let mut spec = DeviceSpec::default();
    spec.address = address.into();
    if !address.starts_with("qemu") {
        spec.credentials.username = Some("admin".into());
        spec.credentials.password = Some(PASSWORD.into());
    }
    if address.starts_with("redfish") {
        spec.trust = Trust::Insecure;
    }
    Registry::default().open(spec).unwrap()
}

fn ipmitool(bmc: std::net::SocketAddr, args: &str) -> Option<Command> {
    let [program] = lab::tools(["ipmitool"])?;
    let mut command = Command::new(program);
    let (host, port) = (bmc.ip().to_string(), bmc.port().to_string());
    command.env_clear().args(["-I", "lanplus", "-C", "3", "-H", &host, "-p", &port]);
    command.args(["-U", "admin", "-P", PASSWORD]).args(args.split(' '));
    Some(command)
}

#[tokio::test]
async fn the_end_of_ipmi_sims_log_is_what_ipmitool_lists() {
    let Some(sim) = IpmiSim::start(None).await else { return };
    let Some(list) = ipmitool(sim.address, "sel list last 20") else { return };
    let driver = open(&format!("ipmi://{}", sim.address));
    assert_eq!(driver.event_log(&call()).await, Ok(vec![]));

    // Add SEL Entry: an uncorrectable memory error, from each of 25 sensors.
    let folder = tempfile::tempdir().unwrap();
    let add = |n| format!("raw 0x0a 0x44 0 0 2 0 0 0 0 0x20 0 4 0x0c {n} 0x6f 1 0xff 0xff\n");
    let script = folder.path().join("events");
    std::fs::write(&script, String::from_iter((1..=25).map(add))).unwrap();
    run(ipmitool(sim.address, &format!("exec {}", script.display())).unwrap()).await.exits(0);

    let (entries, listed) = (driver.event_log(&call()).await.unwrap(), run(list).await);
    let lines = Vec::from_iter(listed.stdout.lines());
    assert_eq!((entries.len(), lines.len()), (20, 20), "{lines:?}");
    for ((n, entry), line) in (6..).zip(entries).zip(lines) {
        assert!(line.contains(&format!("Memory #{n:#04x} | Uncorrectable ECC")), "{line}");
        let start = format!("Memory {n:#04x}: Uncorrectable ECC");
        assert!(entry.message.starts_with(&start), "{entry:?}");
        assert_eq!(entry.severity, Severity::Critical);
    }
}

#[tokio::test]
async fn ipmitools_diagnostic_interrupt_is_our_simulators_nmi() {
    let machine = Machine::new();
    let bmc = Bmc::builder().credentials("admin", PASSWORD).start(&machine).await.unwrap();
    let Some(diag) = ipmitool(bmc.socket_address(), "chassis power diag") else { return };
    run(diag).await.exits(0);
    assert_eq!((machine.nmis(), machine.is_on()), (1, true));
}

#[tokio::test]
async fn qemu_gets_one_nmi_through_libvirt_redfish_and_ipmi() {
    let Some(mut libvirt) = Libvirt::stopped(uuid::Uuid::new_v4()) else { return };
    // The daemon then logs what it tells QEMU's monitor.
    libvirt.launch("log_filters = \"2:qemu_monitor\"\nlog_outputs = \"2:stderr\"").await;
    libvirt.define_and_start().await;
    let Some(sushy) = Sushy::start(&libvirt).await else { return };
    let Some(vbmc) = VirtualBmc::start(&libvirt).await else { return };
    let injected = || {
        let log = std::fs::read_to_string(libvirt.folder().join("libvirtd.log")).unwrap();
        log.lines().filter(|it| it.contains("SEND_MSG") && it.contains("inject-nmi")).count()
    };
    let (qemu, redfish) = (libvirt.qemu(), sushy.device["address"].as_str().unwrap().to_owned());
    for (n, address) in (1..).zip([libvirt.address(), redfish, format!("ipmi://{}", vbmc.address)])
    {
        let (driver, gate) = (open(&address), Copies::default());
        let place = driver.read(&call()).await.unwrap().place;
        driver.interrupt(&place, &gate, &call()).await.unwrap();
        eventually_some("the NMI", async || (injected() == n).then_some(())).await;
        assert_eq!(gate.0.load(SeqCst), 1);
        assert_eq!(driver.read(&call()).await.unwrap().power, Power::On);
    }
    assert_eq!(libvirt.qemu(), qemu);
}
