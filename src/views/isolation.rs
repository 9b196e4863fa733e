//! Barriers and isolations, as messages and in words. None of them says "off".

use fencegate_drivers::BarrierState;
use fencegate_proto::v1::{self, ErrorReason, Failure};
use jiff::Timestamp;

use super::{device_failure, failure, stamp};
use crate::inventory::{Barrier, Coverage};
use crate::rules::isolation::{Isolated, NotIsolated, Terms};
use crate::rules::{BarrierStatus, Evidence, HoldStatus, Request, State, Subject};

const LIST_EVERY_PORT: &str = "treat the machine as connected; list every one of its switch ports under `ports`, and none of another machine";

pub fn coverage(coverage: &Coverage) -> Option<v1::Coverage> {
    let csi_drivers = coverage.csi_drivers.iter().cloned().collect();
    (!coverage.is_empty()).then_some(v1::Coverage { network: coverage.network, csi_drivers })
}

/// Completes "cut off from".
pub fn words(coverage: &Coverage) -> String {
    let drivers = Vec::from_iter(coverage.csi_drivers.iter().map(String::as_str)).join(", ");
    match (coverage.network, drivers.is_empty()) {
        (true, true) => "the network".into(),
        (true, false) => format!("the network and the volumes of {drivers}"),
        (false, false) => format!("the volumes of {drivers}"),
        (false, true) => "anything".into(),
    }
}

pub fn barrier(it: BarrierStatus) -> v1::Barrier {
    let said = it.last_answer.as_ref().map(|(_, reading)| reading);
    let state = match said.map(|reading| reading.state) {
        _ if !it.is_wanted => v1::BarrierState::Lifting,
        Some(BarrierState::Blocking) => v1::BarrierState::Blocking,
        _ if it.blocked_since.is_some() => v1::BarrierState::Blocked,
        _ => v1::BarrierState::Open,
    };
    let (message, remedy) = match &it.obstacle {
        _ if !it.is_configured => (
            "the configuration no longer has this barrier".into(),
            "list it again; or lift it by hand, and run `fencegate release --override-isolation`"
                .into(),
        ),
        Some(error) => (error.to_string(), device_failure(&it.address, error).remedy),
        None => (String::new(), said.filter(|_| it.is_wanted).map_or("", |it| it.remedy).into()),
    };
    v1::Barrier {
        coverage: coverage(&it.covers),
        state: state.into(),
        raw: said.map(|reading| reading.raw.clone()).unwrap_or_default(),
        last_read_time: it.last_answer.as_ref().and_then(|(at, _)| stamp(at.wall)),
        blocked_since_time: it.blocked_since.and_then(stamp),
        placed_by_gateway: it.is_placed,
        blind: it.is_blind,
        address: it.address,
        driver: it.driver,
        target: it.target,
        message,
        remedy,
    }
}

pub fn barriers(all: Vec<BarrierStatus>) -> Vec<v1::Barrier> {
    all.into_iter().map(barrier).collect()
}

/// A hold's barriers. Its ports are not in force if the machine was `heard` from behind them.
pub fn of_hold(mut all: Vec<BarrierStatus>, heard: Option<Timestamp>) -> Vec<v1::Barrier> {
    let is_outdated = |it: &BarrierStatus| it.blocked_since.is_some() && it.blocked_since < heard;
    if all.iter().filter(|it| it.covers.network).all(is_outdated) {
        let ports = all.iter_mut().filter(|it| it.covers.network);
        for (_, said) in ports.filter_map(|it| it.last_answer.as_mut()) {
            said.raw += ", but the machine has been heard from since";
            (said.state, said.remedy) = (BarrierState::Blocking, LIST_EVERY_PORT);
        }
    }
    barriers(all)
}

/// One of a target's barriers, whether or not it is in use.
pub fn configured(state: &State, of: Subject, it: &Barrier) -> v1::Barrier {
    let in_use = state.placements.find(of, it).filter(|it| it.is_wanted() || it.is_lifting());
    let profile = it.driver.profile();
    v1::Barrier {
        address: profile.address.clone(),
        driver: profile.driver.into(),
        target: of.entry.name.clone(),
        coverage: coverage(&it.covers),
        ..in_use.map(|it| barrier(it.into())).unwrap_or_default()
    }
}

/// The sentence for the history.
pub fn summary(proof: &Isolated) -> String {
    format!("isolated from {}; the machine may still be running", words(&proof.coverage))
}

pub fn proof(state: &State, evidence: &Evidence, terms: &Terms, it: Isolated) -> v1::Isolation {
    let (request, hold) = (&evidence.request, state.holds.get(evidence.hold));
    v1::Isolation {
        target: request.target.name.clone(),
        hold_id: request.hold_id().into(),
        coverage: coverage(&it.coverage),
        barriers: hold
            .map(|it| super::hold(HoldStatus::of(it, state)).barriers)
            .unwrap_or_default(),
        isolated_since_time: stamp(it.since),
        confirm_time: stamp(state.now.wall),
        addresses_verified: !terms.expected_addresses.is_empty()
            && !request.target.addresses.is_empty(),
    }
}

pub fn why_not(why: NotIsolated, request: &Request) -> Box<Failure> {
    let (id, longer) = (request.hold_id(), "call again, with a longer timeout");
    let (message, remedy) = match why {
        NotIsolated::Hopeless(address, error) | NotIsolated::Failing(address, error) => {
            return device_failure(&address, &error);
        }
        NotIsolated::Silent(address) => {
            let message = format!("{address}: no answer within {:?}", request.timeout());
            let remedy = "check the device and the route to it, or allow a longer timeout";
            return failure(ErrorReason::Unreachable, message, remedy);
        }
        NotIsolated::Unwanted(None) => (
            format!("hold {id} does not isolate the machine"),
            "isolate the target under this hold",
        ),
        NotIsolated::Unwanted(Some(address)) => (
            format!("hold {id} has not placed {address}"),
            "isolate the target again under this hold",
        ),
        NotIsolated::Says(address, reading) => match reading.state {
            BarrierState::Blocked => {
                (format!("{address} says {}, but not yet steadily", reading.raw), longer)
            }
            BarrierState::Blocking if !reading.remedy.is_empty() => {
                (format!("{address} says {}", reading.raw), reading.remedy)
            }
            _ => (
                format!("{address} says {}", reading.raw),
                "treat the machine as connected; check the device, and whether something else undoes the block",
            ),
        },
        NotIsolated::LateLift(address) => (
            format!("an earlier lift of {address} got no answer, and may land for a minute"),
            longer,
        ),
        NotIsolated::HeardSince(address, shut) => (
            format!(
                "{address} has been down since {shut:.0}, but a caller has heard from the machine since"
            ),
            LIST_EVERY_PORT,
        ),
    };
    failure(ErrorReason::NotIsolated, message, remedy)
}
