//! Pacemaker's own fencer, run alone, with `fence_gateway` as its device.

use std::process::Command;

use fencegate_sim::Command::{Off, On};

use crate::cli_power::start;
use crate::support::{Gateway, Output, lab, run};

/// Pacemaker has fixed folders, and takes agents from /usr/sbin only. All of these are replaced
/// in a private namespace, whose processes end with the script.
const SCRIPT: &str = r#"
set -e
for folder in /run /dev/shm /var/lib /var/log /usr/sbin; do mount -t tmpfs none "$folder"; done
mkdir -p /var/lib/pacemaker/cores /var/log/pacemaker
ln -s "$FENCEGATE" /usr/sbin/fence_gateway
"$FENCER" --stand-alone &
until "$ADMIN" --list-registered >/dev/null 2>&1; do kill -0 $!; sleep 0.1; done
"$ADMIN" --register gateway --agent fence_gateway --option "gateway=$GATEWAY" $OPTIONS
"$ADMIN" "$@"
"#;

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
}

/// Runs `stonith_admin` against a new fencer. `None` if the test must be skipped.
async fn admin(gateway: &Gateway, options: &str, arguments: &str) -> Option<Output> {
    let [fencer, admin, _] = lab::tools_for_root(["pacemaker-fenced", "stonith_admin", "unshare"])?;
    let mut probe = unshare();
    probe.arg("true");
    if run(probe).await.code != Some(0) {
        lab::skip("root may not make namespaces here; a container must be privileged");
        return None;
    }
    let mut command = unshare();
    command.args(["sh", "-c", SCRIPT, "sh"]).args(arguments.split(' '));
    command.env_clear().env("PATH", "/usr/bin:/bin").env("FENCER", fencer).env("ADMIN", admin);
    command.env("FENCEGATE", env!("CARGO_BIN_EXE_fencegate"));
    command.env("GATEWAY", gateway.address()).env("OPTIONS", options);
    Some(run(command).await)
}

#[tokio::test]
async fn pacemaker_finds_fences_unfences_and_reboots_nodes() {
    let (rack, gateway) = start(2).await;
    let Some(monitor) = admin(&gateway, "", "--query gateway").await else { return };
    monitor.exits(0);
    let admin = async |options, arguments| admin(&gateway, options, arguments).await.unwrap();
    admin("", "--list-targets gateway").await.exits(0).says("node-0").says("node-1");

    admin("", "--fence node-0").await.exits(0);
    assert!(!rack.machines[0].is_on());
    admin("", "--unfence node-0").await.exits(0);
    assert!(rack.machines[0].is_on() && rack.machines[1].commands().is_empty());

    admin("--option pcmk_host_map=db:node-1", "--reboot db").await.exits(0);
    assert_eq!(rack.machines[1].commands(), [Off, On]);

    // Pacemaker adds the node's name under whichever of the two keys it prefers.
    for own in ["port=node-1", "plug=node-1 --option pcmk_host_argument=port"] {
        rack.machines[1].set_on(true);
        let options = format!("--option pcmk_host_list=db --option {own}");
        self::admin(&gateway, &options, "--fence db").await.unwrap().exits(0);
        assert!(!rack.machines[1].is_on());
    }

    rack.machines[0].ignore_commands(true);
    let failed = admin("--option power_timeout=1", "--fence node-0 --timeout 10").await;
    assert_ne!(failed.code, Some(0), "{failed:?}");
    assert_eq!(rack.machines[0].commands().last(), Some(&Off));
}
