//! The IPMI driver.

mod address;
mod guid;
mod login;
mod network;
mod openbmc;
mod power;
mod sel;
mod session;

use std::time::Duration;

use fencegate_drivers::{DeviceSpec, Permission, RateLimit};
use fencegate_sim::Machine;
use fencegate_sim::ipmi::{Answer, Bmc, Builder};

use crate::suite::Fixture;
use crate::support::{self, Device};

const PASSWORD: &str = "sim-password";

/// Network functions and commands.
const STATUS: (u8, u8) = (0, 0x01);
const CONTROL: (u8, u8) = (0, 0x02);
const GUID: (u8, u8) = (6, 0x37);
const SET_PRIVILEGE: (u8, u8) = (6, 0x3b);

const ALWAYS: usize = usize::MAX;
/// For calls that are meant to run out of time.
const BRIEF: Duration = Duration::from_millis(300);

/// A spec with a rate limit that slows no test.
fn spec(address: &str) -> DeviceSpec {
    let mut spec = support::spec(address, "admin", PASSWORD);
    let interval = Duration::from_micros(100);
    spec.rate_limit = Some(RateLimit { interval, burst: 1000.try_into().unwrap() });
    spec
}

async fn start_with(builder: Builder, query: &str) -> (Machine, Bmc, Device) {
    let machine = Machine::new();
    let bmc = builder.start(&machine).await.unwrap();
    let device = Device::open(spec(&(bmc.address() + query)));
    (machine, bmc, device)
}

async fn start() -> (Machine, Bmc, Device) {
    start_with(Bmc::builder(), "").await
}

/// Gives `answer` to the next `times` requests for `wanted`.
fn answer(bmc: &Bmc, times: usize, wanted: (u8, u8), answer: Answer) {
    let mut answers = std::iter::repeat_n(answer, times);
    bmc.intercept(move |netfn, command| ((netfn, command) == wanted).then(|| answers.next())?);
}

fn code(code: u8) -> Answer {
    Answer::Reply(vec![code])
}

async fn granted(device: &Device) -> String {
    match device.check().await.unwrap() {
        Permission::Granted(how) => how,
        other => panic!("{other:?}"),
    }
}

/// A BMC with only this cipher suite. That of suite 3 has a Kg too.
pub struct Simulated<const SUITE: u8>(Bmc);

impl<const SUITE: u8> Fixture for Simulated<SUITE> {
    async fn start(machine: &Machine) -> Self {
        let builder = Bmc::builder().suites(&[SUITE]);
        let builder = if SUITE == 3 { builder.kg(b"the key") } else { builder };
        Self(builder.start(machine).await.unwrap())
    }

    fn spec(&self) -> DeviceSpec {
        let mut spec = spec(&self.0.address());
        spec.credentials.kg = (SUITE == 3).then(|| "the key".into());
        spec
    }

    fn fail_and_echo(&self) {
        self.0.intercept(|_, _| Some(Answer::Reply([&[0xff], PASSWORD.as_bytes()].concat())));
    }

    fn requests(&self) -> usize {
        self.0.counts().datagrams
    }

    fn failed_logins(&self) -> usize {
        self.0.counts().failed_logins
    }

    fn open_sessions(&self) -> usize {
        self.0.counts().open_sessions
    }
}
