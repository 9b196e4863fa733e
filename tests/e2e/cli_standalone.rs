//! The commands that need no gateway.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Process, eventually, fencegate, http_get, run};

fn command(args: &[&str]) -> Command {
    let mut command = fencegate();
    command.args(args);
    command
}

#[tokio::test]
async fn the_demo_uses_only_its_own_gateway_and_leaves_nothing_behind() {
    let temporary = TempDir::new().unwrap();
    let mut demo = command(&["demo"]);
    demo.env("TMPDIR", temporary.path()).env("FENCEGATE_GATEWAY", "unix:absent.sock");
    let demo = run(demo).await.exits(0).says("worker-1 is fenced").says("worker-2 is NOT fenced");
    let demo = demo.says("breach").says("switched worker-1 off again");
    let demo = demo.says("To isolate it  fencegate isolate worker-4 --hold incident-3");
    demo.says("worker-4 is ISOLATED").says("STILL_ISOLATED").says("the port is up again");
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn a_kept_demo_serves_the_commands_until_it_is_stopped() {
    let temporary = TempDir::new().unwrap();
    let log = temporary.path().join("log");
    let mut demo =
        Process::spawn(command(&["demo", "--keep"]).env("TMPDIR", temporary.path()), &log);
    let address = || {
        let said = fs::read_to_string(&log).unwrap();
        said.lines()
            .find_map(|line| line.strip_prefix("export FENCEGATE_GATEWAY=").map(String::from))
    };
    demo.ready(async || address().is_some()).await;
    run(command(&["holds", "--gateway", &address().unwrap()])).await.exits(0).says("incident-1");
    let page = crate::ui::address_in(&demo.log()).unwrap();
    eventually("the page", async || http_get(&page, "/").await.contains("incident-1")).await;

    demo.signal(Signal::TERM);
    assert_eq!(demo.wait().await.code(), Some(0));
    assert_eq!(fs::read_dir(&temporary).unwrap().count(), 1, "more than the log is left");
}

#[tokio::test]
async fn completions_know_the_commands_and_their_flags() {
    for shell in ["bash", "zsh", "fish"] {
        run(command(&["completions", shell]))
            .await
            .exits(0)
            .says("confirm-off")
            .says("only-if-off");
    }
    run(command(&["completions", "cmd"])).await.exits(2);
}
