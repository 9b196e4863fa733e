//! A value whose changes can be waited for.
//!
//! Tokio's `watch` does the same with eight queues of waiters. That is 350 bytes more for each
//! account and endpoint, and eight locks for each change, of which a request makes a dozen.

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Debug, Default)]
pub(crate) struct Observed<T> {
    value: Mutex<T>,
    changes: Notify,
}

impl<T> Observed<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changes: Notify::new() }
    }

    /// A change through this wakes nobody.
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub(crate) fn change(&self, change: impl FnOnce(&mut T)) {
        change(&mut self.value.lock());
        self.changes.notify_waiters();
    }

    /// Ends with the first [`change`](Self::change) after this call, even one before its first poll.
    pub(crate) fn changed(&self) -> Notified<'_> {
        self.changes.notified()
    }

    pub(crate) async fn until(&self, test: impl Fn(&T) -> bool) {
        loop {
            let changed = self.changed();
            if test(&self.lock()) {
                return;
            }
            changed.await;
        }
    }
}
