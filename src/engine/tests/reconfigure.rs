//! Reloads under calls, holds, windows and budgets.

use std::sync::Arc;

use tokio::task::JoinHandle;

use super::fakes::uuid;
use super::rig::{Cloud, Spec, rack};
use super::*;
use crate::inventory::Origin;
use crate::views::Outcome;

/// What a reload may do to the target `a`, with the machine's name afterwards.
fn edits(bmc: &Bmc) -> [(Vec<Spec>, Option<&'static str>); 5] {
    [
        (vec![spec("a", &[bmc]).in_rack("x")], Some("a")),
        (vec![spec("b", &[bmc])], Some("b")),
        (vec![spec("a", &[&bmc.twin("new")])], Some("a")),
        (vec![spec("b", &[&bmc.twin("new")])], Some("b")),
        (vec![], None),
    ]
}

fn begin_confirm(rig: &Rig, name: &str) -> JoinHandle<Outcome<v1::Confirmation>> {
    let (gateway, request) = (Arc::clone(&rig.gateway), rig.request(name));
    tokio::spawn(async move { gateway.confirm_off(request).await })
}

/// The entries that have devices, former ones included.
fn entries(rig: &Rig) -> usize {
    let slots = rig.gateway.engine.state(|state| state.machines.entries.clone());
    slots.iter().filter(|entry| !entry.devices.is_empty()).count()
}

#[tokio::test(start_paused = true)]
async fn a_fence_and_its_watch_outlast_any_edit_at_any_moment() {
    for (edit, moment) in (0..5).flat_map(|edit| (0..170).map(move |at| (edit, millis(at * 10)))) {
        let (mut rig, bmc) = Rig::single();
        rig.status("a").await.unwrap();
        let fence = rig.begin_fence("a", "h");
        sleep(moment).await;
        let (specs, name) = edits(&bmc)[edit].clone();
        rig.reload(specs);
        let proof = fence.await.unwrap().unwrap_or_else(|e| panic!("{edit} at {moment:?}: {e:?}"));
        assert!(!bmc.is_running() && proof.confirmation.unwrap().found_on);

        sleep(secs(10)).await;
        bmc.set_running(true);
        sleep(secs(5)).await;
        assert!(!bmc.is_running(), "edit {edit} at {moment:?} ended the watch");
        // With a new name and a new address, only an undeclared UUID is left to go by.
        let is_recognised = edit < 3;
        if let Some(name) = name {
            assert_eq!(refusal(rig.on(name).await), ErrorReason::Held);
            assert_eq!(rig.confirm(name, Some("h")).await.is_ok(), is_recognised);
        }
        assert_eq!(rig.holds()[0].orphaned, !is_recognised);
        rig.release("a", "h").await.unwrap();
        sleep(secs(3)).await;
        assert_eq!(entries(&rig), usize::from(name.is_some()));
        rig.gateway.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_label_neither_delays_a_fence_nor_repeats_its_off() {
    let ((rig, _), start) = (Rig::single(), Instant::now());
    rig.fence("a", "h").await.unwrap();
    let undisturbed = start.elapsed();
    for moment in (0..150).map(|at| millis(at * 10)) {
        let (rig, bmc) = Rig::single();
        let mut inventory = rig.inventory();
        rig.gateway.reconfigure(inventory.clone());
        let (fence, start) = (rig.begin_fence("a", "h"), Instant::now());
        sleep(moment).await;
        Arc::make_mut(&mut inventory.targets[0]).labels = rack("x").0.into();
        assert_eq!(rig.gateway.reconfigure(inventory), 1);
        fence.await.unwrap().unwrap();
        // One more commit may be in its way.
        assert!(start.elapsed() <= undisturbed + millis(5), "{moment:?}");
        assert_eq!((bmc.is_running(), bmc.commands().len()), (false, 1));
        rig.gateway.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_that_moves_to_a_running_machine_is_never_confirmed_by_the_old_one() {
    for (has_uuid, moment) in
        [true, false].map(|it| (0..100).map(move |at| (it, at))).into_iter().flatten()
    {
        let (off, running) = (Bmc::new(1), Bmc::new(2));
        if !has_uuid {
            (off.set().identity, running.set().identity) = Default::default();
        }
        off.set_running(false);
        let mut rig = Rig::new([spec("a", &[&off])]);
        let (fence, confirm) = (rig.begin_fence("a", "h"), begin_confirm(&rig, "a"));
        sleep(millis(moment * 10)).await;
        rig.reload([spec("a", &[&running])]);
        assert_eq!(refusal(fence.await.unwrap()), ErrorReason::Conflict);
        assert_eq!(refusal(confirm.await.unwrap()), ErrorReason::Conflict);
        assert_eq!(running.commands(), [], "nobody asked for this machine");
        rig.gateway.stop().await;
    }
}

#[tokio::test(start_paused = true)]
async fn two_targets_that_trade_devices_do_not_trade_holds_or_attestations() {
    let (one, two) = (Bmc::new(1), Bmc::new(2));
    let mut rig = Rig::new([spec("a", &[&one]), spec("b", &[&two])]);
    rig.fence("a", "h").await.unwrap();
    one.die();
    rig.attest("a").await.unwrap();
    rig.reload([spec("a", &[&two]), spec("b", &[&one])]);
    two.die();
    assert_eq!(refusal(rig.confirm("a", Some("h")).await), ErrorReason::IdentityMismatch);
    assert_eq!(refusal(rig.confirm("a", None).await), ErrorReason::Unreachable);
    assert_eq!(refusal(rig.on("b").await), ErrorReason::Held);
    assert!(two.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_device_a_check_or_an_identity_added_during_a_proof_has_its_say() {
    let liar = Bmc::new(1);
    let honest = liar.twin("honest");
    // The same device, with a setting such as `chassisCheck` that sees through it.
    let checked = liar.twin("bmc-1");
    liar.set().answer = Answer::Says(Power::Off);
    for (stricter, reason) in [
        (spec("a", &[&checked]), ErrorReason::NotOff),
        (spec("a", &[&liar, &honest]), ErrorReason::NotOff),
        (spec("renamed", &[&liar, &honest]), ErrorReason::NotOff),
        (Spec { identity: uuid(2), ..spec("a", &[&liar]) }, ErrorReason::IdentityMismatch),
    ] {
        let mut rig = Rig::new([spec("a", &[&liar])]);
        let confirm = begin_confirm(&rig, "a");
        sleep(millis(900)).await;
        rig.reload([stricter]);
        assert_eq!(refusal(confirm.await.unwrap()), reason);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_answer_of_a_removed_target_is_not_credited_to_a_new_one() {
    let (old, new) = (Bmc::new(1), Bmc::new(2));
    let mut rig = Rig::new([spec("a", &[&old])]);
    old.set_running(false);
    old.set().latency = secs(4);
    let confirm = begin_confirm(&rig, "a");
    sleep(millis(10)).await;
    confirm.abort();
    rig.reload([]);
    sleep(secs(2)).await;
    new.die();
    rig.reload([spec("b", &[&new])]);
    sleep(secs(5)).await;
    let claim = Request { expected: uuid(2), ..rig.request("b") };
    assert_eq!(refusal(rig.gateway.confirm_off(claim.clone()).await), ErrorReason::Unreachable);
    // This would be refused, had the old machine's UUID been noted for it.
    rig.gateway.attest(claim).await.unwrap();
    assert_eq!(entries(&rig), 1);
}

#[tokio::test(start_paused = true)]
async fn life_seen_through_a_former_entry_counts_after_that_is_forgotten() {
    let bmc = Bmc::new(1);
    let rig = Rig::new([spec("a", &[&bmc])]);
    let former = rig.request("a");
    let mut inventory = rig.inventory();
    Arc::make_mut(&mut inventory.targets[0]).timing.settle = secs(5);
    rig.gateway.reconfigure(inventory);
    bmc.set_running(false);
    let confirm = begin_confirm(&rig, "a");
    sleep(millis(2100)).await;
    bmc.set().script.push_back(Answer::Says(Power::On));
    assert_eq!(rig.gateway.status(former).await.unwrap().power(), v1::Power::On);
    let alive = Instant::now();
    confirm.await.unwrap().unwrap();
    assert!(alive.elapsed() >= secs(5));
    assert_eq!(entries(&rig), 1);
}

#[tokio::test(start_paused = true)]
async fn a_power_on_that_is_on_its_way_blocks_a_confirmation_under_any_new_name() {
    for edit in 0..4 {
        let (mut rig, bmc) = Rig::single();
        bmc.set_running(false);
        bmc.set().on_delay = secs(20);
        rig.on_briefly("a").await;
        let (specs, name) = edits(&bmc)[edit].clone();
        rig.reload(specs);
        sleep(secs(3)).await;
        assert_eq!(refusal(rig.confirm(name.unwrap(), None).await), ErrorReason::NotOff);
        assert!(bmc.is_running());
    }
}

#[tokio::test(start_paused = true)]
async fn no_edit_frees_the_budget_of_a_held_machine() {
    for edit in 0..5 {
        let (bmc, other) = (Bmc::new(1), Bmc::new(2));
        let mut rig = Rig::with(vec![spec("a", &[&bmc]), spec("z", &[&other])], vec![at_most(1)]);
        rig.fence("a", "h").await.unwrap();
        rig.reload([edits(&bmc)[edit].0.clone(), vec![spec("z", &[&other])]].concat());
        sleep(secs(5)).await;
        assert_eq!(refusal(rig.off("z").await), ErrorReason::BudgetExceeded);
        rig.budgets = vec![at_most(2)];
        rig.reload(rig.specs.clone());
        rig.off("z").await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn former_entries_neither_widen_nor_narrow_a_percentage() {
    let bmcs = [1, 2, 3, 4].map(Bmc::new);
    let specs: Vec<_> =
        ["a", "b", "c", "d"].iter().zip(&bmcs).map(|(n, b)| spec(n, &[b])).collect();
    let half = Budget { max_off: MaxOff::Percent(50), ..at_most(0) };
    let mut rig = Rig::with(specs.clone(), vec![half]);
    let _in_use = ["a", "b", "c", "d"].map(|name| rig.request(name));
    rig.reload(specs);
    rig.off("a").await.unwrap();
    rig.off("b").await.unwrap();
    assert_eq!(refusal(rig.off("c").await), ErrorReason::BudgetExceeded);
}

#[tokio::test(start_paused = true)]
async fn a_corrected_address_rescues_a_fence_and_the_answer_to_a_breach() {
    let (mut rig, first) = Rig::single();
    let (second, third) = (first.twin("second"), first.twin("third"));
    rig.status("a").await.unwrap();
    first.die();
    let fence = rig.begin_fence("a", "h");
    sleep(secs(10)).await;
    rig.reload([spec("a", &[&second])]);
    assert_eq!(fence.await.unwrap().unwrap().confirmation.unwrap().device, "fake://second");

    second.set().reply = Reply::Ignores;
    first.set_running(true);
    sleep(secs(10)).await;
    assert_eq!(rig.hold_states(), [HoldState::Breached]);
    rig.reload([Spec { identity: uuid(1), ..spec("a", &[&third]) }]);
    sleep(secs(3)).await;
    assert!(!first.is_running());
}

#[tokio::test(start_paused = true)]
async fn a_fence_takes_a_new_login_at_once_although_the_old_one_may_yet_answer() {
    for answer in [Answer::Fails(ErrorKind::Auth), Answer::Fails(ErrorKind::Busy), Answer::Silent] {
        let ((mut rig, old), start) = (Rig::single(), Instant::now());
        let new = old.twin("bmc-1");
        old.set().answer = answer;
        let fence = rig.begin_fence("a", "h");
        sleep(millis(10)).await;
        rig.reload([spec("a", &[&new])]);
        fence.await.unwrap().unwrap();
        assert!(!new.is_running() && start.elapsed() < secs(3), "{answer:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn probes_follow_the_inventory_and_an_unchanged_target_is_left_alone() {
    let bmc = Bmc::new(1);
    let mended = bmc.twin("bmc-1");
    bmc.set().answer = Answer::Fails(ErrorKind::Auth);
    let mut rig = Rig::new([Spec { probes: true, ..spec("a", &[&bmc]) }]);
    sleep(secs(5)).await;
    rig.specs[0].devices = vec![mended.clone()];
    let inventory = rig.inventory();
    assert_eq!(rig.gateway.reconfigure(inventory.clone()), 1);
    sleep(secs(5)).await;
    assert_eq!(rig.events(EventKind::ProbeRecovered).len(), 1);
    assert_eq!(rig.gateway.reconfigure(inventory), 0);
    rig.reload([]);
    sleep(secs(600)).await;
    assert_eq!((bmc.set().reads.len(), mended.set().reads.len(), entries(&rig)), (1, 1, 0));
}

#[tokio::test(start_paused = true)]
async fn a_found_machine_stays_with_its_provider_when_the_list_changes() {
    let vms = [1, 2, 3].map(|number| Bmc::new(number).in_a_cloud());
    let of = |id, at: usize| (id, spec("", &[&vms[at]]));
    let ours = Cloud { machines: vec![of("vm://one", 0), of("vm://two", 1)], rack: "x" };
    let theirs = Cloud { machines: vec![of("vm://three", 2)], rack: "y" };
    let budget = |at| vec![Budget { origin: Some(Origin::Provider(at)), ..at_most(1) }];
    let mut rig = Rig::with_clouds(vec![], vec![ours.clone()], budget(0));
    rig.resolve("vm://one").await.unwrap();
    rig.fence("vm://one", "h").await.unwrap();

    // The look-up is under way when its provider moves to second place.
    let gateway = Arc::clone(&rig.gateway);
    let look_up = tokio::spawn(async move {
        let urgency = fencegate_drivers::Urgency::Routine;
        gateway.resolve("vm://two", &Selector::default(), urgency).await.unwrap().origin
    });
    sleep(millis(10)).await;
    (rig.clouds, rig.budgets) = (vec![theirs, ours], budget(1));
    rig.reload([]);
    assert_eq!(look_up.await.unwrap(), Origin::Provider(1));
    sleep(secs(5)).await;
    assert_eq!(refusal(rig.off("vm://two").await), ErrorReason::BudgetExceeded);

    rig.clouds.clear();
    rig.reload([]);
    assert_eq!(refusal(rig.resolve("vm://two").await), ErrorReason::UnknownTarget);
    vms[0].set_running(true);
    sleep(secs(5)).await;
    assert!(!vms[0].is_running());
}
