//! What a `ComputerSystem` says about booting, in the standard's words and in its vendor's.

use jiff::Timestamp;
use serde_json::Value;

use crate::secrets::Secrets;
use crate::{Boot, BootStage};

/// A BMC that knows no time, or no reset, gives the start of 1970 in its own time zone.
const UNSET_UNTIL: i64 = 24 * 60 * 60;

/// `None` if it says nothing.
pub(super) fn boot(system: &Value, secrets: &Secrets) -> Option<Boot> {
    let (progress, oem) = (&system["BootProgress"], &system["Oem"]);
    // iLO 4 is `Hp`.
    let hpe = if oem["Hpe"].is_object() { &oem["Hpe"] } else { &oem["Hp"] };
    let words = [&progress["LastState"], &hpe["PostState"], &oem["Lenovo"]["SystemStatus"]];
    let mut words = words.into_iter().filter_map(Value::as_str);
    let word = words.clone().find(|word| stage(word) != BootStage::Unknown).or(words.next());

    let marker = time(&system["LastResetTime"])
        .or_else(|| Some(format!("boot {}", oem["Lenovo"]["NumberOfReboots"].as_u64()?)))
        .or_else(|| time(&hpe["PostDiscoveryCompleteTimeStamp"]))
        .or_else(|| time(&progress["LastStateTime"]));
    (word.is_some() || marker.is_some()).then(|| {
        let word = word.unwrap_or_default();
        Boot::new(stage(word), &secrets.quote(word), &marker.unwrap_or_default())
    })
}

/// Servers have shown `SystemHardwareInitializationComplete` and `InPostDiscoveryComplete` for as
/// long as their operating system ran, so those two say nothing.
fn stage(word: &str) -> BootStage {
    match word {
        "PrimaryProcessorInitializationStarted"
        | "BusInitializationStarted"
        | "MemoryInitializationStarted"
        | "SecondaryProcessorInitializationStarted"
        | "PCIResourceConfigStarted"
        | "SetupEntered" => BootStage::Booting,
        "OSBootStarted" | "OSRunning" => BootStage::Running,
        // HPE's.
        "Reset" | "InPost" | "InPostDiscoveryStart" => BootStage::Booting,
        "FinishedPost" => BootStage::Running,
        // Lenovo's.
        "SystemOn_StartingUEFI" | "SystemRunningInUEFI" | "SystemRunningInSetup" => {
            BootStage::Booting
        }
        "BootingOSOrInUndetectedOS" | "OSBooted" => BootStage::Running,
        _ => BootStage::Unknown,
    }
}

fn time(value: &Value) -> Option<String> {
    Some(timestamp(value)?.to_string())
}

pub(super) fn timestamp(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok().filter(|time: &Timestamp| time.as_second() > UNSET_UNTIL)
}
