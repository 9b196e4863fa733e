//! Any datagrams, from a stranger and from a BMC that has the keys.

#![allow(clippy::unwrap_used, reason = "a panic is how a check fails")]

use ipmi_rs_core::app::auth::PrivilegeLevel;

use super::commands::{self, GetChassisStatus, GetSystemGuid, Request, SetSessionPrivilege};
use super::handshake::{Handshake, Progress, Step};
use super::login::Login;
use super::packet::{self, Packet, RMCP};
use super::sel_record::GetSelEntry;
use super::session::Session;
use super::suite::{Keys, Suite};
use crate::fuzz::{Reach, SECRET, assert_fit_to_show, assert_safe};
use crate::{Credentials, Power};

const OWN_ID: [u8; 4] = [1; 4];
const BMC_ID: [u8; 4] = [2; 4];

pub(crate) fn datagrams(mut input: &[u8]) -> Reach {
    let mut datagrams = Vec::new();
    while let Some((length, rest)) = input.split_first() {
        let (datagram, rest) = rest.split_at(rest.len().min((*length).into()));
        datagrams.push(datagram);
        input = rest;
    }
    for datagram in &datagrams {
        assert!(packet::answers_greeting(datagram) || !packet::offers_ipmi_1_5(datagram));
        if let Some(packet) = Packet::parse(datagram) {
            assert!(datagram[RMCP.len()..].starts_with(&packet.to_bytes()[RMCP.len()..]));
        }
    }
    // The seeds' BMC knows one password, and no input may prove another.
    assert_ne!(log_in("another password", &datagrams).0, Step::Confirm);
    let logged_in = Reach::good_if(log_in(SECRET, &datagrams).1);
    let suite = Suite::ALL[datagrams.len() % 2];
    Reach::furthest(datagrams.iter().take(4).map(|bytes| in_session(suite, bytes))).max(logged_in)
}

/// The step that it got to, and whether a session came of it.
fn log_in(password: &str, datagrams: &[&[u8]]) -> (Step, bool) {
    let (username, password) = (Some("admin".into()), Some(password.into()));
    let credentials = Credentials { username, password, ..Credentials::default() };
    let login = Login::new(&credentials, PrivilegeLevel::Operator).unwrap();
    let mut handshake = Handshake::new(&login, Suite::Sha256, &Suite::ALL, [1; 20]);
    for datagram in datagrams {
        match handshake.receive(datagram) {
            Some(Ok(Progress::Done(_))) => return (handshake.step(), true),
            Some(Ok(Progress::NextStep)) => assert!(Packet::parse(&handshake.request()).is_some()),
            Some(Err(_)) | None => {}
        }
    }
    (handshake.step(), false)
}

/// Takes the bytes as a datagram, as an authentic packet's ciphertext, and as its message.
fn in_session(suite: Suite, bytes: &[u8]) -> Reach {
    let keys = || Keys::derive(suite, b"session key");
    let mut own = Session::new(keys(), OWN_ID, BMC_ID);
    assert_eq!(own.unseal(bytes), None);

    let mut signed = Packet { kind: 0xc0, session: OWN_ID, sequence: 0, payload: bytes }.to_bytes();
    signed.extend(keys().code(&signed[RMCP.len()..]));
    own.unseal(&signed);

    let sealed = Session::new(keys(), BMC_ID, OWN_ID).seal_bytes(bytes).unwrap();
    let reply = own.unseal(&sealed).map(|(_, reply)| reply);
    assert_eq!(reply, packet::response(bytes));
    assert_eq!(own.unseal(&sealed), None, "a replay counted");
    let Some(reply) = reply else { return Reach::Bad };

    let succeeded = bytes[6] == 0;
    assert!(!(succeeded && commands::turned_away(&reply)));
    let uuid = GetSystemGuid::interpret(&reply).inspect_err(assert_safe).ok().flatten();
    assert!(uuid.is_none() || (succeeded && bytes.len() >= 24));
    assert!(succeeded || SetSessionPrivilege::interpret(&reply).unwrap_or(0) == 0);
    if let Ok(Some(record)) = GetSelEntry::interpret(&reply) {
        assert_fit_to_show(&record.entry().message.replace(SECRET, ""));
    }
    let power = GetChassisStatus::interpret(&reply).ok().map(|status| status.power());
    assert_eq!(power == Some(Power::Off), succeeded && bytes.len() >= 11 && bytes[7] & 0x11 == 0);
    // Most bytes pass for some message, so only one from the BMC's address shows a seed's worth.
    power.filter(|_| bytes[3] == 0x20).map_or(Reach::Bad, Reach::of)
}
