//! A folder that appears whole or not at all.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// All that must stay out of git lies below this folder, and only its owner may read it.
pub const SECRETS: &str = "secrets";

/// It is filled under a hidden name, and removed if it is dropped.
pub struct Draft {
    folder: TempDir,
    destination: PathBuf,
}

/// An empty folder is free too: renaming onto it loses nothing.
pub fn check_is_free(destination: &Path) -> Result<(), String> {
    let is_empty = || fs::read_dir(destination).is_ok_and(|mut all| all.next().is_none());
    match destination.symlink_metadata() {
        Ok(found) if !(found.is_dir() && is_empty()) => Err(taken(destination)),
        _ => Ok(()),
    }
}

fn taken(destination: &Path) -> String {
    let shown = destination.display();
    format!("{shown} exists, and init overwrites nothing; move it away, or pass another --dir")
}

impl Draft {
    pub fn beside(destination: &Path) -> Result<Self, String> {
        let make = || {
            let mut parent = std::path::absolute(destination)?;
            parent.pop();
            fs::create_dir_all(&parent)?;
            let mut builder = tempfile::Builder::new();
            builder.prefix(".fencegate-init-").permissions(Permissions::from_mode(0o755));
            builder.tempdir_in(parent)
        };
        let folder = make().map_err(|error| {
            format!("cannot make {}: {error}; pass another --dir", destination.display())
        })?;
        let draft = Self { folder, destination: destination.into() };
        // First, so that git passes the keys over even in a draft that a crash has left.
        draft.write(".gitignore", format!("# Passwords and private keys.\n/{SECRETS}/\n"))?;
        Ok(draft)
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<(), String> {
        let path = self.path().join(name);
        let is_secret = Path::new(name).starts_with(SECRETS);
        let (folder_mode, mode) = if is_secret { (0o700, 0o600) } else { (0o755, 0o644) };
        let write = || {
            let folder = path.parent().unwrap_or(self.path());
            DirBuilder::new().recursive(true).mode(folder_mode).create(folder)?;
            let mut file = File::options().write(true).create_new(true).mode(mode).open(&path)?;
            file.write_all(content.as_ref())?;
            file.sync_all()
        };
        write().map_err(|error| format!("cannot write {}: {error}", path.display()))
    }

    /// The kernel renames a folder only onto nothing, or onto an empty one.
    pub fn finish(self) -> Result<(), String> {
        use io::ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotADirectory};

        fs::rename(self.path(), &self.destination).map_err(|error| match error.kind() {
            AlreadyExists | DirectoryNotEmpty | NotADirectory => taken(&self.destination),
            _ => format!("cannot make {}: {error}; pass another --dir", self.destination.display()),
        })?;
        _ = self.folder.keep();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_appears_meanwhile_is_kept_and_the_draft_goes() {
        let parent = TempDir::new().unwrap();
        let destination = parent.path().join("setup");
        let draft = Draft::beside(&destination).unwrap();
        draft.write("values.yaml", "ours").unwrap();
        fs::create_dir(&destination).unwrap();
        fs::write(destination.join("values.yaml"), "theirs").unwrap();

        assert!(draft.finish().unwrap_err().contains("overwrites nothing"));
        assert_eq!(fs::read_to_string(destination.join("values.yaml")).unwrap(), "theirs");
        assert_eq!(fs::read_dir(&parent).unwrap().count(), 1);
    }
}
