//! A system that says `Off` before its power has gone.

use std::time::Duration;

use fencegate_drivers::{ErrorKind, Power, Registry, Switch};
use fencegate_sim::redfish::Bmc;
use fencegate_sim::{Lie, Machine, Reply};
use serde_json::{Value, json};

use super::{ALWAYS, SYSTEM, answer, at, link, requests, spec, start};
use crate::support::{self, Device, failure, skip};

const LIST: &str = "/redfish/v1/Chassis";
const CHASSIS: &str = "/redfish/v1/Chassis/1";
const WAIT: Duration = Duration::from_secs(15);
const KEY: &str = "`chassisCheck: false`";

/// A machine that runs, and whose system says `Off`.
async fn start_early_off() -> (Machine, Bmc, Device) {
    let (machine, bmc, device) = start().await;
    machine.lie(Lie::AlwaysOff);
    (machine, bmc, device)
}

pub(super) fn link_to(bmc: &Bmc, chassis: Value) {
    bmc.patch(SYSTEM, json!({"Links": {"Chassis": [link(CHASSIS)]}}));
    bmc.patch(CHASSIS, json!(null));
    bmc.patch(CHASSIS, chassis);
}

fn holding(systems: &[&str], kind: &str, state: &str) -> Value {
    let systems = Vec::from_iter(systems.iter().map(|path| link(path)));
    json!({"ChassisType": kind, "PowerState": state, "Links": {"ComputerSystems": systems}})
}

fn as_openbmc(bmc: &Bmc) {
    bmc.patch(SYSTEM, json!({"Links": {"ManagedBy": [link("/redfish/v1/Managers/bmc")]}}));
}

/// Lists a neighbour's chassis, and on a second page the system's own, which is on.
fn list_without_a_link(bmc: &Bmc) {
    let (other, page) = ("/redfish/v1/Chassis/2", "/redfish/v1/Chassis?$skip=1");
    bmc.patch("/redfish/v1", json!({"Chassis": link(LIST)}));
    bmc.patch(LIST, json!({"Members": [link(other)], "Members@odata.nextLink": page}));
    bmc.patch(page, json!({"Members": [link(CHASSIS)]}));
    bmc.patch(other, holding(&["/redfish/v1/Systems/2"], "Blade", "On"));
    bmc.patch(CHASSIS, holding(&[SYSTEM], "Module", "On"));
}

async fn power_and_wait(device: &Device) -> (Power, Duration) {
    device.read().await.map(|reading| (reading.power, reading.early_off)).unwrap()
}

#[tokio::test]
async fn on_any_bmc_a_chassis_that_holds_only_this_system_vetoes_its_off() {
    let other = "/redfish/v1/Systems/2";
    let mut of_sushy_tools = holding(&[SYSTEM], "Enclosure", "On");
    (of_sushy_tools["Manufacturer"], of_sushy_tools["SKU"]) = ("Contoso".into(), "8675309".into());
    for (chassis, power) in [
        (json!({"PowerState": "On"}), Power::On),
        (holding(&[], "Component", "On"), Power::On),
        (holding(&[], "Module", "PoweringOff"), Power::Changing),
        (holding(&[SYSTEM], "Enclosure", "On"), Power::On),
        (holding(&[SYSTEM, "/redfish/v1/systems/1/"], "Zone", "On"), Power::On),
        (holding(&[SYSTEM], "RackMount", "Standby"), Power::Unknown),
        (holding(&[SYSTEM], "RackMount", "Off"), Power::Off),
        (holding(&[SYSTEM, other], "RackMount", "On"), Power::Off),
        (holding(&[], "Enclosure", "On"), Power::Off),
        (json!({}), Power::Off),
        (of_sushy_tools, Power::Off),
    ] {
        let (_machine, bmc, device) = start_early_off().await;
        link_to(&bmc, chassis.clone());
        let reading = device.read().await.unwrap();
        assert_eq!((reading.power, reading.early_off), (power, Duration::ZERO), "{chassis}");
        assert_eq!(reading.raw.contains(KEY), power != Power::Off, "{}", reading.raw);
    }
}

/// As a BMC writes it that knows itself by another name than the inventory does.
fn by_another_name(path: &str) -> String {
    format!("http://127.0.0.1:1{path}")
}

#[tokio::test]
async fn a_chassis_vetoes_whichever_host_the_links_to_it_name() {
    let page = "/redfish/v1/Chassis?$skip=1";
    for (path, patch) in [
        ("/redfish/v1", json!({"Chassis": link(&by_another_name(LIST))})),
        (LIST, json!({"Members@odata.nextLink": by_another_name(page)})),
        (page, json!({"Members": [link(&by_another_name(CHASSIS))]})),
        (CHASSIS, holding(&[&by_another_name(SYSTEM)], "Module", "On")),
    ] {
        let (_machine, bmc, _) = start_early_off().await;
        list_without_a_link(&bmc);
        bmc.patch(path, patch);
        assert_eq!(Device::open(spec(&bmc, "")).power().await, Power::On, "{path}");
    }
    let (_machine, bmc, device) = start_early_off().await;
    link_to(&bmc, json!({"PowerState": "On"}));
    bmc.patch(SYSTEM, json!({"Links": {"Chassis": [link(&by_another_name(CHASSIS))]}}));
    assert_eq!(device.power().await, Power::On);
}

#[tokio::test]
async fn a_chassis_that_names_another_host_spares_no_wait_and_may_be_shared() {
    let elsewhere = by_another_name(SYSTEM);
    for chassis in
        [holding(&[&elsewhere], "Module", "Off"), holding(&[SYSTEM, &elsewhere], "Module", "On")]
    {
        let (_machine, bmc, device) = start_early_off().await;
        link_to(&bmc, chassis.clone());
        let manager = by_another_name("/redfish/v1/Managers/bmc");
        bmc.patch(SYSTEM, json!({"Links": {"ManagedBy": [link(&manager)]}}));
        assert_eq!(power_and_wait(&device).await, (Power::Off, WAIT), "{chassis}");
    }
}

#[tokio::test]
async fn a_chassis_that_names_another_host_does_not_stand_in_for_one_that_falls_silent() {
    let (_machine, bmc, device) = start_early_off().await;
    let other = "/redfish/v1/Chassis/2";
    bmc.patch("/redfish/v1", json!({"Chassis": link(LIST)}));
    bmc.patch(LIST, json!({"Members": [link(other)]}));
    bmc.patch(other, holding(&[&by_another_name(SYSTEM)], "Blade", "Off"));
    link_to(&bmc, json!({"PowerState": "Off"}));
    assert_eq!(power_and_wait(&device).await, (Power::Off, Duration::ZERO));
    link_to(&bmc, json!({}));
    assert_eq!(power_and_wait(&device).await, (Power::Off, WAIT));
}

#[tokio::test]
async fn a_chassis_that_the_system_does_not_link_to_is_found_and_then_read_alone() {
    for path in [SYSTEM, ""] {
        let (_machine, bmc, _) = start_early_off().await;
        list_without_a_link(&bmc);
        let device = Device::open(spec(&bmc, path));
        assert_eq!(device.power().await, Power::On);
        device.check().await.unwrap();
        bmc.take_requests();
        bmc.patch(CHASSIS, json!({"PowerState": "Off"}));
        assert_eq!(device.power().await, Power::Off);
        assert_eq!(requests(&bmc), [SYSTEM, CHASSIS].map(|path| format!("GET {path}")));
    }
}

#[tokio::test]
async fn a_check_finds_a_chassis_that_has_appeared() {
    let (machine, bmc, device) = start().await;
    bmc.patch("/redfish/v1", json!({"Chassis": link(LIST)}));
    device.check().await.unwrap();
    list_without_a_link(&bmc);
    skip(Duration::from_secs(600)).await;
    device.check().await.unwrap();
    machine.lie(Lie::AlwaysOff);
    assert_eq!(device.power().await, Power::On);
}

#[tokio::test]
async fn a_chassis_that_cannot_be_read_is_no_consent_and_fails_the_check() {
    let linked = |bmc: &Bmc| link_to(bmc, json!({"PowerState": "On"}));
    let cases: [(fn(&Bmc), _); 3] =
        [(linked, CHASSIS), (list_without_a_link, CHASSIS), (list_without_a_link, LIST)];
    for (set_up, path) in cases {
        for (reply, kind) in [
            (Reply::new(401), ErrorKind::Device),
            (Reply::new(403), ErrorKind::Refused),
            (Reply::new(500), ErrorKind::Device),
            (Reply::new(200).body("<html>"), ErrorKind::Device),
        ] {
            let (machine, bmc, device) = start().await;
            set_up(&bmc);
            answer(&bmc, ALWAYS, at(path), reply);
            assert!(failure(device.check().await, kind).contains(KEY));
            assert_eq!(device.power().await, Power::On);
            machine.lie(Lie::AlwaysOff);
            assert!(failure(device.read().await, kind).contains(KEY));
        }
    }
}

#[tokio::test]
async fn a_likely_openbmc_without_a_usable_chassis_asks_for_a_wait() {
    let signs: [fn(&Bmc); 3] = [
        as_openbmc,
        |bmc| bmc.patch(SYSTEM, json!({"Description": "Computer System"})),
        |bmc| bmc.patch(SYSTEM, json!({"SerialConsole": {"SSH": {"Port": 2200}}})),
    ];
    for sign in signs {
        let (_machine, bmc, device) = start_early_off().await;
        assert_eq!(power_and_wait(&device).await, (Power::Off, Duration::ZERO));
        sign(&bmc);
        assert_eq!(power_and_wait(&device).await, (Power::Off, WAIT));
        for (chassis, wait) in [
            (json!({}), WAIT),
            (holding(&[SYSTEM, "/redfish/v1/Systems/2"], "RackMount", "On"), WAIT),
            (holding(&[SYSTEM], "RackMount", "Off"), Duration::ZERO),
        ] {
            link_to(&bmc, chassis);
            assert_eq!(power_and_wait(&device).await, (Power::Off, wait));
        }
    }
}

#[tokio::test]
async fn a_link_to_a_missing_chassis_asks_for_a_wait_on_any_bmc() {
    let (_machine, bmc, device) = start_early_off().await;
    link_to(&bmc, json!(null));
    assert_eq!(power_and_wait(&device).await, (Power::Off, WAIT));
}

#[tokio::test]
async fn the_first_status_of_a_running_openbmc_tells_whether_a_fence_will_wait() {
    for (chassis, wait) in [(json!({}), WAIT), (json!({"PowerState": "On"}), Duration::ZERO)] {
        let (_machine, bmc, device) = start().await;
        as_openbmc(&bmc);
        link_to(&bmc, chassis);
        assert_eq!(super::status(&device).await.unwrap().early_off, wait);
    }
}

#[tokio::test]
async fn with_the_check_off_no_chassis_is_asked_and_openbmc_waits() {
    let (machine, bmc, _) = start().await;
    machine.set_on(false);
    link_to(&bmc, json!({"PowerState": "On"}));
    let mut spec = spec(&bmc, SYSTEM);
    spec.skips_chassis = true;
    let device = Device::open(spec);
    assert_eq!(power_and_wait(&device).await, (Power::Off, Duration::ZERO));
    as_openbmc(&bmc);
    assert_eq!(power_and_wait(&device).await, (Power::Off, WAIT));
    device.check().await.unwrap();
    assert!(!requests(&bmc).iter().any(|sent| sent.contains(LIST)));

    let mut ipmi = support::spec("ipmi://127.0.0.1", "admin", "secret");
    ipmi.skips_chassis = true;
    assert!(Registry::default().open(ipmi).err().unwrap().message.contains("`chassisCheck`"));
}

#[tokio::test]
async fn a_slow_bmcs_chassis_is_asked_after_each_command_and_in_every_other_reading() {
    let (_machine, bmc, device) = start_early_off().await;
    link_to(&bmc, json!({"PowerState": "Off"}));
    super::slow::slow_down(&bmc);
    device.switch(Switch::Off).await.0.unwrap();
    bmc.take_requests();
    assert_eq!([device.power().await, device.power().await], [Power::Off; 2]);
    assert_eq!(requests(&bmc), [SYSTEM, CHASSIS, SYSTEM].map(|path| format!("GET {path}")));
    bmc.patch(CHASSIS, json!({"PowerState": "On"}));
    assert_eq!(device.power().await, Power::On);
}

#[tokio::test]
async fn a_chassis_that_stops_giving_its_power_asks_for_a_wait() {
    let (_machine, bmc, device) = start_early_off().await;
    link_to(&bmc, holding(&[SYSTEM], "RackMount", "On"));
    assert_eq!(power_and_wait(&device).await.0, Power::On);
    bmc.patch(CHASSIS, json!({"PowerState": null}));
    assert_eq!(power_and_wait(&device).await, (Power::Off, WAIT));
}

#[tokio::test]
async fn only_the_first_off_after_a_command_goes_unasked_and_only_until_a_chassis_has_objected() {
    for (is_openbmc, is_probed) in [(false, true), (false, false), (true, true), (true, false)] {
        let (machine, bmc, device) = start().await;
        link_to(&bmc, json!({"PowerState": "On"}));
        if is_openbmc {
            as_openbmc(&bmc);
        }
        if is_probed {
            device.check().await.unwrap();
        }
        for first in [if is_openbmc { Power::On } else { Power::Off }, Power::On] {
            device.switch(Switch::Off).await.0.unwrap();
            let reading = device.read().await.unwrap();
            assert_eq!((reading.power, reading.is_provisional), (first, first == Power::Off));
            assert_eq!(device.power().await, Power::On);
            machine.set_on(true);
        }
    }
}
