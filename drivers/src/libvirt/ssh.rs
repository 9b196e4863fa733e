//! libvirt's frames over SSH, to a host whose key is known.

use std::net::Shutdown;
use std::os::fd::AsFd;
use std::sync::Arc;

use parking_lot::Mutex;
use russh::client::{self, AuthResult, Config, Handle};
use russh::keys::{
    self, Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKeyOrCertificate,
};
use russh::{Channel, Preferred};
use secrecy::{ExposeSecret, SecretString};

use super::address::Endpoint;
use super::host_keys::{MIN_RSA_BITS, Trusted, is_same_type, is_too_short};
use super::transport::{Link, tcp, unreachable};
use crate::{Call, Credentials, DeviceSpec, Error, ErrorKind, Registry, SpecError};

/// `ssh-rsa`, which signs with SHA-1.
const RSA_WITH_SHA1: Algorithm = Algorithm::Rsa { hash: None };

pub(super) struct Ssh {
    user: String,
    login: Login,
    trusted: Arc<Trusted>,
}

enum Login {
    Key(Arc<PrivateKey>),
    Password(SecretString),
}

/// russh's task outlives a handshake that is dropped. This ends it, by ending its socket.
struct Hangup(std::net::TcpStream);

impl Drop for Hangup {
    fn drop(&mut self) {
        self.0.shutdown(Shutdown::Both).ok();
    }
}

struct KeyCheck {
    trusted: Arc<Trusted>,
    refused: Arc<Mutex<Option<(Algorithm, Error)>>>,
}

impl client::Handler for KeyCheck {
    type Error = russh::Error;

    async fn check_server_key(
        &mut self,
        key: &PublicKeyOrCertificate,
    ) -> Result<bool, Self::Error> {
        let key = key.public_key();
        let Err(error) = self.trusted.check(&key) else { return Ok(true) };
        *self.refused.lock() = Some((key.algorithm(), error));
        Ok(false)
    }
}

impl Ssh {
    pub(super) fn new(
        endpoint: &Endpoint,
        spec: &DeviceSpec,
        registry: &mut Registry,
    ) -> Result<Self, SpecError> {
        let Credentials { username, password, ssh_key, .. } = &spec.credentials;
        let user = match (&endpoint.user, username) {
            (Some(own), Some(other)) if own != other => {
                return Err(SpecError::credentials(
                    "the address and the credentials name two users; remove one",
                ));
            }
            (Some(user), _) | (_, Some(user)) => user.clone(),
            (None, None) => {
                return Err(SpecError::credentials(
                    "SSH needs a user; write qemu+ssh://USER@HOST/…",
                ));
            }
        };
        let login = match (ssh_key, password) {
            (Some(key), passphrase) => {
                let key = key.expose_secret();
                let passphrase = passphrase.as_ref().map(ExposeSecret::expose_secret);
                // Decrypting is slow on purpose, and many hosts share a key.
                let name = [key, passphrase.unwrap_or_default()].map(str::as_bytes);
                Login::Key((*registry.shared(&name, || decode(key, passphrase))).clone()?)
            }
            (None, Some(password)) => Login::Password(password.clone()),
            (None, None) => {
                return Err(SpecError::credentials(
                    "SSH needs `credentials` with an `sshKeyFile` or a password",
                ));
            }
        };
        let trusted = Arc::new(Trusted::new(spec.host_keys.as_ref(), endpoint, registry)?);
        Ok(Self { user, login, trusted })
    }

    pub(super) async fn dial(&self, endpoint: &Endpoint, call: &Call) -> Result<Link, Error> {
        let (mut session, hangup) = self.handshake(endpoint).await?;
        call.answered();
        self.log_in(&mut session).await?;
        call.answered();
        let channel = open_channel(&session, endpoint).await?;
        Ok(Link::over(channel.into_stream(), (session, hangup)))
    }

    /// Returns only once the host has proved that it holds a trusted key.
    async fn handshake(&self, endpoint: &Endpoint) -> Result<(Handle<KeyCheck>, Hangup), Error> {
        let mut types = Preferred::DEFAULT.key.to_vec();
        types.retain(|algorithm| *algorithm != RSA_WITH_SHA1);
        types.sort_by_key(|algorithm| !self.trusted.knows(algorithm));
        let mut first_refusal = None;
        loop {
            let stream = tcp(endpoint).await?;
            let hangup = Hangup(stream.as_fd().try_clone_to_owned().map_err(unreachable)?.into());
            let preferred = Preferred { key: types.clone().into(), ..Preferred::DEFAULT };
            let config = Arc::new(Config { preferred, ..Config::default() });
            let refused = Arc::default();
            let check = KeyCheck { trusted: self.trusted.clone(), refused: Arc::clone(&refused) };
            let error = match client::connect_stream(config, stream, check).await {
                Ok(session) => return Ok((session, hangup)),
                Err(error) => explain(error),
            };
            let Some((shown, refusal)) = refused.lock().take() else {
                let has_no_other_key = error.kind() == ErrorKind::Untrusted;
                return Err(first_refusal.filter(|_| has_no_other_key).unwrap_or(error));
            };
            let refusal = first_refusal.take().unwrap_or(refusal);
            let offered = types.len();
            types.retain(|algorithm| !is_same_type(algorithm, &shown));
            if !self.trusted.hides_types() || !(1..offered).contains(&types.len()) {
                return Err(refusal);
            }
            first_refusal = Some(refusal);
        }
    }

    async fn log_in(&self, session: &mut Handle<KeyCheck>) -> Result<(), Error> {
        let (secret, result) = match &self.login {
            Login::Key(key) => {
                let hash = match key.algorithm().is_rsa() {
                    true => Some(rsa_hash(session).await?),
                    false => None,
                };
                let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
                ("key", session.authenticate_publickey(&self.user, key).await)
            }
            Login::Password(password) => {
                let password = password.expose_secret();
                ("password", session.authenticate_password(&self.user, password).await)
            }
        };
        match (result.map_err(explain)?, &self.login) {
            (AuthResult::Success, _) => Ok(()),
            // So russh reports a hang-up. After a password that may be a rejection, and must count.
            (AuthResult::Failure { remaining_methods, .. }, Login::Key(_))
                if remaining_methods.is_empty() =>
            {
                Err(explain(russh::Error::Disconnect))
            }
            _ => Err(Error::new(ErrorKind::Auth, format!("SSH rejected the user or {secret}"))),
        }
    }
}

/// Never SHA-1. A host that lists no SHA-2, or not in time, is tried with the commoner one.
async fn rsa_hash(session: &Handle<KeyCheck>) -> Result<HashAlg, Error> {
    let listed = session.best_supported_rsa_hash().await.map_err(explain)?;
    Ok(listed.flatten().unwrap_or(HashAlg::Sha256))
}

fn decode(key: &str, passphrase: Option<&str>) -> Result<Arc<PrivateKey>, SpecError> {
    let make_one = "make one with `ssh-keygen -t ed25519`";
    match keys::decode_secret_key(key, passphrase) {
        Ok(key) if is_too_short(key.public_key()) => Err(SpecError::credentials(format!(
            "`sshKeyFile` has fewer than {MIN_RSA_BITS} bits; {make_one}"
        ))),
        Ok(key) if Preferred::DEFAULT.key.contains(&key.algorithm()) => Ok(Arc::new(key)),
        Ok(_) | Err(keys::Error::UnsupportedKeyType { .. }) => Err(SpecError::credentials(
            format!("`sshKeyFile` is not an Ed25519, ECDSA or RSA key; {make_one}"),
        )),
        Err(keys::Error::KeyIsEncrypted) => Err(SpecError::credentials(
            "`sshKeyFile` is encrypted; give its passphrase as the password",
        )),
        Err(_) => Err(SpecError::credentials(format!(
            "`sshKeyFile` holds no private key, or the password is not its passphrase; {make_one}"
        ))),
    }
}

/// No text of the address reaches a shell: a socket's path goes in a field of the protocol.
async fn open_channel(
    session: &Handle<KeyCheck>,
    endpoint: &Endpoint,
) -> Result<Channel<client::Msg>, Error> {
    if let Some(socket) = &endpoint.socket {
        return session.channel_open_direct_streamlocal(socket).await.map_err(|error| {
            explain(error).with_remedy(
                "check that the daemon listens at `socket`, that the user may open it, \
                 and that sshd allows forwarding",
            )
        });
    }
    let channel = session.channel_open_session().await.map_err(explain)?;
    let command = format!("virt-ssh-helper {}", endpoint.local_uri());
    channel.exec(false, command).await.map_err(explain)?;
    Ok(channel)
}

fn explain(error: russh::Error) -> Error {
    match error {
        russh::Error::NoCommonAlgo { kind, .. } => {
            let message = format!("no SSH algorithm of the kind {kind:?} is shared with the host");
            Error::new(ErrorKind::Untrusted, message).with_remedy(
                "the host needs Ed25519, ECDSA or RSA with SHA-2 (OpenSSH 7.2 or later), \
                 Curve25519 or ECDH, and AES-GCM or ChaCha20",
            )
        }
        error => Error::new(ErrorKind::Unreachable, format!("SSH failed: {error}"))
            .with_remedy("check the address, the host's sshd and the route to it"),
    }
}
