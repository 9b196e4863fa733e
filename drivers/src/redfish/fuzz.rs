//! Any reply to the request for a system, an outlet or a log.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

use super::log_page::{Member, Page};
use super::outlet::Outlet;
use super::reply::Reply;
use super::system::System;
use crate::fuzz::{Reach, assert_fit_to_show, assert_safe, assert_same_origin, response, secrets};
use crate::{LogEntry, Power, Switch};

const OUTLET: &str = "https://bmc.example/redfish/v1/PowerEquipment/RackPDUs/1/Outlets/7";

pub(crate) fn reply(body: &[u8]) -> Reach {
    log(body);
    system(body).max(outlet(body))
}

fn log(body: &[u8]) {
    let page = Page::of(&Reply::from(response(200, body)), "SEL", &secrets());
    assert!(page.newest.len() <= LogEntry::MAX);
    page.next.iter().for_each(assert_same_origin);
    for member in &page.newest {
        match member {
            Member::Entry(entry) => assert_fit_to_show(&entry.message),
            Member::Link(url) => assert_same_origin(url),
        }
    }
}

fn outlet(body: &[u8]) -> Reach {
    let (secrets, url) = (secrets(), OUTLET.parse().unwrap());
    let Ok(reply) = Reply::from(response(200, body)).into_resource(&secrets) else {
        return Reach::Bad;
    };
    let Ok(outlet) = Outlet::of(&reply, &url, &secrets).inspect_err(assert_safe) else {
        return Reach::Bad;
    };
    assert_fit_to_show(&outlet.raw);
    for to in [Switch::Off, Switch::On] {
        let Ok(target) = outlet.target(to).inspect_err(assert_safe) else { continue };
        assert_same_origin(target);
        assert!(reply.json["PowerControlLocked"] != true);
        assert!(!target.path().contains("/Outlets/") || target.as_str().starts_with(OUTLET));
    }
    let says_off =
        reply.json["PowerState"] == "Off" && reply.json["PowerStateInTransition"] != true;
    assert!(says_off || outlet.power != Power::Off);
    let is_here = reply.link(&reply.json).is_some();
    assert!(!is_here || System::of(&reply, &secrets).is_err(), "an outlet passes for a system");
    Reach::of(outlet.power)
}

fn system(body: &[u8]) -> Reach {
    let (secrets, failed) = (secrets(), Reply::from(response(400, body)));
    let explained = Reach::good_if(!failed.explanation(&secrets).is_empty());
    assert!(failed.into_resource(&secrets).inspect_err(assert_safe).is_err());

    let read = Reply::from(response(200, body)).into_resource(&secrets);
    let read = read.and_then(|reply| Ok((System::of(&reply, &secrets)?, reply.json)));
    let Ok((system, json)) = read.inspect_err(assert_safe) else { return explained };
    // The password goes wherever a link leads.
    let actions = system.reset.iter().flat_map(|reset| reset.target.iter().chain(&reset.info));
    actions.chain(&system.chassis).chain([&system.url]).for_each(assert_same_origin);
    assert!(system.place().eq_ignore_ascii_case("redfish://bmc.example/redfish/v1/Systems/1"));
    system.boot.iter().for_each(|boot| assert_fit_to_show(&boot.raw));
    let says_off = json["PowerState"] == "Off" && json["Status"]["State"] != "Absent";
    assert_eq!(system.power == Power::Off, says_off);
    if json["PowerState"].is_null() { explained } else { Reach::of(system.power) }
}
