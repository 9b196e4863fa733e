//! The outlets of a PDU.

use std::time::Duration;

use fencegate_drivers::{ErrorKind, Permission, Power, Registry, Switch};
use fencegate_sim::Command::{Off, On};
use fencegate_sim::redfish::{Bmc, Builder};
use fencegate_sim::{Lie, Machine, Reply, Report, Request, Tls};
use serde_json::{Value, json};

use super::{ALWAYS, SYSTEM, answer, at, spec};
use crate::support::{self, CountingGate, Device, failure, skip, until};

const OUTLETS: &str = "/redfish/v1/PowerEquipment/RackPDUs/1/Outlets";
const OUTLET: &str = "/redfish/v1/PowerEquipment/RackPDUs/1/Outlets/1";

async fn start_with(builder: Builder, patch: Value) -> (Machine, Bmc, Device) {
    let supply = Machine::new();
    let pdu = builder.outlet(&supply).start().await.unwrap();
    pdu.patch(OUTLET, patch);
    let device = Device::open(spec(&pdu, OUTLET));
    (supply, pdu, device)
}

async fn start(patch: Value) -> (Machine, Bmc, Device) {
    start_with(Bmc::builder(), patch).await
}

fn is_command(request: &Request) -> bool {
    request.method == "POST" && !request.path.contains("Sessions")
}

/// The commands since the last look.
fn commands(pdu: &Bmc) -> usize {
    pdu.take_requests().iter().filter(|request| is_command(request)).count()
}

fn with_target(target: &str) -> Value {
    json!({"Actions": {"#Outlet.PowerControl": {"target": target}}})
}

#[tokio::test]
async fn the_outlets_of_a_pdu_are_switched_one_by_one_over_one_session() {
    let (supplies, tls) = ([Machine::new(), Machine::new()], Tls::self_signed().unwrap());
    let pdu = Bmc::builder().tls(&tls).outlet(&supplies[0]).outlet(&supplies[1]);
    let (pdu, mut registry) = (pdu.start().await.unwrap(), Registry::default());
    let [first, second] =
        [1, 2].map(|n| Device::open_in(&mut registry, spec(&pdu, &format!("{OUTLETS}/{n}"))));
    assert!(matches!(first.check().await, Ok(Permission::Granted(_))));

    let (result, gate) = second.switch(Switch::Off).await;
    assert_eq!((result.is_ok(), gate.counts()), (true, (1, 0)));
    assert_eq!([first.power().await, second.power().await], [Power::On, Power::Off]);
    second.switch(Switch::On).await.0.unwrap();
    assert_eq!(supplies.map(|supply| supply.commands()), [vec![], vec![Off, On]]);
    assert_eq!(pdu.counts().logins, 1);
    first.driver.close().await;
    assert_eq!(pdu.counts().open_sessions, 0);
}

#[tokio::test]
async fn nothing_is_sent_past_a_shut_gate_or_for_another_place() {
    let (supply, _pdu, device) = start(json!({})).await;
    let (place, open) = (device.place().await, CountingGate::default());
    let shut = device.switch_at(Switch::Off, &place, &CountingGate::shut()).await;
    failure(shut, ErrorKind::Withheld);
    failure(device.switch_at(Switch::Off, &(place + "0"), &open).await, ErrorKind::NotFound);
    assert_eq!(supply.commands(), []);
}

#[tokio::test]
async fn only_a_steady_off_is_off() {
    for (patch, power) in [
        (json!({}), Power::Off),
        (json!({"PowerStateInTransition": null, "Status": {"State": "Disabled"}}), Power::Off),
        (json!({"PowerStateInTransition": true}), Power::Changing),
        (json!({"PowerStateInTransition": "true"}), Power::Changing),
        (json!({"Status": {"State": "Absent"}}), Power::Unknown),
        (json!({"Status": {"State": "UnavailableOffline"}}), Power::Unknown),
    ] {
        let (supply, _pdu, device) = start(patch.clone()).await;
        supply.set_on(false);
        assert_eq!(device.power().await, power, "{patch}");
        let words = ["off", "PowerCycle"].map(|word| Report::Word(word.into()));
        for report in words.into_iter().chain([Report::Missing, Report::PoweringOff]) {
            supply.lie(Lie::Script(vec![report]));
            assert_ne!(device.power().await, Power::Off);
        }
    }
}

#[tokio::test]
async fn an_outlet_that_would_not_take_an_off_fails_its_check_and_is_sent_none() {
    let only_on = json!({"PowerState@Redfish.AllowableValues": ["On", "PowerCycle"]});
    for (patch, said) in [
        (json!({"PowerControlLocked": true}), "setting its `PowerControlLocked` to false"),
        (json!({"Actions": null}), "no PowerControl action"),
        (json!({"Actions": {"#Outlet.PowerControl": only_on}}), "does not offer Off"),
        (with_target(&format!("http://127.0.0.1:9{OUTLET}/Outlet.PowerControl")), "another host"),
        (with_target(&format!("{OUTLET}0/Outlet.PowerControl")), "another host or outlet"),
        (with_target(&format!("{SYSTEM}/Actions/ComputerSystem.Reset")), "another host or outlet"),
    ] {
        let (_, pdu, device) = start(patch).await;
        let (result, gate) = device.switch(Switch::Off).await;
        assert!(failure(result, ErrorKind::Refused).contains(said), "{said}");
        assert!(failure(device.check().await, ErrorKind::Refused).contains(said), "{said}");
        assert_eq!((gate.counts(), commands(&pdu)), ((0, 0), 0));
    }
}

#[tokio::test]
async fn a_read_only_account_is_refused_with_the_remedy() {
    let (supply, _pdu, device) = start_with(Bmc::builder().read_only(), json!({})).await;
    assert!(failure(device.check().await, ErrorKind::Refused).contains("may not control power"));
    let (result, gate) = device.switch(Switch::Off).await;
    assert!(failure(result, ErrorKind::Refused).contains("a role that may switch this outlet"));
    assert_eq!((gate.outstanding(), supply.is_on()), (0, true));
}

#[tokio::test]
async fn the_target_may_have_any_path_and_demand_an_etag() {
    let (supply, pdu, device) = start(with_target("/redfish/v1/Oem/Control/1")).await;
    pdu.patch(OUTLET, json!({"@odata.etag": "\"5\""}));
    let lacks_tag = |it: &Request| is_command(it) && it.header("if-match") != Some("\"5\"");
    answer(&pdu, ALWAYS, lacks_tag, Reply::new(428));
    device.switch(Switch::Off).await.0.unwrap();
    assert_eq!(supply.commands(), [Off]);
}

#[tokio::test]
async fn a_delay_is_not_started_anew_by_a_repeated_command() {
    for shows_transition in [Some(false), None] {
        let (supply, pdu, device) = start(json!({
            "PowerOffDelaySeconds": 600,
            "PowerOnDelaySeconds": 900,
            "PowerStateInTransition": shows_transition,
        }))
        .await;
        assert!(format!("{:?}", device.check().await.unwrap()).contains("a delay of 600s"));
        assert_eq!(device.read().await.unwrap().on_delay, Duration::from_secs(900));
        for (to, delay) in [(Switch::Off, 600), (Switch::On, 900)] {
            for _ in 0..2 {
                device.switch(to).await.0.unwrap();
                assert!(to == Switch::On || device.power().await != Power::Off);
                skip(Duration::from_secs(delay / 2)).await;
            }
            until(|| supply.is_on() == (to == Switch::On)).await;
            assert_eq!(commands(&pdu), 1);
        }
    }
}

#[tokio::test]
async fn a_delayed_off_is_sent_again_once_it_is_overdue_or_an_on_has_followed() {
    let (supply, pdu, device) = start(json!({"PowerOffDelaySeconds": 600})).await;
    answer(&pdu, 1, is_command, Reply::new(204));
    device.switch(Switch::Off).await.0.unwrap();
    skip(Duration::from_secs(606)).await;
    for to in [Switch::Off, Switch::On, Switch::Off] {
        device.switch(to).await.0.unwrap();
    }
    assert_eq!((commands(&pdu), supply.is_on()), (4, true));
}

#[tokio::test]
async fn a_restore_policy_that_can_undo_the_off_is_a_caveat() {
    let (_, pdu, device) = start(json!({})).await;
    assert_eq!(device.read().await.unwrap().caveat, None);
    pdu.patch(OUTLET, json!({"PowerRestorePolicy": "AlwaysOn"}));
    assert!(device.read().await.unwrap().caveat.unwrap().contains("set it to LastState"));
}

#[tokio::test]
async fn a_name_in_the_address_must_be_the_outlets_label_or_else_its_name() {
    let (supply, pdu, unnamed) = start(json!({})).await;
    let named = Device::open(spec(&pdu, &format!("{OUTLET}?name=Outlet%201")));
    assert!(named.driver.profile().identified_by_address);
    assert!(!unnamed.driver.profile().identified_by_address);
    let (place, gate) = (named.place().await, CountingGate::default());

    pdu.patch(OUTLET, json!({"UserLabel": "worker-2"}));
    let said = failure(named.read().await, ErrorKind::WrongMachine);
    assert!(said.contains("named `worker-2`, not `Outlet 1`"), "{said}");
    failure(named.switch_at(Switch::Off, &place, &gate).await, ErrorKind::WrongMachine);
    assert_eq!(supply.commands(), []);
    Device::open(spec(&pdu, &format!("{OUTLET}?name=worker-2"))).read().await.unwrap();
}

#[tokio::test]
async fn an_off_whose_connection_broke_is_sent_again_after_a_look_at_the_outlet() {
    let (supply, pdu, device) = start(json!({})).await;
    answer(&pdu, 1, is_command, Reply::hang_up());
    device.switch(Switch::Off).await.0.unwrap();
    let asked = pdu.take_requests().into_iter().skip_while(|it| !is_command(it));
    assert_eq!(Vec::from_iter(asked.map(|it| it.method)), ["POST", "GET", "POST"]);
    assert!(!supply.is_on());
}

#[test]
fn an_outlet_has_one_place_and_takes_only_a_name() {
    let open = |address: String| Registry::default().open(support::spec(&address, "a", "b"));
    for address in [
        format!("redfish://pdu.example{OUTLET}"),
        format!("redfish+https://PDU.example.:443{OUTLET}/?name=a b"),
        format!("redfish+http://pdu.example{OUTLET}?name=c"),
    ] {
        let profile = open(address).unwrap().profile().clone();
        assert_eq!(profile.place, format!("redfish://pdu.example{OUTLET}"));
        assert!(profile.is_outlet);
    }
    for query in ["", "name=", "name=a&name=b", "nme=a", "name=a#b"] {
        let error = open(format!("redfish://pdu.example{OUTLET}?{query}")).err().unwrap();
        assert!(error.message.contains("takes only `?name=NAME`"), "{query}");
    }
    assert!(open(format!("redfish://bmc.example{SYSTEM}?name=a")).is_err());
}

#[tokio::test]
async fn a_reply_counts_only_for_the_resource_that_was_asked_for() {
    const ALIAS: &str = "/redfish/v1/PowerEquipment/RackPDUs/1/Outlets/01";
    let machine = Machine::new();
    let (supply, pdu, outlet) = start_with(Bmc::builder().machine(&machine), json!({})).await;
    [&machine, &supply].iter().for_each(|it| it.set_on(false));
    let redirect = |from, to| answer(&pdu, 1, at(from), Reply::new(307).header("location", to));

    redirect(ALIAS, OUTLET);
    let said = failure(Device::open(spec(&pdu, ALIAS)).read().await, ErrorKind::Device);
    assert!(said.contains(&format!("with the outlet {OUTLET};")), "{said}");
    for has_types in [true, false] {
        if !has_types {
            [SYSTEM, OUTLET].iter().for_each(|it| pdu.patch(it, json!({"@odata.type": null})));
        }
        redirect(OUTLET, SYSTEM);
        assert!(failure(outlet.read().await, ErrorKind::Device).contains("not an Outlet"));
        redirect(SYSTEM, OUTLET);
        let read = Device::open(spec(&pdu, SYSTEM)).read().await;
        assert!(failure(read, ErrorKind::Device).contains("not a ComputerSystem"));
    }
}
