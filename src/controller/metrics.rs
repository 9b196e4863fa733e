//! The controller's Prometheus metrics. On a standby every gauge is zero.

use std::fmt;
use std::sync::Arc;

use fencegate_proto::v1::ErrorReason;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::crd::{Kind, Phase, Reason};
use super::news;
use super::rules::{Cause, ClusterCache};
use crate::notify::Notifier;
use crate::troubles::Troubles;

type Label = [(&'static str, String); 1];

const OUTCOMES: [&str; 7] =
    ["evicted", "isolated", "drain_timeout", "wrong_machine", "came_back", "dry_run", "cancelled"];
/// The reasons for which the rules block an incident, besides the gateway's refusals.
const BLOCKS: [Reason; 17] = {
    use Reason::*;
    [
        BarrierBreached,
        ControlPlane,
        DrainTimeout,
        FenceAfterNever,
        GatewayTooOld,
        KubernetesRefused,
        Lifting,
        MaxConcurrent,
        NotBack,
        NotCovered,
        OwnNode,
        Paused,
        Quorum,
        Storm,
        TooOften,
        Unverified,
        WrongMachine,
    ]
};
const STEPS: [Phase; 7] = {
    use Phase::*;
    [Suspect, Fencing, Evicting, Draining, Halted, Releasing, Returning]
};
const STEP_BUCKETS: [f64; 11] = [0.5, 1., 2., 5., 10., 30., 60., 120., 300., 600., 1800.];

pub struct Metrics {
    incidents: Family<Label, Counter>,
    steps: Family<Label, Histogram, fn() -> Histogram>,
    blocked: ByReason,
    unfenceable: ByReason,
    storm: Gauge,
    leader: Gauge,
    troubles: Arc<Mutex<Troubles>>,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let metrics = Self {
            incidents: Family::default(),
            steps: Family::new_with_constructor(|| Histogram::new(STEP_BUCKETS)),
            blocked: ByReason::new(&BLOCKS),
            unfenceable: ByReason::new(&[]),
            storm: Gauge::default(),
            leader: Gauge::default(),
            troubles: Arc::default(),
        };
        // A counter that appears at 1 shows no increase.
        for outcome in OUTCOMES {
            metrics.incidents.get_or_create(&[("outcome", outcome.into())]).inc_by(0);
        }
        for phase in STEPS {
            drop(metrics.steps.get_or_create(&step(phase)));
        }
        let mut registry = crate::metrics::registry("fencegate_controller");
        registry.register("incidents", "Incidents, by how they ended", metrics.incidents.clone());
        registry.register(
            "step_seconds",
            "Time that incidents spent in each step",
            metrics.steps.clone(),
        );
        registry.register(
            "blocked_incidents",
            "Incidents that need attention",
            metrics.blocked.gauges.clone(),
        );
        registry.register(
            "unfenceable_nodes",
            "Nodes that cannot be fenced",
            metrics.unfenceable.gauges.clone(),
        );
        registry.register("storm", "Whether many nodes are silent together", metrics.storm.clone());
        registry.register("leader", "Whether this process leads", metrics.leader.clone());
        (metrics, registry)
    }

    /// Adds the series that name nodes. `notifier` knows what has happened lately.
    pub fn register_troubles(&self, registry: &mut Registry, notifier: &Notifier) {
        let (lasting, notifier) = (Arc::clone(&self.troubles), notifier.clone());
        registry.register_collector(Box::new(NodeTroubles { lasting, notifier }));
    }

    pub fn incident_ended(&self, outcome: &str) {
        self.incidents.get_or_create(&[("outcome", outcome.into())]).inc();
    }

    pub fn step_ended(&self, phase: Phase, seconds: f64) {
        self.steps.get_or_create(&step(phase)).observe(seconds);
    }

    pub fn lead(&self) {
        self.leader.set(1);
    }

    pub fn stand_by(&self) {
        self.leader.set(0);
        self.observe(&ClusterCache::default(), false);
    }

    pub fn observe(&self, cache: &ClusterCache, storm: bool) {
        *self.troubles.lock() = troubles_of(cache);
        self.storm.set(storm.into());
        let statuses = cache.incidents.values().filter_map(|incident| incident.status.as_ref());
        self.blocked
            .count(statuses.filter(|it| it.is(Kind::Blocked)).map(|it| it.reason.to_string()));
        let verdicts = cache.nodes.values().filter_map(|node| node.fenceable.as_ref());
        self.unfenceable.count(verdicts.filter(|(status, _)| status != "True").map(|(_, why)| why));
    }
}

fn troubles_of(cache: &ClusterCache) -> Troubles {
    let mut troubles = Troubles::default();
    for status in cache.incidents.values().filter_map(|incident| incident.status.as_ref()) {
        if status.is(Kind::Blocked) {
            let trouble = match status.reason {
                Reason::WrongMachine => "wrong_machine",
                Reason::NotBack => "not_back",
                _ if news::is_in_maintenance(status) => "maintenance",
                _ => "blocked",
            };
            troubles.add(trouble, &status.node);
        }
        if news::is_left_off(cache, status) {
            troubles.add("left_off", &status.node);
        }
    }
    for node in cache.nodes.values() {
        if node.fenceable.as_ref().is_some_and(|(status, _)| status != "True") {
            troubles.add("unfenceable", &node.name);
        }
    }
    troubles
}

#[derive(Debug)]
struct NodeTroubles {
    lasting: Arc<Mutex<Troubles>>,
    notifier: Notifier,
}

impl Collector for NodeTroubles {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut troubles = self.lasting.lock().clone();
        for (event, node) in self.notifier.recent().iter().filter(|(it, _)| it.is_default()) {
            troubles.add(event.word(), node);
        }
        troubles.encode("node", &mut encoder)
    }
}

fn step(phase: Phase) -> Label {
    [("step", format!("{phase:?}").to_lowercase())]
}

/// A gauge for each known reason. A kubelet can write any text into its Node's conditions,
/// so all others count as one.
struct ByReason {
    gauges: Family<Label, Gauge>,
    known: Vec<(String, Gauge)>,
}

impl ByReason {
    /// For the reasons of the gateway's refusals, and these.
    fn new(own: &[Reason]) -> Self {
        let errors = (1..).map_while(|number| ErrorReason::try_from(number).ok());
        let causes = errors.map(Cause::Gateway).chain([Cause::NoGateway, Cause::Slow]);
        let reasons = causes.map(Cause::reason).chain(own.iter().cloned());
        let gauges = Family::<Label, Gauge>::default();
        let known = reasons.map(|it| it.to_string()).chain(["Other".into()]).map(|reason| {
            let gauge = gauges.get_or_create_owned(&[("reason", reason.clone())]);
            (reason, gauge)
        });
        Self { known: known.collect(), gauges }
    }

    fn count(&self, reasons: impl Iterator<Item = impl AsRef<str>>) {
        let (mut counts, other) = (vec![0; self.known.len()], self.known.len() - 1);
        for reason in reasons {
            let at = self.known.iter().position(|(known, _)| known == reason.as_ref());
            counts[at.unwrap_or(other)] += 1;
        }
        for ((_, gauge), count) in self.known.iter().zip(counts) {
            gauge.set(count);
        }
    }
}

#[cfg(test)]
mod tests {
    use prometheus_client::encoding::text::encode;

    use super::*;

    #[test]
    fn made_up_reasons_add_no_series() {
        let (metrics, registry) = Metrics::new();
        let scrape = || {
            let mut text = String::new();
            encode(&mut text, &registry).unwrap();
            text
        };
        let before = scrape();
        metrics.unfenceable.count(["Invented", "\"}\n", "UnknownTarget"].iter());
        let after = scrape();
        assert_eq!(after.lines().count(), before.lines().count());
        assert!(after.contains("unfenceable_nodes{reason=\"Other\"} 2\n"), "{after}");
        assert!(after.contains("unfenceable_nodes{reason=\"UnknownTarget\"} 1\n"), "{after}");
    }
}
