//! A webhook that keeps what it gets, and a real Alertmanager that passes its alerts on to one.

use std::convert::Infallible;
use std::process::Command;
use std::sync::Arc;

use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Gateway, Process, eventually_some, free_port, lab};

#[derive(Clone, Debug)]
pub struct Received {
    pub path: String,
    pub authorization: Option<String>,
    pub body: Value,
    pub status: u16,
}

pub struct Webhook {
    pub address: String,
    received: Arc<Mutex<Vec<Received>>>,
    _server: AbortOnDropHandle<()>,
}

impl Webhook {
    pub async fn start() -> Self {
        Self::answering(|_| 200).await
    }

    /// `status` is given the number of earlier requests. Each reply echoes the path, and
    /// points to `/elsewhere`.
    pub async fn answering(status: fn(usize) -> u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let received = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&received);
        let service = service_fn(move |request: http::Request<Incoming>| {
            let kept = Arc::clone(&kept);
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect().await.map(|it| it.to_bytes()).unwrap_or_default();
                let body = serde_json::from_slice(&body).unwrap_or_default();
                let header = head.headers.get("authorization");
                let authorization = header.map(|it| it.to_str().unwrap().to_owned());
                let (path, mut kept) = (head.uri.to_string(), kept.lock());
                let status = status(kept.len());
                kept.push(Received { path: path.clone(), authorization, body, status });
                let reply = Response::builder().status(status).header("location", "/elsewhere");
                Ok::<_, Infallible>(reply.body(path).unwrap())
            }
        });
        let server = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = TokioIo::new(stream);
                tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        Self { address, received, _server: AbortOnDropHandle::new(server) }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}/{path}", self.address)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }

    /// The entries of the list `key`, in all the bodies that it has accepted.
    pub fn entries(&self, key: &str) -> Vec<Value> {
        let accepted = self.received().into_iter().filter(|it| it.status == 200);
        accepted.flat_map(|it| it.body[key].as_array().cloned().unwrap_or_default()).collect()
    }

    /// Waits for a notification in the format `json`, of a beginning or else of an end.
    pub async fn told(&self, event: &str, is_end: bool) -> Value {
        let is_it = |it: &Value| it["event"] == event && it["endTime"].is_string() == is_end;
        eventually_some(event, async || self.entries("notifications").into_iter().find(is_it)).await
    }
}

pub struct Alertmanager {
    pub url: String,
    pager: Webhook,
    _server: Process,
}

impl Alertmanager {
    /// It serves TLS, under the private authority `am/ca.crt` in that folder.
    pub async fn start(beside: &Gateway) -> Option<Self> {
        let [program] = lab::tools(["prometheus-alertmanager"])?;
        beside.cli(&["certs", "init", "--dir=am", "--server=127.0.0.1"]).await.exits(0);
        let pager = Webhook::start().await;
        let route = json!({
            "receiver": "pager", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s",
        });
        let receiver = json!({"name": "pager", "webhook_configs": [{"url": pager.url("")}]});
        beside.write("am/config.yml", json!({"route": route, "receivers": [receiver]}).to_string());
        let tls = json!({"cert_file": "server.crt", "key_file": "server.key"});
        beside.write("am/web.yml", json!({"tls_server_config": tls}).to_string());
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = Command::new(program);
        command.env_clear().current_dir(beside.path("am"));
        command.args(["--config.file=config.yml", "--web.config.file=web.yml"]);
        command.args(["--storage.path=data", "--cluster.listen-address="]);
        command.args(["--web.listen-address", &address]);
        let mut server = Process::spawn(&mut command, &beside.path("alertmanager.log"));
        server.ready(async || TcpStream::connect(&address).await.is_ok()).await;
        Some(Self { url: format!("https://{address}"), pager, _server: server })
    }

    /// Waits until it has paged that an alert is `firing` or `resolved`.
    pub async fn pages(&self, name: &str, status: &str) -> Value {
        let is_it = |it: &Value| it["labels"]["alertname"] == name && it["status"] == status;
        let page = async || self.pager.entries("alerts").into_iter().find(is_it);
        eventually_some(&format!("{name} to be {status}"), page).await
    }
}
