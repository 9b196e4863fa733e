//! Reads the configuration and the files that it names, each once and within a limit.

use std::cell::RefCell;
use std::collections::HashMap;
use std::env;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::documents::Documents;
use super::field::Field;
use super::known::KnownTargets;
use super::report::Mistake;
use super::stand_ins::StandIns;
use crate::reload::Watched;

/// For secret and PEM files. A system's whole bundle of roots is a quarter of a MiB.
const MAX_NAMED_FILE_MIB: u64 = 4;
const SAVE_AS_UTF8: &str = "save the file as UTF-8";

type Certificates = Vec<CertificateDer<'static>>;

/// The files around one configuration file.
#[derive(Default)]
pub struct Files {
    folder: PathBuf,
    /// Whether files may be read from the disk, and not only from `texts`.
    pub has_disk: bool,
    /// In place of every file and variable that a key names, but for `include`.
    pub stand_ins: Option<StandIns>,
    pub known: KnownTargets,
    pub documents: RefCell<Documents>,
    /// What else lies in the included folders, until a key names it, with the line of its folder.
    pub unused: RefCell<HashMap<PathBuf, usize>>,
    pub watched: RefCell<Watched>,
    texts: RefCell<HashMap<PathBuf, Rc<str>>>,
    certificates: RefCell<HashMap<PathBuf, Certificates>>,
}

impl Files {
    pub fn beside(config: &Path) -> io::Result<Self> {
        let mut folder = std::path::absolute(config)?;
        folder.pop();
        Ok(Self { folder, has_disk: true, ..Self::default() })
    }

    /// These names and texts, and nothing of the disk.
    #[cfg(any(test, fuzzing))]
    pub fn only(files: &[(&str, &str)]) -> Self {
        let folder = PathBuf::from("/etc");
        let texts = files.iter().map(|(name, text)| (folder.join(name), Rc::from(*text))).collect();
        Self { folder, texts: RefCell::new(texts), ..Self::default() }
    }

    /// The main file's.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// That of the file in which the field is written.
    fn folder_of(&self, field: Field) -> PathBuf {
        self.documents.borrow().folder(field.line()).unwrap_or(&self.folder).to_owned()
    }

    /// The value of the environment variable that a field names.
    pub fn variable(&self, field: Field) -> Result<Option<String>, Mistake> {
        let name = field.text()?;
        Ok(match &self.stand_ins {
            Some(stand_ins) => Some(stand_ins.text(field.key()).into()),
            None => env::var(name).ok(),
        })
    }

    /// Whether something else than a folder is there.
    pub fn is_in_the_way(&self, path: &Path) -> bool {
        self.has_disk && path.exists() && !path.is_dir()
    }

    /// The absolute path that a field names.
    pub fn path(&self, field: Field) -> Result<PathBuf, Mistake> {
        self.resolve(field, field.text()?)
    }

    pub fn resolve(&self, field: Field, path: &str) -> Result<PathBuf, Mistake> {
        if path.is_empty() || path.contains(char::is_control) {
            return Err(field.mistake("is not a path", "give a file's path, not its content"));
        }
        if path.starts_with("~/") {
            return Err(
                field.mistake("starts with `~`, which only a shell expands", "spell it out")
            );
        }
        let path: PathBuf = self.folder_of(field).join(path).components().collect();
        let mut unused = self.unused.borrow_mut();
        if !unused.is_empty() {
            path.ancestors().for_each(|used| _ = unused.remove(used));
        }
        Ok(path)
    }

    /// The text of the file that a field names.
    pub fn text(&self, field: Field) -> Result<Rc<str>, Mistake> {
        self.text_at(field, self.path(field)?)
    }

    pub fn text_at(&self, field: Field, path: PathBuf) -> Result<Rc<str>, Mistake> {
        if let Some(stand_ins) = &self.stand_ins {
            return Ok(stand_ins.text(field.key()).into());
        }
        if let Some(text) = self.texts.borrow().get(&path) {
            return Ok(Rc::clone(text));
        }
        if !self.has_disk {
            return Err(field.mistake("names an unknown file", "name another"));
        }
        // The value is quoted only if it looks like a path: it may be a misplaced secret.
        let (typed, folder) = (field.text()?, self.folder_of(field));
        let looks_like_a_path = typed.contains(['.', '/'])
            && typed.chars().all(|c| c.is_alphanumeric() || "./-_".contains(c));
        let shown = if looks_like_a_path || folder.join(typed).exists() {
            path.display().to_string()
        } else {
            "a file".into()
        };
        let bytes = self.watched.borrow_mut().read(&path, MAX_NAMED_FILE_MIB).map_err(|cause| {
            let remedy = format!("name a readable file, relative to {}", folder.display());
            field.mistake(format!("names {shown}, which {cause}"), remedy)
        })?;
        let text: Rc<str> = decode(bytes)
            .map_err(|_| field.mistake(format!("names {shown}, which is not text"), SAVE_AS_UTF8))?
            .into();
        self.texts.borrow_mut().insert(path, Rc::clone(&text));
        Ok(text)
    }

    /// The certificates, at least one, in the PEM file that a field names.
    pub fn certificates(&self, field: Field) -> Result<Certificates, Mistake> {
        let path = self.path(field)?;
        if let Some(certificates) = self.certificates.borrow().get(&path) {
            return Ok(certificates.clone());
        }
        let certificates = CertificateDer::pem_slice_iter(self.text(field)?.as_bytes())
            .collect::<Result<Certificates, _>>()
            .ok()
            .filter(|all| !all.is_empty())
            .filter(|all| all.iter().all(|der| x509_parser::parse_x509_certificate(der).is_ok()))
            .ok_or_else(|| {
                let remedy = "name a PEM file, with `-----BEGIN CERTIFICATE-----` in it";
                field.mistake("names a file with no certificate, or a damaged one", remedy)
            })?;
        self.certificates.borrow_mut().insert(path, certificates.clone());
        Ok(certificates)
    }
}

/// Decodes UTF-8 or UTF-16, and drops the byte order mark.
pub fn decode(bytes: Vec<u8>) -> Result<String, Mistake> {
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(&bytes, u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(&bytes, u16::from_be_bytes),
        _ => String::from_utf8(bytes).unwrap_or_else(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            String::from_utf8_lossy(valid).into_owned() + "\0"
        }),
    };
    // NUL now marks what could not be decoded, and is never part of a text file.
    match text.split_once('\0') {
        Some((before, _)) => {
            let line = before.matches('\n').count().max(before.matches('\r').count()) + 1;
            Err(Mistake::new(line, "this line is not UTF-8 or UTF-16 text", SAVE_AS_UTF8))
        }
        None => {
            text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
            Ok(text)
        }
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let (pairs, odd) = bytes.as_chunks();
    let units = pairs.iter().copied().map(unit).chain(odd.iter().map(|_| 0));
    char::decode_utf16(units).map(|character| character.unwrap_or('\0')).collect()
}
