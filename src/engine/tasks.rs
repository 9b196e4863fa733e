//! The tasks of one term as leader, which stop together, and results that callers share.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::Shared;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::telemetry::in_current_span;
use crate::views::{Outcome, shutting_down};

#[derive(Default)]
pub struct Tasks {
    tracker: TaskTracker,
    stopping: CancellationToken,
}

impl Tasks {
    pub fn spawn(&self, work: impl Future<Output: Send> + Send + 'static) {
        // Boxed, so that the wrappers hold no second copy of the future, and are compiled only once.
        let work = self.stopping.clone().run_until_cancelled_owned(work.map(drop).boxed());
        // The simulation pauses and kills a process's tasks together.
        #[cfg(test)]
        let work = crate::testing::simulation::inherit(work);
        self.tracker.spawn(work);
    }

    /// Runs `work` to its end whether or not anyone waits for the result.
    pub fn fulfil<T: Send + 'static>(
        &self,
        result: oneshot::Sender<T>,
        work: impl Future<Output = T> + Send + 'static,
    ) {
        self.spawn(in_current_span(work.map(|done| drop(result.send(done)))));
    }

    /// Runs a caller's own work, which [`stop`](Self::stop) cuts short and waits for.
    pub fn unless_stopping<T>(
        &self,
        work: impl Future<Output = Outcome<T>>,
    ) -> impl Future<Output = Outcome<T>> {
        let work = self.tracker.track_future(self.stopping.run_until_cancelled(Box::pin(work)));
        work.map(|outcome| outcome.unwrap_or_else(|| Err(shutting_down())))
    }

    pub async fn stop(&self) {
        self.stopping.cancel();
        self.wait().await;
    }

    pub async fn wait(&self) {
        self.tracker.close();
        self.tracker.wait().await;
    }
}

/// The result of a task, for any number of callers.
#[derive(Clone)]
pub struct Task<T>(Shared<oneshot::Receiver<T>>);

impl<T: Clone> Task<T> {
    pub fn new() -> (oneshot::Sender<T>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver.shared()))
    }

    pub async fn result(self) -> Outcome<T> {
        self.0.await.map_err(|_| shutting_down())
    }
}

/// At most one task for each key, so that a flood of callers is one call to a device.
pub struct SingleFlight<Key, T>(Arc<Mutex<BTreeMap<Key, Task<T>>>>);

impl<Key, T> Default for SingleFlight<Key, T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<Key: Copy + Ord + Send + 'static, T: Clone + Send + Sync + 'static> SingleFlight<Key, T> {
    pub fn join(
        &self,
        tasks: &Tasks,
        key: Key,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Task<T> {
        let mut running = self.0.lock();
        let task = running.entry(key).or_insert_with(|| {
            let ((sender, task), running) = (Task::new(), Arc::clone(&self.0));
            tasks.fulfil(sender, work.inspect(move |_| drop(running.lock().remove(&key))));
            task
        });
        task.clone()
    }
}
