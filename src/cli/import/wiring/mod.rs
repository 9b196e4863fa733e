//! What a machine is plugged into: its outlets and switch ports, and its own IP addresses.

mod addresses;
mod columns;
mod titles;

use std::path::Path;

pub use self::addresses::{Addresses, settle_addresses};
pub use self::columns::{Columns, MAX_SHOWN_TITLE};
pub use self::titles::is_about_a_link;
pub use self::titles::without_remarks;
use super::Sources;
use super::machines::{Password, Tls};

/// Of a machine's addresses, and of its links of one kind. The gateway takes no more.
const MAX_ENTRIES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Outlet,
    Port,
}

impl Kind {
    pub const ALL: [Self; 2] = [Self::Outlet, Self::Port];

    pub fn device(self) -> &'static str {
        match self {
            Self::Outlet => "PDU",
            Self::Port => "switch",
        }
    }

    pub fn socket(self) -> &'static str {
        match self {
            Self::Outlet => "outlet",
            Self::Port => "port",
        }
    }

    pub fn login_flag(self) -> &'static str {
        match self {
            Self::Outlet => "--pdu-login",
            Self::Port => "--switch-login",
        }
    }

    pub fn login_folder(self, args: &Sources) -> Option<&Path> {
        match self {
            Self::Outlet => args.pdu_login.as_deref(),
            Self::Port => args.switch_login.as_deref(),
        }
    }

    pub fn needs_login(self) -> String {
        let (device, flag) = (self.device(), self.login_flag());
        format!(
            "the {device} has no login; pass {flag}, or fill `{device} community`, or `{device} user`, \
             `{device} password` and `{device} privacy password`"
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Secret {
    Password,
    PrivacyPassword,
    Community,
}

impl Secret {
    pub const ALL: [Self; 3] = [Self::Password, Self::PrivacyPassword, Self::Community];

    /// The key under `credentials` that names its file.
    pub fn file_key(self) -> &'static str {
        match self {
            Self::Password => "passwordFile",
            Self::PrivacyPassword => "privacyPasswordFile",
            Self::Community => "communityFile",
        }
    }

    pub fn name(self) -> &'static str {
        self.file_key().trim_end_matches("File")
    }
}

#[derive(Clone, Default)]
pub struct Login {
    pub username: Option<String>,
    pub secrets: Vec<(Secret, Password)>,
}

/// An entry of a target's `feeds` or `ports`.
pub struct Link {
    pub kind: Kind,
    pub address: String,
    /// The address in the driver's canonical form.
    pub place: String,
    pub login: Login,
    pub tls: Tls,
}

impl Link {
    fn new(kind: Kind, address: String, login: Login) -> Self {
        Self { kind, address, place: String::new(), login, tls: Tls::Absent }
    }
}

/// Of a device's address.
pub fn host(address: &str) -> Option<String> {
    Some(address.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).into())
}
