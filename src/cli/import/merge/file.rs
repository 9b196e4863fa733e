//! Replaces a file at one stroke, so that a gateway that watches it never reads half.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{XattrFlags, fgetxattr, fsetxattr};

use crate::config::Draft;

const LOCK_LIMIT: Duration = Duration::from_secs(60);
const LOCK_RETRY: Duration = Duration::from_millis(50);
/// These say who may read the file, as its mode does.
const ATTRIBUTES: [&str; 2] = ["system.posix_acl_access", "security.selinux"];
const MAX_ATTRIBUTE_BYTES: usize = 65_536;

/// No other merge changes a file in its folder meanwhile.
pub struct Locked {
    /// Without links, so that those stay links.
    path: PathBuf,
    /// It has the lock, which on the file would go with the file.
    folder: File,
    pub text: String,
}

impl Locked {
    /// An error reads on from the file's name.
    pub fn open(file: &Path) -> Result<Self, String> {
        let failed = |error: io::Error| format!("cannot be opened: {error}");
        let path = fs::canonicalize(file).map_err(failed)?;
        let folder = File::open(path.parent().unwrap_or(&path)).map_err(failed)?;
        let start = Instant::now();
        // A file system without locks still has the comparison in `replace`.
        while matches!(folder.try_lock(), Err(TryLockError::WouldBlock)) {
            if start.elapsed() > LOCK_LIMIT {
                return Err("is in a folder that another program has locked; try again".into());
            }
            sleep(LOCK_RETRY);
        }
        let text = String::from_utf8(Draft::read(&path)?).ok().filter(|text| !text.contains('\0'));
        Ok(Self { path, folder, text: text.ok_or("is not UTF-8; save it as that")? })
    }

    /// Keeps its owner and permissions.
    pub fn replace(self, text: &str) -> io::Result<()> {
        // A rename would pass over a file's being read-only.
        let old = File::options().append(true).open(&self.path)?;
        let before = old.metadata()?;
        // `include` passes over a name that starts with a dot.
        let folder = self.path.parent().unwrap_or(&self.path);
        let mut new = tempfile::Builder::new().prefix(".merge").tempfile_in(folder)?;
        new.write_all(text.as_bytes())?;
        let own = new.as_file().metadata()?;
        if (own.uid(), own.gid()) != (before.uid(), before.gid()) {
            fchown(&new, Some(before.uid()), Some(before.gid())).map_err(|error| {
                io::Error::other(format!("its owner cannot be kept: {error}; run as its owner"))
            })?;
        }
        new.as_file().set_permissions(before.permissions())?;
        let mut value = vec![0; MAX_ATTRIBUTE_BYTES];
        for name in ATTRIBUTES {
            if let Ok(length) = fgetxattr(&old, name, &mut value[..]) {
                fsetxattr(&new, name, &value[..length], XattrFlags::empty())?;
            }
        }
        new.as_file().sync_all()?;
        if Draft::read(&self.path).ok().as_deref() != Some(self.text.as_bytes()) {
            return Err(io::Error::other("another program has changed it meanwhile; try again"));
        }
        new.persist(&self.path)?;
        // The file is replaced either way, and not every file system can do this.
        _ = self.folder.sync_all();
        Ok(())
    }
}
