//! What all pages need to know of the whole fleet, worked out once for all of them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use fencegate_proto::v1::{Budget, Hold, HoldState, Power, Target};

use super::attention::{Concern, concerns};
use super::model::{Freshness, Machine, Model};
use crate::client::words;

/// How something is shown, the gravest first. Each has a shape as well as a colour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Warn,
    Held,
    Planned,
    Unknown,
    Good,
}

pub struct Summary {
    pub freshness: Freshness,
    pub concerns: Vec<Concern>,
    /// The fullest first.
    pub budgets: Vec<BudgetUse>,
    /// In the order of [`natural`].
    pub tiles: Vec<Tile>,
    pub label_keys: BTreeSet<String>,
}

pub struct Tile {
    pub machine: Arc<Machine>,
    pub tone: Tone,
    pub label: &'static str,
    pub is_held: bool,
}

pub struct BudgetUse {
    /// Which machines it covers, in words.
    pub scope: String,
    pub max_off: usize,
    pub charged: usize,
}

impl BudgetUse {
    /// One that allows nothing is a ban, which nobody has spent.
    pub fn is_spent(&self) -> bool {
        self.max_off > 0 && self.charged >= self.max_off
    }
}

impl Summary {
    pub fn of(model: &Model) -> Self {
        let budgets = budgets(model);
        let concerns = concerns(model, &budgets);
        let gravest: HashMap<_, _> = concerns.iter().rev().map(|it| (&it.machine, it)).collect();
        let holds: HashMap<_, _> = model.holds.iter().map(|hold| (&hold.target, hold)).collect();
        let (mut tiles, mut label_keys) = (Vec::new(), BTreeSet::new());
        for (name, machine) in &model.machines {
            let hold = holds.get(name).copied();
            let (tone, label) = match gravest.get(name) {
                Some(concern) => (concern.tone, concern.label),
                None => standing(&machine.target, hold),
            };
            let is_held = hold.is_some() || machine.target.held;
            tiles.push(Tile { machine: Arc::clone(machine), tone, label, is_held });
            label_keys.extend(machine.target.labels.keys());
        }
        tiles.sort_by(|a, b| natural(&a.machine.target.name).cmp(&natural(&b.machine.target.name)));
        let label_keys = label_keys.into_iter().cloned().collect();
        Self { freshness: model.freshness(), concerns, budgets, tiles, label_keys }
    }
}

/// A key that sorts `node-2` before `node-10`.
pub fn natural(name: &str) -> (&str, usize, &str) {
    (name.trim_end_matches(|c: char| c.is_ascii_digit()), name.len(), name)
}

/// Of a machine that needs no attention. Only a confirmed hold is called off: a probe's one
/// reading is no proof.
fn standing(target: &Target, hold: Option<&Hold>) -> (Tone, &'static str) {
    match (hold.map(Hold::state), &target.last_probe) {
        (Some(HoldState::Confirmed), _) => (Tone::Held, "held off"),
        (Some(HoldState::Pending), _) => (Tone::Held, "fencing"),
        (hold, _) if hold.is_some() || target.held => (Tone::Held, "held"),
        _ if target.maintenance.is_some() => (Tone::Planned, "maintenance"),
        (_, None) => (Tone::Unknown, "not checked"),
        _ if target.charged => (Tone::Good, "fit, charged"),
        (_, Some(probe)) if probe.power() == Power::Off => (Tone::Good, "fit, read off"),
        _ => (Tone::Good, "fit"),
    }
}

pub fn scope(budget: &Budget) -> String {
    match (words::labels(&budget.selector), budget.provider.as_str()) {
        (labels, "") if labels.is_empty() => "all machines".into(),
        (labels, provider) => words::list([labels, provider.into()].into_iter(), " at "),
    }
}

/// The API names a budget only through the targets that it covers.
fn budgets(model: &Model) -> Vec<BudgetUse> {
    let mut all = BTreeMap::<_, (&Budget, HashSet<&str>)>::new();
    for Machine { target, .. } in model.machines.values().map(Arc::as_ref) {
        // Two names for one machine share a charge.
        let uuid = target.identity.as_ref().map(|it| &it.uuid).filter(|it| !it.is_empty());
        for budget in &target.budgets {
            let key = (&budget.selector, &budget.provider, budget.max_off);
            let (_, charged) = all.entry(key).or_insert_with(|| (budget, HashSet::new()));
            charged.extend(target.charged.then(|| uuid.unwrap_or(&target.name).as_str()));
        }
    }
    let mut all = Vec::from_iter(all.into_values().map(|(budget, charged)| BudgetUse {
        scope: scope(budget),
        max_off: budget.max_off as usize,
        charged: charged.len(),
    }));
    all.sort_by_key(|it| std::cmp::Reverse(it.charged * 1000 / it.max_off.max(1)));
    all
}
