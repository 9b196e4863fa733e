//! TLS to a device, trusted as its [`Trust`] says.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{KeyShareSelection, KeyShareSelector};
use rustls::client::{Resumption, verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, SupportedKxGroup};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct};
use rustls::{CipherSuite, NamedGroup, OtherError, RootCertStore, SignatureScheme};
use secrecy::ExposeSecret;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use x509_parser::nom::Parser;
use x509_parser::prelude::{X509Certificate, X509CertificateParser};

use crate::{Call, Credentials, Error, ErrorKind, Registry, SpecError, SpecField, Trust};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
    let mut provider = crypto::aws_lc_rs::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    // Processors have instructions for its hash, and not for that of the 256-bit suite.
    provider.cipher_suites.sort_by_key(|it| it.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
    Arc::new(provider)
});

const POST_QUANTUM: NamedGroup = NamedGroup::X25519MLKEM768;

/// Puts a key for this group alone into the hello. A post-quantum key makes it longer than a
/// packet, which some servers cannot take. So only a server that has asked for one gets it at once.
#[derive(Debug)]
struct KeyFor(NamedGroup);

impl KeyShareSelector for KeyFor {
    fn select_key_shares(
        &self,
        _: Option<usize>,
        groups: &[&'static dyn SupportedKxGroup],
    ) -> KeyShareSelection {
        KeyShareSelection::new().with(groups.iter().position(|it| it.name() == self.0).unwrap_or(0))
    }
}

/// Old BMCs offer only RSA key exchange, which rustls lacks and OpenSSL has.
const OLD_FIRMWARE: &str = "TLS 1.2 or later with ECDHE and AES-GCM or ChaCha20 is needed: \
                            install newer firmware; for a BMC with only RSA key exchange, \
                            use IPMI or `agent://fence_redfish`";

static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    roots
});

/// Makes TLS connections. It is cheap to create and to clone.
#[derive(Clone, Debug)]
pub(crate) struct Tls {
    verifier: Arc<Verifier>,
    own_certificate: Option<Arc<SingleCertAndKey>>,
    /// The latest handshake ended with a post-quantum key, which cost a round trip if unforeseen.
    was_post_quantum: Arc<AtomicBool>,
}

#[derive(Debug)]
enum Verifier {
    SystemRoots,
    Authorities(Arc<Authorities>),
    Pins(Vec<[u8; 32]>),
    Insecure,
}

#[derive(Debug)]
struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
}

impl Tls {
    pub(crate) fn new(trust: &Trust, registry: &mut Registry) -> Result<Self, SpecError> {
        let wrong = |message| Err(SpecError::new(SpecField::Trust, message));
        let verifier = Arc::new(match trust {
            Trust::SystemRoots => Verifier::SystemRoots,
            Trust::Insecure => Verifier::Insecure,
            Trust::Pins(pins) if pins.is_empty() => {
                return wrong("`pin` is empty; list at least one");
            }
            Trust::Pins(pins) => Verifier::Pins(pins.clone()),
            Trust::Authorities(certificates) => {
                let key: Vec<&[u8]> = certificates.iter().map(AsRef::as_ref).collect();
                let authorities = registry.shared(&key, || {
                    let mut roots = RootCertStore::empty();
                    roots.add_parsable_certificates(certificates.iter().cloned());
                    Authorities { certificates: certificates.clone(), roots }
                });
                if authorities.roots.is_empty() {
                    return wrong("`ca` holds no usable certificate; give the authority's, in PEM");
                }
                Verifier::Authorities(authorities)
            }
        });
        Ok(Self { verifier, own_certificate: None, was_post_quantum: Arc::default() })
    }

    /// Shows the client certificate of `credentials`, if they have one, to a device that asks.
    pub(crate) fn showing(self, credentials: &Credentials) -> Result<Self, SpecError> {
        let Some(pem) = &credentials.certificate_key else { return Ok(self) };
        let key = PrivateKeyDer::from_pem_slice(pem.expose_secret().as_bytes()).ok();
        let chain = credentials.certificates.clone();
        let pair = key.and_then(|key| CertifiedKey::from_der(chain, key, &PROVIDER).ok());
        let message = "`keyFile` is not the key of an X.509 v3 certificate in `certFile`; \
                       name the certificate's own key, in PEM and without a passphrase";
        let pair = pair.ok_or_else(|| SpecError::credentials(message))?;
        Ok(Self { own_certificate: Some(Arc::new(pair.into())), ..self })
    }

    /// Returns only once the device has proved that it is trusted.
    pub(crate) async fn connect<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        host: &str,
        stream: S,
        call: &Call,
    ) -> Result<TlsStream<S>, Error> {
        let name = ServerName::try_from(host.to_owned()).map_err(|_| {
            Error::new(ErrorKind::Untrusted, "TLS does not allow this host name")
                .with_remedy("use the device's IP address")
        })?;
        let mut config = self.config(call).await?;
        // Taken, so that a device which fails on the long hello gets the short one next.
        if self.was_post_quantum.swap(false, Relaxed) {
            config.kx_selector = &KeyFor(POST_QUANTUM);
        }
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, stream);
        let stream = handshake.await.map_err(|error| explain_io(&error))?;
        let group = stream.get_ref().1.negotiated_key_exchange_group();
        self.was_post_quantum.store(group.is_some_and(|it| it.name() == POST_QUANTUM), Relaxed);
        Ok(stream)
    }

    /// The settings, also for a client that makes its own connections.
    pub(crate) async fn config(&self, call: &Call) -> Result<ClientConfig, Error> {
        if matches!(*self.verifier, Verifier::SystemRoots) && LazyLock::get(&SYSTEM_ROOTS).is_none()
        {
            let load = tokio::task::spawn_blocking(|| LazyLock::force(&SYSTEM_ROOTS));
            call.off_the_clock(load).await.ok();
        }
        let mut config = ClientConfig::builder_with_provider(PROVIDER.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| explain(&error))?
            .dangerous()
            .with_custom_certificate_verifier(self.verifier.clone())
            .with_no_client_auth();
        if let Some(own) = &self.own_certificate {
            config.client_auth_cert_resolver = own.clone();
        }
        // Every connection shows its certificate, so a swapped device is seen at once.
        config.resumption = Resumption::disabled();
        config.kx_selector = &KeyFor(NamedGroup::X25519);
        Ok(config)
    }
}

fn explain_io(error: &io::Error) -> Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(error) => explain(error),
        None => Error::new(ErrorKind::Unreachable, format!("the TLS handshake broke off: {error}"))
            .with_remedy(format!("if it always does, the firmware may be too old. {OLD_FIRMWARE}")),
    }
}

pub(crate) fn explain(error: &rustls::Error) -> Error {
    use AlertDescription::{HandshakeFailure, InsufficientSecurity, ProtocolVersion};
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage, PeerIncompatible};

    if let InvalidCertificate(CertificateError::Other(OtherError(inner))) = error
        && let Some(explained) = inner.downcast_ref::<Error>()
    {
        return explained.clone();
    }
    let (kind, cause, remedy) = match error {
        PeerIncompatible(_)
        | AlertReceived(HandshakeFailure | InsufficientSecurity | ProtocolVersion) => (
            ErrorKind::Untrusted,
            "no TLS version or cipher is shared with the device",
            OLD_FIRMWARE,
        ),
        InvalidCertificate(_) => (
            ErrorKind::Untrusted,
            "the device did not prove that it holds its certificate's key",
            "an RSA key needs at least 2048 bits: give the device a new certificate",
        ),
        InvalidMessage(_) => (
            ErrorKind::Untrusted,
            "the device's answer is not TLS",
            "check the port, and whether it serves plain text",
        ),
        _ => {
            (ErrorKind::Unreachable, "the TLS handshake failed", "check the device's TLS settings")
        }
    };
    Error::new(kind, format!("{cause} ({error})")).with_remedy(remedy)
}

/// Unlike rustls's own parser, this one takes the X.509 v1 certificates of old BMCs.
fn parse<'a>(certificate: &'a CertificateDer<'_>) -> Result<X509Certificate<'a>, rustls::Error> {
    let parsed = X509CertificateParser::new().with_deep_parse_extensions(false).parse(certificate);
    Ok(parsed.map_err(|_| CertificateError::BadEncoding)?.1)
}

fn distrust(error: &rustls::Error, leaf: &CertificateDer<'_>) -> String {
    use CertificateError::{BadSignature, Other, UnknownIssuer};

    let is_self_signed = parse(leaf).is_ok_and(|leaf| leaf.issuer() == leaf.subject());
    match error {
        rustls::Error::InvalidCertificate(cause) => match cause {
            BadSignature | UnknownIssuer | Other(_) if is_self_signed => "it is self-signed".into(),
            BadSignature | UnknownIssuer => "no trusted authority issued it".into(),
            Other(cause) => format!("an authority cannot vouch for it ({cause})"),
            _ => cause.to_string(),
        },
        _ => error.to_string(),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let fingerprint = digest(&SHA256, leaf);
        let issued = |roots: &RootCertStore, listed: bool| {
            let parsed = ParsedCertificate::try_from(leaf)?;
            // A self-signed certificate is often marked as an authority, which
            // rules it out as the end of a chain.
            if !(listed && parse(leaf)?.validity().is_valid()) {
                let all = PROVIDER.signature_verification_algorithms.all;
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
            }
            verify_server_name(&parsed, name)
        };
        let distrust = |error| distrust(&error, leaf);
        let objection = match self {
            Self::SystemRoots => issued(&SYSTEM_ROOTS, false).err().map(distrust),
            Self::Authorities(own) => {
                issued(&own.roots, own.certificates.contains(leaf)).err().map(distrust)
            }
            Self::Pins(pins) if pins.iter().any(|pin| pin == fingerprint.as_ref()) => None,
            Self::Pins(_) => Some("it matches no configured pin".into()),
            Self::Insecure => None,
        };
        let Some(objection) = objection else { return Ok(ServerCertVerified::assertion()) };
        let pin = format!("sha256:{}", hex::encode(fingerprint));
        let message = format!("the device's certificate {pin} is not trusted: {objection}");
        let remedy = format!("if that is this device's certificate, set `tls: {{pin: \"{pin}\"}}`");
        let error = Error::new(ErrorKind::Untrusted, message).with_remedy(remedy);
        let error = error.about_certificate(fingerprint.as_ref());
        Err(CertificateError::Other(OtherError(Arc::new(error))).into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let supported = &PROVIDER.signature_verification_algorithms;
        if matches!(self, Self::SystemRoots | Self::Authorities(_)) {
            return crypto::verify_tls12_signature(message, leaf, signed, supported);
        }
        let certificate = parse(leaf)?;
        let key = &certificate.public_key().subject_public_key.data;
        // In TLS 1.2 a scheme does not fix the curve, so it has several algorithms.
        let schemes = supported.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        schemes
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let supported = &PROVIDER.signature_verification_algorithms;
        if matches!(self, Self::SystemRoots | Self::Authorities(_)) {
            return crypto::verify_tls13_signature(message, leaf, signed, supported);
        }
        let key = parse(leaf)?.tbs_certificate.subject_pki.raw.into();
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, supported)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
