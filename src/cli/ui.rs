//! `fencegate ui`.

use std::net::SocketAddr;

use tokio::net::TcpListener;

use super::cluster::ClusterArgs;
use super::process::{self, StopSignals};
use super::remote::values;
use super::{Exit, Fatal, doctor, output};
use crate::client::{Gateway, GatewayArgs};
use crate::telemetry::logs;
use crate::ui::{self, ClusterSource, Hosts, Settings};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve the page
    #[arg(long, value_name = "IP:PORT", default_value = "127.0.0.1:7624")]
    listen: SocketAddr,
    /// Let --listen be more than loopback. The page has no login, so put a proxy with one in front
    #[arg(long)]
    allow_remote: bool,
    /// The host names that browsers use for the page, besides localhost and the --listen address
    #[arg(long, value_name = "NAME,...", value_delimiter = ',', value_parser = ui::host_name)]
    allow_host: Vec<String>,
    /// The label that names a machine's rack; the page groups by it at first
    #[arg(long, value_name = "KEY", default_value = "rack", value_parser = values::not_blank)]
    rack_label: String,
    /// Also show a cluster's incidents and doctor's findings; --kubeconfig and --context imply it
    #[arg(long)]
    kubernetes: bool,
    /// Problems that doctor should accept, as for `fencegate doctor`
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',', value_parser = doctor::acceptable)]
    accept: Vec<String>,
    /// The controller's namespace, for a user who may not read Leases in all
    #[arg(long, value_name = "NAME", default_value = "fencegate", value_parser = doctor::namespace)]
    namespace: String,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    gateway: GatewayArgs,
}

pub fn run(args: Args) -> Result<Exit, Fatal> {
    let Args { listen, rack_label, accept, namespace, cluster, .. } = args;
    if !listen.ip().is_loopback() && !args.allow_remote {
        return Err(Fatal::wrong_call(format!(
            "{listen} is not loopback, and the page has no login, so anyone who reaches it could \
             read the inventory and the history; use a tunnel, or add --allow-remote"
        )));
    }
    logs::start("info,kube_client=off,kube_runtime=off").map_err(Fatal::wrong_call)?;
    let gateway = Gateway::new(args.gateway).map_err(Fatal::wrong_call)?;
    // Whatever cluster the user last worked with need not be this gateway's.
    let has_cluster = args.kubernetes || cluster.kubeconfig.is_some() || cluster.context.is_some();
    let hosts = Hosts::new(listen.ip(), args.allow_host);
    process::run_light_service(async {
        let mut signals = StopSignals::install()?;
        let client = if has_cluster { Some(cluster.client().await?) } else { None };
        let cluster = client.map(|client| ClusterSource { client, namespace, accepted: accept });
        let cannot_listen = |error| {
            Fatal::not_done(format!("cannot listen on {listen}: {error}; choose another --listen"))
        };
        let listener = TcpListener::bind(listen).await.map_err(cannot_listen)?;
        let url = ui::url(listener.local_addr().map_err(cannot_listen)?);
        output::print(format_args!("The status page is at {url}"));
        tokio::select! {
            () = ui::serve(listener, Settings { gateway, cluster, hosts, rack_label }) => {}
            signal = signals.received() => tracing::info!("stopping on {signal}"),
        }
        Ok(Exit::Done)
    })
}
