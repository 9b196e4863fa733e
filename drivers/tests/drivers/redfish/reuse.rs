//! Connections that serve several requests, and devices that cannot cope with that.

use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Power, Registry, Switch};
use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::SYSTEM;
use crate::support::{self, Device, until};

#[derive(Clone, Copy, PartialEq)]
enum Habit {
    Sound,
    HangsUpOnReuse,
    IgnoresReuse,
    RefusesReuse,
    /// Each reply is followed by one that says off.
    RepliesTwice,
    /// Only the end of the connection ends a reply.
    GivesNoLength,
    /// It accepts no connection until the last has ended.
    OneAtATime,
    /// It takes a second over each reading.
    Slow,
}

#[derive(Default)]
struct Seen {
    /// Each request's method, and how many came before it on its connection.
    requests: Vec<(String, usize)>,
    open_connections: usize,
    address: String,
}

fn reply(state: &str, habit: Habit) -> String {
    let reset = json!({"target": format!("{SYSTEM}/Actions/ComputerSystem.Reset")});
    let body =
        json!({"PowerState": state, "Actions": {"#ComputerSystem.Reset": reset}}).to_string();
    let length = format!("Content-Length: {}\r\n", body.len());
    let length = if habit == Habit::GivesNoLength { "" } else { &length };
    format!("HTTP/1.1 200 OK\r\n{length}\r\n{body}")
}

async fn serve(stream: TcpStream, habit: Habit, seen: &Mutex<Seen>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    for earlier in 0..1000 {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("Content-Length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        stream.read_exact(&mut body).await.ok()?;
        seen.lock().requests.push((head.split(' ').next()?.into(), earlier));
        if habit == Habit::Slow && head.starts_with("GET") {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let replies = match habit {
            Habit::HangsUpOnReuse if earlier > 0 => break,
            Habit::IgnoresReuse if earlier > 0 => continue,
            Habit::RefusesReuse if earlier > 0 => {
                "HTTP/1.1 501 Not Implemented\r\nContent-Length: 0\r\n\r\n".into()
            }
            Habit::RepliesTwice => reply("On", habit) + &reply("Off", habit),
            _ => reply("On", habit),
        };
        stream.write_all(replies.as_bytes()).await.ok()?;
        if head.contains("Connection: close") {
            break;
        }
    }
    None
}

async fn start(habit: Habit) -> (Device, Arc<Mutex<Seen>>) {
    start_in(&mut Registry::default(), habit).await
}

async fn start_in(registry: &mut Registry, habit: Habit) -> (Device, Arc<Mutex<Seen>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("redfish+http://{}{SYSTEM}", listener.local_addr().unwrap());
    let seen = Arc::new(Mutex::new(Seen { address: address.clone(), ..Seen::default() }));
    let handles =
        (Device::open_in(registry, support::spec(&address, "admin", "secret")), seen.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let seen = seen.clone();
            seen.lock().open_connections += 1;
            let serving = tokio::spawn(async move {
                serve(stream, habit, &seen).await;
                seen.lock().open_connections -= 1;
            });
            if habit == Habit::OneAtATime {
                serving.await.unwrap();
            }
        }
    });
    handles
}

fn reuses(seen: &Mutex<Seen>, method: &str) -> usize {
    seen.lock().requests.iter().filter(|(sent, earlier)| sent == method && *earlier > 0).count()
}

#[tokio::test]
async fn readings_share_a_connection_but_commands_do_not_and_none_is_left_open() {
    let (device, seen) = start(Habit::Sound).await;
    for to in [Switch::Off, Switch::On].repeat(4) {
        device.power().await;
        assert_eq!(device.switch(to).await.0, Ok(()));
    }
    assert!(reuses(&seen, "GET") > 0);
    assert_eq!(reuses(&seen, "POST"), 0);
    until(|| seen.lock().open_connections == 0).await;
}

#[tokio::test]
async fn in_a_rush_only_an_off_takes_the_readings_connection_and_is_repeated_if_that_fails() {
    for (to, habit) in [
        (Switch::Off, Habit::Sound),
        (Switch::Off, Habit::HangsUpOnReuse),
        (Switch::Off, Habit::RefusesReuse),
        (Switch::Off, Habit::Slow),
        (Switch::On, Habit::Sound),
    ] {
        let (mut registry, mut rack) = (Registry::default(), Vec::new());
        for _ in 0..40 {
            rack.push(start_in(&mut registry, habit).await);
        }
        let outcomes = join_all(rack.iter().map(|(device, _)| device.switch(to))).await;
        for ((result, gate), (_, seen)) in outcomes.into_iter().zip(&rack) {
            let lost = if habit == Habit::Sound { 0 } else { reuses(seen, "POST") };
            assert_eq!((result, gate.counts()), (Ok(()), (1 + lost, 0)));
        }
        let is_shared = rack.iter().any(|(_, seen)| reuses(seen, "POST") > 0);
        assert_eq!(is_shared, to == Switch::Off && habit != Habit::Slow);
    }
}

#[tokio::test]
async fn an_offs_own_connection_serves_the_readings_and_the_login_after_it() {
    for (habit, expected) in [(Habit::Sound, [0, 0, 1, 2, 3]), (Habit::GivesNoLength, [0; 5])] {
        let (device, seen) = start(habit).await;
        let (result, gate) = device.switch(Switch::Off).await;
        assert_eq!((result, gate.counts()), (Ok(()), (1, 0)));
        device.power().await;
        device.power().await;
        let earlier = Vec::from_iter(seen.lock().requests.iter().map(|(_, earlier)| *earlier));
        assert_eq!(earlier[..5], expected);
    }
}

#[tokio::test]
async fn a_login_shares_a_connection_only_once_that_has_been_reused() {
    for (habit, shared_logins) in [(Habit::Sound, 1), (Habit::HangsUpOnReuse, 0)] {
        let (device, seen) = start(habit).await;
        device.check().await.unwrap();
        until(|| seen.lock().requests.iter().any(|(method, _)| method == "POST")).await;
        assert_eq!(reuses(&seen, "POST"), shared_logins);
    }
}

#[tokio::test]
async fn a_device_that_fails_on_a_reused_connection_is_still_read_and_gets_no_second() {
    for habit in [Habit::HangsUpOnReuse, Habit::IgnoresReuse] {
        let (device, seen) = start(habit).await;
        for _ in 0..10 {
            assert_eq!(device.within(Duration::from_secs(4)).power().await, Power::On);
        }
        assert_eq!(reuses(&seen, "GET"), 1);
    }
}

#[tokio::test]
async fn a_reply_that_nobody_asked_for_is_not_taken_for_the_next_reading() {
    let (device, _) = start(Habit::RepliesTwice).await;
    for _ in 0..10 {
        assert_eq!(device.power().await, Power::On);
    }
}

#[tokio::test]
async fn a_device_that_ends_replies_only_by_closing_is_asked_to_close() {
    let (device, seen) = start(Habit::GivesNoLength).await;
    assert_eq!(device.power().await, Power::On);
    assert_eq!(seen.lock().requests.len(), 2);
}

#[tokio::test]
async fn a_kept_connection_is_neither_lent_to_another_target_nor_keeps_it_waiting() {
    let (_, seen) = start(Habit::OneAtATime).await;
    let (address, mut registry) = (seen.lock().address.clone(), Registry::default());
    let [eager, other] = ["eager", "other"]
        .map(|user| Device::open_in(&mut registry, support::spec(&address, user, "secret")));
    eager.power().await;
    other.power().await;
    assert_eq!(reuses(&seen, "GET"), 0);

    eager.power().await;
    let polls = async {
        for _ in 0..8 {
            eager.power().await;
        }
    };
    tokio::select! {
        biased;
        () = polls => panic!("the other target had to wait for all of them"),
        power = other.power() => assert_eq!(power, Power::On),
    }
}
