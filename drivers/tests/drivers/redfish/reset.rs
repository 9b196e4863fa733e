use std::time::Duration;

use fencegate_drivers::{ErrorKind, Switch};
use fencegate_sim::redfish::Bmc;
use fencegate_sim::{Command, Machine, Reply, Request};
use serde_json::{Value, json};

use super::{ALWAYS, SYSTEM, answer, at, error, is_reset, offer, patch_reset, start, start_with};
use crate::support::{CountingGate, failure, skip};

const INFO: &str = "/redfish/v1/Systems/1/ResetActionInfo";
pub(super) const TASK: &str = "/redfish/v1/TaskService/Tasks/1";

pub(super) fn offer_by_action_info(bmc: &Bmc, types: Value) {
    offer(bmc, json!(null));
    patch_reset(bmc, json!({"@Redfish.ActionInfo": INFO}));
    bmc.patch(INFO, json!({"Parameters": [{"Name": "ResetType", "AllowableValues": types}]}));
}

fn resets(bmc: &Bmc) -> Vec<Request> {
    bmc.take_requests().into_iter().filter(is_reset).collect()
}

fn wrong_state_replies() -> [Reply; 4] {
    let ilo4 = json!({"Messages": [{"MessageID": "iLO.0.10.InvalidOperationForSystemState"}]});
    [
        error(409, "IDRAC.2.8.PSU501", "Server is already powered OFF."),
        error(409, "Base.1.18.ActionParameterValueConflict", ""),
        error(400, "iLO.2.15.InvalidOperationForSystemState", ""),
        Reply::new(400).json(&ilo4),
    ]
}

#[tokio::test]
async fn an_off_is_one_post_of_force_off_with_the_headers_that_bmcs_need() {
    let (_machine, bmc, device) = start().await;
    device.switch(Switch::Off).await.0.unwrap();
    let [_read, reset] = &bmc.take_requests()[..] else { panic!("more than a read and a reset") };
    assert_eq!(reset.body, r#"{"ResetType":"ForceOff"}"#);
    for (name, value) in [
        ("accept", Some("application/json")),
        ("content-type", Some("application/json")),
        ("odata-version", Some("4.0")),
        ("connection", Some("keep-alive")),
        ("accept-encoding", None),
        ("if-match", None),
    ] {
        assert_eq!(reset.header(name), value, "{name}");
    }
}

#[tokio::test]
async fn nothing_stands_in_for_force_off_and_force_on_stands_in_for_on() {
    for list in [offer, offer_by_action_info] {
        let (machine, bmc, device) = start().await;
        list(&bmc, json!(["GracefulShutdown", "PushPowerButton", "Off", "ForceOn"]));
        let (result, gate) = device.switch(Switch::Off).await;
        assert!(failure(result, ErrorKind::Refused).contains("no ForceOff"));
        failure(device.check().await, ErrorKind::Refused);
        assert!(gate.counts() == (0, 0) && resets(&bmc).is_empty());

        machine.set_on(false);
        device.switch(Switch::On).await.0.unwrap();
        assert!(machine.is_on() && resets(&bmc)[0].body.contains("ForceOn"));
    }
}

#[tokio::test]
async fn force_off_is_sent_when_the_list_is_missing_unreadable_or_follows_the_state() {
    let quirks: [fn(&Bmc, &Machine); 3] = [
        |bmc, _| offer(bmc, json!(null)),
        |bmc, _| {
            offer_by_action_info(bmc, json!(["ForceOff"]));
            answer(bmc, ALWAYS, at(INFO), Reply::new(401));
        },
        |bmc, machine| {
            machine.set_on(false);
            offer(bmc, json!(["On"]));
            answer(bmc, 1, is_reset, Reply::new(204));
        },
    ];
    for quirk in quirks {
        let (machine, bmc, device) = start().await;
        quirk(&bmc, &machine);
        device.switch(Switch::Off).await.0.unwrap();
        assert!(!machine.is_on() && resets(&bmc)[0].body.contains("ForceOff"));
    }
}

#[tokio::test]
async fn a_target_on_another_host_or_system_gets_no_command() {
    let (bystander, elsewhere, _) = start().await;
    let action = "Actions/ComputerSystem.Reset";
    for target in [
        format!("http://{}{SYSTEM}/{action}", elsewhere.socket_address()),
        format!("/redfish/v1/Systems/2/{action}"),
    ] {
        let (_machine, bmc, device) = start().await;
        patch_reset(&bmc, json!({"target": target}));
        failure(device.switch(Switch::Off).await.0, ErrorKind::Device);
        assert!(resets(&bmc).is_empty() && bystander.is_on());
    }
}

#[tokio::test]
async fn a_wrong_state_reply_is_fine_when_the_machine_is_already_there() {
    for reply in wrong_state_replies() {
        let (machine, bmc, device) = start().await;
        answer(&bmc, ALWAYS, is_reset, reply);
        let (result, gate) = device.switch(Switch::On).await;
        assert_eq!((result, gate.counts()), (Ok(()), (1, 1)));
        machine.set_on(false);
        assert_eq!(device.switch(Switch::Off).await.0, Ok(()));
    }
}

#[tokio::test]
async fn a_wrong_state_reply_just_after_a_power_change_is_waited_out() {
    let (machine, bmc, device) = start().await;
    let [_, _, ilo, _] = wrong_state_replies();
    answer(&bmc, 1, is_reset, ilo.clone());
    device.switch(Switch::Off).await.0.unwrap();
    assert_eq!(machine.commands(), [Command::Off]);

    machine.set_on(true);
    answer(&bmc, ALWAYS, is_reset, ilo);
    failure(device.switch(Switch::Off).await.0, ErrorKind::Busy);
}

#[tokio::test]
async fn an_on_that_comes_too_soon_after_an_off_is_declined_and_works_later() {
    let (machine, bmc, device) = start().await;
    bmc.refuse_on_after_off(Duration::from_secs(60));
    device.switch(Switch::Off).await.0.unwrap();
    let (result, gate) = device.switch(Switch::On).await;
    assert!(failure(result, ErrorKind::Device).contains("ActionParameterValueConflict"));
    assert_eq!((gate.counts(), machine.is_on()), ((1, 1), false));

    skip(Duration::from_secs(60)).await;
    device.switch(Switch::On).await.0.unwrap();
    assert!(machine.is_on());
}

#[tokio::test]
async fn only_a_reply_that_certainly_did_nothing_declines_a_power_on() {
    let (machine, bmc, device) = start().await;
    machine.set_on(false);
    for (reply, kind, outstanding) in [
        (error(403, "SMC.1.0.OemLicenseNotPassed", ""), ErrorKind::Refused, 0),
        (error(400, "Base.1.0.ActionParameterValueNotInList", ""), ErrorKind::Refused, 0),
        (Reply::new(404), ErrorKind::NotFound, 0),
        (Reply::new(405), ErrorKind::Refused, 0),
        (Reply::new(415), ErrorKind::Device, 0),
        (Reply::new(303).header("location", SYSTEM), ErrorKind::Device, 1),
        (error(200, "Base.1.0.InternalError", ""), ErrorKind::Device, 1),
        (error(400, "Base.1.0.GeneralError", ""), ErrorKind::Device, 1),
        (error(500, "IDRAC.2.8.SYS518", "not ready"), ErrorKind::Busy, 1),
        (Reply::new(302).header("location", TASK), ErrorKind::Device, 1),
        (Reply::new(429), ErrorKind::Busy, 1),
        (Reply::new(501), ErrorKind::Refused, 1),
        (Reply::new(502), ErrorKind::Device, 1),
        (Reply::new(503), ErrorKind::Busy, 1),
        (Reply::new(504).body("<html>"), ErrorKind::Device, 1),
        (Reply::hang_up(), ErrorKind::Unreachable, 1),
    ] {
        answer(&bmc, 1, is_reset, reply.clone());
        let (result, gate) = device.switch(Switch::On).await;
        failure(result, kind);
        assert_eq!((resets(&bmc).len(), gate.outstanding()), (1, outstanding), "{reply:?}");
    }
}

#[tokio::test]
async fn ilos_success_in_an_error_object_is_a_success() {
    let (_machine, bmc, device) = start().await;
    answer(&bmc, 1, is_reset, error(200, "Base.1.4.Success", "").after_acting());
    assert_eq!(device.switch(Switch::Off).await.0, Ok(()));
}

#[tokio::test]
async fn an_off_whose_connection_broke_is_sent_again_through_the_gate() {
    let (machine, bmc, device) = start().await;
    answer(&bmc, 1, is_reset, Reply::hang_up());
    let (result, gate) = device.switch(Switch::Off).await;
    assert_eq!((result, gate.counts(), machine.is_on()), (Ok(()), (2, 0), false));
}

#[tokio::test]
async fn an_off_is_not_sent_again_to_a_machine_that_has_taken_the_address_over() {
    let other = ("7d3f0c52-9a41-4e8b-b6d2-51c0e7a9f384", "OTHER");
    for (reply, (uuid, serial), kind) in [
        (Reply::hang_up(), other, ErrorKind::WrongMachine),
        (Reply::new(409), other, ErrorKind::WrongMachine),
        (Reply::new(412), other, ErrorKind::WrongMachine),
        (Reply::hang_up(), ("", ""), ErrorKind::Device),
    ] {
        let (machine, bmc, device) = start().await;
        let (successor, mut replies) = (machine.clone(), Some(reply));
        bmc.intercept(move |request| {
            let reply = replies.take_if(|_| is_reset(request))?;
            successor.set_identity(uuid, serial);
            Some(reply)
        });
        failure(device.switch(Switch::Off).await.0, kind);
        assert!(machine.is_on());
    }
}

#[tokio::test]
async fn an_off_whose_reply_was_lost_is_sent_again_only_if_no_effect_shows() {
    for (was_on, copies) in [(true, 1), (false, 2)] {
        let (machine, bmc, device) = start().await;
        machine.set_on(was_on);
        answer(&bmc, 1, is_reset, Reply::hang_up().after_acting());
        let (result, gate) = device.switch(Switch::Off).await;
        assert_eq!((result, gate.counts()), (Ok(()), (copies, 0)));
    }
}

#[tokio::test]
async fn a_read_only_account_is_refused() {
    let (machine, _bmc, device) = start_with(Bmc::builder().read_only()).await;
    let (result, gate) = device.switch(Switch::Off).await;
    assert!(failure(result, ErrorKind::Refused).contains("role"));
    assert!(machine.is_on() && gate.outstanding() == 0);
}

#[tokio::test]
async fn an_etag_goes_out_only_when_it_is_demanded() {
    for (demand, wanted) in [(428, r#"W/"7""#), (428, r#""7""#), (412, r#"W/"7""#), (412, "*")] {
        let (machine, bmc, device) = start().await;
        bmc.patch(SYSTEM, json!({"@odata.etag": r#"W/"7""#}));
        bmc.intercept(move |request| match request.header("if-match") {
            None => is_reset(request).then(|| Reply::new(demand)),
            Some(tag) => (tag != wanted).then(|| Reply::new(412)),
        });
        let (result, gate) = device.switch(Switch::Off).await;
        assert_eq!((result, gate.outstanding(), machine.is_on()), (Ok(()), 1, false));
        assert_eq!(resets(&bmc).last().unwrap().header("if-match"), Some(wanted));
    }
}

#[tokio::test]
async fn a_task_is_followed_to_its_end_and_its_failure_is_reported() {
    let task = |state: &str, status: &str| {
        let messages = json!([{"MessageId": "Base.1.0.InternalError", "Message": "relay stuck"}]);
        Reply::new(200)
            .json(&json!({"TaskState": state, "TaskStatus": status, "Messages": messages}))
    };
    let (_machine, bmc, device) = start().await;
    answer(&bmc, ALWAYS, is_reset, Reply::new(202).header("location", TASK));
    for (end, fails) in [
        (task("Completed", "OK"), false),
        (Reply::new(204), false),
        (Reply::new(404), false),
        (task("Exception", "Warning"), true),
        (task("Completed", "Critical"), true),
        (error(500, "Base.1.0.InternalError", "relay stuck"), true),
    ] {
        answer(&bmc, 1, at(TASK), end);
        answer(&bmc, 1, at(TASK), if fails { task("Running", "OK") } else { Reply::new(202) });
        let (result, gate) = device.switch(Switch::On).await;
        assert_eq!(gate.counts(), (1, 0));
        assert_eq!(
            result.err().map(|e| e.to_string().contains("relay stuck")),
            fails.then_some(true)
        );
    }
}

#[tokio::test]
async fn a_task_that_fails_late_is_reported_when_the_off_is_repeated() {
    let (_machine, bmc, device) = start().await;
    answer(&bmc, ALWAYS, is_reset, Reply::new(202).header("location", TASK));
    answer(&bmc, ALWAYS, at(TASK), error(500, "Base.1.0.InternalError", "relay stuck"));
    answer(&bmc, 2, at(TASK), Reply::new(202));
    assert_eq!(device.switch(Switch::Off).await.0, Ok(()));
    assert!(failure(device.switch(Switch::Off).await.0, ErrorKind::Device).contains("relay stuck"));
}

#[tokio::test]
async fn a_task_that_outlasts_the_call_is_still_an_accepted_command() {
    let (_machine, bmc, device) = start().await;
    answer(&bmc, 1, is_reset, Reply::new(202).header("location", TASK));
    answer(&bmc, ALWAYS, at(TASK), Reply::new(202));
    let (place, gate) = (device.place().await, CountingGate::default());
    let brief = device.within(Duration::from_secs(4));
    assert_eq!(brief.switch_at(Switch::Off, &place, &gate).await, Ok(()));
}
