//! A sheet's rows, in bounded memory.

use std::io::{self, Read};

use csv::StringRecord;

const MAX_ROW_MIB: u64 = 1;
const MAX_ROWS: usize = 100_000;
/// Twice what a spreadsheet has.
const MAX_EMPTY_ROWS: usize = 2_000_000;
/// Without the empty ones at the rows' ends.
const MAX_CELLS: usize = 10_000_000;
/// Put below the last row, where only a quote that is never closed can hide it.
const END: &str = "\n\0";
const CLOSE_IT: &str = "put that cell in quotes, and double the quotes within it";

pub struct Row {
    pub line: usize,
    /// Without the empty ones at its end.
    pub cells: StringRecord,
    /// With them.
    pub length: usize,
}

impl Row {
    pub fn trimmed(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(trim)
    }

    /// Trimmed, and `None` if empty.
    pub fn cell(&self, index: usize) -> Option<&str> {
        Some(trim(self.cells.get(index)?)).filter(|cell| !cell.is_empty())
    }
}

pub fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

/// Excel's first line `sep=;`.
pub fn announced_separator(text: &str) -> Option<u8> {
    let line = text.lines().next()?.trim_start_matches('"').as_bytes();
    let (word, [separator, ..]) = line.split_at_checked(4)? else { return None };
    (word.eq_ignore_ascii_case(b"sep=") && separator.is_ascii()).then_some(*separator)
}

/// The rows that hold anything. An error has its line, and is the last item.
pub struct Rows<'a> {
    text: &'a str,
    reader: csv::Reader<io::Take<io::Chain<&'a [u8], &'static [u8]>>>,
    record: StringRecord,
    is_over: bool,
    rows: usize,
    empty_rows: usize,
    cells: usize,
}

impl<'a> Rows<'a> {
    pub fn new(text: &'a str, separator: u8) -> Self {
        let mut reader = csv::ReaderBuilder::new();
        reader.delimiter(separator).has_headers(false).flexible(true);
        let reader = reader.from_reader(text.as_bytes().chain(END.as_bytes()).take(0));
        let record = StringRecord::new();
        let mut rows =
            Self { text, reader, record, is_over: false, rows: 0, empty_rows: 0, cells: 0 };
        if announced_separator(text).is_some() {
            _ = rows.read();
        }
        rows
    }

    /// The next row, which may be empty.
    fn read(&mut self) -> Result<Option<Row>, (usize, String)> {
        self.reader.get_mut().set_limit(MAX_ROW_MIB << 20);
        let (line, byte) = (self.reader.position().line(), self.reader.position().byte());
        // Text in memory, split at ASCII characters, gives an error only where the limit cuts it.
        let is_read = self.reader.read_record(&mut self.record).unwrap_or(false);
        // A record's position is before the empty lines that precede it.
        let rest = self.text.as_bytes().get(byte as usize..).unwrap_or_default();
        let line = line as usize + rest.iter().take_while(|byte| **byte == b'\n').count();
        if self.reader.get_ref().limit() == 0 {
            let cause = format!("a row is over {MAX_ROW_MIB} MiB, or a quote is never closed");
            return Err((line, format!("{cause}; shorten the row, or {CLOSE_IT}")));
        }
        match self.record.iter().next_back().filter(|_| is_read) {
            None | Some("\0") => return Ok(None),
            Some(last) if last.ends_with(END) => {
                return Err((line, format!("a quote is never closed; {CLOSE_IT}")));
            }
            Some(_) => {}
        }
        let length = self.record.len();
        let width = length - self.record.iter().rev().take_while(|it| trim(it).is_empty()).count();
        self.cells += width;
        *(if width == 0 { &mut self.empty_rows } else { &mut self.rows }) += 1;
        for (found, limit, what) in [
            (self.rows, MAX_ROWS, "rows"),
            (self.empty_rows, MAX_EMPTY_ROWS, "empty rows"),
            (self.cells, MAX_CELLS, "cells"),
        ] {
            if found > limit {
                return Err((line, format!("the file has more than {limit} {what}; split it")));
            }
        }
        let bytes = self.record.iter().take(width).map(str::len).sum();
        let mut cells = StringRecord::with_capacity(bytes, width);
        cells.extend(self.record.iter().take(width));
        Ok(Some(Row { line, cells, length }))
    }
}

impl Iterator for Rows<'_> {
    type Item = Result<Row, (usize, String)>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.is_over {
            match self.read() {
                Ok(Some(row)) if row.cells.is_empty() => {}
                Ok(Some(row)) => return Some(Ok(row)),
                end => {
                    self.is_over = true;
                    return end.transpose();
                }
            }
        }
        None
    }
}
