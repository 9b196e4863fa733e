//! What a pod asks of a node.

use serde::Deserialize;
use serde_json::Value;

use super::NodeSelector;
use super::anti_affinity::Term;
use super::resources::{self, Amounts};
use crate::controller::cluster::TolerationSpec;
use crate::controller::rules::Node;
use crate::doctor::pod::items;
use crate::inventory::Labels;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(PartialEq, Eq, Hash)]
pub struct Needs {
    pub(super) node_selector: Labels,
    affinity: Option<NodeSelector>,
    pub(super) tolerations: Vec<TolerationSpec>,
    pub(super) anti_affinity: Vec<Term>,
    pub(super) requests: Amounts,
    /// One that binds the scheduler, and that the estimate leaves out.
    pub unfollowed_rule: Option<&'static str>,
}

impl Needs {
    pub fn new(pod: &Value) -> serde_json::Result<Self> {
        let (spec, affinity) = (&pod["spec"], &pod["spec"]["affinity"]);
        let namespace = pod["metadata"]["namespace"].as_str().unwrap_or_default();
        let terms = items(&affinity["podAntiAffinity"][REQUIRED]);
        let terms = terms.filter_map(|term| Term::new(term, namespace).transpose());
        Ok(Self {
            node_selector: Option::deserialize(&spec["nodeSelector"])?.unwrap_or_default(),
            affinity: Option::deserialize(&affinity["nodeAffinity"][REQUIRED])?,
            tolerations: Option::deserialize(&spec["tolerations"])?.unwrap_or_default(),
            anti_affinity: terms.collect::<Result<_, _>>()?,
            requests: resources::requests(spec)?,
            unfollowed_rule: unfollowed_rule(spec),
        })
    }

    pub(super) fn selects(&self, node: &Node) -> bool {
        self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && self.affinity.as_ref().is_none_or(|affinity| affinity.selects(node))
    }

    /// Whether only some nodes may do, whatever room they have.
    pub(super) fn is_choosy(&self) -> bool {
        // Nearly every chart selects the system, which nearly every node has.
        self.node_selector.keys().any(|key| key != "kubernetes.io/os")
            || self.affinity.is_some()
            || !self.anti_affinity.is_empty()
            || self.requests.keys().any(|name| name.contains('/'))
    }
}

fn unfollowed_rule(spec: &Value) -> Option<&'static str> {
    let has = |list: &Value| items(list).next().is_some();
    let mut spreads = items(&spec["topologySpreadConstraints"]);
    let rules = [
        ("a required pod affinity", has(&spec["affinity"]["podAffinity"][REQUIRED])),
        ("a hard topology spread", spreads.any(|it| it["whenUnsatisfiable"] == "DoNotSchedule")),
        ("a ResourceClaim", has(&spec["resourceClaims"])),
        (
            "another scheduler",
            spec["schedulerName"].as_str().is_some_and(|it| it != "default-scheduler"),
        ),
    ];
    rules.into_iter().find(|(_, applies)| *applies).map(|(rule, _)| rule)
}
