//! One page of a log's `Entries`, which may be in either order.

use serde_json::Value;
use url::Url;

use super::boot::timestamp;
use super::reply::Reply;
use crate::json::{items, text};
use crate::secrets::Secrets;
use crate::{LogEntry, Severity};

pub(super) struct Page {
    /// Its newest members, oldest first.
    pub(super) newest: Vec<Member>,
    /// How many members it has.
    pub(super) length: usize,
    /// How many the whole log has, by the BMC's word.
    pub(super) total: usize,
    pub(super) is_newest_first: bool,
    pub(super) next: Option<Url>,
}

#[derive(PartialEq)]
pub(super) enum Member {
    Entry(LogEntry),
    /// Older firmware lists only links.
    Link(Url),
}

impl Page {
    pub(super) fn of(reply: &Reply, log: &str, secrets: &Secrets) -> Self {
        let members = items(&reply.json["Members"]);
        // Numbers go before times, since a BMC's clock can jump.
        let ages: Vec<i64> = (members.iter().map(number).collect::<Option<_>>())
            .or_else(|| members.iter().map(|it| Some(created(it)?.as_second())).collect())
            .unwrap_or_else(|| (0..).take(members.len()).collect());
        let is_newest_first = ages.first() > ages.last();
        let mut sorted = Vec::from_iter(ages.iter().zip(members));
        if is_newest_first {
            sorted.reverse();
        }
        sorted.sort_by_key(|(age, _)| **age);
        let newest = sorted.iter().skip(sorted.len().saturating_sub(LogEntry::MAX));
        let member = |json: &Value| match entry(json, log, secrets) {
            Some(entry) => Some(Member::Entry(entry)),
            None => reply.link(json).map(Member::Link),
        };
        let total = reply.json["Members@odata.count"].as_u64().and_then(|it| it.try_into().ok());
        Self {
            newest: newest.filter_map(|(_, json)| member(json)).collect(),
            length: members.len(),
            total: total.unwrap_or(members.len()),
            is_newest_first,
            next: reply.next_page().and_then(|link| reply.http.resolve(link)),
        }
    }
}

fn number(member: &Value) -> Option<i64> {
    let from_link = || text(&member["@odata.id"]).trim_end_matches('/').rsplit('/').next();
    member["Id"].as_str().or_else(from_link)?.parse().ok()
}

fn created(member: &Value) -> Option<jiff::Timestamp> {
    timestamp(&member["Created"]).or_else(|| timestamp(&member["EventTimestamp"]))
}

/// `None` if it does not say what happened.
pub(super) fn entry(json: &Value, log: &str, secrets: &Secrets) -> Option<LogEntry> {
    let message =
        ["Message", "MessageId"].iter().map(|key| text(&json[key])).find(|it| !it.is_empty())?;
    let severity = match text(&json["Severity"]) {
        "OK" => Severity::Ok,
        "Warning" => Severity::Warning,
        "Critical" => Severity::Critical,
        _ => Severity::Unknown,
    };
    let time = created(json).map(Into::into);
    Some(LogEntry::new(time, severity, &secrets.quote(log), &secrets.quote(message)))
}
