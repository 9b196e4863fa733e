//! Gathers the facts about one incident, and does what the rules say until they say wait.

mod dry_run;
mod isolation;

use std::pin::pin;
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Unit;
use tokio::sync::{MutexGuard, SemaphorePermit};
use tokio::time::{Instant, sleep, timeout};

pub use self::dry_run::answer_dry_runs;
use super::{RETRY, grounds, report};
use crate::controller::cluster::{ApiError, NodeObject};
use crate::controller::crd::{Evidence, Isolate, NodeFence, Phase, Policy, Status};
use crate::controller::gateway::{Dump, no_result};
use crate::controller::rules::{
    self, Effect, Facts, Incident, Node, Pod, Refusal, Step, Trouble, Workload,
};
use crate::controller::term::Term;
use crate::telemetry;

/// Far more than any incident takes in one pass.
const MAX_STEPS: usize = 40;
/// A pass that was held up for longer after its proof asks for another. It is less than a boot
/// takes, and enough for the five requests from a proof to a deletion at 3 s each.
const PROOF_LIFETIME: Duration = Duration::from_secs(20);
/// After this long without a proof, the NodeFence says that it is waiting.
const SLOW_PROOF: Duration = Duration::from_secs(20);
/// Enough for the gateway to give up on a device, cut the feeds and prove that.
const FENCE_BEFORE_ISOLATION: Duration = Duration::from_secs(15);
/// Between two readings of one pass.
const READING_PAUSE: Duration = Duration::from_secs(2);
const EVICTIONS_AT_ONCE: usize = 16;

struct Pass<'a> {
    term: &'a Term,
    facts: Facts,
    fence: NodeFence,
    /// The object that `facts.node` was made from.
    node: Option<NodeObject>,
    proof_until: Option<Instant>,
    admission: Option<MutexGuard<'a, ()>>,
}

/// Gives the time until the next pass. `turn` is given up once the objects are read.
pub async fn advance(
    term: &Term,
    fence: NodeFence,
    facts: Facts,
    turn: Option<SemaphorePermit<'_>>,
) -> Result<Duration, ApiError> {
    let mut pass = Pass::observe(term, fence, facts).await?;
    pass.facts.reboot = Box::pin(super::reboot::observe(term, &pass.facts)).await;
    drop(turn);
    for _ in 0..MAX_STEPS {
        if !term.deadline.is_valid() {
            break;
        }
        pass.facts.now =
            (term.controller.wall_clock)().round(Unit::Millisecond).unwrap_or_default();
        let step = rules::next_step(&pass.facts);
        let span = report::span_of(&step, &pass.facts.incident);
        let outcome = span.around(pass.take(step)).await;
        if let Some(pause) = outcome.inspect_err(|e| span.fail("KUBERNETES", &e.to_string()))? {
            return Ok(pause);
        }
    }
    Ok(RETRY)
}

/// Marks the step's span as failed if the gateway refused.
fn traced<T>(answer: Result<T, Refusal>) -> Result<T, Refusal> {
    answer.inspect_err(|refusal| telemetry::fail(&refusal.reason().to_string(), &refusal.message))
}

impl<'a> Pass<'a> {
    async fn observe(term: &'a Term, fence: NodeFence, mut facts: Facts) -> Result<Self, ApiError> {
        let (name, open) = (facts.incident.node.clone(), facts.incident.is_open());
        let phase = fence.status.as_ref().map(|status| status.phase).unwrap_or_default();
        facts.own_node = term.controller.own_node.as_ref() == Some(&name);
        let mut pass = Self { term, facts, fence, node: None, proof_until: None, admission: None };
        if !open {
            return Ok(pass);
        }
        // Pods that ignore the taints start on a node that has booted, and may need to be freed.
        let has_booted = term
            .cache()
            .nodes
            .get(&name)
            .zip(pass.fence.status.as_ref())
            .is_some_and(|(node, status)| node.boot_id != status.boot_id);
        let workload = async {
            match phase.needs_workload() || has_booted {
                true => super::workload(term, &name).await,
                false => Ok(Workload::default()),
            }
        };
        let nodes = term.controller.cluster.nodes();
        (pass.node, pass.facts.workload) = tokio::try_join!(nodes.node(&name), workload)?;
        pass.facts.node = pass.node.as_ref().map(Node::from);
        if let Some(node) = &pass.facts.node {
            term.cache().life.observe_boot(&name, Some(node.boot_id.clone()), term.now());
        }
        pass.read_lease().await?;
        let cache = term.cache();
        if let Some((name, policy)) = pass.facts.node.as_ref().and_then(|it| cache.policy_for(it)) {
            (pass.facts.policy_name, pass.facts.policy) = (Some(name.clone()), policy.clone());
        } else if let Some(status) = pass.fence.status.as_ref().filter(|_| phase != Phase::Suspect)
        {
            // The Node is gone or relabelled, and its policy may have said StayOff.
            pass.facts.policy = cache.policies.get(&status.policy).cloned().unwrap_or_default();
        }
        if let Some(Trouble::Unhealthy(condition)) = cache.suspicion(&name, term.now()) {
            pass.facts.ailment = Some(condition);
        }
        pass.facts.barriers = cache.barriers.get(&name).cloned().unwrap_or_default();
        pass.facts.summary = cache.summary(&name, cache.incidents.weighing_on_others(), term.now());
        Ok(pass)
    }

    /// Reads the node's Lease from the API server.
    async fn read_lease(&mut self) -> Result<(), ApiError> {
        let (term, node) = (self.term, &self.facts.incident.node);
        self.facts.heartbeat = term.controller.cluster.nodes().heartbeat(node).await?;
        let (mut cache, now) = (term.cache(), term.now());
        cache.observe(node, self.facts.heartbeat, now);
        (self.facts.silence, self.facts.reach) = (cache.silence(node, now), cache.reach(node, now));
        (self.facts.watched, self.facts.since_storm) =
            (cache.clocks.watched(now), cache.clocks.since_storm(node, now));
        Ok(())
    }

    /// Does one step. A pause ends the pass.
    async fn take(&mut self, step: Step) -> Result<Option<Duration>, ApiError> {
        let controller = &*self.term.controller;
        let (cluster, gateway) = (&controller.cluster, &controller.gateway);
        let incident = self.facts.incident.clone();
        let status = incident.status.clone().unwrap_or_default();
        match step {
            Step::Wait(pause) => return Ok(Some(pause)),
            Step::Save(next) => {
                let lacks_workload = next.phase.needs_workload() && !status.phase.needs_workload();
                self.save(*next).await?;
                return Ok(lacks_workload.then_some(Duration::ZERO));
            }
            Step::AddFinalizer => {
                self.set_fence(cluster.fences().set_finalizer(&self.fence, true).await?)
            }
            Step::RemoveFinalizer => {
                cluster.fences().set_finalizer(&self.fence, false).await?;
                // The node may be silent again already.
                return Ok(Some(RETRY));
            }
            Step::Delete => {
                return cluster.fences().delete_fence(&self.fence).await.map(|()| Some(RETRY));
            }
            Step::Archive => {
                return cluster.fences().archive(&self.fence).await.map(|()| Some(RETRY));
            }
            Step::ReadPower => {
                self.read_power(&status).await;
                // A dead device takes seconds to fail, and the wait may have ended meanwhile.
                let has_failed = self.facts.reading.as_ref().is_some_and(Result::is_err);
                let Policy { isolate, unreachable_after, .. } = self.facts.policy;
                if has_failed && (isolate != Isolate::Never || unreachable_after.is_some()) {
                    self.read_lease().await?;
                }
            }
            Step::ReadPowerAgain(limit) => {
                let changed = grounds::changed(self.term, &incident, self.facts.heartbeat);
                let read = async {
                    sleep(READING_PAUSE).await;
                    self.read_power(&status).await;
                };
                tokio::select! {
                    _ = timeout(limit, read) => {}
                    () = changed => return Ok(Some(Duration::ZERO)),
                }
                // A write to a stale Node would end the pass, and the next one reads the power anew.
                Box::pin(self.read_node()).await?;
            }
            Step::RefreshSummary => self.refresh_summary().await?,
            Step::Fence { .. } | Step::TryFence => {
                // An isolation that follows must pass the guards anew.
                (self.admission, self.facts.summary_is_fresh) = (None, false);
                let only_if_off = step == Step::Fence { only_if_off: true };
                let may_dump = step == Step::Fence { only_if_off: false };
                let dump = Dump::of(&self.facts).filter(|_| may_dump);
                let call =
                    gateway.fence(&incident, &status, only_if_off, self.alive_ago(&status), dump);
                let limit =
                    if step == Step::TryFence { FENCE_BEFORE_ISOLATION } else { Duration::MAX };
                let call =
                    async { timeout(limit, call).await.unwrap_or_else(|_| Err(no_result(limit))) };
                let (term, heartbeat) = (self.term, self.facts.heartbeat);
                let proof = tokio::select! {
                    proof = self.wait_for(call) => proof,
                    () = grounds::changed(term, &incident, heartbeat) => return Ok(Some(Duration::ZERO)),
                };
                self.record_proof(proof).await?;
            }
            Step::ConfirmOff => {
                let call = gateway.confirm_off(&incident, &status, self.alive_ago(&status));
                let proof = self.wait_for(call).await;
                self.record_proof(proof).await?;
            }
            Step::ReadVolumes => {
                self.admission = None;
                self.facts.volumes = Some(
                    Box::pin(cluster.volumes().of(&self.facts.workload, self.facts.node.as_ref()))
                        .await?,
                );
            }
            Step::Isolate(need) => return Box::pin(self.isolate(&status, need)).await,
            Step::IsolateAfterOff(need) => Box::pin(self.isolate_after_off(&status, need)).await?,
            Step::ConfirmIsolated(need) => Box::pin(self.confirm_isolated(&status, need)).await?,
            Step::ReadHold => self.facts.hold = Some(gateway.hold(&incident, &status).await),
            Step::ReadEventLog => {
                self.facts.event_log = Some(gateway.event_log(&incident, &status).await);
            }
            Step::RecordSwitchOffs(entries) => {
                let outcome = cluster.nodes().record_switch_offs(self.node()?, &entries).await;
                self.wrote_node(outcome)?;
            }
            Step::Taint(effect) => {
                self.check_proof()?;
                match self.taint(effect).await {
                    Err(ApiError::Conflict) => self.read_again().await?,
                    outcome => outcome?,
                }
            }
            Step::HardenTaint => self.taint(Effect::NoExecute).await?,
            Step::Untaint | Step::PutInService => {
                let outcome =
                    cluster.nodes().untaint(self.node()?, step == Step::PutInService).await;
                self.wrote_node(outcome)?;
            }
            Step::RecallTaint => {
                match cluster.nodes().bump_version(self.node()?).await {
                    // Then the taint is refused too, and the hold must not be kept for that.
                    Err(ApiError::Refused(_)) => {}
                    outcome => self.wrote_node(outcome)?,
                }
                self.facts.taint_recalled = true;
            }
            Step::Evict(pods) => return self.evict(pods).await,
            Step::Release | Step::ReleaseRebooted => {
                let released = gateway.release(&incident, &status, step == Step::ReleaseRebooted);
                self.facts.released = Some(traced(released.await))
            }
            Step::PowerOn => {
                self.facts.powered_on = Some(traced(gateway.power_on(&incident, &status).await))
            }
            Step::FindReplacements => {
                let found = cluster.pods().pods_of_owners(&status.evicted_pods).await?;
                self.facts.candidates = Some(found);
            }
        }
        Ok(None)
    }

    fn alive_ago(&self, status: &Status) -> Option<Duration> {
        self.term.cache().life.alive_ago(&status.node, &status.boot_id, self.term.now())
    }

    async fn save(&mut self, status: Status) -> Result<(), ApiError> {
        let (controller, before) = (&*self.term.controller, self.fence.status.clone());
        let status = rules::with_timeline(&self.facts, status);
        let stored = controller.cluster.fences().save(&self.fence, status.clone()).await?;
        // The CRD of an earlier release drops the fields that it lacks, and that must stop nothing.
        self.set_fence(NodeFence { status: Some(status), ..stored });
        report::change(controller, &self.fence, before.as_ref());
        Ok(())
    }

    async fn wait_for<T>(&mut self, call: impl Future<Output = T>) -> T {
        let mut call = pin!(call);
        if let Ok(answer) = timeout(SLOW_PROOF, &mut call).await {
            return answer;
        }
        self.facts.now += SLOW_PROOF;
        if let Some(status) = rules::still_waiting(&self.facts) {
            self.save(status).await.ok();
        }
        call.await
    }

    async fn taint(&mut self, effect: Effect) -> Result<(), ApiError> {
        let (nodes, Facts { incident, now, .. }) =
            (self.term.controller.cluster.nodes(), &self.facts);
        let outcome = nodes.taint(self.node()?, &incident.uid, effect, *now).await;
        self.wrote_node(outcome)
    }

    /// Goes on under the same proof after a write has met a newer version. With a slow BMC, the
    /// objects may well change during every proof.
    ///
    /// A kubelet posts a new boot id before it starts a pod. So if the Node, read after the pods,
    /// has the boot id from before the proof, none of those pods has been started since.
    async fn read_again(&mut self) -> Result<(), ApiError> {
        self.check_proof()?;
        let (term, name) = (self.term, &self.facts.incident.node);
        let workload = super::workload(term, name).await?;
        let object = term.controller.cluster.nodes().node(name).await?;
        let node = object.as_ref().map(Node::from);
        let is_same_boot =
            node.as_ref().zip(self.facts.node.as_ref()).is_some_and(|(now, then)| {
                now.uid == then.uid && now.boot_id == then.boot_id && !now.boot_id.is_empty()
            });
        if !is_same_boot {
            return Err(ApiError::Conflict);
        }
        self.take_in(workload, object).await
    }

    async fn read_node(&mut self) -> Result<(), ApiError> {
        let (term, name) = (self.term, &self.facts.incident.node);
        let workload = super::workload(term, name).await?;
        let node = term.controller.cluster.nodes().node(name).await?;
        self.take_in(workload, node).await
    }

    /// Replaces what the pass has read of the node.
    async fn take_in(
        &mut self,
        workload: Workload,
        node: Option<NodeObject>,
    ) -> Result<(), ApiError> {
        if workload != self.facts.workload {
            self.facts.volumes = None;
        }
        (self.facts.workload, self.facts.node) = (workload, node.as_ref().map(Node::from));
        self.node = node;
        self.read_lease().await
    }

    fn set_fence(&mut self, fence: NodeFence) {
        self.facts.incident = Incident::from(&fence);
        self.fence = fence;
    }

    fn node(&self) -> Result<&NodeObject, ApiError> {
        self.node.as_ref().ok_or(ApiError::Conflict)
    }

    fn wrote_node(&mut self, outcome: Result<NodeObject, ApiError>) -> Result<(), ApiError> {
        match outcome {
            Ok(node) => (self.facts.node, self.node) = (Some(Node::from(&node)), Some(node)),
            Err(ApiError::Refused(denial)) => self.facts.denied = Some(denial),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn read_power(&mut self, status: &Status) {
        let facts = &mut self.facts;
        let targets = match &facts.node {
            Some(node) if status.target.is_empty() => node.targets(),
            _ => vec![status.target.clone()],
        };
        let (gateway, began) = (&self.term.controller.gateway, Instant::now());
        let unanswered = self.term.cache().note_question(&facts.incident.node, self.term.now());
        let (limit, hold) = (rules::reading_limit(facts, unanswered), facts.incident.hold_id());
        let (target, reading) = gateway.read_within(limit, targets, status, &hold).await;
        facts.reading_time = unanswered + began.elapsed();
        self.term.cache().note_reading(&facts.incident.node, &reading);
        (facts.target, facts.reading) = (target, Some(traced(reading)));
    }

    async fn refresh_summary(&mut self) -> Result<(), ApiError> {
        let term = self.term;
        self.admission = Some(term.admission.lock().await);
        let incidents = term.controller.cluster.fences().open_incidents().await?;
        term.cache().find_suspects(term.now());
        self.read_lease().await?;
        self.facts.summary =
            term.cache().summary(&self.facts.incident.node, &incidents, term.now());
        self.facts.summary_is_fresh = true;
        Ok(())
    }

    async fn record_proof(&mut self, proof: Result<Evidence, Refusal>) -> Result<(), ApiError> {
        self.proof_until = proof.is_ok().then(|| Instant::now() + PROOF_LIFETIME);
        self.facts.proof = Some(traced(proof));
        self.read_lease().await
    }

    fn check_proof(&self) -> Result<(), ApiError> {
        let fresh = self.proof_until.is_some_and(|until| Instant::now() < until);
        if fresh && self.term.deadline.is_valid() { Ok(()) } else { Err(ApiError::Conflict) }
    }

    async fn evict(&mut self, pods: Vec<Pod>) -> Result<Option<Duration>, ApiError> {
        let pass = &*self;
        let why = match pass.fence.status.as_ref().is_some_and(Status::is_only_isolated) {
            true => "The node was isolated.",
            false => "The node was confirmed off.",
        };
        let evict = |pod: Pod| async move {
            pass.check_proof()?;
            pass.term.controller.cluster.pods().evict(&pod, why).await?;
            tracing::info!(node = pass.facts.incident.node, "evicted pod {}", pod.id());
            telemetry::note("evicted", &[("pod", &pod.id())]);
            Ok(())
        };
        let outcomes: Vec<Result<(), ApiError>> =
            stream::iter(pods).map(evict).buffer_unordered(EVICTIONS_AT_ONCE).collect().await;
        let failures: Vec<ApiError> = outcomes.into_iter().filter_map(Result::err).collect();
        // A pod that is refused must not slow down the next try for those that merely changed.
        if failures.contains(&ApiError::Conflict) {
            return self.read_again().await.map(|()| None);
        }
        match failures.first() {
            None => Ok(Some(Duration::ZERO)),
            Some(ApiError::Refused(denial)) => {
                self.facts.denied = Some(denial.clone());
                Ok(None)
            }
            Some(error) => Err(error.clone()),
        }
    }
}
