//! Redfish addresses, and their canonical places.

use url::{Url, form_urlencoded};

use crate::{Identity, SpecError, SpecField};

/// Paths that name the service, not a system.
const SERVICE_PATHS: [&str; 4] = ["", "/redfish", "/redfish/v1", "/redfish/v1/systems"];

pub(super) struct Address {
    /// The service root.
    pub(super) root: Url,
    /// The system, if the address names one.
    pub(super) system: Option<Url>,
    /// The outlet, if it names one of those.
    pub(super) outlet: Option<Url>,
    /// The name that the outlet must have.
    pub(super) outlet_name: Option<String>,
}

impl Address {
    /// No error quotes the address, which may hold a password.
    pub(super) fn parse(address: &str) -> Result<Self, SpecError> {
        let wrong = |cause: &str| {
            let form = "write redfish://HOST[:PORT][/redfish/v1/Systems/ID]";
            SpecError::new(SpecField::Address, format!("{cause}; {form}"))
        };
        let (scheme, rest) = address.split_once("://").unwrap_or_default();
        let transport = scheme.split_once('+').map_or("https", |(_, transport)| transport);
        let transport = transport.to_ascii_lowercase();
        if transport != "https" && transport != "http" {
            return Err(wrong("a Redfish scheme can only end in +https or +http"));
        }
        if rest.contains('@') {
            let message = "the address holds a user name or password; move them to `credentials`";
            return Err(SpecError::new(SpecField::Address, message));
        }
        let (rest, query) = rest.split_once('?').map_or((rest, None), |it| (it.0, Some(it.1)));
        // The URL parser would quietly repair these into some other address.
        if rest.contains(|c: char| c.is_whitespace() || c.is_control() || "\\#".contains(c)) {
            return Err(wrong("the address holds white space, a backslash or `#`"));
        }
        if rest.starts_with('/') {
            return Err(wrong("the address has no host"));
        }
        let url = Url::parse(&format!("{transport}://{rest}")).map_err(|error| {
            let bare_ipv6 = !rest.starts_with('[') && rest.matches(':').count() > 1;
            let hint = if bare_ipv6 { " (an IPv6 address goes in square brackets)" } else { "" };
            wrong(&format!("{error}{hint}"))
        })?;
        if url.port() == Some(0) {
            return Err(wrong("the port is 0"));
        }
        let mut root = url.clone();
        root.set_path("/redfish/v1/");
        let mut resource = url.clone();
        if url.path().ends_with('/') {
            resource.set_path(path(&url));
        }
        if names_outlet(&url) {
            let outlet_name = query.map(outlet_name).transpose()?;
            return Ok(Self { root, system: None, outlet: Some(resource), outlet_name });
        }
        if query.is_some() {
            return Err(wrong("the address holds a `?`, which only an outlet's may"));
        }
        let names_system = !SERVICE_PATHS.contains(&path(&url).to_ascii_lowercase().as_str());
        Ok(Self { root, system: names_system.then_some(resource), outlet: None, outlet_name: None })
    }

    /// `host:port`.
    pub(super) fn endpoint(&self) -> String {
        format!("{}:{}", host(&self.root), self.root.port_or_known_default().unwrap_or_default())
    }

    /// Without a path it is the identity that picks the machine, so that is part of the place.
    pub(super) fn place(&self, identity: &Identity) -> String {
        if let Some(resource) = self.system.as_ref().or(self.outlet.as_ref()) {
            return place(resource);
        }
        let uuid = identity.uuid().map(|uuid| ("uuid", uuid.to_string()));
        let serial = identity.serial().map(|serial| ("serial", serial.to_ascii_lowercase()));
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(uuid.into_iter().chain(serial)).finish();
        let separator = if query.is_empty() { "" } else { "?" };
        format!("{}{separator}{query}", service_place(&self.root))
    }
}

/// Whether the path ends in `/Outlets/ID`.
pub(super) fn names_outlet(url: &Url) -> bool {
    path(url).rsplit('/').nth(1).is_some_and(|list| list.eq_ignore_ascii_case("Outlets"))
}

fn outlet_name(query: &str) -> Result<String, SpecError> {
    let is_plain = !query.contains(|c: char| c.is_control() || c == '#');
    match &Vec::from_iter(form_urlencoded::parse(query.as_bytes()))[..] {
        [(key, name)] if is_plain && key == "name" && !name.trim().is_empty() => {
            Ok(name.trim().into())
        }
        _ => Err(SpecError::new(
            SpecField::Address,
            "an outlet's address takes only `?name=NAME`; write `&`, `+` and `#` in it as %26, %2B and %23",
        )),
    }
}

/// The place of the system or outlet at `url`.
pub(super) fn place(url: &Url) -> String {
    service_place(url) + path(url)
}

/// A URL's path without the trailing slashes that some BMCs add.
pub(super) fn path(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

/// HTTP and HTTPS on their usual ports lead to the same BMC.
fn service_place(url: &Url) -> String {
    match url.port() {
        None | Some(80 | 443) => format!("redfish://{}", host(url)),
        Some(port) => format!("redfish://{}:{port}", host(url)),
    }
}

fn host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_end_matches('.')
}
