//! One request to Kubernetes' API server on a person's behalf, and why it failed.

use std::fmt::{self, Display};
use std::time::Duration;

use fencegate_drivers::printable;
use tokio::time::timeout;

use super::root_cause;

/// For one request, with the client's own retries. The API server gives up after as long.
const REQUEST_TIME: Duration = Duration::from_secs(60);
pub const LOGIN_FAILED: &str = "its user's login failed, which `kubectl get nodes` will explain";

/// Why a request failed. It displays as the cause and a remedy.
#[derive(Clone, Debug)]
pub struct RequestError {
    /// The HTTP status, if the API server answered. If it did not, a write may have taken effect.
    pub code: Option<u16>,
    /// Safe for a terminal.
    pub cause: String,
}

impl Display for RequestError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remedy = match self.code {
            None => "; see whether `kubectl get nodes` works with this kubeconfig",
            Some(401) => "; log in to the cluster again",
            Some(403) => "; ask the cluster's admin for that right",
            Some(_) => "",
        };
        write!(formatter, "{}{remedy}", self.cause)
    }
}

/// Waits for one request's answer, for a limited time.
pub async fn ask<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, RequestError> {
    let (code, cause) = match timeout(REQUEST_TIME, request).await {
        Ok(Ok(answer)) => return Ok(answer),
        Ok(Err(kube::Error::Api(status))) => (Some(status.code), printable(status.message.trim())),
        Ok(Err(error)) if is_login_failure(&error) => (None, LOGIN_FAILED.into()),
        Ok(Err(error)) => {
            (None, format!("no usable answer from Kubernetes: {}", root_cause(&error)))
        }
        Err(_) => (None, format!("no answer from Kubernetes within {REQUEST_TIME:?}")),
    };
    Err(RequestError { code, cause })
}

/// A token that is renewed in mid-command fails inside the client's middleware.
fn is_login_failure(error: &kube::Error) -> bool {
    match error {
        kube::Error::Service(inner) => inner.is::<kube::client::AuthError>(),
        error => matches!(error, kube::Error::Auth(_)),
    }
}
