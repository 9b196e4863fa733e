//! The only way out for a power command: behind the rules' permit and a durable write.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use fencegate_drivers::{Call, Error, ErrorKind, Gate, Switch};
use fencegate_proto::v1::{Action, Failure};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{Engine, calls};
use crate::rules::{Command, Copies, Purpose, permit};
use crate::views::{Attempts, Outcome, store_failure};

/// A command that has not gone out this long after its write began is abandoned:
/// the process may have been paused, and the decision may be out of date.
const SEND_LIMIT: Duration = Duration::from_secs(2);

/// How a command went. None of it says anything about the machine's power.
pub struct Sent {
    pub reply: Result<(), Error>,
    /// It went on the wire.
    pub went_out: bool,
}

/// Sends a command to the machine at `place`. It fails only if the rules forbid that; a
/// device's error is in [`Sent`].
pub async fn send(
    engine: Arc<Engine>,
    command: Command,
    place: String,
    call: Call,
    attempts: Arc<Attempts>,
) -> Outcome<Sent> {
    let began = engine.clock.now().wall;
    let gate = CommandGate { engine, command, call, attempts, began, books: Mutex::default() };
    let Command { request, purpose, source, .. } = &gate.command;
    let device = request.target.device(*source);
    let reply = match purpose.switch() {
        Some(to) => {
            let sending = fencegate_drivers::Command::new(to, &place, &gate);
            calls::switch(device, sending, &gate.call).await
        }
        None => calls::interrupt(device, &place, &gate, &gate.call).await,
    };
    let mut books = gate.books.lock();
    books.reply = Some(reply.clone());
    books.refusal.clone().map_or(Ok(Sent { reply, went_out: books.went_out }), Err)
}

/// Closes its books when it is dropped, which a deadline can do at any await.
struct CommandGate {
    engine: Arc<Engine>,
    command: Command,
    call: Call,
    attempts: Arc<Attempts>,
    began: Timestamp,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    copies: Copies,
    went_out: bool,
    /// The latest copy is on the books, and still waits for its write.
    is_waiting: bool,
    /// The driver says that the device turned the latest copy away.
    is_declined: bool,
    refusal: Option<Box<Failure>>,
    reply: Option<Result<(), Error>>,
}

impl CommandGate {
    fn refuse(&self, refusal: impl Into<Box<Failure>>) -> Error {
        withheld(self.books.lock().refusal.insert(refusal.into()))
    }

    fn retract(&self) {
        self.engine.state(|state| self.books.lock().copies.retract(state, &self.command));
    }
}

/// Makes the record of a command durable, soon enough for the command to go out.
pub async fn write_in_time(engine: &Engine, call: &Call) -> Outcome<()> {
    let limit = SEND_LIMIT + engine.journal.expected_delay();
    let send_by = Instant::now() + limit;
    match call.off_the_clock(timeout_at(send_by, engine.journal.flush())).await {
        Ok(written) if Instant::now() < send_by => written,
        _ => Err(store_failure(format!("a write took over {limit:.0?}"))),
    }
}

#[async_trait]
impl Gate for CommandGate {
    async fn open(&self) -> Result<(), Error> {
        let Self { engine, command, .. } = self;
        if std::mem::take(&mut self.books.lock().is_declined) {
            self.retract();
        }
        let added = engine.state(|state| self.books.lock().copies.add(state, command));
        added.map_err(|refusal| self.refuse(refusal))?;
        self.books.lock().is_waiting = true;
        let written = write_in_time(engine, &self.call).await;
        self.books.lock().is_waiting = false;
        let written = if command.purpose == Purpose::Breach { Ok(()) } else { written };
        // A release or a fence may have come during the write, and so may a new leader.
        (engine.state(|state| permit(state, command)).map_err(|refusal| self.refuse(refusal)))
            .and_then(|_| engine.journal.check_lease().map_err(|refusal| self.refuse(refusal)))
            .and_then(|()| written.map_err(|failure| withheld(&failure)))
            .inspect(|()| self.books.lock().went_out = true)
            .inspect_err(|_| self.retract())
    }

    fn declined(&self) {
        self.books.lock().is_declined = true;
    }
}

impl Drop for CommandGate {
    fn drop(&mut self) {
        let (books, command) = (self.books.get_mut(), &self.command);
        self.engine.state(|state| {
            if books.is_waiting
                || (books.is_declined && !may_have_been_passed_on(books.reply.as_ref()))
            {
                books.copies.retract(state, command);
            }
            books.copies.end(state, command);
        });
        let effect = books.copies.may_have_taken_effect();
        if !effect && (books.refusal.is_some() || books.reply.is_none()) {
            return;
        }
        let cut_short = || Err(Error::new(ErrorKind::TimedOut, "the call ended before the reply"));
        let error = books.reply.take().unwrap_or_else(cut_short).err();
        let action = match command.purpose.switch() {
            Some(Switch::Off) => Action::SwitchOff,
            Some(Switch::On) => Action::SwitchOn,
            None => Action::Nmi,
        };
        let address = command.request.target.address(command.source);
        self.attempts.record(address, action, self.began, error.as_ref(), effect);
    }
}

/// A front end also says "busy" when it has passed the command on and lost the answer.
fn may_have_been_passed_on(reply: Option<&Result<(), Error>>) -> bool {
    without!(DoubtBusy => return false);
    matches!(reply, Some(Err(error)) if error.kind() == ErrorKind::Busy)
}

pub fn withheld(failure: &Failure) -> Error {
    Error::new(ErrorKind::Withheld, format!("nothing was sent, because {}", failure.message))
        .with_remedy(&failure.remedy)
}
