//! Keeps each FencingPolicy's counts up to date. Nothing else depends on that.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::cluster::{ApiError, limited};
use super::crd::{FencingPolicy, PolicyStatus};
use super::rules::{PolicyRecord, policy_statuses};
use super::term::Term;

const INTERVAL: Duration = Duration::from_secs(2);
const CALL_TIME: Duration = Duration::from_secs(10);
/// After a refusal, as by the CRD or the role of an earlier release.
const REFUSAL_PAUSE: Duration = Duration::from_secs(60);

pub async fn run(term: Arc<Term>) {
    let api = Api::<FencingPolicy>::all(term.controller.cluster.client());
    // By the policy's UID and generation, so that an edit is tried at once.
    let mut refused: HashMap<(String, i64), Instant> = HashMap::new();
    let mut has_warned = false;
    loop {
        sleep(INTERVAL).await;
        refused.retain(|_, since| since.elapsed() < REFUSAL_PAUSE);
        for (name, record, status) in outdated(&term) {
            let version = (record.uid.clone(), record.generation);
            if refused.contains_key(&version) || !term.deadline.is_valid() {
                continue;
            }
            let patch = Patch::Merge(json!({"metadata": {"uid": record.uid}, "status": status}));
            let params = PatchParams::default();
            match limited(CALL_TIME, api.patch_status(&name, &params, &patch)).await {
                Ok(_) | Err(ApiError::Unreachable(_)) => {}
                // A CRD without a status answers as if the policy had just been deleted.
                Err(ApiError::Conflict) if !outlives_a_pause(&term, &name, &record).await => {}
                Err(error) => {
                    refused.insert(version, Instant::now());
                    if !std::mem::replace(&mut has_warned, true) {
                        warn(&name, error);
                    }
                }
            }
        }
    }
}

fn outdated(term: &Term) -> Vec<(String, PolicyRecord, PolicyStatus)> {
    let cache = term.cache();
    let outdated = policy_statuses(&cache).into_iter().filter_map(|(name, status)| {
        let record = cache.policy_records.get(name).filter(|it| it.status != Some(status))?;
        Some((name.clone(), record.clone(), status))
    });
    outdated.collect()
}

async fn outlives_a_pause(term: &Term, name: &str, record: &PolicyRecord) -> bool {
    sleep(INTERVAL).await;
    term.cache().policy_records.get(name).is_some_and(|it| it.uid == record.uid)
}

fn warn(policy: &str, error: ApiError) {
    let cause = match error {
        ApiError::Conflict => "its CRD has none".into(),
        error => error.to_string(),
    };
    tracing::warn!(
        "cannot write the status of the FencingPolicy {policy}: {cause}; fencing goes on \
         without it; upgrade the chart, which has the CRDs and the controller's role"
    );
}
