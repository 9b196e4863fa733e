//! Serves plain HTTP to callers that have not logged in, within limits.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

const HEAD_TIME: Duration = Duration::from_secs(10);
const ERROR_PAUSE: Duration = Duration::from_millis(100);

pub struct Limits {
    /// Past this the oldest is dropped, so that idle connections lock nobody out.
    pub connections: usize,
    /// Of the request line and the headers.
    pub head_bytes: usize,
    /// Of a whole connection.
    pub time: Duration,
}

/// Answers one request on each connection, until it is dropped.
pub async fn serve(
    listener: TcpListener,
    limits: Limits,
    answer: Arc<dyn Fn(&Parts) -> Response + Send + Sync>,
) {
    let mut oldest_first = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ERROR_PAUSE).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        oldest_first.retain(|task: &AbortOnDropHandle<_>| !task.is_finished());
        if oldest_first.len() >= limits.connections {
            oldest_first.pop_front();
        }
        let answer = Arc::clone(&answer);
        let service = service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(&request.into_parts().0)))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIME)
            .max_buf_size(limits.head_bytes)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(timeout(limits.time, connection));
        oldest_first.push_back(AbortOnDropHandle::new(task));
    }
}

pub fn line(status: StatusCode, text: &str) -> Response {
    respond(status, "text/plain; charset=utf-8", format!("{text}\n").into())
}

pub fn respond(status: StatusCode, content_type: &'static str, body: Body) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
