//! The memory of a very large inventory, at the start and through reloads.

use std::fmt::Write;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use fencegate_proto::v1::ListTargetsRequest;
use serde_json::{Value, json};
use tokio::time::sleep;
use uuid::Uuid;

use super::fleet::{Fleet, name};
use super::{Section, grouped, sized, usage};
use crate::support::{Gateway, eventually};

const GOAL_MIB: f64 = 512.0;
const RACK: usize = 40;
const RELOADS: usize = 3;
/// Where nothing listens.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 1);

/// A target with a BMC of its own that is never asked. A process cannot open a port for each.
fn unprobed(n: usize, model: &Value) -> Value {
    let host = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + n as u32);
    let mut target = model.clone();
    target["name"] = json!(name(n));
    target["identity"]["uuid"] = json!(Uuid::new_v4());
    target["devices"][0]["address"] = json!(format!("redfish://{host}/redfish/v1/Systems/1"));
    target["probeInterval"] = json!("never");
    target
}

/// With a line for each target, since indented JSON would be over the limit on a file's size.
fn write(gateway: &Gateway, config: &Value, targets: &[Value]) {
    let mut text = format!("listen: {}\nstate: state\n", json!(gateway.address()));
    for (key, value) in config.as_object().unwrap() {
        writeln!(text, "{key}: {value}").unwrap();
    }
    text += "targets:\n";
    targets.iter().for_each(|target| writeln!(text, "- {target}").unwrap());
    // Renamed, so that the gateway's own look at the file finds all of it or none.
    gateway.write("next.yaml", text);
    std::fs::rename(gateway.path("next.yaml"), gateway.path("fencegate.yaml")).unwrap();
}

async fn count_fit(gateway: &Gateway) -> usize {
    let (mut request, mut fit) = (ListTargetsRequest::default(), 0);
    loop {
        let page = gateway.client().list_targets(request.clone()).await.unwrap().into_inner();
        fit += page.targets.into_iter().filter_map(|it| it.last_probe).filter(|it| it.fit).count();
        if page.next_page_token.is_empty() {
            return fit;
        }
        request.page_token = page.next_page_token;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn memory() {
    let mut section = Section::begin("reload", &["After", "Time", "Memory", "Peak so far"]).await;
    let (count, probed) = (sized(100_000), sized(10_000));
    let fleet = Fleet::new(probed).await;
    let mut config = fleet.config();
    let all = config.as_object_mut().unwrap().remove("targets").unwrap();
    let mut targets: Vec<Value> = serde_json::from_value(all).unwrap();
    let model = targets[0].clone();
    targets.extend((probed..count).map(|n| unprobed(n, &model)));
    for (n, target) in targets.iter_mut().enumerate() {
        target["labels"] = json!({"rack": format!("r{}", n / RACK)});
    }

    let mut gateway = Gateway::stopped();
    let mut row = |gateway: &Gateway, what: &str, start: Instant| {
        let (now, peak) = (usage::memory(gateway), usage::peak_memory(gateway.process_id()));
        let time = start.elapsed().as_secs_f64();
        section.row(format!("{what} | {time:.1} s | {now:.0} MiB | {peak:.0} MiB"));
        peak
    };
    write(&gateway, &config, &targets);
    let start = Instant::now();
    gateway.launch_logging("info").await;
    let mut peak = row(&gateway, &format!("The start, with {} targets", grouped(count)), start);

    let start = Instant::now();
    sleep(Duration::from_secs(61)).await;
    eventually("a probe of each", async || count_fit(&gateway).await == probed).await;
    row(&gateway, &format!("A probe of {} of them", grouped(probed)), start);

    for round in 1..=RELOADS {
        targets[round]["labels"]["round"] = json!(round);
        write(&gateway, &config, &targets);
        let start = Instant::now();
        let is_done = async || gateway.log().matches("reloaded the configuration").count() >= round;
        eventually("a reload", is_done).await;
        peak = row(&gateway, &format!("Reload {round}, with one target changed"), start);
    }
    fleet.fence(&gateway.api(), RELOADS, "hold", Instant::now()).await;
    section.goal(&format!("at most {GOAL_MIB} MiB, also during a reload"), peak <= GOAL_MIB);
    section.note("A reload's time includes about 2 s until the gateway has seen the change.");
    section.publish();
}
