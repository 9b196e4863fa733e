//! Runs one command on one target, or on all that a selector matches.

use fencegate_proto::v1::Identity;
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};
use serde::Serialize;

use super::args::{Consent, Format, Selection};
use super::outcome::{Goal, Outcome};
use super::problem::Problem;
use super::progress::Progress;
use super::selection::{self, LOOKUP_TIME};
use super::session::{CONCURRENCY, Session};
use super::{Exit, json};
use crate::cli::output::{self, count};

/// The targets of one command.
pub struct Batch<'a> {
    pub session: &'a Session,
    targets: Vec<String>,
    by_selector: bool,
    pub progress: Progress,
}

impl<'a> Batch<'a> {
    pub fn one(session: &'a Session, target: &str) -> Self {
        let targets = vec![target.into()];
        Self { session, targets, by_selector: false, progress: Progress::start() }
    }

    /// With `asking`, a selector's matches need the user's consent.
    pub async fn of(
        session: &'a Session,
        Selection { filter }: &Selection,
        identity: &Option<Identity>,
        asking: Option<(&str, &Consent)>,
    ) -> Result<Self, Problem> {
        if let Some(target) = &filter.target {
            return Ok(Self::one(session, target));
        }
        selection::refuse_identity(identity)?;
        let targets = selection::targets(session, &filter.by_label, LOOKUP_TIME).await?;
        if let Some((verb, consent)) = asking {
            selection::preview(verb, &targets, consent.yes)?;
        }
        let targets = targets.into_iter().map(|target| target.name).collect();
        Ok(Self { session, targets, by_selector: true, progress: Progress::start() })
    }

    /// Does `work` for each target, and reports each as it ends.
    pub async fn run(
        &self,
        goal: Goal,
        work: impl AsyncFn(&mut Outcome) -> Result<(), Problem>,
    ) -> Exit {
        let one = async |target: &String| {
            let mut outcome = Outcome { target: target.clone(), ..Default::default() };
            outcome.problem = work(&mut outcome).await.err();
            outcome
        };
        self.report(goal, &mut self.targets.iter().map(|target| one(target).boxed_local())).await
    }

    /// Not generic, so that it is compiled once for all commands.
    async fn report(
        &self,
        goal: Goal,
        work: &mut dyn Iterator<Item = LocalBoxFuture<'_, Outcome>>,
    ) -> Exit {
        self.session.catch_interrupts();
        let format = self.session.format;
        let ended = stream::iter(work).buffer_unordered(CONCURRENCY);
        let reported =
            ended.inspect(|outcome| self.progress.pause(|| outcome.report(goal, format)));
        let mut outcomes: Vec<_> = reported.collect().await;
        outcomes.sort_by(|one, other| one.target.cmp(&other.target));

        match (format, goal) {
            (Format::Json, Goal::Isolate | Goal::ConfirmIsolated) => {
                self.print::<json::Isolated>(&outcomes);
            }
            (Format::Json, _) => self.print::<json::Outcome>(&outcomes),
            (Format::Text, _) if self.by_selector => summarise(&outcomes),
            (Format::Text, _) => {}
        }
        let problems = outcomes.iter().filter_map(|outcome| outcome.problem.as_ref());
        problems.map(Problem::exit).max().unwrap_or(Exit::Done)
    }

    fn print<'o, View: Serialize + From<&'o Outcome>>(&self, outcomes: &'o [Outcome]) {
        let views: Vec<_> = outcomes.iter().map(View::from).collect();
        match views.as_slice() {
            [view] if !self.by_selector => json::print(view),
            _ => json::print(&views),
        }
    }
}

fn summarise(outcomes: &[Outcome]) {
    let failed = outcomes.iter().filter(|outcome| outcome.problem.is_some());
    let failed: Vec<_> = failed.map(|outcome| outcome.target.as_str()).collect();
    let all = count(outcomes.len(), "target");
    if failed.is_empty() {
        output::note(format_args!("Done for {all}."));
    } else {
        let names = fencegate_drivers::printable(&failed.join(", "));
        output::error(format_args!("failed for {} of {all}: {names}", failed.len()));
    }
}
