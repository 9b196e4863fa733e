//! A libvirt daemon with one domain, named `guest`, on plain TCP.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Buf, BufMut};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{Command, Machine, Report};

const REMOTE_PROGRAM: u32 = 0x2000_8086;
const MAX_FRAME_BYTES: u32 = 64 * 1024;
/// `guest`, as XDR writes it.
const NAME: &[u8] = b"\0\0\0\x05guest\0\0\0";

/// What a call is answered with.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// Success, with these 32-bit words.
    Words(Vec<u32>),
    /// One of libvirt's error codes, and a message.
    Error(u32, String),
    /// Whatever this comes to hold. Other calls are answered meanwhile.
    Later(watch::Receiver<Option<Answer>>),
}

type Interceptor = Box<dyn FnMut(u32) -> Option<Answer> + Send>;

/// It serves until it is dropped.
pub struct Daemon {
    address: SocketAddr,
    service: Arc<Service>,
    _server: AbortOnDropHandle<()>,
}

struct Service {
    machine: Machine,
    calls: Mutex<Vec<u32>>,
    interceptor: Mutex<Interceptor>,
}

impl Daemon {
    /// Serves `machine` on a free loopback port.
    pub async fn start(machine: &Machine) -> io::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr()?;
        let interceptor: Mutex<Interceptor> = Mutex::new(Box::new(|_| None));
        let service =
            Arc::new(Service { machine: machine.clone(), calls: Mutex::default(), interceptor });
        let served = service.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                while connections.try_join_next().is_some() {}
                connections.spawn(served.clone().serve(stream));
            }
        });
        Ok(Self { address, service, _server: AbortOnDropHandle::new(server) })
    }

    /// Where it listens.
    pub fn socket_address(&self) -> SocketAddr {
        self.address
    }

    /// The procedure numbers of all calls so far.
    pub fn calls(&self) -> Vec<u32> {
        self.service.calls.lock().clone()
    }

    /// Shows `interceptor` each call's procedure number first. A call that it answers does nothing.
    pub fn intercept(&self, interceptor: impl FnMut(u32) -> Option<Answer> + Send + 'static) {
        *self.service.interceptor.lock() = Box::new(interceptor);
    }
}

impl Service {
    /// Ends the connection on whatever it cannot read.
    async fn serve(self: Arc<Self>, stream: TcpStream) -> Option<()> {
        stream.set_nodelay(true).ok()?;
        let (mut stream, writer) = stream.into_split();
        let (writer, mut replies) = (Arc::new(tokio::sync::Mutex::new(writer)), JoinSet::new());
        loop {
            let length = stream.read_u32().await.ok()?;
            let length = (28..MAX_FRAME_BYTES).contains(&length).then_some(length)?;
            let mut frame = vec![0; length as usize - 4];
            stream.read_exact(&mut frame).await.ok()?;
            self.machine.answers().await.then_some(())?;

            let mut arguments = &frame[..];
            let [program, version, procedure, _, serial, _] = [(); 6].map(|()| arguments.get_u32());
            let (header, answer) = if program == REMOTE_PROGRAM {
                self.calls.lock().push(procedure);
                let intercepted = self.interceptor.lock()(procedure);
                let answer = intercepted.or_else(|| self.answer(procedure, arguments))?;
                ([program, version, procedure, 1, serial], answer)
            } else {
                // A pong.
                ([program, version, 2, 2, 0], Answer::Words(Vec::new()))
            };
            let writer = writer.clone();
            while replies.try_join_next().is_some() {}
            replies.spawn(async move {
                let (status, body) = encode(answer).await?;
                let mut reply = (28 + body.len() as u32).to_be_bytes().to_vec();
                header.into_iter().chain([status]).for_each(|word| reply.put_u32(word));
                reply.extend(body);
                writer.lock().await.write_all(&reply).await.ok()
            });
        }
    }

    fn answer(&self, procedure: u32, mut arguments: &[u8]) -> Option<Answer> {
        let uuid = Uuid::parse_str(&self.machine.uuid()).unwrap_or_default().into_bytes();
        let words = |words: &[u32]| Some(Answer::Words(words.into()));
        let error = |code, message: &str| Some(Answer::Error(code, message.into()));
        match procedure {
            // Open and close; SupportsFeature; AuthList.
            1 | 2 => return words(&[]),
            60 => return words(&[1]),
            66 => return words(&[1, 0]),
            // NodeGetCPUStats, with no counters.
            227 => return words(&[0, 0]),
            // The lookups by name and by UUID.
            23 | 24 if arguments == NAME || arguments == uuid => {
                let domain = [NAME, &uuid, &[0; 4]].concat();
                let domain = domain.as_chunks().0.iter().copied().map(u32::from_be_bytes);
                return Some(Answer::Words(domain.collect()));
            }
            23 | 24 => return error(42, "Domain not found"),
            _ => {}
        }
        let name_bytes = (arguments.try_get_u32().ok()? as usize).next_multiple_of(4);
        let (named, flags) = arguments.get(name_bytes..)?.split_at_checked(20)?;
        if !named.starts_with(&uuid) {
            return error(42, "Domain not found");
        }
        let command = match procedure {
            // GetState.
            212 => {
                return match self.machine.report() {
                    Report::On => words(&[1, 1]),
                    Report::Off => words(&[5, 2]),
                    Report::PoweringOn => words(&[3, 11]),
                    Report::PoweringOff => words(&[4, 1]),
                    Report::Suspended => words(&[3, 1]),
                    Report::Word(_) => words(&[99, 0]),
                    Report::Missing => words(&[]),
                };
            }
            // GetAutostart and HasManagedSaveImage; IsPersistent.
            15 | 183 => return words(&[0]),
            151 => return words(&[1]),
            // InjectNMI.
            210 if self.machine.is_on() => Command::Nmi,
            210 => return error(55, "Requested operation is not valid: domain is not running"),
            // Create; DestroyFlags.
            9 => Command::On,
            234 if flags == [0; 4] => Command::Off,
            _ => Command::Other,
        };
        let is_pointless = self.machine.is_on() == (command == Command::On);
        self.machine.accept(command);
        if is_pointless { error(55, "Requested operation is not valid") } else { words(&[]) }
    }
}

/// A reply's status and body.
async fn encode(answer: Answer) -> Option<(u32, Vec<u8>)> {
    Some(match answer {
        Answer::Later(mut later) => {
            let answer = later.wait_for(Option::is_some).await.ok()?.clone()?;
            Box::pin(encode(answer)).await?
        }
        Answer::Words(words) => (0, words.into_iter().flat_map(u32::to_be_bytes).collect()),
        Answer::Error(code, message) => {
            let mut body = [code, 0, 1, message.len() as u32].map(u32::to_be_bytes).concat();
            body.extend(message.bytes());
            // Padding, and eight empty fields.
            body.resize(body.len().next_multiple_of(4) + 32, 0);
            (1, body)
        }
    })
}
