//! One outlet that supplies two machines.

use super::rig::Spec;
use super::*;

/// The machines `a` and `b`, whose BMCs cannot be reached.
fn pair(budgets: Vec<Budget>) -> (Rig, [Bmc; 2], Bmc) {
    let (bmcs, outlet) = ([1, 2].map(Bmc::new), Bmc::outlet(1));
    bmcs.iter().for_each(|bmc| bmc.set().answer = Answer::Fails(ErrorKind::Unreachable));
    let fed = |name, bmc| Spec { feeds: vec![outlet.clone()], ..spec(name, &[bmc]) };
    (Rig::with(vec![fed("a", &bmcs[0]), fed("b", &bmcs[1])], budgets), bmcs, outlet)
}

#[tokio::test(start_paused = true)]
async fn it_is_not_switched_on_under_a_neighbours_hold() {
    let (rig, _bmcs, outlet) = pair(Vec::new());
    rig.fence("a", "h").await.unwrap();
    let refused = rig.on("b").await.unwrap_err();
    assert_eq!((refused.reason(), outlet.commands()), (ErrorReason::Held, vec![Switch::Off]));
    assert!(refused.message.starts_with("a machine on the same outlet is held"));
}

#[tokio::test(start_paused = true)]
async fn a_neighbour_can_still_be_started_through_an_outlet_of_its_own() {
    let (mut rig, bmcs, shared) = pair(Vec::new());
    let own = Bmc::outlet(2);
    rig.specs[1].feeds.push(own.clone());
    rig.crash(secs(0)).await;
    rig.fence("a", "h").await.unwrap();
    rig.off("b").await.unwrap();
    bmcs[1].revive();
    rig.on("b").await.unwrap();
    assert_eq!([shared.is_running(), own.is_running()], [false, true]);
}

#[tokio::test(start_paused = true)]
async fn to_cut_it_charges_every_machine_on_it() {
    let (rig, _bmcs, outlet) = pair(vec![at_most(1)]);
    assert_eq!(refusal(rig.fence("a", "h").await), ErrorReason::BudgetExceeded);
    assert_eq!(outlet.commands(), []);

    let (rig, _bmcs, _outlet) = pair(vec![at_most(2)]);
    rig.fence("a", "h").await.unwrap();
    let targets = Lists(&rig.gateway).targets(&Scope::default(), "", 10).items;
    assert!(targets.iter().all(|target| target.charged));
}

#[tokio::test(start_paused = true)]
async fn a_machine_that_is_off_already_does_not_cut_its_neighbour_for_free() {
    let (rig, bmcs, outlet) = pair(vec![at_most(0)]);
    bmcs[0].set().script = [Answer::Says(Power::Off); 2].into();
    bmcs[0].set().reply = Reply::Unreachable;
    outlet.set().answer = Answer::Says(Power::Unknown);
    assert_eq!(refusal(rig.fence("a", "h").await), ErrorReason::BudgetExceeded);
    assert_eq!(outlet.commands(), []);
}

#[tokio::test(start_paused = true)]
async fn its_power_on_opens_a_window_for_every_machine_on_it() {
    let (rig, _bmcs, outlet) = pair(Vec::new());
    outlet.set_running(false);
    outlet.set().on_delay = secs(10);
    rig.attest("a").await.unwrap();
    rig.on_briefly("b").await;
    assert_eq!(refusal(rig.confirm("a", None).await), ErrorReason::NotOff);
    assert_eq!(rig.events(EventKind::AttestationVoided).len(), 1);
}

#[tokio::test(start_paused = true)]
async fn charges_beyond_the_budget_do_not_pay_for_a_second_cut() {
    let (rig, _bmcs, outlet) = pair(vec![at_most(1)]);
    rig.fence_as(Request { override_budget: true, ..rig.request("a") }, "h").await.unwrap();
    rig.release("a", "h").await.unwrap();
    outlet.set_running(true);
    assert_eq!(refusal(rig.fence("a", "again").await), ErrorReason::BudgetExceeded);
    assert!(outlet.is_running());
}

#[tokio::test(start_paused = true)]
async fn it_stays_off_for_a_held_machine_that_has_left_the_inventory() {
    let (mut rig, _bmcs, outlet) = pair(Vec::new());
    rig.fence("a", "h").await.unwrap();
    rig.specs.remove(0);
    rig.crash(secs(0)).await;
    assert_eq!((refusal(rig.on("b").await), outlet.is_running()), (ErrorReason::Held, false));
}

#[tokio::test(start_paused = true)]
async fn it_is_not_cut_while_a_device_may_only_be_slow() {
    for (answer, is_cut) in [(Answer::Truth, false), (Answer::Silent, true)] {
        let (rig, bmcs, outlet) = pair(Vec::new());
        bmcs[0].set().answer = answer;
        bmcs[0].set().latency = secs(12);
        rig.fence_as(rig.request_within("a", secs(120)), "h").await.unwrap();
        assert_eq!(outlet.is_running(), !is_cut);
    }
}
