//! A `ComputerSystem` resource, and what it says about the power.

use serde_json::Value;
use url::Url;

use super::address::{names_outlet, path, place};
use super::boot::boot;
use super::client::Client;
use super::outlet;
use super::reply::{Reply, bad_reply};
use crate::json::items;
use crate::secrets::Secrets;
use crate::{Boot, Call, Error, Identity, Power, SystemUuid};

#[derive(Clone)]
pub(super) struct System {
    /// Where it really is, after redirects.
    pub(super) url: Url,
    pub(super) identity: Identity,
    pub(super) reset: Option<ResetAction>,
    pub(super) etag: Option<String>,
    /// By the system's word alone.
    pub(super) power: Power,
    pub(super) raw: String,
    pub(super) boot: Option<Boot>,
    /// The chassis that it links to.
    pub(super) chassis: Vec<Url>,
    pub(super) is_likely_openbmc: bool,
}

#[derive(Clone)]
pub(super) struct ResetAction {
    /// `None` if it is missing, or leads to another host or system.
    pub(super) target: Option<Url>,
    /// The reset types listed inline.
    pub(super) types: Vec<String>,
    pub(super) info: Option<Url>,
}

impl System {
    pub(super) async fn fetch(client: &Client, url: &Url, call: &Call) -> Result<Self, Error> {
        Self::of(&client.get(url, call).await?, client.secrets())
    }

    pub(super) fn of(reply: &Reply, secrets: &Secrets) -> Result<Self, Error> {
        let json = &reply.json;
        let (own, chassis) = (reply.link(json), links(reply, "Chassis"));
        // A chassis, a manager or an outlet has a `PowerState` too.
        let is_outlet = json["Actions"][outlet::ACTION].is_object()
            || own.iter().chain([&reply.http.url]).any(names_outlet);
        if is_outlet || reply.is_of_type("ComputerSystem") == Some(false) {
            let kind =
                json["@odata.type"].as_str().filter(|_| !is_outlet).unwrap_or("PDU's outlet");
            let [path, kind] = [reply.http.url.path(), kind].map(|text| secrets.quote(text));
            return Err(bad_reply(format!("{path} is a {kind}, not a ComputerSystem"))
                .with_remedy("give the address no path, one under /redfish/v1/Systems, or for a feed one that ends in /Outlets/ID"));
        }
        let (mut power, mut raw) = power_state(secrets, &json["PowerState"]);
        // An empty slot says nothing about the blade that was in it.
        if power == Power::Off && json["Status"]["State"] == "Absent" {
            (power, raw) = (Power::Unknown, "Off, but Absent".into());
        }
        let reset = reset_action(reply, own.as_ref());
        // Some BMCs ignore the case of a path; their own spelling is the canonical one.
        let own = own.filter(|own| path(own) != path(&reply.http.url));
        let own = own.filter(|own| path(own).eq_ignore_ascii_case(path(&reply.http.url)));
        Ok(Self {
            url: own.unwrap_or_else(|| reply.http.url.clone()),
            identity: identity(json),
            reset,
            etag: reply.etag(),
            power,
            raw,
            boot: boot(json, secrets),
            is_likely_openbmc: is_likely_openbmc(reply, &chassis),
            chassis,
        })
    }

    pub(super) fn place(&self) -> String {
        place(&self.url)
    }
}

pub(super) fn power_state(secrets: &Secrets, state: &Value) -> (Power, String) {
    let Some(word) = state.as_str() else { return (Power::Unknown, "no PowerState".into()) };
    let power = match word {
        "Off" => Power::Off,
        "PoweringOn" | "PoweringOff" => Power::Changing,
        "Paused" | "Sleeping" | "Hibernating" => Power::Suspended,
        _ if word.eq_ignore_ascii_case("On") => Power::On,
        _ => return (Power::Unknown, secrets.quote(word)),
    };
    (power, word.into())
}

fn identity(system: &Value) -> Identity {
    let text = |key: &str| system[key].as_str().unwrap_or_default();
    let identity = Identity::new(SystemUuid::parse(text("UUID")).ok().flatten());
    // Dell's SKU is the service tag, which the operating system calls the serial
    // number. Anyone else's is a model number that many machines share.
    let is_dell = text("Manufacturer").to_ascii_lowercase().starts_with("dell");
    identity.with_serial(if is_dell { text("SKU") } else { "" }).with_serial(text("SerialNumber"))
}

pub(super) fn strings(list: &Value) -> Vec<String> {
    items(list).iter().filter_map(Value::as_str).map(str::to_owned).collect()
}

fn reset_action(system: &Reply, own_link: Option<&Url>) -> Option<ResetAction> {
    let action = &system.json["Actions"]["#ComputerSystem.Reset"];
    let resolve = |key: &str| system.http.resolve(action[key].as_str()?);
    let names = [Some(&system.http.url), own_link];
    let is_own = |target: &Url| match system_id(target) {
        Some(id) => names.iter().flatten().any(|name| system_id(name).is_none_or(|own| own == id)),
        None => true,
    };
    action.is_object().then(|| ResetAction {
        target: resolve("target").filter(is_own),
        types: strings(&action["ResetType@Redfish.AllowableValues"]),
        info: resolve("@Redfish.ActionInfo"),
    })
}

/// The path segment after `Systems`.
fn system_id(url: &Url) -> Option<&str> {
    url.path_segments()?.skip_while(|segment| !segment.eq_ignore_ascii_case("Systems")).nth(1)
}

pub(super) fn links(system: &Reply, key: &str) -> Vec<Url> {
    items(&system.json["Links"][key]).iter().filter_map(|link| system.link_here(link)).collect()
}

/// OpenBMC does not name itself. It is known by the usual names of its resources, and by
/// constants of its web server that a vendor has no option to change.
fn is_likely_openbmc(system: &Reply, chassis: &[Url]) -> bool {
    let named = |urls: &[Url], names: &[&str]| {
        urls.iter().any(|url| path(url).rsplit('/').next().is_some_and(|id| names.contains(&id)))
    };
    system.json["Oem"]["OpenBmc"].is_object()
        || system.json["Description"] == "Computer System"
        || system.json["SerialConsole"]["SSH"]["Port"] == 2200
        || named(std::slice::from_ref(&system.http.url), &["system", "System_0"])
        || named(chassis, &["chassis"])
        // Huawei links `Managers` in place of `ManagedBy`.
        || ["ManagedBy", "Managers"].iter().any(|key| named(&links(system, key), &["bmc", "BMC_0"]))
}
