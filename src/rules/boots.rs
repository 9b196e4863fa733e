//! What a device has said about its machine's boot, from the readings that are taken anyway.
//!
//! It tells a caller whether a silent machine is rebooting. Nothing here bears on a proof.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fencegate_drivers::{Boot, BootStage};

use super::{Evidence, Observation, State};

/// Since when a device has said the same. It is small, because every device has one.
#[derive(Clone, Copy)]
pub struct BootRecord {
    digest: u32,
    since: Instant,
    has_changed: bool,
}

impl BootRecord {
    /// The record after this reading. One that says nothing of the boot leaves it as it was.
    pub(super) fn after(before: Option<Self>, seen: &Observation) -> Option<Self> {
        let Some(boot) = boot_in(seen) else { return before };
        let hasher = BuildHasherDefault::<DefaultHasher>::default();
        let digest = hasher.hash_one((&boot.raw, &boot.marker)) as u32;
        let new = Self { digest, since: seen.ended.instant, has_changed: before.is_some() };
        before.filter(|before| before.digest == digest).or(Some(new))
    }
}

fn boot_in(seen: &Observation) -> Option<&Boot> {
    seen.of_a_machine()?.boot.as_ref()
}

pub struct BootStatus {
    pub address: String,
    pub is_in_firmware: bool,
    pub raw: String,
    pub steady_for: Duration,
    pub has_changed: bool,
}

impl BootStatus {
    /// Of the devices that have answered the call, the one with the latest sign of a boot.
    pub fn of(state: &State, evidence: &Evidence) -> Option<Self> {
        let target = &evidence.request.target;
        let status = |seen: &Arc<Observation>| {
            let (boot, record) =
                (boot_in(seen)?, state.activities.get(target.id).boot(seen.source)?);
            Some(Self {
                address: target.address(seen.source).into(),
                is_in_firmware: boot.stage == BootStage::Booting,
                raw: boot.raw.clone(),
                steady_for: state.now.instant.saturating_duration_since(record.since),
                has_changed: record.has_changed,
            })
        };
        let all = evidence.devices.latest().filter_map(status);
        all.min_by_key(|it| (!(it.has_changed || it.is_in_firmware), it.steady_for))
    }
}
