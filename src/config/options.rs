//! A device's key `options`, for fence agents.

use fencegate_drivers::AgentOption;

use super::credentials::{from_outside, inline, variable};
use super::field::{Field, Named};
use super::files::Files;
use super::report::Mistake;
use super::yaml::Value;

pub fn read(field: Field, files: &Files) -> Result<Vec<AgentOption>, Mistake> {
    field.entries()?.map(|entry| option(entry, files)).collect()
}

fn option(Named { name, field }: Named, files: &Files) -> Result<AgentOption, Mistake> {
    if !matches!(field.value(), Value::Map(_)) {
        return Ok(AgentOption::plain(name, &inline(field)?));
    }
    let secret = match field.section(&["file", "env"])?.one_of(&["file", "env"])? {
        Some(("file", field)) => from_outside(field, &files.text(field)?)?,
        Some((_, field)) => from_outside(field, &variable(field, files)?)?,
        None => return Err(field.mistake("is empty", "write a value, `{file: …}` or `{env: …}`")),
    };
    Ok(AgentOption::secret(name, &secret))
}
