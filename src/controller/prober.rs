//! Keeps a probe on each node whose policy asks for one. It outlasts the terms, so that a new
//! leader knows which nodes went silent while it stood by.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::probe::{self, Answer};
use super::rules::{LostProbes, Node};
use super::term::Term;

/// Between two looks at which nodes there are.
const INTERVAL: Duration = Duration::from_secs(1);
/// Between the starts of two probes, which also spreads their keepalives over each second.
const STAGGER: Duration = Duration::from_millis(2);
/// One address of each family is usual.
const MAX_ADDRESSES: usize = 4;
/// Descriptors for the API server, the gateway and the metrics.
const RESERVE: u64 = 256;

pub struct Prober {
    answers: Arc<Answers>,
    probes: Mutex<HashMap<String, Probe>>,
    max_probes: usize,
    gauge: Family<[(&'static str, &'static str); 1], Gauge>,
}

struct Probe {
    addresses: Vec<SocketAddr>,
    _task: AbortOnDropHandle<()>,
}

/// What the probes last reported.
pub struct Answers {
    started: Instant,
    answering: Mutex<HashSet<String>>,
    lost: Mutex<Arc<LostProbes>>,
}

impl Answers {
    pub fn report(&self, node: &str, answer: Answer) {
        match answer {
            Answer::Answering => self.answering.lock().insert(node.into()),
            _ => self.answering.lock().remove(node),
        };
        let mut lost = self.lost.lock();
        match (answer, lost.contains(node)) {
            (Answer::LostSince(since), false) => {
                tracing::debug!(node, "the kubelet's port has stopped answering");
                Arc::make_mut(&mut lost).lose(node, since.saturating_duration_since(self.started));
            }
            (Answer::Answering | Answer::Unknown, true) => {
                Arc::make_mut(&mut lost).forget(node, self.started.elapsed());
            }
            _ => {}
        }
    }

    pub fn lost(&self) -> Arc<LostProbes> {
        Arc::clone(&self.lost.lock())
    }
}

impl Prober {
    /// `started` is the zero of the rules' clock, and `descriptors` the limit on open files.
    pub fn new(started: Instant, descriptors: u64, registry: &mut Registry) -> Self {
        let (answering, lost, probes, gauge) = Default::default();
        let answers = Arc::new(Answers { started, answering, lost });
        let max_probes = descriptors.saturating_sub(RESERVE).try_into().unwrap_or(usize::MAX);
        let prober = Self { answers, probes, max_probes, gauge };
        let help = "Nodes whose kubelet port is probed, by what it does";
        registry.register("kubelet_probes", help, prober.gauge.clone());
        prober.count(0);
        prober
    }

    pub fn answers(&self) -> &Answers {
        &self.answers
    }

    /// Starts and stops probes. Says whether there is room for all.
    fn keep_on<'a>(&self, nodes: impl Iterator<Item = &'a Node>) -> bool {
        let addressed = nodes.map(|node| (node.name.as_str(), addresses(node)));
        let mut wanted: HashMap<_, _> = addressed.filter(|(_, it)| !it.is_empty()).collect();
        let (mut probes, total) = (self.probes.lock(), wanted.len());
        let is_outdated =
            |name: &String, probe: &mut Probe| wanted.get(name.as_str()) != Some(&probe.addresses);
        for (name, probe) in probes.extract_if(is_outdated) {
            drop(probe);
            self.answers.report(&name, Answer::Unknown);
        }
        wanted.retain(|name, _| !probes.contains_key(*name));
        let room = self.max_probes.saturating_sub(probes.len());
        for (turn, (name, addresses)) in (0..).zip(wanted).take(room) {
            let (answers, node, to) =
                (Arc::clone(&self.answers), name.to_owned(), addresses.clone());
            let task = tokio::spawn(async move {
                sleep(STAGGER * turn).await;
                probe::watch(&to, |answer| answers.report(&node, answer)).await;
            });
            probes.insert(name.into(), Probe { addresses, _task: AbortOnDropHandle::new(task) });
        }
        self.count(total);
        total <= self.max_probes
    }

    fn count(&self, total: usize) {
        let (answering, lost) = (self.answers.answering.lock().len(), self.answers.lost().count());
        let unknown = total.saturating_sub(answering + lost);
        for (state, nodes) in [("answering", answering), ("lost", lost), ("unknown", unknown)] {
            self.gauge.get_or_create(&[("state", state)]).set(nodes.try_into().unwrap_or(i64::MAX));
        }
    }
}

fn addresses(node: &Node) -> Vec<SocketAddr> {
    let ips = node.addresses.iter().filter(|_| node.kubelet_port != 0).take(MAX_ADDRESSES);
    ips.map(|ip| SocketAddr::new(*ip, node.kubelet_port)).collect()
}

/// Follows the term's Nodes and policies, which must have been listed, until it is dropped.
pub async fn run(term: Arc<Term>) {
    let mut had_room = true;
    loop {
        let has_room = {
            let cache = term.cache();
            let is_probed =
                |node: &&Node| cache.policy_for(node).is_some_and(|(_, it)| it.probe_kubelet);
            term.controller.prober.keep_on(cache.nodes.values().filter(is_probed))
        };
        if std::mem::replace(&mut had_room, has_room) && !has_room {
            tracing::warn!(
                "some nodes are not probed, for lack of file descriptors; raise the controller's \
                 limit on open files to the number of nodes plus {RESERVE}"
            );
        }
        sleep(INTERVAL).await;
    }
}
