//! What is in deploy/: the image, the Compose file, the systemd unit and the chart.

mod chart;
mod cluster;
mod first_day;
mod host;
mod kubelet;
mod podman;
mod tutorial;

use std::fs;
use std::path::{Path, PathBuf};

/// A file of the repository.
fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Writes a file, and the folders that lead to it.
fn write(path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.as_ref().parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}
