//! `fencegate init`: from an inventory to one folder with all that a dry run needs.

mod chart;
mod commands;
mod draft;
mod host;
mod setup;

use std::path::{Path, PathBuf};

use fencegate_drivers::printable;

use self::chart::Image;
use self::draft::Draft;
use self::setup::{Gateway, Setup};
use super::import::{self, Sources};
use super::output::{self, count};
use super::process::StopSignals;
use super::{Exit, Fatal};
use crate::certs::ServerName;
use crate::config::Config;

#[derive(clap::Args)]
#[command(after_help = "Example: fencegate init machines.csv --pin --identify --nodes \
                        --image registry.example/fencegate:1")]
pub struct Args {
    /// Run the gateways in the cluster, with their state in its API server
    #[arg(long)]
    in_cluster: bool,
    /// How the cluster reaches the management host [default: this machine's address]
    #[arg(long, value_name = "NAME_OR_IP", conflicts_with = "in_cluster")]
    host: Option<ServerName>,
    /// The image that you built and pushed, with its tag or digest
    #[arg(long, value_name = "IMAGE")]
    image: Option<Image>,
    /// The folder to make
    #[arg(long, value_name = "FOLDER", default_value = "fencegate-setup", value_parser = folder)]
    dir: String,
    /// The namespace to install into
    #[arg(long, value_name = "NAME", default_value = "fencegate", value_parser = namespace)]
    namespace: String,
    /// The Helm chart [default: deploy/chart, here or where this program was built]
    #[arg(long, value_name = "CHART")]
    chart: Option<String>,
    #[command(flatten)]
    sources: Sources,
}

pub async fn run(args: Args) -> Result<Exit, Fatal> {
    let folder = PathBuf::from(&args.dir);
    // Before any BMC is asked, which can take minutes.
    draft::check_is_free(&folder).map_err(Fatal::wrong_call)?;
    let bundle = import::bundle(&args.sources, &format!("../{}", setup::DEVICE_FILES)).await?;
    let gateway = match args.host {
        _ if args.in_cluster => Gateway::InCluster,
        Some(host) => Gateway::Host(host),
        None => Gateway::Host(host::this_machine().await.map_err(Fatal::wrong_call)?),
    };
    let chart = chart::locate(args.chart);
    let setup = Setup { gateway, image: args.image, namespace: args.namespace, chart, bundle };

    // From here on Ctrl-C would leave a draft with keys in it, and the rest takes a moment.
    let _signals = StopSignals::install()?;
    let warnings = write(&setup, &args.dir).map_err(Fatal::not_done)?;
    warnings.iter().for_each(output::warning);
    warn(&setup);
    let (targets, left_out) = (count(setup.bundle.names.len(), "target"), setup.bundle.left_out);
    output::print(format_args!("Wrote {}, with {targets}. Nothing has been applied.\n", args.dir));
    output::print(commands::remaining(&setup, &args.dir));
    if left_out == 0 {
        return Ok(Exit::Done);
    }
    Err(Fatal::not_done(format!(
        "left out {}; go on without, or mend the input, remove {} and run init again",
        count(left_out, "machine"),
        args.dir
    )))
}

/// Gives the warnings of the configuration, which is loaded as the gateway would load it.
fn write(setup: &Setup, folder: &str) -> Result<Vec<String>, String> {
    let draft = Draft::beside(Path::new(folder))?;
    let as_named = |text: &str| text.replace(&*draft.path().to_string_lossy(), folder);
    let checked = setup.write(&draft).and_then(|()| {
        Config::load(&draft.path().join(setup.configuration())).map_err(|error| error.to_string())
    });
    let config = checked.map_err(|error| format!("{}; nothing was written", as_named(&error)))?;
    let warnings = config.warnings.iter().map(|warning| as_named(warning)).collect();
    draft.finish()?;
    Ok(warnings)
}

fn warn(Setup { gateway, bundle, .. }: &Setup) {
    if bundle.unvouched > 0 {
        output::warning(format_args!(
            "the gateway will trust {} only with a certificate from a public authority, and most \
             BMCs sign their own; if yours do, remove the folder and run init with --pin or --ca",
            count(bundle.unvouched, "BMC")
        ));
    }
    if bundle.input_has_passwords {
        output::warning("the input holds passwords; keep it out of git, or delete it now");
    }
    if matches!(gateway, Gateway::InCluster) && bundle.names.len() < 3 {
        output::warning(
            "in a cluster of fewer than three nodes, one failure can take the API server, and the \
             gateways' state with it; see docs/install.md",
        );
    }
}

/// Helm and kubectl take these characters in a file's name for their own syntax.
fn folder(text: &str) -> Result<String, &'static str> {
    if text.contains([',', '"', '\\']) || printable(text) != text {
        return Err(
            "helm and kubectl cannot take a path with a comma, double quote, backslash or control character",
        );
    }
    let path: PathBuf = Path::new(text).components().collect();
    match path.file_name() {
        None => Err("name a new folder"),
        // Or the commands would read it as a flag, a list or a URL.
        Some(_) if !text.starts_with(|c: char| c.is_alphanumeric() || "./_".contains(c)) => {
            Ok(format!("./{}", path.display()))
        }
        Some(_) => Ok(path.display().to_string()),
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    let fits = (1..=63).contains(&text.len()) && text.trim_matches('-') == text;
    match fits && text.chars().all(is_plain) {
        true => Ok(text.into()),
        false => Err("use up to 63 small letters, digits and inner hyphens"),
    }
}
