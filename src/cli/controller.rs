//! `fencegate controller` and `fencegate crds`.

use super::process::{self, StopSignals};
use super::{Exit, Fatal, output};
use crate::client::{Gateway, GatewayArgs};
use crate::controller::{self, StartError};
use crate::telemetry::{Traces, logs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: controller::Options,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub fn run(args: Args) -> Result<Exit, Fatal> {
    // The controller words the Kubernetes client's errors itself, once each.
    logs::start("info,kube_client=off,kube_runtime=off").map_err(Fatal::wrong_call)?;
    let _traces = Traces::start("fencegate-controller");
    let gateway = Gateway::new(args.gateway).map_err(Fatal::wrong_call)?;
    process::run_light_service(async {
        let mut signals = StopSignals::install()?;
        let reload_requests = process::reload_requests()?;
        let stop = async {
            let signal = signals.received().await;
            tracing::info!("stopping on {signal}");
        };
        match controller::run(args.options, gateway, reload_requests, stop).await {
            Ok(()) => Ok(Exit::Done),
            Err(error @ StartError::Metrics(..)) => Err(Fatal::not_done(error)),
            Err(error) => Err(Fatal::wrong_call(error)),
        }
    })
}

pub fn crds() -> Result<Exit, Fatal> {
    output::print(controller::definitions().map_err(Fatal::not_done)?);
    Ok(Exit::Done)
}
