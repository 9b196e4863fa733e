//! The status page of a large fleet: how soon it shows, and what it costs a fence.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::io::{AsyncWriteExt, copy, sink};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::fleet::{Fleet, name};
use super::{Section, grouped, median, percentile, sized, start, usage};
use crate::support::{Gateway, eventually};
use crate::ui::Ui;
use crate::ui::browser::Browser;

/// The default.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
const RACK_SIZE: usize = 40;
const OPEN_PAGES: usize = 20;
/// A new Chromium is busy with itself for a while.
const BROWSER_START: Duration = Duration::from_secs(20);
const LOADS: usize = 10;
const RELOADS: usize = 5;
/// From the start of the navigation to the first frame after the load.
const LOAD_TIME: &str = "new Promise((done) => requestAnimationFrame(() => setTimeout(() => \
                         done(performance.now()))))";

/// Fences machines one after another, from `first` on. Gives their seconds, and the gateway's share of a core.
async fn fences(fleet: &Fleet, gateway: &Gateway, first: usize) -> (Vec<f64>, f64) {
    let (api, mut times) = (gateway.api(), Vec::new());
    let (cpu, began) = (usage::cpu(gateway), Instant::now());
    for n in 0..sized(50) {
        let n = first + n * fleet.rack.machines.len() / sized(50);
        times.push(fleet.fence(&api, n, "hold", Instant::now()).await);
        fleet.revive(&api, n, "hold").await;
    }
    (times, (usage::cpu(gateway) - cpu) / began.elapsed().as_secs_f64())
}

/// Each has a URL of its own, so that they share no rendering.
async fn open_pages(ui: &Ui) -> JoinSet<()> {
    let mut pages = JoinSet::new();
    for n in 0..OPEN_PAGES {
        let mut stream = TcpStream::connect(&ui.address).await.unwrap();
        let request = format!("GET /live/?page=1&name={n} HTTP/1.1\r\nhost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        pages.spawn(async move { drop(copy(&mut stream, &mut sink()).await) });
    }
    pages
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn of_a_large_fleet() {
    let mut section = Section::begin("page", &["Time for", "Median", "Longest"]).await;
    let count = sized(10_000);
    let fleet = Fleet::new(count).await;
    let mut config = fleet.config();
    for (n, target) in config["targets"].as_array_mut().unwrap().iter_mut().enumerate() {
        target["labels"]["rack"] = format!("r{}", n / RACK_SIZE).into();
    }
    let mut gateway = start(config, None).await;
    // The first probes cost more than the later ones.
    sleep(PROBE_INTERVAL).await;
    let (alone, cpu_alone) = fences(&fleet, &gateway, 0).await;

    let ui = Ui::of(&gateway, &[]).await;
    ui.shows("/", &format!("{}\u{a0}fit to fence", grouped(count))).await;
    let mut pages = open_pages(&ui).await;
    let (ui_cpu, began) = (usage::cpu_of(ui.process.id()), Instant::now());
    let (watched, cpu_watched) = fences(&fleet, &gateway, 1).await;
    let ui_cpu = (usage::cpu_of(ui.process.id()) - ui_cpu) / began.elapsed().as_secs_f64();
    assert!(pages.try_join_next().is_none(), "a page was closed");

    let browser = Browser::start().await.unwrap();
    sleep(BROWSER_START).await;
    let mut rows = Vec::new();
    for (what, path) in [
        ("Loading the overview", "/"),
        ("Loading 400 tiles", "/?by=none"),
        ("Loading a machine", "/machine?name=node-0"),
        ("Loading the history", "/history"),
    ] {
        let mut times = Vec::new();
        for _ in 0..LOADS {
            browser.open("about:blank").await;
            browser.open(&ui.url(path)).await;
            times.push(browser.eval(LOAD_TIME).await.as_f64().unwrap() / 1000.0);
        }
        rows.push((what.to_owned(), times));
    }
    let longest = |times: &[f64]| percentile(times.iter().copied(), 100);
    let longest_load = rows.iter().map(|(_, times)| longest(times)).fold(0.0, f64::max);

    browser.open(&ui.url("/")).await;
    let mut delays = Vec::new();
    for n in 1..=LOADS {
        // Out of step with the page's own pace.
        sleep(Duration::from_millis(n as u64 * 53)).await;
        let (n, began) = (n * (count / LOADS) - 1, Instant::now());
        let fence = gateway.api().spawn_fence(&name(n), "shown");
        let is_shown = format!("!!$('#holds [data-key=\"{} shown\"]')", name(n));
        eventually("the hold", async || browser.eval(&is_shown).await == true).await;
        delays.push(began.elapsed().as_secs_f64());
        fence.await.unwrap().unwrap();
    }
    let mut reloads = Vec::new();
    for added in 1..=RELOADS {
        let mut config = gateway.config();
        // Its name puts it on the last page of the list.
        let device =
            json!({"address": format!("redfish://127.64.0.{added}"), "credentials": "bmc"});
        let target =
            json!({"name": format!("z{added}"), "devices": [device], "probeInterval": "never"});
        config["targets"].as_array_mut().unwrap().push(target);
        gateway.configure(config);
        gateway.reload().await;
        let began = Instant::now();
        let is_shown =
            format!("document.body.innerText.includes('{} machines')", grouped(count + added));
        eventually("the target", async || browser.eval(&is_shown).await == true).await;
        reloads.push(began.elapsed().as_secs_f64());
    }
    section.goal("a page loads in 1 s", longest_load <= 1.0);
    section.goal("a change shows in 2 s", longest(&delays).max(longest(&reloads)) <= 2.0);
    let slowdown = median(watched.clone()) / median(alone.clone());
    section.goal("open pages slow a fence by at most 2%", slowdown <= 1.02);

    rows.push(("A new hold to show".into(), delays));
    rows.push(("A reloaded inventory to show".into(), reloads));
    rows.push(("A fence, without the status page".into(), alone));
    rows.push((format!("A fence, with {OPEN_PAGES} open pages"), watched));
    for (what, times) in rows {
        section.row(format!("{what} | {:.3} s | {:.3} s", median(times.clone()), longest(&times)));
    }
    section.note(&format!(
        "With {} targets in racks of {RACK_SIZE}. The gateway used {:.0}% of a core without the \
         status page, and {:.0}% with it. `fencegate ui` used {:.0}% and at most {:.0} MiB.",
        grouped(count),
        100.0 * cpu_alone,
        100.0 * cpu_watched,
        100.0 * ui_cpu,
        usage::peak_memory(ui.process.id()),
    ));
    section.publish();
}
