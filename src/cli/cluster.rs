//! The way to Kubernetes' API server, for the commands that a person runs.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use fencegate_drivers::printable;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tokio::time::timeout;

use super::Fatal;
use crate::client::root_cause;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// For one request, with the client's own retries. The API server gives up after as long.
const REQUEST_TIME: Duration = Duration::from_secs(60);

/// Which cluster to ask, and as whom.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The kubeconfig [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

impl ClusterArgs {
    /// Contacts nothing yet. Send each request through [`ask`], which limits its time.
    pub async fn client(&self) -> Result<Client, Fatal> {
        self.build(true).await
    }

    /// The same, but a 429, 503 or 504 is the caller's to handle.
    pub async fn client_without_retries(&self) -> Result<Client, Fatal> {
        self.build(false).await
    }

    async fn build(&self, retries: bool) -> Result<Client, Fatal> {
        let mut config = self.config().await.map_err(|error| unusable(&describe(&error)))?;
        (config.connect_timeout, config.default_retry) = (Some(CONNECT_TIME), retries);
        Client::try_from(config).map_err(|error| match error {
            // Its text may hold what a login program printed.
            kube::Error::Auth(_) => unusable(LOGIN_FAILED),
            error => unusable(&root_cause(&error)),
        })
    }

    async fn config(&self) -> Result<Config, KubeconfigError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        if let Some(file) = &self.kubeconfig {
            return Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await;
        }
        // A cluster that was named and cannot be found is never replaced by the pod's own.
        let is_named = self.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
        match Config::from_kubeconfig(&options).await {
            Err(error) if !is_named => Config::incluster().map_err(|_| error),
            found => found,
        }
    }
}

const LOGIN_FAILED: &str = "its user's login failed, which `kubectl get nodes` will explain";

fn unusable(cause: &str) -> Fatal {
    Fatal::wrong_call(format!(
        "cannot use the kubeconfig: {}; set KUBECONFIG, or pass --kubeconfig and --context",
        printable(cause)
    ))
}

fn describe(error: &KubeconfigError) -> String {
    match error {
        // The parser's text quotes the file, with its tokens.
        KubeconfigError::Parse(_) => "it is not a kubeconfig in YAML".into(),
        KubeconfigError::ReadConfig(error, file) => format!("{}: {error}", file.display()),
        KubeconfigError::LoadContext(name) => format!("it has no context {name}"),
        error => error.to_string(),
    }
}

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

/// Lists page by page, keeping only what `keep` makes of each object.
pub async fn list<K: Clone + fmt::Debug + serde::de::DeserializeOwned, T>(
    api: &kube::Api<K>,
    params: kube::api::ListParams,
    keep: impl Fn(K) -> Option<T>,
) -> Result<Vec<T>, RequestError> {
    let (mut params, mut kept) = (params.limit(crate::controller::cluster::PAGE_SIZE), Vec::new());
    loop {
        let page = ask(api.list(&params)).await?;
        kept.extend(page.items.into_iter().filter_map(&keep));
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(kept);
        }
    }
}

/// A token that is renewed in mid-command fails inside the client's middleware.
fn is_login_failure(error: &kube::Error) -> bool {
    match error {
        kube::Error::Service(inner) => inner.is::<kube::client::AuthError>(),
        error => matches!(error, kube::Error::Auth(_)),
    }
}
