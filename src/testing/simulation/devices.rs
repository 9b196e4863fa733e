//! BMCs and outlets that are stale, slow, deaf or dead, within the stated assumptions.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fencegate_drivers::{
    Call, Command, Driver, Error, ErrorKind, Identity, Permission, Power, Profile, Reading, Switch,
    SystemUuid, Urgency,
};
use fencegate_proto::v1::{self, Failure};
use tokio::time::sleep;

use super::faults::press_button;
use super::gateways::shown_holds;
use super::isolation::{addresses, listed};
use super::scenario::{
    DEVICE_TIMEOUT, Fault, Kind, MAX_TRANSIT, POWER_ON_WINDOW, SETTLE, Speed, TargetSpec, Wire,
};
use super::truth::{
    PowerHistory, Sender, is_fed, judge_command, note_reading, switch_machine, switch_outlet,
};
use super::world::{World, with_world};
use super::{millis, secs};
use crate::inventory::{Budget, Device, Inventory, Labels, MaxOff, Selector, Target, Timing};

const LATENCY: Duration = millis(40);
/// How long a driver refuses to try a rejected password again, for fencing and for routine calls.
const FENCING_BACK_OFF: Duration = secs(2);
const ROUTINE_BACK_OFF: Duration = secs(120);

/// What changes about a device during a run.
pub struct DeviceState {
    pub outage: Option<Outage>,
    /// Unlike `outage`, it does not end when the faults stop.
    pub lasting_outage: Option<Outage>,
    /// Whether it is live, if it is an outlet.
    pub outlet: PowerHistory,
    /// When a serial device will have served all that it was sent.
    busy_until: Duration,
    /// By term: when it rejected the password of that gateway's driver, if no login has followed.
    rejections: BTreeMap<u64, Duration>,
}

impl Default for DeviceState {
    fn default() -> Self {
        Self {
            outage: None,
            lasting_outage: None,
            outlet: PowerHistory::new(true),
            busy_until: Duration::ZERO,
            rejections: BTreeMap::new(),
        }
    }
}

/// A time in which a device gives no true answer and takes no command.
#[derive(Clone, Copy, Debug)]
pub struct Outage {
    pub until: Duration,
    pub answer: Answer,
}

#[derive(Clone, Copy, Debug)]
pub enum Answer {
    Says(Power),
    Fails(ErrorKind),
    Silent,
}

pub const FAILURES: [Answer; 4] = [
    Answer::Silent,
    Answer::Fails(ErrorKind::Unreachable),
    Answer::Fails(ErrorKind::Device),
    Answer::Says(Power::Unknown),
];

pub fn uuid(machine: usize) -> String {
    format!("4c4c4544-0042-3010-8057-b4c04f3354{machine:02x}")
}

pub fn identity(machine: usize) -> Identity {
    Identity::new(SystemUuid::parse(&uuid(machine)).unwrap())
}

/// By term, target and wire. A reload keeps the driver of a device whose settings are the same.
pub type Drivers = BTreeMap<(u64, String, usize), Arc<dyn Driver>>;

pub fn inventory(world: &mut World, term: u64) -> Inventory {
    let World { scenario, drivers, .. } = world;
    let scenario = &*scenario;
    let mut device = |spec: &TargetSpec, wire: usize| {
        let driver = drivers.entry((term, spec.name.clone(), wire)).or_insert_with(|| {
            Arc::new(Simulated::new(wire, scenario.wires[wire], spec.machine, term))
        });
        Device { driver: Arc::clone(driver), identity: None, identity_unchecked: false }
    };
    // No address or port may be listed twice, so an alias has none.
    let own = |spec: &TargetSpec| Some(spec.machine).filter(|_| spec.name != "alias");
    let target = |spec: &TargetSpec| Target {
        name: spec.name.clone(),
        labels: Labels::new().into(),
        identity: if spec.declares_uuid { identity(spec.machine) } else { Identity::default() },
        devices: spec.devices.iter().map(|wire| device(spec, *wire)).collect(),
        feeds: spec.feeds.iter().map(|wire| device(spec, *wire)).collect(),
        addresses: own(spec).map_or(Vec::new(), |at| addresses(scenario, at, |it| it.is_listed)),
        barriers: own(spec).map_or(Vec::new(), |at| listed(scenario, at, term)),
        confirm_all: spec.confirm_all,
        timing: Timing {
            settle: SETTLE,
            timeout: secs(12) + scenario.longest_latency() * 12,
            device_timeout: DEVICE_TIMEOUT,
            power_on_window: POWER_ON_WINDOW,
            probe_interval: scenario.probes.then_some(secs(5)),
        },
    };
    let budget =
        |max| Budget { selector: Selector::default(), origin: None, max_off: MaxOff::Count(max) };
    Inventory {
        targets: scenario.targets.iter().map(target).map(Into::into).collect(),
        budgets: scenario.budget.map(budget).into_iter().collect(),
        ..Inventory::default()
    }
}

struct Simulated {
    number: usize,
    /// The machine of the target that lists it.
    machine: usize,
    /// That of the gateway whose driver it is.
    term: u64,
    identity: Identity,
    profile: Profile,
}

impl Simulated {
    fn new(number: usize, wire: Wire, machine: usize, term: u64) -> Self {
        let mut profile = Profile::new("simulated", format!("d{number}"), format!("d{number}"));
        (profile.poll_interval, profile.resend_interval) = (millis(600), secs(2));
        profile.device_timeout = DEVICE_TIMEOUT;
        let is_outlet = wire.kind == Kind::Outlet;
        let identity = if is_outlet { Identity::default() } else { identity(wire.machine) };
        Self { number, machine, term, identity, profile }
    }

    fn sender(&self) -> Sender {
        let is_shared = with_world(|world| world.scenario.supplied_by(self.number).len() > 1);
        let holds = if is_shared { shown_holds(self.term) } else { None };
        let is_watched = |hold: &v1::Hold| {
            matches!(hold.state(), v1::HoldState::Confirmed | v1::HoldState::Breached)
                && with_world(|world| world.machines[self.machine].holds.contains_key(&hold.id))
        };
        let may_answer_breach = holds.iter().flatten().any(is_watched);
        Sender { machine: self.machine, term: self.term, may_answer_breach }
    }
}

#[async_trait]
impl Driver for Simulated {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The sample is taken on arrival, so a slow answer is a stale one.
    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        with_world(|world| log_in(world, self.number, self.term, call.urgency()))?;
        let (began, wait) = with_world(|world| (world.now(), enqueue(world, self.number)));
        if !wait.is_zero() {
            sleep(wait).await;
        }
        let (answer, latency) = with_world(|world| answer_reading(world, self.number));
        sleep(latency).await;
        if let Answer::Says(power) = answer {
            with_world(|world| {
                note_reading(world, self.number, self.machine, self.term, power, began)
            });
        }
        let (identity, place) = (self.identity.clone(), self.profile.place.clone());
        match answer {
            Answer::Says(power) => Ok(Reading::new(power, "so", identity, place)),
            Answer::Fails(kind) => Err(Error::new(kind, "failed")),
            Answer::Silent => pending().await,
        }
    }

    async fn switch(&self, command: Command<'_>, call: &Call) -> Result<(), Error> {
        with_world(|world| log_in(world, self.number, self.term, call.urgency()))?;
        loop {
            if let Some(Answer::Fails(kind @ ErrorKind::Unreachable)) =
                with_world(|world| current_outage(world, self.number))
            {
                return Err(Error::new(kind, "no route"));
            }
            command.gate.open().await?;
            let sender = self.sender();
            let (reply, latency) =
                with_world(|world| take_command(world, self.number, command.to, sender));
            sleep(latency).await;
            match reply {
                Reply::Accepted => return Ok(()),
                Reply::Failed => return Err(Error::new(ErrorKind::Device, "failed")),
                Reply::Busy => {
                    command.gate.declined();
                    return Err(Error::new(ErrorKind::Busy, "busy"));
                }
                Reply::Silent => pending().await,
                Reply::Retransmit => sleep(millis(500)).await,
            }
        }
    }

    async fn check(&self, _: &Call) -> Result<Permission, Error> {
        Ok(Permission::Granted(String::new()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reply {
    Accepted,
    Failed,
    Busy,
    Silent,
    /// The driver hears nothing, and sends another copy.
    Retransmit,
}

/// Lying devices are mended when the faults stop.
fn wire_of(world: &World, number: usize) -> Wire {
    match world.scenario.wires[number] {
        wire @ Wire { kind: Kind::Outlet, .. } => wire,
        wire if world.faults_stopped => Wire { kind: Kind::Bmc, ..wire },
        wire => wire,
    }
}

/// Kills the true device beside a liar once their dispute is stored, which must then be enough.
/// `refusal` is of a call that writes before it answers.
pub fn kill_honest_peer(world: &mut World, machine: usize, refusal: &Failure) {
    let is_peer = |wire: &Wire| wire.machine == machine && wire.kind == Kind::HonestPeer;
    let Some(at) = world.scenario.wires.iter().position(is_peer) else { return };
    let said = |power| refusal.readings.iter().any(|reading| reading.power() == power);
    let is_on_record = said(v1::Power::On)
        && said(v1::Power::Off)
        && !(world.scenario.has(Fault::StoreError) || world.scenario.has(Fault::Deposal));
    let has_always_run = world.machines[machine].has_always_run();
    if is_on_record && has_always_run && world.injects(Fault::DeadDevice, 1) {
        world.devices[at].outage = Some(Outage { until: Duration::MAX, answer: Answer::Silent });
    }
}

fn current_outage(world: &World, number: usize) -> Option<Answer> {
    let Wire { machine, kind, .. } = wire_of(world, number);
    if kind != Kind::Outlet && !is_fed(world, machine) {
        return Some(Answer::Fails(ErrorKind::Unreachable));
    }
    let DeviceState { outage, lasting_outage, .. } = world.devices[number];
    let mut outages = outage.into_iter().chain(lasting_outage);
    outages.find(|outage| world.now() < outage.until).map(|outage| outage.answer)
}

/// Fails if the device rejects the password, or the driver is still backing off from that.
fn log_in(world: &mut World, number: usize, term: u64, urgency: Urgency) -> Result<(), Error> {
    let back_off = if urgency == Urgency::Fencing { FENCING_BACK_OFF } else { ROUTINE_BACK_OFF };
    let now = world.now();
    if world.devices[number].rejections.get(&term).is_some_and(|at| now < *at + back_off) {
        return Err(Error::new(ErrorKind::Auth, "backing off"));
    }
    world.devices[number].rejections.remove(&term);
    let is_flaky = matches!(wire_of(world, number).kind, Kind::Bmc | Kind::Outlet);
    if is_flaky && current_outage(world, number).is_none() && world.injects(Fault::Rejection, 10) {
        world.note(format_args!("  d{number} rejects the password"));
        world.devices[number].rejections.insert(term, now);
        // The worst moment for a held machine to start.
        if world.injects(Fault::Button, 2) {
            press_button(world, wire_of(world, number).machine);
        }
        return Err(Error::new(ErrorKind::Auth, "rejected"));
    }
    Ok(())
}

/// Gives the time until the device turns to a request that arrives now.
fn enqueue(world: &mut World, number: usize) -> Duration {
    let (Speed::Serial(latency), None) =
        (wire_of(world, number).speed, current_outage(world, number))
    else {
        return Duration::ZERO;
    };
    let now = world.now();
    let turn = world.devices[number].busy_until.max(now);
    world.devices[number].busy_until = turn + latency;
    turn - now
}

fn answer_reading(world: &mut World, number: usize) -> (Answer, Duration) {
    let Wire { machine, kind, speed } = wire_of(world, number);
    let is_flaky = matches!(kind, Kind::Bmc | Kind::Outlet);
    let is_slow = kind == Kind::HonestPeer || (is_flaky && world.injects(Fault::StaleReading, 6));
    let latency = millis(1) + world.below(if is_slow { millis(1900) } else { LATENCY });
    let latency = latency.max(speed.latency());
    let is_stale = is_flaky && world.injects(Fault::StaleReading, 2);
    let age = if is_stale { world.below(SETTLE) } else { Duration::ZERO };
    let line = match kind {
        Kind::Outlet => &world.devices[number].outlet,
        _ => &world.machines[machine].power,
    };
    let says_on =
        line.was_on(world.now().saturating_sub(age)) && !matches!(kind, Kind::Stuck | Kind::Liar);
    let answer = match current_outage(world, number) {
        Some(answer) => answer,
        None if is_flaky && world.injects(Fault::FailedReading, 5) => {
            world.rng.choice(FAILURES).unwrap()
        }
        None => Answer::Says(if says_on { Power::On } else { Power::Off }),
    };
    world.note(format_args!("  d{number}: {answer:?}, {age:?} old, in {latency:?}"));
    (answer, latency)
}

/// Gives the reply, and how long it takes.
fn take_command(world: &mut World, number: usize, to: Switch, sender: Sender) -> (Reply, Duration) {
    let wire = wire_of(world, number);
    let cause = judge_command(world, number, to, sender);
    let wait = enqueue(world, number);
    let (obeys, reply) = match wire.kind {
        Kind::Liar => (false, Reply::Accepted),
        Kind::Stuck => (true, Reply::Accepted),
        _ if current_outage(world, number).is_some() => (false, Reply::Silent),
        // A command takes effect within the window or never, as the gateway assumes.
        _ if wait >= MAX_TRANSIT => (false, Reply::Failed),
        _ if world.injects(Fault::FalseDecline, 2) => (true, Reply::Busy),
        _ if world.injects(Fault::LostCommand, 2) => {
            let replies = [Reply::Accepted, Reply::Failed, Reply::Busy, Reply::Silent];
            let reply = world.rng.choice(replies).unwrap();
            (matches!(reply, Reply::Failed | Reply::Silent) && world.rng.bool(), reply)
        }
        _ if world.injects(Fault::RepeatedCommand, 3) => (true, Reply::Retransmit),
        _ => (true, Reply::Accepted),
    };
    // The network may repeat an off by itself. A power-on is repeated only by the driver.
    let is_doubled = obeys && to == Switch::Off && world.injects(Fault::RepeatedCommand, 4);
    let first = match wire.kind {
        Kind::Stuck => Duration::ZERO,
        _ if world.injects(Fault::LateCommand, 2) => world.below(MAX_TRANSIT),
        _ => world.below(millis(300)),
    };
    let transits = [obeys.then_some(first.max(wait)), is_doubled.then(|| world.below(MAX_TRANSIT))];
    world.note(format_args!("  d{number} is sent {to:?}: {reply:?}, acts in {transits:?}"));
    for transit in transits.into_iter().flatten() {
        tokio::spawn(async move {
            sleep(transit).await;
            with_world(|world| match (wire.kind, to == Switch::On) {
                (Kind::Outlet, on) => switch_outlet(world, number, on, cause),
                (_, on) => switch_machine(world, wire.machine, on, cause),
            });
        });
    }
    (reply, wait + LATENCY.max(wire.speed.latency()))
}
