//! Puts the input's passwords into files, for the configuration to name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

use super::access::absolute;
use super::machines::{Machine, MachineList, Password};
use super::wiring::{Link, Login, Secret, host};

/// Leaves room in a file's name for a number and the extension.
const MAX_STEM: usize = 200;
/// The name of a login that is not named after a machine.
const ANY: &str = "bmc";

/// An entry of the configuration's `credentials`.
pub struct Entry {
    pub name: String,
    /// The user's name and the files, by their keys.
    pub values: Vec<(&'static str, String)>,
}

/// The names of one machine's entries.
pub struct Names {
    pub of_bmc: Option<String>,
    /// In the order of its links.
    pub of_links: Vec<String>,
}

#[derive(Default)]
pub struct Logins {
    /// The new ones.
    pub all: Vec<Entry>,
    /// In the machines' order.
    pub of_machines: Vec<Names>,
    /// The files that the entries need in the folder, by their names.
    pub files: Vec<(String, SecretString)>,
}

/// The entries that a configuration has already, each with its keys and values.
pub type Taken = HashMap<String, BTreeMap<String, String>>;

/// Whether machines that have just been read hold any secret.
pub fn are_in(list: &MachineList) -> bool {
    list.machines.iter().any(|machine| {
        machine.password.is_some() || machine.links.iter().any(|it| !it.login.secrets.is_empty())
    })
}

/// The folder of `--secrets`, which input with passwords must have.
pub fn folder(flag: Option<&Path>, list: &MachineList) -> Result<String, String> {
    if flag.is_none() && are_in(list) {
        return Err("the input holds passwords, which are never printed; \
                    pass --secrets FOLDER to have them written there"
            .into());
    }
    flag.map_or(Ok(String::new()), |folder| absolute("--secrets", folder))
}

impl Logins {
    /// A secret that is in one of the user's files stays there.
    pub fn plan(machines: &[Machine], folder: &str, taken: Taken) -> Self {
        Plan::new(folder, false, taken).make(machines)
    }

    /// Every secret gets a file in `folder`.
    pub fn plan_copies(machines: &[Machine], folder: &str) -> Self {
        Plan::new(folder, true, Taken::new()).make(machines)
    }

    /// Writes nothing unless every file is new or holds the same already.
    pub fn store(&self, folder: &str) -> Result<(), String> {
        let mut new = Vec::new();
        for (name, secret) in &self.files {
            let file = path(folder, name);
            if !holds_already(&file, secret.expose_secret())? {
                new.push((file, secret));
            }
        }
        for (file, secret) in new {
            write(folder.as_ref(), &file, secret.expose_secret())
                .map_err(|error| format!("cannot write {file}: {error}; check --secrets"))?;
        }
        Ok(())
    }
}

/// The entries so far, and the files that they need.
struct Plan<'a> {
    folder: &'a str,
    copies_all: bool,
    existing: Taken,
    logins: Logins,
    /// For each wish and user, the entries' names and secrets.
    known: HashMap<(String, Option<String>), Vec<Known>>,
    /// In lower case, since some file systems ignore case.
    given: HashSet<String>,
    /// The last number given to each stem.
    uses: HashMap<String, usize>,
}

type Known = (String, Vec<(Secret, Password)>);

impl<'a> Plan<'a> {
    fn new(folder: &'a str, copies_all: bool, existing: Taken) -> Self {
        let (logins, known, given, uses) = Default::default();
        Self { folder, copies_all, existing, logins, known, given, uses }
    }

    fn make(mut self, machines: &[Machine]) -> Logins {
        let mut of_machines = Vec::new();
        // The BMCs come first, so that their names do not depend on the other devices.
        for machine in machines {
            let login = machine.username.as_deref().zip(machine.password.as_ref());
            let of_bmc = login.map(|(username, password)| {
                let wish =
                    if password.file.is_some() { Some(ANY) } else { machine.name.as_deref() };
                let secrets = [(Secret::Password, password.clone())];
                self.entry(wish.unwrap_or_default(), Some(username), &secrets)
            });
            of_machines.push(Names { of_bmc, of_links: Vec::new() });
        }
        for (machine, names) in machines.iter().zip(&mut of_machines) {
            for Link { kind, address, login: Login { username, secrets }, .. } in &machine.links {
                let is_own = secrets.iter().any(|(_, password)| password.file.is_none());
                let wish = host(address).filter(|_| is_own).unwrap_or(kind.device().to_lowercase());
                names.of_links.push(self.entry(&wish, username.as_deref(), secrets));
            }
        }
        Logins { of_machines, ..self.logins }
    }

    /// The name of the entry for this login. The same wish and login get the same entry.
    fn entry(
        &mut self,
        wish: &str,
        username: Option<&str>,
        secrets: &[(Secret, Password)],
    ) -> String {
        fn content((key, it): &(Secret, Password)) -> (Secret, &str, Option<&str>) {
            (*key, it.secret.expose_secret(), it.file.as_deref())
        }
        let key = (wish.to_owned(), username.map(String::from));
        let mut known = self.known.get(&key).into_iter().flatten();
        if let Some((name, _)) =
            known.find(|(_, it)| it.iter().map(content).eq(secrets.iter().map(content)))
        {
            return name.clone();
        }
        loop {
            let name = self.unique_name(wish);
            let mut values = Vec::from_iter(username.map(|it| ("username", it.to_owned())));
            let mut files = Vec::new();
            for (kind, Password { secret, file }) in secrets {
                let file = file.clone().filter(|_| !self.copies_all).unwrap_or_else(|| {
                    let extension = if *kind == Secret::Password { "pw" } else { kind.name() };
                    let file = format!("{name}.{extension}");
                    files.push((file.clone(), secret.clone()));
                    path(self.folder, &file)
                });
                values.push((kind.file_key(), file));
            }
            let own = values.iter().map(|(key, value)| (key.to_string(), value.clone()));
            match self.existing.get(&name) {
                Some(theirs) if *theirs != own.collect::<BTreeMap<_, _>>() => continue,
                Some(_) => {}
                None => self.logins.all.push(Entry { name: name.clone(), values }),
            }
            self.logins.files.extend(files);
            self.known.entry(key).or_default().push((name.clone(), secrets.into()));
            return name;
        }
    }

    /// It is fit for a file and for a Kubernetes Secret's key.
    fn unique_name(&mut self, wish: &str) -> String {
        let safe = |c: char| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' };
        let stem: String = wish.chars().map(safe).take(MAX_STEM).collect();
        let stem =
            Some(stem.trim_matches(['.', '-'])).filter(|stem| !stem.is_empty()).unwrap_or(ANY);
        let uses = self.uses.entry(stem.to_ascii_lowercase()).or_default();
        loop {
            *uses += 1;
            let name = if *uses == 1 { stem.into() } else { format!("{stem}-{uses}") };
            if self.given.insert(name.to_ascii_lowercase()) {
                return name;
            }
        }
    }
}

fn path(folder: &str, name: &str) -> String {
    Path::new(folder).join(name).display().to_string()
}

/// A gateway may be using the file, so another password in it is not replaced.
fn holds_already(file: &str, secret: &str) -> Result<bool, String> {
    let Ok(metadata) = fs::metadata(file) else { return Ok(false) };
    let may_match = metadata.is_file() && metadata.len() <= secret.len() as u64 + 2;
    let is_same = |text: String| text.trim_end_matches(['\r', '\n']) == secret;
    if may_match && fs::read_to_string(file).is_ok_and(is_same) {
        return Ok(true);
    }
    Err(format!(
        "{file} exists and is not this password; remove it, or give --secrets a new folder"
    ))
}

fn write(folder: &Path, file: &str, secret: &str) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    // It has mode 0600 from the start.
    let mut draft = NamedTempFile::new_in(folder)?;
    draft.write_all(secret.as_bytes())?;
    draft.persist_noclobber(file)?;
    Ok(())
}
