//! Calls to the gateway, and its answers in the terms of the rules.

pub(crate) mod causes;
mod evidence;
mod identity;
mod isolation;
mod refusals;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use fencegate_proto::v1::{self as api, ErrorReason, Failure, Power};
use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::causes::Dump;
use self::evidence::evidence;
pub use self::identity::Identified;
pub use self::isolation::Terms;
pub use self::refusals::no_result;
use self::refusals::{in_maintenance, no_gateway, refusal};
use super::cluster::{Fenceable, clip};
use super::crd::{self, Coverage, Evidence};
use super::rules::{Cause, Incident, Node, Reading, Refusal, Released, Start};
use super::transport::{Reply, Rpcs, Transport};
use crate::client;

/// For what asks no device.
const CALL_TIME: Duration = Duration::from_secs(20);
/// A call that asks a device starts from nothing if it is repeated, and so must be waited out: a
/// slow BMC takes up to a minute for each reading, and a cloud minutes for a power-on. The
/// connection's pings find a gateway that has died meanwhile.
const LONG_CALL_TIME: Duration = Duration::from_secs(5 * 60);
/// For what can be asked again later.
const BRIEF_CALL_TIME: Duration = Duration::from_secs(3);

pub struct Gateway(Arc<dyn Transport>);

/// A target, and the target's answer. No target means that the gateway named none.
type Resolved<T> = (Option<String>, Result<T, Refusal>);

/// What a check has found to work if a target's devices were dead.
#[derive(Default)]
pub struct Fallbacks {
    pub feeds: bool,
    pub barriers: Coverage,
}

impl From<&api::CheckReport> for Fallbacks {
    fn from(report: &api::CheckReport) -> Self {
        Self { feeds: report.feeds_fit, barriers: isolation::coverage(report.coverage.clone()) }
    }
}

impl Gateway {
    pub fn new(transport: Arc<dyn Transport>) -> Self {
        Self(transport)
    }

    pub async fn read(
        &self,
        targets: Vec<String>,
        expected: &impl Identified,
        hold: &str,
    ) -> Resolved<Reading> {
        self.read_within(None, targets, expected, hold).await
    }

    /// A device that has not answered within `limit` counts as silent.
    pub async fn read_within(
        &self,
        limit: Option<Duration>,
        targets: Vec<String>,
        expected: &impl Identified,
        hold: &str,
    ) -> Resolved<Reading> {
        resolve(targets, |target| async move {
            let expected_identity = expected.identity();
            let request = api::GetPowerStatusRequest { target: target.clone(), expected_identity };
            let call = |mut client: Box<dyn Rpcs>| async move { client.status(request).await };
            let reply = match self.call(limit.unwrap_or(LONG_CALL_TIME), hold, call).await {
                Err(refusal) if refusal.cause == Cause::Slow && limit.is_some() => {
                    return Err(self.blame_silence(target).await);
                }
                reply => reply?,
            };
            let held = reply.holds.iter().any(|it| it.id == hold);
            if let Some(maintenance) = &reply.maintenance {
                return Err(Refusal { left_nothing: !held, ..in_maintenance(maintenance) });
            }
            let state = match reply.power() {
                Power::Off => "off",
                Power::On => Reading::ON,
                Power::Changing => "changing its power state",
                Power::Suspended => "suspended",
                _ => Reading::UNKNOWN,
            };
            let (off, is_verified) =
                (reply.power() == Power::Off, reply.expected_identity_verified);
            Ok(Reading {
                off,
                is_verified,
                state: state.into(),
                held,
                boot: causes::boot(reply.boot),
            })
        })
        .await
    }

    /// It is the devices that are silent only if the gateway answers a call that asks none.
    async fn blame_silence(&self, target: String) -> Refusal {
        let message = format!("no device of {target} answers");
        let request = api::ListHoldsRequest { target, ..<_>::default() };
        let call = |mut client: Box<dyn Rpcs>| async move { client.holds(request).await };
        self.call(CALL_TIME, "", call).await.err().unwrap_or_else(|| {
            let remedy = "check their power, and the network on the way";
            refusal(Cause::Gateway(ErrorReason::Unreachable), &message, remedy)
        })
    }

    /// The fallbacks are unknown if the gateway did not answer.
    pub async fn check(&self, node: &Node) -> (Fenceable, Option<Fallbacks>) {
        let (_, outcome) = resolve(node.targets(), |target| {
            let expected_identity = node.identity();
            let request = api::CheckTargetRequest { target, expected_identity };
            self.call(LONG_CALL_TIME, "", |mut client| async move { client.check(request).await })
        })
        .await;
        let outcome = outcome.map(|reply| reply.report.unwrap_or_default());
        let fallbacks = outcome.as_ref().map(Fallbacks::from).unwrap_or_default();
        let refusal = match outcome {
            Ok(report) if report.fit => {
                let message = format!("The gateway can switch {} off.", report.target);
                return (
                    Fenceable { status: "True", reason: "Fit".into(), message },
                    Some(fallbacks),
                );
            }
            Ok(report) => refusal(Cause::Gateway(report.error()), &report.message, &report.remedy),
            Err(refusal) => refusal,
        };
        let has_answered = matches!(refusal.cause, Cause::Gateway(_));
        let status = if has_answered { "False" } else { "Unknown" };
        let reason = refusal.reason().to_string();
        (Fenceable { status, reason, message: refusal.message }, has_answered.then_some(fallbacks))
    }

    pub async fn fence(
        &self,
        incident: &Incident,
        status: &crd::Status,
        only_if_off: bool,
        alive_ago: Option<Duration>,
        dump: Option<Dump>,
    ) -> Result<Evidence, Refusal> {
        without!(ProofBeforeEviction => return Ok(Evidence::default()));
        let wait = dump.as_ref().map_or(Duration::ZERO, |dump| dump.wait);
        let request = api::FenceRequest {
            crash_dump: dump.map(|dump| dump.request),
            target: status.target.clone(),
            expected_identity: status.identity(),
            hold_id: incident.hold_id(),
            reason: reason(incident),
            only_if_off,
            alive_ago: alive_ago.and_then(|ago| ago.try_into().ok()),
            ..Default::default()
        };
        let call = |mut client: Box<dyn Rpcs>| async move { client.fence(request).await };
        let reply = self.call(time_for_proof() + wait, &incident.hold_id(), call).await?;
        let mut evidence = evidence(reply.confirmation, &incident.hold_id())?;
        if !wait.is_zero() {
            causes::note_if_ignored(&mut evidence);
        }
        Ok(evidence)
    }

    /// What the gateway has read of the device's log after this incident's fence, if it has yet.
    pub async fn event_log(
        &self,
        incident: &Incident,
        status: &crd::Status,
    ) -> Option<crd::EventLog> {
        let (request, hold) = (causes::latest_events(&status.target), incident.hold_id());
        let call = |mut client: Box<dyn Rpcs>| async move { client.events(request).await };
        causes::event_log(&self.call(BRIEF_CALL_TIME, &hold, call).await.ok()?.events, &hold)
    }

    /// `alive_ago` moves a hold's "off since", as a breach does, and a breach excuses a heartbeat.
    /// A node on the wrong machine would so excuse each of its own. Readings are fresh in any
    /// case, so it is sent only where an attestation would be the proof.
    pub async fn confirm_off(
        &self,
        incident: &Incident,
        status: &crd::Status,
        alive_ago: Option<Duration>,
    ) -> Result<Evidence, Refusal> {
        let began = Instant::now();
        if !status.evidence.as_ref().is_some_and(Evidence::is_attested) {
            let proof = self.ask_for_proof(incident, status, None).await?;
            if !proof.is_attested() {
                return Ok(proof);
            }
        }
        self.ask_for_proof(incident, status, alive_ago.map(|ago| ago + began.elapsed())).await
    }

    async fn ask_for_proof(
        &self,
        incident: &Incident,
        status: &crd::Status,
        alive_ago: Option<Duration>,
    ) -> Result<Evidence, Refusal> {
        without!(ProofBeforeEviction => return Ok(Evidence::default()));
        let request = api::ConfirmOffRequest {
            target: status.target.clone(),
            expected_identity: status.identity(),
            hold_id: incident.hold_id(),
            timeout: None,
            alive_ago: alive_ago.and_then(|ago| ago.try_into().ok()),
        };
        let call = |mut client: Box<dyn Rpcs>| async move { client.confirm_off(request).await };
        let reply = self.call(time_for_proof(), &incident.hold_id(), call).await?;
        evidence(reply.confirmation, &incident.hold_id())
    }

    pub async fn release(
        &self,
        incident: &Incident,
        status: &crd::Status,
        rebooted: bool,
    ) -> Result<Released, Refusal> {
        let request = api::ReleaseRequest {
            target: status.target.clone(),
            hold_id: incident.hold_id(),
            reason: reason(incident),
            rebooted,
            ..Default::default()
        };
        let call = |mut client: Box<dyn Rpcs>| async move { client.release(request).await };
        let api::ReleaseResponse { off_may_have_been_sent, found_on, breached, lifting, .. } =
            self.call(CALL_TIME, &incident.hold_id(), call).await?;
        isolation::check_lifted(&lifting)?;
        Ok(Released { off_may_have_been_sent, found_on, breached })
    }

    pub async fn power_on(
        &self,
        incident: &Incident,
        status: &crd::Status,
    ) -> Result<Start, Refusal> {
        let request = api::PowerOnRequest {
            target: status.target.clone(),
            expected_identity: status.identity(),
            reason: reason(incident),
            ..Default::default()
        };
        let call = |mut client: Box<dyn Rpcs>| async move { client.power_on(request).await };
        let reply = self.call(LONG_CALL_TIME, &incident.hold_id(), call).await?;
        Ok(if reply.already_on { Start::AlreadyOn } else { Start::Started })
    }

    async fn call<T, F: Future<Output = Reply<T>>>(
        &self,
        limit: Duration,
        hold: &str,
        call: impl FnOnce(Box<dyn Rpcs>) -> F,
    ) -> Result<T, Refusal> {
        let deadline = Instant::now() + limit;
        let client = match timeout(CALL_TIME, self.0.connect()).await {
            Ok(Ok(client)) => client,
            Ok(Err(error)) => return Err(refusal(Cause::NoGateway, &error.message, &error.remedy)),
            Err(_) => return Err(no_gateway("no connection")),
        };
        let status = match timeout_at(deadline, call(client)).await {
            Ok(Ok(reply)) => return Ok(reply),
            Ok(Err(status)) => status,
            Err(_) => return Err(no_result(limit)),
        };
        let going = [ErrorReason::ShuttingDown, ErrorReason::NotLeader];
        let Some(failure) =
            Failure::from_status(&status).filter(|it| !going.contains(&it.reason()))
        else {
            self.0.disconnect();
            return Err(no_gateway(&client::root_cause(&status)));
        };
        let held = failure.holds.iter().any(|it| it.id == hold);
        let refusal = match &failure.maintenance {
            // A BMC that is being updated is silent, and an attestation would not help.
            Some(maintenance) if failure.reason() != ErrorReason::InMaintenance => {
                in_maintenance(maintenance)
            }
            _ => refusal(Cause::Gateway(failure.reason()), &failure.message, &failure.remedy),
        };
        Err(Refusal { left_nothing: !held && !failure.may_have_taken_effect, ..refusal })
    }
}

fn time_for_proof() -> Duration {
    without!(WaitForProof => return CALL_TIME);
    LONG_CALL_TIME
}

/// Asks about each name in turn, until the gateway knows one.
async fn resolve<T, F: Future<Output = Result<T, Refusal>>>(
    targets: Vec<String>,
    ask: impl Fn(String) -> F,
) -> Resolved<T> {
    for target in &targets {
        let answer = ask(target.clone()).await;
        match answer.as_ref().err().map(|refusal| refusal.cause) {
            Some(Cause::Gateway(ErrorReason::UnknownTarget)) => {}
            Some(Cause::NoGateway | Cause::Slow) => return (None, answer),
            _ => return (Some(target.clone()), answer),
        }
    }
    let message = format!("the gateway has no target named {}", targets.join(" or "));
    let remedy = "add one to its configuration, within the selector of the controller's client";
    (None, Err(refusal(Cause::Gateway(ErrorReason::UnknownTarget), &message, remedy)))
}

fn reason(incident: &Incident) -> String {
    let Incident { namespace, name, spec, .. } = incident;
    clip(format!("NodeFence {namespace}/{name} {}", spec.reason).trim_end(), 1024)
}

fn time(time: Option<prost_types::Timestamp>) -> Timestamp {
    time.and_then(|it| Timestamp::new(it.seconds, it.nanos).ok()).unwrap_or_default()
}
