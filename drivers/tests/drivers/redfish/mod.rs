//! The Redfish driver.

mod address;
mod boot;
mod chassis;
mod check;
mod discovery;
mod login;
mod logs;
mod nmi;
mod outlet;
mod reading;
mod reset;
mod reuse;
mod session;
mod slow;
mod tls;
mod transport;
mod vendors;

use fencegate_drivers::{Call, DeviceSpec, Error, RateLimit, Reading, Trust, Urgency};
use fencegate_sim::redfish::{Bmc, Builder, Login};
use fencegate_sim::{Machine, Reply, Request, Tls};
use serde_json::{Value, json};

use crate::suite::Fixture;
use crate::support::{self, Device};

const SYSTEMS: &str = "/redfish/v1/Systems";
const SYSTEM: &str = "/redfish/v1/Systems/1";

/// A spec for the BMC's address plus `path`, with a rate limit that slows no test.
fn spec(bmc: &Bmc, path: &str) -> DeviceSpec {
    let mut spec = support::spec(&(bmc.address() + path), &bmc.username(), &bmc.password());
    if let Some(tls) = bmc.tls() {
        spec.trust = Trust::Pins(vec![pin(tls)]);
    }
    let interval = std::time::Duration::from_micros(100);
    spec.rate_limit = Some(RateLimit { interval, burst: 1000.try_into().unwrap() });
    spec
}

fn pin(tls: &Tls) -> [u8; 32] {
    hex::decode(tls.pin().trim_start_matches("sha256:")).unwrap().try_into().unwrap()
}

/// One machine, its BMC, and a device whose address names the system.
async fn start_with(builder: Builder) -> (Machine, Bmc, Device) {
    let machine = Machine::new();
    let bmc = builder.machine(&machine).start().await.unwrap();
    let device = Device::open(spec(&bmc, SYSTEM));
    (machine, bmc, device)
}

async fn start() -> (Machine, Bmc, Device) {
    start_with(Bmc::builder()).await
}

/// A reading for which no fence waits.
async fn status(device: &Device) -> Result<Reading, Error> {
    let call = Call::new(Urgency::Routine, support::GENEROUS);
    call.limited(device.driver.read(&call)).await
}

fn error(status: u16, id: &str, message: &str) -> Reply {
    let info = json!({"MessageId": id, "Message": message});
    Reply::new(status).json(&json!({"error": {"@Message.ExtendedInfo": [info]}}))
}

/// Gives `reply` to the next `times` requests that `wanted` picks.
fn answer(
    bmc: &Bmc,
    times: usize,
    wanted: impl Fn(&Request) -> bool + Send + 'static,
    reply: Reply,
) {
    let mut replies = std::iter::repeat_n(reply, times);
    bmc.intercept(move |request| if wanted(request) { replies.next() } else { None });
}

const ALWAYS: usize = usize::MAX;

fn at(path: &'static str) -> impl Fn(&Request) -> bool {
    move |request| request.path == path
}

fn is_reset(request: &Request) -> bool {
    request.method == "POST" && request.path.contains("Reset")
}

/// Replaces the reset types that the system lists inline; `null` removes the list.
fn offer(bmc: &Bmc, types: Value) {
    patch_reset(bmc, json!({"ResetType@Redfish.AllowableValues": types}));
}

fn patch_reset(bmc: &Bmc, patch: Value) {
    bmc.patch(SYSTEM, json!({"Actions": {"#ComputerSystem.Reset": patch}}));
}

fn link(path: &str) -> Value {
    json!({"@odata.id": path})
}

/// The requests since the last look, as `METHOD path`.
fn requests(bmc: &Bmc) -> Vec<String> {
    bmc.take_requests().iter().map(|sent| format!("{} {}", sent.method, sent.path)).collect()
}

pub type BasicOverHttp = Simulated<false>;
pub type SessionsOverTls = Simulated<true>;

pub struct Simulated<const SESSIONS_OVER_TLS: bool>(Bmc);

impl<const SESSIONS_OVER_TLS: bool> Fixture for Simulated<SESSIONS_OVER_TLS> {
    async fn start(machine: &Machine) -> Self {
        let mut builder = Bmc::builder().machine(machine);
        if SESSIONS_OVER_TLS {
            builder = builder.login(Login::Sessions).tls(&Tls::self_signed().unwrap());
        }
        Self(builder.start().await.unwrap())
    }

    fn spec(&self) -> DeviceSpec {
        spec(&self.0, if SESSIONS_OVER_TLS { SYSTEM } else { "" })
    }

    fn fail_and_echo(&self) {
        let password = self.0.password();
        self.0.intercept(move |_| Some(error(500, "Base.1.0.InternalError", &password)));
    }

    fn requests(&self) -> usize {
        self.0.counts().requests
    }

    fn failed_logins(&self) -> usize {
        self.0.counts().failed_logins
    }

    fn open_sessions(&self) -> usize {
        self.0.counts().open_sessions
    }
}
