use std::sync::Arc;

use super::cache::{cache, renew};
use super::*;
use crate::controller::crd::Isolate;

const ALL: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];

/// All nodes renew at 100 s, and these give their last answer just then.
fn lost(nodes: &[&str]) -> ClusterCache {
    let mut cache = cache();
    renew(&mut cache, &ALL, 100);
    nodes.iter().for_each(|node| Arc::make_mut(&mut cache.probes).lose(node, seconds(100)));
    cache
}

/// Its probe was lost two seconds ago, and its machine reads off.
fn just_died(is_verified: bool) -> Facts {
    let mut facts = dead(Origin::Detected);
    facts.reading = Some(Ok(Reading { off: true, is_verified, ..Reading::default() }));
    (facts.silence, facts.reach) = (seconds(2), Reach { is_lost: true, unreachable: seconds(2) });
    facts
}

fn panicked(ago: u64) -> Facts {
    let mut facts = hung(Origin::Detected);
    facts.policy.unreachable_after = Some(Span::seconds(15));
    facts.silence = seconds(ago + 5);
    facts.reach = Reach { is_lost: true, unreachable: seconds(ago) };
    facts
}

#[test]
fn a_lost_probe_raises_the_question_until_a_heartbeat_answers_it() {
    let mut cache = lost(&["n5"]);
    assert_eq!(cache.suspicion("n5", seconds(102)), Some(Trouble::Unanswered));
    renew(&mut cache, &ALL, 110);
    assert_eq!(cache.suspicion("n5", seconds(111)), None);
    // If its kubelet now hangs behind that firewall, its kernel may well be alive.
    assert_eq!(cache.reach("n5", seconds(200)), Reach::default());
}

#[test]
fn lost_probes_make_no_storm_and_most_of_them_together_no_question() {
    let mut cache = lost(&["n1", "n2", "n3"]);
    assert!(cache.find_suspects(seconds(102)).is_empty());
    cache.nodes.insert("n6".into(), Node { name: "n6".into(), ..Node::default() });
    assert_eq!(cache.find_suspects(seconds(102)), ["n1", "n2", "n3"]);
    assert_eq!(cache.clocks.storm(seconds(102)), None);
}

#[test]
fn a_node_is_not_unreachable_if_the_network_may_be_the_cause() {
    let unreachable = |cache: &ClusterCache| cache.reach("n5", seconds(115)).unreachable;
    let mut cache = lost(&["n4", "n5"]);
    assert_eq!(unreachable(&cache), seconds(15));
    renew(&mut cache, &["n4"], 110);
    assert_eq!(unreachable(&cache), seconds(0), "its neighbour runs, and was lost with it");

    let mut cache = lost(&["n3", "n4", "n5"]);
    assert_eq!(unreachable(&cache), seconds(0));
    Arc::make_mut(&mut cache.probes).forget("n3", seconds(113));
    assert_eq!(unreachable(&cache), seconds(2), "the rest of a crowd may be about to return");

    let mut cache = lost(&["n5"]);
    cache.note_contact(seconds(111));
    assert_eq!(unreachable(&cache), seconds(4));
}

#[test]
fn a_new_leader_counts_the_silence_that_it_saw_as_a_standby() {
    let mut cache = lost(&["n5"]);
    renew(&mut cache, &["n1", "n2", "n3"], 110);
    cache.clocks.restart(seconds(111));
    cache.find_suspects(seconds(115));
    assert_eq!(cache.reach("n5", seconds(115)).unreachable, seconds(4), "n4 is silent too");

    renew(&mut cache, &["n4"], 115);
    assert_eq!(cache.find_suspects(seconds(115)), ["n5"]);
    assert_eq!(cache.silence("n5", seconds(115)), seconds(15));
}

#[test]
fn only_the_nodes_own_machine_is_freed_before_the_lease_is_overdue() {
    let mut facts = just_died(true);
    assert_eq!(facts.next(), FENCE_IF_OFF);
    facts.proof = Some(Ok(Evidence { identity_verified: true, ..evidence() }));
    assert_eq!(facts.next(), TAINT);

    let mut facts = just_died(false);
    facts.waits();
    assert_eq!(facts.status().phase, Phase::Suspect);
    facts.silence = seconds(12);
    assert_eq!(facts.next(), FENCE_IF_OFF);

    let mut facts = just_died(true);
    facts.reach = Reach::default();
    facts.waits();
}

#[test]
fn an_early_eviction_waits_if_the_node_answers_again_or_the_proof_shows_no_identity() {
    for (is_lost, identity_verified) in [(false, true), (true, false)] {
        let mut facts = just_died(true);
        assert_eq!(facts.next(), FENCE_IF_OFF);
        facts.proof = Some(Ok(Evidence { identity_verified, ..evidence() }));
        facts.reach.is_lost = is_lost;
        assert_eq!(facts.waits(), "AwaitingSilence");
    }
}

#[test]
fn unreachable_after_is_only_for_a_node_that_answers_nothing() {
    assert_eq!(panicked(14).next(), Step::Wait(seconds(1)));
    assert_eq!(panicked(15).next(), FENCE_ANYHOW);

    let mut facts = panicked(15);
    facts.policy.fence_after = FenceAfter(None);
    assert_eq!(facts.next(), FENCE_ANYHOW);

    let spared: [fn(&mut Facts); 3] = [
        |facts| facts.reach = Reach::default(),
        |facts| facts.policy.unreachable_after = None,
        |facts| facts.since_storm = seconds(3),
    ];
    for change in spared {
        let mut facts = panicked(40);
        change(&mut facts);
        assert_eq!(facts.waits(), "NotOff");
    }

    let mut facts = panicked(5);
    facts.policy.unreachable_after = Some(Span::seconds(1));
    assert_eq!(facts.waits(), "NotOff", "its Lease is not overdue");
}

#[test]
fn a_dead_bmc_is_given_up_in_time_only_where_there_is_a_second_way() {
    let limit = |ago, isolate, unanswered| {
        let mut facts = panicked(ago);
        facts.policy.isolate = isolate;
        reading_limit(&facts, seconds(unanswered))
    };
    assert_eq!(limit(12, Isolate::WhenPowerUnknown, 10), Some(seconds(3)));
    assert_eq!(limit(12, Isolate::WhenPowerUnknown, 0), Some(seconds(10)));
    assert_eq!(limit(12, Isolate::Never, 10), None);
    assert_eq!(limit(60, Isolate::WhenPowerUnknown, 10), None);
}
