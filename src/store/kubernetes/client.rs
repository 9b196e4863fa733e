//! Requests to the API server, for the two objects.

use std::collections::VecDeque;
use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fencegate_drivers::printable;
use http::header::{ACCEPT, CONTENT_TYPE};
use http::{Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::client::Body;
use kube::config::Kubeconfig;
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::client::root_cause;
use crate::engine::StoreError;
use crate::hedge::Hedge;

const CALL_LIMIT: Duration = Duration::from_secs(6);
/// Behind the cluster's one address, a connection may lead to an API server that died with its
/// node. So a request that is unanswered for this long is also sent over another.
const HEAD_START: Duration = Duration::from_millis(400);
const MAX_COPIES: usize = 4;
/// How many of the latest answers tell how slow the API server is.
const TIMED_ANSWERS: usize = 8;
/// A ConfigMap's 1 MiB in base64, and its metadata.
const MAX_REPLY_BYTES: usize = 3 << 20;

const WHOLE: &str = "application/json";
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
const MERGE: &str = "application/merge-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

#[derive(Clone, Copy)]
pub enum Object {
    State,
    Lease,
}

pub struct Client {
    kube: kube::Client,
    namespace: String,
    latencies: Mutex<VecDeque<Duration>>,
}

/// Every call is safe to send twice: it changes nothing, or names the version that it replaces.
struct Call {
    object: Object,
    /// A patch's content type, query and body. Without one, it is a read.
    patch: Option<(&'static str, &'static str, Vec<u8>)>,
    accept: &'static str,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

#[derive(Deserialize)]
struct Partial {
    metadata: ObjectMeta,
}

impl Client {
    /// A kubeconfig in a home folder is never used: its current context may be any cluster.
    pub fn new(namespace: &str) -> Result<Self, StoreError> {
        let lost = |cause: String| {
            StoreError(format!(
                "cannot find the cluster that holds the state: {}. Set KUBECONFIG, or run in a pod \
                 that has its service account's token",
                printable(&cause)
            ))
        };
        // The parser's own message could quote a token.
        let file = Kubeconfig::from_env()
            .map_err(|_| lost("the file in KUBECONFIG cannot be read as a kubeconfig".into()))?;
        let mut config = match file {
            Some(file) => kube::Config::try_from(file).map_err(|error| lost(error.to_string()))?,
            None => kube::Config::incluster().map_err(|error| lost(error.to_string()))?,
        };
        config.default_retry = false;
        let kube = kube::Client::try_from(config).map_err(|error| lost(error.to_string()))?;
        Ok(Self { kube, namespace: namespace.into(), latencies: Mutex::default() })
    }

    /// The time that the slowest of the latest answers took.
    pub fn latency(&self) -> Duration {
        self.latencies.lock().iter().copied().max().unwrap_or_default()
    }

    /// The object as it is now: a read that names no version is never answered from an older one.
    pub async fn get<T: DeserializeOwned>(&self, object: Object) -> Result<Option<T>, StoreError> {
        self.parse(&self.send(&Call { object, patch: None, accept: WHOLE }).await?)
    }

    pub async fn version(&self, object: Object) -> Result<Option<String>, StoreError> {
        self.version_in(&self.send(&Call { object, patch: None, accept: ONLY_METADATA }).await?)
    }

    /// Makes the object, empty, unless it is there. Returns it as it then is.
    ///
    /// This is a server-side apply, because a role cannot limit a plain create to one name.
    pub async fn create<T: DeserializeOwned>(&self, object: Object) -> Result<T, StoreError> {
        let (api, kind) = match object {
            Object::State => ("v1", "ConfigMap"),
            Object::Lease => ("coordination.k8s.io/v1", "Lease"),
        };
        let labels = json!({"app.kubernetes.io/name": "fencegate"});
        let metadata = json!({"name": object.name(), "labels": labels});
        let body = json!({"apiVersion": api, "kind": kind, "metadata": metadata}).to_string();
        let patch = Some((APPLY, "&force=true", body.into()));
        let made = self.parse(&self.send(&Call { object, patch, accept: WHOLE }).await?)?;
        if let Some(made) = made {
            return Ok(made);
        }
        self.get(object).await?.ok_or_else(|| {
            StoreError(format!(
                "cannot make {} in the namespace {}. Make that namespace, or correct \
                 `state.kubernetes`",
                object.name(),
                self.namespace
            ))
        })
    }

    /// Sets the fields if the object still has that version, and returns its new one. After
    /// `None` only a read can tell what happened, since a copy of this request may have won.
    pub async fn update(
        &self,
        object: Object,
        version: &str,
        mut fields: Value,
    ) -> Result<Option<String>, StoreError> {
        if version.is_empty() {
            // The API server would take that as leave to overwrite any version.
            return Err(odd_reply("it has no resourceVersion"));
        }
        fields["metadata"]["resourceVersion"] = version.into();
        let patch = Some((MERGE, "", fields.to_string().into()));
        self.version_in(&self.send(&Call { object, patch, accept: ONLY_METADATA }).await?)
    }

    /// `None` if the API server has not said.
    pub async fn accepts_patch(&self, object: Object) -> Option<Result<(), StoreError>> {
        let patch = Some((MERGE, "&dryRun=All", "{}".into()));
        let reply = self.send(&Call { object, patch, accept: ONLY_METADATA }).await.ok()?;
        Some(self.version_in(&reply).map(drop))
    }

    fn version_in(&self, reply: &Reply) -> Result<Option<String>, StoreError> {
        let found: Option<Partial> = self.parse(reply)?;
        Ok(found.map(|found| found.metadata.resource_version.unwrap_or_default()))
    }

    /// `None` if the object is missing, or has another version than the request named.
    fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<Option<T>, StoreError> {
        match reply.status {
            StatusCode::NOT_FOUND | StatusCode::CONFLICT => Ok(None),
            status if status.is_success() => {
                serde_json::from_slice(&reply.body).map(Some).map_err(odd_reply)
            }
            _ => Err(StoreError(format!(
                "the API server refuses ({}). Check the gateway's credentials, and that it has the \
                 chart's Role fencegate-gateway in the namespace {}",
                reply.complaint(),
                self.namespace
            ))),
        }
    }

    async fn send(&self, call: &Call) -> Result<Reply, StoreError> {
        let head_start = HEAD_START.max(self.latency() * 3 / 2);
        let hedge = Hedge { servers: MAX_COPIES, first: 0, head_start, limit: CALL_LIMIT };
        let copies = &AtomicUsize::new(0);
        let attempt = move |_| async move {
            if copies.fetch_add(1, Ordering::Relaxed) >= MAX_COPIES {
                pending::<()>().await;
            }
            self.send_once(call).await
        };
        let answer = hedge.first_answer(attempt, |errors| errors.iter().all(Option::is_some)).await;
        answer.map(|(_, reply)| reply).map_err(|errors| {
            let cause = errors.into_iter().flatten().next();
            StoreError(format!(
                "cannot use the API server ({}). Check that the control plane is up, and that the \
                 gateway can reach it",
                cause.unwrap_or_else(|| format!("no answer in {CALL_LIMIT:?}"))
            ))
        })
    }

    /// Fails if another API server might do better.
    async fn send_once(&self, call: &Call) -> Result<Reply, String> {
        let (path, began) = (call.object.path(&self.namespace), Instant::now());
        let request = Request::builder().header(ACCEPT, call.accept);
        let request = match &call.patch {
            None => request.uri(path).body(Body::empty()),
            Some((kind, query, body)) => (request.method(Method::PATCH))
                .uri(format!("{path}?fieldManager=fencegate{query}"))
                .header(CONTENT_TYPE, *kind)
                .body(Body::from(body.clone())),
        };
        let request = request.map_err(|error| error.to_string())?;
        let response = self.kube.send(request).await.map_err(|error| root_cause(&error))?;
        let status = response.status();
        let body = Limited::new(response.into_body(), MAX_REPLY_BYTES).collect().await;
        let body = body.map_err(|error| root_cause(&*error))?.to_bytes().into();
        let reply = Reply { status, body };
        if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS {
            // The next copy follows this error at once, and must not add to an overload.
            sleep(HEAD_START / 2).await;
            return Err(reply.complaint());
        }
        let mut latencies = self.latencies.lock();
        latencies.push_front(began.elapsed());
        latencies.truncate(TIMED_ANSWERS);
        Ok(reply)
    }
}

impl Object {
    fn name(self) -> &'static str {
        match self {
            Self::State => "fencegate-state",
            Self::Lease => "fencegate-gateway",
        }
    }

    fn path(self, namespace: &str) -> String {
        let (api, plural) = match self {
            Self::State => ("api/v1", "configmaps"),
            Self::Lease => ("apis/coordination.k8s.io/v1", "leases"),
        };
        format!("/{api}/namespaces/{namespace}/{plural}/{}", self.name())
    }
}

impl Reply {
    fn complaint(&self) -> String {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        match body["message"].as_str() {
            Some(message) => printable(&String::from_iter(message.chars().take(400))),
            None => self.status.to_string(),
        }
    }
}

fn odd_reply(cause: impl ToString) -> StoreError {
    StoreError(format!(
        "the API server's reply cannot be read ({}). Check what stands between it and the gateway",
        printable(&String::from_iter(cause.to_string().chars().take(200)))
    ))
}
