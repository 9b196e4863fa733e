//! The System Event Log, and the NMI.

use std::time::{Duration, SystemTime};

use fencegate_drivers::{ErrorKind, Severity};
use fencegate_sim::ipmi::Answer;

use super::{ALWAYS, CONTROL, answer, start};
use crate::support::{CountingGate, failure};

const SEL_ENTRY: (u8, u8) = (0x0a, 0x43);

fn record(id: u16, rest: &str) -> [u8; 16] {
    [&id.to_le_bytes()[..], &hex::decode(rest.replace(' ', "")).unwrap()]
        .concat()
        .try_into()
        .unwrap()
}

/// Its time is its id, in seconds from this.
const BASE: u32 = 0x6000_0000;

fn dated(id: u16) -> [u8; 16] {
    let time = hex::encode((BASE + u32::from(id)).to_le_bytes());
    record(id, &format!("02 {time} 2000 04 0c 01 6f 01ffff"))
}

#[tokio::test]
async fn the_last_records_are_found_however_they_are_numbered() {
    let (_machine, bmc, device) = start().await;
    for ids in [
        vec![],
        vec![7],
        vec![1, 2],
        Vec::from_iter(1..=3000),
        Vec::from_iter((4..2000).step_by(20)),
        Vec::from_iter((1..=40).filter(|id| ![2, 3, 30, 31].contains(id))),
        Vec::from_iter((0xff00..=0xfffe).chain(1..=5)),
    ] {
        bmc.set_sel(ids.iter().copied().map(dated).collect());
        let entries = device.event_log().await.unwrap();
        let seconds =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_secs();
        let found = entries.iter().map(|it| (seconds(it.time.unwrap()) - u64::from(BASE)) as u16);
        assert_eq!(Vec::from_iter(found), ids[ids.len().saturating_sub(20)..]);
    }
}

#[tokio::test]
async fn records_are_put_in_words_or_else_in_hex() {
    let (_machine, bmc, device) = start().await;
    bmc.set_sel(vec![
        record(1, "02 10000000 2000 04 01 30 81 59605a"),
        record(2, "02 ffffffff 2000 04 c1 02 70 010203"),
        record(3, "f0 20 00 4f6f70731b0a0000000000"),
        record(4, "e1 000102030405060708090a0b0c"),
    ]);
    let entries = device.event_log().await.unwrap();
    assert!(entries.iter().all(|entry| entry.time.is_none()));
    assert_eq!(
        Vec::from_iter(entries.iter().map(|entry| (entry.severity, &*entry.message))),
        [
            (
                Severity::Unknown,
                "Temperature 0x30: Upper Critical - going high, deasserted (data 59605a)"
            ),
            (Severity::Unknown, "OEM (0xC1) 0x02: event type 0x70 (data 010203)"),
            (Severity::Critical, "Kernel panic text: Oops\u{fffd}"),
            (Severity::Unknown, "Record of type 0xe1: 000102030405060708090a0b0c"),
        ]
    );
}

#[tokio::test]
async fn a_bmc_that_falls_silent_leaves_the_newest_records() {
    let (_machine, bmc, device) = start().await;
    bmc.set_sel((1..=30).map(dated).collect());
    device.read().await.unwrap();
    let mut asked = 0;
    bmc.intercept(move |netfn, command| {
        asked += usize::from((netfn, command) == SEL_ENTRY);
        (asked > 4).then_some(Answer::Silence)
    });
    assert_eq!(device.per_request(Duration::from_secs(4)).event_log().await.unwrap().len(), 3);
}

#[tokio::test]
async fn an_unanswered_nmi_is_not_sent_again() {
    let (_machine, bmc, device) = start().await;
    let (place, gate) = (device.place().await, CountingGate::default());
    answer(&bmc, ALWAYS, CONTROL, Answer::Silence);
    // An off would have been repeated after a second.
    let result = device.within(Duration::from_secs(3)).interrupt(&place, &gate).await;
    failure(result, ErrorKind::TimedOut);
    assert_eq!(gate.counts(), (1, 0));
}
