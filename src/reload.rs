//! Loads files anew when they have changed, or when asked to.
//!
//! Files are polled by path and compared by content. Unlike the kernel's notifications, that
//! sees through any swap of symbolic links, and works on every file system.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rustix::fs::{Mode, OFlags};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(10);
/// The pause is this many times as long as the last poll took, which bounds its use of the CPU.
const PAUSE_FACTOR: u32 = 50;
/// Two writes this close together may leave the same timestamp, so a newer file is always read.
const TIMESTAMP_RESOLUTION: Duration = Duration::from_secs(2);

/// Something that is loaded from files, such as a configuration. Its methods may block.
pub trait Reload: Send + 'static {
    type Loaded;

    /// Reads through `files`, and changes nothing that is in use.
    fn load(&self, files: &mut Watched) -> Self::Loaded;

    fn apply(&mut self, loaded: Self::Loaded);
}

/// Keeps `subject`, which was made from `files`, up to date. It never returns.
pub async fn follow(subject: impl Reload, files: Watched, asked: Arc<Notify>) {
    let mut watcher = Watcher { subject, files, is_due: false };
    let mut pause = MIN_PAUSE;
    loop {
        let is_asked = timeout(pause, asked.notified()).await.is_ok();
        let step = crate::loader::run(move || {
            let began = Instant::now();
            let has_changed = watcher.files.poll();
            let took = began.elapsed();
            watcher.step(has_changed, is_asked);
            (watcher, took)
        });
        let Ok((back, took)) = step.await else {
            return tracing::error!("reloading has failed for good; restart to apply changes");
        };
        (watcher, pause) = (back, (took * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE));
    }
}

struct Watcher<Subject> {
    subject: Subject,
    files: Watched,
    /// The files have changed, and are loaded once a poll finds no further change.
    is_due: bool,
}

impl<Subject: Reload> Watcher<Subject> {
    fn step(&mut self, has_changed: bool, is_asked: bool) {
        self.is_due |= has_changed;
        if is_asked || (self.is_due && !has_changed) {
            let mut read = Watched::default();
            let loaded = self.subject.load(&mut read);
            // A write or a swap during the load would leave it half old and half new.
            self.is_due = read.poll() || read.differs_from(&self.files);
            self.files = read;
            if !self.is_due {
                self.subject.apply(loaded);
            }
        }
    }
}

/// The files that a load has read or missed, as they were last seen.
#[derive(Default)]
pub struct Watched(HashMap<PathBuf, WatchedFile>);

#[derive(Default)]
struct WatchedFile {
    max_mib: u64,
    /// For a folder, whose content is the names in it.
    listing: Option<Listing>,
    /// Read in place of what is on the disk.
    draft: Option<Vec<u8>>,
    /// A hash, unless it could not be read.
    content: Option<u64>,
    /// While the file still has this stamp, it need not be read again.
    stamp: Option<Stamp>,
}

#[derive(Clone, Copy)]
struct Listing {
    max_names: usize,
    is_wanted: fn(&OsStr) -> bool,
}

/// Device, inode, size and the time of the last change.
type Stamp = (u64, u64, u64, SystemTime);

impl Watched {
    /// Reads a regular file, and watches it from now on. An error reads on from the file's name.
    pub fn read(&mut self, path: &Path, max_mib: u64) -> Result<Vec<u8>, String> {
        let file = self.0.entry(path.into()).or_default();
        (file.max_mib, file.listing) = (max_mib, None);
        file.read(path)
    }

    /// Has the file read as `bytes`, to check an edit before it is made.
    pub fn pretend(&mut self, path: &Path, bytes: Vec<u8>) {
        self.0.entry(path.into()).or_default().draft = Some(bytes);
    }

    /// The wanted names in a folder, in order. It is watched from now on for others of that kind.
    pub fn list(
        &mut self,
        path: &Path,
        max_names: usize,
        is_wanted: fn(&OsStr) -> bool,
    ) -> Result<Vec<OsString>, String> {
        let folder = self.0.entry(path.into()).or_default();
        folder.listing = Some(Listing { max_names, is_wanted });
        let names = folder.read(path)?;
        let names = names.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        Ok(names.map(|name| OsStr::from_bytes(name).into()).collect())
    }

    /// Whether any content is not what it was at the last look.
    fn poll(&mut self) -> bool {
        let mut has_changed = false;
        for (path, file) in &mut self.0 {
            if file.stamp.is_none() || file.stamp != stamp(path) {
                let before = file.content;
                file.read(path).ok();
                has_changed |= file.content != before;
            }
        }
        has_changed
    }

    fn differs_from(&self, other: &Self) -> bool {
        let mut own = self.0.iter();
        own.any(|(path, file)| other.0.get(path).is_some_and(|it| it.content != file.content))
    }
}

impl WatchedFile {
    fn read(&mut self, path: &Path) -> Result<Vec<u8>, String> {
        let is_old =
            |(.., changed): &Stamp| changed.elapsed().is_ok_and(|age| age > TIMESTAMP_RESOLUTION);
        let stamp = stamp(path).filter(is_old);
        let bytes = match self.listing {
            Some(listing) => listing.read(path),
            None => self.draft.clone().map_or_else(|| read(path, self.max_mib), Ok),
        };
        self.content = bytes.as_ref().ok().map(|bytes| {
            let mut hasher = DefaultHasher::new();
            hasher.write(bytes);
            hasher.finish()
        });
        self.stamp = stamp.filter(|_| bytes.is_ok());
        bytes
    }
}

impl Listing {
    /// The names, with NUL between them.
    fn read(self, path: &Path) -> Result<Vec<u8>, String> {
        let failed = |error: io::Error| format!("cannot be listed: {error}");
        let mut names = Vec::new();
        for entry in fs::read_dir(path).map_err(failed)? {
            names
                .extend(Some(entry.map_err(failed)?.file_name()).filter(|it| (self.is_wanted)(it)));
            if names.len() > self.max_names {
                return Err(format!("has more than {} entries", self.max_names));
            }
        }
        names.sort();
        Ok(Vec::from_iter(names.iter().map(|name| name.as_bytes())).join(&0))
    }
}

fn stamp(path: &Path) -> Option<Stamp> {
    let file = fs::metadata(path).ok()?;
    let changed = Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec().try_into().ok()?);
    Some((file.dev(), file.ino(), file.len(), SystemTime::UNIX_EPOCH.checked_add(changed)?))
}

fn read(path: &Path, max_mib: u64) -> Result<Vec<u8>, String> {
    let failed = |error: io::Error| format!("cannot be read: {error}");
    let too_large = || format!("is larger than the limit of {max_mib} MiB");
    let max_bytes = max_mib << 20;
    let metadata = fs::metadata(path).map_err(failed)?;
    if !metadata.is_file() {
        return Err("is a folder, pipe or device and not a file".into());
    }
    if metadata.len() > max_bytes {
        return Err(too_large());
    }
    // The file may have been swapped or have grown since that look.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file =
        rustix::fs::open(path, flags, Mode::empty()).map_err(|error| failed(error.into()))?;
    let mut bytes = Vec::with_capacity(metadata.len().try_into().unwrap_or_default());
    File::from(file).take(max_bytes + 1).read_to_end(&mut bytes).map_err(failed)?;
    if bytes.len() as u64 > max_bytes { Err(too_large()) } else { Ok(bytes) }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tempfile::TempDir;

    use super::*;

    /// Is made of the files `a` and `b`.
    struct Pair {
        folder: TempDir,
        /// What someone writes to `a` just after the next load has read it.
        racing_write: Cell<Option<&'static str>>,
        applied: Vec<String>,
    }

    impl Reload for Pair {
        type Loaded = String;

        fn load(&self, files: &mut Watched) -> String {
            let read = |name| files.read(&self.folder.path().join(name), 1).unwrap_or(b"?".into());
            let both = ["a", "b"].map(read).concat();
            if let Some(text) = self.racing_write.take() {
                fs::write(self.folder.path().join("a"), text).unwrap();
            }
            String::from_utf8(both).unwrap()
        }

        fn apply(&mut self, loaded: String) {
            self.applied.push(loaded);
        }
    }

    impl Watcher<Pair> {
        /// `a` holds 1, and `b` is missing.
        fn new() -> Self {
            let folder = TempDir::new().unwrap();
            let subject = Pair { folder, racing_write: None.into(), applied: Vec::new() };
            let mut watcher = Self { subject, files: Watched::default(), is_due: false };
            watcher.write("a", "1");
            watcher.subject.load(&mut watcher.files);
            watcher
        }

        fn write(&self, name: &str, text: &str) {
            fs::write(self.subject.folder.path().join(name), text).unwrap();
        }

        fn polls(&mut self, count: usize) -> &[String] {
            for _ in 0..count {
                let has_changed = self.files.poll();
                self.step(has_changed, false);
            }
            &self.subject.applied
        }
    }

    #[test]
    fn a_change_is_loaded_once_it_has_come_to_rest() {
        let mut watcher = Watcher::new();
        for text in ["", "2", "23"] {
            watcher.write("a", text);
            assert!(watcher.polls(1).is_empty());
        }
        assert_eq!(watcher.polls(5), ["23?"]);
    }

    #[test]
    fn the_same_content_is_no_change_but_a_file_that_appears_is() {
        let mut watcher = Watcher::new();
        watcher.write("a", "1");
        assert!(watcher.polls(3).is_empty());
        watcher.write("b", "2");
        assert_eq!(watcher.polls(2), ["12"]);
    }

    #[test]
    fn a_load_that_a_write_overtakes_is_thrown_away() {
        let mut watcher = Watcher::new();
        watcher.subject.racing_write.set(Some("3"));
        watcher.step(false, true);
        assert_eq!(watcher.polls(3), ["3?"]);

        // This one comes between the poll and the load.
        watcher.write("a", "");
        watcher.step(false, true);
        watcher.write("a", "4");
        assert_eq!(watcher.polls(3), ["3?", "4?"]);
    }
}
