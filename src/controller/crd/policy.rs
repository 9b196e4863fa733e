//! `FencingPolicy`: which nodes are fenced without being asked, and how soon.

use std::collections::BTreeMap;
use std::fmt;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CrashDump, FenceAfter, PolicyStatus, Span};

/// Which nodes are fenced when they fall silent, and how soon.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "fencegate.io",
    version = "v1alpha1",
    kind = "FencingPolicy",
    plural = "fencingpolicies",
    category = "fencegate",
    status = "PolicyStatus",
    doc = "Turns on automatic fencing. When several select a node, the first by name wins.",
    printcolumn(name = "Suspect after", type_ = "string", json_path = ".spec.suspectAfter"),
    printcolumn(name = "Fence after", type_ = "string", json_path = ".spec.fenceAfter"),
    printcolumn(name = "Dry run", type_ = "boolean", json_path = ".spec.dryRun"),
    printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"),
    printcolumn(name = "Matched", type_ = "integer", json_path = ".status.matchedNodes"),
    printcolumn(name = "Fenceable", type_ = "integer", json_path = ".status.fenceableNodes"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "duration(self.suspectAfter) >= duration('1s')",
        "message": "suspectAfter must be at least 1s",
    },
    {
        "rule": "self.fenceAfter == 'never' || duration(self.fenceAfter) >= duration(self.suspectAfter)",
        "message": "fenceAfter must be never, or at least suspectAfter",
    },
]))]
pub struct Policy {
    /// The nodes that this policy covers. Empty selects all.
    pub node_selector: Selector,
    /// How long a node's Lease must stand still before the gateway is asked about its power.
    /// A machine that is off is fenced at once.
    pub suspect_after: Span,
    /// How long it must stand still before a machine that is not off is switched off, or `never`.
    pub fence_after: FenceAfter,
    /// Probe each kubelet's port, so that a machine which is off is found in about two seconds.
    pub probe_kubelet: bool,
    /// In place of fenceAfter, for a node that has neither renewed its Lease nor answered the
    /// probe for this long, as after a kernel panic.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Span")]
    pub unreachable_after: Option<Span>,
    pub after_release: AfterRelease,
    pub isolate: Isolate,
    /// How many running machines may be in the course of being fenced, in the whole cluster.
    #[schemars(range(min = 1, max = 1000), extend("format" = "int32"))]
    pub max_concurrent: u16,
    /// How long running machines are spared when three or more nodes are silent together.
    pub storm_delay: Span,
    /// How long to wait for volumes to detach before alerting and releasing the hold.
    pub drain_timeout: Span,
    /// Also fence a node that heartbeats, but has had one of these conditions for too long.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub unhealthy_conditions: Vec<UnhealthyCondition>,
    /// How long a node that is back must be Ready before its taint goes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Span")]
    pub return_after: Option<Span>,
    /// Groups of nodes of which only so many may be down. They count for every node and NodeFence,
    /// whichever policy selects it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub quorums: Vec<Quorum>,
    /// Extra time for a node whose device shows a boot, or that a reboot tool has marked.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Span")]
    pub reboot_grace: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "CrashDump")]
    pub crash_dump: Option<CrashDump>,
    /// Record what would be done, and do none of it.
    pub dry_run: bool,
    /// Start no fence. Those that are confirmed go on.
    pub paused: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            node_selector: Selector::default(),
            suspect_after: Span::seconds(12),
            fence_after: FenceAfter(Some(Span::seconds(60))),
            probe_kubelet: true,
            unreachable_after: None,
            after_release: AfterRelease::Auto,
            isolate: Isolate::Never,
            max_concurrent: 2,
            storm_delay: Span::seconds(5 * 60),
            drain_timeout: Span::seconds(10 * 60),
            unhealthy_conditions: Vec::new(),
            return_after: None,
            quorums: Vec::new(),
            reboot_grace: None,
            crash_dump: None,
            dry_run: false,
            paused: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UnhealthyCondition {
    /// The type of a Node condition, such as Ready or KernelDeadlock.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316), pattern(r"^[A-Za-z0-9][-A-Za-z0-9_./]*$"))]
    pub kind: String,
    /// "True", "False" or "Unknown", in quotes.
    #[schemars(extend("enum" = ["True", "False", "Unknown"]))]
    pub status: String,
    /// How long the controller must have seen it so.
    #[serde(rename = "for")]
    pub duration: Span,
}

impl fmt::Display for UnhealthyCondition {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}={}", self.kind, self.status)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Quorum {
    /// The members.
    pub node_selector: Selector,
    /// No running member is switched off while this many others are down.
    #[schemars(range(min = 1, max = 1000), extend("format" = "int32"))]
    pub max_down: u16,
}

/// What happens to the machine once its workloads are freed. Auto powers it on if it was found
/// running or came on while held, and leaves it off otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum AfterRelease {
    Auto,
    PowerOn,
    StayOff,
}

/// When the machine is cut off from its volumes by the gateway's barriers. WhenPowerUnknown does
/// that after fenceAfter if its power cannot be read, and evicts if every shared volume is covered.
/// Always also blocks its storage once it is proven off.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Isolate {
    Never,
    WhenPowerUnknown,
    Always,
}

/// Kubernetes' label selector, with a schema that refuses an unknown operator.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    /// Labels that a node must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    match_labels: BTreeMap<String, String>,
    /// Requirements that a node must all meet.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let meets = |requirement: &Requirement| {
            let value = labels.get(&requirement.key);
            let listed = value.is_some_and(|value| requirement.values.contains(value));
            match requirement.operator {
                Operator::In => listed,
                Operator::NotIn => !listed,
                Operator::Exists => value.is_some(),
                Operator::DoesNotExist => value.is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(meets)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_reads_as_in_kubernetes() {
        let labels = BTreeMap::from([("rack".to_owned(), "a".to_owned())]);
        let expression = |key, operator, values: &[&str]| {
            let requirement = json!({"key": key, "operator": operator, "values": values});
            json!({"matchExpressions": [requirement]})
        };
        for (selector, selects) in [
            (json!({}), true),
            (json!({"matchLabels": {"rack": "a"}}), true),
            (json!({"matchLabels": {"rack": "a", "row": "1"}}), false),
            (expression("rack", "In", &["a", "b"]), true),
            (expression("rack", "NotIn", &["a"]), false),
            (expression("row", "NotIn", &["1"]), true),
            (expression("row", "Exists", &[]), false),
            (expression("row", "DoesNotExist", &[]), true),
        ] {
            let parsed: Selector = serde_json::from_value(selector.clone()).unwrap();
            assert_eq!(parsed.selects(&labels), selects, "{selector}");
        }
    }
}
