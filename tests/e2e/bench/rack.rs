//! A rack of slow BMCs, fenced at once by one command each.

use std::process::Command;
use std::time::Instant;

use futures::future::join_all;

use super::fleet::{Fleet, name};
use super::plot::{self, Line, Panel};
use super::status::Peer;
use super::{DEVICE_TIME, SETTLE, Section, median, percentile, sized, start, usage};
use crate::support::run;

const ROUNDS: usize = 3;

struct Round {
    /// When each command ended.
    ends: Vec<f64>,
    cpu: f64,
}

async fn fence_all(
    fleet: &Fleet,
    cpu: impl Fn() -> f64,
    command: impl Fn(usize) -> Command,
) -> Round {
    let (cpu_before, start) = (cpu(), Instant::now());
    let fences = fleet.rack.machines.iter().enumerate().map(async |(n, machine)| {
        assert!(machine.is_on());
        run(command(n)).await.exits(0);
        assert!(!machine.is_on(), "a false off of {}", name(n));
        start.elapsed().as_secs_f64()
    });
    Round { ends: join_all(fences).await, cpu: cpu() - cpu_before }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn one_command_each() {
    let mut section = Section::begin("rack", &["Command", "Last one done after", "CPU"]).await;
    let count = sized(40);
    let fleet = Fleet::new(count).await;
    fleet.rack.machines.iter().for_each(|machine| machine.delay_commands(DEVICE_TIME));
    let mut gateway = start(fleet.config(), None).await;
    let api = gateway.api();

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let hold = format!("round-{round}");
        let fence = |n| gateway.command(&["fence", &name(n), "--hold", &hold]);
        ours.push(fence_all(&fleet, || usage::commands_cpu() + usage::cpu(&gateway), fence).await);
        join_all((0..count).map(|n| fleet.revive(&api, n, &hold))).await;

        let address = |n: usize| fleet.rack.bmcs[n].socket_address().to_string();
        let fence = |n| Peer::fence_redfish(&address(n), "1", "off").command();
        theirs.push(fence_all(&fleet, usage::commands_cpu, fence).await);
        fleet.rack.machines.iter().for_each(|machine| machine.set_on(true));
    }
    gateway.terminate().await;

    let mut lines = Vec::new();
    let contenders = [("fencegate fence", ours), ("fence_redfish", theirs)];
    let [(time, cpu), (_, their_cpu)] = contenders.map(|(command, rounds)| {
        let last = |round: &Round| percentile(round.ends.iter().copied(), 100);
        let (time, cpu) = (median(rounds.iter().map(last)), median(rounds.iter().map(|r| r.cpu)));
        section.row(format!("`{command}` | {time:.2} s | {cpu:.2} s"));
        let typical = rounds.into_iter().find(|round| last(round) == time).unwrap();
        lines.push(Line::counting(command, typical.ends));
        (time, cpu)
    });
    let allowed = 1.25 * (DEVICE_TIME + SETTLE).as_secs_f64();
    section
        .goal(&format!("within 25% of device time plus `settle` ({allowed} s)"), time <= allowed);
    section.goal("a twentieth of fence_redfish's CPU", 20.0 * cpu <= their_cpu);
    let title = format!("Machines reported off, of {count}");
    section.plot(&title.clone(), plot::draw(&[Panel { title, x_label: "seconds", lines }]));
    section.publish();
}
