//! Crashes, and a store that is slow or broken.

use super::*;

#[tokio::test(start_paused = true)]
async fn after_a_crash_at_any_moment_no_off_is_without_its_hold_and_the_fence_ends() {
    for crash_after in (0..60).chain((60..1800).step_by(37)) {
        let (mut rig, bmc) = Rig::single();
        let caller = rig.begin_fence("a", "h");
        sleep(millis(crash_after)).await;
        let (acknowledged, sent) = (caller.is_finished(), !bmc.commands().is_empty());
        rig.crash(secs(1)).await;
        let holds = rig.holds();
        assert!(
            !sent || (holds[0].off_may_have_been_sent && holds[0].found_on),
            "{crash_after} ms"
        );
        assert!(!acknowledged || holds[0].state() == HoldState::Confirmed, "{crash_after} ms");
        sleep(secs(5)).await;
        assert_eq!(bmc.is_running(), holds.is_empty());
        assert_eq!(rig.hold_states(), vec![HoldState::Confirmed; holds.len()]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fence_whose_deadline_passed_while_the_gateway_was_down_sends_no_more() {
    let (mut rig, bmc) = Rig::single();
    bmc.set().replies = [Reply::Ignores].into();
    rig.begin_fence("a", "h");
    sleep(secs(1)).await;
    rig.crash(secs(60)).await;
    sleep(secs(60)).await;
    assert_eq!((bmc.is_running(), rig.hold_states()), (true, vec![HoldState::Unconfirmed]));
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_went_back_does_not_prolong_a_fence() {
    let (mut rig, bmc) = Rig::single();
    bmc.set().reply = Reply::Ignores;
    rig.begin_fence("a", "h");
    sleep(secs(1)).await;
    rig.wall -= secs(86_400);
    rig.crash(secs(0)).await;
    sleep(secs(31)).await;
    assert_eq!(rig.hold_states(), [HoldState::Unconfirmed]);
}

#[tokio::test(start_paused = true)]
async fn the_machines_that_probes_find_together_are_stored_in_one_commit() {
    // First probes start in pairs, 200 ms apart. These all answer within 80 ms.
    let probed = |at: u8| {
        let bmc = Bmc::new(at);
        bmc.set().latency = secs(1) - millis(200) * at.div_ceil(2).into() + millis(10) * at.into();
        rig::Spec { probes: true, ..spec(&at.to_string(), &[&bmc]) }
    };
    let rig = Rig::new(Vec::from_iter((0..8).map(probed)));
    sleep(millis(1200)).await;
    let disk = rig.disk();
    let sightings = disk.records.keys().filter(|key| key.starts_with("sighting"));
    assert_eq!((sightings.count(), disk.commits), (8, 1));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_a_caller_is_shown_or_that_replaces_another_is_stored_at_once() {
    let (rig, bmc) = Rig::single();
    let stores = async |number: u8| {
        sleep(millis(10)).await;
        let uuid = format!("b4c04f3354{number:02x}");
        rig.disk().records.values().any(|it| String::from_utf8_lossy(it).contains(&uuid))
    };
    rig.status("a").await.unwrap();
    assert!(stores(1).await);
    bmc.set().identity = fakes::uuid(2);
    crate::engine::status::look_at(&rig.gateway.engine, &rig.request("a").target).await;
    assert!(stores(2).await);
}

#[tokio::test(start_paused = true)]
async fn with_a_broken_store_nothing_is_sent_or_acknowledged() {
    let (rig, bmc) = Rig::single();
    rig.disk().broken = true;
    assert_eq!(refusal(rig.fence("a", "h").await), ErrorReason::StoreUnavailable);
    assert_eq!(refusal(rig.off("a").await), ErrorReason::StoreUnavailable);
    assert_eq!(refusal(rig.release("a", "x").await), ErrorReason::StoreUnavailable);
    assert_eq!(rig.check("a").await.error(), ErrorReason::StoreUnavailable);
    bmc.set_running(false);
    assert_eq!(refusal(rig.on("a").await), ErrorReason::StoreUnavailable);
    assert_eq!(refusal(rig.attest("a").await), ErrorReason::StoreUnavailable);
    assert_eq!(bmc.commands(), []);

    rig.disk().broken = false;
    rig.fence("a", "h").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_fence_that_ends_while_its_off_waits_for_the_store_leaves_no_hold() {
    for (broken, latency, timeout) in
        [(true, millis(100), secs(60)), (false, millis(900), millis(1500))]
    {
        let (rig, bmc) = Rig::single();
        rig.disk().broken = broken;
        rig.disk().latency = latency;
        let failure = rig.fence_as(rig.request_within("a", timeout), "h").await.unwrap_err();
        assert_eq!((bmc.commands(), failure.may_have_taken_effect), (vec![], false));
        assert_eq!(rig.holds(), []);
    }
}

#[tokio::test(start_paused = true)]
async fn a_release_that_was_not_stored_says_that_it_may_have_taken_effect() {
    let (rig, _bmc) = Rig::single();
    rig.fence("a", "h").await.unwrap();
    rig.disk().broken = true;
    let failure = rig.release("a", "h").await.unwrap_err();
    assert_eq!((failure.reason(), rig.holds()), (ErrorReason::StoreUnavailable, vec![]));
    assert!(failure.may_have_taken_effect);
}

#[tokio::test(start_paused = true)]
async fn a_change_that_a_stop_cuts_short_says_that_it_may_have_taken_effect() {
    let (rig, bmc) = Rig::single();
    bmc.die();
    rig.attest("a").await.unwrap();
    rig.disk().latency = secs(1);
    let (ended, maintained, ()) = tokio::join!(
        rig.gateway.end_attestation(rig.request("a")),
        rig.gateway.set_maintenance(rig.request("a"), secs(60)),
        async {
            sleep(millis(100)).await;
            rig.gateway.stop().await;
        }
    );
    for failure in [ended.unwrap_err(), maintained.unwrap_err()] {
        assert!(failure.reason() == ErrorReason::ShuttingDown && failure.may_have_taken_effect);
    }
    let late = rig.gateway.set_maintenance(rig.request("a"), secs(90)).await.unwrap_err();
    assert!(late.reason() == ErrorReason::ShuttingDown && !late.may_have_taken_effect);
}

#[tokio::test(start_paused = true)]
async fn an_attestation_that_was_not_stored_does_not_count() {
    let (rig, bmc) = Rig::single();
    bmc.die();
    rig.disk().broken = true;
    rig.attest("a").await.unwrap_err();
    assert_eq!(refusal(rig.confirm("a", None).await), ErrorReason::Unreachable);
}

#[tokio::test(start_paused = true)]
async fn a_command_whose_write_takes_over_two_seconds_is_abandoned() {
    let (rig, bmc) = Rig::single();
    rig.disk().latency = millis(2100);
    let failure = rig.fence("a", "h").await.unwrap_err();
    assert_eq!(failure.reason(), ErrorReason::StoreUnavailable);
    assert_eq!(bmc.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn a_breach_is_answered_whatever_the_store_does() {
    for (broken, latency) in [(true, secs(0)), (false, secs(100_000))] {
        let (rig, bmc) = Rig::single();
        rig.fence("a", "h").await.unwrap();
        rig.disk().broken = broken;
        rig.disk().latency = latency;
        for _ in 0..2 {
            bmc.set_running(true);
            sleep(secs(5)).await;
            assert!(!bmc.is_running());
            sleep(secs(2)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_confirmation_is_not_returned_if_the_machine_stirs_during_its_write() {
    let (rig, bmc) = Rig::single();
    rig.fence("a", "h").await.unwrap();
    rig.disk().latency = secs(8);
    let stir = async {
        sleep(secs(2)).await;
        bmc.set().reply = Reply::Ignores;
        bmc.set_running(true);
    };
    let (confirmed, ()) = tokio::join!(rig.confirm("a", Some("h")), stir);
    assert_eq!(refusal(confirmed), ErrorReason::NotOff);
}

#[tokio::test(start_paused = true)]
async fn many_fences_share_their_commits() {
    let bmcs: Vec<_> = (0..200).map(Bmc::new).collect();
    let specs = bmcs.iter().enumerate().map(|(at, bmc)| spec(&at.to_string(), &[bmc]));
    let rig = Rig::new(specs.collect::<Vec<_>>());
    let fences = (0..200).map(|at| rig.begin_fence(&at.to_string(), "h"));
    for fence in futures::future::join_all(fences).await {
        fence.unwrap().unwrap();
    }
    assert!(rig.disk().commits < 20, "{}", rig.disk().commits);
}
