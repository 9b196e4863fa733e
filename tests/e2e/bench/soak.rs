//! Fence, release and on, over and over and with faults. Nothing may grow.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fencegate_sim::redfish::Login;
use fencegate_sim::{Lie, Machine, ipmi};
use futures::future::join_all;
use futures::{StreamExt, stream};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::fleet::{Fleet, name};
use super::plot::{self, Line, Panel};
use super::{Section, grouped, median, sized, start, usage};
use crate::support::{self, Api, Gateway, PASSWORD, eventually};

const SECOND: Duration = Duration::from_secs(1);
/// Each takes more than a second, so time runs out first.
const MAX_ROUNDS: usize = 1200;
const SAMPLES: usize = 240;
/// The gateway's limit for each machine. All machines together pass its overall limit.
const SPENT_IDS: usize = 1000;
const MACHINES: usize = 104;
/// The first so many are cycled: the even ones over Redfish, the odd ones over IPMI.
const CYCLED: usize = 32;
const MEASURES: [&str; 4] = ["Memory (MiB)", "Open files", "Device sessions", "Store (MiB)"];
/// What a median may grow by and still count as flat.
const FLAT: f64 = 1.1;

struct Soak {
    fleet: Fleet,
    /// One for each cycled machine.
    ipmi: Vec<ipmi::Bmc>,
    gateway: Gateway,
    api: Api,
    end: Instant,
    confirmed: Cell<usize>,
    unconfirmed: Cell<usize>,
}

/// Spends ids until the history and the spent ids are at their limits. The cycled machines come last.
async fn fill_to_the_limits(api: &Api, machines: usize) {
    let ids = (0..machines).rev().flat_map(|n| (0..sized(SPENT_IDS)).map(move |id| (n, id)));
    let spend = async |(n, id)| {
        let (name, id) = (name(n), format!("filler-{id}"));
        // A client may make only so many calls a second.
        eventually("a release", async || api.release(&name, &id).await.is_ok()).await;
    };
    stream::iter(ids).for_each_concurrent(32, spend).await;
}

impl Soak {
    /// Starts a fault, and ends it if it would keep a fence from its end.
    async fn misbehave(&self, n: usize, machine: &Machine) {
        let for_a_while = async |set: fn(&Machine, bool)| {
            sleep(SECOND.mul_f64(fastrand::f64())).await;
            set(machine, true);
            sleep(SECOND.mul_f64(7.0 * fastrand::f64())).await;
            set(machine, false);
        };
        match fastrand::u8(..12) {
            0 => machine.delay_commands(2 * SECOND),
            1 => machine.lie(Lie::StrayOff(1)),
            2 => {
                machine.ignore_commands(true);
                sleep(2 * SECOND).await;
                machine.ignore_commands(false);
            }
            3 => for_a_while(Machine::stall).await,
            4 => for_a_while(Machine::set_dead).await,
            5 => self.fleet.rack.bmcs[n].throttle(1, 503, SECOND),
            // The other half never forget a session, so that one which is left open shows.
            6 if n % 4 < 2 => {
                self.fleet.rack.bmcs[n].expire_sessions();
                self.ipmi[n].expire_sessions();
            }
            _ => {}
        }
    }

    async fn fence(&self, name: &str, hold: &str, machine: &Machine) {
        // Some callers give up, and the release then cancels their fence.
        let patience = if fastrand::u8(..10) == 0 { SECOND / 2 } else { Duration::MAX };
        let Ok(Ok(_)) = timeout(patience, self.api.fence(name, hold)).await else {
            return self.unconfirmed.update(|count| count + 1);
        };
        assert!(!machine.is_on(), "a false off of {name} under {hold}");
        self.confirmed.update(|count| count + 1);
        if fastrand::u8(..10) == 0 {
            machine.set_on(true);
            eventually("the answer to a breach", async || !machine.is_on()).await;
        }
    }

    async fn cycle(&self, n: usize) {
        let (name, machine) = (name(n), &self.fleet.rack.machines[n]);
        for round in (0..MAX_ROUNDS).take_while(|_| Instant::now() < self.end) {
            let hold = format!("round-{round}");
            tokio::join!(biased; self.misbehave(n, machine), self.fence(&name, &hold, machine));
            machine.delay_commands(Duration::ZERO);
            machine.lie(Lie::None);
            self.api.release(&name, &hold).await.unwrap();
            // A slow BMC's off can land after the power-on, which is then not sent again.
            let power_on = async || timeout(10 * SECOND, self.api.power_on(&name)).await;
            eventually("a power-on", async || matches!(power_on().await, Ok(Ok(_)))).await;
            sleep(SECOND).await;
        }
    }

    fn measure(&self) -> [f64; 4] {
        let redfish = self.fleet.rack.bmcs.iter().map(|bmc| bmc.counts().open_sessions);
        let sessions = redfish.chain(self.ipmi.iter().map(|bmc| bmc.counts().open_sessions));
        let store = self.gateway.path("state/state.redb").metadata().unwrap().len();
        [
            usage::memory(&self.gateway),
            usage::descriptors(&self.gateway) as f64,
            sessions.sum::<usize>() as f64,
            store as f64 / f64::from(1 << 20),
        ]
    }

    async fn sample(&self, duration: Duration) -> Vec<[f64; 4]> {
        let mut ticks = tokio::time::interval(duration / SAMPLES as u32);
        let mut samples = Vec::new();
        for _ in 0..SAMPLES {
            ticks.tick().await;
            samples.push(self.measure());
        }
        samples
    }
}

#[tokio::test]
#[ignore = "a benchmark"]
async fn nothing_grows() {
    let columns = ["Median of each quarter", "First", "Second", "Third", "Fourth"];
    let mut section = Section::begin("soak", &columns).await;
    let (machines, cycled, minutes) = (sized(MACHINES), sized(CYCLED), sized(20));
    let fleet = Fleet::with(machines, |bmc| bmc.login(Login::Sessions)).await;
    let (mut config, mut ipmi) = (fleet.config(), Vec::new());
    for (n, machine) in fleet.rack.machines[..cycled].iter().enumerate() {
        let bmc = ipmi::Bmc::builder().credentials("admin", PASSWORD).start(machine).await.unwrap();
        if n % 2 == 1 {
            config["targets"][n]["devices"] = json!([support::ipmi::device(bmc.socket_address())]);
        }
        ipmi.push(bmc);
    }
    let gateway = start(config, None).await;
    let api = gateway.api();
    // Each Redfish BMC gets its one session now, rather than at its first probe.
    gateway.cli(&["check"]).await.exits(0);
    fill_to_the_limits(&api, machines).await;

    let duration = 60 * SECOND * minutes as u32;
    let (end, (confirmed, unconfirmed)) = (Instant::now() + duration, Default::default());
    let mut soak = Soak { fleet, ipmi, gateway, api, end, confirmed, unconfirmed };
    let (samples, _) =
        tokio::join!(soak.sample(duration), join_all((0..cycled).map(|n| soak.cycle(n))));
    soak.gateway.terminate().await;

    let mut panels = Vec::new();
    for (at, measure) in MEASURES.into_iter().enumerate() {
        let values = Vec::from_iter(samples.iter().map(|sample| sample[at]));
        let quarters = Vec::from_iter(values.chunks(SAMPLES / 4).map(|q| median(q.to_vec())));
        let cells = Vec::from_iter(quarters.iter().map(|value| format!("{value:.0}")));
        section.row(format!("{measure} | {}", cells.join(" | ")));
        let goal = format!("{measure} within 10% from the second quarter to the fourth");
        section.goal(&goal, quarters[3] <= FLAT * quarters[1]);
        let minute = |n: usize| (n * minutes) as f64 / SAMPLES as f64;
        let points = values.into_iter().enumerate().map(|(n, value)| (minute(n), value)).collect();
        let lines = vec![Line { name: String::new(), points }];
        panels.push(Panel { title: measure.into(), x_label: "minutes", lines });
    }
    let [confirmed, unconfirmed] = [soak.confirmed.get(), soak.unconfirmed.get()].map(grouped);
    section.note(&format!(
        "{confirmed} fences were confirmed, each of a machine that was off; \
         {unconfirmed} were given up or failed."
    ));
    section.plot("The gateway during the soak", plot::draw(&panels));
    section.publish();
}
