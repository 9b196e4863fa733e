//! The command line.

mod agent;
mod certs;
mod cluster;
mod controller;
mod demo;
mod doctor;
mod drill;
mod exit;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod import;
mod init;
mod input;
mod output;
mod process;
mod remote;
mod report;
mod serve;
mod state;
mod ui;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use exit::{Exit, Fatal};

/// Switches machines off out of band, and proves it.
#[derive(Parser)]
#[command(name = "fencegate", version, max_term_width = 100)]
#[command(after_help = "Exit status: 0 done, confirmed or fit to fence; 1 not; \
                        2 a wrong call or configuration.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that a start sets up the flags of one command only. A doc comment on a set of flags
// would then replace the command's description, so those have plain comments.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    #[command(flatten)]
    Remote(Box<remote::Command>),
    /// Say whether a Kubernetes cluster is protected, and whether its workloads would move
    Doctor(Box<doctor::Args>),
    /// Serve a read-only status page for a browser
    Ui(Box<ui::Args>),
    /// Run the gateway
    Serve(serve::ConfigArgs),
    /// Check a configuration file, without contacting any device
    Validate(serve::ValidateArgs),
    /// Print the configuration's JSON Schema, for editors and linters
    Schema,
    /// Write all that a cluster needs for a dry run, from a list of its machines
    Init(init::Args),
    /// Print a configuration for the machines in a CSV file or in Metal3 BareMetalHosts
    Import(import::Args),
    /// Back the state up, restore it, or move it to another store
    #[command(subcommand)]
    State(state::Command),
    /// Make certificates for mutual TLS
    #[command(subcommand)]
    Certs(certs::Command),
    /// See it work, on simulated machines
    Demo(demo::DemoArgs),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Run the Kubernetes controller
    Controller(controller::Args),
    /// Print the controller's CustomResourceDefinitions
    Crds,
    /// Rehearse a fence: drain a node, switch it off, prove that it stopped, and start it again
    Drill(drill::Args),
    /// Print the post-mortem of a node's incident
    Report(report::Args),
    /// Act as a ClusterLabs fence agent; see `fencegate agent --help`
    Agent,
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    if let Some(arguments) = agent::arguments() {
        return agent::main(arguments);
    }
    let outcome = match Cli::parse().command {
        Command::Agent => return agent::main(Vec::new()),
        Command::Remote(command) => process::run_brief(async { Ok(remote::run(*command).await) }),
        Command::Doctor(args) => process::run_brief(doctor::run(*args)),
        Command::Ui(args) => ui::run(*args),
        Command::Serve(args) => serve::serve(&args),
        Command::Validate(args) => serve::validate(&args),
        Command::Schema => Ok(serve::schema()),
        Command::Init(args) => process::run_service(init::run(args)),
        Command::Import(args) => process::run_service(import::run(args)),
        Command::State(command) => process::run_brief(state::run(command)),
        Command::Certs(command) => certs::run(command),
        Command::Demo(args) => demo::run(&args),
        Command::Completions { shell } => Ok(completions(shell)),
        Command::Controller(args) => controller::run(args),
        Command::Crds => controller::crds(),
        Command::Drill(args) => process::run_brief(drill::run(args)),
        Command::Report(args) => process::run_brief(report::run(args)),
    };
    exit::finish(outcome)
}

fn completions(shell: clap_complete::Shell) -> Exit {
    // Into a buffer, because the generator panics when a write fails.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fencegate", &mut script);
    output::print(String::from_utf8_lossy(&script).trim_end());
    Exit::Done
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_of_every_command_fit_together() {
        Cli::command().debug_assert();
    }

    #[test]
    fn no_doc_comment_on_a_set_of_flags_replaces_a_commands_description() {
        let descriptions = |cli: &clap::Command| {
            let own = cli.get_subcommands().filter(|it| it.get_name() != "help");
            Vec::from_iter(own.map(|it| it.get_about().map(ToString::to_string)))
        };
        let mut built = Cli::command();
        built.build();
        assert_eq!(descriptions(&built), descriptions(&Cli::command()));
    }
}
