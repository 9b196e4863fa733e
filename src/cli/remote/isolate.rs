//! `fencegate isolate` and `confirm-isolated`, and what `fence` and `release` say about barriers.

use std::collections::BTreeSet;
use std::time::Duration;

use fencegate_proto::v1::{
    Barrier, ConfirmIsolatedRequest, Coverage, ErrorReason, IsolateRequest, Isolation,
};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::args::{self, Deadline, IsolationTerms, SelectorFlag, SwitchOff};
use super::batch::Batch;
use super::change::{bad_reply, hold_or_new};
use super::outcome::{Goal, Outcome};
use super::problem::{Problem, Reason};
use super::session::{Kind, Session};
use super::{Exit, barriers, selection, text};
use crate::cli::output::count;
use crate::client::Client;

/// A hint must not keep someone waiting for the news that a fence has failed.
const HINT_TIME: Duration = Duration::from_secs(2);

pub async fn isolate(session: &Session, args: &args::Isolate) -> Result<Exit, Problem> {
    let (identity, asking) = (args.terms.expect.identity(), ("isolate", &args.consent));
    let batch = Batch::of(session, &args.chosen, &identity, Some(asking)).await?;
    let SwitchOff { why, deadline, override_budget } = &args.switch;
    let asked =
        question(hold_or_new(session, &args.hold, "Isolating").await, &args.terms, deadline);
    let isolate = async |outcome: &mut Outcome| {
        outcome.hold_id = Some(asked.hold_id.clone());
        let request = IsolateRequest {
            target: outcome.target.clone(),
            expected_identity: identity.clone(),
            hold_id: asked.hold_id.clone(),
            timeout: asked.timeout,
            reason: why.reason.clone(),
            override_budget: *override_budget,
            alive_ago: asked.alive_ago,
            expected_addresses: asked.expected_addresses.clone(),
            need: asked.need.clone(),
        };
        let call = session.call(Kind::ChangesHold(deadline.for_client()), Client::isolate, request);
        let reply = batch.progress.follow(session, &outcome.target, call).await?;
        outcome.isolation = Some(proof(reply.isolation, &asked, true)?);
        outcome.hold = reply.hold;
        Ok(())
    };
    Ok(batch.run(Goal::Isolate, isolate).await)
}

pub async fn confirm_isolated(
    session: &Session,
    args: &args::ConfirmIsolated,
) -> Result<Exit, Problem> {
    let asked = question(args.hold.clone(), &args.terms, &args.deadline);
    let batch = Batch::of(session, &args.chosen, &asked.expected_identity, None).await?;
    let confirm = async |outcome: &mut Outcome| {
        outcome.hold_id = Some(asked.hold_id.clone());
        let request = ConfirmIsolatedRequest { target: outcome.target.clone(), ..asked.clone() };
        let kind = Kind::Reads(args.deadline.for_client());
        let call = session.call(kind, Client::confirm_isolated, request);
        let reply = batch.progress.follow(session, &outcome.target, call).await?;
        outcome.isolation = Some(proof(reply.isolation, &asked, false)?);
        Ok(())
    };
    Ok(batch.run(Goal::ConfirmIsolated, confirm).await)
}

/// What is to be proven of each target.
fn question(
    hold_id: String,
    terms: &IsolationTerms,
    deadline: &Deadline,
) -> ConfirmIsolatedRequest {
    ConfirmIsolatedRequest {
        target: String::new(),
        expected_identity: terms.expect.identity(),
        hold_id,
        timeout: deadline.for_gateway(),
        alive_ago: terms.alive_ago.and_then(|age| age.try_into().ok()),
        expected_addresses: terms.expect_address.iter().map(ToString::to_string).collect(),
        need: need(&terms.need),
    }
}

fn need(words: &[String]) -> Option<Coverage> {
    let (network, csi_drivers): (Vec<_>, _) =
        words.iter().map(|word| word.trim().to_owned()).partition(|word| word == "network");
    (!words.is_empty()).then_some(Coverage { network: !network.is_empty(), csi_drivers })
}

/// The evidence of an OK reply, if it shows what was asked for.
fn proof(
    isolation: Option<Isolation>,
    asked: &ConfirmIsolatedRequest,
    may_have_taken_effect: bool,
) -> Result<Isolation, Problem> {
    let need = asked.need.clone().unwrap_or_default();
    let covers = |Coverage { network, csi_drivers }: &Coverage| {
        let has_all = need.csi_drivers.iter().all(|driver| csi_drivers.contains(driver));
        *network || (!csi_drivers.is_empty() && !need.network && has_all)
    };
    isolation
        .filter(|it| it.hold_id == asked.hold_id && it.coverage.as_ref().is_some_and(covers))
        .ok_or(bad_reply("proof of this isolation", may_have_taken_effect))
}

/// A release is not done while the machine may still be cut off by the gateway's hand.
pub fn require_lifted(lifting: &[Barrier]) -> Result<(), Problem> {
    if lifting.is_empty() {
        return Ok(());
    }
    let message =
        format!("the gateway is still trying to lift {}", count(lifting.len(), "barrier"));
    let remedies = barriers::remedies(lifting).into_iter();
    let remedy =
        text::list(remedies.chain(["repeat this command to see how far it is".into()]), "; ");
    Err(Problem { may_have_taken_effect: true, ..Problem::new(Reason::NotLifted, message, remedy) })
}

/// The targets that have barriers, looked up once, and only after a fence has failed.
#[derive(Default)]
pub struct Isolable(OnceCell<BTreeSet<String>>);

impl Isolable {
    /// Whether to point from this failed fence to `isolate`.
    pub async fn would_help(&self, session: &Session, target: &str, problem: &Problem) -> bool {
        use ErrorReason::{DeviceBusy, DeviceError, Unreachable};
        let look_up = async || {
            let all = selection::targets(session, &SelectorFlag { selector: None }, HINT_TIME);
            let all = timeout(HINT_TIME, all).await.ok().and_then(Result::ok).unwrap_or_default();
            all.into_iter().filter(|it| !it.barriers.is_empty()).map(|it| it.name).collect()
        };
        matches!(problem.reason, Reason::Api(Unreachable | DeviceBusy | DeviceError))
            && problem.holds.iter().all(|hold| hold.isolated_time.is_none())
            && self.0.get_or_init(look_up).await.contains(target)
    }
}
