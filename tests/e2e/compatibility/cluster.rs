//! A stand-in for a cluster with one node, `a`, its pod, and two finished incidents.

use std::convert::Infallible;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::support::Gateway;

/// Serves until it is dropped. The file `kubeconfig` in `folder` leads to it.
pub async fn serve(folder: &Gateway) -> AbortOnDropHandle<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let task = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(list)),
            );
        }
    }));
    let config = json!({
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
    });
    folder.write("kubeconfig", config.to_string());
    task
}

async fn list(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let items = match request.uri().path() {
        "/api/v1/nodes" | "/api/v1/pods" => {
            json!([{"metadata": {"name": "a"}, "spec": {"nodeName": "a"}}])
        }
        "/apis/fencegate.io/v1alpha1/nodefences" => json!([fence("first"), fence("second")]),
        _ => json!([]),
    };
    Ok(Response::new(json!({"metadata": {}, "items": items}).to_string()))
}

/// It has every field that `report` passes on.
fn fence(name: &str) -> Value {
    let time = "2026-01-01T00:00:00Z";
    let status = json!({
        "phase": "Done", "phaseTime": time, "reason": "Returned", "message": "", "node": "a",
        "evidence": {
            "basis": "a", "identityVerified": true, "foundOn": true, "offSinceTime": time,
            "confirmTime": time, "crashDump": "a", "hasEventLog": true,
        },
        "isolation": {
            "coverage": {"network": true, "csiDrivers": ["a"]}, "confirmTime": time,
            "afterOff": true, "bootIDs": ["a"], "awaitsBootID": true, "breaches": 1,
        },
        "eventLog": {
            "message": "a",
            "entries": [{"time": time, "severity": "OK", "log": "a", "message": "a"}],
        },
        "evictedPods": [{
            "namespace": "a", "name": "a", "owner": "Job/a", "replaceTime": time, "claims": ["a"],
            "replacement": {"name": "b", "node": "b", "runningTime": time},
        }],
        "volumes": [{"name": "a", "detachTime": time}],
    });
    let metadata = json!({"namespace": "a", "name": name, "uid": name});
    json!({"metadata": metadata, "spec": {}, "status": status})
}
