//! `fencegate state`: backups, and moves from one store to another.

use std::path::{Path, PathBuf};

use fencegate_drivers::printable;
use jiff::Timestamp;

use super::output::{self, count};
use super::{Exit, Fatal, input};
use crate::config::{self, Config};
use crate::store::archive::Archive;
use crate::store::{Location, kubernetes};

const MAX_ARCHIVE_MIB: u64 = 1024;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the state as JSON; gateways may be running
    Export(Which),
    /// Fill an empty state from an export; no gateway may be using it
    Import {
        #[command(flatten)]
        which: Which,
        /// What `fencegate state export` printed, or - for standard input
        #[arg(value_name = "EXPORT")]
        file: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Which {
    /// The gateway's configuration, whose `state` is meant
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
}

impl Which {
    fn location(&self) -> Result<Location, Fatal> {
        Ok(Config::load(&self.config).map_err(Fatal::wrong_call)?.state)
    }
}

pub async fn run(command: Command) -> Result<Exit, Fatal> {
    match command {
        Command::Export(which) => export(&which.location()?).await,
        Command::Import { which, file } => import(&which.location()?, &file).await,
    }
}

async fn export(location: &Location) -> Result<Exit, Fatal> {
    let exported = Timestamp::now();
    let records = location.read().await.map_err(Fatal::not_done)?;
    let size = count(records.len(), "record");
    output::print(Archive { exported, records }.encode().map_err(Fatal::not_done)?);
    if output::is_closed() {
        return Err(Fatal::not_done("the export is not whole; write it to a file with room"));
    }
    output::note(format_args!("Exported {size} from {location}"));
    Ok(Exit::Done)
}

async fn import(location: &Location, file: &Path) -> Result<Exit, Fatal> {
    let unusable = |cause: String| {
        Fatal::wrong_call(format!("cannot import {}: {cause}", printable(&file.to_string_lossy())))
    };
    let bytes = input::read(file, MAX_ARCHIVE_MIB).await.map_err(unusable)?;
    // PowerShell saves what a command prints as UTF-16.
    let text =
        config::decode(bytes).map_err(|_| unusable("it is not text, so not an export".into()))?;
    let Archive { exported, mut records } =
        Archive::decode(&text).map_err(|error| unusable(error.0))?;
    let offered = records.len();
    if let Location::Kubernetes { .. } = location {
        kubernetes::trim(&mut records).map_err(Fatal::not_done)?;
    }
    let (size, left_out) = (count(records.len(), "record"), offered - records.len());
    crate::leader::import(location, records).await.map_err(Fatal::not_done)?;
    if left_out > 0 {
        output::note(format_args!(
            "Left out {left_out} of the oldest events and spent ids, for lack of room"
        ));
    }
    output::print(format_args!("Imported {size} into {location}, as they were at {exported:.0}"));
    Ok(Exit::Done)
}
