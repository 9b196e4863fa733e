//! The dry run and the background probes.

use fencegate_drivers::Error;

use super::fakes::uuid;
use super::rig::Spec;
use super::*;

#[tokio::test(start_paused = true)]
async fn a_check_names_the_obstacle_and_switches_nothing() {
    let (rig, bmc) = Rig::single();
    assert!(rig.check("a").await.fit);
    for (answer, reason) in [
        (Answer::Silent, ErrorReason::Unreachable),
        (Answer::Fails(ErrorKind::Auth), ErrorReason::DeviceAuthFailed),
        (Answer::Fails(ErrorKind::Ambiguous), ErrorReason::AmbiguousTarget),
        (Answer::Says(Power::Unknown), ErrorReason::DeviceError),
    ] {
        bmc.set().script = [answer].into();
        let report = rig.check("a").await;
        assert_eq!((report.fit, report.error()), (false, reason));
    }
    bmc.set().permission = Err(Error::new(ErrorKind::Refused, "read-only account"));
    assert_eq!(rig.check("a").await.message, "fake://bmc-1: read-only account");
    assert_eq!(bmc.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn a_dead_second_device_is_reported_and_is_an_obstacle_only_under_confirm_all() {
    for confirm_all in [false, true] {
        let bmc = Bmc::new(1);
        let dead = bmc.twin("dead");
        dead.die();
        let rig = Rig::new([Spec { confirm_all, ..spec("a", &[&bmc, &dead]) }]);
        let report = rig.check("a").await;
        assert_eq!(report.fit, !confirm_all);
        assert!(report.checks.iter().any(|check| check.error() == ErrorReason::Unreachable));
    }
}

#[tokio::test(start_paused = true)]
async fn probes_record_a_fault_once_and_its_end() {
    let bmc = Bmc::new(1);
    let rig = Rig::new([Spec { probes: true, ..spec("a", &[&bmc]) }]);
    sleep(secs(30)).await;
    bmc.set().answer = Answer::Fails(ErrorKind::Auth);
    sleep(secs(600)).await;
    assert_eq!(Lists(&rig.gateway).census().unfit, 1);
    bmc.revive();
    sleep(secs(61)).await;
    let listed = Lists(&rig.gateway).targets(&Scope::default(), "", 10).items;
    assert!(listed[0].last_probe.as_ref().unwrap().fit);
    assert_eq!(rig.events(EventKind::ProbeFailed).len(), 1);
    assert_eq!(rig.events(EventKind::ProbeRecovered).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn probes_begin_soon_and_then_spread_over_the_interval() {
    let bmcs: Vec<_> = (0..6).map(Bmc::new).collect();
    let probed = |(at, bmc): (usize, &Bmc)| Spec { probes: true, ..spec(&at.to_string(), &[bmc]) };
    let start = Instant::now();
    let _rig = Rig::new(bmcs.iter().enumerate().map(probed).collect::<Vec<_>>());
    sleep(secs(119)).await;
    for (at, bmc) in (0..).zip(&bmcs) {
        let seconds: Vec<_> =
            bmc.set().reads.iter().map(|read| (*read - start).as_secs()).collect();
        assert_eq!(seconds, [0, 60 + 10 * at]);
    }
}

fn listed(rig: &Rig) -> v1::Target {
    Lists(&rig.gateway).targets(&Scope::default(), "", 10).items.remove(0)
}

#[tokio::test(start_paused = true)]
async fn a_newer_check_becomes_the_verdict_and_raises_an_alert_only_where_a_probe_would_end_it() {
    for probes in [true, false] {
        let bmc = Bmc::new(1);
        let rig = Rig::new([Spec { probes, ..spec("a", &[&bmc]) }]);
        sleep(secs(20)).await;
        assert_eq!(listed(&rig).last_probe.map(|it| it.fit), probes.then_some(true));
        bmc.set().answer = Answer::Fails(ErrorKind::Auth);
        rig.check("a").await;
        sleep(secs(7)).await;
        let target = listed(&rig);
        assert_eq!(target.last_probe.unwrap().error(), ErrorReason::DeviceAuthFailed);
        assert_eq!(target.last_probe_age.unwrap().seconds, 7);
        assert_eq!(Lists(&rig.gateway).census().unfit, usize::from(probes));
        assert_eq!(rig.events(EventKind::ProbeFailed).len(), usize::from(probes));
        bmc.revive();
        rig.check("a").await;
        assert!(listed(&rig).last_probe.unwrap().fit);
    }
}

#[tokio::test(start_paused = true)]
async fn a_check_that_expects_another_machine_leaves_the_verdict_alone() {
    let bmc = Bmc::new(1);
    let rig = Rig::new([Spec { probes: true, ..spec("a", &[&bmc]) }]);
    sleep(secs(20)).await;
    let before = listed(&rig).last_probe.unwrap();
    let check = |expected| rig.gateway.check(Request { expected, ..rig.request("a") });
    assert_eq!(check(uuid(2)).await.unwrap().error(), ErrorReason::IdentityMismatch);
    assert_eq!(listed(&rig).last_probe.unwrap(), before);
    assert_eq!(rig.events(EventKind::ProbeFailed).len(), 0);

    assert!(check(uuid(1)).await.unwrap().fit);
    assert_ne!(listed(&rig).last_probe.unwrap().check_time, before.check_time);
}
