//! What a simulated system shows of its machine's past: its latest boot, and its event log.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Machine;

/// When every machine first started, by its BMC's clock.
const FIRST_START: Timestamp = Timestamp::constant(1_750_000_000, 0);

/// Adds to `system` whatever it does not have yet, so that a patch can replace it.
pub(super) fn add_to(system: &mut Value, path: &str, machine: &Machine) {
    let Some(system) = system.as_object_mut() else { return };
    let (resets, is_booting) = machine.boot();
    let state = match (machine.is_on(), is_booting) {
        (false, _) => "None",
        (true, true) => "MemoryInitializationStarted",
        (true, false) => "OSRunning",
    };
    let reset = FIRST_START + SignedDuration::from_mins(resets.into());
    system.entry("BootProgress").or_insert(json!({"LastState": state}));
    system.entry("LastResetTime").or_insert(reset.to_string().into());
    system.entry("LogServices").or_insert(json!({"@odata.id": format!("{path}/LogServices")}));
}

/// A resource of the log of the system at `system`. Entries are oldest first.
pub(super) fn log_resource(path: &str, system: &str, machine: &Machine) -> Option<Value> {
    let below = path.strip_prefix(system)?.strip_prefix("/LogServices")?;
    let link = |below: &str| json!({"@odata.id": format!("{system}/LogServices{below}")});
    let (below, query) = below.split_once('?').unwrap_or((below, ""));
    let parameter = |name: &str| {
        query.split('&').find_map(|pair| pair.strip_prefix(name)?.parse::<usize>().ok())
    };
    Some(match below {
        "" => json!({"Members": [link("/SEL")]}),
        "/SEL" => json!({"Id": "SEL", "Entries": link("/SEL/Entries")}),
        "/SEL/Entries" => {
            let events = machine.events();
            let entries = (1..).zip(&events).map(|(id, event)| {
                json!({
                    "Id": format!("{id}"),
                    "Created": Timestamp::try_from(event.time).unwrap_or_default().to_string(),
                    "Severity": event.severity,
                    "Message": event.message,
                })
            });
            let entries = entries.skip(parameter("$skip=").unwrap_or(0));
            let entries = Vec::from_iter(entries.take(parameter("$top=").unwrap_or(usize::MAX)));
            json!({"Members@odata.count": events.len(), "Members": entries})
        }
        _ => return None,
    })
}
