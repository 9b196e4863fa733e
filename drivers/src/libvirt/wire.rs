//! libvirt's frames, and the calls and replies inside them.

use tokio::io::{AsyncRead, AsyncReadExt};
use uuid::Uuid;

use super::xdr::{Reader, Writer, malformed};
use crate::{Error, ErrorKind};

const REMOTE_PROGRAM: u32 = 0x2000_8086;
const KEEPALIVE_PROGRAM: u32 = 0x6b65_6570;
const VERSION: u32 = 1;
const CALL: u32 = 0;
const REPLY: u32 = 1;
const MESSAGE: u32 = 2;
const PING: u32 = 1;
const PONG: u32 = 2;

/// The length and the six fields after it.
const HEADER_BYTES: u32 = 28;
/// libvirt allows 32 MiB, but no reply that is asked for here comes near this.
const MAX_FRAME_BYTES: u32 = 256 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Procedure {
    ConnectOpen = 1,
    ConnectClose = 2,
    Create = 9,
    GetXmlDesc = 14,
    GetAutostart = 15,
    LookupByName = 23,
    LookupByUuid = 24,
    SupportsFeature = 60,
    AuthList = 66,
    AuthPolkit = 70,
    IsPersistent = 151,
    HasManagedSaveImage = 183,
    ManagedSaveRemove = 184,
    InjectNmi = 210,
    GetState = 212,
    NodeGetCpuStats = 227,
    DestroyFlags = 234,
}

/// The body of a reply, or the error that libvirt gave instead.
pub(super) type Reply = Result<Vec<u8>, Fault>;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame {
    Reply {
        serial: u32,
        procedure: u32,
        reply: Reply,
    },
    Ping,
    /// A pong or an event: a sign of life, and no more.
    Other,
}

/// An error reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) code: u32,
    /// As the daemon sent it, so not fit to print.
    pub(super) message: String,
}

impl Fault {
    pub(super) const READ_ONLY: u32 = 29;
    pub(super) const SYSTEM_ERROR: u32 = 38;
    pub(super) const NO_DOMAIN: u32 = 42;
    pub(super) const AUTH_FAILED: u32 = 45;
    pub(super) const WRONG_STATE: u32 = 55;
    pub(super) const ACCESS_DENIED: u32 = 88;
    pub(super) const NO_AUTH_AGENT: u32 = 94;
}

/// What a call names a domain by. The daemon goes by the UUID alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Domain {
    name: Vec<u8>,
    pub(super) uuid: Uuid,
    id: u32,
}

impl Domain {
    /// A domain that no host has.
    pub(super) fn nonexistent() -> Self {
        Self { name: b"fencegate-check".into(), uuid: Uuid::new_v4(), id: u32::MAX }
    }

    pub(super) fn read(reader: &mut Reader) -> Result<Self, Error> {
        let name = reader.string()?.into();
        Ok(Self { name, uuid: Uuid::from_bytes(reader.array()?), id: reader.u32()? })
    }

    /// The start of a call's arguments.
    pub(super) fn arguments(&self) -> Writer {
        Writer::default().string(&self.name).raw(self.uuid.as_bytes()).u32(self.id)
    }
}

pub(super) fn call(procedure: Procedure, serial: u32, arguments: Writer) -> Vec<u8> {
    frame([REMOTE_PROGRAM, VERSION, procedure as u32, CALL, serial, 0], &arguments.finish())
}

pub(super) fn ping() -> Vec<u8> {
    frame([KEEPALIVE_PROGRAM, VERSION, PING, MESSAGE, 0, 0], &[])
}

pub(super) fn pong() -> Vec<u8> {
    frame([KEEPALIVE_PROGRAM, VERSION, PONG, MESSAGE, 0, 0], &[])
}

fn frame(header: [u32; 6], body: &[u8]) -> Vec<u8> {
    let length = Writer::default().u32(HEADER_BYTES + body.len() as u32);
    header.into_iter().fold(length, Writer::u32).raw(body).finish()
}

pub(super) async fn read_frame(stream: &mut (impl AsyncRead + Unpin)) -> Result<Frame, Error> {
    let length = stream.read_u32().await.map_err(broken)?;
    if !(HEADER_BYTES..=MAX_FRAME_BYTES).contains(&length) {
        return Err(malformed(&format!("claims a length of {length} bytes")));
    }
    let mut bytes = vec![0; length as usize - 4];
    stream.read_exact(&mut bytes).await.map_err(broken)?;

    let mut reader = Reader(&bytes);
    let mut header = [0; 6];
    for field in &mut header {
        *field = reader.u32()?;
    }
    match header {
        [REMOTE_PROGRAM, VERSION, procedure, REPLY, serial, 0] => {
            Ok(Frame::Reply { serial, procedure, reply: Ok(reader.0.into()) })
        }
        [REMOTE_PROGRAM, VERSION, procedure, REPLY, serial, 1] => {
            let (code, _subsystem) = (reader.u32()?, reader.u32()?);
            let message = if reader.bool()? { reader.string()? } else { &[] };
            let fault = Fault { code, message: String::from_utf8_lossy(message).into() };
            Ok(Frame::Reply { serial, procedure, reply: Err(fault) })
        }
        [KEEPALIVE_PROGRAM, VERSION, PING, MESSAGE, ..] => Ok(Frame::Ping),
        [REMOTE_PROGRAM | KEEPALIVE_PROGRAM, VERSION, _, MESSAGE, ..] => Ok(Frame::Other),
        _ => Err(malformed("has an unknown header")),
    }
}

pub(super) fn broken(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the connection to libvirt broke: {cause}"))
        .with_remedy("check that the libvirt daemon runs, and the route to its host")
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn parse(mut bytes: &[u8]) -> Result<Frame, Error> {
        read_frame(&mut bytes).now_or_never().unwrap()
    }

    #[test]
    fn a_call_has_libvirts_layout() {
        let bytes = call(Procedure::LookupByName, 7, Writer::default().string(b"guest"));
        let expected = "00000028 20008086 00000001 00000017 00000000 00000007 00000000 \
                        00000005 67756573 74000000";
        assert_eq!(hex::encode(bytes), expected.replace(' ', ""));
    }

    #[test]
    fn a_length_out_of_bounds_is_refused_before_anything_is_read() {
        for length in [0, HEADER_BYTES - 1, MAX_FRAME_BYTES + 1, u32::MAX] {
            assert!(parse(&length.to_be_bytes()).unwrap_err().to_string().contains("length"));
        }
        let long = Writer::default().string(&[b'x'; 65 * 1024]).finish();
        assert!(Reader(&long).string().unwrap_err().to_string().contains("too long"));
    }

    /// Small numbers pass for lengths and flags, so they reach further than random bytes.
    fn body() -> impl Strategy<Value = Vec<u8>> {
        let words = vec(prop_oneof![0..3u32, 0..40u32, any::<u32>()], 0..20);
        let words = words.prop_map(|words| words.into_iter().flat_map(u32::to_be_bytes).collect());
        prop_oneof![words, vec(any::<u8>(), 0..80)]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2048,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_bytes_give_an_error_or_a_value_no_larger_than_they(body in body(), status in 0..3u32) {
            parse(&body).ok();
            if let Ok(domain) = Domain::read(&mut Reader(&body)) {
                prop_assert!(domain.name.len() < body.len());
            }
            match parse(&frame([REMOTE_PROGRAM, VERSION, 1, REPLY, 1, status], &body)) {
                Ok(Frame::Reply { reply: Ok(read), .. }) => prop_assert_eq!((status, read), (0, body)),
                Ok(Frame::Reply { reply: Err(fault), .. }) => {
                    prop_assert!(status == 1 && fault.message.chars().count() < body.len());
                }
                other => prop_assert!(status != 0 && other.is_err()),
            }
        }

        #[test]
        fn a_domain_is_read_back_whole_or_not_at_all(name in vec(any::<u8>(), 0..40), uuid: u128, id: u32) {
            let domain = Domain { name, uuid: Uuid::from_u128(uuid), id };
            let bytes = domain.arguments().u32(0).finish();
            for length in 0..=bytes.len() {
                let read = Reader(&bytes[..length]).all(Domain::read).ok();
                prop_assert_eq!(read.as_ref(), (length == bytes.len() - 4).then_some(&domain));
            }
        }
    }
}
