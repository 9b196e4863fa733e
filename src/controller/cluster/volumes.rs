//! A node's volumes, and how it reaches each. The controller reads them only for a node that is
//! to be isolated, and never caches them.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{Api, Resource};
use serde::Deserialize;
use serde_json::Value;

use super::access::{access, of_plugin};
use super::{ApiError, Cluster};
use crate::controller::rules::{Access, Node, PodPhase, Volume, Workload};

const READS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::v1::PersistentVolumeClaim)]
pub(super) struct ClaimObject {
    metadata: ObjectMeta,
    spec: Value,
}

impl ClaimObject {
    pub fn volume(&self) -> Option<String> {
        self.spec["volumeName"].as_str().map(Into::into)
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::v1::PersistentVolume)]
pub struct VolumeObject {
    metadata: ObjectMeta,
    spec: Value,
}

impl VolumeObject {
    /// The claim that it is bound to, as namespace/name.
    pub fn claim(&self) -> Option<String> {
        let claim = &self.spec["claimRef"];
        Some(format!("{}/{}", claim["namespace"].as_str()?, claim["name"].as_str()?))
    }
}

/// The calls about claims and volumes.
pub struct Volumes<'a>(pub(super) &'a Cluster);

impl Volumes<'_> {
    /// Those of the pods that have not finished, and those that are attached.
    pub async fn of(
        &self,
        workload: &Workload,
        node: Option<&Node>,
    ) -> Result<Vec<Volume>, ApiError> {
        let pods = || workload.pods.iter().filter(|pod| pod.phase != PodPhase::Finished);
        let claims: BTreeSet<(String, String)> = pods()
            .flat_map(|pod| pod.claims.iter().map(|claim| (pod.namespace.clone(), claim.clone())))
            .collect();
        let claimed = stream::iter(claims).map(|claim| self.claimed(claim));
        let claimed: Vec<_> = claimed.buffered(READS_AT_ONCE).try_collect().await?;
        let (known, mut volumes): (Vec<_>, Vec<_>) = claimed.into_iter().unzip();

        let attached = workload.attachments.iter().map(|it| it.volume.clone());
        let unclaimed: Vec<_> = attached.filter(|name| !known.contains(name)).collect();
        let unclaimed = stream::iter(unclaimed).map(|name| async move {
            let access = self.access_to(&name).await?;
            Ok::<_, ApiError>(Volume { name: format!("the volume {name}"), access })
        });
        volumes.extend(unclaimed.buffered(READS_AT_ONCE).try_collect::<Vec<_>>().await?);
        volumes.extend(pods().flat_map(|pod| pod.inline_volumes.clone()));
        volumes.extend(node.into_iter().flat_map(|node| &node.volume_plugins).map(|plugin| {
            Volume {
                name: format!("the {plugin} volume in the Node's status"),
                access: of_plugin(plugin),
            }
        }));
        Ok(volumes)
    }

    /// Also gives the name of the claim's PersistentVolume, which is empty if it has none.
    async fn claimed(
        &self,
        (namespace, claim): (String, String),
    ) -> Result<(String, Volume), ApiError> {
        let claims = Api::<ClaimObject>::namespaced(self.0.client(), &namespace);
        let name = format!("the claim {namespace}/{claim}");
        let access = match found(self.0.call(claims.get_opt(&claim)).await)?.map(|it| it.volume()) {
            Ok(Some(volume)) => {
                let name = format!("the volume {volume} of {name}");
                let access = self.access_to(&volume).await?;
                return Ok((volume, Volume { name, access }));
            }
            // It is not bound, so there is nothing to write to.
            Ok(None) => Access::Local,
            Err(unknown) => unknown,
        };
        Ok((String::new(), Volume { name, access }))
    }

    async fn access_to(&self, volume: &str) -> Result<Access, ApiError> {
        let volumes = Api::<VolumeObject>::all(self.0.client());
        let volume = found(self.0.call(volumes.get_opt(volume)).await)?;
        Ok(volume.map_or_else(|unknown| unknown, |volume| access(&volume.spec)))
    }
}

/// What is missing or forbidden is unknown. An API server that is away is asked again.
fn found<T>(answer: Result<Option<T>, ApiError>) -> Result<Result<T, Access>, ApiError> {
    match answer {
        Ok(object) => Ok(object.ok_or_else(|| Access::Unknown("it does not exist".into()))),
        Err(ApiError::Refused(why)) => {
            Ok(Err(Access::Unknown(format!("{why}; check the controller's role"))))
        }
        Err(error) => Err(error),
    }
}
