//! Watches that keep the leader's cache of the cluster up to date.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::cluster::{AttachmentObject, LeaseObject, NodeObject, PAGE_SIZE};
use super::crd::{FencingPolicy, NodeFence};
use super::rules::{Incident, Node, PolicyRecord};
use super::term::Term;

/// Watches are renewed this often, so that one to an API server that died is soon replaced.
const WATCH_SECONDS: u32 = 20;
const PAGE_TIME: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(1);

/// A kind of object that the cache holds.
pub trait Cached: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send {
    fn key(&self) -> String {
        self.name_any()
    }

    /// Takes in the object's new state; `None` if it is gone.
    fn store(term: &Term, key: &str, object: Option<Self>);
}

/// Runs until it is dropped. `listed` is told when the first list is complete.
pub async fn follow<K: Cached + 'static>(term: &Term, api: Api<K>, listed: oneshot::Sender<()>) {
    let config = watcher::Config::default().timeout(WATCH_SECONDS).page_size(PAGE_SIZE);
    let (mut listed, mut last_error) = (Some(listed), String::new());
    let mut known = HashSet::new();
    loop {
        let mut events = pin!(watcher::watcher(api.clone(), config.clone()));
        // While a list is under way, the known objects that it has not yet shown.
        let mut unseen = None;
        loop {
            let limit = if unseen.is_some() { PAGE_TIME } else { Duration::MAX };
            let Ok(Some(event)) = timeout(limit, events.next()).await else { break };
            match event {
                Ok(Event::Init) => unseen = Some(known.clone()),
                Ok(Event::InitApply(object) | Event::Apply(object)) => {
                    let key = object.key();
                    unseen.as_mut().map(|unseen| unseen.remove(&key));
                    K::store(term, &key, Some(object));
                    known.insert(key);
                    last_error.clear();
                }
                Ok(Event::Delete(object)) => {
                    known.remove(&object.key());
                    K::store(term, &object.key(), None);
                }
                Ok(Event::InitDone) => {
                    for key in unseen.take().unwrap_or_default() {
                        known.remove(&key);
                        K::store(term, &key, None);
                    }
                    listed.take().map(|listed| listed.send(()));
                }
                Err(error) => {
                    let error = crate::client::root_cause(&error);
                    let remedy =
                        "are the CRDs (`fencegate crds`) and the controller's role applied?";
                    if error != last_error {
                        let hint = if listed.is_some() { remedy } else { "trying again" };
                        tracing::warn!("cannot watch {}: {error}; {hint}", K::plural(&()));
                    }
                    last_error = error;
                    sleep(RETRY).await;
                }
            }
        }
    }
}

impl Cached for LeaseObject {
    fn store(term: &Term, node: &str, lease: Option<Self>) {
        let mut cache = term.cache();
        let changed = cache.observe(node, lease.and_then(|lease| lease.heartbeat()), term.now());
        if changed && cache.incidents.of(node).any(Incident::is_open) {
            term.wake(node);
        }
    }
}

impl Cached for NodeObject {
    fn store(term: &Term, name: &str, node: Option<Self>) {
        let (mut cache, node) = (term.cache(), node.as_ref().map(Node::from));
        cache.life.observe_boot(name, node.as_ref().map(|it| it.boot_id.clone()), term.now());
        if node.is_none() {
            cache.barriers.remove(name);
        }
        let nodes = &mut cache.nodes;
        let before = match node {
            Some(node) => nodes.insert(name.into(), node),
            None => nodes.remove(name),
        };
        // The controller's own annotations must not wake the node, or a retry would never pause.
        let relevant = |it: &Node| {
            (it.uid.clone(), it.boot_id.clone(), it.taint, it.barred, it.ready, it.deleting)
        };
        let after = nodes.get(name);
        if let Some(node) = after {
            let now = (term.controller.wall_clock)();
            term.controller.cluster.reboots().check_announcement(before.as_ref(), node, now);
        }
        let is_relabelled = before.as_ref().map(|it| &it.labels) != after.map(|it| &it.labels);
        if is_relabelled || before.as_ref().map(relevant) != after.map(relevant) {
            term.wake(name);
        }
    }
}

impl Cached for NodeFence {
    fn key(&self) -> String {
        self.uid().unwrap_or_default()
    }

    fn store(term: &Term, uid: &str, fence: Option<Self>) {
        let incidents = &mut term.cache().incidents;
        let before = match &fence {
            Some(fence) => incidents.insert(uid.into(), Incident::from(fence)),
            None => incidents.remove(uid),
        };
        // Nor must the controller's own writes to the status.
        let relevant = |it: &Incident| {
            (it.node.clone(), it.deleting, it.timed_out, it.keeps_taint, it.spec.clone())
        };
        let after = incidents.get(uid);
        if before.as_ref().map(relevant) != after.map(relevant) {
            before.iter().chain(after).for_each(|incident| term.wake(&incident.node));
        }
    }
}

impl Cached for FencingPolicy {
    fn store(term: &Term, name: &str, policy: Option<Self>) {
        let mut cache = term.cache();
        let before = match policy {
            Some(FencingPolicy { metadata, spec, status }) => {
                let uid = metadata.uid.unwrap_or_default();
                let generation = metadata.generation.unwrap_or_default();
                cache.policy_records.insert(name.into(), PolicyRecord { uid, generation, status });
                cache.policies.insert(name.into(), spec)
            }
            None => {
                cache.policy_records.remove(name);
                cache.policies.remove(name)
            }
        };
        // Writing its status must not cut the pauses of all incidents short.
        if before.as_ref() != cache.policies.get(name) {
            cache.incidents.values().for_each(|incident| term.wake(&incident.node));
        }
    }
}

impl Cached for AttachmentObject {
    fn store(term: &Term, name: &str, attachment: Option<Self>) {
        let attachments = &mut term.cache().attachments;
        if let Some(attachment) = attachment {
            attachments.insert(name.into(), attachment.into());
        } else if let Some(detached) = attachments.remove(name) {
            term.wake(&detached.node);
        }
    }
}
