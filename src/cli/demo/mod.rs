//! `fencegate demo`: the real gateway and the real commands, against simulated BMCs.

mod port;

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::Ipv4Addr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use console::style;
use fencegate_sim::redfish::Bmc;
use fencegate_sim::{Command, Machine, Tls};
use tokio::net::TcpListener;
use tokio::time::timeout;

use self::port::Port;
use super::output::{print, shell_word};
use super::process::{self, StopSignals};
use super::{Exit, Fatal, remote};
use crate::client::{Gateway, GatewayArgs};
use crate::config::Config;
use crate::server::Server;
use crate::telemetry::logs;
use crate::ui::{self, Hosts, Settings};

const RACKS: [&str; 4] = ["a", "a", "b", "b"];
/// A real machine takes a moment too, which gives the progress line something to show.
const SWITCHING_TIME: Duration = Duration::from_millis(800);
/// The gateway looks every 2 s; the rest is for a busy computer.
const BREACH_TIME: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct DemoArgs {
    /// Keep the gateway running afterwards, to try the other commands and the status page
    #[arg(long)]
    keep: bool,
}

pub fn run(args: &DemoArgs) -> Result<Exit, Fatal> {
    logs::start("off").map_err(Fatal::wrong_call)?;
    process::run_service(async {
        let (mut signals, mut hangups) = (StopSignals::install()?, process::hangups()?);
        let mut stopped = async || {
            tokio::select! {
                _ = signals.received() => {}
                _ = hangups.recv() => {}
            }
        };
        let folder = tempfile::Builder::new().prefix("fencegate-").tempdir().map_err(no_set_up)?;
        let file = folder.path().join("fencegate.yaml");
        let machines = RACKS.map(|_| Machine::new());
        let _bmcs = set_up(&file, &machines).await.map_err(no_set_up)?;
        let mut config = Config::load(&file).map_err(Fatal::not_done)?;
        let port = Port::of(&machines[3]);
        for target in config.inventory.targets.iter_mut().filter(|it| it.name == "worker-4") {
            Arc::make_mut(target).barriers.push(port.barrier());
        }
        let server = Server::start(config, <_>::default()).await.map_err(Fatal::not_done)?;

        let socket = folder.path().join("fencegate.sock");
        let tour = Tour { gateway: format!("unix:{}", socket.display()), machines, port };
        let mut outcome = tokio::select! {
            biased;
            () = stopped() => Err(Fatal::not_done("the demo was interrupted")),
            outcome = tour.run() => outcome,
        };
        if outcome.is_ok() && args.keep {
            outcome = tokio::select! {
                () = stopped() => Ok(()),
                outcome = tour.keep(&file) => outcome,
            };
        } else if outcome.is_ok() {
            print("To try the commands and the status page yourself: fencegate demo --keep");
        }
        server.stop().await;
        outcome.map(|()| Exit::Done)
    })
}

fn no_set_up(error: io::Error) -> Fatal {
    Fatal::not_done(format!(
        "cannot set the demo up: {error}; it needs loopback ports and a writable TMPDIR"
    ))
}

/// Starts a BMC for each machine, and writes the configuration that leads to them.
async fn set_up(file: &Path, machines: &[Machine]) -> io::Result<Vec<Bmc>> {
    let password = uuid::Uuid::new_v4().simple().to_string();
    let mut yaml = String::from(
        "listen: unix:fencegate.sock
state: state
budgets: [{maxOff: 3}]
credentials:
  bmc: {username: admin, passwordFile: bmc.pw}
targets:
",
    );
    let mut bmcs = Vec::new();
    for (number, (machine, rack)) in (1..).zip(machines.iter().zip(RACKS)) {
        machine.delay_commands(SWITCHING_TIME);
        let tls = Tls::self_signed()?;
        let bmc = Bmc::builder().machine(machine).credentials("admin", &password).tls(&tls);
        let bmc = bmc.start().await?;
        yaml += &format!(
            "  - name: worker-{number}
    labels: {{rack: {rack}}}
    identity: {{uuid: {}}}
    devices:
      - address: {}
        credentials: bmc
        tls: {{pin: \"{}\"}}
",
            machine.uuid(),
            bmc.address(),
            tls.pin(),
        );
        bmcs.push(bmc);
    }
    let secret = file.with_file_name("bmc.pw");
    let mut secret = File::options().write(true).create_new(true).mode(0o600).open(secret)?;
    secret.write_all(password.as_bytes())?;
    fs::write(file, yaml)?;
    Ok(bmcs)
}

#[derive(Parser)]
struct Typed {
    #[command(subcommand)]
    command: remote::Command,
}

struct Tour {
    gateway: String,
    machines: [Machine; RACKS.len()],
    /// That of the last machine.
    port: Arc<Port>,
}

impl Tour {
    async fn run(&self) -> Result<(), Fatal> {
        let [fenced, stubborn, bystander, broken] = &self.machines;

        heading("1. A gateway, and four machines behind simulated Redfish BMCs");
        self.command("status", Exit::Done).await?;
        let untouched = |machine: &Machine| machine.is_on() && machine.commands().is_empty();
        truth(self.machines.iter().all(untouched), "all four are running")?;

        heading("2. Fence one: store a hold, switch it off, and read until that is proven");
        self.command("fence worker-1 --hold incident-1", Exit::Done).await?;
        truth(!fenced.is_on(), "worker-1 is off")?;

        heading("3. This BMC accepts the command and does nothing, so the fence must fail");
        stubborn.ignore_commands(true);
        self.command("fence worker-2 --hold incident-2 --timeout 3s", Exit::NotDone).await?;
        let ignored = stubborn.commands().contains(&Command::Off) && stubborn.is_on();
        truth(ignored, "worker-2 got the command and is still running")?;
        self.command("release worker-2", Exit::Done).await?;
        stubborn.ignore_commands(false);

        heading("4. Someone presses the power button of worker-1, which is held");
        let mut power = fenced.watch();
        let sent = fenced.commands().len();
        fenced.set_on(true);
        let _ = timeout(BREACH_TIME, power.wait_for(|on| !on)).await;
        self.command("confirm-off worker-1 --hold incident-1", Exit::Done).await?;
        self.command("history worker-1", Exit::Done).await?;
        let switched = fenced.commands()[sent..].contains(&Command::Off);
        truth(switched && !fenced.is_on(), "the gateway switched worker-1 off again")?;

        self.isolation(broken).await?;
        truth(untouched(bystander), "worker-3 got no command")?;
        print("");
        Ok(())
    }

    async fn isolation(&self, machine: &Machine) -> Result<(), Fatal> {
        heading("5. The BMC of worker-4 dies, and the machine runs on: no fence can prove it off");
        machine.stall(true);
        self.command("fence worker-4 --hold incident-3 --timeout 1s", Exit::NotDone).await?;
        truth(machine.is_on() && self.port.is_up(), "worker-4 can still write to its disks")?;

        heading("6. Isolate it: shut its simulated switch port, and keep that so while it may run");
        self.command("isolate worker-4 --hold incident-3", Exit::Done).await?;
        self.command("release worker-4", Exit::NotDone).await?;
        truth(machine.is_on() && !self.port.is_up(), "worker-4 runs, but reaches no disk")?;

        heading("7. The BMC returns, and the gateway finishes the fence by itself");
        let mut power = machine.watch();
        machine.delay_commands(Duration::ZERO);
        machine.stall(false);
        let _ = timeout(BREACH_TIME, power.wait_for(|on| !on)).await;
        truth(!machine.is_on(), "the gateway switched worker-4 off")?;
        // This only joins the gateway's own fence, so as to wait for its proof.
        self.command("fence worker-4 --hold incident-3", Exit::Done).await?;
        self.command("release worker-4", Exit::Done).await?;
        let is_lifted = self.port.is_up() && !self.port.came_up_too_early();
        truth(is_lifted, "the port is up again, and stayed down while worker-4 ran")
    }

    /// Shows a command line, and runs it just as the binary would.
    async fn command(&self, line: &str, expected: Exit) -> Result<(), Fatal> {
        print(format_args!("\n{}", style(format!("$ fencegate {line}")).cyan()));
        let words = ["fencegate"].into_iter().chain(line.split(' '));
        let typed = Typed::try_parse_from(words.chain(["--gateway", &self.gateway]));
        let exit = remote::run(typed.map_err(Fatal::not_done)?.command).await;
        if exit == expected {
            return Ok(());
        }
        let (exit, expected) = (exit as u8, expected as u8);
        Err(Fatal::not_done(format!("the demo failed: that exited {exit}, not {expected}")))
    }

    /// Serves the status page, of this gateway alone and of no cluster.
    async fn keep(&self, file: &Path) -> Result<(), Fatal> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_set_up)?;
        let address = listener.local_addr().map_err(no_set_up)?;
        let gateway = vec![self.gateway.parse().map_err(Fatal::not_done)?];
        let gateway = Gateway::new(GatewayArgs { gateway, ca: None, cert: None, key: None });
        let settings = Settings {
            gateway: gateway.map_err(Fatal::not_done)?,
            cluster: None,
            hosts: Hosts::new(address.ip(), Vec::new()),
            rack_label: "rack".into(),
        };
        self.invite(file, &ui::url(address));
        ui::serve(listener, settings).await;
        Ok(())
    }

    fn invite(&self, file: &Path, url: &str) {
        print(format_args!(
            "The gateway keeps running until Ctrl-C. Its configuration is {}.
The status page is at {url}
In another terminal:

export FENCEGATE_GATEWAY={}
fencegate holds
fencegate on worker-1       # refused: it is held
fencegate release worker-1
fencegate on worker-1
fencegate check --selector rack=b
fencegate history worker-4
fencegate fence worker-3
fencegate watch",
            file.display(),
            shell_word(&self.gateway),
        ));
    }
}

fn heading(text: &str) {
    print(format_args!("\n{}", style(text).bold().underlined()));
}

/// Checks a step against the simulator, which knows what really happened.
fn truth(holds: bool, claim: &str) -> Result<(), Fatal> {
    if !holds {
        return Err(Fatal::not_done(format!("the demo failed: it is not true that {claim}")));
    }
    print(style(format!("The simulator agrees: {claim}.")).magenta());
    Ok(())
}
