//! The NodeFences through which a drill asks the controller.

use std::time::Duration;

use kube::api::{DeleteParams, PostParams};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::{Failure, POLL};
use crate::cli::cluster::{RequestError, ask};
use crate::cli::output;
use crate::controller::cluster::clip;
use crate::controller::crd::{AfterRelease, Kind, NodeFence, NodeFenceSpec, Reason, Status};

/// Enough for a new leader, and for a slow BMC to be read and checked.
const VERDICT_TIME: Duration = Duration::from_secs(3 * 60);
const SLOW_VERDICT: Duration = Duration::from_secs(20);
/// Leaves room for the suffixes in a name of 253 bytes.
const MAX_STEM_BYTES: usize = 220;
const UPGRADE: &str = "Upgrade the chart, or apply `fencegate crds` and upgrade the controller.";

/// One NodeFence. It is named before it is made, so that it can be deleted even if the answer to
/// its creation is lost.
pub struct Request {
    api: Api<NodeFence>,
    manifest: NodeFence,
    pub namespace: String,
    pub name: String,
}

impl Request {
    pub fn new(client: &Client, namespace: &str, node: &str, dry_run: bool) -> Self {
        let spec = NodeFenceSpec {
            reason: "drill".into(),
            after_release: Some(AfterRelease::PowerOn),
            dry_run,
            drill: true,
        };
        let (suffix, stem) = (spec.name_suffix(), clip(node, MAX_STEM_BYTES));
        let unique = uuid::Uuid::new_v4().as_fields().0;
        let name = format!("{}{suffix}-{unique:08x}", stem.trim_end_matches(['.', '-']));
        let mut manifest = NodeFence::new(&name, spec);
        manifest.metadata.generate_name = Some(format!("{node}{suffix}-"));
        let api = Api::namespaced(client.clone(), namespace);
        Self { api, manifest, namespace: namespace.into(), name }
    }

    pub async fn create(&self) -> Result<(), Failure> {
        match ask(self.api.create(&PostParams::default(), &self.manifest)).await {
            Ok(stored) if stored.spec == self.manifest.spec => Ok(()),
            Ok(_) => {
                let message = format!("The cluster's CRD is from before drills. {UPGRADE}");
                Err(Failure::new("TooOld", message))
            }
            Err(error) if error.code == Some(404) => {
                let what =
                    format!("make a NodeFence in {} (is the chart installed?)", self.namespace);
                Err(Failure::of_request(&what, &error))
            }
            Err(error) => Err(Failure::of_request("make a NodeFence", &error)),
        }
    }

    /// `None` if it is gone.
    pub async fn read(&self) -> Result<Option<NodeFence>, RequestError> {
        ask(self.api.get_opt(&self.name)).await
    }

    pub async fn delete(&self) -> Result<(), RequestError> {
        match ask(self.api.delete(&self.name, &DeleteParams::default())).await {
            Err(error) if error.code != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// The controller's answer to a dry run.
    pub async fn verdict(&self) -> Result<Status, Failure> {
        let (began, mut is_slow) = (Instant::now(), false);
        while began.elapsed() < VERDICT_TIME {
            match self.read().await.map(|fence| fence?.status) {
                Ok(Some(status)) => return check_release(&status).map(|()| status),
                Err(error) if matches!(error.code, Some(401 | 403)) => {
                    return Err(Failure::of_request("read the NodeFence", &error));
                }
                _ => {}
            }
            if began.elapsed() > SLOW_VERDICT && !std::mem::replace(&mut is_slow, true) {
                output::note("Still waiting for the controller's dry run.");
            }
            sleep(POLL).await;
        }
        let message = "No controller has answered the dry run. See whether one is running.";
        Err(Failure::new("NoController", message))
    }
}

/// An earlier release takes the name's suffix for a part of the node's.
pub fn check_release(status: &Status) -> Result<(), Failure> {
    let has_suffix = [".dry-run", ".drill"].iter().any(|it| status.node.ends_with(it));
    if status.reason == Reason::NoSuchNode && has_suffix {
        return Err(Failure::new(
            "TooOld",
            format!("The controller is from before drills. {UPGRADE}"),
        ));
    }
    Ok(())
}

/// Whether a machine was proven off, and the node outlived it.
pub fn has_hit_another(status: &Status) -> bool {
    status.evidence.is_some() && status.has(Kind::Fenced, &Reason::WrongMachine)
}
