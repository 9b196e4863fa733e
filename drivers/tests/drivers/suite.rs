//! What every driver must do. A new driver needs a [`Fixture`] and one line in `main.rs`.

use std::time::{Duration, Instant};

use fencegate_drivers::{
    Call, DeviceSpec, Error, ErrorKind, Gate, Power, RateLimit, Registry, Switch, Urgency,
};
use fencegate_sim::{Command, Lie, Machine, Report};
use futures::future::join_all;
use secrecy::ExposeSecret;

use crate::support::{CountingGate, Device, GENEROUS, failure, identity_of, skip, until};

/// A simulated device in front of one machine.
pub trait Fixture: Sized {
    async fn start(machine: &Machine) -> Self;

    /// A spec that works.
    fn spec(&self) -> DeviceSpec;

    /// The same with credentials that the device rejects, which hold `secret`.
    fn spec_with_wrong_secret(&self, secret: &str) -> DeviceSpec {
        let mut spec = self.spec();
        spec.credentials.password = Some(secret.into());
        spec
    }

    /// Makes the device fail every request, echoing what it was sent if the protocol can.
    fn fail_and_echo(&self);

    fn requests(&self) -> usize;

    fn failed_logins(&self) -> usize;

    fn open_sessions(&self) -> usize;
}

macro_rules! behaviour {
    ($module:ident, $fixture:ty) => {
        $crate::suite::behaviour!($module, $fixture:
            readings_follow_the_truth
            only_off_reads_as_off
            every_reading_carries_the_present_identity
            off_is_hard_and_is_sent_even_when_already_off
            on_switches_on
            a_shut_gate_sends_nothing
            a_command_of_unknown_fate_is_not_declined
            a_changed_place_sends_nothing
            an_nmi_takes_the_way_of_an_off_and_switches_nothing
            each_answer_renews_the_calls_limit
            a_check_switches_nothing
            a_wrong_password_is_not_retried_in_a_loop
            a_dead_or_stalled_device_is_an_error_and_never_off
            devices_of_one_endpoint_share_the_strictest_rate_limit
            no_secret_reaches_an_error
            closing_leaves_no_session
        );
    };
    ($module:ident, $fixture:ty: $($test:ident)+) => {
        mod $module {
            $(#[tokio::test]
            async fn $test() {
                $crate::suite::$test::<$fixture>().await;
            })+
        }
    };
}
pub(crate) use behaviour;

const BRIEF: Duration = Duration::from_millis(300);

async fn start<F: Fixture>() -> (Machine, F, Device) {
    let machine = Machine::new();
    let fixture = F::start(&machine).await;
    let device = Device::open(fixture.spec());
    (machine, fixture, device)
}

pub async fn readings_follow_the_truth<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    for (on, power) in [(true, Power::On), (false, Power::Off), (true, Power::On)] {
        machine.set_on(on);
        assert_eq!(device.power().await, power);
    }
}

pub async fn only_off_reads_as_off<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    device.read().await.unwrap();
    let unknown = Report::Word("Offline".into());
    for report in [Report::PoweringOff, Report::Suspended, Report::Missing, unknown] {
        machine.lie(Lie::Script(vec![report.clone()]));
        assert!(!device.read().await.is_ok_and(|read| read.power == Power::Off), "{report:?}");
    }
}

pub async fn every_reading_carries_the_present_identity<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    let (first, expected) = (device.read().await.unwrap(), identity_of(&machine));
    if device.driver.profile().second_hand {
        // Another program's word comes with no identity, and none may be made up.
        return assert!(first.identity.is_empty(), "{}", first.identity);
    }
    let other = Machine::new();
    machine.set_identity(&other.uuid(), &other.serial());
    if device.driver.profile().identified_by_address {
        return assert!(!device.read().await.is_ok_and(|reading| reading.place == first.place));
    }
    let first = first.identity;
    assert!(!first.is_empty() && !expected.contradicts(&first), "{first}");
    // A device that finds its machine by identity no longer finds it.
    assert!(!device.read().await.is_ok_and(|reading| !expected.contradicts(&reading.identity)));
}

pub async fn off_is_hard_and_is_sent_even_when_already_off<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    for sent in 1..=2 {
        let (result, gate) = device.switch(Switch::Off).await;
        assert_eq!((result, gate.outstanding()), (Ok(()), 1));
        assert_eq!(machine.commands(), vec![Command::Off; sent]);
        assert!(!machine.is_on());
    }
}

pub async fn on_switches_on<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    machine.set_on(false);
    let (result, gate) = device.switch(Switch::On).await;
    assert_eq!((result, gate.outstanding()), (Ok(()), 1));
    assert_eq!(machine.commands(), [Command::On]);
    assert!(machine.is_on());
}

pub async fn a_shut_gate_sends_nothing<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    let (place, gate) = (device.place().await, CountingGate::shut());
    for to in [Switch::Off, Switch::On] {
        failure(device.switch_at(to, &place, &gate).await, ErrorKind::Withheld);
    }
    device.read().await.unwrap();
    assert_eq!((machine.commands(), gate.counts()), (vec![], (0, 0)));
}

pub async fn a_command_of_unknown_fate_is_not_declined<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    machine.set_on(false);
    let (place, gate) = (device.place().await, CountingGate::default());
    // The device falls silent just as the command goes out, and the call is dropped.
    let stalling = StallingGate { gate: &gate, machine: &machine };
    tokio::select! {
        result = device.switch_at(Switch::On, &place, &stalling) => panic!("{result:?}"),
        () = until(|| gate.counts().0 > 0) => {}
    }
    assert_eq!(gate.counts(), (1, 0));
}

struct StallingGate<'a> {
    gate: &'a CountingGate,
    machine: &'a Machine,
}

#[async_trait::async_trait]
impl Gate for StallingGate<'_> {
    async fn open(&self) -> Result<(), Error> {
        self.machine.stall(true);
        self.gate.open().await
    }

    fn declined(&self) {
        self.gate.declined();
    }
}

pub async fn a_changed_place_sends_nothing<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    let (elsewhere, gate) = (device.place().await + "0", CountingGate::default());
    device.switch_at(Switch::Off, &elsewhere, &gate).await.unwrap_err();
    assert_eq!((machine.commands(), gate.counts()), (vec![], (0, 0)));
}

pub async fn an_nmi_takes_the_way_of_an_off_and_switches_nothing<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    let (place, gate) = (device.place().await, CountingGate::default());
    if !device.driver.profile().can_interrupt {
        assert!(failure(device.interrupt(&place, &gate).await, ErrorKind::Refused).contains("NMI"));
        return assert_eq!((machine.commands(), gate.counts()), (vec![], (0, 0)));
    }
    failure(device.interrupt(&place, &CountingGate::shut()).await, ErrorKind::Withheld);
    device.interrupt(&format!("{place}0"), &gate).await.unwrap_err();
    assert_eq!((machine.commands(), gate.counts()), (vec![], (0, 0)));

    device.interrupt(&place, &gate).await.unwrap();
    assert_eq!((machine.commands(), gate.outstanding()), (vec![Command::Nmi], 1));
    assert_eq!(device.power().await, Power::On);
    device.switch(Switch::Off).await.0.unwrap();
    assert_eq!(machine.commands(), [Command::Nmi, Command::Off]);
}

pub async fn each_answer_renews_the_calls_limit<F: Fixture>() {
    let (_machine, _fixture, device) = start::<F>().await;
    let (place, gate) = (device.place().await, CountingGate::default());
    let [read, off] = [(); 2].map(|()| Call::new(Urgency::Fencing, GENEROUS));
    device.driver.read(&read).await.unwrap();
    let command = fencegate_drivers::Command::new(Switch::Off, &place, &gate);
    device.driver.switch(command, &off).await.unwrap();
    for call in [read, off] {
        // With the clock stopped, the two differ only if an answer was noted.
        assert!(call.off_the_clock(async { call.silence() < call.device_time() }).await);
    }
}

pub async fn a_check_switches_nothing<F: Fixture>() {
    let (machine, _fixture, device) = start::<F>().await;
    device.check().await.unwrap();
    assert!(machine.is_on() && machine.commands().is_empty());
}

pub async fn a_wrong_password_is_not_retried_in_a_loop<F: Fixture>() {
    let (fixture, mut registry) = (F::start(&Machine::new()).await, Registry::default());
    let mut open = || Device::open_in(&mut registry, fixture.spec_with_wrong_secret("wrong"));
    let devices = [open(), open(), open(), open()];
    let mut spent = 0;
    for _minute in 0..2 {
        for _ in 0..3 {
            for result in join_all(devices.iter().map(Device::read)).await {
                assert!(failure(result, ErrorKind::Auth).contains("the next try is in"));
            }
        }
        // One try may use each of a protocol's two ways to log in.
        let failed = fixture.failed_logins() - spent;
        assert!((1..=2).contains(&failed), "{failed} failed logins");
        spent += failed;
        skip(Duration::from_secs(60)).await;
    }
    assert_eq!(Device::open_in(&mut registry, fixture.spec()).power().await, Power::On);
}

pub async fn a_dead_or_stalled_device_is_an_error_and_never_off<F: Fixture>() {
    let (machine, fixture, device) = start::<F>().await;
    machine.set_on(false);
    assert_eq!(device.power().await, Power::Off);
    for fault in [Machine::set_dead, Machine::stall] {
        fault(&machine, true);
        let error = device.within(BRIEF).read().await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::TimedOut), "{error}");
        fault(&machine, false);
        assert_eq!(device.power().await, Power::Off);
    }
    drop(fixture);
    tokio::task::yield_now().await;
    assert!(!device.within(BRIEF).read().await.unwrap_err().kind().is_permanent());
}

pub async fn devices_of_one_endpoint_share_the_strictest_rate_limit<F: Fixture>() {
    let (fixture, mut registry) = (F::start(&Machine::new()).await, Registry::default());
    let (interval, burst) = (Duration::from_millis(150), 2);
    let devices = [None, Some(interval), Some(interval / 100)].map(|interval| {
        let mut spec = fixture.spec();
        let burst = burst.try_into().unwrap();
        spec.rate_limit = interval.map(|interval| RateLimit { interval, burst });
        Device::open_in(&mut registry, spec)
    });
    let start = Instant::now();
    join_all(devices.iter().cycle().take(6).map(Device::power)).await;
    let allowed = f64::from(burst) + start.elapsed().div_duration_f64(interval);
    let requests = fixture.requests();
    assert!(requests >= 6 && requests as f64 <= allowed, "{requests} of {allowed}");
}

pub async fn no_secret_reaches_an_error<F: Fixture>() {
    let (_machine, fixture, device) = start::<F>().await;
    let wrong = Device::open(fixture.spec_with_wrong_secret("not-the-secret"));
    assert!(!format!("{:?}", wrong.read().await.unwrap_err()).contains("not-the-secret"));

    let (place, gate) = (device.place().await, CountingGate::default());
    fixture.fail_and_echo();
    let errors = [
        device.read().await.unwrap_err(),
        device.check().await.unwrap_err(),
        device.switch_at(Switch::Off, &place, &gate).await.unwrap_err(),
    ];
    let shown = format!("{errors:?} {:?} {:?}", device.driver.profile(), fixture.spec());
    let password = fixture.spec().credentials.password;
    assert!(password.is_none_or(|password| !shown.contains(password.expose_secret())), "{shown}");
}

pub async fn closing_leaves_no_session<F: Fixture>() {
    let (fixture, mut registry) = (F::start(&Machine::new()).await, Registry::default());
    let devices = [(); 3].map(|()| Device::open_in(&mut registry, fixture.spec()));
    join_all(devices.iter().map(Device::power)).await;
    join_all(devices.iter().map(|device| device.driver.close())).await;
    until(|| fixture.open_sessions() == 0).await;
}
