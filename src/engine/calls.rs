//! Every call to a driver goes through here, to be limited in time, traced and counted.

use std::time::Duration;

use fencegate_drivers::{
    Barrier, Call, Command, Error, Gate, LogEntry, Permission, Reading, Switch, Urgency,
};

use crate::inventory::Device;
use crate::rules::Pace;
use crate::telemetry::Span;
use crate::views::{METERS, reason_for};

/// A call in which the device has `limit` for each of its requests.
pub fn begin(urgency: Urgency, limit: Duration) -> Call {
    Call::new(urgency, limit).renewed_up_to(Pace::MAX_CALL)
}

pub async fn read(device: &Device, call: &Call) -> Result<Reading, Error> {
    let (reading, span) = metered(names(device), "read", call, device.driver.read(call)).await?;
    span.tag("answer", &reading.raw);
    Ok(reading)
}

pub async fn check(device: &Device, call: &Call) -> Result<Permission, Error> {
    Ok(metered(names(device), "check", call, device.driver.check(call)).await?.0)
}

pub async fn switch(device: &Device, command: Command<'_>, call: &Call) -> Result<(), Error> {
    let action = if command.to == Switch::Off { "off" } else { "on" };
    metered(names(device), action, call, device.driver.switch(command, call)).await.map(drop)
}

pub async fn interrupt(
    device: &Device,
    place: &str,
    gate: &dyn Gate,
    call: &Call,
) -> Result<(), Error> {
    metered(names(device), "nmi", call, device.driver.interrupt(place, gate, call)).await.map(drop)
}

pub async fn event_log(device: &Device, call: &Call) -> Result<Vec<LogEntry>, Error> {
    Ok(metered(names(device), "log", call, device.driver.event_log(call)).await?.0)
}

pub async fn to_barrier<T>(
    barrier: &dyn Barrier,
    action: &'static str,
    call: &Call,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let profile = barrier.profile();
    Ok(metered((profile.driver, &profile.address), action, call, work).await?.0)
}

fn names(device: &Device) -> (&'static str, &str) {
    (device.driver.profile().driver, &device.driver.profile().address)
}

async fn metered<T>(
    (driver, address): (&'static str, &str),
    action: &'static str,
    call: &Call,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<(T, Span), Error> {
    let span = Span::of_outgoing(|| format!("{driver} {action}"));
    span.tag("device", address);
    let result = call.limited(work).await;
    METERS.device_called(driver, action, call.device_time(), result.as_ref().err());
    let answer = result.inspect_err(|it| span.fail(reason_for(it).name(), &it.to_string()))?;
    Ok((answer, span))
}
