//! Calls a driver as the gateway does.

use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use async_trait::async_trait;
use fencegate_drivers::{
    Call, Command, DeviceSpec, Driver, Error, ErrorKind, Gate, Identity, LogEntry, Permission,
    Power, Reading, Registry, Switch, SystemUuid, Urgency,
};
use fencegate_sim::Machine;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

/// Never reached by a device that answers, however loaded the machine.
pub const GENEROUS: Duration = Duration::from_secs(60);

pub fn spec(address: &str, username: &str, password: &str) -> DeviceSpec {
    let mut spec = DeviceSpec::default();
    spec.address = address.into();
    spec.credentials.username = Some(username.into());
    spec.credentials.password = Some(password.into());
    spec
}

pub fn identity_of(machine: &Machine) -> Identity {
    Identity::new(SystemUuid::parse(&machine.uuid()).unwrap()).with_serial(&machine.serial())
}

/// Asserts the kind of a failure, and returns all that a person would see of it.
#[track_caller]
pub fn failure<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind) -> String {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    format!("{error}; {}", error.remedy())
}

pub async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(GENEROUS, wait).await.unwrap();
}

/// Lets a long time pass at once. No call may be under way.
pub async fn skip(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// Writes past the test harness, which would hide the output of a passing test.
pub fn skipped(test: &str, why: &str) {
    writeln!(std::io::stderr(), "\nSKIPPED {test}: {why}").unwrap();
}

/// A port that answers whatever it is sent with `bytes`.
pub async fn serve_bytes(bytes: Vec<u8>) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            stream.read_u8().await.ok();
            stream.write_all(&bytes).await.ok();
            // Closing with unread bytes would reset the connection.
            stream.shutdown().await.ok();
            stream.read_to_end(&mut Vec::new()).await.ok();
        }
    });
    address
}

#[derive(Default)]
pub struct CountingGate {
    shut: bool,
    opened: AtomicUsize,
    declined: AtomicUsize,
}

impl CountingGate {
    pub fn shut() -> Self {
        Self { shut: true, ..Self::default() }
    }

    /// How often it was opened, and how often declined.
    pub fn counts(&self) -> (usize, usize) {
        (self.opened.load(SeqCst), self.declined.load(SeqCst))
    }

    /// The copies that may have taken effect.
    pub fn outstanding(&self) -> usize {
        let (opened, declined) = self.counts();
        opened.checked_sub(declined).unwrap()
    }
}

#[async_trait]
impl Gate for CountingGate {
    async fn open(&self) -> Result<(), Error> {
        if self.shut {
            return Err(Error::new(ErrorKind::Withheld, "the gate is shut"));
        }
        self.opened.fetch_add(1, SeqCst);
        Ok(())
    }

    fn declined(&self) {
        self.declined.fetch_add(1, SeqCst);
    }
}

#[derive(Clone)]
pub struct Device {
    pub driver: Arc<dyn Driver>,
    limit: Duration,
    total: Duration,
}

impl Device {
    pub fn open(spec: DeviceSpec) -> Self {
        Self::open_in(&mut Registry::default(), spec)
    }

    pub fn open_in(registry: &mut Registry, spec: DeviceSpec) -> Self {
        Self::of(registry.open(spec).unwrap())
    }

    pub fn of(driver: Arc<dyn Driver>) -> Self {
        Self { driver, limit: GENEROUS, total: GENEROUS }
    }

    /// The same device, for calls that are meant to run out of time.
    pub fn within(&self, limit: Duration) -> Self {
        Self { limit, total: limit, ..self.clone() }
    }

    /// The same device, for calls that allow `limit` for each of their requests.
    pub fn per_request(&self, limit: Duration) -> Self {
        Self { limit, ..self.clone() }
    }

    fn call(&self, urgency: Urgency) -> Call {
        Call::new(urgency, self.limit).renewed_up_to(self.total)
    }

    pub async fn read(&self) -> Result<Reading, Error> {
        let call = self.call(Urgency::Fencing);
        call.limited(self.driver.read(&call)).await
    }

    pub async fn power(&self) -> Power {
        self.read().await.unwrap().power
    }

    pub async fn place(&self) -> String {
        self.read().await.unwrap().place
    }

    pub async fn check(&self) -> Result<Permission, Error> {
        let call = self.call(Urgency::Routine);
        call.limited(self.driver.check(&call)).await
    }

    pub async fn switch_at(&self, to: Switch, place: &str, gate: &dyn Gate) -> Result<(), Error> {
        let call = self.call(Urgency::Fencing);
        call.limited(self.driver.switch(Command::new(to, place, gate), &call)).await
    }

    pub async fn interrupt(&self, place: &str, gate: &dyn Gate) -> Result<(), Error> {
        let call = self.call(Urgency::Fencing);
        call.limited(self.driver.interrupt(place, gate, &call)).await
    }

    pub async fn event_log(&self) -> Result<Vec<LogEntry>, Error> {
        let call = self.call(Urgency::Routine);
        call.limited(self.driver.event_log(&call)).await
    }

    /// Reads, and then commands the machine that was read.
    pub async fn switch(&self, to: Switch) -> (Result<(), Error>, CountingGate) {
        let gate = CountingGate::default();
        (self.switch_at(to, &self.place().await, &gate).await, gate)
    }
}
