//! Times in which no caller can switch a machine off.

use super::rig::Spec;
use super::*;
use crate::views::Outcome;

const HOUR: Duration = secs(3600);
const END: Duration = Duration::ZERO;
const REFUSED: ErrorReason = ErrorReason::InMaintenance;

async fn set(rig: &Rig, name: &str, length: Duration) -> Outcome<v1::SetMaintenanceResponse> {
    let request = Request { reason: "firmware".into(), ..rig.request(name) };
    rig.gateway.set_maintenance(request, length).await
}

#[tokio::test(start_paused = true)]
async fn no_off_goes_out_until_the_time_has_run_out() {
    let (rig, bmc) = Rig::single();
    assert!(!set(&rig, "a", HOUR).await.unwrap().power_off_pending);
    assert_eq!(refusal(rig.off("a").await), REFUSED);
    let overriding = Request { override_budget: true, ..rig.request("a") };
    let refused = rig.fence_as(overriding, "h").await.unwrap_err();
    assert!(refused.reason() == REFUSED && !refused.may_have_taken_effect);
    assert!(refused.message.contains("until 2030-01-01T01:00:00Z"), "{}", refused.message);
    assert!(refused.remedy.contains("fencegate maintenance a --end"));

    sleep(HOUR - secs(5)).await;
    assert_eq!(refusal(rig.fence("a", "h").await), REFUSED);
    assert!(bmc.commands().is_empty() && rig.holds().is_empty());
    sleep(secs(7)).await;
    assert_eq!(rig.events(EventKind::MaintenanceEnded)[0].actor, "(gateway)");
    rig.fence("a", "h").await.unwrap();
    assert!(!rig.disk().records.keys().any(|key| key.starts_with("maintenance/")));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_off_or_attested_is_not_held_but_can_be_read_and_started() {
    let (rig, bmc) = Rig::single();
    bmc.set_running(false);
    set(&rig, "a", HOUR).await.unwrap();
    assert_eq!(refusal(rig.fence_if_off("a", "h").await), REFUSED);
    assert!(!rig.confirm("a", None).await.unwrap().held);
    bmc.die();
    rig.attest("a").await.unwrap();
    assert_eq!(refusal(rig.fence("a", "h").await), REFUSED);
    bmc.revive();
    rig.on("a").await.unwrap();
    assert_eq!(bmc.commands(), [Switch::On]);
}

#[tokio::test(start_paused = true)]
async fn it_shows_in_status_check_and_the_list_even_while_the_device_is_silent() {
    let (rig, bmc) = Rig::single();
    let maintenance = set(&rig, "a", HOUR).await.unwrap().maintenance;
    assert_eq!(maintenance.as_ref().unwrap().reason, "firmware");
    assert_eq!(rig.status("a").await.unwrap().maintenance, maintenance);
    let listed = Lists(&rig.gateway).targets(&Scope::default(), "", 1).items.remove(0);
    assert_eq!(listed.maintenance, maintenance);
    bmc.die();
    let silent = rig.status("a").await.unwrap_err();
    assert_eq!((silent.reason(), silent.maintenance), (ErrorReason::Unreachable, maintenance));
    assert_eq!(rig.check("a").await.error(), REFUSED);
}

#[tokio::test(start_paused = true)]
async fn a_second_call_replaces_the_time_and_zero_ends_it() {
    let (rig, _bmc) = Rig::single();
    assert_eq!(set(&rig, "a", END).await.unwrap(), v1::SetMaintenanceResponse::default());
    let first = set(&rig, "a", HOUR).await.unwrap().maintenance;
    assert_eq!(set(&rig, "a", secs(10)).await.unwrap().previous, first);
    sleep(secs(10)).await;
    assert!(rig.check("a").await.fit);
    set(&rig, "a", HOUR).await.unwrap();
    assert_eq!(set(&rig, "a", END).await.unwrap().maintenance, None);
    rig.off("a").await.unwrap();
    let count = |kind| rig.events(kind).len();
    assert_eq!([EventKind::MaintenanceStarted, EventKind::MaintenanceEnded].map(count), [3, 2]);
}

#[tokio::test(start_paused = true)]
async fn it_follows_the_machine_through_a_crash_a_new_name_and_a_new_address() {
    let (mut rig, bmc) = Rig::single();
    set(&rig, "a", HOUR).await.unwrap();
    rig.status("a").await.unwrap();
    sleep(secs(1)).await;
    rig.specs = vec![spec("b", &[&bmc.twin("moved")]), spec("a", &[&Bmc::new(2)])];
    rig.crash(HOUR / 2).await;
    assert_eq!(refusal(rig.fence("b", "h").await), REFUSED);
    assert!(bmc.is_running());
    // Until it is read, the machine that now has the name may be the same one.
    assert_eq!(refusal(rig.off("a").await), REFUSED);
    rig.status("a").await.unwrap();
    rig.off("a").await.unwrap();
    sleep(HOUR / 2).await;
    rig.fence("b", "h").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_clock_that_went_back_prolongs_it_by_no_more_than_its_length() {
    let (mut rig, _bmc) = Rig::single();
    set(&rig, "a", HOUR).await.unwrap();
    rig.wall -= HOUR * 1000;
    rig.crash(secs(1)).await;
    assert_eq!(refusal(rig.off("a").await), REFUSED);
    sleep(HOUR).await;
    rig.off("a").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_alias_can_end_it_but_a_twin_with_the_same_uuid_cannot() {
    let (bmc, twin) = (Bmc::new(1), Bmc::new(2));
    twin.set().identity = bmc.set().identity.clone();
    let rig = Rig::new([spec("a", &[&bmc]), spec("alias", &[&bmc]), spec("twin", &[&twin])]);
    rig.status("a").await.unwrap();
    set(&rig, "a", HOUR).await.unwrap();
    for name in ["alias", "twin"] {
        assert_eq!(refusal(rig.off(name).await), REFUSED);
    }
    assert_eq!(set(&rig, "twin", END).await.unwrap().maintenance.unwrap().target, "a");
    assert_eq!(set(&rig, "alias", END).await.unwrap().maintenance, None);
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_or_breached_hold_refuses_it_and_goes_on_answering_breaches() {
    let (rig, bmc) = Rig::single();
    rig.fence("a", "h").await.unwrap();
    assert_eq!(refusal(set(&rig, "a", HOUR).await), ErrorReason::Held);
    bmc.set().reply = Reply::Ignores;
    bmc.set_running(true);
    sleep(secs(3)).await;
    assert_eq!(rig.hold_states(), [HoldState::Breached]);
    assert_eq!(refusal(set(&rig, "a", HOUR).await), ErrorReason::Held);
    bmc.revive();
    sleep(secs(10)).await;
    assert!(!bmc.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_hold_on_what_turns_out_to_be_the_same_machine_still_answers_a_breach() {
    let bmc = Bmc::new(1);
    let rig = Rig::new([spec("a", &[&bmc]), spec("b", &[&bmc.twin("other")])]);
    rig.fence("a", "h").await.unwrap();
    set(&rig, "b", HOUR).await.unwrap();
    assert!(rig.status("b").await.unwrap().maintenance.is_some());
    bmc.set_running(true);
    sleep(secs(10)).await;
    assert!(!bmc.is_running());
    assert!(rig.confirm("a", Some("h")).await.unwrap().held);
}

#[tokio::test(start_paused = true)]
async fn it_stops_a_pending_fence_and_says_that_an_off_may_yet_land() {
    let (rig, bmc) = Rig::single();
    bmc.set().off_delay = secs(20);
    let fence = rig.begin_fence("a", "h");
    sleep(secs(1)).await;
    assert!(set(&rig, "a", HOUR).await.unwrap().power_off_pending);
    let stopped = fence.await.unwrap().unwrap_err();
    assert!(stopped.reason() == REFUSED && stopped.may_have_taken_effect);
    sleep(secs(60)).await;
    assert_eq!(refusal(rig.confirm("a", Some("h")).await), REFUSED);
    assert_eq!(rig.hold_states(), [HoldState::Unconfirmed]);
    bmc.set_running(true);
    sleep(secs(60)).await;
    assert_eq!(bmc.commands(), [Switch::Off]);
}

#[tokio::test(start_paused = true)]
async fn an_off_that_waits_for_its_write_is_withheld() {
    let (rig, bmc) = Rig::single();
    rig.disk().latency = millis(500);
    let (off, reply) = tokio::join!(rig.off("a"), async {
        sleep(millis(100)).await;
        set(&rig, "a", HOUR).await
    });
    reply.unwrap();
    assert_eq!(refusal(off), REFUSED);
    assert_eq!(bmc.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn no_feed_of_it_is_cut_not_even_for_another_machine_on_the_same_outlet() {
    let (bmcs, outlet) = ([1, 2].map(Bmc::new), Bmc::outlet(1));
    let supplied = |name, bmc| Spec { feeds: vec![outlet.clone()], ..spec(name, &[bmc]) };
    let rig = Rig::new([supplied("a", &bmcs[0]), supplied("b", &bmcs[1])]);
    bmcs.iter().for_each(Bmc::die);
    let fence = rig.begin_fence("a", "h");
    sleep(secs(1)).await;
    set(&rig, "a", HOUR).await.unwrap();
    assert_eq!(refusal(fence.await.unwrap()), REFUSED);
    assert_eq!(refusal(rig.fence("b", "h").await), REFUSED);
    assert!(outlet.commands().is_empty() && rig.holds().is_empty());
}

#[tokio::test(start_paused = true)]
async fn it_is_not_acknowledged_before_it_is_stored() {
    let (rig, _bmc) = Rig::single();
    rig.disk().broken = true;
    let failure = set(&rig, "a", HOUR).await.unwrap_err();
    assert!(failure.reason() == ErrorReason::StoreUnavailable && failure.may_have_taken_effect);
}

#[tokio::test(start_paused = true)]
async fn one_start_with_the_clock_ahead_does_not_end_it_for_good() {
    let (mut rig, _bmc) = Rig::single();
    set(&rig, "a", HOUR).await.unwrap();
    rig.wall += HOUR * 48;
    rig.crash(secs(0)).await;
    sleep(secs(60)).await;
    rig.wall -= HOUR * 48;
    rig.crash(secs(0)).await;
    assert_eq!(refusal(rig.off("a").await), REFUSED);
    sleep(HOUR + secs(2)).await;
    assert!(!rig.disk().records.keys().any(|key| key.starts_with("maintenance/")));
}
