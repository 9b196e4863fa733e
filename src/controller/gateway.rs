//! Calls to the gateway, and its answers in the terms of the rules.

pub(crate) mod causes;
mod isolation;

use std::sync::Arc;
use std::time::Duration;

use fencegate_proto::v1::{self as api, ErrorReason, Failure, Power};
use jiff::Timestamp;
use tokio::time::{Instant, timeout, timeout_at};

pub use self::causes::Dump;
pub use self::isolation::Terms;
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

/// Only a confirmation that is held under `hold` justifies moving workloads.
fn evidence(confirmation: Option<api::Confirmation>, hold: &str) -> Result<Evidence, Refusal> {
    let Some(proof) = confirmation.filter(|it| it.held && it.hold_id == hold) else {
        let message = "the machine is off, but the gateway does not say that it holds it so";
        return Err(refusal(Cause::Gateway(ErrorReason::NotOff), message, "see `fencegate holds`"));
    };
    let basis = match (&proof.attestation, proof.readings.last()) {
        (Some(word), _) => format!("{} {} ({})", Evidence::ATTESTED, word.actor, word.reason),
        (None, last) => {
            let (count, word) = (proof.readings.len(), last.map_or("", |reading| &reading.raw));
            let who = if proof.basis() == api::Basis::Feeds { "every feed" } else { &proof.device };
            let how = if proof.on_agents_word { ", on a fence agent's word" } else { "" };
            let but = if proof.caveat.is_empty() { "" } else { "; caveat: " };
            format!("{who} said {word:?} in {count} readings{how}{but}{}", proof.caveat)
        }
    };
    Ok(Evidence {
        basis: clip(&basis, 600),
        identity_verified: proof.identity_verified,
        found_on: proof.found_on,
        off_since_time: time(proof.off_since_time),
        confirm_time: time(proof.confirm_time),
        crash_dump: clip(&proof.crash_dump, 600),
        has_event_log: proof.has_event_log,
    })
}

fn time(time: Option<prost_types::Timestamp>) -> Timestamp {
    time.and_then(|it| Timestamp::new(it.seconds, it.nanos).ok()).unwrap_or_default()
}

fn in_maintenance(maintenance: &api::Maintenance) -> Refusal {
    let api::Maintenance { target, actor, reason, expire_time, .. } = maintenance;
    let why = if reason.is_empty() { String::new() } else { format!(": {reason}") };
    let until = time(*expire_time);
    refusal(
        Cause::Gateway(ErrorReason::InMaintenance),
        &format!("the machine is in maintenance until {until:.0}, set by {actor}{why}"),
        &format!(
            "once it is safe to cut the power, an admin of the gateway can run \
             `fencegate maintenance {target} --end`"
        ),
    )
}

/// What says which machine a node runs on.
pub trait Identified: Sync {
    fn identity(&self) -> Option<api::Identity>;
}

impl Identified for Node {
    fn identity(&self) -> Option<api::Identity> {
        identity(&self.system_uuid, &self.provider_id)
    }
}

impl Identified for crd::Status {
    fn identity(&self) -> Option<api::Identity> {
        identity(&self.system_uuid, &self.provider_id)
    }
}

fn identity(uuid: &str, provider_id: &str) -> Option<api::Identity> {
    Some(api::Identity { uuid: uuid.into(), provider_id: provider_id.into(), ..<_>::default() })
}

fn reason(incident: &Incident) -> String {
    let Incident { namespace, name, spec, .. } = incident;
    clip(format!("NodeFence {namespace}/{name} {}", spec.reason).trim_end(), 1024)
}

pub fn no_result(limit: Duration) -> Refusal {
    let message = format!("the gateway has had no result for {limit:?}");
    refusal(Cause::Slow, &message, "`fencegate history` shows what it has tried")
}

fn no_gateway(cause: &str) -> Refusal {
    let message = format!("cannot reach the gateway: {cause}");
    refusal(Cause::NoGateway, &message, "check that it runs, and the network on the way")
}

fn refusal(cause: Cause, message: &str, remedy: &str) -> Refusal {
    let sentences = [message, remedy].map(|text| {
        let mut text = clip(text.trim().trim_end_matches('.'), 600);
        // Only a plain word: a name or an address must stay as it is.
        if text.split(' ').next().is_some_and(|word| word.chars().all(|c| c.is_ascii_lowercase())) {
            text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        }
        if text.is_empty() { text } else { text + "." }
    });
    Refusal { cause, message: sentences.join(" ").trim().into(), left_nothing: false }
}

#[cfg(test)]
mod tests {
    use async_trait::async_trait;
    use tonic::Status;

    use super::*;

    /// A gateway whose BMC needs 15 s for each of the three requests of any call.
    struct SlowBmc;

    async fn slowly<T>(reply: T) -> Reply<T> {
        tokio::time::sleep(Duration::from_secs(45)).await;
        Ok(reply)
    }

    fn held() -> Option<api::Confirmation> {
        Some(api::Confirmation { held: true, ..Default::default() })
    }

    #[async_trait]
    impl Transport for SlowBmc {
        async fn connect(&self) -> Result<Box<dyn Rpcs>, client::ConnectError> {
            Ok(Box::new(Self))
        }

        fn disconnect(&self) {}
    }

    #[async_trait]
    impl Rpcs for SlowBmc {
        async fn status(
            &mut self,
            _: api::GetPowerStatusRequest,
        ) -> Reply<api::GetPowerStatusResponse> {
            slowly(Default::default()).await
        }

        async fn check(&mut self, _: api::CheckTargetRequest) -> Reply<api::CheckTargetResponse> {
            let report = Some(api::CheckReport { fit: true, ..Default::default() });
            slowly(api::CheckTargetResponse { report }).await
        }

        async fn fence(&mut self, _: api::FenceRequest) -> Reply<api::FenceResponse> {
            slowly(api::FenceResponse { confirmation: held(), hold: None }).await
        }

        async fn confirm_off(
            &mut self,
            request: api::ConfirmOffRequest,
        ) -> Reply<api::ConfirmOffResponse> {
            // The target "stale" has an attestation, which any sign of life voids.
            let is_stale = request.target == "stale";
            assert!(is_stale || request.alive_ago.is_none(), "it would move the off-since time");
            let attestation = is_stale.then(api::Attestation::default);
            let proof = held().map(|proof| api::Confirmation { attestation, ..proof });
            let confirmation = proof.filter(|_| request.alive_ago.is_none());
            slowly(api::ConfirmOffResponse { confirmation }).await
        }

        async fn isolate(&mut self, _: api::IsolateRequest) -> Reply<api::IsolateResponse> {
            Err(Status::unimplemented("it is of an earlier release"))
        }

        async fn confirm_isolated(
            &mut self,
            _: api::ConfirmIsolatedRequest,
        ) -> Reply<api::ConfirmIsolatedResponse> {
            Err(Status::unimplemented("it is of an earlier release"))
        }

        async fn holds(&mut self, _: api::ListHoldsRequest) -> Reply<api::ListHoldsResponse> {
            Err(Status::unimplemented("it is of an earlier release"))
        }

        async fn release(&mut self, _: api::ReleaseRequest) -> Reply<api::ReleaseResponse> {
            Err(Status::unimplemented("it asks no device"))
        }

        async fn power_on(&mut self, _: api::PowerOnRequest) -> Reply<api::PowerOnResponse> {
            slowly(Default::default()).await
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_bmc_is_waited_for() {
        let (gateway, incident) = (Gateway::new(Arc::new(SlowBmc)), Incident::default());
        let node = Node { name: "n1".into(), ..Node::default() };
        assert_eq!(gateway.check(&node).await.0.status, "True");
        assert!(gateway.read(node.targets(), &node, "").await.1.is_ok());

        let status = crd::Status::default();
        assert!(gateway.fence(&incident, &status, false, None, None).await.is_ok());
        assert!(gateway.confirm_off(&incident, &status, None).await.is_ok());
        assert!(gateway.power_on(&incident, &status).await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn a_sign_of_life_is_held_against_an_attestation_and_not_against_readings() {
        let (gateway, incident) = (Gateway::new(Arc::new(SlowBmc)), Incident::default());
        for (target, is_proven) in [("read", true), ("stale", false)] {
            let status = crd::Status { target: target.into(), ..Default::default() };
            let proof = gateway.confirm_off(&incident, &status, Some(Duration::ZERO)).await;
            assert_eq!(proof.is_ok(), is_proven, "{}", status.target);
        }
    }

    #[tokio::test]
    async fn a_gateway_that_cannot_isolate_is_told_from_one_that_is_away() {
        let (gateway, incident) = (Gateway::new(Arc::new(SlowBmc)), Incident::default());
        let terms = Terms::default();
        let answer = gateway.isolate(&incident, &crd::Status::default(), terms).await;
        assert_eq!(answer, crate::controller::rules::Isolated::Unsupported);
    }

    #[test]
    fn the_evidence_says_when_it_rests_on_feeds_and_on_an_agent() {
        let proof = api::Confirmation {
            basis: api::Basis::Feeds.into(),
            readings: vec![api::Reading { raw: "OFF".into(), ..Default::default() }; 4],
            on_agents_word: true,
            held: true,
            ..Default::default()
        };
        let basis = evidence(Some(proof), "").unwrap().basis;
        assert_eq!(basis, "every feed said \"OFF\" in 4 readings, on a fence agent's word");
    }

    #[test]
    fn only_a_confirmation_under_our_own_hold_is_evidence() {
        let proof = |held, id: &str| {
            Some(api::Confirmation { held, hold_id: id.into(), ..Default::default() })
        };
        assert!(evidence(proof(true, "ours"), "ours").is_ok());
        for confirmation in [None, proof(false, "ours"), proof(true, "theirs")] {
            assert!(evidence(confirmation, "ours").is_err());
        }
    }
}
