//! Imports that contact nothing. Every output goes through the gateway's own reader.

mod devices;
mod limits;
mod logins;
mod merge;
mod metal3;
mod nodes;
mod operators;
mod sheets;
mod wiring;

use std::fs;
use std::path::PathBuf;

use clap::Parser;
use serde_json::Value;
use tempfile::TempDir;

use super::{Args, Imported, MachineList, import};
use crate::config::Config;

/// Every password in these tests holds it.
const SECRET: &str = "Hunter2";
const UUID: &str = "4c4c4544-0042-3010-8057-b4c04f335432";

#[derive(Parser)]
struct Call {
    #[command(flatten)]
    args: Args,
}

struct Folder(TempDir);

#[derive(Debug)]
struct Outcome {
    /// `null` if there is none.
    config: Value,
    /// Errors and warnings, one a line.
    said: String,
}

impl Folder {
    fn new() -> Self {
        let folder = Self(TempDir::new().unwrap());
        folder.write("pw", format!("{SECRET}-shared\n"));
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// In `flags`, `@NAME` is a path in this folder.
    fn import(&self, input: impl AsRef<[u8]>, flags: &str) -> Outcome {
        self.write("in", input);
        let word = |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.path(name));
        let words = ["import", "@in"].into_iter().chain(flags.split_whitespace()).map(word);
        let args = Call::try_parse_from(words).unwrap().args;
        let mut list = MachineList::default();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let result = runtime.block_on(import(&args, &mut list));

        let mut said = [list.warnings, list.left_out].concat();
        said.extend(list.machines.into_iter().flat_map(|machine| machine.notes));
        said.extend(result.as_ref().err().map(|fatal| format!("{fatal:?}")));
        let said = said.join("\n").replace(&self.path("").display().to_string(), "");
        let yaml = match result {
            Ok(Some(Imported::Configuration(yaml))) => Some(yaml),
            _ => None,
        };
        assert!(!format!("{said}{yaml:?}").contains(SECRET), "{said}\n{yaml:?}");
        let config = yaml.map(|yaml| {
            self.write("out.yaml", &yaml);
            if let Err(error) = Config::load(&self.path("out.yaml")) {
                panic!("{error}\n{yaml}");
            }
            serde_saphyr::from_str(&yaml).unwrap()
        });
        Outcome { config: config.unwrap_or_default(), said }
    }
}

impl Outcome {
    fn targets(&self) -> &[Value] {
        self.config["targets"].as_array().map_or(&[], Vec::as_slice)
    }

    fn names(&self) -> Vec<&str> {
        self.targets().iter().map(|target| target["name"].as_str().unwrap()).collect()
    }

    fn device(&self, target: usize) -> &Value {
        &self.targets()[target]["devices"][0]
    }

    /// Of each target's BMC.
    fn addresses(&self) -> Vec<&str> {
        (0..self.targets().len()).map(|at| self.device(at)["address"].as_str().unwrap()).collect()
    }

    /// As `USER:PASSWORD`.
    fn login(&self, target: usize) -> String {
        let login =
            &self.config["credentials"][self.device(target)["credentials"].as_str().unwrap()];
        let password = fs::read_to_string(login["passwordFile"].as_str().unwrap()).unwrap();
        format!("{}:{password}", login["username"].as_str().unwrap())
    }

    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        assert!(self.said.contains(words), "`{words}` is not in:\n{}", self.said);
        self
    }
}
