//! What the page makes of a model, for the states that are slow to bring about for real.

use std::time::{Duration, Instant};

use fencegate_proto::v1::{Barrier, BarrierState, Event, EventKind, Failure, Hold, HoldState};
use jiff::Timestamp;

use super::fences;
use super::model::Model;
use super::summary::{Summary, Tone};
use crate::views::stamp;

fn minutes_ago(minutes: u64) -> Option<prost_types::Timestamp> {
    stamp(Timestamp::now() - Duration::from_secs(minutes * 60))
}

fn event(kind: EventKind, hold: &str, minutes: u64) -> Event {
    let (kind, target, hold_id) = (kind.into(), "a".into(), hold.into());
    Event { kind, target, hold_id, event_time: minutes_ago(minutes), ..Event::default() }
}

fn concerns(mut model: Model) -> Vec<(Tone, &'static str)> {
    model.contact.confirm(Instant::now());
    Summary::of(&model).concerns.iter().map(|it| (it.tone, it.label)).collect()
}

#[test]
fn each_trouble_of_a_hold_needs_attention_and_a_sound_hold_does_not() {
    let hold = |state: HoldState| Hold { state: state.into(), ..Hold::default() };
    let sound = || hold(HoldState::Confirmed);
    let isolating = |state: BarrierState| Hold {
        barriers: vec![Barrier { state: state.into(), ..Barrier::default() }],
        ..hold(HoldState::Unconfirmed)
    };
    for (hold, expected) in [
        (sound(), None),
        (hold(HoldState::Pending), None),
        (hold(HoldState::Breached), Some((Tone::Bad, "breach"))),
        (Hold { state: 99, ..sound() }, Some((Tone::Bad, "not off"))),
        (Hold { blind: true, ..sound() }, Some((Tone::Warn, "blind"))),
        (Hold { orphaned: true, ..sound() }, Some((Tone::Warn, "orphaned"))),
        (Hold { create_time: minutes_ago(61), ..sound() }, Some((Tone::Warn, "held long"))),
        (isolating(BarrierState::Blocked), Some((Tone::Warn, "isolated"))),
        (isolating(BarrierState::Open), Some((Tone::Bad, "not isolated"))),
    ] {
        let model = Model { holds: vec![hold.clone()], ..Model::default() };
        assert_eq!(concerns(model), Vec::from_iter(expected), "{hold:?}");
    }
}

#[test]
fn a_failure_stands_until_it_is_made_good_and_a_breach_for_its_whole_time() {
    use EventKind::*;
    for (history, expected) in [
        (vec![event(Failed, "h", 1)], Some((Tone::Bad, "failed"))),
        (vec![event(Failed, "h", 16)], None),
        (vec![event(Failed, "h", 2), event(ConfirmedOff, "h", 1)], None),
        (vec![event(Breach, "h", 2), event(Released, "h", 1)], Some((Tone::Bad, "breach"))),
        (vec![event(Breach, "h", 16)], None),
    ] {
        let model = Model { history: history.clone().into(), ..Model::default() };
        assert_eq!(concerns(model), Vec::from_iter(expected), "{history:?}");
    }
}

#[test]
fn a_gateway_that_cannot_write_its_state_is_critical() {
    let model = Model { store_failure: Some(Failure::default()), ..Model::default() };
    assert_eq!(concerns(model), [(Tone::Bad, "")]);
}

#[test]
fn a_name_is_one_word_of_the_command_that_helps() {
    let hold = Hold { target: "a; reboot".into(), ..Hold::default() };
    let summary = Summary::of(&Model { holds: vec![hold], ..Model::default() });
    assert_eq!(summary.concerns[0].command, "fencegate check 'a; reboot'");
}

#[test]
fn a_history_is_split_by_hold_and_an_off_without_one_stands_alone() {
    use EventKind::*;
    let history = [
        (FenceStarted, "one"),
        (FenceStarted, "two"),
        (ProbeFailed, ""),
        (ConfirmedOff, "one"),
        (Released, "one"),
        (Released, "two"),
        (EventLog, "one"),
        (Failed, "refused"),
        (PoweredOn, ""),
        (SendingOff, ""),
        (ConfirmedOff, ""),
        (PoweredOn, ""),
    ];
    let history = history.map(|(kind, hold)| event(kind, hold, 0));
    let found = fences::of(&history.each_ref());
    let found = Vec::from_iter(found.iter().map(|fence| (fence.hold, fence.events.len())));
    assert_eq!(found, [("one", 4), ("two", 2), ("", 2)]);
}
