//! A thousand durable fences at once.

use std::time::{Duration, Instant};

use fencegate_proto::v1::{HoldState, ListHoldsRequest};
use futures::future::join_all;

use super::fleet::Fleet;
use super::{
    DEVICE_TIME, FEW_DESCRIPTORS, SETTLE, Section, grouped, median, percentile, sized, start, usage,
};
use crate::support::Api;

const MARGIN: Duration = Duration::from_secs(1);

async fn confirmed_holds(api: &Api) -> usize {
    let (mut request, mut count) = (ListHoldsRequest::default(), 0);
    loop {
        let page = api.raw().list_holds(request.clone()).await.unwrap().into_inner();
        count += page.holds.iter().filter(|hold| hold.state() == HoldState::Confirmed).count();
        if page.next_page_token.is_empty() {
            return count;
        }
        request.page_token = page.next_page_token;
    }
}

/// Gives the seconds until the last confirmation.
async fn fence_all(section: &mut Section, count: usize, descriptors: Option<u32>) -> f64 {
    let fleet = Fleet::new(count).await;
    fleet.rack.machines.iter().for_each(|machine| machine.delay_commands(DEVICE_TIME));
    let mut gateway = start(fleet.config(), descriptors).await;
    let api = gateway.api();

    let (cpu_before, own_before, start) = (usage::cpu(&gateway), usage::own_cpu(), Instant::now());
    let ends = join_all((0..count).map(|n| fleet.fence(&api, n, "burst", start))).await;
    let (cpu, own_cpu) = (usage::cpu(&gateway) - cpu_before, usage::own_cpu() - own_before);
    let memory = usage::peak_memory(gateway.process_id());
    gateway.restart().await;
    assert_eq!(confirmed_holds(&gateway.api()).await, count, "holds were lost in a crash");

    let limit = descriptors.map_or("ample".into(), |limit| grouped(limit as usize));
    let (half, all) = (median(ends.clone()), percentile(ends, 100));
    section.row(format!(
        "{} | {limit} | {half:.2} s | {all:.2} s | {cpu:.1} s | {memory:.0} MiB | {own_cpu:.1} s",
        grouped(count)
    ));
    all
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "a benchmark"]
async fn all_at_once() {
    let columns =
        ["Fences", "Open files", "Half confirmed", "All", "CPU", "Memory", "Simulators' CPU"];
    let mut section = Section::begin("burst", &columns).await;
    let time = fence_all(&mut section, sized(1000), None).await;
    fence_all(&mut section, sized(1000), Some(FEW_DESCRIPTORS)).await;
    let allowed = (DEVICE_TIME + SETTLE + MARGIN).as_secs_f64();
    let goal = format!("all within device time plus `settle` plus 1 s ({allowed} s)");
    section.goal(&format!("{goal}, with ample open files"), time <= allowed);
    section.publish();
}
