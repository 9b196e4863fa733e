use super::*;

const FOUND_OFF: Released =
    Released { off_may_have_been_sent: true, found_on: false, breached: false };
const FOUND_ON: Released = Released { found_on: true, ..FOUND_OFF };

fn released(outcome: Released) -> Facts {
    let mut facts = emptied();
    facts.waits();
    facts.later(5);
    assert_eq!(facts.next(), Step::Release);
    Facts { released: Some(Ok(outcome)), ..facts }
}

fn withdrawn(outcome: Released) -> Facts {
    let mut facts = hung(Origin::Detected);
    assert_eq!(facts.next(), FENCE_ANYHOW);
    facts.beat(LAST_BEAT + 61);
    assert_eq!(facts.next(), Step::Release);
    Facts { released: Some(Ok(outcome)), ..facts }
}

#[test]
fn after_release_decides_about_the_power() {
    for (after_release, outcome, powered) in [
        (AfterRelease::Auto, FOUND_ON, true),
        (AfterRelease::Auto, Released { breached: true, ..FOUND_OFF }, true),
        (AfterRelease::Auto, FOUND_OFF, false),
        (AfterRelease::PowerOn, FOUND_OFF, true),
        (AfterRelease::StayOff, FOUND_ON, false),
    ] {
        let (mut by_policy, mut by_spec) = (released(outcome), released(outcome));
        by_policy.policy.after_release = after_release;
        by_spec.incident.spec.after_release = Some(after_release);
        assert_eq!([by_policy.next(), by_spec.next()].map(|it| it == Step::PowerOn), [powered; 2]);
    }
}

#[test]
fn a_release_that_fails_keeps_the_finalizer() {
    let mut facts = Facts { released: refusal(Cause::NoGateway), ..released(FOUND_ON) };
    facts.incident.deleting = true;
    assert_eq!(facts.waits(), "GatewayUnreachable");
}

#[test]
fn the_taint_goes_only_with_a_heartbeat_and_a_new_boot_id() {
    let mut facts = released(FOUND_OFF);
    facts.incident.deleting = true;
    assert_eq!(facts.waits(), "LeftOff");
    let mut same_boot = facts.clone();
    same_boot.beat(CONFIRMED + 100);
    same_boot.waits();
    facts.node().boot_id = "b2".into();
    facts.waits();
    facts.boots("b2");
    facts.untaints();
    assert_eq!(facts.ends(), "Done: Returned");
}

#[test]
fn a_boot_that_ends_before_it_shows_its_id_does_not_make_the_next_look_like_a_wrong_machine() {
    let mut facts = released(FOUND_OFF);
    for (second, silence, reason) in
        [(100, 0, "LeftOff"), (100, 50, "LeftOff"), (160, 0, "LeftOff"), (190, 0, "WrongMachine")]
    {
        facts.beat(CONFIRMED + second);
        facts.silence = seconds(silence);
        facts.next();
        assert_eq!(facts.status().reason.to_string(), reason, "at {second}");
    }
}

#[test]
fn someone_elses_taint_stays() {
    let mut facts = released(FOUND_OFF);
    facts.waits();
    facts.node().taint = Taint::Foreign;
    facts.boots("b2");
    facts.untaints();
    assert_eq!(facts.ends(), "Done: Returned");
    assert!(facts.status().message.contains("taint stays"));
}

#[test]
fn the_incident_ends_when_the_node_is_gone_or_the_taint_is_and_kubernetes_keeps_pods_away() {
    assert_eq!(Facts { node: None, ..released(FOUND_OFF) }.ends(), "Done: NodeGone");
    let mut facts = released(FOUND_OFF);
    (facts.node().taint, facts.node().ready) = (Taint::Absent, true);
    assert_eq!(facts.waits(), "LeftOff");
    facts.node().ready = false;
    facts.untaints();
    assert_eq!(facts.ends(), "Done: Released");
}

#[test]
fn a_node_that_goes_on_without_a_reboot_was_the_wrong_machine_and_deleting_undoes_the_fence() {
    let mut facts = released(FOUND_OFF);
    facts.silence = seconds(0);
    facts.waits();
    facts.beat(CONFIRMED + 10);
    assert_eq!(facts.waits(), "LeftOff");
    facts.beat(CONFIRMED + 40);
    assert_eq!(facts.waits(), "WrongMachine");
    facts.incident.deleting = true;
    facts.untaints();
    assert_eq!(facts.ends(), "Cancelled: WrongMachine");
}

#[test]
fn a_health_check_is_told_whether_the_machine_is_powered_on() {
    for (outcome, reason) in [(FOUND_ON, "PoweredOn"), (FOUND_OFF, "LeftOff")] {
        let mut facts = Facts { powered_on: Some(Ok(Start::Started)), ..released(outcome) };
        facts.incident.origin = Origin::HealthCheck;
        assert_eq!(facts.waits(), reason);
        let status = facts.status();
        assert!(status.has(Kind::Succeeded, &Reason::named(reason)));
        assert_eq!(
            (status.is(Kind::Succeeded), status.is(Kind::Processing)),
            (outcome.found_on, false)
        );
    }
}

#[test]
fn a_machine_that_does_not_come_back_is_reported() {
    let mut facts = Facts { powered_on: refusal_for(ErrorReason::Held), ..released(FOUND_ON) };
    assert_eq!(facts.waits(), "Held");
    facts.powered_on = Some(Ok(Start::Started));
    facts.later(30 * 60);
    assert_eq!(facts.waits(), "NotBack");
}

#[test]
fn a_withdrawn_fence_that_sent_nothing_touches_nothing() {
    let mut facts = withdrawn(Released { found_on: true, ..Released::default() });
    assert_eq!(facts.ends(), "Cancelled: CameBack");
}

#[test]
fn a_withdrawn_off_that_takes_effect_late_is_undone() {
    let mut facts = withdrawn(FOUND_ON);
    for pause in [0, 59, 1] {
        facts.later(pause);
        assert_eq!(facts.next(), Step::PowerOn);
        facts.powered_on = Some(Ok(Start::Started));
        facts.next();
        facts.new_pass();
    }
    assert_eq!(facts.ends(), "Cancelled: CameBack");
    assert_eq!(facts.status().power_on, Some(PowerOn::Done));
}

#[test]
fn the_machine_of_a_node_that_is_being_deleted_is_never_powered_on() {
    let changes: [fn(&mut Facts); 2] = [|it| it.node().deleting = true, |it| it.node = None];
    for change in changes {
        for (mut facts, is_released) in [released(FOUND_ON), withdrawn(FOUND_ON)]
            .into_iter()
            .flat_map(|facts| [(facts.clone(), false), (facts, true)])
        {
            if is_released {
                assert_eq!(facts.next(), Step::PowerOn);
            }
            change(&mut facts);
            assert_ne!(facts.next(), Step::PowerOn);
        }
    }
}

#[test]
fn a_boot_under_the_hold_is_no_return() {
    let mut facts = released(Released { breached: true, ..FOUND_OFF });
    facts.boots("b2");
    assert_eq!(facts.next(), Step::PowerOn);

    // The off that answers the breach is still on its way.
    facts.later(30);
    facts.boots("b2");
    facts.powered_on = Some(Ok(Start::AlreadyOn));
    assert_eq!(facts.waits(), "KeepingOn");
    facts.powered_on = Some(Ok(Start::Started));
    assert_eq!(facts.waits(), "PoweredOn");
    facts.later(1);
    facts.boots("b3");
    facts.untaints();
    assert_eq!(facts.ends(), "Done: Returned");
}

fn returned(change: fn(&mut Facts)) -> Facts {
    let mut facts = Facts { powered_on: Some(Ok(Start::Started)), ..released(FOUND_ON) };
    change(&mut facts);
    assert_eq!(facts.waits(), "PoweredOn");
    facts.new_pass();
    facts.boots("b2");
    assert_eq!(facts.waits(), "Back");
    facts
}

#[test]
fn return_after_counts_only_unbroken_health() {
    let mut facts = returned(|facts| facts.policy.return_after = Some(Span::seconds(300)));
    for (pause, silence, reason) in
        [(100, 20, "Back"), (100, 40, "PoweredOn"), (99, 0, "Back"), (299, 0, "Back")]
    {
        facts.later(pause);
        facts.silence = seconds(silence);
        assert_eq!(facts.waits(), reason);
    }
    facts.later(1);
    facts.untaints();
}

#[test]
fn a_health_check_keeps_the_taint_until_it_deletes_its_fence_and_a_second_death_is_fenced() {
    let mut facts = returned(|facts| {
        (facts.incident.origin, facts.incident.keeps_taint) = (Origin::HealthCheck, true);
    });
    assert!(facts.status().is(Kind::Succeeded));
    let mut again = Facts { silence: seconds(60), ..facts.clone() };
    facts.incident.deleting = true;
    facts.untaints();

    assert_eq!((again.next(), &*again.incident.hold_id()), (Step::ReadPower, "fence-1-1"));
    assert_eq!(again.status().condition(Kind::Succeeded), None);
    again.incident.deleting = true;
    again.untaints();
    assert_eq!(again.ends(), "Cancelled: Deleted");
}

#[test]
fn a_new_leader_waits_for_a_heartbeat_before_it_says_how_the_incident_ended() {
    let mut facts = released(FOUND_OFF);
    facts.waits();
    facts.boots("b2");
    facts.untaints();
    facts.watched = seconds(0);
    facts.waits();
    facts.watched = seconds(1);
    assert_eq!(facts.ends(), "Done: Returned");
}

#[test]
fn a_reboot_starts_return_after_anew() {
    let mut facts = returned(|facts| facts.policy.return_after = Some(Span::seconds(40)));
    facts.later(40);
    facts.boots("b3");
    assert_eq!(facts.waits(), "Back");
}

#[test]
fn pods_that_start_during_return_after_are_not_left_under_the_out_of_service_taint() {
    let mut facts = returned(|facts| {
        (facts.policy.return_after, facts.node().no_execute) = (Some(Span::seconds(300)), false);
    });
    assert!(facts.node().taint == Taint::Absent && facts.node().barred.is_some());

    // It hangs. With nothing to free it stays barred, and otherwise makes room for a new incident.
    facts.silence = seconds(60);
    assert_eq!(facts.waits(), "PoweredOn");
    facts.workload.pods.push(pod("pinned"));
    facts.untaints();
    assert_eq!(facts.ends(), "Done: Released");
}

#[test]
fn a_person_can_fence_a_node_that_is_on_again_and_still_kept_out() {
    let first = returned(|facts| facts.policy.return_after = Some(Span::seconds(300))).incident;
    let asked = hung(Origin::Person).incident;
    let asked = Incident { uid: "asked".into(), created: time(CONFIRMED + 99), ..asked };
    assert_eq!(rival(&asked, &[first, asked.clone()]), None);
}

#[test]
fn a_machine_that_registers_a_new_node_in_mid_fence_is_not_left_off() {
    for (uuid, is_powered_on) in [("same", true), ("other", false)] {
        let mut facts = withdrawn(FOUND_ON);
        facts.incident.status.as_mut().unwrap().system_uuid = "same".into();
        (facts.node().uid, facts.node().system_uuid) = ("u2".into(), uuid.into());
        assert_eq!(facts.next() == Step::PowerOn, is_powered_on);
    }
}

#[test]
fn the_mark_of_a_taint_that_was_removed_by_hand_does_not_outlast_the_incident() {
    let mut facts = released(FOUND_OFF);
    (facts.node().taint, facts.node().barred, facts.node().is_marked) = (Taint::Absent, None, true);
    assert_eq!(facts.next(), Step::Untaint);
}
