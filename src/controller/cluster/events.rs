//! Kubernetes Events. They are written in the background, so that they delay no recovery.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tokio::sync::Semaphore;

use super::{CALL_TIME, clip, limited};

/// The API server's limit.
const MAX_NOTE_BYTES: usize = 1024;
const MAX_WRITES: usize = 8;
/// Past this, Events are dropped. The log and the NodeFence say the same.
const MAX_WAITING: usize = 2000;

pub struct Events {
    client: kube::Client,
    reporter: Reporter,
    writes: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
}

pub struct Note<'a> {
    pub is_warning: bool,
    pub action: &'static str,
    pub reason: String,
    pub message: &'a str,
}

impl Events {
    pub fn new(client: kube::Client, identity: &str) -> Self {
        let instance = Some(clip(identity, 128));
        let reporter = Reporter { controller: "fencegate.io/controller".into(), instance };
        let [writes, waiting] = [MAX_WRITES, MAX_WAITING].map(|it| Arc::new(Semaphore::new(it)));
        Self { client, reporter, writes, waiting }
    }

    /// Gives each of the objects a copy.
    pub fn emit(&self, about: Vec<ObjectReference>, note: Note) {
        let Ok(place) = Arc::clone(&self.waiting).try_acquire_owned() else { return };
        let event = Event {
            type_: if note.is_warning { EventType::Warning } else { EventType::Normal },
            reason: note.reason,
            note: Some(clip(note.message, MAX_NOTE_BYTES)),
            action: note.action.into(),
            secondary: None,
        };
        // A lasting recorder would keep every Event of a storm for six minutes, and look through
        // them all for each new one.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        let writes = Arc::clone(&self.writes);
        tokio::spawn(async move {
            let _turn = (place, writes.acquire().await);
            for object in &about {
                let write = Box::pin(limited(CALL_TIME, recorder.publish(&event, object)));
                if let Err(error) = write.await {
                    return tracing::warn!("cannot emit the Event {}: {error}", event.reason);
                }
            }
        });
    }
}

pub fn node_reference(name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("Node".into()),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}
