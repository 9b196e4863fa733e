//! The keys of doctor's JSON, from a stand-in for a cluster with one node and one pod.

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

pub async fn report() -> Value {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = format!("http://{}", listener.local_addr().unwrap());
    let _server = AbortOnDropHandle::new(tokio::spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            connections.spawn(
                http1::Builder::new().serve_connection(TokioIo::new(stream), service_fn(list)),
            );
        }
    }));
    let folder = Gateway::stopped();
    let config = json!({
        "current-context": "lab",
        "clusters": [{"name": "lab", "cluster": {"server": server}}],
        "contexts": [{"name": "lab", "context": {"cluster": "lab"}}],
    });
    folder.write("kubeconfig", config.to_string());
    folder.cli(&["doctor", "--kubeconfig", "kubeconfig", "-o", "json"]).await.exits(1).json()
}

async fn list(request: Request<Incoming>) -> Result<Response<String>, Infallible> {
    let items = match request.uri().path() {
        "/api/v1/nodes" | "/api/v1/pods" => {
            json!([{"metadata": {"name": "a"}, "spec": {"nodeName": "a"}}])
        }
        _ => json!([]),
    };
    Ok(Response::new(json!({"metadata": {}, "items": items}).to_string()))
}
