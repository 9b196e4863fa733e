//! The commands that call a gateway.

mod args;
mod barriers;
mod batch;
mod change;
mod inspect;
mod isolate;
pub mod json;
mod lists;
mod outcome;
mod progress;
mod selection;
mod session;
pub mod table;
mod text;
pub mod values;
mod watch;

use args::Common;
pub use args::{Deadline, Format, SelectorFlag};
pub use change::{proof, proof_of_on};
pub use lists::events_of;
pub use problem::Problem;
pub use selection::{LOOKUP_TIME, ask, targets};
pub use session::{CONCURRENCY, Kind, Session};
pub use text::{Word, readings, timestamp};

use super::{Exit, output};
use crate::client::problem;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Read the power state, once; that is no proof of off
    Status(Call<args::Inspect>),
    /// Say whether a fence would work now, without switching anything
    Check(Call<args::Inspect>),
    /// Switch a machine off, prove it, and keep it off until it is released
    Fence(Call<args::Fence>),
    /// Cut a machine off from its storage or network, when no device answers; it may still run
    Isolate(Call<args::Isolate>),
    /// Drop a hold, cancel its fence and lift its barriers; the machine is not switched on
    Release(Call<args::Release>),
    /// Prove that a machine is off, without sending any command
    ConfirmOff(Call<args::ConfirmOff>),
    /// Prove that a hold still isolates a machine, without placing any barrier
    ConfirmIsolated(Call<args::ConfirmIsolated>),
    /// Switch a machine off and prove it, with no hold
    Off(Call<args::Off>),
    /// Switch a machine on, unless it is held
    On(Call<args::On>),
    /// Switch a machine off, prove it, and switch it on
    Reboot(Call<args::Reboot>),
    /// Give your word that a machine is off, when no device answers
    Attest(Call<args::Attest>),
    /// Keep every caller from switching a machine off for a time, as for a firmware update
    Maintenance(Call<args::Maintenance>),
    /// List the inventory, without asking any device
    Targets(Call<args::Targets>),
    /// List the holds that stand
    Holds(Call<args::Holds>),
    /// List what the gateway did, oldest first
    History(Call<args::History>),
    /// Print events as they happen
    Watch(Call<args::Filter>),
}

// A command's own flags, and those that all share.
#[derive(clap::Args)]
pub struct Call<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    common: Common,
}

impl<A: clap::Args> Call<A> {
    async fn run(self, command: impl AsyncFn(&Session, &A) -> Result<Exit, Problem>) -> Exit {
        let Common { output: format, gateway } = self.common;
        let outcome = async { command(&Session::new(gateway, format)?, &self.args).await };
        outcome.await.unwrap_or_else(|problem| {
            output::error(text::problem(&problem.message, &problem));
            if format == Format::Json {
                json::print_line(&json::Failed::from(&problem));
            }
            problem.exit()
        })
    }
}

pub async fn run(command: Command) -> Exit {
    match command {
        Command::Status(call) => call.run(inspect::status).await,
        Command::Check(call) => call.run(inspect::check).await,
        Command::Fence(call) => call.run(change::fence).await,
        Command::Isolate(call) => call.run(isolate::isolate).await,
        Command::Release(call) => call.run(change::release).await,
        Command::ConfirmOff(call) => call.run(change::confirm_off).await,
        Command::ConfirmIsolated(call) => call.run(isolate::confirm_isolated).await,
        Command::Off(call) => call.run(change::off).await,
        Command::On(call) => call.run(change::on).await,
        Command::Reboot(call) => call.run(change::reboot).await,
        Command::Attest(call) => call.run(change::attest).await,
        Command::Maintenance(call) => call.run(change::maintenance).await,
        Command::Targets(call) => call.run(lists::targets).await,
        Command::Holds(call) => call.run(lists::holds).await,
        Command::History(call) => call.run(lists::history).await,
        Command::Watch(call) => call.run(watch::watch).await,
    }
}
