//! Required pod anti-affinity, which binds both the pod that has it and the pods that it names.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::selector::{LabelSelector, Requirement};
use crate::controller::rules::Node;
use crate::doctor::pod::PlacedPod;

/// "Not in one domain with such a pod." A domain is the nodes with one value of `topology_key`.
#[derive(PartialEq, Eq, Hash)]
pub struct Term {
    topology_key: String,
    /// `None` is all.
    namespaces: Option<Vec<String>>,
    selector: Vec<Requirement>,
}

impl Term {
    /// `None` for a term without a selector, which names no pod.
    pub fn new(term: &Value, own_namespace: &str) -> serde_json::Result<Option<Self>> {
        let selector = Option::<LabelSelector>::deserialize(&term["labelSelector"])?;
        let listed = Option::<Vec<String>>::deserialize(&term["namespaces"])?;
        let listed = listed.filter(|it| !it.is_empty()).unwrap_or(vec![own_namespace.into()]);
        Ok(selector.map(|selector| Self {
            topology_key: term["topologyKey"].as_str().unwrap_or_default().into(),
            // Namespaces' labels are not read, so a selector of them is taken at its widest.
            namespaces: term["namespaceSelector"].is_null().then_some(listed),
            selector: selector.into_requirements(),
        }))
    }

    fn names(&self, placed: &PlacedPod) -> bool {
        self.namespaces.as_ref().is_none_or(|it| it.contains(&placed.pod.namespace))
            && self.selector.iter().all(|it| it.is_met_by(&placed.labels))
    }
}

/// How a pod stands to a term.
#[derive(Clone, Copy)]
enum Side {
    Has,
    IsNamed,
}

pub struct AntiAffinities<'a> {
    /// Each distinct term, with the number of pods on each [`Side`] of it in each domain.
    terms: Vec<(&'a Term, HashMap<&'a String, [i32; 2]>)>,
    /// For each pod, the places of the terms that concern it.
    sides: Vec<Vec<(usize, Side)>>,
}

impl<'a> AntiAffinities<'a> {
    pub fn new(pods: &'a [PlacedPod]) -> Self {
        let (mut terms, mut sides) = (Vec::new(), vec![Vec::new(); pods.len()]);
        let mut places = HashMap::new();
        // Trying each term on each pod would take minutes in a large cluster.
        let mut by_label: HashMap<(&String, &String), Vec<usize>> = HashMap::new();
        for (at, pod) in pods.iter().enumerate() {
            pod.labels.iter().for_each(|label| by_label.entry(label).or_default().push(at));
            for term in &pod.needs.anti_affinity {
                let place = *places.entry(term).or_insert_with(|| {
                    terms.push((term, HashMap::new()));
                    terms.len() - 1
                });
                sides[at].push((place, Side::Has));
            }
        }
        for (place, &(term, _)) in terms.iter().enumerate() {
            let lists = term.selector.iter().filter(|it| it.operator == "In").map(|wanted| {
                let labelled =
                    wanted.values.iter().filter_map(|it| by_label.get(&(&wanted.key, it)));
                Vec::from_iter(labelled.flatten().copied())
            });
            let candidates =
                lists.min_by_key(Vec::len).unwrap_or_else(|| (0..pods.len()).collect());
            for at in candidates.into_iter().filter(|at| term.names(&pods[*at])) {
                sides[at].push((place, Side::IsNamed));
            }
        }
        Self { terms, sides }
    }

    pub fn count(&mut self, pod: usize, node: &'a Node, by: i32) {
        for &(place, side) in &self.sides[pod] {
            let (term, domains) = &mut self.terms[place];
            if let Some(domain) = node.labels.get(&term.topology_key) {
                domains.entry(domain).or_default()[side as usize] += by;
            }
        }
    }

    pub fn forbid(&self, pod: usize, node: &Node) -> bool {
        self.sides[pod].iter().any(|&(place, side)| {
            let (term, domains) = &self.terms[place];
            let counts = node.labels.get(&term.topology_key).and_then(|domain| domains.get(domain));
            counts.is_some_and(|counts| counts[1 - side as usize] > 0)
        })
    }
}
