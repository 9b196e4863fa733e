//! What a reading says about booting.

use fencegate_drivers::BootStage::{Booting, Running, Unknown};
use fencegate_drivers::Power;
use serde_json::json;

use super::{SYSTEM, start};

#[tokio::test]
async fn a_reboot_shows_in_the_stage_and_for_good_in_the_marker() {
    let (machine, _bmc, device) = start().await;
    let boot = async || device.read().await.unwrap().boot.unwrap();
    let before = boot().await;
    assert_eq!((before.stage, &before), (Running, &boot().await));
    machine.reboot();
    assert_eq!((boot().await.stage, device.power().await), (Booting, Power::On));
    machine.finish_boot();
    let after = boot().await;
    assert!(after.stage == Running && after.marker != before.marker, "{after:?}");
}

#[tokio::test]
async fn vendors_words_count_and_odd_ones_cost_no_reading() {
    let (_machine, bmc, device) = start().await;
    let (stuck, noon) = ("SystemHardwareInitializationComplete", "2024-07-03T12:00:00Z");
    let hpe = json!({"PostState": "InPost", "PostDiscoveryCompleteTimeStamp": noon});
    let lenovo = json!({"SystemStatus": "SystemRunningInUEFI", "NumberOfReboots": 7});
    for (progress, reset, oem, expected) in [
        (json!({"LastState": stuck}), json!(0), json!(0), Some((Unknown, None))),
        (json!({"LastState": "OEM"}), json!(""), json!({"Hpe": hpe}), Some((Booting, Some(noon)))),
        (json!([]), json!({}), json!({"Lenovo": lenovo}), Some((Booting, Some("boot 7")))),
        (json!(1), json!("2024-07-03T07:00:00-05:00"), json!(1), Some((Unknown, Some(noon)))),
        (json!({"LastState": 3}), json!("1970-01-01T00:00:00+00:00"), json!({"Hpe": []}), None),
    ] {
        bmc.patch(SYSTEM, json!({"BootProgress": null, "LastResetTime": null, "Oem": null}));
        bmc.patch(SYSTEM, json!({"BootProgress": progress, "LastResetTime": reset, "Oem": oem}));
        let reading = device.read().await.unwrap();
        let boot = reading.boot.as_ref().map(|boot| (boot.stage, boot.marker.as_deref()));
        assert_eq!((reading.power, boot), (Power::On, expected));
    }
}
