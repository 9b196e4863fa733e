//! No command goes to, and no proof comes from, another machine than the one meant.

use fencegate_drivers::Identity;

use super::fakes::uuid;
use super::rig::Spec;
use super::*;

fn expecting(rig: &Rig, expected: Identity) -> Request {
    Request { expected, override_budget: true, ..rig.request("a") }
}

async fn assert_all_refused(rig: &Rig, request: Request, devices: &[&Bmc]) {
    let gateway = &rig.gateway;
    let reasons = [
        refusal(gateway.fence(request.clone(), "h", false).await),
        refusal(gateway.fence(request.clone(), "h", true).await),
        refusal(gateway.power_off(request.clone()).await),
        refusal(gateway.power_on(request.clone()).await),
        refusal(gateway.confirm_off(request.clone()).await),
        refusal(gateway.status(request.clone()).await),
        refusal(gateway.attest(request.clone()).await),
        gateway.check(request).await.unwrap().error(),
    ];
    assert_eq!(reasons, [ErrorReason::IdentityMismatch; 8]);
    assert!(devices.iter().all(|bmc| bmc.commands().is_empty()));
    assert_eq!(rig.holds(), []);
}

#[tokio::test(start_paused = true)]
async fn a_mismatch_with_the_caller_or_the_inventory_refuses_everything() {
    let none = Identity::default;
    for (inventory, caller) in
        [(uuid(2), none()), (none(), uuid(2)), (uuid(1), uuid(2)), (uuid(2), uuid(1))]
    {
        for unchecked in [false, true] {
            let bmc = Bmc::new(1);
            bmc.set_running(false);
            let rig =
                Rig::new([Spec { identity: inventory.clone(), unchecked, ..spec("a", &[&bmc]) }]);
            assert_all_refused(&rig, expecting(&rig, caller.clone()), &[&bmc]).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_second_device_on_another_machine_stops_the_first() {
    let (right, wrong) = (Bmc::new(1), Bmc::new(2));
    right.set_running(false);
    wrong.set().latency = secs(4);
    let rig = Rig::new([spec("a", &[&right, &wrong])]);
    assert_all_refused(&rig, expecting(&rig, uuid(1)), &[&right, &wrong]).await;
}

#[tokio::test(start_paused = true)]
async fn an_ambiguous_address_refuses_even_beside_a_good_device() {
    let (good, ambiguous) = (Bmc::new(1), Bmc::new(2));
    ambiguous.set().answer = Answer::Fails(ErrorKind::Ambiguous);
    let rig = Rig::new([spec("a", &[&good, &ambiguous])]);
    assert_eq!(refusal(rig.fence("a", "h").await), ErrorReason::AmbiguousTarget);
    assert_eq!(good.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn an_identity_that_the_device_cannot_report_refuses_unless_unchecked() {
    let bmc = Bmc::new(1);
    bmc.set().identity = Identity::default();
    let rig = Rig::new([spec("a", &[&bmc])]);
    assert_all_refused(&rig, expecting(&rig, uuid(1)), &[&bmc]).await;

    let rig = Rig::new([Spec { unchecked: true, ..spec("a", &[&bmc]) }]);
    assert!(!rig.fence_as(expecting(&rig, uuid(1)), "h").await.unwrap().identity_verified);
}

#[tokio::test(start_paused = true)]
async fn a_devices_own_identity_stands_for_the_targets() {
    let bmc = Bmc::new(9);
    let firmware = Spec { device_identity: Some(uuid(9)), ..spec("a", &[&bmc]) };
    let rig = Rig::new([firmware.clone()]);
    assert_all_refused(&rig, expecting(&rig, uuid(1)), &[&bmc]).await;

    let rig = Rig::new([Spec { identity: uuid(1), ..firmware }]);
    assert_all_refused(&rig, expecting(&rig, uuid(9)), &[&bmc]).await;
    assert!(rig.fence_as(expecting(&rig, uuid(1)), "h").await.unwrap().identity_verified);
}

#[tokio::test(start_paused = true)]
async fn an_address_that_turns_to_another_machine_mid_fence_confirms_nothing() {
    let (rig, bmc) = Rig::single();
    bmc.set().reply = Reply::Ignores;
    let fence = rig.begin_fence("a", "h");
    sleep(secs(1)).await;
    bmc.set().identity = uuid(2);
    bmc.set().answer = Answer::Says(Power::Off);
    assert_eq!(refusal(fence.await.unwrap()), ErrorReason::IdentityMismatch);
    assert!(rig.fence("a", "h").await.is_err());
    assert!(rig.confirm("a", Some("h")).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_hold_does_not_switch_off_a_machine_that_takes_over_its_address() {
    for identity in [Identity::default(), uuid(1)] {
        let bmc = Bmc::new(1);
        let rig = Rig::new([Spec { identity, ..spec("a", &[&bmc]) }]);
        rig.fence("a", "h").await.unwrap();
        bmc.set().identity = uuid(2);
        bmc.set_running(true);
        sleep(secs(60)).await;
        assert!(bmc.is_running());
        assert!(rig.confirm("a", Some("h")).await.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn a_held_machines_address_that_stops_showing_a_uuid_confirms_nothing_and_gets_no_off() {
    for is_running in [false, true] {
        let (rig, bmc) = Rig::single();
        rig.fence("a", "h").await.unwrap();
        bmc.set().identity = Identity::default();
        bmc.set_running(is_running);
        sleep(secs(60)).await;
        assert!(rig.confirm("a", Some("h")).await.is_err());
        assert_eq!(bmc.commands(), [Switch::Off]);

        bmc.set().identity = uuid(1);
        sleep(secs(60)).await;
        rig.confirm("a", Some("h")).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_fence_waits_for_a_uuid_that_goes_missing_unless_the_device_is_unchecked() {
    for unchecked in [false, true] {
        let bmc = Bmc::new(1);
        bmc.set().off_delay = secs(2);
        let rig = Rig::new([Spec { unchecked, ..spec("a", &[&bmc]) }]);
        let fence = rig.begin_fence("a", "h");
        sleep(secs(1)).await;
        bmc.set().identity = Identity::default();
        sleep(secs(8)).await;
        assert_eq!(fence.is_finished(), unchecked);
        bmc.set().identity = uuid(1);
        fence.await.unwrap().unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn joining_a_fence_does_not_skip_the_joiners_own_expectation() {
    let (rig, _bmc) = Rig::single();
    let fence = rig.begin_fence("a", "h");
    sleep(millis(100)).await;
    let joined = rig.fence_as(expecting(&rig, uuid(2)), "h").await;
    assert_eq!(refusal(joined), ErrorReason::IdentityMismatch);
    fence.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_fence_after_a_board_swap_holds_the_machine_that_it_switched_off() {
    let (rig, bmc) = Rig::single();
    rig.status("a").await.unwrap();
    bmc.set().identity = uuid(2);
    let request = Request { expected: uuid(2), ..rig.request("a") };
    rig.fence_as(request, "h").await.unwrap();
    bmc.set_running(true);
    sleep(secs(5)).await;
    assert!(!bmc.is_running());
}

#[tokio::test(start_paused = true)]
async fn the_old_instance_of_a_rebuilt_node_proves_nothing() {
    let old = Bmc::instance("aws:///eu-west-1a/i-0123abcd?instanceStore=discard");
    old.set_running(false);
    let rig = Rig::new([spec("a", &[&old])]);
    let of = |id: &str| Request { expected_instance: Some(id.into()), ..expecting(&rig, uuid(1)) };
    assert_all_refused(&rig, of("i-0123abce"), &[&old]).await;
    assert!(rig.fence_as(of("i-0123abcd"), "h").await.unwrap().identity_verified);
    assert!(!rig.fence_as(expecting(&rig, uuid(1)), "h").await.unwrap().identity_verified);
}

#[tokio::test(start_paused = true)]
async fn the_remedy_for_a_new_motherboard_leaves_the_node_protected() {
    let bmc = Bmc::new(2);
    let mut rig = Rig::new([Spec { identity: uuid(1), ..spec("a", &[&bmc]) }]);
    for expected in [Identity::default(), uuid(2)] {
        let remedy = rig.fence_as(expecting(&rig, expected), "h").await.unwrap_err().remedy;
        assert!(remedy.contains("new motherboard") && !remedy.contains("its own"), "{remedy}");
    }
    rig.reload([Spec { identity: uuid(2), ..spec("a", &[&bmc]) }]);
    assert!(rig.fence_as(expecting(&rig, uuid(2)), "h").await.unwrap().identity_verified);
}
