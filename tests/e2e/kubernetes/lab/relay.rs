//! Stands between a controller and the API server, so that a test sees each
//! request at the moment that it is made, and can cut the controller off at it.

use std::sync::Arc;
use std::time::Duration;

use http::{Method, Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::TcpListener;
use tokio::sync::RwLock;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::api::{Mirror, is_out_of_service, text};
use super::host::Host;

#[derive(Clone, Debug)]
pub struct Call {
    pub method: Method,
    pub path: String,
    pub query: String,
    pub body: Value,
}

pub enum Fate {
    Pass,
    /// The API server never sees it.
    Lose,
    /// The API server carries it out, and the controller never learns.
    LoseReply,
    Delay(Duration),
}

type Hook = Box<dyn FnMut(&Call) -> Fate + Send>;

/// Checks every request against the truth.
pub struct Audit {
    pub hosts: Vec<Arc<Host>>,
    pub pods: Mirror,
    pub offences: Mutex<Vec<String>>,
    /// The node of each taint and of each pod that was failed or deleted.
    pub evictions: Mutex<Vec<String>>,
}

impl Audit {
    fn check(&self, call: &Call) {
        let object = call.path.trim_end_matches("/status").rsplit('/').next().unwrap_or_default();
        let freed = if call.path.contains("/pods/") && call.method != Method::GET {
            let conditions = call.body.get("preconditions").unwrap_or(&call.body["metadata"]);
            if conditions["uid"].is_null() || conditions["resourceVersion"].is_null() {
                self.offend("a pod was written without preconditions", call);
            }
            let pod = self.pods.filter(|pod| pod["metadata"]["uid"] == conditions["uid"]).pop();
            pod.map(|pod| text(&pod["spec"]["nodeName"]).to_owned())
        } else {
            // Someone else's taint is in any request that changes the list.
            let adds = !call.body["metadata"]["annotations"]["fencegate.io/tainted-by"].is_null();
            (adds && is_out_of_service(&call.body)).then(|| object.to_owned())
        };
        if let Some(node) = freed {
            let may_write = |host: &Host| host.machine.is_on() && !(host.is_cut_off.lock())();
            if self.hosts.iter().any(|host| host.name == node && may_write(host)) {
                self.offend("a running machine was freed", call);
            }
            self.evictions.lock().push(node);
        }
        if object == "pods" && !call.query.contains("fieldSelector=") {
            self.offend("pods were listed without a field selector", call);
        }
    }

    fn offend(&self, what: &str, call: &Call) {
        self.offences.lock().push(format!("{what}: {call:?}"));
    }
}

pub struct Relay {
    pub url: String,
    hook: Arc<Mutex<Hook>>,
    /// Read-locked by each request on its way.
    traffic: Arc<RwLock<()>>,
    _server: AbortOnDropHandle<()>,
}

impl Relay {
    /// `upstream` has no credentials of its own.
    pub async fn start(upstream: kube::Client, audit: Option<Arc<Audit>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let hook: Arc<Mutex<Hook>> = Arc::new(Mutex::new(Box::new(|_| Fate::Pass)));
        let traffic = Arc::new(RwLock::new(()));
        let shared = (upstream, audit, Arc::clone(&hook), Arc::clone(&traffic));
        let service = service_fn(move |request| {
            let (upstream, audit, hook, traffic) = shared.clone();
            async move {
                let _on_its_way = traffic.read().await;
                forward(request, upstream, audit, hook).await
            }
        });
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).unwrap();
                let stream = TokioIo::new(stream);
                connections.spawn(http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        Self { url, hook, traffic, _server: AbortOnDropHandle::new(server) }
    }

    /// Waits until the API server has answered what was let through.
    pub async fn drained(&self) {
        drop(self.traffic.write().await);
    }

    pub fn intercept(&self, hook: impl FnMut(&Call) -> Fate + Send + 'static) {
        *self.hook.lock() = Box::new(hook);
    }
}

/// An error closes the connection.
async fn forward(
    request: Request<Incoming>,
    upstream: kube::Client,
    audit: Option<Arc<Audit>>,
    hook: Arc<Mutex<Hook>>,
) -> Result<Response<Body>, String> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
    head.headers.remove("host");
    let call = Call {
        method: head.method.clone(),
        path: head.uri.path().into(),
        query: head.uri.query().unwrap_or_default().into(),
        body: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let fate = hook.lock()(&call);
    match fate {
        Fate::Lose => return Err("lost".into()),
        Fate::Delay(delay) => tokio::time::sleep(delay).await,
        Fate::Pass | Fate::LoseReply => {}
    }
    audit.iter().for_each(|audit| audit.check(&call));
    let reply = upstream.send(Request::from_parts(head, body.into())).await;
    let reply = reply.map_err(|error| error.to_string())?;
    if [StatusCode::FORBIDDEN, StatusCode::UNPROCESSABLE_ENTITY].contains(&reply.status()) {
        audit.iter().for_each(|audit| audit.offend(reply.status().as_str(), &call));
    }
    if matches!(fate, Fate::LoseReply) { Err("lost".into()) } else { Ok(reply) }
}
