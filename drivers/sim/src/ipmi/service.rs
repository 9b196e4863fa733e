//! The BMC's state, and where each datagram goes.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::Instant;

use super::wire::{self, Keys, PROTECTED, RMCP, Request, Suite, frame, number_at};
use super::{Answer, Counts, Quirk};
use crate::Machine;

const IDLE_TIME_OUT: Duration = Duration::from_secs(60);
/// How far a packet's number may be from the highest so far.
const WINDOW: u32 = 16;

type Hook = Box<dyn FnMut(u8, u8) -> Option<Answer> + Send>;

pub(super) struct Settings {
    pub(super) username: String,
    pub(super) password: String,
    pub(super) kg: Option<Vec<u8>>,
    pub(super) privilege_limit: u8,
    pub(super) suites: Vec<Suite>,
    pub(super) session_slots: usize,
    pub(super) quirks: Vec<Quirk>,
    pub(super) sel: Vec<[u8; 16]>,
}

impl Settings {
    pub(super) fn has(&self, quirk: Quirk) -> bool {
        self.quirks.contains(&quirk)
    }
}

pub(super) struct Service {
    pub(super) settings: Settings,
    pub(super) machine: Machine,
    pub(super) sessions: HashMap<u32, Session>,
    pub(super) hooks: Vec<Hook>,
    pub(super) counts: Counts,
    /// It has accepted an off that has not yet taken effect, and says off already.
    pub(super) is_switching_off: bool,
}

pub(super) struct Session {
    pub(super) console_id: u32,
    pub(super) suite: Suite,
    /// The highest level that it may have.
    pub(super) limit: u8,
    pub(super) level: u8,
    pub(super) challenge: Option<Challenge>,
    /// Set once it is active.
    pub(super) keys: Option<Keys>,
    last_used: Instant,
    received: BTreeSet<u32>,
    sent: u32,
}

pub(super) struct Challenge {
    pub(super) console_random: Vec<u8>,
    pub(super) bmc_random: [u8; 16],
    /// The role, the name's length and the name.
    pub(super) user: Vec<u8>,
}

impl Session {
    pub(super) fn new(console_id: u32, suite: Suite, limit: u8) -> Self {
        Self {
            console_id,
            suite,
            limit,
            level: limit.min(2),
            challenge: None,
            keys: None,
            last_used: Instant::now(),
            received: BTreeSet::from([0]),
            sent: 0,
        }
    }
}

impl Service {
    pub(super) fn new(settings: Settings, machine: Machine) -> Self {
        let (sessions, hooks, counts) = Default::default();
        Self { settings, machine, sessions, hooks, counts, is_switching_off: false }
    }

    pub(super) fn answer(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        self.sessions.retain(|_, session| session.last_used.elapsed() < IDLE_TIME_OUT);
        let kind = match datagram.strip_prefix(&RMCP)? {
            // IPMI 1.5, outside a session.
            [0, 0, 0, 0, 0, 0, 0, 0, 0, length, message @ ..] => {
                let reply = self.outside_session(message.get(..usize::from(*length))?)?;
                return Some([&datagram[..13], &[reply.len() as u8], &reply].concat());
            }
            [6, kind, ..] => *kind,
            _ => return None,
        };
        let payload = wire::payload(datagram)?;
        let (kind, mut reply) = match (kind, number_at(datagram, 6)?) {
            (PROTECTED, id) => return self.inside_session(id, datagram),
            (0x00, 0) => (0x00, self.outside_session(payload)?),
            (0x10, 0) => (0x11, self.open_session(payload)?),
            (0x12, 0) => (0x13, self.rakp1(payload)?),
            (0x14, 0) => (0x15, self.rakp3(payload)?),
            _ => return None,
        };
        if let (0x13 | 0x15, [tag, 1..=0xff, rest @ ..]) = (kind, &mut reply[..])
            && self.settings.has(Quirk::UntaggedRefusals)
        {
            *tag = 0;
            rest.fill(0);
        }
        Some(frame(kind, 0, 0, &reply))
    }

    fn outside_session(&self, message: &[u8]) -> Option<Vec<u8>> {
        let request = Request::parse(message)?;
        Some(request.reply(&self.describe(&request)?, self.settings.has(Quirk::BadChecksums)))
    }

    fn inside_session(&mut self, id: u32, datagram: &[u8]) -> Option<Vec<u8>> {
        let session = self.sessions.get_mut(&id)?;
        let message = session.keys.as_ref()?.open(datagram)?;
        let number = number_at(datagram, 10)?;
        if number.abs_diff(*session.received.last()?) > WINDOW || !session.received.insert(number) {
            return None;
        }
        session.last_used = Instant::now();
        session.sent += 1;

        let request = Request::parse(&message)?;
        let hooked =
            self.hooks.iter_mut().rev().find_map(|hook| hook(request.netfn, request.command));
        let closes = hooked.is_none()
            && (request.netfn, request.command, request.data) == (6, 0x3c, &id.to_le_bytes());
        let answer = match hooked {
            Some(answer) => answer,
            None if closes => Answer::Reply(vec![0]),
            None => Answer::Reply(self.execute(id, &request)?),
        };
        let Session { console_id, sent, keys, .. } = self.sessions.get(&id)?;
        let reply = |body: Vec<u8>| request.reply(&body, self.settings.has(Quirk::BadChecksums));
        let datagram = match answer {
            Answer::Silence => None,
            Answer::Reply(body) => keys.as_ref()?.protect(*console_id, *sent, &reply(body)),
            Answer::Unprotected(body) => Some(frame(0, *console_id, *sent, &reply(body))),
        };
        if closes {
            self.sessions.remove(&id);
        }
        datagram
    }
}
