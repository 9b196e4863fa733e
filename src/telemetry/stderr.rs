//! Standard error behind a bounded queue, so that no thread of a service waits for its reader.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tracing_appender::non_blocking::{ErrorCounter, NonBlocking, NonBlockingBuilder};

const MAX_QUEUED_LINES: usize = 10_000;
/// How long a process that is ending waits for the queue to empty, each time it asks.
const FLUSH_LIMIT: Duration = Duration::from_secs(2);
/// How long the writing thread lets lines gather once the queue is empty. To wake it for every
/// line costs more than the line.
const GATHER_TIME: Duration = Duration::from_millis(5);

/// Each write is one line. It returns at once, and drops the line if the queue is full.
#[derive(Clone)]
pub struct QueuedStderr {
    queue: NonBlocking,
    overflows: ErrorCounter,
    lines: Arc<Lines>,
}

#[derive(Default)]
struct Lines {
    offered: AtomicUsize,
    /// Taken from the queue, whether or not they could be written.
    handled: AtomicUsize,
    unwritten: AtomicUsize,
    /// While set, queued lines are thrown away.
    is_discarding: AtomicBool,
}

/// The far end of the queue, on a thread of its own.
struct Sink<Out> {
    out: Out,
    lines: Arc<Lines>,
}

impl QueuedStderr {
    pub fn start() -> Self {
        Self::to(io::stderr())
    }

    fn to(out: impl Write + Send + 'static) -> Self {
        let lines = Arc::<Lines>::default();
        let builder = NonBlockingBuilder::default().buffered_lines_limit(MAX_QUEUED_LINES);
        let (queue, guard) = builder.lossy(true).finish(Sink { out, lines: Arc::clone(&lines) });
        // When the queue is full, the guard's own flush complains on standard output, which may
        // be the same blocked pipe.
        std::mem::forget(guard);
        Self { overflows: queue.error_counter(), queue, lines }
    }

    /// Lines that did not fit in the queue, or that standard error refused.
    pub fn dropped_lines(&self) -> usize {
        self.overflows.dropped_lines() + self.lines.unwritten.load(SeqCst)
    }

    /// Waits for the lines so far to be written. Those that a slow reader has not taken in time
    /// are dropped, so that the next line does not queue behind them.
    pub fn drain(&self) {
        if !self.wait_until_empty(FLUSH_LIMIT) {
            self.lines.is_discarding.store(true, SeqCst);
            self.wait_until_empty(FLUSH_LIMIT / 2);
            self.lines.is_discarding.store(false, SeqCst);
        }
    }

    fn wait_until_empty(&self, limit: Duration) -> bool {
        let began = Instant::now();
        let queued = self.lines.offered.load(SeqCst).saturating_sub(self.overflows.dropped_lines());
        while self.lines.handled.load(SeqCst) < queued {
            if began.elapsed() > limit {
                return false;
            }
            sleep(Duration::from_millis(1));
        }
        true
    }
}

impl Write for QueuedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.lines.offered.fetch_add(1, SeqCst);
        self.queue.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<Out: Write> Write for Sink<Out> {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.is_discarding.load(SeqCst) || self.out.write_all(line).is_err() {
            self.lines.unwritten.fetch_add(1, SeqCst);
        }
        self.lines.handled.fetch_add(1, SeqCst);
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        sleep(GATHER_TIME);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::{Sender, channel};

    use super::*;

    /// Too slow to take a full queue before a process ends.
    struct SlowReader(Sender<Vec<u8>>);

    impl Write for SlowReader {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            sleep(Duration::from_millis(5));
            self.0.send(line.into()).map_err(io::Error::other)?;
            Ok(line.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_slow_reader_gets_the_last_line_and_every_other_is_written_or_counted() {
        let (sender, read) = channel();
        let mut stderr = QueuedStderr::to(SlowReader(sender));
        let count = 2 * MAX_QUEUED_LINES;
        (0..count).for_each(|_| stderr.write_all(b"noise").unwrap());
        stderr.drain();
        stderr.write_all(b"last").unwrap();
        let written = read.iter().take_while(|line| line != b"last").count();
        assert_eq!(written + stderr.dropped_lines(), count);
    }
}
