//! Decides whether a device leads to the machine that is meant.

use std::collections::BTreeMap;

use fencegate_drivers::{Error, ErrorKind, Identity, ProviderId, Reading, SystemUuid};
use serde::{Deserialize, Serialize};

use super::Request;
use crate::inventory::{Device, Target};

/// Where a device's address led, and what it found there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub place: String,
    pub uuid: Option<SystemUuid>,
}

impl Sighting {
    /// `reading`, with the UUID of an earlier sighting of the same place if it lacks one.
    pub fn updated(earlier: Option<&Self>, reading: &Reading) -> Self {
        let earlier = earlier.filter(|earlier| earlier.place == reading.place);
        Self {
            place: reading.place.clone(),
            uuid: reading.identity.uuid().or(earlier.and_then(|earlier| earlier.uuid)),
        }
    }
}

/// The machine that each device showed first, by the device's own place. A call
/// or a hold stays with that machine even if nobody named an identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FirstSeenMachines(BTreeMap<String, Sighting>);

impl FirstSeenMachines {
    pub fn check(&mut self, by: &Request, device: &Device, reading: &Reading) -> Result<(), Error> {
        let key = &device.driver.profile().place;
        let now = Sighting::updated(self.0.get(key), reading);
        let changed = self.0.get(key).is_some_and(|first| match first.uuid.zip(now.uuid) {
            Some((first, now)) => !first.matches(now),
            None => first.place != now.place,
        });
        if changed {
            return Err(mismatch(
                format!("it now leads to another machine than before ({})", reading.identity),
                "find out why the machine behind this address changed; a hold on the old one must be released",
            ));
        }
        let has_lost_its_uuid = now.uuid.is_some() && reading.identity.uuid().is_none();
        if has_lost_its_uuid
            && must_show_identity(device)
            && !verified(by, device, &reading.identity)
        {
            // No mismatch, which would end the call: a BMC may leave its UUID out of one answer.
            let message = "it no longer reports its UUID, so another machine may have the address";
            return Err(Error::new(ErrorKind::Device, message).with_remedy(
                "check which BMC has this address; if it is the right one, give the device `identity: unchecked`",
            ));
        }
        self.0.insert(key.clone(), now);
        Ok(())
    }

    /// Whether this is of a machine that has replaced the deleted one which was seen first.
    pub fn is_succeeded_by(&self, reading: &Reading) -> bool {
        let mut places = self.0.values().map(|first| Some(&first.place));
        self.0.len() == 1 && places.next() == Some(reading.replaces.as_ref())
    }

    pub fn has(&self, device: &str) -> bool {
        self.0.contains_key(device)
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }
}

/// What the inventory expects `device` to report.
pub fn declared<'a>(target: &'a Target, device: &'a Device) -> &'a Identity {
    device.identity.as_ref().unwrap_or(&target.identity)
}

/// The caller and the inventory must mean the same machine.
pub fn check_claim(request: &Request) -> Result<(), Error> {
    let Request { target, expected, expected_instance, .. } = request;
    if let Some(expected) = expected_instance
        && let Some(instance) =
            target.devices.iter().filter_map(instance_of).find(|it| it != expected)
    {
        return Err(mismatch(
            format!("the caller expects the instance {expected}, but the inventory has {instance}"),
            "if the node was rebuilt, change the device's address to its new providerID, or remove the target and let a provider find it",
        ));
    }
    if expected.contradicts(&target.identity) {
        return Err(mismatch(
            format!("the caller expects {expected}, but the inventory says {}", target.identity),
            "name the right target, or correct its `identity`, as after a new motherboard",
        ));
    }
    Ok(())
}

fn instance_of(device: &Device) -> Option<String> {
    match ProviderId::of_device(device.driver.profile())? {
        ProviderId::Instance(instance) => Some(instance),
        ProviderId::Uuid(_) => None,
    }
}

pub fn check_inventory(of: &Target, device: &Device, reported: &Identity) -> Result<(), Error> {
    compare(Who::Inventory, declared(of, device), device, reported)
}

pub fn check_caller(
    target: &Target,
    device: &Device,
    expected: &Identity,
    reported: &Identity,
) -> Result<(), Error> {
    if device.identity.is_none() {
        return compare(Who::Caller, expected, device, reported);
    }
    // The inventory ties this device's report to the target's own identity.
    compare(Who::Caller, &expected.unproven_by(&target.identity), device, reported).map_err(|e| {
        e.with_remedy("this device has its own `identity`, so give the target the `identity` that callers expect")
    })
}

/// Whether a report that passed the checks was compared with anything.
pub fn verified(request: &Request, device: &Device, reported: &Identity) -> bool {
    is_compared(declared(&request.target, device), reported)
        || is_callers_machine(request, device, reported)
}

/// Whether such a report shows the machine that the caller means, and not just the inventory's.
pub fn is_callers_machine(request: &Request, device: &Device, reported: &Identity) -> bool {
    let Request { target, expected, expected_instance, .. } = request;
    // To call a machine by its providerID is to expect that instance.
    let is_named = |instance| {
        expected_instance.as_ref() == Some(&instance)
            || ProviderId::parse(&target.name) == Some(ProviderId::Instance(instance))
    };
    instance_of(device).is_some_and(is_named)
        || is_compared(expected, reported)
        || (is_compared(expected, &target.identity)
            && is_compared(declared(target, device), reported))
}

fn is_compared(want: &Identity, reported: &Identity) -> bool {
    want.unproven_by(reported) != *want
}

fn must_show_identity(device: &Device) -> bool {
    !device.identity_unchecked && !device.driver.profile().identified_by_address
}

#[derive(Clone, Copy)]
enum Who {
    Inventory,
    Caller,
}

fn compare(who: Who, want: &Identity, device: &Device, reported: &Identity) -> Result<(), Error> {
    without!(Identity => return Ok(()));
    let remedy = match (who, &device.identity) {
        // A device's own `identity` would pass this check too, and leave the target's at odds
        // with what its node reports.
        (Who::Inventory, None) => {
            "check the device's address; after a new motherboard, change the target's `identity` to what it reports; only if its firmware reports another than the machine's system does, as OpenBMC can over IPMI, set that on the device"
        }
        (Who::Inventory, Some(_)) => {
            "check the device's address; after a new motherboard, change both its `identity` and the target's"
        }
        (Who::Caller, _) => {
            "check the target's name, the expected value and the device's address; if firmware reports another identity than the machine's own system does, give the target the system's `identity` and the device its own"
        }
    };
    let who = match who {
        Who::Inventory => "the inventory",
        Who::Caller => "the caller",
    };
    if want.contradicts(reported) {
        return Err(mismatch(format!("it reports {reported}, but {who} expects {want}"), remedy));
    }
    let unproven = want.unproven_by(reported);
    if !unproven.is_empty() && must_show_identity(device) {
        return Err(mismatch(
            format!("{who} expects {unproven}, which it cannot show: it reports {reported}"),
            "give the device an `identity` that it does report, or set `identity: unchecked`",
        ));
    }
    Ok(())
}

pub fn mismatch(message: String, remedy: &str) -> Error {
    Error::new(ErrorKind::WrongMachine, message).with_remedy(remedy)
}
