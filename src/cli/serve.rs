//! `fencegate serve`, `validate` and `schema`.

use std::path::PathBuf;

use super::output::{self, count};
use super::process::{self, StopSignals};
use super::{Exit, Fatal};
use crate::config::{self, Config};
use crate::server::Server;
use crate::telemetry::{Traces, logs};

#[derive(clap::Args)]
pub struct ConfigArgs {
    /// The gateway's YAML configuration
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

#[derive(clap::Args)]
pub struct ValidateArgs {
    #[command(flatten)]
    file: ConfigArgs,
    /// Read no password, key, certificate or variable that it names; for a check in CI
    #[arg(long)]
    no_secrets: bool,
}

pub fn serve(args: &ConfigArgs) -> Result<Exit, Fatal> {
    logs::start("info").map_err(Fatal::wrong_call)?;
    let _traces = Traces::start("fencegate-gateway");
    let path = args.config.clone();
    let loaded = crate::loader::run(move || Config::load(&path)).blocking_recv();
    let loaded = loaded.map_err(|_| Fatal::not_done("cannot start a thread to read the file"))?;
    let config = loaded.map_err(Fatal::wrong_call)?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }
    process::run_service(async {
        // Before the first listener opens, so that whoever sees it can stop the gateway cleanly.
        let mut signals = StopSignals::install()?;
        let server =
            Server::start(config, process::reload_requests()?).await.map_err(Fatal::not_done)?;
        let signal = signals.received().await;
        tracing::info!("stopping on {signal}");
        server.stop().await;
        Ok(Exit::Done)
    })
}

pub fn validate(args: &ValidateArgs) -> Result<Exit, Fatal> {
    let load = if args.no_secrets { Config::load_without_secrets } else { Config::load };
    let config = load(&args.file.config).map_err(Fatal::wrong_call)?;
    config.warnings.iter().for_each(output::warning);
    let targets = &config.inventory.targets;
    output::print(format_args!(
        "{} is valid{}: {}, {}, {}",
        args.file.config.display(),
        if args.no_secrets { ", without its secrets" } else { "" },
        count(targets.len(), "target"),
        count(targets.iter().map(|target| target.devices.len()).sum(), "device"),
        count(config.clients.len(), "client"),
    ));
    Ok(Exit::Done)
}

pub fn schema() -> Exit {
    output::print(format_args!("{:#}", config::schema()));
    Exit::Done
}
