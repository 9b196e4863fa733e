use super::*;

/// Saves as a pass does.
fn save(facts: &mut Facts, change: impl FnOnce(&mut Status)) {
    let mut status = facts.status();
    change(&mut status);
    facts.incident.status = Some(with_timeline(facts, status));
}

#[test]
fn a_long_timeline_keeps_its_start_and_its_end() {
    let mut facts = hung(Origin::Detected);
    for turn in 0..100 {
        save(&mut facts, |status| status.reason = Reason::named(&format!("R{turn}")));
        save(&mut facts, |status| status.message = "The same reason.".into());
    }
    let kept = Vec::from_iter(facts.status().timeline.iter().map(|it| it.reason.to_string()));
    assert_eq!(kept, Vec::from_iter((0..20).chain(80..100).map(|turn| format!("R{turn}"))));
}

#[test]
fn each_pod_gets_one_replacement_and_each_volume_its_first_time() {
    let of_set = |name| Pod { owner: Some("StatefulSet/db".into()), ..pod(name) };
    let new = |pod: Pod| Pod { node: "n2".into(), created: time(CONFIRMED + 1), ..pod };
    let mut facts = confirmed();
    facts.proof = Some(Ok(evidence()));
    facts.workload.pods.extend([pod("web-2"), of_set("db-0"), of_set("db-1")]);
    facts.workload.attachments = vec![attachment("a"), attachment("b")];
    assert_eq!(facts.next(), TAINT);
    save(&mut facts, |_| {});

    facts.workload = Workload { attachments: vec![attachment("b")], ..Workload::default() };
    facts.candidates = Some(vec![pod("old-sibling"), new(pod("web-3")), new(of_set("db-1"))]);
    for _ in 0..2 {
        facts.later(1);
        save(&mut facts, |_| {});
    }
    let Status { evicted_pods, volumes, .. } = facts.status();
    let names = evicted_pods.iter().map(|it| it.replacement.as_ref().map(|it| it.name.as_str()));
    assert_eq!(Vec::from_iter(names), [Some("web-3"), None, None, Some("db-1")]);
    let times = Vec::from_iter(volumes.iter().map(|it| it.detach_time));
    assert_eq!(times, [Some(time(CONFIRMED + 1)), None]);
}
