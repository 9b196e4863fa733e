//! Mistakes and warnings, each with its line, cause and remedy.

use std::collections::HashMap;

use fencegate_drivers::printable;

/// So that a setting repeated in a thousand targets does not bury the rest.
const MAX_WARNINGS: usize = 50;

#[derive(Debug)]
pub struct Mistake {
    pub line: usize,
    pub text: String,
}

impl Mistake {
    pub fn new(line: usize, cause: impl AsRef<str>, remedy: impl AsRef<str>) -> Self {
        Self { line, text: format!("{}; {}", cause.as_ref(), remedy.as_ref()) }
    }

    /// Text copied from a web page has spaces that look right and that YAML takes for letters.
    pub fn noting_odd_spaces(mut self, lines: &[usize]) -> Self {
        if let Some(line) = lines.iter().find(|line| self.line.abs_diff(**line) <= 1) {
            self.text += &format!(" (line {line} has a non-breaking space: retype it)");
        }
        self
    }

    pub fn in_file(&self, file: &str) -> String {
        format!("{file}:{}: {}", self.line, printable(&self.text))
    }
}

/// Each distinct warning, with its first line and how often it applies.
#[derive(Default)]
pub struct Warnings(HashMap<String, (usize, usize)>);

impl Warnings {
    pub fn add(&mut self, warning: Mistake) {
        self.0.entry(warning.text).or_insert((warning.line, 0)).1 += 1;
    }

    /// `file` is the main one, and `locate` puts a warning's own file and line before it.
    pub fn list(self, file: &str, locate: impl Fn(Mistake) -> String) -> Vec<String> {
        let mut all: Vec<_> = self.0.into_iter().map(|(text, found)| (found, text)).collect();
        all.sort();
        let left_out = all.len().saturating_sub(MAX_WARNINGS);
        let shown = all.into_iter().take(MAX_WARNINGS).map(|((line, count), text)| {
            let text = if count > 1 { format!("{text} ({count} times)") } else { text };
            locate(Mistake { line, text })
        });
        shown.chain((left_out > 0).then(|| format!("{file}: {left_out} more warnings"))).collect()
    }
}

/// The candidate that `typed` is most likely a slip for, or else all of them, as a remedy.
pub fn suggest(typed: &str, candidates: &[&str]) -> String {
    let letters = |text: &str| -> String {
        text.chars().take(64).filter(|c| c.is_alphanumeric()).collect::<String>().to_lowercase()
    };
    let typed = letters(typed);
    let nearest = candidates
        .iter()
        .map(|candidate| (candidate, letters(candidate)))
        .map(|(candidate, plain)| {
            let edits = strsim::damerau_levenshtein(&typed, &plain);
            (edits, edits <= 1 || strsim::jaro_winkler(&typed, &plain) > 0.8, candidate)
        })
        .filter(|(_, close, _)| *close)
        .min();
    match nearest {
        Some((_, _, candidate)) => format!("did you mean `{candidate}`?"),
        None => format!("use one of `{}`", candidates.join("`, `")),
    }
}
