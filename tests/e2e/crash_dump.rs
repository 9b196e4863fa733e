//! A real NMI to a QEMU guest, and the real sender of kdump's messages.

use std::fs;
use std::time::Duration;

use fencegate_proto::v1::{CrashDump, EventKind, FenceRequest};
use serde_json::json;
use tokio::time::sleep;
use uuid::Uuid;

use crate::libvirt::config;
use crate::support::kdump::Sender;
use crate::support::libvirt::Libvirt;
use crate::support::{Gateway, eventually, fence_request};

/// A firmware of 64 KiB that writes `R` to the serial port when it is ready, and `N` for each NMI.
fn firmware() -> Vec<u8> {
    let start = [
        &[0x31, 0xc0][..],                     // xor ax, ax
        &[0x8e, 0xd8, 0x8e, 0xd0],             // mov ds, ax; mov ss, ax
        &[0xbc, 0x00, 0x70],                   // mov sp, 0x7000
        &[0xc7, 0x06, 0x08, 0x00, 0x00, 0x01], // mov word [8], 0x0100: the NMI's vector
        &[0xc7, 0x06, 0x0a, 0x00, 0x00, 0xf0], // mov word [10], 0xf000
        &[0xba, 0xf8, 0x03],                   // mov dx, 0x3f8
        &[0xb0, b'R', 0xee],                   // mov al, 'R'; out dx, al
        &[0xf4, 0xeb, 0xfd],                   // hlt, for ever
    ];
    let handler = [0xb0, b'N', 0xee, 0xcf]; // mov al, 'N'; out dx, al; iret
    let reset = [0xea, 0x00, 0x00, 0x00, 0xf0]; // jmp 0xf000:0
    let mut image = vec![0; 0x1_0000];
    for (at, code) in [(0, &start.concat()[..]), (0x100, &handler), (0xfff0, &reset)] {
        image[at..at + code.len()].copy_from_slice(code);
    }
    image
}

#[tokio::test]
async fn a_guest_gets_one_nmi_and_lives_until_its_messages_stop_even_across_a_restart() {
    let Some(sender) = Sender::find() else { return };
    let Some(mut libvirt) = Libvirt::stopped(Uuid::new_v4()) else { return };
    let [image, serial, guest] =
        ["firmware", "serial", "guest.xml"].map(|name| libvirt.folder().join(name));
    fs::write(&image, firmware()).unwrap();
    // Without a local APIC, which only a real firmware sets up, the NMI goes straight to the CPU.
    let hardware = format!(
        "<loader type='rom'>{}</loader></os>
         <cpu><model>qemu64</model><feature policy='disable' name='apic'/></cpu>
         <devices><serial type='file'><source path='{}'/></serial></devices>",
        image.display(),
        serial.display()
    );
    fs::write(&guest, fs::read_to_string(&guest).unwrap().replace("</os>", &hardware)).unwrap();
    libvirt.launch("").await;
    libvirt.define_and_start().await;
    let console = || fs::read_to_string(&serial).unwrap();
    eventually("the guest to start", async || console() == "R").await;

    let mut config = config(&libvirt, json!([{"address": libvirt.address()}]));
    config["kdump"] = json!("127.0.0.1:0");
    // They prolong a start, so that the fence resumes well before its end.
    let others = (0..5000).map(|n| {
        let device = json!({"address": format!("{}-{n}", libvirt.address())});
        json!({"name": format!("other-{n}"), "devices": [device], "probeInterval": "1h"})
    });
    config["targets"].as_array_mut().unwrap().extend(others);
    let mut gateway = Gateway::start(config).await;
    let crash_dump = Some(CrashDump {
        nmi: true,
        wait: Duration::from_secs(600).try_into().ok(),
        source_addresses: vec!["::ffff:127.0.0.1".into()],
    });
    let request = FenceRequest { crash_dump, ..fence_request("guest", "h") };
    let (mut client, first) = (gateway.client(), request.clone());
    tokio::spawn(async move { client.fence(first).await });
    eventually("the NMI to arrive", async || console() == "RN").await;

    gateway.restart().await;
    let (messages, api) = (sender.start(&gateway, "127.0.0.1"), gateway.api());
    let is_heard = async || api.events().await.iter().any(|it| it.kind() == EventKind::CrashDump);
    eventually("the messages to be heard", is_heard).await;
    sleep(Duration::from_secs(2)).await;
    assert!(libvirt.qemu().is_some());

    drop(messages);
    let proof = gateway.client().fence(request).await.unwrap().into_inner().confirmation.unwrap();
    assert_eq!((libvirt.qemu(), console().as_str()), (None, "RN"));
    assert!(proof.crash_dump.ends_with("kdump's messages came and stopped"), "{proof:?}");
    gateway.cli(&["history", "guest"]).await.exits(0).says("sending an NMI to qemu");
}
