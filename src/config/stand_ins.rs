//! Made-up secrets and certificates, with which `validate --no-secrets` opens the drivers.
//!
//! So every check of addresses and logins still runs, but for those of the secrets themselves.

use fencegate_drivers::Credentials;
use rcgen::{CertificateParams, KeyPair};

/// Long enough for SNMPv3, and short enough for IPMI.
const WORD: &str = "stand-in-secret";
/// What precedes the 32 bytes of a key, by RFC 8410.
const ED25519_PKCS8_HEADER: [u8; 16] =
    [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];
const KEYRING: &str = "[client.stand-in]\nkey = AQAAAAAAAAAAABAAAAECAwQFBgcICQoLDA0ODw==\n";
const GOOGLE_ACCOUNT: &str = r#"{"type": "external_account", "audience": "stand-in",
    "subject_token_type": "stand-in", "credential_source": {"file": "/stand-in"}}"#;

pub struct StandIns {
    certificate: String,
    key: String,
}

impl StandIns {
    pub fn new() -> Result<Self, rcgen::Error> {
        // A fixed key, since seeding the random generator takes longer than a whole check.
        let key = KeyPair::try_from([&ED25519_PKCS8_HEADER[..], &[1; 32]].concat())?;
        let certificate = CertificateParams::default().self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem() })
    }

    /// What the file or variable that this key names could hold.
    pub fn text(&self, key: &str) -> &str {
        match key {
            "ca" | "cert" | "certFile" | "clientCa" => &self.certificate,
            "key" | "keyFile" | "sshKeyFile" => &self.key,
            "keyringFile" => KEYRING,
            "serviceAccountFile" => GOOGLE_ACCOUNT,
            "knownHosts" => "",
            "urlFile" | "urlEnv" => "https://stand-in.invalid/",
            _ => WORD,
        }
    }

    /// Drops the passphrase and the user that only the real key and keyring would match.
    pub fn fit(credentials: &mut Credentials) {
        if credentials.ssh_key.is_some() {
            credentials.password = None;
        }
        if credentials.settings.contains_key("keyringFile") {
            credentials.username = None;
        }
    }
}
