//! The body of a request, in each format.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::notice::{Notice, RECENT, Source};

/// How long Alertmanager keeps an alert that is not sent again. It covers a change of leader.
const ALERT_LIFETIME: Duration = Duration::from_secs(5 * 60);
/// A Slack message has this many notices in full, and then so many names.
const SLACK_DETAILS: usize = 3;
const SLACK_NAMES: usize = 30;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Json,
    Slack,
    Alertmanager,
}

impl Format {
    /// The labels that an alert has anyway.
    pub const OWN_LABELS: [&str; 5] = ["alertname", "severity", "source", "target", "node"];

    pub(super) fn body(self, source: Source, labels: &Labels, batch: &[Arc<Notice>]) -> Value {
        let batch = Vec::from_iter(batch.iter().map(|notice| notice.printable()));
        match self {
            Self::Json => {
                let all = Vec::from_iter(batch.iter().map(|notice| plain(source, notice)));
                json!({"source": source.word(), "labels": labels, "notifications": all})
            }
            Self::Slack => json!({
                "text": slack(labels, &batch),
                "mrkdwn": false,
                "link_names": false,
                "unfurl_links": false,
                "unfurl_media": false,
            }),
            Self::Alertmanager => batch.iter().map(|it| alert(source, labels, it)).collect(),
        }
    }
}

fn stamp(time: Timestamp) -> String {
    format!("{time:.3}")
}

fn plain(source: Source, notice: &Notice) -> Value {
    json!({
        "event": notice.event.word(),
        "severity": notice.event.severity(),
        source.subject(): notice.name,
        "time": stamp(notice.time),
        "endTime": notice.end.map(stamp),
        "summary": notice.summary(),
        "reason": notice.reason,
        "message": notice.message,
        "command": notice.command,
    })
}

/// No label names the process or the reason, so the next leader continues the same alert.
fn alert(source: Source, labels: &Labels, notice: &Notice) -> Value {
    let mut labels = json!(labels);
    labels["alertname"] = format!("Fencegate{:?}", notice.event).into();
    labels["severity"] = notice.event.severity().into();
    labels["source"] = source.word().into();
    labels[source.subject()] = notice.name.as_str().into();
    let after = |time: Timestamp, span: Duration| time.checked_add(span).unwrap_or(time);
    // Alertmanager tells nobody of an alert that has ended when it arrives.
    let earliest_end = after(Timestamp::now().max(notice.time), ALERT_LIFETIME);
    let end = match notice.event.is_state() {
        true => notice.end.unwrap_or(earliest_end),
        false => after(notice.time, RECENT).max(earliest_end),
    };
    json!({
        "labels": labels,
        "annotations": {
            "summary": notice.summary(),
            "description": notice.message,
            "reason": notice.reason,
            "command": notice.command,
        },
        "startsAt": stamp(notice.time),
        "endsAt": stamp(end),
    })
}

/// `batch` is of one event and reason.
fn slack(labels: &Labels, batch: &[Notice]) -> String {
    let place: String = labels.iter().map(|(name, value)| format!("[{name}={value}] ")).collect();
    let (shown, rest) = batch.split_at(batch.len().min(SLACK_DETAILS));
    let mut parts = Vec::from_iter(shown.iter().map(|notice| {
        let Notice { event, time, message, command, .. } = notice;
        let (summary, severity) = (notice.summary(), event.severity());
        match notice.end {
            Some(end) => format!("{place}resolved: {summary} ({time:.0} to {end:.0})"),
            None => format!("{place}{severity}: {summary} ({time:.0})\n{message}\nNext: {command}"),
        }
    }));
    if !rest.is_empty() {
        let names = Vec::from_iter(rest.iter().take(SLACK_NAMES).map(|it| it.name.as_str()));
        let more = if rest.len() > SLACK_NAMES { ", …" } else { "" };
        parts.push(format!("The same for {} more: {}{more}", rest.len(), names.join(", ")));
    }
    // Slack's mentions and links are in angle brackets. Chats that copy its webhooks also take a
    // bare `@channel` for a mention, unless an invisible character splits it.
    let text = parts.join("\n\n").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('@', "@\u{200b}")
}
