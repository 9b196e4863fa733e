//! What a seed starts from: machines, wiring, callers, and the kinds of fault that may strike.
//!
//! Each seed has only some of the faults, since one kind often hides another.

use std::time::Duration;

use fastrand::Rng;

use super::isolation::{BarrierKind, BarrierSpec, Volume, add_barriers};
use super::{millis, secs};

pub const SETTLE: Duration = secs(1);
pub const DEVICE_TIMEOUT: Duration = secs(2);
pub const POWER_ON_WINDOW: Duration = secs(8);
/// The longest that a command is on its way. With the 2 s in which it must go out, that is
/// within the window.
pub const MAX_TRANSIT: Duration = secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    LateCommand,
    LostCommand,
    RepeatedCommand,
    StaleReading,
    FailedReading,
    DeadDevice,
    Button,
    PowerLoss,
    Crash,
    Pause,
    StoreError,
    /// A gateway loses the lead long before its lease deadline, as if its clock had stood still.
    Deposal,
    /// Calls to the gateway and the API server are late or lost, and fences are replayed.
    Network,
    /// The configuration changes: new drivers, and other ways to the same machines.
    Reload,
    /// A device answers that it is busy and has done nothing, yet the command takes effect.
    FalseDecline,
    /// A device rejects the right password once, and the driver backs off.
    Rejection,
    /// A BMC dies for a minute, long after the other faults have stopped.
    LastingOutage,
    /// A person switches an outlet back on.
    OutletRestored,
    /// One reading of a barrier says the opposite of the truth.
    StrayReading,
    /// For a while, the gateway's account may not change a barrier.
    ReadOnly,
    LiftByHand,
    /// The switch is silent for a while, and forgets which ports were shut.
    SwitchRestart,
    /// A firewall hides one kubelet's port from a controller, or all, or one packet in five is lost.
    BlockedProbes,
}

/// These make a run longer or need rare wiring, so fewer seeds have them.
const RARE_FAULTS: [Fault; 4] =
    [Fault::FalseDecline, Fault::Rejection, Fault::LastingOutage, Fault::OutletRestored];

const FAULTS: [Fault; 14] = {
    use Fault::*;
    [
        LateCommand,
        LostCommand,
        RepeatedCommand,
        StaleReading,
        FailedReading,
        DeadDevice,
        Button,
        PowerLoss,
        Crash,
        Pause,
        StoreError,
        Deposal,
        Network,
        Reload,
    ]
};

/// The calls that the random callers choose from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    Fence,
    ConfirmOff,
    PowerOff,
    PowerOn,
    Attest,
    Maintain,
}

const CALL_KINDS: [CallKind; 8] = {
    use CallKind::*;
    [Fence, Fence, ConfirmOff, ConfirmOff, PowerOff, PowerOn, Attest, Maintain]
};

/// What is special about a cluster. It stays so when the faults stop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Setting {
    #[default]
    Plain,
    /// Each proof takes over 20 s.
    SlowProofs,
    /// More nodes, which are healthy but often late.
    SlowKubelets,
    /// The gateway is away when the first hold is to be released, and the machine boots meanwhile.
    BootAtRelease,
    /// Its two nodes are a quorum of which one may be down.
    Quorum,
}

/// A device, and the machine that it really leads to.
#[derive(Clone, Copy, Debug)]
pub struct Wire {
    /// An outlet may supply other machines too: see [`Scenario::supplied_by`].
    pub machine: usize,
    pub kind: Kind,
    pub speed: Speed,
}

/// How long a device takes over each request. It stays so when the faults stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Speed {
    Quick,
    /// Longer than `deviceTimeout`.
    Slow(Duration),
    /// It serves one request at a time, and also those that their senders have given up.
    Serial(Duration),
}

impl Speed {
    pub fn latency(self) -> Duration {
        match self {
            Self::Quick => Duration::ZERO,
            Self::Slow(latency) | Self::Serial(latency) => latency,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bmc,
    /// It says off whatever the truth, but obeys at once.
    Stuck,
    /// It says off whatever the truth, and ignores commands.
    Liar,
    /// The second device of a liar's machine. It is slow but true, and dies only once the
    /// gateway has recorded that the two disagree.
    HonestPeer,
    Outlet,
}

/// A target of the inventory.
#[derive(Clone, Debug, Default)]
pub struct TargetSpec {
    pub name: String,
    /// The machine that its callers mean.
    pub machine: usize,
    pub devices: Vec<usize>,
    pub feeds: Vec<usize>,
    /// The devices that a reload may give it. The first choice has them all.
    pub rewirings: Vec<Vec<usize>>,
    pub declares_uuid: bool,
    pub confirm_all: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Scenario {
    pub faults: Vec<Fault>,
    /// How long the faults last.
    pub length: Duration,
    /// Whether each machine runs at first. The first targets are theirs, in order.
    pub running: Vec<bool>,
    pub wires: Vec<Wire>,
    pub targets: Vec<TargetSpec>,
    /// The first device is dead from the start.
    pub starts_with_dead_device: bool,
    pub budget: Option<usize>,
    pub probes: bool,
    /// Two share a store; one has its own.
    pub gateways: usize,
    pub callers: usize,
    pub call_kinds: Vec<CallKind>,
    /// Callers take their time after a fence.
    pub holds_last: bool,
    /// One more caller asks for a confirmation right after each of its power-ons.
    pub has_racer: bool,
    /// An admin attests the first machine, whose BMC is dead, and later starts it by hand.
    pub has_stale_attestation: bool,
    /// Callers know when a machine last ran, and some of their calls say so.
    pub sends_alive_ago: bool,
    /// With any, each machine is a node.
    pub controllers: usize,
    pub setting: Setting,
    pub barriers: Vec<BarrierSpec>,
    /// Callers who isolate.
    pub isolators: usize,
    /// By pod, in a cluster whose policy isolates.
    pub volumes: Vec<Volume>,
}

impl Scenario {
    pub fn of(seed: u64) -> Self {
        let rng = &mut Rng::with_seed(!seed);
        let is_cluster = seed.is_multiple_of(8);
        let machines = if is_cluster { rng.usize(1..=2) } else { [1, 1, 1, 2, 3][rng.usize(..5)] };
        let has_racer = !is_cluster && rng.u8(..4) == 0;
        let mut scenario = Self {
            faults: FAULTS.into_iter().filter(|_| rng.u8(..5) < 2).collect(),
            length: secs(if is_cluster { 20 } else { rng.u64(6..=16) }),
            running: (0..machines).map(|_| is_cluster || rng.u8(..3) > 0).collect(),
            budget: (machines > 1 && rng.u8(..4) > 0).then(|| rng.usize(1..machines)),
            probes: rng.u8(..8) == 0,
            gateways: if rng.u8(..3) == 0 { 2 } else { 1 },
            callers: if is_cluster {
                rng.usize(..4) / 3
            } else {
                [1, 1, 2, 2, 3][rng.usize(..5)] - usize::from(has_racer)
            },
            call_kinds: (CALL_KINDS.into_iter().filter(|_| rng.u8(..5) < 2))
                .chain([CallKind::Fence])
                .collect(),
            holds_last: rng.u8(..3) == 0,
            has_racer,
            controllers: if is_cluster { 1 + rng.usize(..3) / 2 } else { 0 },
            ..Self::default()
        };
        (0..machines).for_each(|machine| scenario.add_machine(machine, rng));
        if rng.u8(..4) == 0 {
            scenario.add_alias(rng);
        }
        if rng.u8(..16) == 0 {
            scenario.add_crossed_wire(rng);
        }
        scenario.starts_with_dead_device = scenario.has(Fault::DeadDevice)
            && scenario.wires[0].kind == Kind::Bmc
            && rng.u8(..4) == 0;
        scenario.add_rare_conditions(rng);
        scenario.setting = match rng.u8(..16) {
            _ if !is_cluster => Setting::Plain,
            0 => Setting::SlowKubelets,
            1..=2 => Setting::SlowProofs,
            3..=4 => Setting::BootAtRelease,
            5..=8 if machines == 2 => Setting::Quorum,
            _ => Setting::Plain,
        };
        add_barriers(&mut scenario, rng);
        scenario.faults.extend((is_cluster && rng.bool()).then_some(Fault::BlockedProbes));
        scenario
    }

    fn add_rare_conditions(&mut self, rng: &mut Rng) {
        self.faults.extend(RARE_FAULTS.into_iter().filter(|_| rng.u8(..8) == 0));
        self.sends_alive_ago = rng.u8(..3) == 0;
        let has_bmc = |machine| self.has_device(machine, Kind::Bmc);
        let can_share = self.running.len() > 1 && has_bmc(1);
        if !has_bmc(0) {
            return;
        }
        if can_share && rng.u8(..3) == 0 {
            self.share_outlet(rng);
        }
        match rng.u8(..16) {
            0 => self.slow_down(Speed::Slow(millis(rng.u64(2100..6000))), rng),
            1 => self.slow_down(Speed::Serial(millis(rng.u64(1200..3000))), rng),
            2..=3 => (self.has_stale_attestation, self.length) = (true, secs(20)),
            _ => {}
        }
    }

    /// Plugs the first two machines into one outlet, which for each may be its only one.
    fn share_outlet(&mut self, rng: &mut Rng) {
        let outlet = self.wire(0, Kind::Outlet);
        for spec in self.targets.iter_mut().filter(|spec| spec.machine < 2) {
            if spec.name != "alias" || !spec.feeds.is_empty() {
                spec.feeds.pop();
                spec.feeds.push(outlet);
            }
        }
        // Outlets are cut only when a BMC fails.
        self.starts_with_dead_device |= rng.bool();
    }

    /// Gives the first BMC this speed, and some of the other BMCs and outlets.
    fn slow_down(&mut self, speed: Speed, rng: &mut Rng) {
        for (number, wire) in self.wires.iter_mut().enumerate() {
            if matches!(wire.kind, Kind::Bmc | Kind::Outlet) && (number == 0 || rng.bool()) {
                wire.speed = speed;
            }
        }
        self.length *= 2;
    }

    /// The time that the slowest device takes over a request.
    pub fn longest_latency(&self) -> Duration {
        self.wires.iter().map(|wire| wire.speed.latency()).max().unwrap_or_default()
    }

    /// All of a machine's outlets.
    pub fn outlets_of(&self, machine: usize) -> &[usize] {
        self.targets[..self.running.len()].get(machine).map_or(&[], |spec| &spec.feeds)
    }

    /// With their numbers, and whether or not the inventory lists them.
    pub fn barriers_of(
        &self,
        machine: usize,
        kind: BarrierKind,
    ) -> impl Iterator<Item = (usize, &BarrierSpec)> {
        let all = self.barriers.iter().enumerate();
        all.filter(move |(_, spec)| spec.machine == machine && spec.kind == kind)
    }

    pub fn has_shared_outlet(&self) -> bool {
        self.outlets_of(0).iter().any(|outlet| self.outlets_of(1).contains(outlet))
    }

    pub fn supplied_by(&self, outlet: usize) -> Vec<usize> {
        (0..self.running.len()).filter(|at| self.outlets_of(*at).contains(&outlet)).collect()
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Whether one more caller keeps a hold throughout, for the faults that can blind its watch.
    pub fn has_lasting_hold(&self) -> bool {
        self.holds_last && (self.has(Fault::Rejection) || self.has(Fault::LastingOutage))
    }

    pub fn has_starts_by_hand(&self) -> bool {
        self.has(Fault::Button)
            || self.has(Fault::OutletRestored)
            || self.has_stale_attestation
            || self.setting == Setting::BootAtRelease
            || !self.barriers.is_empty()
    }

    /// How long a gateway takes itself for the leader after a renewal.
    pub fn lease_span(&self) -> Duration {
        if self.has(Fault::Deposal) { secs(6) } else { millis(2500) }
    }

    pub fn has_device(&self, machine: usize, kind: Kind) -> bool {
        self.wires.iter().any(|wire| wire.machine == machine && wire.kind == kind)
    }

    pub fn target(&self, name: &str) -> &TargetSpec {
        self.targets.iter().find(|spec| spec.name == name).unwrap()
    }

    fn wire(&mut self, machine: usize, kind: Kind) -> usize {
        self.wires.push(Wire { machine, kind, speed: Speed::Quick });
        self.wires.len() - 1
    }

    fn add_machine(&mut self, machine: usize, rng: &mut Rng) {
        let (kinds, feeds): (&[Kind], _) = match rng.u8(..16) {
            0 if self.controllers == 0 => (&[Kind::Stuck], 0),
            1 => (&[Kind::Liar, Kind::HonestPeer], 0),
            2..=4 => (&[Kind::Bmc; 2], 0),
            5 => (&[Kind::Bmc], 1),
            6..=7 => (&[Kind::Bmc], 2),
            _ => (&[Kind::Bmc], 0),
        };
        let mut spec = TargetSpec {
            name: format!("m{machine}"),
            machine,
            devices: kinds.iter().map(|kind| self.wire(machine, *kind)).collect(),
            feeds: (0..feeds).map(|_| self.wire(machine, Kind::Outlet)).collect(),
            declares_uuid: rng.bool(),
            confirm_all: kinds == [Kind::Bmc; 2] && rng.u8(..3) == 0,
            rewirings: Vec::new(),
        };
        if kinds == [Kind::Bmc] && self.has(Fault::Reload) {
            let (first, spare) = (spec.devices[0], self.wire(machine, Kind::Bmc));
            spec.rewirings = vec![vec![spare, first], vec![first]];
            // Only a UUID in the inventory ties a new address to a machine that was never read.
            spec.rewirings.extend(spec.declares_uuid.then(|| vec![spare]));
        }
        self.targets.push(spec);
    }

    /// A second name for the first machine, through the same devices or through one of its own.
    fn add_alias(&mut self, rng: &mut Rng) {
        let mut alias = TargetSpec { name: "alias".into(), ..self.targets[0].clone() };
        alias.rewirings.clear();
        if self.wires[0].kind == Kind::Bmc && rng.bool() {
            (alias.devices, alias.feeds) = (vec![self.wire(0, Kind::Bmc)], Vec::new());
            // Until a device has answered, only a UUID in the inventory can join the two.
            self.targets[0].declares_uuid = true;
            alias.declares_uuid = rng.bool();
        }
        self.targets.push(alias);
    }

    /// One more machine, whose device's address is that of the first machine.
    fn add_crossed_wire(&mut self, rng: &mut Rng) {
        let spec = TargetSpec {
            name: "crossed".into(),
            machine: self.running.len(),
            devices: vec![self.wire(0, Kind::Bmc)],
            declares_uuid: rng.bool(),
            ..TargetSpec::default()
        };
        self.targets.push(spec);
    }
}
