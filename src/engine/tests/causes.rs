//! What devices say of a boot, and their event logs.

use fencegate_drivers::{Boot, BootStage, LogEntry, Severity};

use super::*;

fn with_log(number: u8) -> Bmc {
    let entry = |at| LogEntry::new(None, Severity::Critical, "SEL", &format!("fault {at}"));
    Bmc::new(number).with_log((0..5).map(entry).collect())
}

#[tokio::test(start_paused = true)]
async fn a_status_says_for_how_long_the_boot_has_looked_the_same_from_any_callers_readings() {
    let (rig, bmc) = Rig::single();
    let boot = async || {
        let boot = rig.status("a").await.unwrap().boot?;
        Some((boot.in_firmware, boot.changed, boot.steady_duration?.seconds))
    };
    assert_eq!(boot().await, None);
    bmc.set().boot = Some(Boot::new(BootStage::Booting, "Stuck", "monday"));
    rig.check("a").await;
    sleep(secs(100)).await;
    assert_eq!(boot().await, Some((true, false, 100)));

    // A failed reading is no change.
    bmc.set().script.push_back(Answer::Fails(ErrorKind::Device));
    assert!(rig.status("a").await.is_err());
    assert_eq!(boot().await, Some((true, false, 100)));

    bmc.set().boot = Some(Boot::new(BootStage::Booting, "Stuck", "tuesday"));
    assert_eq!(boot().await, Some((true, true, 0)));
    sleep(secs(30)).await;
    assert_eq!(boot().await, Some((true, true, 30)));
}

#[tokio::test(start_paused = true)]
async fn the_log_is_read_once_after_the_proof_even_if_the_hold_goes_at_once() {
    let bmcs = [with_log(1), with_log(2)];
    let rig = Rig::new([spec("a", &[&bmcs[0]]), spec("b", &[&bmcs[1]])]);
    assert!(rig.fence("a", "h").await.unwrap().has_event_log);
    rig.fence("b", "h").await.unwrap();
    rig.release("b", "h").await.unwrap();
    assert!(bmcs.iter().all(|bmc| bmc.set().log_reads.is_empty()));
    sleep(secs(10)).await;

    rig.fence("a", "h").await.unwrap();
    bmcs[0].set_running(true);
    sleep(secs(60)).await;
    assert!(bmcs.iter().all(|bmc| bmc.set().log_reads.len() == 1));
    let [first, _] = &rig.events(EventKind::EventLog)[..] else { panic!("not one for each") };
    let last = &first.log_entries[4];
    assert_eq!([&first.hold_id, &last.severity, &last.message], ["h", "critical", "fault 4"]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_device_is_left_to_the_watch_and_the_power_on() {
    let bmc = with_log(1).serial(secs(6));
    let rig = Rig::new([spec("a", &[&bmc])]);
    rig.fence_as(rig.request_within("a", secs(120)), "h").await.unwrap();
    sleep(secs(600)).await;
    rig.release("a", "h").await.unwrap();
    rig.gateway.power_on(rig.request_within("a", secs(120))).await.unwrap();
    assert_eq!(bmc.set().log_reads, []);
    sleep(secs(60)).await;
    assert_eq!(rig.events(EventKind::EventLog)[0].log_entries.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn a_log_that_turns_out_slow_costs_a_breach_one_request() {
    let bmc = with_log(1).serial(millis(100));
    bmc.set().log_delay = secs(4);
    let rig = Rig::new([spec("a", &[&bmc])]);
    rig.fence("a", "h").await.unwrap();
    while bmc.set().log_reads.is_empty() {
        sleep(millis(100)).await;
    }
    bmc.set_running(true);
    sleep(secs(6)).await;
    assert!(!bmc.is_running());
    sleep(secs(600)).await;
    assert_eq!(bmc.set().log_reads.len(), 1);

    rig.release("a", "h").await.unwrap();
    sleep(secs(60)).await;
    assert_eq!(rig.events(EventKind::EventLog)[0].log_entries.len(), 5);
}

#[tokio::test(start_paused = true)]
async fn after_a_storm_of_fences_the_logs_are_read_a_few_at_a_time() {
    let bmcs = Vec::from_iter((0..40).map(with_log));
    bmcs.iter().for_each(|bmc| bmc.set().log_delay = millis(400));
    let names = Vec::from_iter((0..40).map(|number| format!("m{number}")));
    let rig = Rig::new(Vec::from_iter(names.iter().zip(&bmcs).map(|(it, bmc)| spec(it, &[bmc]))));
    futures::future::try_join_all(names.iter().map(|name| rig.fence(name, "h"))).await.unwrap();
    sleep(secs(6)).await;
    assert_eq!(bmcs.iter().filter(|bmc| !bmc.set().log_reads.is_empty()).count(), 16);
    sleep(secs(10)).await;
    assert_eq!(rig.events(EventKind::EventLog).len(), 40);
}
