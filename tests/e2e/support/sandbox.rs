//! Runs a test again in network, PID and mount namespaces of its own. They have only loopback,
//! and all that is in them ends with the test, even if it is killed.

use std::env;
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{lab, run};

const MARK: &str = "FENCEGATE_TEST_SANDBOX";
/// The shell stays, as PID 1, to reap what containers leave behind.
const SCRIPT: &str = r#"
set -e
exec 2>&1
"$IP" link set lo up
mount -nt tmpfs none "$TMPDIR"
mount -nt tmpfs none /run
"$@"
exit
"#;

pub fn is_inside() -> bool {
    env::var_os(MARK).is_some()
}

/// Passes if the calling test passes in a sandbox.
pub async fn rerun() {
    let test = std::thread::current().name().unwrap().to_owned();
    let Some([setpriv, unshare, ip]) = lab::tools_for_root(["setpriv", "unshare", "ip"]) else {
        return;
    };
    let isolated = |args: &[&str]| {
        let mut command = Command::new(&setpriv);
        command.args(["--pdeathsig", "KILL"]).arg(&unshare);
        command.args(["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]).args(args);
        command
    };
    if run(isolated(&["true"])).await.code != Some(0) {
        return lab::skip("root may not make namespaces here; a container must be privileged");
    }
    let scratch = TempDir::with_prefix("fencegate-").unwrap();
    let mut command = tokio::process::Command::from(isolated(&["bash", "-c", SCRIPT, "bash"]));
    command.arg(env::current_exe().unwrap()).args([
        &test,
        "--exact",
        "--nocapture",
        "--include-ignored",
    ]);
    command.env(MARK, "1").env("IP", ip).env("TMPDIR", scratch.path());
    let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn().unwrap();

    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut passed = false;
    while let Some(line) = lines.next_line().await.unwrap() {
        passed |= line.contains("test result: ok. 1 passed");
        println!("{line}");
    }
    assert!(child.wait().await.unwrap().success() && passed, "{test} failed in its sandbox");
}
