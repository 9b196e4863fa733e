//! A small certificate authority for mutual TLS between a gateway and its clients.

mod expiry;
mod files;
mod names;

use std::path::Path;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use x509_parser::pem::parse_x509_pem;

pub use expiry::{Expiry, ExpiryGauges};
pub use files::{MAX_PEM_MIB, exists, read_pem, write_all};
pub use names::{ClientName, ServerName};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// Replacing an authority means touching every client, so it outlives what it signs.
const AUTHORITY_DAYS: u32 = 3650;
/// A peer whose clock is behind must accept a certificate that was just made.
const CLOCK_SKEW: Duration = Duration::from_secs(3600);

/// Why no certificate was made. It prints as cause and remedy.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CertError(String);

impl From<rcgen::Error> for CertError {
    fn from(error: rcgen::Error) -> Self {
        Self(format!("cannot make the certificate: {error}"))
    }
}

/// A certificate and its key, to be stored as `STEM.crt` and `STEM.key`.
pub struct Issued {
    pub stem: String,
    pub expires: Timestamp,
    pub certificate: String,
    pub key: String,
}

pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    expires: Timestamp,
}

impl Authority {
    /// A new authority that lasts for at least `days`, and its own certificate.
    pub fn create(days: u32) -> Result<(Self, Issued), CertError> {
        // Each authority gets a unique name, so that a wrong ca.crt reads as an unknown issuer,
        // not as a forgery.
        let name = format!("fencegate CA {:08x}", uuid::Uuid::new_v4().as_fields().0);
        let expires = in_days(days.max(AUTHORITY_DAYS))?;
        let mut params = params(&name, expires);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = KeyPair::generate()?;
        let certificate = params.self_signed(&key)?.pem();
        let issued = Issued { stem: "ca".into(), expires, certificate, key: key.serialize_pem() };
        Ok((Self { issuer: Issuer::new(params, key), expires }, issued))
    }

    /// The authority in a folder's ca.crt and ca.key.
    pub fn load(folder: &Path) -> Result<Self, CertError> {
        let unusable = |file: &str, cause: &str| {
            CertError(format!(
                "{}: {cause}; point --dir at the folder that `fencegate certs init` filled",
                folder.join(file).display()
            ))
        };
        let read = |file| read_pem(&folder.join(file)).map_err(|e| unusable(file, &e.to_string()));
        let (pem, key) = (read("ca.crt")?, read("ca.key")?);
        let key = KeyPair::from_pem(&key).map_err(|_| unusable("ca.key", "not a private key"))?;
        let unreadable = || unusable("ca.crt", "not a PEM certificate");
        let (_, block) = parse_x509_pem(pem.as_bytes()).map_err(|_| unreadable())?;
        let certificate = block.parse_x509().map_err(|_| unreadable())?;
        let expires = Timestamp::from_second(certificate.validity().not_after.timestamp())
            .unwrap_or(Timestamp::MAX);
        if !certificate.is_ca() {
            Err(unusable("ca.crt", "not an authority's certificate"))
        } else if *certificate.public_key().subject_public_key.data != *key.der_bytes() {
            Err(unusable("ca.key", "not the key of ca.crt"))
        } else if expires <= Timestamp::now() {
            Err(unusable("ca.crt", &format!("it expired at {expires}")))
        } else {
            Ok(Self { issuer: Issuer::from_ca_cert_pem(&pem, key)?, expires })
        }
    }

    /// A gateway's certificate, good for all of these names.
    pub fn server(&self, stem: &str, names: &[ServerName], days: u32) -> Result<Issued, CertError> {
        let names = names.iter().map(|name| name.entry.clone()).collect();
        self.issue(stem, names, ExtendedKeyUsagePurpose::ServerAuth, days)
    }

    pub fn client(&self, name: &ClientName, days: u32) -> Result<Issued, CertError> {
        let names = vec![name.entry.clone()];
        self.issue(&name.file_stem(), names, ExtendedKeyUsagePurpose::ClientAuth, days)
    }

    fn issue(
        &self,
        stem: &str,
        names: Vec<rcgen::SanType>,
        purpose: ExtendedKeyUsagePurpose,
        days: u32,
    ) -> Result<Issued, CertError> {
        let expires = in_days(days)?.min(self.expires);
        let mut params = params(stem, expires);
        params.subject_alt_names = names;
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![purpose];
        let key = KeyPair::generate()?;
        let certificate = params.signed_by(&key, &self.issuer)?.pem();
        Ok(Issued { stem: stem.into(), expires, certificate, key: key.serialize_pem() })
    }
}

fn in_days(days: u32) -> Result<Timestamp, CertError> {
    let too_long = |_| CertError(format!("{days} days is too long; pass a smaller --days"));
    Timestamp::now().checked_add(DAY * days).map_err(too_long)
}

fn params(common_name: &str, expires: Timestamp) -> CertificateParams {
    let mut params = CertificateParams::default();
    // RFC 5280 allows 64 characters. Peers match on the alternative names alone.
    let common_name: String = common_name.chars().take(64).collect();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - CLOCK_SKEW).into();
    params.not_after = SystemTime::from(expires).into();
    params.use_authority_key_identifier_extension = true;
    params
}
