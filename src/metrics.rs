//! Serves Prometheus metrics, and the probes of health and readiness, over HTTP.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use axum::response::Response;
use http::StatusCode;
use http::request::Parts;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::encoding::EncodeMetric;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::telemetry::logs;
use crate::web::{self, Limits, line, respond};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// The port must not be able to use up the descriptors, nor keep a liveness probe waiting: that
/// would get the process killed.
const LIMITS: Limits =
    Limits { connections: 16, head_bytes: 16 * 1024, time: Duration::from_secs(10) };

/// A word on how the process is ready, or the cause why it is not.
pub type Readiness = Result<&'static str, String>;

/// A registry with the metrics that gateway and controller have in common.
pub fn registry(prefix: &str) -> Registry {
    let mut registry = Registry::with_prefix(prefix);
    let version = Info::new([("version", env!("CARGO_PKG_VERSION"))]);
    registry.register("build", "The version that runs", version);
    registry.register_collector(Box::new(DroppedLogLines));
    registry
}

#[derive(Debug)]
struct DroppedLogLines;

impl Collector for DroppedLogLines {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Log lines lost because standard error was not read or could not be written.";
        let metric =
            encoder.encode_descriptor("log_lines_dropped", help, None, MetricType::Counter)?;
        ConstCounter::new(logs::dropped_lines() as u64).encode(metric)
    }
}

/// Answers `/metrics`, `/healthz` and `/readyz` until it is dropped.
pub async fn serve(
    listener: TcpListener,
    registry: Arc<Registry>,
    readiness: impl Fn() -> Readiness + Send + Sync + 'static,
) {
    let answer = Arc::new(move |request: &Parts| answer(request.uri.path(), &registry, &readiness));
    web::serve(listener, LIMITS, answer).await;
}

fn answer(path: &str, registry: &Registry, readiness: impl Fn() -> Readiness) -> Response {
    match path {
        "/healthz" => line(StatusCode::OK, "alive"),
        "/readyz" => match readiness() {
            Ok(how) => line(StatusCode::OK, how),
            Err(cause) => line(StatusCode::SERVICE_UNAVAILABLE, &format!("not ready: {cause}")),
        },
        "/metrics" => {
            let mut body = String::new();
            match encode(&mut body, registry) {
                Ok(()) => respond(StatusCode::OK, OPEN_METRICS, body.into()),
                Err(_) => line(StatusCode::INTERNAL_SERVER_ERROR, "cannot encode the metrics"),
            }
        }
        _ => line(StatusCode::NOT_FOUND, "try /metrics, /healthz or /readyz"),
    }
}
