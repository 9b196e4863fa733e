//! A machine's true state, and the faults that do not depend on a protocol.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use uuid::Uuid;

/// A power command that a device accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// Hard off.
    Off,
    /// On.
    On,
    /// Anything else, such as a graceful shutdown. It has no effect, as on a hung machine.
    Other,
    /// A non-maskable interrupt. It leaves the power as it is.
    Nmi,
}

/// An entry of a machine's event log.
#[derive(Clone, Debug)]
pub(crate) struct Event {
    pub(crate) time: SystemTime,
    pub(crate) severity: String,
    pub(crate) message: String,
}

/// What all views of a machine share, besides its power.
#[derive(Debug, Default)]
struct Past {
    resets: u32,
    is_booting: bool,
    events: Vec<Event>,
}

/// What a device says about the power, before it is put in a protocol's words.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Report {
    /// Running.
    On,
    /// Off.
    Off,
    /// On its way to on.
    PoweringOn,
    /// On its way to off.
    PoweringOff,
    /// Paused or asleep.
    Suspended,
    /// This very word, where the protocol has words.
    Word(String),
    /// No state at all.
    Missing,
}

/// How a device's readings depart from the truth.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lie {
    /// They do not.
    None,
    /// Every reading says off.
    AlwaysOff,
    /// The next so many readings say off.
    StrayOff(usize),
    /// For so long, readings show the state that the machine has now.
    Stale(Duration),
    /// The next readings are these.
    Script(Vec<Report>),
}

/// A simulated machine as one device sees it. Clones share everything, and
/// every fault can be changed while the device runs.
#[derive(Clone, Debug)]
pub struct Machine {
    on: watch::Sender<bool>,
    stalled: watch::Sender<bool>,
    view: Arc<Mutex<View>>,
    past: Arc<Mutex<Past>>,
}

#[derive(Debug, Default)]
struct View {
    uuid: String,
    serial: String,
    commands: Vec<Command>,
    delay: Duration,
    ignores_commands: bool,
    flap: Option<Duration>,
    dead: bool,
    script: VecDeque<Report>,
    /// A report that is repeated until the given time, or for ever.
    frozen: Option<(Report, Option<Instant>)>,
}

impl Default for Machine {
    fn default() -> Self {
        Self::new()
    }
}

impl Machine {
    /// A running machine with a random UUID and serial number, and no faults.
    pub fn new() -> Self {
        let uuid = Uuid::new_v4();
        let serial = format!("SIM{:08X}", uuid.as_fields().0);
        Self::viewing(watch::Sender::new(true), uuid.to_string(), serial)
    }

    /// The same machine for a second device: it shares the power, boots and events, but has
    /// its own faults, reported identity and command log.
    pub fn second_view(&self) -> Self {
        Self {
            past: self.past.clone(),
            ..Self::viewing(self.on.clone(), self.uuid(), self.serial())
        }
    }

    fn viewing(on: watch::Sender<bool>, uuid: String, serial: String) -> Self {
        let view = Arc::new(Mutex::new(View { uuid, serial, ..View::default() }));
        Self { on, stalled: watch::Sender::new(false), view, past: Arc::default() }
    }

    /// The UUID that the device reports.
    pub fn uuid(&self) -> String {
        self.view.lock().uuid.clone()
    }

    /// The serial number that the device reports.
    pub fn serial(&self) -> String {
        self.view.lock().serial.clone()
    }

    /// Changes what the device reports, as a swapped BMC does. Empty text is not reported.
    pub fn set_identity(&self, uuid: &str, serial: &str) {
        let mut view = self.view.lock();
        (view.uuid, view.serial) = (uuid.into(), serial.into());
    }

    /// Whether the machine is truly running.
    pub fn is_on(&self) -> bool {
        *self.on.borrow()
    }

    /// The power button: it acts at once, whatever the faults, and is not logged.
    pub fn set_on(&self, on: bool) {
        self.on.send_if_modified(|state| {
            self.past.lock().resets += u32::from(on && !*state);
            std::mem::replace(state, on) != on
        });
    }

    /// Starts a warm reboot: the power stays on, and a Redfish BMC shows a new reset time and the
    /// firmware at work, until [`finish_boot`](Self::finish_boot).
    #[doc(hidden)]
    pub fn reboot(&self) {
        let mut past = self.past.lock();
        (past.resets, past.is_booting) = (past.resets + 1, true);
    }

    /// The operating system runs again.
    #[doc(hidden)]
    pub fn finish_boot(&self) {
        self.past.lock().is_booting = false;
    }

    /// Adds an entry to the event log. `severity` is `OK`, `Warning` or `Critical`.
    #[doc(hidden)]
    pub fn log_event(&self, severity: &str, message: &str) {
        let (time, severity, message) = (SystemTime::now(), severity.into(), message.into());
        self.past.lock().events.push(Event { time, severity, message });
    }

    /// How many of the [`commands`](Self::commands) were NMIs.
    #[doc(hidden)]
    pub fn nmis(&self) -> usize {
        self.view.lock().commands.iter().filter(|command| **command == Command::Nmi).count()
    }

    /// Follows [`is_on`](Self::is_on).
    pub fn watch(&self) -> watch::Receiver<bool> {
        self.on.subscribe()
    }

    /// The commands that the device has accepted, oldest first, even those without effect.
    pub fn commands(&self) -> Vec<Command> {
        self.view.lock().commands.clone()
    }

    /// Commands take effect only after this time. Until then, readings show the old state.
    pub fn delay_commands(&self, delay: Duration) {
        self.view.lock().delay = delay;
    }

    /// Commands are accepted and do nothing.
    pub fn ignore_commands(&self, ignore: bool) {
        self.view.lock().ignores_commands = ignore;
    }

    /// The machine comes back on by itself, this long after each off command took effect.
    pub fn flap(&self, after: Option<Duration>) {
        self.view.lock().flap = after;
    }

    /// The device takes requests, and holds them until the stall ends.
    pub fn stall(&self, stalled: bool) {
        self.stalled.send_replace(stalled);
    }

    /// The device drops every request, and its connection.
    pub fn set_dead(&self, dead: bool) {
        self.view.lock().dead = dead;
    }

    /// Replaces the current lie.
    pub fn lie(&self, lie: Lie) {
        let mut view = self.view.lock();
        (view.script, view.frozen) = match lie {
            Lie::None => (VecDeque::new(), None),
            Lie::AlwaysOff => (VecDeque::new(), Some((Report::Off, None))),
            Lie::StrayOff(count) => (vec![Report::Off; count].into(), None),
            Lie::Stale(time) => {
                (VecDeque::new(), Some((self.truth(), Instant::now().checked_add(time))))
            }
            Lie::Script(reports) => (reports.into(), None),
        };
    }

    /// Waits out a stall, and says whether the device then answers.
    pub(crate) async fn answers(&self) -> bool {
        self.stalled.subscribe().wait_for(|stalled| !stalled).await.is_ok()
            && !self.view.lock().dead
    }

    /// How often it has been reset, and whether it is still booting.
    pub(crate) fn boot(&self) -> (u32, bool) {
        let past = self.past.lock();
        (past.resets, past.is_booting)
    }

    /// Oldest first.
    pub(crate) fn events(&self) -> Vec<Event> {
        self.past.lock().events.clone()
    }

    /// Takes one reading.
    pub(crate) fn report(&self) -> Report {
        let mut view = self.view.lock();
        match &view.frozen {
            Some((report, until)) if until.is_none_or(|end| Instant::now() < end) => report.clone(),
            _ => view.script.pop_front().unwrap_or_else(|| self.truth()),
        }
    }

    /// Logs a command, and carries it out as the faults allow.
    pub(crate) fn accept(&self, command: Command) {
        let mut view = self.view.lock();
        view.commands.push(command);
        if view.ignores_commands || matches!(command, Command::Other | Command::Nmi) {
            return;
        }
        let (on, delay) = (command == Command::On, view.delay);
        self.set_on_after(on, delay);
        if let Some(after) = view.flap.filter(|_| !on) {
            self.set_on_after(true, delay + after);
        }
    }

    fn set_on_after(&self, on: bool, delay: Duration) {
        if delay.is_zero() {
            return self.set_on(on);
        }
        let (machine, due) = (self.clone(), sleep(delay));
        tokio::spawn(async move {
            due.await;
            machine.set_on(on);
        });
    }

    fn truth(&self) -> Report {
        if self.is_on() { Report::On } else { Report::Off }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_delayed_off_takes_effect_late_and_a_flapping_machine_comes_back() {
        let (machine, start) = (Machine::new(), Instant::now());
        machine.delay_commands(2 * SECOND);
        machine.flap(Some(3 * SECOND));
        machine.accept(Command::Off);
        machine.watch().wait_for(|on| !on).await.unwrap();
        assert_eq!(start.elapsed(), 2 * SECOND);
        machine.watch().wait_for(|on| *on).await.unwrap();
        assert_eq!(start.elapsed(), 5 * SECOND);
    }

    #[tokio::test(start_paused = true)]
    async fn lies_run_out_and_do_not_reach_a_second_view() {
        let machine = Machine::new();
        machine.lie(Lie::StrayOff(1));
        assert_eq!(machine.second_view().report(), Report::On);
        assert_eq!([machine.report(), machine.report()], [Report::Off, Report::On]);

        machine.lie(Lie::Stale(SECOND));
        machine.second_view().set_on(false);
        assert_eq!(machine.report(), Report::On);
        tokio::time::advance(SECOND).await;
        assert_eq!(machine.report(), Report::Off);
    }
}
