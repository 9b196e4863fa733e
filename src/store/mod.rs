//! Where the gateway's records last: in a folder, in etcd, or in Kubernetes.
//!
//! A store that cannot be trusted is refused, never repaired by guessing or
//! replaced: it may hold the only record of a machine that must stay off.

pub mod archive;
pub mod etcd;
mod folder;
pub mod kubernetes;
pub mod shared;

use std::fmt;
use std::path::PathBuf;

pub use self::folder::{FolderStore, OpenError};
use crate::engine::StoreError;
use crate::rules::Records;

/// Raise it, and add a migration, whenever an older gateway could misread the records.
const FORMAT: u64 = 1;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Folder(PathBuf),
    Etcd(Box<etcd::Settings>),
    Kubernetes { namespace: String },
}

impl Location {
    /// Whether both name the same state, by whatever way they reach it.
    pub fn is_same_state(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Etcd(own), Self::Etcd(other)) => own.prefix == other.prefix,
            _ => self == other,
        }
    }

    /// The records of one moment. It writes nothing, and gateways may be running.
    pub async fn read(&self) -> Result<Records, StoreError> {
        match self {
            Self::Folder(folder) => Ok(FolderStore::peek(folder)?),
            Self::Etcd(settings) => etcd::Etcd::new(settings)?.read().await,
            Self::Kubernetes { namespace } => kubernetes::Cluster::new(namespace)?.read().await,
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => write!(formatter, "the folder {}", folder.display()),
            Self::Etcd(settings) => write!(formatter, "etcd under {}", settings.prefix),
            Self::Kubernetes { namespace } => write!(formatter, "the namespace {namespace}"),
        }
    }
}

impl From<OpenError> for StoreError {
    fn from(error: OpenError) -> Self {
        Self(error.to_string())
    }
}

fn check_format(found: u64) -> Result<(), StoreError> {
    if found == FORMAT {
        return Ok(());
    }
    Err(StoreError(format!(
        "the state has format {found}, and this fencegate reads format {FORMAT}. \
         Run the version that wrote it, or a later one"
    )))
}
