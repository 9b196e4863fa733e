//! The report of a dry run, from what the devices have said.

use std::collections::BTreeMap;

use fencegate_drivers::{BarrierState, Error, ErrorKind, Findings, Permission, Power, Reading};
use fencegate_proto::v1::{
    self, Check, CheckKind, CheckOutcome, CheckReport, ErrorReason, EventKind, Failure,
};

use super::events::Note;
use super::failure::{Outcome, device_failure, doubts_the_machine, failure, nowhere};
use super::isolation;
use crate::inventory::{Barrier, Coverage, Source};
use crate::rules::{Entry, Evidence, State, identity};

/// Whether an off would be allowed, by each device or feed that gave a reading.
pub type Permissions = BTreeMap<Source, Result<Permission, Error>>;

/// What one device would bring to a fence.
#[derive(Default)]
struct Fitness {
    checks: Vec<Check>,
    can_confirm: bool,
    can_switch: bool,
}

/// `claim` is the caller's disagreement with the inventory, and `doubt` that of a device.
pub fn of_devices(
    evidence: &Evidence,
    mut permissions: Permissions,
    claim: Option<Box<Failure>>,
    doubt: Option<Box<Failure>>,
) -> CheckReport {
    let target = &evidence.request.target;
    let all: Vec<_> =
        target.sources().map(|it| assess(evidence, it, permissions.remove(&it))).collect();
    let (devices, feeds) = all.split_at(target.devices.len());
    let confirming = devices.iter().filter(|device| device.can_confirm).count();
    let needed = if target.confirm_all { devices.len() } else { 1 };
    let feeds_fit = !feeds.is_empty() && feeds.iter().all(|it| it.can_confirm && it.can_switch);
    let fit = (confirming >= needed
        && !evidence.devices.is_absent_everywhere()
        && devices.iter().any(|device| device.can_switch))
        || feeds_fit;

    let [claim, doubt] = [claim, doubt].map(|it| it.map(|it| failed(CheckKind::Identity, &it)));
    let checks = claim.iter().cloned().chain(all.into_iter().flat_map(|it| it.checks)).collect();
    let mut report =
        CheckReport { target: target.name.clone(), fit, feeds_fit, checks, ..<_>::default() };
    if let Some(check) = claim.or(doubt).or_else(|| failures(&report).find(|_| !fit).cloned()) {
        blame(&mut report, &check);
    }
    report
}

/// Adds the dry run of each of the target's barriers. A fence needs none of them.
pub fn add_barriers(
    report: &mut CheckReport,
    state: &State,
    target: &Entry,
    all: Vec<Result<Findings, Error>>,
) {
    let (mut working, mut ports_shut) = (Vec::new(), 0);
    for (barrier, findings) in target.barriers.iter().zip(all) {
        let address = &barrier.driver.profile().address;
        let is_in_use = state.placements.find(state.machines.get(target.id), barrier).is_some();
        let checks = match findings {
            Err(error) => vec![failed(CheckKind::Barrier, &device_failure(address, &error))],
            Ok(Findings { reading, identity, permission }) => {
                working.push(barrier.place());
                let is_shut = reading.state == BarrierState::Blocked && !is_in_use;
                ports_shut += usize::from(barrier.covers.network && is_shut);
                let said = format!("it says {}", reading.raw);
                let standing = match reading.state == BarrierState::Open || is_in_use {
                    true => passed(CheckKind::Barrier, &said),
                    false => unverified(
                        CheckKind::Barrier,
                        &format!("{said}, but not by a hold, so the gateway would not lift it"),
                    ),
                };
                vec![
                    standing,
                    finding(CheckKind::Identity, identity),
                    finding(CheckKind::Permission, permission),
                ]
            }
        };
        report.checks.extend(checks.into_iter().map(|it| Check { device: address.clone(), ..it }));
    }
    let ports = target.barriers.iter().filter(|barrier| barrier.covers.network).count();
    let are_not_its_ports = ports_shut == ports.max(1) && report.power() == v1::Power::On;
    if are_not_its_ports {
        let message = "the machine is on although all of its `ports` are shut down";
        let remedy = "list the switch ports that it really uses; these would prove nothing";
        report.checks.push(failed(
            CheckKind::Barrier,
            &failure(ErrorReason::IdentityMismatch, message, remedy),
        ));
    }
    let works =
        |it: &Barrier| working.contains(&it.place()) && !(are_not_its_ports && it.covers.network);
    report.coverage = isolation::coverage(&Coverage::of(&target.barriers, works));
}

/// Adds a check of the target as a whole.
pub fn add(report: &mut CheckReport, kind: CheckKind, finding: Outcome<&str>) {
    let check = finding.map_or_else(|failure| failed(kind, &failure), |text| passed(kind, text));
    // A maintenance explains a silent device, so it is the chief obstacle.
    if (report.fit || kind == CheckKind::Maintenance) && check.outcome() == CheckOutcome::Failed {
        blame(report, &check);
    }
    report.checks.push(check);
}

/// The event for a probe, if it has found other faults than the one before.
pub fn news(before: Option<&CheckReport>, now: &CheckReport) -> Option<Note> {
    let faults = |report| failures(report).map(|it| (&it.device, it.error)).collect::<Vec<_>>();
    (before.map(faults).unwrap_or_default() != faults(now)).then(|| match failures(now).next() {
        None => Note::new(EventKind::ProbeRecovered, "fit to fence again"),
        Some(check) => {
            let verdict = if now.fit { "fit to fence, but" } else { "not fit to fence:" };
            let message = format!("{verdict} {}; {}", check.message, check.remedy);
            Note { error: check.error(), ..Note::new(EventKind::ProbeFailed, message) }
        }
    })
}

fn assess(
    evidence: &Evidence,
    source: Source,
    permission: Option<Result<Permission, Error>>,
) -> Fitness {
    let (target, reached) = (&evidence.request.target, passed(CheckKind::Reach, "it answers"));
    let address = target.address(source);
    let mut fitness = match (evidence.last(source).map(|last| &last.result), permission) {
        (Some(Ok(reading)), Some(permission)) if reading.absent => {
            let power = match evidence.devices.is_absent_everywhere() {
                false => passed(CheckKind::Power, &format!("it says {}", reading.raw)),
                true => failed(CheckKind::Power, &nowhere()),
            };
            let checks = vec![reached, power, assess_permission(address, permission)];
            Fitness { checks, can_confirm: target.confirm_all, can_switch: false }
        }
        (Some(Ok(reading)), Some(permission)) => Fitness {
            can_confirm: reading.power != Power::Unknown,
            can_switch: permission.is_ok(),
            checks: vec![
                reached,
                passed(CheckKind::Login, "it lets the gateway read the machine"),
                assess_identity(evidence, source, reading),
                assess_power(address, reading),
                assess_permission(address, permission),
            ],
        },
        (Some(Err(error)), _) => {
            let kind = match error.kind() {
                ErrorKind::Auth | ErrorKind::Refused => CheckKind::Login,
                _ if doubts_the_machine(error) => CheckKind::Identity,
                _ => CheckKind::Reach,
            };
            Fitness {
                checks: vec![failed(kind, &device_failure(address, error))],
                ..<_>::default()
            }
        }
        _ => Fitness::default(),
    };
    fitness.checks.iter_mut().for_each(|check| check.device = address.into());
    fitness
}

fn assess_identity(evidence: &Evidence, source: Source, reading: &Reading) -> Check {
    let (target, reported, kind) =
        (&evidence.request.target, &reading.identity, CheckKind::Identity);
    let is_verified = identity::verified(&evidence.request, target.device(source), reported);
    if matches!(source, Source::Feed(_)) {
        match target.profile(source).is_outlet && target.profile(source).identified_by_address {
            true => passed(kind, "the outlet has the expected name"),
            false => unverified(kind, "an outlet cannot show which machine it feeds"),
        }
    } else if target.profile(source).identified_by_address {
        match is_verified {
            true => passed(kind, "it is the expected instance"),
            false => Check {
                remedy: "expect the node's providerID, so that a rebuilt node is caught".into(),
                ..unverified(kind, "its instance was compared with no providerID")
            },
        }
    } else if is_verified {
        passed(kind, &format!("it reports {reported}, as expected"))
    } else {
        let remedy = "give the target an `identity`, so that a wrong address is caught";
        let message = format!("it reports {reported}, which was compared with nothing");
        let remedy = if reported.is_empty() { "" } else { remedy }.into();
        Check { remedy, ..unverified(kind, &message) }
    }
}

fn assess_power(address: &str, reading: &Reading) -> Check {
    if reading.power != Power::Unknown {
        let mut said = format!("it says {}", reading.raw);
        if !reading.early_off.is_zero() {
            said += &format!("; it can say off early, so a fence waits {:?}", reading.early_off);
        }
        return match &reading.caveat {
            Some(caveat) => unverified(CheckKind::Power, &format!("{said}; {caveat}")),
            None => passed(CheckKind::Power, &said),
        };
    }
    let message = format!("{address} says {}, which proves nothing", reading.raw);
    let remedy = "check the device; it cannot confirm a fence in this state";
    failed(CheckKind::Power, &failure(ErrorReason::DeviceError, message, remedy))
}

fn assess_permission(address: &str, permission: Result<Permission, Error>) -> Check {
    match permission {
        Ok(permission) => finding(CheckKind::Permission, permission),
        Err(error) => failed(CheckKind::Permission, &device_failure(address, &error)),
    }
}

fn finding(kind: CheckKind, found: Permission) -> Check {
    match found {
        Permission::Granted(how) => passed(kind, &how),
        Permission::Unverified(why) => unverified(kind, &why),
        _ => unverified(kind, "the driver cannot tell"),
    }
}

pub fn failures(report: &CheckReport) -> impl Iterator<Item = &Check> {
    report.checks.iter().filter(|check| check.outcome() == CheckOutcome::Failed)
}

fn blame(report: &mut CheckReport, check: &Check) {
    report.fit = false;
    report.error = check.error;
    report.message = check.message.clone();
    report.remedy = check.remedy.clone();
}

fn passed(kind: CheckKind, message: &str) -> Check {
    let (kind, outcome) = (kind.into(), CheckOutcome::Passed.into());
    Check { kind, outcome, message: fencegate_drivers::printable(message), ..Check::default() }
}

fn unverified(kind: CheckKind, message: &str) -> Check {
    Check { outcome: CheckOutcome::Unverified.into(), ..passed(kind, message) }
}

fn failed(kind: CheckKind, failure: &Failure) -> Check {
    Check {
        outcome: CheckOutcome::Failed.into(),
        error: failure.reason,
        remedy: failure.remedy.clone(),
        ..passed(kind, &failure.message)
    }
}
