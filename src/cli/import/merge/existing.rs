//! Compares the imported machines with a configuration's targets.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;

use fencegate_drivers::{Identity, SystemUuid};

use crate::cli::import::access::Access;
use crate::cli::import::machines::{Machine, MachineList};
use crate::cli::import::wiring::Kind;
use crate::inventory::{Device, Target};

#[derive(Default)]
pub struct Existing<'a> {
    names: HashMap<&'a str, &'a Target>,
    /// By [`Place::host`].
    devices: HashMap<&'a str, Vec<(&'a Target, &'a Device)>>,
    /// What only one machine can have, with its kind.
    marks: HashMap<(&'static str, String), &'a Target>,
}

/// A device's canonical address, without the identity that picks a Redfish system.
#[derive(PartialEq)]
struct Place<'a> {
    scheme: &'a str,
    /// With the port, unless that is the usual one.
    host: &'a str,
    path: &'a str,
}

impl<'a> Place<'a> {
    fn new(place: &'a str) -> Self {
        let (scheme, rest) = place.split_once("://").unwrap_or(("", place));
        let rest = rest.split('?').next().unwrap_or_default();
        let (host, path) = rest.split_once('/').unwrap_or((rest, ""));
        Self { scheme, host, path }
    }
}

fn uuids(identity: &Identity) -> impl Iterator<Item = (&'static str, String)> {
    identity.uuid().into_iter().flat_map(SystemUuid::keys).map(|key| ("UUID", key.to_string()))
}

fn identity<'a>(target: &'a Target, device: &'a Device) -> &'a Identity {
    device.identity.as_ref().unwrap_or(&target.identity)
}

impl<'a> Existing<'a> {
    pub fn new(targets: &'a [Arc<Target>]) -> Self {
        let mut existing = Self::default();
        for target in targets.iter().map(Arc::as_ref) {
            existing.names.insert(&target.name, target);
            for device in &target.devices {
                let host = Place::new(&device.driver.profile().place).host;
                existing.devices.entry(host).or_default().push((target, device));
            }
            let own = target.devices.iter().filter_map(|device| device.identity.as_ref());
            let marks = (own.chain([&target.identity]).flat_map(uuids))
                .chain(target.addresses.iter().map(|it| ("IP address", it.to_string())))
                .chain(target.barriers.iter().map(|it| ("switch port", it.place().to_owned())));
            existing.marks.extend(marks.map(|mark| (mark, target)));
        }
        existing
    }

    /// Keeps the new machines, leaves out those in conflict, and counts those that are there.
    pub fn sift(&self, list: &mut MachineList, access: &Access) -> usize {
        let mut present = 0;
        for machine in mem::take(&mut list.machines) {
            // Its own `place` may be the system that --identify discovered behind the address.
            let place = access.open(&machine, true).map(|driver| driver.profile().place.clone());
            let known = machine.name.as_deref().and_then(|name| self.names.get(name));
            match (place, known) {
                (Ok(place), Some(target)) if is_same(&machine, &place, target) => {
                    present += 1;
                    list.warnings.extend(lacks(&machine, target).map(|what| {
                        let title = machine.title();
                        format!("{title}: its target lacks some of its {what}; add them by hand")
                    }));
                }
                (Ok(_), Some(_)) => {
                    let cause = "the target of that name has another BMC address or identity; \
                                 correct one of the two";
                    list.add(machine, Err(cause.into()));
                }
                (place, _) => {
                    let verdict = place.and_then(|place| self.check_new(&machine, &place));
                    list.add(machine, verdict);
                }
            }
        }
        present
    }

    fn check_new(&self, machine: &Machine, place: &str) -> Result<(), String> {
        let own = Place::new(place);
        let may_be_it = |(target, device): &&(&Target, &Device)| {
            let other = Place::new(&device.driver.profile().place);
            if !own.path.is_empty() && !other.path.is_empty() {
                return own.path == other.path;
            }
            // Without a path, the identity picks one of a Redfish service's systems.
            let can_pick = own.scheme == "redfish" && other.scheme == "redfish";
            !(can_pick && machine.identity.contradicts(identity(target, device)))
        };
        let same_bmc = self.devices.get(own.host).into_iter().flatten().find(may_be_it);
        let ports = machine.links.iter().filter(|link| link.kind == Kind::Port);
        let mut marks = uuids(&machine.identity)
            .chain(machine.addresses.all().iter().map(|it| ("IP address", it.to_string())))
            .chain(ports.map(|port| ("switch port", port.place.clone())));
        let shared = (same_bmc.map(|(target, _)| ("BMC", *target)))
            .or_else(|| marks.find_map(|mark| Some((mark.0, *self.marks.get(&mark)?))));
        shared.map_or(Ok(()), |(what, Target { name, .. })| {
            Err(format!("the target {name} has the same {what}; correct one of the two"))
        })
    }
}

fn is_same(machine: &Machine, place: &str, target: &Target) -> bool {
    target.devices.iter().any(|device| {
        let theirs = Place::new(&device.driver.profile().place);
        [place, machine.place.as_str()].into_iter().any(|own| Place::new(own) == theirs)
            && !machine.identity.contradicts(identity(target, device))
    })
}

/// With too few of these, a machine could pass for off or isolated.
fn lacks(machine: &Machine, target: &Target) -> Option<&'static str> {
    let feeds = target.feeds.iter().map(Device::place);
    let places: HashSet<_> = feeds.chain(target.barriers.iter().map(|it| it.place())).collect();
    if machine.links.iter().any(|link| !places.contains(link.place.as_str())) {
        return Some("outlets or ports");
    }
    let all = machine.addresses.all();
    all.iter().any(|address| !target.addresses.contains(address)).then_some("IP addresses")
}
