//! The HTTP server: its limits, its headers, and the stream that keeps a page current.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::Query;
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use futures::{StreamExt, stream};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode, header};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::sleep;

use super::pages::{self, Location, Page, Params};
use super::site::{MAX_STREAMS, Site};
use crate::web::{self, Limits, line, respond};

const LIMITS: Limits = Limits {
    connections: 256,
    // A login proxy's cookies can be large.
    head_bytes: 64 * 1024,
    // Also of a stream, which the script opens again at once. So one that nobody reads ends.
    time: Duration::from_secs(5 * 60),
};
const MAX_QUERY_BYTES: usize = 4096;
/// A stream sends at this pace even if nothing has changed, so that the script notices silence.
const TICK: Duration = Duration::from_millis(500);

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", POLICY),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "no-referrer"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    // A page from a cache would look current.
    ("cache-control", "no-store"),
    // Or nginx holds a stream's messages back.
    ("x-accel-buffering", "no"),
];

pub async fn serve(listener: TcpListener, site: &Arc<Site>) {
    let site = Arc::clone(site);
    let with_headers = move |request: &Parts| {
        let mut response = answer(&site, request);
        for (name, value) in HEADERS {
            response.headers_mut().insert(name, HeaderValue::from_static(value));
        }
        response
    };
    web::serve(listener, LIMITS, Arc::new(with_headers)).await;
}

fn answer(site: &Arc<Site>, request: &Parts) -> Response {
    let path = request.uri.path();
    // A kubelet names the pod's address. The answer tells nothing.
    if path == "/healthz" {
        return line(StatusCode::OK, "alive");
    }
    let hosts = Vec::from_iter(request.headers.get_all(header::HOST));
    if !matches!(hosts[..], [host] if host.to_str().is_ok_and(|it| site.hosts.admit(it))) {
        let refusal = "this page is not served under that host name; if the name is yours, \
                       start `fencegate ui` with --allow-host NAME";
        return line(StatusCode::MISDIRECTED_REQUEST, refusal);
    }
    if request.method != Method::GET && request.method != Method::HEAD {
        let mut refusal = line(StatusCode::METHOD_NOT_ALLOWED, "this page only shows; use GET");
        refusal.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
        return refusal;
    }
    if path.len() + request.uri.query().map_or(0, str::len) > MAX_QUERY_BYTES {
        let refusal = format!("the URL has more than {MAX_QUERY_BYTES} bytes; shorten the search");
        return line(StatusCode::URI_TOO_LONG, &refusal);
    }
    let file = |kind, text: &'static str| respond(StatusCode::OK, kind, text.into());
    match path {
        "/page.css" => return file("text/css; charset=utf-8", include_str!("page.css")),
        "/page.js" => return file("text/javascript; charset=utf-8", include_str!("page.js")),
        "/icon.svg" => return file("image/svg+xml", include_str!("icon.svg")),
        _ => {}
    }
    let Ok(Query(params)) = Query::<Params>::try_from_uri(&request.uri) else {
        return line(StatusCode::BAD_REQUEST, "the URL has a parameter twice; remove one");
    };
    if let Some(path) = path.strip_prefix("/live/") {
        return live(site, Location::new(path, params));
    }
    let location = Location::new(path.strip_prefix('/').unwrap_or(path), params);
    let page = site.page(&location);
    let document = pages::document(&page, &location);
    respond(page.status, "text/html; charset=utf-8", document.into())
}

/// Each message has the parts of the page that differ from the message before.
fn live(site: &Arc<Site>, location: Location) -> Response {
    let Ok(permit) = Arc::clone(&site.streams).try_acquire_owned() else {
        let refusal = format!("{MAX_STREAMS} pages are open, which is the limit; close some");
        return line(StatusCode::SERVICE_UNAVAILABLE, &refusal);
    };
    let start = (Arc::clone(site), location, permit, None::<Arc<Page>>);
    let messages = stream::unfold(start, |(site, location, permit, sent)| async move {
        if sent.is_some() {
            sleep(TICK).await;
        }
        let page = site.page(&location);
        let event = Event::default().data(changes(sent.as_deref(), &page));
        Some((Ok::<_, Infallible>(event), (site, location, permit, Some(page))))
    });
    Sse::new(messages.boxed()).into_response()
}

fn changes(sent: Option<&Page>, page: &Page) -> String {
    let is_new = |at: usize| sent.is_none_or(|sent| sent.parts[at] != page.parts[at]);
    let parts = page.parts.iter().enumerate().map(|(at, part)| is_new(at).then_some(part));
    let parts = Vec::from_iter(parts);
    json!({"version": pages::VERSION, "title": page.title, "parts": parts}).to_string()
}
