//! Writes to the standard streams. Unlike `println!`, it survives a reader that has left.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use console::style;

pub use crate::client::words::count;
pub use crate::shell::shell_word;

/// The first failure to write a result.
static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// A result, on standard output.
pub fn print(text: impl Display) {
    if !is_closed()
        && let Err(error) = io::stdout().write_all(format!("{text}\n").as_bytes())
    {
        let _ = FAILURE.set(error);
    }
}

/// Anything but a result, on standard error.
pub fn note(text: impl Display) {
    let _ = io::stderr().write_all(format!("{text}\n").as_bytes());
}

pub fn warning(text: impl Display) {
    note(format_args!("{} {text}", style("warning:").for_stderr().yellow().bold()));
}

pub fn error(text: impl Display) {
    note(format_args!("{} {text}", style("error:").for_stderr().red().bold()));
}

/// Whether results can no longer be written.
pub fn is_closed() -> bool {
    FAILURE.get().is_some()
}

/// Why results were lost that a reader still wanted. A closed pipe is the reader's choice.
pub fn lost() -> Option<&'static io::Error> {
    FAILURE.get().filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
}

/// The text as a YAML string: JSON's, without the characters that YAML must not hold bare.
pub fn yaml_text(text: &str) -> String {
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(c))
        }
        _ => c.into(),
    };
    serde_json::Value::from(text).to_string().chars().map(escape).collect()
}
