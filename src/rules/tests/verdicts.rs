//! Runs the table of `verdicts.txt` through `observe` and `judge`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use fencegate_drivers::{
    Call, Driver, Error, ErrorKind, Identity, Permission, Power, Profile, Reading,
};
use jiff::Timestamp;

use crate::inventory::{Device, Inventory, Labels, Source, Target, Timing};
use crate::rules::*;

/// The rules only ever look at a driver's profile.
struct Unasked(Profile);

#[async_trait]
impl Driver for Unasked {
    fn profile(&self) -> &Profile {
        &self.0
    }

    async fn read(&self, _: &Call) -> Result<Reading, Error> {
        unreachable!()
    }

    async fn switch(&self, _: fencegate_drivers::Command<'_>, _: &Call) -> Result<(), Error> {
        unreachable!()
    }

    async fn check(&self, _: &Call) -> Result<Permission, Error> {
        unreachable!()
    }
}

struct Case {
    state: State,
    evidence: Evidence,
    target: Arc<Entry>,
}

impl Case {
    fn new(parts: &str) -> Self {
        let device = |name: &str| {
            let mut profile = Profile::new("table", name.into(), name.into());
            profile.partial_view = matches!(name, "h" | "i");
            Device { driver: Arc::new(Unasked(profile)), identity: None, identity_unchecked: false }
        };
        let names = parts.split(' ').filter(|name| *name != "all");
        let (feeds, devices): (Vec<_>, Vec<_>) =
            names.map(device).partition(|it| matches!(it.place(), "x" | "y"));
        let target = Target {
            name: "m".into(),
            labels: Labels::new().into(),
            identity: Identity::default(),
            addresses: Vec::new(),
            barriers: Vec::new(),
            confirm_all: parts.ends_with("all"),
            timing: Timing::for_devices(&devices),
            devices,
            feeds,
        };
        let mut state = State::new(Now { instant: Instant::now(), wall: Timestamp::UNIX_EPOCH });
        let inventory = Inventory { targets: vec![target.into()], ..Inventory::default() };
        let target = reload::resume(&mut state, inventory).remove(0);
        Self { evidence: Evidence::new(Request::of_gateway(&target), state.now), state, target }
    }

    fn step(&mut self, step: &str) {
        let Self { state, evidence, target } = self;
        let pause = match step.strip_prefix('+') {
            Some(seconds) => Duration::from_secs(seconds.parse().unwrap()),
            None => Duration::from_millis(if step.ends_with('!') { 100 } else { 1000 }),
        };
        state.now = Now { instant: state.now.instant + pause, wall: state.now.wall + pause };
        match step.trim_end_matches('!').split_once(':') {
            Some((name, answer)) => {
                let source = target.sources().find(|it| target.address(*it) == name).unwrap();
                let (began, ended, result) = (state.now, state.now, reading(name, answer));
                let mut seen = Arc::new(Observation {
                    source,
                    began,
                    ended,
                    longest_wait: Duration::ZERO,
                    result,
                });
                state.observe(target, Report::Reading(&mut seen));
                evidence.take_in(state, seen);
            }
            None if step == "alive" => {
                state.observe(target, Report::Alive { actor: "", at: state.now })
            }
            None if step == "attest" => {
                let own_call = Evidence::new(Request::of_gateway(target), state.now);
                let row = attest(state, &own_call).ok().unwrap();
                state.attestations.finish(row, true).unwrap();
            }
            None if step.starts_with("send-") => {
                let purpose = if step == "send-on" { Purpose::On } else { Purpose::Off };
                let command = Command::new(evidence, purpose, Source::Device(0), false);
                let mut copies = Copies::default();
                copies.add(state, &command).ok().unwrap();
                copies.end(state, &command);
            }
            None => assert!(step.starts_with('+'), "{step} is no step"),
        }
    }

    fn verdict(&self, standard: Standard) -> &str {
        match judge(&self.state, &self.evidence, standard) {
            Ok(Proof::Readings(at)) => self.target.address(Source::Device(at)),
            Ok(Proof::Feeds) => "feeds",
            Ok(Proof::Attestation(_)) => "word",
            Err(NotOff::Running(_)) => "-running",
            Err(NotOff::PowerOnPending) => "-starting",
            Err(NotOff::Nowhere) => "-nowhere",
            Err(NotOff::Unsettled) => "-unsettled",
            Err(NotOff::Doubted(..)) => "-doubted",
            Err(NotOff::Unclear(_)) => "-unclear",
            Err(NotOff::Silent) => "-silent",
            Err(NotOff::WrongMachine(_)) => "-wrong",
        }
    }
}

fn reading(place: &str, answer: &str) -> Result<Reading, Error> {
    let says = |power| Reading::new(power, answer, Identity::default(), place.into());
    match answer {
        "silent" => Err(Error::new(ErrorKind::TimedOut, answer)),
        "fails" => Err(Error::new(ErrorKind::Device, answer)),
        "absent" => Ok(says(Power::Unknown).absent()),
        power => Ok(says(serde_json::from_value(power.into()).unwrap())),
    }
}

#[test]
fn each_case_of_the_table_gets_its_verdicts() {
    let cases =
        include_str!("verdicts.txt").lines().filter(|it| !it.is_empty() && !it.starts_with('#'));
    let wrong = cases.filter_map(|line| {
        let columns: Vec<_> = line.split('|').map(str::trim).collect();
        let mut case = Case::new(columns[0]);
        columns[1].split(' ').for_each(|step| case.step(step));
        let verdicts =
            [Standard::Glance, Standard::AlreadyOff, Standard::Settled].map(|it| case.verdict(it));
        (verdicts != columns[2..]).then(|| format!("{line}\n  gives {verdicts:?}"))
    });
    let wrong: Vec<_> = wrong.collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}
