//! Takes secrets out of a device's text, which may echo what it was sent.

use std::sync::Arc;

use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

/// A lapsed token is worthless, so only the latest are remembered.
const REMEMBERED_TOKENS: usize = 8;
const MAX_QUOTE_BYTES: usize = 300;

#[derive(Default)]
pub(crate) struct Secrets {
    lasting: Arc<[SecretString]>,
    tokens: Mutex<Vec<SecretString>>,
}

impl Secrets {
    /// Adds a password or key, as it is and as JSON, URLs and XML spell it.
    #[must_use]
    pub(crate) fn with(mut self, secret: &str) -> Self {
        let json = serde_json::Value::from(secret).to_string();
        let json = json[1..json.len() - 1].to_owned();
        let url = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
        let xml = secret.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let mut forms = vec![secret.to_owned(), json, url, xml];
        forms.dedup();
        let forms = forms.into_iter().map(SecretString::from);
        self.lasting = self.lasting.iter().cloned().chain(forms).collect();
        self
    }

    /// The same passwords and keys, for a device that has tokens of its own.
    pub(crate) fn without_tokens(&self) -> Self {
        Self { lasting: Arc::clone(&self.lasting), tokens: Mutex::default() }
    }

    pub(crate) fn add_token(&self, token: &str) {
        let mut tokens = self.tokens.lock();
        tokens.reserve_exact(1);
        tokens.insert(0, token.into());
        tokens.truncate(REMEMBERED_TOKENS);
    }

    /// A device's text, fit for an error message.
    pub(crate) fn quote(&self, text: &str) -> String {
        let tokens = self.tokens.lock();
        // Marking first keeps one secret that overlaps another from leaving a remnant.
        let mut hidden = vec![false; text.len()];
        for secret in self.lasting.iter().chain(tokens.iter()) {
            for (start, found) in text.match_indices(secret.expose_secret()) {
                hidden[start..start + found.len()].fill(true);
            }
        }
        let mut clean = String::new();
        for (index, character) in text.char_indices() {
            if clean.len() > MAX_QUOTE_BYTES {
                break;
            } else if !hidden[index] {
                clean.push(character);
            } else if index == 0 || !hidden[index - 1] {
                clean.push_str("[redacted]");
            }
        }
        crate::error::clip(&clean, MAX_QUOTE_BYTES)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_secret_is_taken_out() {
        let secrets = Secrets::default().with("pä\"s&s").with("");
        secrets.add_token("s&s-token");
        let text = r#"a pä"s&s-token b pä\"s&s c p%C3%A4%22s%26s d pä"s&amp;s"#;
        assert_eq!(secrets.quote(text), "a [redacted] b [redacted] c [redacted] d [redacted]");
    }

    #[test]
    fn clipping_leaves_no_part_of_a_secret() {
        let text = "x".repeat(MAX_QUOTE_BYTES - 4) + "hunter22";
        assert!(!Secrets::default().with("hunter22").quote(&text).contains("hunt"));
    }
}
