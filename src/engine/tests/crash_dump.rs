//! The NMI, and the wait for a crash dump.

use std::net::{IpAddr, Ipv4Addr};

use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::engine::Kdump;
use crate::rules::DumpPlan;

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

async fn listening() -> (Rig, Bmc, Kdump) {
    let (bmc, kdump) = (Bmc::new(1).with_nmi(), Kdump::default());
    let mut rig = Rig::new([spec("a", &[&bmc])]);
    rig.kdump = Some(kdump.clone());
    rig.crash(Duration::ZERO).await;
    (rig, bmc, kdump)
}

fn asking(rig: &Rig, nmi: bool) -> Request {
    let plan = DumpPlan { nmi, wait: secs(300), addresses: vec![ADDRESS] };
    Request { crash_dump: Some(plan), ..rig.request("a") }
}

/// Sends so many messages as a crash kernel does, the first after `delay`.
fn dumps(kdump: &Kdump, from: IpAddr, delay: u64, count: u32) -> AbortOnDropHandle<()> {
    let kdump = kdump.clone();
    AbortOnDropHandle::new(tokio::spawn(async move {
        sleep(secs(delay)).await;
        for _ in 0..count {
            kdump.receive(&[0x40, 0x2a, 0x30, 0x1b, 1, 0, 0, 0], from);
            sleep(secs(10)).await;
        }
    }))
}

/// After how many whole seconds the first off went out.
fn off_after(bmc: &Bmc, start: Instant) -> u64 {
    (bmc.set().commands[0].1 - start).as_secs()
}

#[tokio::test(start_paused = true)]
async fn the_off_goes_when_the_messages_stop_never_come_or_outlast_the_wait() {
    let stranger = Ipv4Addr::new(192, 0, 2, 2).into();
    for (from, count, off, words) in [
        (ADDRESS, 9, 20 + 80 + 25, "an NMI was sent; kdump's messages came and stopped"),
        (stranger, 9, 60, "an NMI was sent; no message came from kdump"),
        (ADDRESS, 999, 300, "an NMI was sent; the wait ran out while kdump's messages still came"),
    ] {
        let ((rig, bmc, kdump), start) = (listening().await, Instant::now());
        let _sender = dumps(&kdump, from, 20, count);
        let proof = rig.fence_as(asking(&rig, true), "h").await.unwrap();
        assert_eq!((off_after(&bmc, start), proof.crash_dump.as_str()), (off, words));
        assert!(proof.found_on && !bmc.is_running() && bmc.set().nmis == 1);
        assert_eq!(rig.events(EventKind::SendingNmi)[0].actor, "alice");
        assert_eq!(rig.events(EventKind::CrashDump).pop().unwrap().message, words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_dumping_already_or_is_off_gets_no_nmi() {
    let ((rig, bmc, kdump), start) = (listening().await, Instant::now());
    let _sender = dumps(&kdump, ADDRESS, 0, 3);
    sleep(secs(5)).await;
    rig.fence_as(asking(&rig, true), "h").await.unwrap();
    assert_eq!((off_after(&bmc, start), bmc.set().nmis), (45, 0));

    let ((rig, bmc, _), start) = (listening().await, Instant::now());
    bmc.set_running(false);
    rig.fence_as(asking(&rig, true), "h").await.unwrap();
    assert_eq!((off_after(&bmc, start), bmc.set().nmis), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn without_an_nmi_the_crash_kernel_has_a_minute_from_the_last_sign_of_life() {
    for (alive_ago, off) in [(Some(15), 45), (Some(60), 0), (None, 0)] {
        let ((rig, bmc, _), start) = (listening().await, Instant::now());
        let request = Request { alive_ago: alive_ago.map(secs), ..asking(&rig, false) };
        rig.fence_as(request, "h").await.unwrap();
        assert_eq!((off_after(&bmc, start), bmc.set().nmis), (off, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_before_the_first_message_does_not_end_a_wait_without_an_nmi() {
    for (messages, off) in [(5, 12 + 40 + 25), (0, 7 + 60)] {
        let ((mut rig, bmc, kdump), start) = (listening().await, Instant::now());
        let _sender = dumps(&kdump, ADDRESS, 12, messages);
        let request = Request { alive_ago: Some(secs(10)), ..asking(&rig, false) };
        assert!(tokio::time::timeout(secs(6), rig.fence_as(request, "h")).await.is_err());
        rig.crash(secs(1)).await;
        sleep(secs(100)).await;
        assert_eq!((off_after(&bmc, start), rig.hold_states()), (off, vec![HoldState::Confirmed]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_gateway_that_cannot_listen_waits_in_full_only_after_an_nmi() {
    for (bmc, off) in [(Bmc::new(1).with_nmi(), 300), (Bmc::new(1), 0)] {
        let (rig, start) = (Rig::new([spec("a", &[&bmc])]), Instant::now());
        let proof = rig.fence_as(asking(&rig, true), "h").await.unwrap();
        assert_eq!(off_after(&bmc, start), off);
        assert_eq!(proof.crash_dump.starts_with("no NMI was sent"), off == 0);
    }
}

#[tokio::test(start_paused = true)]
async fn retries_and_restarts_bring_no_second_nmi_and_no_longer_wait() {
    let ((mut rig, bmc, kdump), start) = (listening().await, Instant::now());
    let _sender = dumps(&kdump, ADDRESS, 70, 999);
    for _ in 0..4 {
        let call = rig.fence_as(asking(&rig, true), "h");
        assert!(tokio::time::timeout(secs(40), call).await.is_err());
        rig.crash(secs(1)).await;
    }
    bmc.set().reply = Reply::Declines(ErrorKind::Refused);
    assert_eq!(refusal(rig.fence_as(asking(&rig, true), "h").await), ErrorReason::DeviceRefused);
    assert_eq!((off_after(&bmc, start), rig.hold_states()), (300, vec![HoldState::Unconfirmed]));

    bmc.revive();
    rig.fence_as(asking(&rig, true), "h").await.unwrap();
    assert!(bmc.set().nmis == 1 && start.elapsed() < secs(310));
}

#[tokio::test(start_paused = true)]
async fn a_second_device_gets_the_nmi_only_if_the_first_surely_did_nothing() {
    for (reply, nmis) in [(Reply::Declines(ErrorKind::Refused), [0, 1]), (Reply::Silent, [1, 0])] {
        let first = Bmc::new(1).with_nmi();
        let second = first.twin("second").with_nmi();
        first.set().replies.push_back(reply);
        let rig = Rig::new([spec("a", &[&first, &second])]);
        rig.fence_as(asking(&rig, true), "h").await.unwrap();
        assert_eq!([first.set().nmis, second.set().nmis], nmis);
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_refuses_an_off_refuses_the_nmi() {
    let (rig, bmc, _) = listening().await;
    let stranger = Request { expected: fakes::uuid(9), ..asking(&rig, true) };
    assert_eq!(refusal(rig.fence_as(stranger, "1").await), ErrorReason::IdentityMismatch);
    rig.release("a", "2").await.unwrap();
    assert_eq!(refusal(rig.fence_as(asking(&rig, true), "2").await), ErrorReason::HoldReleased);
    rig.gateway.set_maintenance(rig.request("a"), secs(60)).await.unwrap();
    assert_eq!(refusal(rig.fence_as(asking(&rig, true), "3").await), ErrorReason::InMaintenance);

    let rig = Rig::with(vec![spec("a", &[&bmc])], vec![at_most(0)]);
    assert_eq!(refusal(rig.fence_as(asking(&rig, true), "4").await), ErrorReason::BudgetExceeded);
    assert_eq!((bmc.set().nmis, rig.holds().len()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_nmi_keeps_its_budget_and_proves_nothing_and_a_release_ends_the_wait() {
    let bmc = Bmc::new(1).with_nmi();
    let rig = Rig::with(vec![spec("a", &[&bmc]), spec("b", &[&Bmc::new(2)])], vec![at_most(1)]);
    let meanwhile = async {
        sleep(secs(200)).await;
        assert_eq!(refusal(rig.off("b").await), ErrorReason::BudgetExceeded);
        assert_eq!(refusal(rig.confirm("a", Some("h")).await), ErrorReason::NotOff);
        assert!(!rig.release("a", "h").await.unwrap().off_may_have_been_sent);
    };
    let (fenced, ()) = tokio::join!(rig.fence_as(asking(&rig, true), "h"), meanwhile);
    assert_eq!(refusal(fenced), ErrorReason::HoldReleased);
    sleep(secs(300)).await;
    assert!(bmc.commands().is_empty() && bmc.set().nmis == 1);
}

#[tokio::test(start_paused = true)]
async fn another_callers_off_does_not_wait_and_the_wait_costs_no_outlet() {
    let (bmc, outlet, start) = (Bmc::new(1).with_nmi(), Bmc::outlet(1), Instant::now());
    let rig = Rig::new([rig::Spec { feeds: vec![outlet.clone()], ..spec("a", &[&bmc]) }]);
    let by_hand = async {
        sleep(secs(100)).await;
        rig.off("a").await.unwrap();
    };
    let (proof, ()) = tokio::join!(rig.fence_as(asking(&rig, true), "1"), by_hand);
    assert!(proof.unwrap().crash_dump.contains("went off") && start.elapsed() < secs(110));

    rig.release("a", "1").await.unwrap();
    rig.on("a").await.unwrap();
    rig.fence_as(asking(&rig, true), "2").await.unwrap();
    assert!(!outlet.commands().contains(&Switch::Off));
}
