//! The key `notify`.

use super::{Folder, with_top};
use crate::notify::{Event, Format};

#[test]
fn a_receiver_needs_only_a_url_and_alertmanager_gets_its_path() {
    let folder = Folder::new();
    folder.write("url", "https://chat.example/s3cret\n");
    let text = "notify:\n- urlFile: url\n- {url: 'http://am.example/x/', format: alertmanager}\n\
                - {url: 'http://am.example/api/v2/alerts', format: alertmanager, events: [off]}";
    let config = folder.load(with_top(text)).config;
    let [plain, prefixed, whole] = &config.notify[..] else { panic!("not three") };
    assert_eq!((plain.url.as_str(), plain.format), ("https://chat.example/s3cret", Format::Json));
    assert_eq!([prefixed.url.path(), whole.url.path()], ["/x/api/v2/alerts", "/api/v2/alerts"]);
    assert_eq!(whole.events, [Event::Off]);
    assert!(!config.warnings.concat().contains("plaintext"));
}

#[test]
fn no_mistake_or_warning_shows_the_url() {
    let folder = Folder::new();
    folder.write("two", "https://a.example/s3cret\nhttps://b.example/s3cret\n");
    let url = "'https://chat.example/s3cret'";
    for (entry, words) in [
        (url.to_owned(), "is a single value"),
        (format!("{{{url}: slack}}"), "unknown key"),
        (format!("{{urlFile: {url}}}"), "cannot be read"),
        (format!("{{urlEnv: {url}}}"), "is not set"),
        (format!("{{url: {url}, format: {url}}}"), "`alertmanager`"),
        (format!("{{url: {url}, events: [left_off]}}"), "has an unknown value"),
        (format!("{{url: {url}, labels: {{node: a}}}}"), "cannot be an alert's"),
        (format!("{{url: {url}, labels: {{a-b: a}}}}"), "cannot be an alert's"),
        ("{url: 'chat.example/s3cret'}".into(), "does not give a web address"),
        ("{url: 'https://a:s3cret'}".into(), "does not give a web address"),
        ("{url: 'file:///s3cret'}".into(), "does not give a web address"),
        ("{url: 'http://a.example/s3cret', tls: {ca: x}}".into(), "without TLS"),
        ("{urlFile: two}".into(), "several lines"),
        ("{format: slack}".into(), "lacks `url`"),
    ] {
        let error = folder.refuses(with_top(&format!("notify: [{entry}]")), 3, words);
        assert!(!error.contains("s3cret"), "{error}");
    }
    let plain = folder.load(with_top("notify: [{url: 'http://chat.example/s3cret'}]"));
    let warnings = plain.config.warnings.concat();
    assert!(warnings.contains("plaintext") && !warnings.contains("s3cret"), "{warnings}");
}
