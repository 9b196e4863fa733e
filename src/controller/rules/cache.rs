//! The leader's cache of the cluster, and what follows from all of it together:
//! suspects, storms and the guards' summary. `now` is on the controller's monotonic clock.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::ailments::Ailments;
use super::by_node::ByNode;
use super::clocks::Clocks;
use super::incidents::Incidents;
use super::life::SignsOfLife;
use super::probes::{LostProbes, Reach};
use super::quorum::{Group, Quorum};
use super::{
    Attachment, Boot, ClusterSummary, Heartbeat, Incident, Node, PolicyRecord, Reading, Refusal,
};
use crate::controller::crd::{Coverage, Kind, Phase, Policy, PowerOn, Status};

#[derive(Debug, Default)]
pub struct ClusterCache {
    pub clocks: Clocks,
    pub life: SignsOfLife,
    pub probes: Arc<LostProbes>,
    /// Since when the API server has been within reach, which may be since before this term.
    in_touch_since: Duration,
    /// Up to two nodes whose Leases are overdue by their own times, and that are not fenced.
    overdue: Vec<String>,
    pub nodes: BTreeMap<String, Node>,
    pub policies: BTreeMap<String, Policy>,
    pub policy_records: BTreeMap<String, PolicyRecord>,
    pub incidents: Incidents,
    pub attachments: ByNode<Attachment>,
    /// What each node's barriers covered at its last check, if anything.
    pub barriers: HashMap<String, Coverage>,
    ailments: Ailments,
    /// Nodes whose machine was off or in maintenance at a look since their last heartbeat.
    explained: HashSet<String>,
    /// When the first question about a node's power was asked that is still without an answer.
    asked: HashMap<String, Duration>,
    /// What a node's device has said of a boot since the last heartbeat, before any incident.
    pub boot_signs: HashMap<String, String>,
    /// As of the last `find_suspects`.
    troubles: HashMap<String, Trouble>,
    /// How many of those count as silent.
    silent: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Trouble {
    /// Its probe is lost, but its Lease is not yet overdue.
    Unanswered,
    /// Silent for `suspectAfter`, but its kubelet has lately taken that long and more.
    Late,
    Silent,
    /// It has had this condition for too long.
    Unhealthy(String),
}

impl ClusterCache {
    /// Records a look at a node's Lease, and says whether it has changed.
    pub fn observe(&mut self, node: &str, heartbeat: Option<Heartbeat>, now: Duration) -> bool {
        let changed = self.clocks.observe(node, heartbeat, now);
        if changed {
            self.life.observe_lease(node, heartbeat, now);
            // A machine that was fenced may be back before its Lease has run out.
            if self.incidents.of(node).any(|it| it.is_open() && it.is_confirmed()) {
                self.clocks.forget_pace(node);
            }
            self.explained.remove(node);
            self.asked.remove(node);
            self.boot_signs.remove(node);
        }
        changed
    }

    pub fn note_contact(&mut self, since: Duration) {
        self.in_touch_since = since;
        self.clocks.restart(since);
    }

    pub fn reach(&self, node: &str, now: Duration) -> Reach {
        // If others are in trouble too, the guards of a new leader need time to see that.
        let is_alone = self.overdue.iter().all(|other| other == node);
        let since = if is_alone { self.in_touch_since } else { now - self.clocks.watched(now) };
        self.probes.reach(node, &self.life, since, now)
    }

    /// How long the node's Lease has stood still. A new leader counts from nothing, unless it saw
    /// as a standby that the node went off the network alone.
    pub fn silence(&self, node: &str, now: Duration) -> Duration {
        self.clocks.silence(node, now).max(self.reach(node, now).unreachable)
    }

    /// Notes a question about the node's power, and says how long earlier ones have been open.
    pub fn note_question(&mut self, node: &str, now: Duration) -> Duration {
        now.saturating_sub(*self.asked.entry(node.into()).or_insert(now))
    }

    pub fn note_reading(&mut self, node: &str, reading: &Result<Reading, Refusal>) {
        if !reading.as_ref().is_err_and(Refusal::is_silence) {
            self.asked.remove(node);
        }
        match reading.as_ref().map_or_else(Refusal::is_maintenance, |reading| reading.off) {
            true => self.explained.insert(node.into()),
            false => self.explained.remove(node),
        };
    }

    /// A BMC that has shown a boot may answer nothing later in it.
    pub fn note_boot(&mut self, node: &str, reading: &Reading, now: Duration) {
        let is_news = |boot: &&Boot| Some(boot.age) < self.life.heard_ago(node, now);
        if let Some(boot) = reading.boot.as_ref().filter(is_news).filter(|_| !reading.off) {
            self.boot_signs.insert(node.into(), boot.words.clone());
        }
    }

    /// When several policies select a node, the first by name wins.
    pub fn policy_for(&self, node: &Node) -> Option<(&String, &Policy)> {
        policy_for(&self.policies, node)
    }

    /// A node that never had a Lease is not silent: it may have no kubelet at all.
    fn trouble(&self, node: &Node, now: Duration) -> Option<Trouble> {
        let default = Policy::default();
        let policy = self.policy_for(node).map_or(&default, |(_, policy)| policy);
        let silence = self.clocks.heartbeat(&node.name).map(|_| self.silence(&node.name, now));
        let ailment = || self.ailments.due(node, policy, now).map(Trouble::Unhealthy);
        let Some(silence) = silence.filter(|it| *it >= policy.suspect_after.0) else {
            let is_unanswered = self.reach(&node.name, now).is_lost
                && self.probes.is_worth_asking(&node.name, self.nodes.len());
            return ailment().or(is_unanswered.then_some(Trouble::Unanswered));
        };
        // A storm must show well before any running machine is due to be switched off.
        let limit = policy.fence_after.0.map_or(Duration::MAX, |after| after.0 * 2 / 3);
        match silence < self.clocks.usual_silence(&node.name, policy.suspect_after.0).min(limit) {
            true => ailment().or(Some(Trouble::Late)),
            false => Some(Trouble::Silent),
        }
    }

    /// What should open an incident for the node, exemptions aside.
    pub fn suspicion(&self, node: &str, now: Duration) -> Option<Trouble> {
        let node = self.nodes.get(node).filter(|node| self.is_covered(node))?;
        self.trouble(node, now)
    }

    fn is_covered(&self, node: &Node) -> bool {
        self.policy_for(node).is_some_and(|(_, policy)| !policy.paused)
    }

    /// Counts the nodes in trouble, which starts or ends a storm, and names the suspects.
    pub fn find_suspects(&mut self, now: Duration) -> Vec<String> {
        let covered = |node| Some((node, policy_for(&self.policies, node)?.1));
        self.ailments.update(self.nodes.values().filter_map(covered), now);
        let fenced = self.incidents.values().filter(|it| it.is_open() && it.is_confirmed());
        let fenced: HashSet<&String> = fenced.map(|incident| &incident.node).collect();
        let is_overdue = |node: &&Node| {
            let after = self.policy_for(node).map(|(_, policy)| policy.suspect_after);
            let after = after.unwrap_or_else(|| Policy::default().suspect_after).0;
            self.life.heard_ago(&node.name, now) >= Some(after) && !fenced.contains(&node.name)
        };
        let candidates = self.nodes.values().take_while(|_| self.probes.count() > 0);
        self.overdue = candidates.filter(is_overdue).take(2).map(|it| it.name.clone()).collect();
        let trouble = |node: &Node| Some((node.name.clone(), self.trouble(node, now)?));
        self.troubles = self.nodes.values().filter_map(trouble).collect();
        let explained = |name| self.explained.contains(name) || fenced.contains(name);
        let unexplained = self.silent().filter(|name| !explained(*name)).count();
        self.silent = self.silent().count();
        self.clocks.count_unexplained(unexplained, now);
        let suspects = self.nodes.values().filter(|it| self.troubles.contains_key(&it.name));
        suspects.filter(|node| self.is_covered(node)).map(|node| node.name.clone()).collect()
    }

    /// Unhealthy nodes count too: a condition that many have at once is not their own fault.
    fn silent(&self) -> impl Iterator<Item = &String> {
        let counts = |it: &Trouble| matches!(it, Trouble::Silent | Trouble::Unhealthy(_));
        self.troubles.iter().filter(move |(_, it)| counts(it)).map(|(name, _)| name)
    }

    /// The cluster apart from `node`, as of the last `find_suspects`, with these incidents.
    pub fn summary<'a>(
        &self,
        node: &str,
        incidents: impl IntoIterator<Item = &'a Incident>,
        now: Duration,
    ) -> ClusterSummary {
        let statuses = incidents.into_iter().filter_map(|incident| incident.status.as_ref());
        let begun: Vec<&Status> = statuses
            .filter(|it| it.node != node && it.phase != Phase::Suspect && !it.phase.is_finished())
            .collect();
        let admitted = || begun.iter().filter(|status| status.switch_off_time.is_some());
        let mut switching_off: Vec<String> = admitted()
            .filter(|status| status.phase.may_hold() || status.power_on == Some(PowerOn::Pending))
            .filter(|status| !waits_behind_barriers(status))
            .map(|status| status.node.clone())
            .collect();
        switching_off.sort();
        let is_down = |it: &&Node| {
            let in_incident = begun.iter().any(|status| status.node == it.name);
            !it.ready || in_incident || self.troubles.contains_key(&it.name)
        };
        let quorum = |group: Group| {
            let others =
                || self.nodes.values().filter(|it| it.name != node && group.includes(&it.labels));
            let away = others().find(|it| admitted().any(|status| status.node == it.name));
            Quorum {
                members: others().count() + 1,
                down: others().filter(is_down).map(|it| it.name.clone()).collect(),
                away: away.map(|it| it.name.clone()),
                group,
            }
        };
        let is_member =
            |it: &Group| self.nodes.get(node).is_some_and(|own| it.includes(&own.labels));
        ClusterSummary {
            nodes: self.nodes.len(),
            silent: self.silent,
            storm: self.clocks.storm(now),
            switching_off,
            doubting_drill: (self.incidents.weighing_on_others())
                .find(|it| super::drill::casts_doubt(it))
                .map(Incident::delete_command),
            quorums: Group::all(&self.policies).filter(is_member).map(quorum).collect(),
        }
    }
}

/// That can last until a repair, and must not keep the next dead node from being fenced.
fn waits_behind_barriers(status: &Status) -> bool {
    status.phase == Phase::Releasing && status.condition(Kind::Isolated).is_some()
}

fn policy_for<'a>(
    policies: &'a BTreeMap<String, Policy>,
    node: &Node,
) -> Option<(&'a String, &'a Policy)> {
    policies.iter().find(|(_, policy)| policy.node_selector.selects(&node.labels))
}
