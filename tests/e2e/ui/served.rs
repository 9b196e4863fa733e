//! What the page's server sends, and what it refuses.

use fencegate_proto::v1::{ListHoldsRequest, SetMaintenanceRequest};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Ui;
use crate::support::{Gateway, Rack, Secured, eventually, free_port, http_get, in_time};

/// Sends a request, and gives its status and the open connection.
async fn send(ui: &Ui, line: &str, headers: &str) -> (u16, TcpStream) {
    let mut stream = TcpStream::connect(&ui.address).await.unwrap();
    stream.write_all(format!("{line} HTTP/1.1\r\n{headers}\r\n\r\n").as_bytes()).await.unwrap();
    let mut start = [0; 12];
    in_time("a status line", stream.read_exact(&mut start)).await.unwrap();
    (str::from_utf8(&start[9..]).unwrap().parse().unwrap(), stream)
}

/// The target of the link that follows `before`.
fn link(page: &str, before: &str) -> Option<String> {
    let (_, rest) = page.split_once(before)?.1.split_once("href=\".")?;
    Some(rest.split(['"', '#']).next()?.replace("&amp;", "&"))
}

/// The keys of the elements that begin with `start`.
fn keys(page: &str, start: &str) -> Vec<String> {
    let key = |it: &str| it.split_once("data-key=\"").unwrap().1.split('"').next().unwrap().into();
    page.split(start).skip(1).map(key).collect()
}

#[tokio::test]
async fn the_server_refuses_a_foreign_host_a_write_and_more_than_its_limits() {
    let gateway = Gateway::stopped();
    gateway.cli(&["ui", "--listen=0.0.0.0:0"]).await.exits(2).says("--allow-remote");
    gateway.cli(&["ui", "--allow-host=https://a.example"]).await.exits(2).says("without a scheme");
    let ui = Ui::of(&gateway, &["--allow-host=Status.example"]).await;
    gateway.cli(&["ui", "--listen", &ui.address]).await.exits(1).says("choose another --listen");
    let page = ui.shows("/", "there is no such socket").await;
    assert!(page.contains("No data yet") && page.contains("policy: default-src 'none';"), "{page}");

    let (own, long) = ("host: localhost:1", format!("GET /?q={}", "a".repeat(5000)));
    for (line, headers, expected) in [
        ("GET /", own, 200),
        ("GET /", "host: [::1]", 200),
        ("GET /", "host: status.example:443", 200),
        ("GET /", "host: other.example", 421),
        ("GET /live/", "host: localhost.other.example", 421),
        ("GET /page.js", "host: other.example@localhost", 421),
        ("GET /", "host: localhost:other.example", 421),
        ("GET /", "accept: */*", 421),
        ("GET /healthz", "host: other.example", 200),
        ("POST /", own, 405),
        ("GET /no/such/page", own, 404),
        ("GET /?q=a&q=b", own, 400),
        ("GET /?q=%ff&page=-1", own, 200),
        (&long, own, 414),
    ] {
        assert_eq!(send(&ui, line, headers).await.0, expected, "{line} with {headers}");
    }

    let mut streams = Vec::new();
    for _ in 0..64 {
        let (status, stream) = send(&ui, "GET /live/", own).await;
        assert_eq!(status, 200);
        streams.push(stream);
    }
    assert_eq!(send(&ui, "GET /live/", own).await.0, 503);
    assert_eq!(send(&ui, "GET /", own).await.0, 200);
    streams.pop();
    eventually("room for a stream", async || send(&ui, "GET /live/", own).await.0 == 200).await;
}

#[tokio::test]
async fn a_viewer_sees_a_fleet_of_many_pages_and_its_history_without_any_device_being_asked() {
    let rack = Rack::new(1).await;
    let (mut config, metrics) = (rack.config(), format!("127.0.0.1:{}", free_port()));
    let target = |n: usize| {
        let address = format!("{}-{n}", rack.bmcs[0].system_addresses()[0]);
        let devices = json!([{"address": address, "credentials": "bmc"}]);
        json!({"name": format!("m-{n}"), "labels": {"rack": format!("r{}", n / 50)}, "devices": devices})
    };
    config["targets"] = (0..450).map(target).collect();
    config["metrics"] = json!(metrics);
    config["clients"] = json!([{"name": "page", "role": "viewer"}]);
    let Secured { mut gateway, address } = Secured::start(config, &["page"]).await;
    let api = gateway.api();
    let maintain = async |n: usize| {
        let duration = Some(prost_types::Duration { seconds: 600, nanos: 0 });
        let request =
            SetMaintenanceRequest { target: format!("m-{n}"), duration, reason: "".into() };
        api.raw().set_maintenance(request).await.unwrap();
    };
    for n in 0..110 {
        maintain(n).await;
    }
    let flags = format!(
        "--gateway=https://{address} --ca=certs/ca.crt --cert=certs/page.crt --key=certs/page.key"
    );
    let ui = Ui::of(&gateway, &Vec::from_iter(flags.split(' '))).await;
    for n in 440..450 {
        maintain(n).await;
    }

    let page = ui.shows("/", "450 machines · 120\u{a0}in maintenance").await;
    assert_eq!(keys(&page, "class=\"card group\"").len(), 9);
    let rack_page = ui.get("/?group=r8&show=maintenance").await;
    assert_eq!(
        keys(&rack_page, "class=\"tile "),
        Vec::from_iter((440..450).map(|n| format!("m-{n}")))
    );
    let (mut next, mut tiles) = (Some("/?by=none".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = ui.get(&path).await;
        tiles.extend(keys(&page, "class=\"tile "));
        next = link(&page, "rel=\"next\"");
    }
    assert_eq!(tiles, Vec::from_iter((0..450).map(|n| format!("m-{n}"))));

    ui.shows("/history", "120 events").await;
    let (mut next, mut cursors) = (Some("/history?since=1h".to_owned()), Vec::new());
    while let Some(path) = next {
        let page = ui.get(&path).await;
        cursors.extend(keys(&page, "<tr "));
        next = link(&page, "rel=\"next\"");
    }
    assert_eq!(cursors, Vec::from_iter(api.events().await.into_iter().rev().map(|it| it.cursor)));
    for (query, found) in [("name=m-4", 1), ("q=M-44", 11), ("kind=trouble", 0)] {
        assert_eq!(
            keys(&ui.get(&format!("/history?{query}")).await, "<tr ").len(),
            found,
            "{query}"
        );
    }

    // A reload has no event.
    let mut config = gateway.config();
    config["targets"] = (300..460).map(target).collect::<Value>();
    gateway.configure(config);
    let version = async || {
        api.raw().list_holds(ListHoldsRequest::default()).await.unwrap().get_ref().inventory_version
    };
    let before = version().await;
    gateway.reload().await;
    assert_ne!(version().await, before);
    ui.shows("/", "160 machines").await;
    ui.shows("/machine?name=m-459", "not checked yet").await;
    ui.shows("/machine?name=m-0", "not in the inventory").await;
    ui.shows("/machine?name=m-200", "No such machine").await;

    assert_eq!(rack.bmcs[0].counts().requests, 0);
    let metrics = http_get(&metrics, "/metrics").await;
    for line in
        metrics.lines().filter(|it| it.starts_with("fencegate_calls") && !it.ends_with(" 0"))
    {
        assert!(
            ["\"List", "\"Watch", "\"SetMaintenance"].iter().any(|it| line.contains(it)),
            "{line}"
        );
    }
    assert!(metrics.contains("\"WatchEvents\""), "{metrics}");
}

#[tokio::test]
async fn trouble_is_shown_with_its_command_and_the_page_moves_on_to_the_next_gateway() {
    let rack = Rack::new(3).await;
    let mut config = rack.config();
    config["budgets"] = json!([{"selector": {"side": "odd"}, "maxOff": 1}]);
    let (mut first, mut second) = (Gateway::start(config.clone()).await, Gateway::stopped());
    let both = [first.address(), second.address()].join(",");
    let ui = Ui::of(&first, &["--gateway", &both]).await;

    rack.machines[0].ignore_commands(true);
    first.cli(&["fence", "node-0", "--hold=stuck", "--timeout=500ms"]).await.exits(1);
    first.cli(&["fence", "node-1", "--hold=fine"]).await.exits(0);
    rack.bmcs[2].set_password("changed");
    first.cli(&["check", "node-2"]).await.exits(1);
    for words in [
        "is held, but not proven off",
        "fencegate check node-0",
        "The budget for side=odd is spent",
        "is not fit to fence",
        "3 things need attention",
    ] {
        ui.shows("/", words).await;
    }
    first.cli(&["release", "node-0"]).await.exits(0);
    ui.shows("/", "2 things need attention").await;

    // It has a state of its own, so nothing of the first one's may remain.
    first.kill().await;
    ui.shows("/", "The gateway is away").await;
    second.configure(config);
    second.launch().await;
    let page = ui.shows("/", "Nothing is known to be wrong").await;
    let leads = page.split("<li").find(|row| row.contains("leading")).unwrap();
    assert!(leads.contains(&second.address()), "{leads}");
    ui.shows("/history", "Nothing has happened yet").await;
}
