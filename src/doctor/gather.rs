//! Gathers the cluster's objects, a page at a time.

use std::time::Duration;

use futures::future::OptionFuture;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::api::{Api, ListParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::client::kubernetes::{RequestError, ask};
use crate::controller::cluster::PAGE_SIZE;
use crate::controller::crd::{FencingPolicy, NodeFence};
use crate::controller::leader::{LEASE_NAME, LEASE_TIME};
use crate::doctor::{Snapshot, Source};

/// Twice the pods that Kubernetes supports.
const MAX_PAGES: u32 = 300_000 / PAGE_SIZE;
const PLACED_PODS: &str = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed";
const FORBIDDEN: Option<u16> = Some(403);
const NOT_FOUND: Option<u16> = Some(404);
const LEASE_POLL: Duration = Duration::from_millis(500);
/// After the Lease's time, for a standby to take over.
const TAKEOVER_TIME: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
struct PageHead {
    metadata: ListMeta,
}

#[derive(Deserialize)]
struct PageItems {
    items: Option<Vec<Value>>,
}

/// What cannot be read is noted in the snapshot.
pub async fn snapshot(client: &Client) -> Snapshot {
    let own = Some(client.default_namespace());
    // Each with the part of it that an ordinary user may still see. Pods come before what they name.
    let lists = [
        (Source::Nodes, Node::url_path(&(), None), None),
        (Source::NodeLeases, Lease::url_path(&(), Some("kube-node-lease")), None),
        (Source::Policies, FencingPolicy::url_path(&(), None), None),
        (Source::Incidents, NodeFence::url_path(&(), None), None),
        (Source::Pods, Pod::url_path(&(), None), Some(Pod::url_path(&(), own))),
        (
            Source::Claims,
            PersistentVolumeClaim::url_path(&(), None),
            Some(PersistentVolumeClaim::url_path(&(), own)),
        ),
        (Source::Volumes, PersistentVolume::url_path(&(), None), None),
        (Source::Attachments, VolumeAttachment::url_path(&(), None), None),
    ];
    let mut snapshot = Snapshot::default();
    // If the first request gets no answer, the others need not each wait for theirs.
    let mut outage = None;
    for (source, path, own_part) in lists {
        let outcome = match outage.clone() {
            Some(error) => Err(error),
            None => list(client, source, &path, &mut snapshot).await,
        };
        let Err(error) = outcome else { continue };
        // Without its CRD, there is no object of a kind.
        if error.code == NOT_FOUND && matches!(source, Source::Policies | Source::Incidents) {
            continue;
        }
        let mut why = describe(&error);
        if let Some(path) = own_part.filter(|_| error.code == FORBIDDEN)
            && list(client, source, &path, &mut snapshot).await.is_ok()
        {
            why = format!("Only those of the namespace {} were read.", client.default_namespace());
        }
        snapshot.unread.insert(source, why);
        if source == Source::Nodes && error.code.is_none() {
            outage = Some(error);
        }
    }
    snapshot
}

/// The snapshot, and whether a controller runs in `namespace`.
pub async fn cluster(client: &Client, namespace: &str) -> Snapshot {
    // Each can take some seconds to find that nobody is there.
    let (mut snapshot, controller) =
        tokio::join!(snapshot(client), why_no_controller(client, namespace));
    match controller {
        Ok(why) => snapshot.no_controller = why,
        Err(error) => drop(snapshot.unread.insert(Source::ControllerLease, describe(&error))),
    }
    snapshot
}

/// Refusals read alike, so that they share a line.
fn describe(error: &RequestError) -> String {
    if error.code == FORBIDDEN { "This user may not.".into() } else { error.to_string() }
}

async fn list(
    client: &Client,
    source: Source,
    path: &str,
    snapshot: &mut Snapshot,
) -> Result<(), RequestError> {
    let fetch = |continue_token| async move {
        let mut params = ListParams { continue_token, ..ListParams::default().limit(PAGE_SIZE) };
        params.field_selector = (source == Source::Pods).then(|| PLACED_PODS.into());
        let request = Request::new(path).list(&params).map_err(kube::Error::BuildRequest);
        ask(async { client.request_text(request?).await }).await
    };
    let mut page = fetch(None).await?;
    for _ in 0..MAX_PAGES {
        let PageHead { metadata } = serde_json::from_str(&page).map_err(unusable)?;
        // The API server takes about as long to write a page as it takes to read one.
        let mut own = std::mem::take(snapshot);
        let reading = spawn_blocking(move || (add_page(&mut own, source, &page), own));
        let token = metadata.continue_.filter(|token| !token.is_empty());
        let next = OptionFuture::from(token.map(|token| fetch(Some(token)))).await;
        let added;
        (added, *snapshot) = reading.await.map_err(unusable)?;
        added?;
        let Some(next) = next else { return Ok(()) };
        page = next?;
    }
    Err(unusable(format!("the list has more than {MAX_PAGES} pages")))
}

fn add_page(snapshot: &mut Snapshot, source: Source, page: &str) -> Result<(), RequestError> {
    let PageItems { items } = serde_json::from_str(page).map_err(unusable)?;
    items.into_iter().flatten().try_for_each(|object| {
        let name = object["metadata"]["name"].to_string();
        snapshot.add(source, object).map_err(|error| unusable(format!("{name}: {error}")))
    })
}

fn unusable(cause: impl ToString) -> RequestError {
    RequestError { code: Some(200), cause: cause.to_string() }
}

/// `None` if a controller runs. Only a renewal of its Lease shows that: the time in the Lease
/// is by another clock than ours.
async fn why_no_controller(
    client: &Client,
    namespace: &str,
) -> Result<Option<String>, RequestError> {
    let first = renewals(client, namespace).await?;
    if first.is_empty() {
        return Ok(Some(format!("There is no Lease {LEASE_NAME}.")));
    }
    let (began, patience) = (Instant::now(), LEASE_TIME + TAKEOVER_TIME);
    while began.elapsed() < patience {
        sleep(LEASE_POLL).await;
        if renewals(client, namespace).await?.iter().any(|it| it.is_some() && !first.contains(it)) {
            return Ok(None);
        }
    }
    Ok(Some(format!("The Lease {LEASE_NAME} was not renewed in {patience:?}.")))
}

/// When each Lease of the controller's name was last renewed.
async fn renewals(
    client: &Client,
    namespace: &str,
) -> Result<Vec<Option<jiff::Timestamp>>, RequestError> {
    let named = ListParams::default().fields(&format!("metadata.name={LEASE_NAME}"));
    let leases = match ask(Api::<Lease>::all(client.clone()).list(&named)).await {
        Ok(list) => list.items,
        Err(error) if error.code == FORBIDDEN => Vec::from_iter(
            ask(Api::namespaced(client.clone(), namespace).get_opt(LEASE_NAME)).await?,
        ),
        Err(error) => return Err(error),
    };
    Ok(leases.into_iter().map(|lease| Some(lease.spec?.renew_time?.0)).collect())
}
