//! One look at one node: open an incident if it is due, and advance those that exist.

mod act;
mod grounds;
mod reboot;
mod report;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::SemaphorePermit;
use tokio::time::timeout;

pub use self::act::answer_dry_runs;
use super::cluster::ApiError;
use super::crd::NodeFence;
use super::rules::{self, Facts, Incident, Node, Reading, Step, Trouble, Workload};
use super::term::Term;

/// After the API server failed.
pub const RETRY: Duration = Duration::from_secs(1);

/// Between looks at the power of a node whose kubelet is as late as it usually is.
const LATE_POLL: Duration = Duration::from_secs(2);
/// Between looks at the power of a node whose probe is lost. A heartbeat ends them.
const UNANSWERED_POLL: Duration = Duration::from_secs(1);
/// Between looks at a node that heartbeats, is unhealthy and is left alone.
const UNHEALTHY_POLL: Duration = Duration::from_secs(20);

/// Gives the time until the node should be looked at again.
pub async fn run(term: Arc<Term>, node: String) -> Duration {
    let has_incidents = term.cache().incidents.of(&node).next().is_some();
    let turn = if has_incidents { &term.readers } else { &term.new_suspects }.acquire().await.ok();
    // Boxed, so that a pass that waits for its turn is small.
    pause_after(&node, Box::pin(reconcile(&term, &node, turn)).await)
}

fn pause_after(node: &str, outcome: Result<Duration, ApiError>) -> Duration {
    match outcome {
        Ok(pause) => pause,
        // Something changed after it was read, so read again and decide again.
        Err(ApiError::Conflict) => Duration::ZERO,
        Err(error) => {
            tracing::warn!(node, "{error}");
            RETRY
        }
    }
}

async fn reconcile(
    term: &Term,
    node: &str,
    mut turn: Option<SemaphorePermit<'_>>,
) -> Result<Duration, ApiError> {
    let known: Vec<Incident> = term.cache().incidents.of(node).cloned().collect();
    let (mut pause, mut busy) = (Duration::from_secs(60 * 60), Vec::new());
    for incident in &known {
        match rest_of_finished(term, incident, &known) {
            Some(rest) => pause = pause.min(rest),
            None => busy.push(incident),
        }
    }
    let mut fences = current_fences(term, node, busy).await?;
    if !fences.iter().any(|fence| Incident::from(fence).is_open()) {
        // A reader's turn is too scarce to keep while a device is asked.
        turn = turn.filter(|_| known.is_empty());
        match detect(term, node).await? {
            Detection::Quiet => {}
            Detection::Exempt(recheck) => pause = pause.min(recheck),
            Detection::Opened(fence) => {
                let incident = Incident::from(&*fence);
                term.cache().incidents.insert(incident.uid.clone(), incident);
                // The finished ones can wait.
                fences = vec![*fence];
            }
        }
    }
    let incidents: Vec<Incident> = fences.iter().map(Incident::from).collect();
    let rivals = incidents.iter().map(|incident| rules::rival(incident, &incidents));
    let mut ordered: Vec<_> = fences.into_iter().zip(rivals).collect();
    // Those that must yield run first, before their rival moves on and its state here is stale.
    ordered.sort_by_key(|(_, rival)| rival.is_none());
    for (fence, rival) in ordered {
        let incident = Incident::from(&fence);
        let is_outnumbered = rules::is_outnumbered(&incident, &known);
        let facts = Facts { incident, rival, is_outnumbered, ..Facts::default() };
        let outcome = Box::pin(act::advance(term, fence, facts, turn.take())).await;
        pause = pause.min(pause_after(node, outcome));
    }
    Ok(pause)
}

/// How long a finished incident needs nothing. A node has up to a dozen, and to read them all in
/// each pass would slow down the one that is open.
fn rest_of_finished(term: &Term, incident: &Incident, all: &[Incident]) -> Option<Duration> {
    let incident = Some(incident).filter(|it| !it.is_open())?.clone();
    let (now, is_outnumbered) =
        ((term.controller.wall_clock)(), rules::is_outnumbered(&incident, all));
    match rules::next_step(&Facts { now, incident, is_outnumbered, ..Facts::default() }) {
        Step::Wait(rest) => Some(rest),
        _ => None,
    }
}

/// Reads them afresh: the watch may lag behind the controller's own writes.
async fn current_fences(
    term: &Term,
    node: &str,
    known: Vec<&Incident>,
) -> Result<Vec<NodeFence>, ApiError> {
    let mut fences = Vec::new();
    for incident in known {
        match term.controller.cluster.fences().fence(incident).await? {
            Some(fence) => fences.push(fence),
            None => drop(term.cache().incidents.remove(&incident.uid)),
        }
    }
    fences.retain(|fence| Incident::from(fence).node == node);
    Ok(fences)
}

enum Detection {
    Quiet,
    /// Left alone for now. A pod may yet be bound to it, so look again after this time.
    Exempt(Duration),
    Opened(Box<NodeFence>),
}

fn suspicion(term: &Term, name: &str) -> Option<Trouble> {
    term.cache().suspicion(name, term.now())
}

async fn read(term: &Term, node: &Node) -> Option<Reading> {
    term.cache().note_question(&node.name, term.now());
    let (_, reading) = term.controller.gateway.read(node.targets(), node, "").await;
    let mut cache = term.cache();
    cache.note_reading(&node.name, &reading);
    reading.ok().inspect(|reading| cache.note_boot(&node.name, reading, term.now()))
}

/// Whether the very machine of a node whose probe is lost reads off. A dead BMC must not put off
/// the incident that the Lease is about to open.
async fn is_off_early(term: &Term, name: &str) -> bool {
    let (node, left) = {
        let cache = term.cache();
        let Some(node) = cache.nodes.get(name) else { return false };
        let after = cache.policy_for(node).map_or(Duration::ZERO, |(_, it)| it.suspect_after.0);
        (node.clone(), after.saturating_sub(cache.silence(name, term.now())))
    };
    let reading = timeout(left, read(term, &node)).await.ok().flatten();
    reading.is_some_and(|reading| reading.off && reading.is_verified)
}

async fn detect(term: &Term, name: &str) -> Result<Detection, ApiError> {
    let Some(trouble) = suspicion(term, name) else { return Ok(Detection::Quiet) };
    if trouble == Trouble::Unanswered && !Box::pin(is_off_early(term, name)).await {
        let is_unchanged = suspicion(term, name) == Some(Trouble::Unanswered);
        return Ok(Detection::Exempt(if is_unchanged { UNANSWERED_POLL } else { Duration::ZERO }));
    }
    // For these, silence is to be expected. Only a machine that is off is worth an incident.
    let is_excused = |node: &&Node| node.deleting || trouble == Trouble::Late;
    let excused = term.cache().nodes.get(name).filter(is_excused).cloned().map(Box::new);
    if let Some(node) = excused
        && !Box::pin(read(term, &node)).await.is_some_and(|reading| reading.off)
    {
        let silence = term.cache().silence(name, term.now());
        return Ok(Detection::Exempt(LATE_POLL.max(rules::backoff(silence))));
    }
    let turn = term.detections.acquire().await;
    // Boxed, so that a pass that waits for its turn is small.
    Box::pin(open_if_due(term, name, trouble, turn.ok())).await
}

async fn open_if_due(
    term: &Term,
    name: &str,
    trouble: Trouble,
    turn: Option<SemaphorePermit<'_>>,
) -> Result<Detection, ApiError> {
    let cluster = &term.controller.cluster;
    // Ask the API server: the node may be fine, and only the watch stalled.
    let nodes = cluster.nodes();
    let heartbeat = nodes.heartbeat(name).await?;
    term.cache().observe(name, heartbeat, term.now());
    if suspicion(term, name).as_ref() != Some(&trouble) {
        return Ok(Detection::Exempt(Duration::ZERO));
    }
    let (node, workload) = tokio::try_join!(nodes.node(name), workload(term, name))?;
    let Some(node) = node.as_ref().map(Node::from) else { return Ok(Detection::Exempt(RETRY)) };
    let silence = term.cache().silence(name, term.now());
    if let Some((_, why)) = rules::exemption(&node, &workload, silence) {
        tracing::debug!(node = name, "left alone. {why}");
        if let Trouble::Unhealthy(_) = trouble {
            return Ok(Detection::Exempt(UNHEALTHY_POLL));
        }
        // A dead device must not keep other nodes waiting.
        drop(turn);
        // Spare machines that are switched off must not look like a storm.
        read(term, &node).await;
        return Ok(Detection::Exempt(rules::backoff(silence) * 2));
    }
    if !term.deadline.is_valid() {
        return Ok(Detection::Exempt(RETRY));
    }
    cluster.fences().open_fence(name).await.map(|fence| Detection::Opened(Box::new(fence)))
}

async fn workload(term: &Term, node: &str) -> Result<Workload, ApiError> {
    let mut attachments: Vec<_> = term.cache().attachments.of(node).cloned().collect();
    attachments.sort_by(|a, b| a.volume.cmp(&b.volume));
    term.controller.cluster.pods().workload(node, attachments).await
}
