//! A copy of what the gateway and the cluster last said.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencegate_proto::v1::{Barrier, Event, Failure, Hold, Target};

use crate::client::problem::Problem;
use crate::client::words;
use crate::controller::rules::Incident;
use crate::doctor::Report;

/// The gateway is asked twice a second. With no answer for this long, the data is stale.
const GATEWAY_SILENCE: Duration = Duration::from_secs(3);
/// The same for the API server, which is asked every two seconds.
const CLUSTER_SILENCE: Duration = Duration::from_secs(8);

#[derive(Default)]
pub struct Model {
    /// The addresses in `--gateway`.
    pub gateways: Vec<String>,
    /// The one that the data came from.
    pub leader: String,
    pub rack_label: String,
    pub contact: Contact,
    /// By name.
    pub machines: BTreeMap<String, Arc<Machine>>,
    /// Oldest first, as is the history.
    pub holds: Vec<Hold>,
    pub lifting: Vec<Barrier>,
    pub store_failure: Option<Failure>,
    pub history: VecDeque<Event>,
    pub cluster: Option<Cluster>,
}

pub struct Machine {
    pub target: Target,
    /// When the gateway listed it.
    pub listed: Instant,
}

#[derive(Default)]
pub struct Cluster {
    pub contact: Contact,
    /// By UID.
    pub incidents: BTreeMap<String, Incident>,
    /// Doctor's latest, and when it began.
    pub report: Option<(Report, Instant)>,
}

/// How things stand with one source of data.
#[derive(Default)]
pub struct Contact {
    /// The latest time at which the whole copy is known to have been right.
    confirmed: Option<Instant>,
    problem: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Freshness {
    Live,
    /// Nothing has been read yet, and nothing has failed.
    Loading,
    Stale {
        /// `None` if there has never been any data.
        age: Option<Duration>,
        /// `None` while a call is merely overdue.
        problem: Option<Problem>,
    },
}

impl Contact {
    /// `asked` is when the call began, since a late answer may have waited in a queue.
    pub fn confirm(&mut self, asked: Instant) {
        *self = Self { confirmed: Some(asked), problem: None };
    }

    /// Says whether the source was in order until now.
    pub fn fail(&mut self, problem: Problem) -> bool {
        self.problem.replace(problem).is_none()
    }

    pub fn has_failed(&self) -> bool {
        self.problem.is_some()
    }

    fn freshness(&self, silence: Duration) -> Freshness {
        match (self.confirmed.map(|time| time.elapsed()), &self.problem) {
            (None, None) => Freshness::Loading,
            (Some(age), None) if age < silence => Freshness::Live,
            (age, problem) => Freshness::Stale { age, problem: problem.clone() },
        }
    }
}

impl Freshness {
    pub fn has_data(&self) -> bool {
        matches!(self, Self::Live | Self::Stale { age: Some(_), .. })
    }
}

impl Model {
    pub fn freshness(&self) -> Freshness {
        self.contact.freshness(GATEWAY_SILENCE)
    }
}

impl Cluster {
    pub fn freshness(&self) -> Freshness {
        self.contact.freshness(CLUSTER_SILENCE)
    }
}

impl Machine {
    pub fn probe_age(&self) -> Option<Duration> {
        let since_listed = self.target.last_probe_age.map(|_| self.listed.elapsed());
        Some(words::probe_age(&self.target)?.saturating_add(since_listed.unwrap_or_default()))
    }
}

/// The gateway's name for an incident's machine, or the node's until that is known.
pub fn machine_of(incident: &Incident) -> &str {
    let target = incident.status.as_ref().map(|status| &status.target);
    target.filter(|name| !name.is_empty()).unwrap_or(&incident.node)
}

/// How long ago a time of another's clock was, by ours.
pub fn since(time: jiff::Timestamp) -> Duration {
    jiff::Timestamp::now().duration_since(time).try_into().unwrap_or_default()
}
