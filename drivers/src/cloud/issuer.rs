//! HTTP to a token or metadata service.
//!
//! Nothing here can switch a machine, so it is harmless that reqwest may still send a
//! request after its caller has left.

use std::error::Error as StdError;
use std::io;
use std::num::NonZeroU32;
use std::time::Duration;

use http::Method;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::{Client, Request, redirect};
use url::Url;

use super::{Quota, Verdict};
use crate::http::Response;
use crate::tls::{self, Tls};
use crate::{Call, Error, ErrorKind, RateLimit, Registry, SpecError, Trust, descriptors};

const RATE: RateLimit =
    RateLimit { interval: Duration::from_millis(50), burst: NonZeroU32::new(40).unwrap() };
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY_BYTES: usize = 4 << 20;

/// A service that hands out credentials. Its answer says nothing about the device,
/// so it renews no call's limit.
pub(crate) struct Issuer {
    pub(crate) url: Url,
    tls: Tls,
    quota: Quota,
}

impl Issuer {
    /// `url` must have passed [`service_url`](super::service_url). The device's `trust` is
    /// about the certificate of `api`, so it holds only for a service at the same origin.
    pub(crate) fn new(
        url: Url,
        api: Option<&Url>,
        trust: &Trust,
        registry: &mut Registry,
    ) -> Result<Self, SpecError> {
        let beside_api = api.is_some_and(|api| api.origin() == url.origin());
        let tls = Tls::new(if beside_api { trust } else { &Trust::SystemRoots }, registry)?;
        let key = format!("tokens {}", url.origin().ascii_serialization());
        Ok(Self { url, tls, quota: Quota::shared(registry, &key, RATE, None) })
    }

    pub(crate) fn request(&self, method: Method) -> Request {
        Request::new(method, self.url.clone())
    }

    /// Sends a request, and again after throttling, a server's error or a broken
    /// connection. The last reply is returned, whatever its status.
    #[expect(clippy::manual_async_fn, reason = "or each driver method proves `Send` anew")]
    pub(crate) fn send(
        &self,
        request: &Request,
        call: &Call,
    ) -> impl Future<Output = Result<Response, Error>> + Send {
        async move {
            let mut retries = 0;
            loop {
                self.quota.admit(call).await?;
                // Boxed, or its kilobytes would be part of every call's future.
                let outcome = Box::pin(self.send_once(request, call)).await;
                let throttled = outcome.as_ref().is_ok_and(|response| response.status == 429);
                let verdict = throttled.then_some(Verdict::Throttled);
                if !self.quota.wait_to_retry(&outcome, verdict, true, retries, call).await {
                    return outcome;
                }
                retries += 1;
            }
        }
    }

    async fn send_once(&self, request: &Request, call: &Call) -> Result<Response, Error> {
        let request = (request.try_clone())
            .filter(|request| request.url().origin() == self.url.origin())
            .ok_or_else(|| Error::new(ErrorKind::Device, "the login leads to another host"))?;
        let url = request.url().clone();
        let _permit = descriptors::permit(call).await;
        // Logins are rare, so each gets a client of its own and no socket stays open.
        let client = Client::builder()
            .tls_backend_preconfigured(self.tls.config(call).await?)
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .http1_title_case_headers()
            .user_agent(concat!("fencegate/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|error| explain(&error))?;
        let reply = client.execute(request).await.map_err(|error| explain(&error.without_url()))?;
        let (head, body) = http::Response::from(reply).into_parts();
        let body = match Limited::new(body, MAX_BODY_BYTES).collect().await {
            Ok(body) => body.to_bytes(),
            // The status is the answer; the body would only have explained it.
            Err(_) if !head.status.is_success() => Default::default(),
            Err(error) => return Err(explain(&*error)),
        };
        Ok(Response { url, status: head.status, headers: head.headers, body })
    }
}

/// Names the innermost cause.
fn explain(error: &(dyn StdError + 'static)) -> Error {
    let io = error.downcast_ref::<io::Error>();
    // The `source` of an I/O error skips the error that it wraps.
    let wrapped = io.and_then(io::Error::get_ref).map(|inner| inner as &(dyn StdError + 'static));
    if let Some(cause) = wrapped.or(error.source()) {
        explain(cause)
    } else if let Some(error) = error.downcast_ref() {
        tls::explain(error)
    } else if error.is::<LengthLimitError>() {
        let message = format!("the reply is larger than {} MiB", MAX_BODY_BYTES >> 20);
        Error::new(ErrorKind::Device, message)
    } else {
        io.and_then(descriptors::shortage).unwrap_or_else(|| {
            Error::new(ErrorKind::Unreachable, format!("the connection failed: {error}"))
        })
    }
}
