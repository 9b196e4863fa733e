//! The program that a crash kernel runs to say that it is dumping.

use std::path::PathBuf;
use std::process::Command;

use super::{Gateway, Process, lab};

pub struct Sender(PathBuf);

impl Sender {
    pub fn find() -> Option<Self> {
        lab::tools(["/usr/libexec/fence-agents/fence_kdump_send"]).map(|[program]| Self(program))
    }

    /// Sends from `host` to the gateway's port on it, each second, until it is dropped.
    pub fn start(&self, gateway: &Gateway, host: &str) -> Process {
        let log = gateway.log();
        let line = log.lines().rfind(|line| line.contains("kdump's messages on UDP")).unwrap();
        let port = line.rsplit(':').next().unwrap().trim();
        let mut command = Command::new(&self.0);
        command.args(["--ipport", port, "--interval", "1", host]);
        Process::spawn(&mut command, &gateway.path("fence_kdump_send.log"))
    }
}
