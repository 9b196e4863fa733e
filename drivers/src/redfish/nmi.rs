//! The reset type `Nmi`.

use tokio::time::timeout;

use super::Redfish;
use super::reset::{MAX_LIST_TIME, WRONG_STATE, reset_request};
use super::system::System;
use crate::{Call, Error, ErrorKind, Gate};

const NMI: &str = "Nmi";

impl Redfish {
    /// A task is not followed: nothing would be done about its failure.
    pub(super) async fn send_nmi(
        &self,
        place: &str,
        gate: &dyn Gate,
        call: &Call,
    ) -> Result<(), Error> {
        let system = self.system_at(place, call).await?;
        let types = self.listed_types(&system, call).await;
        if !types.is_empty() && !types.iter().any(|own| own == NMI) {
            let offered = self.client.secrets().quote(&types.join(", "));
            let message = format!("the system offers no {NMI}, only {offered}");
            return Err(Error::new(ErrorKind::Refused, message)
                .with_remedy("update the BMC's firmware, or use IPMI"));
        }
        let request = reset_request(&system, NMI)?.carrying_once(gate);
        let reply = self.post(request, &system, call).await?;
        if reply.is_success() {
            return Ok(());
        }
        let is_wrong_state = matches!(reply.status(), 400 | 409) && reply.has_message(&WRONG_STATE);
        if is_wrong_state || reply.is_not_offered() {
            gate.declined();
        }
        Err(reply.error(self.client.secrets()))
    }

    /// Empty if there is no list, or none that can be read quickly.
    async fn listed_types(&self, system: &System, call: &Call) -> Vec<String> {
        let Some(action) = &system.reset else { return Vec::new() };
        match &action.info {
            Some(info) if action.types.is_empty() && !self.client.http.is_slow() => {
                let types = timeout(MAX_LIST_TIME, self.read_action_info(info, call)).await;
                types.ok().flatten().unwrap_or_default()
            }
            _ => action.types.clone(),
        }
    }
}
