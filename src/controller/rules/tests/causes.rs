use super::*;
use crate::controller::crd::{CrashDump, EventLog};

fn dumping(origin: Origin, nmi: bool) -> Facts {
    let mut facts = hung(origin);
    facts.policy.crash_dump = Some(CrashDump { nmi, wait: Span::seconds(300) });
    facts
}

#[test]
fn a_dump_is_not_asked_for_by_hand_or_where_none_could_come() {
    assert!(crash_dump(&dumping(Origin::Detected, false)).is_some());
    assert!(crash_dump(&dumping(Origin::Person, true)).is_none());
    for nmi in [true, false] {
        let heartbeating = Facts { silence: seconds(1), ..dumping(Origin::HealthCheck, nmi) };
        assert_eq!(crash_dump(&heartbeating).is_some(), nmi);
    }
}

#[test]
fn a_fence_that_may_be_waiting_for_a_dump_is_not_blocked() {
    let mut facts = dumping(Origin::Detected, true);
    assert_eq!(facts.next(), FENCE_ANYHOW);
    let waiting = still_waiting(&facts).unwrap();
    assert!(waiting.reason == Reason::CrashDump && !waiting.is(Kind::Blocked));
    facts.later(300);
    assert_eq!(still_waiting(&facts).unwrap().reason, Reason::NoAnswerYet);
}

#[test]
fn the_event_log_is_fetched_after_the_release_until_it_is_there_or_overdue() {
    let mut facts = emptied();
    facts.incident.status.as_mut().unwrap().evidence.as_mut().unwrap().has_event_log = true;
    while matches!(facts.next(), Step::Wait(_)) {
        facts.later(5);
    }
    assert_eq!(facts.next(), Step::Release);
    facts.released = Some(Ok(Released::default()));
    assert_eq!(facts.next(), Step::ReadEventLog);

    let mut overdue = facts.clone();
    overdue.later(15 * 60);
    assert_eq!(overdue.waits(), "LeftOff");

    facts.event_log = Some(None);
    assert_eq!(facts.waits(), "LeftOff");
    facts.event_log = Some(Some(EventLog::default()));
    assert_eq!(facts.waits(), "LeftOff");
    facts.event_log = None;
    assert!(facts.waits() == "LeftOff" && facts.status().event_log.is_some());
}
