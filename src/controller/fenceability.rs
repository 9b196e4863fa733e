//! Keeps each Node's Fenceable and FenceFallback conditions true to what a fence would meet.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::cluster::Fenceable;
use super::crd::Isolate;
use super::gateway::Fallbacks;
use super::rules::{Node, Standing};
use super::term::Term;

const INTERVAL: Duration = Duration::from_secs(60);
/// After a check that did not reach the gateway, or whose result could not be stored.
const RETRY: Duration = Duration::from_secs(10);
/// Ten checks a second at most, so a large cluster takes longer than `INTERVAL`.
const SPACING: Duration = Duration::from_millis(100);
const MAX_CHECKS: usize = 32;
/// The reasons of the FenceFallback condition if the machine can be isolated.
pub const PORTS: &str = "Ports";
pub const STORAGE: &str = "Storage";

/// When a node's next check is due. It is dropped if the Node comes to stand for another machine.
struct ScheduledCheck {
    due: Instant,
    uid: String,
    provider_id: String,
    system_uuid: String,
    /// Kept so that its message can follow a change of policy without asking a device.
    fit: Option<Fit>,
}

/// The verdict on a node that can be fenced, and the standing that its message tells of.
struct Fit(Fenceable, Standing);

/// How a node's check ended.
enum Checked {
    Fit(Fit),
    Unfit,
    /// It should be repeated soon.
    Failed,
}

impl ScheduledCheck {
    fn new(node: &Node, pause: Duration) -> Self {
        let Node { uid, provider_id, system_uuid, .. } = node.clone();
        Self { due: Instant::now() + pause, uid, provider_id, system_uuid, fit: None }
    }

    fn is_for(&self, node: &Node) -> bool {
        (&self.uid, &self.provider_id, &self.system_uuid)
            == (&node.uid, &node.provider_id, &node.system_uuid)
    }
}

pub async fn run(term: Arc<Term>) {
    let mut schedule: HashMap<String, ScheduledCheck> = HashMap::new();
    let mut checks: JoinSet<(Node, Checked)> = JoinSet::new();
    loop {
        sleep(SPACING).await;
        for (node, checked) in std::iter::from_fn(|| checks.try_join_next()).flatten() {
            let Some(next) = schedule.get_mut(&node.name).filter(|it| it.is_for(&node)) else {
                continue;
            };
            match checked {
                Checked::Fit(fit) => next.fit = Some(fit),
                Checked::Unfit => next.fit = None,
                Checked::Failed => *next = ScheduledCheck::new(&node, RETRY),
            }
        }
        let cache = term.cache();
        schedule.retain(|name, it| cache.nodes.get(name).is_some_and(|node| it.is_for(node)));
        if checks.len() >= MAX_CHECKS {
            continue;
        }
        // A node that has no check scheduled goes first.
        let due = |node: &&Node| schedule.get(&node.name).map(|it| it.due);
        let next =
            cache.nodes.values().min_by_key(due).filter(|it| due(it) <= Some(Instant::now()));
        if let Some(node) = next {
            schedule.insert(node.name.clone(), ScheduledCheck::new(node, INTERVAL));
            checks.spawn(check(Arc::clone(&term), node.clone()));
        } else if let Some((node, Fit(verdict, _))) = cache.nodes.values().find_map(|node| {
            let fit = &mut schedule.get_mut(&node.name)?.fit;
            Some((node, fit.take_if(|Fit(_, told)| *told != Standing::of(node, &cache))?))
        }) {
            checks.spawn(publish(Arc::clone(&term), node.clone(), verdict, None));
        }
    }
}

async fn check(term: Arc<Term>, node: Node) -> (Node, Checked) {
    let (verdict, fallbacks) = term.controller.gateway.check(&node).await;
    let fallback = fallbacks.map(|fallbacks| {
        let mut cache = term.cache();
        match fallbacks.barriers.is_empty() || !cache.nodes.contains_key(&node.name) {
            true => cache.barriers.remove(&node.name),
            false => cache.barriers.insert(node.name.clone(), fallbacks.barriers.clone()),
        };
        let isolate = cache.policy_for(&node).map_or(Isolate::Never, |(_, it)| it.isolate);
        fallback(&fallbacks, isolate)
    });
    let fallback =
        fallback.filter(|it| node.fallback != Some((it.reason.clone(), it.message.clone())));
    publish(term, node, verdict, fallback).await
}

/// Writes the verdict if it is news, and `fallback` if it is given.
async fn publish(
    term: Arc<Term>,
    node: Node,
    verdict: Fenceable,
    fallback: Option<Fenceable>,
) -> (Node, Checked) {
    let (is_fit, standing) = (verdict.status == "True", Standing::of(&node, &term.cache()));
    let mut shown = verdict.clone();
    if is_fit {
        shown.message += caveat(standing);
    }
    // The words of a fault may differ with each check.
    let changed = node.fenceable != Some((shown.status.into(), shown.reason.clone()))
        || (is_fit && node.fenceable_message != shown.message);
    if (changed || fallback.is_some()) && term.deadline.is_valid() {
        if changed && !is_fit {
            tracing::warn!(node = node.name, "cannot be fenced: {}", verdict.message);
        }
        let (nodes, fenceable) = (term.controller.cluster.nodes(), changed.then_some(&shown));
        if let Err(error) = nodes.set_fenceable(&node, fenceable, fallback.as_ref()).await {
            tracing::warn!(node = node.name, "cannot write the Fenceable condition: {error}");
            return (node, Checked::Failed);
        }
    }
    let checked = match verdict.status {
        "True" => Checked::Fit(Fit(verdict, standing)),
        "Unknown" => Checked::Failed,
        _ => Checked::Unfit,
    };
    (node, checked)
}

/// Keeps "Fit" from being read as "protected".
fn caveat(standing: Standing) -> &'static str {
    match standing {
        Standing::Armed => "",
        Standing::NoPolicy => {
            " But no FencingPolicy selects the node, so it is fenced only on request."
        }
        Standing::Paused => " But its FencingPolicy is paused, so it is fenced only by hand.",
        Standing::DryRun => " But its FencingPolicy is a dry run, so it is fenced only by hand.",
        Standing::Excluded => " But a label excludes the node, so it is fenced only by hand.",
    }
}

/// Whether the node would be freed if its devices died with it.
pub fn fallback(Fallbacks { feeds, barriers }: &Fallbacks, isolate: Isolate) -> Fenceable {
    let (status, reason, message) = if *feeds {
        ("True", Node::FEEDS, "The gateway can cut the machine's outlets.".into())
    } else if barriers.is_empty() {
        ("False", "None", "The target has no feeds or barriers that work.".into())
    } else if isolate == Isolate::Never {
        let message = "The target has barriers, but no policy with spec.isolate selects the node.";
        ("False", "IsolateNever", message.into())
    } else {
        let reason = if barriers.network { PORTS } else { STORAGE };
        ("True", reason, format!("The gateway can isolate the machine from {barriers}."))
    };
    Fenceable { status, reason: reason.into(), message }
}
