//! One receiver, and a request to it.
//!
//! Its URL is often its password. So a receiver is known by its place in the list, a reply's
//! body, which could echo the URL, is never read, and no redirect is followed.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fencegate_drivers::printable;
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Client, Url, redirect};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};

use super::format::{Format, Labels};
use super::notice::Event;

const REQUEST_TIME: Duration = Duration::from_secs(10);

static SYSTEM_ROOTS: LazyLock<Vec<CertificateDer<'static>>> =
    LazyLock::new(|| rustls_native_certs::load_native_certs().certs);

/// It has no `Debug`, which would show the URL.
#[derive(Clone, PartialEq)]
pub struct Receiver {
    pub url: Url,
    pub format: Format,
    pub events: Vec<Event>,
    pub labels: Labels,
    /// In place of the system's.
    pub authorities: Option<Vec<CertificateDer<'static>>>,
}

pub enum Failure {
    /// The cause with its remedy, and any pause that the receiver has asked for.
    Passing(String, Option<Duration>),
    /// It objects to the body, so the same request would never work.
    Rejected(StatusCode),
}

impl Receiver {
    pub(super) async fn post(&self, body: String) -> Result<(), Failure> {
        let request = self.client().await?.post(self.url.clone());
        let reply = request.header(CONTENT_TYPE, "application/json").body(body).send().await;
        let reply = reply.map_err(|error| match error.is_timeout() {
            true => Failure::Passing(format!("it gave no answer in {REQUEST_TIME:?}"), None),
            false => self.explain(&error.without_url()),
        })?;
        let status = reply.status();
        let remedy = match status.as_u16() {
            200..300 => return Ok(()),
            400 | 413 | 422 => return Err(Failure::Rejected(status)),
            300..400 => "; no redirect is followed, so give the final URL",
            401 | 403..=405 | 410 => "; check its `url`",
            _ => "",
        };
        let pause = reply.headers().get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        Err(Failure::Passing(
            format!("it answered {status}{remedy}"),
            pause.map(Duration::from_secs),
        ))
    }

    /// Requests are rare, so each gets a client of its own and no socket stays open.
    async fn client(&self) -> Result<Client, Failure> {
        let is_plain = self.url.scheme() == "http";
        let authorities = match &self.authorities {
            Some(own) => own.clone(),
            None if is_plain => Vec::new(),
            None => tokio::task::spawn_blocking(|| SYSTEM_ROOTS.clone()).await.unwrap_or_default(),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| self.explain(&error))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .redirect(redirect::Policy::none())
            .timeout(REQUEST_TIME)
            .user_agent(concat!("fencegate/", env!("CARGO_PKG_VERSION")));
        // A proxy would see the whole of a plain URL.
        let builder = if is_plain { builder.no_proxy() } else { builder };
        builder.build().map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &(dyn Error + 'static)) -> Failure {
        let innermost = std::iter::successors(Some(error), |error| (*error).source()).last();
        let cause = innermost.unwrap_or(error).to_string();
        // The rest of that message lists host names, and some services put the secret there.
        let cause = match cause.contains("not valid for name") {
            true => "its certificate is for another name",
            false => &cause,
        };
        let remedy = match cause.contains("certificate") {
            true => "check its `url`, and name a private authority in `tls: {ca: FILE}`",
            false => "check its `url`, and the route to it",
        };
        Failure::Passing(format!("{}; {remedy}", printable(cause)), None)
    }
}
