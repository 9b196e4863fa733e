//! How a drill went, as text and as JSON.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::fences::has_hit_another;
use super::{Exit, Failure};
use crate::cli::output;
use crate::cli::remote::{Format, json, table::Table};
use crate::controller::crd::{Evidence, Reason, Status};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    node: String,
    ok: bool,
    dry_run: bool,
    /// As namespace/name, if it is still there.
    pub node_fence: Option<String>,
    evidence: Option<Evidence>,
    seconds: Seconds,
    /// After the wrong machine was switched off, the nodes that stopped in this one's place.
    pub stopped_nodes: Option<Vec<String>>,
    /// What is not as it was found, and what to do about it.
    pub left: Vec<String>,
    error: Option<Failure>,
    /// The NodeFence's, at the last look.
    #[serde(skip)]
    pub status: Option<Status>,
}

#[derive(Default, Serialize)]
struct Seconds {
    drain: Option<f64>,
    off: Option<f64>,
    release: Option<f64>,
    boot: Option<f64>,
    total: Option<f64>,
}

impl Summary {
    pub fn new(node: &str, dry_run: bool) -> Self {
        Self { node: node.into(), dry_run, ..Self::default() }
    }

    pub fn drained(&mut self, took: Duration) {
        self.seconds.drain = Some(seconds(took));
    }

    pub fn finish(mut self, outcome: Result<(), Failure>, took: Duration) -> Self {
        self.error = outcome.err();
        self.seconds.total = self.seconds.drain.map(|_| seconds(took));
        if let Some(status) = self.status.take() {
            let at =
                |reason| status.timeline.iter().find(|it| it.reason == reason).map(|it| it.time);
            let (fenced, released) = (at(Reason::Fenced), at(Reason::Released));
            self.seconds.off = between(at(Reason::SwitchingOff), fenced);
            self.seconds.release = between(fenced, released);
            let back = at(Reason::Back).or(status.return_time).or(at(Reason::Returned));
            self.seconds.boot = between(released, back);
            if has_hit_another(&status) {
                self.error = Some(self.wrong_machine(&status));
            }
            self.evidence = status.evidence;
        }
        self.ok = self.error.is_none();
        self
    }

    fn wrong_machine(&self, status: &Status) -> Failure {
        let (node, target) = (&self.node, &status.target);
        let other = match self.stopped_nodes.as_deref() {
            None => "Which node stopped instead is not known.".into(),
            Some([]) => "No other node stopped, so it is not one of this cluster's.".into(),
            Some(nodes) => format!("Stopped instead: {}.", nodes.join(", ")),
        };
        let power = match status.phase.is_finished() {
            true => "That machine is powered on again.",
            false => "That machine may still be off.",
        };
        let others = self.stopped_nodes.iter().flatten();
        let nodes: String = others.map(|name| format!(" {name}")).collect();
        let message = format!(
            "{node} went on heartbeating while {target} was proven off, so its BMC is wired to \
             another machine. {other} {power} The controller fences no machine that shows no identity \
             until this drill's NodeFence is deleted. To keep these nodes safe in any case: \
             kubectl label node {node}{nodes} fencegate.io/exclude=true"
        );
        Failure::new(Reason::WrongMachine, message)
    }

    pub fn exit(&self) -> Exit {
        self.error.as_ref().map_or(Exit::Done, |failure| failure.exit)
    }

    pub fn print(&self, format: Format) {
        match (format, &self.error) {
            (Format::Json, _) => json::print(self),
            (Format::Text, None) => output::print(self.text()),
            (Format::Text, Some(_)) => {}
        }
        if self.error.is_some() {
            output::error(self.text());
        }
    }

    fn text(&self) -> String {
        let (node, mut facts) = (&self.node, Table::plain());
        let headline = match &self.error {
            Some(Failure { reason, message, .. }) => {
                facts.fact("Cause", message);
                format!("{node} has not passed the drill ({reason})")
            }
            None if self.dry_run => format!("{node} is ready for a drill; nothing was changed"),
            None => format!("{node} has passed the drill: it stopped, and is back on a new boot"),
        };
        facts.facts("Left", self.left.iter().cloned());
        if let Some(evidence) = &self.evidence {
            let not = if evidence.identity_verified { "" } else { "not " };
            facts.fact("Evidence", format!("{}; identity {not}verified", evidence.basis));
        }
        let Seconds { drain, off, release, boot, total } = self.seconds;
        for (label, time, until) in [
            ("Drain", drain, " until the pods had left"),
            ("Off", off, " until the machine was proven off"),
            ("Release", release, " until the hold was released"),
            ("Boot", boot, " until the node was back"),
            ("Total", total, ""),
        ] {
            facts.facts(label, time.into_iter().map(|time| format!("{time:.1}s{until}")));
        }
        if let Some(fence) = &self.node_fence {
            facts.fact("Report", format!("fencegate report {node} --incident {fence}"));
        }
        facts.under(headline)
    }
}

fn seconds(time: Duration) -> f64 {
    time.as_millis() as f64 / 1000.0
}

fn between(start: Option<Timestamp>, end: Option<Timestamp>) -> Option<f64> {
    end?.duration_since(start?).try_into().ok().map(seconds)
}
