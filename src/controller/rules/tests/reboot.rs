use super::*;

const GRACE: u64 = 300;

fn with_grace(mut facts: Facts) -> Facts {
    facts.policy.reboot_grace = Some(Span::seconds(GRACE));
    facts
}

/// Its device has shown this boot for `age` seconds.
fn shows_boot(facts: &mut Facts, age: u64) {
    let reading = facts.reading.as_mut().unwrap().as_mut().unwrap();
    reading.boot = Some(Boot { age: seconds(age), words: "the BMC says POST".into() });
}

fn announce(facts: &mut Facts, value: impl ToString) {
    facts.node().reboot.announcement = Some(value.to_string());
}

fn lease(holder: &str, expires: i64) -> Option<MaintenanceLease> {
    Some(MaintenanceLease { holder: holder.into(), expires: time(expires) })
}

fn upgrade(phase: PodPhase) -> Pod {
    Pod { upgrades_node: true, created: time(LAST_BEAT), phase, ..pod("upgrade") }
}

#[test]
fn a_boot_gets_one_grace_on_top_of_fence_after_whatever_the_device_says_later() {
    let mut facts = with_grace(hung(Origin::Detected));
    facts.silence = seconds(20);
    shows_boot(&mut facts, 5);
    assert_eq!(facts.waits(), "Rebooting");

    facts.later(40 + GRACE - 1);
    facts.silence = seconds(60 + GRACE);
    let reading = facts.reading.take();
    facts.reading = refusal_for(ErrorReason::Unreachable);
    assert_eq!(facts.waits(), "Rebooting");

    facts.later(1);
    facts.reading = reading;
    assert_eq!(facts.next(), FENCE_ANYHOW);
    assert!(facts.status().reboot.unwrap().message.contains("the BMC says POST"));
}

#[test]
fn a_boot_counts_only_if_it_began_after_the_last_heartbeat() {
    let mut stuck = with_grace(hung(Origin::Detected));
    shows_boot(&mut stuck, 61);
    let mut new_leader = stuck.clone();
    assert_eq!(stuck.next(), FENCE_ANYHOW);

    new_leader.reboot.heard_ago = Some(seconds(90));
    assert_eq!(new_leader.waits(), "Rebooting");
}

#[test]
fn a_devices_sign_spares_no_machine_that_is_off_and_none_without_the_policy() {
    let (mut off, mut no_grace) = (with_grace(dead(Origin::Detected)), hung(Origin::Detected));
    shows_boot(&mut off, 1);
    shows_boot(&mut no_grace, 1);
    no_grace.node().reboot.tool = Some("Talos");
    assert_eq!((off.next(), no_grace.next()), (FENCE_IF_OFF, FENCE_ANYHOW));
}

#[test]
fn a_tools_mark_spares_a_machine_for_a_time_even_if_it_reads_off() {
    let marks: [fn(&mut Facts); 4] = [
        |facts| facts.node().reboot.kured = Some(time(LAST_BEAT - 600)),
        |facts| facts.node().reboot.tool = Some("Talos"),
        |facts| facts.reboot.lease = lease("node-maintenance", CONFIRMED + 3600),
        |facts| facts.workload.pods.push(upgrade(PodPhase::Running)),
    ];
    for mark in marks {
        for (facts, fence) in
            [(hung(Origin::HealthCheck), FENCE_ANYHOW), (dead(Origin::Detected), FENCE_IF_OFF)]
        {
            let mut facts = with_grace(facts);
            mark(&mut facts);
            assert_eq!(facts.waits(), "Rebooting");
            facts.later(GRACE);
            assert_eq!(facts.next(), fence);
        }
    }
}

#[test]
fn a_stale_mark_and_a_health_checks_own_lease_spare_nothing() {
    let marks: [fn(&mut Facts); 4] = [
        |facts| facts.node().reboot.kured = Some(time(CONFIRMED - 3600)),
        |facts| facts.reboot.lease = lease("node-maintenance", CONFIRMED),
        |facts| facts.reboot.lease = lease("NodeHealthCheck-workers", CONFIRMED + 3600),
        |facts| facts.workload.pods.push(upgrade(PodPhase::Finished)),
    ];
    for mark in marks {
        let mut facts = with_grace(hung(Origin::Detected));
        mark(&mut facts);
        assert_eq!((facts.next(), facts.status().reboot), (FENCE_ANYHOW, None));
    }
}

#[test]
fn an_announcement_needs_no_policy_and_ends_with_its_time_or_its_removal() {
    let mut facts = dead(Origin::Detected);
    announce(&mut facts, time(CONFIRMED + 900));
    assert_eq!(facts.waits(), "Rebooting");
    let mut removed = facts.clone();
    removed.node().reboot.announcement = None;
    facts.later(900);
    assert_eq!((facts.next(), removed.next()), (FENCE_IF_OFF, FENCE_IF_OFF));
}

#[test]
fn a_bad_announcement_spares_nothing_and_says_so() {
    for (value, cause) in [
        ("15m", "not a time"),
        ("2030-01-01T00:00:00", "zone"),
        ("2099-01-01T00:00:00Z", "24 hours"),
    ] {
        let mut facts = hung(Origin::Detected);
        announce(&mut facts, value);
        assert_eq!(facts.next(), FENCE_ANYHOW);
        assert!(facts.status().reboot.unwrap().message.contains(cause), "{value}");
    }
}

#[test]
fn nothing_delays_a_persons_fence_or_one_that_has_begun() {
    let mut begun = with_grace(hung(Origin::Detected));
    assert_eq!(begun.next(), FENCE_ANYHOW);
    for mut facts in [begun, with_grace(hung(Origin::Person))] {
        shows_boot(&mut facts, 1);
        announce(&mut facts, time(CONFIRMED + 900));
        assert_eq!(facts.next(), FENCE_ANYHOW);
    }
}

#[test]
fn a_boot_that_was_seen_before_the_incident_counts_although_the_bmc_has_gone_silent() {
    let (mut cache, mut facts) = (super::cache::cache(), with_grace(hung(Origin::Detected)));
    super::cache::renew(&mut cache, &["n1"], 10);
    shows_boot(&mut facts, 2);
    cache.note_boot("n1", &facts.reading.take().unwrap().unwrap(), seconds(15));
    facts.reboot.earlier_sign = cache.boot_signs.get("n1").cloned();
    facts.reading = refusal_for(ErrorReason::Unreachable);
    assert_eq!(facts.waits(), "Rebooting");

    super::cache::renew(&mut cache, &["n1"], 200);
    assert!(cache.boot_signs.is_empty());
}

#[test]
fn a_marked_machine_that_goes_off_gets_the_grace_without_fence_after() {
    let mut facts = with_grace(hung(Origin::Detected));
    facts.policy.fence_after = FenceAfter(Some(Span::seconds(3600)));
    facts.node().reboot.tool = Some("Talos");
    assert_eq!(facts.waits(), "Rebooting");
    facts.reading = dead(Origin::Detected).reading;
    assert_eq!(facts.waits(), "Rebooting");
    facts.later(GRACE);
    assert_eq!(facts.next(), FENCE_IF_OFF);
}

#[test]
fn a_guard_that_objects_during_a_dump_withdraws_the_fence_and_the_nmi_is_told() {
    let mut facts = hung(Origin::Detected);
    let dump = serde_json::json!({"nmi": true, "wait": "5m"});
    facts.policy.crash_dump = serde_json::from_value(dump).unwrap();
    assert_eq!(facts.next(), FENCE_ANYHOW);
    facts.reading = Some(Ok(Reading { held: true, ..Reading::default() }));
    let (group, down) = (quorum::Group::ControlPlane, vec!["n2".into()]);
    facts.summary.quorums = vec![Quorum { group, members: 3, down, away: None }];
    assert_eq!(facts.next(), Step::Release);
    facts.released = Some(Ok(Released::default()));
    assert_eq!(facts.ends(), "Cancelled: ControlPlane");
    assert!(facts.status().message.contains("NMI"));
}
