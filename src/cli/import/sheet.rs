//! Machines from a CSV file, as spreadsheets and people write it.

use std::cmp::Reverse;
use std::net::IpAddr;

use clap::ValueEnum;
use fencegate_drivers::{Identity, SystemUuid, printable};

use super::address::{self, Protocol};
use super::columns::{self, Column};
use super::document::Document;
use super::machines::{Machine, MachineList, Password, Tls};
use super::{Sources, wiring};
use crate::cli::output::count;
use crate::config;

const SEPARATORS: [u8; 4] = *b",;\t|";
/// How far down the header may be.
const HEADER_ROWS: usize = 30;
const MAX_COLUMNS: usize = 1_000;
const MAX_ROWS: usize = 100_000;
/// Put below the last row, where only a quote that is never closed can hide it.
const END_MARK: &str = "\0";

struct Row {
    line: usize,
    cells: csv::StringRecord,
}

struct Header<'a> {
    row: &'a Row,
    columns: Vec<Option<Column>>,
    wiring: wiring::Columns,
}

pub fn read(document: &Document, args: &Sources, list: &mut MachineList) -> Result<(), String> {
    let file = &document.name;
    if let Some(line) = document.legacy_line {
        list.warnings.push(format!(
            "{file}:{line}: not Unicode, so the file is read as Windows-1252; \
             if it is from another code page, save it as CSV UTF-8"
        ));
    }
    let text = format!("{}\n{END_MARK}", document.text);
    let (separator, header_line) = find_header(&text).ok_or_else(|| {
        format!(
            "{file}: found no header with a column `address` or `BMC`; \
             start the file with a row such as `name,address,username,password`"
        )
    })?;
    let mut rows: Vec<_> = rows(&text, separator).take(MAX_ROWS + 2).collect();
    if rows.len() > MAX_ROWS + 1 {
        return Err(format!("{file} has more than {MAX_ROWS} rows; split it"));
    }
    if let Some(last) = rows.pop().filter(|last| last.cells != vec![END_MARK]) {
        let remedy = "put that cell in quotes, and double the quotes within it";
        return Err(format!("{file}:{}: a quote is never closed; {remedy}", last.line));
    }
    let (above, rows) = rows.split_at(rows.partition_point(|row| row.line < header_line));
    let Some((header, rows)) = rows.split_first() else { return Ok(()) };
    let header =
        Header::new(header, args).map_err(|cause| format!("{file}:{header_line}: {cause}"))?;

    let mut warn = |line, text: &str| list.warnings.push(format!("{file}:{line}: {text}"));
    if !above.is_empty() {
        warn(header_line, &format!("skipped {} above this header", count(above.len(), "row")));
    }
    if let Some(unused) = header.unused(rows) {
        let known = "name, address, driver, username, password, pin, uuid, serial, label:KEY, \
                     node IP, PDU, outlet, switch, switch port";
        warn(header_line, &format!("not used: {unused}; a column can be one of {known}"));
    }
    for (_, remark) in header.wiring.remarks().iter().filter(|(index, _)| is_filled(rows, *index)) {
        warn(header_line, remark);
    }
    let mut listed = Vec::new();
    for row in rows.iter().filter(|row| !row.trimmed().eq(header.row.trimmed())) {
        if header.may_hide_rows(row, separator) {
            warn(row.line, "a quoted cell runs over lines that look like rows; check its quotes");
        }
        if header.is_comment(row) {
            warn(row.line, "skipped, since it starts with `#`");
        } else {
            listed.push(row);
        }
    }
    for row in listed {
        let mut machine = Machine { origin: format!("{file}:{}", row.line), ..Machine::default() };
        let verdict = header.fill(&mut machine, row, args.driver);
        list.add(machine, verdict);
    }
    Ok(())
}

/// The separator and the line that give the most known columns.
fn find_header(text: &str) -> Option<(u8, usize)> {
    let separators = announced_separator(text).map_or(SEPARATORS.to_vec(), |only| vec![only]);
    let candidates = separators.into_iter().flat_map(|separator| {
        rows(text, separator).take(HEADER_ROWS).filter_map(move |row| {
            let known: Vec<_> = row.trimmed().filter_map(columns::meaning).collect();
            let is_data = |cell: &str| cell.contains("://") || cell.parse::<IpAddr>().is_ok();
            let is_header = known.contains(&Column::Address) && !row.trimmed().any(is_data);
            is_header.then_some((known.len(), separator, row.line))
        })
    });
    let best = candidates.min_by_key(|(known, _, line)| (Reverse(*known), *line));
    best.map(|(_, separator, line)| (separator, line))
}

/// Excel's first line `sep=;`.
fn announced_separator(text: &str) -> Option<u8> {
    let line = text.lines().next()?.trim_start_matches('"').as_bytes();
    let (word, [separator, ..]) = line.split_at_checked(4)? else { return None };
    (word.eq_ignore_ascii_case(b"sep=") && separator.is_ascii()).then_some(*separator)
}

/// The rows that hold anything.
fn rows(text: &str, separator: u8) -> impl Iterator<Item = Row> {
    let mut reader = csv::ReaderBuilder::new();
    reader.delimiter(separator).has_headers(false).flexible(true);
    // Text in memory, split at ASCII characters into rows of any length, gives no errors.
    let records = reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
    let records = records.skip(announced_separator(text).map_or(0, |_| 1));
    let rows = records.map(|cells| {
        // A record's position is before the empty lines that precede it.
        let (line, byte) = cells.position().map_or((0, 0), |at| (at.line(), at.byte()));
        let empty = text.as_bytes().iter().skip(byte as usize).take_while(|byte| **byte == b'\n');
        Row { line: line as usize + empty.count(), cells }
    });
    rows.filter(|row| row.width() > 0)
}

fn trim(cell: &str) -> &str {
    cell.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
}

fn is_filled(rows: &[Row], index: usize) -> bool {
    rows.iter().any(|row| !trim(row.cells.get(index).unwrap_or("")).is_empty())
}

impl Row {
    fn trimmed(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(trim)
    }

    /// Without the empty cells at its end.
    fn width(&self) -> usize {
        let filled = self.trimmed().enumerate().filter(|(_, cell)| !cell.is_empty());
        filled.last().map_or(0, |(index, _)| index + 1)
    }
}

impl<'a> Header<'a> {
    fn new(row: &'a Row, args: &Sources) -> Result<Self, String> {
        if row.width() > MAX_COLUMNS {
            return Err(format!("there are more than {MAX_COLUMNS} columns; remove some"));
        }
        let titles: Vec<_> = row.trimmed().take(row.width()).collect();
        let columns = columns::assign(&titles).map_err(|cause| printable(&cause))?;
        let rest = titles.into_iter().enumerate().filter(|(index, _)| columns[*index].is_none());
        let wiring = wiring::Columns::new(rest, args).map_err(|cause| printable(&cause))?;
        Ok(Self { row, columns, wiring })
    }

    fn uses(&self, index: usize) -> bool {
        self.columns.get(index).is_some_and(Option::is_some) || self.wiring.uses(index)
    }

    fn index(&self, column: &Column) -> Option<usize> {
        self.columns.iter().position(|known| known.as_ref() == Some(column))
    }

    /// The columns that hold something and have no meaning. They go by number, because
    /// in a file without a header, a row of data may have passed for one.
    fn unused(&self, rows: &[Row]) -> Option<String> {
        let unused = (0..self.columns.len()).filter(|at| !self.uses(*at) && is_filled(rows, *at));
        let names: Vec<_> = unused.map(|index| format!("column {}", index + 1)).collect();
        (!names.is_empty()).then(|| names.join(", "))
    }

    /// Two stray quotes make one cell of all the rows between them.
    fn may_hide_rows(&self, row: &Row, separator: u8) -> bool {
        let is_like_a_row =
            |cell: &str| cell.split(char::from(separator)).count() >= self.columns.len();
        row.cells.iter().any(|cell| cell.contains('\n') && is_like_a_row(cell))
    }

    /// In other columns, a value may well start with `#`.
    fn is_comment(&self, row: &Row) -> bool {
        let is_first = |column| self.index(column) == Some(0);
        (row.cells.len() == 1 || is_first(&Column::Name) || is_first(&Column::Address))
            && row.trimmed().next().is_some_and(|cell| cell.starts_with('#'))
    }

    /// In a row whose cells have slipped, a password could pass for something that is printed.
    fn check_shape(&self, row: &Row) -> Result<(), String> {
        let (own, expected) = (row.cells.len(), self.row.cells.len());
        let is_uneven = !(self.columns.len()..=expected).contains(&own);
        let has_secrets = self.index(&Column::Password).is_some() || self.wiring.has_secrets;
        if row.width() > self.columns.len() || (is_uneven && has_secrets) {
            return Err(format!(
                "it has {} for the header's {}; give one for each, and put quotes around a \
                 value that holds the separator",
                count(if is_uneven { own } else { row.width() }, "cell"),
                count(self.columns.len(), "column"),
            ));
        }
        let mut used = row.cells.iter().enumerate().filter(|(index, _)| self.uses(*index));
        if used.any(|(_, cell)| cell.starts_with(' ') && trim(cell).starts_with('"')) {
            return Err(
                "a space before a quote makes it part of the value; remove the space".into()
            );
        }
        Ok(())
    }

    fn fill(&self, machine: &mut Machine, row: &Row, protocol: Protocol) -> Result<(), String> {
        self.check_shape(row)?;
        let cell = |column| {
            Some(trim(row.cells.get(self.index(&column)?)?)).filter(|cell| !cell.is_empty())
        };
        machine.name = cell(Column::Name).map(Into::into);
        machine.username = cell(Column::Username).map(Into::into);
        machine.password = cell(Column::Password).map(Password::from_input);
        let is_padded = |row: &Row| {
            let cell = self.index(&Column::Password).and_then(|index| row.cells.get(index));
            cell.is_some_and(|cell| trim(cell) != cell)
        };
        if machine.password.is_some() && is_padded(row) && !is_padded(self.row) {
            machine.notes.push("the white space around its password is taken off".into());
        }
        for (column, value) in self.columns.iter().zip(row.trimmed()) {
            if let Some(Column::Label(key)) = column
                && !value.is_empty()
            {
                machine.labels.insert(key.clone(), value.into());
            }
        }

        let own = cell(Column::Driver).map(|word| Protocol::from_str(word, true)).transpose();
        let own = own.map_err(|_| "its driver is unknown; write `redfish` or `ipmi`")?;
        let address = cell(Column::Address).ok_or("it has no address; give its BMC's")?;
        machine.address = address::complete(address, own.unwrap_or(protocol))?;
        if own.is_some_and(|own| Some(own) != address::protocol(&machine.address)) {
            return Err("its address is for another driver than it names; correct one".into());
        }
        if let Some(pin) = cell(Column::Pin) {
            let wrong = "its pin is no SHA-256 fingerprint; write 64 hexadecimal digits";
            machine.tls = Tls::Pin(config::parse_pin(pin).ok_or(wrong)?);
        }
        self.wiring.fill(machine, &Vec::from_iter(row.trimmed()))?;
        identify(machine, cell(Column::Uuid), cell(Column::Serial))
    }
}

fn identify(machine: &mut Machine, uuid: Option<&str>, serial: Option<&str>) -> Result<(), String> {
    if let Some(uuid) = uuid {
        let uuid = SystemUuid::parse(uuid).map_err(|error| format!("its `uuid` is {error}"))?;
        machine.identity = Identity::new(uuid);
        if uuid.is_none() {
            machine.notes.push("its UUID is a placeholder, and is not used".into());
        }
    }
    let Some(serial) = serial else { return Ok(()) };
    if serial.contains(['E', 'e'])
        && serial.contains('+')
        && serial.replace(',', ".").parse::<f64>().is_ok()
    {
        return Err("a spreadsheet has rounded its serial number; retype it in a text cell".into());
    }
    if address::protocol(&machine.address) == Some(Protocol::Ipmi) {
        machine.notes.push("its serial number is not used, since IPMI cannot show one".into());
        return Ok(());
    }
    machine.identity = machine.identity.clone().with_serial(serial);
    if machine.identity.serial().is_none() {
        machine.notes.push("its serial number is a placeholder, and is not used".into());
    }
    Ok(())
}
