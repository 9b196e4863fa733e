//! Kubernetes' selectors of nodes and of pods.

use serde::Deserialize;

use crate::controller::rules::Node;
use crate::inventory::Labels;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Deserialize)]
pub struct Requirement {
    pub key: String,
    pub operator: String,
    #[serde(default)]
    pub values: Vec<String>,
}

impl Requirement {
    pub fn is_met_by(&self, labels: &Labels) -> bool {
        self.admits(labels.get(&self.key))
    }

    fn admits(&self, value: Option<&String>) -> bool {
        let is_listed = || value.is_some_and(|value| self.values.contains(value));
        let number = |text: Option<&String>| text?.parse::<i64>().ok();
        let numbers = || number(value).zip(number(self.values.first()));
        match self.operator.as_str() {
            "In" => is_listed(),
            "NotIn" => !is_listed(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

/// The required node affinity of a pod or of a volume. A node must meet one term.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelector {
    node_selector_terms: Vec<Term>,
}

#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Term {
    match_expressions: Vec<Requirement>,
    /// The only field is `metadata.name`.
    match_fields: Vec<Requirement>,
}

impl NodeSelector {
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector_terms.iter().any(|Term { match_expressions, match_fields }| {
            // Unlike an empty label selector, an empty term selects nothing.
            !(match_expressions.is_empty() && match_fields.is_empty())
                && match_expressions.iter().all(|it| it.is_met_by(&node.labels))
                && match_fields.iter().all(|it| it.admits(Some(&node.name)))
        })
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn into_requirements(self) -> Vec<Requirement> {
        let one = |(key, value)| Requirement { key, operator: "In".into(), values: vec![value] };
        self.match_labels.into_iter().map(one).chain(self.match_expressions).collect()
    }
}
