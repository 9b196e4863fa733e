//! Names new files as the configuration names its own: by relative paths if it has any, so that
//! its folder can still move to another host.

use std::collections::BTreeMap;
use std::fs;
use std::path::{self, Path, PathBuf};

use serde_json::Value;

use super::shown;
use crate::cli::import::machines::{Machine, Tls};
use crate::cli::import::secrets::Taken;
use crate::config::{self, Draft};

pub struct Paths {
    /// Where relative paths start, if they are to be written.
    start: Option<PathBuf>,
}

impl Paths {
    /// For `own`, which is one of the draft's files. It also gives the credentials of them all,
    /// with their files as `own` would name them.
    pub fn of(draft: &Draft, own: &Path) -> Result<(Self, Taken), String> {
        let mut logins = Vec::new();
        for file in draft.files() {
            let text = Draft::read(file).ok().and_then(|bytes| config::decode(bytes).ok());
            let outline = text.and_then(|text| Draft::outline(&text));
            let outline =
                outline.ok_or_else(|| format!("{} has changed; try again", shown(file)))?;
            let folder = folder_of(file);
            for (name, login) in outline["credentials"].as_object().into_iter().flatten() {
                let text = |(key, value): (&String, &Value)| {
                    (key.clone(), value.as_str().unwrap_or_default().to_owned())
                };
                let values = BTreeMap::from_iter(login.as_object().into_iter().flatten().map(text));
                logins.push((name.clone(), values, folder.clone()));
            }
        }
        let is_file = |key: &str| key.ends_with("File");
        let mut all = logins.iter().flat_map(|(_, values, _)| values);
        let is_relative = all.any(|(key, value)| is_file(key) && !value.starts_with('/'));
        let paths = Self { start: is_relative.then(|| folder_of(own)) };
        let taken = logins.into_iter().map(|(name, mut values, folder)| {
            for (_, value) in values.iter_mut().filter(|(key, _)| is_file(key)) {
                *value = paths.written(&folder.join(&*value).to_string_lossy());
            }
            (name, values)
        });
        let taken = taken.collect();
        Ok((paths, taken))
    }

    /// How to write an absolute path.
    pub fn written(&self, absolute: &str) -> String {
        let Some(start) = &self.start else { return absolute.into() };
        let path = Path::new(absolute);
        // The file itself may be a link that is swapped, as in a mounted Secret.
        let real = folder_of(path).join(path.file_name().unwrap_or_default());
        let way = start.ancestors().enumerate().find_map(|(steps, above)| {
            Some(Path::new(&"../".repeat(steps)).join(real.strip_prefix(above).ok()?))
        });
        let way = way.filter(|_| path.file_name().is_some());
        way.and_then(|way| Some(way.to_str()?.to_owned())).unwrap_or_else(|| absolute.into())
    }

    /// Rewrites the paths of the files that the flags named.
    pub fn adapt(&self, machine: &mut Machine) {
        let rewrite = |path: &mut String| *path = self.written(path);
        let mut trusts = vec![&mut machine.tls];
        let mut passwords = Vec::from_iter(&mut machine.password);
        for link in &mut machine.links {
            trusts.push(&mut link.tls);
            passwords.extend(link.login.secrets.iter_mut().map(|(_, password)| password));
        }
        passwords.into_iter().filter_map(|password| password.file.as_mut()).for_each(rewrite);
        for trust in trusts {
            if let Tls::Ca(file) = trust {
                rewrite(file);
            }
        }
    }
}

/// Without links, as `..` sees it, if it exists.
fn folder_of(file: &Path) -> PathBuf {
    let mut folder = path::absolute(file).unwrap_or_else(|_| file.into());
    folder.pop();
    fs::canonicalize(&folder).unwrap_or(folder)
}
