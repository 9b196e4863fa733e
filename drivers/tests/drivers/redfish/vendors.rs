//! Responses captured from real BMCs, which are not part of this repository.

use std::path::Path;
use std::{env, fs};

use fencegate_drivers::{BootStage, ErrorKind, Identity, Power, Switch, SystemUuid};
use fencegate_sim::Command;
use fencegate_sim::redfish::Bmc;
use serde_json::Value;

use super::spec;
use crate::support::{CountingGate, Device, failure, identity_of, skipped};

const VARIABLE: &str = "FENCEGATE_REDFISH_TREES";

#[tokio::test]
async fn every_vendor_tree_is_discovered_identified_and_switched() {
    let Some(folder) = env::var_os(VARIABLE) else {
        return skipped("the vendor tree test", &format!("{VARIABLE} is not set"));
    };
    let entries = fs::read_dir(&folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let mut trees: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    trees.retain(|tree| tree.join("redfish/v1/index.json").exists());
    assert!(!trees.is_empty(), "{folder:?} holds no NAME/redfish/v1/index.json");
    for tree in trees {
        println!("{}", tree.display());
        exercise(&tree).await;
    }
}

async fn exercise(tree: &Path) {
    let bmc = Bmc::builder().folder(tree).start().await.unwrap();
    let (machines, addresses) = (bmc.machines(), bmc.system_addresses());
    let paths: Vec<&str> = addresses.iter().map(|a| &a[bmc.address().len()..]).collect();
    assert!(!machines.is_empty());

    let is_multi_node = machines.len() > 1;
    if is_multi_node {
        let text = failure(Device::open(spec(&bmc, "")).read().await, ErrorKind::Ambiguous);
        assert!(paths.iter().all(|path| text.contains(path)), "{text}");
        if identity_of(&machines[0]) == identity_of(&machines[1]) {
            let mut spec = spec(&bmc, "");
            spec.identity = identity_of(&machines[0]);
            failure(Device::open(spec).read().await, ErrorKind::Ambiguous);
        }
    }
    for (machine, path) in machines.iter().zip(paths) {
        let device = Device::open(spec(&bmc, if is_multi_node { path } else { "" }));
        let reading = device.read().await.unwrap();
        assert!(reading.place.ends_with(path), "{}", reading.place);
        assert_eq!(reading.identity, captured_identity(&tree.join(&path[1..])));
        let captured = fs::read_to_string(tree.join(&path[1..]).join("index.json")).unwrap();
        let keys = ["BootProgress", "LastResetTime", "PostState", "SystemStatus"];
        let tells = keys.iter().any(|key| captured.contains(&format!("\"{key}\"")));
        println!("  {:?}", reading.boot);
        // None was captured in the middle of a boot.
        assert_eq!(
            reading.boot.map(|boot| boot.stage != BootStage::Booting),
            tells.then_some(true)
        );
        device.check().await.unwrap();
        let nmi = device.interrupt(&reading.place, &CountingGate::default()).await;
        println!("  NMI: {nmi:?}");
        assert_eq!(machine.nmis(), usize::from(nmi.is_ok()));
        assert!(nmi.is_ok() || !captured.contains("\"Nmi\""));
        for (to, power) in [(Switch::Off, Power::Off), (Switch::On, Power::On)] {
            device.switch(to).await.0.unwrap();
            assert_eq!((machine.is_on(), device.power().await), (to == Switch::On, power));
        }
    }
    for machine in machines {
        assert_eq!(machine.commands()[machine.nmis()..], [Command::Off, Command::On]);
    }
}

fn captured_identity(system: &Path) -> Identity {
    let json: Value =
        serde_json::from_slice(&fs::read(system.join("index.json")).unwrap()).unwrap();
    let text = |key: &str| json[key].as_str().unwrap_or_default();
    let service_tag = if json["Oem"]["Dell"].is_object() { text("SKU") } else { "" };
    let uuid = SystemUuid::parse(text("UUID")).unwrap();
    Identity::new(uuid).with_serial(service_tag).with_serial(text("SerialNumber"))
}
