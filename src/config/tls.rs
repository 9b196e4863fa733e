//! The `tls` keys: the gateway's own, and a device's.

use std::sync::Arc;

use fencegate_drivers::Trust;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};

use super::field::Field;
use super::files::Files;
use super::report::{Mistake, Warnings};
use crate::certs::Expiry;

const MAKE_THEM: &str = "`fencegate certs init` makes a matching set";

/// The gateway's side of mutual TLS.
#[derive(Clone)]
pub struct ServerTls {
    /// Demands a client certificate and offers HTTP/2.
    pub config: Arc<ServerConfig>,
    /// The one that `config` uses.
    pub verifier: Arc<dyn ClientCertVerifier>,
    pub expiries: [Expiry; 2],
}

pub fn server(field: Field, files: &Files) -> Result<ServerTls, Mistake> {
    let section = field.section(&["cert", "key", "clientCa"])?;
    let cert = section.need("cert", MAKE_THEM)?;
    let key = section.need("key", MAKE_THEM)?;
    let client_ca = section.need("clientCa", MAKE_THEM)?;

    let chain = files.certificates(cert)?;
    let private_key = PrivateKeyDer::from_pem_slice(files.text(key)?.as_bytes()).map_err(|_| {
        key.mistake("names a file with no private key", "name a PEM key without a passphrase")
    })?;
    let authorities = files.certificates(client_ca)?;
    let expiries = [Expiry::of("server", &chain), Expiry::of("client_ca", &authorities)];
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);

    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
        .build()
        .map_err(|error| client_ca.mistake(format!("cannot be used: {error}"), MAKE_THEM))?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|tls| {
            tls.with_client_cert_verifier(Arc::clone(&verifier))
                .with_single_cert(chain, private_key)
        })
        .map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => key.mistake(
                "does not match the first certificate in `cert`",
                "name the key that the certificate was made for",
            ),
            error => field.mistake(format!("cannot be used: {error}"), MAKE_THEM),
        })?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(ServerTls { config: Arc::new(config), verifier, expiries })
}

pub fn trust(field: Field, files: &Files, warnings: &mut Warnings) -> Result<Trust, Mistake> {
    let section = field.section(&["pin", "ca", "insecure"])?;
    let insecure = section.read("insecure", Field::boolean)? == Some(true);
    let ways: &[_] = if insecure { &["pin", "ca", "insecure"] } else { &["pin", "ca"] };
    Ok(match section.one_of(ways)? {
        None => Trust::SystemRoots,
        Some(("pin", pins)) => {
            Trust::Pins(pins.one_or_more()?.into_iter().map(pin).collect::<Result<_, _>>()?)
        }
        Some(("ca", file)) => Trust::Authorities(files.certificates(file)?),
        Some((_, insecure)) => {
            warnings.add(insecure.mistake(
                "lets anyone on the network take the password and fake an off",
                "use `pin`: without `tls`, `fencegate check` prints the one to use",
            ));
            Trust::Insecure
        }
    })
}

fn pin(field: Field) -> Result<[u8; 32], Mistake> {
    parse_pin(field.text()?).ok_or_else(|| {
        field.mistake("is not a SHA-256 fingerprint", "write `sha256:` and 64 hexadecimal digits")
    })
}

pub fn parse_pin(text: &str) -> Option<[u8; 32]> {
    let text = text.to_ascii_lowercase();
    let mut digits = Vec::from(text.strip_prefix("sha256:").unwrap_or(&text));
    digits.retain(|byte| !b": ".contains(byte));
    hex::FromHex::from_hex(digits).ok()
}
