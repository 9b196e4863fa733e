//! The one thread on which configurations are read.
//!
//! The allocator keeps a heap for each thread. Reading a large inventory needs much memory for a
//! moment, and on changing threads each reload would take that anew beside what the last one freed.

use std::sync::{LazyLock, mpsc};
use std::thread;

use tokio::runtime::Handle;
use tokio::sync::oneshot;

type Job = Box<dyn FnOnce() + Send>;

static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
    let (jobs, queue) = mpsc::channel::<Job>();
    let work = move || queue.into_iter().for_each(|job| job());
    thread::Builder::new().name("loader".into()).spawn(work).ok();
    jobs
});

/// Runs `job` within the caller's runtime, if there is one. The result is lost if the thread could
/// not start, or has panicked.
pub fn run<T: Send + 'static>(job: impl FnOnce() -> T + Send + 'static) -> oneshot::Receiver<T> {
    let (runtime, (done, result)) = (Handle::try_current().ok(), oneshot::channel());
    let job = move || {
        let _context = runtime.as_ref().map(Handle::enter);
        done.send(job()).ok();
    };
    JOBS.send(Box::new(job)).ok();
    result
}
