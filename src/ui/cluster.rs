//! Keeps the model's incidents current from Kubernetes, and runs `doctor` now and then.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use futures::future::{join, select};
use futures::{FutureExt, StreamExt};
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use parking_lot::Mutex;
use tokio::time::sleep;

use super::model::{Cluster, Freshness, Model};
use crate::client::kubernetes::{RequestError, ask};
use crate::client::problem::Problem;
use crate::client::root_cause;
use crate::controller::cluster::PAGE_SIZE;
use crate::controller::crd::NodeFence;
use crate::controller::rules::Incident;
use crate::doctor::{self, GatewayView, Source, gather};

/// Doctor lists every pod and volume of the cluster.
pub const DOCTOR_INTERVAL: Duration = Duration::from_secs(10 * 60);
/// After an examination that lacked the gateway or the nodes.
const DOCTOR_RETRY: Duration = Duration::from_secs(60);
const PING_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// Watches are renewed this often, so that one to an API server that died is soon replaced.
const WATCH_SECONDS: u32 = 20;
const MAX_INCIDENTS: usize = 50_000;
const REMEDY: &str = "see whether `kubectl get nodefences -A --watch` works with this kubeconfig";

pub struct ClusterSource {
    pub client: Client,
    /// The controller's.
    pub namespace: String,
    /// As for `doctor --accept`.
    pub accepted: Vec<String>,
}

pub async fn run(source: Option<ClusterSource>, model: &Mutex<Model>) {
    let Some(source) = source else { return };
    let incidents = async {
        loop {
            let Err(cause) = follow_incidents(&source.client, model).await;
            let problem = Problem { remedy: REMEDY.into(), ..Problem::no_reply(cause.clone()) };
            if change(model, |cluster| cluster.contact.fail(problem)) == Some(true) {
                tracing::warn!("the incidents are stale: {cause}; {REMEDY}");
            }
            sleep(RETRY_PAUSE).await;
        }
    };
    let reports = async {
        loop {
            let is_whole = examine(&source, model).await;
            sleep(if is_whole { DOCTOR_INTERVAL } else { DOCTOR_RETRY }).await;
        }
    };
    join(incidents.boxed_local(), reports.boxed_local()).await;
}

fn change<T>(model: &Mutex<Model>, change: impl FnOnce(&mut Cluster) -> T) -> Option<T> {
    model.lock().cluster.as_mut().map(change)
}

/// A quiet watch looks like one to a frozen server, so a small list is asked for beside it.
async fn follow_incidents(client: &Client, model: &Mutex<Model>) -> Result<Infallible, String> {
    let (api, is_listed) = (Api::<NodeFence>::all(client.clone()), Cell::new(false));
    let ping = async {
        loop {
            let asked = Instant::now();
            ask(api.list(&ListParams::default().limit(1)))
                .await
                .map_err(|RequestError { cause, .. }| cause)?;
            if is_listed.get() {
                change(model, |cluster| cluster.contact.confirm(asked));
            }
            sleep(PING_INTERVAL).await;
        }
    };
    let watch = watch(api.clone(), model, &is_listed);
    select(ping.boxed_local(), watch.boxed_local()).await.factor_first().0
}

async fn watch(
    api: Api<NodeFence>,
    model: &Mutex<Model>,
    is_listed: &Cell<bool>,
) -> Result<Infallible, String> {
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    let (mut events, mut listed) = (Box::pin(watcher::watcher(api, config)), BTreeMap::new());
    loop {
        let event = match events.next().await.ok_or("the watch on the NodeFences ended")? {
            // The server no longer has the watch's version. The watcher lists anew by itself.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => continue,
            event => event.map_err(|error| root_cause(&error))?,
        };
        let model = &mut model.lock();
        let Some(Cluster { incidents, contact, .. }) = &mut model.cluster else { continue };
        let uid = |fence: &NodeFence| fence.uid().unwrap_or_default();
        match event {
            Event::Init => {
                is_listed.set(false);
                listed.clear();
            }
            Event::InitApply(fence) => drop(listed.insert(uid(&fence), Incident::from(&fence))),
            Event::InitDone => {
                *incidents = std::mem::take(&mut listed);
                is_listed.set(true);
                contact.confirm(Instant::now());
            }
            Event::Apply(fence) => drop(incidents.insert(uid(&fence), Incident::from(&fence))),
            Event::Delete(fence) => drop(incidents.remove(&uid(&fence))),
        }
        if listed.len().max(incidents.len()) > MAX_INCIDENTS {
            return Err(format!("there are more than {MAX_INCIDENTS} NodeFences"));
        }
    }
}

/// As `fencegate doctor` without `--check`, but on the targets that the model has already.
/// Says whether both the gateway and the cluster could be read.
async fn examine(source: &ClusterSource, model: &Mutex<Model>) -> bool {
    while model.lock().freshness() == Freshness::Loading {
        sleep(Duration::from_millis(100)).await;
    }
    let began = Instant::now();
    let mut snapshot = gather::cluster(&source.client, &source.namespace).await;
    {
        let model = model.lock();
        snapshot.gateway = GatewayView { is_named: true, ..GatewayView::default() };
        if model.freshness() == Freshness::Live {
            snapshot.gateway.targets =
                model.machines.values().map(|it| it.target.clone()).collect();
        } else {
            snapshot.gateway.unread = Some("it did not answer the status page".into());
        }
        (snapshot.rack_label, snapshot.now) = (model.rack_label.clone(), jiff::Timestamp::now());
    }
    let is_whole =
        snapshot.gateway.unread.is_none() && !snapshot.unread.contains_key(&Source::Nodes);
    let accepted = source.accepted.clone();
    let report = tokio::task::spawn_blocking(move || doctor::examine(&snapshot, &accepted));
    let Ok(report) = report.await else { return false };
    change(model, |cluster| cluster.report = Some((report, began)));
    is_whole
}
