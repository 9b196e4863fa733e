//! Where the chart is, and the image that it is to run.

use std::path::Path;
use std::str::FromStr;

use crate::cli::output::{self, yaml_text};

const IN_SOURCE: &str = "deploy/chart";

/// The chart as Helm takes it, in whichever folder it is run.
pub fn locate(given: Option<String>) -> String {
    let chart = match given {
        Some(reference) if !Path::new(&reference).exists() => return reference,
        Some(path) => path,
        None => find(),
    };
    std::path::absolute(&chart).map_or(chart, |path| path.display().to_string())
}

/// No chart is published, so whoever has this program has built it beside one.
fn find() -> String {
    let built_from = format!("{}/{IN_SOURCE}", env!("CARGO_MANIFEST_DIR"));
    let is_ours = |folder: &String| Path::new(folder).join("files/config.schema.json").is_file();
    [IN_SOURCE.into(), built_from].into_iter().find(is_ours).unwrap_or_else(|| {
        output::warning(format_args!(
            "found no chart; copy fencegate's {IN_SOURCE} to ./{IN_SOURCE}"
        ));
        IN_SOURCE.into()
    })
}

#[derive(Clone, Debug, PartialEq)]
pub struct Image {
    repository: String,
    tag: String,
    digest: Option<String>,
}

impl Image {
    /// The chart's value `image`.
    pub fn values(&self) -> String {
        let version = match &self.digest {
            Some(digest) => format!("digest: {}", yaml_text(digest)),
            None => format!("tag: {}", yaml_text(&self.tag)),
        };
        format!("image:\n  repository: {}\n  {version}\n", yaml_text(&self.repository))
    }
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, digest) =
            text.split_once('@').map_or((text, None), |(name, it)| (name, Some(it)));
        // A colon before the last slash is that of a registry's port. Podman and Docker push a
        // name without a tag as `latest`.
        let tagged = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
        let (repository, tag) = tagged.unwrap_or((name, "latest"));
        let is_plain = |part: &str, more: &str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
        };
        let is_digest = |digest: &str| {
            let is_digit = |c| matches!(c, '0'..='9' | 'a'..='f');
            digest
                .strip_prefix("sha256:")
                .is_some_and(|it| it.len() == 64 && it.chars().all(is_digit))
        };
        if !is_plain(repository, "._-/:[]")
            || repository.split('/').any(str::is_empty)
            || !is_plain(tag, "._-")
            || !digest.is_none_or(is_digest)
        {
            return Err("write REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:DIGEST, with no scheme");
        }
        Ok(Self { repository: repository.into(), tag: tag.into(), digest: digest.map(Into::into) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_no_tag() {
        let digest = format!("sha256:{}", "0a".repeat(32));
        for (text, version) in [
            ("r.example:5000/fg", "tag: \"latest\"".into()),
            ("r.example:5000/fg:1.10", "tag: \"1.10\"".into()),
            (&format!("r.example:5000/fg:1@{digest}"), format!("digest: \"{digest}\"")),
        ] {
            let expected = format!("image:\n  repository: \"r.example:5000/fg\"\n  {version}\n");
            assert_eq!(text.parse::<Image>().unwrap().values(), expected);
        }
        for text in ["", "fg:", "https://r.example/fg", "fg@sha256:0a", "f g"] {
            assert!(text.parse::<Image>().is_err(), "{text}");
        }
    }
}
