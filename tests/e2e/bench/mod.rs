//! The benchmarks, which `hack/bench` runs and `docs/performance.md` describes.
//!
//! Those that need a cluster are beside its tests, in `kubernetes` and `failover`.
//!
//! A missed goal is reported. A wrong answer, such as a false off, fails the run.

mod burst;
mod fleet;
mod flood;
mod inventory;
mod page;
mod plot;
mod rack;
mod reload;
mod section;
mod slow;
mod soak;
mod status;
pub mod usage;

use std::time::Duration;

use serde_json::Value;

pub use self::plot::Bars;
pub use self::section::Section;
use crate::support::Gateway;

/// The default.
const SETTLE: Duration = Duration::from_secs(1);
/// How long a slow machine takes to go off.
const DEVICE_TIME: Duration = Duration::from_secs(2);
/// The usual limit on open files.
const FEW_DESCRIPTORS: u32 = 1024;

/// A debug build of fencegate only tries the benchmarks out, at a tenth of the size.
fn is_trial() -> bool {
    cfg!(debug_assertions) && std::env::var_os("FENCEGATE_BENCH_BINARY").is_none()
}

pub fn sized(full: usize) -> usize {
    if is_trial() { full.div_ceil(10) } else { full }
}

/// A gateway that logs as it does by default.
async fn start(config: Value, descriptors: Option<u32>) -> Gateway {
    let mut gateway = Gateway::stopped();
    gateway.configure(config);
    match descriptors {
        Some(limit) => gateway.launch_with_descriptors(limit).await,
        None => gateway.launch_logging("info").await,
    }
    gateway
}

/// By nearest rank.
pub fn percentile(values: impl IntoIterator<Item = f64>, percent: usize) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100).max(1) - 1]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    percentile(values, 50)
}

/// With commas between the thousands.
pub fn grouped(number: usize) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}
