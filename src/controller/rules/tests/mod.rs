//! The rules, one at a time, against facts made by hand.

mod cache;
mod causes;
mod drill;
mod evict;
mod fence;
mod guards;
mod hand_back;
mod isolation;
mod life;
mod plan;
mod probes;
mod reboot;
mod recovery;
mod retention;
mod timeline;

use fencegate_proto::v1::ErrorReason;
use jiff::Timestamp;

use super::*;
use crate::controller::crd::{
    AfterRelease, Evidence, FenceAfter, PowerOn, Span, UnhealthyCondition,
};

const FENCE_ANYHOW: Step = Step::Fence { only_if_off: false };
const FENCE_IF_OFF: Step = Step::Fence { only_if_off: true };
const TAINT: Step = Step::Taint(Effect::NoSchedule);
/// When the node last renewed its Lease, and when the gateway confirms it off.
const LAST_BEAT: i64 = 1000;
const CONFIRMED: i64 = 1060;

fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn pod(name: &str) -> Pod {
    let owner = Some("ReplicaSet/web".into());
    Pod { namespace: "default".into(), name: name.into(), owner, ..Pod::default() }
}

fn attachment(volume: &str) -> Attachment {
    Attachment { node: "n1".into(), volume: volume.into() }
}

fn deadlock() -> UnhealthyCondition {
    let (kind, status) = ("KernelDeadlock".into(), "True".into());
    UnhealthyCondition { kind, status, duration: Span::seconds(5) }
}

fn evidence() -> Evidence {
    let confirm_time = time(CONFIRMED);
    Evidence { off_since_time: time(CONFIRMED - 1), confirm_time, ..Evidence::default() }
}

fn refusal<T>(cause: Cause) -> Option<Result<T, Refusal>> {
    Some(Err(Refusal { cause, message: "It failed.".into(), left_nothing: false }))
}

fn refusal_for<T>(reason: ErrorReason) -> Option<Result<T, Refusal>> {
    refusal(Cause::Gateway(reason))
}

/// A running machine with one pod, silent for a minute, under the default policy.
fn hung(origin: Origin) -> Facts {
    let node =
        Node { name: "n1".into(), uid: "u1".into(), boot_id: "b1".into(), ..Node::default() };
    let (uid, created) = ("fence-1".into(), time(CONFIRMED));
    let mut facts = Facts {
        now: created,
        incident: Incident { uid, node: "n1".into(), origin, created, ..Incident::default() },
        node: Some(node),
        workload: Workload { pods: vec![pod("web-1")], ..Workload::default() },
        silence: seconds(60),
        watched: seconds(3600),
        since_storm: seconds(3600),
        policy_name: Some("default".into()),
        summary: ClusterSummary { nodes: 10, silent: 1, ..ClusterSummary::default() },
        ..Facts::default()
    };
    facts.beat(LAST_BEAT);
    assert_eq!(facts.next(), Step::ReadPower);
    facts.target = Some("n1".into());
    facts.reading = Some(Ok(Reading { state: "on".into(), ..Reading::default() }));
    facts
}

/// The same, with the machine off.
fn dead(origin: Origin) -> Facts {
    let mut facts = hung(origin);
    facts.reading = Some(Ok(Reading { off: true, state: "off".into(), ..Reading::default() }));
    facts
}

/// A later pass, after the gateway has confirmed the machine off.
fn confirmed() -> Facts {
    let mut facts = dead(Origin::Detected);
    assert_eq!(facts.next(), FENCE_IF_OFF);
    facts.proof = Some(Ok(evidence()));
    assert_eq!(facts.next(), TAINT);
    facts.new_pass();
    facts
}

/// Tainted, with the pod just gone.
fn emptied() -> Facts {
    let mut facts = confirmed();
    facts.taint(Effect::NoSchedule);
    facts.workload.pods.clear();
    facts.candidates = Some(Vec::new());
    facts
}

impl Facts {
    /// The next step that needs an answer from outside. Those before it succeed.
    fn next(&mut self) -> Step {
        for _ in 0..20 {
            match next_step(self) {
                Step::Save(status) => self.incident.status = Some(*status),
                Step::AddFinalizer => self.incident.has_finalizer = true,
                Step::RefreshSummary => self.summary_is_fresh = true,
                Step::HardenTaint => self.node().no_execute = true,
                Step::PutInService => self.node().taint = Taint::Absent,
                Step::RecallTaint => self.taint_recalled = true,
                Step::RecordSwitchOffs(entries) => self.node().switch_offs = entries,
                step => return step,
            }
        }
        panic!("the rules go round in circles: {self:#?}");
    }

    /// Asserts that nothing is done, and gives the reason.
    #[track_caller]
    fn waits(&mut self) -> String {
        let step = self.next();
        assert!(matches!(step, Step::Wait(_)), "{step:?}");
        self.status().reason.to_string()
    }

    /// Asserts that the incident ends here, and says how.
    #[track_caller]
    fn ends(&mut self) -> String {
        assert_eq!(self.next(), Step::RemoveFinalizer);
        format!("{:?}: {}", self.status().phase, self.status().reason)
    }

    fn status(&self) -> Status {
        self.incident.status.clone().unwrap()
    }

    fn node(&mut self) -> &mut Node {
        self.node.as_mut().unwrap()
    }

    fn taint(&mut self, effect: Effect) {
        let now = self.now;
        let node = self.node();
        (node.taint, node.no_execute) = (Taint::Ours, effect == Effect::NoExecute);
        node.barred.get_or_insert(now);
    }

    /// Asserts that the taints go next.
    #[track_caller]
    fn untaints(&mut self) {
        assert_eq!(self.next(), Step::Untaint);
        let node = self.node();
        node.barred = None;
        if node.taint == Taint::Ours {
            (node.taint, node.no_execute) = (Taint::Absent, false);
        }
    }

    /// A heartbeat just now, on a new boot.
    fn boots(&mut self, id: &str) {
        self.beat(self.now.as_second());
        (self.node().boot_id, self.node().ready, self.silence) = (id.into(), true, seconds(0));
    }

    fn beat(&mut self, second: i64) {
        let renewed = time(second);
        self.heartbeat = Some(Heartbeat { renewed, stored: None, lease_duration: seconds(40) });
    }

    fn new_pass(&mut self) {
        (self.reading, self.proof, self.released, self.powered_on) = (None, None, None, None);
        (self.volumes, self.isolation, self.hold) = (None, None, None);
        (self.summary_is_fresh, self.taint_recalled) = (false, false);
    }

    fn later(&mut self, by: u64) {
        self.now += seconds(by);
    }
}
