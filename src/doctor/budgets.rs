//! Whether the gateway's budgets would let a whole rack be fenced.

use std::collections::BTreeMap;

use fencegate_proto::v1::Budget;

use super::{Code, Concern, General, Snapshot, Targets};
use crate::inventory::{Labels, Selector};

pub fn examine(snapshot: &Snapshot, targets: &Targets) -> General {
    let known = Vec::from_iter(snapshot.nodes().filter_map(|node| Some((node, targets.of(node)?))));
    let of_gateway = |code| vec![("gateway".into(), Concern::warning(code, ""))];
    if known.is_empty() {
        return General::new();
    } else if known.iter().all(|(_, target)| target.budgets.is_empty()) {
        return of_gateway(Code::NoBudget);
    }
    // For each rack, how many of its nodes each budget covers.
    let mut racks: BTreeMap<&String, BTreeMap<(u32, String), u32>> = BTreeMap::new();
    for (node, target) in known {
        let key = &snapshot.rack_label;
        let Some(rack) = rack(&target.labels, key).or(rack(&node.labels, key)) else { continue };
        let counts = racks.entry(rack).or_default();
        let mut budgets = Vec::from_iter(target.budgets.iter().map(|it| (it.max_off, scope(it))));
        budgets.sort();
        budgets.dedup();
        budgets.into_iter().for_each(|budget| *counts.entry(budget).or_default() += 1);
    }
    if racks.is_empty() {
        return of_gateway(Code::NoRacks);
    }
    let too_small = racks.into_iter().filter_map(|(rack, counts)| {
        let ((max_off, scope), nodes) = counts.into_iter().find(|((max, _), nodes)| nodes > max)?;
        let detail = format!("The budget for {scope} allows {max_off} of its {nodes} nodes.");
        Some((rack.clone(), Concern::warning(Code::SmallBudget, detail)))
    });
    too_small.collect()
}

/// The key may have a prefix, as `topology.rook.io/rack` has.
fn rack<'a>(labels: &'a Labels, key: &str) -> Option<&'a String> {
    let prefixed = || labels.iter().find(|(it, _)| it.rsplit('/').next() == Some(key));
    labels.get(key).or_else(|| prefixed().map(|(_, value)| value))
}

pub fn scope(budget: &Budget) -> String {
    match budget.provider.is_empty() {
        true => Selector(budget.selector.clone()).to_string(),
        false => budget.provider.clone(),
    }
}
