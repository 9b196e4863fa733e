//! Gathers what the gateway knows.

use std::time::Duration;

use fencegate_proto::v1::{CheckReport, CheckTargetRequest, ErrorReason};
use futures::{StreamExt, stream};

use crate::cli::remote::{self, CONCURRENCY, Kind, LOOKUP_TIME, SelectorFlag, Session};
use crate::client::{Client, DEFAULT_GATEWAY, GatewayArgs};
use crate::controller::gateway::Identified;
use crate::controller::rules::Node;
use crate::doctor::GatewayView;

/// A slow BMC may need a minute, and its feeds another.
const CHECK_TIME: Duration = Duration::from_secs(3 * 60);

pub fn is_named(args: &GatewayArgs) -> bool {
    args.gateway.iter().any(|address| address.to_string() != DEFAULT_GATEWAY)
}

/// Only the devices of the nodes in `to_check` are asked.
pub async fn view(session: &Session, to_check: &[&Node], is_named: bool) -> GatewayView {
    let mut view = GatewayView { is_named, ..GatewayView::default() };
    // First, since a provider's machine is listed only once it has been asked for.
    let checks = stream::iter(to_check)
        .map(|node| async move { Some((node.name.clone(), check(session, node).await?)) });
    let checks: Vec<_> = checks.buffer_unordered(CONCURRENCY).collect().await;
    view.checks.extend(checks.into_iter().flatten());
    match remote::targets(session, &SelectorFlag { selector: None }, LOOKUP_TIME).await {
        Ok(targets) => view.targets = targets,
        Err(problem) if is_named => view.unread = Some(problem.describe()),
        Err(problem) => view.unread = Some(problem.message),
    }
    view
}

/// Asks as the controller would. `None` if the gateway has no target for the node.
async fn check(session: &Session, node: &Node) -> Option<Result<CheckReport, String>> {
    for target in node.targets() {
        let request = CheckTargetRequest { target, expected_identity: node.identity() };
        match session.call(Kind::Reads(CHECK_TIME), Client::check_target, request).await {
            Ok(reply) => return Some(Ok(reply.report.unwrap_or_default())),
            Err(problem) if problem.is(ErrorReason::UnknownTarget) => {}
            Err(problem) => return Some(Err(problem.describe())),
        }
    }
    None
}
