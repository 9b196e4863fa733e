//! Calls to the API server. Each has a time limit, and each write that could do
//! harm names the UID and version that it was decided on.

mod access;
mod events;
mod fences;
mod nodes;
mod pods;
mod reboots;
mod volumes;

use std::fmt::Debug;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{Api, ListParams};
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

pub use access::{access, of_plugin};
pub use events::{Note, node_reference};
pub use fences::{OPENED, ORIGINAL_UID};
pub use nodes::{AttachmentObject, Fenceable, LeaseObject, NodeObject, renewal_stored_at};
pub use pods::{PodObject, TolerationSpec, is_static, part_of_fencegate};
pub use volumes::VolumeObject;

const CALL_TIME: Duration = Duration::from_secs(10);
/// Keeps a storm of incidents from becoming a storm of requests.
const MAX_CALLS: usize = 32;
pub const PAGE_SIZE: u32 = 200;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ApiError {
    /// The object has changed, come or gone since it was read.
    #[error("the object has changed")]
    Conflict,
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
}

pub struct Cluster {
    client: kube::Client,
    namespace: String,
    pub events: events::Events,
    calls: Semaphore,
}

impl Cluster {
    pub fn new(client: kube::Client, namespace: String, identity: &str) -> Self {
        let events = events::Events::new(client.clone(), identity);
        Self { client, namespace, events, calls: Semaphore::new(MAX_CALLS) }
    }

    pub fn client(&self) -> kube::Client {
        self.client.clone()
    }

    pub fn nodes(&self) -> nodes::Nodes<'_> {
        nodes::Nodes(self)
    }

    pub fn pods(&self) -> pods::Pods<'_> {
        pods::Pods(self)
    }

    pub fn volumes(&self) -> volumes::Volumes<'_> {
        volumes::Volumes(self)
    }

    pub fn reboots(&self) -> reboots::Reboots<'_> {
        reboots::Reboots(self)
    }

    pub fn fences(&self) -> fences::Fences<'_> {
        fences::Fences(self)
    }

    async fn call<T>(&self, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let _turn = self.calls.acquire().await;
        limited(CALL_TIME, call).await
    }

    /// Lists page by page, keeping only what `keep` makes of each object.
    async fn list<K: Clone + Debug + DeserializeOwned, T>(
        &self,
        api: &Api<K>,
        params: ListParams,
        keep: impl Fn(K) -> Option<T>,
    ) -> Result<Vec<T>, ApiError> {
        let (mut params, mut kept) = (params.limit(PAGE_SIZE), Vec::new());
        loop {
            let page = self.call(api.list(&params)).await?;
            kept.extend(page.items.into_iter().filter_map(&keep));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(kept);
            }
        }
    }
}

pub async fn limited<T>(
    limit: Duration,
    call: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    match tokio::time::timeout(limit, call).await {
        Ok(outcome) => outcome.map_err(ApiError::from),
        Err(_) => Err(ApiError::Unreachable(format!("the API server was silent for {limit:?}"))),
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) if status.code == 409 || is_object_gone(&status) => {
                Self::Conflict
            }
            kube::Error::Api(status) => Self::Refused(clip(&status.message, 600)),
            error => {
                let cause = crate::client::root_cause(&error);
                Self::Unreachable(format!("cannot reach the API server: {cause}"))
            }
        }
    }
}

/// A 404 for a missing namespace or CustomResourceDefinition is not that: a retry would not help.
fn is_object_gone(status: &kube::core::Status) -> bool {
    let named = status.details.as_ref().filter(|details| !details.name.is_empty());
    status.code == 404 && named.is_some_and(|details| details.kind != "namespaces")
}

/// Someone else's text, made fit for a status, an Event or a terminal.
pub fn clip(text: &str, max_bytes: usize) -> String {
    let mut text = fencegate_drivers::printable(text);
    text.truncate(text.floor_char_boundary(max_bytes));
    text
}

fn annotation<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a String> {
    metadata.annotations.as_ref()?.get(key)
}
