//! An estimate of where Kubernetes' scheduler would put the pods of a node that has died.
//!
//! It follows the scheduler's filters, and gives each pod the first node that passes them. The
//! scheduler takes the pods in another order and spreads them, so a tight fit may still fail.

mod anti_affinity;
mod needs;
mod resources;
mod selector;

use std::cmp::Reverse;

use serde::Deserialize;
use serde_json::Value;

pub use needs::Needs;
pub use selector::NodeSelector;

use super::Snapshot;
use super::snapshot::{Claimed, PersistentVolume};
use crate::controller::rules::Node;
use anti_affinity::AntiAffinities;
use resources::{Amounts, Room};

/// What a node offers a pod, besides its labels.
pub struct Offer {
    /// Those that keep pods off.
    taints: Vec<Taint>,
    allocatable: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

impl Offer {
    pub fn new(node: &Value) -> serde_json::Result<Self> {
        let mut taints =
            Option::<Vec<Taint>>::deserialize(&node["spec"]["taints"])?.unwrap_or_default();
        taints.retain(|taint| taint.effect != "PreferNoSchedule");
        Ok(Self { taints, allocatable: resources::amounts(&node["status"]["allocatable"])? })
    }
}

/// Why a node does not take a pod. The later it comes, the closer the node is to taking it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Selector,
    Volume,
    Unavailable,
    Taint,
    AntiAffinity,
    Room,
}

/// Nodes and pods are known by their places in the snapshot.
pub struct Scheduler<'a> {
    snapshot: &'a Snapshot,
    nodes: Vec<(&'a Node, &'a Offer)>,
    room: Room<'a>,
    anti_affinities: AntiAffinities<'a>,
}

impl<'a> Scheduler<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let with_offer = |node: &'a Node| Some((node, snapshot.offers.get(&node.name)?));
        let nodes: Vec<_> = snapshot.nodes().filter_map(with_offer).collect();
        let room = Room::new(nodes.iter().map(|&(_, offer)| &offer.allocatable), &snapshot.pods);
        let anti_affinities = AntiAffinities::new(&snapshot.pods);
        let mut scheduler = Self { snapshot, nodes, room, anti_affinities };
        for at in 0..scheduler.nodes.len() {
            for pod in snapshot.pods_on(&scheduler.nodes[at].0.name) {
                scheduler.count(*pod, at, 1);
            }
        }
        scheduler
    }

    /// Tries to place these pods of a dead node together. Gives those that fit nowhere, and why.
    pub fn absorb(&mut self, dead: &Node, mut pods: Vec<usize>) -> Vec<(usize, Obstacle, String)> {
        let Some(home) = self.nodes.iter().position(|(node, _)| node.name == dead.name) else {
            return Vec::new();
        };
        let snapshot = self.snapshot;
        let evicted =
            snapshot.pods_on(&dead.name).iter().filter(|it| !snapshot.pods[**it].pod.stays());
        let mut moves: Vec<_> = evicted.map(|pod| (*pod, home, -1)).collect();
        moves.iter().for_each(|&(pod, node, by)| self.count(pod, node, by));

        // A pod that could go anywhere must not take the place of one that cannot.
        pods.sort_by_cached_key(|pod| {
            let is_choosy = snapshot.pods[*pod].needs.is_choosy()
                || self.volumes(*pod).iter().any(|volume| volume.affinity.is_some());
            Reverse((is_choosy, self.room.size(*pod, home)))
        });
        let mut left = Vec::new();
        for pod in pods {
            let volumes = self.volumes(pod);
            let others = (0..self.nodes.len()).filter(|node| *node != home);
            let mut roomy = others.clone().filter(|node| self.room.lacks(pod, *node).is_none());
            if let Some(node) = roomy.find(|node| self.obstacle(pod, &volumes, *node).is_none()) {
                self.count(pod, node, 1);
                moves.push((pod, node, 1));
                continue;
            }
            let mut closest = None;
            for node in others {
                closest = closest.max(self.obstacle(pod, &volumes, node).zip(Some(node)));
                // None can come closer, and in a full cluster every pod gets here.
                if matches!(closest, Some((Obstacle::Room, _))) {
                    break;
                }
            }
            left.push(match closest {
                Some((obstacle, node)) => (pod, obstacle, self.explain(pod, obstacle, node, dead)),
                None => (pod, Obstacle::Unavailable, "There is no other node.".into()),
            });
        }
        moves.iter().for_each(|&(pod, node, by)| self.count(pod, node, -by));
        left
    }

    /// Adds the pod to the node, or with -1 takes it off.
    fn count(&mut self, pod: usize, node: usize, by: i32) {
        self.room.count(pod, node, by);
        let (node, _) = self.nodes[node];
        self.anti_affinities.count(pod, node, by);
    }

    fn volumes(&self, pod: usize) -> Vec<&'a PersistentVolume> {
        let (snapshot, placed) = (self.snapshot, &self.snapshot.pods[pod]);
        let bound = |claim: &String| match snapshot.claimed(&placed.pod.namespace, claim) {
            Claimed::Volume(volume) => Some(volume),
            _ => None,
        };
        placed.lasting_claims.iter().filter_map(bound).collect()
    }

    fn obstacle(&self, pod: usize, volumes: &[&PersistentVolume], at: usize) -> Option<Obstacle> {
        let (needs, (node, offer)) = (&self.snapshot.pods[pod].needs, self.nodes[at]);
        if !needs.selects(node) {
            Some(Obstacle::Selector)
        } else if out_of_reach(volumes, node).is_some() {
            Some(Obstacle::Volume)
        } else if !node.ready || node.cordoned {
            Some(Obstacle::Unavailable)
        } else if untolerated(needs, offer).is_some() {
            Some(Obstacle::Taint)
        } else if self.anti_affinities.forbid(pod, node) {
            Some(Obstacle::AntiAffinity)
        } else {
            self.room.lacks(pod, at).map(|_| Obstacle::Room)
        }
    }

    /// `closest` is the node that came closest to taking the pod.
    fn explain(&self, pod: usize, obstacle: Obstacle, closest: usize, dead: &Node) -> String {
        let (needs, (node, offer)) = (&self.snapshot.pods[pod].needs, self.nodes[closest]);
        let name = &node.name;
        let particular = match obstacle {
            Obstacle::Selector => {
                let others = || self.snapshot.nodes().filter(|it| it.name != dead.name);
                let mut labels = needs.node_selector.iter();
                let unique = labels
                    .find(|(key, value)| others().all(|it| it.labels.get(*key) != Some(*value)));
                Some(match unique {
                    Some((key, value)) => format!("No other node has the label {key}={value}."),
                    None => "No other node meets its nodeSelector and node affinity.".into(),
                })
            }
            Obstacle::Volume => out_of_reach(&self.volumes(pod), node).map(|volume| {
                format!("The node affinity of its volume {} admits no other node.", volume.name)
            }),
            Obstacle::Unavailable => Some(format!(
                "The nodes that would fit, such as {name}, are cordoned or not Ready."
            )),
            Obstacle::Taint => untolerated(needs, offer).map(|Taint { key, effect, .. }| {
                format!("It does not tolerate the taint {key}:{effect} of {name}, which would fit.")
            }),
            Obstacle::AntiAffinity => None,
            Obstacle::Room => self.room.lacks(pod, closest).map(|resource| {
                format!(
                    "Without {}, the nodes that fit lack room: {resource} on {name}.",
                    dead.name
                )
            }),
        };
        particular.unwrap_or_default()
    }
}

fn out_of_reach<'a>(volumes: &[&'a PersistentVolume], of: &Node) -> Option<&'a PersistentVolume> {
    volumes.iter().copied().find(|it| it.affinity.as_ref().is_some_and(|it| !it.selects(of)))
}

fn untolerated<'a>(needs: &Needs, offer: &'a Offer) -> Option<&'a Taint> {
    offer.taints.iter().find(|Taint { key, value, effect }| {
        !needs.tolerations.iter().any(|toleration| toleration.matches(key, value, effect))
    })
}
