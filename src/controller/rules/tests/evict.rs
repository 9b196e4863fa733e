use super::*;

#[test]
fn the_taint_comes_first_and_each_write_follows_a_proof_of_its_own_pass() {
    let mut facts = confirmed();
    assert_eq!(facts.next(), Step::ConfirmOff);
    facts.proof = Some(Ok(evidence()));
    assert_eq!(facts.next(), TAINT);
    facts.taint(Effect::NoSchedule);
    assert_eq!(facts.next(), Step::Evict(vec![pod("web-1")]));
    facts.new_pass();
    assert_eq!(facts.next(), Step::ConfirmOff);
}

#[test]
fn no_proof_no_eviction() {
    for proof in [refusal(Cause::NoGateway), refusal(Cause::Slow), refusal_for(ErrorReason::NotOff)]
    {
        for taint in [Taint::Absent, Taint::Ours] {
            let mut facts = Facts { proof: proof.clone(), ..confirmed() };
            facts.node().taint = taint;
            facts.waits();
            assert!(facts.status().is(Kind::Blocked));
        }
    }
}

#[test]
fn pods_that_tolerate_the_taint_stay_with_their_volumes_and_are_reported() {
    let mut facts = emptied();
    let finalizers = vec!["example.com/backup".into()];
    let deleted = Pod { deletion_requested: Some(facts.now), finalizers, ..pod("db-0") };
    facts.workload = Workload {
        pods: vec![
            Pod {
                toleration: Toleration::ForEver,
                volumes: vec!["kept".into()],
                ..pod("stubborn")
            },
            Pod { is_static: true, ..pod("etcd") },
            Pod { phase: PodPhase::Finished, ..deleted },
        ],
        attachments: vec![attachment("kept")],
    };
    assert_eq!(facts.waits(), "Evicted");
    let message = facts.status().condition(Kind::Evicted).unwrap().message.clone();
    assert!(message.contains("taint: default/stubborn."), "{message}");
    assert!(message.contains("default/db-0 (example.com/backup)"), "{message}");
}

#[test]
fn a_pod_that_is_bound_later_is_evicted_before_the_hold_goes() {
    let mut facts = emptied();
    assert_eq!(facts.waits(), "Evicted");
    facts.later(4);
    facts.workload.pods.push(pod("late"));
    facts.proof = Some(Ok(evidence()));
    assert_eq!(facts.next(), Step::Evict(vec![pod("late")]));
    assert!(!facts.status().is(Kind::Evicted));
}

#[test]
fn the_hold_stays_until_the_volumes_are_detached() {
    let mut facts = emptied();
    facts.workload.attachments.push(attachment("db"));
    facts.later(599);
    assert_eq!(facts.waits(), "Detaching");
    facts.later(5);
    facts.workload.attachments.clear();
    assert_eq!(facts.next(), Step::Release);
    assert!(facts.status().is(Kind::Evicted));
}

#[test]
fn past_the_drain_timeout_volumes_no_longer_keep_the_hold_but_pods_do() {
    let mut facts = emptied();
    facts.workload =
        Workload { attachments: vec![attachment("db")], ..hung(Origin::Detected).workload };
    facts.later(600);
    assert_eq!(facts.next(), Step::ConfirmOff);
    facts.workload.pods.clear();
    assert_eq!(facts.waits(), "Detaching");
    facts.later(5);
    assert_eq!(facts.next(), Step::Release);
    assert!(facts.status().is(Kind::Blocked) && !facts.status().is(Kind::Evicted));
}

#[test]
fn a_node_that_was_heartbeating_must_fall_silent_before_it_is_evicted() {
    let mut facts = hung(Origin::Person);
    assert_eq!(facts.next(), FENCE_ANYHOW);
    facts.beat(CONFIRMED - 3);
    facts.policy.suspect_after = Span::seconds(1);
    (facts.proof, facts.silence) = (Some(Ok(evidence())), seconds(11));
    assert_eq!(facts.waits(), "AwaitingSilence");
    facts.silence = seconds(12);
    assert_eq!(facts.next(), TAINT);
}

#[test]
fn a_heartbeat_issued_after_the_confirmation_halts_for_good() {
    let mut facts = confirmed();
    facts.beat(CONFIRMED + 1);
    (facts.proof, facts.silence) = (Some(Ok(evidence())), seconds(0));
    assert_eq!(facts.waits(), "WrongMachine");
    assert!(facts.status().is(Kind::Blocked) && !facts.status().is(Kind::Fenced));
    facts.silence = seconds(3600);
    assert_eq!(facts.waits(), "WrongMachine");
}

#[test]
fn one_heartbeat_that_was_on_its_way_only_delays_but_a_second_halts_whatever_its_clock_says() {
    let mut facts = confirmed();
    facts.beat(LAST_BEAT + 10);
    (facts.proof, facts.silence) = (Some(Ok(evidence())), seconds(0));
    assert_eq!(facts.waits(), "AwaitingSilence");
    assert_eq!(Facts { silence: seconds(12), ..facts.clone() }.next(), TAINT);
    facts.beat(LAST_BEAT + 20);
    assert_eq!(facts.waits(), "WrongMachine");
}

#[test]
fn a_heartbeat_that_voids_the_attestation_halts_unless_a_device_takes_over() {
    let mut facts = confirmed();
    let basis = format!("{} ops (unplugged)", Evidence::ATTESTED);
    facts.incident.status.as_mut().unwrap().evidence = Some(Evidence { basis, ..evidence() });
    facts.proof = refusal_for(ErrorReason::Unreachable);
    assert_eq!(facts.clone().waits(), "DeviceUnreachable");
    facts.beat(CONFIRMED + 30);
    facts.silence = seconds(0);
    assert_eq!(facts.clone().waits(), "WrongMachine");
    facts.proof = Some(Ok(Evidence { off_since_time: time(CONFIRMED + 35), ..evidence() }));
    assert_eq!(facts.waits(), "AwaitingSilence");
}

#[test]
fn a_controller_that_runs_on_the_confirmed_node_knows_that_it_was_the_wrong_machine() {
    assert_eq!(Facts { own_node: true, ..confirmed() }.waits(), "WrongMachine");
}

#[test]
fn a_breach_explains_a_heartbeat_and_a_new_boot_id() {
    let mut facts = confirmed();
    facts.beat(CONFIRMED + 30);
    (facts.node().boot_id, facts.silence) = ("b2".into(), seconds(0));
    facts.proof = Some(Ok(Evidence { off_since_time: time(CONFIRMED + 35), ..evidence() }));
    assert_eq!(facts.waits(), "AwaitingSilence");
    assert_eq!(facts.status().boot_id, "b2");
}

#[test]
fn eviction_stops_when_the_hold_or_the_node_is_no_longer_the_same() {
    let changes: [fn(&mut Facts); 2] = [
        |facts| facts.proof = refusal_for(ErrorReason::HoldNotFound),
        |facts| facts.node().uid = "u2".into(),
    ];
    for change in changes {
        let mut facts = confirmed();
        change(&mut facts);
        assert_eq!(facts.next(), Step::Release);
        facts.released = Some(Ok(Released { found_on: true, ..Released::default() }));
        assert!(facts.ends().starts_with("Cancelled"), "and the machine is not powered on");
    }
}

#[test]
fn the_pods_of_a_deleted_node_are_still_evicted() {
    let mut facts = Facts { node: None, proof: Some(Ok(evidence())), ..confirmed() };
    assert_eq!(facts.next(), Step::Evict(vec![pod("web-1")]));
}

#[test]
fn deleting_the_fence_stops_it_before_the_taint_and_not_after() {
    for (taint, step) in [(Taint::Absent, Step::Release), (Taint::Ours, Step::ConfirmOff)] {
        let mut facts = confirmed();
        (facts.node().taint, facts.incident.deleting) = (taint, true);
        assert_eq!(facts.next(), step);
    }
}

#[test]
fn a_taint_that_may_be_on_its_way_is_recalled_before_the_release() {
    let changes: [fn(&mut Facts); 2] = [
        |facts| facts.incident.deleting = true,
        |facts| facts.proof = refusal_for(ErrorReason::HoldNotFound),
    ];
    for change in changes {
        let mut facts = confirmed();
        change(&mut facts);
        assert_eq!((facts.next(), facts.taint_recalled), (Step::Release, true));
    }
    let mut facts = emptied();
    facts.waits();
    facts.later(5);
    assert_eq!((facts.next(), facts.taint_recalled), (Step::Release, false));
}

#[test]
fn a_write_that_kubernetes_refuses_is_shown() {
    let mut facts = Facts { denied: Some("denied by a webhook".into()), ..confirmed() };
    assert_eq!(facts.waits(), "KubernetesRefused");
    assert!(facts.status().message.contains("denied by a webhook"));
}

#[test]
fn a_taint_that_lands_as_the_fence_is_deleted_resumes_the_eviction() {
    let mut facts = confirmed();
    facts.incident.deleting = true;
    assert_eq!(facts.next(), Step::Release);
    facts.taint(Effect::NoSchedule);
    assert_eq!(facts.next(), Step::ConfirmOff);
}

#[test]
fn a_pod_that_nothing_will_replace_is_named() {
    let mut facts = Facts { proof: Some(Ok(evidence())), ..emptied() };
    facts.workload.pods = vec![Pod { owner: None, ..pod("bare") }];
    facts.next();
    facts.workload.pods.clear();
    assert_eq!(facts.waits(), "Evicted");
    assert!(facts.status().message.ends_with("nothing owns them: default/bare."));
}

#[test]
fn a_boot_that_the_gateway_missed_explains_one_heartbeat_and_no_more() {
    let mut facts = Facts { proof: Some(Ok(evidence())), ..confirmed() };
    facts.later(30);
    facts.boots("b2");
    assert_eq!(facts.waits(), "AwaitingSilence");
    facts.later(10);
    facts.boots("b2");
    assert_eq!(facts.waits(), "WrongMachine");
}

#[test]
fn a_new_leader_awaits_silence_again_only_if_there_is_something_to_evict() {
    let mut facts = emptied();
    assert_eq!(facts.waits(), "Evicted");
    facts.silence = seconds(1);
    assert_eq!(facts.waits(), "Evicted");
    facts.workload.pods.push(pod("late"));
    assert_eq!(facts.waits(), "AwaitingSilence");
}
