//! The reset type `Nmi`.

use fencegate_drivers::ErrorKind;
use fencegate_sim::Reply;
use serde_json::json;

use super::{answer, error, is_reset, offer, start};
use crate::support::{CountingGate, failure};

#[tokio::test]
async fn an_nmi_of_unknown_fate_is_not_sent_again() {
    let elsewhere = Reply::new(302).header("location", "/redfish/v1/Systems/1/Reset");
    for reply in [Reply::hang_up(), Reply::new(503), Reply::new(500), elsewhere] {
        let (machine, bmc, device) = start().await;
        answer(&bmc, 1, is_reset, reply.after_acting());
        let gate = CountingGate::default();
        device.interrupt(&device.place().await, &gate).await.unwrap_err();
        assert_eq!((machine.nmis(), gate.counts()), (1, (1, 0)));
    }
}

#[tokio::test]
async fn a_system_without_it_is_sent_nothing_else() {
    let (machine, bmc, device) = start().await;
    let gate = CountingGate::default();
    offer(&bmc, json!(["On", "ForceOff", "ForceRestart"]));
    let refused = device.interrupt(&device.place().await, &gate).await;
    assert!(failure(refused, ErrorKind::Refused).contains("offers no Nmi"));
    assert_eq!(gate.counts(), (0, 0));

    offer(&bmc, json!(null));
    answer(&bmc, 1, is_reset, error(400, "Base.1.0.ActionParameterValueNotInList", ""));
    failure(device.interrupt(&device.place().await, &gate).await, ErrorKind::Refused);
    assert_eq!((machine.commands(), gate.counts()), (vec![], (1, 1)));
}
