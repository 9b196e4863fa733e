//! A reply that has been read to its end, and the links and waits that it names.

use std::time::Duration;

use bytes::Bytes;
use http::header::{LOCATION, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use url::Url;

pub(crate) struct Response {
    /// Where it came from, after any redirects.
    pub(crate) url: Url,
    pub(crate) status: StatusCode,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
}

impl Response {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Resolves a link that came with this response, unless it leaves the origin.
    pub(crate) fn resolve(&self, link: &str) -> Option<Url> {
        let mut url = self.url.join(link).ok()?;
        url.set_fragment(None);
        let same = url.scheme() == self.url.scheme()
            && url.host() == self.url.host()
            && url.port() == self.url.port();
        (same && !link.is_empty()).then_some(url)
    }

    /// The path and query of a link, on this origin whichever it names.
    pub(crate) fn resolve_here(&self, link: &str) -> Option<Url> {
        let named = self.url.join(link).ok().filter(|_| !link.is_empty())?;
        let mut url = self.url.clone();
        url.set_path(named.path());
        url.set_query(named.query());
        Some(url)
    }

    pub(crate) fn location(&self) -> Option<Url> {
        self.resolve(self.header(LOCATION.as_str())?)
    }

    pub(crate) fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER.as_str())?.trim();
        if let Ok(seconds) = text.parse() {
            return Some(Duration::from_secs(seconds));
        }
        let date = |text| jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(text).ok();
        // A BMC's clock is often wrong, so its dates are compared with each other.
        let now = self.header("date").and_then(date).unwrap_or_else(jiff::Timestamp::now);
        date(text)?.duration_since(now).try_into().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn response(headers: &[(&'static str, &str)]) -> Response {
        let pair = |&(name, value): &(&str, &str)| (name.parse().unwrap(), value.parse().unwrap());
        Response {
            url: "https://bmc.example/a/b".parse().unwrap(),
            status: StatusCode::SERVICE_UNAVAILABLE,
            headers: headers.iter().map(pair).collect(),
            body: Bytes::new(),
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_devices_own_clock() {
        let date = ("date", "Thu, 01 Jan 1998 00:00:00 GMT");
        let seconds = |text| response(&[date, ("retry-after", text)]).retry_after();
        assert_eq!(seconds("7"), Some(Duration::from_secs(7)));
        assert_eq!(seconds("Thu, 01 Jan 1998 00:00:30 GMT"), Some(Duration::from_secs(30)));
        assert_eq!(seconds("Wed, 31 Dec 1997 00:00:00 GMT"), None);
        assert_eq!(seconds("-1"), None);
    }

    #[test]
    fn links_resolve_only_within_the_origin() {
        let response = response(&[]);
        let inside = response.resolve("https://BMC.example:443/c#d").unwrap();
        assert_eq!(inside.as_str(), "https://bmc.example/c");
        for link in [
            "",
            "//other.example/c",
            "\\\\other.example/c",
            "http://bmc.example/c",
            "https://bmc.example:8443/c",
            "https://bmc.example@other.example/c",
            "blob:https://bmc.example/c",
        ] {
            assert_eq!(response.resolve(link), None, "{link}");
            let here = response.resolve_here(link);
            assert!(here.is_none_or(|url| url.origin() == response.url.origin()), "{link}");
        }
    }
}
