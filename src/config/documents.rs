//! The files that a configuration is written in: the main one, and those that it includes.
//!
//! Lines are numbered on from one file to the next, so that a line's number also names its file.

use std::path::{Path, PathBuf};

use fencegate_drivers::printable;

use super::report::Mistake;

#[derive(Default)]
pub struct Documents(Vec<Document>);

struct Document {
    /// As messages show it.
    name: String,
    /// Where its relative paths start.
    folder: PathBuf,
    bytes: usize,
    /// The lines that have a non-breaking space.
    odd_spaces: Vec<usize>,
    offset: usize,
}

impl Documents {
    /// Gives the number to add to its lines, which is 0 for the first file.
    pub fn add(&mut self, name: &Path, folder: PathBuf, text: &str) -> usize {
        // Each line has a byte, but for the last. A mistake can be on the one after that.
        let offset = self.0.last().map_or(0, |last| last.offset + last.bytes + 2);
        let odd = (1..).zip(text.lines()).filter(|(_, text)| text.contains('\u{a0}'));
        let odd_spaces = odd.map(|(line, _)| line).collect();
        let name = printable(&name.to_string_lossy());
        self.0.push(Document { name, folder, bytes: text.len(), odd_spaces, offset });
        offset
    }

    /// The file that has this line, and the line's number within it.
    fn find(&self, line: usize) -> Option<(&Document, usize)> {
        let document =
            self.0.get(self.0.partition_point(|it| it.offset < line).saturating_sub(1))?;
        Some((document, line - document.offset))
    }

    pub fn folder(&self, line: usize) -> Option<&Path> {
        self.find(line).map(|(document, _)| &*document.folder)
    }

    /// "line 7", with its file if there are several.
    pub fn place(&self, line: usize) -> String {
        match self.find(line) {
            Some((document, line)) if self.0.len() > 1 => {
                format!("line {line} of {}", document.name)
            }
            _ => format!("line {line}"),
        }
    }

    /// As `FILE:LINE: TEXT`.
    pub fn warning(&self, mistake: Mistake) -> String {
        match self.find(mistake.line) {
            Some((document, line)) => Mistake { line, ..mistake }.in_file(&document.name),
            None => mistake.in_file("file"),
        }
    }

    /// The same, with a hint at an invisible cause.
    pub fn error(&self, mistake: Mistake) -> String {
        let Some((document, line)) = self.find(mistake.line) else { return self.warning(mistake) };
        Mistake { line, ..mistake }.noting_odd_spaces(&document.odd_spaces).in_file(&document.name)
    }
}
