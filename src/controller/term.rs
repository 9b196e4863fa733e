//! One term as leader. It starts from nothing, so its silence clocks do too, and
//! dropping it stops all of its work.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kube::Api;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::{self, JoinSet};
use tokio::time::{Instant, sleep};

use super::cluster::{AttachmentObject, NodeObject};
use super::crd::{FencingPolicy, NodeFence, Reason};
use super::leader::LeaseDeadline;
use super::rules::ClusterCache;
use super::watches::{self, Cached};
use super::{Controller, fenceability, news, pass, policy_status, prober};

const TICK: Duration = Duration::from_millis(100);
/// Each tick scans every node, so past a thousand nodes the ticks come less often.
const TICK_PER_NODE: Duration = Duration::from_micros(100);
/// When thousands of nodes are silent, each waits longer: about 50 passes a second in all.
const PAUSE_PER_BUSY_NODE: Duration = Duration::from_millis(20);
/// Finding the suspects scans every node, so in a storm it is done once for many ended passes.
const SCAN_PAUSE_PER_BUSY_NODE: Duration = Duration::from_micros(200);
const MAX_DETECTIONS: usize = 16;
const MAX_READERS: usize = 32;
/// Some of them may be waiting for a dead device.
const MAX_NEW_SUSPECTS: usize = 512;

pub struct Term {
    pub controller: Arc<Controller>,
    pub deadline: Arc<LeaseDeadline>,
    /// Held from counting the switch-offs under way to recording one more.
    pub admission: tokio::sync::Mutex<()>,
    /// Held from suspecting a node to opening its incident. Without it, the requests for thousands
    /// of silent nodes would take turns, and no incident would open until nearly all did.
    pub detections: Semaphore,
    /// Held while a pass reads its incident's objects. Without it, thousands of passes would each
    /// keep half of theirs in memory while they wait for the API server.
    pub readers: Semaphore,
    /// The same, for a node that has no incident yet.
    pub new_suspects: Semaphore,
    cache: Mutex<ClusterCache>,
    /// Nodes whose objects have changed. Their next pass starts without its pause.
    changed_nodes: Mutex<HashSet<String>>,
}

impl Term {
    pub fn new(controller: Arc<Controller>, deadline: Arc<LeaseDeadline>) -> Arc<Self> {
        let mut cache = ClusterCache::default();
        let now = controller.started.elapsed();
        cache.life.api_time_at_zero = deadline.won_at.and_then(|it| it.checked_sub(now).ok());
        cache.clocks.restart(now);
        Arc::new(Self {
            controller,
            deadline,
            admission: tokio::sync::Mutex::default(),
            detections: Semaphore::new(MAX_DETECTIONS),
            readers: Semaphore::new(MAX_READERS),
            new_suspects: Semaphore::new(MAX_NEW_SUSPECTS),
            cache: cache.into(),
            changed_nodes: Mutex::default(),
        })
    }

    /// The rules' monotonic clock.
    pub fn now(&self) -> Duration {
        self.controller.started.elapsed()
    }

    pub fn cache(&self) -> MutexGuard<'_, ClusterCache> {
        let mut cache = self.cache.lock();
        let since = self.deadline.in_touch_since();
        cache.note_contact(since.saturating_duration_since(self.controller.started));
        cache
    }

    pub fn wake(&self, node: &str) {
        self.changed_nodes.lock().insert(node.into());
    }
}

pub async fn run(controller: Arc<Controller>, deadline: Arc<LeaseDeadline>) {
    controller.metrics.lead();
    let cluster = &controller.cluster;
    let term = Term::new(Arc::clone(&controller), deadline);
    let mut background = JoinSet::new();
    let lists = [
        follow(&mut background, &term, cluster.nodes().node_leases()),
        follow::<NodeObject>(&mut background, &term, Api::all(cluster.client())),
        follow::<NodeFence>(&mut background, &term, Api::all(cluster.client())),
        follow::<FencingPolicy>(&mut background, &term, Api::all(cluster.client())),
        follow::<AttachmentObject>(&mut background, &term, Api::all(cluster.client())),
    ];
    if futures::future::try_join_all(lists).await.is_err() {
        return;
    }
    // From here on all nodes' clocks run together, so a storm shows before any wait is over.
    term.cache().clocks.restart(term.now());
    tracing::info!("watching {} nodes", term.cache().nodes.len());
    // Boxed, so that the runtime's code for a task is compiled once for them all.
    background.extend([
        fenceability::run(Arc::clone(&term)).boxed(),
        policy_status::run(Arc::clone(&term)).boxed(),
        prober::run(Arc::clone(&term)).boxed(),
        news::run(Arc::clone(&term)).boxed(),
        pass::answer_dry_runs(Arc::clone(&term)).boxed(),
    ]);
    tokio::select! {
        () = dispatch(&term) => {}
        // A cache with a part missing must not be acted on.
        failure = background.join_next() => tracing::error!("a watch has failed: {failure:?}"),
    }
}

pub(super) fn follow<K: Cached + 'static>(
    tasks: &mut JoinSet<()>,
    term: &Arc<Term>,
    api: Api<K>,
) -> oneshot::Receiver<()> {
    let (term, (listed, list)) = (Arc::clone(term), oneshot::channel());
    tasks.spawn(async move { watches::follow(&term, api, listed).await }.boxed());
    list
}

/// Starts a pass for each node that is suspect or has a NodeFence, and never two for one node.
pub async fn dispatch(term: &Arc<Term>) {
    let mut passes = JoinSet::new();
    let mut running: HashMap<task::Id, String> = HashMap::new();
    let mut next_pass: HashMap<String, Instant> = HashMap::new();
    let (mut suspects, mut storm) = (HashSet::new(), false);
    loop {
        let mut wanted: BTreeSet<String> = {
            let (mut cache, now) = (term.cache(), term.now());
            cache.probes = term.controller.prober.answers().lost();
            let earlier =
                std::mem::replace(&mut suspects, cache.find_suspects(now).into_iter().collect());
            suspects.difference(&earlier).for_each(|node| term.wake(node));
            let is_storm = cache.clocks.storm(now).is_some();
            if std::mem::replace(&mut storm, is_storm) != is_storm {
                tracing::warn!(
                    "a storm of silent nodes has {}",
                    if is_storm { "begun" } else { "ended" }
                );
            }
            term.controller.metrics.observe(&cache, storm);
            let own_node = term.controller.own_node.as_ref();
            let open = cache.incidents.values().filter(|it| it.is_open());
            let mut statuses = open.filter_map(|it| it.status.as_ref());
            term.deadline.ask_for_successor(
                statuses.any(|it| it.reason == Reason::OwnNode && Some(&it.node) == own_node),
            );
            let fenced = cache.incidents.values().map(|incident| &incident.node);
            suspects.iter().chain(fenced).cloned().collect()
        };
        next_pass.retain(|node, _| wanted.contains(node));
        let busy: HashSet<&String> = running.values().collect();
        // A change to a node whose pass is running is kept for its next pass.
        for node in term.changed_nodes.lock().extract_if(|node| !busy.contains(node)) {
            next_pass.remove(&node);
        }
        let now = Instant::now();
        wanted.retain(|node| {
            !busy.contains(node) && next_pass.get(node).is_none_or(|due| *due <= now)
        });
        for node in wanted {
            let pass = pass::run(Arc::clone(term), node.clone());
            #[cfg(test)]
            let pass = crate::testing::simulation::inherit(pass).map(Option::unwrap_or_default);
            running.insert(passes.spawn(pass).id(), node);
        }

        let nodes = term.cache().nodes.len().try_into().unwrap_or(u32::MAX);
        let mut ended = tokio::select! {
            Some(ended) = passes.join_next_with_id() => Some(ended),
            () = sleep(TICK.max(TICK_PER_NODE.saturating_mul(nodes))) => None,
        };
        let busy = suspects.len().try_into().unwrap_or(u32::MAX);
        let least_pause = PAUSE_PER_BUSY_NODE.saturating_mul(busy);
        sleep(SCAN_PAUSE_PER_BUSY_NODE.saturating_mul(busy)).await;
        while let Some(outcome) = ended {
            let (id, pause) = outcome.unwrap_or_else(|failure| (failure.id(), pass::RETRY));
            let pause = if pause.is_zero() { pause } else { pause.max(least_pause) };
            next_pass.extend(running.remove(&id).map(|node| (node, Instant::now() + pause)));
            ended = passes.try_join_next_with_id();
        }
    }
}
