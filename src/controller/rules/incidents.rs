//! The cached incidents. A storm has thousands, and a pass must not have to look at them all.

use std::collections::BTreeSet;

use super::Incident;
use super::by_node::ByNode;
use crate::controller::crd::Phase;

#[derive(Debug, Default)]
pub struct Incidents {
    by_uid: ByNode<Incident>,
    /// The UIDs of those that the guards of other nodes must know of.
    weighty: BTreeSet<String>,
}

impl Incidents {
    pub fn get(&self, uid: &str) -> Option<&Incident> {
        self.by_uid.get(uid)
    }

    pub fn values(&self) -> impl Iterator<Item = &Incident> {
        self.by_uid.values()
    }

    pub fn of<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Incident> {
        self.by_uid.of(node)
    }

    /// Those whose fence has begun and is not over, and drills that have left a doubt.
    pub fn weighing_on_others(&self) -> impl Iterator<Item = &Incident> {
        self.weighty.iter().filter_map(|uid| self.get(uid))
    }

    /// Returns the one that it replaces.
    pub fn insert(&mut self, uid: String, incident: Incident) -> Option<Incident> {
        let phase = incident.status.as_ref().map(|status| status.phase).unwrap_or_default();
        let has_begun = phase != Phase::Suspect && !phase.is_finished();
        if has_begun || super::drill::casts_doubt(&incident) {
            self.weighty.insert(uid.clone());
        } else {
            self.weighty.remove(&uid);
        }
        self.by_uid.insert(uid, incident)
    }

    pub fn remove(&mut self, uid: &str) -> Option<Incident> {
        self.weighty.remove(uid);
        self.by_uid.remove(uid)
    }
}
