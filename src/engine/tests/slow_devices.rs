//! BMCs that take seconds over each request, and serve one at a time. All settings are defaults.

use super::rig::Spec;
use super::*;

fn slow(latency: Duration) -> (Rig, Bmc) {
    let bmc = Bmc::new(1).serial(latency);
    (Rig::new([Spec { probes: true, ..spec("a", &[&bmc]) }]), bmc)
}

async fn fence(rig: &Rig) -> v1::Confirmation {
    rig.fence_as(Request { timeout: None, ..rig.request("a") }, "h").await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn any_that_answers_within_15_seconds_is_fenced_whenever_the_call_comes() {
    for (latency, moment) in
        [1, 4, 6, 15].into_iter().flat_map(|it| (0..24).map(move |at| (it, at * 3)))
    {
        let (rig, bmc) = slow(secs(latency));
        sleep(secs(moment)).await;
        fence(&rig).await;
        assert_eq!(
            (bmc.is_running(), bmc.commands()),
            (false, vec![Switch::Off]),
            "{latency} {moment}"
        );
        rig.gateway.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn one_that_turns_slow_just_before_the_fence_is_fenced() {
    let (rig, bmc) = slow(millis(20));
    sleep(secs(10)).await;
    bmc.set().latency = secs(15);
    fence(&rig).await;
    assert!(!bmc.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_fence_of_a_running_machine_costs_at_most_five_requests() {
    for latency in [millis(20), millis(300), secs(4)] {
        let (rig, bmc) = slow(latency);
        bmc.set().off_delay = Duration::ZERO;
        sleep(secs(30)).await;
        bmc.set().reads.clear();
        fence(&rig).await;
        let reads = bmc.set().reads.len();
        assert!(reads + bmc.commands().len() <= 5, "{reads} readings at {latency:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn at_four_seconds_a_request_a_proof_and_the_answer_to_a_breach_take_at_most_twenty() {
    for moment in (0..80).map(|at| millis(at * 900)) {
        let (rig, bmc) = slow(secs(4));
        fence(&rig).await;
        sleep(moment).await;
        let start = Instant::now();
        rig.confirm("a", Some("h")).await.unwrap();
        assert!(start.elapsed() <= secs(20), "{:?} at {moment:?}", start.elapsed());

        sleep(moment).await;
        bmc.set_running(true);
        sleep(secs(20)).await;
        assert!(!bmc.is_running(), "at {moment:?}");
        rig.gateway.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn status_and_check_wait_for_it_and_check_says_how_long_a_fence_takes() {
    let (rig, _bmc) = slow(secs(6));
    assert_eq!(rig.status("a").await.unwrap().failed_attempts, []);
    let report = rig.check("a").await;
    assert_eq!((report.fit, report.fence_duration.unwrap().seconds), (true, 25));
}

#[tokio::test(start_paused = true)]
async fn it_keeps_its_veto_and_its_outlets_once_it_is_known_to_be_slow() {
    let (liar, outlet) = (Bmc::new(1), Bmc::outlet(1));
    let witness = liar.twin("witness").serial(secs(8));
    let rig = Rig::new([spec("a", &[&liar, &witness])]);
    rig.check("a").await;
    liar.set().answer = Answer::Says(Power::Off);
    assert_eq!(refusal(rig.confirm("a", None).await), ErrorReason::NotOff);

    let rig = Rig::new([Spec { feeds: vec![outlet.clone()], ..spec("a", &[&witness]) }]);
    rig.check("a").await;
    assert_eq!((fence(&rig).await.basis(), outlet.commands()), (v1::Basis::Readings, vec![]));
}

#[tokio::test(start_paused = true)]
async fn it_holds_up_the_off_through_another_device_only_for_device_timeout() {
    let first = Bmc::new(1).serial(secs(15));
    let second = first.twin("second");
    let rig = Rig::new([spec("a", &[&first, &second])]);
    rig.check("a").await;
    let _fence = rig.begin_fence("a", "h");
    sleep(secs(6)).await;
    assert!(!second.is_running());
}

#[tokio::test(start_paused = true)]
async fn one_lost_request_to_a_quick_device_costs_only_device_timeout() {
    let (rig, bmc) = Rig::single();
    rig.status("a").await.unwrap();
    bmc.set().script = [Answer::Silent].into();
    rig.fence_as(rig.request_within("a", secs(8)), "h").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_watch_goes_blind_although_new_calls_keep_cutting_its_readings_short() {
    let bmc = Bmc::new(1);
    bmc.set().latency = secs(2);
    let rig = Rig::new([spec("a", &[&bmc])]);
    rig.fence("a", "h").await.unwrap();
    bmc.set().answer = Answer::Silent;
    for _ in 0..3 {
        let request = Request { timeout: Some(secs(8)), ..rig.request("a") };
        rig.gateway.confirm_off(request).await.unwrap_err();
    }
    assert!(rig.holds()[0].blind);
}

/// When a machine that takes 3 s to go off was read meanwhile, from the reply to the command.
async fn readings_while_it_runs(queued: Duration) -> Vec<Duration> {
    let (rig, bmc) = Rig::single();
    bmc.set().off_delay = secs(3);
    bmc.set().queued = queued;
    fence(&rig).await;
    let behaviour = bmc.set();
    let replied = behaviour.commands[0].1 + behaviour.latency;
    let times = behaviour.reads.iter().filter_map(|at| at.checked_duration_since(replied));
    times.filter(|time| *time < secs(3)).collect()
}

#[tokio::test(start_paused = true)]
async fn short_delays_of_the_readings_after_an_off_do_not_add_up() {
    let expected = Vec::from_iter((0..12).map(|n| millis(n * 250 + if n == 0 { 30 } else { 34 })));
    assert_eq!(readings_while_it_runs(millis(30)).await, expected);
}

#[tokio::test(start_paused = true)]
async fn while_readings_queue_up_a_running_machine_is_asked_about_once_a_second() {
    assert_eq!(readings_while_it_runs(millis(300)).await, [300, 1554, 2804].map(millis));
}
