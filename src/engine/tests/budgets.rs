//! How many machines may be off by the gateway's hand.

use futures::future::join_all;

use super::rig::{Spec, rack};
use super::*;

fn limited(specs: Vec<Spec>, selector: Selector, max_off: MaxOff) -> Rig {
    Rig::with(specs, vec![Budget { selector, origin: None, max_off }])
}

/// Machines named `0`, `1` and so on.
fn fleet(count: u8, max_off: MaxOff) -> (Rig, Vec<Bmc>) {
    let bmcs: Vec<_> = (0..count).map(Bmc::new).collect();
    let specs = bmcs.iter().enumerate().map(|(at, bmc)| spec(&at.to_string(), &[bmc])).collect();
    (limited(specs, Selector::default(), max_off), bmcs)
}

#[tokio::test(start_paused = true)]
async fn concurrent_fences_and_power_offs_share_an_exact_count() {
    let (rig, bmcs) = fleet(20, MaxOff::Percent(34));
    let calls = (0..20).map(async |at| {
        let name = at.to_string();
        if at % 2 == 0 { rig.fence(&name, "h").await } else { rig.off(&name).await }
    });
    let refused: Vec<_> = join_all(calls).await.into_iter().filter_map(Result::err).collect();
    assert_eq!(bmcs.iter().filter(|bmc| !bmc.commands().is_empty()).count(), 7);
    assert_eq!(refused.len(), 13);
    assert!(
        refused.iter().all(|f| f.reason() == ErrorReason::BudgetExceeded && f.holds.is_empty())
    );
}

#[tokio::test(start_paused = true)]
async fn a_charge_outlasts_release_and_restart_until_the_machine_is_seen_on() {
    let (mut rig, bmcs) = fleet(2, MaxOff::Count(1));
    rig.fence("0", "h").await.unwrap();
    rig.release("0", "h").await.unwrap();
    rig.crash(secs(1000)).await;
    assert_eq!(refusal(rig.off("1").await), ErrorReason::BudgetExceeded);
    assert_eq!(rig.check("1").await.error(), ErrorReason::BudgetExceeded);
    bmcs[0].set_running(true);
    rig.status("0").await.unwrap();
    rig.off("1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_machine_found_off_costs_nothing_but_a_stray_off_does_not_fool_the_count() {
    let (rig, bmcs) = fleet(2, MaxOff::Count(0));
    bmcs[0].set_running(false);
    assert!(rig.check("0").await.fit);
    rig.fence("0", "h").await.unwrap();
    bmcs[1].set().script = [Answer::Says(Power::Off)].into();
    assert_eq!(refusal(rig.fence("1", "h").await), ErrorReason::BudgetExceeded);
    assert_eq!(bmcs[1].commands(), []);
}

#[tokio::test(start_paused = true)]
async fn a_machine_still_on_keeps_its_charge_while_the_off_may_be_on_its_way() {
    let (rig, bmcs) = fleet(2, MaxOff::Count(1));
    bmcs[0].set().reply = Reply::Ignores;
    rig.off("0").await.unwrap_err();
    rig.status("0").await.unwrap();
    assert_eq!(refusal(rig.off("1").await), ErrorReason::BudgetExceeded);
    sleep(secs(60)).await;
    rig.status("0").await.unwrap();
    rig.off("1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_declined_off_is_refunded() {
    let (rig, bmcs) = fleet(2, MaxOff::Count(1));
    bmcs[0].set().reply = Reply::Declines(ErrorKind::Refused);
    rig.off("0").await.unwrap_err();
    rig.off("1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_breach_frees_no_room_and_its_answer_needs_none() {
    let (rig, bmcs) = fleet(3, MaxOff::Count(1));
    bmcs[2].set_running(false);
    rig.fence("0", "h").await.unwrap();
    rig.fence("2", "h").await.unwrap();
    bmcs[0].set().reply = Reply::Unreachable;
    bmcs[0].set_running(true);
    sleep(secs(200)).await;
    assert_eq!(refusal(rig.off("1").await), ErrorReason::BudgetExceeded);
    bmcs[2].set_running(true);
    sleep(secs(5)).await;
    assert!(!bmcs[2].is_running());
}

#[tokio::test(start_paused = true)]
async fn an_override_goes_ahead_and_still_counts() {
    let (rig, _bmcs) = fleet(3, MaxOff::Count(1));
    rig.off("0").await.unwrap();
    rig.gateway.power_off(Request { override_budget: true, ..rig.request("1") }).await.unwrap();
    assert!(rig.events(EventKind::SendingOff)[1].message.contains("overriding a budget"));
    rig.on("0").await.unwrap();
    assert_eq!(refusal(rig.off("2").await), ErrorReason::BudgetExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_budget_covers_its_machines_under_any_name_and_no_others() {
    let [one, two, other] = [1, 2, 3].map(Bmc::new);
    let specs = vec![
        spec("one", &[&one]).in_rack("x"),
        spec("one-again", &[&one]).in_rack("x"),
        spec("two", &[&two]).in_rack("x"),
        spec("two-unlabelled", &[&two.twin("by-ip")]),
        spec("other", &[&other]).in_rack("y"),
    ];
    let mut rig = limited(specs, rack("x"), MaxOff::Percent(50));
    rig.status("two").await.unwrap();
    rig.off("one").await.unwrap();
    rig.specs[0].name = "renamed".into();
    rig.crash(secs(0)).await;
    assert_eq!(refusal(rig.off("two-unlabelled").await), ErrorReason::BudgetExceeded);
    rig.off("other").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn machines_with_one_uuid_each_cost_a_charge() {
    let bmcs = [1, 2, 3].map(Bmc::new);
    bmcs.iter().for_each(|bmc| bmc.set().identity = super::fakes::uuid(1));
    let specs = bmcs.iter().zip(["a", "b", "c"]).map(|(bmc, name)| spec(name, &[bmc])).collect();
    let rig = Rig::with(specs, vec![at_most(1)]);
    for name in ["a", "b", "c"] {
        rig.fence(name, name).await.ok();
    }
    assert_eq!(bmcs.iter().filter(|bmc| !bmc.is_running()).count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_budget_refusal_names_no_other_tenants_machine() {
    let specs =
        vec![spec("secret", &[&Bmc::new(1)]).in_rack("x"), spec("a", &[&Bmc::new(2)]).in_rack("y")];
    let rig = Rig::with(specs, vec![at_most(1)]);
    rig.off("secret").await.unwrap();
    let message = rig.check("a").await.message;
    assert!(!message.contains("secret"), "{message}");
}

#[tokio::test(start_paused = true)]
async fn a_stale_on_does_not_end_a_charge() {
    let (rig, bmcs) = fleet(2, MaxOff::Count(1));
    rig.gateway.power_off(rig.request_within("0", millis(100))).await.unwrap_err();
    sleep(millis(500)).await;
    assert_eq!(rig.status("0").await.unwrap().power(), v1::Power::Off);
    bmcs[0].set().script = [Answer::Says(Power::On)].into();
    assert_eq!(refusal(rig.off("1").await), ErrorReason::BudgetExceeded);
    rig.on("0").await.unwrap();
    rig.off("1").await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn an_old_charge_does_not_pay_for_a_new_off() {
    let (rig, bmcs) = fleet(2, MaxOff::Count(1));
    rig.off("0").await.unwrap();
    rig.gateway.power_off(Request { override_budget: true, ..rig.request("1") }).await.unwrap();
    bmcs[0].set_running(true);
    assert_eq!(refusal(rig.off("0").await), ErrorReason::BudgetExceeded);
    assert_eq!(bmcs[0].commands(), [Switch::Off]);
}

#[tokio::test(start_paused = true)]
async fn one_devices_off_and_anothers_on_do_not_end_a_charge() {
    let (slow, other) = (Bmc::new(1), Bmc::new(2));
    let liar = slow.twin("liar");
    (slow.set().off_delay, liar.set().answer) = (secs(20), Answer::Says(Power::Off));
    let rig = Rig::with(vec![spec("a", &[&slow, &liar]), spec("b", &[&other])], vec![at_most(1)]);
    rig.gateway.power_off(rig.request_within("a", secs(1))).await.unwrap_err();
    rig.status("a").await.unwrap();
    sleep(secs(5)).await;
    assert_eq!(refusal(rig.off("b").await), ErrorReason::BudgetExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_device_that_takes_its_false_off_back_does_not_end_a_charge() {
    for is_caught_at_once in [true, false] {
        let (slow, other) = (Bmc::new(1), Bmc::new(2));
        let liar = slow.twin("liar");
        slow.set().off_delay = secs(20);
        if is_caught_at_once {
            liar.set().answer = Answer::Says(Power::Off);
        }
        let specs = vec![spec("a", &[&slow, &liar]), spec("b", &[&other])];
        let rig = Rig::with(specs, vec![at_most(1)]);
        rig.gateway.power_off(rig.request_within("a", secs(1))).await.unwrap_err();
        liar.set().answer = Answer::Says(Power::Off);
        sleep(secs(1)).await;
        rig.status("a").await.unwrap();
        liar.set().answer = Answer::Truth;
        sleep(secs(5)).await;
        assert_eq!(refusal(rig.off("b").await), ErrorReason::BudgetExceeded);
    }
}
