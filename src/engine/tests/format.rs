//! Freezes the stored format. Every later release must open both samples whole.

use super::fake_barrier::FakeBarrier;
use super::fakes::{Disk, uuid};
use super::rig::{Cloud, Spec, releasing};
use super::*;
use crate::engine::{Clock, Gateway, Locked};
use crate::inventory::Inventory;
use crate::rules::Move::Lift;
use crate::rules::{Changes, Records};

/// One record a line: its key, then its JSON, or its protobuf in hexadecimal.
fn parse(sample: &str) -> Records {
    let records = sample.lines().map(|line| line.split_once(' ').unwrap());
    let decode = |value: &str| hex::decode(value).unwrap_or_else(|_| value.into());
    records.map(|(key, value)| (key.into(), decode(value))).collect()
}

const NAMES: [&str; 8] =
    ["confirmed", "unconfirmed", "attested", "breached", "released", "pending", "free", "serviced"];

fn inventory() -> (Vec<Spec>, Vec<Bmc>) {
    let bmcs: Vec<_> = (0..8).map(Bmc::new).collect();
    (NAMES.iter().zip(&bmcs).map(|(name, bmc)| spec(name, &[bmc]).in_rack("x")).collect(), bmcs)
}

#[tokio::test(start_paused = true)]
async fn a_store_of_format_1_opens_whole() {
    let (specs, bmcs) = inventory();
    bmcs.iter().take(6).for_each(Bmc::die);
    let (records, now) = (parse(include_str!("format-1.txt")), "2030-01-01T00:00:25Z");
    let cloud = Cloud { machines: vec![("vm://one", spec("", &[&Bmc::new(9)]))], rack: "x" };
    let rig = Rig::boot(
        specs,
        vec![cloud],
        vec![at_most(4)],
        records,
        now.parse().unwrap(),
        Instant::now(),
        None,
    );
    use HoldState::{Breached, Confirmed, Pending, Unconfirmed};
    assert_eq!(rig.hold_states(), [Confirmed, Unconfirmed, Confirmed, Breached, Pending]);
    let holds = rig.holds();
    assert_eq!([&holds[0].id, &holds[0].owner, &holds[0].reason], ["c", "alice", "hung"]);
    assert!(holds[0].found_on && holds[0].off_may_have_been_sent && holds[2].attestation.is_some());
    assert_eq!(holds[3].breach_count, 1);
    assert_eq!(rig.events(EventKind::ConfirmedOff)[0].readings[0].raw, "Off");
    assert_eq!(refusal(rig.fence("released", "r").await), ErrorReason::HoldReleased);
    assert_eq!(refusal(rig.off("free").await), ErrorReason::BudgetExceeded);
    assert!(rig.status("attested").await.unwrap().attestation.is_some());
    assert_eq!(rig.off("serviced").await.unwrap_err().maintenance.unwrap().reason, "firmware");
    assert!(rig.gateway.find("vm://one").is_some());
    bmcs[1].set().answer = Answer::Says(Power::Off);
    assert_eq!(rig.status("unconfirmed").await.unwrap().power(), v1::Power::Unknown);
    bmcs[4].set().answer = Answer::Says(Power::Off);
    assert!(rig.status("released").await.unwrap().power_on_pending);
    bmcs[0].set().answer = Answer::Says(Power::Off);
    bmcs[0].set().identity = uuid(9);
    assert!(rig.confirm("confirmed", Some("c")).await.is_err());
}

const ISOLATION: &str = include_str!("format-1-isolation.txt");

#[tokio::test(start_paused = true)]
async fn an_isolation_goes_on_from_its_records() {
    let (mut specs, bmcs) = inventory();
    bmcs[1].die();
    let [lifting, blocking] = ["lifting", "blocking"].map(FakeBarrier::port);
    let theirs = FakeBarrier::blocklist("theirs");
    (lifting.set().set, theirs.set().set) = (Some(Instant::now()), Some(Instant::now()));
    specs[1].barriers = vec![blocking.barrier(), theirs.barrier()];
    specs[4].barriers = vec![lifting.barrier()];
    let (records, now) = (parse(ISOLATION), "2030-01-01T00:01:00Z".parse().unwrap());
    let rig = Rig::boot(specs, vec![], vec![at_most(1)], records, now, Instant::now(), None);
    sleep(secs(5)).await;
    assert!(blocking.is_blocked() && !lifting.is_blocked());
    assert_eq!(rig.holds()[0].barrier_breach_count, 1);
    assert_eq!(refusal(rig.off("free").await), ErrorReason::BudgetExceeded);
    assert_eq!(refusal(rig.release("unconfirmed", "i").await), ErrorReason::StillIsolated);

    rig.gateway.release(&Release { rebooted: true, ..releasing("unconfirmed") }).await.unwrap();
    sleep(secs(70)).await;
    // The second lift is for the block that got no answer.
    assert_eq!(blocking.set().commands[1..], [Lift, Lift]);
    assert!(theirs.is_blocked());
    rig.off("free").await.unwrap();
}

#[test]
fn an_isolation_is_written_as_it_was_read() {
    let (records, mut written) = (parse(ISOLATION), Changes::new());
    let now = Clock::new(jiff::Timestamp::now).now();
    let mut state = Locked::restore(records.clone(), now).unwrap().state;
    state.holds.0.update(1, |_, _| ());
    (1..=3).for_each(|row| state.placements.0.update(row, |_, _| ()));
    state.take_changes(&mut written);
    assert_eq!(written.len(), 4);
    for (key, value) in written {
        assert_eq!(String::from_utf8(value.unwrap()), String::from_utf8(records[&key].clone()));
    }
}

#[tokio::test]
async fn a_record_that_cannot_be_read_refuses_the_whole_store() {
    for line in ["hold/000000000000000001 {}", "later/000000000000000001 {}", "hold/x {}"] {
        let (store, clock) = (Box::new(Disk::default()), Clock::new(jiff::Timestamp::now));
        let error =
            Gateway::start(Inventory::default(), store, parse(line), clock, None).err().unwrap();
        assert!(error.0.contains(line.split(' ').next().unwrap()), "{error}");
    }
}
