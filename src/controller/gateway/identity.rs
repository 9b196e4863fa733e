//! The identity that a call tells the gateway to expect.

use fencegate_proto::v1 as api;

use crate::controller::crd;
use crate::controller::rules::Node;

/// What says which machine a node runs on.
pub trait Identified: Sync {
    fn identity(&self) -> Option<api::Identity>;
}

impl Identified for Node {
    fn identity(&self) -> Option<api::Identity> {
        identity(&self.system_uuid, &self.provider_id)
    }
}

impl Identified for crd::Status {
    fn identity(&self) -> Option<api::Identity> {
        identity(&self.system_uuid, &self.provider_id)
    }
}

fn identity(uuid: &str, provider_id: &str) -> Option<api::Identity> {
    Some(api::Identity { uuid: uuid.into(), provider_id: provider_id.into(), ..<_>::default() })
}
