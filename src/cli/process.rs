//! What a running process needs: a runtime and signals.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;

use super::Fatal;

/// Runs a long-lived service, on all cores.
pub fn run_service<T>(service: impl Future<Output = Result<T, Fatal>>) -> Result<T, Fatal> {
    run(Builder::new_multi_thread().enable_all().build(), service)
}

/// Runs a service that needs less than a core. With several workers, the allocator keeps a heap
/// for each, and what one frees is of no use to the others.
pub fn run_light_service<T>(service: impl Future<Output = Result<T, Fatal>>) -> Result<T, Fatal> {
    run(Builder::new_multi_thread().worker_threads(1).enable_all().build(), service)
}

/// Runs a command that mostly waits. Starting no threads keeps it quick.
pub fn run_brief<T>(command: impl Future<Output = Result<T, Fatal>>) -> Result<T, Fatal> {
    run(Builder::new_current_thread().enable_all().build(), command)
}

fn run<T>(
    runtime: io::Result<Runtime>,
    work: impl Future<Output = Result<T, Fatal>>,
) -> Result<T, Fatal> {
    let runtime = runtime.map_err(|error| Fatal::not_done(format!("cannot start: {error}")))?;
    let outcome = runtime.block_on(work);
    // Dropping it would wait for a name look-up that hangs.
    runtime.shutdown_background();
    outcome
}

/// SIGTERM and SIGINT. From its making on, they no longer end the process by themselves.
pub struct StopSignals {
    terminate: Signal,
    interrupt: Signal,
}

impl StopSignals {
    pub fn install() -> Result<Self, Fatal> {
        Ok(Self {
            terminate: listen(SignalKind::terminate())?,
            interrupt: listen(SignalKind::interrupt())?,
        })
    }

    /// Waits for either, and names it. One that arrived earlier counts.
    pub async fn received(&mut self) -> &'static str {
        tokio::select! {
            _ = self.terminate.recv() => "SIGTERM",
            _ = self.interrupt.recv() => "SIGINT",
        }
    }
}

/// SIGHUP, for a command that must clean up when its terminal closes.
pub fn hangups() -> Result<Signal, Fatal> {
    listen(SignalKind::hangup())
}

/// SIGHUP, for a service. It no longer ends the process.
pub fn reload_requests() -> Result<Arc<Notify>, Fatal> {
    let (mut hangups, requests) = (hangups()?, Arc::new(Notify::new()));
    let forward = Arc::clone(&requests);
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            forward.notify_one();
        }
    });
    Ok(requests)
}

fn listen(kind: SignalKind) -> Result<Signal, Fatal> {
    signal(kind).map_err(|error| Fatal::not_done(format!("cannot handle signals: {error}")))
}
