use super::*;

/// A healthy, drained node, whose drill has just read the power.
fn drill() -> Facts {
    let mut facts = hung(Origin::Person);
    facts.incident.spec.drill = true;
    facts.incident.spec.after_release = Some(AfterRelease::PowerOn);
    facts.workload.pods.clear();
    (facts.silence, facts.summary.silent) = (seconds(1), 0);
    (facts.node().ready, facts.node().cordoned) = (true, true);
    facts
}

fn label(facts: &mut Facts, key: &str) {
    facts.node().labels.insert(key.into(), "true".into());
}

/// Each reason, whether it stops a plain fence by hand too, and what brings it about.
type Obstacle = (&'static str, bool, fn(&mut Facts));
const OBSTACLES: [Obstacle; 14] = [
    ("OptedOut", false, |facts| label(facts, "fencegate.io/exclude")),
    ("Paused", false, |facts| facts.policy.paused = true),
    ("FenceAfterNever", false, |facts| facts.policy.fence_after = FenceAfter(None)),
    ("NodeDeleting", false, |facts| facts.node().deleting = true),
    ("Storm", false, |facts| facts.summary.storm = Some(Storm { age: seconds(3600) })),
    ("Storm", false, |facts| facts.since_storm = seconds(5)),
    ("MaxConcurrent", false, |facts| facts.summary.switching_off = vec!["a".into(), "b".into()]),
    ("TooOften", false, |facts| {
        let earlier = |fence: &str| SwitchOff { fence: fence.into(), time: time(CONFIRMED) };
        facts.node().switch_offs = ["a", "b", "c"].map(earlier).into();
    }),
    ("NotReady", false, |facts| facts.silence = seconds(30)),
    ("WrongMachine", false, |facts| facts.reading = dead(Origin::Person).reading),
    ("ControlPlane", true, |facts| {
        let group = quorum::Group::ControlPlane;
        facts.summary.quorums = vec![Quorum { group, members: 2, down: Vec::new(), away: None }];
    }),
    ("InMaintenance", true, |facts| facts.reading = refusal_for(ErrorReason::InMaintenance)),
    ("OwnNode", true, |facts| facts.own_node = true),
    ("Superseded", true, |facts| facts.rival = Some(Rival { name: "a".into(), confirmed: false })),
];

#[test]
fn every_guard_ends_a_drill_and_its_dry_run_says_so() {
    for (reason, binds_person, trouble) in OBSTACLES {
        let mut facts = drill();
        trouble(&mut facts);
        assert_eq!(verdict(&facts, None).reason.to_string(), reason);
        let mut by_hand = facts.clone();
        by_hand.incident.spec.drill = false;
        assert_eq!(verdict(&by_hand, None).reason != Reason::DryRun, binds_person, "{reason}");
        assert_eq!(facts.ends(), format!("Cancelled: {reason}"));
    }
}

#[test]
fn a_drill_is_put_to_the_guards_again_with_the_fresh_summary() {
    let mut facts = drill();
    assert_eq!(next_step(&facts), Step::RefreshSummary);
    (facts.summary.switching_off, facts.summary_is_fresh) = (vec!["a".into(), "b".into()], true);
    assert_eq!(facts.ends(), "Cancelled: MaxConcurrent");
}

#[test]
fn a_drill_goes_ahead_under_a_dry_run_policy_or_none() {
    let (mut dry, mut none) = (drill(), drill());
    (dry.policy.dry_run, none.policy_name) = (true, None);
    assert_eq!([dry.next(), none.next()], [FENCE_ANYHOW, FENCE_ANYHOW]);
}

#[test]
fn a_drill_that_was_left_behind_never_goes_off() {
    let (mut uncordoned, mut occupied, mut stale) = (drill(), drill(), drill());
    uncordoned.node().cordoned = false;
    occupied.workload.pods = vec![pod("web-1")];
    stale.later(600);
    assert_eq!(uncordoned.ends(), "Cancelled: NotDrained");
    assert_eq!(occupied.ends(), "Cancelled: NotDrained");
    assert_eq!(stale.ends(), "Cancelled: TimedOut");
}

#[test]
fn a_drill_waits_only_for_a_new_leader_to_settle_and_for_the_gateway() {
    assert_eq!(Facts { watched: seconds(2), ..drill() }.waits(), "Queued");
    assert_eq!(
        Facts { reading: refusal(Cause::NoGateway), ..drill() }.waits(),
        "GatewayUnreachable"
    );
}

#[test]
fn a_drill_whose_off_fails_is_released_and_powered_on() {
    let mut facts = drill();
    assert_eq!(facts.next(), FENCE_ANYHOW);
    facts.proof = refusal_for(ErrorReason::NotOff);
    assert_eq!(facts.next(), Step::Release);
    facts.released = Some(Ok(Released { off_may_have_been_sent: true, ..Released::default() }));
    assert_eq!(facts.next(), Step::PowerOn);
}

#[test]
fn a_drill_of_the_wrong_machine_undoes_itself() {
    let mut facts = drill();
    assert_eq!(facts.next(), FENCE_ANYHOW);
    facts.proof = Some(Ok(evidence()));
    assert_eq!(facts.waits(), "AwaitingSilence");
    facts.beat(CONFIRMED + 5);
    assert_eq!(facts.next(), Step::Release);
    facts.released = Some(Ok(Released::default()));
    assert_eq!(facts.next(), Step::PowerOn);
    facts.powered_on = Some(Ok(Start::Started));
    assert_eq!(facts.ends(), "Cancelled: WrongMachine");
}

#[test]
fn a_rehearsal_is_in_no_real_incidents_way() {
    let mut stuck = dead(Origin::Detected);
    assert_eq!(stuck.next(), FENCE_IF_OFF);
    let mut dry_run = Incident { uid: "dry".into(), ..Incident::default() };
    (dry_run.origin, dry_run.spec.dry_run) = (Origin::Person, true);
    let drill = Incident { uid: "drill".into(), ..drill().incident };
    for real in [hung(Origin::Detected).incident, stuck.incident] {
        let all = [real, dry_run.clone(), drill.clone()];
        assert_eq!(all.each_ref().map(|it| rival(it, &all).is_some()), [false, true, true]);
    }
    assert!(!dry_run.is_open());
    let facts = Facts { incident: dry_run, ..hung(Origin::Person) };
    assert!(matches!(next_step(&facts), Step::Wait(_)));
}

#[test]
fn a_dry_run_names_the_pods_and_the_gateways_objection() {
    let mut facts = hung(Origin::Person);
    facts.workload.pods.push(Pod { owner: None, ..pod("bare") });
    let status = verdict(&facts, None);
    assert_eq!(
        (status.phase, status.message.as_str()),
        (
            Phase::Cancelled,
            "Dry run: n1 would be switched off. Would be evicted: default/web-1. Would be deleted \
             for good: default/bare. Afterwards the machine would be powered on."
        )
    );
    let spent = (Reason::named("BudgetExceeded"), "No room.".into());
    assert_eq!(verdict(&facts, Some(spent)).reason.to_string(), "BudgetExceeded");
}

#[test]
fn a_dry_run_that_an_earlier_release_began_is_withdrawn() {
    let mut facts = hung(Origin::Person);
    assert_eq!(facts.next(), FENCE_ANYHOW);
    facts.incident.spec.dry_run = true;
    assert_eq!(facts.next(), Step::Release);
}

#[test]
fn after_a_drill_has_hit_another_machine_only_a_verified_one_is_fenced_unasked() {
    let (mut cache, mut failed) = (super::cache::cache(), drill());
    assert_eq!(failed.next(), FENCE_ANYHOW);
    let mut doubt = |drill: &Facts| {
        cache.incidents.insert("drill".into(), drill.incident.clone());
        cache.summary("n2", [], seconds(0)).doubting_drill
    };
    assert!(doubt(&failed).is_some(), "its off is under way");
    let mut status = Status { evidence: Some(evidence()), ..failed.status() };
    status.phase = Phase::Done;
    failed.incident.status = Some(status.clone());
    assert_eq!(doubt(&failed), None);
    let draft = Draft::new(&failed, status);
    let status = draft.condition(Kind::Fenced, false, Reason::WrongMachine, "").status;
    failed.incident.status = Some(status);

    let mut rejected = hung(Origin::Detected);
    rejected.summary.doubting_drill = doubt(&failed);
    rejected.reading = refusal_for(ErrorReason::DeviceAuthFailed);
    assert_eq!(rejected.waits(), "Unverified");

    for mut facts in [hung(Origin::Detected), dead(Origin::Detected)] {
        facts.summary.doubting_drill = doubt(&failed);
        assert_eq!(facts.waits(), "Unverified");
        facts.reading.as_mut().unwrap().as_mut().unwrap().is_verified = true;
        assert!(matches!(facts.next(), Step::Fence { .. }));
    }
}
