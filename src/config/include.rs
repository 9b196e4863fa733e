//! The key `include`: more files of targets and credentials.
//!
//! A target that drops out unnoticed cannot be fenced. So whatever looks like a copy that has not
//! finished is an error, and a file that is passed over gets a warning.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use fencegate_drivers::printable;

use super::field::{Field, Named, Section};
use super::files::{Files, decode};
use super::report::{Mistake, Warnings};
use super::{DEFAULT_SOCKET, DEFAULT_STATE, MAX_FILE_MIB, yaml};

const KEYS: &[&str] = &["credentials", "targets"];
const MAX_FILES: usize = 10_000;
/// What editors, `patch` and package managers leave behind, and what people set aside.
const IGNORED_EXTENSIONS: &[&str] =
    &["bak", "disabled", "md", "old", "orig", "rej", "save", "swp", "tmp"];

/// The included files, in the order of `include`, and within a folder in that of their names.
#[derive(Default)]
pub struct Included {
    parts: Vec<Part>,
    bytes: usize,
    values: usize,
}

struct Part {
    path: PathBuf,
    root: yaml::Tree,
    offset: usize,
}

/// How many targets each included file has.
#[derive(Clone, Default)]
pub struct Census(BTreeMap<PathBuf, usize>);

impl Included {
    pub fn read(field: Option<Field>, files: &Files) -> Result<Self, Mistake> {
        let mut included = Self::default();
        let Some(field) = field else { return Ok(included) };
        for entry in field.list().or_else(|_| field.one_or_more())? {
            for path in paths(entry, files)? {
                included.add(entry, path, files)?;
            }
        }
        Ok(included)
    }

    fn add(&mut self, entry: Field, path: PathBuf, files: &Files) -> Result<(), Mistake> {
        let bytes = files.watched.borrow_mut().read(&path, MAX_FILE_MIB).map_err(|cause| {
            let remedy = "restore it; to include several files, name their folder";
            entry.mistake(format!("leads to {}, which {cause}", path.display()), remedy)
        })?;
        self.bytes += bytes.len();
        if self.parts.len() == MAX_FILES || self.bytes as u64 > MAX_FILE_MIB << 20 {
            let predicate = format!("leads past {MAX_FILES} files, or {MAX_FILE_MIB} MiB in all");
            return Err(entry.mistake(predicate, "join small files, or use several gateways"));
        }
        let text = decode(bytes);
        // Undecodable text still needs numbers for its lines.
        let shown: Cow<str> = match &text {
            Ok(text) => text.as_str().into(),
            Err(mistake) => "\n".repeat(mistake.line).into(),
        };
        let folder = path.parent().unwrap_or(&path).to_owned();
        let offset = files.documents.borrow_mut().add(&path, folder, &shown);
        let root = text.and_then(|text| yaml::parse_counting(&text, &mut self.values));
        let root = root.map_err(|mistake| Mistake { line: mistake.line + offset, ..mistake })?;
        self.parts.push(Part { path, root, offset });
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// The top level of each file.
    pub fn sections(&self) -> Result<Vec<Section<'_>>, Mistake> {
        self.parts.iter().map(Part::section).collect()
    }

    pub fn census(&self) -> Result<Census, Mistake> {
        let count = |part: &Part| {
            let targets = part.section()?.read("targets", Field::list)?;
            Ok((part.path.clone(), targets.map_or(0, |all| all.len())))
        };
        self.parts.iter().map(count).collect::<Result<_, _>>().map(Census)
    }
}

impl Part {
    fn section(&self) -> Result<Section<'_>, Mistake> {
        let root = Field::root(&self.root).with_offset(self.offset);
        // `import` spells these two defaults out, and what it prints can be included as it is.
        let is_misplaced = |Named { name, field }: &Named| match *name {
            "listen" => !field.is(&format!("unix:{DEFAULT_SOCKET}")),
            "state" => !field.is(DEFAULT_STATE),
            name => super::KEYS.contains(&name) && !KEYS.contains(&name),
        };
        if let Some(entry) = root.entries()?.find(is_misplaced) {
            let cause = format!("an included file cannot have `{}`", entry.name);
            return Err(Mistake::new(entry.field.line(), cause, "move it to the main file"));
        }
        root.section(&[KEYS, &["listen", "state"]].concat())
    }
}

impl Census {
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        self.0.keys().map(PathBuf::as_path)
    }

    /// A warning for each file that has lost targets since `earlier`. One that was cut short
    /// between two targets is still valid, and so is a folder that is half copied.
    pub fn losses_since(&self, earlier: &Self) -> Vec<String> {
        let loss = |(path, &before): (&PathBuf, &usize)| {
            let now = self.0.get(path).copied().unwrap_or_default();
            let name = printable(&path.to_string_lossy());
            (now < before).then(|| {
                format!("the targets from {name} went from {before} to {now}; restore it unless that is meant")
            })
        };
        earlier.0.iter().filter_map(loss).collect()
    }
}

/// The file that an entry names, or the YAML files in its folder.
fn paths(entry: Field, files: &Files) -> Result<Vec<PathBuf>, Mistake> {
    let path = files.path(entry)?;
    if !files.has_disk {
        return Err(entry.mistake("names an unknown file", "name another"));
    }
    if is_yaml(&path) {
        return Ok(vec![path]);
    }
    let wrong = |cause: &str, remedy| {
        entry.mistake(format!("names {}, which {cause}", path.display()), remedy)
    };
    let names = files.watched.borrow_mut().list(&path, MAX_FILES, is_of_interest);
    let names = names.map_err(|it| wrong(&it, "name a folder, or a file that ends in .yaml"))?;
    let (found, others): (Vec<_>, _) =
        names.iter().map(|name| path.join(name)).partition(|path| is_yaml(path));
    if found.is_empty() {
        let remedy = "restore its files, or if it is meant to be empty, add one with `targets: []`";
        return Err(wrong("has no file that ends in .yaml or .yml", remedy));
    }
    files.unused.borrow_mut().extend(others.into_iter().map(|path| (path, entry.line())));
    Ok(found)
}

/// For what lies in an included folder, and is neither YAML nor named by a key.
pub fn warn_of_unused(files: &Files, warnings: &mut Warnings) {
    for (path, line) in files.unused.take() {
        let remedy = "if it holds targets, make it a file in that folder that ends in .yaml";
        warnings.add(Mistake::new(line, format!("{} is not read", path.display()), remedy));
    }
}

fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|it| ["yaml", "yml"].iter().any(|end| it.eq_ignore_ascii_case(end)))
}

/// Hidden names cover editors' locks, and the `..data` links of a Kubernetes volume.
fn is_of_interest(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    let is_leftover = |extension: &str| {
        IGNORED_EXTENSIONS.contains(&extension)
            || ["dpkg-", "rpm", "ucf-"].iter().any(|start| extension.starts_with(start))
    };
    !name.starts_with(['.', '#'])
        && !name.ends_with('~')
        && !name.rsplit_once('.').is_some_and(|(_, extension)| is_leftover(extension))
}
