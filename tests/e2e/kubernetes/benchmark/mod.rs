//! How long recovery takes with Kubernetes' timings at their defaults. `hack/bench` runs these.

mod kubelets;
mod rack;
mod recovery;
mod timeline;

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::lab::workloads::object;
use super::lab::{Lab, Setup};

const RENEW_INTERVAL: Duration = Duration::from_secs(10);

fn with_defaults<'a>() -> Setup<'a> {
    let configure = |config: &mut Value| {
        // The machines that have failed stay off.
        config["budgets"] = json!([{"maxOff": 100}]);
        config["defaults"] = json!({});
    };
    Setup { renew_interval: RENEW_INTERVAL, configure, ..Setup::default() }
}

async fn start(nodes: &[&str]) -> Lab {
    let setup = Setup { nodes, is_probed: true, ..with_defaults() };
    Lab::start(setup).await.expect("run hack/lab kubernetes")
}

/// Unlike the tests' policies, it has the default timings.
async fn create_policy(lab: &Lab, name: &str, spec: Value) {
    lab.create(&[object("FencingPolicy", json!({"name": name}), spec)]).await;
}

/// So that failures do not keep step with the probes or the renewals.
async fn random_pause() {
    sleep(Duration::from_secs(3).mul_f64(fastrand::f64())).await;
}
