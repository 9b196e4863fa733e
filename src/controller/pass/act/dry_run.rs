//! Answers dry runs. They are kept out of their nodes' passes, so that a slow BMC's answer to one
//! never holds up a real incident.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::sleep;

use super::Pass;
use crate::controller::cluster::ApiError;
use crate::controller::crd::{Reason, Status};
use crate::controller::rules::{self, Facts, Incident};
use crate::controller::term::Term;

const INTERVAL: Duration = Duration::from_millis(500);
const AT_ONCE: usize = 4;

pub async fn answer_dry_runs(term: Arc<Term>) {
    let term = &*term;
    loop {
        sleep(INTERVAL).await;
        let asked: Vec<Incident> =
            term.cache().incidents.values().filter(|it| it.awaits_verdict()).cloned().collect();
        let answer = |incident: Incident| async move {
            match Box::pin(answer(term, &incident)).await {
                Ok(()) | Err(ApiError::Conflict) => {}
                Err(error) => tracing::warn!(node = incident.node, "{error}"),
            }
        };
        stream::iter(asked).for_each_concurrent(AT_ONCE, answer).await;
    }
}

/// The only write is of the final status, so no controller ever finds a dry run half done.
async fn answer(term: &Term, known: &Incident) -> Result<(), ApiError> {
    let fences = term.controller.cluster.fences();
    let Some(fence) = fences.fence(known).await? else { return Ok(()) };
    let mut incident = Incident::from(&fence);
    if !incident.awaits_verdict() {
        return Ok(());
    }
    let others: Vec<Incident> = term.cache().incidents.of(&incident.node).cloned().collect();
    let rival = rules::rival(&incident, &others);
    // The facts are gathered as for the real thing.
    incident.spec.dry_run = false;
    let mut pass =
        Pass::observe(term, fence, Facts { incident, rival, ..Facts::default() }).await?;
    if pass.facts.incident.is_guarded() && !rules::time_to_settle(&pass.facts).is_zero() {
        return Ok(());
    }
    let mut unfit = None;
    // An incident that is open has the BMC to itself.
    if let Some(node) = pass.facts.node.clone().filter(|_| pass.facts.rival.is_none()) {
        let (system_uuid, provider_id) = (node.system_uuid.clone(), node.provider_id.clone());
        pass.read_power(&Status { system_uuid, provider_id, ..Status::default() }).await;
        if pass.facts.reading.as_ref().is_some_and(|it| it.as_ref().is_ok_and(|it| !it.off)) {
            let check = term.controller.gateway.check(&node).await.0;
            unfit = (check.status != "True").then(|| (Reason::named(&check.reason), check.message));
        }
        pass.read_lease().await?;
    }
    pass.facts.now = (term.controller.wall_clock)();
    let status = rules::verdict(&pass.facts, unfit);
    tracing::info!(node = status.node, "{}: {}", status.reason, status.message);
    fences.save(&pass.fence, status).await.map(drop)
}
