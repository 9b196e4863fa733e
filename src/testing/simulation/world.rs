//! All state of one run. A run has one thread, so any of its tasks can reach it.

use std::cell::RefCell;
use std::fmt::{Arguments, Write};
use std::ops::AddAssign;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::devices::{DeviceState, Drivers};
use super::faults::rewire;
use super::gateways::Host;
use super::isolation::BarrierDevice;
use super::kubernetes::Cluster;
use super::millis;
use super::scenario::{Fault, Scenario};
use super::store::StoreState;
use super::truth::Machine;

/// What the wall clock shows when a run begins.
pub const EPOCH: Timestamp = Timestamp::constant(1_900_000_000, 0);

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// `look` must not call the product, which may come back here.
pub fn with_world<T>(look: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| look(world.as_mut().unwrap()))
}

pub fn wall_clock() -> Timestamp {
    with_world(|world| world.wall_clock())
}

pub struct World {
    pub scenario: Scenario,
    pub rng: Rng,
    pub machines: Vec<Machine>,
    /// By wire.
    pub devices: Vec<DeviceState>,
    pub drivers: Drivers,
    pub barriers: Vec<BarrierDevice>,
    pub store: StoreState,
    pub hosts: Vec<Host>,
    pub cluster: Cluster,
    /// The faults have stopped.
    pub faults_stopped: bool,
    pub counts: Counts,
    began: Instant,
    trace: Option<String>,
    violation: Option<(Promise, String)>,
    violated: CancellationToken,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Promise {
    /// Nothing running is confirmed.
    TrueOff,
    /// No power-on of the gateway's undoes a confirmation.
    StaysOff,
    /// A confirmed hold stands until it is released, and a breach is answered.
    HoldKept,
    /// A held machine that runs is soon switched off, or its hold shows as breached or blind.
    Watched,
    /// An off goes out only while a call or a hold asks for it.
    NoStrayOff,
    Budget,
    /// No off or block goes out during a maintenance.
    Maintenance,
    /// A machine is said to be isolated only while it is cut off from all that the proof names.
    TrueIsolation,
    /// The gateway lifts no barrier while the old writer runs, and puts back what others lift.
    StaysIsolated,
    /// It blocks only what a hold asks for, and lifts only what it has blocked.
    OwnBlocks,
    SafeEviction,
    /// An eviction does not make Kubernetes delete a replacement.
    OneStart,
    /// A node is said to be back only if its machine was left running, and is no longer blocked.
    TrueReturn,
    /// No healthy node is fenced, and no member of a quorum that cannot spare it.
    Guards,
    Recovery,
}

/// How much was judged, so that a run in which nothing happens does not pass for evidence.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub confirmations: u64,
    pub isolations: u64,
    pub commands: u64,
    pub evictions: u64,
    /// Those of pods that still ran.
    pub evictions_in_isolation: u64,
    pub faults: u64,
    pub terms: u64,
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.confirmations += other.confirmations;
        self.isolations += other.isolations;
        self.commands += other.commands;
        self.evictions += other.evictions;
        self.evictions_in_isolation += other.evictions_in_isolation;
        self.faults += other.faults;
        self.terms += other.terms;
    }
}

pub struct Report {
    pub violation: Option<(Promise, String)>,
    pub trace: String,
    pub counts: Counts,
}

impl World {
    /// Replaces this thread's world. The token is cancelled by the first violation.
    pub fn create(seed: u64, scenario: Scenario, traced: bool) -> CancellationToken {
        let violated = CancellationToken::new();
        let world = Self {
            rng: Rng::with_seed(seed),
            machines: Machine::all(&scenario),
            devices: scenario.wires.iter().map(|_| DeviceState::default()).collect(),
            drivers: Drivers::new(),
            barriers: BarrierDevice::all(&scenario),
            store: StoreState::default(),
            hosts: Vec::new(),
            cluster: Cluster::default(),
            faults_stopped: false,
            counts: Counts::default(),
            began: Instant::now(),
            trace: traced.then(|| format!("{scenario:?}\n")),
            violation: None,
            violated: violated.clone(),
            scenario,
        };
        drop(WORLD.replace(Some(world)));
        violated
    }

    pub fn now(&self) -> Duration {
        self.began.elapsed()
    }

    pub fn wall_clock(&self) -> Timestamp {
        EPOCH + self.now()
    }

    /// Whether to inject this fault now: one time in `odds`, if the scenario has it.
    pub fn injects(&mut self, fault: Fault, odds: u32) -> bool {
        let injects = !self.faults_stopped && self.scenario.has(fault) && self.rng.u32(..odds) == 0;
        self.counts.faults += u64::from(injects);
        injects
    }

    /// Any whole number of milliseconds below `limit`.
    pub fn below(&mut self, limit: Duration) -> Duration {
        millis(self.rng.u64(..limit.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    pub fn stop_faults(&mut self) {
        self.faults_stopped = true;
        self.devices.iter_mut().for_each(|device| device.outage = None);
        self.note(format_args!("the faults stop"));
        // A device that was taken out may be the only one that can end a dispute.
        if self.scenario.has(Fault::Reload) {
            rewire(self, |_, _| 0);
        }
    }

    pub fn note(&mut self, what: Arguments) {
        if let Some(trace) = &mut self.trace {
            writeln!(trace, "{:8.3} {what}", self.began.elapsed().as_secs_f64()).unwrap();
        }
    }

    pub fn violate(&mut self, promise: Promise, what: Arguments) {
        self.note(format_args!("VIOLATION of {promise:?}: {what}"));
        self.violation.get_or_insert((promise, what.to_string()));
        self.violated.cancel();
    }

    pub fn report(&mut self) -> Report {
        let trace = self.trace.take().unwrap_or_default();
        Report { violation: self.violation.take(), trace, counts: self.counts }
    }
}
