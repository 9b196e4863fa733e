//! What went wrong with a device, and what to do about it.

/// The kinds of failure that the gateway tells apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// No connection, or it broke.
    Unreachable,
    /// No answer within the call's time.
    TimedOut,
    /// The credentials were rejected.
    Auth,
    /// The certificate or host key is not trusted, or no secure channel can be agreed.
    Untrusted,
    /// The action is not offered, or not to this account.
    Refused,
    /// Busy or throttling.
    Busy,
    /// An error reply, or one that makes no sense.
    Device,
    /// The device knows no such machine.
    NotFound,
    /// None of the machines behind the address has the expected identity.
    WrongMachine,
    /// The address leads to several machines.
    Ambiguous,
    /// The machine exists, but outside its provider's [`Scope`](crate::Scope).
    OutOfScope,
    /// Nothing was sent: the [`Gate`](crate::Gate) stayed shut, or the process is out of
    /// file descriptors. It says nothing about the device.
    Withheld,
}

impl ErrorKind {
    /// Whether the same call will keep failing until a person changes something.
    pub fn is_permanent(self) -> bool {
        matches!(
            self,
            Self::Auth
                | Self::Untrusted
                | Self::Refused
                | Self::WrongMachine
                | Self::Ambiguous
                | Self::OutOfScope
        )
    }
}

/// A failed call to a device. Its text holds no secret and is safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    remedy: String,
    fingerprint: Option<Box<[u8; 32]>>,
    may_pass: bool,
}

impl Error {
    /// An error whose message says what happened. The gateway adds the address.
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let message = printable(message.as_ref());
        Self { kind, message, remedy: String::new(), fingerprint: None, may_pass: false }
    }

    /// Adds what a person should do next.
    #[must_use]
    pub fn with_remedy(mut self, remedy: impl AsRef<str>) -> Self {
        self.remedy = printable(remedy.as_ref());
        self
    }

    #[must_use]
    pub(crate) fn about_certificate(self, fingerprint: &[u8]) -> Self {
        Self { fingerprint: fingerprint.try_into().ok().map(Box::new), ..self }
    }

    #[must_use]
    pub(crate) fn that_may_pass(self) -> Self {
        Self { may_pass: true, ..self }
    }

    /// Whether the same call will keep failing until a person changes something. Its
    /// [kind](ErrorKind::is_permanent) decides, except for a login that has worked before.
    #[doc(hidden)]
    pub fn is_permanent(&self) -> bool {
        self.kind.is_permanent() && !self.may_pass
    }

    /// The kind of failure.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What a person should do next; may be empty.
    pub fn remedy(&self) -> &str {
        &self.remedy
    }

    /// The SHA-256 fingerprint of the TLS certificate that was not trusted, if that is the cause.
    pub fn fingerprint(&self) -> Option<[u8; 32]> {
        self.fingerprint.as_deref().copied()
    }
}

/// Makes untrusted text safe for logs and terminals: one line, without control
/// or direction-changing characters, of at most about 1,000 bytes.
pub fn printable(text: &str) -> String {
    clip(text, 1024)
}

pub(crate) fn clip(text: &str, max_bytes: usize) -> String {
    let mut clean = String::with_capacity(text.len().min(max_bytes));
    for character in text.chars() {
        let character = match character {
            '\t' | '\n' | '\r' | '\u{2028}' | '\u{2029}' => ' ',
            '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '\u{fffd}',
            _ if character.is_control() => '\u{fffd}',
            _ => character,
        };
        // By what is written, so that text which was clipped once stays as it is.
        if clean.len() + character.len_utf8() > max_bytes {
            clean.push('…');
            break;
        }
        clean.push(character);
    }
    clean
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_devices_text_cannot_drive_a_terminal_or_flood_a_log() {
        assert_eq!(printable("a\u{1b}[2J\nb\u{202e}"), "a\u{fffd}[2J b\u{fffd}");
        assert_eq!(clip("ééé", 5), "éé…");
    }
}
