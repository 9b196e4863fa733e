//! An input file as text.

use std::path::Path;

use encoding_rs::{Encoding, WINDOWS_1252};
use fencegate_drivers::printable;

use crate::cli::input;
use crate::config;

const MAX_MIB: u64 = 128;
/// How `.xlsx` and `.ods`, and `.xls`, begin.
const WORKBOOKS: [&[u8]; 2] = [b"PK\x03\x04", b"\xd0\xcf\x11\xe0"];

pub struct Document {
    /// For messages.
    pub name: String,
    /// Its lines end in `\n`.
    pub text: String,
    /// The first line that is not Unicode, if the text was read as Windows-1252.
    pub legacy_line: Option<usize>,
}

impl Document {
    pub async fn read(file: &Path) -> Result<Self, String> {
        let name = if file == Path::new("-") {
            "standard input".into()
        } else {
            printable(&file.to_string_lossy())
        };
        let bytes = input::read(file, MAX_MIB).await;
        let bytes = bytes.map_err(|cause| format!("cannot read {name}: {cause}"))?;
        Self::decode(name, &bytes)
    }

    pub fn decode(name: String, bytes: &[u8]) -> Result<Self, String> {
        if WORKBOOKS.iter().any(|start| bytes.starts_with(start)) {
            return Err(format!("{name} is a workbook or an archive; save the sheet as CSV"));
        }
        let (mut text, legacy_line) = match config::decode(bytes.into()) {
            Ok(text) => (text, None),
            Err(mistake) if bytes.contains(&0) || Encoding::for_bom(bytes).is_some() => {
                return Err(mistake.in_file(&name));
            }
            Err(mistake) => (WINDOWS_1252.decode(bytes).0.into(), Some(mistake.line)),
        };
        if text.trim().is_empty() {
            return Err(format!("{name} is empty; check what was to write it"));
        }
        for end in ["\r\n", "\r"] {
            if text.contains(end) {
                text = text.replace(end, "\n");
            }
        }
        Ok(Self { name, text, legacy_line })
    }

    /// Whether it is Kubernetes' JSON or YAML.
    pub fn holds_objects(&self) -> bool {
        let is_key =
            |line: &str| ["apiVersion:", "\"apiVersion\":"].iter().any(|key| line.starts_with(key));
        self.is_json() || self.text.lines().map(str::trim_start).any(is_key)
    }

    pub fn is_json(&self) -> bool {
        let mut marks = self.text.chars().filter(|c| !c.is_whitespace());
        matches!((marks.next(), marks.next()), (Some('{'), Some('"')) | (Some('['), Some('{')))
    }
}
