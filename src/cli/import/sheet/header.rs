//! A sheet's header, which turns each row into a machine.

use clap::ValueEnum;
use fencegate_drivers::{Identity, SystemUuid, printable};

use super::columns::{self, Column, Fit};
use super::doubts::{self, Doubts, Unused};
use super::rows::{Row, trim};
use crate::cli::import::Sources;
use crate::cli::import::address::{self, Protocol};
use crate::cli::import::endpoint::{self, Endpoint};
use crate::cli::import::machines::{Machine, Password, Tls};
use crate::cli::import::wiring::{self, MAX_SHOWN_TITLE};
use crate::cli::output::count;
use crate::config;

const MAX_COLUMNS: usize = 1_000;
/// Of a title, and of a cell that is used. No value in a configuration is longer.
const MAX_CELL_BYTES: usize = 8_192;
/// Words in a BMC's type which say that it is none.
const NO_BMCS: [&str; 14] = [
    "virsh", "libvirt", "vmware", "vsphere", "proxmox", "pve", "lxd", "apc", "pdu", "snmp", "amt",
    "ssh", "manual", "blade",
];

pub struct Header<'a> {
    row: &'a Row,
    columns: Vec<Option<Column>>,
    wiring: wiring::Columns,
    doubts: Doubts,
    /// How well the address's title fits.
    fit: Fit,
    /// What the user should know about the columns.
    pub remarks: Vec<String>,
}

impl<'a> Header<'a> {
    /// `rows` are those below it.
    pub fn new(row: &'a Row, rows: &[&Row], args: &Sources) -> Result<Self, String> {
        if row.cells.len() > MAX_COLUMNS {
            return Err(format!("there are more than {MAX_COLUMNS} columns; remove some"));
        }
        if row.cells.iter().any(|title| title.len() > MAX_CELL_BYTES) {
            return Err(format!("a title is over {MAX_CELL_BYTES} bytes; shorten it"));
        }
        let mut titles: Vec<_> = row.trimmed().collect();
        let is_name = |title: &&str| matches!(columns::interpret(title), Some((Column::Name, _)));
        if titles.iter().copied().filter(is_name).count() > 1 {
            for (index, title) in titles.iter_mut().enumerate() {
                if doubts::numbers_slots(title, rows.iter().filter_map(|row| row.cell(index))) {
                    *title = "";
                }
            }
        }
        let columns = columns::assign(&titles).map_err(|cause| printable(&cause))?;
        let rest = titles.into_iter().enumerate().filter(|(index, _)| columns[*index].is_none());
        let wiring = wiring::Columns::new(rest, args).map_err(|cause| printable(&cause))?;
        let (doubts, remarks) = Default::default();
        let mut header = Self { row, columns, wiring, doubts, fit: Fit::Loose, remarks };
        let rows = Vec::from_iter(rows.iter().copied().filter(|row| !header.is_comment(row)));
        header.weigh_unused(&rows)?;
        Ok(header)
    }

    fn weigh_unused(&mut self, rows: &[&Row]) -> Result<(), String> {
        let Some(address) = self.index(&Column::Address) else { return Ok(()) };
        let row = self.row;
        let title = |index| row.cell(index).unwrap_or_default();
        self.fit = columns::interpret(title(address)).map_or(Fit::Loose, |(_, fit)| fit);
        let is_filled = |index: &usize| rows.iter().any(|row| row.cell(*index).is_some());
        let unused = (0..self.columns.len()).filter(|at| !self.uses(*at)).filter(is_filled);
        let unused =
            unused.map(|index| Unused { index, title: title(index), name: self.name(index) });
        let mut unused = Vec::from_iter(unused);

        let (mut unknown, mut remarks) = (Vec::new(), Vec::new());
        for column in &unused {
            match self.wiring.remarks().iter().find(|(index, _)| *index == column.index) {
                Some((_, remark)) => remarks.push(remark.clone()),
                None => unknown.push(column.name.as_str()),
            }
        }
        if !unknown.is_empty() {
            let known = "name, address, BMC port, system ID, driver, username, password, pin, \
                         uuid, serial, rack, label:KEY, node IP, PDU, outlet, switch, switch port";
            let unknown = unknown.join(", ");
            remarks.insert(0, format!("not used: {unknown}; a column can be one of {known}"));
        }
        self.remarks = remarks;

        unused.retain(|column| !wiring::is_about_a_link(column.title));
        let mut addresses = rows.iter().filter_map(|row| row.cell(address));
        // A scheme such as ipmi:// shows that an address is a BMC's.
        if addresses.any(|cell| address::protocol(&cell.to_ascii_lowercase()).is_none()) {
            let own = self.name(address);
            if let Some(Unused { name, .. }) = doubts::rival(self.fit, &unused, rows) {
                return Err(format!(
                    "beside {name}, {own} may be the host's own address; \
                     call the column with the BMC's `BMC address`"
                ));
            }
            if self.fit == Fit::Loose {
                self.remarks.push(format!(
                    "{own} is taken for the BMC's address, not the host's; \
                     if that is right, call it `BMC address`"
                ));
            }
        }
        self.doubts = Doubts::new(&unused, rows, address);
        Ok(())
    }

    /// A column, for messages. In a file without a header, a row with a cell such as `ipmi` and a
    /// password passes for one, so titles are quoted only if more than that cell shows them to be.
    fn name(&self, index: usize) -> String {
        let is_proof = |(column, title): (&Option<Column>, &str)| match column {
            Some(Column::Address) => columns::after_bmc_word(&columns::letters(title)) != Some(""),
            other => matches!(other, Some(Column::Name | Column::Password | Column::Label(_))),
        };
        match self.row.cell(index) {
            Some(title) if self.columns.iter().zip(self.row.trimmed()).any(is_proof) => {
                format!("`{}`", printable(&String::from_iter(title.chars().take(MAX_SHOWN_TITLE))))
            }
            _ => format!("column {}", index + 1),
        }
    }

    fn uses(&self, index: usize) -> bool {
        self.columns.get(index).is_some_and(Option::is_some) || self.wiring.uses(index)
    }

    fn index(&self, column: &Column) -> Option<usize> {
        self.columns.iter().position(|known| known.as_ref() == Some(column))
    }

    fn cell<'r>(&self, row: &'r Row, column: &Column) -> Option<&'r str> {
        row.cell(self.index(column)?)
    }

    /// Two stray quotes make one cell of all the rows between them.
    pub fn may_hide_rows(&self, row: &Row, separator: u8) -> bool {
        let is_like_a_row =
            |cell: &str| cell.split(char::from(separator)).count() >= self.columns.len();
        row.cells.iter().any(|cell| cell.contains('\n') && is_like_a_row(cell))
    }

    /// In other columns, a value may well start with `#`.
    pub fn is_comment(&self, row: &Row) -> bool {
        let is_first = matches!(self.columns.first(), Some(Some(Column::Name | Column::Address)));
        (row.length == 1 || is_first) && row.cell(0).is_some_and(|cell| cell.starts_with('#'))
    }

    /// In a row whose cells have slipped, a password could pass for something that is printed.
    fn check_shape(&self, row: &Row) -> Result<(), String> {
        let is_uneven = !(self.columns.len()..=self.row.length).contains(&row.length);
        let has_secrets = self.index(&Column::Password).is_some() || self.wiring.has_secrets;
        if row.cells.len() > self.columns.len() || (is_uneven && has_secrets) {
            return Err(format!(
                "it has {} for the header's {}; give one for each, and put quotes around a \
                 value that holds the separator",
                count(if is_uneven { row.length } else { row.cells.len() }, "cell"),
                count(self.columns.len(), "column"),
            ));
        }
        for (index, cell) in row.cells.iter().enumerate().filter(|(index, _)| self.uses(*index)) {
            if cell.len() > MAX_CELL_BYTES {
                let name = self.name(index);
                return Err(format!("its {name} is over {MAX_CELL_BYTES} bytes; shorten it"));
            }
            if cell.starts_with(' ') && trim(cell).starts_with('"') {
                return Err(
                    "a space before a quote makes it part of the value; remove the space".into()
                );
            }
        }
        Ok(())
    }

    pub fn fill(&self, machine: &mut Machine, row: &Row, protocol: Protocol) -> Result<(), String> {
        self.check_shape(row)?;
        let cell = |column| self.cell(row, &column);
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

        self.endpoint(row)?.give_to(machine, protocol)?;
        if let Some(pin) = cell(Column::Pin) {
            let wrong = "its pin is no SHA-256 fingerprint; write 64 hexadecimal digits";
            machine.tls = Tls::Pin(config::parse_pin(pin).ok_or(wrong)?);
        }
        self.wiring.fill(machine, &Vec::from_iter(row.trimmed()))?;
        identify(machine, cell(Column::Uuid), cell(Column::Serial))?;
        self.doubts.check(row, machine)
    }

    fn endpoint<'r>(&self, row: &'r Row) -> Result<Endpoint<'r>, String> {
        let cell = |column| self.cell(row, &column);
        let port = |column| {
            let read = |(index, text)| {
                endpoint::parse_port(text).ok_or_else(|| {
                    format!(
                        "its {} is no number from 80 to 65535; correct it, or if the column is \
                         about a cable, put `label:` before its title",
                        self.name(index)
                    )
                })
            };
            self.index(&column).and_then(|at| Some((at, row.cell(at)?))).map(read).transpose()
        };
        let driver = cell(Column::Driver).map(|word| Protocol::from_str(word, true)).transpose();
        let driver = driver.map_err(|_| "its driver is unknown; write `redfish` or `ipmi`")?;
        let address = cell(Column::Address).ok_or("it has no address; give its BMC's")?;
        // An inventory that writes a mask has the address of an interface, which may be the host's.
        let bare = address::ip_of(address).filter(|_| self.fit > Fit::Plain);
        let of_type = protocol_of_type(cell(Column::Type).unwrap_or_default())?;
        Ok(Endpoint {
            address: bare.unwrap_or(address),
            protocol: driver.or(of_type.filter(|_| address::protocol(address).is_none())),
            port: port(Column::Port)?,
            ipmi_port: port(Column::IpmiPort)?,
            redfish_port: port(Column::RedfishPort)?,
            system: cell(Column::System),
        })
    }
}

/// `None` for a make or model, which speaks both.
fn protocol_of_type(text: &str) -> Result<Option<Protocol>, &'static str> {
    let text = text.to_lowercase();
    match (text.contains("ipmi"), text.contains("redfish")) {
        (true, false) => Ok(Some(Protocol::Ipmi)),
        (false, true) => Ok(Some(Protocol::Redfish)),
        (false, false) if NO_BMCS.iter().any(|word| text.contains(word)) => {
            Err("its type is no Redfish or IPMI BMC of its own; add it by hand")
        }
        _ => Ok(None),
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
    machine.set_serial(serial);
    Ok(())
}
