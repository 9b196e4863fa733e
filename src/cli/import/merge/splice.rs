//! Adds entries under a top-level key of a YAML text, and keeps every byte around them.
//!
//! The parser says where they go. The result is then read as the gateway reads it, and counts only
//! if it is what was there before, with the new entries.

use std::ops::Range;

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, options};

use crate::config::Draft;

/// `lines` are a block list's or mapping's, not indented.
pub fn append(text: &str, key: &str, lines: &[String]) -> Option<String> {
    if lines.is_empty() {
        return Some(text.into());
    }
    let body = text.trim_start_matches('\u{feff}');
    let has_returns = body.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r'));
    let source = Source { text: body, line_end: if has_returns { "\r\n" } else { "\n" } };
    let result = format!("{}{}", &text[..text.len() - body.len()], source.append(key, lines)?);

    let mut expected = Draft::outline(text)?;
    let section = expected.as_object_mut()?.entry(key).or_insert(Value::Null);
    match (section, Draft::outline(&lines.join("\n"))?) {
        (Value::Array(old), Value::Array(new)) => old.extend(new),
        (Value::Object(old), Value::Object(new)) => old.extend(new),
        (old, new) => *old = new,
    }
    (Draft::outline(&result)? == expected).then_some(result)
}

/// Where a value is written. Only the root and its values have their `children`.
struct Node {
    span: Range<usize>,
    /// A scalar's.
    text: Option<String>,
    is_flow: bool,
    children: Vec<Node>,
}

struct Source<'a> {
    text: &'a str,
    line_end: &'a str,
}

impl Source<'_> {
    fn append(&self, key: &str, lines: &[String]) -> Option<String> {
        let root = self.root()?;
        let at = root.children.iter().step_by(2).position(|it| it.text.as_deref() == Some(key));
        let json = || serde_saphyr::from_str::<Value>(&lines.join("\n")).ok();
        let margin = self.indent(root.children.first()?.span.start);
        let below = || lines.iter().map(|line| format!("  {line}"));
        let Some(at) = at else {
            if root.is_flow {
                return self.in_flow(&root, &Value::from_iter([(key, json()?)]));
            }
            let lines = [format!("{key}:")].into_iter().chain(below());
            return Some(self.with_lines(self.end_of_block(root.span.end, 0), margin, lines));
        };
        let (name, value) = (root.children.get(2 * at)?, root.children.get(2 * at + 1)?);
        if value.is_flow && (root.is_flow || !value.children.is_empty()) {
            return self.in_flow(value, &json()?);
        }
        let next = root.children.get(2 * at + 2).map_or(root.span.end, |it| it.span.start);
        if !value.children.is_empty() {
            let first = self.text[name.span.end..next].split_inclusive('\n').skip(1);
            let indent = first.filter(|line| !is_spare(line, usize::MAX)).map(indent_of).next()?;
            return Some(self.with_lines(
                self.end_of_block(next, indent),
                indent,
                lines.iter().cloned(),
            ));
        }
        // It is empty: nothing, `null`, `[]` or `{}`.
        let token = self.text.get(value.span.clone())?;
        let is_written = value.is_flow || token == "~" || token.eq_ignore_ascii_case("null");
        let mut end = self.end_of_block(next, margin);
        let mut text = self.text.to_owned();
        if is_written {
            let start = self.text[..value.span.start].trim_end_matches(' ').len();
            text.replace_range(start..value.span.end, "");
            end = end.checked_sub(value.span.end - start)?;
        }
        Some(Source { text: &text, line_end: self.line_end }.with_lines(end, margin, below()))
    }

    fn root(&self) -> Option<Node> {
        let mut parser =
            Parser::new_from_str_with_options(self.text, options! { emit_comments: false });
        let mut open: Vec<Node> = Vec::new();
        loop {
            let (event, span) = parser.next_event()?.ok()?;
            let bytes = || span.byte_range();
            let node = match &event {
                Event::SequenceStart { .. } | Event::MappingStart { .. } => {
                    let span = bytes()?;
                    let is_flow =
                        matches!(self.text.get(span.clone())?.chars().next(), Some('[' | '{'));
                    open.push(Node { span, text: None, is_flow, children: Vec::new() });
                    continue;
                }
                Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                    let mut node = open.pop()?;
                    node.span.end = bytes()?.start + usize::from(node.is_flow);
                    if open.is_empty() {
                        return Some(node);
                    }
                    if open.len() > 1 {
                        node.children = Vec::new();
                    }
                    node
                }
                Event::Scalar { value, .. } => {
                    let text = (open.len() == 1).then(|| value.to_string());
                    Node { span: bytes()?, text, is_flow: false, children: Vec::new() }
                }
                Event::Alias { .. } => {
                    Node { span: bytes()?, text: None, is_flow: false, children: Vec::new() }
                }
                _ => continue,
            };
            if let Some(parent) = open.last_mut() {
                parent.children.push(node);
            }
        }
    }

    fn line_start(&self, at: usize) -> usize {
        self.text[..at].rfind('\n').map_or(0, |end| end + 1)
    }

    fn indent(&self, at: usize) -> usize {
        indent_of(&self.text[self.line_start(at)..])
    }

    /// Where a block ends that `next` follows. The blank lines before that, and the comments that
    /// are no deeper than `indent`, belong to what follows.
    fn end_of_block(&self, next: usize, indent: usize) -> usize {
        let end = if next < self.text.len() { self.line_start(next) } else { self.text.len() };
        let lines = self.text[..end].split_inclusive('\n').rev();
        end - lines.take_while(|line| is_spare(line, indent)).map(str::len).sum::<usize>()
    }

    fn with_lines(&self, at: usize, indent: usize, lines: impl Iterator<Item = String>) -> String {
        let (before, after) = self.text.split_at(at);
        let (margin, end) = (" ".repeat(indent), self.line_end);
        let lines = String::from_iter(lines.map(|line| format!("{margin}{line}{end}")));
        format!("{before}{}{lines}{after}", if before.ends_with('\n') { "" } else { end })
    }

    /// Between brackets the entries are written as JSON, so that a JSON file stays one.
    fn in_flow(&self, node: &Node, new: &Value) -> Option<String> {
        let entries: Vec<_> = match new {
            Value::Array(items) => items.iter().map(Value::to_string).collect(),
            _ => {
                let entry =
                    |(key, value): (&String, _)| format!("{}: {value}", Value::from(&**key));
                new.as_object()?.iter().map(entry).collect()
            }
        };
        let first = node.children.first().map(|it| it.span.start);
        let separator = match first.map(|at| &self.text[self.line_start(at)..at]) {
            Some(margin) if margin.trim().is_empty() => format!(",{}{margin}", self.line_end),
            _ => ", ".into(),
        };
        let (at, lead) =
            node.children.last().map_or((node.span.start + 1, ""), |it| (it.span.end, &*separator));
        let (before, after) = self.text.split_at_checked(at)?;
        Some(format!("{before}{lead}{}{after}", entries.join(&separator)))
    }
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start_matches(' ').len()
}

/// Whether a line is blank, or a comment no deeper than `indent`.
fn is_spare(line: &str, indent: usize) -> bool {
    line.trim().is_empty() || (line.trim_start().starts_with('#') && indent_of(line) <= indent)
}
