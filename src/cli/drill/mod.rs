//! `fencegate drill`: rehearses a fence on a healthy node, through a NodeFence and the controller.

mod bystanders;
mod drain;
mod fences;
mod node;
mod procedure;
mod summary;

use std::time::Duration;

use fencegate_drivers::printable;
use tokio::signal::unix::Signal;

use super::cluster::{ClusterArgs, RequestError};
use super::process::{self, StopSignals};
use super::remote::{Format, values};
use super::{Exit, Fatal};
use procedure::Drill;
use summary::Summary;

/// Between two looks at something that is awaited.
const POLL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// The Node's name
    #[arg(value_parser = values::object_name)]
    node: String,
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
    /// Only say what would happen, or what is in the way
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    losses: drain::Losses,
    /// How long pods may take to leave, with the wait for their disruption budgets
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = values::timeout)]
    drain_timeout: Duration,
    /// How long to wait for the machine to be fenced and the node to be back
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::timeout)]
    timeout: Duration,
    /// Where its NodeFences go [default: the kubeconfig's namespace]
    #[arg(short, long, value_name = "NAME", value_parser = values::object_name)]
    namespace: Option<String>,
    /// How to print the result
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Result<Exit, Fatal> {
    // A disruption budget's refusal must reach the person, and not be retried in silence.
    let summary = match args.cluster.client_without_retries().await {
        Ok(client) => {
            let mut signals =
                Signals { stop: StopSignals::install()?, hangup: process::hangups()? };
            let mut drill = Drill::new(&client, &args);
            let outcome = drill.run(&mut signals).await;
            drill.put_back(outcome, &mut signals.stop).await
        }
        Err(error) => {
            let failure = Failure::new("NoCluster", error.to_string()).wrong_call();
            Summary::new(&args.node, args.dry_run).finish(Err(failure), Duration::ZERO)
        }
    };
    summary.print(args.output);
    Ok(summary.exit())
}

/// Why a drill ends without having passed.
#[derive(Debug, serde::Serialize)]
struct Failure {
    /// A NodeFence's reason, or one of the command's own.
    reason: String,
    message: String,
    #[serde(skip)]
    exit: Exit,
}

impl Failure {
    fn new(reason: impl ToString, message: impl AsRef<str>) -> Self {
        let (reason, message) = (printable(&reason.to_string()), printable(message.as_ref()));
        Self { reason, message, exit: Exit::NotDone }
    }

    fn wrong_call(self) -> Self {
        Self { exit: Exit::WrongCall, ..self }
    }

    /// For a request that was to do `what`.
    fn of_request(what: &str, error: &RequestError) -> Self {
        let reason =
            if error.code.is_some() { "KubernetesRefused" } else { "KubernetesUnreachable" };
        Self::new(reason, format!("Cannot {what}: {error}."))
    }
}

struct Signals {
    stop: StopSignals,
    hangup: Signal,
}

impl Signals {
    /// Does `work` unless a signal has come, or comes first.
    async fn guard<T>(
        &mut self,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        let signal = tokio::select! {
            biased;
            signal = self.stop.received() => signal,
            _ = self.hangup.recv() => "SIGHUP",
            outcome = work => return outcome,
        };
        Err(Failure::new("Interrupted", format!("The drill was stopped by {signal}.")))
    }
}
