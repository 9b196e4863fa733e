use super::*;
use crate::controller::crd::{self, Policy};

/// Nodes n1 to n5, of which n1 to n3 are the control plane. All renewed at time zero.
pub fn cache() -> ClusterCache {
    let mut cache = ClusterCache::default();
    cache.policies.insert("default".into(), Policy::default());
    for number in 1..=5 {
        let mut node = Node { name: format!("n{number}"), ready: true, ..Node::default() };
        if number <= 3 {
            node.labels.insert("node-role.kubernetes.io/control-plane".into(), String::new());
        }
        renew(&mut cache, &[&node.name], 0);
        cache.nodes.insert(node.name.clone(), node);
    }
    cache
}

pub fn renew(cache: &mut ClusterCache, nodes: &[&str], now: u64) {
    // The kubelets' clocks run backwards, which must not matter.
    let heartbeat =
        Heartbeat { renewed: time(-(now as i64)), stored: None, lease_duration: seconds(40) };
    for node in nodes {
        cache.observe(node, Some(heartbeat), seconds(now));
    }
}

#[test]
fn a_node_is_suspect_when_its_lease_has_stood_still_on_our_own_clock() {
    let mut cache = cache();
    renew(&mut cache, &["n1", "n2", "n3", "n4"], 10);
    assert!(cache.find_suspects(seconds(11)).is_empty());
    assert_eq!(cache.find_suspects(seconds(12)), ["n5"]);
    assert_eq!(cache.suspicion("n1", seconds(22)), Some(Trouble::Silent));
}

#[test]
fn silence_restarts_when_api_contact_resumes() {
    let mut cache = cache();
    cache.clocks.restart(seconds(100));
    assert!(cache.find_suspects(seconds(111)).is_empty());
    assert_eq!(cache.find_suspects(seconds(112)).len(), 5);
}

#[test]
fn a_node_without_a_lease_a_policy_or_with_a_paused_one_is_never_suspect() {
    let mut cache = cache();
    cache.observe("n1", None, seconds(0));
    assert_eq!(cache.find_suspects(seconds(99)), ["n2", "n3", "n4", "n5"]);
    cache.policies.insert("default".into(), Policy { paused: true, ..Policy::default() });
    assert!(cache.find_suspects(seconds(99)).is_empty());
    cache.policies.clear();
    assert!(cache.find_suspects(seconds(99)).is_empty());
}

#[test]
fn the_first_policy_by_name_wins() {
    let mut cache = cache();
    for name in ["z", "a"] {
        let policy = Policy { suspect_after: Span::seconds(1), ..Policy::default() };
        cache.policies.insert(name.into(), policy);
    }
    assert_eq!(cache.policy_for(&cache.nodes["n1"]).unwrap().0, "a");
}

#[test]
fn three_silent_nodes_are_a_storm_and_its_end_restarts_the_wait() {
    let mut cache = cache();
    renew(&mut cache, &["n1", "n2"], 20);
    cache.find_suspects(seconds(20));
    assert_eq!(cache.clocks.storm(seconds(25)), Some(Storm { age: seconds(5) }));
    renew(&mut cache, &["n3"], 25);
    cache.find_suspects(seconds(25));
    assert_eq!(cache.clocks.storm(seconds(26)), None);
    assert_eq!(cache.clocks.since_storm("n5", seconds(26)), seconds(1));
}

#[test]
fn machines_that_are_off_or_in_maintenance_are_no_storm_but_count_as_silent() {
    let mut cache = cache();
    cache.note_reading("n1", &Ok(Reading { off: true, ..Reading::default() }));
    cache.note_reading("n2", &refusal_for(ErrorReason::InMaintenance).unwrap());
    cache.incidents.insert("1".into(), Incident { node: "n3".into(), ..confirmed().incident });
    cache.find_suspects(seconds(20));
    let summary = cache.summary("n5", [], seconds(20));
    assert_eq!((summary.storm, summary.silent), (None, 5));
    renew(&mut cache, &["n1"], 20);
    cache.find_suspects(seconds(60));
    assert!(cache.clocks.storm(seconds(60)).is_some(), "a heartbeat voids the reading");
}

#[test]
fn a_switch_off_counts_until_the_machine_is_handed_back_and_on_the_control_plane_until_it_returns()
{
    let cache = cache();
    let summary = |node, phase, power_on, admitted: bool| {
        let switch_off_time = admitted.then(|| time(0));
        let status =
            Status { node: "n1".into(), phase, power_on, switch_off_time, ..Status::default() };
        let incident = Incident { status: Some(status), ..Incident::default() };
        let summary = cache.summary(node, [&incident], seconds(0));
        let Quorum { away, members, down, .. } = &summary.quorums[0];
        (summary.switching_off.len(), away.is_some(), members - 1 - down.len())
    };
    assert_eq!(summary("n2", Phase::Fencing, None, true), (1, true, 1));
    assert_eq!(summary("n2", Phase::Returning, Some(PowerOn::Pending), true), (1, true, 1));
    assert_eq!(summary("n2", Phase::Returning, Some(PowerOn::Done), true), (0, true, 1));
    assert_eq!(summary("n2", Phase::Done, Some(PowerOn::Done), true), (0, false, 2));
    assert_eq!(summary("n2", Phase::Draining, None, false), (0, false, 1));
    assert_eq!(summary("n1", Phase::Fencing, None, true), (0, false, 2));
}

#[test]
fn a_silent_or_unready_control_plane_node_is_not_healthy() {
    let mut cache = cache();
    renew(&mut cache, &["n3"], 20);
    cache.nodes.get_mut("n3").unwrap().ready = false;
    cache.find_suspects(seconds(20));
    assert_eq!(cache.summary("n1", [], seconds(20)).quorums[0].down, ["n2", "n3"]);
}

#[test]
fn etcd_nodes_and_the_quorums_of_any_policy_are_groups_of_their_own() {
    let mut cache = cache();
    let quorums = vec![crd::Quorum { node_selector: <_>::default(), max_down: 1 }];
    cache.policies.insert("z".into(), Policy { quorums, ..Policy::default() });
    for node in ["n4", "n5"] {
        let labels = &mut cache.nodes.get_mut(node).unwrap().labels;
        labels.insert("node-role.kubernetes.io/etcd".into(), "true".into());
    }
    let quorums = cache.summary("n5", [], seconds(0)).quorums;
    assert_eq!(quorums.iter().map(|it| it.members).collect::<Vec<_>>(), [2, 5]);
}

#[test]
fn kubelets_that_are_always_late_make_no_storm() {
    let mut cache = cache();
    renew(&mut cache, &["n1", "n2", "n3", "n4"], 15);
    cache.find_suspects(seconds(35));
    assert_eq!(cache.suspicion("n1", seconds(35)), Some(Trouble::Late));
    assert_eq!(cache.clocks.storm(seconds(35)), None);
    cache.find_suspects(seconds(38));
    assert!(cache.clocks.storm(seconds(38)).is_some());
}

#[test]
fn only_one_short_storm_restarts_a_nodes_wait_and_every_long_one() {
    let mut clocks = cache().clocks;
    for (began, ended, since) in [(20, 22, 0), (30, 32, 10), (40, 60, 0)] {
        clocks.count_unexplained(3, seconds(began));
        clocks.count_unexplained(2, seconds(ended));
        assert_eq!(clocks.since_storm("n5", seconds(ended)), seconds(since));
    }
}

#[test]
fn an_unhealthy_condition_must_last_and_many_at_once_are_a_storm() {
    let mut cache = cache();
    cache.policies.get_mut("default").unwrap().unhealthy_conditions = vec![deadlock()];
    let mut suspects = |nodes: &[&str], now| {
        for node in cache.nodes.values_mut() {
            let status = if nodes.contains(&&*node.name) { "True" } else { "False" };
            node.conditions = vec![("KernelDeadlock".into(), status.into())];
        }
        (cache.find_suspects(seconds(now)).join(" "), cache.clocks.storm(seconds(now)).is_some())
    };
    suspects(&["n1", "n2", "n3"], 0);
    suspects(&["n1"], 1);
    assert_eq!(suspects(&["n1", "n2", "n3"], 5), ("n1".into(), false));
    assert_eq!(suspects(&["n1", "n2", "n3"], 10), ("n1 n2 n3".into(), true));
}

#[test]
fn the_time_that_a_node_was_fenced_is_not_its_kubelets_pace() {
    let mut cache = cache();
    cache.incidents.insert("1".into(), Incident { node: "n1".into(), ..confirmed().incident });
    renew(&mut cache, &["n1", "n2"], 30);
    assert_eq!(cache.suspicion("n1", seconds(43)), Some(Trouble::Silent));
    assert_eq!(cache.suspicion("n2", seconds(43)), Some(Trouble::Late));
}
