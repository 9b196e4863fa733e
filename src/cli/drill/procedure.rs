//! The steps of a drill, and the way back from each.

use std::time::Duration;

use fencegate_drivers::printable;
use kube::Client;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::bystanders::Bystanders;
use super::drain::{Drain, Resident};
use super::fences::{Request, check_release, has_hit_another};
use super::node::DrilledNode;
use super::summary::Summary;
use super::{Args, Exit, Failure, POLL, Signals};
use crate::cli::cluster::RequestError;
use crate::cli::output::{self, count};
use crate::cli::process::StopSignals;
use crate::cli::remote::{self, table::Table};
use crate::controller::crd::{Kind, Phase, Reason, Status};

/// How long a write of the way back is tried. The drilled node may have had an API server.
const UNDO_TIME: Duration = Duration::from_secs(2 * 60);
/// The controller keeps a machine on for a minute after it has withdrawn an off.
const WITHDRAWAL_TIME: Duration = Duration::from_secs(90);
const MOMENT: Duration = Duration::from_secs(5);

pub struct Drill<'a> {
    client: &'a Client,
    args: &'a Args,
    node: DrilledNode<'a>,
    bystanders: Bystanders,
    /// The real NodeFence, from the moment that it may exist.
    request: Option<Request>,
    /// It has finished, or is gone.
    has_ended: bool,
    began: Instant,
    /// For the fence and the node's return.
    deadline: Instant,
    summary: Summary,
}

impl<'a> Drill<'a> {
    pub fn new(client: &'a Client, args: &'a Args) -> Self {
        Self {
            client,
            args,
            node: DrilledNode::new(client, &args.node),
            bystanders: Bystanders::default(),
            request: None,
            has_ended: false,
            began: Instant::now(),
            deadline: Instant::now(),
            summary: Summary::new(&args.node, args.dry_run),
        }
    }

    /// A signal cuts only the waits short, so that no write can land after its undoing.
    pub async fn run(&mut self, signals: &mut Signals) -> Result<(), Failure> {
        let (args, drain) = (self.args, Drain { client: self.client, node: &self.args.node });
        signals.guard(self.node.read()).await?;
        let pods = signals.guard(drain.residents()).await?;
        args.losses.allow(&pods)?;
        let verdict = self.check(&pods, signals).await?;
        output::note(plan(&args.node, &pods, &verdict));
        if args.dry_run {
            return Ok(());
        }
        if !args.yes {
            signals.guard(ask_person(&args.node)).await?;
            // The answer may have taken hours.
            self.check(&pods, signals).await?;
        }

        self.began = Instant::now();
        self.node.cordon().await?;
        self.tell(&format!("Cordoned. Evicting {}.", count(moving(&pods).count(), "pod")));
        signals.guard(drain.run(&args.losses, args.drain_timeout)).await?;
        self.summary.drained(self.began.elapsed());
        let bystanders = async {
            let others = Bystanders::of(self.client, &args.node).await;
            others.map_err(|error| Failure::of_request("list the Nodes", &error))
        };
        self.bystanders = signals.guard(bystanders).await?;

        self.deadline = Instant::now() + args.timeout;
        let request = self.new_request(false);
        self.tell(&format!("Drained. Making NodeFence {}/{}.", request.namespace, request.name));
        self.request.insert(request).create().await?;
        let following = timeout_at(self.deadline, self.follow());
        if !signals.guard(async { Ok(following.await.is_ok()) }).await? {
            let latest = self.summary.status.as_ref().map(|status| status.message.as_str());
            let latest = latest.unwrap_or("No controller has taken the NodeFence up.");
            return Err(Failure::new(Reason::TimedOut, format!("The --timeout is over. {latest}")));
        }
        judge(self.summary.status.as_ref())
    }

    fn new_request(&self, dry_run: bool) -> Request {
        let namespace = self.args.namespace.as_deref().unwrap_or(self.client.default_namespace());
        Request::new(self.client, namespace, &self.args.node, dry_run)
    }

    /// Has the controller put the drill to its guards and to the gateway, and gives its words.
    async fn check(&self, pods: &[Resident], signals: &mut Signals) -> Result<String, Failure> {
        let request = self.new_request(true);
        let verdict = async {
            request.create().await?;
            request.verdict().await
        };
        let verdict = signals.guard(verdict).await;
        // One that is left behind does nothing.
        timeout(MOMENT, request.delete()).await.ok();
        let Status { reason, message, .. } = verdict?;
        match reason {
            Reason::DryRun => Ok(message),
            Reason::OwnNode if moving(pods).any(|pod| pod.is_controller) => {
                Ok("Nothing is in the way but the controller, which the drain moves.".into())
            }
            _ => Err(Failure::new(reason, message)),
        }
    }

    /// Prints what the NodeFence says, until it has ended.
    async fn follow(&mut self) {
        let mut last_error = String::new();
        while let Some(request) = self.request.as_ref().filter(|_| !self.has_ended) {
            match request.read().await {
                Ok(Some(fence)) => {
                    self.summary.node_fence =
                        Some(format!("{}/{}", request.namespace, request.name));
                    self.see(fence.status).await;
                }
                Ok(None) => (self.has_ended, self.summary.node_fence) = (true, None),
                Err(error) if error.cause == last_error => {}
                Err(error) => {
                    self.tell(&format!("Cannot read the NodeFence, and trying again: {error}"));
                    last_error = error.cause;
                }
            }
            if !self.has_ended {
                sleep(POLL).await;
            }
        }
    }

    async fn see(&mut self, status: Option<Status>) {
        let Some(status) = status else { return };
        if self.summary.status.as_ref().is_none_or(|known| known.reason != status.reason) {
            self.tell(&status.message);
        }
        let (is_wrong, phase) = (has_hit_another(&status), status.phase);
        self.summary.status = Some(status);
        if is_wrong && self.summary.stopped_nodes.is_none() {
            self.tell("The node never stopped. Looking for the one that did.");
            self.summary.stopped_nodes = self.bystanders.stopped(self.client).await.ok();
        }
        self.has_ended = phase.is_finished();
    }

    /// Leaves the node as it was found, as far as that can be done.
    pub async fn put_back(
        mut self,
        mut outcome: Result<(), Failure>,
        stop: &mut StopSignals,
    ) -> Summary {
        if self.request.is_some() && !self.has_ended {
            self.tell("Putting the node back. Another Ctrl-C leaves that to the controller.");
        }
        let is_back = tokio::select! {
            biased;
            is_back = self.await_node(outcome.is_ok()) => is_back,
            _ = stop.received() => false,
        };
        if !is_back {
            outcome = outcome
                .and(Err(Failure::new(Reason::NotBack, "The node is not back on a new boot.")));
            self.note_what_is_left();
        }
        if let Err(error) = persist(async || self.node.uncordon().await).await {
            let way_back = self.node.way_back();
            self.summary.left.push(format!("The node may still be cordoned. Run: {way_back}"));
            outcome = outcome.and(Err(Failure::of_request("uncordon the Node", &error)));
        }
        self.summary.finish(outcome, self.began.elapsed())
    }

    /// Withdraws a fence that has no proof yet, and lets any other run its course. The cordon
    /// stays until the node is alive, or a policy would take its reboot for a failure.
    async fn await_node(&mut self, needs_new_boot: bool) -> bool {
        let Some(request) = &self.request else { return true };
        let mut least = MOMENT;
        if !self.has_ended {
            // It may have moved on since the last look.
            let fence = request.read().await.ok().flatten();
            self.summary.status = fence.and_then(|it| it.status).or(self.summary.status.take());
            if !self.summary.status.as_ref().is_some_and(Status::is_confirmed) {
                persist(async || request.delete().await).await.ok();
                least = WITHDRAWAL_TIME;
            }
        }
        let deadline = self.deadline.max(Instant::now() + least);
        let wait = async {
            self.follow().await;
            match self.summary.status.as_ref().filter(|status| !status.target.is_empty()) {
                Some(it) => self.node.await_life(needs_new_boot.then_some(&it.boot_id)).await,
                None => true,
            }
        };
        timeout_at(deadline, wait).await.unwrap_or(false)
    }

    fn note_what_is_left(&mut self) {
        let (node, status) = (&self.args.node, self.summary.status.as_ref());
        let left = &mut self.summary.left;
        let Some(Request { namespace, name, .. }) =
            self.request.as_ref().filter(|_| !self.has_ended)
        else {
            return left.push(format!("{node} is not back. Look at its console."));
        };
        left.push(format!(
            "The NodeFence is still open. The controller powers the machine on, and removes its \
             taints when the node is back. See: kubectl -n {namespace} describe nodefence {name}"
        ));
        if let Some(Status { target, .. }) = status.filter(|it| it.phase.may_hold()) {
            left.push(format!(
                "If no controller is running, an admin of the gateway can: fencegate release \
                 {target} --override-owner && fencegate on {target}"
            ));
        }
    }

    fn tell(&self, news: &str) {
        output::note(format_args!(
            "{:>6.1}s {}",
            self.began.elapsed().as_secs_f64(),
            printable(news)
        ));
    }
}

/// Whether the machine was proven off, and the node fell silent. It must also be back to pass.
fn judge(status: Option<&Status>) -> Result<(), Failure> {
    let Some(status) = status.filter(|it| it.phase.is_finished()) else {
        return Err(Failure::new(Reason::Deleted, "Someone deleted the NodeFence."));
    };
    check_release(status)?;
    match status.phase == Phase::Done && status.is(Kind::Fenced) {
        true => Ok(()),
        false => Err(Failure::new(&status.reason, &status.message)),
    }
}

fn moving(pods: &[Resident]) -> impl Iterator<Item = &Resident> {
    pods.iter().filter(|pod| pod.moves)
}

fn plan(node: &str, pods: &[Resident], verdict: &str) -> String {
    let mut facts = Table::plain();
    facts.facts("Evicts", moving(pods).map(Resident::describe));
    facts.facts("Stops", pods.iter().filter(|pod| !pod.moves).map(Resident::describe));
    // The verdict is that of a dry run, but the drill is none.
    facts.fact("Guards", verdict.strip_prefix("Dry run: ").unwrap_or(verdict));
    facts.under(format_args!("A drill drains {node}, cuts its power, and starts it again."))
}

async fn ask_person(node: &str) -> Result<(), Failure> {
    let deed = format!("drill {node}");
    match spawn_blocking(move || remote::ask(&deed, false)).await {
        Ok(Ok(())) => Ok(()),
        Ok(Err(problem)) if problem.exit() == Exit::WrongCall => {
            let message = "There is no terminal to ask on. Add --yes to go ahead.";
            Err(Failure::new("NotAgreed", message).wrong_call())
        }
        _ => Err(Failure::new("NotAgreed", "Nothing was changed.")),
    }
}

async fn persist(write: impl AsyncFn() -> Result<(), RequestError>) -> Result<(), RequestError> {
    let end = Instant::now() + UNDO_TIME;
    loop {
        match write().await {
            Err(error) if error.code != Some(403) && Instant::now() < end => sleep(POLL).await,
            outcome => return outcome,
        }
    }
}
