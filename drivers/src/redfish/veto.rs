//! Lets a machine's own chassis veto its system's `Off`.
//!
//! On OpenBMC the system's `PowerState` is the state of the host's software. On x86 it turns
//! `Off` as soon as a `ForceOff` presses the power button, and only the chassis shows when the
//! power has gone. Vendors rename OpenBMC's resources, so every BMC's chassis is asked.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::chassis::{Chassis, Reader};
use super::client::Client;
use super::system::System;
use crate::{Call, Error, ErrorKind, Power, Reading, Switch, Urgency};

/// The longest that OpenBMC holds the power button down, by default.
const EARLY_OFF: Duration = Duration::from_secs(15);
/// How many chassis are asked in one reading.
const MAX_CHASSIS: usize = 8;
/// How often a check looks again at which chassis there are. A reading puts up with twice that
/// age, so that a fence finds the work done.
const RECHECK: Duration = Duration::from_secs(10 * 60);
/// The longest pause between two readings of one fence.
const NEXT_READING: Duration = Duration::from_secs(3);

pub(super) struct ChassisVeto {
    /// The configuration has turned the check off.
    is_skipped: bool,
    latest: Mutex<Latest>,
}

#[derive(Default)]
struct Latest {
    /// When the chassis were last asked, and whether the gateway had to wait for lack of one.
    asked: Option<(Instant, bool)>,
    /// When the latest reading ended, if a chassis agreed with its off and no command followed.
    agreed: Option<Instant>,
    /// The most chassis that have ever answered for the system.
    most_own: usize,
    /// An off was accepted, and the system has not said `Off` since.
    awaits_first_off: bool,
    /// A chassis has contradicted the system before.
    has_vetoed: bool,
}

impl Latest {
    /// Whether this `Off` is the first after a command, from a system that has a chassis to ask
    /// or to look for, and has never been contradicted by it.
    fn take_first_off(&mut self) -> bool {
        let has_one_to_ask = match self.asked {
            Some((_, must_wait)) => self.most_own > 0 && !must_wait,
            None => self.most_own == 0,
        };
        std::mem::take(&mut self.awaits_first_off) && has_one_to_ask && !self.has_vetoed
    }
}

/// What the chassis that hold only this system have said.
#[derive(Default)]
struct Answers {
    own: Vec<Chassis>,
    has_dead_link: bool,
    /// One that used to give a power state has given none.
    lacks_one: bool,
}

impl Answers {
    /// A chassis that may be a neighbour's can veto an `Off`, but its consent counts for nothing.
    fn surely_own(&self) -> usize {
        self.own.iter().filter(|chassis| !chassis.names_another_host()).count()
    }

    /// Whether only time can make up for an early `Off`.
    fn call_for_a_wait(&self, system: &System) -> bool {
        self.lacks_one
            || (self.surely_own() == 0 && (system.is_likely_openbmc || self.has_dead_link))
    }

    async fn add(
        &mut self,
        url: &Url,
        system: &System,
        reader: &mut Reader<'_>,
    ) -> Result<(), Error> {
        let reply = reader.get(url).await?;
        self.has_dead_link |= reply.is_none();
        let chassis = reply.and_then(|reply| Chassis::of(&reply, reader.client.secrets()));
        self.own.extend(chassis.filter(|chassis| chassis.holds_only(&system.url)));
        Ok(())
    }
}

impl ChassisVeto {
    pub(super) fn new(is_skipped: bool) -> Self {
        Self { is_skipped, latest: Mutex::default() }
    }

    /// The reading of a system that has just been fetched.
    pub(super) async fn reading(
        &self,
        system: &System,
        client: &Client,
        call: &Call,
    ) -> Result<Reading, Error> {
        let reading = |power, raw: &str, must_wait: bool| {
            Reading::new(power, raw, system.identity.clone(), system.place())
                .with_early_off(if must_wait { EARLY_OFF } else { Duration::ZERO })
        };
        if self.is_skipped {
            return Ok(reading(system.power, &system.raw, system.is_likely_openbmc));
        }
        let agreed = self.latest.lock().agreed.take();
        if system.power != Power::Off {
            if system.is_likely_openbmc && call.urgency() == Urgency::Routine {
                // Only so that a check can tell how long a fence will take. It reports any error.
                self.check(system, client, call).await.ok();
            }
            let must_wait = self.latest.lock().asked.is_some_and(|(_, must_wait)| must_wait);
            return Ok(reading(system.power, &system.raw, must_wait));
        }
        let may_spare = call.urgency() == Urgency::Fencing && !system.is_likely_openbmc;
        // The first off after a command cannot confirm, and the chassis is asked in the next.
        if self.latest.lock().take_first_off() && may_spare && !client.http.is_slow() {
            return Ok(Reading {
                next_asks_twice: self.latest.lock().most_own > 0,
                is_provisional: true,
                ..reading(Power::Off, &system.raw, false)
            });
        }
        // A confirmation takes two readings in a row, so the chassis still has its say in each.
        let spares_a_slow_request = agreed
            .is_some_and(|at| at.elapsed() < NEXT_READING + client.http.reply_time())
            && client.http.is_slow()
            && may_spare;
        if spares_a_slow_request {
            return Ok(reading(Power::Off, &system.raw, false));
        }
        let answers = self.ask(system, 2 * RECHECK, Reader::new(client, call)).await?;
        if let Some(Chassis { power, word, .. }) =
            answers.own.iter().find(|it| it.power != Power::Off)
        {
            self.latest.lock().has_vetoed = true;
            let raw = format!(
                "Off, but chassis {word} (if it never reads Off, set `chassisCheck: false`)"
            );
            return Ok(reading(*power, &raw, false));
        }
        self.latest.lock().agreed =
            (answers.surely_own() > 0 && !answers.lacks_one).then(Instant::now);
        Ok(reading(Power::Off, &system.raw, answers.call_for_a_wait(system)))
    }

    /// Notes that a command is going out, so that no earlier answer counts after it.
    pub(super) fn forget_agreement(&self) {
        self.latest.lock().agreed = None;
    }

    pub(super) fn note_accepted(&self, command: Switch) {
        self.latest.lock().awaits_first_off = command == Switch::Off;
    }

    /// Finds the chassis ahead of a fence, and fails if an off could not be confirmed.
    pub(super) async fn check(
        &self,
        system: &System,
        client: &Client,
        call: &Call,
    ) -> Result<(), Error> {
        let is_fresh = self.latest.lock().asked.is_some_and(|(at, _)| at.elapsed() < RECHECK);
        if self.is_skipped || is_fresh {
            return Ok(());
        }
        let ask = self.ask(system, RECHECK, Reader::in_spare_time(client, call));
        match ask.await {
            Err(error) if error.kind() != ErrorKind::Busy => Err(error),
            _ => Ok(()),
        }
    }

    async fn ask(
        &self,
        system: &System,
        max_age: Duration,
        mut reader: Reader<'_>,
    ) -> Result<Answers, Error> {
        let (mut answers, index) = (Answers::default(), &reader.client.service.chassis);
        let ask = async {
            for url in system.chassis.iter().take(MAX_CHASSIS) {
                answers.add(url, system, &mut reader).await?;
            }
            if answers.surely_own() == 0 {
                let found = index.find(&system.url, max_age, &mut reader).await?;
                for url in found.iter().take(MAX_CHASSIS) {
                    answers.add(url, system, &mut reader).await?;
                }
            }
            Ok(())
        };
        // Boxed, or it would double the size of every reading's future.
        let result = Box::pin(ask).await.map_err(unreadable);
        let mut latest = self.latest.lock();
        answers.lacks_one = answers.surely_own() < latest.most_own;
        latest.most_own = latest.most_own.max(answers.surely_own());
        let must_wait = answers.call_for_a_wait(system);
        latest.asked = result.is_ok().then(|| (Instant::now(), must_wait));
        result.map(|()| answers)
    }
}

fn unreadable(error: Error) -> Error {
    let kind = match error.kind() {
        // The login has just worked for the system.
        ErrorKind::Auth => ErrorKind::Device,
        kind @ (ErrorKind::Device | ErrorKind::Refused) => kind,
        _ => return error,
    };
    Error::new(kind, format!("the chassis must agree with an off, and cannot be read: {error}"))
        .with_remedy(
            "let the account read it; if the BMC never serves it, set `chassisCheck: false`",
        )
}
