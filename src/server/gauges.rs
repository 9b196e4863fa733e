//! The gateway's metrics and readiness.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fencegate_proto::v1::{BarrierState, HoldState};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::news::News;
use crate::api::CallCounts;
use crate::api::{Census, Lists};
use crate::engine::Locked;
use crate::leader::{LeaderStatus, Leadership};
use crate::metrics::Readiness;
use crate::rules::HoldStatus;
use crate::troubles::{OLD_HOLD, Troubles};
use crate::views::{self, METERS};

/// The methods that wait for a write to the store.
const WRITERS: [&str; 10] = [
    "Fence",
    "Isolate",
    "ConfirmIsolated",
    "Release",
    "ConfirmOff",
    "PowerOff",
    "PowerOn",
    "AttestOff",
    "EndAttestation",
    "SetMaintenance",
];

pub fn registry(leadership: &Leadership, calls: &CallCounts, news: &Arc<News>) -> Registry {
    // A series that appears at 1 shows no increase.
    for method in WRITERS {
        for result in ["OK", "STORE_UNAVAILABLE"] {
            drop(calls.get_or_create(&[("method", method), ("result", result)]));
        }
    }
    let mut registry = crate::metrics::registry("fencegate");
    registry.register("calls", "Calls answered, by method and result", calls.clone());
    METERS.register(&mut registry);
    news.notifier.register(&mut registry);
    registry.register_collector(Box::new(Gauges(leadership.clone(), Arc::clone(news))));
    registry
}

pub fn readiness(leadership: &Leadership) -> Readiness {
    match leadership.status() {
        LeaderStatus::Leader(gateway) => match gateway.check_lease().and(gateway.store_health()) {
            Ok(()) => Ok("leader"),
            Err(failure) => Err(failure.message),
        },
        LeaderStatus::Standby(_) => Ok("standby"),
        LeaderStatus::Unable(cause) => Err(cause),
    }
}

struct Gauges(Leadership, Arc<News>);

impl fmt::Debug for Gauges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let gateway = self.0.gateway().ok();
        for (name, help, value) in [
            ("leader", "Whether this process leads.", gateway.is_some()),
            ("store_writable", "Whether it could write its state.", readiness(&self.0).is_ok()),
        ] {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            gauge.encode_gauge(&i64::from(value))?;
        }
        let mut troubles = Troubles::default();
        if let Some(gateway) = gateway {
            encode_census(&Lists(&gateway).census(), &mut encoder)?;
            troubles = gateway.inspect(troubles_of);
        }
        // Whatever the counters have shown in this scrape must have its name in it too.
        self.1.look();
        for (event, target) in self.1.notifier.recent() {
            troubles.add(event.word(), &target);
        }
        troubles.encode("target", &mut encoder)
    }
}

/// Who is behind the counts of the census.
fn troubles_of(Locked { state, probes, .. }: &Locked) -> Troubles {
    let mut troubles = Troubles::default();
    probes.iter().filter(|(_, it)| !it.fit).for_each(|(name, _)| troubles.add("unfit", name));
    let mut add = |target: &str, found: &[(&'static str, bool)]| {
        found.iter().filter(|(_, is_so)| *is_so).for_each(|(it, _)| troubles.add(it, target));
    };
    for hold in state.holds.0.rows().values() {
        let shown = views::hold(HoldStatus::of(hold, state));
        let age = state.now.wall.duration_since(hold.created).try_into().unwrap_or(Duration::ZERO);
        let found = [
            ("breach", shown.state() == HoldState::Breached),
            ("hold_old", age > OLD_HOLD),
            ("hold_orphaned", shown.orphaned),
            ("hold_blind", shown.blind),
            ("not_off", !shown.barriers.is_empty() && shown.state() != HoldState::Confirmed),
        ];
        add(&shown.target, &found);
    }
    let placements = state.placements.0.rows().values();
    for placement in placements.filter(|it| it.is_wanted() || it.is_lifting()) {
        let shown = views::isolation::barrier(placement.into());
        let found = [
            ("barrier_open", matches!(shown.state(), BarrierState::Open | BarrierState::Blocking)),
            ("barrier_blind", placement.live.is_blind),
            ("barrier_lifting", shown.state() == BarrierState::Lifting),
        ];
        add(&shown.target, &found);
    }
    troubles
}

fn encode_census(census: &Census, encoder: &mut DescriptorEncoder<'_>) -> fmt::Result {
    census.drivers.iter().for_each(|driver| METERS.expect(driver));
    let oldest = usize::try_from(census.oldest_hold.as_secs()).unwrap_or(usize::MAX);
    for (name, help, value) in [
        ("targets", "Targets in the inventory.", census.targets),
        ("targets_unfit", "Targets that their latest probe found unfit to fence.", census.unfit),
        ("holds_orphaned", "Holds on a machine that no target leads to.", census.orphaned),
        ("holds_blind", "Confirmed or breached holds whose machine cannot be read.", census.blind),
        ("holds_isolating", "Holds that isolate a machine not proven off.", census.isolating),
        (
            "barriers_blind",
            "Barriers that a hold wants, and that cannot be read.",
            census.blind_barriers,
        ),
        ("oldest_hold_age_seconds", "Age of the oldest standing hold.", oldest),
    ] {
        encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)?;
    }
    let help = "Spent part of the fullest budget.";
    let mut usage =
        encoder.encode_descriptor("budget_usage_ratio", help, None, MetricType::Gauge)?;
    usage.encode_gauge(&census.budget_usage)?;

    let help = "Standing holds, by state.";
    let mut holds = encoder.encode_descriptor("holds", help, None, MetricType::Gauge)?;
    for (name, state) in [
        ("pending", HoldState::Pending),
        ("confirmed", HoldState::Confirmed),
        ("unconfirmed", HoldState::Unconfirmed),
        ("breached", HoldState::Breached),
    ] {
        let count = census.holds.iter().filter(|found| **found == state).count();
        holds.encode_family(&[("state", name)])?.encode_gauge(&count)?;
    }

    let help = "Barriers in use, by state.";
    let mut barriers = encoder.encode_descriptor("barriers", help, None, MetricType::Gauge)?;
    for (name, state) in [
        ("open", BarrierState::Open),
        ("blocking", BarrierState::Blocking),
        ("blocked", BarrierState::Blocked),
        ("lifting", BarrierState::Lifting),
    ] {
        let count = census.barriers.iter().filter(|found| **found == state).count();
        barriers.encode_family(&[("state", name)])?.encode_gauge(&count)?;
    }
    Ok(())
}
