//! `import --merge`: adds machines to a file of a configuration, and changes nothing else in it.

mod existing;
mod file;
mod paths;
mod splice;

use std::fs;
use std::path::{Path, PathBuf};

use fencegate_drivers::printable;

use self::existing::Existing;
use self::file::Locked;
use self::paths::Paths;
use super::access::Access;
use super::machines::MachineList;
use super::render;
use super::secrets::Logins;
use crate::config::{self, Draft};

/// Of the files around the merged one, to look at for its main file.
const MAX_NEIGHBOURS: usize = 1_000;

pub struct Merge<'a> {
    file: &'a Path,
    main: PathBuf,
}

impl<'a> Merge<'a> {
    /// Checks the configuration as it is, so that no BMC is asked in vain.
    pub fn new(
        file: &'a Path,
        main: Option<&Path>,
        list: &mut MachineList,
    ) -> Result<Self, String> {
        let name = shown(file);
        let bytes = Draft::read(file)
            .map_err(|cause| format!("{name} {cause}; for a new one, write `targets: []` in it"))?;
        let outline = config::decode(bytes.clone()).ok().and_then(|text| Draft::outline(&text));
        let mut keys = outline.iter().filter_map(|it| it.as_object()).flat_map(|it| it.keys());
        let is_main = keys.any(|key| key != "credentials" && key != "targets");
        let main = match main {
            Some(main) => main.into(),
            None if is_main => file.into(),
            None => includer(file).unwrap_or_else(|| {
                list.warnings.push(format!(
                    "{name} is checked alone; if a file includes it, name that with --config"
                ));
                file.into()
            }),
        };
        let merge = Self { file, main };
        let targets = merge.load()?.0.config.inventory.targets;
        list.existing_names = targets.iter().map(|target| target.name.clone()).collect();
        Ok(merge)
    }

    /// The configuration, and its path for the file.
    fn load(&self) -> Result<(Draft, PathBuf), String> {
        let draft = Draft::load(&self.main).map_err(|error| error.to_string())?;
        let own = draft.find(self.file).map(PathBuf::from).ok_or_else(|| {
            let (main, file) = (shown(&self.main), shown(self.file));
            format!("{main} does not include {file}; add it or its folder to `include`")
        })?;
        Ok((draft, own))
    }

    /// Leaves only the added machines in `list`, and says how many were there already. The new
    /// passwords go to `folder`.
    pub fn add(
        &self,
        list: &mut MachineList,
        access: &Access,
        folder: &str,
    ) -> Result<usize, String> {
        let name = shown(self.file);
        let locked = Locked::open(self.file).map_err(|cause| format!("{name} {cause}"))?;
        let (draft, own) = self.load()?;
        let present = Existing::new(&draft.config.inventory.targets).sift(list, access);
        if list.machines.is_empty() {
            return Ok(present);
        }
        let (paths, taken) = Paths::of(&draft, &own)?;
        list.machines.iter_mut().for_each(|machine| paths.adapt(machine));
        let logins = Logins::plan(&list.machines, &paths.written(folder), taken);

        let mut text = locked.text.clone();
        let (credentials, targets) = (render::credentials(&logins), render::targets(list, &logins));
        for (key, lines) in [("credentials", credentials), ("targets", targets)] {
            text = splice::append(&text, key, &lines).ok_or_else(|| {
                format!(
                    "cannot add to `{key}` of {name} without changing more; write it as a plain \
                     block, with no anchor or alias of its own"
                )
            })?;
        }
        draft.check_with(&own, &text).map_err(|error| {
            format!(
                "{name} is unchanged, since with the new machines it would not be valid: {error}"
            )
        })?;
        // First, since a running gateway reads the file as soon as it changes.
        logins.store(folder)?;
        locked.replace(&text).map_err(|error| format!("cannot replace {name}: {error}"))?;
        Ok(present)
    }
}

/// The configuration beside the file, or in the folder above, that includes it.
fn includer(file: &Path) -> Option<PathBuf> {
    let folder = fs::canonicalize(std::path::absolute(file).ok()?.parent()?).ok()?;
    let folders = folder.ancestors().take(2).filter_map(|folder| fs::read_dir(folder).ok());
    let entries = folders.flat_map(|entries| entries.flatten().take(MAX_NEIGHBOURS));
    let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
    paths.retain(|path| path.extension().is_some_and(|it| it == "yaml" || it == "yml"));
    paths.sort();
    paths.into_iter().find(|path| {
        let text = Draft::read(path).ok().and_then(|bytes| config::decode(bytes).ok());
        text.is_some_and(|text| text.contains("include"))
            && Draft::load(path).is_ok_and(|draft| draft.find(file).is_some_and(|own| own != path))
    })
}

pub fn shown(file: &Path) -> String {
    printable(&file.to_string_lossy())
}
