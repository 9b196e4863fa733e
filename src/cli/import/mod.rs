//! `fencegate import`: a configuration from a list of machines.
//!
//! [`sheet`] and [`objects`] fill a [`MachineList`]. Each later step keeps a machine or
//! leaves it out with a reason. Any cell may be a misplaced password, so no message
//! quotes one, apart from a machine's name.

mod access;
mod address;
mod bundle;
mod document;
mod endpoint;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod links;
mod machines;
mod merge;
mod nodes;
mod objects;
mod probe;
mod render;
mod secrets;
mod sheet;
#[cfg(test)]
mod tests;
mod wiring;

use std::path::PathBuf;
use std::time::Duration;

use self::access::Access;
use self::address::Protocol;
pub(super) use self::bundle::{Bundle, bundle};
use self::document::Document;
use self::machines::MachineList;
use self::merge::Merge;
use self::nodes::Nodes;
use self::objects::Objects;
use self::secrets::{Logins, Taken};
use super::output::{self, count};
use super::remote::values;
use super::{Exit, Fatal};

const NONE_LEFT: &str = "no machine is left to import; see above";

#[derive(clap::Args)]
#[command(
    after_help = "Example: fencegate import machines.csv --secrets secrets --pin --identify \
                        --nodes > fencegate.yaml"
)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// The folder to write the input's passwords to; they are never printed
    #[arg(long, value_name = "FOLDER")]
    secrets: Option<PathBuf>,
    /// Add the new machines to this configuration or included file, and print nothing
    #[arg(long, value_name = "FILE")]
    merge: Option<PathBuf>,
    /// The configuration that includes that file, unless it is beside it or in the folder above
    #[arg(long, value_name = "FILE", requires = "merge")]
    config: Option<PathBuf>,
}

// The flags that say which machines there are and how to reach them. `init` has them too.
#[derive(clap::Args)]
pub(super) struct Sources {
    /// CSV files; or as YAML or JSON, BareMetalHosts, Rufio Machines, FenceAgentsRemediationTemplates,
    /// their Secrets, and install-config.yaml; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What bare host names and IP addresses speak, in a CSV or a Rufio Machine
    #[arg(long, value_enum, default_value_t)]
    driver: Protocol,
    /// The BMC user of machines that name none
    #[arg(long, value_name = "NAME", value_parser = values::not_blank)]
    username: Option<String>,
    /// A file with the password of machines that have none
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// A folder with the PDUs' login: the files username, password and privacyPassword, or community
    #[arg(long, value_name = "FOLDER")]
    pdu_login: Option<PathBuf>,
    /// The same for the switches
    #[arg(long, value_name = "FOLDER")]
    switch_login: Option<PathBuf>,
    /// Trust the BMC certificates that this authority issued
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// Trust and pin the certificate that each BMC shows now, if nothing else vouches for it
    #[arg(long)]
    pin: bool,
    /// Log in over plain HTTP, and keep an entry's wish to check no certificate
    #[arg(long)]
    insecure: bool,
    /// Log in to each BMC and record its machine's identity; switches nothing
    #[arg(long)]
    identify: bool,
    /// Name each machine after the Node with its UUID in the kubeconfig's cluster, and take its InternalIPs
    #[arg(long)]
    nodes: bool,
    /// The same, from what `kubectl get nodes -o json` printed
    #[arg(long, value_name = "FILE", conflicts_with = "nodes")]
    nodes_file: Option<PathBuf>,
    /// How long a BMC or the cluster has for each answer
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = values::timeout)]
    timeout: Duration,
}

enum Imported {
    Configuration(String),
    /// How many machines were there already.
    Merged(usize),
}

pub async fn run(args: Args) -> Result<Exit, Fatal> {
    let mut list = MachineList::default();
    let imported = import(&args, &mut list).await;
    list.report();
    let machines = count(list.machines.len(), "machine");
    let summary = match imported?.ok_or_else(|| Fatal::not_done(NONE_LEFT))? {
        Imported::Configuration(text) => {
            output::print(text);
            if output::lost().is_some() {
                return Ok(Exit::NotDone);
            }
            format!("Imported {machines}")
        }
        Imported::Merged(0) => format!("Added {machines}"),
        Imported::Merged(present) => format!("Added {machines}, found {present} there already"),
    };
    if list.left_out.is_empty() {
        output::note(summary);
        return Ok(Exit::Done);
    }
    output::note(format_args!("{summary}, and left out {}", list.left_out.len()));
    Ok(Exit::NotDone)
}

/// `None` if every machine's entry was left out.
async fn import(args: &Args, list: &mut MachineList) -> Result<Option<Imported>, Fatal> {
    let access = Access::new(&args.sources).await.map_err(Fatal::wrong_call)?;
    read(&args.sources, list).await.map_err(Fatal::wrong_call)?;
    let folder = secrets::folder(args.secrets.as_deref(), list).map_err(Fatal::wrong_call)?;
    let merge = args.merge.as_deref().map(|file| Merge::new(file, args.config.as_deref(), list));
    let merge = merge.transpose().map_err(Fatal::wrong_call)?;
    complete(&args.sources, &access, list).await?;
    if list.machines.is_empty() {
        return Ok(None);
    }
    if let Some(merge) = merge {
        let present = merge.add(list, &access, &folder).map_err(Fatal::wrong_call)?;
        return Ok(Some(Imported::Merged(present)));
    }
    let logins = Logins::plan(&list.machines, &folder, Taken::default());
    logins.store(&folder).map_err(Fatal::wrong_call)?;
    Ok(Some(Imported::Configuration(render::configuration(list, &logins))))
}

/// Gives each machine its login, trust, identity and name, or leaves it out.
async fn complete(
    args: &Sources,
    access: &Access<'_>,
    list: &mut MachineList,
) -> Result<(), Fatal> {
    let nodes = match &args.nodes_file {
        Some(file) => Some(Nodes::from_file(file).await.map_err(Fatal::wrong_call)?),
        None if args.nodes => Some(Nodes::from_cluster(args.timeout).await?),
        None => None,
    };

    list.sift(|machine| {
        machine.check_texts()?;
        if machine.name.is_none() && nodes.is_none() {
            return Err("it has no name; fill the column `name`, or pass --nodes".into());
        }
        access.prepare(machine)
    });
    list.refuse_doubles();
    if args.pin || args.identify {
        probe::run(list, access, args).await;
        list.refuse_doubles();
    }
    match nodes {
        Some(nodes) => nodes.name(list, args.identify),
        None => {
            let others = list.machines.iter_mut().filter(|it| it.host_name.is_some());
            for machine in others.filter(|it| it.host_name != it.name) {
                let note = "its host has another name; to name it after its Node, pass --nodes";
                machine.notes.push(note.into());
            }
        }
    }
    wiring::settle_addresses(list);
    Ok(())
}

async fn read(args: &Sources, list: &mut MachineList) -> Result<(), String> {
    // A host's Secret may be in another file.
    let mut objects = Objects::default();
    for file in &args.files {
        let document = Document::read(file).await?;
        if document.holds_objects() {
            objects.add(&document)?;
        } else {
            sheet::read(&document, args, list)?;
        }
    }
    objects.read_machines(args, list)?;
    if list.machines.is_empty() && list.left_out.is_empty() {
        return Err(
            "the input lists no machine; give rows below the header, or objects of a kind that \
             `fencegate import --help` names"
                .into(),
        );
    }
    Ok(())
}
