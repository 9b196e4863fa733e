//! The messages of `fencegate.v1` that show a part of the state.

use std::time::SystemTime;

use fencegate_drivers::{Identity, Power};
use fencegate_proto::v1;
use jiff::Timestamp;

use super::{causes, isolation};
use crate::inventory::{Budget, Device, Origin, Source};
use crate::rules::identity::{is_callers_machine, verified};
use crate::rules::{
    self, Attestation, BarrierStatus, BootStatus, Confirmed, Entry, Evidence, HoldState,
    HoldStatus, MaintenanceStatus, Observation, Proof, Released, Standard, State, judge,
};

pub fn stamp(time: Timestamp) -> Option<prost_types::Timestamp> {
    Some(SystemTime::from(time).into())
}

pub fn power(power: Power) -> v1::Power {
    match power {
        Power::On => v1::Power::On,
        Power::Off => v1::Power::Off,
        Power::Changing => v1::Power::Changing,
        Power::Suspended => v1::Power::Suspended,
        Power::Unknown => v1::Power::Unknown,
    }
}

fn identity(identity: &Identity) -> Option<v1::Identity> {
    (!identity.is_empty()).then(|| v1::Identity {
        uuid: identity.uuid().map(|uuid| uuid.to_string()).unwrap_or_default(),
        serial: identity.serial().unwrap_or_default().into(),
        provider_id: String::new(),
    })
}

/// `None` for an attempt that failed.
pub fn reading(address: &str, seen: &Observation) -> Option<v1::Reading> {
    let reading = seen.result.as_ref().ok()?;
    Some(v1::Reading {
        device: address.into(),
        power: power(reading.power).into(),
        raw: reading.raw.clone(),
        start_time: stamp(seen.began.wall),
        end_time: stamp(seen.ended.wall),
        identity: identity(&reading.identity),
    })
}

pub fn latest_readings(evidence: &Evidence) -> Vec<v1::Reading> {
    let target = &evidence.request.target;
    evidence.latest().filter_map(|seen| reading(target.address(seen.source), seen)).collect()
}

pub fn attestation(attestation: &Attestation) -> v1::Attestation {
    v1::Attestation {
        actor: attestation.actor.clone(),
        reason: attestation.reason.clone(),
        create_time: stamp(attestation.created),
        expire_time: stamp(attestation.expires),
    }
}

pub fn maintenance(
    MaintenanceStatus { target, maintenance }: MaintenanceStatus,
) -> v1::Maintenance {
    v1::Maintenance {
        target,
        actor: maintenance.actor,
        reason: maintenance.reason,
        create_time: stamp(maintenance.created),
        expire_time: stamp(maintenance.expires),
    }
}

pub fn hold(status: HoldStatus) -> v1::Hold {
    let HoldStatus { hold, is_orphaned, last_read, is_blind, barriers } = status;
    let (state, deadline) = match &hold.state {
        HoldState::Pending(fence) => (v1::HoldState::Pending, Some(fence.deadline)),
        HoldState::Confirmed { .. } => (v1::HoldState::Confirmed, None),
        HoldState::Unconfirmed => (v1::HoldState::Unconfirmed, None),
        HoldState::Breached => (v1::HoldState::Breached, None),
    };
    v1::Hold {
        id: hold.id,
        target: hold.machine.name,
        owner: hold.owner,
        reason: hold.reason,
        state: state.into(),
        create_time: stamp(hold.created),
        deadline_time: deadline.and_then(stamp),
        off_since_time: hold.state.off_since().and_then(stamp),
        found_on: hold.found_on,
        off_may_have_been_sent: hold.offs_sent > 0,
        breach_count: hold.breaches,
        attestation: hold.attestation.as_ref().map(attestation),
        orphaned: is_orphaned,
        last_read_time: last_read.and_then(stamp),
        blind: is_blind,
        barriers: isolation::of_hold(barriers, hold.isolation.as_ref().and_then(|it| it.heard)),
        isolated_time: hold.isolation.as_ref().and_then(|it| stamp(it.proven?)),
        barrier_breach_count: hold.isolation.map_or(0, |it| it.breaches),
    }
}

pub fn holds(holds: Vec<HoldStatus>) -> Vec<v1::Hold> {
    holds.into_iter().map(hold).collect()
}

pub fn released(released: Released, lifting: Vec<BarrierStatus>) -> v1::ReleaseResponse {
    v1::ReleaseResponse {
        released: holds(released.dropped),
        off_may_have_been_sent: released.off_sent,
        found_on: released.found_on,
        breached: released.breached,
        remaining: holds(released.remaining),
        lifting: isolation::barriers(lifting),
    }
}

pub fn target(state: &State, target: &Entry, last_probe: Option<v1::CheckReport>) -> v1::Target {
    let device = |device: &Device| {
        let profile = device.driver.profile();
        v1::Device { address: profile.address.clone(), driver: profile.driver.into() }
    };
    let provider = |origin| match origin {
        Origin::Inventory => String::new(),
        Origin::Provider(at) => state.providers[at].address.clone(),
    };
    let budget = |(budget, max_off): (&Budget, usize)| v1::Budget {
        selector: budget.selector.0.clone(),
        provider: budget.origin.map(provider).unwrap_or_default(),
        max_off: max_off.try_into().unwrap_or(u32::MAX),
    };
    let age = last_probe.as_ref().and_then(|probe| {
        let checked = SystemTime::try_from(probe.check_time?).ok()?;
        SystemTime::from(state.now.wall).duration_since(checked).unwrap_or_default().try_into().ok()
    });
    let of = state.machines.get(target.id);
    v1::Target {
        name: target.name.clone(),
        labels: (*target.labels).clone(),
        identity: identity(&target.identity),
        devices: target.devices.iter().map(device).collect(),
        feeds: target.feeds.iter().map(device).collect(),
        addresses: target.addresses.iter().map(ToString::to_string).collect(),
        barriers: target.barriers.iter().map(|it| isolation::configured(state, of, it)).collect(),
        last_probe,
        last_probe_age: age,
        budgets: state.budgets.covering(of).into_iter().map(budget).collect(),
        held: state.holds.0.any_about(of.machine, |_| true),
        maintenance: state.maintenance(target.id).map(maintenance),
        charged: state.budgets.is_charged(of),
        provider: provider(target.origin),
    }
}

/// The confirmation without its attempts, and the sentence for the history.
pub fn confirmation(
    evidence: &Evidence,
    it: &Confirmed,
    now: Timestamp,
) -> (v1::Confirmation, String) {
    let (target, readings) = (&evidence.request.target, || it.readings.iter());
    let caveat = readings().rev().find_map(|seen| seen.result.as_ref().ok()?.caveat.clone());
    let mut shown = v1::Confirmation {
        target: target.name.clone(),
        readings: readings()
            .filter_map(|seen| reading(target.address(seen.source), seen))
            .collect(),
        on_agents_word: readings().any(|seen| target.profile(seen.source).second_hand),
        caveat: caveat.unwrap_or_default(),
        off_since_time: stamp(it.off_since),
        confirm_time: stamp(now),
        found_on: it.found_on,
        held: it.hold_id.is_some(),
        hold_id: it.hold_id.clone().unwrap_or_default(),
        crash_dump: it.crash_dump.as_ref().map(causes::crash_dump).unwrap_or_default(),
        has_event_log: evidence.device_with_log().is_some(),
        ..v1::Confirmation::default()
    };
    let (basis, by) = match &it.proof {
        Proof::Readings(at) => {
            let source = Source::Device(*at);
            if let Some(Ok(last)) = evidence.last(source).map(|last| &last.result) {
                shown.identity = identity(&last.identity);
                shown.identity_verified =
                    verified(&evidence.request, &target.devices[*at], &last.identity);
            }
            shown.device = target.address(source).into();
            (v1::Basis::Readings, format!("by readings from {}", shown.device))
        }
        Proof::Feeds => (v1::Basis::Feeds, "by readings from all of its feeds".into()),
        Proof::Attestation(attested) => {
            shown.attestation = Some(attestation(&attested.0));
            (v1::Basis::Attestation, format!("on the word of {}", attested.0.actor))
        }
    };
    shown.set_basis(basis);
    let but = if shown.caveat.is_empty() { "" } else { "; caveat: " };
    let summary = format!("confirmed off {by}{but}{}", shown.caveat);
    (shown, summary)
}

pub fn maintenance_set(
    state: &State,
    target: &Entry,
    previous: Option<MaintenanceStatus>,
) -> v1::SetMaintenanceResponse {
    v1::SetMaintenanceResponse {
        maintenance: state.maintenance(target.id).map(maintenance),
        previous: previous.map(maintenance),
        power_off_pending: state.is_power_off_pending(target.id),
    }
}

/// `attempts` are the call's failed readings. A device that has answered since is not among them.
pub fn status(
    state: &State,
    evidence: &Evidence,
    mut attempts: Vec<v1::Attempt>,
) -> v1::GetPowerStatusResponse {
    let (target, readings) = (&evidence.request.target, latest_readings(evidence));
    attempts.retain(|attempt| readings.iter().all(|it| it.device != attempt.device));
    let agreed = rules::power(state, evidence);
    let shows_expected = |(at, device)| match evidence.last(Source::Device(at)).map(|it| &it.result)
    {
        Some(Ok(last)) if last.power == agreed => {
            is_callers_machine(&evidence.request, device, &last.identity)
        }
        _ => false,
    };
    v1::GetPowerStatusResponse {
        target: target.name.clone(),
        power: power(agreed).into(),
        expected_identity_verified: target.devices.iter().enumerate().any(shows_expected),
        readings,
        failed_attempts: attempts,
        attestation: match judge(state, evidence, Standard::Glance) {
            Ok(Proof::Attestation(attested)) => Some(attestation(&attested.0)),
            _ => None,
        },
        holds: holds(state.holds_on(target.id)),
        power_on_pending: state.is_power_on_pending(target.id),
        boot: BootStatus::of(state, evidence).map(causes::boot),
        maintenance: state.maintenance(target.id).map(maintenance),
    }
}
