//! Refusals, in sentences that are fit for a NodeFence's status.

use std::time::Duration;

use fencegate_proto::v1::{self as api, ErrorReason};

use super::time;
use crate::controller::cluster::clip;
use crate::controller::rules::{Cause, Refusal};

pub fn in_maintenance(maintenance: &api::Maintenance) -> Refusal {
    let api::Maintenance { target, actor, reason, expire_time, .. } = maintenance;
    let why = if reason.is_empty() { String::new() } else { format!(": {reason}") };
    let until = time(*expire_time);
    refusal(
        Cause::Gateway(ErrorReason::InMaintenance),
        &format!("the machine is in maintenance until {until:.0}, set by {actor}{why}"),
        &format!(
            "once it is safe to cut the power, an admin of the gateway can run \
             `fencegate maintenance {target} --end`"
        ),
    )
}

pub fn no_result(limit: Duration) -> Refusal {
    let message = format!("the gateway has had no result for {limit:?}");
    refusal(Cause::Slow, &message, "`fencegate history` shows what it has tried")
}

pub fn no_gateway(cause: &str) -> Refusal {
    let message = format!("cannot reach the gateway: {cause}");
    refusal(Cause::NoGateway, &message, "check that it runs, and the network on the way")
}

pub fn refusal(cause: Cause, message: &str, remedy: &str) -> Refusal {
    let sentences = [message, remedy].map(|text| {
        let mut text = clip(text.trim().trim_end_matches('.'), 600);
        // Only a plain word: a name or an address must stay as it is.
        if text.split(' ').next().is_some_and(|word| word.chars().all(|c| c.is_ascii_lowercase())) {
            text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        }
        if text.is_empty() { text } else { text + "." }
    });
    Refusal { cause, message: sentences.join(" ").trim().into(), left_nothing: false }
}
