//! Whether a node can be fenced, by the controller's word and by the gateway's.
//!
//! Neither is enough alone. Only the controller checks as its own client and with the Node's
//! identity; the gateway's word is newer, and is there before any controller runs.

use std::collections::HashMap;

use fencegate_drivers::{ProviderId, SystemUuid};
use fencegate_proto::v1::{Budget, CheckReport, ErrorReason, Target};

use super::{Snapshot, budgets};
use crate::controller::rules::{Cause, Node};

pub enum Fitness {
    Fit,
    NoTarget,
    Unfit { reason: String, message: String },
    Unknown(String),
}

pub struct Targets<'a> {
    snapshot: &'a Snapshot,
    by_name: HashMap<&'a str, &'a Target>,
    /// A provider's target answers to any spelling of its providerID.
    provided: Vec<(ProviderId, &'a Target)>,
}

impl<'a> Targets<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let all = || snapshot.gateway.targets.iter();
        let provided = all().filter(|target| !target.provider.is_empty());
        Self {
            snapshot,
            by_name: all().map(|target| (target.name.as_str(), target)).collect(),
            provided: provided.filter_map(|it| Some((ProviderId::parse(&it.name)?, it))).collect(),
        }
    }

    pub fn of(&self, node: &Node) -> Option<&'a Target> {
        let named = node.targets().iter().find_map(|name| self.by_name.get(name.as_str()).copied());
        named.or_else(|| {
            let id = ProviderId::parse(&node.provider_id)?;
            self.provided.iter().find(|(it, _)| *it == id).map(|(_, target)| *target)
        })
    }

    /// The gateway's latest report on the node's machine.
    pub fn report(&self, node: &Node) -> Option<&'a CheckReport> {
        let checked = self.snapshot.gateway.checks.get(&node.name).and_then(|it| it.as_ref().ok());
        checked.or_else(|| self.of(node)?.last_probe.as_ref())
    }

    pub fn fitness(&self, node: &Node) -> Fitness {
        use Fitness::{Fit, NoTarget, Unfit, Unknown};
        let unknown = |why: &str| Unknown(why.into());
        let (controller, gateway) = (by_controller(node), self.by_gateway(node));
        if self.snapshot.no_controller.is_some() {
            return match (gateway, controller) {
                (Some(fitness), _) | (None, Some(fitness @ (NoTarget | Unfit { .. }))) => fitness,
                (None, Some(_)) => unknown("Its Fenceable condition is no longer kept up to date."),
                (None, None) => unknown("Nothing has checked it."),
            };
        }
        match (controller, gateway) {
            (Some(Fit), Some(NoTarget)) => unknown(
                "The controller finds it fit, but this gateway shows this client no target for it.",
            ),
            (Some(Fit), None | Some(Fit)) => Fit,
            (None, None | Some(Fit)) => unknown("The controller has not checked it yet."),
            (Some(Fit) | None, Some(fitness)) | (Some(fitness), _) => fitness,
        }
    }

    fn by_gateway(&self, node: &Node) -> Option<Fitness> {
        let gateway = &self.snapshot.gateway;
        if gateway.unread.is_some() {
            return None;
        } else if let Some(Err(why)) = gateway.checks.get(&node.name) {
            return Some(Fitness::Unknown(why.clone()));
        }
        let Some(target) = self.of(node) else { return Some(Fitness::NoTarget) };
        let unfit = |error, message| {
            Some(Fitness::Unfit { reason: Cause::Gateway(error).reason().to_string(), message })
        };
        let is_spent = |budget: &Budget| {
            let others = gateway.targets.iter().filter(|it| it.charged && it.name != target.name);
            others.filter(|it| it.budgets.contains(budget)).count() >= budget.max_off as usize
        };
        // A probe looks only at the devices, and knows no Node.
        let uuid = |text: &str| SystemUuid::parse(text).ok().flatten();
        let listed = target.identity.as_ref().and_then(|it| uuid(&it.uuid));
        if listed.zip(uuid(&node.system_uuid)).is_some_and(|(listed, own)| !listed.matches(own)) {
            let message = "The Node's system UUID is not its target's. Correct the target's name \
                           or its `identity`.";
            return unfit(ErrorReason::IdentityMismatch, message.into());
        } else if let Some(maintenance) = &target.maintenance {
            let end = format!("`fencegate maintenance {} --end`", maintenance.target);
            return unfit(
                ErrorReason::InMaintenance,
                format!("It is in maintenance, which {end} ends."),
            );
        } else if let Some(spent) = target.budgets.iter().find(|it| is_spent(it)) {
            let (scope, max) = (budgets::scope(spent), spent.max_off);
            let message = format!(
                "The budget for {scope} is {max}, and has no room. Raise its `maxOff`, or power \
                 on a machine that `fencegate targets` shows as charged."
            );
            return unfit(ErrorReason::BudgetExceeded, message);
        }
        match self.report(node)? {
            report if report.fit => Some(Fitness::Fit),
            report => unfit(report.error(), format!("{}; {}", report.message, report.remedy)),
        }
    }
}

fn by_controller(node: &Node) -> Option<Fitness> {
    let (status, reason) = node.fenceable.as_ref()?;
    Some(if status == "True" {
        Fitness::Fit
    } else if *reason == Cause::Gateway(ErrorReason::UnknownTarget).reason().to_string() {
        Fitness::NoTarget
    } else {
        Fitness::Unfit { reason: reason.clone(), message: node.fenceable_message.clone() }
    })
}
