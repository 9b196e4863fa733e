//! `fencegate report`: an incident's post-mortem, from its NodeFence and the gateway's history.

mod document;
mod incidents;
mod markdown;
mod sources;
#[cfg(test)]
mod tests;
mod timeline;

use fencegate_drivers::printable;

use super::cluster::ClusterArgs;
use super::remote::{json, values};
use super::{Exit, Fatal, output};
use crate::client::GatewayArgs;
use document::Report;
use sources::Sources;

#[derive(clap::Args)]
pub struct Args {
    /// The Node's name
    #[arg(value_parser = values::object_name)]
    node: String,
    /// A NodeFence's name or a hold's id, as a report lists them at its end [default: the latest]
    #[arg(long, value_name = "NAME", value_parser = values::not_blank)]
    incident: Option<String>,
    /// How to print the report
    #[arg(short, long, value_name = "FORMAT", default_value = "markdown")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    gateway: GatewayArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Markdown,
    Json,
}

pub async fn run(args: Args) -> Result<Exit, Fatal> {
    let sources = Sources::gather(&args.node, &args.cluster, args.gateway).await;
    let all = incidents::of(&sources);
    let Some(incident) = incidents::choose(&all, args.incident.as_deref()) else {
        sources.gaps.iter().for_each(|gap| output::warning(printable(gap)));
        let node = &args.node;
        let known = Vec::from_iter(all.iter().map(|it| it.name.as_str())).join(", ");
        return Err(match &args.incident {
            Some(name) if !all.is_empty() => Fatal::wrong_call(printable(&format!(
                "{node} has no incident {name}; it has {known}"
            ))),
            _ => Fatal::not_done(format!(
                "found no incident of {node}; `kubectl get nodefences -A` and `fencegate history` \
                 show what is on record"
            )),
        });
    };
    let mut report = Report::new(&args.node, incident, &all, &sources);
    for volume in &mut report.volumes {
        volume.claim = sources.claim_of(&volume.name).await;
    }
    match args.output {
        Format::Markdown => output::print(markdown::render(&report)),
        Format::Json => json::print(&report),
    }
    Ok(Exit::Done)
}
