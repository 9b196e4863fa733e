//! The IPMI commands that the BMC knows. A reply is a completion code and its data.

use uuid::Uuid;

use super::Quirk;
use super::service::Service;
use super::wire::Request;
use crate::{Command, Report};

const CHASSIS: u8 = 0;
const APP: u8 = 6;
const STORAGE: u8 = 0x0a;
const OPERATOR: u8 = 3;
const LEVEL_EXCEEDS_LIMIT: u8 = 0x81;
const INVALID_COMMAND: u8 = 0xc1;
const NOT_PRESENT: u8 = 0xcb;
const INSUFFICIENT_PRIVILEGE: u8 = 0xd4;

impl Service {
    /// The commands that need no session.
    pub(super) fn describe(&self, request: &Request) -> Option<Vec<u8>> {
        match (request.netfn, request.command, request.data) {
            // Get Channel Authentication Capabilities
            (APP, 0x38, _) if self.settings.has(Quirk::FalseCapabilities) => {
                Some(vec![0, 1, 0, 0, 0, 0, 0, 0, 0])
            }
            (APP, 0x38, _) => {
                let kg = if self.settings.kg.is_some() { 0x20 } else { 0 };
                // IPMI 1.5 with MD5 is offered, as by most BMCs, but opens no session.
                let only_2 = self.settings.has(Quirk::OnlyIpmi2);
                let (types, versions) = if only_2 { (0x80, 0x02) } else { (0x84, 0x03) };
                Some(vec![0, 1, types, 0x04 | kg, versions, 0, 0, 0, 0])
            }
            // Get Channel Cipher Suites
            (APP, 0x54, _) => {
                let records = self.settings.suites.iter().flat_map(|suite| {
                    let [authentication, integrity, confidentiality] = suite.algorithms;
                    [0xc0, suite.id, authentication, 0x40 | integrity, 0x80 | confidentiality]
                });
                Some([0, 1].into_iter().chain(records).collect())
            }
            _ => None,
        }
    }

    pub(super) fn execute(&mut self, session: u32, request: &Request) -> Option<Vec<u8>> {
        let session = self.sessions.get_mut(&session)?;
        self.is_switching_off &= self.machine.is_on();
        Some(match (request.netfn, request.command, request.data) {
            (CHASSIS, 0x01, []) if self.is_switching_off => vec![0, 0x00, 0, 0],
            // Get Chassis Status has one bit for the power, and one for a fault in controlling it.
            (CHASSIS, 0x01, []) => match self.machine.report() {
                Report::Off | Report::PoweringOn => vec![0, 0x00, 0, 0],
                Report::On | Report::PoweringOff | Report::Suspended => vec![0, 0x01, 0, 0],
                Report::Word(_) => vec![0, 0x10, 0, 0],
                Report::Missing => vec![0],
            },
            // Chassis Control
            (CHASSIS, 0x02, _) if session.level < OPERATOR => vec![INSUFFICIENT_PRIVILEGE],
            (CHASSIS, 0x02, [action]) => {
                self.is_switching_off = *action == 0 && self.settings.has(Quirk::EarlyOff);
                self.machine.accept(match action {
                    0 => Command::Off,
                    1 => Command::On,
                    4 => Command::Nmi,
                    _ => Command::Other,
                });
                vec![0]
            }
            // Get SEL Entry
            (STORAGE, 0x43, [_, _, low, high, 0, _]) => {
                let id = u16::from_le_bytes([*low, *high]);
                sel_entry(&self.settings.sel, id).unwrap_or(vec![NOT_PRESENT])
            }
            // Get Device ID
            (APP, 0x01, []) => vec![0, 0x20, 0, 1, 0, 0x02, 0x80, 0, 0, 0, 0, 0],
            // Get System GUID
            (APP, 0x37, []) => match Uuid::try_parse(&self.machine.uuid()) {
                Ok(uuid) => [&[0][..], &uuid.to_bytes_le()].concat(),
                Err(_) => vec![INVALID_COMMAND],
            },
            // Set Session Privilege Level
            (APP, 0x3b, [level]) if *level > session.limit => vec![LEVEL_EXCEEDS_LIMIT],
            (APP, 0x3b, [level]) => {
                if *level != 0 {
                    session.level = *level;
                }
                vec![0, session.level]
            }
            _ => self.describe(request).unwrap_or(vec![INVALID_COMMAND]),
        })
    }
}

fn sel_entry(records: &[[u8; 16]], id: u16) -> Option<Vec<u8>> {
    let index = match id {
        0 => 0,
        0xffff => records.len().checked_sub(1)?,
        _ => records.iter().position(|record| record[..2] == id.to_le_bytes())?,
    };
    let next = records.get(index + 1).map_or([0xff; 2], |next| [next[0], next[1]]);
    Some([&[0][..], &next, records.get(index)?].concat())
}
