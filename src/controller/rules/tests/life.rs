use super::*;
use crate::controller::rules::life::SignsOfLife;

/// The term began at second 1000 of the API server's clock, and found n1 in its boot b1.
fn leader() -> SignsOfLife {
    let mut life = SignsOfLife::default();
    life.api_time_at_zero = Some(time(1000));
    life.observe_boot("n1", Some("b1".into()), seconds(2));
    life
}

/// The kubelet's clock is decades behind.
fn heartbeat(stored: Option<i64>) -> Option<Heartbeat> {
    let renewed = time(stored.unwrap_or_default() - 1_000_000_000);
    Some(Heartbeat { renewed, stored: stored.map(time), ..Heartbeat::default() })
}

#[test]
fn a_lease_that_a_new_leader_finds_is_as_old_as_the_api_server_says() {
    // It is never younger than its first sight, which counts if nothing better is known.
    for (stored, ago) in [(Some(400), 609), (Some(1000), 9), (Some(9000), 8), (None, 8)] {
        let mut life = leader();
        life.observe_lease("n1", heartbeat(stored), seconds(2));
        assert_eq!(life.alive_ago("n1", "b1", seconds(10)), Some(seconds(ago)), "{stored:?}");
    }
}

#[test]
fn a_renewal_counts_from_when_it_was_first_seen_whatever_any_clock_says() {
    let mut life = leader();
    life.observe_lease("n1", heartbeat(Some(400)), seconds(2));
    for now in [5, 50] {
        life.observe_lease("n1", heartbeat(Some(401)), seconds(now));
    }
    assert_eq!(life.alive_ago("n1", "b1", seconds(60)), Some(seconds(55)));
}

#[test]
fn a_new_boot_counts_without_a_heartbeat_also_if_it_came_between_two_leaders() {
    let mut life = leader();
    assert_eq!(life.alive_ago("n1", "b1", seconds(10)), None);
    life.observe_lease("n1", heartbeat(Some(400)), seconds(2));
    assert_eq!(life.alive_ago("n1", "b0", seconds(10)), Some(seconds(8)));
    life.observe_boot("n1", Some("b2".into()), seconds(7));
    assert_eq!(life.alive_ago("n1", "b2", seconds(10)), Some(seconds(3)));
}

#[test]
fn a_node_was_heard_only_when_it_really_renewed() {
    for (stored, ago) in [(Some(400), Some(609)), (None, None)] {
        let mut life = leader();
        life.observe_lease("n1", heartbeat(stored), seconds(2));
        life.observe_boot("n1", Some("b2".into()), seconds(3));
        assert_eq!(life.heard_ago("n1", seconds(10)), ago.map(seconds));
        life.observe_lease("n1", heartbeat(Some(1005)), seconds(6));
        assert_eq!(life.heard_ago("n1", seconds(10)), Some(seconds(4)));
    }
}
