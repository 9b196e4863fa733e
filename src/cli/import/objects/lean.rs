//! Parses JSON and YAML in bounded memory.
//!
//! As a tree, two bytes of text can take hundreds, and a YAML alias repeats any amount. So what is
//! kept is weighed as it is built, and the bulk of what kubectl prints is never kept.

use std::cell::Cell;
use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny};
use serde_json::{Map, Value};
use serde_saphyr::{budget, options};

use crate::cli::import::document::Document;

/// For all files together. A Node takes about 12 KiB, and a host with its Secret about as much.
pub const ROOM: usize = 384 << 20;
/// What a value and a mapping take in memory, with the slack of what holds them.
const VALUE_BYTES: usize = 128;
const MAPPING_BYTES: usize = 640;
const MAX_YAML_VALUES: usize = 4_000_000;

thread_local! {
    /// `None` once it is spent. The parsers of several documents take no seed to carry it.
    static LEFT: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The file's documents. They are taken from `room`.
pub fn parse(document: &Document, room: &mut usize) -> Result<Vec<Value>, String> {
    LEFT.set(Some(*room));
    // The parsers' own words would quote the text, which may be a Secret's.
    let parsed: Result<Vec<Lean>, _> = if document.is_json() {
        let stream = serde_json::Deserializer::from_str(&document.text).into_iter();
        stream.collect::<Result<_, _>>().map_err(|error| ("JSON", error.line() as u64))
    } else {
        let budget = budget! {
            max_nodes: MAX_YAML_VALUES,
            max_events: 2 * MAX_YAML_VALUES,
            max_documents: MAX_YAML_VALUES,
        };
        serde_saphyr::from_multiple_with_options(&document.text, options! { budget: budget })
            .map_err(|error| ("YAML", error.location().map_or(1, |at| at.line())))
    };
    let file = &document.name;
    *room = LEFT.get().ok_or_else(|| {
        format!("{file} holds too many objects or values to read at once; give a part of them")
    })?;
    let documents = parsed.map_err(|(format, line)| {
        let remedy = "give what `kubectl get … -o json` prints";
        format!("{file}:{line}: not valid {format}, or too large; {remedy}")
    })?;
    Ok(documents.into_iter().map(|Lean(value)| value).collect())
}

fn is_needed(parent: &str, key: &str) -> bool {
    match parent {
        "metadata" => matches!(key, "name" | "namespace" | "labels"),
        "status" => matches!(key, "nodeInfo" | "addresses" | "hardware"),
        "hardware" => matches!(key, "hostname" | "systemVendor"),
        _ => true,
    }
}

fn spend<E: de::Error>(bytes: usize) -> Result<(), E> {
    LEFT.set(LEFT.get().and_then(|left| left.checked_sub(bytes)));
    LEFT.get().map(drop).ok_or_else(|| E::custom("too large"))
}

struct Lean(Value);

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        Under("").deserialize(source).map(Self)
    }
}

/// Reads the value of this key.
struct Under<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Under<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<Value, D::Error> {
        spend(VALUE_BYTES)?;
        source.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Under<'_> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        spend(text.len())?;
        Ok(text.into())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = source.next_element_seed(Under(""))? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut source: A) -> Result<Value, A::Error> {
        spend(MAPPING_BYTES)?;
        let mut entries = Map::new();
        while let Some(key) = source.next_key::<String>()? {
            if !is_needed(self.0, &key) {
                source.next_value::<IgnoredAny>()?;
                continue;
            }
            spend(key.len())?;
            let value = source.next_value_seed(Under(&key))?;
            // Nothing says which of two addresses is meant.
            if entries.insert(key, value).is_some() {
                return Err(de::Error::custom("duplicate key"));
            }
        }
        Ok(entries.into())
    }
}
