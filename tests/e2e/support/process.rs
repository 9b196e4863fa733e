//! Child processes that never outlive their test.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::{eventually_some, in_time};

const SHOWN_LOG_LINES: usize = 100;

/// A server. Dropping it kills it, and prints the end of its log if the test is failing.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Starts `command`, with its output appended to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let file = File::options().create(true).append(true).open(log).unwrap();
        Self::spawn_as_is(command.stdout(file.try_clone().unwrap()).stderr(file), log)
    }

    /// Leaves its output where `command` sends it.
    pub fn spawn_as_is(command: &mut Command, log: &Path) -> Self {
        let child = command
            .stdin(Stdio::null())
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Self { child, log: log.to_owned() }
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, its id may be another process's.
        assert!(self.exit_status().is_none(), "the process has ended already");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub async fn wait(&mut self) -> ExitStatus {
        eventually_some("the process to end", async || self.exit_status()).await
    }

    /// Waits until `is_ready`, and fails at once if the process ends first.
    pub async fn ready(&mut self, mut is_ready: impl AsyncFnMut() -> bool) {
        let what = format!("the server that writes {}", self.log.display());
        eventually_some(&what, async || {
            assert_eq!(self.exit_status(), None, "{what} has ended");
            is_ready().await.then_some(())
        })
        .await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            let log = fs::read(&self.log).unwrap_or_default();
            let log = String::from_utf8_lossy(&log);
            let lines: Vec<_> = log.lines().collect();
            let end = lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].join("\n");
            eprintln!("---- {} ----\n{end}", self.log.display());
        }
    }
}

/// What a finished command printed.
#[derive(Debug)]
pub struct Output {
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream holds `words`.
    #[track_caller]
    pub fn says(self, words: &str) -> Self {
        let said = format!("{}{}", self.stdout, self.stderr);
        assert!(said.contains(words), "`{words}` is not in:\n{said}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

/// Runs a command to its end.
pub async fn run(command: Command) -> Output {
    let what = format!("{command:?}");
    let mut command = tokio::process::Command::from(command);
    let output = in_time(&what, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = output.unwrap_or_else(|error| panic!("{what}: {error}"));
    Output {
        code: output.status.code(),
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    }
}
