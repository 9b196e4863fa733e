//! Asks the BMCs for their certificates and identities. It switches nothing.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use fencegate_drivers::{Call, Driver, Error, ErrorKind, Identity, Reading, Urgency};
use futures::{StreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;

use super::access::Access;
use super::machines::{Machine, MachineList, Tls};
use super::{Sources, address};
use crate::cli::output::{self, count};

const AT_ONCE: usize = 64;
const TICK: Duration = Duration::from_millis(200);

struct Probe<'a> {
    access: &'a Access<'a>,
    args: &'a Sources,
    /// Closed only at the end, since the machines of one chassis share a session.
    logged_in: Mutex<Vec<Arc<dyn Driver>>>,
}

pub async fn run(list: &mut MachineList, access: &Access<'_>, args: &Sources) {
    let probe = Probe { access, args, logged_in: Mutex::default() };
    let machines = mem::take(&mut list.machines);
    let bar = progress_bar(machines.len());
    let visits = stream::iter(machines).enumerate().map(async |(index, mut machine)| {
        let verdict = probe.visit(&mut machine).await;
        bar.inc(1);
        (index, machine, verdict)
    });
    // Unordered, so that a silent BMC holds up no other.
    let mut visited: Vec<_> = visits.buffer_unordered(AT_ONCE).collect().await;
    let drivers = stream::iter(probe.logged_in.into_inner());
    drivers.for_each_concurrent(AT_ONCE, async |driver| driver.close().await).await;
    bar.finish_and_clear();

    visited.sort_by_key(|(index, ..)| *index);
    for (_, machine, verdict) in visited {
        list.add(machine, verdict);
    }
}

fn progress_bar(total: usize) -> ProgressBar {
    let bar = ProgressBar::new(total as u64);
    if let Ok(style) = ProgressStyle::with_template("Asking BMCs {wide_bar} {pos}/{len} {elapsed}")
    {
        bar.set_style(style);
    }
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK);
    } else if total > 0 {
        output::note(format_args!("Asking {}", count(total, "BMC")));
    }
    bar
}

impl Probe<'_> {
    async fn visit(&self, machine: &mut Machine) -> Result<(), String> {
        let is_pinned = matches!(machine.tls, Tls::Pin(_));
        if self.args.pin && !is_pinned && address::has_certificate(&machine.address) {
            self.pin(machine).await?;
        }
        if self.args.identify {
            let driver = self.access.open(machine, true)?;
            self.logged_in.lock().push(Arc::clone(&driver));
            let reading = self.read(&*driver).await.map_err(|error| explain(&error, machine))?;
            record(machine, reading)?;
        }
        Ok(())
    }

    async fn pin(&self, machine: &mut Machine) -> Result<(), String> {
        use ErrorKind::{TimedOut, Unreachable, Untrusted};

        let Err(error) = self.read(&*self.access.open(machine, false)?).await else {
            return Ok(());
        };
        match (error.fingerprint(), error.kind()) {
            (Some(pin), _) => machine.tls = Tls::Pin(pin),
            (None, TimedOut | Unreachable | Untrusted) => return Err(explain(&error, machine)),
            // The BMC refused the login, so the TLS handshake before that had succeeded.
            (None, _) => {}
        }
        Ok(())
    }

    async fn read(&self, driver: &dyn Driver) -> Result<Reading, Error> {
        let call = Call::new(Urgency::Routine, self.args.timeout);
        call.limited(driver.read(&call)).await
    }
}

fn record(machine: &mut Machine, reading: Reading) -> Result<(), String> {
    let (listed, reported) = (&machine.identity, reading.identity);
    if !listed.unproven_by(&reported).is_empty() {
        return Err(format!(
            "it is listed with {listed}, but its BMC reports {reported}; \
             check that the address is this machine's"
        ));
    }
    machine.place = reading.place;
    match (reported.uuid(), reported.serial()) {
        (Some(uuid), _) => machine.set_uuid(listed.uuid().unwrap_or(uuid)),
        (None, serial) => {
            if listed.is_empty() {
                machine.identity = Identity::default().with_serial(serial.unwrap_or_default());
            }
            let note = "its BMC reports no UUID, so a caller that expects one, as the controller \
                        does, is refused until its device has `identity: unchecked`";
            machine.notes.push(note.into());
        }
    }
    Ok(())
}

/// The drivers' own remedies for these are about the configuration file.
fn explain(error: &Error, machine: &Machine) -> String {
    let remedy = match (error.fingerprint(), &machine.tls) {
        (Some(_), Tls::Pin(_)) => "no password was sent; check the address and the pin",
        (Some(_), _) => "no password was sent; pass --ca, or --pin to trust what each BMC shows",
        _ if error.remedy().contains("`deviceTimeout`") => {
            "check the BMC and the route to it; if it is only slow, raise --timeout"
        }
        _ => error.remedy(),
    };
    if remedy.is_empty() { error.to_string() } else { format!("{error}; {remedy}") }
}
