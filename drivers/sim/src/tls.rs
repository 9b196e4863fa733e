//! The certificate that a simulated device serves.

use std::io;
use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::NamedGroup;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::TlsAcceptor;

/// A device's certificate and key.
#[derive(Clone)]
pub struct Tls {
    certificate: Vec<u8>,
    key: Vec<u8>,
    tls12_only: bool,
    x25519_only: bool,
}

impl Tls {
    /// A new self-signed certificate for `127.0.0.1` and `localhost`.
    pub fn self_signed() -> io::Result<Self> {
        let names = ["127.0.0.1".to_owned(), "localhost".to_owned()];
        let made = rcgen::generate_simple_self_signed(names).map_err(io::Error::other)?;
        Ok(Self::new(made.cert.der().to_vec(), made.signing_key.serialize_der()))
    }

    /// Any certificate, with a PKCS #8 key, both in DER. They need not belong together.
    #[doc(hidden)]
    pub fn new(certificate: Vec<u8>, key: Vec<u8>) -> Self {
        Self { certificate, key, tls12_only: false, x25519_only: false }
    }

    /// Refuses TLS 1.3.
    #[must_use]
    #[doc(hidden)]
    pub fn tls12_only(mut self) -> Self {
        self.tls12_only = true;
        self
    }

    /// Has no post-quantum key exchange to ask for.
    #[must_use]
    #[doc(hidden)]
    pub fn x25519_only(mut self) -> Self {
        self.x25519_only = true;
        self
    }

    /// The certificate in DER.
    pub fn der(&self) -> &[u8] {
        &self.certificate
    }

    /// The certificate in PEM. A self-signed one serves as its own authority.
    pub fn pem(&self) -> String {
        let lines: String =
            self.certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line) + "\n").collect();
        format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
    }

    /// The certificate's fingerprint, as `sha256:` and 64 hexadecimal digits.
    pub fn pin(&self) -> String {
        format!("sha256:{}", hex::encode(digest(&SHA256, &self.certificate)))
    }

    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor, rustls::Error> {
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
        provider.kx_groups.retain(|it| !self.x25519_only || it.name() == NamedGroup::X25519);
        let key = PrivatePkcs8KeyDer::from(self.key.clone());
        let key = provider.key_provider.load_private_key(key.into())?;
        let served = CertifiedKey::new(vec![self.certificate.clone().into()], key);
        let tls12 = [&rustls::version::TLS12];
        let config = rustls::ServerConfig::builder_with_provider(provider.into())
            .with_protocol_versions(if self.tls12_only { &tls12 } else { rustls::ALL_VERSIONS })?
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(served)));
        Ok(Arc::new(config).into())
    }
}
