//! What a Redfish service's replies mean.

use serde_json::Value;
use url::Url;

use crate::http::Response;
use crate::json::items;
use crate::secrets::Secrets;
use crate::{Error, ErrorKind};

/// Message ids that mean "later", whatever status they come with.
const BUSY: [&str; 6] = [
    "CreateLimitReachedForResource",
    // iDRAC: no session slot.
    "RAC0218",
    // iDRAC: not ready.
    "SYS518",
    "ServiceInUnknownState",
    "ServiceTemporarilyUnavailable",
    "SessionLimitExceeded",
];

/// Message ids that mean that the action, or its reset type, is not offered.
const NOT_OFFERED: [&str; 3] =
    ["ActionNotSupported", "ActionParameterNotSupported", "ActionParameterValueNotInList"];

/// A reply of any status.
pub(super) struct Reply {
    pub(super) http: Response,
    /// `null` if the body is not JSON.
    pub(super) json: Value,
}

impl From<Response> for Reply {
    fn from(http: Response) -> Self {
        // One badly encoded asset tag must not hide the power state.
        let text = String::from_utf8_lossy(&http.body);
        let json = serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap_or_default();
        Self { http, json }
    }
}

/// A reply that makes no sense.
pub(super) fn bad_reply(message: impl AsRef<str>) -> Error {
    Error::new(ErrorKind::Device, message).with_remedy(
        "check that the address leads to a Redfish service, and its firmware is current",
    )
}

impl Reply {
    pub(super) fn status(&self) -> u16 {
        self.http.status.as_u16()
    }

    /// Where `{"@odata.id": …}` leads, unless that is outside the origin.
    pub(super) fn link(&self, value: &Value) -> Option<Url> {
        self.http.resolve(value["@odata.id"].as_str()?)
    }

    /// The same path on this BMC, which may call itself by another name than the inventory does.
    /// It is for reading only: a command must go where its link says, or nowhere.
    pub(super) fn link_here(&self, value: &Value) -> Option<Url> {
        self.http.resolve_here(value["@odata.id"].as_str()?)
    }

    /// Whether it is a resource of this type. `None` if it names no type.
    pub(super) fn is_of_type(&self, name: &str) -> Option<bool> {
        Some(self.json["@odata.type"].as_str()?.split(['#', '.']).any(|part| part == name))
    }

    pub(super) fn etag(&self) -> Option<String> {
        self.http.header("etag").or(self.json["@odata.etag"].as_str()).map(str::to_owned)
    }

    /// Whether an action was accepted. Some devices report that in an `error`.
    pub(super) fn is_success(&self) -> bool {
        self.http.status.is_success()
            && (!self.json["error"].is_object() || self.has_message(&["Success"]))
    }

    /// The link to the rest of a list.
    pub(super) fn next_page(&self) -> Option<&str> {
        let keys = ["Members@odata.nextLink", "@odata.nextLink"];
        keys.iter().find_map(|key| self.json[key].as_str().filter(|link| !link.is_empty()))
    }

    /// The reply itself, if it is a whole resource.
    pub(super) fn into_resource(self, secrets: &Secrets) -> Result<Self, Error> {
        if self.status() != 200 || self.json["error"].is_object() {
            return Err(self.error(secrets));
        }
        if !self.json.is_object() {
            let path = secrets.quote(self.http.url.path());
            return Err(bad_reply(format!("{path} is not a JSON object, or is nested too deeply")));
        }
        Ok(self)
    }

    /// The messages of an error or a task.
    fn messages(&self) -> impl Iterator<Item = &Value> {
        let error = &self.json["error"];
        let lists = [
            &error["@Message.ExtendedInfo"],
            &self.json["@Message.ExtendedInfo"],
            &self.json["Messages"],
        ];
        lists.into_iter().flat_map(items).chain([error])
    }

    pub(super) fn has_message(&self, ids: &[&str]) -> bool {
        self.messages().filter_map(message_id).any(|id| ids.contains(&id))
    }

    /// Whether the password or the token was turned away.
    pub(super) fn is_unauthenticated(&self) -> bool {
        self.status() == 401 || (self.status() == 403 && self.has_message(&["NoValidSession"]))
    }

    pub(super) fn is_busy(&self) -> bool {
        matches!(self.status(), 429 | 503) || self.has_message(&BUSY)
    }

    pub(super) fn is_not_offered(&self) -> bool {
        self.status() == 400 && self.has_message(&NOT_OFFERED)
    }

    /// The device's explanation, after a colon; empty if there is none. HTML is never quoted.
    pub(super) fn explanation(&self, secrets: &Secrets) -> String {
        let words = |message: &Value| {
            let text = message["Message"].as_str().or(message["message"].as_str());
            match (message_id(message), text) {
                (Some(id), Some(text)) => Some(format!("{id}: {text}")),
                (id, text) => id.or(text).map(str::to_owned),
            }
        };
        // Scrubbing an id that was cut at a dot could miss a secret that holds one.
        let leaks =
            |message: &&Value| full_message_id(message).is_some_and(|id| secrets.quote(id) != id);
        let all: Vec<String> =
            self.messages().filter(|message| !leaks(message)).filter_map(words).take(3).collect();
        let all: Vec<&str> =
            all.iter().map(String::as_str).filter(|text| *text != "GeneralError").collect();
        if all.is_empty() { String::new() } else { format!(": {}", secrets.quote(&all.join("; "))) }
    }

    /// The error that this reply stands for.
    pub(super) fn error(&self, secrets: &Secrets) -> Error {
        let mut detail = self.explanation(secrets);
        let (kind, remedy) = match self.status() {
            _ if self.is_busy() => {
                (ErrorKind::Busy, "try again later; if this recurs, look for other busy clients")
            }
            _ if self.has_message(&["OemLicenseNotPassed"]) => {
                (ErrorKind::Refused, "install the BMC's licence for Redfish, or use IPMI")
            }
            _ if self.has_message(&["PasswordChangeRequired"]) => {
                (ErrorKind::Refused, "log in to the BMC and change the account's first password")
            }
            status if status == 405 || status == 501 || self.is_not_offered() => {
                (ErrorKind::Refused, "update the BMC's firmware, or use IPMI")
            }
            300..=399 => {
                let location = secrets.quote(self.http.header("location").unwrap_or("nowhere"));
                detail = format!(", to {location}, which was not followed");
                (ErrorKind::Device, "use the scheme, host and port that the device serves")
            }
            400 if detail.is_empty() && self.http.url.domain().is_some() => (
                ErrorKind::Device,
                "an iDRAC answers so to a host name that it does not know: use its IP address, \
                 or register the name with `racadm set idrac.webserver.ManualDNSEntry NAME`",
            ),
            _ if self.is_unauthenticated() => {
                (ErrorKind::Auth, "give the device `credentials` with a user name and password")
            }
            403 => (ErrorKind::Refused, "give the account a role that may control power"),
            404 | 410 => (
                ErrorKind::NotFound,
                "check that Redfish is enabled, and the address's path; with none, it is discovered",
            ),
            _ => (ErrorKind::Device, "see the BMC's own log; restarting the BMC may help"),
        };
        let path = secrets.quote(self.http.url.path());
        let (status, reason) = (self.status(), self.http.status.canonical_reason());
        let status = reason.map_or(status.to_string(), |reason| format!("{status} {reason}"));
        Error::new(kind, format!("{path} answered {status}{detail}")).with_remedy(remedy)
    }
}

fn full_message_id(message: &Value) -> Option<&str> {
    // iLO 4 spells it `MessageID`.
    ["MessageId", "MessageID", "code"].iter().find_map(|key| message[key].as_str())
}

/// The last part of `Registry.1.0.Id`.
fn message_id(message: &Value) -> Option<&str> {
    full_message_id(message)?.rsplit('.').next()
}
