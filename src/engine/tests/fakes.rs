//! Devices and a store that do what a test tells them to.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use fencegate_drivers::{
    Boot, Call, Command, Driver, Error, Gate, Identity, LogEntry, Permission, Profile, Reading,
    SystemUuid, Urgency,
};
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::*;
use crate::engine::{Store, StoreError};
use crate::rules::{Changes, Records};

pub fn uuid(number: u8) -> Identity {
    let text = format!("4c4c4544-0042-3010-8057-b4c04f3354{number:02x}");
    Identity::new(SystemUuid::parse(&text).unwrap())
}

/// How a device answers a reading.
#[derive(Clone, Copy, Debug)]
pub enum Answer {
    Truth,
    Says(Power),
    /// Off, before a second source has had its say.
    ProvisionalOff,
    Absent,
    Fails(ErrorKind),
    Silent,
}

/// How a device takes a command.
#[derive(Clone, Copy, Debug)]
pub enum Reply {
    Obeys,
    /// Says yes and does nothing.
    Ignores,
    /// Turns it away, plainly.
    Declines(ErrorKind),
    /// Obeys, but answers with an error.
    ObeysButFails,
    /// A front end that passes the command on, and says that it did not.
    ObeysButDeclines,
    /// Obeys, but never answers.
    ObeysSilently,
    /// Cannot be connected to.
    Unreachable,
    Silent,
}

pub struct Behaviour {
    /// Used up first, one for each reading.
    pub script: VecDeque<Answer>,
    pub answer: Answer,
    pub replies: VecDeque<Reply>,
    pub reply: Reply,
    pub latency: Duration,
    /// How long each reading waits in the gateway's own queues.
    pub queued: Duration,
    /// If it serves one request at a time: when it is done with those that it has, given up or not.
    pub busy_until: Option<Instant>,
    /// Until then, routine calls fail as they do while a driver backs off.
    pub routine_back_off: Option<Instant>,
    pub back_off_kind: ErrorKind,
    pub off_delay: Duration,
    pub on_delay: Duration,
    /// What its readings say of themselves.
    pub early_off: Duration,
    pub caveat: Option<&'static str>,
    pub identity: Identity,
    /// Where the address leads.
    pub place: String,
    pub permission: Result<Permission, Error>,
    /// When each reading and each command reached the device.
    pub reads: Vec<Instant>,
    pub commands: Vec<(Switch, Instant)>,
    pub boot: Option<Boot>,
    pub nmis: usize,
    /// Each entry takes a request, and this much longer than others.
    pub log: Vec<LogEntry>,
    pub log_delay: Duration,
    pub log_reads: Vec<Instant>,
}

/// A handle on one device and on the true power of the machine behind it.
#[derive(Clone)]
pub struct Bmc {
    profile: Profile,
    running: Arc<Mutex<bool>>,
    behaviour: Arc<Mutex<Behaviour>>,
}

impl Bmc {
    /// The device of a running machine.
    pub fn new(number: u8) -> Self {
        Self::at(&format!("fake://bmc-{number}"), Arc::new(Mutex::new(true)), uuid(number))
    }

    /// Another way to the same machine.
    pub fn twin(&self, host: &str) -> Self {
        Self::at(&format!("fake://{host}"), Arc::clone(&self.running), self.set().identity.clone())
    }

    fn at(address: &str, running: Arc<Mutex<bool>>, identity: Identity) -> Self {
        let behaviour = Behaviour {
            script: VecDeque::new(),
            answer: Answer::Truth,
            replies: VecDeque::new(),
            reply: Reply::Obeys,
            latency: millis(20),
            queued: Duration::ZERO,
            busy_until: None,
            routine_back_off: None,
            back_off_kind: ErrorKind::Auth,
            off_delay: millis(500),
            on_delay: millis(500),
            early_off: Duration::ZERO,
            caveat: None,
            identity,
            place: address.into(),
            permission: Ok(Permission::Granted("allowed".into())),
            reads: Vec::new(),
            commands: Vec::new(),
            boot: None,
            nmis: 0,
            log: Vec::new(),
            log_delay: Duration::ZERO,
            log_reads: Vec::new(),
        };
        let profile = Profile::new("fake", address.into(), address.into());
        Self { profile, running, behaviour: Arc::new(Mutex::new(behaviour)) }
    }

    pub fn with_partial_view(mut self) -> Self {
        self.profile.partial_view = true;
        self
    }

    pub fn with_nmi(mut self) -> Self {
        self.profile.can_interrupt = true;
        self
    }

    pub fn with_log(mut self, log: Vec<LogEntry>) -> Self {
        self.profile.has_event_log = true;
        self.set().log = log;
        self
    }

    /// As a cloud's: it shows no identity, and its machine can be deleted.
    pub fn in_a_cloud(mut self) -> Self {
        (self.profile.identified_by_address, self.profile.deletable) = (true, true);
        self.set().identity = Identity::default();
        self
    }

    pub fn instance(provider_id: &str) -> Self {
        Self::at(provider_id, Arc::new(Mutex::new(true)), Identity::default()).in_a_cloud()
    }

    /// An outlet, with a power state of its own.
    pub fn outlet(number: u8) -> Self {
        let mut outlet = Self::at(
            &format!("fake://outlet-{number}"),
            Arc::new(Mutex::new(true)),
            Identity::default(),
        );
        outlet.profile.second_hand = true;
        outlet
    }

    pub fn set(&self) -> MappedMutexGuard<'_, Behaviour> {
        MutexGuard::map(self.behaviour.lock(), |behaviour| behaviour)
    }

    /// Neither readings nor commands are answered from now on.
    pub fn die(&self) {
        let mut behaviour = self.set();
        (behaviour.answer, behaviour.reply) = (Answer::Silent, Reply::Silent);
    }

    pub fn revive(&self) {
        let mut behaviour = self.set();
        (behaviour.answer, behaviour.reply) = (Answer::Truth, Reply::Obeys);
    }

    pub fn is_running(&self) -> bool {
        *self.running.lock()
    }

    pub fn set_running(&self, running: bool) {
        *self.running.lock() = running;
    }

    pub fn commands(&self) -> Vec<Switch> {
        self.set().commands.iter().map(|(to, _)| *to).collect()
    }

    /// Makes it a device that serves one request at a time.
    pub fn serial(self, latency: Duration) -> Self {
        self.set().latency = latency;
        self.set().busy_until = Some(Instant::now());
        self
    }

    async fn wait_for_turn(&self) {
        let Some(free) = self.set().busy_until else { return };
        let (turn, latency) = (free.max(Instant::now()), self.set().latency);
        self.set().busy_until = Some(turn + latency);
        tokio::time::sleep_until(turn).await;
    }

    fn obey(&self, to: Switch) {
        let delay = if to == Switch::On { self.set().on_delay } else { self.set().off_delay };
        let bmc = self.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            bmc.set_running(to == Switch::On);
        });
    }
}

#[async_trait]
impl Driver for Bmc {
    fn profile(&self) -> &Profile {
        &self.profile
    }

    /// The sample is taken on arrival, so a slow answer is a stale one.
    async fn read(&self, call: &Call) -> Result<Reading, Error> {
        if call.urgency() == Urgency::Routine && self.set().routine_back_off > Some(Instant::now())
        {
            return Err(Error::new(self.set().back_off_kind, "backing off"));
        }
        let queued = self.set().queued;
        if !queued.is_zero() {
            call.off_the_clock(sleep(queued)).await;
        }
        self.wait_for_turn().await;
        let (answer, latency, identity, place) = {
            let mut behaviour = self.set();
            behaviour.reads.push(Instant::now());
            let answer = behaviour.script.pop_front().unwrap_or(behaviour.answer);
            (answer, behaviour.latency, behaviour.identity.clone(), behaviour.place.clone())
        };
        let truth = if self.is_running() { Power::On } else { Power::Off };
        sleep(latency).await;
        let power = match answer {
            Answer::Truth => truth,
            Answer::Says(power) => power,
            Answer::ProvisionalOff => Power::Off,
            Answer::Absent => {
                return Ok(Reading::new(truth, "Absent", Identity::default(), place).absent());
            }
            Answer::Fails(kind) => return Err(Error::new(kind, "it failed")),
            Answer::Silent => std::future::pending().await,
        };
        let mut reading = Reading::new(power, &format!("{power:?}"), identity, place);
        reading.caveat = self.set().caveat.map(Into::into);
        reading.is_provisional = matches!(answer, Answer::ProvisionalOff);
        reading.boot = self.set().boot.clone();
        Ok(reading.with_early_off(self.set().early_off))
    }

    async fn switch(&self, command: Command<'_>, _: &Call) -> Result<(), Error> {
        let (reply, latency) = {
            let mut behaviour = self.set();
            (behaviour.replies.pop_front().unwrap_or(behaviour.reply), behaviour.latency)
        };
        if matches!(reply, Reply::Unreachable) {
            return Err(Error::new(ErrorKind::Unreachable, "connection refused"));
        }
        command.gate.open().await?;
        self.wait_for_turn().await;
        self.set().commands.push((command.to, Instant::now()));
        if matches!(
            reply,
            Reply::Obeys | Reply::ObeysButFails | Reply::ObeysButDeclines | Reply::ObeysSilently
        ) {
            self.obey(command.to);
        }
        sleep(latency).await;
        match reply {
            Reply::Obeys | Reply::Ignores => Ok(()),
            Reply::Declines(kind) => {
                command.gate.declined();
                Err(Error::new(kind, "declined"))
            }
            Reply::ObeysButDeclines => {
                command.gate.declined();
                Err(Error::new(ErrorKind::Busy, "503"))
            }
            Reply::ObeysButFails => Err(Error::new(ErrorKind::Device, "internal error")),
            _ => std::future::pending().await,
        }
    }

    async fn interrupt(&self, _: &str, gate: &dyn Gate, _: &Call) -> Result<(), Error> {
        gate.open().await?;
        let reply = self.set().replies.pop_front();
        if let Some(Reply::Declines(kind)) = reply {
            gate.declined();
            return Err(Error::new(kind, "declined"));
        }
        self.set().nmis += 1;
        if reply.is_some() { std::future::pending().await } else { Ok(()) }
    }

    async fn event_log(&self, call: &Call) -> Result<Vec<LogEntry>, Error> {
        self.set().log_reads.push(Instant::now());
        let (log, delay, latency) = {
            let behaviour = self.set();
            (behaviour.log.clone(), behaviour.log_delay, behaviour.latency)
        };
        for _ in &log {
            self.wait_for_turn().await;
            self.set().busy_until.iter_mut().for_each(|free| *free += delay);
            sleep(latency + delay).await;
            call.answered();
        }
        Ok(log)
    }

    async fn check(&self, _: &Call) -> Result<Permission, Error> {
        if self.set().busy_until.is_some() {
            self.wait_for_turn().await;
            let latency = self.set().latency;
            sleep(latency).await;
        }
        self.set().permission.clone()
    }
}

#[derive(Default)]
pub struct DiskState {
    pub records: Records,
    pub broken: bool,
    pub latency: Duration,
    pub commits: u32,
    /// The most changes that one commit has had, whether or not it failed.
    pub largest_commit: usize,
}

#[derive(Clone, Default)]
pub struct Disk(pub Arc<Mutex<DiskState>>);

#[async_trait]
impl Store for Disk {
    async fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        let latency = self.0.lock().latency;
        sleep(latency + millis(5)).await;
        let mut disk = self.0.lock();
        disk.largest_commit = disk.largest_commit.max(changes.len());
        if disk.broken {
            return Err(StoreError("no space left".into()));
        }
        disk.commits += 1;
        for (key, value) in changes {
            match value {
                Some(value) => disk.records.insert(key.clone(), value.clone()),
                None => disk.records.remove(key),
            };
        }
        Ok(())
    }
}
