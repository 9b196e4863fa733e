//! Stands in for the controller's gRPC client, and calls the simulated gateways.

use std::time::Duration;

use async_trait::async_trait;
use fencegate_proto::v1;
use tokio::time::sleep;
use tonic::Status;

use super::laggards::is_laggard;
use super::verdicts::{judge_isolation, judge_switch_off, machine_of};
use crate::client::ConnectError;
use crate::controller::transport::{Reply, Rpcs, Transport};
use crate::inventory::Coverage;
use crate::rules::isolation::Terms;
use crate::testing::simulation::calls::{Answered, Call, Rpc};
use crate::testing::simulation::faults::press_button;
use crate::testing::simulation::isolation::Grounds;
use crate::testing::simulation::scenario::Setting;
use crate::testing::simulation::secs;
use crate::testing::simulation::world::{World, with_world};

pub struct Client;

#[async_trait]
impl Transport for Client {
    async fn connect(&self) -> Result<Box<dyn Rpcs>, ConnectError> {
        Ok(Box::new(Self))
    }

    fn disconnect(&self) {}
}

async fn call(target: &str, rpc: Rpc, alive_ago: Option<prost_types::Duration>) -> Reply<Answered> {
    let is_proof = matches!(rpc, Rpc::Fence { .. } | Rpc::ConfirmOff(_));
    let is_slow = is_proof && with_world(|world| world.scenario.setting == Setting::SlowProofs);
    let delay = secs(if is_slow { 21 } else { 0 });
    if is_slow {
        sleep(delay).await;
    }
    let alive_ago = alive_ago.map(|ago| Duration::try_from(ago).unwrap() + delay);
    send(Call { alive_ago, ..Call::new("controller", target, rpc) }).await
}

async fn send(call: Call) -> Reply<Answered> {
    call.send().await.map_err(crate::api::into_status)
}

fn terms(addresses: &[String], need: Option<v1::Coverage>) -> Terms {
    let coverage = |it: v1::Coverage| Coverage {
        network: it.network,
        csi_drivers: it.csi_drivers.into_iter().collect(),
    };
    let expected_addresses = addresses.iter().map(|it| it.parse().unwrap()).collect();
    Terms { expected_addresses, need: need.map(coverage) }
}

async fn prove_isolated(
    target: &str,
    rpc: Rpc,
    timeout: Option<prost_types::Duration>,
    alive_ago: Option<prost_types::Duration>,
) -> Reply<v1::IsolateResponse> {
    let [timeout, alive_ago] = [timeout, alive_ago].map(|it| it?.try_into().ok());
    let call = Call { timeout, alive_ago, ..Call::new("controller", target, rpc) };
    let Answered::Isolated(reply) = send(call).await? else { unreachable!() };
    Ok(*reply)
}

fn is_away_at_release(world: &mut World, target: &str) -> bool {
    if world.scenario.setting == Setting::BootAtRelease && world.cluster.outage_ends.is_none() {
        world.cluster.outage_ends = Some(world.now() + secs(6));
        press_button(world, machine_of(target).unwrap());
    }
    world.cluster.outage_ends > Some(world.now())
}

#[async_trait]
impl Rpcs for Client {
    async fn status(
        &mut self,
        request: v1::GetPowerStatusRequest,
    ) -> Reply<v1::GetPowerStatusResponse> {
        if is_laggard(&request.target) {
            return Ok(v1::GetPowerStatusResponse {
                power: v1::Power::On.into(),
                ..<_>::default()
            });
        }
        let Answered::Status(status) = call(&request.target, Rpc::Status, None).await? else {
            unreachable!()
        };
        Ok(status)
    }

    async fn check(&mut self, _: v1::CheckTargetRequest) -> Reply<v1::CheckTargetResponse> {
        Err(Status::unimplemented("the Fenceable condition is not simulated"))
    }

    async fn fence(&mut self, request: v1::FenceRequest) -> Reply<v1::FenceResponse> {
        if !request.only_if_off {
            with_world(|world| judge_switch_off(world, &request.target));
        }
        let rpc = Rpc::Fence { id: request.hold_id, only_if_off: request.only_if_off };
        let Answered::Off(proof) = call(&request.target, rpc, request.alive_ago).await? else {
            unreachable!()
        };
        Ok(v1::FenceResponse { confirmation: Some(proof), hold: None })
    }

    async fn confirm_off(
        &mut self,
        request: v1::ConfirmOffRequest,
    ) -> Reply<v1::ConfirmOffResponse> {
        let rpc = Rpc::ConfirmOff(Some(request.hold_id));
        let Answered::Off(proof) = call(&request.target, rpc, request.alive_ago).await? else {
            unreachable!()
        };
        Ok(v1::ConfirmOffResponse { confirmation: Some(proof) })
    }

    async fn isolate(&mut self, request: v1::IsolateRequest) -> Reply<v1::IsolateResponse> {
        with_world(|world| judge_isolation(world, &request.target));
        let rpc = Rpc::Isolate(request.hold_id, terms(&request.expected_addresses, request.need));
        prove_isolated(&request.target, rpc, request.timeout, request.alive_ago).await
    }

    async fn confirm_isolated(
        &mut self,
        request: v1::ConfirmIsolatedRequest,
    ) -> Reply<v1::ConfirmIsolatedResponse> {
        let terms = terms(&request.expected_addresses, request.need);
        let rpc = Rpc::ConfirmIsolated(request.hold_id, terms);
        let reply =
            prove_isolated(&request.target, rpc, request.timeout, request.alive_ago).await?;
        Ok(v1::ConfirmIsolatedResponse { isolation: reply.isolation })
    }

    async fn holds(&mut self, request: v1::ListHoldsRequest) -> Reply<v1::ListHoldsResponse> {
        let Answered::Holds(holds) = call(&request.target, Rpc::Holds, None).await? else {
            unreachable!()
        };
        Ok(v1::ListHoldsResponse { holds, ..<_>::default() })
    }

    async fn release(&mut self, request: v1::ReleaseRequest) -> Reply<v1::ReleaseResponse> {
        if with_world(|world| is_away_at_release(world, &request.target)) {
            return Err(Status::unavailable("the gateway is away"));
        }
        let grounds = if request.rebooted { Grounds::Rebooted } else { Grounds::None };
        let call = Call::new("controller", &request.target, Rpc::Release(request.hold_id));
        let Answered::Released(reply) = send(Call { grounds, ..call }).await? else {
            unreachable!()
        };
        Ok(reply)
    }

    async fn power_on(&mut self, request: v1::PowerOnRequest) -> Reply<v1::PowerOnResponse> {
        let Answered::On(reply) = call(&request.target, Rpc::PowerOn, None).await? else {
            unreachable!()
        };
        Ok(reply)
    }
}
