//! The status page: what it serves, and how it behaves in a browser.

pub mod browser;
mod live;
mod served;

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Gateway, Process, eventually_some, http_get};

/// `fencegate ui`, on a port of its own choice.
pub struct Ui {
    pub process: Process,
    /// As IP:PORT.
    pub address: String,
    _folder: TempDir,
}

impl Ui {
    pub async fn of(gateway: &Gateway, flags: &[&str]) -> Self {
        Self::start(gateway.command(&[&["ui"], flags].concat())).await
    }

    pub async fn start(mut command: Command) -> Self {
        let folder = TempDir::with_prefix("fencegate-").unwrap();
        let log = folder.path().join("ui.log");
        let mut process = Process::spawn(command.arg("--listen=127.0.0.1:0"), &log);
        let address = || address_in(&std::fs::read_to_string(&log).unwrap());
        process.ready(async || address().is_some()).await;
        Self { process, address: address().unwrap(), _folder: folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    /// The whole reply, headers included.
    pub async fn get(&self, path: &str) -> String {
        http_get(&self.address, path).await
    }

    /// Waits until the page at `path` has `words`, and gives it.
    pub async fn shows(&self, path: &str, words: &str) -> String {
        let page = async || Some(self.get(path).await).filter(|page| page.contains(words));
        eventually_some(&format!("`{words}` at {path}"), page).await
    }
}

/// Where a command has said that its page is.
pub fn address_in(printed: &str) -> Option<String> {
    let (_, rest) = printed.split_once("The status page is at http://")?;
    Some(rest.split_once("/\n")?.0.into())
}
