//! `fencegate doctor`.

mod gateway;
mod text;

use clap::ValueEnum;

use super::cluster::ClusterArgs;
use super::remote::{Format, Session, json, values};
use super::{Exit, Fatal, output};
use crate::client::GatewayArgs;
use crate::doctor::{self, Code, gather};

#[derive(clap::Args)]
pub struct Args {
    /// Have the gateway check each node's devices now; without this, no device is asked
    #[arg(long)]
    check: bool,
    /// Problems that should not fail: a finding's code, a node, a namespace, or NAMESPACE/KIND/NAME
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',', value_parser = acceptable)]
    accept: Vec<String>,
    /// List every node and every subject of a finding, however many there are
    #[arg(long)]
    all: bool,
    /// The label of a target or a Node that names its rack
    #[arg(long, value_name = "KEY", default_value = "rack", value_parser = values::not_blank)]
    rack_label: String,
    /// The controller's namespace, for a user who may not read Leases in all
    #[arg(long, value_name = "NAME", default_value = "fencegate", value_parser = namespace)]
    namespace: String,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    gateway: GatewayArgs,
}

/// No name in Kubernetes begins with a capital, so such a word must be a code.
pub fn acceptable(word: &str) -> Result<String, &'static str> {
    let is_code = Code::value_variants().iter().any(|code| code.to_string() == word);
    match word.starts_with(char::is_uppercase) && !is_code {
        true => Err("no finding has this code; write a workload as NAMESPACE/KIND/NAME"),
        false => values::not_blank(word),
    }
}

/// It becomes part of a URL.
pub fn namespace(name: &str) -> Result<String, &'static str> {
    match name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-') {
        true => values::not_blank(name),
        false => Err("a namespace has only lower-case letters, digits and dashes"),
    }
}

pub async fn run(args: Args) -> Result<Exit, Fatal> {
    let client = args.cluster.client().await?;
    let is_named = gateway::is_named(&args.gateway) || args.check;
    let session = Session::new(args.gateway, args.output)
        .map_err(|problem| Fatal::wrong_call(problem.describe()))?;
    // Each can take some seconds to find that nobody is there.
    let (mut snapshot, _) =
        tokio::join!(gather::cluster(&client, &args.namespace), session.client());
    let to_check = Vec::from_iter(snapshot.nodes().filter(|_| args.check));
    snapshot.gateway = gateway::view(&session, &to_check, is_named).await;
    (snapshot.rack_label, snapshot.now) = (args.rack_label, jiff::Timestamp::now());

    let report = doctor::examine(&snapshot, &args.accept);
    drop(snapshot);
    match args.output {
        Format::Json => json::print(&report),
        Format::Text => output::print(text::report(&report, args.all)),
    }
    Ok(if report.ok { Exit::Done } else { Exit::NotDone })
}
