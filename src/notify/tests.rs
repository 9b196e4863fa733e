//! The board, the queue and the formats. Delivery is tested end to end.

use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use tokio::time::Instant;

use super::board::Board;
use super::queue::{MAX_WAITING, Queue};
use super::{Event, Format, Labels, Notice, Notifier, Receiver, Source};

fn notice(event: Event, name: &str, reason: &str) -> Notice {
    Notice::new(event, name, reason, "why", "next")
}

fn storm(count: usize) -> Vec<Arc<Notice>> {
    (0..count).map(|n| Arc::new(notice(Event::Blocked, &format!("node-{n}"), "Storm"))).collect()
}

/// The seconds at which a beginning (`true`) or an end is told.
fn told(event: Event, seconds: u64, is_so: impl Fn(u64) -> bool) -> Vec<(u64, bool)> {
    let (mut board, start, mut told) = (Board::default(), Instant::now(), Vec::new());
    for second in 0..seconds {
        let states = Vec::from_iter(is_so(second).then(|| notice(event, "a", &second.to_string())));
        let news = board.show(states, start + Duration::from_secs(second));
        told.extend(news.iter().map(|notice| (second, notice.end.is_none())));
    }
    told
}

#[test]
fn a_state_is_told_once_and_so_is_its_end() {
    assert_eq!(told(Event::LeftOff, 4000, |at| at < 3000), [(0, true), (3000, false)]);
}

#[test]
fn a_block_that_passes_within_a_minute_is_not_told() {
    assert_eq!(told(Event::Blocked, 200, |at| at < 50), []);
    assert_eq!(told(Event::Blocked, 200, |at| at < 70), [(60, true), (70, false)]);
}

#[test]
fn a_flapping_target_is_told_rarely_and_where_it_settles_is_told_last() {
    let told = told(Event::Unfit, 5000, |at| at >= 3630 || at % 20 < 10);
    let begun = Vec::from_iter(told.iter().filter(|(_, begins)| *begins).map(|(at, _)| *at));
    assert_eq!(begun, [0, 20, 40, 600, 1200, 1800, 2400, 3000, 3600, 4200]);
    assert_eq!(told.last(), Some(&(4200, true)));
}

#[test]
fn what_happens_too_often_is_told_later_and_holds_back_no_other_target() {
    let (mut board, now) = (Board::default(), Instant::now());
    let mut breach = |name| board.happened(notice(Event::Breach, name, ""), now).is_some();
    assert_eq!(["a", "a", "a", "a", "b"].map(&mut breach), [true, true, true, false, true]);
    let after = |minutes: u64| now + Duration::from_secs(minutes * 60);
    let told = [9, 10, 11].map(|minutes| board.show(Vec::new(), after(minutes)).len());
    assert_eq!(told, [0, 1, 0]);
    assert_eq!([14, 15].map(|minutes| board.recent(after(minutes)).count()), [2, 0]);
}

#[test]
fn a_storm_neither_pushes_out_nor_delays_the_one_that_differs() {
    let mut queue = Queue::default();
    let early = Arc::new(notice(Event::LeftOff, "early", ""));
    let late = Arc::new(notice(Event::Blocked, "late", "Quorum"));
    let all = [vec![early], storm(MAX_WAITING + 50), vec![late]].concat();
    let dropped = all.iter().filter(|notice| queue.push(notice)).count();
    assert_eq!((dropped, queue.len()), (52, MAX_WAITING));
    let next = Vec::from_iter(queue.groups().flat_map(|(_, all)| all).take(2).map(|it| &it.name));
    assert_eq!(next, ["late", "early"]);
}

#[test]
fn an_end_replaces_a_beginning_that_is_on_its_way() {
    let (mut queue, begun) = (Queue::default(), Arc::new(notice(Event::Unfit, "a", "")));
    queue.push(&begun);
    queue.push(&Arc::new(Notice { end: Some(Timestamp::now()), ..Notice::clone(&begun) }));
    queue.remove(&[begun]);
    let left = Vec::from_iter(queue.groups().flat_map(|(_, all)| all).map(|it| it.end.is_some()));
    assert_eq!(left, [true]);
}

#[test]
fn old_news_is_dropped_and_a_state_that_lasts_is_not() {
    let mut queue = Queue::default();
    queue.push(&Arc::new(notice(Event::Off, "a", "")));
    queue.push(&Arc::new(notice(Event::LeftOff, "a", "")));
    let expired =
        [23, 25].map(|it| queue.expire(Timestamp::now() + SignedDuration::from_hours(it)));
    assert_eq!((expired, queue.len()), ([0, 1], 1));
}

#[test]
fn slack_gets_a_storm_as_one_short_message() {
    let body = Format::Slack.body(Source::Controller, &Labels::new(), &storm(5000));
    let text = body["text"].as_str().unwrap();
    assert!(text.contains("The same for 4997 more: node-3, ") && text.len() < 1000, "{text}");
}

#[test]
fn an_alert_that_is_delivered_late_has_not_ended_yet() {
    let time = Timestamp::now() - SignedDuration::from_hours(2);
    let batch = [Arc::new(Notice { time, ..notice(Event::Off, "a", "") })];
    let alerts: Value = Format::Alertmanager.body(Source::Gateway, &Labels::new(), &batch);
    assert!(alerts[0]["endsAt"].as_str().unwrap().parse::<Timestamp>().unwrap() > Timestamp::now());
}

/// The test never yields, so no request is made.
#[tokio::test]
async fn only_alertmanager_is_sent_a_state_again_and_only_by_the_leader() {
    let receiver = |(format, path): (Format, &str)| Receiver {
        url: format!("http://127.0.0.1:1/{path}").parse().unwrap(),
        format,
        events: vec![Event::Off, Event::Unfit],
        labels: Labels::new(),
        authorities: None,
    };
    let notifier = Notifier::new(Source::Gateway);
    notifier.configure([(Format::Alertmanager, "a"), (Format::Json, "b")].map(receiver).into());
    let take = || -> Vec<usize> {
        let outboxes = notifier.shared.lock().outboxes.clone();
        outboxes.iter().map(|it| std::mem::take(&mut *it.queue.lock()).len()).collect()
    };
    let show = || notifier.show(vec![notice(Event::Unfit, "a", "")]);
    let show_a_minute_later = || {
        notifier.shared.lock().refreshed = Some(Instant::now() - super::REFRESH);
        show();
    };
    show();
    assert_eq!(take(), [1, 1]);
    show();
    assert_eq!(take(), [0, 0]);
    show_a_minute_later();
    assert_eq!(take(), [1, 0]);

    notifier.configure([(Format::Json, "c"), (Format::Alertmanager, "a")].map(receiver).into());
    assert_eq!(take(), [1, 0]);

    show_a_minute_later();
    notifier.tell(notice(Event::Off, "a", ""));
    notifier.stand_by();
    notifier.show(Vec::new());
    assert_eq!(take(), [1, 1]);
}
