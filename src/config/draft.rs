//! A configuration as a command that edits one of its files sees it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Config, ConfigError, MAX_FILE_MIB, yaml};
use crate::reload::Watched;

/// A configuration without its secrets, which may well be on another host.
pub struct Draft {
    main: PathBuf,
    pub config: Config,
}

impl Draft {
    pub fn load(main: &Path) -> Result<Self, ConfigError> {
        Ok(Self { main: main.into(), config: Config::load_without_secrets(main)? })
    }

    /// The main one, and those that it includes.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        [&*self.main].into_iter().chain(self.config.source.census.files())
    }

    /// The one of [`files`](Self::files) that is this file, by whatever path.
    pub fn find(&self, file: &Path) -> Option<&Path> {
        let real = fs::canonicalize(file).ok()?;
        self.files().find(|own| fs::canonicalize(own).is_ok_and(|own| own == real))
    }

    /// Checks the whole as it would be if one of its [`files`](Self::files) held `text`.
    pub fn check_with(&self, file: &Path, text: &str) -> Result<(), ConfigError> {
        if text.len() as u64 >= MAX_FILE_MIB << 20 {
            return Err(ConfigError(format!("it would be over {MAX_FILE_MIB} MiB")));
        }
        let mut watched = Watched::default();
        watched.pretend(file, text.into());
        Config::load_with_stand_ins(&self.main, &mut watched).map(drop)
    }

    /// One file's bytes. An error reads on from its name.
    pub fn read(file: &Path) -> Result<Vec<u8>, String> {
        Watched::default().read(file, MAX_FILE_MIB)
    }

    /// What the gateway reads in a file's text, with aliases expanded and every scalar as text.
    pub fn outline(text: &str) -> Option<Value> {
        fn convert(node: super::tree::Node) -> Value {
            match node.value() {
                yaml::Value::Null => Value::Null,
                yaml::Value::Text { text, .. } => text.into(),
                yaml::Value::List(items) => items.nodes().map(convert).collect(),
                yaml::Value::Map(all) => all.nodes().map(|it| (it.key(), convert(it))).collect(),
            }
        }
        yaml::parse(text.trim_start_matches('\u{feff}')).ok().map(|tree| convert(tree.root()))
    }
}
