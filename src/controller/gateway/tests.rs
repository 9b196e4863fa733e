//! Calls to a gateway that is slow, or of an earlier release.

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
