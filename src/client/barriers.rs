//! Barriers in words. Scripts search the output of `fence` for "off", so none of them is that.

use fencegate_proto::v1::{Barrier, BarrierState, CheckReport, Coverage, Hold, HoldState};

use super::words::{Word, count, list};

/// Completes "isolated from".
pub fn coverage(coverage: &Coverage) -> String {
    let network = coverage.network.then(|| "the network".to_owned());
    let drivers = coverage.csi_drivers.join(", ");
    let volumes = (!drivers.is_empty()).then(|| format!("the volumes of {drivers}"));
    list(network.into_iter().chain(volumes), " and ")
}

pub fn line(barrier: &Barrier) -> String {
    let (state, note) = (barrier.state().word(), note(barrier));
    list([format!("{} is {state}", barrier.address), note].into_iter(), ": ")
}

/// Whatever the one word for its state leaves out.
pub fn note(barrier: &Barrier) -> String {
    let is_foreign = barrier.state() == BarrierState::Blocked && !barrier.placed_by_gateway;
    let is_current = barrier.message.is_empty() && barrier.state() != BarrierState::Lifting;
    let notes = [
        barrier.blind.then(|| "BLIND: a lift would go unnoticed".into()),
        Some(barrier.message.clone()),
        (is_current && !barrier.raw.is_empty()).then(|| format!("it says {}", barrier.raw)),
        is_foreign.then(|| "someone else blocked it, so a release leaves it".into()),
    ];
    list(notes.into_iter().flatten(), "; ")
}

pub fn is_settled(barrier: &Barrier) -> bool {
    barrier.state() == BarrierState::Blocked && !barrier.blind
}

/// What a list of holds says about this one's isolation.
pub fn of_hold(hold: &Hold) -> String {
    let standing = match hold.barriers.iter().all(is_settled) && hold.isolated_time.is_some() {
        _ if hold.barriers.is_empty() => "",
        true if hold.state() == HoldState::Confirmed => "isolated",
        true => "isolated, and may still be running",
        false => "NOT fully isolated",
    };
    let breaches = hold.barrier_breach_count as usize;
    let breaches = (breaches > 0).then(|| format!("barrier breached {}", count(breaches, "time")));
    list([standing.into()].into_iter().chain(breaches), "; ")
}

/// What would still work if the target's devices were dead. Empty if nothing would.
pub fn second_way(report: &CheckReport) -> String {
    let feeds = report.feeds_fit.then(|| "its feeds".to_owned());
    let isolation = report.coverage.as_ref().map(|it| format!("isolation from {}", coverage(it)));
    list(feeds.into_iter().chain(isolation), "; ")
}
