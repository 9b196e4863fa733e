//! What one device's readings prove, and when an off is sent.

use super::rig::time;
use super::*;

#[tokio::test(start_paused = true)]
async fn a_fence_returns_readings_from_after_the_command_that_span_settle() {
    let (rig, bmc) = Rig::single();
    let proof = rig.fence("a", "h").await.unwrap();
    assert!(!bmc.is_running());
    assert_eq!(bmc.commands(), [Switch::Off]);
    assert!(proof.found_on && proof.held);
    assert_eq!((proof.basis(), proof.device.as_str()), (v1::Basis::Readings, "fake://bmc-1"));
    assert!(proof.readings.iter().all(|reading| reading.power() == v1::Power::Off));
    let (first, last) = (&proof.readings[0], proof.readings.last().unwrap());
    assert!(time(last.start_time) >= time(first.end_time) + secs(1));
    assert!(time(first.start_time) > time(proof.attempts[0].start_time));
    assert_eq!(proof.off_since_time, first.end_time);
}

#[tokio::test(start_paused = true)]
async fn nothing_but_off_confirms() {
    let powers = [Power::On, Power::Changing, Power::Suspended, Power::Unknown];
    let mut cases = powers.map(|power| (Answer::Says(power), ErrorReason::NotOff)).to_vec();
    cases.extend([
        (Answer::Silent, ErrorReason::Unreachable),
        (Answer::Fails(ErrorKind::NotFound), ErrorReason::MachineNotFound),
        (Answer::Fails(ErrorKind::Device), ErrorReason::DeviceError),
        (Answer::Fails(ErrorKind::Auth), ErrorReason::DeviceAuthFailed),
    ]);
    for (answer, reason) in cases {
        let (rig, bmc) = Rig::single();
        bmc.set().answer = answer;
        assert_eq!(refusal(rig.fence("a", "h").await), reason, "{answer:?}");
        assert_eq!(refusal(rig.off("a").await), reason, "{answer:?}");
        assert_eq!(refusal(rig.confirm("a", None).await), reason, "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_commands_success_proves_nothing_and_it_is_sent_again() {
    let (rig, bmc) = Rig::single();
    bmc.set().reply = Reply::Ignores;
    let failure = rig.fence("a", "h").await.unwrap_err();
    assert_eq!(failure.reason(), ErrorReason::NotOff);
    assert_eq!(failure.message, "fake://bmc-1 says On after a hard off");
    assert!(failure.may_have_taken_effect);
    assert_eq!((bmc.commands().len(), failure.attempts[0].count), (6, 6));
}

#[tokio::test(start_paused = true)]
async fn off_readings_count_only_if_consecutive() {
    let breaks = [Answer::Truth, Answer::Says(Power::Unknown), Answer::Fails(ErrorKind::Device)];
    for interruption in breaks {
        let (rig, bmc) = Rig::single();
        let off = Answer::Says(Power::Off);
        bmc.set().reply = Reply::Ignores;
        bmc.set().script = [off, off, interruption].repeat(100).into();
        assert!(rig.fence("a", "h").await.is_err(), "{interruption:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_slow_off_reading_is_not_enough() {
    let (rig, bmc) = Rig::single();
    bmc.set().latency = secs(3);
    bmc.set().script = [Answer::Says(Power::Off)].into();
    assert_eq!(refusal(rig.confirm("a", None).await), ErrorReason::NotOff);
}

#[tokio::test(start_paused = true)]
async fn a_stale_off_does_not_spare_the_machine_its_off() {
    let (rig, bmc) = Rig::single();
    bmc.set().answer = Answer::Says(Power::Off);
    rig.fence("a", "h").await.unwrap();
    assert!(!bmc.is_running());
}

#[tokio::test(start_paused = true)]
async fn readings_from_before_the_commands_reply_do_not_count() {
    let (rig, bmc) = Rig::single();
    bmc.set().answer = Answer::Says(Power::Off);
    bmc.set().reply = Reply::ObeysSilently;
    bmc.set().off_delay = millis(5500);
    rig.fence("a", "h").await.unwrap();
    assert!(!bmc.is_running());
}

#[tokio::test(start_paused = true)]
async fn an_off_that_never_went_out_or_met_a_busy_device_is_sent_again() {
    for reply in [Reply::Unreachable, Reply::Declines(ErrorKind::Busy)] {
        let (rig, bmc) = Rig::single();
        bmc.set().answer = Answer::Says(Power::Off);
        bmc.set().replies = [reply; 2].into();
        rig.fence("a", "h").await.unwrap();
        assert!(!bmc.is_running(), "{reply:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn whatever_the_reply_the_readings_decide() {
    let declined = [ErrorKind::Device, ErrorKind::Busy, ErrorKind::Refused].map(Reply::Declines);
    for reply in declined.into_iter().chain([Reply::ObeysButFails, Reply::Silent]) {
        let (rig, bmc) = Rig::single();
        bmc.set_running(false);
        bmc.set().reply = reply;
        assert!(!rig.fence("a", "h").await.unwrap().found_on, "{reply:?}");
        assert!(!bmc.commands().is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_off_fails_at_once_and_leaves_no_hold() {
    let (rig, bmc) = Rig::single();
    bmc.set().reply = Reply::Declines(ErrorKind::Refused);
    let start = Instant::now();
    let failure = rig.fence("a", "h").await.unwrap_err();
    assert_eq!(
        (failure.reason(), failure.may_have_taken_effect),
        (ErrorReason::DeviceRefused, false)
    );
    assert!(start.elapsed() < secs(1));
    assert_eq!((bmc.commands().len(), rig.holds().len()), (1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_reading_begun_before_the_call_does_not_count() {
    let (rig, bmc) = Rig::single();
    bmc.set_running(false);
    bmc.set().latency = secs(3);
    let later = async {
        sleep(secs(1)).await;
        let arrived = std::time::SystemTime::from(rig.wall) + secs(1);
        assert!(time(rig.confirm("a", None).await.unwrap().readings[0].start_time) >= arrived);
    };
    tokio::join!(rig.confirm("a", None), later).0.unwrap();
}

#[tokio::test(start_paused = true)]
async fn life_seen_by_another_call_starts_the_settling_anew() {
    let (rig, bmc) = Rig::single();
    bmc.set_running(false);
    let start = Instant::now();
    let glimpse = async {
        sleep(millis(900)).await;
        bmc.set().script = [Answer::Says(Power::Changing)].into();
        assert_eq!(rig.status("a").await.unwrap().power(), v1::Power::Changing);
    };
    tokio::join!(rig.confirm("a", None), glimpse).0.unwrap();
    assert!(start.elapsed() > millis(1900));
}

#[tokio::test(start_paused = true)]
async fn confirm_off_sends_nothing_fails_at_once_on_on_and_waits_out_changing() {
    let (rig, bmc) = Rig::single();
    let start = Instant::now();
    assert_eq!(refusal(rig.confirm("a", None).await), ErrorReason::NotOff);
    assert_eq!(start.elapsed(), millis(20));

    bmc.set_running(false);
    bmc.set().script = [Answer::Says(Power::Changing); 20].into();
    assert!(!rig.confirm("a", None).await.unwrap().held);
    assert_eq!(bmc.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn concurrent_status_calls_share_a_reading_and_later_ones_do_not() {
    let (rig, bmc) = Rig::single();
    futures::future::try_join_all((0..50).map(|_| rig.status("a"))).await.unwrap();
    assert_eq!(bmc.set().reads.len(), 1);
    bmc.set_running(false);
    assert_eq!(rig.status("a").await.unwrap().power(), v1::Power::Off);
}

#[tokio::test(start_paused = true)]
async fn a_status_does_not_show_an_off_that_a_second_source_has_yet_to_agree_with() {
    let (rig, bmc) = Rig::single();
    bmc.set().script.push_back(Answer::ProvisionalOff);
    assert_eq!(rig.status("a").await.unwrap().power(), v1::Power::On);
}

#[tokio::test(start_paused = true)]
async fn what_a_reading_cannot_rule_out_is_in_the_confirmation_and_the_history() {
    let (rig, bmc) = Rig::single();
    bmc.set().caveat = Some("it may have lost track");
    assert_eq!(rig.fence("a", "h").await.unwrap().caveat, "it may have lost track");
    assert!(rig.events(EventKind::ConfirmedOff)[0].message.ends_with("it may have lost track"));
}

#[tokio::test(start_paused = true)]
async fn a_fence_that_runs_out_its_time_says_why_its_off_failed() {
    let (rig, bmc) = Rig::single();
    bmc.set().off_delay = secs(1000);
    bmc.set().reply = Reply::ObeysButFails;
    let message = rig.fence("a", "h").await.unwrap_err().message;
    assert!(message.ends_with("the last off failed: internal error"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_reading_that_crosses_the_command_costs_the_fence_no_pause() {
    let (rig, bmc) = Rig::single();
    bmc.set().off_delay = secs(0);
    let crossing = async {
        while bmc.commands().is_empty() {
            sleep(millis(1)).await;
        }
        sleep(millis(10)).await;
        rig.status("a").await.unwrap();
    };
    let start = Instant::now();
    tokio::join!(rig.fence("a", "h"), crossing).0.unwrap();
    assert!(start.elapsed() < millis(1200), "{:?}", start.elapsed());
}
