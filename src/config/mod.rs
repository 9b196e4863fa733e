//! Reads the configuration file.
//!
//! Any value may be a misplaced password, so a message gives the line and the
//! key, and quotes a value only where its shape shows that it is no secret.

mod barriers;
mod budgets;
mod clients;
mod credentials;
mod devices;
mod documents;
mod draft;
mod field;
mod files;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod include;
mod known;
mod listen;
pub mod notify;
mod options;
mod providers;
mod report;
mod schema;
mod ssh;
mod stand_ins;
mod state;
mod targets;
#[cfg(test)]
mod tests;
mod timing;
mod tls;
mod tree;
mod yaml;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use fencegate_drivers::{Registry, printable};

use self::barriers::BarrierReader;
pub use self::barriers::parse_address;
pub use self::credentials::is_one_line;
use self::devices::{DeviceReader, Open};
pub use self::draft::Draft;
use self::field::{Field, Section};
pub use self::field::{is_label, is_name};
use self::files::Files;
pub use self::files::decode;
pub use self::include::Census;
use self::include::Included;
pub use self::known::KnownTargets;
use self::report::{Mistake, Warnings};
pub use self::schema::schema;
use self::stand_ins::StandIns;
use self::timing::Settings;
pub use self::tls::{ServerTls, parse_pin};
use crate::access::Client;
use crate::inventory::Inventory;
use crate::reload::Watched;
use crate::store::Location;

const MAX_FILE_MIB: u64 = 32;
const DEFAULT_SOCKET: &str = "fencegate.sock";
const DEFAULT_STATE: &str = "state";
const KEYS: &[&str] = &[
    "listen",
    "metrics",
    "state",
    "tls",
    "clients",
    "defaults",
    "budgets",
    "include",
    "credentials",
    "targets",
    "providers",
    "storage",
    "kdump",
    "notify",
];

/// A checked configuration, with its files read and its drivers opened.
pub struct Config {
    /// Never empty.
    pub listen: Vec<Listen>,
    /// Where to serve Prometheus metrics.
    pub metrics: Option<SocketAddr>,
    /// Where to listen for kdump's messages, over UDP.
    pub kdump: Option<SocketAddr>,
    pub state: Location,
    /// Present whenever a listener is TCP.
    pub tls: Option<ServerTls>,
    pub clients: Vec<Client>,
    pub inventory: Inventory,
    pub notify: Vec<crate::notify::Receiver>,
    /// Things that work but are probably not meant.
    pub warnings: Vec<String>,
    pub source: Source,
}

/// What it takes to load a configuration anew.
#[derive(Default)]
pub struct Source {
    pub path: PathBuf,
    /// The registry that opened the drivers.
    pub registry: Registry,
    /// Every file that was read.
    pub files: Watched,
    pub census: Census,
    pub targets: KnownTargets,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Listen {
    Unix(PathBuf),
    Tcp(SocketAddr),
}

/// A mistake in the configuration. It prints as file, line, cause and remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(String);

impl Config {
    /// Reads and checks a file. It contacts no device, and needs no runtime.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        // Unit tests must not find the cloud credentials of whoever runs them.
        let registry =
            if cfg!(test) { Registry::default() } else { Registry::with_process_environment() };
        let mut files = Watched::default();
        let mut config = Self::load_in(path, registry, KnownTargets::default(), &mut files)?;
        config.source.files = files;
        Ok(config)
    }

    /// Checks all that needs no secret, certificate or variable. The result is not fit to serve.
    pub fn load_without_secrets(path: &Path) -> Result<Self, ConfigError> {
        Self::load_with_stand_ins(path, &mut Watched::default())
    }

    fn load_with_stand_ins(path: &Path, watched: &mut Watched) -> Result<Self, ConfigError> {
        let stand_ins = StandIns::new()
            .map_err(|error| ConfigError(format!("cannot make a certificate: {error}")))?;
        let mut registry = Registry::with_process_environment();
        let (shared, prepare) = (registry.clone(), |it: &mut Files| it.stand_ins = Some(stand_ins));
        Self::load_with(path, shared, prepare, watched, &mut |spec| registry.open(spec))
    }

    /// Opens the drivers in `registry`. Even if it fails, `watched` has all that it read.
    pub fn load_in(
        path: &Path,
        mut registry: Registry,
        known: KnownTargets,
        watched: &mut Watched,
    ) -> Result<Self, ConfigError> {
        let prepare = |files: &mut Files| files.known = known;
        Self::load_with(path, registry.clone(), prepare, watched, &mut |spec| registry.open(spec))
    }

    fn load_with(
        path: &Path,
        registry: Registry,
        prepare: impl FnOnce(&mut Files),
        watched: &mut Watched,
        open: &mut Open,
    ) -> Result<Self, ConfigError> {
        let file = printable(&path.to_string_lossy());
        let unreadable = |cause: String| {
            ConfigError(format!("{file}: {cause}; give the path of a readable YAML file"))
        };
        let text = files::decode(watched.read(path, MAX_FILE_MIB).map_err(unreadable)?);
        let text = text.map_err(|mistake| ConfigError(mistake.in_file(&file)))?;
        let mut files = Files::beside(path).map_err(|error| unreadable(error.to_string()))?;
        prepare(&mut files);
        files.documents.borrow_mut().add(path, files.folder().into(), &text);
        files.watched.replace(std::mem::take(watched));
        let mut warnings = Warnings::default();
        let config = Self::read(text, &files, registry.clone(), open, &mut warnings);
        *watched = files.watched.take();
        let documents = files.documents.take();
        let mut config = config.map_err(|mistake| ConfigError(documents.error(mistake)))?;
        config.warnings = warnings.list(&file, |warning| documents.warning(warning));
        (config.source.path, config.source.registry) = (path.into(), registry);
        Ok(config)
    }

    fn read(
        text: String,
        files: &Files,
        mut registry: Registry,
        open: &mut Open,
        warnings: &mut Warnings,
    ) -> Result<Self, Mistake> {
        let root = yaml::parse(&text)?;
        drop(text);
        let root = Field::root(&root).section(KEYS)?;
        let included = Included::read(root.filled("include"), files)?;
        let parts = included.sections()?;
        let tls = root.read("tls", |field| tls::server(field, files))?;
        let (listeners, state) = listen_and_state(&root, files, tls.is_some(), warnings)?;
        let metrics = root.read("metrics", listen::socket_address)?;
        let kdump = root.read("kdump", listen::socket_address)?;

        let logins = [&root].into_iter().chain(&parts).filter_map(|it| it.filled("credentials"));
        let credentials = credentials::read(&Vec::from_iter(logins), files)?;
        let mut devices = DeviceReader { files, credentials, open, warnings };
        let defaults =
            root.filled("defaults").map(|field| Settings::read(&field.section(timing::KEYS)?));
        let defaults = defaults.transpose()?.unwrap_or_default();
        let mut inventory = Inventory::default();
        if let Some(field) = root.filled("providers") {
            inventory.providers = providers::read(field, &defaults, &mut devices, &mut registry)?;
        }
        let mut barriers = BarrierReader::new(root.filled("storage"), &mut devices, registry)?;
        let own = match inventory.providers.is_empty() && included.is_empty() {
            true => Some(root.need("targets", "list the machines to fence under `targets`")?),
            false => root.filled("targets"),
        };
        let lists =
            Vec::from_iter(own.into_iter().chain(parts.iter().flat_map(|it| it.get("targets"))));
        inventory.targets = targets::read(&lists, &defaults, &mut devices, &mut barriers)?;
        if inventory.targets.is_empty() && inventory.providers.is_empty() {
            let field = own.or(root.get("include"));
            let warning = field.map(|it| it.mistake("is empty", "list the machines to fence"));
            warning.into_iter().for_each(|it| warnings.add(it));
        }
        barriers.finish(warnings);
        state::check_room(&root, &state, &inventory)?;
        inventory.budgets = budgets::read(root.get("budgets"), &inventory, warnings)?;
        let clients = clients::read(root.filled("clients"), &inventory, warnings)?;
        let has_tcp = listeners.iter().any(|one| matches!(one, Listen::Tcp(_)));
        if let Some(listen) = root.get("listen").filter(|_| has_tcp && clients.is_empty()) {
            warnings.add(listen.mistake(
                "has a TCP address but no client is listed, so every caller there is refused",
                "add the callers under `clients`",
            ));
        }
        let gateway = crate::notify::Source::Gateway;
        let notify = notify::read(root.filled("notify"), gateway, files, warnings)?;
        include::warn_of_unused(files, warnings);
        let warnings = Vec::new();
        let (census, targets) = (included.census()?, KnownTargets::of(&inventory));
        let source = Source { census, targets, ..Source::default() };
        Ok(Self {
            listen: listeners,
            metrics,
            kdump,
            state,
            tls,
            clients,
            inventory,
            notify,
            warnings,
            source,
        })
    }
}

/// An inventory needs neither key, so that the chart and `include` can take the same file. But a
/// gateway's own file that has lost its `state` must not start on an empty one, and forget its holds.
fn listen_and_state(
    root: &Section,
    files: &Files,
    has_tls: bool,
    warnings: &mut Warnings,
) -> Result<(Vec<Listen>, Location), Mistake> {
    if root.get("listen").is_none() && !has_tls {
        let state = root.read("state", |field| state::read(field, files, warnings))?;
        let state = state.unwrap_or_else(|| Location::Folder(files.folder().join(DEFAULT_STATE)));
        return Ok((vec![Listen::Unix(files.folder().join(DEFAULT_SOCKET))], state));
    }
    let listen = root.need("listen", "add `listen: [unix:fencegate.sock, '0.0.0.0:7623']`")?;
    let listeners = listen::read(listen, files, has_tls)?;
    let state = root.need("state", "add `state: FOLDER`, on a lasting disk")?;
    Ok((listeners, state::read(state, files, warnings)?))
}
