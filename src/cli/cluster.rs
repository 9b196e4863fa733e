//! The way to Kubernetes' API server, for the commands that a person runs.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use fencegate_drivers::printable;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use super::Fatal;
use crate::client::kubernetes::LOGIN_FAILED;
pub use crate::client::kubernetes::{RequestError, ask};
use crate::client::root_cause;

const CONNECT_TIME: Duration = Duration::from_secs(10);

// Which cluster to ask, and as whom.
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
