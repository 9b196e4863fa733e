//! Machines from a CSV file, as spreadsheets and people write it.

mod columns;
mod doubts;
mod header;
mod rows;

use std::cmp::Reverse;
use std::net::IpAddr;

use self::columns::Column;
use self::header::Header;
use self::rows::{Row, Rows};
use super::Sources;
use super::document::Document;
use super::machines::{Machine, MachineList};
use crate::cli::output::count;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const HEADER_ROWS: usize = 30;

pub fn read(document: &Document, args: &Sources, list: &mut MachineList) -> Result<(), String> {
    let file = &document.name;
    let at = |(line, text): (usize, String)| format!("{file}:{line}: {text}");
    if let Some(line) = document.legacy_line {
        list.warnings.push(format!(
            "{file}:{line}: not Unicode, so the file is read as Windows-1252; \
             if it is from another code page, save it as CSV UTF-8"
        ));
    }
    let (separator, header_line) = find_header(&document.text).map_err(at)?.ok_or_else(|| {
        format!(
            "{file}: found no header with a column `address` or `BMC`; \
             start the file with a row such as `name,address,username,password`"
        )
    })?;
    let rows: Vec<Row> =
        Rows::new(&document.text, separator).collect::<Result<_, _>>().map_err(at)?;
    let (above, rows) = rows.split_at(rows.partition_point(|row| row.line < header_line));
    let Some((titles, rows)) = rows.split_first() else { return Ok(()) };
    let rows = Vec::from_iter(rows.iter().filter(|row| !row.trimmed().eq(titles.trimmed())));
    let header = Header::new(titles, &rows, args).map_err(|cause| at((header_line, cause)))?;

    let mut warn = |line, text: &str| list.warnings.push(at((line, text.into())));
    if !above.is_empty() {
        warn(header_line, &format!("skipped {} above this header", count(above.len(), "row")));
    }
    header.remarks.iter().for_each(|remark| warn(header_line, remark));
    for row in &rows {
        if header.may_hide_rows(row, separator) {
            warn(row.line, "a quoted cell runs over lines that look like rows; check its quotes");
        }
        if header.is_comment(row) {
            warn(row.line, "skipped, since it starts with `#`");
        }
    }
    for row in rows.into_iter().filter(|row| !header.is_comment(row)) {
        let mut machine = Machine { origin: format!("{file}:{}", row.line), ..Machine::default() };
        let verdict = header.fill(&mut machine, row, args.driver);
        list.admit(machine, verdict)?;
    }
    Ok(())
}

/// The separator and the line that give the most known columns.
fn find_header(text: &str) -> Result<Option<(u8, usize)>, (usize, String)> {
    let separators = rows::announced_separator(text).map_or(SEPARATORS.to_vec(), |only| vec![only]);
    let (mut candidates, mut failure) = (Vec::new(), None);
    for separator in separators {
        for row in Rows::new(text, separator).take(HEADER_ROWS) {
            // With another separator, the quotes may pair up.
            let Ok(row) = row.map_err(|error| _ = failure.get_or_insert(error)) else { break };
            let known: Vec<_> = row.trimmed().filter_map(columns::interpret).collect();
            let is_data = |cell: &str| cell.contains("://") || cell.parse::<IpAddr>().is_ok();
            if known.iter().any(|(it, _)| *it == Column::Address) && !row.trimmed().any(is_data) {
                candidates.push((known.len(), separator, row.line));
            }
        }
    }
    match candidates.into_iter().min_by_key(|(known, _, line)| (Reverse(*known), *line)) {
        Some((_, separator, line)) => Ok(Some((separator, line))),
        None => failure.map_or(Ok(None), Err),
    }
}
