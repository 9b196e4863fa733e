//! `fencegate.v1.FencingService`: checks who calls and what they sent, then asks the engine.

mod admission;
mod callers;
mod lists;
mod requests;
mod service;
mod status;
mod usage;

use std::sync::Arc;

use fencegate_drivers::Urgency::{Fencing, Routine};
use fencegate_proto::v1::fencing_service_server::{
    FencingService, FencingServiceServer, SERVICE_NAME,
};
use fencegate_proto::v1::{self, ErrorReason};
use futures::{StreamExt, TryStreamExt, stream};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio_util::sync::CancellationToken;
use tonic::codegen::BoxStream;
use tonic::{Response, Status};

use self::admission::Pass;
pub use self::admission::{Callers, Chain};
use self::callers::Caller;
pub use self::lists::{Census, EventQuery, Lists, Page, Scope};
use self::requests::{for_target, hold_id, optional, page_size, reason, row_token, timeout};
pub use self::service::{Admission, Peer};
pub use self::status::into_status;
use crate::access::Role;
use crate::engine::Gateway;
use crate::leader::Leadership;
use crate::rules::{Release, Request};
use crate::telemetry::Span;
use crate::views::{Outcome, shutting_down};

/// The largest real request is a little over a kilobyte.
const MAX_REQUEST_BYTES: usize = 64 * 1024;

/// Calls answered, by method and result.
pub type CallCounts = Family<[(&'static str, &'static str); 2], Counter>;

type Reply<T> = Result<Response<T>, Status>;

pub struct Api {
    leadership: Leadership,
    draining: CancellationToken,
    calls: CallCounts,
}

impl Api {
    /// The service must be served behind [`Admission`].
    pub fn service(
        leadership: Leadership,
        draining: CancellationToken,
        calls: CallCounts,
    ) -> FencingServiceServer<Self> {
        FencingServiceServer::new(Self { leadership, draining, calls })
            .max_decoding_message_size(MAX_REQUEST_BYTES)
    }

    /// Every method passes through here, so none can miss the check of its role.
    async fn answer<Asked, Answer, Work: Future<Output = Outcome<Answer>>>(
        &self,
        method: &'static str,
        role: Role,
        request: tonic::Request<Asked>,
        work: impl FnOnce(Arc<Gateway>, Arc<Caller>, Asked) -> Work,
    ) -> Reply<Answer> {
        let span =
            Span::of_incoming(SERVICE_NAME, method, request.metadata(), role == Role::Viewer);
        let caller = Caller::of(&request);
        let admitted = async {
            let caller = caller?;
            span.tag("actor", &caller.client.name);
            caller.admit(method, role).await?;
            if self.draining.is_cancelled() {
                return Err(shutting_down());
            }
            // Only for viewer calls, so that nothing a client leaves open can cost it a fence.
            let slot = (role == Role::Viewer).then(|| caller.usage.begin_read(&caller.client.name));
            Ok((self.leadership.gateway()?, slot.transpose()?, caller))
        };
        let outcome = match admitted.await {
            Ok((gateway, _slot, caller)) => {
                let work = span.around(work(Arc::clone(&gateway), caller, request.into_inner()));
                unless_lease_lost(&gateway, role, work.await)
            }
            Err(refusal) => Err(refusal),
        };
        span.conclude(&outcome);
        let result = outcome.as_ref().map_or_else(|failure| failure.reason().name(), |_| "OK");
        self.calls.get_or_create(&[("method", method), ("result", result)]).inc();
        outcome.map(Response::new).map_err(into_status)
    }
}

/// What a former leader knows may be out of date, so none of its answers counts.
fn unless_lease_lost<T>(gateway: &Gateway, role: Role, outcome: Outcome<T>) -> Outcome<T> {
    let Err(mut refusal) = gateway.check_lease() else { return outcome };
    refusal.may_have_taken_effect = role != Role::Viewer;
    if let Err(failure) = outcome {
        (refusal.target, refusal.attempts) = (failure.target, failure.attempts);
    }
    Err(refusal)
}

fn split<T, Key: ToString>(page: Page<T, Key>) -> (Vec<T>, String) {
    (page.items, page.next.map(|key| key.to_string()).unwrap_or_default())
}

#[tonic::async_trait]
impl FencingService for Api {
    async fn get_power_status(
        &self,
        request: tonic::Request<v1::GetPowerStatusRequest>,
    ) -> Reply<v1::GetPowerStatusResponse> {
        self.answer("GetPowerStatus", Role::Viewer, request, |gateway, caller, asked| async move {
            gateway
                .status(
                    for_target(&gateway, &caller, &asked.target, asked.expected_identity, Routine)
                        .await?,
                )
                .await
        })
        .await
    }

    async fn confirm_off(
        &self,
        request: tonic::Request<v1::ConfirmOffRequest>,
    ) -> Reply<v1::ConfirmOffResponse> {
        self.answer("ConfirmOff", Role::Viewer, request, |gateway, caller, asked| async move {
            let request = Request {
                hold_id: optional(asked.hold_id).map(hold_id).transpose()?,
                timeout: timeout(asked.timeout)?,
                alive_ago: requests::alive_ago(asked.alive_ago)?,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Routine)
                    .await?
            };
            Ok(v1::ConfirmOffResponse { confirmation: Some(gateway.confirm_off(request).await?) })
        })
        .await
    }

    async fn fence(&self, request: tonic::Request<v1::FenceRequest>) -> Reply<v1::FenceResponse> {
        self.answer("Fence", Role::Fencer, request, |gateway, caller, asked| async move {
            let request = Request {
                override_budget: caller.overriding("override_budget", asked.override_budget)?,
                reason: reason(asked.reason)?,
                timeout: timeout(asked.timeout)?,
                alive_ago: requests::alive_ago(asked.alive_ago)?,
                crash_dump: asked.crash_dump.map(requests::crash_dump).transpose()?,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Fencing)
                    .await?
            };
            gateway.fence(request, &hold_id(asked.hold_id)?, asked.only_if_off).await
        })
        .await
    }

    async fn isolate(
        &self,
        request: tonic::Request<v1::IsolateRequest>,
    ) -> Reply<v1::IsolateResponse> {
        self.answer("Isolate", Role::Fencer, request, |gateway, caller, asked| async move {
            let terms = requests::terms(&asked.expected_addresses, asked.need)?;
            let request = Request {
                override_budget: caller.overriding("override_budget", asked.override_budget)?,
                hold_id: Some(hold_id(asked.hold_id)?),
                reason: reason(asked.reason)?,
                timeout: timeout(asked.timeout)?,
                alive_ago: requests::alive_ago(asked.alive_ago)?,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Fencing)
                    .await?
            };
            gateway.isolate(request, &terms).await
        })
        .await
    }

    async fn confirm_isolated(
        &self,
        request: tonic::Request<v1::ConfirmIsolatedRequest>,
    ) -> Reply<v1::ConfirmIsolatedResponse> {
        self.answer("ConfirmIsolated", Role::Viewer, request, |gateway, caller, asked| async move {
            let terms = requests::terms(&asked.expected_addresses, asked.need)?;
            let request = Request {
                hold_id: Some(hold_id(asked.hold_id)?),
                timeout: timeout(asked.timeout)?,
                alive_ago: requests::alive_ago(asked.alive_ago)?,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Routine)
                    .await?
            };
            let isolation = Some(gateway.confirm_isolated(request, &terms).await?);
            Ok(v1::ConfirmIsolatedResponse { isolation })
        })
        .await
    }

    async fn release(
        &self,
        request: tonic::Request<v1::ReleaseRequest>,
    ) -> Reply<v1::ReleaseResponse> {
        self.answer("Release", Role::Fencer, request, |gateway, caller, asked| async move {
            let release = Release {
                override_owner: caller.overriding("override_owner", asked.override_owner)?,
                override_isolation: caller
                    .overriding("override_isolation", asked.override_isolation)?,
                rebooted: asked.rebooted,
                target: requests::target_name(&asked.target)?.into(),
                hold_id: optional(asked.hold_id).map(hold_id).transpose()?,
                actor: caller.client.name.clone(),
                reach: caller.client.selector.clone(),
                reason: reason(asked.reason)?,
            };
            gateway.release(&release).await
        })
        .await
    }

    async fn power_off(
        &self,
        request: tonic::Request<v1::PowerOffRequest>,
    ) -> Reply<v1::PowerOffResponse> {
        self.answer("PowerOff", Role::Fencer, request, |gateway, caller, asked| async move {
            let request = Request {
                override_budget: caller.overriding("override_budget", asked.override_budget)?,
                reason: reason(asked.reason)?,
                timeout: timeout(asked.timeout)?,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Fencing)
                    .await?
            };
            Ok(v1::PowerOffResponse { confirmation: Some(gateway.power_off(request).await?) })
        })
        .await
    }

    async fn power_on(
        &self,
        request: tonic::Request<v1::PowerOnRequest>,
    ) -> Reply<v1::PowerOnResponse> {
        self.answer("PowerOn", Role::Fencer, request, |gateway, caller, asked| async move {
            let request = Request {
                reason: reason(asked.reason)?,
                timeout: timeout(asked.timeout)?,
                outlasts_caller: asked.outlast_caller,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Fencing)
                    .await?
            };
            gateway.power_on(request).await
        })
        .await
    }

    async fn check_target(
        &self,
        request: tonic::Request<v1::CheckTargetRequest>,
    ) -> Reply<v1::CheckTargetResponse> {
        self.answer("CheckTarget", Role::Viewer, request, |gateway, caller, asked| async move {
            let request =
                for_target(&gateway, &caller, &asked.target, asked.expected_identity, Routine)
                    .await?;
            Ok(v1::CheckTargetResponse { report: Some(gateway.check(request).await?) })
        })
        .await
    }

    async fn attest_off(
        &self,
        request: tonic::Request<v1::AttestOffRequest>,
    ) -> Reply<v1::AttestOffResponse> {
        self.answer("AttestOff", Role::Admin, request, |gateway, caller, asked| async move {
            if asked.reason.trim().is_empty() {
                let (cause, remedy) =
                    ("an attestation needs a reason", "say how you know that it is off");
                return Err(crate::views::failure(ErrorReason::InvalidRequest, cause, remedy));
            }
            let request = Request {
                reason: reason(asked.reason)?,
                ..for_target(&gateway, &caller, &asked.target, asked.expected_identity, Fencing)
                    .await?
            };
            Ok(v1::AttestOffResponse { attestation: Some(gateway.attest(request).await?) })
        })
        .await
    }

    async fn end_attestation(
        &self,
        request: tonic::Request<v1::EndAttestationRequest>,
    ) -> Reply<v1::EndAttestationResponse> {
        self.answer("EndAttestation", Role::Admin, request, |gateway, caller, asked| async move {
            let request = Request {
                reason: reason(asked.reason)?,
                ..for_target(&gateway, &caller, &asked.target, None, Fencing).await?
            };
            Ok(v1::EndAttestationResponse { ended: gateway.end_attestation(request).await? })
        })
        .await
    }

    async fn set_maintenance(
        &self,
        request: tonic::Request<v1::SetMaintenanceRequest>,
    ) -> Reply<v1::SetMaintenanceResponse> {
        self.answer("SetMaintenance", Role::Admin, request, |gateway, caller, asked| async move {
            let length = requests::maintenance_length(asked.duration)?;
            let request = Request {
                reason: reason(asked.reason)?,
                ..for_target(&gateway, &caller, &asked.target, None, Fencing).await?
            };
            gateway.set_maintenance(request, length).await
        })
        .await
    }

    async fn list_targets(
        &self,
        request: tonic::Request<v1::ListTargetsRequest>,
    ) -> Reply<v1::ListTargetsResponse> {
        self.answer("ListTargets", Role::Viewer, request, |gateway, caller, asked| async move {
            let scope = requests::scope(&caller, String::new(), asked.selector);
            let size = page_size(asked.page_size)?;
            let (targets, next_page_token) =
                split(Lists(&gateway).targets(&scope, &asked.page_token, size));
            Ok(v1::ListTargetsResponse { targets, next_page_token })
        })
        .await
    }

    async fn list_holds(
        &self,
        request: tonic::Request<v1::ListHoldsRequest>,
    ) -> Reply<v1::ListHoldsResponse> {
        self.answer("ListHolds", Role::Viewer, request, |gateway, caller, asked| async move {
            let scope = requests::scope(&caller, asked.target, asked.selector);
            Lists(&gateway).check_scope(&scope)?;
            let after = row_token("page_token", &asked.page_token)?.unwrap_or_default();
            let (holds, next_page_token) =
                split(Lists(&gateway).holds(&scope, after, page_size(asked.page_size)?));
            let lifting = if after == 0 { Lists(&gateway).lifting(&scope) } else { Vec::new() };
            let store_failure = gateway.store_room().err().map(|failure| *failure);
            let inventory_version = gateway.inventory_version();
            Ok(v1::ListHoldsResponse {
                holds,
                next_page_token,
                lifting,
                store_failure,
                inventory_version,
            })
        })
        .await
    }

    async fn list_events(
        &self,
        request: tonic::Request<v1::ListEventsRequest>,
    ) -> Reply<v1::ListEventsResponse> {
        self.answer("ListEvents", Role::Viewer, request, |gateway, caller, asked| async move {
            let scope = requests::scope(&caller, asked.target, asked.selector);
            Lists(&gateway).check_scope(&scope)?;
            let query = EventQuery { scope, newest_first: asked.newest_first, since: asked.since };
            let after = row_token("page_token", &asked.page_token)?;
            let (events, next_page_token) =
                split(Lists(&gateway).events(&query, after, page_size(asked.page_size)?));
            Ok(v1::ListEventsResponse { events, next_page_token })
        })
        .await
    }

    async fn watch_events(
        &self,
        request: tonic::Request<v1::WatchEventsRequest>,
    ) -> Reply<BoxStream<v1::WatchEventsResponse>> {
        let pass = Pass::of(&request);
        self.answer("WatchEvents", Role::Viewer, request, |gateway, caller, asked| async move {
            let scope = requests::scope(&caller, asked.target, asked.selector);
            let cursor = row_token("cursor", &asked.cursor)?;
            let cursor = cursor.unwrap_or_else(|| gateway.last_event());
            Lists(&gateway).check_scope(&scope)?;
            Lists(&gateway).check_cursor(cursor)?;
            let watch = (gateway, self.draining.clone(), pass?, scope, cursor);
            let batches = stream::try_unfold(watch, |mut watch| async move {
                let (gateway, draining, pass, scope, cursor) = &mut watch;
                let events = pass.while_valid(Lists(gateway).next_events(scope, cursor));
                let events = draining.run_until_cancelled(events).await;
                let events = events.unwrap_or_else(|| Err(shutting_down()));
                let events =
                    unless_lease_lost(gateway, Role::Viewer, events).map_err(into_status)?;
                let replies =
                    events.into_iter().map(|e| Ok(v1::WatchEventsResponse { event: Some(e) }));
                Ok::<_, Status>(Some((stream::iter(replies), watch)))
            });
            Ok(batches.try_flatten().boxed())
        })
        .await
    }
}
